"""A GRPO iteration on GSM8K against TRL's GRPOTrainer: its time and its peak memory.

Each side has its own process, and waits while the other works. The script stops unless both read the
same prompts token for token and wrote replies of the same length.
"""

import multiprocessing
import sys
from argparse import Namespace
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.metadata import version
from multiprocessing.connection import Connection
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

from freshper.envs import env_factory
from measuring import DEVICE, now, peak_gb, print_hardware, seconds
from workloads import GROUP, gsm8k_options, gsm8k_spec, gsm8k_trainer, varied_reward


@dataclass
class Iteration:
    seconds: float
    peak_gb: float
    work: list[tuple[list[int], int]]  # each episode's prompt, and the length of its reply


def report(turns: Connection, taken: float, work: Iterable[tuple[list[int], int]]) -> None:
    turns.send(Iteration(taken, peak_gb(), sorted(work)))


def freshper_side(options: Namespace, turns: Connection) -> None:
    trainer = gsm8k_trainer(options)
    turns.send("ready")
    for _ in range(1 + options.rounds):
        turns.recv()
        with patch.object(trainer.engines.learner, "step", wraps=trainer.engines.learner.step) as step:
            taken = seconds(trainer.iterate)
        batch = step.call_args.args[0]
        report(turns, taken, ((e.tokens[~e.is_action].tolist(), len(e.logprobs)) for e in batch))
    turns.recv()


def trl_side(options: Namespace, turns: Connection) -> None:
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
            turns.recv()
            self.start = now()

        def on_step_end(self, *_: Any, **__: Any) -> None:
            report(turns, now() - self.start, trainer.work)

    def reward(completions: list[list[dict[str, str]]], **_: Any) -> list[float]:
        return [varied_reward(message["content"]) for [message] in completions]

    if options.trl_lean_head:
        patch("trl.trainer.utils._use_triton", return_value=True).start()  # there it only picks the places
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
            generation_kwargs={"min_new_tokens": options.completion},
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
        )
        prompts = Dataset.from_list([{"prompt": [{"role": "user", "content": text}]} for text in texts])
        trainer = Recording(options.model, reward, config, prompts, callbacks=[TakingTurns()])
        trainer.remove_callback(PrinterCallback)
        trainer.train()
    turns.recv()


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
        "--trl-lean-head",
        action="store_true",
        help="spare TRL its head at prompt tokens, which it skips on a GPU but not on a CPU",
    )
    options = parser.parse_args()
    if options.prompts * GROUP % options.trl_micro_batch:
        parser.error(f"--trl-micro-batch must divide the {options.prompts * GROUP} episodes of an iteration")
    print_hardware()
    print(f"TRL {version('trl')}; {vars(options)}")
    sides = [start(side, options) for side in (freshper_side, trl_side)]
    ratios = []
    for turn in range(1 + options.rounds):
        ours, theirs = map(iterate, sides)
        if ours.work != theirs.work:
            sys.exit("The two sides did not do the same work.")
        ratios.append(theirs.seconds / ours.seconds)
        print(
            f"{f'round {turn}' if turn else 'warm-up'}: freshper {ours.seconds:.1f} s, "
            f"TRL {theirs.seconds:.1f} s; prompts of {sorted({len(p) for p, _ in ours.work})} tokens"
        )
    print(f"TRL's time over ours: {median(ratios[1:]):.2f} (target: 2 or more)")
    print(
        f"our peak memory over TRL's: {ours.peak_gb:.2f} GB / {theirs.peak_gb:.2f} GB = "
        f"{ours.peak_gb / theirs.peak_gb:.2f} (target: 1 or less)"
    )
    for side in sides:
        side.send("stop")
    for process in multiprocessing.active_children():
        process.join()


if __name__ == "__main__":
    main()
