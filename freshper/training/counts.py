"""A run's totals so far."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from freshper.config.spec import RunSpec
from freshper.runs.folder import MetricsRow
from freshper.trajectory import Trajectory, sampled_tokens


@dataclass
class Counts:
    iteration: int = 0
    episodes: int = 0
    updates: int = 0
    tokens: int = 0  # sampled for training
    trained: dict[str, int] = field(default_factory=lambda: {"episodes": 0, "tokens": 0})
    """What the updates were given. Empty in a run begun under format 1, which did not count it."""
    extras: dict[str, int] = field(default_factory=lambda: {"tokens_scored": 0, "episodes_replayed": 0})
    """Empty in a run begun by a release that did not count them."""
    problems: int = 0  # taken from the stream

    def played(self, episodes: Sequence[Trajectory]) -> None:
        self.episodes += len(episodes)
        self.tokens += sampled_tokens(episodes)

    def updated(self, episodes: Sequence[Trajectory]) -> None:
        self.updates += 1
        if self.trained:
            self.trained["episodes"] += len(episodes)
            self.trained["tokens"] += sampled_tokens(episodes)

    def scored(self, episodes: Sequence[Trajectory]) -> None:
        if self.extras:
            self.extras["tokens_scored"] += sampled_tokens(episodes)

    def replayed(self, episodes: Sequence[Trajectory]) -> None:
        if self.extras:
            self.extras["episodes_replayed"] += len(episodes)

    def now(self, spec: RunSpec) -> int:
        """The clock that ages are measured on."""
        return self.updates if spec.age_unit == "updates" else self.iteration

    def row(self) -> MetricsRow:
        totals = {name: getattr(self, name) for name in ("iteration", "episodes", "updates", "tokens")}
        return totals | {f"{name}_trained": total for name, total in self.trained.items()} | self.extras
