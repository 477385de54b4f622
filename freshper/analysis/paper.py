"""The figures of Ma et al. (arXiv 2604.16918), for reference, and a study's own beside them."""

from typing import NamedTuple

import pandas as pd

from freshper.analysis.measures import final, peak
from freshper.analysis.study import Setting
from freshper.analysis.summaries import estimates, relative_peak_gain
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


def peaks(setting: Setting, methods: list[str]) -> Row:
    """Return each method's peak beside the paper's, in the paper's measure if the runs have it."""
    arms = {method: arm for method, arm in setting.main_arms.items() if method in methods}
    reported, measure = REPORTED.get(setting.env), setting.metric
    if reported and all(arm.has_recorded(reported.measure) for arm in arms.values()):
        measure = reported.measure
    freshper, on_policy = arms.get("freshper"), arms.get("on_policy")
    seeds = [len(arm.seeds) for arm in arms.values()]

    row: Row = {"env": setting.env, "title": setting.title, "measure": measure, "scale": setting.run["scale"]}
    row |= {"tau": freshper.tau if freshper else None, "age_unit": setting.age_unit}
    row |= {"seeds": min(seeds), "most_seeds": max(seeds)}
    row |= estimates({method: peak(arms[method], measure) if method in arms else [] for method in methods})
    row["relative_peak_gain"] = None
    if freshper and on_policy and freshper.partner("on_policy") is on_policy:
        row["relative_peak_gain"] = relative_peak_gain(freshper, on_policy, measure)
    references = reference_peaks(setting.env)
    row |= {f"paper_{column}": references.get(column) for column in (*METHODS, "relative_peak_gain")}
    return row | swept_columns(setting.swept)


def reference_peaks(env: str) -> Row:
    """Return the paper's peak by method, and FreshPER's relative gain, or nothing if it lacks the setting."""
    if env not in REPORTED:
        return {}
    row = dict(zip(METHODS, REPORTED[env].peaks, strict=True))
    gain = row["freshper"] / row["on_policy"] - 1 if row["on_policy"] > 0 else None
    return row | {"relative_peak_gain": gain}


def references(envs: set[str]) -> pd.DataFrame:
    """Return the paper's own rows for those of these settings that it has, in the shape of `peaks`."""
    rows = {env: {"name": one.title, "measure": one.measure} for env, one in REPORTED.items() if env in envs}
    frame = pd.DataFrame([row | reference_peaks(env) for env, row in rows.items()])
    return frame.assign(seeds=1, most_seeds=1)


def beside_the_paper(setting: Setting) -> pd.DataFrame:
    """Return a row for each of the paper's methods and the user's own, in a setting that the paper has."""
    reported, rows = REPORTED[setting.env], []
    for method in [*METHODS, *filter(is_users_own, setting.main_arms)]:
        arm = setting.main_arms.get(method)
        row: Row = {"env": setting.env, "method": method, "measure": reported.measure}
        row["name"] = arm.full_title if arm else setting.study.title_of(method)
        row |= {"paper_peak": reference_peaks(setting.env).get(method), "paper_model": reported.model}
        row |= {"scale": setting.run["scale"], "seeds": len(arm.seeds) if arm else 0}
        row |= estimates({one.__name__: one(arm, reported.measure) if arm else [] for one in (peak, final)})
        rows.append(row | swept_columns(setting.swept))
    return pd.DataFrame(rows)
