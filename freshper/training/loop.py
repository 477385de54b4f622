"""The one training loop. A method decides only what `reuse` hands back, and a backbone only the loss."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from freshper.config.spec import RunSpec
from freshper.envs.retrieval.pooling import pooled_searches
from freshper.errors import UserError
from freshper.learner.learner import Update
from freshper.objectives.backbones import judged, loss_for
from freshper.policy.source import ModelSource
from freshper.ranks import Ranks
from freshper.reuse.entries import Batch
from freshper.rollout.collector import Task
from freshper.runs.folder import Row
from freshper.training import schedule
from freshper.training.counts import Counts
from freshper.training.engines import build_engines
from freshper.training.evaluation import summarise
from freshper.training.meter import Meter
from freshper.training.reuse import Reuse
from freshper.training.tasks import evaluation_tasks, final_episodes, training_tasks
from freshper.trajectory import Seen, Trajectory

_TRAINING_MEASURES = ("success", "score", "valid", "cut_replies", "cut_episodes")


class Trainer:
    def __init__(self, spec: RunSpec, source: ModelSource, ranks: Ranks) -> None:
        self.spec, self.ranks = spec, ranks
        self.collector, self.learner = build_engines(spec, source, ranks)
        self.reuse = Reuse(spec, ranks, self._score)
        self.loss = loss_for(spec)
        self.counts, self.meter = Counts(), Meter(ranks)

    def iterate(self) -> Row:
        """Algorithm 1 of the paper, once round. The sampler holds the learner's weights before and after."""
        counts, reuse, updates = self.counts, self.reuse, []
        counts.iteration += 1
        fresh, seen = self._collect()
        with self.meter("replay"):
            reuse.begin(counts)
        if self.spec.scheme.fresh_update:
            updates.append(self._update(Batch(fresh)))
            seen = updates[0].seen
        metrics = self._fresh_metrics(fresh, seen)
        with self.meter("replay"):
            reuse.keep(fresh, seen, counts)

        for _ in range(reuse.updates(counts.iteration)):
            with self.meter("replay"):
                batch = reuse.draw(counts)
            updates.append(self._update(batch))
            with self.meter("replay"):
                reuse.review(batch, updates[-1].seen, counts)

        self.sync_weights()
        first = {"loss": updates[0].loss, "grad_norm": updates[0].grad_norm} if updates else {}
        return metrics | first | reuse.metrics()

    def evaluate(self) -> list[Trajectory]:
        spec = self.spec
        episodes = final_episodes(spec) if self.counts.iteration == spec.iterations else spec.eval_episodes
        with self.meter("evaluate"):
            return self._play(evaluation_tasks(spec.eval_split, episodes, spec.seed))

    def sync_weights(self) -> None:
        with self.meter("sync"):
            self.collector.sampler.load_weights(self.learner.weights())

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

    def _collect(self) -> tuple[list[Trajectory], list[Seen]]:
        """A batch with its advantages, and the learner's view of it unless the fresh update's will do."""
        spec = self.spec
        with self.meter("collect"):
            batch = self._play(training_tasks(spec, self.counts.iteration))
            self.collector.sampler.sleep()
        self.counts.played(batch)
        if spec.needs_reference:
            with self.meter("score"):
                scored = zip(batch, self.learner.score_reference(batch), strict=True)
            batch = [replace(episode, reference_logprobs=values.copy()) for episode, values in scored]
        seen = self._score(batch) if spec.has_critic or not spec.scheme.fresh_update else []
        with self.meter("collect"):
            return judged(batch, seen, spec), seen

    def _play(self, tasks: Sequence[Task]) -> list[Trajectory]:
        with pooled_searches(self.ranks.node):
            mine = self.collector.play(self.ranks.share(tasks))
        return self.ranks.gather(mine)

    def _score(self, episodes: Sequence[Trajectory]) -> list[Seen]:
        with self.meter("score"):
            return self.learner.score(episodes)

    def _update(self, batch: Batch) -> Update:
        rate = schedule.learning_rate(self.spec, self.counts.iteration)
        self.counts.updated(batch.episodes)
        with self.meter("update"):
            return self.learner.step(batch.episodes, self.loss, rate, batch.weights, batch.denominator)

    def _fresh_metrics(self, fresh: list[Trajectory], seen: Sequence[Seen]) -> Row:
        summary = summarise(fresh)
        return {
            "logprob_gap": self.checked_gap(fresh, seen),
            "learning_rate": schedule.learning_rate(self.spec, self.counts.iteration),
            "surprisal": -float(np.concatenate([one.logprobs for one in seen]).mean()),
            "entropy": float(np.concatenate([one.entropy for one in seen]).mean()),
        } | {f"train_{name}": summary[name] for name in _TRAINING_MEASURES}
