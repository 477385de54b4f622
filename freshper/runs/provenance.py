"""What a run was made with: code, packages, hardware, model and data."""

import hashlib
import json
import os
import platform
import shutil
import subprocess
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

from freshper.config.project import SHIPPED
from freshper.errors import UserError
from freshper.files import write_text
from freshper.runs.folder import RunFolder


def record(
    folder: RunFolder, fingerprints: dict[str, str], iteration: int, ranks: int, gpus: list[str]
) -> None:
    """Add one start of the trainer. A resumed run must still have the model and data that it began with."""
    starts = []
    if iteration:
        earlier = json.loads(folder.provenance_file.read_text())
        starts = earlier["starts"]
        if changed := [
            name for name, value in earlier["fingerprints"].items() if fingerprints.get(name) != value
        ]:
            raise UserError(
                f"{folder.path} cannot resume: its {' and '.join(changed)} changed since it began. "
                "Put the old files back, or delete the run's folder to start it again."
            )
    starts.append(
        {
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
            "iteration": iteration,
            "commit": _commit(),
            "python": platform.python_version(),
            "hardware": {"cpu": _cpu(), "cores": os.cpu_count(), "gpus": gpus, "ranks": ranks},
            "packages": _packages(),
        }
    )
    document = {"format": 1, "fingerprints": fingerprints, "starts": starts}
    write_text(folder.provenance_file, json.dumps(document, indent=1) + "\n")


def model_fingerprint(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted([*folder.glob("*.safetensors"), *folder.glob("tokenizer.json")]):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _commit() -> str | None:
    """None for a wheel, which only has a version."""
    if (SHIPPED / ".git").exists() and shutil.which("git"):
        command = ["git", "-C", str(SHIPPED), "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip() or None
    origin = json.loads(metadata.distribution("freshper").read_text("direct_url.json") or "{}")
    return origin.get("vcs_info", {}).get("commit_id")


def _packages() -> dict[str, str]:
    return dict(
        sorted((package.name, package.version) for package in metadata.distributions() if package.name)
    )


def _cpu() -> str:
    listing = Path("/proc/cpuinfo")
    lines = listing.read_text().splitlines() if listing.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())
