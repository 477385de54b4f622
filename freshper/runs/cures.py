"""The commands that a refusal offers, as the user can paste them."""

import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from freshper.io import write_text
from freshper.runs.identity import Conflict

REASON = "WHY IT IS HARMLESS"
SUPERSEDED = "superseded"
JOINING = "FRESHPER_JOINING"
"""Set for the workflow that `freshper join` starts, which has saved cures of its own."""
_FILE = "commands.txt"


class Cures(NamedTuple):
    retrain: str
    accept: str

    @classmethod
    def of_snakemake(cls, words: Sequence[str]) -> Self:
        dropped = ("retrain=", "accept_code_change=", "--dry")
        words = [word for word in words if word != "-n" and not word.startswith(dropped)]
        if not {"--config", "-C"} & {*words}:
            words.append("--config")
        end = 1 + max(place for place, word in enumerate(words) if word in ("--config", "-C"))
        retrain, accept = (
            shlex.join([*words[:end], word, *words[end:]])
            for word in ("retrain=true", f"accept_code_change={REASON}")
        )
        return cls(retrain, accept)

    @classmethod
    def of_study(cls, results: Path) -> Self:
        """Those of the command that last ran it, for its jobs and its report to offer."""
        path = results / _FILE
        lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
        if len(lines) == len(cls._fields):
            return cls(*lines)
        return cls.of_snakemake(
            ["snakemake", "--cores", "all", "--config", f"study={results.resolve().name}"]
        )

    def save(self, results: Path) -> None:
        write_text(results / _FILE, f"{self.retrain}\n{self.accept}\n")

    def text(self, found: Iterable[Conflict]) -> str:
        """It offers to accept only what can be accepted."""
        text = f"To train again, keeping the old results under {SUPERSEDED}/, run:\n  {self.retrain}"
        if all(conflict.versions for conflict in found):
            text += f"\nOr, if the change cannot alter any result, give your reason:\n  {self.accept}"
        return text
