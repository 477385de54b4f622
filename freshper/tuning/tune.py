"""The keys of a study's `tune` block, and what a tuned study must be like."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, ValidationInfo, model_validator

from freshper.config.spec import EXECUTION_KEYS
from freshper.config.study import Study
from freshper.config.study_file import Sweep
from freshper.errors import UserError, located, unknown
from freshper.plugins import METHODS
from freshper.schema import Config, at_most, listed, validate
from freshper.swept import short_key, splits_a_setting

ALWAYS_TUNED = {"learning_rate": "[1e-4, 3e-4, 1e-3]", "advantage_clip": "[0.2, 20]", "group_size": "[1, 4]"}
"""The keys that can each decide a comparison if they are left at a method's defaults, with examples."""
MORE_TRIALS = "trials"
"""The key in `swept` that marks the winner of a second, larger search."""
MOST_TRIALS, MOST_VALUES = 256, 64
_BUDGET_KEYS = {"batch_size", "equal_episodes", "problem_pool"}


def _parse_space(space: dict[str, list[Any]], info: ValidationInfo) -> dict[str, list[Any]]:
    """Check the lists, and sort their numbers, so that the trials do not depend on how those were typed."""
    for key, values in space.items():
        if key.startswith("rules."):
            raise ValueError(f"{unknown('key', short_key(key), info.context or ())} Rules cannot be tuned.")
        if splits_a_setting(key) or key in _BUDGET_KEYS | EXECUTION_KEYS:
            raise ValueError(f"{key} cannot be tuned, since all arms must share it. Set it outside tune.")
        if len(values) > MOST_VALUES:
            raise ValueError(f"{key} is over the limit of {MOST_VALUES} values. Give fewer.")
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


def _parse_seeds(typed: Any) -> list[Any]:
    if str(typed).strip().isdigit():
        raise ValueError(f"{typed} could be a count or a seed. List them, as in [1000, 1001].")
    return listed(typed)


Space = Annotated[Sweep, AfterValidator(_parse_space)]
Trials = Annotated[int, Field(gt=0), at_most(MOST_TRIALS)]


class Tune(Config):
    """Gives each method the same number of trials on the validation split, before its seeds are run."""

    trials: Trials
    """The number of trials of each method in each setting, at most 256."""
    seeds: Annotated[list[NonNegativeInt], Field(min_length=1), BeforeValidator(_parse_seeds)] = [1000]
    """A list of tuning seeds, on all of which every trial runs. None may be a seed that the study reports."""
    space: Space
    """Lists of at most 64 values, for every method that reads the key. It must have `learning_rate`,
    `advantage_clip` and `group_size`, and a list of one value holds a key fixed."""
    per_method: Annotated[dict[str, Space], BeforeValidator(_by_method)] = {}
    """Further lists for single methods, by name or import path."""
    more_trials: Annotated[dict[str, Trials], BeforeValidator(_by_method)] = {}
    """For some methods, the number of trials of a second, larger search. It shows whether `trials` was
    enough."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(set(self.seeds)) < len(self.seeds):
            raise ValueError("seeds: a seed is given twice. Keep one.")
        for key, example in ALWAYS_TUNED.items():
            if key not in self.space:
                raise ValueError(f"space lacks {key}. Add `{key}: {example}`, or one value to fix it.")
        for method, space in self.per_method.items():
            both = space.keys() & self.space.keys()
            if both:
                raise ValueError(f"{method}.{min(both)}: space gives every method that key. Keep one.")
        for method, trials in self.more_trials.items():
            if trials <= self.trials:
                raise ValueError(f"more_trials.{method}: {trials} is not more than trials. Raise it.")
        return self

    def space_of(self, method: str) -> dict[str, list[Any]]:
        """Return a method's lists of values, in the order of the design's columns."""
        return {key: self.space[key] for key in ALWAYS_TUNED} | self.space | self.per_method.get(method, {})


def read_tune(study: Study) -> Tune:
    """Return a study's tune block, checked against the rest of the study."""
    grid = study.grid
    tune = validate(Tune, grid.tune, f"{study.source}: tune", context=study.run_keys)
    reported = set(tune.seeds) & set(grid.seeds)
    typed = study.overridden & {key for method in grid.methods for key in tune.space_of(method)}
    absent = {*tune.per_method, *tune.more_trials} - set(grid.methods)
    with located(study.source):
        if reported:
            raise UserError(
                f"tune.seeds: seed {min(reported)} is also reported, and a winner looks too good on the seed "
                "that chose it. Give other tuning seeds."
            )
        if grid.extra or any(key != "tau" or len(values) > 1 for key, values in grid.whole_sweep.items()):
            raise UserError("a tuned study takes no sweep, extra or list of tau. Move them into tune.")
        if MORE_TRIALS in study.run_keys:
            raise UserError(f"in a tuned study, no key may be called {MORE_TRIALS}. Rename yours.")
        if typed:
            raise UserError(f"{min(typed)} is tuned. Drop it from the command line, or edit tune.")
        if absent and "methods" not in study.overridden:
            raise UserError(f"tune names {min(absent)}, which is not in methods. Add it there.")
    return tune
