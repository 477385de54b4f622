"""A run's spec, built from layers: setting, scale, the setting at that scale, method, the user's keys."""

import logging
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from freshper.config import project, yaml_files
from freshper.config.parts import built_in_keys, part_keys
from freshper.config.spec import Label, RunSpec, has_tau
from freshper.errors import UserError, choose, unknown
from freshper.plugins import ENVIRONMENTS, METHODS, PARTS, own_defaults
from freshper.schema import validate

log = logging.getLogger(__name__)
Values = dict[str, Any]
_IDENTITY = {"env", "method", "seed", "scale"}
TRAINER_KEYS = set(RunSpec.model_fields) - _IDENTITY - {"format", "swept", "look"}
BLOCKS = ("rules", "label", "warm_start")
# The environment of a setting that names none, by a key that it has.
_IMPLIED = {
    "reasoning_gym": "freshper.envs.tasks.gym:ReasoningGym",
    "data": "freshper.envs.tasks.data:DataTask",
}


def settings() -> dict[str, Path]:
    return project.yaml_files("envs/optional") | usual_settings()


def usual_settings() -> dict[str, Path]:
    """Those that `all` stands for."""
    return project.yaml_files("envs")


def scales() -> dict[str, Path]:
    return project.yaml_files("workflow/scales")


def resolve(
    env: str,
    method: str = "on_policy",
    scale: str = "mini",
    seed: int = 0,
    overrides: Mapping[str, Any] | Sequence[Mapping[str, Any]] = (),
    source: object = "arguments",
    other_keys: Collection[str] = (),
) -> RunSpec:
    """Of several layers of overrides, the later wins. `source` names them in error messages.

    `other_keys` belong to the other methods of a study, and are passed over.
    """
    env, method, scale = (
        choose("setting", env, settings()),
        METHODS.name(method),
        choose("scale", scale, scales()),
    )
    own = METHODS.load(method)
    layers = [own.defaults, *([overrides] if isinstance(overrides, Mapping) else overrides)]
    known = part_keys(source, {"methods": method}, *layers) | setting_part_keys(env, scale) | set(other_keys)
    values = _defaults(settings()[env], scales()[scale], known)
    wanted: Values = {}
    for layer in layers:
        wanted = _merge(wanted, _routed(layer, values["environment"], source, known))
    if wanted.get("model", values["model"]) != values["model"] and "warm_start" not in wanted:
        wanted["warm_start"] = None  # a scale's warm start is tuned for that scale's own model
    _warn_of_replaced_keys(settings()[env], scales()[scale], wanted)
    values = _merge(values, wanted)
    values |= {
        key: value for key, value in _own_values(values | {"method": method}).items() if key not in wanted
    }
    if isinstance(data := values["rules"].get("data"), dict) and "generator" in data:
        values["label"] = values["label"] | {"title": f"{values['label']['title']} (generated)"}
    if has_tau(method):
        tau = own.Keys.model_fields["tau"]
        values.setdefault("tau", values["label"]["default_tau"] if tau.is_required() else tau.default)
    else:
        values["tau"] = None
    return _checked(values | {"env": env, "method": method, "scale": scale, "seed": seed}, source, known)


def revise(spec: RunSpec, overrides: Mapping[str, Any]) -> RunSpec:
    known = part_keys("arguments", overrides) | spec.part_keys.keys()
    wanted = _routed(overrides, spec.environment, "arguments", known)
    return _checked(_merge(spec.model_dump(), wanted), "arguments", known)


def parse_assignments(assignments: Sequence[str]) -> Values:
    """`KEY=VALUE` words as a mapping."""
    values = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not text:
            raise UserError(f"'{assignment}' is not of the form KEY=VALUE, as in iterations=20.")
        # A path stays as typed, even if it holds YAML's punctuation.
        is_path = not text.startswith(("{", "[")) and ("/" in text or Path(text).suffix[1:].isalpha())
        values[key.strip()] = text if is_path else yaml_files.parse(text, assignment)
    return values


def rule_keys(env: str, scale: str) -> set[str]:
    return set(ENVIRONMENTS.load(resolve(env, scale=scale).environment).rules_type.model_fields)


def setting_part_keys(env: str, scale: str) -> set[str]:
    """A setting or a scale may name a loss or a backbone of the user's, and give its keys."""
    return set().union(*(part_keys(path, _read(path)) for path in (settings()[env], scales()[scale])))


def _warn_of_replaced_keys(setting: Path, scale: Path, wanted: Values) -> None:
    """The keys at the top of a setting are those of its full size, which a user's own may not mean."""
    if any((project.SHIPPED / folder / setting.name).exists() for folder in ("envs", "envs/optional")):
        return
    own, theirs = _read(setting), _read(scale)
    settled = {*wanted, *BLOCKS, *(own.get("scales") or {}).get(scale.stem, {})}
    if keys := [key for key in own if key not in settled and theirs.get(key, own[key]) != own[key]]:
        _warn_once(
            f"Warning: {setting}: the scale {scale.stem} replaces its {', '.join(keys)}. To keep your "
            f"values, put them under `scales: {{{scale.stem}: ...}}`."
        )


@cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)


def _own_values(values: Values) -> Values:
    """A user's defaults for keys that built-in parts have too. A scale's values are meant for those."""
    own: Values = {}
    for kind in reversed(PARTS):
        if isinstance(name := values.get(kind.key), str):
            own |= own_defaults(kind.load(kind.name(name)))
    return {key: value for key, value in own.items() if key in built_in_keys() - TRAINER_KEYS}


def _defaults(setting: Path, scale: Path, known: set[str]) -> Values:
    own = dict(_read(setting))
    own.setdefault("environment", _implied_environment(own))
    by_scale = own.pop("scales", None) or {}
    if not isinstance(own.get("environment"), str):
        raise UserError(f"{setting}: add 'data: FILE', 'reasoning_gym: TASK' or 'environment: module:Class'.")
    if not isinstance(by_scale, dict) or not all(isinstance(v, dict) for v in by_scale.values()):
        raise UserError(f"{setting}: scales: expected a block of keys under each scale's name.")
    for name in by_scale.keys() - scales().keys():
        raise UserError(f"{setting}: scales: {unknown('scale', name, scales())}")
    values: Values = {"rules": {}, "label": Label(title=setting.stem).model_dump()}
    try:
        ENVIRONMENTS.load(own["environment"])
    except UserError as error:
        raise UserError(f"{setting}: environment: {error}") from None
    for path, layer in ((setting, own), (scale, _read(scale)), (setting, by_scale.get(scale.stem, {}))):
        values = _merge(values, _routed(layer, own["environment"], path, known))
    plain = {"env": setting.stem, "method": "on_policy", "scale": scale.stem, "tau": None}
    _checked(values | plain, setting, known)
    return values


def _implied_environment(setting: Values) -> str | None:
    by_scale = setting.get("scales")
    blocks = [setting, *(by_scale.values() if isinstance(by_scale, Mapping) else ())]
    blocks += [block.get("rules") for block in blocks if isinstance(block, Mapping)]
    keys = {str(key).partition(".")[0] for block in blocks if isinstance(block, Mapping) for key in block}
    return next((path for key, path in _IMPLIED.items() if key in keys), None)


def _checked(values: Values, source: object, known: set[str]) -> RunSpec:
    rules = validate(ENVIRONMENTS.load(str(values["environment"])).rules_type, values["rules"], source)
    spec = validate(RunSpec, values | {"rules": rules.model_dump(mode="json")}, source, known)
    for name, own in spec.test_sets.items():
        validate(type(rules), spec.rules | own, f"{source}: test_sets.{name}")
    return spec


def _routed(layer: Mapping[str, Any], environment: str, source: object, known: set[str]) -> Values:
    """Nest dotted keys, and move the environment's own keys under `rules`."""
    own_keys, run_keys = ENVIRONMENTS.load(environment).rules_type.model_fields.keys(), TRAINER_KEYS | known
    for key in sorted(known - built_in_keys() & own_keys):
        raise UserError(
            f"{source}: {key} is both a rule of {environment} and a key of your own. Rename the key."
        )
    values: Values = {}
    for key, value in layer.items():
        path = str(key).split(".")
        if path[0] not in run_keys:
            if path[0] in _IDENTITY:
                raise UserError(f"{source}: give {path[0]} as --{path[0]}, or in a study's lists.")
            if path[0] not in own_keys:
                raise UserError(f"{source}: {unknown('key', path[0], run_keys | own_keys)}")
            path.insert(0, "rules")
        for name in reversed(path):
            value = {name: value}
        values = _nest(values, value)
    for key in ("rules", "label"):
        if not isinstance(values.get(key, {}), dict):
            raise UserError(f"{source}: {key}: expected a block of keys.")
    return values


def _nest(base: Any, extra: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(extra, dict)):
        return extra
    return base | {key: _nest(base.get(key), value) for key, value in extra.items()}


def _merge(base: Values, layer: Values) -> Values:
    """A later layer replaces a value whole: half of one data source and half of another is no source."""
    blocks = [key for key in BLOCKS if isinstance(base.get(key), dict) and isinstance(layer.get(key), dict)]
    return base | layer | {key: base[key] | layer[key] for key in blocks}


def _read(path: Path) -> Values:
    return _read_version(path.resolve(), path.stat().st_mtime_ns)


@cache
def _read_version(path: Path, _modified: int) -> Values:
    return yaml_files.read_mapping(path)
