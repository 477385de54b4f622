"""A method is a few values of the run spec. The one training loop does the rest."""

from dataclasses import dataclass
from typing import Literal

Reuse = Literal["none", "batch", "buffer"]
Priority = Literal["reward", "advantage", "constant"]


@dataclass(frozen=True)
class Method:
    reuse: Reuse
    decays: bool = False
    priority: Priority = "reward"
    importance_weights: bool = False


METHODS = {
    "on_policy": Method("none"),
    "per": Method("buffer", importance_weights=True),
    "freshper": Method("buffer", decays=True),
    "freshper_is": Method("buffer", decays=True, importance_weights=True),
    "epochs": Method("batch"),
    "uniform": Method("buffer", priority="constant"),
    "recency": Method("buffer", decays=True, priority="constant"),
}
