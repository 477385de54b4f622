"""What made a run, and whether two runs may be compared.

`conflicts` gives the answer. Planning, resuming, tuning, joining, publishing and reporting all ask it, each
with the `Scope` that says how much the two runs must have in common.
"""

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field

from freshper.config.spec import EXECUTION_KEYS, LORA_KEYS, RunSpec
from freshper.errors import UserError
from freshper.io import sha256
from freshper.plugins import METHODS, own_defaults
from freshper.swept import LADDER, RUNG_KEYS, splits_a_setting

MODEL_FILES = "model files"
"""The name of the fingerprint of the model's whole folder, with its configuration and its chat template."""
LOCATIONS = ("data", "corpus")
"""The rules that only say where something is. The fingerprint of the same name says what it is."""
ANY_VERSION = "any of format 1"
"""In an acceptance that did not record the version which it replaced, any code without `syntax`."""

NEVER_COMPARED = EXECUTION_KEYS | {
    *("format", "label", "look", "swept", "checkpoint_every", "checkpoint_minutes", "max_logprob_gap"),
    *("trackers", "keep_iterations", "stop_patience", "accept_code_change", "sampler_timeout"),
    *("log_episodes", "env_retries", "env_timeout", "max_lost_share"),
    *(f"rules.retriever.{key}" for key in ("url", "timeout", "retries", "patience")),
}
"""The keys that may differ between two runs, or between two starts of one."""
_FINGERPRINT_TITLES = {"model": "start weights", MODEL_FILES: "files of the model"}
_LONGEST_VALUE = 200  # a template or a prompt would bury the other differences


class Code(BaseModel):
    """The user's code behind one of a spec's import paths."""

    sha256: str
    """The digest of the exact text of its module, and of the user's modules that this imports."""
    syntax: dict[str, str] = {}
    """For each of those modules, a digest that ignores comments and layout. Old runs have none."""
    source: str = ""

    @property
    def versions(self) -> set[str]:
        """The digests by which this code is recognised. One match is enough."""
        if not self.syntax:
            return {self.sha256}
        return {self.sha256, sha256(json.dumps(self.syntax))}


def text_digest(role: str, module_digest: str, imports_digest: str | None) -> str:
    """Return `Code.sha256` from the digests of a module and of its imports."""
    digests = {role: module_digest}
    if imports_digest:
        digests[f"{role}_imports"] = imports_digest
    return sha256(json.dumps(digests))


class Acceptance(BaseModel):
    """The user's word that a change of code or protocol cannot alter results."""

    model_config = ConfigDict(extra="allow")

    time: str = ""
    reason: str
    versions: dict[str, list[str]] = {}
    """For each import path or part of the protocol, the versions that now count as one."""
    code: dict[str, Code] = {}
    """The code as it was after the change."""


class Identity(BaseModel):
    """All that decides a run's results. What is left out, such as weights not yet made, is not compared."""

    keys: dict[str, Any] = Field({}, exclude=True)
    """The values of the run's spec, which has a file of its own."""
    protocol: dict[str, int] = {}
    """The version of each part of freshper that can alter a result."""
    fingerprints: dict[str, str] = {}
    """The digests of the data and the start weights."""
    code: dict[str, Code] = {}
    accepted: list[Acceptance] = []

    def has(self, name: str, versions: Iterable[str]) -> bool:
        """Return whether its code or protocol of this name is at one of these versions."""
        own = self.code[name].versions if name in self.code else {str(self.protocol.get(name))}
        return not own.isdisjoint(versions)

    def with_keys(self, keys: dict[str, Any]) -> Self:
        return self.model_copy(update={"keys": keys})

    def in_any_setting(self) -> "Identity":
        """Return the part of it that the runs of other settings must share."""
        protocol = {part: version for part, version in self.protocol.items() if part == "training"}
        return Identity(protocol=protocol, code=self.code)

    def without_text(self, but: Iterable[str] = ()) -> Self:
        """Return a copy without the source of its code, except that of the import paths in `but`."""
        copy, kept = self.model_copy(deep=True), set(but)
        for code in (copy.code, *(acceptance.code for acceptance in copy.accepted)):
            for path in code.keys() - kept:
                code[path] = code[path].model_copy(update={"source": ""})
        return copy


class Scope(NamedTuple):
    """How much two runs must share, beyond the protocol of training and any code that both name."""

    compares_key: Callable[[str], bool]
    """Says whether they must agree in a key such as `rules.max_turns`."""
    same_setting: bool = True
    """Whether they must have the same data, start weights and whole protocol."""


SAME_RUN = Scope(lambda key: True)
SAME_ARM = Scope(lambda key: key != "seed")
SAME_SETTING = Scope(splits_a_setting)
SAME_SETTING_AT_ANY_LENGTH = Scope(lambda key: splits_a_setting(key) and key not in RUNG_KEYS)
SAME_INPUTS = Scope(lambda key: False)
SAME_STUDY = Scope(lambda key: False, same_setting=False)


def scope_of_arms(spec: RunSpec, other: RunSpec) -> Scope:
    """Return the scope of two arms whose classes are at hand: all keys that both read, less their own."""
    if spec.env != other.env:
        return Scope(lambda key: key in ("scale", "eval_split"), same_setting=False)
    read_by_both = spec.keys_read().keys() & other.keys_read().keys() | LORA_KEYS
    varied = {*spec.varied, *other.varied}
    ours, theirs = _defaults_of_parts(spec), _defaults_of_parts(other)
    may_differ = {"seed", *varied, *(key for key in ours | theirs if ours.get(key) != theirs.get(key))}
    may_differ |= _at_own_defaults(spec) ^ _at_own_defaults(other)  # only these win over the scale's values
    if spec.swept.get(LADDER) != other.swept.get(LADDER):
        may_differ |= RUNG_KEYS

    def compares_key(key: str) -> bool:
        if any(key == block or key.startswith(f"{block}.") for block in may_differ):
            return False
        return key.partition(".")[0] in read_by_both or splits_a_setting(key)

    return Scope(compares_key, same_setting=not any(splits_a_setting(key) for key in varied))


def _defaults_of_parts(spec: RunSpec) -> dict[str, Any]:
    method = METHODS.load(spec.method)
    defaults = {key: field.default for key, field in method.Keys.model_fields.items()}
    return defaults | own_defaults(dict(spec)) | dict(method.defaults)


def _at_own_defaults(spec: RunSpec) -> set[str]:
    """Return the keys that have the default which a user's class gives them."""
    return {key for key, default in own_defaults(dict(spec)).items() if spec.part_keys.get(key) == default}


class Conflict(NamedTuple):
    """One reason why two runs may not be compared."""

    text: str
    name: str = ""
    """The key, import path or part of the protocol that differs."""
    versions: frozenset[str] = frozenset()
    """The two sides' versions of `name`. Empty for what cannot be accepted: values, data and weights."""


def can_be_accepted(found: Iterable[Conflict]) -> bool:
    return all(conflict.versions for conflict in found)


class EquivalentVersions:
    """The versions that count as one among some runs, through any chain of accepted changes."""

    def __init__(self, identities: Iterable[Identity]) -> None:
        self._groups: dict[tuple[str, str], set[str]] = {}
        for identity in identities:
            for path, code in identity.code.items():
                self._join(path, code.versions)
            for acceptance in identity.accepted:
                for name, versions in acceptance.versions.items():
                    self._join(name, versions)

    def of(self, name: str, versions: Iterable[str]) -> set[str]:
        """Return these versions of an import path or a part of the protocol, and all that count as them."""
        group: set[str] = set()
        for version in versions:
            group |= self._groups.get((name, version), {version})
        return group

    def is_same_code(self, path: str, one: Code, other: Code) -> bool:
        for first, second in ((one, other), (other, one)):
            versions = self.of(path, first.versions)
            if versions & second.versions or (ANY_VERSION in versions and not second.syntax):
                return True
        return False

    def _join(self, name: str, versions: Iterable[str]) -> None:
        group = self.of(name, versions)
        for version in group - {ANY_VERSION}:
            self._groups[name, version] = group


def conflicts(
    one: Identity, other: Identity, scope: Scope, equivalent: EquivalentVersions | None = None
) -> list[Conflict]:
    """Return the reasons why two runs may not be compared. Each reads from `one`'s side to `other`'s.

    `equivalent` brings in the changes that were accepted in further runs.
    """
    equivalent = equivalent or EquivalentVersions([one, other])
    found = _key_conflicts(one, other, scope)
    if not scope.same_setting:
        one, other = one.in_any_setting(), other.in_any_setting()

    for name in sorted(one.fingerprints.keys() & other.fingerprints.keys()):
        before, after = one.fingerprints[name], other.fingerprints[name]
        if before != after:
            found.append(Conflict(f"the {_FINGERPRINT_TITLES.get(name, name)}: {before:.12} -> {after:.12}"))

    for path in sorted(one.code.keys() & other.code.keys()):
        old, new = one.code[path], other.code[path]
        if not equivalent.is_same_code(path, old, new):
            text = f"the code of {path}"
            if old.syntax and new.syntax:
                edited = sorted({module for module, _ in old.syntax.items() ^ new.syntax.items()})
                text += f", edited in {_shortened(', '.join(edited))}"
            found.append(Conflict(text, path, frozenset(old.versions | new.versions)))

    for part in sorted(one.protocol.keys() & other.protocol.keys()):
        before, after = str(one.protocol[part]), str(other.protocol[part])
        if after not in equivalent.of(part, [before]):
            text = f"freshper's protocol for {part}: version {before} -> {after}"
            found.append(Conflict(text, part, frozenset({before, after})))
    return found


def spec_conflicts(one: RunSpec, other: RunSpec, scope: Scope = SAME_RUN) -> list[Conflict]:
    """Return the conflicts between two runs of which only the specs are known."""
    return conflicts(Identity(keys=one.model_dump()), Identity(keys=other.model_dump()), scope)


def _key_conflicts(one: Identity, other: Identity, scope: Scope) -> list[Conflict]:
    if scope in (SAME_INPUTS, SAME_STUDY) or not (one.keys and other.keys) or one.keys == other.keys:
        return []
    # A spec lacks the keys of other parts. A key of the setting or of LoRA is only absent at its default.
    names = one.keys.keys() & other.keys.keys()
    names |= {name for name in one.keys | other.keys if splits_a_setting(name) or name in LORA_KEYS}
    skipped = set(NEVER_COMPARED)
    for name in LOCATIONS:
        if name in one.fingerprints and one.fingerprints[name] == other.fingerprints.get(name):
            skipped.add(f"rules.{name}")  # the same content has only moved

    old = _flattened({name: value for name, value in one.keys.items() if name in names}, skipped)
    new = _flattened({name: value for name, value in other.keys.items() if name in names}, skipped)
    return [
        Conflict(f"{key}: {_shortened(old.get(key))} -> {_shortened(new.get(key))}", key)
        for key in old | new
        if old.get(key) != new.get(key) and scope.compares_key(key)
    ]


def _flattened(values: Mapping[str, Any], skipped: set[str], prefix: str = "") -> dict[str, Any]:
    """Return nested values by their dotted keys, without the keys and blocks in `skipped`."""
    flat: dict[str, Any] = {}
    for name, value in values.items():
        key = f"{prefix}{name}"
        if key in skipped:
            continue
        if isinstance(value, dict):
            flat |= _flattened(value, skipped, f"{key}.")
        else:
            flat[key] = value
    return flat


def _shortened(value: object) -> str:
    line = str(value).replace("\n", "\\n")
    return line if len(line) <= _LONGEST_VALUE else f"{line[:_LONGEST_VALUE]}…"


def listing(found: Iterable[Conflict]) -> str:
    """Return each distinct conflict on an indented line of its own, to follow a colon."""
    return "".join(f"\n  {text}" for text in dict.fromkeys(conflict.text for conflict in found))


class ComparedRun(NamedTuple):
    """A run among the others of its study. `setting` and `arm` are any values that tell those apart."""

    name: str
    setting: object
    arm: object
    identity: Identity


class Incomparable(UserError):
    def __init__(self, one: ComparedRun, other: ComparedRun, found: list[Conflict], cure: str) -> None:
        pair = f"'{one.name}' and '{other.name}'"
        super().__init__(f"{pair} cannot be compared, since they differ in:{listing(found)}\n{cure}")
        self.conflicts = found


def check_together(runs: Iterable[ComparedRun], cure: Callable[[list[Conflict]], str]) -> None:
    """Raise `Incomparable` unless all these runs may stand in one report."""
    runs = list(runs)
    equivalent = EquivalentVersions(run.identity for run in runs)
    # Each run is compared with the first of each group that it is in, rather than with every other run.
    first_of_group: dict[object, ComparedRun] = {}
    for run in runs:
        identity = run.identity
        groups: dict[object, Scope] = {("arm", run.setting, run.arm): SAME_ARM}
        if identity.keys.get("method") not in identity.code:  # a user's method may have defaults for any key
            rung = str(identity.keys.get("swept", {}).get(LADDER))
            groups["setting", run.setting] = SAME_SETTING_AT_ANY_LENGTH
            groups["rung", run.setting, rung] = SAME_SETTING
        for name in (*identity.fingerprints, *identity.protocol):
            groups["input", run.setting, name] = SAME_INPUTS
        for name in (*identity.code, *identity.protocol):
            groups["study", name] = SAME_STUDY

        for group, scope in groups.items():
            first = first_of_group.setdefault(group, run)
            found = conflicts(first.identity, identity, scope, equivalent)
            if found:
                raise Incomparable(first, run, found, cure(found))
