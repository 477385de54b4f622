"""An iteration whose environment calls a tool that takes 20 ms, and 400 ms one time in eight.

The defaults go against `env_threads`, and that against `lag` and `samplers` on top of it.
"""

import os
import random
import time
from argparse import ArgumentParser
from pathlib import Path
from tempfile import TemporaryDirectory

from freshper.envs import Observation, Step
from freshper.envs.base import Split
from freshper.envs.sokoban import Sokoban

THREADS = "env_threads=32"
SIDES = {"defaults": [], THREADS: [THREADS], "also lag=2 samplers=2": [THREADS, "lag=2", "samplers=2"]}
UNTIMED = 3  # iterations, in which the batches that `lag` keeps in flight are started


class SlowSokoban(Sokoban):
    """Which calls are slow follows from the board and the replies, so it is the same for every side."""

    def start(self, seed: int, split: Split) -> Observation:
        self.history = str(seed)
        return super().start(seed, split)

    def act(self, reply: str) -> Step:
        self.history += reply
        time.sleep(0.4 if random.Random(self.history).random() < 1 / 8 else 0.02)
        return super().act(reply)


def main() -> None:
    from freshper.config.resolve import resolve
    from freshper.training.warm_start import start_weights
    from measuring import print_hardware, train  # the runs import this file too

    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--iterations", type=int, default=12, help="the timed ones of each side")
    parser.add_argument("keys", nargs="*", help="further keys for every side")
    options = parser.parse_args()
    print_hardware()
    os.environ["PYTHONPATH"] = os.pathsep.join([str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")])
    words = ["--env", "sokoban_simple", "--method", "freshper", "environment=slow_tool:SlowSokoban"]
    words += [f"model={start_weights(resolve('sokoban_simple'), {})}", "warm_start=null"]
    # The last iterations start no batch under `lag`, and the very last is evaluated.
    words += [f"iterations={options.iterations + 2 * UNTIMED}", "eval_episodes=1", "eval_every=1000"]
    taken = []
    for (name, keys), target in zip(SIDES.items(), (None, 6, 1.4), strict=True):
        with TemporaryDirectory() as scratch:
            rows = train(Path(scratch), *words, *keys, *options.keys)
        taken.append((rows[-1 - UNTIMED]["time_total"] - rows[UNTIMED]["time_total"]) / options.iterations)
        gain = f"; {taken[-2] / taken[-1]:.2f} times as fast (target: {target} or more)" if target else ""
        print(f"{name}: {taken[-1]:.2f} s an iteration{gain}", flush=True)


if __name__ == "__main__":
    main()
