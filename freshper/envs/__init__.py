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


def env_factory(spec: RunSpec, test_set: str | None = None) -> Callable[[], Env[Any]]:
    kind = ENVIRONMENTS.load(spec.environment)
    own = spec.test_sets[test_set] if test_set else {}
    rules = validate(kind.rules_type, spec.rules | own, spec.env)

    def new() -> Env[Any]:
        env = kind(rules)
        env.trains_on_validation = not spec.validates
        env.only_tests = "data" in own
        return env

    return new
