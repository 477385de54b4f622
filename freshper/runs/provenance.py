"""What a run was made with: code, packages, hardware, model and data."""

import json
import os
import platform
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from importlib.util import decode_source
from pathlib import Path
from typing import Any

from freshper.config.changes import EXECUTION_KEYS
from freshper.config.project import SHIPPED
from freshper.config.spec import MINIATURE, RunSpec
from freshper.errors import UserError
from freshper.io import write_text
from freshper.own_code import ModuleText, module_of, sha256, syntax_digest
from freshper.plugins import ENVIRONMENTS, PARTS, own_sources
from freshper.runs.continuing import Review
from freshper.runs.folder import RunFolder
from freshper.runs.identity import (
    FORMAT,
    MODEL_FILES,
    SAME_STUDY,
    Code,
    Identity,
    conflicts,
    listing,
    text_digest,
)
from freshper.runs.model_files import files_fingerprint, model_fingerprint, on_disk
from freshper.runs.protocol import protocol_of
from freshper.runs.start_weights import needs_warm_start, setup_folder, were_made_from

_IMPORT_PATH = re.compile(r"[^\W\d][\w.]*:[^\W\d][\w.]*")


def present(spec: RunSpec, fingerprints: Mapping[str, str], with_warm_start: bool = False) -> Identity:
    """The identity of this run if it began now, given the fingerprints of its data.

    A warm start differs between processors, so it matters only where something is left to train.
    """
    identity = Identity(
        keys=spec.model_dump(),
        protocol=protocol_of(spec),
        fingerprints=dict(fingerprints),
        code=own_code(spec),
    )
    if spec.model != MINIATURE and (folder := on_disk(spec.model)):
        identity.fingerprints[MODEL_FILES] = files_fingerprint(folder)
        if not needs_warm_start(spec):
            identity.fingerprints.setdefault("model", model_fingerprint(folder))
    if with_warm_start and needs_warm_start(spec) and were_made_from(setup_folder(spec), identity):
        identity.fingerprints.setdefault("model", model_fingerprint(setup_folder(spec) / "model"))
    return identity


def own_code(spec: RunSpec) -> dict[str, Code]:
    """The user's code behind each import path in the spec, as this process imported it."""
    named = _import_paths([spec.rules, spec.test_sets, spec.part_keys])
    homes = {path: ("code", path) for path in named}
    for kind in (ENVIRONMENTS, *PARTS):
        path = getattr(spec, kind.key)
        if path not in kind.built_in:
            homes[path] = "code" if kind is ENVIRONMENTS else kind.key, f"{kind.load(path).__module__}:"
    code = {}
    for path, (role, home) in homes.items():
        if texts := own_sources(path) | own_sources(home):
            code[path] = _code(role, module_of(home), tuple(sorted(texts.items())))
    return code


def check_same_code(spec: RunSpec, recorded: Mapping[str, Code]) -> None:
    """For a run's other processes, which import the user's files later than the one that records them."""
    if found := conflicts(Identity(code=dict(recorded)), Identity(code=own_code(spec)), SAME_STUDY):
        raise UserError(
            f"the run's processes have imported different versions of:{listing(found)}\n"
            "Run the same command again, and leave the files as they are until it has started."
        )


def _import_paths(value: Any, is_named: bool = False) -> Iterator[str]:
    """Any `module:name` may be code that the run loads. Rewards and generators may also be `module.name`."""
    if isinstance(value, str):
        if is_named or _IMPORT_PATH.fullmatch(value):
            yield value
    elif isinstance(value, list):
        for item in value:
            yield from _import_paths(item, is_named)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _import_paths(key, is_named)
            yield from _import_paths(item, key in ("reward", "generator"))


@cache
def _code(role: str, module: str, modules: tuple[tuple[str, ModuleText], ...]) -> Code:
    texts = {name: one.text for name, one in modules}
    syntax = {name: syntax_digest(text) for name, text in texts.items()}
    own = texts.pop(module, b"")
    imports = json.dumps({name: sha256(text) for name, text in texts.items()})
    digest = text_digest(role, sha256(own), sha256(imports.encode()) if texts else None)
    is_compiled = b"\0" in own
    return Code(sha256=digest, syntax=syntax, source="" if is_compiled else decode_source(own))


def review(folder: RunFolder, now: Identity) -> Review:
    """Of the run and, if it is a job of a study, of the runs that it will be compared with."""
    asked, study = {folder.path: now}, folder.study
    if study:
        setting = folder.path.resolve().parents[1].name
        beside = now.model_copy(update={"keys": {}})
        for kind in ("runs", "trials"):
            for run in (file.parent for file in study.glob(f"{kind}/*/*/*/provenance.json")):
                if not run.samefile(folder.path):
                    asked[run] = beside if run.parents[1].name == setting else beside.in_any_setting()
    return Review(asked)


def check_inputs(folder: RunFolder, spec: RunSpec, fingerprints: dict[str, str]) -> Identity:
    """The identity to record, once the start weights are known too."""
    now = present(spec, fingerprints)
    checked = review(folder, now)
    if checked.stale:
        raise checked.refusal(folder.cures())
    # Each run carries the accepted changes that it rests on, since it may be published without the others.
    for acceptance in checked.accepted:
        is_relevant = any(now.has(name, versions) for name, versions in acceptance.versions.items())
        if is_relevant and acceptance.reason not in {one.reason for one in now.accepted}:
            now.accepted.append(acceptance)
    return now


def record(
    folder: RunFolder, spec: RunSpec, identity: Identity, iteration: int, ranks: int, gpus: list[str]
) -> None:
    """Add one start of the trainer. A run that resumes keeps the code and protocol that it began with."""
    starts = []
    if iteration:
        earlier, starts = folder.identity(), folder.provenance()["starts"]
        exact = {path: code.sha256 for path, code in identity.code.items()}
        edited = {path: code for path, code in earlier.code.items() if code.sha256 != exact.get(path)}
        reasons = {one.reason for one in earlier.accepted}
        identity = Identity(
            protocol=earlier.protocol,
            fingerprints=identity.fingerprints,
            code=identity.code | edited,
            accepted=earlier.accepted + [one for one in identity.accepted if one.reason not in reasons],
        )
    start = {
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "iteration": iteration,
        "commit": _commit(),
        "python": platform.python_version(),
        "hardware": {"cpu": cpu_name(), "cores": os.cpu_count(), "gpus": gpus, "ranks": ranks},
        "execution": spec.model_dump(include=EXECUTION_KEYS),
        "packages": _packages(),
    }
    document = {"format": FORMAT, **identity.model_dump(), "starts": [*starts, start]}
    write_text(folder.provenance_file, json.dumps(document, indent=1) + "\n")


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
