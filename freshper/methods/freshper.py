"""Prioritized replay, without and with decay by age (Ma et al., arXiv 2604.16918, Algorithm 1)."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from freshper.methods.base import Method, Trainer
from freshper.objectives import GAE
from freshper.replay import ReplayBuffer
from freshper.schema import AnyCase, Fraction, Tau, at_most
from freshper.trajectory import PolicyOutput, Trajectory


class Buffered(Method):
    """A method that draws whole batches from the newest `capacity` episodes."""

    class Keys(Method.Keys):
        capacity: Annotated[PositiveInt, at_most(10_000_000)] = 50_000
        """How many episodes are kept. At least batch_size."""
        whiten_replay: bool = False
        """Whiten the advantages again over each replayed batch."""

    keys: Keys

    @property
    def capacity(self) -> int:
        return self.keys.capacity

    def check(self) -> None:
        if self.capacity < self.run.batch_size:
            raise ValueError(
                f"capacity ({self.capacity}) is below batch_size ({self.run.batch_size}). "
                f"Raise capacity to {self.run.batch_size} or more."
            )

    def prepared(self, drawn: Sequence[Trajectory]) -> Sequence[Trajectory]:
        """A replayed batch as it is trained on."""
        return self.estimator.whiten(drawn) if self.keys.whiten_replay else drawn


class Prioritized(Buffered):
    """Algorithm 1. A subclass says what an episode's priority is, and how fast it decays."""

    class Keys(Buffered.Keys):
        replay_updates: Annotated[NonNegativeInt, at_most(1000)] = 2
        """K, the updates on replayed batches that follow the one on the fresh batch."""
        alpha: NonNegativeFloat = 0.6
        """An episode's chance is proportional to its priority to this power."""
        final_alpha: NonNegativeFloat | None = None
        """If given, α moves linearly to this value over the run."""
        epsilon: PositiveFloat = 1e-6
        """Added to every priority, so that no chance is 0."""
        importance_weights: bool = False
        """Weight each drawn episode by (N·P)^−β, over the batch's largest."""
        beta: Fraction = 0.4
        """β at the first iteration. It rises linearly to 1."""

    keys: Keys

    def setup(self) -> None:
        keys = self.keys
        self.buffer = ReplayBuffer[Trajectory](self.capacity, keys.alpha, None, keys.epsilon, self.run.seed)

    def iterate(self, trainer: Trainer) -> None:
        keys = self.keys
        alpha = (
            keys.alpha if keys.final_alpha is None else self._annealed(keys.alpha, keys.final_alpha, trainer)
        )
        self.buffer.refresh(trainer.step, self.time_constant(), alpha)

        fresh = trainer.collect()
        outputs = trainer.update(fresh)
        self.buffer.add(fresh, list(map(self.priority, fresh, outputs)), fresh[0].birth)
        for _ in range(keys.replay_updates):
            self.replay(trainer)

    def replay(self, trainer: Trainer) -> tuple[list[Trajectory], list[PolicyOutput]]:
        """One update on a batch drawn from the buffer. Returns the batch and its outputs."""
        beta = self._annealed(self.keys.beta, 1, trainer) if self.keys.importance_weights else 0
        draw = self.buffer.sample(self.run.batch_size, trainer.step, beta)
        outputs = trainer.update(
            self.prepared(draw.items), draw.weights if self.keys.importance_weights else None
        )
        self.buffer.update(draw.ids, list(map(self.priority, draw.items, outputs)))
        return draw.items, outputs

    @abstractmethod
    def priority(self, episode: Trajectory, output: PolicyOutput) -> float:
        """How much the episode is worth replaying, before its age counts: a finite number, 0 or more.

        It is asked for when the episode is stored, and again after each update on it.
        """

    def time_constant(self) -> float | None:
        """τ for this iteration, or None for no decay."""
        return None

    def ignored_keys(self) -> set[str]:
        return set() if self.keys.importance_weights else {"beta"}

    def _annealed(self, first: float, last: float, trainer: Trainer) -> float:
        return max(0.0, first + (last - first) * (trainer.iteration - 1) / max(1, self.run.iterations - 1))


class ByReward(Prioritized):
    """The paper's base priorities."""

    class Keys(Prioritized.Keys):
        priority: Annotated[Literal["reward", "advantage", "td", "constant"], AnyCase] = "reward"
        """The size of the episode's score, of its advantages or of its TD errors, or 1."""
        td_steps: PositiveInt = 1
        """Turns of reward in a TD error."""

    keys: Keys

    def priority(self, episode: Trajectory, output: PolicyOutput) -> float:
        match self.keys.priority:
            case "reward":
                return abs(episode.score)
            case "advantage":
                return float(np.abs(np.asarray(episode.advantages)).mean())
            case "td":
                assert isinstance(self.estimator, GAE)
                return float(np.abs(self.estimator.td_errors(episode, output, self.keys.td_steps)).mean())
            case "constant":
                return 1.0

    def check(self) -> None:
        super().check()
        if self.keys.priority == "td" and not isinstance(self.estimator, GAE):
            raise ValueError(
                "priority: td needs a critic, and this backbone has none. "
                "Set backbone=ppo, or priority=advantage."
            )

    def ignored_keys(self) -> set[str]:
        return super().ignored_keys() | (set() if self.keys.priority == "td" else {"td_steps"})


class PER(ByReward):
    """Prioritized replay with importance weights and no decay (Schaul et al., arXiv 1511.05952)."""

    title, colour, marker = "PER", "#E69F00", "s"

    class Keys(ByReward.Keys):
        importance_weights: bool = True
        """Weight each drawn episode by (N·P)^−β, over the batch's largest."""


class FreshPER(ByReward):
    """Prioritized replay whose priorities decay as exp(−age/τ).

    Overriding `priority` makes a whole method of your own:

    >>> class Uncertain(FreshPER):
    ...     def priority(self, episode, output):
    ...         return float(output.entropy.mean())
    """

    title, colour, marker = "FreshPER", "#0072B2", "D"

    class Keys(ByReward.Keys):
        tau: Tau
        """The decay's time constant in age_unit: above 0, or inf. Each setting has a default."""

    keys: Keys

    def time_constant(self) -> float:
        return self.keys.tau


class FreshPERWithWeights(FreshPER):
    """FreshPER with importance weights, the paper's ablation."""

    title, colour, marker = "FreshPER+IS", "#CC79A7", "^"

    class Keys(FreshPER.Keys):
        importance_weights: bool = True
        """Weight each drawn episode by (N·P)^−β, over the batch's largest."""
