"""Scores trajectories and takes optimizer steps on them. Every rank passes the whole batch."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from freshper.config.spec import RunSpec
from freshper.errors import UserError
from freshper.learner.batching import MicroBatch, collate, plan
from freshper.learner.engine import Engine
from freshper.objectives.losses import Actions, Loss
from freshper.policy.network import Policy, default_device
from freshper.ranks import Ranks
from freshper.trajectory import Floats, Seen, Trajectory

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
        engine.policy.train()
        if spec.gradient_checkpointing:
            engine.policy.network.gradient_checkpointing_enable({"use_reentrant": False})

    @torch.no_grad()
    def score(self, batch: Sequence[Trajectory]) -> list[Seen]:
        """What the present weights make of each trajectory."""
        scored = []
        for rows, episodes in self._micro_batches(batch):
            scored += _seen(self._evaluate(episodes, entropy_gradient=False), rows, batch)
        return self._in_order(scored)

    @torch.no_grad()
    def score_reference(self, batch: Sequence[Trajectory]) -> list[Floats]:
        """Log-probs of the sampled tokens under the frozen start weights."""
        assert self.reference is not None
        self.reference.to(self.device)
        scored: list[tuple[int, Floats]] = []
        for rows, episodes in self._micro_batches(batch):
            micro = collate(episodes, self.reference, self.device)
            everything = self.reference(micro.inputs, micro.predicts_action, self.spec.temperature).logprobs
            scored += zip(rows, _by_row(_chosen(everything, micro), rows, batch), strict=True)
        self.reference.cpu()  # it is idle for the rest of the iteration
        return self._in_order(scored)

    def step(
        self,
        batch: Sequence[Trajectory],
        loss: Loss,
        learning_rate: float,
        weights: Sequence[float] | None = None,
        denominator: float | None = None,
    ) -> Update:
        """One optimizer step on the weighted sum of the losses, over `denominator` or the sampled tokens."""
        denominator = denominator or sum(len(episode.logprobs) for episode in batch)
        scales = np.asarray([1.0] * len(batch) if weights is None else weights) / denominator
        total, scored = 0.0, []
        for rows, episodes in self._micro_batches(batch):
            actions = self._evaluate(episodes, loss.needs_entropy)
            scale = np.repeat(scales[rows] if rows else 0.0, [len(episode.logprobs) for episode in episodes])
            value = (loss.per_token(actions) * self._joined([scale])).sum()
            self.engine.backward(value)
            total += value.item()
            scored += _seen(actions, rows, batch)
        total = _finite("loss", sum(self.ranks.gather([total])))
        return Update(total, _finite("gradient", self.engine.step(learning_rate)), self._in_order(scored))

    def weights(self) -> Iterator[tuple[str, Tensor]]:
        """One whole parameter at a time, a tied one under each of its names. Every rank must drain this."""
        for name, parameter in self.engine.policy.network.named_parameters(remove_duplicate=False):
            yield name, self.engine.weight(parameter)

    def _evaluate(self, episodes: Sequence[Trajectory], entropy_gradient: bool) -> Actions:
        micro = collate(episodes, self.engine.policy, self.device)
        everything, values = self.engine.forward(micro.inputs, micro.predicts_action, self.spec.temperature)
        with torch.set_grad_enabled(entropy_gradient):
            entropy = -(everything.exp() * everything).sum(-1)
        if values is not None:
            lengths = np.concatenate([episode.reply_lengths for episode in episodes])
            values = values[torch.from_numpy(np.repeat(np.cumsum(lengths) - lengths, lengths))]

        def stored(field: str) -> Tensor | None:
            parts = [getattr(episode, field) for episode in episodes]
            return None if parts[0] is None else self._joined(parts)

        return Actions(
            logprobs=_chosen(everything, micro),
            entropy=entropy,
            behaviour_logprobs=self._joined([episode.logprobs for episode in episodes]),
            reference_logprobs=stored("reference_logprobs"),
            advantages=stored("advantages"),
            values=values,
            value_targets=stored("value_targets"),
        )

    def _micro_batches(self, batch: Sequence[Trajectory]) -> Iterator[tuple[list[int], list[Trajectory]]]:
        """This rank's row numbers with their episodes.

        A rank that has run out gets no rows and one episode to idle on: ZeRO hangs unless all keep in step.
        """
        lengths = [len(episode.tokens) for episode in batch]
        for rows in plan(lengths, self.spec.micro_batch_tokens, self.ranks.size)[self.ranks.rank]:
            yield rows, [batch[row] for row in rows or [lengths.index(min(lengths))]]

    def _joined(self, parts: Sequence[np.ndarray]) -> Tensor:
        return torch.from_numpy(np.concatenate(parts, dtype=np.float32)).to(self.device)

    def _in_order(self, scored: list[tuple[int, T]]) -> list[T]:
        return [values for _, values in sorted(self.ranks.gather(scored), key=lambda pair: pair[0])]


def _chosen(everything: Tensor, micro: MicroBatch) -> Tensor:
    return everything.gather(1, micro.actions[:, None])[:, 0]


def _by_row(per_token: Tensor, rows: list[int], batch: Sequence[Trajectory]) -> list[Floats]:
    ends = np.cumsum([len(batch[row].logprobs) for row in rows], dtype=int)
    return np.split(per_token.detach().cpu().numpy(), ends)[:-1]


def _seen(actions: Actions, rows: list[int], batch: Sequence[Trajectory]) -> list[tuple[int, Seen]]:
    assert actions.entropy is not None
    logprobs, entropy = _by_row(actions.logprobs, rows, batch), _by_row(actions.entropy, rows, batch)
    values = None if actions.values is None else _by_row(actions.values, rows, batch)
    return [
        (row, Seen(logprobs[n], entropy[n], None if values is None else values[n][batch[row].reply_starts]))
        for n, row in enumerate(rows)
    ]


def _finite(what: str, value: float) -> float:
    if not math.isfinite(value):
        raise UserError(
            f"the {what} is {value}, so training stopped. Lower learning_rate, "
            "or look for a reward that is not a finite number."
        )
    return value
