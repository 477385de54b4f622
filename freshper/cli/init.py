"""`freshper init`: copies the workflow out of the installed package."""

import json
import os
import shutil
from importlib import metadata
from pathlib import Path

from freshper.config.project import SHIPPED
from freshper.errors import UserError

_PARTS = ("Snakefile", "environment.yml", "envs", "workflow")
_PROFILE_LINK = "slurm"  # `--profile slurm` looks in the current folder


def init(folder: Path) -> None:
    """Lay out the workflow in a folder of your own."""
    lay_out(folder)
    print(f"Run `snakemake --cores 2` in {folder.resolve()}")


def lay_out(folder: Path) -> None:
    taken = [name for name in (*_PARTS, _PROFILE_LINK) if os.path.lexists(folder / name)]
    if taken:
        raise UserError(
            f"{folder} already has {', '.join(taken)}. Nothing was changed; choose another folder."
        )
    folder.mkdir(parents=True, exist_ok=True)
    for name in _PARTS:
        if (SHIPPED / name).is_dir():
            shutil.copytree(SHIPPED / name, folder / name)
        else:
            shutil.copyfile(SHIPPED / name, folder / name)
    (folder / _PROFILE_LINK).symlink_to("workflow/profiles/slurm")
    environment = folder / "environment.yml"
    environment.write_text(environment.read_text().replace("--editable .[gpu]", _requirement()))


def _requirement() -> str:
    """Return pip's name for where this package was installed from, since the new folder is no clone."""
    package = metadata.distribution("freshper")
    origin = json.loads(package.read_text("direct_url.json") or "{}")
    if "vcs_info" in origin:
        checkout = origin["vcs_info"]
        return f"freshper[gpu] @ {checkout['vcs']}+{origin['url']}@{checkout['commit_id']}"
    return f"freshper[gpu] @ {origin['url']}" if origin else f"freshper[gpu]=={package.version}"
