"""The Trainer, which holds a run's state and does what its method asks."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from freshper import methods
from freshper.async_rollout.pipeline import Pipeline, PrefetchedBatch
from freshper.async_rollout.pool import SamplerPool
from freshper.config.spec import RunSpec
from freshper.engines.distributed import Engines
from freshper.errors import UserError
from freshper.learner.learner import Objective
from freshper.objectives import Loss
from freshper.policy.source import ModelSource
from freshper.ranks import Ranks
from freshper.rollout.chat import Chat
from freshper.rollout.episode import Task, check_losses, evaluated_episodes
from freshper.rollout.restarts import TurnDecoder
from freshper.runs.folder import MetricsRow
from freshper.training.accounts import Accounts, Counts
from freshper.training.evaluation import evaluate, evaluate_on, tasks_for
from freshper.training.problems import ProblemStream, training_tasks, usable_problems
from freshper.trajectory import PolicyOutput, Restart, Trajectory, Turn, by_group


def learning_rate(spec: RunSpec, iteration: int) -> float:
    """Return the rate of a linear warm-up, then a constant or a cosine that reaches 0 just after the run."""
    if iteration <= spec.warmup_iterations:
        return spec.learning_rate * iteration / spec.warmup_iterations
    if spec.lr_schedule == "constant":
        return spec.learning_rate
    progress = (iteration - 1 - spec.warmup_iterations) / (spec.iterations - spec.warmup_iterations)
    return spec.learning_rate * (1 + math.cos(math.pi * progress)) / 2


class Trainer(methods.Trainer):
    """A run's engines, problems, parts and accounts. Without `samplers`, the ranks that train also play.

    The training loop calls `iterate` and `evaluate` on every rank. The method runs on the main process
    alone, and calls the members that `freshper.methods.Trainer` documents.
    """

    def __init__(
        self, spec: RunSpec, source: ModelSource, ranks: Ranks, samplers: SamplerPool | None = None
    ) -> None:
        self.spec = spec
        self.ranks = ranks
        self.samplers = samplers
        self.engines = Engines(spec, source, ranks, plays=samplers is None)
        self.usable = usable_problems(spec, source)
        self.stream = ProblemStream(spec, self.usable)
        self.pipeline = None
        if spec.lag or samplers:
            self.pipeline = Pipeline(spec, self.engines, samplers, self.stream.batch_tasks)
        self.parts = spec.parts()
        if self.parts.method.resets_weights:
            self.engines.learner.keep_start_weights()
        if ranks.is_main_process:
            for part in self.parts:
                part.setup()
        self.accounts = Accounts(spec, self.parts)
        self._prefetched: PrefetchedBatch | None = None
        self._has_proximal = False

    @property
    def counts(self) -> Counts:
        return self.accounts.counts

    def iterate(self) -> MetricsRow:
        """Run one iteration, and return its metrics on the main process."""
        if self.pipeline:
            self._prefetched = self.pipeline.next_batch(self.iteration + 1, self.updates)
        self.accounts.begin_iteration()
        row: MetricsRow = {}
        if self.ranks.is_main_process:
            with self.engines.meter("replay"):  # what the engines' phases leave is the method's own work
                self._run_method()
                row = self.accounts.metrics(learning_rate(self.spec, self.iteration))
            self.engines.release_ranks()
        else:
            self.engines.serve()
        self.accounts.counts = self.ranks.broadcast(self.counts)
        if not self.pipeline:
            self.engines.sync_weights()
        return row

    def _run_method(self) -> None:
        """Give the method one turn or, with `equal_episodes`, turns until it has played a batch's worth."""
        if self._prefetched or not self.spec.equal_episodes:
            self._has_proximal = False
            self.parts.method.iterate(self)
            if self._prefetched and not self.accounts.current.outcomes:
                raise self._prefetch_error()
            return
        while self.counts.episodes < self.iteration * self.spec.batch_size:
            played_before = self.counts.episodes
            self._has_proximal = False
            self.parts.method.iterate(self)
            if self.counts.episodes == played_before:
                break

    def evaluate(self) -> tuple[MetricsRow, list[Trajectory]]:
        """Evaluate the present weights. Return the metrics, and the episodes of the setting's own split."""
        spec = self.spec

        def play(tasks: Sequence[Task]) -> list[Trajectory]:
            outcomes = self.pipeline.play(tasks, self.updates) if self.pipeline else self.engines.play(tasks)
            played = evaluated_episodes(outcomes, spec)
            # If `keep_best` plays the evaluation's own split again, the log has only the evaluation.
            self.accounts.current.evaluated.setdefault((tasks[0].split, tasks[0].test_set), played)
            return played

        with self.engines.meter("evaluate"):
            figures, episodes = evaluate(spec, play, self.usable, is_last=self.iteration == spec.iterations)
            row = {f"eval_{name}": value for name, value in figures.items()}
            if spec.keep_best:  # always on the same problems, which a last evaluation's may not be
                tasks = tasks_for(spec, "validation", is_last=False, usable=self.usable)
                figures, _ = evaluate_on(spec, play, tasks)
                names = ("success", "score", "episodes_lost")
                row |= {f"validation_{name}": figures[name] for name in names if name in figures}
        return row, episodes

    # What a method may use.

    @property
    def iteration(self) -> int:
        return self.counts.iteration

    @property
    def updates(self) -> int:
        return self.counts.updates

    @property
    def step(self) -> int:
        return self.accounts.step

    @property
    def loss(self) -> Loss:
        return self.parts.loss

    def next_problems(self, count: int) -> list[int]:
        current = self.accounts.current
        problems = self.stream.take(count, self.iteration, current.problems, self.counts.problems)
        current.problems += count
        self.counts.problems += count
        return problems

    def collect(
        self,
        problems: Sequence[int | Restart] | None = None,
        group_size: int | None = None,
        *,
        advantages: bool = True,
    ) -> list[Trajectory]:
        spec, current = self.spec, self.accounts.current
        if group_size is None:
            group_size = spec.group_size
        if problems is None:
            problems = self.next_problems(spec.batch_size // max(1, group_size))
        self._check_problems(problems, group_size)
        tasks = training_tasks(
            spec.seed, self.iteration, problems, group_size, len(current.outcomes), current.groups
        )
        if not tasks:
            return []

        prefetched = self._prefetched
        if prefetched:
            if tasks != prefetched.tasks or (current.updates and not spec.lag):
                raise self._prefetch_error()  # the batch is not what playing the tasks now would give
            outcomes, version, birth = prefetched.outcomes, prefetched.version, prefetched.birth
        else:
            outcomes, version, birth = self.engines.collect(tasks), self.updates, self.step
        episodes = []
        for number, (episode, _, _) in enumerate(outcomes, start=self.counts.episodes):
            if episode:
                current.transcripts[number] = episode.transcript
                episodes.append(replace(episode, id=number, version=version, birth=birth, transcript=None))
        self.accounts.record_played(outcomes, episodes, groups=len(problems))
        # A share of a whole batch, or one loss would stop a method that collects a few episodes at a time.
        allowed = spec.max_lost_share * max(len(current.outcomes), spec.batch_size)
        check_losses(current.outcomes, allowed, f"iteration {self.iteration}", spec)
        if prefetched and prefetched.outputs:
            self.counts.add_scored(episodes)
            self.accounts.record_births(episodes, prefetched.outputs, version)
        if group_size > 1 and len(episodes) < len(tasks):  # a lone survivor has nothing to be compared with
            episodes = [episode for group in by_group(episodes) if len(group) > 1 for episode in group]

        if episodes and spec.needs_reference:
            self.counts.add_scored(episodes)
            scored = zip(episodes, self.engines.score_reference(episodes), strict=True)
            episodes = [replace(episode, reference_logprobs=logprobs.copy()) for episode, logprobs in scored]
        return self.compute_advantages(episodes) if advantages else episodes

    def decode(self, episode: Trajectory) -> list[Turn]:
        self._checked_episodes("decode", [episode])
        return self._decoder.decode(episode)

    @cached_property
    def _decoder(self) -> TurnDecoder:
        return TurnDecoder(Chat.for_run(self.spec, self.engines.source))

    def compute_advantages(self, episodes: Iterable[Trajectory]) -> list[Trajectory]:
        episodes = self._checked_episodes("compute_advantages", episodes)
        if not episodes:
            return []
        estimator = self.parts.estimator
        outputs = []
        if estimator.critic_weight:
            self.counts.add_scored(episodes)
            outputs = self.engines.score(episodes)
        with self.engines.meter("collect"):
            result = list(estimator.compute_advantages(episodes, outputs))
        if len(result) != len(episodes) or any(getattr(one, "advantages", None) is None for one in result):
            raise UserError(
                f"{type(estimator).__name__}.compute_advantages must return each episode with its "
                "advantages, as episode.with_advantages(value) does."
            )
        self.accounts.current.advantages |= {episode.id: episode.advantages for episode in result}
        return result

    def score(self, episodes: Iterable[Trajectory]) -> list[PolicyOutput]:
        episodes = self._checked_episodes("score", episodes)
        if not episodes:
            return []
        outputs = self.engines.score(episodes)
        self.accounts.record_scored(episodes, outputs)
        return outputs

    def update(
        self,
        episodes: Iterable[Trajectory],
        weights: Iterable[float] | None = None,
        *,
        denominator: float | None = None,
        loss: Loss | None = None,
        more_minibatches: bool = False,
    ) -> list[PolicyOutput]:
        episodes = self._checked_episodes("update", episodes)
        if not episodes:
            return []
        if weights is not None:
            weights = np.fromiter(weights, np.float64)
            if len(weights) != len(episodes) or not np.isfinite(weights).all():
                cure = f"give one finite weight for each of the {len(episodes)} episodes"
                raise self._usage_error("update", cure)
        loss = loss or self.loss

        if self.loss.needs_proximal or self.parts.method.needs_proximal:
            if not self._has_proximal:
                self.engines.keep_proximal()
                self._has_proximal = True
            elif loss.needs_proximal:  # the weights have moved on, so the learner makes a second pass
                self.counts.add_scored(episodes)
        elif loss.needs_proximal:
            cure = "set `needs_proximal = True` on the method, as its loss needs that"
            raise self._usage_error("update", cure)

        spec = self.spec
        objective = Objective(loss, spec.kl_loss, spec.entropy_bonus, self.parts.estimator.critic_weight)
        rate = learning_rate(spec, self.iteration)
        update = self.engines.update(episodes, objective, rate, weights, denominator)
        self.accounts.record_update(episodes, update, weights, more_minibatches)
        loss.after_update(update.metrics)
        return update.outputs

    def reset(self, share: float) -> None:
        if not self.parts.method.resets_weights:
            raise self._usage_error("reset", "set `resets_weights = True` on the method")
        if not 0 <= share <= 1:
            raise self._usage_error("reset", f"give a share from 0 to 1, not {share}")
        if share:
            self.engines.reset(share)
            self.accounts.record_reset()

    # Errors for a method that misuses the trainer.

    def _check_problems(self, problems: Sequence[int | Restart], group_size: int) -> None:
        if group_size < 1 or not all(isinstance(one, int | np.integer | Restart) for one in problems):
            cure = (
                "give a list of Restarts or whole numbers, such as episode.problem, and a group_size above 0"
            )
            raise self._usage_error("collect", cure)
        for restart in problems:
            if not isinstance(restart, Restart):
                continue
            episode, turns, _ = restart
            if not isinstance(episode, Trajectory) or episode.problem is None:
                raise self._usage_error(
                    "collect", "a Restart needs an episode from `collect`, with a problem"
                )
            count = len(episode.spans)
            numbers, highest = (turns, count - 1) if isinstance(turns, Iterable) else ([turns], count)
            are_valid = all(isinstance(one, int | np.integer) and 0 <= one <= highest for one in numbers)
            if isinstance(turns, Iterator) or not are_valid:
                cure = (
                    f"episode {episode.id} has {count} turns, so give Restart a count up to that, or a list "
                    f"of turns from 0 to {count - 1}, not {turns!r:.100}"
                )
                raise self._usage_error("collect", cure)

    def _checked_episodes(self, call: str, given: Iterable[Trajectory]) -> list[Trajectory]:
        episodes = list(given)
        for episode in episodes:
            if not isinstance(episode, Trajectory):
                cure = f"give it episodes from `collect`, not a {type(episode).__name__}"
                raise self._usage_error(call, cure)
        return episodes

    def _usage_error(self, call: str, cure: str) -> UserError:
        return UserError(f"{type(self.parts.method).__name__} called trainer.{call} wrongly: {cure}.")

    def _prefetch_error(self) -> UserError:
        return UserError(
            f"{type(self.parts.method).__name__} collected in its own way in iteration {self.iteration}. "
            "With lag or samplers a batch is played ahead, so each iteration must begin with its only, plain "
            "trainer.collect(). Set lag=0 and samplers=0, and say `chooses_problems = True` on the method."
        )
