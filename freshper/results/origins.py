"""A published study's `provenance.json`, which holds the spec and the provenance of each of its runs."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from freshper.errors import UserError, check_format
from freshper.io import read_json, write_text
from freshper.runs.migrations import parse_spec_values, read_identity, read_loose_provenance

FORMAT = 1
FILE = "provenance.json"
SPECS = "provenance"  # the folder that the specs are unpacked into
RESTORE = "Restore it from git."


class RunOrigin(NamedTuple):
    """How a published run was made."""

    name: str  # SETTING/ARM/seedN
    spec: str  # the text of spec.yaml
    provenance: dict[str, Any] | None  # None until the run has finished

    def spec_file(self, study: Path) -> Path:
        return study / SPECS / f"{self.name}.yaml"


def read_origins(study: Path) -> list[RunOrigin]:
    """Return the runs that are only in the folder of specs, and then those of `provenance.json`."""
    packed = _read_packed(study / FILE)
    known = {origin.spec_file(study) for origin in packed}
    loose = []
    for path in sorted(set((study / SPECS).rglob("*.yaml")) - known):
        name = path.relative_to(study / SPECS).with_suffix("").as_posix()
        provenance = read_loose_provenance(path, study / SPECS, RESTORE)
        loose.append(RunOrigin(name, path.read_text(encoding="utf-8"), provenance))
    return loose + packed


def _read_packed(path: Path) -> list[RunOrigin]:
    if not path.exists():
        return []
    document = read_json(path, RESTORE)
    check_format(path, document.get("format"), FORMAT, RESTORE)
    origins = []
    try:
        for name, run in document["runs"].items():
            if Path(name).is_absolute() or ".." in Path(name).parts or not isinstance(run["spec"], str):
                raise UserError(
                    f"{path}: '{name}' should be a run's SETTING/ARM/seedN, with its spec. {RESTORE}"
                )
            if run["provenance"]:
                for start in run["provenance"]["starts"]:
                    start["packages"] = document["packages"][start["packages"]]
            origins.append(RunOrigin(name, run["spec"], run["provenance"]))
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{path} is damaged: {error!r}. {RESTORE}") from None
    return origins


def write_origins(study: Path, origins: Iterable[RunOrigin]) -> None:
    """Write each list of packages once, and each run on one line, so that git shows what was added."""
    packages, runs = {}, {}
    for name, spec, provenance in sorted(origins, key=lambda origin: origin.name):
        if provenance:
            starts = []
            for start in provenance["starts"]:
                digest = hashlib.sha256(json.dumps(start["packages"]).encode()).hexdigest()[:12]
                packages[digest] = start["packages"]
                starts.append(start | {"packages": digest})
            provenance = provenance | {"starts": starts}
        runs[name] = {"spec": spec, "provenance": provenance}
    text = f'{{"format": {FORMAT},\n"packages": {_one_a_line(packages)},\n"runs": {_one_a_line(runs)}}}\n'
    write_text(study / FILE, text)


def _one_a_line(values: Mapping[str, object]) -> str:
    return "{\n" + ",\n".join(f"{json.dumps(key)}: {json.dumps(values[key])}" for key in values) + "\n}"


def conditions(study: Path) -> list[str]:
    """Return a sentence on the protocol of each of a published study's settings, and on each machine used."""
    protocols, machines = {}, Counter[str]()
    for origin in read_origins(study):
        if not origin.provenance:
            continue
        setting = origin.name.partition("/")[0]
        if setting not in protocols:
            path = origin.spec_file(study)
            spec = parse_spec_values(origin.spec, path, RESTORE)
            protocol = read_identity(origin.provenance, spec, path, RESTORE).protocol
            versions = ", ".join(f"{part} {version}" for part, version in protocol.items())
            model, scale = spec["model"], spec["scale"]
            protocols[setting] = f"{setting}: {model} at the {scale} scale. Protocol: {versions}."
        machines.update({_machine(start.get("hardware")) for start in origin.provenance["starts"]})
    hardware = [f"Hardware of {count} of the runs: {name}." for name, count in sorted(machines.items())]
    return [*protocols.values(), *hardware]


def _machine(hardware: Mapping[str, Any] | None) -> str:
    if not hardware:
        return "not recorded"
    gpus = ", ".join(f"{count} × {name}" for name, count in Counter(hardware["gpus"]).items())
    return f"{gpus or 'no GPU'}; {hardware['cpu']}, {hardware['cores']} cores"


def unpack_specs(study: Path) -> None:
    """Write each published run's spec as a file that `freshper train` takes."""
    for origin in _read_packed(study / FILE):
        path = origin.spec_file(study)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(origin.spec, encoding="utf-8")
