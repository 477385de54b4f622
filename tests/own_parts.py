"""A user's method, loss and estimator that between them use all of the trainer, and keep much state."""

from collections import defaultdict, deque
from dataclasses import replace

import numpy as np

from freshper.methods import Method, by_group
from freshper.objectives import AdvantageEstimator, Loss, Reinforce


class Rehearse(Method):
    """Plays an earlier problem again, and trains on it beside its stored episodes."""

    class Keys(Method.Keys):
        kept: int = 2

    def setup(self):
        self.random = np.random.default_rng(self.run.seed)
        self.by_problem = defaultdict(lambda: deque(maxlen=self.keys.kept))

    def iterate(self, trainer):
        fresh = trainer.collect()
        trainer.update(fresh)
        for group in by_group(fresh):
            self.by_problem[group[0].problem].extend(group)
        problem = self.random.choice(list(self.by_problem))
        again = trainer.collect([problem], 1, advantages=False)
        mixed = trainer.compute_advantages(
            replace(one, group=0) for one in [*again, *self.by_problem[problem]]
        )
        trainer.update(mixed)
        trainer.update(mixed, [0.5] * len(mixed), loss=Reinforce())

    def metrics(self):
        return {"problems_stored": len(self.by_problem)}


class Accumulating(Method):
    """Updates in every second iteration on both batches, with one episode scored first and two repeated."""

    def setup(self):
        self.held = []

    def iterate(self, trainer):
        self.held += trainer.collect()
        if trainer.iteration % 2 == 0:
            trainer.score(self.held[-1:])
            trainer.update(self.held + self.held[:2])
            self.held = []


class Proximal(Loss):
    class Keys(Loss.Keys):
        pull: float = 0.5

    needs_proximal = True

    def setup(self):
        self.scale = 1.0

    def per_token(self, tokens):
        moved = tokens.episode_mean(tokens.logprobs - tokens.proximal_logprobs)
        loss = -tokens.ratio * tokens.advantages + self.keys.pull * self.scale * moved**2
        return loss, {"moved": moved.abs()}

    def after_update(self, metrics):
        self.scale += metrics["moved"]


class Running(AdvantageEstimator):
    def setup(self):
        self.baseline = -1.0

    def compute_advantages(self, episodes, outputs):
        done = [episode.with_advantages(episode.reward - self.baseline) for episode in episodes]
        self.baseline = 0.8 * self.baseline + 0.2 * np.mean([episode.reward for episode in episodes])
        return done
