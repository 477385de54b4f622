"""`freshper data`: how a data file is understood."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from typer import echo

from freshper.cli.options import Assignments, SettingName
from freshper.config.resolve import parse_assignments, resolve
from freshper.data.pictures import Picture
from freshper.data.problem import as_json
from freshper.envs import env_factory, make
from freshper.envs.questions import Questions
from freshper.errors import UserError


def data(file: Path, env: SettingName, assignments: Assignments = None) -> None:
    """Show how a data file is understood: one JSON line per row, and what was counted."""
    if not isinstance(make(env), Questions):
        raise UserError(f"{env} makes its own boards and reads no data. Name a setting such as gsm8k.")
    keys = parse_assignments(assignments or []) | {"data": str(file)}
    questions = env_factory(resolve(env, scale="paper", overrides=keys))()
    assert isinstance(questions, Questions)
    for row in describe(questions):
        echo(json.dumps(row, ensure_ascii=False).encode())  # JSON is UTF-8, whatever the terminal's locale.
    rows = questions.data.rows
    echo(f"Rows: {len(rows):,}. Distinct problems: {len({row.identity for row in rows}):,}.", err=True)
    for note in questions.notes():
        echo(note, err=True)


def describe(env: Questions[Any]) -> Iterator[dict[str, object]]:
    """Yield each usable row of the source as it was understood, in the source's order."""
    for problem in env.data.rows:
        row: dict[str, object] = {}
        if env.system_message(problem):
            row["system"] = env.system_message(problem)
        if problem.history:
            row["history"] = problem.history
        row["question"] = problem.question
        if problem.row is None:
            row["answers"] = list(problem.answers)
        else:
            row["ground_truth"] = json.loads(as_json(problem.ground_truth))
            row["columns"] = list(problem.row)
        if isinstance(problem.image, Picture):
            row["image"] = problem.image.name
        yield row
