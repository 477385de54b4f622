"""A method that resets its weights: imitate all stored successes, and keep going partly back to the start.

freshper train --env counting --method examples.saver:Saver --out runs/saver iterations=25

Run that in the clone's top folder. docs/saver.md says where the method helps, and where it does not.
The resets are the "shrink and perturb" of Ash and Adams (arXiv 1910.08475), with which D'Oro et al. (ICLR
2023) kept high replay ratios healthy. Ours go towards the start weights, and add no noise.
"""

import numpy as np
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from freshper.methods import Method, Trainer, Trajectory, Turn
from freshper.replay import FifoBuffer


class Saver(Method):
    """Treats all its successes as a data set, and refits it from partly reset weights."""

    title, colour, marker = "Saver", "#E6007E", "^"
    defaults = {"loss": "reinforce", "group_size": 1, "kl_reward": 0}
    needs_success = resets_weights = True

    class Keys(Method.Keys):
        replay_updates: NonNegativeInt = 15
        """The number of updates on replayed batches after the one on the fresh batch."""
        capacity: PositiveInt = 50_000
        """The number of successes that the buffer holds."""
        prior: NonNegativeFloat = 3.0
        """How many iterations' episodes the start weights count for. At 0 there are no resets."""
        cut_loops: bool = True
        """Whether to leave out the turns that only led back to an earlier observation."""

    keys: Keys

    def setup(self) -> None:
        self.successes = FifoBuffer(self.keys.capacity)
        self.loops = LoopFinder()
        self.random = np.random.default_rng(self.run.seed)

    def iterate(self, trainer: Trainer) -> None:
        time_left = max(0, 1 - trainer.iteration / self.run.iterations)
        trainer.reset(time_left * self.keys.prior / (self.keys.prior + trainer.iteration))

        fresh = self.to_imitate(trainer, trainer.collect(advantages=False))
        self.successes.add(fresh)
        trainer.update(fresh)

        for _ in range(self.keys.replay_updates):
            trainer.update(self.successes.sample(self.run.batch_size, self.random))

    def to_imitate(self, trainer: Trainer, played: list[Trajectory]) -> list[Trajectory]:
        """Return the successes, with an advantage of 0 in their loops and of 1 in their other turns."""
        labels = [np.ones(len(episode.rewards)) for episode in played]
        if self.keys.cut_loops:
            loops = self.loops.find([trainer.decode(episode) for episode in played])
            for episode, label, leads_back in zip(played, labels, loops, strict=True):
                if not episode.images:  # the same text may come with another picture
                    label[leads_back] = 0
        return [
            episode.with_advantages(np.repeat(label, episode.reply_lengths))
            for episode, label in zip(played, labels, strict=True)
            if episode.success
        ]

    def check(self) -> None:
        if self.estimator.critic_weight:
            raise ValueError("backbone: saver has no use for a critic. Set backbone=reinforce for it.")

    def ignored_keys(self) -> set[str]:
        return {"backbone", *self.estimator.Keys.model_fields}

    def metrics(self) -> dict[str, float]:
        return {"episodes_stored": len(self.successes)}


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
