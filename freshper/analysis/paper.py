"""The figures of Ma et al. (arXiv 2604.16918), for reference, and a study's own beside them."""

from typing import NamedTuple

import pandas as pd

from freshper.analysis.measures import final, peak
from freshper.analysis.statistics import Estimate, estimate
from freshper.analysis.study import Setting
from freshper.analysis.summaries import relative_peak_gain
from freshper.results.looks import is_users_own
from freshper.results.rows import Row, swept_columns

METHODS = ("on_policy", "per", "freshper")
# Where it ran its two ablations, and at which τ.
TAU_SETTINGS, TAUS = ("sokoban_simple", "frozenlake"), (500, 1000, 1500)
WEIGHTS_SETTINGS, WEIGHTS_TAU = ("frozenlake",), 500


class Reported(NamedTuple):
    title: str
    model: str
    iterations: int
    measure: str  # the column of curves.csv that measures the same
    peaks: tuple[float, float, float]  # of METHODS, each from one seed

    @property
    def relative_gain(self) -> float | None:
        on_policy, _, freshper = self.peaks
        return freshper / on_policy - 1 if on_policy > 0 else None


REPORTED = {
    "nq_search": Reported("NQ Search", "Qwen2.5-7B", 300, "lenient_match", (0.508, 0.336, 0.742)),
    "aime": Reported("AIME", "Qwen2.5-7B", 400, "success", (0.205, 0.168, 0.242)),
    "sokoban_simple": Reported("Sokoban Simple", "Qwen2.5-0.5B", 400, "score", (0.493, -0.907, 2.304)),
    "sokoban_hard": Reported("Sokoban Hard", "Qwen2.5-0.5B", 400, "score", (-0.842, -0.847, -0.512)),
    "frozenlake": Reported("FrozenLake", "Qwen2.5-0.5B", 400, "success", (0.297, 0.281, 0.305)),
    "frozenlake_vlm": Reported("FrozenLake (vision)", "Qwen2.5-VL-3B", 100, "success", (0.270, 0.250, 0.630)),
    "geoqa": Reported("GeoQA", "Qwen2.5-VL-3B", 100, "success", (0.475, 0.447, 0.481)),
}

DIFFERENCE_IN_SCALE = (
    "The paper trains pretrained Qwen2.5 models of 0.5 to 7 billion parameters, and gives the peak of one "
    "seed. Its figures are references, and none was measured here. A verdict holds for this study's "
    "policies and problems alone."
)


def peaks(settings: list[Setting], methods: list[str]) -> pd.DataFrame:
    """Return a row for each setting, with each method's peak in the paper's measure if the runs have it."""
    rows = []
    for setting in settings:
        arms = {method: arm for method, arm in setting.main_arms.items() if method in methods}
        reported = REPORTED.get(setting.env)
        measure = setting.metric
        if reported and all(arm.has_recorded(reported.measure) for arm in arms.values()):
            measure = reported.measure
        freshper, on_policy = arms.get("freshper"), arms.get("on_policy")
        row: Row = {
            "env": setting.env,
            "title": setting.title,
            "measure": measure,
            "scale": setting.run["scale"],
            "tau": freshper.tau if freshper else None,
            "age_unit": setting.age_unit,
            "seeds": min(len(arm.seeds) for arm in arms.values()),
            "most_seeds": max(len(arm.seeds) for arm in arms.values()),
        }
        for method in methods:
            row |= (estimate(peak(arms[method], measure)) if method in arms else Estimate()).columns(method)
        row["relative_peak_gain"] = None
        if freshper and on_policy and freshper.partner("on_policy") is on_policy:
            row["relative_peak_gain"] = relative_peak_gain(freshper, on_policy, measure)
        for place, method in enumerate(METHODS):
            row[f"paper_{method}"] = reported.peaks[place] if reported else None
        row["paper_relative_peak_gain"] = reported.relative_gain if reported else None
        rows.append(row | swept_columns(setting.swept))
    return pd.DataFrame(rows)


def beside_the_paper(setting: Setting) -> pd.DataFrame:
    """Return a row for each of the paper's methods and the user's own, in a setting that the paper has."""
    reported = REPORTED[setting.env]
    references = dict(zip(METHODS, reported.peaks, strict=True))
    rows = []
    for method in [*METHODS, *filter(is_users_own, setting.main_arms)]:
        arm = setting.main_arms.get(method)
        row = {
            "env": setting.env,
            "method": method,
            "name": arm.full_title if arm else setting.study.title_of(method),
            "measure": reported.measure,
            "paper_peak": references.get(method),
            "paper_model": reported.model,
            "scale": setting.run["scale"],
            "seeds": len(arm.seeds) if arm else 0,
        }
        for measure in (peak, final):
            row |= (estimate(measure(arm, reported.measure)) if arm else Estimate()).columns(measure.__name__)
        rows.append(row | swept_columns(setting.swept))
    return pd.DataFrame(rows)
