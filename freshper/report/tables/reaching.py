"""The episodes and compute that each arm needs to reach on-policy's final value."""

from collections.abc import Sequence
from math import isinf

import numpy as np

from freshper.report.arm import Arm
from freshper.report.effort import EFFORTS, Effort, effort_for
from freshper.report.methods import BASELINE
from freshper.report.numbers import ABSENT, number, rounded
from freshper.report.statistics import MedianInterval, median_interval, spent_to_reach
from freshper.report.study import Setting
from freshper.report.tables.markup import Section, Table
from freshper.results.records import swept_columns

HEADER = ("Method", "Target", "Reached", "Episodes", "Compute", "Confidence")
BUDGETS = ("episodes", "compute")
NOTES = [
    "The target is on-policy's final value, in the mean over seeds. A run reaches it at its first evaluation "
    "at or above it. Noise makes that early, so read each row against on-policy's own.",
    "Episodes and compute are medians over all finished runs. One that never reaches the target counts as "
    "infinite, so the median is 'never' unless more than half do.",
    "In brackets is an interval for the median, whose ends are two of the runs. It takes the target as "
    "exact. Its confidence is at least 95% from six seeds up. With fewer, it is their whole range.",
]


def reaching_table(settings: Sequence[Setting]) -> Table | None:
    sections, records = [], []
    efforts = {name: EFFORTS[effort_for(settings, name)] for name in BUDGETS}
    for setting in settings:
        pairs = [(arm, base) for arm in setting.arms if (base := setting.baseline_of(arm)) and base.curves]
        pairs = [(arm, baseline) for arm, baseline in pairs if arm.curves]
        if any(arm.method != BASELINE for arm, _ in pairs):
            rows = [_row(setting, *pair, efforts) for pair in pairs]
            sections.append(Section(setting.full_title, setting.metric_name, [cells for cells, _ in rows]))
            records += [record for _, record in rows]
    notes = [*NOTES, efforts["compute"].caption]
    return Table("Reaching on-policy's final value", HEADER, sections, notes, records) if sections else None


def _row(
    setting: Setting, arm: Arm, baseline: Arm, efforts: dict[str, Effort]
) -> tuple[list[str], dict[str, object]]:
    metric, seeds = setting.spec.metric, len(arm.curves)
    target = float(baseline.values(metric, baseline.curves)[:, -1].mean())
    needed = {
        name: spent_to_reach(arm.values(metric, arm.curves), effort.by_seed(arm), target)
        for name, effort in efforts.items()
        if effort.is_recorded(arm)
    }
    reached = int(np.isfinite(needed["episodes"]).sum())
    medians = {name: float(np.median(spent)) for name, spent in needed.items()}
    intervals = {name: median_interval(spent) for name, spent in needed.items()}
    cells = [_cell(medians[name], intervals[name]) if name in needed else ABSENT for name in BUDGETS]
    confidence = own.confidence if (own := intervals["episodes"]) else None
    cells.append(f"{confidence:.0%}" if confidence else ABSENT)
    record: dict[str, object] = {
        **setting.identity(arm),
        **{"metric": metric, "target": rounded(target), "seeds": seeds, "reached": reached},
        **{name: rounded(medians.get(name)) for name in BUDGETS},
        **{
            f"{name}_{end}": rounded(getattr(intervals.get(name), end, None))
            for name in BUDGETS
            for end in ("low", "high")
        },
        "confidence": rounded(confidence),
        **swept_columns(setting.swept | arm.swept),
    }
    return [arm.full_name, number(target, 3), f"{reached}/{seeds}", *cells], record


def _cell(median: float, interval: MedianInterval | None) -> str:
    return _amount(median) + (f" ({_amount(interval.low)} to {_amount(interval.high)})" if interval else "")


def _amount(spent: float) -> str:
    return "never" if isinf(spent) else f"{spent:,.0f}"
