"""The two passes of sampling: a prefill reads prompts, and a decoding step adds a token to each reply.

Tokens are drawn with uniform random numbers that the caller brings, so no reply depends on its neighbours.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from transformers import DynamicCache

from freshper.devices import to_device
from freshper.policy.network import Policy
from freshper.policy.tree import ModelInputs, Row, build_tree
from freshper.rollout.kv_cache import KVCache

GRAPH_STEPS = 8  # replayed between two looks at the tokens, each of which makes the GPU wait
_BLOCK = 128  # tokens of the vocabulary
_BELOW_ONE = 1 - 1e-12

Uniforms = NDArray[np.float64]  # (replies, steps)
Sampled = tuple[list[list[int]], list[list[float]]]  # each reply's new tokens, and their log-probs


class Temperature(NamedTuple):
    value: float
    greedy: bool
    """A greedy draw takes the likeliest token, and `value` only scales its log-prob."""


class LastToken(NamedTuple):
    """The last token of a reply under way, which is not in the cache yet."""

    episode: int
    token: int
    position: int


class BatchDecoder:
    """A decoder that runs all episodes of a packable model in one pass.

    On a GPU it replays its step from CUDA graphs. So the step uses only tensors that stay in place, and never
    reads a value on the host.
    """

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.cache = KVCache(policy)
        self.max_steps = GRAPH_STEPS if policy.kernels.cuda_graphs else 1  # in one call of `decode`
        self._allocate()

    def clear(self, max_episodes: int) -> None:
        self.cache.clear(max_episodes)

    def forget(self, episode: int) -> None:
        self.cache.forget(episode)

    def rewind(self, episode: int, count: int) -> None:
        """Forget the tokens that the last `decode` read past the end of a reply."""
        self.cache.lengths[self.cache.episodes == episode] -= count

    def prefill(self, episodes: Sequence[int], rows: Sequence[Row]) -> Tensor:
        """Add a row of tokens to each episode, and return the last hidden states, as (episodes, width)."""
        tree = build_tree(rows)
        attend = self.cache.prefill_attention(episodes, tree)
        return self.policy.hidden_states(tree.nodes, tree.last_nodes, attend=attend)

    def decode(self, last: Sequence[LastToken], uniforms: Uniforms, temperature: Temperature) -> Sampled:
        """Sample one more token of a reply for each of its uniform numbers."""
        cache, device = self.cache, self.policy.device
        episodes, tokens, positions = zip(*last, strict=True)
        steps = uniforms.shape[1]
        cache.reserve(int(cache.lengths.max()) + steps)
        if self._reallocations != cache.reallocations:
            self._allocate()
        # Rounding up takes in other slots. They write past their episode's end, where nothing is read.
        rows = cache.round_up(len(episodes))
        cache.move_to_front(episodes, rows)
        width = cache.round_up(int(cache.lengths[:rows].max()) + steps)
        slots = cache.slots_of(episodes)

        state = np.zeros(self._state.shape, np.int64)
        state[0, slots], state[1, slots], state[2] = tokens, positions, cache.lengths
        self._state.copy_(to_device(state, device))
        uniforms_by_slot = np.zeros(self._uniforms.shape)
        uniforms_by_slot[:steps, slots] = uniforms.T
        self._uniforms.copy_(to_device(uniforms_by_slot, device))
        self._step_index.zero_()

        for _ in range(steps):
            self._run_step(rows, width, temperature)
        cache.lengths[slots] += steps
        sampled, logprobs = self._tokens.cpu().numpy(), self._logprobs.cpu().numpy()
        return sampled[:steps, slots].T.tolist(), logprobs[:steps, slots].T.tolist()

    def _allocate(self) -> None:
        """Make the step's inputs and outputs for the cache's present memory, and drop the old graphs."""
        zeros = partial(torch.zeros, device=self.policy.device)
        slots = len(self.cache.episodes)
        self._state = zeros(3, slots, dtype=torch.long)  # each slot's last token, its position, and length
        self._uniforms = zeros(self.max_steps, slots, dtype=torch.float64)
        self._step_index = zeros(1, dtype=torch.long)
        self._tokens = zeros(self.max_steps, slots, dtype=torch.long)
        self._logprobs = zeros(self.max_steps, slots, dtype=torch.float32)
        self._graphs: dict[tuple[int, int, Temperature], torch.cuda.CUDAGraph] = {}
        self._reallocations = self.cache.reallocations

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
        """Sample a token in each of the first `rows` slots, and make it the next step's input."""
        policy, step = self.policy, self._step_index
        tokens, positions, lengths = self._state[:, :rows]
        attend = self.cache.decode_attention(lengths, width)
        hidden = policy.run_decoder(policy.embed(tokens), positions[None], attend=attend)
        uniforms = self._uniforms.index_select(0, step)[0, :rows]
        drawn, logprobs = draw(policy.logits(hidden), uniforms, temperature)

        self._tokens[:, :rows].index_copy_(0, step, drawn[None])
        self._logprobs[:, :rows].index_copy_(0, step, logprobs[None])
        tokens.copy_(drawn)
        self._state[1:, :rows].add_(1)  # the positions and the lengths
        step.add_(1)


def run_and_record(step: Callable[[], None], earlier: torch.cuda.CUDAGraph | None) -> torch.cuda.CUDAGraph:
    """Run the step once, and return its graph, which shares its working memory with an `earlier` one."""
    step()  # anything that is compiled or allocated at first use must be so before the recording
    graph = torch.cuda.CUDAGraph()
    pool = earlier.pool() if earlier else None
    # An environment's thread may use the GPU meanwhile.
    with torch.cuda.graph(graph, pool, capture_error_mode="thread_local"):
        step()
    return graph


class SeparateDecoder:
    """A decoder with the same methods for a model that cannot be packed. It runs one episode at a time."""

    max_steps = 1

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self._caches: dict[int, DynamicCache] = {}

    def clear(self, max_episodes: int) -> None:
        self._caches.clear()

    def forget(self, episode: int) -> None:
        del self._caches[episode]

    def rewind(self, episode: int, count: int) -> None:
        raise AssertionError("a single step never reads past the end of a reply")

    def prefill(self, episodes: Sequence[int], rows: Sequence[Row]) -> Tensor:
        hidden = [self._extend(episode, row.inputs) for episode, row in zip(episodes, rows, strict=True)]
        return torch.cat(hidden)

    def decode(self, last: Sequence[LastToken], uniforms: Uniforms, temperature: Temperature) -> Sampled:
        hidden = []
        for episode, token, position in last:
            inputs = ModelInputs(np.array([token]), np.array([[position]]), is_image=np.zeros(1, bool))
            hidden.append(self._extend(episode, inputs))
        return sample_next(self.policy, torch.cat(hidden), uniforms, temperature)

    def _extend(self, episode: int, inputs: ModelInputs) -> Tensor:
        if episode not in self._caches:
            self._caches[episode] = DynamicCache(config=self.policy.network.get_decoder().config)
        last = np.array([len(inputs.tokens) - 1])
        return self.policy.hidden_states(inputs, last, past_key_values=self._caches[episode])


def sample_next(policy: Policy, hidden: Tensor, uniforms: Uniforms, temperature: Temperature) -> Sampled:
    """Sample the token that follows each hidden state."""
    tokens, logprobs = draw(policy.logits(hidden), to_device(uniforms[:, 0], policy.device), temperature)
    return tokens[:, None].tolist(), logprobs[:, None].tolist()


def draw(logits: Tensor, uniforms: Tensor, temperature: Temperature) -> tuple[Tensor, Tensor]:
    """Draw a token for each row of logits by inverse transform sampling, and return it with its log-prob.

    It finds a block of the vocabulary first and then a token in it, since one long cumulative sum is slow.
    """
    probs = torch.softmax(logits.float() / temperature.value, 1)
    padding = -probs.shape[1] % _BLOCK
    if padding:
        probs = nn.functional.pad(probs, (0, padding))
    blocks = probs.view(len(probs), -1, _BLOCK)
    block_probs = blocks.sum(2)
    if temperature.greedy:
        tokens = probs.argmax(1, keepdim=True)
    else:
        block, remainder = _inverse_cdf(block_probs, uniforms[:, None])
        probs_in_block = blocks.gather(1, block[:, :, None].expand(-1, -1, _BLOCK))[:, 0]
        column, _ = _inverse_cdf(probs_in_block, remainder)
        tokens = block * _BLOCK + column
    # Over a large vocabulary, float32's softmax misses a total of 1 by about 1e-5.
    return tokens[:, 0], (probs.gather(1, tokens)[:, 0] / block_probs.sum(1)).log()


def _inverse_cdf(probs: Tensor, uniforms: Tensor) -> tuple[Tensor, Tensor]:
    """Return the column in which each row's uniform number falls, and how far into it, from 0 to 1."""
    cdf = probs.cumsum(1, dtype=torch.float64)
    levels = uniforms.clamp(0, _BELOW_ONE) * cdf[:, -1:]
    columns = (cdf <= levels).sum(1, keepdim=True).clamp(max=probs.shape[1] - 1)
    return columns, 1 - (cdf.gather(1, columns) - levels) / probs.gather(1, columns)
