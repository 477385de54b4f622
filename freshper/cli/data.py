"""`freshper data`: how a data file is understood."""

import json
import sys
from pathlib import Path

from freshper.cli.options import Assignments, SettingName
from freshper.config.resolve import parse_assignments, resolve
from freshper.errors import UserError


def data(file: Path, env: SettingName, assignments: Assignments = None) -> None:
    """Show how a data file is understood: one JSON line per row, and what was counted."""
    from freshper.envs import env_factory, make
    from freshper.envs.questions import Questions, describe
    from freshper.training.problems import notes_on

    if not isinstance(make(env), Questions):
        raise UserError(f"{env} makes its own boards and reads no data. Name a setting such as gsm8k.")
    keys = parse_assignments(assignments or []) | {"data": str(file)}
    questions = env_factory(resolve(env, scale="paper", overrides=keys))()
    assert isinstance(questions, Questions)
    for problem in describe(questions):
        print(json.dumps(problem, ensure_ascii=False))
    rows = questions.data.rows
    counts = f"Rows: {len(rows):,}. Distinct problems: {len({row.identity for row in rows}):,}."
    print(counts, *notes_on(questions), sep="\n", file=sys.stderr)
