"""A published study's `provenance.json`, which holds the spec and the provenance of each of its runs."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from freshper.errors import UserError, check_format
from freshper.io import parse_mapping, write_text
from freshper.results.run_files import StoredRun

FORMAT = 1
FILE = "provenance.json"
SPECS = "provenance"
"""The folder that the specs are unpacked into. In the earlier layout it held the only copy of everything."""
RESTORE = "Restore it from git."


class RunOrigin(NamedTuple):
    name: str  # SETTING/ARM/seedN
    spec: str  # the text of spec.yaml
    provenance: dict[str, Any] | None  # as the run wrote it; None until it has finished

    def spec_file(self, study: Path) -> Path:
        return study / SPECS / f"{self.name}.yaml"


def origin_of(run_folder: Path, stored: StoredRun) -> RunOrigin:
    """An environment or a reward may hold answers or keys to a service, so its text stays at home."""
    path = run_folder / "provenance.json"
    provenance = _read(path) if stored.run.is_complete and path.exists() else None
    if provenance and provenance["format"] > 1:
        parts = [str(stored.spec.get(key)) for key in ("method", "backbone", "loss")]
        provenance |= stored.identity.without_text(but=parts).model_dump()
    spec = (run_folder / "spec.yaml").read_text(encoding="utf-8")
    return RunOrigin("/".join(run_folder.parts[-3:]), spec, provenance)


def read_origins(study: Path) -> list[RunOrigin]:
    """Those of the one file come last, after any that only the earlier layout has."""
    packed = _read_packed(study / FILE)
    known = {origin.spec_file(study) for origin in packed}
    return [_read_loose(path, study / SPECS) for path in spec_files(study) if path not in known] + packed


def write_origins(study: Path, origins: Iterable[RunOrigin]) -> None:
    """Each list of packages is stored once, and each run on one line, so that git shows what was added."""
    lists: dict[str, object] = {}

    def name_of(packages: object) -> str:
        name = hashlib.sha256(json.dumps(packages).encode()).hexdigest()[:12]
        lists[name] = packages
        return name

    runs = {}
    for name, spec, provenance in sorted(origins, key=lambda origin: origin.name):
        starts = (
            [s | {"packages": name_of(s["packages"])} for s in provenance["starts"]] if provenance else []
        )
        runs[name] = {"spec": spec, "provenance": provenance and provenance | {"starts": starts}}
    write_text(
        study / FILE, f'{{"format": {FORMAT},\n"packages": {_lines(lists)},\n"runs": {_lines(runs)}}}\n'
    )


def unpack_specs(study: Path) -> None:
    """Write each published run's spec as a file that `freshper train` takes."""
    for origin in _read_packed(study / FILE):
        path = origin.spec_file(study)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(origin.spec, encoding="utf-8")


def spec_files(study: Path) -> list[Path]:
    return sorted((study / SPECS).rglob("*.yaml"))


def _lines(values: Mapping[str, object]) -> str:
    return "{\n" + ",\n".join(f"{json.dumps(key)}: {json.dumps(values[key])}" for key in values) + "\n}"


def _read_packed(path: Path) -> list[RunOrigin]:
    if not path.exists():
        return []
    document, origins = _read(path), []
    check_format(path, document.get("format"), FORMAT, RESTORE)
    try:
        for name, run in document["runs"].items():
            if Path(name).is_absolute() or ".." in Path(name).parts or not isinstance(run["spec"], str):
                raise UserError(
                    f"{path}: '{name}' should be a run's SETTING/ARM/seedN, with its spec. {RESTORE}"
                )
            for start in run["provenance"]["starts"] if run["provenance"] else []:
                start["packages"] = document["packages"][start["packages"]]
            origins.append(RunOrigin(name, run["spec"], run["provenance"]))
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{path} is damaged: {error!r}. {RESTORE}") from None
    return origins


def _read_loose(spec: Path, home: Path) -> RunOrigin:
    """The earlier layout: NAME.json beside NAME.yaml, whose `packages` may name a file in `home`."""
    provenance = _read(path) if (path := spec.with_suffix(".json")).exists() else None
    for start in provenance["starts"] if provenance else []:
        if isinstance(start["packages"], str):
            start["packages"] = _read(home / Path(start["packages"]).name)
    name = spec.relative_to(home).with_suffix("").as_posix()
    return RunOrigin(name, spec.read_text(encoding="utf-8"), provenance)


def _read(path: Path) -> dict[str, Any]:
    try:
        return parse_mapping(path.read_bytes(), json.loads, str(path), RESTORE)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}. {RESTORE}") from None
