"""The one training loop. A method only decides what `reuse` hands back."""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from freshper.config.spec import RunSpec
from freshper.errors import UserError
from freshper.learner.learner import Update
from freshper.objectives.advantages import with_advantages, with_returns
from freshper.objectives.losses import clipped_ratio
from freshper.policy.source import ModelSource
from freshper.ranks import Ranks
from freshper.rollout.collector import Task
from freshper.runs.folder import Row
from freshper.training import schedule
from freshper.training.engines import build_engines
from freshper.training.evaluation import summarise
from freshper.training.reuse import Batch, Counts, reuse_for
from freshper.training.tasks import evaluation_tasks, training_tasks
from freshper.trajectory import Seen, Trajectory


class Trainer:
    def __init__(self, spec: RunSpec, source: ModelSource, ranks: Ranks) -> None:
        self.spec, self.ranks = spec, ranks
        self.collector, self.learner = build_engines(spec, source, ranks)
        self.reuse = reuse_for(spec, ranks)
        self.loss = clipped_ratio(spec.ratio_clip, spec.kl_loss, spec.entropy_bonus)
        self.counts = Counts()

    def iterate(self) -> Row:
        """Algorithm 1 of the paper, once round. The sampler holds the learner's weights before and after."""
        self.counts.iteration += 1
        fresh = self._play(training_tasks(self.spec, self.counts.iteration))
        self.collector.sampler.sleep()
        fresh = self._with_advantages(fresh)
        self.counts.episodes += len(fresh)
        self.counts.tokens += sum(len(episode.logprobs) for episode in fresh)
        self.reuse.store(fresh, self.counts)

        update = self._update(Batch(fresh))
        metrics = self._fresh_metrics(fresh, update)
        replayed = []
        for _ in range(self.reuse.updates):
            replayed.append(self.reuse.draw(self.counts))
            self._update(replayed[-1])

        self.sync_weights()
        return metrics | _replay_metrics(replayed)

    def evaluate(self) -> list[Trajectory]:
        return self._play(evaluation_tasks(self.spec.eval_split, self.spec.eval_episodes, self.spec.seed))

    def sync_weights(self) -> None:
        self.collector.sampler.load_weights(self.learner.weights())

    def _play(self, tasks: Sequence[Task]) -> list[Trajectory]:
        return self.ranks.gather(self.collector.play(self.ranks.share(tasks)))

    def _with_advantages(self, batch: list[Trajectory]) -> list[Trajectory]:
        spec = self.spec
        if spec.needs_reference:
            scored = zip(batch, self.learner.score_reference(batch), strict=True)
            batch = [replace(episode, reference_logprobs=values.copy()) for episode, values in scored]
        batch = with_returns(batch, centre=spec.group_size > 1, gamma=spec.gamma, kl_reward=spec.kl_reward)
        return with_advantages(batch, spec.advantage_clip)

    def _update(self, batch: Batch) -> Update:
        rate = schedule.learning_rate(self.spec, self.counts.iteration)
        self.counts.updates += 1
        return self.learner.step(batch.episodes, self.loss, rate, batch.weights)

    def checked_gap(self, episodes: Sequence[Trajectory], seen: Sequence[Seen]) -> float:
        sampled = np.concatenate([episode.logprobs for episode in episodes])
        gap = float(np.abs(np.concatenate([one.logprobs for one in seen]) - sampled).mean())
        if gap > self.spec.max_logprob_gap:
            raise UserError(
                f"logprob_gap is {gap:.3g} at iteration {self.counts.iteration}: the sampler and the learner "
                "disagree on the same tokens, so the weight sync is broken for this model. Try "
                "sampler=transformers or dtype=float32, or raise max_logprob_gap."
            )
        return gap

    def _fresh_metrics(self, fresh: list[Trajectory], update: Update) -> Row:
        summary = summarise(fresh)
        return {
            "logprob_gap": self.checked_gap(fresh, update.seen),
            "loss": update.loss,
            "grad_norm": update.grad_norm,
            "learning_rate": schedule.learning_rate(self.spec, self.counts.iteration),
            "surprisal": -float(np.concatenate([one.logprobs for one in update.seen]).mean()),
        } | {f"train_{name}": summary[name] for name in ("success", "score", "valid")}


def _replay_metrics(batches: Sequence[Batch]) -> Row:
    ids = [entry for batch in batches for entry in batch.ids]
    if not ids:
        return {}
    return {
        "replay_age": fmean(age for batch in batches for age in batch.ages),
        "replay_checksum": zlib.crc32(np.array(ids, np.int64).tobytes()),
    }
