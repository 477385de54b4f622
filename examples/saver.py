"""A method that resets its weights: imitate all stored successes, and keep going partly back to the start.

freshper train --env counting --method examples.saver:Saver --out runs/saver iterations=25

Run that in the clone's top folder. docs/saver.md says where the method helps, and where it does not.
The resets are the "shrink and perturb" of Ash and Adams (arXiv 1910.08475), with which D'Oro et al. (ICLR
2023) kept high replay ratios healthy. Ours go towards the start weights, and add no noise.
"""

import numpy as np
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from freshper.methods import Method, Trainer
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

    keys: Keys

    def setup(self) -> None:
        self.successes = FifoBuffer(self.keys.capacity)
        self.random = np.random.default_rng(self.run.seed)

    def iterate(self, trainer: Trainer) -> None:
        time_left = max(0, 1 - trainer.iteration / self.run.iterations)
        trainer.reset(time_left * self.keys.prior / (self.keys.prior + trainer.iteration))

        # With an advantage of 1, the loss `reinforce` is imitation.
        played = trainer.collect(advantages=False)
        fresh = [episode.with_advantages(1) for episode in played if episode.success]
        self.successes.add(fresh)
        trainer.update(fresh)

        for _ in range(self.keys.replay_updates):
            trainer.update(self.successes.sample(self.run.batch_size, self.random))

    def check(self) -> None:
        if self.estimator.critic_weight:
            raise ValueError("backbone: saver has no use for a critic. Set backbone=reinforce for it.")

    def ignored_keys(self) -> set[str]:
        return {"backbone", *self.estimator.Keys.model_fields}

    def metrics(self) -> dict[str, float]:
        return {"episodes_stored": len(self.successes)}
