"""What the methods that are built on GRPO's groups share."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from freshper.methods.base import Method
from freshper.objectives.returns import NO_SPREAD
from freshper.trajectory import Trajectory


class Grouped(Method):
    """A method that compares the episodes of a problem with each other."""

    # The settings' advantage clip of 0.2 would make nearly all advantages equal in size.
    defaults = {"backbone": "grpo", "group_size": 8, "advantage_clip": 20}

    def setup(self) -> None:
        self.random = np.random.default_rng(self.run.seed)

    @property
    def groups_in_batch(self) -> int:
        return self.run.batch_size // self.run.group_size

    def replayed_groups(self, share: float) -> int:
        """That share of a batch's groups, leaving at least one of each kind."""
        if self.groups_in_batch < 2:
            raise ValueError(
                f"batch_size: {type(self).__name__} needs room for a new and a replayed group. "
                f"Raise it to {2 * self.run.group_size} or more, or lower group_size."
            )
        return min(max(1, round(share * self.groups_in_batch)), self.groups_in_batch - 1)

    def check(self) -> None:
        if self.run.group_size < 2:
            raise ValueError(
                f"group_size: {type(self).__name__} compares the episodes of a group. Set it to 2 or more."
            )


def margins(group: Sequence[Trajectory]) -> list[float]:
    """Each reward less the group's mean. Unlike an advantage, it is 0 whatever the KL term and whitening."""
    mean = fmean(episode.reward for episode in group)
    return [margin if abs(margin := episode.reward - mean) > NO_SPREAD else 0.0 for episode in group]


def is_mixed(group: Sequence[Trajectory]) -> bool:
    """Whether its rewards differ."""
    return any(margins(group))
