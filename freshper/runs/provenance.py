"""What a run was made with: code, packages, hardware, model and data."""

import hashlib
import inspect
import json
import os
import platform
import shutil
import subprocess
import sys
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

from freshper.config.project import SHIPPED
from freshper.config.spec import EXECUTION_KEYS, RunSpec
from freshper.errors import UserError
from freshper.io import write_text
from freshper.plugins import PARTS
from freshper.runs.folder import RunFolder
from freshper.runs.own_modules import own_imports

_IMPORTS = "_imports"


def comparable(fingerprints: dict[str, str], earlier: dict[str, str]) -> dict[str, str]:
    """Less those of imports, where `earlier` dates from when only the code's own file was covered."""
    uncovered = {name + _IMPORTS for name in earlier} - earlier.keys()
    return {name: value for name, value in fingerprints.items() if name not in uncovered}


def check_inputs(folder: RunFolder, fingerprints: dict[str, str]) -> dict[str, str]:
    """A run must have the model, data and code that it began with, and that its study's other runs had.

    Returns the fingerprints to record, which a report will find equal to theirs.
    """
    others = list(folder.path.resolve().parents[1].glob("*/*")) if folder.job_file.exists() else []
    code = _digests(own_code(RunSpec.read(folder.spec_file)))
    for run in (folder, *map(RunFolder, others)):
        if run.provenance_file.exists() and (run.saved() or run.result_file.exists()):
            stored = json.loads(run.provenance_file.read_text())
            earlier = stored["fingerprints"] | _digests(stored.get("code", {}))
            if changed := [
                name for name, now in (fingerprints | code).items() if earlier.get(name, now) != now
            ]:
                raise UserError(
                    f"{run.path}: its {' and '.join(changed)} changed since it began. Put the old files "
                    "back, train in another folder or study, or delete the runs that used them."
                )
            fingerprints = comparable(fingerprints, stored["fingerprints"])
    return fingerprints


def own_code(spec: RunSpec) -> dict[str, dict[str, str]]:
    """By import path, each of the run's parts that is the user's own: a fingerprint, and its file's text."""
    code = {}
    for kind in PARTS:
        part = kind.load(path := getattr(spec, kind.key))
        if fingerprints := code_fingerprint(part, kind.key):
            source = inspect.getsource(sys.modules[part.__module__])
            code[path] = {"sha256": _sha256(json.dumps(fingerprints).encode()), "source": source}
    return code


def _digests(code: dict[str, dict[str, str]]) -> dict[str, str]:
    return {f"code of {path}": one["sha256"] for path, one in code.items()}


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
    document = {"format": 1, "fingerprints": fingerprints, "code": own_code(spec), "starts": starts}
    write_text(folder.provenance_file, json.dumps(document, indent=1) + "\n")


def model_fingerprint(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted([*folder.glob("*.safetensors"), *folder.glob("tokenizer.json")]):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def code_fingerprint(code: object, name: str = "environment") -> dict[str, str]:
    """Of a user's class, function or module, which our commit does not cover.

    Its file goes under `name`. The user's own modules that it imports, if any, go under `name_imports`.
    """
    module = inspect.getmodule(code)
    if module is None or module.__name__.startswith("freshper.") or not getattr(module, "__file__", None):
        return {}
    imports = {key: _sha256(path.read_bytes()) for key, path in own_imports(module).items()}
    own = {name: _sha256(Path(inspect.getfile(module)).read_bytes())}
    return own | ({name + _IMPORTS: _sha256(json.dumps(imports).encode())} if imports else {})


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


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
