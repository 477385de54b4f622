"""Each method across the settings that it ran in."""

from collections.abc import Sequence

import numpy as np

from freshper.report.arm import Arm
from freshper.report.methods import BASELINE
from freshper.report.numbers import counted, estimate_columns, interval
from freshper.report.statistics import (
    Estimate,
    bootstrapped,
    interquartile_mean,
    probability_of_improvement,
    shared_seeds,
)
from freshper.report.study import Setting, methods_of
from freshper.report.tables.markup import Section, Table

COLUMNS = {
    "iqm_success": "IQM success",
    "iqm_gain": "IQM gain",
    "beats_on_policy": "P(beats On-policy)",
    "beats_epochs": "P(beats Epochs)",
}
NOTES = [
    "IQM is the interquartile mean over all runs, of the final success rate and of its seed-paired gain over "
    "on-policy. Success is used in every setting, since it has one scale and scores do not.",
    "P is the chance that a run ends above a run of the other method, on each setting's own metric, in the "
    "mean over settings.",
    "± gives the 95% interval from a bootstrap of each setting's seeds, if each has 3 or more. It is left "
    "out if no redraw changes the value, as when every run wins.",
]


def across_table(settings: Sequence[Setting]) -> Table | None:
    """A section for each set of settings that some method ran in, so that its rows can be compared."""
    finished = [{arm.method: arm for arm in setting.main_arms() if arm.curves} for setting in settings]
    places = {
        method: [n for n, arms in enumerate(finished) if method in arms] for method in methods_of(settings)
    }
    shared = dict.fromkeys(
        tuple(own) for method, own in places.items() if len(own) > 1 and method != BASELINE
    )
    sections, records = [], []
    for chosen in sorted(shared, key=len, reverse=True):
        titles, rows = "; ".join(settings[n].full_title for n in chosen), []
        for method in (method for method in places if set(chosen) <= set(places[method])):
            arms = [(settings[n], finished[n][method]) for n in chosen]
            values, runs = _estimates(arms), sum(len(arm.curves) for _, arm in arms)
            cells = [interval(values.get(name), 3, "+" * (name == "iqm_gain")) for name in COLUMNS]
            rows.append([arms[0][1].name, str(runs), *cells])
            records.append(
                {"settings": titles, "method": method, "runs": runs} | estimate_columns(values, COLUMNS)
            )
        sections.append(Section(counted(len(chosen), "setting"), titles, rows))
    header = ("Method", "Runs", *COLUMNS.values())
    return Table("Across settings", header, sections, NOTES, records) if sections else None


def _estimates(arms: list[tuple[Setting, Arm]]) -> dict[str, Estimate]:
    successes = [arm.values("success", arm.curves)[:, -1] for _, arm in arms]
    estimates = {"iqm_success": bootstrapped(interquartile_mean, successes)}
    if pairs := _paired_finals(arms, BASELINE, "success"):
        estimates["iqm_gain"] = bootstrapped(interquartile_mean, [ours - theirs for ours, theirs in pairs])
    for method in (BASELINE, "epochs"):
        if pairs := _paired_finals(arms, method):
            estimates[f"beats_{method}"] = bootstrapped(probability_of_improvement, pairs)
    return estimates


def _paired_finals(arms: list[tuple[Setting, Arm]], method: str, metric: str = "") -> list[np.ndarray]:
    """Shaped (2, seeds), by default in each setting's own metric. Empty unless every setting has a pair."""
    pairs = []
    for setting, arm in arms:
        other = setting.counterpart(arm, method)
        if other is None or other is arm or not (seeds := shared_seeds(arm, other)):
            return []
        pairs.append(
            np.array([one.values(metric or setting.spec.metric, seeds)[:, -1] for one in (arm, other)])
        )
    return pairs
