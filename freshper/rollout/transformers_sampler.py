"""A batched sampler in plain torch that keeps its KV cache from one turn to the next."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from transformers import DynamicCache

from freshper.policy.network import Inputs, Policy, default_device
from freshper.rollout.sampler import Completion, Request, Weights


@dataclass
class _Row:
    """How much of an episode the cache holds."""

    tokens: int = 0
    images: int = 0
    position: int = 0


class TransformersSampler:
    """Rows of the cache are episodes. Padding stays in the cache as holes that attention skips."""

    def __init__(self, policy: Policy, stop_tokens: frozenset[int], temperature: float) -> None:
        self.device = default_device()
        self.policy = policy.to(self.device).eval().requires_grad_(False)
        self.stop_tokens, self.temperature = list(stop_tokens), temperature
        self.sleep()

    def load_weights(self, weights: Weights) -> None:
        own = dict(self.policy.network.named_parameters(remove_duplicate=False))
        for name, value in weights:
            own[name].copy_(value)
        self.sleep()

    def sleep(self) -> None:
        self._rows: dict[int, _Row] = {}
        self._cache = DynamicCache()
        self._filled = torch.empty(0)  # (rows, cached places)

    @torch.inference_mode()
    def generate(self, requests: Sequence[Request]) -> list[Completion]:
        self._keep([request.episode for request in requests])
        rows = list(self._rows.values())
        limits = np.array([request.max_tokens for request in requests])
        # Each request has its own random numbers, so its reply does not depend on its neighbours.
        chances: np.ndarray = np.stack([np.random.default_rng(r.seed).random(limits.max()) for r in requests])
        logprobs, axes = self._read_prompts(requests)
        next_position = np.array([row.position for row in rows])
        writing = np.ones(len(requests), bool)
        lengths = np.zeros(len(requests), int)
        tokens: list[np.ndarray] = []
        token_logprobs = []
        while True:
            drawn = _draw(logprobs, self._tensor(chances[:, len(tokens)]))
            tokens.append(drawn[:, 0].cpu().numpy())
            token_logprobs.append(logprobs.gather(1, drawn)[:, 0].cpu().numpy())
            lengths += writing
            writing &= ~np.isin(tokens[-1], self.stop_tokens) & (lengths < limits)
            if not writing.any():
                break
            positions = self._tensor(next_position + lengths - 1)[None, :, None].expand(axes, -1, -1)
            logprobs = self._extend(Inputs(drawn, positions), writing[:, None])
        for row, length in zip(rows, lengths.tolist(), strict=True):
            # A reply's last token is read with the next prompt.
            row.tokens += length - 1
            row.position += length - 1
        by_row = zip(np.stack(tokens, 1).tolist(), np.stack(token_logprobs, 1).tolist(), lengths, strict=True)
        return [Completion(ids[:length], values[:length]) for ids, values, length in by_row]

    def _keep(self, episodes: list[int]) -> None:
        """Drop the episodes that have ended, or start afresh for new ones."""
        place = {episode: index for index, episode in enumerate(self._rows)}
        if not place.keys() >= set(episodes):
            self.sleep()
            self._filled = torch.zeros(len(episodes), 0, dtype=torch.bool, device=self.device)
        elif episodes != list(place):
            kept = self._tensor(np.array([place[episode] for episode in episodes]))
            self._cache.batch_select_indices(kept)
            self._filled = self._filled[kept]
        self._rows = {episode: self._rows.get(episode, _Row()) for episode in episodes}

    def _read_prompts(self, requests: Sequence[Request]) -> tuple[Tensor, int]:
        """Run what the cache lacks, padded on the left. Also returns the number of position axes."""
        news = []
        images: list[bytes] = []
        for request, row in zip(requests, self._rows.values(), strict=True):
            tokens, new_images = np.array(request.tokens[row.tokens :]), request.images[row.images :]
            is_image, positions = self.policy.layout(tokens, True, new_images)
            news.append((tokens, is_image, positions + row.position))
            images += new_images
            row.tokens, row.images = len(request.tokens), len(request.images)
            row.position += int(positions.max()) + 1
        shape = len(news), max(len(tokens) for tokens, _, _ in news)
        axes = len(news[0][2])
        all_tokens, all_positions = np.zeros(shape, np.int64), np.zeros((axes, *shape), np.int64)
        all_images, real = np.zeros(shape, bool), np.zeros(shape, bool)
        for index, (tokens, is_image, positions) in enumerate(news):
            at = index, slice(-len(tokens), None)
            all_tokens[at], all_images[at], all_positions[:, *at], real[at] = (
                tokens,
                is_image,
                positions,
                True,
            )
        inputs = Inputs(
            self._tensor(all_tokens), self._tensor(all_positions), self._tensor(all_images), images
        )
        return self._extend(inputs, real), axes

    def _extend(self, inputs: Inputs, real: np.ndarray) -> Tensor:
        self._filled = torch.cat([self._filled, self._tensor(real)], 1)
        last = slice(None), -1
        return self.policy(
            inputs, last, self.temperature, attention_mask=self._filled, past_key_values=self._cache
        ).logprobs

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, device=self.device)


def _draw(logprobs: Tensor, chances: Tensor) -> Tensor:
    """Inverse transform sampling: (rows, vocabulary) and (rows,) give (rows, 1)."""
    cumulative = logprobs.exp().cumsum(1, dtype=torch.float64)
    drawn = torch.searchsorted(cumulative, chances[:, None] * cumulative[:, -1:], right=True)
    return drawn.clamp(max=logprobs.shape[1] - 1)
