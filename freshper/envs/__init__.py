"""The simulators, graders, data and retrieval."""

from typing import Any

from freshper.envs.base import Env, Observation, Rules, Step

__all__ = ["Env", "Observation", "Rules", "Step", "make"]


def make(name: str, scale: str = "paper", **rules: Any) -> Env[Any]:
    """The environment of a setting in `envs/`, with any of its rules replaced."""
    from freshper.config.resolve import env_factory, resolve  # which imports this package

    spec = resolve(name, scale=scale, overrides={"rules": rules}, source=f"make('{name}')")
    return env_factory(spec)()
