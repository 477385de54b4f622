"""Scores trajectories and takes optimizer steps on them. Every rank passes the whole batch."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from freshper.config.spec import RunSpec
from freshper.errors import UserError
from freshper.learner.batching import MicroBatch, micro_batches
from freshper.learner.engine import Engine
from freshper.objectives.losses import Actions, Loss
from freshper.policy.attention import pick
from freshper.policy.network import Policy, Prediction, default_device
from freshper.ranks import Ranks
from freshper.trajectory import Floats, Seen, Trajectory, sampled_tokens

T = TypeVar("T")


@dataclass(frozen=True)
class Update:
    loss: float
    grad_norm: float
    seen: list[Seen]
    """Of each trajectory, before the step."""


class Learner:
    def __init__(self, spec: RunSpec, engine: Engine, ranks: Ranks, reference: Policy | None = None) -> None:
        self.spec, self.engine, self.ranks = spec, engine, ranks
        self.device = default_device()
        self.reference = reference and reference.eval().requires_grad_(False)
        if spec.gradient_checkpointing:
            engine.policy.network.gradient_checkpointing_enable({"use_reentrant": False})

    def score(self, batch: Sequence[Trajectory]) -> list[Seen]:
        """What the present weights make of each trajectory."""
        return self._in_order(self._watch(batch, range(len(batch)), self.engine.forward))

    def score_reference(self, batch: Sequence[Trajectory]) -> list[Floats]:
        """Log-probs of the sampled tokens under the frozen start weights."""
        assert self.reference is not None
        scored = self._watch(batch, range(len(batch)), self.reference.to(self.device))
        if self.spec.offload_reference:  # it is idle for the rest of the iteration
            self.reference.cpu()
        return [seen.logprobs for seen in self._in_order(scored)]

    def step(
        self,
        batch: Sequence[Trajectory],
        loss: Loss,
        learning_rate: float,
        weights: Sequence[float] | None = None,
        denominator: float | None = None,
    ) -> Update:
        """One optimizer step on the weighted sum of the losses, over `denominator` or the sampled tokens."""
        denominator = denominator or sampled_tokens(batch)
        scales = np.asarray([1.0] * len(batch) if weights is None else weights) / denominator
        idle = [number for number, episode in enumerate(batch) if loss.idle(episode)]
        if len(idle) == len(batch):  # Adam still takes its step, and an engine needs a backward pass for that
            idle.remove(min(idle, key=lambda number: len(batch[number].tokens)))
        total, scored = 0.0, self._watch(batch, idle, self.engine.forward)
        self.engine.policy.train()  # a sampler may share it
        for micro in self._micro_batches(batch, sorted(set(range(len(batch))).difference(idle))):
            prediction = self.engine.forward(micro.question, self.spec.temperature)
            prediction = self._by_token(prediction, micro)
            lengths = [len(episode.logprobs) for episode in micro.episodes]
            scale = self._joined([np.repeat(scales[micro.rows] if micro.rows else 0.0, lengths)])
            value = (loss.per_token(self._actions(prediction, micro.episodes)) * scale).sum()
            self.engine.backward(value)
            total += value.item()
            scored += _seen(prediction, micro)
        total = _finite("loss", sum(self.ranks.gather([total])))
        return Update(total, _finite("gradient", self.engine.step(learning_rate)), self._in_order(scored))

    def weights(self) -> Iterator[tuple[str, Tensor]]:
        """One whole parameter at a time, a tied one under each of its names. Every rank must drain this."""
        for name, parameter in self.engine.policy.network.named_parameters(remove_duplicate=False):
            yield name, self.engine.weight(parameter)

    @torch.no_grad()
    def _watch(
        self, batch: Sequence[Trajectory], numbers: Sequence[int], forward: Callable[..., Prediction]
    ) -> list[tuple[int, Seen]]:
        """This rank's share of the episodes with these `numbers`, without a gradient."""
        scored = []
        for micro in self._micro_batches(batch, numbers):
            prediction = forward(micro.question, self.spec.temperature)
            scored += _seen(self._by_token(prediction, micro), micro)
        return scored

    def _micro_batches(self, batch: Sequence[Trajectory], numbers: Sequence[int]) -> list[MicroBatch]:
        return micro_batches(batch, numbers, self.engine.policy, self.spec.micro_batch_tokens, self.ranks)

    def _by_token(self, prediction: Prediction, micro: MicroBatch) -> Prediction:
        answers = torch.from_numpy(micro.answers).to(self.device)
        logprobs, entropy, values = prediction
        return Prediction(
            pick(logprobs, answers), pick(entropy, answers), None if values is None else pick(values, answers)
        )

    def _actions(self, prediction: Prediction, episodes: Sequence[Trajectory]) -> Actions:
        values = prediction.values
        if values is not None:
            lengths = np.concatenate([episode.reply_lengths for episode in episodes])
            values = pick(
                values, torch.from_numpy(np.repeat(lengths.cumsum() - lengths, lengths)).to(self.device)
            )

        def stored(field: str) -> Tensor | None:
            parts = [getattr(episode, field) for episode in episodes]
            return None if parts[0] is None else self._joined(parts)

        return Actions(
            logprobs=prediction.logprobs,
            entropy=prediction.entropy,
            behaviour_logprobs=self._joined([episode.logprobs for episode in episodes]),
            reference_logprobs=stored("reference_logprobs"),
            advantages=stored("advantages"),
            values=values,
            value_targets=stored("value_targets"),
        )

    def _joined(self, parts: Sequence[np.ndarray]) -> Tensor:
        return torch.from_numpy(np.concatenate(parts, dtype=np.float32)).to(self.device)

    def _in_order(self, scored: list[tuple[int, T]]) -> list[T]:
        return [values for _, values in sorted(self.ranks.gather(scored), key=lambda pair: pair[0])]


def _seen(prediction: Prediction, micro: MicroBatch) -> list[tuple[int, Seen]]:
    logprobs, entropy, values = (None if part is None else part.detach().cpu().numpy() for part in prediction)
    assert logprobs is not None and entropy is not None
    scored, start = [], 0
    for row, episode in zip(micro.rows, micro.episodes, strict=False):
        at = slice(start, start := start + len(episode.logprobs))
        turns = None if values is None else values[at][episode.reply_starts]
        scored.append((row, Seen(logprobs[at], entropy[at], turns)))
    return scored


def _finite(what: str, value: float) -> float:
    if not math.isfinite(value):
        raise UserError(
            f"the {what} is {value}, so training stopped. Lower learning_rate, "
            "or look for a reward that is not a finite number."
        )
    return value
