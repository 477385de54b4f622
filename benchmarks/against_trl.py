"""A GRPO iteration on GSM8K against TRL's GRPOTrainer: its time and its peak memory.

Each side has its own process, and waits while the other works. The script stops unless both read the
same prompts token for token and wrote replies of the same length.

With --paper, the model has Qwen2.5-0.5B's size and nothing is downloaded. TRL runs in its fastest mode, and
we run with each sampler, one side after another. FreshPER on Sokoban follows, which TRL cannot do.
"""

import gc
import multiprocessing
import os
import sys
import time
from argparse import Namespace
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

from freshper.config.spec import RunSpec
from freshper.envs import env_factory
from measuring import DEVICE, now, peak_gb, print_hardware
from paper_sizes import write_questions, write_random_model
from workloads import gsm8k_options, gsm8k_spec, paper_spec, trainer_for, varied_reward

TARGETS = {"default": 3, "vllm": 2}  # by TRL's mode
SHARES_OF_TRL = {"transformers": 1 / 3, "vllm": 0.6}  # the targets on an H100, by our sampler
SECONDS_OF_FRESHPER = 3.5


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


def freshper_side(options: Namespace, turns: Connection, spec: RunSpec) -> None:
    trainer = trainer_for(spec)
    turns.send("ready")
    for _ in range(1 + options.rounds):
        began = wait_for_turn(turns)
        with patch.object(trainer.engines.learner, "step", wraps=trainer.engines.learner.step) as step:
            row = trainer.iterate()
        batch = step.call_args_list[0].args[0]
        report(turns, began, ((e.tokens[~e.is_action].tolist(), len(e.logprobs)) for e in batch))
        gc.freeze()  # as a run does after its first iteration
        phases = {
            name[5:]: round(n, 2) for name, n in trainer.engines.meter.read().items() if "time_" in name
        }
    if options.paper:
        print(f"  its last round: {phases}, with a log-prob gap of {row['logprob_gap']:.3f}", flush=True)
    turns.recv()
    trainer.engines.close()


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
        if DEVICE == "cpu":  # this spares TRL its head at prompt tokens, which it skips on a GPU
            patch("trl.trainer.utils._use_triton", return_value=True).start()
        generation = vllm_settings(options)
    spec, iterations = gsm8k_spec(options), 1 + options.rounds
    env = env_factory(spec)()
    texts = [env.reset(seed).text for seed in range(options.prompts * iterations)]
    with TemporaryDirectory() as scratch:
        config = GRPOConfig(
            scratch,
            max_steps=iterations,
            num_generations=options.group,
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
            use_liger_kernel=options.paper and DEVICE == "cuda",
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
    """Return TRL's keys for vLLM in its own process. The dtype and the cache's size need a patch."""
    os.environ.setdefault("VLLM_LOGGING_LEVEL", "ERROR")
    from vllm import LLM

    cache_bytes = 2**30 * (12 if options.paper and not options.small else 1)
    engine = partial(LLM, dtype=options.trl_vllm_dtype or options.dtype, kv_cache_memory_bytes=cache_bytes)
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


def stop(*sides: Connection) -> None:
    for side in sides:
        side.send("stop")
    for process in multiprocessing.active_children():
        process.join()


def require_the_same_work(done: dict[str, Iteration]) -> None:
    first, *others = done.values()
    if any(other.work != first.work for other in others):
        sizes = {name: [(len(prompt), reply) for prompt, reply in one.work] for name, one in done.items()}
        sys.exit(f"The sides did not do the same work. Tokens of each prompt and reply: {sizes}")


def alone(name: str, side: Any, options: Namespace) -> Iteration:
    """Run one side, since two would not fit on a GPU. Return its last round, with the median time."""
    print(name, flush=True)
    turns = start(side, options)
    _warm_up, *rounds = (iterate(turns) for _ in range(1 + options.rounds))
    stop(turns)
    last = replace(rounds[-1], seconds=median(one.seconds for one in rounds))
    read, written = sum(len(prompt) for prompt, _ in last.work), sum(reply for _, reply in last.work)
    print(f"  {last.seconds:.2f} s and {last.peak_gb:.1f} GB, for {read} tokens read and {written} written")
    return last


def at_the_papers_sizes(options: Namespace, scratch: Path) -> None:
    if options.small:
        options.prompts, options.completion, options.trl_micro_batch = 2, 16, 4
    else:
        options.prompts, options.completion, options.trl_micro_batch = 32, 256, 64
    options.group, options.dtype = 4, "bfloat16"
    options.model = str(write_random_model("0.5B", scratch / "model", options.small))
    options.data = str(write_questions(scratch / "questions.jsonl"))
    trl = alone("GRPO in TRL", partial(trl_side, mode="vllm"), options)
    for sampler, target in SHARES_OF_TRL.items():
        side = partial(freshper_side, spec=gsm8k_spec(options, sampler=sampler))
        ours = alone(f"GRPO with sampler={sampler}", side, options)
        require_the_same_work({"TRL": trl, "freshper": ours})
        share = ours.seconds / trl.seconds
        print(f"  that is {share:.2f} of TRL's time (target on an H100: {target:.2f} or less)")
    keys = {"environment": "paper_sizes:SokobanByChance", "reply_tokens": 16}
    keys["batch_size"] = options.prompts * options.group
    for sampler in SHARES_OF_TRL:
        spec = paper_spec("sokoban_simple", "freshper", options, sampler=sampler, **keys)
        alone(f"FreshPER on Sokoban with sampler={sampler}", partial(freshper_side, spec=spec), options)
    print(f"FreshPER's target on an H100: {SECONDS_OF_FRESHPER} s or less")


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
    if options.prompts * options.group % options.trl_micro_batch:
        parser.error(
            f"--trl-micro-batch must divide the {options.prompts * options.group} episodes of an iteration"
        )
    if options.paper and not options.small and not (DEVICE == "cuda" and find_spec("liger_kernel")):
        parser.error(
            "--paper needs a GPU, and `pip install liger-kernel` for TRL. To try it anyway, add --small"
        )
    print_hardware()
    if options.paper:
        with TemporaryDirectory() as scratch:
            at_the_papers_sizes(options, Path(scratch))
        return
    print(f"TRL {version('trl')}; {vars(options)}")
    sides = {"freshper": start(partial(freshper_side, spec=gsm8k_spec(options)), options)}
    sides |= {name: start(partial(trl_side, mode=name), options) for name in options.trl}
    rounds = []
    for turn in range(1 + options.rounds):
        done = {name: iterate(side) for name, side in sides.items()}
        rounds.append(done)
        require_the_same_work(done)
        times = (f"{name} {one.seconds:.1f} s ({one.cpu_seconds:.1f} CPU-s)" for name, one in done.items())
        print(f"{f'round {turn}' if turn else 'warm-up'}: {', '.join(times)}", flush=True)
    for name in options.trl:
        ratio = median(one[name].seconds / one["freshper"].seconds for one in rounds[1:])
        ours, theirs = done["freshper"].peak_gb, done[name].peak_gb
        print(f"TRL's time ({name}) over ours: {ratio:.2f} (target: {TARGETS[name]} or more)")
        print(f"our peak memory over that: {ours:.2f} GB / {theirs:.2f} GB (target: 1 or less)")
    stop(*sides.values())


if __name__ == "__main__":
    main()
