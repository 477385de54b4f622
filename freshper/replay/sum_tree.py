"""A wide sum tree whose operations each serve a whole batch."""

import numpy as np

FAN_OUT = 16


class SumTree:
    def __init__(self, leaves: np.ndarray) -> None:
        # Leaves first. Each row of a level holds the children of one node of the next.
        self._levels = [_in_rows(leaves)]
        while len(self._levels[-1]) > 1:
            self._levels.append(_in_rows(self._levels[-1].sum(axis=1)))

    @property
    def total(self) -> float:
        return float(self._levels[-1].sum())

    def __getitem__(self, slots: np.ndarray) -> np.ndarray:
        return self._levels[0].take(slots)

    def __setitem__(self, slots: np.ndarray, values: np.ndarray) -> None:
        # Parents are summed afresh: adding differences would let rounding errors pile up.
        for level in self._levels:
            level.put(slots, values)
            slots = slots // FAN_OUT
            values = level[slots].sum(axis=1)

    def find(self, targets: np.ndarray) -> np.ndarray:
        """The slots in which the running sum of the leaves passes each target. No slot holds 0."""
        batch = np.arange(len(targets))
        nodes = np.zeros(len(targets), dtype=np.int64)
        edges = np.zeros((len(targets), FAN_OUT + 1))
        for level in reversed(self._levels):
            np.cumsum(level[nodes], axis=1, out=edges[:, 1:])
            # Rounding can carry a target past the last child that has any mass.
            targets = np.minimum(targets, np.nextafter(edges[:, -1], 0))
            children = (edges[:, 1:] > targets[:, None]).argmax(axis=1)
            targets = targets - edges[batch, children]
            nodes = nodes * FAN_OUT + children
        return nodes


def _in_rows(values: np.ndarray) -> np.ndarray:
    return np.pad(values, (0, -len(values) % FAN_OUT)).reshape(-1, FAN_OUT)
