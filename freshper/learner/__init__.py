"""Scoring and gradient steps: batching, and the torch and DeepSpeed engines."""
