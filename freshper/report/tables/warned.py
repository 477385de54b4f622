"""What the runs behind a table warned of."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from freshper.report.arm import Arm
from freshper.report.numbers import counted
from freshper.report.study import Setting

_MOST_ARMS, _MOST_NOTES = 4, 12  # that are spelled out


def study_warnings(settings: Sequence[Setting]) -> list[str]:
    return warning_notes((setting, arm) for setting in settings for arm in setting.arms)


def warning_notes(arms: Iterable[tuple[Setting, Arm]]) -> list[str]:
    """One for each distinct warning, with the runs that gave it. The commonest come first."""
    runs: dict[str, list[str]] = defaultdict(list)
    for setting, arm in arms:
        for message in arm.warnings:
            runs[message].append(f"{arm.full_name} on {setting.full_title}")
    notes = []
    for message in sorted(runs, key=lambda message: -len(runs[message])):
        names = [*dict.fromkeys(runs[message])]
        if len(names) > _MOST_ARMS:
            names[_MOST_ARMS:] = [f"and {counted(len(names) - _MOST_ARMS, 'more arm')}"]
        notes.append(f"Warning from {counted(len(runs[message]), 'run')} ({'; '.join(names)}): {message}")
    if len(notes) > _MOST_NOTES:
        notes[_MOST_NOTES:] = [f"runs.csv has {counted(len(notes) - _MOST_NOTES, 'more warning')}."]
    return notes
