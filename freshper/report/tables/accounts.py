"""What each arm spent: the episodes that it played and replayed, and the tokens of each kind of pass."""

from collections.abc import Sequence

import numpy as np

from freshper.report.arm import Arm
from freshper.report.effort import EFFORTS, Effort
from freshper.report.numbers import ABSENT, rounded
from freshper.report.study import Setting
from freshper.report.tables.markup import Section, Table
from freshper.results.records import swept_columns

CAPTION = "What each arm spent"
COLUMNS = {
    "episodes": "Played",
    "episodes_replayed": "Replayed",
    "tokens": "Generated",
    "tokens_trained": "Trained",
    "tokens_scored": "Only scored",
    "total_compute": "Total compute",
}
UNEQUAL = 0.05  # a smaller gap is the last batch's overshoot
NOTES = [
    "Totals at the last evaluation, in the mean over seeds. Played and Replayed count episodes, and the "
    "others count tokens. Played includes episodes that were discarded.",
    "An episode is replayed each time an update uses it, unless that is the learner's first sight of it "
    "and the policy has not changed since it was played. 'never' means that no run of the arm did so.",
    EFFORTS["total_compute"].caption,
]


def accounts_table(settings: Sequence[Setting]) -> Table | None:
    sections = []
    records: list[dict[str, object]] = []
    for setting in settings:
        rows = []
        for arm in (arm for arm in setting.arms if arm.curves):
            totals = {name: _total(arm, name) for name in COLUMNS}
            cells = {name: ABSENT if total is None else f"{total:,.0f}" for name, total in totals.items()}
            replaying = _replaying_seeds(arm)
            if replaying == 0:
                cells["episodes_replayed"] = "never"
            elif replaying and replaying < len(arm.curves):
                cells["episodes_replayed"] += f" (only {replaying} of {len(arm.curves)} runs)"
            rows.append([arm.full_name, str(len(arm.curves)), *cells.values()])
            identity = setting.identity(arm)
            seeds = {"seeds": len(arm.curves), "replaying_seeds": replaying}
            records.append({**identity, **seeds, **totals, **swept_columns(setting.swept | arm.swept)})
        if rows:
            sections.append(Section(setting.full_title, f"{setting.spec.iterations} iterations", rows))
    notes = NOTES + ["A dash means that some run of the arm is too old to have recorded that total."] * any(
        record[name] is None for record in records for name in COLUMNS
    )
    return (
        Table(CAPTION, ("Method", "Seeds", *COLUMNS.values()), sections, notes, records) if records else None
    )


def unequal_episodes_notes(settings: Sequence[Setting]) -> list[str]:
    """For a table that compares arms after the same iterations, where those hold other amounts of play."""
    places = []
    for setting in settings:
        played = {arm: _total(arm, "episodes") or 0 for arm in setting.arms if arm.curves}
        unit = next(filter(None, played.values()), 0)  # on-policy's, if it ran
        if not unit:
            continue
        if others := [arm for arm in played if abs(played[arm] / unit - 1) > UNEQUAL]:
            ratios = ", ".join(f"{arm.full_name} {played[arm] / unit:.3g}×" for arm in others)
            places.append(f"on {setting.full_title}, against {unit:,.0f} episodes, {ratios}")
    return [f"The arms played unequal numbers of episodes: {'; '.join(places)}."] * bool(places)


def _total(arm: Arm, name: str) -> float | None:
    effort = EFFORTS.get(name) or Effort(name, {name: 1})
    return rounded(float(effort.spent(arm)[-1])) if effort.is_recorded(arm) else None


def _replaying_seeds(arm: Arm) -> int | None:
    replayed = arm.values("episodes_replayed", arm.curves)[:, -1]
    return None if np.isnan(replayed).any() else int(np.count_nonzero(replayed))
