"""The one forward pass behind sampling, scoring and training."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from freshper.devices import to_device
from freshper.errors import UserError
from freshper.policy.attention import (
    PACKABLE,
    Attention,
    AttentionLayout,
    Ints,
    attention_for,
    gather_rows,
    install_attention,
)
from freshper.policy.head import LogprobHead
from freshper.policy.kernels import PLAIN, Kernels, compile_for_all_sizes
from freshper.policy.lora import Lora, is_adapter_weight
from freshper.policy.source import ModelSource
from freshper.policy.tree import ModelInputs, PrefixTree
from freshper.policy.vision import to_png

_BLANK_IMAGE = to_png(Image.new("RGB", (56, 56)))


class ForwardInputs(NamedTuple):
    """A tree, and the targets to score in it. Target i is the token `tokens[i]` after the node `nodes[i]`."""

    tree: PrefixTree
    nodes: Ints  # (targets,)
    tokens: Ints  # (targets,)


class Prediction(NamedTuple):
    logprobs: Tensor  # (targets,)
    entropy: Tensor  # (targets,)
    values: Tensor | None  # (targets,) with a critic

    def select(self, index: Tensor) -> "Prediction":
        values = None if self.values is None else gather_rows(self.values, index)
        return Prediction(gather_rows(self.logprobs, index), gather_rows(self.entropy, index), values)

    def detach(self) -> "Prediction":
        values = None if self.values is None else self.values.detach()
        return Prediction(self.logprobs.detach(), self.entropy.detach(), values)


class Policy(nn.Module):
    """A transformers model, whose embedding, decoder and head are called one by one, and any value head."""

    def __init__(
        self,
        source: ModelSource,
        dtype: torch.dtype = torch.float32,
        critic: bool = False,
        kernels: Kernels = PLAIN,
        lora: Lora | None = None,
    ) -> None:
        super().__init__()
        self.vision = source.vision
        self.kernels = kernels
        self.lora = lora
        self.network = source.load_network(dtype)
        _check_logits(self.network, source.name)
        if lora:
            lora.add_to(self.network)
        _turn_off_dropout(self.network)
        if self.vision:
            self.vision.install_attention(self.network)

        decoder = self.network.get_decoder()
        self.is_packable = decoder.config.model_type in PACKABLE
        """A decoder that is not packable keeps its own attention, and takes trees of only one row."""
        if self.is_packable:
            install_attention(decoder)
        if kernels.compiled_layers:
            for layer in decoder.layers:
                compile_for_all_sizes(layer)

        lm_head = self.network.get_output_embeddings()
        self.head = LogprobHead(lm_head)
        self.value_head = None
        if critic:
            self.value_head = nn.Linear(lm_head.in_features, 1, dtype=dtype)
            for parameter in self.value_head.parameters():
                nn.init.zeros_(parameter)

    @property
    def device(self) -> torch.device:
        return self.head.weight.device

    def stored_parameters(self) -> Iterator[tuple[str, nn.Parameter]]:
        """Yield every parameter that trains once, under its name in a checkpoint."""
        yield from self.parameters_by_name(remove_duplicate=True).items()
        if self.value_head is not None:
            yield from self.value_head.named_parameters("value_head")

    def parameters_by_name(self, remove_duplicate: bool = False) -> dict[str, nn.Parameter]:
        """Return the parameters that training changes for a sampler: with LoRA, only the adapter's.

        A tied one stands under each of its names, unless `remove_duplicate`.
        """
        named = self.network.named_parameters(remove_duplicate=remove_duplicate)
        return {name: parameter for name, parameter in named if not self.lora or is_adapter_weight(name)}

    def forward(
        self, inputs: ForwardInputs, temperature: float, force_vision_forward: bool = False
    ) -> Prediction:
        tree = inputs.tree
        attention = {"attend": self.attention(tree.attention_layout())} if self.is_packable else {}
        hidden = self.hidden_states(tree.nodes, inputs.nodes, force_vision_forward, **attention)
        tokens = to_device(inputs.tokens, self.device)
        logprobs, entropy = self.head(hidden, tokens, temperature, self.kernels.compiled_head)
        values = None if self.value_head is None else self.value_head(hidden)[:, 0].float()
        return Prediction(logprobs, entropy, values)

    def attention(self, layout: AttentionLayout) -> Attention:
        return attention_for(layout, self.device, self.kernels.flash_attention)

    def hidden_states(
        self, inputs: ModelInputs, index: Ints, force_vision_forward: bool = False, **attention: Any
    ) -> Tensor:
        """Return the decoder's output for the tokens at `index`, as (len(index), width).

        `force_vision_forward` runs the vision tower even without pictures, to stay in step with other ranks.
        """
        device = self.device
        embeddings = self.embed(to_device(inputs.tokens, device))
        if self.vision and inputs.images:
            features = self.vision.embed(self.network, inputs.images).to(embeddings.dtype)
            placeholders = to_device(np.flatnonzero(inputs.is_image), device)
            embeddings = embeddings.index_copy(1, placeholders, features[None])
        elif self.vision and force_vision_forward:
            embeddings = embeddings + 0 * self.vision.embed(self.network, [_BLANK_IMAGE]).sum()
        positions = to_device(inputs.positions, device)[:, None].squeeze(0)  # (1, tokens) or (3, 1, tokens)
        hidden = self.run_decoder(embeddings, positions, **attention)
        return gather_rows(hidden, to_device(index, device))

    def embed(self, tokens: Tensor) -> Tensor:
        """Return the tokens' embeddings, as (1, tokens, width)."""
        # With the first axis added afterwards, the first layer would get a view and be compiled apart.
        return self.network.get_input_embeddings()(tokens[None])

    def run_decoder(self, embeddings: Tensor, positions: Tensor, **attention: Any) -> Tensor:
        """Return (tokens, width). `attention` is either our `attend` or transformers' `past_key_values`."""
        output = self.network.get_decoder()(
            inputs_embeds=embeddings,
            position_ids=positions,
            use_cache="past_key_values" in attention,
            **attention,
        )
        return output.last_hidden_state.squeeze(0)

    def logits(self, hidden: Tensor) -> Tensor:
        """Return (rows, vocabulary), for sampling. Training never holds all logits at once."""
        return nn.functional.linear(hidden, self.head.weight, self.head.bias)


@torch.no_grad()
def _check_logits(network: Any, name: str) -> None:
    """Refuse a model whose forward pass does more than chain its embedding, decoder and head."""
    token = torch.ones(1, 1, dtype=torch.long)
    output = network.get_decoder()(inputs_embeds=network.get_input_embeddings()(token), use_cache=False)
    ours = network.get_output_embeddings()(output.last_hidden_state)
    theirs = network(input_ids=token, use_cache=False).logits
    if not torch.allclose(ours.float(), theirs.float(), rtol=1e-3, atol=1e-4, equal_nan=True):
        raise UserError(
            f"model: '{name}' scales or caps its logits, as Gemma 2, Granite and Cohere do. freshper does "
            "not, and would train on other probabilities than the model's own. Choose another model."
        )


def _turn_off_dropout(network: nn.Module) -> None:
    """Dropout would set the learner's log-probs apart from the sampler's."""
    module: Any
    for module in network.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0.0
        if isinstance(getattr(module, "attention_dropout", None), float):
            module.attention_dropout = 0.0
