"""Each rule meets a study in which its claim is planted as true (+1), false (−1) or undecidable (0)."""

import json
import math
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from timed_runs import add_timed

from freshper.analysis.claims import CLAIMS
from freshper.analysis.study import LoadedStudy
from freshper.report import collect

BY_KEY = {claim.key: claim for claim in CLAIMS}
DOCS = Path(__file__).parents[2] / "docs"
SWEEPABLE = {"capacity": 5000, "replay_ratio": 3.0, "window": 4, "coefficients": "adaptive"}


class Garden:
    """Its noise sums to 0 over seeds, so that an effect is what was planted."""

    def __init__(self, study):
        self.study, self.random = study, np.random.default_rng(0)

    def plant(self, method, curve=0.5, *, seeds=5, noise=0.01, surprisal=1.0, bins=None, **keys):
        curve = np.linspace(0.3, curve, 5) if np.isscalar(curve) else np.array(curve)
        jitter = self.random.normal(0, noise, (seeds, 6))
        jitter -= jitter.mean(axis=0)
        swept = {key: keys[key] for key in SWEEPABLE if key in keys}
        slippery = keys.pop("slippery", False)
        swept |= {"rules.slippery": True} if slippery else {}
        spec = SWEEPABLE | {"format": 2, "swept": swept, "iterations": 8, "rules": {"slippery": slippery}}
        spec |= {"tau": 100 if method in ("freshper", "freshper_is") else None} | keys
        ratio = spec["replay_ratio"] if method == "fifo" else 1
        for seed in range(seeds):
            folder = self.study.add(method, (curve + jitter[seed, :5]).tolist(), seed=seed, **spec)
            more = {"surprisal": surprisal * math.exp(jitter[seed, 5])}
            self.study.amend(
                folder, lambda row, more=more: more | {"episodes_trained": int(ratio * row["episodes"])}
            )
            if bins:
                (folder / "staleness.json").write_text(json.dumps({"format": 1, "bins": bins(seed)}))

    def assess(self, key):
        return BY_KEY[key].assess(self.study.analysis())


@pytest.fixture
def garden(study):
    return Garden(study)


def beats(winner, loser, **keys):
    def plant(garden, truth):
        garden.plant(winner, 0.5 + 0.2 * truth, **keys)
        garden.plant(loser, 0.5, **keys)

    return plant


def best_tau(garden, truth):
    """A crossing; one τ that is best everywhere; and no effect in much noise."""
    for env, lead in (("aime", 0.2 * abs(truth)), ("gsm8k", -0.2 * truth)):
        for tau, final in ((10, 0.5 + lead), (100, 0.5), (math.inf, 0.3)):
            garden.plant("freshper", final, env=env, tau=tau, noise=0.01 if truth else 0.06)


def falling(by):
    return [0.3, 0.5, 0.7, 0.7 - by, 0.7 - by]


def steadier_weights(garden, truth):
    garden.plant("freshper", falling(0.2))
    garden.plant("freshper_is", falling(0.2 - 0.15 * truth))


def unraised_peak(garden, truth):
    garden.plant("freshper", falling(0.2))
    garden.plant("freshper_is", np.add(falling(0.05), 0.05 - 0.05 * truth))


def difficulty(garden, truth):
    for env, figure, gain in (("aime", "text", 0.2 + 0.15 * truth), ("gsm8k", "controls", 0.2)):
        garden.plant("freshper", 0.4 + gain, env=env, label={"figure": figure})
        garden.plant("on_policy", 0.4, env=env, label={"figure": figure})


def vision(garden, truth):
    beats("freshper", "on_policy", env="geoqa", label={"figure": "vision"})(garden, truth)
    beats("freshper", "on_policy")(garden, -truth or 1)


def drifting(kl_power, ess_power):
    """Finite draws of log-normal ratios, with a drift that slows from one interval to the next."""

    def bins(seed):
        random, rows = np.random.default_rng(seed), []
        for iteration, rate in ((2, 0.02), (4, 0.01), (6, 0.005), (8, 0.002)):
            for age in 2.0 ** np.arange(2 + iteration):
                ratios = random.lognormal(0, math.sqrt(rate * age ** ess_power(seed)), 100)
                ess = ratios.sum() ** 2 / (ratios**2).sum() / 100
                measured = {"kl": rate / 2 * age ** kl_power(seed), "ess": ess, "clipped": 0}
                rows.append({"iteration": iteration, "age": age, "draws": 100} | measured)
        return rows

    return bins


def power(truth):
    return lambda seed: {1: 1, -1: 0.5, 0: 0.75}[truth] + 0.02 * (seed - 2)


def kl_with_age(garden, truth):
    garden.plant("freshper", bins=drifting(power(truth), power(1)))


def ess_with_age(garden, truth):
    garden.plant("freshper", bins=drifting(power(1), power(truth)))


def matches_default(garden, truth):
    garden.plant("freshper_auto", 0.45 + 0.05 * truth)
    garden.plant("freshper", 0.5)
    garden.plant("freshper", 0.9, tau=10)


def matches_best(garden, truth):
    garden.plant("freshper_auto", 0.65 + 0.05 * truth)
    garden.plant("freshper", 0.4)
    garden.plant("freshper", 0.7, tau=10)


def compute(garden, truth):
    """An iteration of FIFO costs 8.3 to on-policy's 6.3, so equal final values are a loss."""
    garden.plant("on_policy", 0.6)
    garden.plant("fifo", 0.3 + 0.3 * 8.3 / 6.3 + 0.09 * truth)


def entropy(garden, truth):
    garden.plant("on_policy", surprisal=2.0)
    garden.plant("fifo", surprisal=1.6 + 0.4 * truth)


def buffers(slower, steadier):
    def plant(garden, truth):
        for ratio in (1, 2):
            garden.plant("fifo", falling(0.2), capacity=64, replay_ratio=ratio)
            large = np.subtract(falling(0.2 - 0.15 * (steadier or truth)), 0.1 * (slower or truth))
            garden.plant("fifo", large, capacity=512, replay_ratio=ratio)

    return plant


def device_time(garden, truth):
    """The balanced arm has spent the baseline's 8 seconds half-way. The other waits more, and does best."""
    for seed, noise in enumerate([-0.01, 0, 0.01]):
        add = partial(add_timed, garden.study, seed=seed)
        add("on_policy", 0.5 + noise, seconds=2)
        add("fifo", 0.8 + 0.2 * truth, seconds=2, samplers=1, ratio=2, busy=2, waiting=0.1)
        add("fifo", 1.0, seconds=1, samplers=1, ratio=1, busy=1, waiting=0.5)


def window(garden, truth):
    for size, final in ((1, 0.5), (2, 0.9), (16, 0.5 + 0.2 * truth)):
        garden.plant("rtpg", final, window=size)


def returns(garden, truth):
    for size, final in ((1, 0.3), (2, 0.35 + 0.05 * truth), (4, 0.45), (8, 0.65)):
        garden.plant("rtpg", final, window=size)


def correction(garden, truth):
    garden.plant("rtpg", 0.5 + 0.2 * truth)
    garden.plant("rtpg", 0.5, coefficients="naive")


def corners(garden, saves, streams, **keys):
    garden.plant("fifo", saves, capacity=512, replay_ratio=4, **keys)
    garden.plant("fifo", streams, capacity=64, replay_ratio=1, **keys)
    garden.plant("fifo", 0.95, capacity=64, replay_ratio=4, **keys)


def less_data(garden, truth):
    corners(garden, 0.6 + 0.2 * truth, 0.6)


def more_compute(garden, truth):
    """By its second evaluation, saving has trained as much as streaming ever does."""
    corners(garden, [0.3, 0.6 - 0.1 * truth, 0.9, 0.9, 0.9], 0.6)


def overfitting(garden, truth):
    corners(garden, 0.7, 0.5)
    corners(garden, 0.5 - 0.1 * truth, 0.5, slippery=True)


def only_when_slippery(garden, truth):
    corners(garden, 0.4 + 0.1 * truth, 0.6)
    corners(garden, 0.4, 0.6, slippery=True)


def aged(garden, capacity, finals):
    """The larger buffer replays older episodes. `finals` is by τ, with None for the automatic one."""
    bins = [{"iteration": 8, "age": capacity / 32, "draws": 64, "kl": 0.1, "ess": 0.8, "clipped": 0}]
    for tau, final in finals.items():
        method = "freshper" if tau else "freshper_auto"
        garden.plant(method, final, tau=tau, capacity=capacity, bins=lambda seed: bins)


def decay_when_oldest(garden, truth):
    aged(garden, 64, {100: 0.5 - 0.2 * truth, math.inf: 0.5})
    aged(garden, 4096, {10: 0.5 - 0.2 * truth, 100: 0.5 + 0.2 * truth, math.inf: 0.5})


def decay_with_age(garden, truth):
    aged(garden, 64, {100: 0.6 - 0.2 * truth, math.inf: 0.5})
    aged(garden, 512, {100: 0.6 + 0.2 * truth, math.inf: 0.5})
    aged(garden, 4096, {100: 0.4, math.inf: 0.3})


def automatic_when_oldest(garden, truth):
    aged(garden, 64, {100: 0.5, None: 0.45 - 0.2 * truth, math.inf: 0.5})
    aged(garden, 4096, {100: 0.5, None: 0.45 + 0.2 * truth, math.inf: 0.9})


PLANTED = [
    *[("P1", beats("freshper", "on_policy")), ("P2", beats("on_policy", "per")), ("P3", best_tau)],
    *[("P4", steadier_weights), ("P4", unraised_peak), ("P5", difficulty), ("P6", vision)],
    *[("P7", kl_with_age), ("P7", ess_with_age)],
    *[("C1", beats("freshper", "epochs")), ("C2", beats("freshper", "uniform"))],
    *[("A1", matches_default), ("A2", matches_best), ("A3", beats("freshper_auto", "epochs"))],
    *[("D1", decay_when_oldest), ("D2", decay_with_age), ("D3", automatic_when_oldest)],
    *[("F1", compute), ("F2", entropy), ("F3", buffers(None, 1)), ("F3", buffers(1, None))],
    ("F4", device_time),
    *[("R1", window), ("R2", returns), ("R3", correction)],
    *[("S1", less_data), ("S1", more_compute), ("S2", overfitting), ("S2", only_when_slippery)],
]


@pytest.mark.parametrize(("truth", "verdict"), [(1, "supported"), (-1, "contradicted"), (0, "inconclusive")])
@pytest.mark.parametrize(("key", "plant"), PLANTED)
def test_a_planted_effect_gets_its_verdict(garden, key, plant, truth, verdict):
    plant(garden, truth)
    assert garden.assess(key).verdict == verdict


def test_every_part_of_every_claim_is_planted_and_in_the_protocol():
    parts = [claim.key for claim in CLAIMS for _ in claim.parts]
    assert [key for key, _ in PLANTED] == parts
    protocol = "".join(page.read_text() for page in DOCS.glob("*.md"))
    assert all(f"| {claim.key} | {claim.statement} |" in protocol for claim in CLAIMS)


def test_equal_means_in_much_noise_are_no_match(garden):
    for method in ("freshper_auto", "freshper"):
        garden.plant(method, noise=0.1)
    assert garden.assess("A1").verdict == "inconclusive"


def test_two_seeds_give_an_effect_and_no_verdict(garden):
    beats("freshper", "on_policy", seeds=2)(garden, 1)
    assessment = garden.assess("P1")
    assert assessment.verdict == "no verdict"
    assert assessment.overall.effect.item() == pytest.approx(0.2)


def test_the_default_tau_is_judged_however_well_another_does(garden):
    beats("freshper", "on_policy")(garden, -1)
    garden.plant("freshper", 0.9, tau=10)
    assert garden.assess("P1").verdict == "contradicted"


def test_settings_weigh_alike_without_controls_and_those_short_of_seeds(garden):
    beats("freshper", "on_policy", env="aime", seeds=9)(garden, 1)
    beats("freshper", "on_policy", env="geoqa", seeds=3)(garden, 0)
    beats("freshper", "on_policy", env="frozenlake", seeds=2)(garden, -1)
    beats("freshper", "on_policy", label={"figure": "controls"})(garden, -1)
    _, _, overall, by_setting = garden.assess("P1")
    assert overall.effect.item() == pytest.approx(0.1) and len(by_setting) == 4


def test_a_setting_without_any_success_shows_no_match(garden):
    for method in ("freshper_auto", "freshper"):
        garden.plant(method, [0.0] * 5, noise=0)
    assert garden.assess("A1").verdict == "not tested"


def test_half_the_evidence_supports_nothing(garden):
    corners(garden, 0.3, 0.5, slippery=True)
    assert garden.assess("S2").verdict == "inconclusive"


@pytest.mark.usefixtures("figures")
def test_the_table_lists_every_claim_with_its_effect_or_what_it_lacks(garden):
    matches_best(garden, 1)
    garden.study.report()
    rows = {row["claim"]: row for row in garden.study.rows("tables/claims.csv")}
    assert list(rows) == list(BY_KEY)
    assert {key for key, row in rows.items() if row["claim_verdict"] != "not tested"} == {"A1", "A2"}
    assert float(rows["A1"]["low"]) < float(rows["A1"]["effect"]) == 0.3 < float(rows["A1"]["high"])
    assert rows["A2"]["arms"] == "FreshPER auto − FreshPER (τ=10), best of 2"
    assert "Needs finished runs of freshper and epochs" in garden.study.text("tables/claims.md")


@pytest.mark.parametrize(
    ("name", "untested"),
    [("mini", "D1 D2 D3 F3 F4 R1 R2 R3 S1 S2"), ("reuse", "P2 P3 P4 P5 P6 C1 C2 A2 A3 D1 D2 D3 F4")],
)
def test_mini_and_reuse_test_the_claims_that_the_protocol_gives_them(pretend, name, untested):
    pretend(name, seeds=1, eval_every=100)
    collect(Path("results", name))
    study = LoadedStudy(Path("results", name))
    lacking = [claim.key for claim in CLAIMS if claim.assess(study).verdict == "not tested"]
    assert lacking == untested.split()
