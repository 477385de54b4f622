"""The simulators, graders, data and retrieval."""

from typing import Any

from freshper.envs.base import Env, Observation, Rules, Step

__all__ = ["Env", "Observation", "Rules", "Step", "make"]


def make(name: str, scale: str = "paper", **rules: Any) -> Env[Any]:
    """The environment of a setting in `envs/`, with any of its rules replaced. Its splits are disjoint."""
    from freshper.config.resolve import env_class, resolve  # which imports this package

    spec = resolve(name, scale=scale, overrides={"rules": rules}, source=f"make('{name}')")
    kind = env_class(spec.environment)
    return kind(kind.rules_type.model_validate(spec.rules))
