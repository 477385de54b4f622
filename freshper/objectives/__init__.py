"""Advantage estimators and losses. A run names one of each, in its keys `backbone` and `loss`."""

from freshper.objectives.advantages import GAE, GRPO, AdvantageEstimator, ReinforcePlusPlus
from freshper.objectives.losses import Clip, Loss, Reinforce, TokenBatch

__all__ = [
    "GAE",
    "GRPO",
    "AdvantageEstimator",
    "Clip",
    "Loss",
    "Reinforce",
    "ReinforcePlusPlus",
    "TokenBatch",
]
