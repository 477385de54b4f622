"""The simulators, graders, data and retrieval."""

from collections.abc import Callable
from typing import Any

from freshper.config.resolve import resolve
from freshper.config.spec import RunSpec
from freshper.envs.base import Env, Observation, Rules, Step
from freshper.plugins import ENVIRONMENTS
from freshper.schema import validate

__all__ = ["Env", "Observation", "Rules", "Step", "make"]


def make(name: str, scale: str = "paper", **rules: Any) -> Env[Any]:
    """The environment of a setting in `envs/`, with any of its rules replaced. Its splits are disjoint.

    >>> env = make("frozenlake", slippery=True)
    >>> print(env.reset(seed=3).text)
    >>> env.step("<answer>Up</answer>").reward
    """
    spec = resolve(name, scale=scale, overrides={"rules": rules}, source=f"make('{name}')")
    kind = ENVIRONMENTS.load(spec.environment)
    return kind(kind.rules_type.model_validate(spec.rules))


def env_factory(spec: RunSpec) -> Callable[[], Env[Any]]:
    kind = ENVIRONMENTS.load(spec.environment)
    rules = validate(kind.rules_type, spec.rules, spec.env)

    def new() -> Env[Any]:
        env = kind(rules)
        env.trains_on_validation = spec.warm_start is None and spec.eval_split != "validation"
        return env

    return new
