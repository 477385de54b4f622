"""What a method must share with the published arms of a setting, in order to stand among them."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from freshper.config import yaml_files
from freshper.config.resolve import Values
from freshper.config.spec import RunSpec
from freshper.errors import UserError
from freshper.plugins import METHODS
from freshper.runs.identity import Conflict, Identity, Scope, conflicts, listing, scope_of_arms
from freshper.runs.migrations import read_identity, validate_spec
from freshper.runs.model_files import model_fingerprint
from freshper.runs.provenance import current_identity
from freshper.runs.start_weights import needs_warm_start
from freshper.swept import splits_a_setting
from freshper.tuning.published import check_weights, install_weights, shipped_weights
from freshper.tuning.records import FILE, SearchRecord, read_records
from freshper.tuning.searches import Search, as_tuned

_FIXED_FOR_ALL = ("batch_size", "equal_episodes", "temperature")
"""Besides the keys that make a setting, these decide how much a run plays and how it is evaluated."""


@dataclass(frozen=True)
class PublishedSetting:
    """A setting of a published, tuned study, known by one finished run of a built-in method."""

    home: Path
    methods: set[str]
    """The methods that are published for it."""
    search: SearchRecord
    spec: RunSpec
    identity: Identity
    seeds: list[int]

    def study_for(self, method: str, space: Values) -> Values:
        """Return the keys of a study that tunes and runs a method here. `space` has its own lists."""
        if method in self.methods:
            raise UserError(f"{method} is already among the arms of {self.home}. Give yours another name.")
        keys = self.search.study_keys()
        fixed = space.keys() & {*keys, *keys["tune"]["space"]}
        if fixed:
            raise UserError(f"the leaderboard gives every arm the same values of {min(fixed)}. Leave it out.")
        keys["tune"]["per_method"] = {method: space}
        return {"envs": [self.spec.env], "methods": [method], "seeds": self.seeds} | keys

    def admit(self, search: Search, data_fingerprints: Mapping[str, str]) -> None:
        """Refuse other keys, data, code or weights than the published ones, and install those weights."""
        now = current_identity(search.spec, data_fingerprints)
        for values, spec in search.candidates:
            found = self._conflicts(as_tuned(spec, values), now)
            if found:
                raise UserError(
                    f"{spec.method} would not be run as the published arms of {spec.env} were (theirs -> "
                    f"yours):{listing(found)}\nUndo that in the method's defaults, on the command line, or "
                    "in this folder's files. If you changed none of those, install the release of freshper "
                    "that published them."
                )
        if not needs_warm_start(search.spec):
            return
        shipped = shipped_weights(self.home, search.spec)
        if not shipped or model_fingerprint(shipped / "model") != self.identity.fingerprints["model"]:
            raise UserError(
                f"{self.home} lacks the weights that its arms of {search.spec.env} started from. "
                "Restore its start_weights folder, or install the package again."
            )
        check_weights(shipped, search.spec)
        install_weights(shipped, search.spec)

    def _conflicts(self, spec: RunSpec, now: Identity) -> list[Conflict]:
        published = as_tuned(self.spec, self.search.best.values)
        of_any_arms = scope_of_arms(published, spec).compares_key
        scope = Scope(lambda key: of_any_arms(key) or splits_a_setting(key) or key in _FIXED_FOR_ALL)
        theirs, ours = self.identity.with_keys(published.model_dump()), now.with_keys(spec.model_dump())
        found = conflicts(theirs, ours, scope)
        if spec.label.metric != published.label.metric:
            found.append(Conflict(f"label.metric: {published.label.metric} -> {spec.label.metric}"))
        return found


def published_settings(
    home: Path, runs: Mapping[str, tuple[str, dict[str, Any] | None]]
) -> dict[str, PublishedSetting]:
    """Return the settings that can be joined, by name.

    `runs` has the text of the spec and the provenance of each published run, by its SETTING/ARM/seedN.
    """
    searches, settings = read_records(home / FILE), {}
    for search in sorted(searches, key=lambda search: search.method != "on_policy"):
        if search.env in settings or search.method not in METHODS.built_in:  # another's may not be installed
            continue
        names = [name for name in runs if name.startswith(f"{search.name}/")]
        for name in names:
            text, provenance = runs[name]
            if provenance:
                spec = validate_spec(yaml_files.parse(text, home / name), home / name)
                settings[search.env] = PublishedSetting(
                    home,
                    methods={other.method for other in searches if other.env == search.env},
                    search=search,
                    spec=spec,
                    identity=read_identity(
                        provenance, spec.model_dump(), home / name, "Restore it from git."
                    ),
                    seeds=sorted(int(name.rpartition("/seed")[2]) for name in names),
                )
                break
    if not settings:
        raise UserError(f"{home} has no finished run of a built-in method, so there is nothing to join.")
    return settings
