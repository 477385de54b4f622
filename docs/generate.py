"""Refills the generated blocks of the README and the manual.

usage: python docs/generate.py

A block stands between the lines `<!-- generated: NAME -->` and `<!-- end -->`.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from pathlib import Path

import key_tables
import pandas as pd

from freshper.analysis.claims import CLAIMS
from freshper.analysis.differences import find_arm
from freshper.analysis.ladder import Finals, Multiple, gaps_of, headlines, multiple
from freshper.analysis.measures import COSTS, Cost, final
from freshper.analysis.statistics import estimate
from freshper.analysis.study import Arm, LoadedStudy
from freshper.analysis.verdicts import Verdict
from freshper.preflight.gpu_memory import memory_table
from freshper.report.tables.headline import multiple_cell
from freshper.tuning.records import FILE, read_records

ROOT = Path(__file__).resolve().parent.parent
BLOCK = re.compile(r"(<!-- generated: (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)
# A forward pass has a third of an update's operations, whether it samples or only scores.
OPERATIONS = Cost("operations", "Operations", {"tokens": 1 / 3, "tokens_trained": 1, "tokens_scored": 1 / 3})
DISCUSSED = [
    "freshper",
    "freshper_auto",
    "freshper_no_decay",
    "fifo",
    "per",
    "raft",
    "dots",
    "spear",
    "vespo",
]
CONTROLS = ["batch_per", "epochs", "grpo"]
SAVER = "examples.saver:Saver"
CLOSED = ("running_total", "witnesses")  # the settings that it was not developed on


@cache
def published(name: str) -> LoadedStudy:
    return LoadedStudy(ROOT / "results/published" / name)


def arm_of(study: str, env: str, name: str) -> Arm:
    """Return the arm that `freshper compare` would take `name` for, in one setting of a published study."""
    [arm] = [arm for setting, arm in find_arm(published(study), name).items() if setting.env == env]
    return arm


def signed(number: float) -> str:
    return f"{number:+.3f}".replace("-", "−")


def difference(arm: Arm, other: Arm, finals: Finals = final) -> str:
    """Return the difference in final success, paired by seed, with the stricter study's 95% interval."""
    looks = max(one.setting.study.looks for one in (arm, other))
    gain = estimate((finals(arm) - finals(other)).dropna(), looks)
    return f"{signed(gain.mean)} ± {gain.margin:.3f}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (header, *rows)]
    lines.insert(1, "|---" * len(header) + "|")
    return "\n".join(lines)


@cache
def greedy_scores() -> pd.Series:
    return pd.read_csv(ROOT / "docs/greedy.csv", index_col=["env", "method", "iterations", "seed"]).success


def greedy_final(arm: Arm) -> pd.Series:
    return greedy_scores()[arm.setting.env, arm.method, arm.run["iterations"]][arm.seeds]


def final_from(weight_set: int, arm: Arm) -> pd.Series:
    return final(arm)[[run["seed"] for run in arm.runs if int(run["weight_set"] or 0) == weight_set]]


def sampled_and_greedy() -> str:
    settings, rows = published("arena").settings, []
    for method in [*DISCUSSED, *CONTROLS, "on_policy"]:
        arms = [setting.main_arms[method] for setting in settings]
        cells = [f"{final(arm).mean():.2f} / {greedy_final(arm).mean():.2f}" for arm in arms]
        rows.append([f"`{method}`", *cells])
    starts = ["Start weights"]
    for setting in settings:
        sampled = setting.main_arms["on_policy"].values("success")[:, 0]
        starts.append(f"{sampled.mean():.2f} / {greedy_scores()[setting.env, 'start'].mean():.2f}")
    return table(["Sampled / greedy", *(f"`{setting.env}`" for setting in settings)], [*rows, starts])


def other_readings() -> str:
    """Return the arena's headline as each reading would have it, without their intervals."""
    readings = {
        "Episodes": (COSTS["episodes"], final),
        "Greedy decoding": (COSTS["episodes"], greedy_final),
        "First start weights": (COSTS["episodes"], partial(final_from, 0)),
        "Second start weights": (COSTS["episodes"], partial(final_from, 1)),
        "Compute": (COSTS["gpu_compute"], final),
        "Operations": (OPERATIONS, final),
    }
    lead, rows = headlines(published("arena"))[0], []
    for name, method in lead.table.method.items():
        if method in DISCUSSED + CONTROLS:
            found = [multiple([gaps_of(arm, *way) for arm in lead.arms[name]]) for way in readings.values()]
            cells = [multiple_cell("", Multiple(one.value, one.bound).columns("")) for one in found]
            rows.append([f"`{method}`", *cells])
    return table(["Method", *readings], rows)


def decay_in_the_arena() -> str:
    searches = {search.name: search for search in read_records(ROOT / "results/published/arena" / FILE)}
    rows = []
    for setting in published("arena").settings:
        methods = ("freshper", "freshper_no_decay")
        arms = [setting.main_arms[method] for method in methods]
        # The last trial is each search's own centre, and one that diverged has no score.
        trials = [searches[f"{setting.env}/{method}"].trials[:-1] for method in methods]
        scores = pd.DataFrame([[trial.first_score for trial in own] for own in trials])
        median = signed((scores.loc[0] - scores.loc[1]).median())
        rows.append([f"`{setting.env}`", difference(*arms), difference(*arms, greedy_final), median])
    return table(["Setting", "Each tuned", "The same with greedy decoding", "At the same values"], rows)


def second_tuning() -> str:
    """Return final success on `counting` under two tunings, and how far all the arms that had both moved."""
    [again] = published("arena_retuned").settings
    both = {method: (arm_of("arena", again.env, method), arm) for method, arm in again.main_arms.items()}
    means = pd.DataFrame({method: [final(arm).mean() for arm in arms] for method, arms in both.items()}).T
    shown = means.loc[[*DISCUSSED, *CONTROLS, "on_policy"]].sort_values(0, ascending=False)
    rows = [[f"`{method}`", f"{first:.2f}", f"{second:.2f}"] for method, first, second in shown.itertuples()]
    moves, correlation = (means[1] - means[0]).abs(), means.corr("spearman").loc[0, 1]
    return (
        f"{table(['Method', 'First tuning', 'Second tuning'], rows)}\n\n"
        f"Over all {len(means)} arms that were tuned twice, the two rankings have a rank correlation of "
        f"{correlation:.2f}.\nAn arm's success moves by {moves.mean():.2f} on average, "
        f"and by {moves.max():.2f} at most."
    )


def saver_against_the_best() -> str:
    """Return saver's gain over each setting's best other arm, and the share of its compute that it took."""

    def compute(arm: Arm) -> float:
        return COSTS["gpu_compute"].spent(arm)[:, -1].mean()

    rows = []
    for setting in sorted(published("arena").settings, key=lambda setting: setting.env in CLOSED):
        others = dict(setting.main_arms)
        saver = others.pop(SAVER)
        half, control = (arm_of("saver_half", setting.env, method) for method in (SAVER, "freshper"))
        name = f"`{setting.env}`, {'**closed**' if setting.env in CLOSED else 'development'}"
        for decoding, finals in {"sampled": final, "greedy": greedy_final}.items():
            best = max(others.values(), key=lambda arm: finals(arm).mean())
            gains = [
                f"{difference(arm, other, finals)} ({compute(arm) / compute(other):.1f}×)"
                for arm, other in [(saver, best), (half, best), (half, control)]
            ]
            rows.append([name, decoding, f"`{best.method}`, {finals(best).mean():.2f}", *gains])
            name = ""
    comparisons = ["Saver's gain", "From half the episodes", "Over FreshPER, both from half"]
    return table(["Setting", "Decoding", "Best other arm", *comparisons], rows)


def saver_without_each_part() -> str:
    parts = {
        "replay_updates": "Most replay",
        "prior": "Resets",
        "failure_share": "Replayed failures",
        "cut_loops": "Cutting loops",
    }
    columns = {}
    for setting in published("saver_parts").settings:
        whole = setting.main_arms[SAVER]
        cells = {"Success with all parts": f"{final(whole).mean():.2f}"}
        for arm in setting.arms:
            for key, value in arm.changes.items():
                cells[f"{parts[key]}, by `{key}={value.removesuffix('.0')}`"] = difference(arm, whole)
        columns[f"`{setting.env}`"] = cells
    [tuned] = published("saver_loops").settings
    loss = estimate(final(tuned.main_arms[SAVER]) - final(arm_of("arena", tuned.env, SAVER)))
    columns[f"`{tuned.env}`"]["Cutting loops, when tuned"] = f"{signed(loss.mean)} ± {loss.margin:.3f}"
    return table(["Taken out", *columns], pd.DataFrame(columns).fillna("").itertuples())


def final_and_range(arm: Arm) -> str:
    success = final(arm)
    return f"{success.mean():.2f} ({success.min():.2f}–{success.max():.2f})"


def pretrained_results() -> str:
    env = "needle_haystack"
    steady, tuned = arm_of("pretrained_baseline", env, "on_policy"), arm_of("pretrained", env, "on_policy")
    methods = ("freshper", "per", "batch_per", "freshper_auto")
    arms = {f"`{method}`": arm_of("pretrained", env, method) for method in methods}
    rows = []
    for name, arm in (arms | {"`on_policy`, steady": steady, "`on_policy`, tuned": tuned}).items():
        gains = ["", ""] if arm.is_baseline else [difference(arm, steady), difference(arm, tuned)]
        rows.append([name, final_and_range(arm), *gains])
    return table(["Method", "Final success (range of seeds)", "Gain over steady", "Gain over tuned"], rows)


def saver_with_a_pretrained_model() -> str:
    env = "needle_haystack"
    saver = arm_of("saver_pretrained", env, SAVER)
    rivals = {
        "`freshper`": arm_of("pretrained", env, "freshper"),
        "`per`": arm_of("pretrained", env, "per"),
        "`on_policy`, steady": arm_of("pretrained_baseline", env, "on_policy"),
    }
    rows = [["`saver`", final_and_range(saver), ""]]
    rows += [[name, final_and_range(arm), difference(saver, arm)] for name, arm in rivals.items()]
    return table(["Method", "Final success (range of seeds)", "Saver's gain"], rows)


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


BLOCKS: dict[str, Callable[[], str]] = {
    "sampled and greedy": sampled_and_greedy,
    "other readings": other_readings,
    "decay in the arena": decay_in_the_arena,
    "second tuning": second_tuning,
    "saver against the best": saver_against_the_best,
    "saver without each part": saver_without_each_part,
    "pretrained results": pretrained_results,
    "saver with a pretrained model": saver_with_a_pretrained_model,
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
