"""The verdicts, over settings and in each."""

from collections.abc import Sequence
from math import isinf

from freshper.report.claims.paper import DIFFERENCE_IN_SCALE
from freshper.report.claims.verdicts import Allowed, Assessment, Claim, ClaimPart, Finding, Verdict
from freshper.report.numbers import ABSENT, number, rounded
from freshper.report.statistics import SEEDS_FOR_INTERVAL
from freshper.report.tables.markup import Section, Table

COLUMNS = ("Seeds", "Effect", "95% interval", "Claimed", "Verdict")
RULE = (
    "An effect is supported if its interval lies wholly in the claimed range, and contradicted if wholly "
    f"outside. With under {SEEDS_FOR_INTERVAL} seeds there is no verdict. Effects are paired by seed, and "
    "are in the success rate, from 0 to 1, unless named otherwise."
)


def claim_tables(assessments: Sequence[Assessment]) -> dict[str, Table | None]:
    return {"claims": _overall(assessments), "claims_by_setting": _by_setting(assessments)}


def remark(one: Assessment) -> str:
    """What its source reports, and what an untested part lacks."""
    lacking = any(evidence.overall is None for _, evidence in one.evidence)
    reported = f"Reported: {one.claim.reported}." * bool(one.claim.reported)
    return f"{reported} {f'Needs finished runs of {one.claim.needs}.' * lacking}".strip()


def cells(part: ClaimPart, finding: Finding | None) -> list[str]:
    """Under COLUMNS."""
    ends = finding and finding.interval
    return [
        str(finding.seeds) if finding else ABSENT,
        number(finding.effect, 3, "+") if finding else ABSENT,
        " to ".join(number(end, 3, "+") for end in ends) if ends else ABSENT,
        _range(part.allowed),
        part.allowed.verdict(finding),
    ]


def _overall(assessments: Sequence[Assessment]) -> Table:
    sections, records = [], []
    for one in assessments:
        findings = [(part, evidence.overall) for part, evidence in one.evidence]
        rows = [[part.effect, str(len(f.where) if f else 0), *cells(part, f)] for part, f in findings]
        details = f"{one.verdict}. Source: {one.claim.source}. {remark(one)}".strip()
        sections.append(Section(f"{one.claim.key}. {one.claim.statement}", details, rows))
        records += [_record(one.claim, *pair) | {"claim_verdict": one.verdict} for pair in findings]
    notes = [RULE, "A claim is supported if all its effects are, and contradicted if one is."]
    return Table(
        "Claims", ("Measure", "Settings", *COLUMNS), sections, [*notes, DIFFERENCE_IN_SCALE], records
    )


def _by_setting(assessments: Sequence[Assessment]) -> Table | None:
    sections, records = [], []
    for claim, parts in assessments:
        for part, (_, findings) in parts:
            names = dict.fromkeys(finding.arms for finding in findings)
            rows = [[_place(f, len(names) > 1), *cells(part, f)] for f in findings]
            details = part.effect + "".join(f"; {name}" for name in names if len(names) == 1)
            sections += [Section(f"{claim.key}. {claim.statement}", details, rows)] * bool(rows)
            records += [_record(claim, part, finding) for finding in findings]
    chance = (
        f"No allowance is made for the number of rows: by chance alone, one in 40 comes out "
        f"{Verdict.SUPPORTED} and one in 40 {Verdict.CONTRADICTED} where the effect is at the range's end."
    )
    table = Table("Claims in each setting", ("Setting", *COLUMNS), sections, [RULE, chance], records)
    return table if sections else None


def _place(finding: Finding, with_arms: bool) -> str:
    return finding.where[0].full_title + f": {finding.arms}" * with_arms


def _range(allowed: Allowed) -> str:
    low, high = (f"{end:.3g}".replace("-", "−") for end in (allowed.low, allowed.high))
    return f"< {high}" if isinf(allowed.low) else f"> {low}" if isinf(allowed.high) else f"{low} to {high}"


def _record(claim: Claim, part: ClaimPart, finding: Finding | None) -> dict[str, object]:
    low, high = finding.interval if finding and finding.interval else (None, None)
    return {
        "claim": claim.key,
        "statement": claim.statement,
        "measure": part.effect,
        "settings": finding and "; ".join(setting.full_title for setting in finding.where),
        "arms": finding and finding.arms,
        "seeds": finding and finding.seeds,
        "effect": finding and rounded(finding.effect),
        "low": rounded(low),
        "high": rounded(high),
        "claimed_low": rounded(part.allowed.low),
        "claimed_high": rounded(part.allowed.high),
        "verdict": part.allowed.verdict(finding),
    }
