"""Tables of paired differences: any two arms, and FreshPER's gain taken apart."""

import math
from collections.abc import Iterator, Sequence

from freshper.report.arm import Arm
from freshper.report.effort import EFFORTS
from freshper.report.leaderboard.budget import common_budget, sets_of_settings
from freshper.report.leaderboard.differences import Difference, Pair, difference, differences
from freshper.report.methods import BASELINE
from freshper.report.numbers import ABSENT, number, rounded
from freshper.report.statistics import SEEDS_FOR_INTERVAL
from freshper.report.study import REHEARSAL, Setting
from freshper.report.tables.markup import Section, Table
from freshper.report.tables.warned import warning_notes

COLUMNS = ("Seeds", "Difference", "95% interval")
INTERVALS = (
    f"Differences are paired by seed. From {SEEDS_FOR_INTERVAL} seeds up, the interval is Student's within a "
    "setting and Welch's over settings, which have equal weight. Each holds alone, with no allowance for "
    "other comparisons."
)
FEWER_SETTINGS = (
    f"A mean leaves out any setting with fewer than {SEEDS_FOR_INTERVAL} seeds, unless all are such. "
    "The first of two means also leaves out the paper's easy control settings, as the verdicts do."
)
NO_DECAY = "no_decay"  # FreshPER at τ = ∞ or, without that arm, PER
# A part of the gain, and the two arms whose difference measures it.
STEPS = (
    ("Whole gain", "freshper", BASELINE),
    ("More updates", "epochs", BASELINE),
    ("All the rest", "freshper", "epochs"),
    ("A1. Priority", "batch_per", "epochs"),
    ("A2. Old data", NO_DECAY, "batch_per"),
    ("A3. Decay", "freshper", NO_DECAY),
    ("A2 + A3. Old data with decay", "freshper", "batch_per"),
    ("B1. Old data", "uniform", "epochs"),
    ("B2. Decay", "recency", "uniform"),
    ("B3. Priority", "freshper", "recency"),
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


def comparison_table(pairs: Sequence[Pair], equal: str) -> Table:
    found = differences(pairs, equal)
    rows = [[one.setting, one.metric, *_cells(one)] for one in found]
    usable = [pair for pair in pairs if not pair.obstacle]
    names = [
        " or ".join(dict.fromkeys(arm.full_name for arm in side))
        for side in ([pair.arm for pair in usable], [pair.other for pair in usable])
    ]
    notes = [REHEARSAL] if pairs[0].setting.is_rehearsal else []
    notes += warning_notes((pair.setting, arm) for pair in usable for arm in (pair.arm, pair.other))
    notes += [INTERVALS, EFFORTS[equal].caption, *_early_readings(usable, equal)]
    if len(found) > len(usable) + 1 or len({one.seeds for one in found}) > 1:
        notes.append(FEWER_SETTINGS)
    notes += [f"{pair.setting.full_title} is left out: {pair.obstacle}." for pair in pairs if pair.obstacle]
    section = Section(
        f"{usable[0].setting.spec.eval_split.title()} split", f"at equal {equal.replace('_', ' ')}", rows
    )
    return Table(" − ".join(names), ("Setting", "Metric", *COLUMNS), [section], [*filter(None, notes)], [])


def _early_readings(pairs: Sequence[Pair], equal: str) -> Iterator[str]:
    budgets = {
        pair.setting.full_title: pair.budget(equal)
        for pair in pairs
        if pair.budget(equal) < common_budget([pair.arm, pair.other], EFFORTS[equal])
    }
    if budgets:
        places = "; ".join(f"{budget:,.0f} on {title}" for title, budget in budgets.items())
        yield (
            "As in the leaderboard, the budget is the least that any run of the setting spent, so both arms "
            f"are read before their end: at {places}."
        )


def decomposition_table(settings: Sequence[Setting]) -> Table | None:
    """Over each set of settings that has some step, and then in each setting."""
    steps = [own for setting in settings if "Whole gain" in (own := _steps(setting)) and len(own) > 1]
    places = [[place for place, own in enumerate(steps) if part in own] for part, _, _ in STEPS]
    sets = sets_of_settings([own["Whole gain"].setting for own in steps], places)
    sections = []
    records: list[dict[str, object]] = []
    for group in [*sets, *([place] for place in range(len(steps)))]:
        rows, titles = [], "; ".join(steps[place]["Whole gain"].setting.full_title for place in group)
        for part in (part for part, _, _ in STEPS if all(part in steps[place] for place in group)):
            pairs = [steps[place][part] for place in group]
            found = difference(pairs, "episodes")
            arms = f"{_names([pair.arm for pair in pairs])} − {_names([pair.other for pair in pairs])}"
            rows.append([f"{part}: {arms}", *_cells(found)])
            ends = {name: rounded(getattr(found, name)) for name in ("mean", "low", "high")}
            records.append({"settings": titles, "part": part} | found._asdict() | ends)
            del records[-1]["setting"]
        details = f"{pairs[0].setting.spec.eval_split} {found.metric}" + f" on {titles}" * (len(group) > 1)
        sections.append(Section(found.setting, details, rows))
    caption = "Where FreshPER's gain comes from"
    return Table(caption, ("Part", *COLUMNS), sections, [*_notes(steps)], records) if sections else None


def _steps(setting: Setting) -> dict[str, Pair]:
    if not (freshper := setting.main_arm("freshper")):
        return {}
    arms = {method: setting.counterpart(freshper, method) for step in STEPS for method in step[1:]}
    undecayed = [a for a in setting.arms_of("freshper") if a.tau == math.inf and a.swept == freshper.swept]
    arms[NO_DECAY] = next((arm for arm in undecayed if arm.curves), setting.counterpart(freshper, "per"))
    arms["freshper"] = freshper
    found = ((part, arms[ours], arms[theirs]) for part, ours, theirs in STEPS)
    pairs = {part: Pair(setting, ours, theirs) for part, ours, theirs in found if ours and theirs}
    return {part: pair for part, pair in pairs.items() if not pair.obstacle}


def _names(arms: Sequence[Arm]) -> str:
    return " or ".join(dict.fromkeys(arm.name + " (τ=∞)" * (arm.tau == math.inf) for arm in arms))


def _cells(found: Difference) -> list[str]:
    ends = [number(end, 3, "+") for end in (found.low, found.high) if end is not None]
    return [str(found.seeds), number(found.mean, 3, "+"), " to ".join(ends) or ABSENT]


def _notes(steps: Sequence[dict[str, Pair]]) -> Iterator[str]:
    pairs = [pair for own in steps for pair in own.values()]
    arms = [arm for pair in pairs for arm in (pair.arm, pair.other)]
    yield f"Arms are compared at equal episodes. {INTERVALS}"
    yield from _early_readings(pairs, "episodes")
    yield from (text for part, text in CONFOUNDS.items() if any(part in own for own in steps))
    if any(arm.method == "per" for arm in arms):
        yield (
            "PER stands in for FreshPER without decay. By default it also has importance weights, so a row "
            "with PER mixes their effect with that of its part."
        )
    if pairs[0].setting.is_tuned:
        yield "Each arm was tuned by itself, so a row also holds the difference between two tuned choices."
    elif any(pair.arm.changes != pair.other.changes for pair in pairs):
        yield "The study gave some of these arms values of their own, whose effect is in their rows too."
