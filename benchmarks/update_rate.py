"""The share of this machine's matrix-product rate that an update on GSM8K reaches.

Only needed products count: the layers' once for each distinct prefix, and the head's only where an action
is predicted. Attention, recomputation and the optimizer take time and count for nothing.
"""

from collections.abc import Sequence
from functools import partial
from unittest.mock import patch

import torch
from torch import nn

from freshper.policy.source import ModelSource
from freshper.trajectory import Trajectory
from measuring import DEVICE, print_hardware, seconds
from workloads import gsm8k_options, gsm8k_trainer

SIDES = (1024, 2048) if DEVICE == "cpu" else (4096, 8192)


def needed_places(batch: Sequence[Trajectory]) -> tuple[int, int]:
    """The number of distinct prefixes that some token follows, and of those that an action follows."""
    ends = [(e.tokens[:end].tobytes(), e.is_action[end]) for e in batch for end in range(1, len(e.tokens))]
    return len({prefix for prefix, _ in ends}), len({prefix for prefix, acts in ends if acts})


def matrix_weights(model: str) -> tuple[int, int]:
    """The number of weights in the layers' matrices, and in the head's."""
    network = ModelSource(model).load_network("auto")
    layers = [part for part in network.get_decoder().modules() if isinstance(part, nn.Linear)]
    return sum(part.weight.numel() for part in layers), network.get_output_embeddings().weight.numel()


def best_product_rate(dtype: torch.dtype) -> float:
    """Operations a second in the fastest of several large square products."""
    rates = []
    for side in SIDES:
        left, right, out = torch.randn(3, side, side, dtype=dtype, device=DEVICE)
        rates += [2 * side**3 / seconds(partial(torch.mm, left, right, out=out)) for _ in range(3)]
    return max(rates)


def main() -> None:
    options = gsm8k_options(__doc__).parse_args()
    print_hardware()
    trainer = gsm8k_trainer(options)
    with patch.object(trainer.engines.learner, "step", wraps=trainer.engines.learner.step) as step:
        trainer.iterate()
    batch = step.call_args.args[0]
    update = partial(trainer.engines.learner.step, *step.call_args.args, **step.call_args.kwargs)
    (prefixes, predicting), (layers, head) = needed_places(batch), matrix_weights(options.model)
    operations = 6 * (prefixes * layers + predicting * head)  # a weight costs 2 forwards and 4 backwards
    turns = [
        (seconds(update), best_product_rate(getattr(torch, options.dtype))) for _ in range(options.rounds)
    ]
    taken, peak = min(taken for taken, _ in turns), max(rate for _, rate in turns)
    tokens = sum(len(episode.tokens) for episode in batch)
    print(f"{tokens} tokens, {prefixes} distinct prefixes, the head at {predicting}")
    print(
        f"update: {taken:.1f} s, {operations / taken / 1e9:.0f} GFLOP/s; products: {peak / 1e9:.0f} GFLOP/s"
    )
    print(f"the update's share of the product rate: {operations / taken / peak:.0%} (target: 50% or more)")


if __name__ == "__main__":
    main()
