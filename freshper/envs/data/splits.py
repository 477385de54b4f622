"""Train, validation and test problems, chosen and ordered by a hash of each."""

import hashlib
import json
from collections.abc import Iterable
from functools import cached_property
from itertools import groupby

from freshper.envs.base import Split, stable_hash
from freshper.envs.data.problem import Problem
from freshper.errors import UserError

VALIDATION_SHARE = 0.1


class Splits:
    def __init__(self, train: list[Problem], test: list[Problem]) -> None:
        self._whole = {"train": _shuffled(train), "test": _shuffled(test)}

    def __getitem__(self, split: Split) -> list[Problem]:
        return self._whole["test"] if split == "test" else self._carved[split]

    def all_problems(self) -> list[Problem]:
        return self._whole["train"] + self._whole["test"]

    def without_validation(self, split: Split) -> list[Problem]:
        """For a run that never validates, and so can train on those problems too."""
        if split == "validation":
            raise UserError("this run trains on its validation problems. Set eval_split: validation.")
        return self._whole[split]

    @cached_property
    def _carved(self) -> dict[str, list[Problem]]:
        train, validation = divided(self._whole["train"], VALIDATION_SHARE)
        return {"train": _shuffled(train), "validation": _shuffled(validation)}

    def fingerprint(self) -> str:
        content = [
            [(problem.identity, problem.question, problem.answers, *problem.extras) for problem in part]
            for part in self._whole.values()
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
    return sorted(problems, key=lambda one: (stable_hash(salt + one.identity), one.answers, one.extras))
