"""What a run was made with: code, packages, hardware, model and data."""

import hashlib
import inspect
import json
import logging
import os
import platform
import shutil
import subprocess
import sys
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

from freshper.config.changes import EXECUTION_KEYS
from freshper.config.project import SHIPPED
from freshper.config.spec import RunSpec
from freshper.errors import UserError
from freshper.io import parse_mapping, write_text
from freshper.own_code import IMPORTS, code_fingerprint, sha256
from freshper.plugins import PARTS
from freshper.runs.folder import RunFolder

log = logging.getLogger(__name__)


def comparable(fingerprints: dict[str, str], earlier: dict[str, str]) -> dict[str, str]:
    """Less those of imports, where `earlier` dates from when only the code's own file was covered."""
    uncovered = {name + IMPORTS for name in earlier} - earlier.keys()
    return {name: value for name, value in fingerprints.items() if name not in uncovered}


class CheckedInputs(NamedTuple):
    fingerprints: dict[str, str]
    """To record. A report will find them equal to those of the study's other runs."""
    accepted: dict[str, str]
    """The present ones of any code whose change the user has accepted."""


def check_inputs(folder: RunFolder, spec: RunSpec, fingerprints: dict[str, str]) -> CheckedInputs:
    """A run must have the model, data and code that it began with, and that its study's other runs had."""
    others = list(folder.path.resolve().parents[1].glob("*/*")) if folder.job_file.exists() else []
    begun = [run for run in (folder, *map(RunFolder, others)) if run.saved() or run.result_file.exists()]
    stored = {run.path: document for run in begun if (document := read(run))}
    known = [one["fingerprints"] for document in stored.values() for one in document.get("accepted", [])]
    now, accepted = fingerprints | _digests(own_code(spec)), dict[str, str]()
    for path, document in stored.items():
        earlier = document["fingerprints"] | _digests(document.get("code", {}))
        changed = {name: value for name, value in now.items() if earlier.get(name, value) != value}
        excused = {
            name: value
            for name, value in changed.items()
            if is_code(name) and (spec.accept_code_change or any(one.get(name) == value for one in known))
        }
        if refused := sorted(changed.keys() - excused.keys()):
            harmless = ' If the edit cannot change results, add accept_code_change="what it was".'
            raise UserError(
                f"{path}: its {' and '.join(refused)} changed since it began. Put the old files back, train "
                "in another folder or study, or delete the runs that used them."
                + harmless
                * all(map(is_code, refused))
            )
        accepted |= excused
        fingerprints = comparable(fingerprints, document["fingerprints"])
        fingerprints |= {name: earlier[name] for name in excused.keys() & fingerprints.keys()}
    return CheckedInputs(fingerprints, accepted)


def is_code(fingerprint: str) -> bool:
    return fingerprint.startswith(("environment", "reward", "code of "))


def read(folder: RunFolder) -> dict[str, Any]:
    """Empty if there is none, or if it is damaged: one run's file must not stop the others."""
    if not (path := folder.provenance_file).exists():
        return {}
    try:
        document = parse_mapping(
            path.read_bytes(), json.loads, str(path), "Nothing can be checked against it."
        )
        if not (isinstance(document.get("fingerprints"), dict) and isinstance(document.get("starts"), list)):
            raise UserError(f"{path} lacks its fingerprints or starts. Nothing can be checked against it.")
    except UserError as damage:
        log.warning("Warning: %s", damage)
        return {}
    return document


def own_code(spec: RunSpec) -> dict[str, dict[str, str]]:
    """By import path, each of the run's parts that is the user's own: a fingerprint, and its file's text."""
    code = {}
    for kind in PARTS:
        part = kind.load(path := getattr(spec, kind.key))
        if fingerprints := code_fingerprint(part, kind.key):
            source = inspect.getsource(sys.modules[part.__module__])
            code[path] = {"sha256": sha256(json.dumps(fingerprints).encode()), "source": source}
    return code


def _digests(code: dict[str, dict[str, str]]) -> dict[str, str]:
    return {f"code of {path}": one["sha256"] for path, one in code.items()}


def record(
    folder: RunFolder,
    spec: RunSpec,
    inputs: CheckedInputs,
    iteration: int,
    ranks: int,
    gpus: list[str],
) -> None:
    """Add one start of the trainer."""
    earlier, time = read(folder) if iteration else {}, datetime.now(UTC).isoformat(timespec="seconds")
    starts, accepted, code = earlier.get("starts", []), earlier.get("accepted", []), own_code(spec)
    if inputs.accepted and inputs.accepted not in [one["fingerprints"] for one in accepted]:
        reason = spec.accept_code_change or "accepted for another run of the study"
        accepted.append({"time": time, "reason": reason, "fingerprints": inputs.accepted})
    starts.append(
        {
            "time": time,
            "iteration": iteration,
            "commit": _commit(),
            "python": platform.python_version(),
            "hardware": {"cpu": cpu_name(), "cores": os.cpu_count(), "gpus": gpus, "ranks": ranks},
            "execution": spec.model_dump(include=EXECUTION_KEYS),
            "packages": _packages(),
        }
    )
    document = {"format": 1, "fingerprints": inputs.fingerprints, "code": code, "starts": starts}
    document |= {"accepted": accepted} if accepted else {}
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
    parsed = (package.metadata for package in metadata.distributions())  # each access parses a file anew
    return dict(sorted((fields["Name"], fields["Version"]) for fields in parsed if "Name" in fields))


def cpu_name() -> str:
    listing = Path("/proc/cpuinfo")
    lines = listing.read_text().splitlines() if listing.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())
