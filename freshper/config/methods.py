"""A method is a few values of the run spec. The one training loop does the rest."""

from dataclasses import dataclass
from typing import Literal

Reuse = Literal["none", "batch", "buffer", "queue", "window"]
Priority = Literal["reward", "advantage", "td", "constant"]
Coefficients = Literal["adaptive", "fixed", "naive"]

KEYS_READ: dict[Reuse, set[str]] = {
    "none": set(),
    "batch": {"replay_updates"},
    "buffer": {
        *("replay_updates", "capacity", "whiten_replay", "alpha", "final_alpha", "beta", "epsilon"),
        *("priority", "td_steps", "importance_weights"),
    },
    "queue": {"replay_ratio", "capacity", "positive_bias", "whiten_replay"},
    "window": {"window", "coefficients", "divergence_bound"},
}
"""The keys that only some kinds of reuse read."""


@dataclass(frozen=True)
class Method:
    reuse: Reuse
    decays: bool = False
    """With the spec's τ."""
    measures_tau: bool = False
    priority: Priority = "reward"
    importance_weights: bool = False
    fresh_update: bool = True
    clipped: bool = True
    """Otherwise the loss is plain REINFORCE, on returns that are not whitened."""

    @property
    def has_decay(self) -> bool:
        return self.decays or self.measures_tau


METHODS = {
    "on_policy": Method("none"),
    "per": Method("buffer", importance_weights=True),
    "freshper": Method("buffer", decays=True),
    "freshper_is": Method("buffer", decays=True, importance_weights=True),
    "epochs": Method("batch"),
    "uniform": Method("buffer", priority="constant"),
    "recency": Method("buffer", decays=True, priority="constant"),
    "fifo": Method("queue", fresh_update=False),
    "rtpg": Method("window", fresh_update=False, clipped=False),
    "freshper_auto": Method("buffer", measures_tau=True),
}
