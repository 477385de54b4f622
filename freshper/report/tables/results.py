"""Each arm's results: the main table, the ablations, the last evaluation and the paper's peaks."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import pandas as pd

from freshper.analysis import paper, summaries
from freshper.analysis.leaderboard import every_arm, leaderboard
from freshper.analysis.measures import COSTS, shared_seeds
from freshper.analysis.statistics import SEEDS_FOR_INTERVAL, estimate
from freshper.analysis.study import (
    LAST,
    Arm,
    LoadedStudy,
    Setting,
    grouped,
    measure_column,
    spelled,
    varied_keys,
    with_baselines,
    with_values,
)
from freshper.report.tables import notes
from freshper.report.tables.cells import (
    ABSENT,
    Block,
    counted,
    form_for,
    intervals,
    listed,
    number,
    numbers,
    span,
    table_of,
)
from freshper.report.tables.leaderboard import summary
from freshper.report.tables.markup import Table
from freshper.results.looks import is_users_own
from freshper.results.rows import is_measure

COLUMNS = ("Method", "τ", "Seeds", "Start", "Final", "Peak", "Mean", "Δ final", "Δ peak", "Also final")
SWEEP_COLUMNS = ("Method", "τ", "Seeds", "Final", "Mean", "Δ final", "Δ mean")


def _results_block(arms: list[Arm], frame: pd.DataFrame, columns: Sequence[str] = COLUMNS) -> Block:
    """Return some arms of one setting, given the frame that `summaries.results` makes of them."""
    setting = arms[0].setting
    names: dict[Arm, str] = {}
    held = []  # the swept values that a method has in all its rows
    for own in grouped(arms, lambda arm: arm.method):
        varied = [key for key in varied_keys(own) if key != "tau"]
        names |= {arm: with_values(arm.title, {key: arm.swept[key] for key in varied}) for arm in own}
        if own[0].swept_without("tau", *varied):
            held.append(f"{own[0].title} at {spelled(own[0].swept_without('tau', *varied))}")

    form = _form(frame)
    other_metric = "score" if setting.metric == "success" else "success"
    others = numbers(frame[f"final_{other_metric}"], form_for(frame[f"final_{other_metric}"]))
    cells = {
        "Method": [names[arm] for arm in arms],
        "τ": [arm.tau_text for arm in arms],
        "Seeds": [arm.seeds_text for arm in arms],
        "Start": numbers(frame["start"], form),
        "Final": intervals(frame, "final", form),
        "Peak": intervals(frame, "peak", form),
        "Mean": intervals(frame, "mean", form),
        "Δ final": _if_paired(frame, intervals(frame, "gain_final", f"+{form}")),
        "Δ mean": _if_paired(frame, intervals(frame, "gain_mean", f"+{form}")),
        "Δ peak": _if_paired(frame, numbers(frame["relative_peak_gain"], "+.0%")),
        "Also final": [text if text == ABSENT else f"{other_metric} {text}" for text in others],
    }

    run = setting.run
    details = [setting.metric_name, f"{run['scale']} scale", f"{run['iterations']} iterations"]
    details.append(notes.problems(setting))
    if setting.eval_samples > 1:
        details.append(f"{setting.eval_samples} samples per problem")
    if setting.eval_samples > 1 or run["eval_temperature"] is not None:
        details.append(notes.temperature(setting))
    heading = "; ".join([listed([*details, notes.tau_unit(setting)]), *held])
    return Block(setting.full_title, heading, frame, {column: cells[column] for column in columns})


def _form(frame: pd.DataFrame) -> str:
    return form_for([*frame["start"], *frame["final"], *frame["peak"], *frame["mean"]])


def _if_paired(frame: pd.DataFrame, cells: list[str]) -> list[str]:
    """Blank the gains of the arms that are the baseline, or have none."""
    return [
        cell if is_paired else "" for cell, is_paired in zip(cells, frame.paired_seeds.notna(), strict=True)
    ]


def _results_notes(study: LoadedStudy, arms: list[Arm], has_peak: bool = True) -> Iterator[str]:
    settings = list(dict.fromkeys(arm.setting for arm in arms))
    baselines = {arm: arm.baseline for arm in arms if arm.baseline and not arm.is_baseline}
    if has_peak:
        yield "Start is iteration 0. Peak and Mean are taken over each seed's evaluations, then averaged."
    else:
        yield "Mean is taken over each seed's evaluations, then averaged."
    if any(setting.ends_on_other_problems() for setting in settings):
        yield "Where a heading gives two counts, Final is measured on other problems than the earlier values."
    if baselines:
        relative = "; Δ peak is relative and needs a baseline above 0" if has_peak else ""
        yield f"Δ is the gain over {notes.baseline_name(study)}, paired by seed{relative}."
    if any(arm.changes for arm in arms):
        yield "Δ needs a baseline with the same backbone, and takes the one that shares most swept values."
    yield from notes.mixed_temperatures(settings)
    for arm, baseline in baselines.items():
        if not baseline.changes.items() <= arm.changes.items():
            yield f"On {arm.setting.full_title}, {arm.full_title} is compared with {baseline.full_title}."
    yield notes.INTERVALS if any(len(arm.seeds) >= SEEDS_FOR_INTERVAL for arm in arms) else notes.NO_INTERVALS
    planned = sum(len(arm.runs) for arm in arms)
    unfinished = planned - sum(len(arm.seeds) for arm in arms)
    if unfinished:
        yield f"Unfinished and left out: {unfinished} of these {planned} runs. Seeds shows finished/planned."


def main_table(study: LoadedStudy, warnings: list[str]) -> Table | None:
    groups = [list(setting.main_arms.values()) for setting in study.settings]
    remarks = [*warnings, *notes.accepted_changes(study), *notes.cut_short(study.settings)]
    for arms in groups:
        remarks += [*_further_measures(arms), *notes.timeouts(arms)]
    remarks += _results_notes(study, [arm for arms in groups for arm in arms])
    blocks = [_results_block(arms, summaries.results(arms)) for arms in groups]
    table = table_of("Main results", blocks, remarks)

    finals = leaderboard(study, every_arm(study, main_only=True), COSTS["iterations"])
    said = ["Each method's value at the last evaluation.", *notes.accepted_changes(study)]
    return replace(table, summary=summary(finals, said)) if table else None


def _further_measures(arms: list[Arm]) -> Iterator[str]:
    """Yield a note for each of a setting's own measures that no table has a column for."""
    setting = arms[0].setting
    of_test_sets = tuple(measure_column(name, "") for name in setting.test_sets if name)
    for column in filter(is_measure, arms[0].curves.columns):
        if column in ("success", "score", "valid", summaries.TIMEOUTS, *summaries.CUT_SHORT):
            continue
        if column.startswith(of_test_sets) or re.fullmatch(r"(avg|pass)@\d+", column):
            continue
        means = {arm: estimate(arm.values(column)[:, -1]).mean for arm in arms}
        values = [
            f"{arm.title} {number(mean, form_for([mean]))}"
            for arm, mean in means.items()
            if not math.isnan(mean)
        ]
        if values:
            yield f"Final {column.replace('_', ' ')} on {setting.full_title}: {', '.join(values)}."


def _ablation(
    study: LoadedStudy, caption: str, groups: list[list[Arm]], columns: Sequence[str] = COLUMNS
) -> Table | None:
    """Return a table of some arms of each setting, once one has finished that is not an unswept baseline."""
    arms = [arm for own in groups for arm in own]
    if not any(arm.has_results and (arm.swept or arm.setting.swept or not arm.is_baseline) for arm in arms):
        return None
    blocks = [_results_block(own, summaries.results(own), columns) for own in groups if own]
    return table_of(caption, blocks, _results_notes(study, arms, has_peak="Peak" in columns))


def tau_table(study: LoadedStudy) -> Table | None:
    groups = []
    for setting in study.settings:
        sweeps = [arms for method in setting.main_arms for arms in setting.sweeps(method, "tau")]
        groups.append(with_baselines([arm for arms in sweeps for arm in arms]))
    return _ablation(study, "The decay constant τ", groups)


def sweep_table(study: LoadedStudy) -> Table | None:
    groups = []
    for setting in study.settings:
        if setting.swept or any(arm.swept_without("tau") for arm in setting.arms if not arm.is_second_search):
            groups.append(setting.arms)
    return _ablation(study, "Every swept arm", groups, SWEEP_COLUMNS)


def importance_weights_table(study: LoadedStudy) -> Table | None:
    blocks, shown = [], []
    for setting in study.settings:
        pairs = setting.weight_pairs()
        if not pairs:
            continue
        arms = with_baselines([arm for pair in pairs.items() for arm in pair])
        frame = summaries.results(arms, unweighted={weighted: arm for arm, weighted in pairs.items()})
        rows = [arms.index(arm) for arm in pairs.values()]
        cells = {column: [""] * len(rows) for column in COLUMNS}
        cells["Method"] = [with_values(arm.title, arm.changes) for arm in pairs.values()]
        cells["τ"] = [arm.tau_text for arm in pairs.values()]
        cells["Seeds"] = [str(len(shared_seeds(*pair))) for pair in pairs.items()]
        for column in ("Final", "Peak", "Mean"):
            cells[column] = intervals(
                frame.iloc[rows], f"weights_effect_{column.lower()}", f"+{_form(frame)}"
            )
        effect = Block(
            "Effect of IS", "with importance weights minus without, paired by seed", frame[:0], cells
        )
        blocks += [_results_block(arms, frame), effect]
        shown += arms
    if not any(arm.has_results and arm.method in ("freshper", "freshper_is") for arm in shown):
        return None
    return table_of("Importance weights (IS)", blocks, _results_notes(study, shown))


def evaluation_table(study: LoadedStudy) -> Table | None:
    """Return the last evaluation on each test set, unless the main table says it all."""
    settings = [setting for setting in study.settings if setting.finished_arms]
    tested = [(setting, test_set) for setting in settings for test_set in setting.test_sets]
    passes = [f"pass@{k}" for k in sorted({k for setting, name in tested for k in setting.pass_at(name)})]
    is_sampled = any(setting.eval_samples > 1 for setting in settings)
    has_temperature = any(setting.run["eval_temperature"] is not None for setting in settings)
    if not (passes or is_sampled or has_temperature or len(tested) > len(settings)):
        return None

    success_names = {notes.success_name(setting).replace("success", "Success") for setting in settings}
    columns = {"success": success_names.pop() if len(success_names) == 1 else "avg@n"}
    columns |= {name: name for name in passes}
    blocks, cut_short, remarks = [], [], []
    for setting, test_set in tested:
        frame = summaries.evaluation(setting, test_set, list(columns))
        cells = {"Method": list(frame["name"]), "Seeds": [arm.seeds_text for arm in setting.arms]}
        for column, heading in columns.items():
            cells[heading] = intervals(frame, column, ".3f")
            cells[f"Δ {heading}"] = _if_paired(frame, intervals(frame, f"gain_{column}", "+.3f"))
        title = f"{setting.full_title}, {notes.set_title(setting, test_set)}"
        blocks.append(Block(title, _evaluation_details(setting, test_set), frame, cells))
        for column in summaries.CUT_SHORT:
            if test_set and frame[column].round(8).max() >= notes.MUCH_CUT_SHORT:
                cut_short.append(f"{column.removeprefix('cut_')} on {title}")
        remarks += notes.timeouts(setting.arms, test_set)

    if cut_short:
        remarks.insert(
            0, f"Some arm had {notes.MUCH_CUT_SHORT:.0%} or more cut short: {'; '.join(cut_short)}."
        )
    if is_sampled:
        remarks.append("avg@n is the success rate over n samples of each problem.")
    if passes:
        remarks.append(
            "pass@k is the unbiased estimate of the chance that one of k samples solves a problem."
        )
    remarks.append(f"Δ is the gain over {notes.baseline_name(study)}, paired by seed as in the main table.")
    remarks += [
        *notes.mixed_temperatures(settings),
        f"{notes.INTERVALS} It does not cover the choice of problems.",
    ]
    if any(arm.lacks_seeds for arm in study.arms):
        remarks.append("Unfinished runs are left out. Seeds shows finished/planned.")
    return table_of("The last evaluation, by test set", blocks, remarks)


def _evaluation_details(setting: Setting, test_set: str) -> str:
    problems, episodes = (setting.fewest(count, LAST, test_set) for count in ("problems", "episodes"))
    if not (problems and episodes):
        return "not evaluated"
    samples = f"{counted(setting.eval_samples, 'sample')} per problem"
    if setting.eval_samples == 1 and episodes != problems:  # it went round a small set until it had enough
        samples = f"{episodes:,} samples in all"
    return listed(
        [counted(problems, "problem"), samples, notes.temperature(setting), notes.tau_unit(setting)]
    )


def _finished_settings(study: LoadedStudy, methods: Sequence[str]) -> list[Setting]:
    arms = [arm for one in study.settings for arm in one.main_arms.values() if arm.method in methods]
    return list(dict.fromkeys(arm.setting for arm in arms if arm.has_results))


def peaks_table(study: LoadedStudy) -> Table | None:
    """Return the study's results in the shape of the paper's table, with the user's methods at the right."""
    own = list(filter(is_users_own, study.methods))
    methods = [*paper.METHODS, *own]
    settings = _finished_settings(study, methods)
    if not settings:
        return None
    frame = paper.peaks(settings, methods)
    forms = [form_for(row) for row in frame[methods].to_numpy()]

    def peaks(method: str) -> list[str]:
        return [intervals(frame, method, form)[row] for row, form in enumerate(forms)]

    cells = {
        "Setting": [setting.full_title for setting in settings],
        "Measure": frame["measure"].str.replace("_", " "),
        "τ": [one.main_arms["freshper"].tau_text if "freshper" in one.main_arms else "" for one in settings],
        "Seeds": [span(ends) for ends in zip(frame.seeds, frame.most_seeds, strict=True)],
        **{study.title_of(method): peaks(method) for method in paper.METHODS},
        "Gain": numbers(frame.relative_peak_gain, "+.0%"),
        **{study.title_of(method): peaks(method) for method in own},
    }
    details = [f"{one.run['eval_split']} split" for one in settings] + [
        f"{scale} scale" for scale in frame.scale
    ]
    blocks = [Block("This study", listed([*details, *map(notes.tau_unit, settings)]), frame, cells)]

    references = []
    for env, reported in paper.REPORTED.items():
        if env in set(frame.env):
            values = [*numbers(reported.peaks, ".3f"), number(reported.relative_gain, "+.0%")]
            row = [reported.title, reported.measure.replace("_", " "), "", "1", *values]
            references.append(row + [ABSENT] * len(own))
    if references:
        columns = dict(zip(cells, zip(*references, strict=True), strict=True))
        blocks.append(Block("The paper", "reference values, not measured here", frame[:0], columns))

    swept = [
        arm for one in settings for arm in one.main_arms.values() if arm.method in methods and arm.changes
    ]
    remarks = [
        *notes.cut_short(settings),
        *(f"On {arm.setting.full_title}, the arm is {arm.full_title}." for arm in swept),
        " ".join(
            f"{one.full_title}: {notes.problems(one)}." for one in settings if one.ends_on_other_problems()
        ),
        f"A peak is each seed's best evaluation, averaged. {notes.INTERVALS}",
        "Gain is FreshPER's peak less on-policy's, paired by seed, over on-policy's. It needs a baseline "
        "above 0. The reference gains are worked out from the paper's peaks.",
        paper.DIFFERENCE_IN_SCALE,
    ]
    return table_of("Peaks, as in the paper's table", blocks, remarks)


def paper_table(study: LoadedStudy) -> Table | None:
    methods = [*paper.METHODS, *filter(is_users_own, study.methods)]
    settings = [setting for setting in _finished_settings(study, methods) if setting.env in paper.REPORTED]
    blocks = []
    for setting in settings:
        frame, reported = paper.beside_the_paper(setting), paper.REPORTED[setting.env]
        cells = {
            "Method": frame["name"],
            "Paper's peak (reference)": numbers(frame.paper_peak, ".3f"),
            "Seeds here": frame.seeds,
            "Peak here": intervals(frame, "peak", ".3f"),
            "Final here": intervals(frame, "final", ".3f"),
        }
        details = (
            f"{reported.measure.replace('_', ' ')}. Paper: {reported.model}, "
            f"{reported.iterations} iterations. Here: {setting.run['scale']} scale, "
            f"{setting.run['iterations']} iterations"
        )
        if setting.ends_on_other_problems():
            details += f", {notes.problems(setting)}"
        blocks.append(Block(setting.full_title, details, frame, cells))
    advice = "Compare the order of the methods within a column, not the columns."
    return table_of(
        "Beside the paper", blocks, [*notes.cut_short(settings), paper.DIFFERENCE_IN_SCALE, advice]
    )
