"""What an environment hands to the trainer."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from PIL.Image import Image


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
