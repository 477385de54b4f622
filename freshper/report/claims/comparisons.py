"""Which arms of a setting a claim sets against each other. All but `best_tau` are blind to results."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from freshper.report.arm import Arm, least_changed, plainest, values_of, varied_keys
from freshper.report.async_costs import asynchronous_arms, best_balanced, synchronous_baseline
from freshper.report.claims.measures import final
from freshper.report.decay import Condition
from freshper.report.numbers import counted
from freshper.report.study import Setting
from freshper.report.values import spelled


class Comparison(NamedTuple):
    name: str
    terms: list[tuple[float, Arm]]  # its effect is the weighted sum of these arms' measures


Chooser = Callable[[Setting], Comparison | None]


def minus(arm: Arm, other: Arm) -> Comparison:
    return Comparison(f"{arm.full_name} − {other.full_name}", [(1, arm), (-1, other)])


def against(method: str, other_method: str) -> Chooser:
    def choose(setting: Setting) -> Comparison | None:
        arm = setting.main_arm(method)
        other = arm and setting.counterpart(arm, other_method)
        return minus(arm, other) if arm and other else None

    return choose


def freshper_alone(setting: Setting) -> Comparison | None:
    arm = setting.main_arm("freshper")
    return Comparison(arm.full_name, [(1, arm)]) if arm else None


def importance_weights(setting: Setting) -> Comparison | None:
    pair = setting.weight_pair(setting.spec.default_tau)
    return minus(pair[1], pair[0]) if pair else None


def tau_grid(setting: Setting, arm: Arm | None) -> list[Arm]:
    """The finished arms of FreshPER that differ from `arm` in τ alone, and `arm` itself."""
    arms = setting.arms_of("freshper")
    return [other for other in arms if arm and other.swept == arm.swept and other.curves]


def best_tau(setting: Setting) -> Comparison | None:
    """The automatic τ against the one that scored best on these very runs, which favours the latter."""
    automatic = setting.main_arm("freshper_auto")
    grid = tau_grid(setting, automatic and setting.counterpart(automatic, "freshper"))
    if not automatic or len(grid) < 2:
        return None
    comparison = minus(automatic, max(grid, key=lambda arm: final([arm], list(arm.curves)).mean()))
    return comparison._replace(name=f"{comparison.name}, best of {len(grid)}")


def decay(one: Condition) -> Comparison | None:
    return minus(arm, one.undecayed) if (arm := one.at_default_tau) else None


def decay_when_oldest(by_age: Sequence[Condition]) -> Comparison | None:
    return decay(by_age[-1])


def decay_with_age(by_age: Sequence[Condition]) -> Comparison | None:
    oldest, youngest = decay(by_age[-1]), decay(by_age[0])
    if not oldest or not youngest:
        return None
    name = f"{oldest.name}, minus the same with {spelled(by_age[0].values)}"
    return Comparison(name, oldest.terms + [(-weight, arm) for weight, arm in youngest.terms])


def automatic_when_oldest(by_age: Sequence[Condition]) -> Comparison | None:
    automatic, fixed = by_age[-1].automatic, by_age[-1].at_default_tau
    return minus(automatic, fixed) if automatic and fixed else None


def buffer_size(setting: Setting) -> Comparison | None:
    """FIFO's largest buffer minus its smallest, in the mean over the values of its other keys."""
    sweeps = setting.key_sweeps("fifo", "capacity")
    terms = [(sign / len(sweeps), arms[end]) for arms in sweeps for sign, end in ((1, -1), (-1, 0))]
    name = f"FIFO, largest − smallest capacity, {counted(len(sweeps), 'sweep')}"
    return Comparison(name, terms) if sweeps else None


def asynchronous_fifo(setting: Setting) -> Comparison | None:
    arms = [arm for arm in asynchronous_arms(setting) if arm.method == "fifo"]
    baseline = synchronous_baseline(setting)
    return minus(best_balanced(arms), baseline) if arms and baseline else None


def saving(setting: Setting) -> Comparison | None:
    """FIFO with the largest buffer and replay ratio, minus FIFO with the smallest of both."""
    keys, arms = ("capacity", "replay_ratio"), setting.arms_of("fifo")
    if not set(keys) <= set(varied_keys(arms)):
        return None
    saves, streams = (
        [arm for arm in arms if all(arm.swept[key] == values_of(arms, key)[end] for key in keys)]
        for end in (-1, 0)
    )
    return minus(least_changed(saves), least_changed(streams)) if saves and streams else None


def window_size(setting: Setting) -> Comparison | None:
    arms = plainest(setting.key_sweeps("rtpg", "window"))
    return minus(arms[-1], arms[0]) if arms else None


def window_returns(setting: Setting) -> Comparison | None:
    """What one more batch adds to the smallest window, minus what it adds to the largest."""
    arms = plainest(setting.key_sweeps("rtpg", "window"))
    if len(arms) < 3:
        return None
    ends = [arms[0], arms[1], arms[-2], arms[-1]]
    a, b, c, d = (int(arm.swept["window"]) for arm in ends)
    weights = (-1 / (b - a), 1 / (b - a), 1 / (d - c), -1 / (d - c))
    return Comparison(f"RT-PG, window {a} to {b} − {c} to {d}", list(zip(weights, ends, strict=True)))


def correction(setting: Setting) -> Comparison | None:
    pairs = [
        [arm for arm in arms if arm.swept["coefficients"] in ("adaptive", "naive")]
        for arms in setting.key_sweeps("rtpg", "coefficients")
    ]
    # With one batch there is nothing to correct.
    pair = plainest([arms for arms in pairs if len(arms) == 2 and arms[0].swept.get("window") != "1"])
    return minus(*pair) if pair else None
