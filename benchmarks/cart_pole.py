"""RT-PG's estimator on Cart Pole: do larger windows and the power-mean correction save episodes?

The force is Gaussian around a linear function of the state, g is GPOMDP's with no baseline, and the optimizer
is Adam. The defaults are those of the authors' window experiment. With --tune, the step size is the best for
window 1 on other seeds.
"""

from argparse import ArgumentParser
from collections import deque
from itertools import product
from typing import get_args

import numpy as np
import torch
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv

from freshper.analysis.statistics import margin
from freshper.methods.rtpg import Coefficients, episode_weights

HORIZON, VARIANCE, MOST_FORCE = 200, 0.3, 10.0
BATCH, DIVERGENCE_BOUND = 5, 2.0
STEP_SIZES, WINDOWS = (0.01, 0.03, 0.1, 0.3, 1.0), (2, 8, 32)
THRESHOLD, SMOOTHING = 180, 5  # the mean return of so many batches in a row


class Learner:
    """One independent policy for each seed. With z = (state, action) and u = (−policy, 1), the noise is u·z.

    So an episode's sums of z·zᵀ give its log-density, and its gradient, under any later policy.
    """

    def __init__(self, window: int, kind: Coefficients, step_size: float, seeds: int) -> None:
        self.kind, self.policies = kind, torch.zeros(seeds, 4, dtype=torch.float64)
        self.optimizer = torch.optim.Adam([self.policies], step_size, maximize=True)
        self.kept: deque[tuple[np.ndarray, ...]] = deque(maxlen=window)

    def learn(self, z: np.ndarray, to_go: np.ndarray) -> None:
        """Take one step, given z as (seeds, BATCH, steps, 5) and the reward to go of each step."""
        u = np.column_stack([-self.policies.numpy(), np.ones(len(z))])
        fresh = z.mT @ z
        self.kept.append((fresh, (z * to_go[..., None]).mT @ z, np.einsum("si,snij,sj->sn", u, fresh, u)))
        plain, rewarded, noise_at_birth = (np.stack(part, axis=1) for part in zip(*self.kept, strict=True))
        log_ratios = (noise_at_birth - np.einsum("si,swnij,sj->swn", u, plain, u)) / (2 * VARIANCE)
        weights = np.stack([episode_weights(ratios, self.kind, DIVERGENCE_BOUND) for ratios in log_ratios])
        gradients = np.einsum("swn,swnij,sj->si", weights, rewarded[..., :4, :], u) / VARIANCE
        self.policies.grad = torch.from_numpy(gradients)
        self.optimizer.step()


def play(policies: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Play an episode for each policy. Return every step's z and reward to go, which are 0 after the fall."""
    env = CartPoleVectorEnv(len(policies), HORIZON)
    state, _ = env.reset(seed=int(random.integers(2**31)))
    z, lengths = np.zeros((HORIZON, len(policies), 5)), np.full(len(policies), HORIZON)
    for step in range(HORIZON):
        action = random.normal(np.einsum("ni,ni->n", policies, state), VARIANCE**0.5)
        z[step, :, :4], z[step, :, 4] = state, action
        env.force_mag = action.clip(-MOST_FORCE, MOST_FORCE)  # a push to the right, of any signed size
        state, _, fell, _, _ = env.step(np.ones(len(policies), int))
        lengths[fell & (lengths > step)] = step + 1
    to_go = np.maximum(lengths[:, None] - np.arange(HORIZON), 0)
    return z.swapaxes(0, 1) * (to_go > 0)[..., None], to_go


def train(learners: list[Learner], iterations: int, stream: int) -> np.ndarray:
    """Train all side by side, and return each batch's mean return, as (learners, seeds, iterations)."""
    random, returns = np.random.default_rng(stream), []
    for _ in range(iterations):
        policies = np.concatenate([learner.policies.numpy() for learner in learners])
        z, to_go = (
            part.reshape(len(learners), -1, BATCH, *part.shape[1:])
            for part in play(policies.repeat(BATCH, axis=0), random)
        )
        returns.append(to_go[..., 0].mean(2))
        for index, learner in enumerate(learners):
            learner.learn(z[index], to_go[index])
    return np.dstack(returns)


def episodes_to_threshold(returns: np.ndarray) -> tuple[np.ndarray, int]:
    """Return each seed's episodes to the threshold, or all if it never gets there, and how many did."""
    above = np.lib.stride_tricks.sliding_window_view(returns, SMOOTHING, axis=1).mean(2) >= THRESHOLD
    return BATCH * np.where(above.any(1), above.argmax(1) + SMOOTHING, returns.shape[1]), above.any(1).sum()


def interval(per_seed: np.ndarray) -> str:
    return f"{per_seed.mean():.0f} ± {margin(per_seed):.0f}"


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--iterations", type=int, default=1000)
    parser.add_argument("--tune", action="store_true")
    options = parser.parse_args()
    seeds, iterations, step_size = options.seeds, options.iterations, STEP_SIZES[0]
    if options.tune:
        tried = train([Learner(1, "adaptive", size, seeds) for size in STEP_SIZES], iterations, stream=1)
        print(f"Mean return of window 1 at step sizes {STEP_SIZES}: {tried.mean((1, 2)).round()}")
        step_size = STEP_SIZES[tried.mean((1, 2)).argmax()]
    arms = [(1, "adaptive"), *product(WINDOWS, get_args(Coefficients))]
    curves = train([Learner(window, kind, step_size, seeds) for window, kind in arms], iterations, stream=0)
    print(f"Step size {step_size}; {seeds} seeds of {iterations} batches of {BATCH}; 95% intervals.\n")
    print(f"| Window | Coefficients | Mean return | Episodes to {THRESHOLD} | Seeds that got there |")
    print("|---|---|---|---|---|")
    for (window, kind), returns in zip(arms, curves, strict=True):
        episodes, reached = episodes_to_threshold(returns)
        name = "any" if window == 1 else kind
        print(f"| {window} | {name} | {interval(returns.mean(1))} | {interval(episodes)} | {reached} |")


if __name__ == "__main__":
    main()
