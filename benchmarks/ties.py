"""How often the leaderboard separates arms that are truly equal, and how often it finds a real winner."""

import numpy as np

from freshper.analysis.statistics import beats, rank_ranges

TRIALS = 1000
SHAPES = [(16, 1, 5), (16, 3, 5), (16, 1, 3), (3, 1, 5)]  # arms, settings, seeds
Shape = tuple[int, int, int]


def spread(random: np.random.Generator, shape: Shape, sizes: np.ndarray) -> np.ndarray:
    return random.normal(size=shape) * np.resize(sizes, shape[0])[:, None, None]


# Every arm has the same expectation.
EQUAL_ARMS = {
    "Normal": lambda random, shape: random.normal(size=shape),
    "Some seeds are lucky for all arms": lambda random, shape: random.normal(
        random.normal(size=shape[1:]), size=shape
    ),
    "Spreads from 1 to 4": lambda random, shape: spread(random, shape, np.geomspace(1, 4, shape[0])),
    "Every fourth arm is five times as noisy": lambda random, shape: spread(
        random, shape, np.array([5, 1, 1, 1])
    ),
    "Half of all runs collapse": lambda random, shape: random.normal(random.random(shape) < 0.5, 0.05),
    "Rare successes": lambda random, shape: random.binomial(256, 0.005, shape) / 256,
    "Log-normal": lambda random, shape: random.lognormal(size=shape),
}


def share_separated(noise: str, shape: Shape, trials: int = TRIALS) -> float:
    random = np.random.default_rng(0)
    return float(np.mean([beats(EQUAL_ARMS[noise](random, shape)).any() for _ in range(trials)]))


def share_won(lead: float, shape: Shape, trials: int = TRIALS) -> float:
    """Return how often an arm ranks first alone if it leads by so many standard deviations of a run."""
    random, truth = np.random.default_rng(0), np.r_[lead, np.zeros(shape[0] - 1)][:, None, None]
    return float(
        np.mean([rank_ranges(beats(random.normal(truth, size=shape)))[0] == (1, 1) for _ in range(trials)])
    )


if __name__ == "__main__":
    print("| Noise |", " | ".join("{} arms × {} × {} seeds".format(*shape) for shape in SHAPES), "|")
    for noise in EQUAL_ARMS:
        print(f"| {noise} |", " | ".join(f"{share_separated(noise, shape):.1%}" for shape in SHAPES), "|")
    for lead, shape in [(3, SHAPES[0]), (5, SHAPES[0]), (2, SHAPES[1]), (3, SHAPES[1])]:
        print(f"A lead of {lead} in {shape[1]} settings wins {share_won(lead, shape):.0%}")
