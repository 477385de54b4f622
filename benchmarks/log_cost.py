"""The CPU time of a run's episode log, as a share of that of its iterations and evaluations.

The log's time includes its files, and looking up priorities. It leaves out the few references that the
collector and the trainer keep for it.

usage: python benchmarks/log_cost.py [--env ENV] [--iterations N]
"""

import time
from argparse import ArgumentParser
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

from freshper.config.resolve import resolve
from freshper.runs.folder import RunFolder
from freshper.training.accounts import Accounts
from freshper.training.episode_logger import EpisodeLogger
from freshper.training.train import train
from freshper.training.trainer import Trainer
from measuring import print_hardware

LOGGING = [(EpisodeLogger, name) for name in ("add_iteration", "add_evaluation", "flush")]
LOGGING.append((Accounts, "_priorities"))
TRAINING = [(Trainer, "iterate"), (Trainer, "evaluate")]
spent: Counter[str] = Counter()  # in nanoseconds


def count_time(owner: type, name: str, kind: str) -> None:
    """Add the CPU time of each call to `spent`, less what the calls inside it have added."""
    real = getattr(owner, name)

    def timed(*arguments: Any) -> Any:
        before = time.process_time_ns() - spent.total()
        result = real(*arguments)
        spent[kind] += time.process_time_ns() - spent.total() - before
        return result

    patch.object(owner, name, timed).start()


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="frozenlake")
    parser.add_argument("--iterations", type=int, default=40)
    options = parser.parse_args()
    print_hardware()
    import pandas  # noqa: F401 (pyarrow would import it at the first file, which is a cost of starting)

    for kind, calls in {"log": LOGGING, "training": TRAINING}.items():
        for owner, name in calls:
            count_time(owner, name, kind)
    for method in ("on_policy", "freshper"):
        spent.clear()
        with TemporaryDirectory() as scratch:
            run = RunFolder(Path(scratch))
            train(resolve(options.env, method, overrides={"iterations": options.iterations}), run)
            size = sum(path.stat().st_size for path in run.log.rglob("*.parquet"))
        log_ms, training_ms = (spent[kind] / options.iterations / 1e6 for kind in ("log", "training"))
        print(
            f"{method}: the log takes {log_ms:.2f} ms of an iteration's {training_ms:.1f} ms, which is "
            f"{log_ms / training_ms:.2%} (target: under 3%), and {size / 1e6:.2f} MB in all"
        )


if __name__ == "__main__":
    main()
