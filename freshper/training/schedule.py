"""Values that depend on the iteration alone, so that every method sees the same at the same point."""

import math

from freshper.config.spec import RunSpec


def learning_rate(spec: RunSpec, iteration: int) -> float:
    """Linear warm-up, then a constant, or a cosine that would reach 0 an iteration after the last."""
    if iteration <= spec.warmup_iterations:
        return spec.learning_rate * iteration / spec.warmup_iterations
    if spec.lr_schedule == "constant":
        return spec.learning_rate
    done = (iteration - 1 - spec.warmup_iterations) / (spec.iterations - spec.warmup_iterations)
    return spec.learning_rate * (1 + math.cos(math.pi * done)) / 2


def next_evaluation(spec: RunSpec, iteration: int) -> int:
    """The first iteration from this one on that ends in an evaluation."""
    return min(iteration + -iteration % spec.eval_every, spec.iterations)
