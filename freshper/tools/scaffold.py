"""Copies the workflow out of the installed package."""

import os
import shutil
from pathlib import Path

from freshper.config.project import SHIPPED
from freshper.errors import UserError

_PARTS = ("Snakefile", "environment.yml", "envs", "workflow")
_PROFILE_LINK = "slurm"  # `--profile slurm` looks in the current folder


def lay_out(folder: Path) -> None:
    if taken := [name for name in (*_PARTS, _PROFILE_LINK) if os.path.lexists(folder / name)]:
        raise UserError(
            f"{folder} already has {', '.join(taken)}. Nothing was changed; choose another folder."
        )
    folder.mkdir(parents=True, exist_ok=True)
    for name in _PARTS:
        (shutil.copytree if (SHIPPED / name).is_dir() else shutil.copyfile)(SHIPPED / name, folder / name)
    (folder / _PROFILE_LINK).symlink_to("workflow/profiles/slurm")
