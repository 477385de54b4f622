"""`freshper keys`: lists keys with their defaults and their docstrings."""

import inspect
import shutil
import textwrap
from typing import Annotated

from typer import Argument

from freshper.config import project
from freshper.config.resolve import rules_of
from freshper.config.spec import RUN_KEYS, RunSpec
from freshper.config.study_file import StudyFile
from freshper.errors import UserError, choose
from freshper.plugins import PARTS, Kind, imported
from freshper.schema import KeyRow, key_rows, nested_key_rows
from freshper.swept import value_text
from freshper.tuning.tune import Tune

_FIRST_COLUMN = 32
_NAMES = "trainer, study, a setting, or a method, backbone or loss by name or as module:Class."


def keys(names: Annotated[list[str] | None, Argument(help=_NAMES)] = None) -> None:
    """List the keys of the trainer, a study, a setting, a method, a backbone or a loss."""
    if not names:
        for kind in PARTS:
            for name in kind.built_in:
                print(_heading(kind, name))
        print(f"Settings: {', '.join(project.settings())}.")
        print("trainer: The keys that every run has.")
        print("study: The keys of a study file.")
        print("\n`freshper keys NAME` lists the keys of one of these, or of your module:Class.")
        return
    print("\n\n".join(section for name in names for section in _sections(name)))


def _sections(typed: str) -> list[str]:
    if ":" in typed or "." in typed:
        found = imported(typed)
        for kind in PARTS:
            if isinstance(found, type) and issubclass(found, imported(kind.base)):
                return [_part_section(kind, typed)]
        raise UserError(f"'{typed}' must be a subclass of Method, AdvantageEstimator or Loss.")

    settings = project.settings()
    built_in = [name for kind in PARTS for name in kind.built_in]
    name = choose("name", typed, ["trainer", "study", *settings, *built_in])
    if name == "trainer":
        rows = [row for row in nested_key_rows(RunSpec) if row.key.partition(".")[0] in RUN_KEYS]
        return [_section("trainer: The setting and the scale replace some of these defaults.", rows)]
    if name == "study":
        rows = key_rows(StudyFile) + key_rows(Tune, "tune.")
        return [_section("study: Any run key may stand beside these.", rows)]
    # A backbone, a loss and a user's setting may all have the same name.
    sections = [_part_section(kind, name) for kind in PARTS if name in kind.built_in]
    if name in settings:
        heading = f"env={name}: The rules of its environment. {settings[name]} replaces some defaults."
        sections.append(_section(heading, nested_key_rows(rules_of(name, "mini"))))
    return sections


def _heading(kind: Kind, name: str) -> str:
    summary = inspect.cleandoc(kind.load(name).__doc__ or "").partition("\n")[0]
    return f"{kind.key}={name}: {summary}" if summary else f"{kind.key}={name}"


def _part_section(kind: Kind, name: str) -> str:
    part = kind.load(name)
    lines = [_section(_heading(kind, name), key_rows(part.Keys))]
    for key, value in getattr(part, "defaults", {}).items():
        lines.append(f"  It also sets {key} = {value_text(value)}.")
    if not part.Keys.model_fields:
        lines.append("  It has no keys of its own.")
    return "\n".join(lines)


def _section(heading: str, rows: list[KeyRow]) -> str:
    width = max(shutil.get_terminal_size().columns, 2 * _FIRST_COLUMN)
    lines = [heading]
    for key, default, docstring in rows:
        start = f"  {key}  " if default is None else f"  {key} = {default}  "
        text = textwrap.fill(
            docstring, width, initial_indent=start.ljust(_FIRST_COLUMN), subsequent_indent=" " * _FIRST_COLUMN
        )
        lines.append(text or start.rstrip())
    return "\n".join(lines)
