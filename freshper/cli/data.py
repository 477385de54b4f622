"""`freshper data`: how a data file is understood."""

import json
from pathlib import Path

from freshper.cli.options import SettingName
from freshper.errors import UserError


def data(file: Path, env: SettingName) -> None:
    """Show how a data file is understood: one JSON line per problem."""
    from freshper.envs import make
    from freshper.envs.questions import Questions, describe

    if not isinstance(make(env), Questions):
        raise UserError(f"{env} makes its own boards and reads no data. Name a setting such as gsm8k.")
    for problem in describe(make(env, data=str(file))):  # type: ignore[arg-type]
        print(json.dumps(problem, ensure_ascii=False))
