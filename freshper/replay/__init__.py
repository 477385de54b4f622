"""Stores of experience, and measures of its staleness. They need only NumPy, so any trainer can use them."""

from freshper.replay.buffer import Draw, ReplayBuffer
from freshper.replay.fifo import FifoBuffer

__all__ = ["Draw", "FifoBuffer", "ReplayBuffer"]
