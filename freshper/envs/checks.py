"""The one check of what a user's code hands back, made before any of it can reach an update."""

import math
import re
import reprlib
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral
from typing import Any, NoReturn, TypeVar

from PIL.Image import Image

from freshper.envs.steps import Observation, Step
from freshper.errors import UserError

MAX_REWARD = 1e15  # The squares of a batch's rewards must add up in float32.
MAX_MEASURE = 1e300
OUR_MEASURES = re.compile(r"success|score|episodes|problems|valid|cut_replies|cut_episodes|(pass|avg)@\d+")
_SURROGATE = re.compile("[\ud800-\udfff]")

T = TypeVar("T")


class Unfit(ValueError):
    """Says what is wrong with a value. `checked` adds whose it is."""


def checked(who: str, value: object, check: Callable[[Any], T]) -> T:
    """The value in its plain form, or an error that names `who` returned it."""
    try:
        return check(value)
    except Unfit as fault:
        raise UserError(f"{who}: {fault}") from None


def refuse(what: str, value: object, wanted: str) -> NoReturn:
    raise Unfit(f"{what} is {reprlib.repr(value)}, but must be {wanted}.")


def is_number(value: Any, limit: float = MAX_MEASURE) -> bool:
    """Also one of NumPy, torch or `fractions`. Text is none, and nor is NaN."""
    try:
        return not isinstance(value, str | bytes) and math.fabs(value) <= limit
    except (TypeError, ValueError, OverflowError, RuntimeError):
        return False


def reward(value: Any, what: str = "the reward") -> float:
    if not is_number(value, MAX_REWARD):
        refuse(what, value, f"a finite number between -{MAX_REWARD:g} and {MAX_REWARD:g}")
    return float(value)


def flag(value: Any, what: str) -> bool:
    """A match or None will do. Text, a mapping or 0.5 would pass for True, and is more likely a slip."""
    try:
        if not value or (value == 1 if hasattr(value, "__float__") else not isinstance(value, str | Mapping)):
            return bool(value)
    except (ValueError, RuntimeError):  # an array of several
        pass
    refuse(what, value, "True or False")


def text(value: object, what: str = "the result") -> str:
    if not isinstance(value, str):
        refuse(what, value, "a string")
    if _SURROGATE.search(value):
        refuse(what, value, "text that UTF-8 can hold, with no lone surrogate")
    return value


def items(value: Any, what: str = "the result", count: int | None = None) -> list[Any]:
    if isinstance(value, str | bytes | Mapping | set) or not isinstance(value, Iterable):
        refuse(what, value, "a list")
    if getattr(value, "ndim", 1) == 0:
        refuse(what, value, "a list")
    found = list(value)
    if count not in (None, len(found)):
        refuse(what, found, f"a list of {count}, not of {len(found)}")
    return found


def observation(value: object, what: str = "the result") -> Observation:
    if not isinstance(value, Observation):
        refuse(what, value, "an Observation, as in Observation('text')")
    images = tuple(items(value.images, "the observation's images"))
    for image in images:
        if not (isinstance(image, Image) and image.width and image.height):
            refuse("an image", image, "a Pillow image that is not empty")
    exchanges = (items(pair, "an exchange of the history", 2) for pair in items(value.history, "the history"))
    return Observation(
        text(value.text, "the observation's text"),
        images,
        text(value.system, "the system message"),
        tuple((text(user, "a past message"), text(reply, "a past reply")) for user, reply in exchanges),
    )


def step(value: object) -> Step:
    if not isinstance(value, Step):
        refuse("the result", value, "a Step, as in Step(Observation('text'), reward, terminated=True)")
    return Step(
        observation(value.observation, "the step's observation"),
        reward(value.reward),
        flag(value.terminated, "terminated"),
        flag(value.truncated, "truncated"),
        flag(value.success, "success"),
        flag(value.valid, "valid"),
        _measures(value.measures),
    )


def _measures(value: object) -> dict[str, float]:
    if not isinstance(value, Mapping):
        refuse("measures", value, "a mapping of names to numbers")
    for name, figure in value.items():
        if OUR_MEASURES.fullmatch(text(name, "a measure's name")):
            refuse("a measure's name", name, f"another, since freshper itself reports eval_{name}")
        if not is_number(figure):
            refuse(f"the measure '{name}'", figure, "a finite number. Leave it out where it has no value")
    return {name: float(figure) for name, figure in value.items()}


def reply(value: object) -> str | None:
    return None if value is None else text(value)


def count(value: object) -> int | None:
    if not (value is None or (isinstance(value, Integral) and int(value) >= 0)):
        refuse("the result", value, "a whole number or None")
    return None if value is None else int(value)


def fingerprints(value: object) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        refuse("the result", value, "a mapping of names to fingerprints, or {}")
    for name, fingerprint in value.items():
        if not (isinstance(fingerprint, int | float) and is_number(fingerprint)):
            text(fingerprint, f"the fingerprint '{name}'")
    return {text(name, "a fingerprint's name"): fingerprint for name, fingerprint in value.items()}
