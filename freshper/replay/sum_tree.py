"""A wide, shallow sum tree whose operations each serve a whole batch."""

import math

import numpy as np

FAN_OUT = 16
MOST_ROOTS = 4096  # up to here, one running sum over a level is quicker than a further level
_RUNNING_SUMS = np.triu(np.ones((FAN_OUT, FAN_OUT)))  # a product with it is three times as fast as cumsum


class SumTree:
    """Every sum is a function of the leaves alone, never of the order in which they were written."""

    def __init__(self, leaves: np.ndarray) -> None:
        # Leaves first. Each row of a level holds the children of one node of the next, or of one root.
        self._levels = [_in_rows(leaves)]
        while len(self._levels[-1]) > MOST_ROOTS:
            self._levels.append(_in_rows(_row_sums(self._levels[-1])))
        self._roots = _row_sums(self._levels[-1])
        self._root_edges = np.zeros(len(self._roots) + 1)
        self._sum_roots()

    def __getitem__(self, slots: np.ndarray) -> np.ndarray:
        return self._levels[0].take(slots)

    def __setitem__(self, slots: np.ndarray, values: np.ndarray) -> None:
        # Parents are summed afresh: adding differences would let rounding errors pile up.
        for level in self._levels:
            level.put(slots, values)
            slots = slots // FAN_OUT
            values = _row_sums(level.take(slots, axis=0))
        self._roots.put(slots, values)
        self._sum_roots()

    def find(self, targets: np.ndarray) -> np.ndarray:
        """Return the slots in which the leaves' running sum passes each target, and never one that is 0."""
        # Here and below, rounding can carry a target past the last node that has any mass.
        targets = np.minimum(targets, math.nextafter(self.total, 0))
        nodes = self._root_edges[1:].searchsorted(targets, "right")
        targets -= self._root_edges.take(nodes)
        for level in reversed(self._levels):
            ends = level.take(nodes, axis=0).dot(_RUNNING_SUMS)
            np.minimum(targets, np.nextafter(ends[:, -1], 0.0), out=targets)
            children = (ends > targets[:, None]).argmax(axis=1)
            nodes = nodes * FAN_OUT + children
            if level is not self._levels[0]:
                targets -= np.where(children > 0, ends[np.arange(len(nodes)), children - 1], 0)
        return nodes

    def _sum_roots(self) -> None:
        np.add.accumulate(self._roots, out=self._root_edges[1:])
        self.total = float(self._root_edges[-1])


def _in_rows(values: np.ndarray) -> np.ndarray:
    return np.pad(values, (0, -len(values) % FAN_OUT)).reshape(-1, FAN_OUT)


def _row_sums(rows: np.ndarray) -> np.ndarray:
    return np.add.reduce(rows, axis=1)
