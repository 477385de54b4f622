"""The methods, one file for each paper. A method drives an iteration by calling the `Trainer`."""

from freshper.methods.base import Method, Trainer
from freshper.methods.controls import BatchPER, Epochs, OnPolicy, Recency, Uniform
from freshper.methods.dapo import DAPO
from freshper.methods.dots import DOTS
from freshper.methods.exgrpo import ExGRPO
from freshper.methods.fifo import FIFO, AsymREOnFIFO, VESPOOnFIFO
from freshper.methods.freshper import PER, FreshPER, FreshPERNoDecay, FreshPERWithWeights
from freshper.methods.freshper_auto import FreshPERAuto
from freshper.methods.grouped import OnPolicyGRPO
from freshper.methods.minibatches import Minibatched
from freshper.methods.raft import RAFT
from freshper.methods.repo import RePO
from freshper.methods.rollout_replay import RolloutReplay
from freshper.methods.rtpg import RTPG
from freshper.methods.spear import SPEAR
from freshper.methods.ssr import SSR
from freshper.trajectory import PolicyOutput, Restart, Trajectory, Turn, by_group

__all__ = [
    "DAPO",
    "DOTS",
    "FIFO",
    "PER",
    "RAFT",
    "RTPG",
    "SPEAR",
    "SSR",
    "AsymREOnFIFO",
    "BatchPER",
    "Epochs",
    "ExGRPO",
    "FreshPER",
    "FreshPERAuto",
    "FreshPERNoDecay",
    "FreshPERWithWeights",
    "Method",
    "Minibatched",
    "OnPolicy",
    "OnPolicyGRPO",
    "PolicyOutput",
    "RePO",
    "Recency",
    "Restart",
    "RolloutReplay",
    "Trainer",
    "Trajectory",
    "Turn",
    "Uniform",
    "VESPOOnFIFO",
    "by_group",
]
