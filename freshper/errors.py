"""Errors that the user can cure. The command line prints them without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(ValueError):
    """Its message names the place, the cause and the cure."""


def unknown(kind: str, name: object, valid: Iterable[str]) -> str:
    """Say that `name` is no valid `kind`, and offer the nearest one."""
    names = sorted(valid)
    nearest = get_close_matches(str(name).lower(), names, n=1, cutoff=0.0)
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    listing = f" Choose from: {', '.join(names)}." if 0 < len(names) <= 16 else ""
    return f"unknown {kind} '{name}'.{hint}{listing}"


def choose(kind: str, typed: object, valid: Iterable[str]) -> str:
    """The valid name that `typed` spells, whatever its case, hyphens and spaces."""

    def letters(name: object) -> str:
        return "".join(filter(str.isalnum, str(name).lower()))

    names = list(valid)
    for name in names:
        if letters(name) == letters(typed):
            return name
    raise UserError(unknown(kind, typed, names))
