"""A batched sampler in plain torch that reads each token once, and a shared prompt once for all."""

from collections.abc import Sequence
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


class TransformersSampler:
    def __init__(self, policy: Policy, stopping: Stopping, temperature: float) -> None:
        """The policy may be the one that a learner trains."""
        self.policy, self.stopping, self.temperature = policy.to(default_device()), stopping, temperature
        self._held: dict[int, _Held]
        self._start([])

    def load_weights(self, weights: Weights) -> None:
        own = dict(self.policy.network.named_parameters(remove_duplicate=False))
        for name, value in weights:
            own[name].detach().copy_(value)  # torch skips a copy onto itself
        self.sleep()

    def sleep(self) -> None:
        self._start([])

    def close(self) -> None:
        """It uses no process group."""

    @torch.inference_mode()
    def generate(self, requests: Sequence[Request]) -> list[Completion]:
        if self.policy.training:
            self.policy.eval()
        if any(request.episode not in self._held for request in requests):
            self._start([request.episode for request in requests])
        self._held = {request.episode: self._held[request.episode] for request in requests}
        # From here on, an episode goes by its number in the cache.
        asked = {self._held[request.episode].number: request for request in requests}
        replies = {number: Completion([], []) for number in asked}
        # Each request has its own random numbers, so its reply does not depend on its neighbours.
        chances = {number: np.random.default_rng(request.seed) for number, request in asked.items()}
        writing = self._cache.keep(np.array(list(asked))).tolist()
        rows = self._unread([asked[number] for number in writing])
        axes = len(rows[0].inputs.positions)
        hidden, temperature = self._cache.read(rows), requests[0].temperature
        while True:
            logprobs = self.policy.logprobs(hidden, temperature or self.temperature)
            if temperature == 0:
                drawn = logprobs.argmax(1).tolist(), logprobs.amax(1).tolist()
            else:
                drawn = _draw(logprobs, [chances[number].random() for number in writing])
            unfinished = []
            for number, token, logprob in zip(writing, *drawn, strict=True):
                reply = replies[number]
                reply.tokens.append(token)
                reply.logprobs.append(logprob)
                if len(reply.tokens) < asked[number].max_tokens and not self.stopping.ends(reply.tokens):
                    unfinished.append(number)
            if not unfinished:
                return list(replies.values())  # a reply's last token is read with the next prompt
            if len(unfinished) < len(writing):
                writing = self._cache.arrange(np.array(unfinished)).tolist()
            tokens = np.array([replies[number].tokens[-1] for number in writing])
            positions = [self._advance(asked[number]) for number in writing]
            hidden = self._cache.step(
                TokenRun(tokens, np.array([positions] * axes), np.zeros(len(tokens), bool))
            )

    def _start(self, episodes: list[int]) -> None:
        self._held = {episode: _Held(number) for number, episode in enumerate(episodes)}
        self._cache: Cache = (BatchCache if self.policy.packs else SeparateCaches)(self.policy, len(episodes))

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

    def _advance(self, request: Request) -> int:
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
