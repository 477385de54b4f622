"""A study's `tune` block."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, PositiveInt, model_validator

from freshper.config.changes import EXECUTION_KEYS
from freshper.config.sweep import Sweep
from freshper.errors import UserError, unknown
from freshper.plugins import METHODS
from freshper.schema import Config, at_most, listed
from freshper.swept import short_key, splits_a_setting

ALWAYS_TUNED = {"learning_rate": "[1e-4, 3e-4, 1e-3]", "advantage_clip": "[0.2, 20]", "group_size": "[1, 4]"}
"""With examples. Left at a method's defaults, each of these can decide a comparison."""
BUDGET_KEYS = ("batch_size", "equal_episodes", "problem_pool")
MORE_TRIALS = "trials"
"""The key in `swept` that marks the winner of a search with a larger budget."""
MOST_TRIALS, MOST_VALUES = 256, 64


def _in_order(space: dict[str, list[Any]]) -> dict[str, list[Any]]:
    """The trials do not depend on the order in which numbers were typed."""
    for key, values in space.items():
        if len(values) > MOST_VALUES:
            raise ValueError(
                f"{key} has {len(values):,} values, over the limit of {MOST_VALUES}. Give fewer."
            )
        with suppress(ValueError, TypeError):  # words keep their order
            space[key] = sorted({float(value): value for value in values}.values(), key=float)
    return space


def _by_method(typed: Any) -> Any:
    if not isinstance(typed, Mapping):
        return typed or {}
    named = {METHODS.name(method): value for method, value in typed.items()}
    if len(named) < len(typed):
        raise ValueError("a method is given twice. Keep one.")
    return named


Space = Annotated[Sweep, AfterValidator(_in_order)]
Trials = Annotated[PositiveInt, at_most(MOST_TRIALS)]


class Tune(Config):
    trials: Trials
    seeds: Annotated[list[NonNegativeInt], Field(min_length=1), BeforeValidator(listed)] = [1000]
    space: Space
    per_method: Annotated[dict[str, Space], BeforeValidator(_by_method)] = {}
    more_trials: Annotated[dict[str, Trials], BeforeValidator(_by_method)] = {}

    @model_validator(mode="before")
    @classmethod
    def _no_count_of_seeds(cls, values: Any) -> Any:
        if isinstance(values, Mapping) and str(seeds := values.get("seeds")).strip().isdigit():
            raise ValueError(f"seeds: {seeds} could be a count or a seed. List them, as in [1000, 1001].")
        return values

    @model_validator(mode="after")
    def _consistent(self) -> "Tune":
        if len(set(self.seeds)) < len(self.seeds):
            raise ValueError("seeds: a seed is given twice. Keep one.")
        for method, own in self.per_method.items():
            for key in sorted(own.keys() & self.space.keys()):
                raise ValueError(f"per_method.{method}.{key}: space gives every method that key. Keep one.")
        for method, trials in self.more_trials.items():
            if trials <= self.trials:
                raise ValueError(f"more_trials.{method}: {trials} is not more than trials. Raise it.")
        return self

    def check_keys(self, run_keys: Collection[str], source: str) -> None:
        spaces = {"space": self.space} | {f"per_method.{name}": own for name, own in self.per_method.items()}
        for place, key in ((place, key) for place, space in spaces.items() for key in space):
            if key.startswith("rules."):
                raise UserError(
                    f"{source}: tune.{place}: {unknown('key', short_key(key), run_keys)} "
                    "An environment's rules cannot be tuned."
                )
            if splits_a_setting(key) or key in (*BUDGET_KEYS, *EXECUTION_KEYS):
                raise UserError(
                    f"{source}: tune.{place}: {key} cannot be tuned, since all arms must share their task, "
                    "budget and hardware. Give it one value outside tune."
                )
        for key, example in ALWAYS_TUNED.items():
            if key not in self.space:
                raise UserError(
                    f"{source}: tune.space lacks {key}. Add `{key}: {example}`, or one value to fix it."
                )

    def keys_of(self, method: str) -> dict[str, list[Any]]:
        """In the order of the design's columns."""
        return {key: self.space[key] for key in ALWAYS_TUNED} | self.space | self.per_method.get(method, {})
