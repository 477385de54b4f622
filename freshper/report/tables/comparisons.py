"""The tables of differences between arms, and of the verdicts on claims."""

import math
from collections.abc import Iterator, Sequence

import pandas as pd

from freshper.analysis import summaries
from freshper.analysis.differences import Pair, Prediction, decomposition, difference, differences
from freshper.analysis.measures import COSTS, Cost
from freshper.analysis.paper import DIFFERENCE_IN_SCALE
from freshper.analysis.staleness import conditions_by_task, decay_gains
from freshper.analysis.statistics import SEEDS_FOR_INTERVAL
from freshper.analysis.study import Arm, LoadedStudy, with_values
from freshper.analysis.verdicts import Assessment, Verdict
from freshper.report.tables import notes
from freshper.report.tables.cells import Block, counted, intervals, listed, number, numbers, ranges, table_of
from freshper.report.tables.markup import Table

PAIRED = (
    f"Differences are paired by seed. From {SEEDS_FOR_INTERVAL} seeds up, the interval is Student's within a "
    "setting and Welch's over settings, which have equal weight. Each holds alone, with no allowance for "
    "other comparisons."
)
CONFOUNDS = {
    "All the rest": "Each route, A1 to A3 or B1 to B3, adds up to all the rest if its arms "
    "have the same seeds. The parts interact, so the routes need not agree on what a part is worth.",
    "More updates": "More updates also move the weights further in an iteration, as a higher learning rate "
    "would, and cost more compute.",
    "A1. Priority": "A1 also changes from using each fresh episode once in an update to drawing with "
    "replacement.",
    "A2. Old data": "A2 also lets priority choose among many more episodes.",
    "A3. Decay": "Decay makes the replayed data younger, so it partly undoes the step to old data.",
    "B1. Old data": "B1 also changes to drawing with replacement.",
    "B3. Priority": "Priority also changes the mix of successes and failures that is trained on.",
}
VERDICT_RULE = (
    "An effect is supported if its interval lies wholly in the claimed range, and contradicted if wholly "
    f"outside. With under {SEEDS_FOR_INTERVAL} seeds there is no verdict. Effects are paired by seed, and "
    "are in the success rate, from 0 to 1, unless named otherwise."
)


def _difference_cells(frame: pd.DataFrame) -> dict[str, list[str]]:
    return {
        "Seeds": list(frame.seeds),
        "Difference": numbers(frame["mean"], "+.3f"),
        "95% interval": ranges(frame),
    }


def comparison_table(pairs: Sequence[Pair], cost: Cost) -> Table:
    """Return the table that `freshper compare` prints."""
    frame = pd.DataFrame(differences(pairs, cost))
    usable = [pair for pair in pairs if not pair.obstacle]
    setting = usable[0].setting
    cells = {"Setting": frame.setting, "Metric": frame.metric, **_difference_cells(frame)}
    block = Block(
        notes.set_title(setting, "").capitalize(), f"at equal {cost.name.replace('_', ' ')}", frame, cells
    )

    remarks = [notes.REHEARSAL] if setting.study.is_rehearsal else []
    remarks += notes.warnings(arm for pair in usable for arm in pair)
    remarks += [PAIRED, cost.caption, *_early_readings(usable, cost)]
    if len(frame) > len(usable) + 1 or frame.seeds.nunique() > 1:
        remarks.append(
            f"A mean leaves out any setting with fewer than {SEEDS_FOR_INTERVAL} seeds, unless all are such. "
            "The first of two means also leaves out the paper's easy control settings, as the verdicts do."
        )
    remarks += [f"{pair.setting.full_title} is left out: {pair.obstacle}." for pair in pairs if pair.obstacle]
    sides = [listed((arm.full_title for arm in arms), " or ") for arms in zip(*usable, strict=True)]
    table = table_of(" − ".join(sides), [block], remarks)
    assert table
    return table


def _early_readings(pairs: Sequence[Pair], cost: Cost) -> Iterator[str]:
    early = [pair for pair in pairs if pair.budget(cost) < cost.common_budget(pair)]
    if early:
        places = listed((f"{pair.budget(cost):,.0f} on {pair.setting.full_title}" for pair in early), "; ")
        yield (
            "As in the leaderboard, the budget is the least that any run of the setting spent, so both arms "
            f"are read before their end: at {places}."
        )


def decomposition_table(study: LoadedStudy) -> Table | None:
    def titles(arms: Sequence[Arm]) -> str:
        return listed((f"{arm.title} (τ=∞)" if arm.tau == math.inf else arm.title for arm in arms), " or ")

    cost, groups = COSTS["episodes"], decomposition(study)
    blocks = []
    for parts in groups:
        settings = [pair.setting for pair in parts["Whole gain"]]
        frame = pd.DataFrame([difference(pairs, cost) for pairs in parts.values()])
        title = frame.pop("setting")[0]
        frame.insert(0, "settings", "; ".join(setting.full_title for setting in settings))
        frame.insert(1, "part", list(parts))
        names = []
        for part, own in parts.items():
            arms, others = zip(*own, strict=True)
            names.append(f"{part}: {titles(arms)} − {titles(others)}")
        details = f"{settings[0].run['eval_split']} {frame.metric[0]}"
        if len(settings) > 1:
            details += f" on {frame.settings[0]}"
        blocks.append(Block(title, details, frame, {"Part": names, **_difference_cells(frame)}))

    pairs = list(dict.fromkeys(pair for parts in groups for own in parts.values() for pair in own))
    remarks = [f"Arms are compared at equal episodes. {PAIRED}", *_early_readings(pairs, cost)]
    remarks += [text for part, text in CONFOUNDS.items() if any(part in parts for parts in groups)]
    if any(arm.method == "per" for pair in pairs for arm in pair):
        remarks.append(
            "PER stands in for FreshPER without decay. By default it also has importance weights, so a row "
            "with PER mixes their effect with that of its part."
        )
    if study.is_tuned:
        remarks.append(
            "Each arm was tuned by itself, so a row also holds the difference between two tuned choices."
        )
    elif any(arm.changes != other.changes for arm, other in pairs):
        remarks.append(
            "The study gave some of these arms values of their own, whose effect is in their rows too."
        )
    return table_of("Where FreshPER's gain comes from", blocks, remarks)


def decay_table(study: LoadedStudy) -> Table | None:
    blocks = []
    for task in conditions_by_task(study.settings):
        for condition in task:
            frame, arm = decay_gains(condition), condition.undecayed
            cells = {
                "Arms": frame["name"],
                "Seeds": frame.seeds,
                "Difference": intervals(frame, "gain", "+.3f"),
                "Mean age": numbers(frame.arm_age, ",.0f"),
            }
            details = (
                f"without decay, a replayed episode is {frame.age[0]:,.0f} {arm.age_unit} old on average"
            )
            blocks.append(Block(with_values(arm.setting.title, condition.values), details, frame, cells))
    remarks = [
        "Each row is a difference in final success, paired by seed, between arms that differ only in their "
        f"decay. From {SEEDS_FOR_INTERVAL} seeds up, ± is its Student-t 95% interval, with no allowance for "
        "the other rows.",
        "The best fixed τ is picked on these same runs, so its row is biased against the automatic τ.",
        "The mean age is that of the episodes which the row's first arm replayed.",
    ]
    return table_of("What decay adds", blocks, remarks)


def across_table(study: LoadedStudy) -> Table | None:
    """Return a section for each set of settings that some method ran in, so that its rows can be compared."""
    finished = [arm for one in study.settings for arm in one.main_arms.values() if arm.has_results]
    methods = [method for method in study.methods if method != study.baseline]
    sets = dict.fromkeys(tuple(arm.setting for arm in finished if arm.method == method) for method in methods)
    blocks = []
    for settings in sorted((one for one in sets if len(one) > 1), key=len, reverse=True):
        frame = summaries.across(settings)
        cells = {
            "Method": frame["name"],
            "Runs": frame.runs,
            "IQM success": intervals(frame, "iqm_success", ".3f"),
            "IQM gain": intervals(frame, "iqm_gain", "+.3f"),
            f"P(beats {study.title_of(study.baseline)})": intervals(frame, f"beats_{study.baseline}", ".3f"),
            "P(beats Epochs)": intervals(frame, "beats_epochs", ".3f"),
        }
        blocks.append(Block(counted(len(settings), "setting"), frame.settings[0], frame, cells))
    remarks = [
        "IQM is the interquartile mean over all runs, of the final success rate and of its seed-paired gain "
        f"over {notes.baseline_name(study)}. Success is used in every setting, since it has one scale and "
        "scores do not.",
        "P is the chance that a run ends above a run of the other method, on each setting's own metric, in "
        "the mean over settings.",
        "± gives the 95% interval from a bootstrap of each setting's seeds, if each has 3 or more. It is "
        "left out if no redraw changes the value, as when every run wins.",
    ]
    return table_of("Across settings", blocks, remarks)


def prediction_table(prediction: Prediction) -> Table | None:
    predictor, outcome, frame = prediction.predictor[0].study, prediction.outcome[0].study, prediction.gains
    # Two folders may have one name, as a study and its published copy do.
    beside = predictor.name if predictor.name != outcome.name else str(predictor.folder)
    cells = {
        "Method": frame["name"],
        beside: intervals(frame, "gain_beside", "+.3f"),
        outcome.name: intervals(frame, "gain", "+.3f"),
    }
    block = Block(f"Gain over {notes.baseline_name(outcome)}", "final success", frame, cells)
    remark = (
        f"Gains are paired by seed, and settings have equal weight. From {SEEDS_FOR_INTERVAL} seeds up, ± is "
        "the 95% interval: Student's for one setting, and Welch's for several."
    )
    return table_of(
        f"Does {beside} predict {outcome.name}?", [block], [*notes.two_studies(prediction), remark]
    )


def claim_cells(frame: pd.DataFrame) -> dict[str, list[str]]:
    """Return the columns that say what was found of each part of a claim."""
    return {
        "Seeds": numbers(frame.seeds, ".0f"),
        "Effect": numbers(frame.effect, "+.3f"),
        "95% interval": ranges(frame),
        "Claimed": list(map(_claimed, frame.claimed_low, frame.claimed_high)),
        "Verdict": list(frame.verdict),
    }


def _claimed(low: float, high: float) -> str:
    if math.isinf(low):
        return f"< {number(high, '.3g')}"
    if math.isinf(high):
        return f"> {number(low, '.3g')}"
    return f"{number(low, '.3g')} to {number(high, '.3g')}"


def claim_remark(one: Assessment) -> str:
    """Return what a claim's source reports, and what an untested part of it lacks."""
    sentences = [f"Reported: {one.claim.reported}."] if one.claim.reported else []
    if not one.overall.setting_count.all():
        sentences.append(f"Needs finished runs of {one.claim.needs}.")
    return " ".join(sentences)


def claims_table(assessments: Sequence[Assessment]) -> Table | None:
    blocks = []
    for one in assessments:
        claim, frame = one.claim, one.overall
        cells = {"Measure": frame.measure, "Settings": frame.setting_count, **claim_cells(frame)}
        details = f"{one.verdict}. Source: {claim.source}. {claim_remark(one)}".strip()
        blocks.append(Block(f"{claim.key}. {claim.statement}", details, frame, cells))
    whole = "A claim is supported if all its effects are, and contradicted if one is."
    return table_of("Claims", blocks, [VERDICT_RULE, whole, DIFFERENCE_IN_SCALE])


def claims_by_setting_table(assessments: Sequence[Assessment]) -> Table | None:
    blocks = []
    for claim, _, _, findings in assessments:
        if findings.empty:
            continue
        for measure, frame in findings.groupby("measure", sort=False):
            places, details = frame.settings + ": " + frame.arms, measure
            if frame.arms.nunique() == 1:
                places, details = frame.settings, f"{measure}; {frame.arms.iloc[0]}"
            cells = {"Setting": places, **claim_cells(frame)}
            blocks.append(Block(f"{claim.key}. {claim.statement}", details, frame, cells))
    chance = (
        "No allowance is made for the number of rows: by chance alone, one in 40 comes out "
        f"{Verdict.SUPPORTED} and one in 40 {Verdict.CONTRADICTED} where the effect is at the range's end."
    )
    return table_of("Claims in each setting", blocks, [VERDICT_RULE, chance])
