"""The one rule: where an effect's interval lies against the range that its claim allows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from math import inf
from typing import NamedTuple

from freshper.report.study import Setting


class Verdict(StrEnum):
    """A claim gets the first of these that one of its parts has."""

    CONTRADICTED = "contradicted"
    NO_VERDICT = "no verdict"
    INCONCLUSIVE = "inconclusive"
    NOT_TESTED = "not tested"
    SUPPORTED = "supported"


@dataclass(frozen=True)
class Finding:
    where: list[Setting]
    arms: str
    seeds: int  # the fewest in any of those settings
    effect: float
    interval: tuple[float, float] | None


class Evidence(NamedTuple):
    overall: Finding | None
    by_setting: list[Finding]


@dataclass(frozen=True)
class Allowed:
    low: float = -inf
    high: float = inf
    negligible: float = 0.0
    """Unless it is supported, an effect within this of `low` contradicts the claim too."""

    def verdict(self, finding: Finding | None) -> Verdict:
        if finding is None:
            return Verdict.NOT_TESTED
        if finding.interval is None or any(setting.is_rehearsal for setting in finding.where):
            return Verdict.NO_VERDICT
        low, high = (round(end, 8) for end in finding.interval)  # a rounding error is no effect
        if self.low < low and high < self.high:
            return Verdict.SUPPORTED
        if high < self.low + self.negligible or self.high < low:
            return Verdict.CONTRADICTED
        return Verdict.INCONCLUSIVE


@dataclass(frozen=True)
class ClaimPart:
    effect: str
    allowed: Allowed
    gather: Callable[[Sequence[Setting]], Evidence]


@dataclass(frozen=True)
class Claim:
    key: str
    source: str
    statement: str
    needs: str
    parts: list[ClaimPart]
    reported: str = ""

    def assess(self, settings: Sequence[Setting]) -> "Assessment":
        informative = [setting for setting in settings if _ever_succeeded(setting)]
        return Assessment(self, [(part, part.gather(informative)) for part in self.parts])


class Assessment(NamedTuple):
    claim: Claim
    evidence: list[tuple[ClaimPart, Evidence]]

    @property
    def verdict(self) -> Verdict:
        verdicts = {part.allowed.verdict(evidence.overall) for part, evidence in self.evidence}
        if verdicts == {Verdict.SUPPORTED, Verdict.NOT_TESTED}:
            return Verdict.INCONCLUSIVE
        return next(verdict for verdict in Verdict if verdict in verdicts)


def _ever_succeeded(setting: Setting) -> bool:
    """Where nothing succeeds, every method would seem to match every other."""
    return any(arm.values("success", arm.curves).any() for arm in setting.arms)
