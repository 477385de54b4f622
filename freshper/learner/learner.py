"""Scoring trajectories and taking optimizer steps on them.

Every rank passes the whole batch, computes its share, and gets the results of all ranks.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from freshper.config.spec import RunSpec
from freshper.devices import default_device, to_device
from freshper.errors import Diverged, UserError
from freshper.learner.batching import MicroBatch, micro_batches
from freshper.learner.engine import Engine
from freshper.objectives.losses import Imitation, Loss, TokenBatch, bounded_exp
from freshper.policy.attention import gather_rows
from freshper.policy.network import ForwardInputs, Policy, Prediction
from freshper.policy.source import ModelSource
from freshper.ranks import Ranks
from freshper.trajectory import Floats, PolicyOutput, Stop, Trajectory, sampled_tokens

Forward = Callable[[ForwardInputs, float], Prediction]
Predictions = list[tuple[MicroBatch, Prediction]]


@dataclass(frozen=True)
class Objective:
    """What an update minimises: a loss, and the coefficients of the terms that a run adds to any loss."""

    loss: Loss
    kl_loss: float = 0.0
    entropy_bonus: float = 0.0
    value_loss: float = 0.0

    def per_token(self, tokens: TokenBatch) -> tuple[Tensor, Mapping[str, Tensor]]:
        """Return the objective and the loss's own metrics, each with one value for every sampled token."""
        loss, metrics = self.loss.with_metrics(tokens)
        for name, values in {"the loss": loss, **metrics}.items():
            if not isinstance(values, Tensor) or values.shape != tokens.logprobs.shape:
                raise UserError(
                    f"{type(self.loss).__name__}.per_token: {name} must be a tensor with one value for each "
                    "token, shaped like tokens.logprobs. The trainer takes the mean itself."
                )
        if self.kl_loss:
            log_ratio = tokens.stored("reference_logprobs") - tokens.logprobs
            loss = loss + self.kl_loss * (bounded_exp(log_ratio) - log_ratio - 1)  # the k3 estimator
        if self.entropy_bonus:
            loss = loss - self.entropy_bonus * tokens.entropy
        if self.value_loss:
            assert tokens.values is not None
            # Huber's loss, or a reward of −100 would drown the policy's gradient in the shared layers.
            targets = tokens.stored("value_targets")
            error = torch.nn.functional.huber_loss(tokens.values, targets, reduction="none")
            loss = loss + self.value_loss * error
        return loss, metrics

    def has_zero_gradient(self, episode: Trajectory) -> bool:
        """Return whether an episode's loss and gradient are exactly 0, whatever the weights."""
        if not self.loss.zero_without_advantage or self.kl_loss or self.entropy_bonus or self.value_loss:
            return False
        return episode.advantages is not None and not episode.advantages.any()


IMITATION = Objective(Imitation())


@dataclass(frozen=True)
class Update:
    loss: float
    grad_norm: float  # before clipping
    outputs: list[PolicyOutput]  # of each trajectory, before the step
    metrics: dict[str, float]  # the loss's own, as means over the batch's sampled tokens


class Learner:
    def __init__(
        self,
        spec: RunSpec,
        engine: Engine,
        ranks: Ranks,
        micro_batch_tokens: int,
        reference: Policy | None = None,
    ) -> None:
        self.spec = spec
        self.engine = engine
        self.ranks = ranks
        self.micro_batch_tokens = micro_batch_tokens
        self.device = default_device()
        self.reference = reference
        if reference is not None:
            reference.eval().requires_grad_(False)
        self._proximal: Policy | None = None
        self._proximal_adapter: dict[str, Tensor] = {}
        self._steps_since_proximal = 0
        self._start_weights: list[Tensor] = []
        if spec.gradient_checkpointing:
            engine.policy.network.gradient_checkpointing_enable({"use_reentrant": False})
            if engine.policy.lora:  # or the backward pass would go through the frozen vision tower
                engine.policy.network.disable_input_require_grads()

    def step(
        self,
        batch: Sequence[Trajectory],
        objective: Objective,
        learning_rate: float,
        weights: Sequence[float] | np.ndarray | None = None,
        denominator: float | None = None,
    ) -> Update:
        """Take one optimizer step on Σ weights[episode] × objective[token] / denominator.

        By default every weight is 1, and the denominator is the number of sampled tokens.
        """
        token_count = sampled_tokens(batch)
        scales = np.ones(len(batch)) if weights is None else np.asarray(weights)
        scales = scales / (denominator or token_count)

        trained = [index for index, episode in enumerate(batch) if not objective.has_zero_gradient(episode)]
        if not trained:  # Adam still takes its step, and an engine needs a backward pass for that
            trained = [int(np.argmin([len(episode.tokens) for episode in batch]))]
        only_scored = sorted(set(range(len(batch))).difference(trained))

        # Nothing is read from the device until all micro-batches are queued, so it never waits for the host.
        self.engine.policy.train()  # a sampler may share it
        predictions = self._predict_without_gradient(self.engine.forward, batch, only_scored)
        loss_sums = []
        metric_sums = defaultdict(list)
        micros = self._micro_batches(batch, trained)
        needs_proximal = objective.loss.needs_proximal
        proximal_logprobs = iter(self._score_proximal(micros) if needs_proximal else [])
        for micro in micros:
            prediction = self._predict(self.engine.forward, micro)
            proximal = next(proximal_logprobs, prediction.logprobs.detach()) if needs_proximal else None
            tokens = self._token_batch(prediction, micro, proximal)
            losses, metrics = objective.per_token(tokens)
            token_scales = tokens.repeat([0.0] if micro.is_filler else scales[micro.indices])
            loss = (losses * token_scales).sum()
            self.engine.backward(loss)

            predictions.append((micro, prediction.detach()))
            loss_sums.append(loss.detach())
            if not micro.is_filler:
                for name, values in metrics.items():
                    metric_sums[name].append(values.detach().sum())

        total_loss, totals = self._sum_over_ranks(loss_sums, metric_sums)
        _check_finite("loss", total_loss)
        grad_norm = self.engine.step(learning_rate)
        _check_finite("gradient", grad_norm)
        self._steps_since_proximal += 1
        means = {name: total / token_count for name, total in totals.items()}
        return Update(total_loss, grad_norm, self._gather_outputs(predictions), means)

    def score(self, batch: Sequence[Trajectory]) -> list[PolicyOutput]:
        """Return each trajectory's log-probs, entropies and values under the present weights."""
        self.engine.policy.train()  # as in `step`, since each mode is compiled apart
        predictions = self._predict_without_gradient(self.engine.forward, batch, range(len(batch)))
        return self._gather_outputs(predictions)

    def score_reference(self, batch: Sequence[Trajectory]) -> list[Floats]:
        """Return each trajectory's log-probs under the frozen start weights."""
        if self.engine.policy.lora:
            with self.using_adapter({name: torch.zeros_like(weight) for name, weight in self.weights()}):
                return [output.logprobs for output in self.score(batch)]
        assert self.reference is not None
        predictions = self._predict_without_gradient(self.reference.to(self.device), batch, range(len(batch)))
        if self.spec.offload_reference:  # it is not needed for the rest of the iteration
            self.reference.cpu()
        return [output.logprobs for output in self._gather_outputs(predictions)]

    def keep_proximal(self, source: ModelSource) -> None:
        """Copy the present weights, for the losses that read `proximal_logprobs`."""
        self._steps_since_proximal = 0
        if self.engine.policy.lora:
            self._proximal_adapter = {name: weight.clone() for name, weight in self.weights()}
            return
        if self._proximal is None:
            dtype, kernels = getattr(torch, self.spec.dtype), self.engine.policy.kernels
            self._proximal = Policy(source, dtype, kernels=kernels).eval().requires_grad_(False)
        parameters = self._proximal.parameters_by_name()
        for name, weight in self.weights():
            parameters[name].copy_(weight)

    def keep_start_weights(self) -> None:
        """Copy the present weights to the host, for `reset`. Do so before a checkpoint is loaded."""
        parameters = [parameter for _, parameter in self.engine.policy.stored_parameters()]
        self._start_weights = [weight.to("cpu", copy=True) for weight in self.engine.weights(parameters)]

    def reset(self, share: float) -> None:
        """Move every trained weight this share of the way back to the kept one."""
        parameters = [parameter for _, parameter in self.engine.policy.stored_parameters()]
        self.engine.move_towards(parameters, self._start_weights, share)
        self._steps_since_proximal += 1

    @contextmanager
    def using_adapter(self, adapter: Mapping[str, Tensor]) -> Iterator[None]:
        """Put other values in the adapter for a block that takes no step. Every rank must give the same.

        So the reference, proximal and lagged policies share the learner's base, hooks and compiled code.
        """
        parameters = self.engine.policy.parameters_by_name()
        own = [weight.clone() for _, weight in self.weights()]
        self.engine.assign(list(parameters.values()), [adapter[name] for name in parameters])
        try:
            yield
        finally:
            self.engine.assign(list(parameters.values()), own)

    def take_idle_step(self) -> None:
        """Take a step that changes no weight, but compiles the kernels and leaves Adam's state at zero."""
        batch = [_dummy_episode(number) for number in range(3 * self.ranks.size)]
        self.score(batch)
        self.step(batch, IMITATION, learning_rate=0.0)
        for state in self.engine.optimizer.state.values():
            for moment_or_count in state.values():
                moment_or_count.zero_()

    def weights(self) -> Iterator[tuple[str, Tensor]]:
        """Yield the policy's `parameters_by_name`, each one whole. Every rank must take all of them."""
        parameters = self.engine.policy.parameters_by_name()
        return zip(parameters, self.engine.weights(list(parameters.values())), strict=True)

    def _micro_batches(self, batch: Sequence[Trajectory], indices: Sequence[int]) -> list[MicroBatch]:
        return micro_batches(batch, indices, self.engine.policy, self.micro_batch_tokens, self.ranks)

    def _predict(self, forward: Forward, micro: MicroBatch) -> Prediction:
        """Return a prediction for each sampled token of the micro-batch, episode after episode."""
        by_target = forward(micro.inputs, self.spec.temperature)
        return by_target.select(to_device(micro.target_index, self.device))

    @torch.no_grad()
    def _predict_without_gradient(
        self, forward: Forward, batch: Sequence[Trajectory], indices: Sequence[int]
    ) -> Predictions:
        return [(micro, self._predict(forward, micro)) for micro in self._micro_batches(batch, indices)]

    @torch.no_grad()
    def _score_proximal(self, micros: Sequence[MicroBatch]) -> list[Tensor]:
        """Return each micro-batch's proximal log-probs, or none while the weights have not moved."""
        if self._steps_since_proximal and self._proximal_adapter:
            with self.using_adapter(self._proximal_adapter):
                return [self._predict(self.engine.forward, micro).logprobs for micro in micros]
        if self._steps_since_proximal and self._proximal is not None:
            return [self._predict(self._proximal.to(self.device), micro).logprobs for micro in micros]
        return []

    def _token_batch(self, prediction: Prediction, micro: MicroBatch, proximal: Tensor | None) -> TokenBatch:
        logprobs, entropy, values = prediction
        if values is not None:
            # The critic judges turns, so every token gets the value at the start of its reply.
            lengths = np.concatenate([episode.reply_lengths for episode in micro.episodes])
            reply_starts = np.repeat(lengths.cumsum() - lengths, lengths)
            values = gather_rows(values, to_device(reply_starts, self.device))
        return TokenBatch(micro.episodes, logprobs, entropy, values, proximal)

    def _sum_over_ranks(
        self, losses: list[Tensor], metrics: Mapping[str, list[Tensor]]
    ) -> tuple[float, dict[str, float]]:
        """Return the sums of the loss and of each metric, over all micro-batches of all ranks."""
        own_metrics = {name: _sum(parts) for name, parts in metrics.items()}
        total_loss = 0.0
        totals: dict[str, float] = defaultdict(float)
        for rank_loss, rank_metrics in self.ranks.gather([(_sum(losses), own_metrics)]):
            total_loss += rank_loss
            for name, value in rank_metrics.items():
                totals[name] += value
        return total_loss, totals

    def _gather_outputs(self, predictions: Predictions) -> list[PolicyOutput]:
        """Split the predictions by episode, and return those of all ranks in the order of the batch."""
        outputs = []
        for micro, prediction in predictions:
            if micro.is_filler:
                continue
            logprobs, entropy = prediction.logprobs.cpu().numpy(), prediction.entropy.cpu().numpy()
            values = None if prediction.values is None else prediction.values.cpu().numpy()
            start = 0
            for index, episode in zip(micro.indices, micro.episodes, strict=True):
                end = start + len(episode.logprobs)
                turn_values = None if values is None else values[start + episode.reply_starts]
                outputs.append((index, PolicyOutput(logprobs[start:end], entropy[start:end], turn_values)))
                start = end
        by_index = dict(self.ranks.gather(outputs))
        return [by_index[index] for index in range(len(by_index))]


def _sum(scalars: list[Tensor]) -> float:
    """Add up scalars with one read from their device."""
    return sum(torch.stack(scalars).tolist())


def _check_finite(name: str, value: float) -> None:
    if not math.isfinite(value):
        raise Diverged(
            f"the {name} is {value}, so training stopped. Lower learning_rate, "
            "or look for a reward that is not a finite number."
        )


def _dummy_episode(number: int) -> Trajectory:
    """Dummies share a prompt and differ in length, as real episodes do, or those would be compiled anew."""
    prompt = np.arange(10, 47)
    reply = np.full(5 + number % 3, 50 + number % 200)
    return Trajectory(
        tokens=np.append(prompt, reply).astype(np.int32),
        is_action=np.arange(len(prompt) + len(reply)) >= len(prompt),
        logprobs=np.zeros(len(reply), np.float32),
        rewards=np.zeros(1, np.float32),
        score=0.0,
        success=False,
        stop=Stop.FINISHED,
    )
