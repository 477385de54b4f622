"""Refills the generated blocks of the README and the manual, and draws the README's figure.

usage: python docs/generate.py

A block stands between the lines `<!-- generated: NAME -->` and `<!-- end -->`.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path

import key_tables
import pandas as pd
from matplotlib.figure import Figure

from freshper.analysis.claims import CLAIMS
from freshper.analysis.differences import find_arm
from freshper.analysis.measures import final
from freshper.analysis.statistics import band, estimate
from freshper.analysis.study import Arm, LoadedStudy
from freshper.analysis.verdicts import Verdict
from freshper.preflight.gpu_memory import memory_table

ROOT = Path(__file__).resolve().parent.parent
BLOCK = re.compile(r"(<!-- generated: (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)


@cache
def published(name: str) -> LoadedStudy:
    return LoadedStudy(ROOT / "results/published" / name)


def arm_of(study: str, env: str, name: str, **swept: str) -> Arm:
    """Return the arm that `freshper compare` would take `name` for, in one setting of a published study."""
    arms = find_arm(published(study), name)
    [setting] = [setting for setting in arms if setting.env == env and setting.swept == swept]
    return arms[setting]


def signed(number: float) -> str:
    return f"{number:+.3f}".replace("-", "−")


def difference(arm: Arm, other: Arm) -> str:
    """Return the difference in final success, paired by seed, with its 95% interval."""
    gain = estimate((final(arm) - final(other)).dropna())
    return f"{signed(gain.mean)} ± {gain.margin:.3f}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (header, *rows)]
    lines.insert(1, "|---" * len(header) + "|")
    return "\n".join(lines)


def tuned_differences() -> str:
    envs = {"gsm8k": "Arithmetic", "sokoban_simple": "Sokoban", "frozenlake_vlm": "FrozenLake"}
    comparisons = [
        ("The whole gain", "freshper", "on_policy"),
        ("The same, against a better tuned baseline", "freshper", "on_policy trials=24"),
        ("1. More updates", "epochs", "on_policy"),
        ("2. Priority", "batch_per", "epochs"),
        ("3. Old episodes", "per", "batch_per"),
        ("4. Decay, and no importance weights", "freshper", "per"),
        ("Old episodes without priority", "uniform", "epochs"),
        ("Decay without priority", "recency", "uniform"),
    ]
    rows = []
    for title, arm, other in comparisons:
        cells = [
            difference(arm_of("leaderboard", env, arm), arm_of("leaderboard", env, other)) for env in envs
        ]
        rows.append([title, f"`{arm}` − `{other}`", *cells])
    return table(["What is measured", "Methods", *envs.values()], rows)


def pretrained_results() -> str:
    env = "needle_haystack"
    steady, tuned = arm_of("pretrained_baseline", env, "on_policy"), arm_of("pretrained", env, "on_policy")
    methods = ("freshper", "per", "batch_per", "freshper_auto")
    arms = {f"`{method}`": arm_of("pretrained", env, method) for method in methods}
    rows = []
    for name, arm in (arms | {"`on_policy`, steady": steady, "`on_policy`, tuned": tuned}).items():
        success = final(arm)
        gains = ["", ""] if arm.is_baseline else [difference(arm, steady), difference(arm, tuned)]
        rows.append([name, f"{success.mean():.2f} ({success.min():.2f}–{success.max():.2f})", *gains])
    return table(["Method", "Final success (range of seeds)", "Gain over steady", "Gain over tuned"], rows)


def claimed_range(part: pd.Series) -> str:
    if part.claimed_high == float("inf"):
        return f">{part.claimed_low:.2g}".replace("-", "−")
    if part.claimed_low == float("-inf"):
        return f"<{part.claimed_high:.2g}"
    return f"{part.claimed_low:g}–{part.claimed_high:g}"


def verdicts() -> str:
    """Return every claim as the first of these studies that tests it has judged it."""
    studies = [published(name) for name in ("mini", "staleness", "async_cpu", "reuse")]
    rows = []
    for claim in CLAIMS:
        assessments = (claim.assess(study) for study in studies)
        judged = next(one for one in assessments if one.verdict != Verdict.NOT_TESTED)
        key, statement, verdict = claim.key, claim.statement, str(judged.verdict)
        for _, part in judged.overall.iterrows():
            measured = f"{signed(part.effect)} ({signed(part.low)}, {signed(part.high)})"
            rows.append([key, statement, part.measure, claimed_range(part), measured, verdict])
            key = statement = verdict = ""
    return table(["", "Claim", "Effect", "Range", "Measured (95% interval)", "Verdict"], rows)


def draw_findings(path: Path) -> None:
    """Draw learning curves without replay, with it, and with decay too.

    The miniatures' panels show the condition of `staleness` that has the paper's proportions.
    """
    colours = {"No replay": "#555555", "Replay": "#E69F00", "Replay with decay by age": "#0072B2"}
    names = ["on_policy", "freshper replay_updates=2 tau=inf", "freshper replay_updates=2"]
    panels = {
        "Sokoban\nminiature policy": [
            arm_of("staleness", "sokoban_simple", name, iterations="400") for name in names
        ],
        "Arithmetic\nminiature policy": [
            arm_of("staleness", "gsm8k", name, iterations="400") for name in names
        ],
        "Finding a name in a text\npretrained SmolLM2-135M": [
            arm_of("pretrained_baseline", "needle_haystack", "on_policy"),
            arm_of("pretrained", "needle_haystack", "per"),
            arm_of("pretrained", "needle_haystack", "freshper"),
        ],
    }
    figure = Figure(figsize=(9, 3.3), layout="constrained")
    for axes, (title, arms) in zip(figure.subplots(1, 3, sharey=True), panels.items(), strict=True):
        for arm, (label, colour) in zip(arms, colours.items(), strict=True):
            episodes, success = arm.values("episodes").mean(axis=0), arm.values("success")
            style = "--" if arm.is_baseline else "-"
            axes.plot(episodes, success.mean(axis=0), style, color=colour, label=label, linewidth=2.2)
            axes.fill_between(episodes, *band(success, "success"), color=colour, alpha=0.15, linewidth=0)
        axes.set_title(title, fontsize=11)
        axes.set(xlabel="Episodes played", ylim=(0, 0.85), xmargin=0)
        axes.locator_params(nbins=5)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", alpha=0.3)
    first = figure.axes[0]
    first.set_ylabel("Success on test problems")
    figure.legend(handles=first.lines, loc="outside upper center", ncols=3, frameon=False, fontsize=12)
    figure.savefig(path, dpi=130)


BLOCKS: dict[str, Callable[[], str]] = {
    "tuned differences": tuned_differences,
    "pretrained results": pretrained_results,
    "verdicts": verdicts,
    "memory": memory_table,
    **key_tables.BLOCKS,
}


def refilled(text: str) -> str:
    """Return a page with each of its generated blocks made anew."""
    return BLOCK.sub(lambda block: f"{block[1]}{BLOCKS[block[2]]().strip()}\n{block[3]}", text)


if __name__ == "__main__":
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        page.write_text(refilled(page.read_text(encoding="utf-8")), encoding="utf-8")
    draw_findings(ROOT / "docs/findings.png")
