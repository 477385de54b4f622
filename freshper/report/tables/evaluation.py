"""The last evaluation as papers report it: success or avg@n, and pass@k, on each test set."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from freshper.report.arm import Arm
from freshper.report.methods import BASELINE
from freshper.report.numbers import counted, estimate_columns, interval
from freshper.report.statistics import SEEDS_FOR_INTERVAL, Estimate, estimate, final_measures, shared_seeds
from freshper.report.study import LAST, Setting
from freshper.report.tables import cut_short
from freshper.report.tables.markup import Section, Table
from freshper.results.records import swept_columns

TIMEOUTS = "grading_timeouts"
IN_THE_CSV_TOO = ("score", "valid", *cut_short.MEASURES, TIMEOUTS)


class ArmFinals(NamedTuple):
    """By measure. A measure is left out unless all of the arm's finished runs have it."""

    arm: Arm
    finals: dict[str, Estimate]
    paired_seeds: int | None
    gains: dict[str, Estimate]  # over on-policy


def evaluation_table(settings: Sequence[Setting]) -> Table | None:
    """None if every setting is evaluated in the plain way, since the main table then says it all."""
    finished = [setting for setting in settings if any(arm.curves for arm in setting.arms)]
    if not any(
        s.samples > 1 or s.spec.test_sets or s.spec.eval_temperature is not None or s.pass_at()
        for s in finished
    ):
        return None
    tested = [one for setting in finished for one in setting.on_each_test_set()]
    passes = [f"pass@{k}" for k in sorted({k for setting in tested for k in setting.pass_at()})]
    measures, sections, records = ["success", *passes], [], []
    for setting in tested:
        rows = [_finals(setting, arm, [*measures, *IN_THE_CSV_TOO]) for arm in setting.arms]
        title = f"{setting.full_title}, {setting.test_set_title}"
        sections.append(Section(title, _details(setting), [_cells(row, measures) for row in rows]))
        records += [_record(setting, row, measures) for row in rows]
    first, *others = dict.fromkeys(setting.success_name for setting in finished)
    names = ["avg@n" if others else first.replace("success", "Success"), *passes]
    header = ["Method", "Seeds", *(f"{mark}{name}" for name in names for mark in ("", "Δ "))]
    return Table("The last evaluation, by test set", header, sections, [*_notes(tested, passes)], records)


def timeout_notes(setting: Setting, arms: Sequence[Arm]) -> Iterator[str]:
    """Only if there were any, and in digits that show even one."""
    finals = {arm: final_measures(arm).get(setting.column(TIMEOUTS)) for arm in arms}
    means = {arm: final.mean for arm, final in finals.items() if final}
    if any(means.values()):
        place = setting.full_title + f", {setting.test_set_title}" * bool(setting.test_set)
        listing = ", ".join(f"{arm.full_name} {mean:.2g}" for arm, mean in means.items())
        yield f"Final grading timeouts per episode on {place}: {listing}."


def temperature_notes(settings: Sequence[Setting]) -> Iterator[str]:
    if titles := dict.fromkeys(setting.full_title for setting in settings if len(setting.temperatures) > 1):
        yield (
            f"On {', '.join(titles)}, each arm is evaluated at its own training temperature, and Δ needs "
            "on-policy at the same one. Set eval_temperature to compare them all."
        )


def _finals(setting: Setting, arm: Arm, measures: list[str]) -> ArmFinals:
    def last(one: Arm, seeds: list[int]) -> np.ndarray:
        return np.array([one.values(setting.column(name), seeds)[:, -1] for name in measures])

    def estimates(per_seed: np.ndarray) -> dict[str, Estimate]:
        rows = zip(measures, per_seed, strict=True)
        return {name: estimate(values) for name, values in rows if not np.isnan(values).any()}

    finals = estimates(last(arm, list(arm.curves))) if arm.curves else {}
    if arm.method == BASELINE or not (baseline := setting.baseline_of(arm)):
        return ArmFinals(arm, finals, None, {})
    seeds = shared_seeds(arm, baseline)
    gains = estimates(last(arm, seeds) - last(baseline, seeds)) if seeds else {}
    return ArmFinals(arm, finals, len(seeds), gains)


def _details(setting: Setting) -> str:
    problems, episodes = setting.fewest("problems", LAST), setting.fewest("episodes", LAST)
    if not (problems and episodes):
        return "not evaluated"
    # Without `eval_samples`, an evaluation goes round a small set until it has its episodes.
    is_even = setting.samples > 1 or episodes == problems
    samples = (
        f"{counted(setting.samples, 'sample')} per problem" if is_even else f"{episodes:,} samples in all"
    )
    details = [f"{problems:,} problem{'s' * (problems != 1)}", samples, setting.temperature_text]
    return ", ".join(details + [f"τ in {setting.age_unit}"] * bool(setting.age_unit))


def _cells(row: ArmFinals, measures: list[str]) -> list[str]:
    arm = row.arm
    cells = [arm.full_name, arm.seeds_text]
    for name in measures:
        gain = "" if row.paired_seeds is None else interval(row.gains.get(name), 3, "+")
        cells += [interval(row.finals.get(name), 3), gain]
    return cells


def _record(setting: Setting, row: ArmFinals, measures: list[str]) -> dict[str, object]:
    spec, arm = setting.spec, row.arm
    return {
        **{"env": spec.env, "title": setting.title, "test_set": setting.test_set or None},
        **{"arm": arm.identifier, "method": arm.method, "tau": arm.tau, "eval_split": spec.eval_split},
        **{"problems": setting.distinct_problems(LAST), "eval_samples": setting.samples},
        **{"eval_temperature": arm.evaluated_at, "seeds": len(arm.curves)},
        **{"planned_seeds": arm.planned_seeds, "paired_seeds": row.paired_seeds},
        **estimate_columns(row.finals, [*measures, *IN_THE_CSV_TOO]),
        **estimate_columns(row.gains, [*measures, "score"], "gain_"),
        **swept_columns(setting.swept | arm.swept),
    }


def _notes(tested: Sequence[Setting], passes: list[str]) -> Iterator[str]:
    yield from cut_short.final_notes([setting for setting in tested if setting.test_set])
    for setting in tested:
        yield from timeout_notes(setting, setting.arms)
    if any(setting.samples > 1 for setting in tested):
        yield "avg@n is the success rate over n samples of each problem."
    if passes:
        yield "pass@k is the unbiased estimate of the chance that one of k samples solves a problem."
    yield "Δ is the gain over on-policy, paired by seed as in the main table."
    yield from temperature_notes(tested)
    yield (
        f"± gives the Student-t 95% interval over seeds, from {SEEDS_FOR_INTERVAL} seeds up. "
        "It does not cover the choice of problems."
    )
    if any(arm.is_unfinished for setting in tested for arm in setting.arms):
        yield "Unfinished runs are left out. Seeds shows finished/planned."
