"""What arms spent: in all, to reach the baseline, for each update, and against length limits."""

import math

from freshper.analysis import summaries
from freshper.analysis.measures import COSTS, MU, cost_named
from freshper.analysis.study import LoadedStudy
from freshper.report.tables import notes
from freshper.report.tables.cells import Block, intervals, listed, number, numbers, table_of
from freshper.report.tables.markup import Table


def accounts_table(study: LoadedStudy) -> Table | None:
    blocks = []
    for setting in study.settings:
        frame = summaries.accounts(setting)
        if frame.empty:
            continue
        cells = {
            "Method": frame["name"],
            "Seeds": frame.seeds,
            "Played": numbers(frame.episodes, ",.0f"),
            "Replayed": map(_replayed, frame.episodes_replayed, frame.replaying_seeds, frame.seeds),
            "Generated": numbers(frame.tokens, ",.0f"),
            "Trained": numbers(frame.tokens_trained, ",.0f"),
            "Only scored": numbers(frame.tokens_scored, ",.0f"),
            "Total compute": numbers(frame.total_compute, ",.0f"),
        }
        blocks.append(Block(setting.full_title, f"{setting.run['iterations']} iterations", frame, cells))
    remarks = [
        "Totals at the last evaluation, in the mean over seeds. Played and Replayed count episodes, and the "
        "others count tokens. Played includes episodes that were discarded.",
        "An episode is replayed each time an update uses it, unless that is the learner's first sight of it "
        "and the policy has not changed since it was played. 'never' means that no run of the arm did so.",
        COSTS["total_compute"].caption,
    ]
    if not COSTS["total_compute"].is_recorded(study.arms):
        remarks.append("A dash means that some run of the arm is too old to have recorded that total.")
    return table_of("What each arm spent", blocks, remarks)


def _replayed(episodes: float, replaying_seeds: float, seeds: int) -> str:
    if replaying_seeds == 0:
        return "never"
    if replaying_seeds < seeds:
        return f"{episodes:,.0f} (only {replaying_seeds:.0f} of {seeds} runs)"
    return number(episodes, ",.0f")


def reaching_table(study: LoadedStudy) -> Table | None:
    blocks = []
    for setting in study.settings:
        frame = summaries.reaching(setting)
        if frame.empty or set(frame.method) == {study.baseline}:
            continue
        cells = {
            "Method": frame["name"],
            "Target": numbers(frame.target, ".3f"),
            "Reached": map("{}/{}".format, frame.reached, frame.seeds),
            "Episodes": map(_median, frame.episodes, frame.episodes_low, frame.episodes_high),
            "Compute": map(_median, frame.compute, frame.compute_low, frame.compute_high),
            "Confidence": numbers(frame.confidence, ".0%"),
        }
        blocks.append(Block(setting.full_title, setting.metric_name, frame, cells))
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
    return table_of(f"Reaching {baseline}'s final value", blocks, remarks)


def _median(median: float, low: float, high: float) -> str:
    texts = ["never" if math.isinf(value) else number(value, ",.0f") for value in (median, low, high)]
    return texts[0] if math.isnan(low) else "{} ({} to {})".format(*texts)


def async_table(study: LoadedStudy) -> Table | None:
    blocks = []
    for setting in study.settings:
        frame = summaries.async_costs(setting)
        if frame.empty:
            continue
        cells = {
            "Method": frame["name"],
            "W": frame.samplers,
            "T": frame.ranks,
            "Ratio": numbers(frame.replay_ratio, ".3g"),
            "Samplers idle": numbers(frame.sampler_idle, ".0%"),
            "Learner idle": numbers(frame.learner_idle, ".0%"),
            "μ": numbers(frame.mu, ".2f"),
            "Cost": intervals(frame, "cost", ".2f"),
            "Formula": numbers(frame.formula, ".2f"),
            "Reference": numbers(frame.reference, ".2f"),
        }
        unit = frame.synchronous_seconds.iloc[0]
        details = f"an on-policy update takes {unit:.3g} device seconds"
        if math.isnan(unit):
            details = "no synchronous on-policy arm"
        blocks.append(Block(setting.full_title, details, frame, cells))
    remarks = [
        "W processes generate and T train. Ratio is the episodes trained on for each one played. μ is the "
        "device time that generating an episode took, over that of training on one.",
        "Cost is measured: W + T times the seconds of training, for each update, as a share of the same for "
        "on-policy training that takes turns on the same kind of device. It is the mean over seeds, with its "
        "95% interval. It holds only if every process had a core or GPU to itself.",
        "Formula is (1 + W/T) / (1 + μ) with the row's μ, from Arnal et al. (arXiv 2604.08706). It assumes "
        f"that the learner never waits. Reference is the same with their μ = {MU} for Qwen2.5-7B, not "
        "measured here.",
    ]
    return table_of("The cost of an update when samplers generate while the learner trains", blocks, remarks)


def cut_short_table(study: LoadedStudy) -> Table | None:
    blocks = []
    for setting in study.settings:
        frame = summaries.cut_short(setting)
        if not frame.seeds.any():
            continue
        cells = {
            "Method": frame["name"],
            "Seeds": frame.seeds,
            "Replies, start": numbers(frame.start_cut_replies, ".1%"),
            "Replies, final": numbers(frame.final_cut_replies, ".1%"),
            "Episodes, start": numbers(frame.start_cut_episodes, ".1%"),
            "Episodes, final": numbers(frame.final_cut_episodes, ".1%"),
        }
        details = listed([notes.set_title(setting, ""), notes.problems(setting), notes.tau_unit(setting)])
        blocks.append(Block(setting.full_title, details, frame, cells))
    remark = (
        "Replies is the share of an evaluation's replies that reached the token limit. Episodes is the share "
        "of its episodes that a full context ended. Each is the mean over the seeds that recorded both."
    )
    return table_of(notes.CUT_SHORT_CAPTION, blocks, [remark])
