"""A run's fixed cost, from launch to exit, beside the cost of merely importing torch and a model's class.

The run is the smallest possible, with its start weights cached, and all of it is counted.
"""

import subprocess
import sys
from argparse import ArgumentParser
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from measuring import in_turn, print_hardware, train

SMALLEST = ["iterations=1", "batch_size=1", "group_size=1", "eval_episodes=1"]
IMPORTS = [sys.executable, "-c", "import torch; from transformers import Qwen2ForCausalLM"]


def smallest_run(env: str) -> None:
    with TemporaryDirectory() as scratch:
        train(Path(scratch), "--env", env, *SMALLEST)


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="frozenlake")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print_hardware()
    smallest_run(options.env)  # makes the start weights if they are missing
    sides = {
        "run": partial(smallest_run, options.env),
        "imports": partial(subprocess.run, IMPORTS, check=True),
    }
    taken = in_turn(sides, options.rounds)
    print(f"the imports alone: {taken['imports']:.1f} s")
    print(f"the run over the imports: {taken['run'] / taken['imports']:.2f}")
    print(f"start-up and shut-down: {taken['run']:.1f} s (target: 6 s or less)")


if __name__ == "__main__":
    main()
