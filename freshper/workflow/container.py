"""The command that runs Python in a user's Apptainer image."""

import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from freshper.config.spec import RunSpec
from freshper.errors import UserError

_CACHES = ("HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE", "FRESHPER_CACHE", "FRESHPER_SETUPS")
# The host's compilers and Python packages are not the image's.
_HOST_ONLY = ("CC", "CXX", "PYTHONHOME", "PYTHONPATH")


def check(image: str) -> None:
    if not Path(image).expanduser().exists():
        raise UserError(
            f"container: there is no image at {image}. Give the path of a .sif file or a sandbox folder; "
            "`apptainer pull` makes one from a docker:// address."
        )
    if not shutil.which("apptainer"):
        raise UserError("container: apptainer is not on PATH. Load its module before you start Snakemake.")


def python_in(image: str, spec: RunSpec, folder: Path, gpus: bool) -> list[str]:
    check(image)
    return [
        *("env", *(f"--unset={name}" for name in _HOST_ONLY), "PYTHONNOUSERSITE=1"),
        *("apptainer", "exec", *(["--nv"] if gpus else []), f"--pwd={Path.cwd()}"),
        *(f"--mount=type=bind,{_field('src', path)},{_field('dst', path)}" for path in _shared(spec, folder)),
        *(str(Path(image).expanduser().resolve()), "python3"),
    ]


def _field(name: str, path: Path) -> str:
    """Apptainer reads a mount as a line of CSV."""
    return '"' + f"{name}={path}".replace('"', '""') + '"'


def _shared(spec: RunSpec, folder: Path) -> list[Path]:
    """The folders that a job reads or writes. Apptainer itself binds the home folder and /tmp."""
    named = [".", str(folder), "results", "~/.cache", *map(os.environ.get, _CACHES)]
    paths = set()
    for text in filter(None, [*named, spec.model, *_texts(spec.rules)]):
        if os.path.exists(expanded := os.path.expanduser(text)):  # noqa: PTH110, PTH111 (Path raises on prose)
            path = Path(expanded).absolute()
            # A data file's pictures lie beside it.
            paths |= {end if end.is_dir() else end.parent for end in (path, path.resolve())}
    paths = {Path(os.path.normpath(path)) for path in paths} - {Path("/")}
    return sorted(path for path in paths if paths.isdisjoint(path.parents))


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(part)
