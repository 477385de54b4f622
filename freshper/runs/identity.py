"""What made a run, and whether two runs may stand in one comparison.

Planning, resuming, tuning, joining, publishing and reporting all ask `conflicts`.
"""

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from freshper.config.changes import changes
from freshper.errors import UserError, check_format, complaint
from freshper.own_code import sha256
from freshper.swept import splits_a_setting

FORMAT = 2
"""Of a run's provenance.json."""
LOCATIONS = ("data", "corpus")
"""Rules that say where something is. What identifies it is the fingerprint of the same name."""
FIRST_PROTOCOL = {"training": 1, "grading": 1, "chat": 1}
"""That of every run that recorded none."""
MODEL_FILES = "model files"
"""The fingerprint of the folder that `model` names, with its configuration and its chat template."""
_NAMES = {"model": "the start weights", MODEL_FILES: "the files of the model"}
_ANY_OF_FORMAT_1 = "any of format 1"  # that format did not keep the version that an accepted edit replaced


class Code(BaseModel):
    """What one of a spec's import paths leads to."""

    model_config = ConfigDict(frozen=True)

    sha256: str
    """Of the exact text of its module, and of the user's modules that this imports."""
    syntax: dict[str, str] = {}
    """For each of those modules, a digest that ignores comments and layout. Format 1 has none."""
    source: str = ""

    @property
    def versions(self) -> set[str]:
        return {self.sha256, sha256(json.dumps(self.syntax).encode())} if self.syntax else {self.sha256}


class Acceptance(BaseModel):
    """The user's word that a change cannot alter results."""

    model_config = ConfigDict(extra="allow")

    time: str = ""
    reason: str
    versions: dict[str, list[str]] = {}
    """For each import path or part of the protocol, the versions that now count as one."""
    code: dict[str, Code] = {}
    """As it was after the change."""


class Identity(BaseModel):
    """What either of two runs does not know, such as weights that are still to be made, is not compared."""

    keys: dict[str, Any] = Field({}, exclude=True)
    """The values of its spec, which has a file of its own."""
    protocol: dict[str, int] = {}
    fingerprints: dict[str, str] = {}
    """Of its data and start weights."""
    code: dict[str, Code] = {}
    accepted: list[Acceptance] = []

    @classmethod
    def recorded(cls, document: Mapping[str, Any], keys: Mapping[str, Any], place: object, cure: str) -> Self:
        """From a run's provenance.json of any format, and the values of its spec."""
        check_format(place, document.get("format"), FORMAT, cure)
        if "fingerprints" not in document:
            raise UserError(f"{place} lacks its fingerprints. {cure}")
        try:
            identity = cls.model_validate({**document, "keys": keys})
        except ValidationError as error:
            fault = error.errors()[0]
            key = ".".join(map(str, fault["loc"]))
            raise UserError(f"{place}: {key}: {complaint(fault)}. {cure}") from None
        if document["format"] == 1:
            _upgrade(identity)
        return identity

    def has(self, name: str, versions: Iterable[str]) -> bool:
        """Whether its code or protocol of this name is of one of these versions."""
        own = self.code[name].versions if name in self.code else {str(self.protocol.get(name))}
        return not own.isdisjoint(versions)

    def in_any_setting(self) -> "Identity":
        """What it shares with the runs of other settings."""
        protocol = {part: version for part, version in self.protocol.items() if part == "training"}
        return Identity(protocol=protocol, code=self.code)

    def without_text(self, but: Iterable[str] = ()) -> Self:
        """Less the source of its code, except that of the import paths in `but`."""
        copy, kept = self.model_copy(deep=True), set(but)
        for block in (copy.code, *(acceptance.code for acceptance in copy.accepted)):
            block |= {path: block[path].model_copy(update={"source": ""}) for path in block.keys() - kept}
        return copy


class Shared(NamedTuple):
    """What two runs must have in common. They always share our protocol, and any code that both name."""

    key: Callable[[str], bool]
    """Whether they must agree in a key of their specs, such as `rules.max_turns`."""
    setting: bool = True
    """Whether they must have the same data and start weights."""


EVERYTHING = Shared(lambda key: True)
SEEDS = Shared(lambda key: key != "seed")
ARMS = Shared(splits_a_setting)
_INPUTS = Shared(lambda key: False)
SETTINGS = Shared(lambda key: False, setting=False)


class Conflict(NamedTuple):
    text: str
    name: str = ""
    versions: frozenset[str] = frozenset()
    """The two sides' versions of `name`. Empty for what cannot be accepted: values, data and weights."""


class Equivalents:
    """The versions that count as one among some runs, through any chain of accepted changes."""

    def __init__(self, identities: Iterable[Identity]) -> None:
        self._groups: dict[tuple[str, str], frozenset[str]] = {}
        for identity in identities:
            for path, code in identity.code.items():
                self._join(path, code.versions)
            for acceptance in identity.accepted:
                for name, versions in acceptance.versions.items():
                    self._join(name, versions)

    def of(self, name: str, versions: Iterable[str]) -> frozenset[str]:
        return frozenset().union(*(self._groups.get((name, one), {one}) for one in versions))

    def _join(self, name: str, versions: Iterable[str]) -> None:
        group = self.of(name, versions)
        self._groups |= {(name, one): group for one in group - {_ANY_OF_FORMAT_1}}


def conflicts(
    one: Identity, other: Identity, shared: Shared, equivalents: Equivalents | None = None
) -> list[Conflict]:
    """Why two runs may not stand in one comparison, each from the first's side to the other's."""
    equivalents = equivalents or Equivalents([one, other])
    found = [Conflict(change) for change in _changed_keys(one, other, shared)]
    if not shared.setting:
        one, other = one.in_any_setting(), other.in_any_setting()
    for name in sorted(one.fingerprints.keys() & other.fingerprints.keys()):
        before, after = one.fingerprints[name], other.fingerprints[name]
        if before != after:
            found.append(Conflict(f"{_NAMES.get(name, f'the {name}')}: {before[:12]} -> {after[:12]}"))
    for path in sorted(one.code.keys() & other.code.keys()):
        old, new = one.code[path], other.code[path]
        if not (_stands_for(path, old, new, equivalents) or _stands_for(path, new, old, equivalents)):
            edited = sorted({name for name, _ in old.syntax.items() ^ new.syntax.items()})
            where = f", edited in {', '.join(edited):.200}" if old.syntax and new.syntax else ""
            found.append(Conflict(f"the code of {path}{where}", path, frozenset(old.versions | new.versions)))
    for part in sorted(one.protocol.keys() & other.protocol.keys()):
        before, after = str(one.protocol[part]), str(other.protocol[part])
        if after not in equivalents.of(part, [before]):
            text = f"freshper's protocol for {part}: version {before} -> {after}"
            found.append(Conflict(text, part, frozenset({before, after})))
    return found


def listing(found: Iterable[Conflict]) -> str:
    return "".join(f"\n  {text}" for text in dict.fromkeys(conflict.text for conflict in found))


class Member(NamedTuple):
    """A run among the others of its study."""

    name: str
    setting: object
    arm: object
    identity: Identity


class Incomparable(UserError):
    def __init__(self, one: Member, other: Member, found: list[Conflict], cure: str) -> None:
        super().__init__(
            f"'{one.name}' and '{other.name}' cannot be compared, since they differ in:"
            f"{listing(found)}\n{cure}"
        )
        self.conflicts = found


def check_together(members: Iterable[Member], cure: Callable[[list[Conflict]], str]) -> None:
    """Refuse runs that may not stand in one report."""
    members = list(members)
    equivalents = Equivalents(member.identity for member in members)
    first: dict[object, Member] = {}
    for member in members:
        identity, setting = member.identity, member.setting
        # Each run is set against the first that knows the same thing, so the work grows with their number.
        groups: list[tuple[object, Shared]] = [(("arm", setting, member.arm), SEEDS)]
        if identity.keys.get("method") not in identity.code:  # a user's method may have defaults for any key
            groups.append((("setting", setting), ARMS))
        groups += [
            (("input", setting, name), _INPUTS) for name in (*identity.fingerprints, *identity.protocol)
        ]
        groups += [(("study", name), SETTINGS) for name in (*identity.code, *identity.protocol)]
        for group, shared in groups:
            other = first.setdefault(group, member)
            if found := conflicts(other.identity, identity, shared, equivalents):
                raise Incomparable(other, member, found, cure(found))


def text_digest(role: str, own: str, imports: str | None) -> str:
    """`Code.sha256`, from the digests of a module and of its imports."""
    return sha256(json.dumps({role: own} | ({f"{role}_imports": imports} if imports else {})).encode())


def _stands_for(path: str, code: Code, other: Code, equivalents: Equivalents) -> bool:
    versions = equivalents.of(path, code.versions)
    return bool(versions & other.versions) or (_ANY_OF_FORMAT_1 in versions and not other.syntax)


def _changed_keys(one: Identity, other: Identity, shared: Shared) -> list[str]:
    if not (one.keys and other.keys) or shared in (_INPUTS, SETTINGS):
        return []
    # A spec leaves out the keys of other parts, and some keys of its setting while they have their defaults.
    known = (one.keys.keys() & other.keys.keys() - {"format"}) | {
        *filter(splits_a_setting, one.keys | other.keys)
    }
    old, new = ({key: value for key, value in side.keys.items() if key in known} for side in (one, other))
    if old == new:
        return []
    moved = tuple(
        f"rules.{name}{mark}"
        for name in LOCATIONS
        if name in one.fingerprints and one.fingerprints[name] == other.fingerprints.get(name)
        for mark in ":."
    )
    return [
        one for one in changes(old, new) if shared.key(one.partition(":")[0]) and not one.startswith(moved)
    ]


def _upgrade(identity: Identity) -> None:
    """Format 1 kept environments and rewards among the fingerprints, by their place in the spec."""
    rules, stored = identity.keys.get("rules") or {}, identity.fingerprints
    paths = {"environment": identity.keys.get("environment", "environment")}
    for number, path in enumerate(rules.get("reward") or () if "reward" in stored else (), 1):
        paths["reward" if number == 1 else f"reward_{number}"] = path
    for role, path in paths.items():
        if role in stored:
            imports = f"{role}_imports"
            identity.code[path] = Code(sha256=text_digest("code", stored[role], stored.get(imports)))
            for acceptance in identity.accepted:
                after = stored | getattr(acceptance, "fingerprints", {})
                if after != stored:
                    digest = text_digest("code", after[role], after.get(imports))
                    acceptance.versions[path] = [identity.code[path].sha256, digest]
    for acceptance in identity.accepted:
        for name, digest in getattr(acceptance, "fingerprints", {}).items():
            if name.startswith("code of "):
                acceptance.versions[name.removeprefix("code of ")] = [_ANY_OF_FORMAT_1, digest]
    identity.protocol = dict(FIRST_PROTOCOL)
    identity.fingerprints = {
        name: digest
        for name, digest in stored.items()
        if name.partition(" of ")[0].removesuffix("_imports").rstrip("0123456789_")
        not in ("environment", "reward")
    }
