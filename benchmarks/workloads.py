"""The work that the benchmarks on a pretrained model share. Nothing in it depends on what is sampled."""

import zlib
from argparse import ArgumentParser, Namespace
from typing import Any

from freshper.config.resolve import resolve
from freshper.config.spec import RunSpec
from freshper.envs import Observation, Step
from freshper.envs.base import Split
from freshper.envs.maths import Maths
from freshper.policy.source import ModelSource
from freshper.ranks import Ranks
from freshper.rollout.collector import Collector
from freshper.training.loop import TrainingLoop

GROUP = 8


def model_options(description: str | None) -> ArgumentParser:
    parser = ArgumentParser(description=description)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--dtype", default="float32", choices=["float32", "bfloat16"])
    return parser


def gsm8k_options(description: str | None) -> ArgumentParser:
    parser = model_options(description)
    parser.add_argument("--data", help="a file of GSM8K rows; default: the hub's")
    parser.add_argument("--prompts", type=int, default=2, help=f"an iteration's groups of {GROUP}")
    parser.add_argument("--completion", type=int, default=64, help="the tokens of every reply")
    parser.add_argument("--gradient-checkpointing", action="store_true")
    parser.add_argument("--rounds", type=int, default=2, help="timed turns of each side, after one untimed")
    return parser


def plain_spec(env: str, options: Namespace, **keys: Any) -> RunSpec:
    """On-policy at the `small` scale, with the torch learner, the transformers sampler and no warm start."""
    plain = {"learner": "torch", "sampler": "transformers", "warm_start": None, "stop_strings": []}
    return resolve(
        env, "on_policy", "small", 0, [plain, keys, {"model": options.model, "dtype": options.dtype}]
    )


def gsm8k_spec(options: Namespace) -> RunSpec:
    return plain_spec(
        "gsm8k",
        options,
        environment="workloads:MathsInOrder",
        backbone="grpo",
        max_turns=1,
        batch_size=options.prompts * GROUP,
        group_size=GROUP,
        reply_tokens=options.completion,
        gradient_checkpointing=options.gradient_checkpointing,
        **({"data": options.data} if options.data else {}),
    )


def gsm8k_trainer(options: Namespace) -> TrainingLoop:
    trainer = TrainingLoop(gsm8k_spec(options), ModelSource(options.model), Ranks())
    never_stop_early(trainer.engines.collector)
    return trainer


def never_stop_early(collector: Collector) -> None:
    """Every reply then has `reply_tokens` tokens."""
    collector.sampler.stopping.ends = lambda _: False


def varied_reward(reply: str) -> float:
    """Differs between any two replies, so no episode has a zero gradient that a trainer could skip."""
    return zlib.crc32(reply.encode()) / 2**32


class MathsInOrder(Maths):
    """Each new seed gets the next problem, so another trainer can be given the same ones."""

    places: dict[int, int] = {}

    def pick(self, seed: int, split: Split) -> None:
        super().pick(self.places.setdefault(seed, len(self.places)), split)

    def act(self, reply: str) -> Step:
        return Step(Observation(""), varied_reward(reply), terminated=True)
