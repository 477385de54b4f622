"""What decay adds in each condition, and how the automatic τ fares against the best fixed one."""

from collections.abc import Iterator, Sequence

from freshper.report.arm import Arm
from freshper.report.decay import Condition, conditions_by_task, mean_age
from freshper.report.numbers import ABSENT, estimate_columns, interval, rounded
from freshper.report.statistics import SEEDS_FOR_INTERVAL, paired_estimate, shared_seeds
from freshper.report.study import Setting
from freshper.report.tables.markup import Section, Table
from freshper.report.values import with_values
from freshper.results.records import swept_columns

NOTES = [
    "Each row is a difference in final success, paired by seed, between arms that differ only in their "
    f"decay. From {SEEDS_FOR_INTERVAL} seeds up, ± is its Student-t 95% interval, with no allowance for "
    "the other rows.",
    "The best fixed τ is picked on these same runs, so its row is biased against the automatic τ.",
    "The mean age is that of the episodes which the row's first arm replayed.",
]


def decay_table(settings: Sequence[Setting]) -> Table | None:
    sections, records = [], []
    for one in (one for task in conditions_by_task(settings) for one in task):
        rows = []
        for name, arm, other in _comparisons(one):
            gain, seeds = paired_estimate(arm, other), len(shared_seeds(arm, other))
            arm_age = mean_age(arm) if arm.drifts else None
            rows.append(
                [name, str(seeds), interval(gain, 3, "+"), ABSENT if arm_age is None else f"{arm_age:,.0f}"]
            )
            arms = {"env": one.setting.spec.env, "arm": arm.identifier, "other": other.identifier}
            measured = {"age": rounded(one.age), "seeds": seeds} | estimate_columns({"gain": gain}, ["gain"])
            records.append(arms | measured | {"arm_age": rounded(arm_age)} | swept_columns(one.values))
        age = f"without decay, a replayed episode is {one.age:,.0f} {one.undecayed.age_unit} old on average"
        sections.append(Section(with_values(one.setting.title, one.values), age, rows))
    header = ("Arms", "Seeds", "Difference", "Mean age")
    return Table("What decay adds", header, sections, NOTES, records) if sections else None


def _comparisons(one: Condition) -> Iterator[tuple[str, Arm, Arm]]:
    for arm in one.fixed:
        yield f"τ = {arm.tau_text} − no decay", arm, one.undecayed
    if automatic := one.automatic:
        yield "Automatic τ − no decay", automatic, one.undecayed
        if (best := one.best_fixed) and shared_seeds(automatic, best):
            yield f"Automatic τ − best fixed τ ({best.tau_text})", automatic, best
