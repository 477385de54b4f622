"""An iteration with a learner and a sampler on one core each, against the slower of the two alone.

"Alone" is a run with the same lag and no sampler process. It plays the same episodes, and its two parts
take turns on one core. Copying weights counts against the overlapped run only. It is timed again while
the second core is kept busy, since two cores may share their hardware. A run without lag, whose learner need
not score the batch with the weights that played it, is timed too. Linux only.
"""

import os
import subprocess
import sys
from argparse import ArgumentParser
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from freshper.async_rollout.pool import SamplerPool
from freshper.config.resolve import parse_assignments, resolve
from freshper.config.spec import RunSpec
from freshper.engines.build import start_process
from freshper.policy.source import ModelSource
from freshper.training.checks import prepare_data
from freshper.training.trainer import Trainer
from freshper.training.warm_start import start_weights
from measuring import print_hardware, seconds

TARGET = 1.15
UNTIMED = 2  # while the other runs have their turn, the sampler gets a batch ahead
LEARNER = ("time_update", "time_score", "time_replay")


def pin(process: int, core: int) -> None:
    for thread in Path(f"/proc/{process}/task").iterdir():
        os.sched_setaffinity(int(thread.name), {core})


@contextmanager
def kept_busy(core: int) -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: sorted(map(str, range(50_000)))"]) as process:
        try:
            pin(process.pid, core)
            yield
        finally:
            process.kill()


def turn(loop: Trainer, iterations: int) -> dict[str, float]:
    for _ in range(UNTIMED):
        loop.iterate()
    readings(loop)
    whole = seconds(lambda: [loop.iterate() for _ in range(iterations)])
    return readings(loop) | {"whole": whole}


def readings(loop: Trainer) -> dict[str, float]:
    return loop.engines.meter.read() | (loop.samplers.read() if loop.samplers else {})


def compare(spec: RunSpec, cores: list[int], rounds: int, iterations: int) -> None:
    ranks, source = start_process(spec), ModelSource(start_weights(spec, prepare_data(spec)), spec.image_side)
    samplers = SamplerPool(spec, ranks)
    with samplers.running(source.folder):
        loops = {
            "split": Trainer(spec, source, ranks, samplers),
            "alone": Trainer(spec.model_copy(update={"samplers": 0}), source, ranks),
            "crowded": Trainer(spec.model_copy(update={"samplers": 0}), source, ranks),
            "plain": Trainer(spec.model_copy(update={"samplers": 0, "lag": 0}), source, ranks),
        }
        samplers.wait_until_ready()
        pin(os.getpid(), cores[0])
        pin(samplers.processes[0].process.pid, cores[1])
        totals = {name: Counter[str]() for name in loops}
        for _ in range(rounds):
            for name, loop in loops.items():
                with kept_busy(cores[1]) if name == "crowded" else nullcontext():
                    totals[name].update(turn(loop, iterations))
    if loops["split"].counts != loops["alone"].counts:
        sys.exit("The runs with and without a sampler played different episodes.")

    def ms(name: str, *keys: str) -> float:
        return 1e3 * sum(totals[name][key] for key in keys) / (rounds * iterations)

    split = ms("split", "whole")
    print(f"{spec.method}: {split:.0f} ms an iteration, in which the learner idles for", end=" ")
    print(f"{ms('split', 'time_learner_idle'):.0f} and copies weights for {ms('split', 'time_sync'):.0f}")
    learner, sampler = ms("split", *LEARNER), ms("split", "time_sampler_busy")
    print(f"  side by side: learner {learner:.0f} ms, sampler {sampler:.0f}")
    for name, title in {
        "alone": "alone",
        "crowded": "alone, beside a busy core",
        "plain": "without lag",
    }.items():
        aim = f" (target: {TARGET})" if name == "alone" else ""
        learner, sampler = ms(name, *LEARNER), ms(name, "time_collect")
        print(
            f"  {title}: learner {learner:.0f} ms, sampler {sampler:.0f}, in all {ms(name, 'whole'):.0f}; "
            f"{split / max(learner, sampler):.2f} times the slower{aim}"
        )


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("keys", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--env", default="sokoban_simple")
    parser.add_argument("--methods", default="on_policy,freshper", help="one leans on each side")
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--iterations", type=int, default=10, help="timed in each turn")
    options = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        sys.exit("This needs two cores.")
    print_hardware()
    # A policy that learns plays other episodes with lag than without.
    keys = {"lag": 1, "samplers": 1, "threads": 1, "learning_rate": 1e-12, "iterations": 1_000_000}
    for method in options.methods.split(","):
        spec = resolve(options.env, method, "mini", 0, [keys, parse_assignments(options.keys)])
        compare(spec, cores, options.rounds, options.iterations)


if __name__ == "__main__":
    main()
