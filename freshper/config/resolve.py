"""Builds a run's spec from layers: setting, scale, the setting at that scale, method, the user's keys."""

import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from freshper import plugins
from freshper.config import project, yaml_files
from freshper.config.spec import RUN_KEYS, Label, RunSpec
from freshper.errors import UserError, choose, located, unknown
from freshper.plugins import ENVIRONMENTS, METHODS, Part, built_in_keys, declared_keys
from freshper.schema import Config, listed, validate

log = logging.getLogger(__name__)
_warn_once = cache(log.warning)
Values = dict[str, Any]
BLOCKS = ("rules", "label", "warm_start")
# How many levels deep a block is merged into that of an earlier layer. Any other value is replaced whole,
# since half of one data source and half of another is no source.
_MERGE_DEPTHS = dict.fromkeys(BLOCKS, 1) | {"per_env": 2, "jobs": 2, "tune": 2}
_KEYS_THAT_NAME_PARTS = {"methods": METHODS, "backbone": plugins.ESTIMATORS, "loss": plugins.LOSSES}
_IMPLIED_ENVIRONMENTS = {
    "reasoning_gym": "freshper.envs.tasks.gym:ReasoningGym",
    "gymnasium": "freshper.envs.tasks.text_game:TextGame",
    "tools": "freshper.envs.tasks.tools:ToolsWithData",
    "environment_factory": "freshper.envs.tasks.tools:ToolsWithData",
    "data": "freshper.envs.tasks.data:DataTask",
}


def resolve(
    env: str,
    method: str = "on_policy",
    scale: str = "mini",
    seed: int = 0,
    overrides: Mapping[str, Any] | Sequence[Mapping[str, Any]] = (),
    source: object = "arguments",
    other_keys: Collection[str] = (),
) -> RunSpec:
    """Return the spec of one run. Of several layers of overrides, the later wins.

    `source` names the overrides in error messages. `other_keys` belong to the other parts of a study, and
    are passed over.
    """
    setting_file, scale_file = _files(env, scale)
    method = METHODS.name(method)
    method_type = METHODS.load(method)
    layers = [method_type.defaults, *([overrides] if isinstance(overrides, Mapping) else overrides)]
    parts = named_parts(source, {"methods": method}, *layers) | parts_in_files(setting_file, scale_file)
    part_keys = declared_keys(parts).union(other_keys)

    defaults = _setting_at_scale(setting_file, scale_file, part_keys)
    given: Values = {}
    for layer in layers:
        given = merge(given, _nested(layer, defaults["environment"], source, part_keys))
    if given.get("model", defaults["model"]) != defaults["model"]:
        given.setdefault("warm_start", None)  # a scale's warm start is tuned for that scale's own model
    _warn_of_replaced_keys(setting_file, scale_file, given)

    values = merge(defaults, given)
    values.update(env=setting_file.stem, method=method, scale=scale_file.stem, seed=seed)
    values |= {key: value for key, value in _users_defaults(values).items() if key not in given}
    tau = method_type.Keys.model_fields.get("tau")
    if tau and tau.is_required():
        values.setdefault("tau", values["label"]["default_tau"])
    data = values["rules"].get("data")
    if isinstance(data, dict) and "generator" in data:
        values["label"] = values["label"] | {"title": f"{values['label']['title']} (generated)"}
    return _validated(values, source, part_keys)


def revise(spec: RunSpec, overrides: Mapping[str, Any]) -> RunSpec:
    """Return a spec with some of its keys replaced."""
    part_keys = declared_keys(named_parts("arguments", overrides)).union(spec.part_keys)
    given = _nested(overrides, spec.environment, "arguments", part_keys)
    return _validated(merge(spec.model_dump(), given), "arguments", part_keys)


def parse_assignments(assignments: Sequence[str]) -> Values:
    """Return the command line's `KEY=VALUE` words as a mapping."""
    values = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not text:
            raise UserError(f"'{assignment}' is not of the form KEY=VALUE, as in iterations=20.")
        # A path stays as typed, even if it holds YAML's punctuation.
        is_path = not text.startswith(("{", "[")) and ("/" in text or Path(text).suffix[1:].isalpha())
        values[key.strip()] = text if is_path else yaml_files.parse(text, assignment)
    return values


def check_needs(specs: Iterable[RunSpec]) -> None:
    """Refuse runs whose method needs what their task lacks, and log the warnings of their parts."""
    warnings: list[str] = []
    for spec in specs:
        name, parts = f"{spec.method} on {spec.env}", spec.parts()
        if parts.method.needs_success and spec.label.metric != "success":
            environment = ENVIRONMENTS.load(spec.environment)
            if not environment.defines_success(environment.rules_type.model_validate(spec.rules)):
                raise UserError(
                    f"{name}: it replays only successes, but this task is judged by its score and defines "
                    "none. Set success_at, or have your environment set Step.success and override "
                    "defines_success."
                )
        warnings += [f"{name}: {warning}" for part in parts for warning in part.warnings()]
    for warning in dict.fromkeys(warnings):
        log.warning("Warning: %s", warning)


def rules_of(env: str, scale: str) -> type[Config]:
    """Return the class that declares the keys of a setting's environment."""
    files = _files(env, scale)
    values = _setting_at_scale(*files, declared_keys(parts_in_files(*files)))
    return ENVIRONMENTS.load(values["environment"]).rules_type


def named_parts(source: object, *layers: object) -> set[type[Part]]:
    """Return the built-in parts, and every part that is named anywhere in these layers of keys."""
    parts, waiting = set(plugins.built_in_parts()), list(layers)
    while waiting:
        layer = waiting.pop()
        if isinstance(layer, list):
            waiting += layer
        if not isinstance(layer, Mapping):
            continue
        for key, value in layer.items():
            if key in _KEYS_THAT_NAME_PARTS:
                kind = _KEYS_THAT_NAME_PARTS[key]
                names = [name for name in listed(value) if isinstance(name, str)]  # validation refuses others
                with located(f"{source}: {key}"):
                    found = [kind.load(kind.name(name)) for name in names]
                parts.update(found)
                waiting += [getattr(part, "defaults", {}) for part in found]
            elif key in ("extra", "sweep", "tune", "space"):
                waiting.append(value)
            elif key in ("per_env", "scales", "per_method") and isinstance(value, Mapping):
                waiting += value.values()
                if key == "per_method":
                    waiting.append({"methods": list(value)})
    return parts


def parts_in_files(*paths: Path) -> set[type[Part]]:
    """Return the parts that these settings or scales name, since one may bring a user's loss or backbone."""
    return {part for path in paths for part in named_parts(path, _read(path))}


def _files(env: str, scale: str) -> tuple[Path, Path]:
    settings, scales = project.settings(), project.scales()
    return settings[choose("setting", env, settings)], scales[choose("scale", scale, scales)]


def _setting_at_scale(setting: Path, scale: Path, part_keys: set[str]) -> Values:
    """Return the values of a setting, under those of the scale, under the setting's own for that scale."""
    own = dict(_read(setting))
    by_scale = own.pop("scales", None) or {}
    if not isinstance(by_scale, dict) or not all(isinstance(keys, dict) for keys in by_scale.values()):
        raise UserError(f"{setting}: scales: expected a block of keys under each scale's name.")
    scales = project.scales()
    for name in by_scale:
        if name not in scales:
            raise UserError(f"{setting}: scales: {unknown('scale', name, scales)}")

    environment = own.setdefault("environment", _implied_environment([own, *by_scale.values()]))
    if not isinstance(environment, str):
        raise UserError(
            f"{setting}: add 'data: FILE', 'reasoning_gym: TASK', 'gymnasium: ID', "
            "'environment_factory: module:Class' or 'environment: module:Class'."
        )
    with located(f"{setting}: environment"):
        ENVIRONMENTS.load(environment)

    values: Values = {"rules": {}, "label": Label(title=setting.stem).model_dump()}
    for path, layer in ((setting, own), (scale, _read(scale)), (setting, by_scale.get(scale.stem, {}))):
        values = merge(values, _nested(layer, environment, path, part_keys))
    # Checked alone first, so that a fault in the setting is not blamed on the study or the command line.
    _validated(values | {"env": setting.stem, "method": "on_policy", "scale": scale.stem}, setting, part_keys)
    return values


def _implied_environment(blocks: list[Values]) -> str | None:
    """Return the environment of a setting that names none, by the keys in its blocks."""
    keys: list[object] = []
    for block in blocks:
        keys += block
        if isinstance(block.get("rules"), Mapping):
            keys += block["rules"]
    names = {str(key).partition(".")[0] for key in keys}
    if "environment_factory" in names and "data" not in names:
        return "freshper.envs.tasks.tools:ToolsWithoutData"
    return next((path for key, path in _IMPLIED_ENVIRONMENTS.items() if key in names), None)


def _users_defaults(values: Values) -> Values:
    """Return the defaults that a user's parts give to built-in keys. They replace the scale's values."""
    keys = built_in_keys() - RUN_KEYS
    return {key: value for key, value in plugins.own_defaults(values).items() if key in keys}


def _warn_of_replaced_keys(setting: Path, scale: Path, given: Values) -> None:
    """Warn that a scale replaces keys at the top of a user's own setting, which they may not intend."""
    if any((project.SHIPPED / folder / setting.name).exists() for folder in ("envs", "envs/optional")):
        return
    own, of_scale = _read(setting), _read(scale)
    set_later = {*given, *BLOCKS, *(own.get("scales") or {}).get(scale.stem, {})}
    replaced = [key for key in own if key in of_scale and of_scale[key] != own[key] and key not in set_later]
    if replaced:
        _warn_once(
            f"Warning: {setting}: the scale {scale.stem} replaces its {', '.join(replaced)}. To keep your "
            f"values, put them under `scales: {{{scale.stem}: ...}}`."
        )


def _validated(values: Values, source: object, part_keys: set[str]) -> RunSpec:
    rules_type = ENVIRONMENTS.load(str(values["environment"])).rules_type
    rules = validate(rules_type, values["rules"], source).model_dump(mode="json")
    spec = validate(RunSpec, values | {"rules": rules}, source, context=part_keys)
    for name, test_rules in spec.test_sets.items():
        validate(rules_type, spec.rules | test_rules, f"{source}: test_sets.{name}")
    return spec


def _nested(layer: Mapping[str, Any], environment: str, source: object, part_keys: set[str]) -> Values:
    """Return a layer in the shape of a spec: dotted keys in blocks, and the environment's under `rules`."""
    rules = ENVIRONMENTS.load(environment).rules_type.model_fields.keys()
    ambiguous = (part_keys - built_in_keys()) & rules
    if ambiguous:
        raise UserError(f"{source}: {min(ambiguous)} is both a rule of {environment} and yours. Rename it.")
    run_keys = RUN_KEYS | part_keys
    values: Values = {}
    for key, value in layer.items():
        path = str(key).split(".")
        if path[0] not in run_keys:
            if path[0] in ("env", "method", "seed", "scale"):
                raise UserError(f"{source}: give {path[0]} as --{path[0]}, or in a study's lists.")
            if path[0] not in rules:
                raise UserError(f"{source}: {unknown('key', path[0], run_keys | rules)}")
            path.insert(0, "rules")
        for name in reversed(path):
            value = {name: value}
        values = _overlay(values, value, depth=yaml_files.DEEPEST)
    for key in ("rules", "label"):
        if not isinstance(values.get(key, {}), dict):
            raise UserError(f"{source}: {key}: expected a block of keys.")
    return values


def merge(base: Values, layer: Values) -> Values:
    """Return the keys of `layer` on top of those of `base`."""
    return base | {key: _overlay(base.get(key), layer[key], _MERGE_DEPTHS.get(key, 0)) for key in layer}


def _overlay(old: Any, new: Any, depth: int) -> Any:
    """Return `new` in place of `old`, except that dicts are merged key by key, down to `depth` levels."""
    if depth and isinstance(old, dict) and isinstance(new, dict):
        return old | {key: _overlay(old.get(key), value, depth - 1) for key, value in new.items()}
    return new


def _read(path: Path) -> Values:
    return _read_version(path.resolve(), path.stat().st_mtime_ns)


@cache
def _read_version(path: Path, _modified: int) -> Values:
    return yaml_files.read_mapping(path)
