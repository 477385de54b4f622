import numpy as np
import pytest
from scipy import stats

from freshper.analysis.statistics import (
    bootstrapped,
    estimate,
    interquartile_mean,
    median_interval,
    probability_of_improvement,
    weighted_sum,
)

TRIALS = 500


def test_the_weighted_sum_has_welchs_interval_and_students_for_one_sample():
    first, second = np.array([0.1, 0.4, 0.2, 0.9]), np.array([0.3, 0.32, 0.25])
    total = weighted_sum([first, second], [1, -1])
    welch = stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    assert (total.mean - total.margin, total.mean + total.margin) == pytest.approx(tuple(welch))
    alone = weighted_sum([first], [1], looks=5)
    assert alone.mean + alone.margin == pytest.approx(
        stats.ttest_1samp(first, 0).confidence_interval(0.99).high
    )
    assert np.isnan(weighted_sum([first, second[:2]], [1, -1]).margin)


def test_the_statistics_across_settings_match_scipys():
    random = np.random.default_rng(0)
    pairs = [random.integers(5, size=(2, seeds)).astype(float) for seeds in (3, 5, 6)]
    ours = [pair[0] for pair in pairs]
    assert interquartile_mean(ours) == pytest.approx(stats.trim_mean(np.concatenate(ours), 0.25))
    chances = [stats.mannwhitneyu(*pair).statistic / pair.shape[1] ** 2 for pair in pairs]
    assert probability_of_improvement(pairs) == pytest.approx(np.mean(chances))
    assert bootstrapped(interquartile_mean, ours) == bootstrapped(interquartile_mean, ours)
    assert np.isnan(bootstrapped(probability_of_improvement, [np.array([[4, 5, 6], [1, 2, 3]])] * 2).margin)


def simulated(random, settings, seeds):
    """Two arms' success on 256 episodes. Settings differ in level, gain and spread; luck is skewed."""
    pairs = []
    for level, gain, spread in np.linspace((0.2, 0.0, 0.02), (0.6, 0.06, 0.06), settings):
        luck = spread * (2 - random.gamma(4, 0.5, (2, seeds))) + random.normal(0, 0.02, seeds)
        pairs.append(random.binomial(256, (level + luck + [[gain], [0]]).clip(0, 1)) / 256)
    return pairs


@pytest.mark.parametrize(("settings", "seeds"), [(9, 5), (2, 5), (2, 3)])
def test_the_intervals_cover_the_truth(settings, seeds):
    """The manual quotes what this prints."""
    random = np.random.default_rng(0)
    many = simulated(random, settings, 20_000)
    gains = [ours - theirs for ours, theirs in many]
    truths = {
        "one setting": gains[-1].mean(),
        "mean": np.mean(gains),
        "IQM": stats.trim_mean(np.concatenate(gains), 0.25),
        "probability": np.mean([stats.mannwhitneyu(*pair).statistic / 20_000**2 for pair in many]),
    }
    covered = {name: [] for name in truths}
    for _ in range(TRIALS):
        pairs = simulated(random, settings, seeds)
        gains = [ours - theirs for ours, theirs in pairs]
        estimates = (
            estimate(gains[-1]),
            weighted_sum(gains, [1 / settings] * settings),
            bootstrapped(interquartile_mean, gains),
            bootstrapped(probability_of_improvement, pairs),
        )
        for (name, truth), value in zip(truths.items(), estimates, strict=True):
            covered[name].append(abs(value.mean - truth) <= np.nan_to_num(value.margin))
    coverage = {name: float(np.mean(hits)) for name, hits in covered.items()}
    print(settings, seeds, coverage)
    assert all(0.91 <= share <= 0.995 for share in coverage.values()), coverage


@pytest.mark.parametrize(
    ("seeds", "ends"), [(3, (0, 2)), (5, (0, 4)), (6, (0, 5)), (9, (1, 7)), (20, (5, 14))]
)
def test_the_medians_interval_has_the_sign_tests_ends_and_the_confidence_that_it_states(seeds, ends):
    random = np.random.default_rng(0)
    assert median_interval(random.permutation(seeds))[:2] == ends
    samples = random.exponential(size=(2000, seeds))
    found = [median_interval(np.where(sample > 1, np.inf, sample)) for sample in samples]  # a third never end
    covered = np.mean([low <= np.log(2) <= high for low, high, _ in found])
    assert covered == pytest.approx(found[0][2], abs=0.02)
