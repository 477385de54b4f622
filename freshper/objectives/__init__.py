"""Advantage estimators and losses. A run names one of each, in its keys `backbone` and `loss`."""

from freshper.objectives.advantages import GAE, GRPO, AdvantageEstimator, ReinforcePlusPlus
from freshper.objectives.losses import Loss, Reinforce, TokenBatch
from freshper.objectives.off_policy import CISPO, GSPO, TOPR, Clip, Decoupled, Masked

__all__ = [
    "CISPO",
    "GAE",
    "GRPO",
    "GSPO",
    "TOPR",
    "AdvantageEstimator",
    "Clip",
    "Decoupled",
    "Loss",
    "Masked",
    "Reinforce",
    "ReinforcePlusPlus",
    "TokenBatch",
]
