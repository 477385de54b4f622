"""The share of this machine's matrix-product rate that an update on GSM8K reaches.

Only needed products count: the layers' once for each distinct prefix, and the head's only where an action
is predicted. Attention, recomputation and the optimizer take time and count for nothing.

With --paper it times two made-up batches with DeepSpeed, at 0.5B or with a quarter of the 7B model's layers.
"""

from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import torch
from torch import nn

from freshper.engines.build import build_learner, start_process
from freshper.learner.learner import Objective
from freshper.policy.source import ModelSource
from freshper.trajectory import Stop, Trajectory
from measuring import DEVICE, peak_gb, print_hardware, seconds
from paper_sizes import write_random_model
from workloads import gsm8k_options, gsm8k_spec, paper_spec, trainer_for

SIDES = (1024, 2048) if DEVICE == "cpu" else (4096, 8192)
PAPER_MODELS = {"0.5B": ("gsm8k", None, 280), "7B": ("aime", 7, 300)}  # a setting, the layers and a target
BATCHES = {
    "maths": {"group": 4, "prompt": (100, 180), "turns": (1, 2), "reply": (100, 500)},
    "grid": {"group": 2, "prompt": (190, 240), "turns": (6, 11), "reply": (8, 24)},
}
_OBSERVATION_TOKENS = 70


def made_up_batch(
    episodes: int, group: int, prompt: tuple[int, int], turns: tuple[int, int], reply: tuple[int, int]
) -> list[Trajectory]:
    """Return random episodes. Each pair is a range, and all prompts share their first 40 tokens."""
    rng, batch = np.random.default_rng(0), []
    for _ in range(episodes // group):
        opening = np.append(np.arange(10, 50), rng.integers(10, 4000, rng.integers(*prompt) - 40))
        for _ in range(group):
            lengths = rng.integers(*reply, rng.integers(*turns))
            later = []
            for length in lengths:
                later += [True] * length + [False] * _OBSERVATION_TOKENS
            is_action = np.array([False] * len(opening) + later[:-_OBSERVATION_TOKENS])
            rest = rng.integers(10, 4000, len(is_action) - len(opening))
            tokens = np.append(opening, rest).astype(np.int32)
            logprobs, rewards = np.full(lengths.sum(), -12, np.float32), np.zeros(len(lengths), np.float32)
            episode = Trajectory(tokens, is_action, logprobs, rewards, 0.0, False, Stop.FINISHED)
            batch.append(episode.with_advantages(rng.normal()))
    return batch


def count_prefixes(batch: Sequence[Trajectory]) -> tuple[int, int]:
    """Return how many distinct prefixes some token follows, and how many of them an action follows."""
    prefixes, before_actions = set(), set()
    for episode in batch:
        for end in range(1, len(episode.tokens)):
            prefix = episode.tokens[:end].tobytes()
            prefixes.add(prefix)
            if episode.is_action[end]:
                before_actions.add(prefix)
    return len(prefixes), len(before_actions)


def matrix_weights(model: str) -> tuple[int, int]:
    """Return the number of weights in the layers' matrices, and in the head's."""
    network = ModelSource(model).load_network("auto")
    layers = [part for part in network.get_decoder().modules() if isinstance(part, nn.Linear)]
    return sum(part.weight.numel() for part in layers), network.get_output_embeddings().weight.numel()


def best_product_rate(dtype: torch.dtype) -> float:
    """Return the operations a second in the fastest of several large square products."""
    rates = []
    for side in SIDES:
        left, right, out = torch.randn(3, side, side, dtype=dtype, device=DEVICE)
        rates += [2 * side**3 / seconds(partial(torch.mm, left, right, out=out)) for _ in range(3)]
    return max(rates)


def needed_operations(batch: Sequence[Trajectory], model: str) -> int:
    (prefixes, predicting), (layers, head) = count_prefixes(batch), matrix_weights(model)
    print(
        f"{sum(len(e.tokens) for e in batch)} tokens, {prefixes} distinct prefixes, the head at {predicting}"
    )
    return 6 * (prefixes * layers + predicting * head)  # a weight costs 2 forwards and 4 backwards


def at_the_papers_sizes(options: Namespace, scratch: Path) -> None:
    setting, layers, target = PAPER_MODELS[options.size]
    options.model = str(write_random_model(options.size, scratch / "model", options.small, layers))
    spec = paper_spec(setting, "on_policy", options)
    learner = build_learner(spec, ModelSource(spec.model), start_process(spec))
    for name, lengths in BATCHES.items():
        batch = made_up_batch(8 if options.small else spec.batch_size, **lengths)
        update = partial(learner.step, batch, Objective(spec.parts().loss), 0.0)
        update()  # untimed, since it compiles
        taken = min(seconds(update) for _ in range(options.rounds))
        rate = needed_operations(batch, spec.model) / taken / 1e12
        print(f"{name}: {taken:.2f} s, {rate:.3g} TFLOP/s (target on an H100: {target}), {peak_gb():.1f} GB")
    learner.ranks.leave()


def main() -> None:
    parser = gsm8k_options(__doc__)
    parser.add_argument("--size", default="0.5B", choices=PAPER_MODELS, help="with --paper: the model")
    options = parser.parse_args()
    print_hardware()
    if options.paper:
        with TemporaryDirectory() as scratch:
            at_the_papers_sizes(options, Path(scratch))
        return
    trainer = trainer_for(gsm8k_spec(options))
    with patch.object(trainer.engines.learner, "step", wraps=trainer.engines.learner.step) as step:
        trainer.iterate()
    batch = step.call_args.args[0]
    update = partial(trainer.engines.learner.step, *step.call_args.args, **step.call_args.kwargs)
    operations = needed_operations(batch, options.model)
    turns = [
        (seconds(update), best_product_rate(getattr(torch, options.dtype))) for _ in range(options.rounds)
    ]
    taken, peak = min(taken for taken, _ in turns), max(rate for _, rate in turns)
    print(
        f"update: {taken:.1f} s, {operations / taken / 1e9:.0f} GFLOP/s; products: {peak / 1e9:.0f} GFLOP/s"
    )
    print(f"the update's share of the product rate: {operations / taken / peak:.0%} (target: 50% or more)")


if __name__ == "__main__":
    main()
