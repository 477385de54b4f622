"""A batched sampler on the learner's own forward pass. It reads each token once, and a shared prompt once."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch

from freshper.devices import default_device
from freshper.policy.kernels import trying_kernels
from freshper.policy.network import Policy
from freshper.policy.tree import Row, make_row
from freshper.rollout.decoding import (
    BatchDecoder,
    LastToken,
    SeparateDecoder,
    Temperature,
    Uniforms,
    sample_next,
)
from freshper.rollout.sampler import Completion, Request, Stopping, Weights, generate

STEPS_BETWEEN_PREFILLS = 16  # new prompts need a pass of their own, so they wait for others to join them

Decoder = BatchDecoder | SeparateDecoder


class TransformersSampler:
    def __init__(self, policy: Policy, stopping: Stopping, temperature: float) -> None:
        """The policy may be the one that a learner trains."""
        self.policy = policy.to(default_device())
        self.stopping = stopping
        self.temperature = temperature
        self._kept_decoder: Decoder | None = None
        if not policy.kernels.are_plain:
            requests = [Request(n, range(10, 47 + n), images=(), max_tokens=4, seed=n) for n in range(3)]
            with trying_kernels("sampler"), self.running_batch(len(requests)) as batch:
                generate(batch, requests)

    @contextmanager
    def running_batch(self, episodes: int) -> Iterator["_Batch"]:
        decoder = self._kept_decoder
        if decoder is None:
            decoder = BatchDecoder(self.policy) if self.policy.is_packable else SeparateDecoder(self.policy)
        decoder.clear(episodes)
        if self.policy.kernels.cuda_graphs:  # graphs last as long as the memory that they were recorded on
            self._kept_decoder = decoder
        self.policy.eval()
        yield _Batch(self, decoder)

    def load_weights(self, weights: Weights) -> None:
        parameters = self.policy.parameters_by_name()
        for name, weight in weights:
            parameters[name].detach().copy_(weight)  # torch skips a copy onto itself

    def sleep(self) -> None:
        self._kept_decoder = None

    def close(self) -> None:
        """This sampler uses no process group."""


@dataclass
class _Cached:
    """How much of an episode is in the cache. A reply's last token is read only with the next prompt."""

    tokens: int = 0
    images: int = 0
    next_position: int = 0


@dataclass
class _Generation:
    request: Request
    completion: Completion  # so far
    rng: np.random.Generator


class _Batch:
    """Requests wait for the next prefill, and then run until their replies end."""

    def __init__(self, sampler: TransformersSampler, decoder: Decoder) -> None:
        self._sampler = sampler
        self._decoder = decoder
        self._cached: dict[int, _Cached] = {}  # by episode
        self._waiting: list[_Generation] = []
        self._running: list[_Generation] = []
        self._steps_since_prefill = 0

    def add(self, request: Request) -> None:
        self._waiting.append(_Generation(request, Completion([], []), np.random.default_rng(request.seed)))

    def forget(self, episode: int) -> None:
        del self._cached[episode]
        self._decoder.forget(episode)

    @torch.inference_mode()
    def advance(self) -> dict[int, Completion]:
        if self._waiting and (not self._running or self._steps_since_prefill >= STEPS_BETWEEN_PREFILLS):
            ended = self._prefill()
        else:
            ended = self._decode()
        self._running = [one for one in self._running if one.request.episode not in ended]
        return ended

    def _prefill(self) -> dict[int, Completion]:
        """Read the waiting prompts, and sample the first token of each reply."""
        starting, self._waiting = self._waiting, []
        self._running += starting
        self._steps_since_prefill = 0
        requests = [one.request for one in starting]
        hidden = self._decoder.prefill([request.episode for request in requests], self._new_rows(requests))
        sampled = sample_next(self._sampler.policy, hidden, _uniforms(starting, 1), self._temperature())

        ended = {}
        for one, tokens, logprobs in zip(starting, *sampled, strict=True):
            if self._append(one, tokens, logprobs):
                ended[one.request.episode] = one.completion
        return ended

    def _decode(self) -> dict[int, Completion]:
        """Sample one or more tokens of every running reply."""
        most_left = max(one.request.max_tokens - len(one.completion.tokens) for one in self._running)
        steps = min(self._decoder.max_steps, most_left)
        self._steps_since_prefill += steps
        last = []
        for one in self._running:
            episode = one.request.episode
            last.append(LastToken(episode, one.completion.tokens[-1], self._cached[episode].next_position))
        sampled = self._decoder.decode(last, _uniforms(self._running, steps), self._temperature())

        ended = {}
        for one, tokens, logprobs in zip(self._running, *sampled, strict=True):
            episode = one.request.episode
            length_before = len(one.completion.tokens)
            if self._append(one, tokens, logprobs):
                ended[episode] = one.completion
            kept = len(one.completion.tokens) - length_before
            self._cached[episode].tokens += kept
            self._cached[episode].next_position += kept
            if kept < steps:
                self._decoder.rewind(episode, steps - kept)
        return ended

    def _append(self, one: _Generation, tokens: list[int], logprobs: list[float]) -> bool:
        """Add tokens to a reply until it ends, and return whether it has."""
        reply = one.completion
        for token, logprob in zip(tokens, logprobs, strict=True):
            reply.tokens.append(token)
            reply.logprobs.append(logprob)
            if len(reply.tokens) >= one.request.max_tokens or self._sampler.stopping.ends(reply.tokens):
                return True
        return False

    def _temperature(self) -> Temperature:
        requested = self._running[0].request.temperature
        return Temperature(requested or self._sampler.temperature, greedy=requested == 0)

    def _new_rows(self, requests: Sequence[Request]) -> list[Row]:
        """Return what the cache lacks of each request, and count that as cached."""
        rows = []
        history_ids: dict[object, int] = {}
        for request in requests:
            cached = self._cached.setdefault(request.episode, _Cached())
            tokens, images = request.tokens, request.images
            new_tokens, new_images = np.array(tokens[cached.tokens :]), images[cached.images :]
            row = make_row(new_tokens, True, new_images, self._sampler.policy.vision)
            row.inputs.positions[:] += cached.next_position
            history = tuple(tokens[: cached.tokens]), tuple(images[: cached.images])
            rows.append(row._replace(history=history_ids.setdefault(history, len(history_ids))))

            cached.tokens, cached.images = len(tokens), len(images)
            cached.next_position = int(row.inputs.positions.max()) + 1
        return rows


def _uniforms(generations: Sequence[_Generation], steps: int) -> Uniforms:
    return np.array([one.rng.random(steps) for one in generations])
