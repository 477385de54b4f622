"""Settings that need no class: data with a reward function, and reasoning-gym's tasks."""

from collections.abc import Mapping
from typing import Any

_BY_KEY = {
    "reasoning_gym": "freshper.envs.tasks.gym:ReasoningGym",
    "data": "freshper.envs.tasks.data:DataTask",
}


def default_environment(setting: Mapping[str, Any]) -> str | None:
    """The class of a setting that names none."""
    blocks = [setting, *_values(setting.get("scales"))]
    blocks += [block.get("rules") for block in blocks if isinstance(block, Mapping)]
    keys = {str(key).partition(".")[0] for block in blocks if isinstance(block, Mapping) for key in block}
    return next((path for key, path in _BY_KEY.items() if key in keys), None)


def _values(block: object) -> list[Any]:
    return list(block.values()) if isinstance(block, Mapping) else []
