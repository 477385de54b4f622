"""This study's results in the shape of the paper's table: a row for each setting."""

from collections.abc import Sequence

from freshper.report.claims import paper
from freshper.report.methods import default_style, is_users_own
from freshper.report.numbers import (
    ABSENT,
    estimate_columns,
    interval,
    number,
    percent,
    places_for,
    rounded,
    span,
)
from freshper.report.statistics import SEEDS_FOR_INTERVAL, gain, summaries
from freshper.report.study import Setting, methods_of
from freshper.report.tables.cut_short import cut_short_notes
from freshper.report.tables.markup import Section, Table
from freshper.results.records import swept_columns

NOTES = [
    "A peak is each seed's best evaluation, averaged. ± gives the Student-t 95% interval over seeds, from "
    f"{SEEDS_FOR_INTERVAL} seeds up.",
    "Gain is FreshPER's peak less on-policy's, paired by seed, over on-policy's. It needs a baseline "
    "above 0. The reference gains are worked out from the paper's peaks.",
    paper.DIFFERENCE_IN_SCALE,
]


def peaks_table(settings: Sequence[Setting]) -> Table | None:
    own = [*filter(is_users_own, methods_of(settings))]
    methods = [*paper.THREE_METHODS, *own]
    shown = [s for s in settings if any(arm.curves for arm in s.main_arms() if arm.method in methods)]
    if not shown:
        return None
    rows, records = zip(*(_row(setting, own) for setting in shown), strict=True)
    sections = [Section("This study", _details(shown), [*rows])]
    if references := [
        _reference(env) + [ABSENT] * len(own)
        for env in paper.REPORTED
        if any(s.spec.env == env for s in shown)
    ]:
        sections.append(Section("The paper", "reference values, not measured here", references))
    swept = [
        f"On {setting.full_title}, the arm is {arm.full_name}."
        for setting in shown
        for arm in setting.main_arms()
        if arm.method in methods and arm.changes
    ]
    counts = [f"{s.full_title}: {s.problems_text}." for s in shown if s.ends_on_other_problems]
    notes = [*cut_short_notes(shown), *swept, *[" ".join(counts)] * bool(counts), *NOTES]
    titles = {method: default_style(method).title for method in methods}
    titles |= {arm.method: arm.name for setting in settings for arm in setting.arms}
    header = ["Setting", "Measure", "τ", "Seeds", *(titles[method] for method in paper.THREE_METHODS), "Gain"]
    header += [titles[method] for method in own]
    return Table("Peaks, as in the paper's table", header, sections, notes, [*records])


def _details(settings: Sequence[Setting]) -> str:
    facts = [f"{s.spec.eval_split} split" for s in settings] + [f"{s.spec.scale} scale" for s in settings]
    return ", ".join(dict.fromkeys(facts + [f"τ in {s.age_unit}" for s in settings if s.age_unit]))


def _row(setting: Setting, own: list[str]) -> tuple[list[str], dict[str, object]]:
    """The user's `own` methods follow the paper's columns."""
    methods = [*paper.THREE_METHODS, *own]
    spec, reported = setting.spec, paper.REPORTED.get(setting.spec.env)
    arms = {arm.method: arm for arm in setting.main_arms() if arm.method in methods}
    finished = {method: arm for method, arm in arms.items() if arm.curves}
    has_papers = reported and all(arm.has_recorded(reported.measure) for arm in finished.values())
    measure = reported.measure if reported and has_papers else spec.metric
    peaks = {method: summaries(arm, measure)["peak"] for method, arm in finished.items()}
    freshper, baseline, relative = arms.get("freshper"), arms.get("on_policy"), None
    if freshper and baseline and setting.baseline_of(freshper) is baseline:
        relative = gain(freshper, baseline, measure).relative_peak
    seeds = sorted({len(arm.curves) for arm in arms.values()})
    places = places_for([*peaks.values()])
    cells = [
        setting.full_title,
        measure.replace("_", " "),
        freshper.tau_text if freshper else "",
        span(seeds),
        *(interval(peaks.get(method), places) for method in paper.THREE_METHODS),
        percent(relative),
        *(interval(peaks.get(method), places) for method in own),
    ]
    references = reported.peaks if reported else [None] * len(paper.THREE_METHODS)
    record: dict[str, object] = {
        **{"env": spec.env, "title": setting.title, "measure": measure, "scale": spec.scale},
        **{"tau": freshper and freshper.tau, "age_unit": setting.age_unit, "seeds": seeds[0]},
        **estimate_columns(peaks, methods),
        "relative_peak_gain": rounded(relative),
        **{f"paper_{method}": peak for method, peak in zip(paper.THREE_METHODS, references, strict=True)},
        "paper_relative_peak_gain": reported and rounded(reported.relative_gain),
        **swept_columns(setting.swept),
    }
    return cells, record


def _reference(env: str) -> list[str]:
    reported = paper.REPORTED[env]
    peaks = [number(peak, 3) for peak in reported.peaks]
    return [
        reported.title,
        reported.measure.replace("_", " "),
        "",
        "1",
        *peaks,
        percent(reported.relative_gain),
    ]
