"""`freshper episodes`: a run's logged episodes, for a person or as JSON.

It opens only the files that it needs, and filters in Python, since pyarrow's own filters import pandas.
"""

import json
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from pathlib import Path
from typing import Annotated, NamedTuple

from typer import Argument, Option

from freshper.cli import print_field
from freshper.cli.status import find_runs
from freshper.config.study import RESULTS
from freshper.errors import UserError
from freshper.runs.episode_log import CUT_OFF, Row, files, read_file
from freshper.runs.folder import RunFolder

_SHOWN = 5
_FILTERED_COLUMNS = ("iteration", "kind", "episode", "problem", "success", "stop")


class _Match(NamedTuple):
    path: Path
    place: int
    episode: int | None


def episodes(
    run: Annotated[str, Argument(help="A run's folder, or its name in `freshper status`.")],
    iteration: Annotated[int | None, Option(min=0, help="Only those of this iteration.")] = None,
    problem: Annotated[int | None, Option(help="Only those of the problem with this number.")] = None,
    failed: Annotated[bool, Option("--failed", help="Only those that did not succeed.")] = False,
    cut: Annotated[bool, Option("--cut", help="Only those that ran out of tokens.")] = False,
    most_replayed: Annotated[bool, Option("--most-replayed", help="The most replayed first.")] = False,
    evaluation: Annotated[bool, Option("--eval", help="Those of evaluations, not of training.")] = False,
    limit: Annotated[int | None, Option(min=1, help=f"How many. Default: {_SHOWN}, or all as JSON.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print one line of JSON for each.")] = False,
) -> None:
    """Show a run's latest training episodes, with each reply's reward and the reason for it."""
    folder = _find_run(run)
    logged = files(folder, "episodes")
    if not logged:
        raise UserError(
            f"{folder.path} has no log of episodes. It has not started, it has log_episodes=0, or an earlier "
            f"release trained it. Once it has started, a few samples are in {folder.episodes}."
        )
    if not as_json:
        limit = limit or _SHOWN

    def is_wanted(row: Row) -> bool:
        return (
            row["kind"] == ("eval" if evaluation else "train")
            and iteration in (None, row["iteration"])
            and problem in (None, row["problem"])
            and not (failed and row["success"])
            and (not cut or row["stop"] in CUT_OFF)
        )

    def newest_first() -> Iterator[_Match]:
        for path in reversed(files(folder, "episodes", first=iteration, last=iteration)):
            rows = read_file(path, _FILTERED_COLUMNS).to_pylist()
            for place in reversed(range(len(rows))):
                if is_wanted(rows[place]):
                    yield _Match(path, place, rows[place]["episode"])

    if most_replayed:
        replays = _count_replays(folder)
        replayed = [match for match in newest_first() if match.episode in replays]
        chosen = sorted(replayed, key=lambda match: -replays[match.episode])[:limit]
    else:
        chosen = list(islice(newest_first(), limit and min(limit, sys.maxsize)))[::-1]

    if not chosen:
        reached = max(read_file(logged[-1], ["iteration"])["iteration"].to_pylist())
        print(f"No logged episode matches. The log reaches iteration {reached}.", file=sys.stderr)
    elif as_json:
        for row in _whole_rows(chosen):
            print(json.dumps(row | {"replays": replays[row["episode"]]} if most_replayed else row))
    else:
        shown = list(_whole_rows(chosen))
        replays_of = {} if evaluation else _replays_of(folder, shown)
        for row in shown:
            _print_episode(row, replays_of.get(row["episode"], []))
        if len(shown) == limit:
            print(f"There may be more than these {limit}. Raise --limit to see them.")


def _find_run(typed: str) -> RunFolder:
    path = Path(typed).expanduser()
    if RunFolder(path).spec_file.exists() or RunFolder(path).log.exists():
        return RunFolder(path)
    found = list(find_runs(path))
    if not found:
        part = f"/{typed.strip('/')}/"
        found = [run for run, name in find_runs(RESULTS).items() if part in f"/{name}/"]
    if not found:
        raise UserError(f"{typed} is no run. Give a run's folder, or a name that `freshper status` shows.")
    if len(found) > 1:
        raise UserError(f"{typed} stands for {len(found)} runs. Name one of them, such as {found[0]}.")
    return RunFolder(found[0])


def _whole_rows(matches: Sequence[_Match]) -> Iterator[Row]:
    for path, in_file in groupby(matches, key=lambda match: match.path):
        table = read_file(path)
        for match in in_file:
            yield from table.slice(match.place, 1).to_pylist()


def _count_replays(run: RunFolder) -> Counter[int | None]:
    counts = Counter[int | None]()
    for path in files(run, "uses"):
        uses = read_file(path, ["episode", "is_replay"])
        counts.update(uses["episode"].filter(uses["is_replay"]).to_pylist())
    return counts


def _replays_of(run: RunFolder, shown: Sequence[Row]) -> dict[int, list[Row]]:
    wanted = {row["episode"] for row in shown}
    found = defaultdict(list)
    for path in files(run, "uses", first=min(row["iteration"] for row in shown)):
        if not wanted.isdisjoint(read_file(path, ["episode"])["episode"].to_pylist()):
            for use in read_file(path).to_pylist():
                if use["is_replay"] and use["episode"] in wanted:
                    found[use["episode"]].append(use)
    return found


def _print_episode(row: Row, replays: Sequence[Row]) -> None:
    name = f"episode {row['episode']}" if row["kind"] == "train" else row["test_set"] or row["split"]
    outcome = f"{'success' if row['success'] else 'failure'}, score {row['score']:g}, {row['stop']}"
    print_field("Iteration", f"{row['iteration']}, {name}, problem {row['problem']}: {outcome}")
    for turn in row["turns"]:
        print_field("  Shown", turn["observation"])
        print_field("  Reply", turn["reply"])
        advantage = "" if turn["advantage"] is None else f", with advantage {turn['advantage']:.3g}"
        print_field("  Reward", f"{turn['reward']:g}{advantage}")
        if turn["note"]:
            print_field("  Note", turn["note"])
    if row["reference"] is not None:
        print_field("  Reference", row["reference"])
    if replays:
        last = replays[-1]
        names = [name for name in ("age", "weight", "priority", "drift") if last[name] is not None]
        figures = ", ".join(f"{name} {last[name]:.4g}" for name in names)
        print_field("  Replays", f"{len(replays)}, the last in iteration {last['iteration']} ({figures})")
    print()
