"""The main table and the ablation tables."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from freshper.report.arm import Arm, grouped, varied_keys
from freshper.report.leaderboard.entrants import main_arms
from freshper.report.leaderboard.rankings import board
from freshper.report.methods import BASELINE
from freshper.report.numbers import (
    ABSENT,
    counted,
    estimate_columns,
    interval,
    number,
    percent,
    places_for,
    rounded,
)
from freshper.report.statistics import SEEDS_FOR_INTERVAL, Estimate, Gain, final_measures, gain, summaries
from freshper.report.study import LAST, Setting
from freshper.report.tables import cut_short
from freshper.report.tables.evaluation import TIMEOUTS, temperature_notes, timeout_notes
from freshper.report.tables.leaderboard import summary
from freshper.report.tables.markup import Section, Table
from freshper.report.values import spelled, with_values
from freshper.results.records import swept_columns

HEADER = ("Method", "τ", "Seeds", "Start", "Final", "Peak", "Mean", "Δ final", "Δ peak", "Also final")
SWEEP_HEADER = ("Method", "τ", "Seeds", "Final", "Mean", "Δ final", "Δ mean")


@dataclass(frozen=True)
class ArmResults:
    arm: Arm
    summaries: dict[str, Estimate]
    finals: dict[str, Estimate]
    gain: Gain | None  # over on-policy
    weights_effect: Gain | None  # over the same τ without importance weights


SettingResults = tuple[Setting, list[ArmResults]]


def result_tables(settings: Sequence[Setting]) -> dict[str, Table | None]:
    main = [(setting, [_row(setting, arm) for arm in setting.main_arms()]) for setting in settings]
    remarks = [*_accepted_changes(settings), *cut_short.cut_short_notes(settings), *_further_measures(main)]
    finals = summary(board(main_arms(settings), "iterations"))
    said = ["Each method's value at the last evaluation.", *_accepted_changes(settings)]
    finals = finals and finals._replace(notes=[*said, *finals.notes])
    main_table = replace(_table("Main results", HEADER, main, remarks), summary=finals)
    tables: dict[str, Table | None] = {"main": main_table}
    ablations = {
        "tau": ("The decay constant τ", HEADER, _tau_rows),
        "importance_weights": ("Importance weights (IS)", HEADER, _weight_rows),
        "sweep": ("Every swept arm", SWEEP_HEADER, _sweep_rows),
    }
    for name, (caption, header, rows_of) in ablations.items():
        blocks = [(setting, rows) for setting in settings if (rows := rows_of(setting))]
        arms = [row.arm for _, rows in blocks for row in rows]
        has_results = any(arm.curves for arm in arms if arm.method != BASELINE or arm.changes)
        tables[name] = _table(caption, header, blocks, remarks=[]) if has_results else None
    return tables


def _tau_rows(setting: Setting) -> list[ArmResults]:
    return [_row(setting, arm) for arm in setting.beside_baseline([*chain(*setting.tau_sweeps())])]


def _weight_rows(setting: Setting) -> list[ArmResults]:
    pairs = setting.weight_pairs()
    effects = {arm: gain(arm, plain, setting.spec.metric) for plain, arm in pairs}
    arms = setting.beside_baseline([*chain(*pairs)])
    return [_row(setting, arm, effects.get(arm)) for arm in arms]


def _sweep_rows(setting: Setting) -> list[ArmResults]:
    is_swept = setting.swept or any(arm.swept and not arm.is_second_search for arm in setting.arms)
    return [_row(setting, arm) for arm in setting.arms] if is_swept else []


def _row(setting: Setting, arm: Arm, weights_effect: Gain | None = None) -> ArmResults:
    metric, baseline = setting.spec.metric, setting.baseline_of(arm)
    over_baseline = gain(arm, baseline, metric) if baseline and arm.method != BASELINE else None
    return ArmResults(arm, summaries(arm, metric), final_measures(arm), over_baseline, weights_effect)


def _record(setting: Setting, row: ArmResults) -> dict[str, object]:
    shared = ("metric", "eval_split", "scale", "iterations")
    compared = ("final", "peak", "mean")
    record = {
        "env": setting.spec.env,
        "title": setting.title,
        "arm": row.arm.identifier,
        "method": row.arm.method,
        "tau": row.arm.tau,
        **{name: getattr(setting.spec, name) for name in shared},
        "age_unit": row.arm.age_unit,
        "problems": setting.distinct_problems(),
        "seeds": len(row.arm.curves),
        "planned_seeds": row.arm.planned_seeds,
        **estimate_columns(row.summaries, ("start", *compared)),
        "paired_seeds": row.gain and row.gain.seeds,
        **estimate_columns(row.gain.differences if row.gain else {}, compared, "gain_"),
        "relative_peak_gain": row.gain and rounded(row.gain.relative_peak),
        **estimate_columns(row.finals, ("success", "score", *row.finals), "final_"),
        "final_problems": setting.distinct_problems(LAST),
    }
    if row.weights_effect:
        record |= estimate_columns(row.weights_effect.differences, compared, "weights_effect_")
    return record | swept_columns(setting.swept | row.arm.swept)


def _table(caption: str, header: Sequence[str], blocks: list[SettingResults], remarks: list[str]) -> Table:
    sections = []
    for setting, rows in blocks:
        lines = [[cells.get(column, "") for column in header] for cells in _cells(setting, rows)]
        sections.append(Section(setting.full_title, _details(setting, rows), lines))
    records = [_record(setting, row) for setting, rows in blocks for row in rows]
    return Table(caption, header, sections, [*remarks, *_notes(blocks, header)], records)


def _details(setting: Setting, rows: list[ArmResults]) -> str:
    spec = setting.spec
    details = [setting.metric_name, f"{spec.scale} scale", f"{spec.iterations} iterations"]
    if setting.problems_text:
        details.append(setting.problems_text)
    if setting.samples > 1:
        details.append(f"{setting.samples} samples per problem")
    if setting.samples > 1 or spec.eval_temperature is not None:
        details.append(setting.temperature_text)
    if any(arm.tau for arm in setting.arms):
        details.append(f"τ in {setting.age_unit}")
    held = []
    for arms in grouped((row.arm for row in rows), lambda arm: arm.method):
        if values := arms[0].swept_without(*varied_keys(arms)):
            held.append(f"{arms[0].name} at {spelled(values)}")
    return "; ".join([", ".join(details), *held])


def _cells(setting: Setting, rows: list[ArmResults]) -> Iterator[dict[str, str]]:
    """Each line of a setting's table, by column."""
    beside = "score" if setting.spec.metric == "success" else "success"
    places = places_for([value for row in rows for value in row.summaries.values()])
    places_beside = places_for([row.finals[beside] for row in rows if row.finals])

    def results(estimates: Mapping[str, Estimate], sign: str = "") -> dict[str, str]:
        return {
            name.title(): interval(estimates.get(name), places, sign) for name in ("final", "peak", "mean")
        }

    for row in rows:
        arm = row.arm
        varied = varied_keys([other.arm for other in rows if other.arm.method == arm.method])
        yield {
            "Method": with_values(arm.name, {key: arm.swept[key] for key in varied}),
            "τ": arm.tau_text,
            "Seeds": arm.seeds_text,
            "Start": number(row.summaries["start"].mean, places) if arm.curves else ABSENT,
            **results(row.summaries),
            **(_gain_cells(row.gain, places) if row.gain else {}),
            "Also final": f"{beside} {number(row.finals[beside].mean, places_beside)}"
            if arm.curves
            else ABSENT,
        }
        if effect := row.weights_effect:
            named = {"Method": "Effect of IS", "τ": arm.tau_text, "Seeds": str(effect.seeds)}
            yield named | results(effect.differences, "+")


def _gain_cells(over_baseline: Gain, places: int) -> dict[str, str]:
    return {
        "Δ final": interval(over_baseline.differences.get("final"), places, "+"),
        "Δ mean": interval(over_baseline.differences.get("mean"), places, "+"),
        "Δ peak": percent(over_baseline.relative_peak),
    }


def _accepted_changes(settings: Sequence[Setting]) -> Iterator[str]:
    if runs := [reasons for setting in settings for arm in setting.arms for reasons in arm.accepted_changes]:
        reasons = dict.fromkeys(chain(*runs))
        yield (
            f"{counted(len(runs), 'run')} went on after a change to the code, so these results may mix "
            f"versions of it. Reason{'s' * (len(reasons) > 1)} given: {'; '.join(reasons)}"
        )


def _further_measures(blocks: list[SettingResults]) -> Iterator[str]:
    for setting, rows in blocks:
        by_measure = defaultdict(list)
        for row in rows:
            for name, value in row.finals.items():
                if not _is_shown_elsewhere(name, setting):
                    by_measure[name].append(f"{row.arm.name} {number(value.mean, places_for([value]))}")
        for name, values in by_measure.items():
            yield f"Final {name.replace('_', ' ')} on {setting.full_title}: {', '.join(values)}."
        yield from timeout_notes(setting, [row.arm for row in rows])


def _is_shown_elsewhere(column: str, setting: Setting) -> bool:
    of_test_sets = tuple(one.column("") for one in setting.on_each_test_set() if one.test_set)
    return (
        column in ("success", "score", "valid", TIMEOUTS, *cut_short.MEASURES)
        or column.startswith(of_test_sets)
        or re.fullmatch(r"(avg|pass)@\d+", column) is not None
    )


def _notes(blocks: list[SettingResults], header: Sequence[str]) -> Iterator[str]:
    rows = [row for _, rows in blocks for row in rows]
    if "Peak" in header:
        yield "Start is iteration 0. Peak and Mean are taken over each seed's evaluations, then averaged."
    else:
        yield "Mean is taken over each seed's evaluations, then averaged."
    if any(setting.ends_on_other_problems for setting, _ in blocks):
        yield "Where a heading gives two counts, Final is measured on other problems than the earlier values."
    if any(row.gain for row in rows):
        relative = "; Δ peak is relative and needs a baseline above 0" * ("Peak" in header)
        yield f"Δ is the gain over on-policy, paired by seed{relative}."
    if any(row.arm.changes for row in rows):
        yield "Δ needs on-policy with the same backbone, and takes the arm that shares most swept values."
    yield from temperature_notes([setting for setting, _ in blocks])
    for setting, own in blocks:
        for row in own:
            baseline = setting.baseline_of(row.arm)
            if row.gain and baseline and not baseline.changes.items() <= row.arm.changes.items():
                yield f"On {setting.full_title}, {row.arm.full_name} is compared with {baseline.full_name}."
    if any(row.weights_effect for row in rows):
        yield "Effect of IS is FreshPER with importance weights minus FreshPER without, paired by seed."
    if any(len(row.arm.curves) >= SEEDS_FOR_INTERVAL for row in rows):
        yield f"± gives the Student-t 95% interval over seeds, from {SEEDS_FOR_INTERVAL} seeds up."
    else:
        yield f"Below {SEEDS_FOR_INTERVAL} seeds there are no intervals: any difference may be noise."
    planned = sum(row.arm.planned_seeds for row in rows)
    if unfinished := planned - sum(len(row.arm.curves) for row in rows):
        yield f"Unfinished and left out: {unfinished} of these {planned} runs. Seeds shows finished/planned."
