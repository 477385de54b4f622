"""Scoring trajectories, and gradient steps on them.

Start at `learner.Learner.step`. There, `batching` cuts a batch into micro-batches, and an `engine` (plain
torch, or DeepSpeed) runs their forward and backward passes and the optimizer. `storage` saves its state.
"""
