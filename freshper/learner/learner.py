"""Scores trajectories and takes optimizer steps on them. Every rank passes the whole batch."""

import math
from collections import Counter, defaultdict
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
from freshper.learner.objective import IMITATION, Objective
from freshper.objectives import TokenBatch
from freshper.policy.attention import pick
from freshper.policy.network import Policy, Prediction, default_device
from freshper.policy.source import ModelSource
from freshper.ranks import Ranks
from freshper.trajectory import Floats, PolicyOutput, Stop, Trajectory, sampled_tokens
from freshper.transfers import to_device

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
    def __init__(
        self,
        spec: RunSpec,
        engine: Engine,
        ranks: Ranks,
        micro_batch_tokens: int,
        reference: Policy | None = None,
    ) -> None:
        self.spec, self.engine, self.ranks, self.micro_batch_tokens = spec, engine, ranks, micro_batch_tokens
        self.device = default_device()
        self.reference = reference and reference.eval().requires_grad_(False)
        self._proximal: Policy | None = None
        self._steps_since_proximal = 0
        if spec.gradient_checkpointing:
            engine.policy.network.gradient_checkpointing_enable({"use_reentrant": False})

    def score(self, batch: Sequence[Trajectory]) -> list[PolicyOutput]:
        """What the present weights make of each trajectory."""
        self.engine.policy.train()  # as in `step`, since each mode is compiled apart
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
            dtype, kernels = getattr(torch, self.spec.dtype), self.engine.policy.kernels
            self._proximal = Policy(source, dtype, kernels=kernels).eval().requires_grad_(False)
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
        self.engine.policy.train()  # a sampler may share it
        scored = self._watch(batch, idle, self.engine.forward)
        # Nothing is read back until all micro-batches are queued, so the GPU never waits for the host.
        predictions, loss_sums, metric_sums = [], [], defaultdict[str, list[Tensor]](list)
        for micro in self._micro_batches(batch, sorted(set(range(len(batch))).difference(idle))):
            prediction = self._by_token(self.engine.forward(micro.inputs, self.spec.temperature), micro)
            tokens = self._tokens(prediction, micro, objective.loss.needs_proximal)
            losses, metrics = objective.per_token(tokens)
            value = (losses * tokens.repeat(scales[micro.rows] if micro.rows else [0.0])).sum()
            self.engine.backward(value)
            predictions.append((prediction.detach(), micro))
            loss_sums.append(value.detach())
            if micro.rows:
                for name, values in metrics.items():
                    metric_sums[name].append(values.detach().sum())
        scored += _outputs(predictions)
        total, sums = _sum(loss_sums), Counter({name: _sum(parts) for name, parts in metric_sums.items()})
        totals, rank_sums = zip(*self.ranks.gather([(total, sums)]), strict=True)
        total, names = _finite("loss", sum(totals)), dict.fromkeys(name for one in rank_sums for name in one)
        means = {name: sum(one[name] for one in rank_sums) / sampled_tokens(batch) for name in names}
        self._steps_since_proximal += 1
        return Update(
            total, _finite("gradient", self.engine.step(learning_rate)), self._in_order(scored), means
        )

    def take_idle_step(self) -> None:
        """An update that changes nothing, but compiles the kernels and lays out the optimizer's state."""
        batch = [_made_up_episode(number) for number in range(3 * self.ranks.size)]
        self.score(batch)
        self.step(batch, IMITATION, learning_rate=0.0)
        for state in self.engine.optimizer.state.values():
            for moment_or_count in state.values():
                moment_or_count.zero_()

    def weights(self) -> Iterator[tuple[str, Tensor]]:
        """One whole parameter at a time, a tied one under each of its names. Every rank must drain this."""
        named = dict(self.engine.policy.network.named_parameters(remove_duplicate=False))
        return zip(named, self.engine.weights(list(named.values())), strict=True)

    @torch.no_grad()
    def _watch(
        self, batch: Sequence[Trajectory], numbers: Sequence[int], forward: Callable[..., Prediction]
    ) -> list[tuple[int, PolicyOutput]]:
        """This rank's share of the episodes with these `numbers`, without a gradient."""
        predictions = [
            (self._by_token(forward(micro.inputs, self.spec.temperature), micro), micro)
            for micro in self._micro_batches(batch, numbers)
        ]
        return _outputs(predictions)

    def _micro_batches(self, batch: Sequence[Trajectory], numbers: Sequence[int]) -> list[MicroBatch]:
        return micro_batches(batch, numbers, self.engine.policy, self.micro_batch_tokens, self.ranks)

    def _by_token(self, prediction: Prediction, micro: MicroBatch) -> Prediction:
        answers = to_device(micro.answers, self.device)
        logprobs, entropy, values = prediction
        return Prediction(
            pick(logprobs, answers), pick(entropy, answers), None if values is None else pick(values, answers)
        )

    def _tokens(self, prediction: Prediction, micro: MicroBatch, with_proximal: bool) -> TokenBatch:
        logprobs, entropy, values = prediction
        if values is not None:
            lengths = np.concatenate([episode.reply_lengths for episode in micro.episodes])
            values = pick(values, to_device(np.repeat(lengths.cumsum() - lengths, lengths), self.device))
        proximal = logprobs.detach() if with_proximal else None
        if with_proximal and self._proximal and self._steps_since_proximal:
            with torch.no_grad():
                earlier = self._proximal.to(self.device)(micro.inputs, self.spec.temperature)
            proximal = self._by_token(earlier, micro).logprobs
        return TokenBatch(micro.episodes, logprobs, entropy, values, proximal)

    def _in_order(self, scored: list[tuple[int, T]]) -> list[T]:
        return [values for _, values in sorted(self.ranks.gather(scored), key=lambda pair: pair[0])]


def _outputs(predictions: Sequence[tuple[Prediction, MicroBatch]]) -> list[tuple[int, PolicyOutput]]:
    """Each episode's number in the batch, with its part of the predictions, on the host."""
    scored = []
    for prediction, micro in predictions:
        logprobs, entropy = prediction.logprobs.cpu().numpy(), prediction.entropy.cpu().numpy()
        values = None if prediction.values is None else prediction.values.cpu().numpy()
        start = 0
        for row, episode in zip(micro.rows, micro.episodes, strict=False):
            own = slice(start, start + len(episode.logprobs))
            turns = None if values is None else values[own][episode.reply_starts]
            scored.append((row, PolicyOutput(logprobs[own], entropy[own], turns)))
            start = own.stop
    return scored


def _sum(scalars: list[Tensor]) -> float:
    return sum(torch.stack(scalars).tolist())


def _made_up_episode(number: int) -> Trajectory:
    """They share a prompt and differ in length, as real ones do, or those would be compiled anew."""
    prompt, reply = np.arange(10, 47), np.full(5 + number % 3, 50 + number % 200)
    is_action = np.arange(len(prompt) + len(reply)) >= len(prompt)
    tokens, logprobs = np.append(prompt, reply).astype(np.int32), np.zeros(len(reply), np.float32)
    return Trajectory(tokens, is_action, logprobs, np.zeros(1, np.float32), 0.0, False, Stop.FINISHED)


def _finite(what: str, value: float) -> float:
    if not math.isfinite(value):
        raise Diverged(
            f"the {what} is {value}, so training stopped. Lower learning_rate, "
            "or look for a reward that is not a finite number."
        )
    return value
