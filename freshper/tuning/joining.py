"""What a method must share with the published arms of a setting, in order to stand among them."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from freshper.config import yaml_files
from freshper.config.resolve import Values
from freshper.config.searches import TrialSearch
from freshper.config.spec import RunSpec
from freshper.errors import UserError
from freshper.runs.identity import Conflict, Identity, Scope, conflicts, listing
from freshper.runs.model_files import model_fingerprint
from freshper.runs.provenance import present
from freshper.runs.start_weights import needs_warm_start
from freshper.swept import splits_a_setting
from freshper.tuning.fairness import arms_share, as_tuned
from freshper.tuning.published import check_weights, install_weights, shipped_weights
from freshper.tuning.records import SearchRecord

_NOT_A_METHODS_OWN = ("batch_size", "equal_episodes", "temperature")
"""Beside the keys that make a setting, these decide how much a run plays and how it is evaluated."""


@dataclass(frozen=True)
class PublishedSetting:
    home: Path
    searches: list[SearchRecord]
    # Of one published arm.
    search: SearchRecord
    spec: RunSpec
    identity: Identity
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
        """Refuse other keys, data, code or weights, and put the start weights in place."""
        now = present(search.spec, fingerprints_of(search.spec))
        for values, spec in search.candidates:
            if found := self._conflicts(as_tuned(spec, values), now):
                raise UserError(
                    f"{spec.method} would not be run as the published arms of {spec.env} were (theirs -> "
                    f"yours):{listing(found)}\nUndo that in the method's defaults, on the command line, or "
                    "in this folder's files. If you changed none of those, install the release of freshper "
                    "that published them."
                )
        if needs_warm_start(search.spec):
            self._install_weights(search.spec)

    def _conflicts(self, spec: RunSpec, now: Identity) -> list[Conflict]:
        published = as_tuned(self.spec, self.search.best.values)
        by_any_arms = arms_share(published, spec).compares_key
        assert by_any_arms
        found = conflicts(
            self.identity.model_copy(update={"keys": published.model_dump()}),
            now.model_copy(update={"keys": spec.model_dump()}),
            Scope(lambda key: by_any_arms(key) or splits_a_setting(key) or key in _NOT_A_METHODS_OWN),
        )
        if spec.label.metric != published.label.metric:
            found.append(Conflict(f"label.metric: {published.label.metric} -> {spec.label.metric}"))
        return found

    def _install_weights(self, spec: RunSpec) -> None:
        shipped = shipped_weights(self.home, spec)
        if not shipped or model_fingerprint(shipped / "model") != self.identity.fingerprints["model"]:
            raise UserError(
                f"{self.home} lacks the weights that its arms of {spec.env} started from. "
                "Restore its start_weights folder, or install the package again."
            )
        check_weights(shipped, spec)
        install_weights(shipped, spec)
