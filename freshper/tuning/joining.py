"""What a method must share with the published arms of a setting, in order to stand among them."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from freshper.config import yaml_files
from freshper.config.resolve import Values
from freshper.config.searches import TrialSearch
from freshper.config.spec import RunSpec
from freshper.errors import UserError
from freshper.runs.alike import unlocated, unplanned_changes
from freshper.runs.provenance import model_fingerprint
from freshper.runs.start_weights import needs_warm_start
from freshper.swept import splits_a_setting
from freshper.tuning.fairness import as_tuned, other_code
from freshper.tuning.published import check_weights, install_weights, shipped_weights
from freshper.tuning.records import SearchRecord
from freshper.tuning.selection import code_in_use

log = logging.getLogger(__name__)
_NOT_A_METHODS_OWN = ("batch_size", "equal_episodes", "temperature")
"""Beside the keys that make a setting, these decide how much a run plays and how it is evaluated."""


@dataclass(frozen=True)
class PublishedSetting:
    home: Path
    searches: list[SearchRecord]
    # Of one published arm.
    search: SearchRecord
    spec: RunSpec
    fingerprints: dict[str, str]
    seeds: list[int]

    def study_of(self, method: str, ranges: Values) -> Values:
        protocol = yaml_files.parse(self.search.protocol, self.home)
        if any(search.method == method for search in self.searches):
            raise UserError(f"{method} is already among the arms of {self.home}. Give yours another name.")
        for key in sorted(ranges.keys() & {*protocol, *protocol["tune"]["space"]}):
            raise UserError(f"the leaderboard gives every arm the same values of {key}. Leave it out.")
        protocol["tune"]["per_method"] = {method: ranges}
        return {"envs": [self.spec.env], "methods": [method], "seeds": self.seeds} | protocol

    def admit(self, search: TrialSearch, fingerprints_of: Callable[[RunSpec], dict[str, str]]) -> None:
        """Refuse other keys, data or weights, warn of other code, and put the start weights in place."""
        for values, spec in search.candidates:
            self._check_keys(as_tuned(spec, values))
        ours, theirs = fingerprints_of(search.spec), self.fingerprints
        if parts := sorted(k for k in {*ours, *theirs} - {"model"} if ours.get(k) != theirs.get(k)):
            raise UserError(
                f"{self.spec.env}: the {' and '.join(parts)} here is not what the published arms had. "
                "Restore it, or install the release of freshper that published them."
            )
        if needs_warm_start(search.spec):
            self._install_weights(search.spec)
        if packages := other_code(self.search.code, code_in_use()):
            log.warning("Warning: the published arms of %s had other code, in %s.", self.spec.env, packages)

    def _check_keys(self, spec: RunSpec) -> None:
        published = as_tuned(self.spec, self.search.best.values)
        changes = unplanned_changes(published, spec)
        for change in unlocated(spec, spec.changes_from(published)):
            if splits_a_setting(key := change.partition(":")[0]) or key in _NOT_A_METHODS_OWN:
                changes.append(change)
        if spec.label.metric != published.label.metric:
            changes.append(f"label.metric: {published.label.metric} -> {spec.label.metric}")
        if listing := "".join(f"\n  {change}" for change in dict.fromkeys(changes)):
            raise UserError(
                f"{spec.method} would not be run as the published arms of {spec.env} were (theirs -> yours):"
                f"{listing}\nUndo that in the method's defaults, on the command line, or in this folder's "
                "envs/ and workflow/scales/."
            )

    def _install_weights(self, spec: RunSpec) -> None:
        shipped = shipped_weights(self.home, spec)
        if not shipped or model_fingerprint(shipped / "model") != self.fingerprints["model"]:
            raise UserError(
                f"{self.home} lacks the weights that its arms of {spec.env} started from. "
                "Restore its start_weights folder, or install the package again."
            )
        check_weights(shipped, spec)
        install_weights(shipped, spec)
