"""The fingerprints of a setting's data, for a planner that may neither import torch nor read large files.

`freshper fetch` notes them, with the sizes and times of the files behind them. Once those have changed, the
planner has a new process read the data again.
"""

import json
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from freshper.config.spec import RunSpec
from freshper.data.pictures import Picture
from freshper.envs import Env, env_factory
from freshper.envs.questions import Questions
from freshper.errors import UserError
from freshper.io import write_text
from freshper.own_code import sha256
from freshper.plugins import ENVIRONMENTS
from freshper.runs.folder import RunFolder
from freshper.runs.identity import FORMAT
from freshper.runs.start_weights import setup_folder
from freshper.schema import validate
from freshper.swept import splits_a_setting, value_text


def setting_of(spec: RunSpec) -> str:
    """Equal for runs with the same data, model and protocol."""
    keys = {key for key in type(spec).model_fields if splits_a_setting(key)}
    return value_text([spec.env, spec.model_dump(include=keys - {"iterations", "label"}, mode="json")])


def may_have_changed(spec: RunSpec, runs: Iterable[RunFolder]) -> bool:
    """Data that is ours or the hub's stays as it is, unless the runs date from when we read it otherwise."""
    if not _has_data(spec):
        return False
    is_old = any(document.get("format") != FORMAT for document in _provenances(runs))
    return is_old or _is_up_to_the_user(spec) or bool(_named_paths(spec))


def data_fingerprints(spec: RunSpec, runs: Iterable[RunFolder]) -> dict[str, str]:
    """The note may only confirm what the runs recorded. Nothing is refused until the data has been read."""
    if not _has_data(spec):
        return {}
    noted, expected = _noted(spec), (document.get("fingerprints", {}) for document in _provenances(runs))
    if noted and all(one.get(name, digest) == digest for one in expected for name, digest in noted.items()):
        return noted
    with TemporaryDirectory() as scratch:
        write_text(file := Path(scratch, "spec.yaml"), spec.to_yaml())
        command = [sys.executable, "-m", "freshper", "fetch", "--data-only", str(file)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise UserError(
            f"the stored runs of {spec.env} cannot be checked against its data: "
            f"{done.stderr.strip().removeprefix('Error: ')}\n`freshper report` draws them without it."
        )
    return dict(json.loads(done.stdout.splitlines()[-1]))


def note(spec: RunSpec, fingerprints: Mapping[str, str], stamp_before: str) -> None:
    """`stamp_before` dates from before the data was read, so that an edit meanwhile is noticed later."""
    if fingerprints and not _is_up_to_the_user(spec):
        pictures = sorted(set(_pictures(spec)))
        document = {"fingerprints": fingerprints, "stamps": [stamp_before, _stamp(pictures)]}
        # Not a whole-or-absent write, which two studies could not do at once. A torn note counts as none.
        _note_file(spec).parent.mkdir(parents=True, exist_ok=True)
        _note_file(spec).write_text(json.dumps(document | {"pictures": [*map(str, pictures)]}))


def stamp(spec: RunSpec) -> str:
    paths = _named_paths(spec)
    return _stamp(file for path in paths for file in (sorted(path.rglob("*")) if path.is_dir() else [path]))


def _provenances(runs: Iterable[RunFolder]) -> Iterator[dict[str, Any]]:
    for run in runs:
        with suppress(UserError):  # a review reports the damage
            yield run.provenance()


def _noted(spec: RunSpec) -> dict[str, str] | None:
    try:
        document = json.loads(_note_file(spec).read_bytes())
        stamps = [stamp(spec), _stamp(map(Path, document["pictures"]))]
        return dict(document["fingerprints"]) if document["stamps"] == stamps else None
    except (FileNotFoundError, json.JSONDecodeError):
        return None


def _note_file(spec: RunSpec) -> Path:
    return setup_folder(spec) / f"data-{sha256(setting_of(spec).encode())[:10]}.json"


def _stamp(files: Iterable[Path]) -> str:
    """The time of the last change of status also shows a copy that kept the old time."""
    statuses = ((file.resolve(), file.stat()) for file in files if file.is_file())
    return sha256(repr([(path, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for path, s in statuses]).encode())


def _has_data(spec: RunSpec) -> bool:
    return ENVIRONMENTS.load(spec.environment).prepare is not Env.prepare


def _is_up_to_the_user(spec: RunSpec) -> bool:
    """Their code may read anything."""
    code = [ENVIRONMENTS.load(spec.environment).prepare.__module__]
    code += [str(value) for key, value in _rule_values(spec) if key == "generator"]
    return not all(name.startswith("freshper.") for name in code)


def _named_paths(spec: RunSpec) -> list[Path]:
    """A local copy may stand for the name of a data set or an encoder."""
    return [
        Path(str(value))
        for key, value in _rule_values(spec)
        if isinstance(value, Path) or (key in ("hub", "model") and Path(str(value)).is_dir())
    ]


def _rule_values(spec: RunSpec) -> Iterator[tuple[str, object]]:
    rules_type = ENVIRONMENTS.load(spec.environment).rules_type
    blocks = [
        validate(rules_type, spec.rules | own, spec.env).model_dump()
        for own in ({}, *spec.test_sets.values())
    ]
    while blocks:
        for key, value in blocks.pop().items():
            if isinstance(value, dict):
                blocks.append(value)
            else:
                yield key, value


def _pictures(spec: RunSpec) -> Iterator[Path]:
    for test_set in (None, *spec.test_sets):
        env = env_factory(spec, test_set)()
        if isinstance(env, Questions) and env.shows_images:
            for problem in env.data.rows:
                if isinstance(problem.image, Picture) and isinstance(problem.image.content, Path):
                    yield problem.image.content
