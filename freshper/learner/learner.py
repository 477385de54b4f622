"""Scores trajectories and takes optimizer steps on them. Every rank passes the whole batch."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from freshper.config.spec import RunSpec
from freshper.errors import Diverged
from freshper.learner.batching import MicroBatch, micro_batches
from freshper.learner.engine import Engine
from freshper.learner.objective import Objective
from freshper.objectives import TokenBatch
from freshper.policy.attention import pick
from freshper.policy.network import Policy, Prediction, default_device
from freshper.policy.source import ModelSource
from freshper.ranks import Ranks
from freshper.trajectory import Floats, PolicyOutput, Trajectory, sampled_tokens

T = TypeVar("T")


@dataclass(frozen=True)
class Update:
    loss: float
    grad_norm: float
    outputs: list[PolicyOutput]
    """Of each trajectory, before the step."""
    metrics: dict[str, float]
    """The loss's own, as means over the batch's sampled tokens."""


class Learner:
    def __init__(self, spec: RunSpec, engine: Engine, ranks: Ranks, reference: Policy | None = None) -> None:
        self.spec, self.engine, self.ranks = spec, engine, ranks
        self.device = default_device()
        self.reference = reference and reference.eval().requires_grad_(False)
        self._proximal: Policy | None = None
        self._steps_since_proximal = 0
        if spec.gradient_checkpointing:
            engine.policy.network.gradient_checkpointing_enable({"use_reentrant": False})
            engine.policy.direct = None

    def score(self, batch: Sequence[Trajectory]) -> list[PolicyOutput]:
        """What the present weights make of each trajectory."""
        return self._in_order(self._watch(batch, range(len(batch)), self.engine.forward))

    def score_reference(self, batch: Sequence[Trajectory]) -> list[Floats]:
        """Log-probs of the sampled tokens under the frozen start weights."""
        assert self.reference is not None
        scored = self._watch(batch, range(len(batch)), self.reference.to(self.device))
        if self.spec.offload_reference:  # it is idle for the rest of the iteration
            self.reference.cpu()
        return [output.logprobs for output in self._in_order(scored)]

    def keep_proximal(self, source: ModelSource) -> None:
        """Copy the present weights, for the losses that read `proximal_logprobs`."""
        if self._proximal is None:
            self._proximal = Policy(source, getattr(torch, self.spec.dtype)).eval().requires_grad_(False)
        own = dict(self._proximal.network.named_parameters(remove_duplicate=False))
        for name, weight in self.weights():
            own[name].copy_(weight)
        self._steps_since_proximal = 0

    def step(
        self,
        batch: Sequence[Trajectory],
        objective: Objective,
        learning_rate: float,
        weights: Sequence[float] | np.ndarray | None = None,
        denominator: float | None = None,
    ) -> Update:
        """One optimizer step on the weighted sum of the losses, over `denominator` or the sampled tokens."""
        denominator = denominator or sampled_tokens(batch)
        scales = np.asarray([1.0] * len(batch) if weights is None else weights) / denominator
        idle = [number for number, episode in enumerate(batch) if objective.is_idle(episode)]
        if len(idle) == len(batch):  # Adam still takes its step, and an engine needs a backward pass for that
            idle.remove(min(idle, key=lambda number: len(batch[number].tokens)))
        total, sums, scored = 0.0, Counter[str](), self._watch(batch, idle, self.engine.forward)
        self.engine.policy.train()  # a sampler may share it
        for micro in self._micro_batches(batch, sorted(set(range(len(batch))).difference(idle))):
            prediction = self._by_token(self.engine.forward(micro.inputs, self.spec.temperature), micro)
            tokens = self._tokens(prediction, micro, objective.loss.needs_proximal)
            losses, metrics = objective.per_token(tokens)
            value = (losses * tokens.repeat(scales[micro.rows] if micro.rows else [0.0])).sum()
            self.engine.backward(value)
            total += value.item()
            sums.update({name: values.sum().item() for name, values in metrics.items() if micro.rows})
            scored += _outputs(prediction, micro)
        totals, rank_sums = zip(*self.ranks.gather([(total, sums)]), strict=True)
        total, names = _finite("loss", sum(totals)), dict.fromkeys(name for one in rank_sums for name in one)
        means = {name: sum(one[name] for one in rank_sums) / sampled_tokens(batch) for name in names}
        self._steps_since_proximal += 1
        return Update(
            total, _finite("gradient", self.engine.step(learning_rate)), self._in_order(scored), means
        )

    def weights(self) -> Iterator[tuple[str, Tensor]]:
        """One whole parameter at a time, a tied one under each of its names. Every rank must drain this."""
        for name, parameter in self.engine.policy.network.named_parameters(remove_duplicate=False):
            yield name, self.engine.weight(parameter)

    @torch.no_grad()
    def _watch(
        self, batch: Sequence[Trajectory], numbers: Sequence[int], forward: Callable[..., Prediction]
    ) -> list[tuple[int, PolicyOutput]]:
        """This rank's share of the episodes with these `numbers`, without a gradient."""
        scored = []
        for micro in self._micro_batches(batch, numbers):
            prediction = forward(micro.inputs, self.spec.temperature)
            scored += _outputs(self._by_token(prediction, micro), micro)
        return scored

    def _micro_batches(self, batch: Sequence[Trajectory], numbers: Sequence[int]) -> list[MicroBatch]:
        return micro_batches(batch, numbers, self.engine.policy, self.spec.micro_batch_tokens, self.ranks)

    def _by_token(self, prediction: Prediction, micro: MicroBatch) -> Prediction:
        answers = torch.from_numpy(micro.answers).to(self.device)
        logprobs, entropy, values = prediction
        return Prediction(
            pick(logprobs, answers), pick(entropy, answers), None if values is None else pick(values, answers)
        )

    def _tokens(self, prediction: Prediction, micro: MicroBatch, with_proximal: bool) -> TokenBatch:
        logprobs, entropy, values = prediction
        if values is not None:
            lengths = np.concatenate([episode.reply_lengths for episode in micro.episodes])
            values = pick(
                values, torch.from_numpy(np.repeat(lengths.cumsum() - lengths, lengths)).to(self.device)
            )
        proximal = logprobs.detach() if with_proximal else None
        if with_proximal and self._proximal and self._steps_since_proximal:
            with torch.no_grad():
                earlier = self._proximal.to(self.device)(micro.inputs, self.spec.temperature)
            proximal = self._by_token(earlier, micro).logprobs
        return TokenBatch(micro.episodes, logprobs, entropy, values, proximal)

    def _in_order(self, scored: list[tuple[int, T]]) -> list[T]:
        return [values for _, values in sorted(self.ranks.gather(scored), key=lambda pair: pair[0])]


def _outputs(prediction: Prediction, micro: MicroBatch) -> list[tuple[int, PolicyOutput]]:
    logprobs, entropy, values = (None if part is None else part.detach().cpu().numpy() for part in prediction)
    assert logprobs is not None and entropy is not None
    scored, start = [], 0
    for row, episode in zip(micro.rows, micro.episodes, strict=False):
        at = slice(start, start := start + len(episode.logprobs))
        turns = None if values is None else values[at][episode.reply_starts]
        scored.append((row, PolicyOutput(logprobs[at], entropy[at], turns)))
    return scored


def _finite(what: str, value: float) -> float:
    if not math.isfinite(value):
        raise Diverged(
            f"the {what} is {value}, so training stopped. Lower learning_rate, "
            "or look for a reward that is not a finite number."
        )
    return value
