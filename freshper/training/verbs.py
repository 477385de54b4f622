"""The verbs of `freshper.methods.Trainer`, for one iteration, on the main process."""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from freshper.async_rollout.lag import PlayedAhead
from freshper.config.parts import Parts
from freshper.config.spec import RunSpec
from freshper.errors import UserError
from freshper.learner.learner import Update
from freshper.learner.objective import Objective
from freshper.objectives import Loss
from freshper.objectives.returns import NO_SPREAD
from freshper.replay.staleness import ByAge, Pool, measure
from freshper.rollout.collector import Task
from freshper.runs.folder import MetricsRow
from freshper.training import schedule
from freshper.training.counts import Counts
from freshper.training.engines import Engines
from freshper.training.evaluation import summarise
from freshper.training.problems import ProblemStream
from freshper.training.tasks import training_tasks
from freshper.trajectory import PolicyOutput, Trajectory, Usage, by_group

_TRAINING_MEASURES = ("success", "score", "valid", "cut_replies", "cut_episodes", "grading_timeouts")


class Iteration:
    """It does what the method asks, and keeps the accounts that no method should have to."""

    def __init__(
        self,
        spec: RunSpec,
        parts: Parts,
        engines: Engines,
        stream: ProblemStream,
        counts: Counts,
        by_age: ByAge,
        ahead: PlayedAhead | None = None,
    ) -> None:
        self._spec, self._parts, self._engines, self._stream = spec, parts, engines, stream
        self._counts, self._by_age, self._ahead = counts, by_age, ahead
        self._problems_taken = self._groups = self._checksum = 0
        self._fresh: list[Trajectory] = []
        self._at_birth: list[tuple[Trajectory, PolicyOutput]] = []
        self._unseen: set[Usage] = set()  # of lagged episodes, until the first update
        self._updates: list[Update] = []
        self._replayed = Pool()
        self._has_proximal = False

    def run_method(self) -> None:
        """Once or, with `equal_episodes`, until the run has played a batch for each iteration so far."""
        if self._ahead:
            self._parts.method.iterate(self)
            if not self._fresh:
                raise self._not_as_played("collected nothing")
            return
        if not self._spec.equal_episodes:
            self._parts.method.iterate(self)
            return
        while (played := self._counts.episodes) < self.iteration * self._spec.batch_size:
            self._has_proximal = False
            self._parts.method.iterate(self)
            if self._counts.episodes == played:
                break

    @property
    def iteration(self) -> int:
        return self._counts.iteration

    @property
    def updates(self) -> int:
        return self._counts.updates

    @property
    def step(self) -> int:
        return self._counts.now(self._spec)

    @property
    def loss(self) -> Loss:
        return self._parts.loss

    @property
    def seen_at_birth(self) -> list[Trajectory]:
        return [episode for episode, _ in self._at_birth]

    def next_problems(self, count: int) -> list[int]:
        problems = self._stream.take(count, self.iteration, self._problems_taken, self._counts.problems)
        self._problems_taken += count
        self._counts.problems += count
        return problems

    def collect(
        self, problems: Sequence[int] | None = None, group_size: int | None = None, *, advantages: bool = True
    ) -> list[Trajectory]:
        spec = self._spec
        group_size = spec.group_size if group_size is None else group_size
        if problems is None:
            problems = self.next_problems(spec.batch_size // max(1, group_size))
        if group_size < 1 or not all(isinstance(problem, int | np.integer) for problem in problems):
            raise self._misuse(
                "collect", "give whole numbers, such as episode.problem, and a group_size of 1 or more"
            )
        tasks = training_tasks(
            spec.seed, self.iteration, problems, group_size, len(self._fresh), self._groups
        )
        ahead = self._played_ahead(tasks)
        played = ahead.episodes if ahead else self._engines.collect(tasks) if tasks else []
        version, birth = (ahead.version, ahead.birth) if ahead else (self.updates, self.step)
        numbered = enumerate(played, self._counts.episodes)
        episodes = [replace(one, id=n, version=version, birth=birth) for n, one in numbered]
        self._groups += len(problems)
        self._counts.played(episodes)
        self._fresh += episodes
        if episodes and spec.needs_reference:
            self._counts.scored(episodes)
            scored = zip(episodes, self._engines.score_reference(episodes), strict=True)
            episodes = [replace(episode, reference_logprobs=values.copy()) for episode, values in scored]
        episodes = self.compute_advantages(episodes) if advantages else episodes
        if ahead and ahead.outputs:
            self._note_lagged(ahead, episodes)
        return episodes

    def compute_advantages(self, episodes: Iterable[Trajectory]) -> list[Trajectory]:
        if not (episodes := self._episodes("compute_advantages", episodes)):
            return []
        estimator = self._parts.estimator
        outputs = self._score(episodes) if estimator.critic_weight else []
        with self._engines.meter("collect"):
            done = list(estimator.compute_advantages(episodes, outputs))
        if len(done) != len(episodes) or any(getattr(one, "advantages", None) is None for one in done):
            raise UserError(
                f"{type(estimator).__name__}.compute_advantages must return each episode with its "
                "advantages, as episode.with_advantages(value) does."
            )
        return done

    def score(self, episodes: Iterable[Trajectory]) -> list[PolicyOutput]:
        episodes = self._episodes("score", episodes)
        outputs = self._score(episodes) if episodes else []
        self._note_births(episodes, outputs, self.updates)
        self._unseen.difference_update(episode.usage for episode in episodes)
        return outputs

    def update(
        self,
        episodes: Iterable[Trajectory],
        weights: Iterable[float] | None = None,
        *,
        denominator: float | None = None,
        loss: Loss | None = None,
    ) -> list[PolicyOutput]:
        if not (episodes := self._episodes("update", episodes)):
            return []
        scales = None if weights is None else np.fromiter(weights, np.float64)
        if scales is not None and (len(scales) != len(episodes) or not np.isfinite(scales).all()):
            raise self._misuse("update", f"give one finite weight for each of the {len(episodes)} episodes")
        spec, parts, version, now = self._spec, self._parts, self.updates, self.step
        loss = loss or parts.loss
        self._prepare_proximal(loss, episodes)
        objective = Objective(loss, spec.kl_loss, spec.entropy_bonus, parts.estimator.critic_weight)
        rate = schedule.learning_rate(spec, self.iteration)
        update = self._engines.update(episodes, objective, rate, scales, denominator)
        self._counts.updated(episodes)
        self._updates.append(update)
        loss.after_update(update.metrics)
        self._note_replays(episodes, update.outputs, version, now)
        self._note_births(episodes, update.outputs, version)
        self._unseen.clear()
        return update.outputs

    def metrics(self) -> MetricsRow:
        row = {"learning_rate": schedule.learning_rate(self._spec, self.iteration)}
        if self._fresh:
            summary = summarise(self._fresh)
            row |= {f"train_{name}": summary[name] for name in _TRAINING_MEASURES if name in summary}
            row["train_reward_spread"] = self._reward_spread()
        if self._at_birth:
            episodes, outputs = zip(*self._at_birth, strict=True)
            row["logprob_gap"] = checked_gap(episodes, outputs, self._spec, self.iteration)
            row["surprisal"] = -float(np.concatenate([one.logprobs for one in outputs]).mean())
            row["entropy"] = float(np.concatenate([one.entropy for one in outputs]).mean())
        if self._updates:
            row |= {"loss": self._updates[0].loss, "grad_norm": self._updates[0].grad_norm}
            row["grad_norm_max"] = max(update.grad_norm for update in self._updates)
            for name in dict.fromkeys(name for update in self._updates for name in update.metrics):
                row[f"loss_{name}"] = fmean(one.metrics[name] for one in self._updates if name in one.metrics)
        if self._replayed.draws:
            figures = self._replayed.means() | {"checksum": self._checksum}
            row |= {f"replay_{name}": value for name, value in figures.items()}
        return row

    def _reward_spread(self) -> float:
        """The widest gap between fresh rewards that the estimator compares with each other."""
        groups = [group for group in by_group(self._fresh) if len(group) > 1]
        compared = groups if groups and not self._parts.estimator.critic_weight else [self._fresh]
        spread = max(float(np.ptp([episode.reward for episode in group])) for group in compared)
        return spread if spread > NO_SPREAD else 0.0

    def _played_ahead(self, tasks: list[Task]) -> PlayedAhead | None:
        if not (self._ahead and tasks):
            return None
        if tasks != self._ahead.tasks:
            raise self._not_as_played("collected twice" if self._fresh else "asked for other episodes")
        if self._updates and not self._spec.lag:
            raise self._not_as_played("updated before it collected")
        return self._ahead

    def _not_as_played(self, deed: str) -> UserError:
        return UserError(
            f"{type(self._parts.method).__name__} {deed} in iteration {self.iteration}. With lag or "
            "samplers, one batch of the stream is played ahead for each iteration, and the method must take "
            "it with one plain trainer.collect(). Set lag=0 and samplers=0, and say "
            "`chooses_problems = True` on the method."
        )

    def _note_lagged(self, ahead: PlayedAhead, episodes: list[Trajectory]) -> None:
        self._counts.scored(ahead.episodes)
        outputs = {played.usage: output for played, output in zip(ahead.episodes, ahead.outputs, strict=True)}
        self._note_births(episodes, [outputs[episode.usage] for episode in episodes], ahead.version)
        self._unseen.update(outputs)

    def _score(self, episodes: list[Trajectory]) -> list[PolicyOutput]:
        self._counts.scored(episodes)
        return self._engines.score(episodes)

    def _prepare_proximal(self, loss: Loss, episodes: list[Trajectory]) -> None:
        if not (self.loss.needs_proximal or self._parts.method.needs_proximal):
            if loss.needs_proximal:
                raise self._misuse(
                    "update", "set `needs_proximal = True` on the method, as its loss needs that"
                )
        elif not self._has_proximal:
            self._engines.keep_proximal()
            self._has_proximal = True
        elif loss.needs_proximal:  # the weights have moved on, so the learner makes a second pass
            self._counts.scored(episodes)

    def _note_births(self, episodes: list[Trajectory], outputs: list[PolicyOutput], version: int) -> None:
        for episode, output in zip(episodes, outputs, strict=True):
            if episode.version == version and episode.usage.birth_logprobs is None:
                episode.usage.birth_logprobs = output.logprobs.copy()
                self._at_birth.append((episode, output))

    def _note_replays(
        self, episodes: list[Trajectory], outputs: list[PolicyOutput], version: int, now: int
    ) -> None:
        """An episode is replayed unless this update is the learner's first sight of it, as it arrives."""
        replayed, met = [], set()
        for episode, output in zip(episodes, outputs, strict=True):
            is_new = episode.version == version and episode.usage.birth_logprobs is None
            if not (is_new or episode.usage in self._unseen) or episode.usage in met:
                replayed.append((episode, output))
            met.add(episode.usage)
        if not replayed:
            return
        drawn, seen = zip(*replayed, strict=True)
        self._counts.replayed(drawn)
        for episode in drawn:
            episode.usage.replays += 1
        staleness = measure(drawn, seen, now, self._spec.ratio_clip)
        self._replayed.add(staleness)
        self._by_age.add(staleness, schedule.next_evaluation(self._spec, self.iteration))
        self._checksum = zlib.crc32(
            np.array([episode.id for episode in drawn], np.int64).tobytes(), self._checksum
        )

    def _episodes(self, verb: str, given: Iterable[Trajectory]) -> list[Trajectory]:
        episodes = list(given)
        if others := [one for one in episodes if not isinstance(one, Trajectory)]:
            raise self._misuse(verb, f"give it episodes from `collect`, not a {type(others[0]).__name__}")
        return episodes

    def _misuse(self, verb: str, cure: str) -> UserError:
        return UserError(f"{type(self._parts.method).__name__} called trainer.{verb} wrongly: {cure}.")


def checked_gap(
    episodes: Sequence[Trajectory], outputs: Sequence[PolicyOutput], spec: RunSpec, iteration: int
) -> float:
    sampled = np.concatenate([episode.logprobs for episode in episodes])
    gap = float(np.abs(np.concatenate([one.logprobs for one in outputs]) - sampled).mean())
    if gap > spec.max_logprob_gap:
        raise UserError(
            f"logprob_gap is {gap:.3g} at iteration {iteration}: the sampler and the learner "
            "disagree on the same tokens, so the weight sync is broken for this model. Try "
            "sampler=transformers or dtype=float32, or raise max_logprob_gap."
        )
    return gap
