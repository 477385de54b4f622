"""How each method looks in every table and figure, in the order in which they list it."""

from typing import NamedTuple


class Look(NamedTuple):
    name: str
    colour: str
    marker: str  # tells the methods apart in greyscale


BASELINE = "on_policy"
CONTROLS = ("epochs", "uniform", "recency")  # each lacks a part of FreshPER

# Okabe and Ito's colour-blind-safe palette, a grey, and two of Paul Tol's muted colours.
METHODS = {
    "on_policy": Look("On-policy", "#000000", "o"),
    "per": Look("PER", "#E69F00", "s"),
    "freshper": Look("FreshPER", "#0072B2", "D"),
    "freshper_is": Look("FreshPER+IS", "#CC79A7", "^"),
    "epochs": Look("Epochs", "#999999", "v"),
    "uniform": Look("Uniform", "#56B4E9", "P"),
    "recency": Look("Recency", "#009E73", "X"),
    "fifo": Look("FIFO", "#D55E00", "<"),
    "rtpg": Look("RT-PG", "#882255", ">"),
    "freshper_auto": Look("FreshPER auto", "#332288", "*"),
}
