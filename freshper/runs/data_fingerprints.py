"""The fingerprints of a setting's data, for a planner that may neither import torch nor read large files.

`freshper fetch` notes them, with the sizes and times of the files behind them. Once those have changed, the
planner has a new process read the data again.
"""

import json
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from freshper.config.spec import RunSpec
from freshper.data.pictures import Picture
from freshper.envs import Env, env_factory
from freshper.envs.questions import Questions
from freshper.errors import UserError
from freshper.io import sha256, write_text
from freshper.plugins import ENVIRONMENTS
from freshper.runs.folder import RunFolder
from freshper.runs.migrations import is_current
from freshper.runs.start_weights import setup_folder
from freshper.schema import validate
from freshper.swept import SETTING_KEYS, value_text


def setting_of(spec: RunSpec) -> str:
    """Return a text that is equal for runs with the same data, model and protocol."""
    keys = spec.model_dump(include=SETTING_KEYS - {"iterations", "label"}, mode="json")
    return value_text([spec.env, keys])


def may_have_changed(spec: RunSpec, runs: Iterable[RunFolder]) -> bool:
    """Return False if the data is ours or the hub's, and these runs read it as we do today."""
    if not _has_data(spec):
        return False
    if not all(is_current(provenance) for provenance in _provenances(runs)):
        return True
    return _comes_from_users_code(spec) or bool(_named_paths(spec))


def fetch_data(spec: RunSpec, read: Callable[[RunSpec], dict[str, str]]) -> dict[str, str]:
    """Read the data, and note its fingerprints for later planning."""
    stamp = _stamp(_named_paths(spec))  # first, so that an edit during the reading is noticed later
    fingerprints = read(spec)
    if fingerprints and not _comes_from_users_code(spec):
        pictures = sorted(set(_pictures(spec)))
        note = {"fingerprints": fingerprints, "stamps": [stamp, _stamp(pictures)]}
        # Not `write_text`, which two studies could not do at once. A torn note counts as none.
        _note_file(spec).parent.mkdir(parents=True, exist_ok=True)
        _note_file(spec).write_text(json.dumps(note | {"pictures": [str(path) for path in pictures]}))
    return fingerprints


def current_fingerprints(spec: RunSpec, runs: Iterable[RunFolder]) -> dict[str, str]:
    """Return the data's fingerprints: from the note if that confirms these runs, or else by reading it."""
    if not _has_data(spec):
        return {}
    noted = _noted(spec)
    recorded = [provenance.get("fingerprints", {}) for provenance in _provenances(runs)]
    if noted and all(own.get(name, digest) == digest for own in recorded for name, digest in noted.items()):
        return noted
    with TemporaryDirectory() as scratch:
        spec_file = Path(scratch, "spec.yaml")
        write_text(spec_file, spec.to_yaml())
        command = [sys.executable, "-m", "freshper", "fetch", "--data-only", str(spec_file)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise UserError(
            f"the stored runs of {spec.env} cannot be checked against its data: "
            f"{done.stderr.strip().removeprefix('Error: ')}\n`freshper report` draws them without it."
        )
    return dict(json.loads(done.stdout.splitlines()[-1]))


def _provenances(runs: Iterable[RunFolder]) -> Iterator[dict[str, Any]]:
    for run in runs:
        with suppress(UserError):  # a review reports the damage
            yield run.provenance()


def _noted(spec: RunSpec) -> dict[str, str] | None:
    """Return the noted fingerprints, unless a file has changed since."""
    try:
        note = json.loads(_note_file(spec).read_bytes())
        stamps = [_stamp(_named_paths(spec)), _stamp(map(Path, note["pictures"]))]
    except (FileNotFoundError, json.JSONDecodeError):
        return None
    return dict(note["fingerprints"]) if note["stamps"] == stamps else None


def _note_file(spec: RunSpec) -> Path:
    return setup_folder(spec) / f"data-{sha256(setting_of(spec))[:10]}.json"


def _stamp(paths: Iterable[Path]) -> str:
    """Return a digest of the sizes and times of these files, and of the files in these folders."""
    entries = []
    for path in paths:
        files = sorted(path.rglob("*")) if path.is_dir() else [path]
        for file in filter(Path.is_file, files):
            status = file.stat()  # its ctime also shows a copy that kept the old mtime
            entries.append((file.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return sha256(repr(entries))


def _has_data(spec: RunSpec) -> bool:
    return ENVIRONMENTS.load(spec.environment).prepare is not Env.prepare


def _comes_from_users_code(spec: RunSpec) -> bool:
    """A user's generator or `prepare` may read anything, so no list of files stands for it."""
    modules = [ENVIRONMENTS.load(spec.environment).prepare.__module__]
    modules += [str(value) for key, value in _rule_values(spec) if key == "generator"]
    return not all(name.startswith("freshper.") for name in modules)


def _named_paths(spec: RunSpec) -> list[Path]:
    """Return the paths in the rules, and the local folders that stand for a data set or an encoder."""
    paths = []
    for key, value in _rule_values(spec):
        if isinstance(value, Path) or (key in ("hub", "model") and Path(str(value)).is_dir()):
            paths.append(Path(str(value)))
    return paths


def _rule_values(spec: RunSpec) -> Iterator[tuple[str, object]]:
    """Yield each key and value, at any depth, of the run's rules and those of its test sets."""
    rules_type = ENVIRONMENTS.load(spec.environment).rules_type
    variants = [spec.rules, *(spec.rules | test_rules for test_rules in spec.test_sets.values())]
    blocks = [validate(rules_type, rules, spec.env).model_dump() for rules in variants]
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
