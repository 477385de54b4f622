"""The environments: grid games, questions from data, and users' own tasks. `base.py` is the contract."""

from collections.abc import Callable
from typing import Any

from freshper.config.resolve import resolve
from freshper.config.spec import RunSpec
from freshper.envs.base import Env, Observation, Rules, Step
from freshper.plugins import ENVIRONMENTS
from freshper.schema import validate

__all__ = ["Env", "Observation", "Rules", "Step", "make"]


def make(name: str, scale: str = "paper", **rules: Any) -> Env[Any]:
    """Return the environment of a setting in `envs/`, with any of its rules replaced.

    >>> env = make("frozenlake", slippery=True)
    >>> print(env.reset(seed=3).text)
    >>> env.step("<answer>Up</answer>").reward
    """
    spec = resolve(name, scale=scale, overrides={"rules": rules}, source=f"make('{name}')")
    env_type = ENVIRONMENTS.load(spec.environment)
    return env_type(env_type.rules_type.model_validate(spec.rules))


def env_factory(spec: RunSpec, test_set: str | None = None) -> Callable[[], Env[Any]]:
    """Return a function that makes the run's environment, or that of one of its named test sets."""
    env_type = ENVIRONMENTS.load(spec.environment)
    test_rules = spec.test_sets[test_set] if test_set else {}
    rules = validate(env_type.rules_type, spec.rules | test_rules, spec.env)

    def new_env() -> Env[Any]:
        env = env_type(rules)
        env.trains_on_validation = not spec.validates
        env.only_tests = "data" in test_rules
        return env

    return new_env
