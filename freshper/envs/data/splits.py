"""Train, validation and test problems, chosen and ordered by a hash of each."""

import hashlib
import json
from collections.abc import Iterable
from itertools import groupby

from freshper.envs.base import Split, stable_hash
from freshper.envs.data.problem import Problem

VALIDATION_SHARE = 0.1


class Splits:
    def __init__(self, train: list[Problem], test: list[Problem]) -> None:
        self._problems = {"train": _shuffled(train), "test": _shuffled(test)}
        self._whole = self._problems["train"], self._problems["test"]

    def __getitem__(self, split: Split) -> list[Problem]:
        if split == "validation":
            self.carve_validation()
        return self._problems[split]

    def carve_validation(self) -> None:
        """Take the validation problems out of training, for good."""
        if "validation" not in self._problems:
            train, validation = divided(self._problems["train"], VALIDATION_SHARE)
            self._problems |= {"train": _shuffled(train), "validation": _shuffled(validation)}

    def fingerprint(self) -> str:
        content = [
            [(problem.identity, problem.question, problem.answers) for problem in part]
            for part in self._whole
        ]
        return hashlib.sha256(json.dumps(content).encode()).hexdigest()


def divided(problems: list[Problem], share: float) -> tuple[list[Problem], list[Problem]]:
    """The rest, and `share` of the distinct problems. Repeats stay together; a lone problem is in both."""
    ranked = _ranked(problems, "divide")
    repeats = [list(same) for _, same in groupby(ranked, lambda problem: problem.identity)]
    if len(repeats) == 1:
        return problems, problems
    count = min(max(round(share * len(repeats)), 1), len(repeats) - 1)
    cut = sum(map(len, repeats[:count]))
    return ranked[cut:], ranked[:cut]


def _shuffled(problems: Iterable[Problem]) -> list[Problem]:
    return _ranked(problems, "shuffle")


def _ranked(problems: Iterable[Problem], salt: str) -> list[Problem]:
    return sorted(problems, key=lambda problem: (stable_hash(salt + problem.identity), problem.answers))
