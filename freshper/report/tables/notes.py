"""The notes and headings that several tables, or a table and a figure, have in common."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from freshper.analysis import summaries
from freshper.analysis.differences import Prediction
from freshper.analysis.measures import gain_over_baseline
from freshper.analysis.statistics import SEEDS_FOR_INTERVAL, estimate
from freshper.analysis.study import EARLIER, LAST, Arm, LoadedStudy, Setting, measure_column
from freshper.report.tables.cells import counted, listed, span
from freshper.results.looks import ON_POLICY

REHEARSAL = "Rehearsal with no verdict: these runs test the workflow, not the methods."
INTERVALS = f"± gives the Student-t 95% interval over seeds, from {SEEDS_FOR_INTERVAL} seeds up."
NO_INTERVALS = f"Below {SEEDS_FOR_INTERVAL} seeds there are no intervals: any difference may be noise."
CUT_SHORT_CAPTION = "Replies and episodes cut short"
MUCH_CUT_SHORT = 0.1
UNEQUAL = 0.05  # a smaller gap in episodes is the last batch's overshoot
MOST_ARMS, MOST_WARNINGS = 4, 12  # that are spelled out


def baseline_name(study: LoadedStudy) -> str:
    """Return the baseline's title as it reads inside a sentence."""
    return "on-policy" if study.baseline == ON_POLICY else study.title_of(study.baseline)


def problems(setting: Setting) -> str:
    earlier, last = setting.fewest("problems", EARLIER), setting.fewest("problems", LAST)
    if last is None:
        return ""
    if earlier in (None, last):
        return counted(last, "distinct problem")
    return f"{last:,} distinct problems at the last evaluation and {earlier:,} before"


def tau_unit(setting: Setting) -> str:
    return f"τ in {setting.age_unit}" if setting.age_unit else ""


def set_title(setting: Setting, test_set: str) -> str:
    return f"test set {test_set}" if test_set else f"{setting.run['eval_split']} split"


def success_name(setting: Setting) -> str:
    return f"avg@{setting.eval_samples}" if setting.eval_samples > 1 else "success"


def _temperatures(setting: Setting) -> list[float]:
    return list({arm.eval_temperature for arm in setting.arms if arm.eval_temperature is not None})


def temperature(setting: Setting) -> str:
    temperatures = _temperatures(setting)
    if len(temperatures) != 1:
        return "each arm's training temperature"
    return f"temperature {temperatures[0]:g}" if temperatures[0] else "greedy"


def mixed_temperatures(settings: Iterable[Setting]) -> list[str]:
    titles = listed(setting.full_title for setting in settings if len(_temperatures(setting)) > 1)
    if not titles:
        return []
    return [
        f"On {titles}, each arm is evaluated at its own training temperature, and Δ needs the baseline at "
        "the same one. Set eval_temperature to compare them all."
    ]


def timeouts(arms: Sequence[Arm], test_set: str = "") -> list[str]:
    """Return a note if grading timed out in the last evaluation, in digits that show even one time-out."""
    column = measure_column(test_set, summaries.TIMEOUTS)
    means = {arm: estimate(arm.values(column)[:, -1]).mean for arm in arms}
    if not any(mean > 0 for mean in means.values()):
        return []
    place = arms[0].setting.full_title + (f", test set {test_set}" if test_set else "")
    counts = ", ".join(f"{arm.full_title} {mean:.2g}" for arm, mean in means.items() if mean >= 0)
    return [f"Final grading timeouts per episode on {place}: {counts}."]


def cut_short(settings: Iterable[Setting]) -> list[str]:
    """Return a note if some arm of these settings had many replies or episodes cut short."""
    largest = {setting: summaries.cut_short(setting).max(numeric_only=True).round(8) for setting in settings}
    places = []
    for name in summaries.CUT_SHORT:
        ends = [f"start_{name}", f"final_{name}"]
        titles = listed(one.full_title for one in largest if largest[one][ends].max() >= MUCH_CUT_SHORT)
        if titles:
            places.append(f"{name.removeprefix('cut_')} on {titles}")
    if not places:
        return []
    return [
        f"Some arm had {MUCH_CUT_SHORT:.0%} or more cut short, at the start or the end: {'; '.join(places)}. "
        f"See the table '{CUT_SHORT_CAPTION}'."
    ]


def unequal_episodes(study: LoadedStudy) -> list[str]:
    """Return a note if the same iterations held other amounts of play for some arms."""
    places = []
    for setting in study.settings:
        played = {arm: arm.values("episodes")[:, -1].mean() for arm in setting.finished_arms}
        played_by_baseline = [count for arm, count in played.items() if arm.is_baseline]
        unit = next(filter(None, [*played_by_baseline, *played.values()]), 0)
        others = [arm for arm in played if unit and abs(played[arm] / unit - 1) > UNEQUAL]
        if others:
            ratios = ", ".join(f"{arm.full_title} {played[arm] / unit:.3g}×" for arm in others)
            places.append(f"on {setting.full_title}, against {unit:,.0f} episodes, {ratios}")
    return [f"The arms played unequal numbers of episodes: {'; '.join(places)}."] if places else []


def accepted_changes(study: LoadedStudy) -> list[str]:
    accepted = study.results.runs.accepted_changes.dropna()
    if accepted.empty:
        return []
    reasons = list(dict.fromkeys("\n".join(accepted).splitlines()))
    return [
        f"{counted(len(accepted), 'run')} went on after a change to the code, so these results may mix "
        f"versions of it. {'Reasons' if len(reasons) > 1 else 'Reason'} given: {'; '.join(reasons)}"
    ]


def warnings(arms: Iterable[Arm]) -> list[str]:
    """Return a note for each distinct warning, with the runs that gave it. The commonest come first."""
    runs = defaultdict(list)
    for arm in arms:
        for run in arm.runs:
            for message in (run["warnings"] or "").splitlines():
                runs[message].append(f"{arm.full_title} on {arm.setting.full_title}")
    notes = []
    for message in sorted(runs, key=lambda message: -len(runs[message])):
        names = list(dict.fromkeys(runs[message]))
        if len(names) > MOST_ARMS:
            names[MOST_ARMS:] = [f"and {counted(len(names) - MOST_ARMS, 'more arm')}"]
        notes.append(f"Warning from {counted(len(runs[message]), 'run')} ({'; '.join(names)}): {message}")
    if len(notes) > MOST_WARNINGS:
        notes[MOST_WARNINGS:] = [f"runs.csv has {counted(len(notes) - MOST_WARNINGS, 'more warning')}."]
    return notes


def two_studies(prediction: Prediction) -> list[str]:
    """Return how far two studies agree, and what each is. A few methods give counts, not a correlation."""
    signs, orders = prediction.agreement()
    agreement = f"The mean gain has the same sign for {sum(signs)} of {counted(len(signs), 'method')}"
    if orders:
        agreement += f", and the same order for {sum(orders)} of {counted(len(orders), 'pair')}"
    notes = [f"{agreement}."]
    for settings in (prediction.predictor, prediction.outcome):
        study = settings[0].study
        arms = [setting.main_arms[method] for setting in settings for method in prediction.gains.method]
        seeds = span(len(gain_over_baseline(arm)) for arm in arms)
        facts = [
            *(setting.run["model"] for setting in settings),
            "tuned" if study.is_tuned else "untuned",
            "a rehearsal" if study.is_rehearsal else "",
            "1 seed" if seeds == "1" else f"{seeds} seeds",
        ]
        notes.append(f"{study.name}: {listed((one.full_title for one in settings), '; ')} ({listed(facts)}).")
    return notes
