"""The episodes that the page shows: a study's samples, and a bounded sample of its runs' logs."""

import logging
from collections.abc import Iterator
from itertools import chain, zip_longest
from math import inf
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from freshper.analysis.study import Arm, LoadedStudy
from freshper.errors import UserError
from freshper.report.tables.cells import counted, listed, number
from freshper.results.collection import rows_of
from freshper.results.rows import Row
from freshper.results.run_files import TURNS, StoredRun, planned_run, without_middle
from freshper.runs.episode_log import CUT_OFF, read_episodes, read_uses
from freshper.runs.identity import Identity
from freshper.runs.migrations import read_spec_values

log = logging.getLogger(__name__)
MOST_LETTERS = 2_000_000  # of all logged episodes on a page; the arms have equal shares, of at least one each
MARKUP_LETTERS = 200  # about what the page adds to each turn and each episode
ITERATIONS, OF_EACH_KIND = 4, 3  # how many iterations of a run are sampled, and how deeply


def shown_episodes(study: LoadedStudy) -> list[Row]:
    """Return the episodes to show, with those of one evaluation problem next to each other."""
    logs = _logged_runs(study)
    shown = []
    for arm in study.arms:
        own = list(_samples(arm))
        if arm in logs:
            try:
                own += _from_log(*logs[arm], MOST_LETTERS / len(logs))
            except UserError as error:  # no table depends on the log
                log.warning("Warning: a run's training episodes are left out of the page. %s", error)
        shown += [episode | {"arm": arm} for episode in own]

    def place(episode: Row) -> tuple[float, ...]:
        return study.settings.index(episode["arm"].setting), episode.get("number", inf), episode["iteration"]

    return sorted(shown, key=place)


def _samples(arm: Arm) -> Iterator[Row]:
    samples = arm.setting.study.results.samples
    for sample in samples[(samples.env == arm.setting.env) & (samples.arm == arm.name)].to_dict("records"):
        # Runs do not record which turn a picture belongs to: settings show one a turn, or all at first.
        images = sample["images"]
        is_one_a_turn = len(images) == sum(turn["from"] == "environment" for turn in sample["turns"])
        pictures = iter([[image] for image in images] if is_one_a_turn else [images])
        messages = [
            turn | {"images": next(pictures, []) if turn["from"] == "environment" else []}
            for turn in sample["turns"]
        ]
        is_final = sample["moment"] == "final"
        yield sample | {
            "title": f"After {arm.full_title}" if is_final else "Before training",
            "iteration": arm.run["iterations"] if is_final else 0,
            "facts": [f"evaluation problem {sample['number'] + 1}", "shortened" if sample["is_cut"] else ""],
            "messages": messages,
        }


def _logged_runs(study: LoadedStudy) -> dict[Arm, tuple[Path, Row]]:
    """Return the folder and the row of each arm's lowest seed that has a log."""
    if not any(study.folder.glob("runs/*/*/*/log")):
        return {}
    specs = {path: read_spec_values(path) for path in study.folder.glob("runs/*/*/*/spec.yaml")}
    planned = [StoredRun(spec, Identity(keys=spec), planned_run(spec, path)) for path, spec in specs.items()]
    folders = {
        (run["env"], run["arm"], run["seed"]): path.parent
        for path, run in zip(specs, rows_of(planned).runs, strict=True)
        if (path.parent / "log").exists()
    }
    logs: dict[Arm, tuple[Path, Row]] = {}
    for arm in study.arms:
        for run in arm.runs:
            folder = folders.get((run["env"], run["arm"], run["seed"]))
            if folder:
                logs.setdefault(arm, (folder, run))
    return logs


def _from_log(folder: Path, run: Row, letters: float) -> Iterator[Row]:
    """Yield a run's training episodes, the most telling first, until they have taken up so many letters."""
    is_training = pc.field("kind") == "train"
    outcomes = read_episodes(folder, is_training, ["iteration", "episode", "success", "stop"]).to_pandas()
    if outcomes.empty:
        return
    replays = read_uses(folder, pc.field("is_replay"), ["episode", "age"]).to_pandas()
    outcomes["replays"] = outcomes.episode.map(replays.episode.value_counts())
    chosen = _choose(outcomes)
    iterations = outcomes.iteration[outcomes.episode.isin(chosen)].unique()
    # With the iterations named, Parquet skips the files that have none of them.
    wanted = is_training & pc.field("iteration").isin(iterations) & pc.field("episode").isin(chosen)
    for row in sorted(
        read_episodes(folder, wanted).to_pylist(), key=lambda row: chosen.index(row["episode"])
    ):
        episode = _logged_episode(row, run, replays.age[replays.episode == row["episode"]])
        yield episode
        letters -= len(repr(episode)) + MARKUP_LETTERS * (1 + len(episode["messages"]))
        if letters <= 0:
            return


def _choose(outcomes: pd.DataFrame) -> list[int]:
    """Return episodes' ids, taken in turn from each filter of the page, so that few suffice to serve all."""
    iterations = np.sort(outcomes.iteration.unique())
    spread = iterations[np.linspace(len(iterations) - 1, 0, ITERATIONS).round().astype(int)]
    is_cut = outcomes.stop.isin(CUT_OFF)
    kinds = [outcomes.dropna(subset="replays").sort_values("replays", ascending=False, kind="stable")]
    kinds.append(outcomes[is_cut].iloc[::-1])
    for has_succeeded in (False, True):
        same_outcome = outcomes[outcomes.success == has_succeeded]
        kinds += [same_outcome[same_outcome.iteration == iteration] for iteration in spread]
    in_turn = chain.from_iterable(zip_longest(*(kind.episode[:OF_EACH_KIND] for kind in kinds)))
    return [episode for episode in dict.fromkeys(in_turn) if episode is not None]


def _logged_episode(row: Row, run: Row, ages: pd.Series) -> Row:
    turns = list(enumerate(row["turns"], 1))
    facts = [f"episode {row['episode']}", f"problem {row['problem']}"]
    facts += [f"stop: {row['stop']}", "" if run["state"] == "complete" else "unfinished run"]
    if len(turns) > TURNS // 2:
        del turns[TURNS // 2 - 1 : -1]  # the last turn stays, since it often has the only reward
        facts.append(f"{len(turns)} of {len(row['turns'])} turns shown")

    messages = []
    for place, turn in turns:
        reward, advantage = number(turn["reward"], ".3g"), number(turn["advantage"], "+.3g")
        scored = f"Turn {place}: reward {reward}, advantage {advantage}. {turn['note'] or ''}"
        messages.append({"from": "environment", "text": without_middle(turn["observation"])})
        messages.append({"from": "policy", "text": without_middle(turn["reply"])})
        messages[-1]["remark"] = without_middle(scored.strip())

    history = "Never replayed."
    if len(ages):
        counts = ages.value_counts().sort_index().items()
        at = listed(f"{age}" if count == 1 else f"{age} (×{count})" for age, count in counts)
        history = f"Replayed {counted(len(ages), 'time')}, at these ages in {run['age_unit']}: {at}."
    return {key: row[key] for key in ("iteration", "success", "score")} | {
        "title": "In training",
        "seed": run["seed"],
        "facts": facts,
        "reference": without_middle(row["reference"] or ""),
        "is_cut_off": row["stop"] in CUT_OFF,
        "replays": len(ages),
        "history": without_middle(history),
        "messages": messages,
    }
