"""Train, validation and test problems, chosen and ordered by a hash of each."""

import hashlib
import json
from collections.abc import Iterable
from functools import cached_property
from itertools import chain

from freshper.data.across_rows import without_repeats
from freshper.data.problem import Problem, by_identity
from freshper.envs.base import Split, stable_hash
from freshper.errors import UserError

VALIDATION_SHARE = 0.1


class Splits:
    """Training keeps every row, since repeats may be meant as weights. The others hold each problem once."""

    def __init__(self, train: list[Problem], test: list[Problem]) -> None:
        self.all_training = _shuffled(train)
        """With the validation problems."""
        self._test = without_repeats(_shuffled(test))

    def __getitem__(self, split: Split) -> list[Problem]:
        return self._test if split == "test" else self._carved[split]

    def without_validation(self, split: Split) -> list[Problem]:
        """For a run that never validates, and so can train on those problems too."""
        if split == "validation":
            raise UserError("this run trains on its validation problems. Set eval_split: validation.")
        return self._test if split == "test" else self.all_training

    @cached_property
    def _carved(self) -> dict[str, list[Problem]]:
        train, validation = divided(self.all_training, VALIDATION_SHARE)
        return {"train": _shuffled(train), "validation": without_repeats(_shuffled(validation))}

    @cached_property
    def fingerprint(self) -> str:
        content: list[object] = [
            [(problem.sort_key, problem.question, problem.answers, *problem.extras) for problem in part]
            for part in (self.all_training, self._test)
        ]
        distinct = len({problem.identity for problem in self.all_training})
        if distinct < len(self.all_training):  # which rows count as repeats decides the validation split
            content.append(distinct)
        return hashlib.sha256(json.dumps(content).encode()).hexdigest()


def divided(problems: list[Problem], share: float) -> tuple[list[Problem], list[Problem]]:
    """The rest, and `share` of the distinct problems. Repeats stay together; a lone problem is in both."""
    groups = list(by_identity(problems).values())
    if len(groups) == 1:
        return problems, problems
    groups.sort(key=lambda rows: stable_hash("divide" + min(row.sort_key for row in rows)))
    count = min(max(round(share * len(groups)), 1), len(groups) - 1)
    return list(chain.from_iterable(groups[count:])), list(chain.from_iterable(groups[:count]))


def _shuffled(problems: Iterable[Problem]) -> list[Problem]:
    def rank(problem: Problem) -> tuple[object, ...]:
        return stable_hash("shuffle" + problem.sort_key), problem.answers, problem.extras, problem.question

    return sorted(problems, key=rank)
