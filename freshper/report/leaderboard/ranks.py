"""Which of many arms can be told apart with few seeds, and the ranks and ties that follow."""

from collections.abc import Sequence
from string import ascii_letters

import numpy as np
from scipy.special import stdtrit

ERROR_RATE = 0.05


def beats(samples: Sequence[Sequence[np.ndarray]]) -> np.ndarray:
    """Whether arm i is surely above arm j, in the mean over settings. `samples[arm][setting]` holds seeds.

    Each pair gets a t-test at Bonferroni's level. With five seeds the usual variances fail: an arm's own
    can be tiny by chance, and a pooled one wrongs a noisy arm. So each arm takes the larger of the two,
    with Satterthwaite's degrees of freedom for the pool, which fall when a few arms hold all the noise.
    """
    means = np.array([[seeds.mean() for seeds in arm] for arm in samples]).sum(axis=1)
    variances = np.array([[seeds.var(ddof=1) for seeds in arm] for arm in samples])
    sizes = np.array([[len(seeds) for seeds in arm] for arm in samples])
    own = variances / sizes
    freedom = own.sum() ** 2 / (own**2 / (sizes - 1)).sum() if own.any() else np.inf
    noise = (np.maximum(variances, variances.mean(axis=0)) / sizes).sum(axis=1)
    critical = stdtrit(freedom, 1 - ERROR_RATE / (len(means) * (len(means) - 1)))
    return np.subtract.outer(means, means) > critical * np.sqrt(np.add.outer(noise, noise)) + 1e-9


def rank_ranges(wins: np.ndarray) -> list[tuple[int, int]]:
    """The best and the worst rank that each arm may have. They all hold if no win is false."""
    return [(1 + int(wins[:, arm].sum()), len(wins) - int(wins[arm].sum())) for arm in range(len(wins))]


def tie_letters(wins: np.ndarray) -> list[str]:
    """Two arms share a letter exactly if neither beats the other. The first arm has `a`.

    Ties are not transitive, so an arm may need several letters.
    """
    tied = ~(wins | wins.T)
    lettered = np.zeros_like(tied)
    groups = []
    for one, other in np.argwhere(tied):
        if not lettered[one, other]:
            group = {one, other}
            for arm in range(len(wins)):
                if tied[arm, list(group)].all():
                    group.add(arm)
            lettered[np.ix_(list(group), list(group))] = True
            groups.append(sorted(group))
    names = [ascii_letters[n % 52] + "'" * (n // 52) for n in range(len(groups))]
    named = list(zip(names, sorted(groups), strict=True))
    return ["".join(name for name, group in named if arm in group) for arm in range(len(wins))]
