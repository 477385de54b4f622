"""The work that the benchmarks on a pretrained model share. Nothing in it depends on what is sampled."""

import zlib
from argparse import ArgumentParser, Namespace
from typing import Any

from freshper.config.resolve import resolve
from freshper.config.spec import RunSpec
from freshper.engines.build import start_process
from freshper.envs import Observation, Step
from freshper.envs.base import Split
from freshper.envs.maths import Maths
from freshper.policy.source import ModelSource
from freshper.rollout.collector import Collector
from freshper.training.trainer import Trainer


def model_options(description: str | None) -> ArgumentParser:
    parser = ArgumentParser(description=description)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--dtype", default="float32", choices=["float32", "bfloat16"])
    return parser


def gsm8k_options(description: str | None) -> ArgumentParser:
    parser = model_options(description)
    parser.add_argument("--data", help="a file of GSM8K rows; default: the hub's")
    parser.add_argument("--prompts", type=int, default=2, help="the groups of an iteration")
    parser.add_argument("--group", type=int, default=8, help="the replies to a prompt")
    parser.add_argument("--completion", type=int, default=64, help="the tokens of every reply")
    parser.add_argument(
        "--paper", action="store_true", help="the paper's sizes and engines, with random weights"
    )
    parser.add_argument("--small", action="store_true", help="with --paper: tiny sizes, to try it on a CPU")
    parser.add_argument("--gradient-checkpointing", action="store_true")
    parser.add_argument("--rounds", type=int, default=2, help="timed turns of each side, after one untimed")
    return parser


def plain_spec(env: str, options: Namespace, **keys: Any) -> RunSpec:
    """Return an on-policy spec of the `small` scale, without DeepSpeed, vLLM or a warm start."""
    plain = {"learner": "torch", "sampler": "transformers", "warm_start": None, "stop_strings": []}
    return resolve(
        env, "on_policy", "small", 0, [plain, keys, {"model": options.model, "dtype": options.dtype}]
    )


def paper_spec(env: str, method: str, options: Namespace, **keys: Any) -> RunSpec:
    on_a_cpu = {"device": "auto", "kv_cache_gb": 0.25} if options.small else {}
    return resolve(env, method, "paper", 0, [keys, on_a_cpu, {"model": options.model}])


def gsm8k_spec(options: Namespace, **more: Any) -> RunSpec:
    keys = {
        "environment": "workloads:MathsInOrder",
        "backbone": "grpo",
        "max_turns": 1,
        "batch_size": options.prompts * options.group,
        "group_size": options.group,
        "reply_tokens": options.completion,
        "gradient_checkpointing": options.gradient_checkpointing,
        **({"data": options.data} if options.data else {}),
        **more,
    }
    if options.paper:
        return paper_spec("gsm8k", "on_policy", options, **keys)
    return plain_spec("gsm8k", options, **keys)


def trainer_for(spec: RunSpec) -> Trainer:
    trainer = Trainer(spec, ModelSource(spec.model), start_process(spec))
    trainer.engines.sync_weights()
    never_stop_early(trainer.engines.collector)
    return trainer


def never_stop_early(collector: Collector) -> None:
    """Remove the stop tokens. No model here writes a stop string, so all replies have `reply_tokens`."""
    collector.sampler.stopping.tokens = frozenset()


def varied_reward(reply: str) -> float:
    """Return a hash of the reply, so that no episode has a zero gradient that a trainer could skip."""
    return zlib.crc32(reply.encode()) / 2**32


class MathsInOrder(Maths):
    """Each new seed gets the next problem, so another trainer can be given the same ones."""

    places: dict[int, int] = {}

    def pick(self, seed: int, split: Split) -> None:
        super().pick(self.places.setdefault(seed, len(self.places)), split)

    def act(self, reply: str) -> Step:
        return Step(Observation(""), varied_reward(reply), terminated=True)
