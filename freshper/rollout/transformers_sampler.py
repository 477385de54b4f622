"""A batched sampler in plain torch that reads each token once, and a shared prompt once for all."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from freshper.policy.network import Policy, default_device
from freshper.policy.tree import TokenRow, TokenRun, lay_out
from freshper.rollout.caches import BatchCache, Cache, SeparateCaches
from freshper.rollout.sampler import Completion, Request, Weights
from freshper.rollout.stopping import Stopping


@dataclass
class _Held:
    """How much of an episode the cache holds."""

    number: int  # in the cache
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
        self._batch = _Batch(self, 0)

    def load_weights(self, weights: Weights) -> None:
        own = dict(self.policy.network.named_parameters(remove_duplicate=False))
        for name, value in weights:
            own[name].detach().copy_(value)  # torch skips a copy onto itself
        self.sleep()

    def sleep(self) -> None:
        self._batch = _Batch(self, 0)

    def close(self) -> None:
        """It uses no process group."""

    def generate(self, requests: Sequence[Request]) -> list[Completion]:
        episodes = [request.episode for request in requests]
        if not self._batch.keep(episodes):
            self._batch = _Batch(self, len(requests))
        for request in requests:
            self._batch.add(request)
        replies: dict[int, Completion] = {}
        while len(replies) < len(requests):
            replies |= self._batch.advance()
        return [replies[episode] for episode in episodes]

    @contextmanager
    def running_batch(self, episodes: int) -> Iterator["_Batch"]:
        self.sleep()
        yield _Batch(self, episodes)


class _Batch:
    def __init__(self, sampler: TransformersSampler, episodes: int) -> None:
        self.policy, self.stopping, self.temperature = sampler.policy, sampler.stopping, sampler.temperature
        self._cache: Cache = (BatchCache if self.policy.packs else SeparateCaches)(self.policy, episodes)
        self._held: dict[int, _Held] = {}
        self._free = list(reversed(range(episodes)))
        # These go by an episode's number in the cache.
        self._joining: dict[int, _Writing] = {}
        self._writing: dict[int, _Writing] = {}

    def add(self, request: Request) -> None:
        if request.episode not in self._held:
            self._held[request.episode] = _Held(self._free.pop())
        writing = _Writing(request, Completion([], []), np.random.default_rng(request.seed))
        self._joining[self._held[request.episode].number] = writing

    def forget(self, episode: int) -> None:
        self._free.append(self._held.pop(episode).number)
        self._cache.clear(self._free[-1])

    @torch.inference_mode()
    def keep(self, episodes: Sequence[int]) -> bool:
        """If it holds these, it gives up the room of all others for good."""
        if held := bool(episodes) and all(episode in self._held for episode in episodes):
            self._held = {episode: self._held[episode] for episode in episodes}
            self._cache.keep(np.array([one.number for one in self._held.values()]))
        return held

    @torch.inference_mode()
    def advance(self) -> dict[int, Completion]:
        """New prompts are read first, in a pass of their own. A reply's last token is read with the next."""
        if self.policy.training:
            self.policy.eval()
        joining, self._joining = self._joining, {}
        self._writing |= joining
        numbers = self._cache.arrange(np.array(list(joining or self._writing))).tolist()
        chosen = [self._writing[number] for number in numbers]
        if joining:
            rows = self._unread([one.request for one in chosen])
            self._axes = len(rows[0].inputs.positions)
            hidden = self._cache.read(rows)
        else:
            tokens = np.array([one.reply.tokens[-1] for one in chosen])
            positions = np.array([[self._count_token(one.request) for one in chosen]] * self._axes)
            hidden = self._cache.step(TokenRun(tokens, positions, np.zeros(len(tokens), bool)))
        ended = {}
        for number, one, token, logprob in zip(numbers, chosen, *self._next(hidden, chosen), strict=True):
            one.reply.tokens.append(token)
            one.reply.logprobs.append(logprob)
            if len(one.reply.tokens) >= one.request.max_tokens or self.stopping.ends(one.reply.tokens):
                ended[one.request.episode] = self._writing.pop(number).reply
        return ended

    def _next(self, hidden: Tensor, chosen: Sequence[_Writing]) -> tuple[list[int], list[float]]:
        temperature = chosen[0].request.temperature
        logprobs = self.policy.logprobs(hidden, temperature or self.temperature)
        if temperature == 0:
            return logprobs.argmax(1).tolist(), logprobs.amax(1).tolist()
        return _draw(logprobs, [one.chances.random() for one in chosen])

    def _unread(self, requests: Sequence[Request]) -> list[TokenRow]:
        """What the cache lacks of each request, which from now on counts as read."""
        rows = []
        histories: dict[object, int] = {}
        for request in requests:
            held, tokens, images = self._held[request.episode], request.tokens, request.images
            row = lay_out(np.array(tokens[held.tokens :]), True, images[held.images :], self.policy.vision)
            row.inputs.positions[:] += held.position
            history = tuple(tokens[: held.tokens]), tuple(images[: held.images])
            rows.append(row._replace(history=histories.setdefault(history, len(histories))))
            held.tokens, held.images = len(tokens), len(images)
            held.position = int(row.inputs.positions.max()) + 1
        return rows

    def _count_token(self, request: Request) -> int:
        """Count one more token as read, and return its position."""
        held = self._held[request.episode]
        held.tokens += 1
        held.position += 1
        return held.position - 1


def _draw(logprobs: Tensor, chances: list[float]) -> tuple[list[int], list[float]]:
    """A token and its log-prob for each row, by inverse transform sampling."""
    cumulative = logprobs.exp().cumsum(1, dtype=torch.float64)
    levels = cumulative.new_tensor(chances)[:, None] * cumulative[:, -1:]
    drawn = torch.searchsorted(cumulative, levels, right=True).clamp(max=logprobs.shape[1] - 1)
    # Over a large vocabulary, float32's softmax misses a total of 1 by about 1e-5.
    return drawn[:, 0].tolist(), (logprobs.gather(1, drawn)[:, 0] - cumulative[:, -1].log()).tolist()
