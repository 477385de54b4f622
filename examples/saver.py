"""A method with its own loss: fit all stored outcomes, and keep going part of the way back to the start.

freshper train --env counting --method examples.saver:Saver --out runs/saver iterations=25

Run that in the clone's top folder. docs/saver.md says where the method helps, and where it does not.
The resets are the "shrink and perturb" of Ash and Adams (arXiv 1910.08475), with which D'Oro et al. (ICLR
2023) kept high replay ratios healthy. Ours go towards the start weights, and add no noise.
"""

from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from freshper.methods import Method, Trainer, Trajectory, Turn
from freshper.objectives import Loss, TokenBatch
from freshper.replay import FifoBuffer

if TYPE_CHECKING:
    from torch import Tensor

BAD_LUCK = 0.2  # the chance that a good episode fails; it bounds the push against a failure


class Saver(Method):
    """Treats all that it has played as a data set, and refits it from partly reset weights."""

    title, colour, marker = "Saver", "#E6007E", "^"
    defaults = {"loss": f"{__name__}:Outcome", "group_size": 1, "kl_reward": 0}
    needs_success = resets_weights = True

    class Keys(Method.Keys):
        replay_updates: NonNegativeInt = 15
        """The number of updates on replayed batches after the one on the fresh batch."""
        capacity: PositiveInt = 50_000
        """The number of successes that the buffer holds, and likewise of failures."""
        prior: NonNegativeFloat = 3.0
        """How many iterations' episodes the start weights count for. At 0 there are no resets."""
        failure_share: Annotated[float, Field(ge=0, le=1)] = 0.33
        """The share of failures in a replayed batch."""
        cut_loops: bool = True
        """Whether to leave out a success's turns that only led back to an earlier observation."""

    keys: Keys

    def setup(self) -> None:
        self.successes, self.failures = FifoBuffer(self.keys.capacity), FifoBuffer(self.keys.capacity)
        self.loops = LoopFinder()
        self.random = np.random.default_rng(self.run.seed)

    def iterate(self, trainer: Trainer) -> None:
        keys, size = self.keys, self.run.batch_size
        time_left = max(0, 1 - trainer.iteration / self.run.iterations)
        trainer.reset(time_left * keys.prior / (keys.prior + trainer.iteration))

        fresh = self.labelled(trainer, trainer.collect(advantages=False))
        self.successes.add(episode for episode in fresh if episode.success)
        self.failures.add(episode for episode in fresh if not episode.success)
        trainer.update(fresh)

        failures = round(size * keys.failure_share)
        for _ in range(keys.replay_updates):
            batch = self.successes.sample(size - failures, self.random)
            trainer.update(batch + self.failures.sample(failures, self.random))

    def labelled(self, trainer: Trainer, episodes: list[Trajectory]) -> list[Trajectory]:
        """Return them with each turn's advantage: 1 in a success, 0 in its loops, and −1 in a failure."""
        labels = [np.full(len(episode.rewards), 1 if episode.success else -1) for episode in episodes]
        if self.keys.cut_loops:
            loops = self.loops.find([trainer.decode(episode) for episode in episodes])
            for episode, label, leads_back in zip(episodes, labels, loops, strict=True):
                if episode.success and not episode.images:  # the same text may come with another picture
                    label[leads_back] = 0
        pairs = zip(episodes, labels, strict=True)
        return [episode.with_advantages(np.repeat(label, episode.reply_lengths)) for episode, label in pairs]

    def check(self) -> None:
        if self.estimator.critic_weight:
            raise ValueError("backbone: saver has no use for a critic. Set backbone=reinforce for it.")

    def ignored_keys(self) -> set[str]:
        return {"backbone", *self.estimator.Keys.model_fields}

    def metrics(self) -> dict[str, float]:
        return {"episodes_stored": len(self.successes) + len(self.failures)}


class Outcome(Loss):
    """Imitates tokens with a positive advantage. The others share −ln(1 − 0.8·P), for their episode's P."""

    zero_without_advantage = True

    def per_token(self, tokens: TokenBatch) -> "Tensor":
        lengths = tokens.repeat(tokens.lengths)
        chance = (tokens.episode_mean(tokens.logprobs) * lengths).exp()
        failing = (-(1 - BAD_LUCK) * chance).log1p() / lengths
        return -tokens.advantages.abs() * tokens.logprobs.where(tokens.advantages > 0, failing)


class LoopFinder:
    """Compares observations, less the lines that all episodes show at that turn, like "Turns left: 3"."""

    def __init__(self) -> None:
        self.shared_lines: dict[int, set[str]] = {}  # by turn

    def find(self, episodes: list[list[Turn]]) -> list[list[bool]]:
        """Return, for each turn of each episode, whether it led to an observation that had come before."""
        for turns in episodes:
            for number, turn in enumerate(turns):
                lines = set(turn.observation.splitlines())
                self.shared_lines[number] = self.shared_lines.get(number, lines) & lines
        return [self._leads_back(turns) for turns in episodes]

    def _leads_back(self, turns: list[Turn]) -> list[bool]:
        seen, repeats = set(), []
        for number, turn in enumerate(turns):
            own = tuple(
                line for line in turn.observation.splitlines() if line not in self.shared_lines[number]
            )
            repeats.append(bool(own) and own in seen)
            seen.add(own)
        return [*repeats[1:], False]
