"""Sets stored runs against what would make them now, and lets them go on, be accepted or be set aside."""

import json
import shutil
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

from freshper.config import yaml_files
from freshper.config.spec import RunSpec
from freshper.errors import UserError
from freshper.io import new_folder, parse_mapping, write_text
from freshper.runs.cures import REASON, SUPERSEDED, Cures
from freshper.runs.folder import RunFolder
from freshper.runs.identity import (
    SAME_RUN,
    Acceptance,
    Conflict,
    EquivalentVersions,
    Identity,
    Scope,
    conflicts,
    listing,
)
from freshper.runs.start_weights import RECORD, setup_folder

_MOST_LISTED = 12
_EXTENDED = Scope(lambda key: key != "iterations")


class Review:
    """`asked` holds the identity that each folder's run would have if it began now.

    One without keys stands for a run beside the one at hand, whose spec and damage are not at issue.
    `recorded` gives the stored side for what is no run, such as the choice of a search.
    """

    def __init__(
        self, asked: Mapping[Path, Identity], recorded: Mapping[Path, Identity] | None = None
    ) -> None:
        self._asked, self._recorded = asked, recorded or {}
        self.stored: dict[Path, Identity] = {}
        self.stale: dict[Path, list[Conflict]] = {}
        for path, now in asked.items():
            try:
                if path in self._recorded:
                    self.stored[path] = self._recorded[path]
                elif RunFolder(path).spec_file.exists() and RunFolder(path).has_results():
                    self.stored[path] = _stored(RunFolder(path), now)
            except UserError as damage:
                if now.keys:
                    self.stale[path] = [Conflict(str(damage))]
        self.equivalents = EquivalentVersions([*self.stored.values(), *asked.values()])
        for path, stored in self.stored.items():
            if found := self._conflicts(RunFolder(path), stored, asked[path]):
                self.stale[path] = found

    def _conflicts(self, folder: RunFolder, stored: Identity, now: Identity) -> list[Conflict]:
        is_longer = now.keys.get("iterations", 0) > stored.keys.get("iterations", 0) > 0
        obstacle = _obstacle_to_extending(folder, stored) if is_longer else None
        found = conflicts(
            stored, now, _EXTENDED if is_longer and not obstacle else SAME_RUN, self.equivalents
        )
        return [*found, Conflict(f"The run cannot be extended, because {obstacle}.")] if obstacle else found

    @property
    def conflicts(self) -> list[Conflict]:
        return [conflict for found in self.stale.values() for conflict in found]

    @property
    def accepted(self) -> list[Acceptance]:
        return [acceptance for stored in self.stored.values() for acceptance in stored.accepted]

    def can_accept(self, reason: str | None) -> bool:
        """A reason serves once. Left in a study file, it would otherwise excuse every later edit."""
        is_new = reason not in {None, REASON, *(acceptance.reason for acceptance in self.accepted)}
        has_a_run = not self.stale.keys() <= self._recorded.keys()
        return is_new and has_a_run and all(conflict.versions for conflict in self.conflicts)

    def accept(self, reason: str) -> None:
        for path in self.stale.keys() - self._recorded.keys():
            accept(RunFolder(path), self._asked[path], self.stale[path], reason)

    def refusal(self, cures: Cures, reason: str | None = None) -> UserError:
        first, *others = sorted(self.stale, key=lambda path: (path in self._recorded, path))
        subject = f"{first} and {len(others)} more were" if others else f"{first} was"
        lines = listing(self.conflicts).splitlines()
        found = "\n".join(lines if len(lines) <= _MOST_LISTED else [*lines[:_MOST_LISTED], "  and more"])
        if reason and not all(conflict.versions for conflict in self.conflicts):
            found += "\nOnly a change of code or protocol can be accepted."
        elif reason:
            found += f"\nGive this change a reason of its own, in place of '{reason}'."
        return UserError(
            f"{subject} made with something that has since changed (stored -> now):{found}\n"
            f"{cures.text(self.conflicts)}"
        )


def _stored(folder: RunFolder, now: Identity) -> Identity:
    """A run with nothing to resume from starts afresh, so only its values count."""
    identity = folder.identity() if folder.has_trained() else Identity()
    if now.keys:
        # Reading a spec takes several times as long as writing one, which tells in a study of a thousand.
        is_as_asked = folder.spec_file.read_bytes() == yaml_files.dump(now.keys).encode()
        identity.keys = now.keys if is_as_asked else RunSpec.read(folder.spec_file).model_dump()
    return identity


def accept(folder: RunFolder, now: Identity, found: Iterable[Conflict], reason: str) -> None:
    """Note it in the run's provenance, and beside its start weights, which would otherwise be made again."""
    versions = {conflict.name: sorted(conflict.versions) for conflict in found}
    acceptance = Acceptance(
        time=datetime.now(UTC).isoformat(timespec="seconds"),
        reason=reason,
        versions=versions,
        code={path: code for path, code in now.code.items() if path in versions},
    )
    spec, files = RunSpec.read(folder.spec_file), [folder.provenance_file]
    weights = setup_folder(spec) / RECORD
    if weights.exists() and versions.keys() - {spec.method, spec.backbone, spec.loss}:
        files.append(weights)
    for path in files:
        document = parse_mapping(path.read_bytes(), json.loads, str(path), "Restore it.")
        accepted = document.setdefault("accepted", [])
        if not any(one.get("versions") == versions for one in accepted):
            accepted.append(acceptance.model_dump(exclude={"code"} if path == weights else None))
            write_text(path, json.dumps(document, indent=1) + "\n")


def set_aside(home: Path, paths: Iterable[Path]) -> Path:
    """Move these files and folders to the same places in a new folder under `home`, and return that."""
    target = next(folder for number in count(1) if not (folder := home / SUPERSEDED / str(number)).exists())
    for path in filter(Path.exists, paths):
        moved = target / path.relative_to(home)
        moved.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(path, moved)
    return target


def carry_over(folder: RunFolder, spec: RunSpec) -> None:
    """For a spec that a review has let pass."""
    if folder.result_file.exists() and not folder.is_finished():  # it is written again from the metrics
        folder.result_file.unlink()
    if not (folder.spec_file.exists() and folder.has_results()):
        return
    stored = RunSpec.read(folder.spec_file)
    old, new = setup_folder(stored), setup_folder(spec)
    if (old / RECORD).exists() and not (new / RECORD).exists():  # the data or the retriever has moved
        with new_folder(new / "model") as draft:
            shutil.copytree(old / "model", draft, dirs_exist_ok=True)
        shutil.copyfile(old / RECORD, new / RECORD)
    if spec.iterations > stored.iterations and folder.policy.exists():
        folder.result_file.unlink(missing_ok=True)
        folder.kept_policies.mkdir(exist_ok=True)
        shutil.rmtree(folder.kept_policy(stored.iterations), ignore_errors=True)
        folder.policy.rename(folder.kept_policy(stored.iterations))


def _obstacle_to_extending(folder: RunFolder, stored: Identity) -> str | None:
    if stored.keys["lr_schedule"] == "cosine":
        return "its learning rate follows its planned length. A run with lr_schedule=constant can be"
    if folder.checkpoint(stored.keys["iterations"]).exists():
        return None
    if folder.policy.exists():
        return "its method follows the planned length, as β does, or its last checkpoint was deleted"
    return "it has not finished. Finish it first"
