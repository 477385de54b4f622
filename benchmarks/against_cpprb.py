"""Drawing 128 entries of a full buffer and updating their priorities: ours with decay, cpprb's without."""

from collections.abc import Callable
from importlib.metadata import version

import numpy as np
from cpprb import PrioritizedReplayBuffer

from freshper.replay import ReplayBuffer
from measuring import in_turn, print_hardware

BATCH, SMALL, LARGE = 128, 50_000, 500_000
ROUNDS, DRAWS_A_ROUND = 21, 200
PRIORITIES = np.random.default_rng(0).random((DRAWS_A_ROUND, BATCH))


def freshper_side(capacity: int) -> Callable[[], None]:
    buffer: ReplayBuffer[int] = ReplayBuffer(capacity, alpha=0.6, tau=500.0)
    for step in range(capacity // BATCH + 1):
        buffer.add(range(step * BATCH, (step + 1) * BATCH), PRIORITIES[step % DRAWS_A_ROUND], step)

    def work() -> None:
        for priorities in PRIORITIES:
            buffer.update(buffer.sample(BATCH, step, beta=0.4).ids, priorities)

    return work


def cpprb_side(capacity: int) -> Callable[[], None]:
    buffer = PrioritizedReplayBuffer(capacity, {"item": {"dtype": np.int64}}, alpha=0.6)
    buffer.add(item=np.arange(capacity), priorities=np.resize(PRIORITIES, capacity))

    def work() -> None:
        for priorities in PRIORITIES:
            buffer.update_priorities(buffer.sample(BATCH, beta=0.4)["indexes"], priorities)

    return work


def main() -> None:
    print_hardware()
    makers = {"freshper": freshper_side, "cpprb": cpprb_side}
    taken = in_turn({(name, size): makers[name](size) for size in (SMALL, LARGE) for name in makers}, ROUNDS)
    for (name, size), spent in taken.items():
        print(f"{name} {version(name)}, {size:,} entries: {spent / DRAWS_A_ROUND * 1e6:.0f} µs")
    ours = taken["freshper", SMALL]
    print(f"our time over cpprb's at {SMALL:,}: {ours / taken['cpprb', SMALL]:.2f} (target: 1.5 or less)")
    print(f"our time at {LARGE:,} over {SMALL:,}: {taken['freshper', LARGE] / ours:.2f} (target: 2 or less)")


if __name__ == "__main__":
    main()
