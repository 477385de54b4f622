"""Writing the next tokens of many replies. On a GPU, the step is replayed from a CUDA graph."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from transformers import DynamicCache

from freshper.policy.network import Policy
from freshper.policy.tree import TokenRow, TokenRun
from freshper.rollout.caches import BatchCache
from freshper.transfers import to_device

STEPS_OF_A_GRAPH = 8  # replayed between two looks at the tokens, each of which makes the GPU wait
_BLOCK = 128  # tokens of the vocabulary
_BELOW_ONE = 1 - 1e-12


class Temperature(NamedTuple):
    value: float
    greedy: bool
    """If so, the likeliest token is taken, and `value` only scales its log-prob."""


class LastToken(NamedTuple):
    """The end of a reply under way, which its cache has yet to read."""

    episode: int
    token: int
    position: int


Written = tuple[list[list[int]], list[list[float]]]
"""Each reply's new tokens, and their log-probs."""


class Decoder(Protocol):
    steps: int
    """The most tokens that one call of `write` adds to a reply."""

    def clear(self, capacity: int) -> None:
        """Forget every episode, and expect up to `capacity` at once."""

    def forget(self, episode: int) -> None: ...

    def read(self, episodes: Sequence[int], rows: Sequence[TokenRow]) -> Tensor:
        """Add a row of tokens to each episode, and return the last token's hidden state for each."""

    def write(
        self, ends: Sequence[LastToken], chances: NDArray[np.float64], temperature: Temperature
    ) -> Written:
        """One more token for each of the `chances`, which are (replies, steps) uniform random numbers."""

    def take_back(self, episode: int, count: int) -> None:
        """Forget the tokens that the last `write` read past the end of a reply."""


class BatchDecoder:
    """Its step works only on tensors that stay in place, and never waits for the device."""

    def __init__(self, policy: Policy) -> None:
        self.policy, self.cache = policy, BatchCache(policy)
        self.steps = STEPS_OF_A_GRAPH if policy.kernels.cuda_graphs else 1
        self._allocate()

    def clear(self, capacity: int) -> None:
        self.cache.clear(capacity)

    def forget(self, episode: int) -> None:
        self.cache.forget(episode)

    def read(self, episodes: Sequence[int], rows: Sequence[TokenRow]) -> Tensor:
        return self.cache.read(episodes, rows)

    def take_back(self, episode: int, count: int) -> None:
        self.cache.lengths[self.cache.episodes == episode] -= count

    def write(
        self, ends: Sequence[LastToken], chances: NDArray[np.float64], temperature: Temperature
    ) -> Written:
        cache, steps = self.cache, chances.shape[1]
        episodes, tokens, positions = zip(*ends, strict=True)
        cache.reserve(int(cache.lengths.max()) + steps)
        if self._moves != cache.moves:
            self._allocate()
        # Rounding up takes in other slots. They write past their episode's end, where nothing is read.
        rows = cache.rounded(len(ends))
        cache.move_to_front(episodes, rows)
        width = cache.rounded(int(cache.lengths[:rows].max()) + steps)

        slots = cache.slots_of(episodes)
        state, by_step = np.zeros(self._state.shape, np.int64), np.zeros(self._chances.shape)
        state[0, slots], state[1, slots], state[2] = tokens, positions, cache.lengths
        by_step[:steps, slots] = chances.T
        self._state.copy_(to_device(state, self.policy.device))
        self._chances.copy_(to_device(by_step, self.policy.device))
        self._steps_done.zero_()
        for _ in range(steps):
            self._run_step(rows, width, temperature)
        cache.lengths[slots] += steps
        written, logprobs = self._tokens.cpu().numpy(), self._logprobs.cpu().numpy()
        return written[:steps, slots].T.tolist(), logprobs[:steps, slots].T.tolist()

    def _allocate(self) -> None:
        zeros, slots = partial(torch.zeros, device=self.policy.device), len(self.cache.episodes)
        self._state = zeros(3, slots, dtype=torch.long)  # each slot's token, position and place in the cache
        self._chances = zeros(self.steps, slots, dtype=torch.float64)
        self._tokens = zeros(self.steps, slots, dtype=torch.long)
        self._logprobs = zeros(self.steps, slots, dtype=torch.float32)
        self._steps_done = zeros(1, dtype=torch.long)
        self._moves = self.cache.moves
        self._graphs: dict[tuple[int, int, Temperature], torch.cuda.CUDAGraph] = {}

    def _run_step(self, rows: int, width: int, temperature: Temperature) -> None:
        key = rows, width, temperature
        if not self.policy.kernels.cuda_graphs:
            self._step(*key)
        elif key in self._graphs:
            self._graphs[key].replay()
        else:
            earlier = next(iter(self._graphs.values()), None)
            self._graphs[key] = run_and_record(partial(self._step, *key), earlier)

    def _step(self, rows: int, width: int, temperature: Temperature) -> None:
        policy, done = self.policy, self._steps_done
        tokens, positions, places = self._state[:, :rows]
        attend = self.cache.step_attention(places, width)
        hidden = policy.decode(policy.embed(tokens), positions[None], attend=attend)
        drawn, logprobs = draw(
            policy.logits(hidden), self._chances.index_select(0, done)[0, :rows], temperature
        )
        self._tokens[:, :rows].index_copy_(0, done, drawn[None])
        self._logprobs[:, :rows].index_copy_(0, done, logprobs[None])
        tokens.copy_(drawn)
        self._state[1:, :rows].add_(1)
        done.add_(1)


def run_and_record(step: Callable[[], None], earlier: torch.cuda.CUDAGraph | None) -> torch.cuda.CUDAGraph:
    """Run the step once, and return its graph, which shares its working memory with an `earlier` one."""
    step()  # anything that is compiled or allocated at first use must be so before the recording
    graph, pool = torch.cuda.CUDAGraph(), earlier.pool() if earlier else None
    # An environment's thread may use the GPU meanwhile.
    with torch.cuda.graph(graph, pool, capture_error_mode="thread_local"):
        step()
    return graph


class SeparateDecoder:
    """For a model that cannot be packed: its own attention and cache, one episode at a time."""

    steps = 1

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self._caches: dict[int, DynamicCache] = {}

    def clear(self, capacity: int) -> None:
        self._caches.clear()

    def forget(self, episode: int) -> None:
        del self._caches[episode]

    def read(self, episodes: Sequence[int], rows: Sequence[TokenRow]) -> Tensor:
        return torch.cat(
            [self._extend(episode, row.inputs) for episode, row in zip(episodes, rows, strict=True)]
        )

    def take_back(self, episode: int, count: int) -> None:
        raise AssertionError("one step never reads past the end of a reply")

    def write(
        self, ends: Sequence[LastToken], chances: NDArray[np.float64], temperature: Temperature
    ) -> Written:
        hidden = [
            self._extend(episode, TokenRun(np.array([token]), np.array([[position]]), np.zeros(1, bool)))
            for episode, token, position in ends
        ]
        return write_one(self.policy, torch.cat(hidden), chances, temperature)

    def _extend(self, episode: int, inputs: TokenRun) -> Tensor:
        if episode not in self._caches:
            self._caches[episode] = DynamicCache(config=self.policy.network.get_decoder().config)
        last = np.array([len(inputs.tokens) - 1])
        return self.policy.hidden(inputs, last, past_key_values=self._caches[episode])


def write_one(
    policy: Policy, hidden: Tensor, chances: NDArray[np.float64], temperature: Temperature
) -> Written:
    """The token that follows each hidden state."""
    tokens, logprobs = draw(policy.logits(hidden), to_device(chances[:, 0], policy.device), temperature)
    return tokens[:, None].tolist(), logprobs[:, None].tolist()


def draw(logits: Tensor, chances: Tensor, temperature: Temperature) -> tuple[Tensor, Tensor]:
    """A token and its log-prob for each row, by inverse transform sampling.

    It finds a block of the vocabulary first and then a token in it, since one long running sum is slow.
    """
    odds = torch.softmax(logits.float() / temperature.value, 1)
    if missing := -odds.shape[1] % _BLOCK:
        odds = nn.functional.pad(odds, (0, missing))
    blocks = odds.view(len(odds), -1, _BLOCK)
    masses = blocks.sum(2)
    if temperature.greedy:
        tokens = odds.argmax(1, keepdim=True)
    else:
        block, leftover = _invert(masses, chances[:, None])
        column, _ = _invert(blocks.gather(1, block[:, :, None].expand(-1, -1, _BLOCK))[:, 0], leftover)
        tokens = block * _BLOCK + column
    # Over a large vocabulary, float32's softmax misses a total of 1 by about 1e-5.
    return tokens[:, 0], (odds.gather(1, tokens)[:, 0] / masses.sum(1)).log()


def _invert(masses: Tensor, chances: Tensor) -> tuple[Tensor, Tensor]:
    """The column in which each row's chance falls, and how far into that column's mass it falls."""
    ends = masses.cumsum(1, dtype=torch.float64)
    levels = chances.clamp(0, _BELOW_ONE) * ends[:, -1:]
    columns = (ends <= levels).sum(1, keepdim=True).clamp(max=masses.shape[1] - 1)
    return columns, 1 - (ends.gather(1, columns) - levels) / masses.gather(1, columns)
