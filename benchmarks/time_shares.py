"""Where a run's iterations spend their time, replay's bookkeeping among the rest.

usage: python benchmarks/time_shares.py [OPTIONS AND KEYS OF `freshper train`]
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from measuring import print_hardware, train

DEFAULT = ["--env", "sokoban_simple", "--method", "freshper", "iterations=40"]
PARTS = ("collect", "score", "update", "replay", "sync")  # evaluations and checkpoints would only dilute


def main() -> None:
    print_hardware()
    with TemporaryDirectory() as scratch:
        rows = train(Path(scratch), *(sys.argv[1:] or DEFAULT))[1:]
    spent = {part: sum(row.get(f"time_{part}", 0) for row in rows) / len(rows) for part in PARTS}
    for part, taken in spent.items():
        print(f"{part}: {taken * 1e3:.1f} ms an iteration")
    print(f"replay's bookkeeping: {spent['replay'] / sum(spent.values()):.2%} (target: under 1%)")


if __name__ == "__main__":
    main()
