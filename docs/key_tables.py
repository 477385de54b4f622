"""Makes the reference's tables of keys from the keys' own docstrings. `generate.py` puts them in place."""

from collections.abc import Callable, Collection, Iterable

from freshper.config.spec import RUN_KEYS, RunSpec
from freshper.config.study_file import StudyFile
from freshper.runs.identity import NEVER_COMPARED
from freshper.schema import KeyRow, key_rows, nested_key_rows
from freshper.tuning.tune import Tune
from freshper.workflow.jobs import JobKeys

_UNSET = {None, "null", "[]", "{}"}


def table(rows: Iterable[KeyRow], marked: Collection[str] = ()) -> str:
    """Return a Markdown table, in which the `marked` keys have a dagger and an unset default is blank."""
    lines = ["| Key | Default | Meaning |", "|---|---|---|"]
    for row in rows:
        key = f"`{row.key}`†" if row.key.partition(".")[0] in marked else f"`{row.key}`"
        default = "" if row.default in _UNSET else f"`{row.default}`"
        cells = [cell.replace("|", r"\|") for cell in (key, default, row.docstring)]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def run_keys() -> str:
    rows = [row for row in nested_key_rows(RunSpec) if row.key.partition(".")[0] in RUN_KEYS]
    return table(rows, marked=NEVER_COMPARED)


def study_keys() -> str:
    return table(key_rows(StudyFile) + key_rows(Tune, "tune."))


def job_keys() -> str:
    return table(key_rows(JobKeys))


BLOCKS: dict[str, Callable[[], str]] = {"run keys": run_keys, "study keys": study_keys, "job keys": job_keys}
