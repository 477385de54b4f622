"""A learner's weights and optimizer on disk, as safetensors that any engine and rank count can read."""

import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from freshper.io import Schedule, at_once, new_folder
from freshper.learner.engine import MOMENTS
from freshper.learner.learner import Learner
from freshper.rollout.chat import save_template
from freshper.runs.model_files import COMPANION_SUFFIXES

_SHARD_BYTES = 1 << 30


def save_state(learner: Learner, folder: Path, schedule: Schedule = at_once) -> None:
    """Ranks take turns by parameter. What is scheduled is a copy, so training may go on."""
    for number, shard in enumerate(_shards(learner)):
        schedule(folder / f"learner-{learner.ranks.rank}-{number}.safetensors", partial(save_file, shard))


def _shards(learner: Learner) -> Iterator[dict[str, Tensor]]:
    shard: dict[str, Tensor] = {}
    for number, (name, parameter) in enumerate(learner.engine.policy.stored_parameters()):
        state = learner.engine.state(parameter, rank=number % learner.ranks.size)
        shard |= {f"{name}/{part}": value.to("cpu", copy=True).contiguous() for part, value in state.items()}
        if sum(value.nbytes for value in shard.values()) > _SHARD_BYTES:
            yield shard
            shard = {}
    yield shard


def load_state(learner: Learner, folder: Path, updates: int) -> None:
    shards = [safe_open(path, "pt") for path in folder.glob("learner-*.safetensors")]
    holder = {key: shard for shard in shards for key in shard.keys()}  # noqa: SIM118 (not a dict)

    def states() -> Iterator[tuple[nn.Parameter, dict[str, Tensor]]]:
        for name, parameter in learner.engine.policy.stored_parameters():
            keys = {part: f"{name}/{part}" for part in ("weight", *MOMENTS)}
            yield parameter, {part: holder[key].get_tensor(key) for part, key in keys.items()}

    learner.take_idle_step()  # optimizers lay out their state at the first step
    learner.engine.restore(states(), updates)


def save_model(learner: Learner, origin: Path, folder: Path) -> None:
    """A Hugging Face folder with the learner's weights, and the tokenizer and processor of `origin`."""
    copies: dict[int, Tensor] = {}
    state = {}
    network = learner.engine.policy.network
    parameters = dict(network.named_parameters(remove_duplicate=False))
    for name, weight in learner.weights():
        if learner.ranks.is_main_process:
            state[name] = copies.setdefault(id(parameters[name]), weight.to(torch.device("cpu"), copy=True))
    if learner.ranks.is_main_process:
        with new_folder(folder) as draft:
            for path in origin.iterdir():
                if path.suffix in COMPANION_SUFFIXES and "safetensors" not in path.name:
                    shutil.copyfile(path, draft / path.name)
            network.save_pretrained(draft, state_dict=state)
            save_template(learner.spec, draft)
