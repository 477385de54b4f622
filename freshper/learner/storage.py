"""A learner's weights and optimizer on disk, as safetensors that any engine and rank count can read."""

import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from freshper.io import Schedule, at_once, new_folder
from freshper.learner.engine import MOMENTS, ParameterState
from freshper.learner.learner import Learner
from freshper.policy.lora import save_adapter
from freshper.rollout.chat import save_template
from freshper.runs.model_files import ADAPTER_CONFIG, COMPANION_SUFFIXES

_SHARD_BYTES = 1 << 30


def save_state(learner: Learner, folder: Path, schedule: Schedule = at_once) -> None:
    """Save the weights and Adam's moments. `schedule` writes copies, so training may go on meanwhile."""
    for number, shard in enumerate(_shards(learner)):
        schedule(folder / f"learner-{learner.ranks.rank}-{number}.safetensors", partial(save_file, shard))


def _shards(learner: Learner) -> Iterator[dict[str, Tensor]]:
    """Yield the contents of this rank's files. The parameters are dealt to the ranks in turn."""
    shard: dict[str, Tensor] = {}
    for number, (name, parameter) in enumerate(learner.engine.policy.stored_parameters()):
        state = learner.engine.state(parameter, rank=number % learner.ranks.size)
        for part, tensor in state.items():
            shard[f"{name}/{part}"] = tensor.to("cpu", copy=True).contiguous()
        if sum(tensor.nbytes for tensor in shard.values()) > _SHARD_BYTES:
            yield shard
            shard = {}
    yield shard


def load_state(learner: Learner, folder: Path, updates: int) -> None:
    """Load what `save_state` wrote after so many `updates`."""
    file_of = {}
    for path in folder.glob("learner-*.safetensors"):
        file = safe_open(path, "pt")
        file_of.update(dict.fromkeys(file.keys(), file))

    def states() -> Iterator[tuple[nn.Parameter, ParameterState]]:
        for name, parameter in learner.engine.policy.stored_parameters():
            keys = {part: f"{name}/{part}" for part in ("weight", *MOMENTS)}
            yield parameter, {part: file_of[key].get_tensor(key) for part, key in keys.items()}

    learner.take_idle_step()  # optimizers allocate their state at the first step
    learner.engine.restore(states(), updates)


def save_model(learner: Learner, origin: Path, folder: Path) -> None:
    """Write a Hugging Face folder with the learner's weights, and the tokenizer and processor of `origin`.

    With LoRA it holds a PEFT adapter, whose base is `origin`.
    """
    policy = learner.engine.policy
    parameters = policy.parameters_by_name()
    copies: dict[int, Tensor] = {}  # tied parameters must stay one tensor, to be saved once
    state = {}
    for name, weight in learner.weights():
        if learner.ranks.is_main_process:
            state[name] = copies.setdefault(id(parameters[name]), weight.to("cpu", copy=True))
    if not learner.ranks.is_main_process:
        return
    with new_folder(folder) as draft:
        copy_companions(origin, draft)
        if policy.lora:
            save_adapter(policy.network, state, learner.spec.model, origin, draft)
            policy.network.generation_config.to_json_file(draft / "generation_config.json")
        else:
            policy.network.save_pretrained(draft, state_dict=state)
        save_template(learner.spec, draft)


def copy_companions(origin: Path, folder: Path) -> None:
    """Copy a model's tokenizer and processor, without the files that describe its weights."""
    for path in origin.iterdir():
        describes_weights = "safetensors" in path.name or path.name in ("config.json", ADAPTER_CONFIG)
        if path.suffix in COMPANION_SUFFIXES and not describes_weights:
            shutil.copyfile(path, folder / path.name)
