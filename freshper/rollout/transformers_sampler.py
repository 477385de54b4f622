"""A batched sampler on the learner's own forward pass. It reads each token once, and a shared prompt once."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch

from freshper.policy.kernels import trying_kernels
from freshper.policy.network import Policy, default_device
from freshper.policy.tree import TokenRow, lay_out
from freshper.rollout.decoding import (
    BatchDecoder,
    Decoder,
    LastToken,
    SeparateDecoder,
    Temperature,
    write_one,
)
from freshper.rollout.sampler import Completion, Request, Weights, generate
from freshper.rollout.stopping import Stopping

STEPS_BEFORE_JOINING = 16  # new prompts need a pass of their own, so they wait for company


@dataclass
class _Held:
    """How much of an episode the cache holds."""

    tokens: int = 0
    images: int = 0
    position: int = 0


@dataclass
class _Writing:
    request: Request
    reply: Completion
    chances: np.random.Generator  # its own, so that a reply does not depend on its neighbours


class TransformersSampler:
    def __init__(self, policy: Policy, stopping: Stopping, temperature: float) -> None:
        """The policy may be the one that a learner trains."""
        self.policy, self.stopping, self.temperature = policy.to(default_device()), stopping, temperature
        self._decoder: Decoder | None = None
        if not policy.kernels.are_plain:
            with trying_kernels("sampler"), self.running_batch(3) as batch:
                generate(batch, [Request(n, range(10, 47 + n), (), 4, n) for n in range(3)])

    def load_weights(self, weights: Weights) -> None:
        own = dict(self.policy.network.named_parameters(remove_duplicate=False))
        for name, value in weights:
            own[name].detach().copy_(value)  # torch skips a copy onto itself

    def sleep(self) -> None:
        self._decoder = None

    def close(self) -> None:
        """It uses no process group."""

    @contextmanager
    def running_batch(self, episodes: int) -> Iterator["_Batch"]:
        decoder = self._decoder or (BatchDecoder if self.policy.packs else SeparateDecoder)(self.policy)
        decoder.clear(episodes)
        if self.policy.kernels.cuda_graphs:  # they last as long as the memory that they were recorded on
            self._decoder = decoder
        self.policy.eval()
        yield _Batch(self, decoder)


class _Batch:
    def __init__(self, sampler: TransformersSampler, decoder: Decoder) -> None:
        self._policy, self._stopping, self._decoder = sampler.policy, sampler.stopping, decoder
        self._default_temperature = sampler.temperature
        self._held: dict[int, _Held] = {}
        self._joining: list[_Writing] = []
        self._writing: list[_Writing] = []
        self._steps_since_joining = 0

    def add(self, request: Request) -> None:
        self._joining.append(_Writing(request, Completion([], []), np.random.default_rng(request.seed)))

    def forget(self, episode: int) -> None:
        del self._held[episode]
        self._decoder.forget(episode)

    @torch.inference_mode()
    def advance(self) -> dict[int, Completion]:
        if self._joining and (not self._writing or self._steps_since_joining >= STEPS_BEFORE_JOINING):
            ended = self._begin_replies()
        else:
            ended = self._continue_replies()
        self._writing = [one for one in self._writing if one.request.episode not in ended]
        return ended

    def _begin_replies(self) -> dict[int, Completion]:
        joining, self._joining, self._steps_since_joining = self._joining, [], 0
        self._writing += joining
        requests = [one.request for one in joining]
        hidden = self._decoder.read([request.episode for request in requests], self._unread(requests))
        written = write_one(self._policy, hidden, _chances(joining, 1), self._temperature())
        ended = {}
        for one, tokens, logprobs in zip(joining, *written, strict=True):
            if self._append(one, tokens, logprobs):
                ended[one.request.episode] = one.reply
        return ended

    def _continue_replies(self) -> dict[int, Completion]:
        """A reply's last token is left unread, and is read with the next prompt."""
        writing = self._writing
        steps = min(
            self._decoder.steps, max(one.request.max_tokens - len(one.reply.tokens) for one in writing)
        )
        self._steps_since_joining += steps
        ends = [
            LastToken(one.request.episode, one.reply.tokens[-1], self._held[one.request.episode].position)
            for one in writing
        ]
        written = self._decoder.write(ends, _chances(writing, steps), self._temperature())
        ended = {}
        for one, tokens, logprobs in zip(writing, *written, strict=True):
            episode, before = one.request.episode, len(one.reply.tokens)
            if self._append(one, tokens, logprobs):
                ended[episode] = one.reply
            kept = len(one.reply.tokens) - before
            self._held[episode].tokens += kept
            self._held[episode].position += kept
            if kept < steps:
                self._decoder.take_back(episode, steps - kept)
        return ended

    def _append(self, one: _Writing, tokens: list[int], logprobs: list[float]) -> bool:
        """Add tokens to a reply until it ends, and return whether it has."""
        reply = one.reply
        for token, logprob in zip(tokens, logprobs, strict=True):
            reply.tokens.append(token)
            reply.logprobs.append(logprob)
            if len(reply.tokens) >= one.request.max_tokens or self._stopping.ends(reply.tokens):
                return True
        return False

    def _temperature(self) -> Temperature:
        asked = self._writing[0].request.temperature
        return Temperature(asked or self._default_temperature, greedy=asked == 0)

    def _unread(self, requests: Sequence[Request]) -> list[TokenRow]:
        """What the cache lacks of each request, which from now on counts as read."""
        rows = []
        histories: dict[object, int] = {}
        for request in requests:
            held, tokens, images = (
                self._held.setdefault(request.episode, _Held()),
                request.tokens,
                request.images,
            )
            row = lay_out(np.array(tokens[held.tokens :]), True, images[held.images :], self._policy.vision)
            row.inputs.positions[:] += held.position
            history = tuple(tokens[: held.tokens]), tuple(images[: held.images])
            rows.append(row._replace(history=histories.setdefault(history, len(histories))))
            held.tokens, held.images = len(tokens), len(images)
            held.position = int(row.inputs.positions.max()) + 1
        return rows


def _chances(replies: Sequence[_Writing], steps: int) -> np.ndarray:
    return np.array([one.chances.random(steps) for one in replies])
