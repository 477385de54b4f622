"""LoRA adapters: adding one to a network, merging one into its weights, and saving one for PEFT.

Each function imports PEFT itself, so that a run without an adapter starts no later.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from freshper.config.spec import RunSpec
from freshper.devices import default_device
from freshper.errors import UserError, unknown
from freshper.runs.model_files import ADAPTER_WEIGHTS, BASE_FINGERPRINT, model_fingerprint, on_disk
from freshper.seeds import Stream, seeds

_A, _B = ".lora_A.default.weight", ".lora_B.default.weight"  # how PEFT's names of the two matrices end


@dataclass(frozen=True)
class Lora:
    """The adapter that a run trains."""

    rank: int
    alpha: float
    modules: tuple[str, ...]  # empty for all linear layers of the decoder
    seed: int

    @classmethod
    def of(cls, spec: RunSpec) -> "Lora | None":
        if not spec.lora_rank:
            return None
        [seed] = seeds(Stream.ADAPTER, spec.seed)
        return cls(spec.lora_rank, spec.lora_alpha or spec.lora_rank, tuple(spec.lora_modules), seed)

    def target_pattern(self, network: Any) -> str:
        """Return a pattern for the layers to adapt. It leaves out the head and any vision tower."""
        decoder = network.get_decoder()
        layers = [name for name, layer in decoder.named_modules() if isinstance(layer, nn.Linear)]
        names = {layer.rpartition(".")[2] for layer in layers}
        if not names:
            raise UserError("lora_rank: this model's decoder has no linear layers. Remove the key.")
        for name in self.modules:
            if name not in names:
                raise UserError(f"lora_modules: {unknown('module', name, names)}")
        prefix = next(name for name, module in network.named_modules() if module is decoder)
        return rf"{re.escape(prefix)}\.(.*\.)?({'|'.join(sorted(self.modules or names))})"

    def add_to(self, network: Any) -> None:
        """Freeze the network, and add an adapter that changes nothing yet. It is the same on every rank."""
        import peft

        pattern = self.target_pattern(network)
        config = peft.LoraConfig(r=self.rank, lora_alpha=self.alpha, target_modules=pattern)  # type: ignore[arg-type]
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.seed)
            peft.inject_adapter_in_model(config, network)

    def merged_weights(
        self, base: Iterable[tuple[str, Tensor]], adapter: Mapping[str, Tensor]
    ) -> Iterator[tuple[str, Tensor]]:
        """Yield the base's weights with the adapter added, one at a time and on this process's device."""
        device = default_device()
        generator = torch.Generator(device).manual_seed(0)
        for name, weight in base:
            weight, layer = weight.detach().to(device), name.removesuffix(".weight")
            if layer + _A in adapter:
                a, b = (adapter[layer + end].to(device, torch.float32) for end in (_A, _B))
                exact = torch.addmm(weight.float(), b, a, alpha=self.alpha / self.rank)
                weight = round_without_bias(exact, weight.dtype, generator)
            yield name, weight


def is_adapter_weight(name: str) -> bool:
    return name.endswith((_A, _B))


def round_without_bias(exact: Tensor, dtype: torch.dtype, generator: torch.Generator) -> Tensor:
    """Round float32 up or down at random, so that the result is right on average.

    An adapter changes most weights by less than half a step of bfloat16, and rounding to the nearest number
    would undo that. A number that bfloat16 holds stays as it is.
    """
    if dtype == torch.float32:
        return exact
    # bfloat16 is the upper 16 bits of float32.
    bits = torch.randint(1 << 16, exact.shape, generator=generator, dtype=torch.int32, device=exact.device)
    bits += exact.view(torch.int32)
    bits &= -(1 << 16)
    return bits.view(torch.float32).to(dtype)


def merge_adapter(network: Any) -> None:
    """Replace each adapted layer of a network on the CPU with a plain one that does the same."""
    from peft.tuners.lora import LoraLayer

    dtype, generator = network.dtype, torch.Generator().manual_seed(0)
    layer: Any
    for name, layer in list(network.named_modules()):
        if isinstance(layer, LoraLayer):
            layer.float().merge()  # type: ignore[attr-defined]
            for parameter in layer.get_base_layer().parameters():
                parameter.data = round_without_bias(parameter.data, dtype, generator)
            network.set_submodule(name, layer.get_base_layer())


def with_saved_adapter(network: Any, folder: Path) -> Any:
    """Return the network with the adapter in `folder` merged into its weights, all of which can train."""
    import peft

    embeddings = network.get_input_embeddings(), network.get_output_embeddings()
    try:
        adapted = peft.PeftModel.from_pretrained(
            network, folder, torch_device="cpu", strict_adapter_check="error"
        )
    except (RuntimeError, ValueError) as error:
        raise UserError(
            f"model: the adapter {folder} does not fit its base. PEFT says: {str(error).strip():.300}\n"
            "Correct its adapter_config.json, or merge it with the code that trained it, and name the result."
        ) from None
    were_adapted = embeddings != (network.get_input_embeddings(), network.get_output_embeddings())
    if were_adapted and embeddings[0].weight is embeddings[1].weight:
        raise UserError(
            f"model: the adapter {folder} changes an embedding that is tied to the head. "
            "Merge it with PEFT's merge_and_unload, and name the result."
        )
    merge_adapter(network)
    return adapted.merge_and_unload().requires_grad_(True)  # `unload` would drop any `modules_to_save`


def save_adapter(network: Any, weights: Mapping[str, Tensor], model: str, base: Path, folder: Path) -> None:
    """Write PEFT's two files. They name the base by its folder, unless that is the hub's `model`."""
    is_from_the_hub = not Path(model).expanduser().is_dir() and on_disk(model) == base
    name = model if is_from_the_hub else str(base.resolve())
    task = None if hasattr(network.config, "vision_config") else "CAUSAL_LM"
    config = replace(network.peft_config["default"], base_model_name_or_path=name, task_type=task)
    config.save_pretrained(folder)
    stored = {f"base_model.model.{key.replace('.default.', '.')}": value for key, value in weights.items()}
    save_file(stored, folder / ADAPTER_WEIGHTS, {"format": "pt", BASE_FINGERPRINT: model_fingerprint(base)})
