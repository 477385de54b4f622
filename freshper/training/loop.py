"""The one training loop. The method runs on the main process, and the other ranks do as it says."""

import math
from statistics import fmean

from freshper.async_rollout.lag import Pipeline, PlayedAhead
from freshper.async_rollout.pool import SamplerPool
from freshper.config.spec import RunSpec
from freshper.errors import UserError
from freshper.plugins import Part
from freshper.policy.source import ModelSource
from freshper.ranks import Ranks
from freshper.replay import FifoBuffer, ReplayBuffer
from freshper.replay.staleness import ByAge
from freshper.runs.folder import MetricsRow
from freshper.training.counts import Counts
from freshper.training.engines import Engines
from freshper.training.evaluation import evaluate, summarise, tasks_for
from freshper.training.problems import ProblemStream
from freshper.training.prompt_check import usable_problems
from freshper.training.verbs import Iteration
from freshper.trajectory import Trajectory

_OUR_PREFIXES = ("eval_", "validation_", "time_", "memory_")


class TrainingLoop:
    def __init__(
        self, spec: RunSpec, source: ModelSource, ranks: Ranks, samplers: SamplerPool | None = None
    ) -> None:
        """Without `samplers`, the ranks that train also play."""
        self.spec, self.ranks, self.samplers = spec, ranks, samplers
        self.engines = Engines(spec, source, ranks, plays=samplers is None)
        self.usable = usable_problems(spec, source)
        self.stream, self.counts, self.by_age = ProblemStream(spec, self.usable), Counts(), ByAge()
        self.pipeline = Pipeline(spec, self.engines, self.stream, samplers) if spec.lag or samplers else None
        self.parts = spec.parts()
        for part in self.parts if ranks.is_main_process else ():
            part.setup()

    def iterate(self) -> MetricsRow:
        """The main process gets the metrics. Without a pipeline, the sampler stays in step."""
        ahead = self.pipeline.next_batch(self.counts) if self.pipeline else None
        self.counts.iteration += 1
        row: MetricsRow = {}
        with self.engines.led_by_the_main_process() as is_main_process:
            if is_main_process:
                row = self._lead(ahead)
        self.counts = self.ranks.broadcast(self.counts)
        if not self.pipeline:
            self.engines.sync_weights()
        return row

    def evaluate(self) -> tuple[MetricsRow, list[Trajectory]]:
        """The metrics, and the episodes of the setting's own split."""
        spec = self.spec
        with self.engines.meter("evaluate"):
            play = self.pipeline.player(self.counts) if self.pipeline else self.engines.play
            is_last = self.counts.iteration == spec.iterations
            figures, episodes = evaluate(spec, play, is_last=is_last, usable=self.usable)
            row = {f"eval_{name}": value for name, value in figures.items()}
            if spec.keep_best:  # always on the same problems, which a last evaluation's may not be
                figures = summarise(play(tasks_for(spec, "validation", is_last=False, usable=self.usable)))
                row |= {f"validation_{name}": figures[name] for name in ("success", "score")}
        return row, episodes

    def _lead(self, ahead: PlayedAhead | None) -> MetricsRow:
        iteration = Iteration(
            self.spec, self.parts, self.engines, self.stream, self.counts, self.by_age, ahead
        )
        with self.engines.meter("replay"):  # what the verbs leave is the method's own work
            iteration.run_method()
            row = iteration.metrics()
        buffers = [
            one for one in vars(self.parts.method).values() if isinstance(one, ReplayBuffer | FifoBuffer)
        ]
        if buffers and (sample := iteration.seen_at_birth[::8]):
            row["memory_buffer_gb"] = sum(map(len, buffers)) * fmean(one.nbytes for one in sample) / 1e9
        for part in self.parts:
            row |= _own_metrics(part, taken={*row, *self.counts.row()})
        return row


def _own_metrics(part: Part, taken: set[str]) -> MetricsRow:
    row = {}
    for name, value in part.metrics().items():
        place = f"{type(part).__name__}.metrics: {name}"
        if not isinstance(name, str) or name in taken or name.startswith(_OUR_PREFIXES):
            raise UserError(f"{place} is one of the trainer's own names. Choose another.")
        if not (hasattr(value, "__float__") and math.isfinite(value)):
            raise UserError(f"{place} is {value!r}. Give a finite number, or leave the name out for now.")
        row[name] = float(value)
    return row
