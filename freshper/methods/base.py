"""What a method is, and what it may ask of the trainer."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Protocol

from freshper.objectives import AdvantageEstimator, Loss
from freshper.plugins import Part
from freshper.trajectory import PolicyOutput, Restart, Trajectory, Turn


class Trainer(Protocol):
    """What a method may ask of the trainer, which takes care of ranks, engines, counting and timing.

    The implementation is `freshper.training.trainer.Trainer`. This protocol spares a method importing torch.
    """

    @property
    def iteration(self) -> int:
        """The present iteration, from 1 to `run.iterations`."""

    @property
    def updates(self) -> int:
        """The number of updates so far, and so the `version` of an episode played without lag."""

    @property
    def step(self) -> int:
        """The clock that ages are measured on: `updates` or `iteration`, as the key `age_unit` says."""

    @property
    def loss(self) -> Loss:
        """The run's loss, for a method that wraps it."""

    def next_problems(self, count: int) -> list[int]:
        """Take the next problems of the run's stream, which is the same for every method of a seed."""

    def collect(
        self,
        problems: Sequence[int | Restart] | None = None,
        group_size: int | None = None,
        *,
        advantages: bool = True,
    ) -> list[Trajectory]:
        """Play each problem `group_size` times with the present weights or, under `lag`, older ones.

        By default that is one batch of the stream's next problems. The episodes come back group by group,
        with their advantages unless you ask for none. A `Restart` in place of a problem continues from
        stored turns.

        Under `env_retries`, lost episodes are missing, and so is one that they leave alone in its group.
        """

    def decode(self, episode: Trajectory) -> list[Turn]:
        """Return all of the episode's turns as text, the given ones included."""

    def compute_advantages(self, episodes: Iterable[Trajectory]) -> list[Trajectory]:
        """Return copies with advantages from the run's estimator, which compares those of one `group`."""

    def score(self, episodes: Iterable[Trajectory]) -> list[PolicyOutput]:
        """Return the present policy's log-probs and entropy for each episode. Nothing is learnt."""

    def update(
        self,
        episodes: Iterable[Trajectory],
        weights: Iterable[float] | None = None,
        *,
        denominator: float | None = None,
        loss: Loss | None = None,
        more_minibatches: bool = False,
    ) -> list[PolicyOutput]:
        """Take one optimizer step, and return the outputs from before it. With no episodes, take none.

        Each episode's token losses are multiplied by its weight. Their sum is divided by `denominator`,
        or else by the number of sampled tokens. `loss` replaces the run's own for this update.
        With `more_minibatches`, the fresh episodes that it leaves out stay fresh for the next update, where
        they would otherwise count as replays.
        """

    def reset(self, share: float) -> None:
        """Move each trained weight this share of the way back to its start. Adam's moments are kept."""


class Method(Part, ABC):
    """One paper's algorithm. Name a subclass as `module:Class` wherever a method is named.

    >>> class Twice(Method):
    ...     def iterate(self, trainer):
    ...         fresh = trainer.collect()
    ...         trainer.update(fresh)
    ...         trainer.update(fresh)
    """

    title: ClassVar[str | None] = None
    """The method's name in tables and figures. By default it is that of the class."""
    colour: ClassVar[str | None] = None
    """The method's colour in figures, as "#rrggbb". By default the report picks a free one."""
    marker: ClassVar[str | None] = None
    """The method's matplotlib marker, which tells curves apart in greyscale."""
    defaults: ClassVar[Mapping[str, Any]] = {}
    """Values of other keys, such as `loss`. They replace the setting's, and a user's replace them."""
    needs_proximal: ClassVar[bool] = False
    """Set it if a loss that the method passes to `update` reads `proximal_logprobs`."""
    needs_success: ClassVar[bool] = False
    """Set it if the method reads `episode.success`, so that a task without the notion is refused."""
    chooses_problems: ClassVar[bool] = False
    """Set it unless each iteration collects exactly one batch of the stream. It rules out playing ahead."""
    resets_weights: ClassVar[bool] = False
    """Set it if the method calls `reset`. Each rank then keeps the start weights in its host's memory."""

    estimator: AdvantageEstimator
    """The run's advantage estimator."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name in {"title", "colour", "marker"} - vars(cls).keys():
            setattr(cls, name, None)  # or a subclass would pass for its parent in a figure

    @abstractmethod
    def iterate(self, trainer: Trainer) -> None:
        """Run one iteration: collect, update, and store or replay as the method sees fit."""
