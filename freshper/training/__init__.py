"""The training loop and what surrounds it: reuse, evaluation, checkpoints and warm starts."""
