"""An environment and a method whose every entry in the log can be foretold."""

import zlib

from freshper.envs import Env, Observation, Rules, Step
from freshper.methods import Method, by_group
from freshper.replay import ReplayBuffer


class Echo(Env[Rules]):
    """Repeats each reply in its note and in the next observation. Half of all replies succeed."""

    def start(self, seed, split):
        self.seed = seed
        return Observation(str(seed % 100), system="S", reference=f"answer {seed}")

    def act(self, reply):
        won = zlib.crc32(f"{self.seed} {reply}".encode()) % 2 == 0
        return Step(Observation(f"heard {reply}"), float(won), success=won, note=f"noted {reply}")


class WholeGroups(Method):
    """Stores groups, draws twice before it updates, and sets advantages and weights of its own."""

    def setup(self):
        self.groups = ReplayBuffer(50)

    def iterate(self, trainer):
        fresh = [episode.with_advantages(episode.id / 8) for episode in trainer.collect(advantages=False)]
        assert all(episode.transcript is None for episode in fresh)
        trainer.update(fresh)
        groups = by_group(fresh)
        self.groups.add(groups, [group[0].id for group in groups], trainer.step)
        drawn = self.groups.sample(2, trainer.step).items + self.groups.sample(2, trainer.step).items
        batch = [episode for group in drawn for episode in group]
        trainer.update(batch, [1 / (1 + episode.id) for episode in batch])
