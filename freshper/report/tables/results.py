"""The tables with a row for each arm: its results, beside the paper's too, and what it spent."""

import math
import re
from collections.abc import Callable, Iterator
from functools import partial

import pandas as pd

from freshper.analysis import paper, summaries
from freshper.analysis import study as studies
from freshper.analysis.leaderboard import every_arm, leaderboard
from freshper.analysis.measures import COSTS, MU, cost_named, token_compute
from freshper.analysis.statistics import SEEDS_FOR_INTERVAL
from freshper.analysis.study import Arm, LoadedStudy, Setting, with_baselines
from freshper.report.tables import cells, notes
from freshper.report.tables.cells import Block, Column, Columns, form_for, listed, table_of
from freshper.report.tables.leaderboard import gist
from freshper.report.tables.markup import Table
from freshper.results.looks import is_users_own
from freshper.results.rows import Row, is_measure

NO_ROWS = pd.DataFrame()
_IN_A_TABLE = re.compile(r"success|score|valid|cut_replies|cut_episodes|(avg|pass)@\d+")


def _tau(row: Row) -> str:
    return "" if pd.isna(row.get("tau")) else studies.shown(str(row["tau"]))


def _other_metric(row: Row) -> str:
    name = "score" if row["metric"] == "success" else "success"
    value = row.get(f"final_{name}", math.nan)
    return cells.ABSENT if pd.isna(value) else f"{name} {cells.number(value, form_for([value]))}"


_ARM: Columns = {"Method": "label", "τ": _tau, "Seeds": cells.seeds_cell}
COLUMNS: Columns = {
    **_ARM,
    "Start": "start_mean",
    "Final": "final",
    "Peak": "peak",
    "Mean": "mean",
    "Δ final": "gain_final +",
    "Δ peak": "relative_peak_gain +.0%",
    "Also final": _other_metric,
}
SWEEP_COLUMNS = {**_ARM, "Final": "final", "Mean": "mean", "Δ final": "gain_final +", "Δ mean": "gain_mean +"}


def _block(frame: pd.DataFrame) -> Block:
    """Return the section for some arms of one setting, given their frame of `summaries.results`."""
    setting = frame.index[0].setting
    values, held = studies.distinctions(list(frame.index), ignored="tau")
    labels = [studies.with_values(arm.title, values[arm]) for arm in frame.index]
    details = "; ".join([f"{setting.metric_name}, {notes.details(setting)}", *held])
    form = form_for(frame[["start", "final", "peak", "mean"]].to_numpy().flat)
    return Block(setting.full_title, details, frame.assign(start_mean=frame.start, label=labels), form)


def _notes(study: LoadedStudy, arms: list[Arm]) -> Iterator[str]:
    yield "Start is iteration 0. Peak and Mean are taken over each seed's evaluations, then averaged."
    if any(setting.ends_on_other_problems() for setting in {arm.setting for arm in arms}):
        yield "Where a heading gives two counts, Final is measured on other problems than the earlier values."
    yield (
        f"Δ is the gain over {notes.baseline_name(study)} with the same backbone, paired by seed. "
        "Δ peak is relative, and needs a baseline above 0."
    )
    for arm in arms:
        baseline = arm.baseline
        if baseline and (baseline not in arms or not baseline.changes.items() <= arm.changes.items()):
            yield f"On {arm.setting.full_title}, {arm.full_title} is compared with {baseline.full_title}."
    yield notes.INTERVALS
    planned = sum(len(arm.runs) for arm in arms)
    unfinished = planned - sum(len(arm.seeds) for arm in arms)
    if unfinished:
        yield f"Unfinished and left out: {unfinished} of these {planned} runs. Seeds shows finished/planned."


def _final_values(values: pd.Series, name: str, place: str) -> str:
    """Return a note with each arm's value of a measure that has no column. Failures are worth one if any."""
    values = values.dropna()
    if values.empty or (name.endswith((summaries.TIMEOUTS, summaries.LOST)) and not values.any()):
        return ""
    texts = ", ".join(f"{arm.full_title} {value:.4g}" for arm, value in values.items())
    unit = " per episode" if name == summaries.TIMEOUTS else ""
    return f"Final {name.replace('_', ' ')}{unit} on {place}: {texts}."


def main_table(study: LoadedStudy, warnings: list[str]) -> Table:
    frames = [summaries.by_arm(setting.main_arms.values(), summaries.results) for setting in study.settings]
    remarks = [*warnings, *notes.lora(study)]
    for setting, frame in zip(study.settings, frames, strict=True):
        of_test_sets = tuple(studies.measure_column(name, "") for name in setting.test_sets if name)
        for name in filter(is_measure, setting.arms[0].curves.columns):
            if not (name.startswith(of_test_sets) or _IN_A_TABLE.fullmatch(name)):
                remarks.append(_final_values(frame[f"final_{name}"], name, setting.full_title))
    remarks += _notes(study, [arm for frame in frames for arm in frame.index])
    finals = leaderboard(study, every_arm(study, main_only=True), COSTS["iterations"])
    short = gist(finals).noting("Each method's value at the last evaluation.") if finals else None
    return table_of("Main results", COLUMNS, map(_block, frames), remarks)._replace(gist=short)


def _ablation(study: LoadedStudy, caption: str, groups: list[list[Arm]], columns: Columns) -> Table:
    """Return a table of some arms of each setting, once one has finished that is not an unswept baseline."""
    arms = [arm for own in groups for arm in own]
    if not any(arm.has_results and (arm.swept or arm.setting.swept or not arm.is_baseline) for arm in arms):
        groups = []
    blocks = [_block(summaries.by_arm(own, summaries.results)) for own in groups if own]
    return table_of(caption, columns, blocks, _notes(study, arms))


def tau_table(study: LoadedStudy) -> Table:
    groups = [with_baselines([arm for arms in one.sweeps("tau") for arm in arms]) for one in study.settings]
    return _ablation(study, "The decay constant τ", groups, COLUMNS)


def sweep_table(study: LoadedStudy) -> Table:
    groups = []
    for setting in study.settings:
        if setting.swept or any(arm.swept_without("tau") for arm in setting.arms if not arm.is_second_search):
            groups.append(setting.arms)
    return _ablation(study, "Every swept arm", groups, SWEEP_COLUMNS)


def importance_weights_table(study: LoadedStudy) -> Table:
    blocks, shown_arms = [], []
    for setting in study.settings:
        pairs = setting.weight_pairs()
        paired = [arm for pair in pairs.items() for arm in pair]
        if not any(arm.has_results for arm in paired):
            continue
        arms, twins = with_baselines(paired), {weighted: arm for arm, weighted in pairs.items()}
        block = _block(summaries.by_arm(arms, summaries.results_with_weights, twins))
        rows = block.frame.loc[list(twins)]
        effects = rows.filter(like="weights_effect_").rename(columns=lambda name: name.split("effect_")[1])
        effects = effects.join(rows[["label", "tau", "metric", "planned_seeds"]])
        details = "with importance weights minus without, paired by seed"
        blocks += [block, Block("Effect of IS", details, effects, f"+{block.form}", csv=NO_ROWS)]
        shown_arms += arms
    return table_of("Importance weights (IS)", COLUMNS, blocks, _notes(study, shown_arms))


def evaluation_table(study: LoadedStudy) -> Table:
    """Return the last evaluation on each test set, unless the main table says it all."""
    settings = [setting for setting in study.settings if setting.finished_arms]
    tested = [(setting, test_set) for setting in settings for test_set in setting.test_sets]
    passes = [f"pass@{k}" for k in sorted({k for setting, name in tested for k in setting.pass_at(name)})]
    if not (passes or any(name or one.eval_samples > 1 or notes.temperature(one) for one, name in tested)):
        tested = []

    success_names = {notes.success_name(setting).replace("success", "Success") for setting in settings}
    rates = {"success": success_names.pop() if len(success_names) == 1 else "avg@n"}
    rates |= {name: name for name in passes}
    columns: dict[str, Column] = {"Method": "name", "Seeds": cells.seeds_cell}
    for rate, heading in rates.items():
        columns |= {heading: rate, f"Δ {heading}": f"gain_{rate} +"}
    blocks, remarks = [], []
    for setting, test_set in tested:
        frame = summaries.by_arm(setting.arms, summaries.evaluation, test_set, list(rates))
        place = notes.place(setting, test_set)
        episodes = setting.fewest("episodes", studies.LAST, test_set) or 0
        title = place if test_set else f"{place}, {setting.run['eval_split']} split"
        blocks.append(Block(title, f"{notes.details(setting, test_set)}, {episodes:,} samples in all", frame))
        remarks.append(_final_values(frame[summaries.TIMEOUTS], summaries.TIMEOUTS, place))
    remarks += [
        "avg@n is the success rate over n samples of each problem. pass@k is the unbiased estimate of the "
        "chance that one of k samples solves a problem.",
        f"Δ is the gain over {notes.baseline_name(study)}, paired by seed as in the main table.",
        f"{notes.INTERVALS} It does not cover the choice of problems. Unfinished runs are left out.",
    ]
    return table_of("The last evaluation, by test set", columns, blocks, remarks)


def _beside_the_paper(study: LoadedStudy) -> tuple[list[str], list[Setting]]:
    """Return the paper's methods and the user's own, and the settings in which one of them has finished."""
    methods = [*paper.METHODS, *filter(is_users_own, study.methods)]
    arms = [arm for one in study.settings for arm in one.main_arms.values() if arm.method in methods]
    return methods, list(dict.fromkeys(arm.setting for arm in arms if arm.has_results))


def peaks_table(study: LoadedStudy) -> Table:
    """Return the study's results in the shape of the paper's table, with the user's methods at the right."""
    methods, settings = _beside_the_paper(study)
    ours = pd.DataFrame([{"name": one.full_title} | paper.peaks(one, methods) for one in settings])
    details = listed(f"{one.run['eval_split']} split, {one.run['scale']} scale" for one in settings)
    theirs = paper.references({setting.env for setting in settings})
    blocks = [Block("This study", details, ours)]
    blocks.append(Block("The paper", "reference values, not measured here", theirs, csv=NO_ROWS))

    def peak(method: str, row: Row) -> str:
        return cells.cell(row, method, form_for(row.get(one, math.nan) for one in methods))

    columns: Columns = {
        "Setting": "name",
        "Measure": lambda row: row["measure"].replace("_", " "),
        "τ": _tau,
        "Seeds": lambda row: cells.span([row["seeds"], row["most_seeds"]]),
        **{study.title_of(method): partial(peak, method) for method in methods},
        "Gain": "relative_peak_gain +.0%",
    }
    arms = [arm for one in settings for arm in one.main_arms.values() if arm.method in methods]
    remarks = [
        *notes.lora(study),
        *(f"On {arm.setting.full_title}, the arm is {arm.full_title}." for arm in arms if arm.changes),
        *(f"{one.full_title}: {notes.details(one)}." for one in settings if one.ends_on_other_problems()),
        listed(f"τ is in {one.age_unit}." for one in settings if one.age_unit),
        f"A peak is each seed's best evaluation, averaged. {notes.INTERVALS}",
        "Gain is FreshPER's peak less on-policy's, paired by seed, over on-policy's. It needs a baseline "
        "above 0. The reference gains are worked out from the paper's peaks.",
        paper.DIFFERENCE_IN_SCALE,
    ]
    return table_of("Peaks, as in the paper's table", columns, blocks, remarks)


def paper_table(study: LoadedStudy) -> Table:
    blocks = []
    for setting in _beside_the_paper(study)[1]:
        if setting.env in paper.REPORTED:
            _, model, iterations, measure, _ = paper.REPORTED[setting.env]
            details = f"{measure.replace('_', ' ')}. Paper: {model}, {iterations} iterations. "
            details += f"Here: {notes.details(setting)}"
            blocks.append(Block(setting.full_title, details, paper.beside_the_paper(setting)))
    columns = {"Method": "name", "Paper's peak (reference)": "paper_peak", "Seeds here": "seeds .0f"}
    columns |= {"Peak here": "peak", "Final here": "final"}
    advice = "Compare the order of the methods within a column, not the columns."
    return table_of(
        "Beside the paper", columns, blocks, [*notes.lora(study), paper.DIFFERENCE_IN_SCALE, advice]
    )


def _blocks(study: LoadedStudy, summary: Callable[[Arm], Row | None], form: str = ",.0f") -> Iterator[Block]:
    """Yield a block for each setting, with the summary of each of its finished arms."""
    for setting in study.settings:
        frame = summaries.by_arm(setting.finished_arms, summary)
        yield Block(setting.full_title, f"{setting.metric_name}, {notes.details(setting)}", frame, form)


def accounts_table(study: LoadedStudy) -> Table:
    columns: dict[str, Column] = {"Method": "name", "Seeds": "seeds", "Played": "episodes"}
    columns |= {"Replayed": _replayed, "Generated": "tokens", "Trained": "tokens_trained"}
    columns |= {"Only scored": "tokens_scored", "Compute": "total_compute"}
    remarks = [
        "Totals at the last evaluation, in the mean over seeds. Played and Replayed count episodes, and the "
        "others count tokens. Played includes episodes that were discarded. A dash means that some run of "
        "the arm is too old to have recorded that total.",
        "An episode is replayed each time an update uses it, unless that is the learner's first sight of it "
        "and the policy has not changed since it was played. 'never' means that no run of the arm did so.",
        token_compute(study).caption,
    ]
    if COSTS["env_steps"].is_recorded(study.arms):
        columns["Environment steps"] = "env_steps"
    return table_of("What each arm spent", columns, _blocks(study, summaries.accounts), remarks)


def _replayed(row: Row) -> str:
    text, replaying = cells.cell(row, "episodes_replayed ,.0f"), row["replaying_seeds"]
    if replaying == 0:
        return "never"
    return f"{text} (only {replaying:.0f} of {row['seeds']} runs)" if replaying < row["seeds"] else text


def start_weights_table(study: LoadedStudy) -> Table:
    """Return each arm's gain from each set of start weights, if there are several."""
    blocks, names = [], set()
    for block in _blocks(study, summaries.by_weight_set, ".3f"):
        gains = block.frame.filter(like="set_")
        names.update(gains)
        details = f"final success less {notes.baseline_name(study)}'s"
        if len(gains) > 2 and (gains.nunique() > 1).all():
            correlation = cells.number(gains.corr("spearman").min().min(), ".2f")
            details += f". The sets order the arms with a rank correlation of {correlation}"
        blocks.append(block._replace(details=details))
    columns: dict[str, Column] = {"Method": "name", "Seeds": cells.seeds_cell}
    columns |= {name.replace("set_", "Set "): f"{name} +" for name in sorted(names)}
    columns |= {"Gap": "gap", "Sets differ": _sets_differ}
    remarks = [
        "A run starts from the set of its seed modulo the number of sets. Gains are paired by seed.",
        "Gap is the gain from the best set less that from the worst. ± is Welch's 95% interval, from "
        f"{SEEDS_FOR_INTERVAL} seeds in each set. With few seeds, only a large gap can be shown. With "
        "more than two sets, it allows for their pairs, and the correlation is that of the least alike.",
    ]
    return table_of("Gains from each set of start weights", columns, blocks, remarks)


def _sets_differ(row: Row) -> str:
    if math.isnan(row["gap_ci95"]):
        return cells.ABSENT
    return "yes" if row["gap"] > row["gap_ci95"] + 1e-9 else "not shown"


def reaching_table(study: LoadedStudy) -> Table:
    columns: Columns = {
        "Method": "name",
        "Target": "target .3f",
        "Reached": lambda row: f"{row['reached']}/{row['seeds']}",
        "Episodes": partial(_median, "episodes"),
        "Compute": partial(_median, "compute"),
        "Confidence": "confidence .0%",
    }
    blocks = list(_blocks(study, summaries.reaching))
    blocks = [block for block in blocks if any(not arm.is_baseline for arm in block.frame.index)]
    baseline = notes.baseline_name(study)
    remarks = [
        f"The target is {baseline}'s final value, in the mean over seeds. A run reaches it at its first "
        f"evaluation at or above it. Noise makes that early, so read each row against {baseline}'s own.",
        "Episodes and compute are medians over all finished runs. One that never reaches the target counts "
        "as infinite, so the median is 'never' unless more than half do.",
        "In brackets is an interval for the median, whose ends are two of the runs. It takes the target as "
        "exact. Its confidence is at least 95% from six seeds up. With fewer, it is their whole range.",
        cost_named(study, "compute").caption,
    ]
    return table_of(f"Reaching {baseline}'s final value", columns, blocks, remarks)


def _median(name: str, row: Row) -> str:
    texts = [cells.cell(row, name + end, ",.0f") for end in ("", "_low", "_high")]
    median, low, high = (text.replace("inf", "never") for text in texts)
    return median if math.isnan(row[f"{name}_low"]) else f"{median} ({low} to {high})"


def async_table(study: LoadedStudy) -> Table:
    columns = {"Method": "name", "W": "samplers .0f", "T": "ranks .0f", "Ratio": "replay_ratio .3g"}
    columns |= {"Samplers idle": "sampler_idle .0%", "Learner idle": "learner_idle .0%", "μ": "mu"}
    columns |= {"Cost": "cost", "Unit": "synchronous_seconds .3g"}
    columns |= {"Formula": "formula", "Reference": "reference"}
    remarks = [
        "W processes generate and T train. Ratio is the episodes trained on for each one played. μ is the "
        "device time that generating an episode took, over that of training on one.",
        "Cost is measured: W + T times the seconds of training for each update. Its Unit is the seconds that "
        "an update takes in on-policy training that takes turns on the same kind of device. It holds only "
        f"if every process had a core or GPU to itself. {notes.INTERVALS}",
        "Formula is (1 + W/T) / (1 + μ) with the row's μ, from Arnal et al. (arXiv 2604.08706). It assumes "
        f"that the learner never waits. Reference is the same with their μ = {MU} for Qwen2.5-7B, not "
        "measured here.",
    ]
    caption = "The cost of an update when samplers generate while the learner trains"
    return table_of(caption, columns, _blocks(study, summaries.async_costs, ".2f"), remarks)


def cut_short_table(study: LoadedStudy) -> Table:
    columns = {"Method": "name", "Seeds": "seeds .0f"}
    columns |= {"Replies, start": "start_cut_replies", "Replies, final": "final_cut_replies"}
    columns |= {"Episodes, start": "start_cut_episodes", "Episodes, final": "final_cut_episodes"}
    blocks = [one for one in _blocks(study, summaries.cut_short, ".1%") if any(one.frame.get("seeds", []))]
    remark = (
        "Replies is the share of an evaluation's replies that reached the token limit. Episodes is the share "
        "of its episodes that a full context ended. Each is the mean over the seeds that recorded both."
    )
    return table_of("Replies and episodes cut short", columns, blocks, [remark])
