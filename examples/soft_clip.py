"""A loss: each token's gradient fades as its ratio leaves 1, instead of being cut off.

freshper train --env frozenlake --out runs/soft loss=soft_clip:SoftClip width=0.3
"""

from pydantic import PositiveFloat
from torch import Tensor

from freshper.objectives import Loss, TokenBatch


class SoftClip(Loss):
    """The importance-weighted policy gradient, under a bell curve in the log-ratio."""

    class Keys(Loss.Keys):
        width: PositiveFloat = 0.5
        """The log-ratio at which a token keeps 1/e of its gradient."""

    def per_token(self, tokens: TokenBatch) -> tuple[Tensor, dict[str, Tensor]]:
        log_ratio = (tokens.logprobs - tokens.behaviour_logprobs).detach()
        trust = (-((log_ratio / self.keys.width) ** 2)).exp()
        return -trust * tokens.ratio * tokens.advantages, {"trust": trust}
