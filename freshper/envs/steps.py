"""What an environment hands to the trainer, and the checks that it is usable."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

from PIL.Image import Image

from freshper import checks

RESERVED_MEASURES = re.compile(
    r"success|score|episodes|problems|valid|cut_replies|cut_episodes|(pass|avg)@\d+"
)


@dataclass(frozen=True)
class Observation:
    text: str
    images: tuple[Image, ...] = ()
    system: str = ""
    """The system message of an episode's first observation. Without one, the chat template's own stands."""
    history: tuple[tuple[str, str], ...] = ()
    """Exchanges of user and assistant that come before an episode's first text. They are not trained on."""


@dataclass(frozen=True)
class Step:
    observation: Observation
    reward: float
    terminated: bool = False
    truncated: bool = False
    success: bool = False
    valid: bool = True
    measures: Mapping[str, float] = field(default_factory=dict)
    """Further figures to report. Those of an episode's last step count."""


# Each check takes the name of the method that returned the value, and gives the value back in plain types.


def check_observation(value: object, method: str, what: str = "the result") -> Observation:
    if not isinstance(value, Observation):
        checks.refuse(value, f"{method}: {what}", "an Observation, as in Observation('text')")
    images = checks.items(value.images, f"{method}: the observation's images")
    for image in images:
        if not (isinstance(image, Image) and image.width and image.height):
            checks.refuse(image, f"{method}: an image", "a Pillow image that is not empty")
    history = []
    for exchange in checks.items(value.history, f"{method}: the history"):
        user, reply = checks.items(exchange, f"{method}: an exchange of the history", count=2)
        history.append(
            (checks.text(user, f"{method}: a past message"), checks.text(reply, f"{method}: a past reply"))
        )
    text = checks.text(value.text, f"{method}: the observation's text")
    system = checks.text(value.system, f"{method}: the system message")
    return Observation(text, tuple(images), system, tuple(history))


def check_step(value: object, method: str) -> Step:
    if not isinstance(value, Step):
        example = "Step(Observation('text'), reward, terminated=True)"
        checks.refuse(value, f"{method}: the result", f"a Step, as in {example}")
    return Step(
        check_observation(value.observation, method, "the step's observation"),
        checks.reward(value.reward, f"{method}: the reward"),
        checks.flag(value.terminated, f"{method}: terminated"),
        checks.flag(value.truncated, f"{method}: truncated"),
        checks.flag(value.success, f"{method}: success"),
        checks.flag(value.valid, f"{method}: valid"),
        _check_measures(value.measures, method),
    )


def _check_measures(value: object, method: str) -> dict[str, float]:
    if not isinstance(value, Mapping):
        checks.refuse(value, f"{method}: measures", "a mapping of names to numbers")
    for name, figure in value.items():
        what = f"{method}: a measure's name"
        if RESERVED_MEASURES.fullmatch(checks.text(name, what)):
            checks.refuse(name, what, f"another, since freshper itself reports eval_{name}")
        if not checks.is_number(figure):
            wanted = "a finite number. Leave it out where it has no value"
            checks.refuse(figure, f"{method}: the measure '{name}'", wanted)
    return {name: float(figure) for name, figure in value.items()}


def check_steps(value: object, method: str) -> list[Step]:
    return [check_step(step, method) for step in checks.items(value, f"{method}: the result")]


def check_reply(value: object, method: str) -> str | None:
    return None if value is None else checks.text(value, f"{method}: the result")


def check_count(value: object, method: str) -> int | None:
    if value is None:
        return None
    if not isinstance(value, Integral) or int(value) < 0:
        checks.refuse(value, f"{method}: the result", "a whole number or None")
    return int(value)


def check_fingerprints(value: object, method: str) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        checks.refuse(value, f"{method}: the result", "a mapping of names to fingerprints, or {}")
    for name, fingerprint in value.items():
        checks.text(name, f"{method}: a fingerprint's name")
        if not (isinstance(fingerprint, int | float) and checks.is_number(fingerprint)):
            checks.text(fingerprint, f"{method}: the fingerprint '{name}'")
    return dict(value)
