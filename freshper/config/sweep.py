"""A sweep, as typed, and the combinations of values that it stands for."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from itertools import product
from typing import Annotated, Any

from pydantic import BeforeValidator, ValidationInfo

from freshper.config.resolve import BLOCKS, Values
from freshper.errors import UserError
from freshper.schema import listed


def by_path(values: Mapping[str, Any], run_keys: Collection[str]) -> Values:
    """`slippery` and `rules: {slippery: ...}` both become `rules.slippery`."""
    paths: Values = {}
    for typed, value in values.items():
        key = str(typed) if str(typed).partition(".")[0] in run_keys else f"rules.{typed}"
        is_block = key in BLOCKS and isinstance(value, Mapping)
        for path, inner in (
            {f"{key}.{k}": v for k, v in value.items()} if is_block else {key: value}
        ).items():
            if path in paths:
                raise ValueError(f"{path} is given twice. Keep one.")
            paths[path] = inner
    return paths


def _lists_by_path(typed: object, info: ValidationInfo) -> dict[str, list[Any]]:
    """The context holds the study's run keys."""
    if not isinstance(typed, Mapping):
        raise ValueError("expected keys with their values, such as {capacity: [64, 512]}")
    paths = by_path(typed, info.context or ())
    sweep = {key: listed(values) for key, values in paths.items()}
    for key, values in paths.items():
        if key.removeprefix("rules.") in ("env", "envs", "method", "methods", "seed", "seeds", "scale"):
            raise ValueError(
                f"{key.removeprefix('rules.')} cannot be swept here. "
                "List envs, methods and seeds beside the sweep, and give each scale its own study."
            )
        if values is None or not sweep[key]:
            raise ValueError(f"{key} has no values. Give a list, such as [1, 2] or [null].")
    return sweep


Sweep = Annotated[dict[str, list[Any]], BeforeValidator(_lists_by_path)]


def combinations(sweep: Mapping[str, list[Any]], run_keys: Collection[str], source: str) -> Iterator[Values]:
    """A value that is a block of rules moves its keys together."""
    for values in product(*sweep.values()):
        paths = [
            pair
            for key, value in zip(sweep, values, strict=True)
            for pair in by_path({key: value}, run_keys).items()
        ]
        for key, count in Counter(key for key, _ in paths).items():
            if count > 1:
                raise UserError(f"{source}: sweep: {key} is given twice, once inside a block. Keep one.")
        yield dict(paths)


def without_other_rules(sweep: Mapping[str, list[Any]], rules: set[str]) -> dict[str, list[Any]]:
    """A sweep of `slippery` leaves a setting without ice as it is."""
    return {
        k: values for k, values in sweep.items() if not k.startswith("rules.") or k.split(".")[1] in rules
    }
