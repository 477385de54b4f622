"""The paper's peaks beside this study's."""

from collections.abc import Sequence
from itertools import zip_longest

from freshper.report.arm import Arm
from freshper.report.claims import paper
from freshper.report.methods import default_style, is_users_own
from freshper.report.numbers import ABSENT, estimate_columns, interval, number
from freshper.report.statistics import Estimate, summaries
from freshper.report.study import Setting, methods_of
from freshper.report.tables.cut_short import cut_short_notes
from freshper.report.tables.markup import Section, Table
from freshper.results.records import swept_columns

HEADER = ("Method", "Paper's peak (reference)", "Seeds here", "Peak here", "Final here")


def paper_table(settings: Sequence[Setting]) -> Table | None:
    sections, records, shown = [], [], []
    for setting in settings:
        methods = [*paper.THREE_METHODS, *filter(is_users_own, methods_of([setting]))]
        spec, arms = setting.spec, [setting.main_arm(method) for method in methods]
        reported = paper.REPORTED.get(spec.env)
        if not reported or not any(arm and arm.curves for arm in arms):
            continue
        rows = []
        for method, arm, peak in zip_longest(methods, arms, reported.peaks):
            ours, seeds = _measured(arm, reported.measure), len(arm.curves) if arm else 0
            cells = [interval(ours.get(name), 3) for name in ("peak", "final")]
            title = arm.full_name if arm else default_style(method).title
            rows.append([title, ABSENT if peak is None else number(peak, 3), str(seeds), *cells])
            records.append(
                {"env": spec.env, "method": method, "measure": reported.measure, "paper_peak": peak}
                | {"paper_model": reported.model, "scale": spec.scale, "seeds": seeds}
                | estimate_columns(ours, ("peak", "final"))
                | swept_columns(setting.swept)
            )
        details = (
            f"{reported.measure.replace('_', ' ')}. Paper: {reported.model}, "
            f"{reported.iterations} iterations. Here: {spec.scale} scale, {spec.iterations} iterations"
        )
        details += f", {setting.problems_text}" * setting.ends_on_other_problems
        sections.append(Section(setting.full_title, details, rows))
        shown.append(setting)
    notes = [
        *cut_short_notes(shown),
        paper.DIFFERENCE_IN_SCALE,
        "Compare the order of the methods within a column, not the columns.",
    ]
    return Table("Beside the paper", HEADER, sections, notes, records) if sections else None


def _measured(arm: Arm | None, measure: str) -> dict[str, Estimate]:
    """Empty if a run lacks the measure."""
    return summaries(arm, measure) if arm and arm.has_recorded(measure) else {}
