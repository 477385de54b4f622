"""The cost of an iteration, checkpoints included, in a run ten times as long or a buffer ten times as large.

The learning rate is next to zero, since a policy that learns plays shorter episodes.
"""

import math
from argparse import ArgumentParser
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from measuring import print_hardware, train

BATCH, CHECKPOINT_EVERY, TIMED = 32, 10, 20
PARTS = ("replay", "checkpoint")
FIXED = ["--env", "frozenlake", "--method", "freshper", f"batch_size={BATCH}", "learning_rate=1e-12"]
FIXED += [f"checkpoint_every={CHECKPOINT_EVERY}", "eval_every=1000000", "eval_episodes=1"]


def cost(name: str, iterations: int, capacity: int) -> float:
    """Return the mean seconds of the last iterations of a run."""
    with TemporaryDirectory() as scratch:
        # One more, which is left out: the very last iteration evaluates, and saves no checkpoint.
        rows = train(Path(scratch), *FIXED, f"iterations={iterations + 1}", f"capacity={capacity}")[:-1]
    taken = (rows[-1]["time_total"] - rows[-1 - TIMED]["time_total"]) / TIMED
    replay, saving = (fmean(row.get(f"time_{part}", 0) for row in rows[-TIMED:]) for part in PARTS)
    print(
        f"{name}: {iterations} iterations, {capacity} entries: {taken * 1e3:.0f} ms an iteration, "
        f"of which replay {replay * 1e3:.1f} and checkpoints {saving * 1e3:.1f}"
    )
    return taken


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--capacity", type=int, default=320, help="of the smaller buffer")
    small = parser.parse_args().capacity
    print_hardware()
    iterations = math.ceil(small / BATCH) + TIMED  # so the buffer is full while we time it
    before = cost("base", iterations, small)
    long = cost("long", 10 * iterations, small)
    between = cost("base", iterations, small)
    large = cost("large", math.ceil(10 * small / BATCH) + TIMED, 10 * small)
    base = fmean([before, between])
    print(f"ten times the iterations: {long / base:.2f} (target: 1)")
    print(f"ten times the buffer: {large / base:.2f} (target: 1)")
    print(f"the same run twice, which shows the noise: {between / before:.2f}")


if __name__ == "__main__":
    main()
