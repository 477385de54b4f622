"""How much of an evaluation ran into the limit on a reply's tokens, or into the end of the context."""

from collections.abc import Sequence

import numpy as np

from freshper.report.arm import Arm
from freshper.report.numbers import ABSENT, rounded
from freshper.report.study import Setting
from freshper.report.tables.markup import Section, Table
from freshper.results.records import swept_columns

MEASURES = {"cut_replies": "replies", "cut_episodes": "episodes"}
MOMENTS = {"start": 0, "final": -1}
LARGE = 0.1
CAPTION = "Replies and episodes cut short"
NOTES = [
    "Replies is the share of an evaluation's replies that reached the token limit. Episodes is the share of "
    "its episodes that a full context ended. Each is the mean over the seeds that recorded both."
]


def cut_short_table(settings: Sequence[Setting]) -> Table | None:
    columns = {f"{at}_{name}": f"{noun.title()}, {at}" for name, noun in MEASURES.items() for at in MOMENTS}
    sections = []
    records: list[dict[str, object]] = []
    for setting in settings:
        if not any(map(_recording_seeds, setting.arms)):
            continue
        rows = []
        for arm in setting.arms:
            seeds, shares = len(_recording_seeds(arm)), _shares(arm)
            cells = [f"{shares[column]:.1%}" if shares else ABSENT for column in columns]
            rows.append([arm.full_name, str(seeds), *cells])
            identity = setting.identity(arm)
            values = {column: rounded(shares.get(column)) for column in columns}
            records.append({**identity, "seeds": seeds, **values, **swept_columns(setting.swept | arm.swept)})
        details = [f"{setting.spec.eval_split} split", setting.problems_text]
        details += [f"τ in {setting.age_unit}"] * bool(setting.age_unit)
        sections.append(Section(setting.full_title, ", ".join(details), rows))
    header = ("Method", "Seeds", *columns.values())
    return Table(CAPTION, header, sections, NOTES, records) if sections else None


def cut_short_notes(settings: Sequence[Setting]) -> list[str]:
    """For a table of results: one note, if some arm of its settings had much cut short."""
    places = []
    for name, noun in MEASURES.items():
        if titles := [setting.full_title for setting in settings if _largest(setting, name) >= LARGE]:
            places.append(f"{noun} on {', '.join(titles)}")
    note = (
        f"Some arm had {LARGE:.0%} or more cut short, at the start or the end: {'; '.join(places)}. "
        f"See the table '{CAPTION}'."
    )
    return [note] * bool(places)


def final_notes(settings: Sequence[Setting]) -> list[str]:
    """The same for named test sets at their last evaluation, which this table does not cover."""
    places = [
        f"{noun} on {setting.full_title}, {setting.test_set_title}"
        for setting in settings
        for name, noun in MEASURES.items()
        if any(
            round(float(arm.values(setting.column(name), arm.curves)[:, -1].mean()), 8) >= LARGE
            for arm in setting.arms
            if arm.curves
        )
    ]
    return [f"Some arm had {LARGE:.0%} or more cut short: {'; '.join(places)}."] * bool(places)


def _largest(setting: Setting, name: str) -> float:
    shares = [_shares(arm).get(f"{moment}_{name}", 0.0) for arm in setting.arms for moment in MOMENTS]
    return round(max(shares), 8)


def _recording_seeds(arm: Arm) -> list[int]:
    return [
        seed
        for seed, curve in arm.curves.items()
        if all(name in curve[place].measures for name in MEASURES for place in MOMENTS.values())
    ]


def _shares(arm: Arm) -> dict[str, float]:
    """Empty if no run recorded them."""
    if not (seeds := _recording_seeds(arm)):
        return {}
    return {
        f"{moment}_{name}": float(np.mean(arm.values(name, seeds)[:, place]))
        for name in MEASURES
        for moment, place in MOMENTS.items()
    }
