"""The methods, one file for each paper. A method drives an iteration through the verbs of `Trainer`."""

from freshper.methods.base import Method, Trainer
from freshper.methods.controls import Epochs, OnPolicy, Recency, Uniform
from freshper.methods.fifo import FIFO
from freshper.methods.freshper import PER, FreshPER, FreshPERWithWeights
from freshper.methods.freshper_auto import FreshPERAuto
from freshper.methods.rtpg import RTPG
from freshper.trajectory import PolicyOutput, Trajectory, by_group

__all__ = [
    "FIFO",
    "PER",
    "RTPG",
    "Epochs",
    "FreshPER",
    "FreshPERAuto",
    "FreshPERWithWeights",
    "Method",
    "OnPolicy",
    "PolicyOutput",
    "Recency",
    "Trainer",
    "Trajectory",
    "Uniform",
    "by_group",
]
