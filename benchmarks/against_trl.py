"""A GRPO iteration on GSM8K against TRL's GRPOTrainer: its time and its peak memory.

Each side has its own process, and waits while the other works. The script stops unless both read the
same prompts token for token and wrote replies of the same length.
"""

import multiprocessing
import os
import sys
import time
from argparse import Namespace
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from multiprocessing.connection import Connection
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

from freshper.envs import env_factory
from measuring import DEVICE, now, peak_gb, print_hardware
from workloads import GROUP, gsm8k_options, gsm8k_spec, gsm8k_trainer, varied_reward

TARGETS = {"default": 3, "vllm": 2}  # by TRL's mode


@dataclass
class Iteration:
    seconds: float
    cpu_seconds: float
    peak_gb: float
    work: list[tuple[list[int], int]]  # each episode's prompt, and the length of its reply


def wait_for_turn(turns: Connection) -> tuple[float, float]:
    turns.recv()
    return now(), time.process_time()


def report(turns: Connection, began: tuple[float, float], work: Iterable[tuple[list[int], int]]) -> None:
    turns.send(Iteration(now() - began[0], time.process_time() - began[1], peak_gb(), sorted(work)))


def freshper_side(options: Namespace, turns: Connection) -> None:
    trainer = gsm8k_trainer(options)
    turns.send("ready")
    for _ in range(1 + options.rounds):
        began = wait_for_turn(turns)
        with patch.object(trainer.engines.learner, "step", wraps=trainer.engines.learner.step) as step:
            trainer.iterate()
        batch = step.call_args.args[0]
        report(turns, began, ((e.tokens[~e.is_action].tolist(), len(e.logprobs)) for e in batch))
    turns.recv()


def trl_side(options: Namespace, turns: Connection, mode: str) -> None:
    from datasets import Dataset
    from transformers import PrinterCallback, TrainerCallback
    from trl import GRPOConfig, GRPOTrainer

    class Recording(GRPOTrainer):
        def _generate_single_turn(self, prompts: list[list[int]], *rest: Any, **named: Any) -> Any:
            generated = super()._generate_single_turn(prompts, *rest, **named)
            self.work = zip(prompts, map(len, generated[0]), strict=True)
            return generated

    class TakingTurns(TrainerCallback):
        def on_train_begin(self, *_: Any, **__: Any) -> None:
            turns.send("ready")

        def on_step_begin(self, *_: Any, **__: Any) -> None:
            self.began = wait_for_turn(turns)

        def on_step_end(self, *_: Any, **__: Any) -> None:
            report(turns, self.began, trainer.work)

    def reward(completions: list[list[dict[str, str]]], **_: Any) -> list[float]:
        return [varied_reward(message["content"]) for [message] in completions]

    generation = {"generation_kwargs": {"min_new_tokens": options.completion}}
    if mode == "vllm":
        # This spares TRL its head at prompt tokens, which it skips on a GPU but not on a CPU.
        patch("trl.trainer.utils._use_triton", return_value=True).start()
        generation = vllm_settings(options)
    spec, iterations = gsm8k_spec(options), 1 + options.rounds
    env = env_factory(spec)()
    texts = [env.reset(seed).text for seed in range(options.prompts * iterations)]
    with TemporaryDirectory() as scratch:
        config = GRPOConfig(
            scratch,
            max_steps=iterations,
            num_generations=GROUP,
            per_device_train_batch_size=options.trl_micro_batch,
            gradient_accumulation_steps=spec.batch_size // options.trl_micro_batch,
            max_completion_length=options.completion,
            temperature=spec.temperature,
            learning_rate=spec.learning_rate,
            beta=0.0,
            optim="adamw_torch_fused",
            model_init_kwargs={"dtype": "float32"},  # as ours: bfloat16 is autocast over float32 weights
            bf16=options.dtype == "bfloat16",
            gradient_checkpointing=options.gradient_checkpointing,
            use_cpu=DEVICE == "cpu",
            shuffle_dataset=False,
            logging_strategy="no",
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
            **generation,
        )
        prompts = Dataset.from_list([{"prompt": [{"role": "user", "content": text}]} for text in texts])
        trainer = Recording(options.model, reward, config, prompts, callbacks=[TakingTurns()])
        trainer.remove_callback(PrinterCallback)
        trainer.train()
    turns.recv()


def vllm_settings(options: Namespace) -> dict[str, Any]:
    """In TRL's own process. TRL has no key for vLLM's number type or for the size of its cache."""
    os.environ.setdefault("VLLM_LOGGING_LEVEL", "ERROR")
    from vllm import LLM

    engine = partial(LLM, dtype=options.trl_vllm_dtype or options.dtype, kv_cache_memory_bytes=2**30)
    patch("trl.generation.vllm_generation.LLM", partial(engine, enforce_eager=DEVICE == "cpu")).start()
    return {
        "use_vllm": True,
        "vllm_mode": "colocate",
        "vllm_gpu_memory_utilization": 0.05,
        "vllm_max_model_length": 512 + options.completion,
        "vllm_importance_sampling_correction": False,  # it would cost TRL another forward pass
        "generation_kwargs": {"ignore_eos": True, "stop_token_ids": []},
    }


def start(side: Any, options: Namespace) -> Connection:
    context = multiprocessing.get_context("spawn")
    near, far = context.Pipe()
    context.Process(target=side, args=(options, far), daemon=True).start()
    far.close()  # or a side that fails would leave us waiting
    near.recv()
    return near


def iterate(side: Connection) -> Iteration:
    side.send("go")
    return side.recv()


def main() -> None:
    parser = gsm8k_options(__doc__)
    parser.add_argument("--trl-micro-batch", type=int, default=4, choices=[1, 2, 4, 8, 16, 32, 64])
    parser.add_argument(
        "--trl",
        nargs="+",
        default=["default"],
        choices=TARGETS,
        help="TRL's modes; vllm samples with vLLM, and computes no logits at prompt tokens",
    )
    parser.add_argument("--trl-vllm-dtype", choices=["float32", "bfloat16"], help="default: --dtype")
    options = parser.parse_args()
    if options.prompts * GROUP % options.trl_micro_batch:
        parser.error(f"--trl-micro-batch must divide the {options.prompts * GROUP} episodes of an iteration")
    print_hardware()
    print(f"TRL {version('trl')}; {vars(options)}")
    sides = {"freshper": start(freshper_side, options)}
    sides |= {name: start(partial(trl_side, mode=name), options) for name in options.trl}
    rounds = []
    for turn in range(1 + options.rounds):
        rounds.append(done := {name: iterate(side) for name, side in sides.items()})
        if any(one.work != done["freshper"].work for one in done.values()):
            sizes = {name: [(len(prompt), reply) for prompt, reply in one.work] for name, one in done.items()}
            sys.exit(f"The sides did not do the same work. Tokens of each prompt and reply: {sizes}")
        times = (f"{name} {one.seconds:.1f} s ({one.cpu_seconds:.1f} CPU-s)" for name, one in done.items())
        print(f"{f'round {turn}' if turn else 'warm-up'}: {', '.join(times)}", flush=True)
    for name in options.trl:
        ratio = median(one[name].seconds / one["freshper"].seconds for one in rounds[1:])
        ours, theirs = done["freshper"].peak_gb, done[name].peak_gb
        print(f"TRL's time ({name}) over ours: {ratio:.2f} (target: {TARGETS[name]} or more)")
        print(f"our peak memory over that: {ours:.2f} GB / {theirs:.2f} GB (target: 1 or less)")
    for side in sides.values():
        side.send("stop")
    for process in multiprocessing.active_children():
        process.join()


if __name__ == "__main__":
    main()
