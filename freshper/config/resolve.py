"""A run's spec, built from layers: method, setting, scale, the setting at that scale, the user's keys."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from freshper.config import project, yaml_files
from freshper.config.methods import METHODS
from freshper.config.schema import imported, validate
from freshper.config.spec import Label, RunSpec
from freshper.envs.base import Env
from freshper.envs.tasks import default_environment
from freshper.errors import UserError, choose, unknown

Values = dict[str, Any]
_IDENTITY = {"env", "method", "seed", "scale"}
RUN_KEYS = set(RunSpec.model_fields) - _IDENTITY - {"format", "swept"}
BLOCKS = ("rules", "label", "warm_start")


def settings() -> dict[str, Path]:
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
) -> RunSpec:
    """Of several layers of overrides, the later wins. `source` names them in error messages."""
    env = choose("setting", env, settings())
    method = choose("method", method, METHODS)
    scale = choose("scale", scale, scales())
    scheme = METHODS[method]
    values = _merge(
        {"priority": scheme.priority, "importance_weights": scheme.importance_weights},
        _defaults(settings()[env], scales()[scale]),
    )
    wanted: Values = {}
    for layer in [overrides] if isinstance(overrides, Mapping) else overrides:
        wanted = _merge(wanted, _routed(layer, values["environment"], source))
    if wanted.get("model", values["model"]) != values["model"] and "warm_start" not in wanted:
        wanted["warm_start"] = None  # a scale's warm start is tuned for that scale's own model
    values = _merge(values, wanted)
    if scheme.priority == "constant":  # that is what makes the method a control
        values["priority"] = "constant"
    if isinstance(data := values["rules"].get("data"), dict) and "generator" in data:
        values["label"] = values["label"] | {"title": f"{values['label']['title']} (generated)"}
    values["tau"] = values.get("tau", values["label"]["default_tau"]) if scheme.decays else None
    return _checked(values | {"env": env, "method": method, "scale": scale, "seed": seed}, source)


def revise(spec: RunSpec, overrides: Mapping[str, Any]) -> RunSpec:
    return _checked(_merge(spec.model_dump(), _routed(overrides, spec.environment, "arguments")), "arguments")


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
    return set(env_class(resolve(env, scale=scale).environment).rules_type.model_fields)


def env_class(path: str) -> type[Env[Any]]:
    found = imported(str(path))
    if not (isinstance(found, type) and issubclass(found, Env)):
        raise UserError(f"environment: '{path}' must be a subclass of freshper.envs.Env.")
    return found


def env_factory(spec: RunSpec) -> Callable[[], Env[Any]]:
    kind = env_class(spec.environment)
    rules = validate(kind.rules_type, spec.rules, spec.env)

    def new() -> Env[Any]:
        env = kind(rules)
        env.trains_on_validation = spec.warm_start is None and spec.eval_split != "validation"
        return env

    return new


def _defaults(setting: Path, scale: Path) -> Values:
    own = dict(_read(setting))
    own.setdefault("environment", default_environment(own))
    by_scale = own.pop("scales", None) or {}
    if not isinstance(own.get("environment"), str):
        raise UserError(f"{setting}: add 'data: FILE', 'reasoning_gym: TASK' or 'environment: module:Class'.")
    if not isinstance(by_scale, dict) or not all(isinstance(v, dict) for v in by_scale.values()):
        raise UserError(f"{setting}: scales: expected a block of keys under each scale's name.")
    for name in by_scale.keys() - scales().keys():
        raise UserError(f"{setting}: scales: {unknown('scale', name, scales())}")
    values: Values = {"rules": {}, "label": Label(title=setting.stem).model_dump()}
    try:
        env_class(own["environment"])
    except UserError as error:
        raise UserError(f"{setting}: {error}") from None
    for path, layer in ((setting, own), (scale, _read(scale)), (setting, by_scale.get(scale.stem, {}))):
        values = _merge(values, _routed(layer, own["environment"], path))
    _checked(values | {"env": setting.stem, "method": "on_policy", "scale": scale.stem, "tau": None}, setting)
    return values


def _checked(values: Values, source: object) -> RunSpec:
    rules = validate(env_class(values["environment"]).rules_type, values["rules"], source)
    return validate(RunSpec, values | {"rules": rules.model_dump(mode="json")}, source)


def _routed(layer: Mapping[str, Any], environment: str, source: object) -> Values:
    """Nest dotted keys, and move the environment's own keys under `rules`."""
    own_keys = env_class(environment).rules_type.model_fields.keys()
    values: Values = {}
    for key, value in layer.items():
        path = str(key).split(".")
        if path[0] not in RUN_KEYS:
            if path[0] in _IDENTITY:
                raise UserError(f"{source}: give {path[0]} as --{path[0]}, or in a study's lists.")
            if path[0] not in own_keys:
                raise UserError(f"{source}: {unknown('key', path[0], RUN_KEYS | own_keys)}")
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
