"""What a run was made with: code, packages, hardware, model and data."""

import hashlib
import inspect
import json
import os
import platform
import shutil
import subprocess
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

from freshper.config.project import SHIPPED
from freshper.config.spec import EXECUTION_KEYS, RunSpec
from freshper.errors import UserError
from freshper.files import write_text
from freshper.runs.folder import RunFolder


def check_inputs(folder: RunFolder, fingerprints: dict[str, str]) -> None:
    """A run must have the model, data and code that it began with, and that its study's other runs had."""
    others = list(folder.path.resolve().parents[1].glob("*/*")) if folder.job_file.exists() else []
    for run in (folder, *map(RunFolder, others)):
        if run.provenance_file.exists() and (run.saved() or run.result_file.exists()):
            earlier = json.loads(run.provenance_file.read_text())["fingerprints"]
            if changed := [name for name, value in fingerprints.items() if earlier.get(name, value) != value]:
                raise UserError(
                    f"{run.path}: its {' and '.join(changed)} changed since it began. Put the old files "
                    "back, train in another folder or study, or delete the runs that used them."
                )


def record(
    folder: RunFolder,
    spec: RunSpec,
    fingerprints: dict[str, str],
    iteration: int,
    ranks: int,
    gpus: list[str],
) -> None:
    """Add one start of the trainer."""
    starts = json.loads(folder.provenance_file.read_text())["starts"] if iteration else []
    starts.append(
        {
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
            "iteration": iteration,
            "commit": _commit(),
            "python": platform.python_version(),
            "hardware": {"cpu": cpu_name(), "cores": os.cpu_count(), "gpus": gpus, "ranks": ranks},
            "execution": spec.model_dump(include=EXECUTION_KEYS),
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


def code_fingerprint(environment: type) -> dict[str, str]:
    """Of a user's own environment, which our commit does not cover."""
    if environment.__module__.startswith("freshper."):
        return {}
    return {"environment": hashlib.sha256(Path(inspect.getfile(environment)).read_bytes()).hexdigest()}


def _commit() -> str | None:
    """None for a wheel, which only has a version."""
    if (SHIPPED / ".git").exists() and shutil.which("git"):
        command = ["git", "-C", str(SHIPPED), "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip() or None
    origin = json.loads(metadata.distribution("freshper").read_text("direct_url.json") or "{}")
    return origin.get("vcs_info", {}).get("commit_id")


def _packages() -> dict[str, str]:
    parsed = (package.metadata for package in metadata.distributions())  # each access parses a file anew
    return dict(sorted((fields["Name"], fields["Version"]) for fields in parsed if "Name" in fields))


def cpu_name() -> str:
    listing = Path("/proc/cpuinfo")
    lines = listing.read_text().splitlines() if listing.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())
