"""Prioritized experience replay with exact age decay. It needs only NumPy, so any trainer can use it."""

from freshper.replay.buffer import Draw, ReplayBuffer

__all__ = ["Draw", "ReplayBuffer"]
