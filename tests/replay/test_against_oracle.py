"""Random histories, replayed on a list whose probabilities come from the definition, in decimals."""

from decimal import Context, Decimal, localcontext

import numpy as np
import pytest
from numpy.testing import assert_allclose

from freshper.replay import ReplayBuffer

TAUS = [None, 1e-3, 1.0, 30.0, 500.0]
ALPHAS = [0.0, 0.3, 0.6, 1.0]


def defined_probabilities(entries, step, alpha, tau):
    if alpha == 0:
        return np.full(len(entries), 1 / len(entries))
    any_positive = any(base for base, _ in entries)
    with localcontext(Context(prec=28)):  # reasoning-gym lowers the precision of the global context
        logs = [
            Decimal(alpha)
            * (Decimal(base if any_positive else 1).ln() - (step - birth) / Decimal(tau or "inf"))
            for base, birth in entries
        ]
        largest = max(logs)
        masses = np.exp([float(log - largest) for log in logs])
    return masses / masses.sum()


def random_priorities(random, count):
    decades = random.choice([1, 8, 300])
    return 10 ** random.uniform(-decades, decades, count) * (
        random.random(count) < random.choice([0, 0.8, 1])
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(40))
def test_any_history_gives_the_defined_distribution(seed):
    random = np.random.default_rng(seed)
    capacity, epsilon = [1, 5, 16, 17, 40, 260][seed % 6], random.choice([0, 1e-6])
    alpha, tau = random.choice(ALPHAS), random.choice(TAUS)
    buffer = ReplayBuffer(capacity, alpha, tau, epsilon, seed)
    history, step = [], 0  # the base and birth of every id, evicted or not
    for turn in range(20):
        step += int(random.choice([0, 1, 40, 10**6], p=[0.3, 0.4, 0.2, 0.1]))
        count = random.integers(1, capacity // 3 + 4)
        priorities = random_priorities(random, count)
        action = random.choice(["add", "add", "update", "refresh"]) if turn else "add"
        if action == "add":
            birth = max(0, step - random.choice([0, 0, 50]))  # some episodes arrive late
            buffer.add(range(len(history), len(history) + count), priorities, birth)
            history += [(priority + epsilon, int(birth)) for priority in priorities]
        elif action == "update":
            ids = random.integers(len(history), size=count)
            buffer.update(ids, priorities)
            for id_, priority in zip(ids, priorities, strict=True):
                history[id_] = (priority + epsilon, history[id_][1])
        else:
            alpha, tau = random.choice(ALPHAS), random.choice(TAUS)
            buffer.refresh(step, tau=tau, alpha=alpha)

        expected = defined_probabilities(history[-capacity:], step, alpha, tau)
        assert_allclose(buffer.probabilities(step), expected, rtol=1e-9, atol=1e-150)

        draw = buffer.sample(200, step, beta=0.7)
        places = draw.ids - (len(history) - len(buffer))
        weights = (len(buffer) * expected[places]) ** -0.7
        assert draw.items == draw.ids.tolist()
        assert draw.ages.tolist() == [step - history[id_][1] for id_ in draw.ids]
        assert_allclose(draw.probabilities, expected[places], rtol=1e-9)
        assert_allclose(draw.weights, weights / weights.max(), rtol=1e-9)
        # Stratified draws miss an entry's expected count by less than one stratum at each end.
        assert np.abs(np.bincount(places, minlength=len(buffer)) - 200 * expected).max() < 2
