"""Values that depend on the iteration alone, so that every method sees the same at the same point."""

import math

from freshper.config.spec import RunSpec


def learning_rate(spec: RunSpec, iteration: int) -> float:
    """Linear warm-up, then a cosine that would reach 0 one iteration after the last. Counts from 1."""
    if iteration <= spec.warmup_iterations:
        return spec.learning_rate * iteration / spec.warmup_iterations
    done = (iteration - 1 - spec.warmup_iterations) / (spec.iterations - spec.warmup_iterations)
    return spec.learning_rate * (1 + math.cos(math.pi * done)) / 2


def next_evaluation(spec: RunSpec, iteration: int) -> int:
    """The first iteration from this one on that ends in an evaluation."""
    return min(iteration + -iteration % spec.eval_every, spec.iterations)
