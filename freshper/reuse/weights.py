"""How drawn episodes count in an update. Every rank weighs the whole batch."""

from collections.abc import Callable, Sequence

import numpy as np

from freshper.config.spec import RunSpec
from freshper.objectives.advantages import with_advantages
from freshper.objectives.power_mean import episode_weights
from freshper.reuse.entries import Batch
from freshper.reuse.stores import Drawn
from freshper.trajectory import Seen, Trajectory

Score = Callable[[Sequence[Trajectory]], list[Seen]]
Weigh = Callable[[Drawn], Batch]


def as_drawn(spec: RunSpec) -> Weigh:
    whiten = spec.whiten_replay and "whiten_replay" not in spec.unread_keys

    def weigh(drawn: Drawn) -> Batch:
        entries, weights = drawn
        episodes = [entry.episode for entry in entries]
        if whiten:
            episodes = with_advantages(episodes, spec.advantage_clip)
        return Batch(episodes, weights, entries=entries)

    return weigh


def by_power_mean(spec: RunSpec, score: Score) -> Weigh:
    """RT-PG. A weight depends on its whole batch's ratios, so they take a forward pass of their own."""

    def weigh(drawn: Drawn) -> Batch:
        entries, _ = drawn
        episodes = [entry.episode for entry in entries]
        log_ratios = np.zeros(len(entries))  # as they are for the last batch, which is fresh
        for number, seen in enumerate(score(episodes[: -spec.batch_size])):
            log_ratios[number] = (seen.logprobs - entries[number].birth_logprobs).sum(dtype=np.float64)
        by_batch = log_ratios.reshape(-1, spec.batch_size)
        weights = episode_weights(by_batch, spec.coefficients, spec.divergence_bound)
        return Batch(episodes, weights.ravel().tolist(), denominator=1.0, entries=entries)

    return weigh
