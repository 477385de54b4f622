"""Sokoban rollouts: 20 turns against 10, and 10 against `generate` on the whole history each turn.

Both sides multiply matrices with the library that a run would choose.
"""

import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from freshper.engines.build import build_collector, start_process
from freshper.policy.source import ModelSource
from freshper.rollout.collector import Task
from freshper.trajectory import Trajectory
from measuring import DEVICE, in_turn, print_hardware
from workloads import model_options, never_stop_early, plain_spec


def rollouts(options: Namespace, source: ModelSource, turns: int, played: list[Trajectory]) -> Callable:
    """Return a function that plays different boards, and leaves the episodes in `played`."""
    spec = plain_spec("sokoban_hard", options, max_turns=turns, reply_tokens=options.reply, context=8192)
    start_process(spec)
    collector = build_collector(spec, source)
    never_stop_early(collector)

    def play() -> None:
        played[:] = collector.play([Task(seed, "train", seed) for seed in range(options.episodes)])
        if any(episode.reply_lengths.tolist() != [options.reply] * turns for episode in played):
            sys.exit(f"An episode ended before its {turns} replies of {options.reply} tokens.")

    return play


def generate_each_turn(source: ModelSource, network: Any, played: Sequence[Trajectory], reply: int) -> None:
    """Call `generate` on the histories that we played, which spares it the environment and the tokenizer."""
    histories = []
    for episode in played:
        reply_starts = np.flatnonzero(episode.is_action)[::reply]
        histories.append([episode.tokens[:start].tolist() for start in reply_starts])
    for turn in zip(*histories, strict=True):
        inputs = source.tokenizer.pad({"input_ids": list(turn)}, padding_side="left", return_tensors="pt")
        network.generate(
            **inputs.to(DEVICE), do_sample=True, top_k=0, min_new_tokens=reply, max_new_tokens=reply
        )


def main() -> None:
    parser = model_options(__doc__)
    parser.add_argument("--episodes", type=int, default=4)
    parser.add_argument(
        "--reply", type=int, default=8, help="the tokens of every reply; a move takes about 8"
    )
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    print_hardware()
    source = ModelSource(options.model)
    network = source.load_network(getattr(torch, options.dtype)).to(DEVICE)
    ten: list[Trajectory] = []
    twenty: list[Trajectory] = []
    rollouts(options, source, 2, ten)()  # untimed, as is the next line
    generate_each_turn(source, network, ten, options.reply)
    sides = {
        "10 turns": rollouts(options, source, 10, ten),
        "20 turns": rollouts(options, source, 20, twenty),
        "generate": partial(generate_each_turn, source, network, ten, options.reply),
    }
    taken = in_turn(sides, options.rounds)
    for name, played in zip(sides, (ten, twenty, ten), strict=True):
        tokens = np.mean([len(episode.tokens) for episode in played])
        print(f"{name}: {taken[name]:.1f} s for {len(played)} episodes of {tokens:.0f} tokens")
    print(f"20 turns over 10: {taken['20 turns'] / taken['10 turns']:.2f} (target: 2.5 or less)")
    print(f"generate's time over ours: {taken['generate'] / taken['10 turns']:.2f} (target: 3 or more)")


if __name__ == "__main__":
    main()
