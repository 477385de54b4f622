"""The methods, one file for each paper. A method drives an iteration by calling the `Trainer`."""

from freshper.methods.base import Method, Trainer
from freshper.methods.controls import BatchPER, Epochs, OnPolicy, Recency, Uniform
from freshper.methods.dapo import DAPO
from freshper.methods.dots import DOTS
from freshper.methods.exgrpo import ExGRPO
from freshper.methods.fifo import FIFO
from freshper.methods.freshper import PER, FreshPER, FreshPERWithWeights
from freshper.methods.freshper_auto import FreshPERAuto
from freshper.methods.repo import RePO
from freshper.methods.rtpg import RTPG
from freshper.methods.spear import SPEAR
from freshper.methods.ssr import SSR
from freshper.trajectory import PolicyOutput, Trajectory, by_group

__all__ = [
    "DAPO",
    "DOTS",
    "FIFO",
    "PER",
    "RTPG",
    "SPEAR",
    "SSR",
    "BatchPER",
    "Epochs",
    "ExGRPO",
    "FreshPER",
    "FreshPERAuto",
    "FreshPERWithWeights",
    "Method",
    "OnPolicy",
    "PolicyOutput",
    "RePO",
    "Recency",
    "Trainer",
    "Trajectory",
    "Uniform",
    "by_group",
]
