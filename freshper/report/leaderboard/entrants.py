"""Which arms are set against each other, under what names: all of a study's, or those that a user types."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from freshper.errors import UserError, choose, unknown
from freshper.report.arm import Arm
from freshper.report.methods import distinct_styles
from freshper.report.study import Setting, methods_of
from freshper.report.values import with_values
from freshper.swept import short_key


class Entrant(NamedTuple):
    name: str  # the same in every setting, though its τ or tuned values may not be
    local_name: str  # says which of its method's arms it is in this setting
    arm: Arm


class Lineup(NamedTuple):
    setting: Setting
    entrants: list[Entrant]  # those with a finished run


def every_arm(settings: Sequence[Setting]) -> list[Lineup]:
    return [Lineup(s, [_entrant(s, arm) for arm in s.arms if arm.curves]) for s in settings]


def main_arms(settings: Sequence[Setting]) -> list[Lineup]:
    return [Lineup(s, [Entrant(a.name, a.name, a) for a in s.main_arms() if a.curves]) for s in settings]


def _entrant(setting: Setting, arm: Arm) -> Entrant:
    siblings = [other for other in setting.arms_of(arm.method) if not other.is_second_search]
    if arm.is_second_search or len(siblings) == 1:
        name = with_values(arm.name, arm.changes if arm.is_second_search else {})
        return Entrant(name, name, arm)
    tau = {"τ": arm.tau_text} if len({other.tau for other in siblings}) > 1 else {}
    local_name = with_values(arm.name, tau | arm.changes)
    return Entrant(arm.name if arm is setting.main_arm(arm.method) else local_name, local_name, arm)


def chosen_arms(settings: Sequence[Setting], choices: Sequence[str]) -> dict[str, list[Arm | None]]:
    """By the name to show, in order: the arm in each setting. A choice is `ARM` or `ARM as NAME`."""
    found: dict[str, list[Arm | None]] = {}
    for choice in choices:
        typed, *named = re.split(r"\s+as\s+", choice.strip(), maxsplit=1)
        arms = find_arm(settings, typed)
        name = " ".join(named[0].split()) if named else name_of(typed, arms)
        for other, others in found.items():
            if name == other or others == arms:
                raise UserError(
                    f"'{choice}' repeats {other}. Choose each arm once, and give each a name of its own, "
                    "as in 'freshper as Ours'."
                )
        found[name] = arms
    return found


def renamed(settings: Sequence[Setting], chosen: dict[str, list[Arm | None]]) -> list[Lineup]:
    """Each chosen arm gets its name and, if it shares its method with another, a colour of its own."""
    looks = [next(filter(None, arms)).style._replace(title=name) for name, arms in chosen.items()]
    styles = distinct_styles({f"{place:04}": look for place, look in enumerate(looks)}).values()
    lineups = []
    for place, setting in enumerate(settings):
        arms = [(arms[place], style) for arms, style in zip(chosen.values(), styles, strict=True)]
        entrants = [Entrant(style.title, style.title, replace(a, style=style)) for a, style in arms if a]
        lineups.append(Lineup(setting, entrants))
    return lineups


def name_of(typed: str, arms: Sequence[Arm | None]) -> str:
    return with_values(next(filter(None, arms)).name, _split(typed)[1])


def find_arm(settings: Sequence[Setting], typed: str) -> list[Arm | None]:
    """In each setting, the finished arm that `freshper` or `freshper tau=10 alpha=0.3` means, if it has one.

    The keys left out take the values of the method's main arm, or the nearest that there are.
    """
    name, wanted = _split(typed)
    titles = {arm.name.lower(): arm.method for setting in settings for arm in setting.arms}
    methods = methods_of(settings)
    method = name if name in methods else titles.get(name.lower()) or choose("arm", name, methods)
    found = [_best_match(setting, method, wanted) for setting in settings]
    if not any(found):
        known = {arm.identifier for setting in settings for arm in setting.arms_of(method)}
        raise UserError(unknown("arm", typed, known))
    if not any(arm.curves for arm in found if arm):
        raise UserError(f"the arm '{typed}' has no finished run yet. See `freshper status`.")
    return [arm if arm and arm.curves else None for arm in found]


def _split(typed: str) -> tuple[str, dict[str, str]]:
    """The column `arm` of the CSV files, or a name as the tables print it: `FreshPER (τ=10, alpha=0.3)`."""
    plain = re.sub(r"\((.*=.*)\)$", r" \1", typed.strip())
    name, *parts = re.split(r"[\s,]+([\w.]+)\s*=\s*", plain)
    keys = ["τ" if key == "tau" else key for key in parts[::2]]
    return name, dict(zip(keys, parts[1::2], strict=True))


def _best_match(setting: Setting, method: str, wanted: dict[str, str]) -> Arm | None:
    def matches(arm: Arm) -> bool:
        own = {short_key(key): value for key, value in arm.swept.items()} | {"τ": str(arm.tau)}
        return all(key in own and _plain(own[key]) == _plain(value) for key, value in wanted.items())

    if not (arms := [arm for arm in setting.arms_of(method) if matches(arm)]):
        return None
    return replace(setting, arms=arms).main_arm(method)


def _plain(value: str) -> float | str:
    """So that 3, 3.0 and 3e0 are one value."""
    try:
        return float(value.replace("∞", "inf"))
    except ValueError:
        return value.lower()
