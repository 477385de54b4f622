"""Swept keys and values, as a study and its report both see them. A key is a dotted path into a spec."""

import json
from collections.abc import Mapping
from typing import Any

# These decide the problem, the start weights, or how a run is evaluated and shown.
_SETTING_KEYS = {
    *("environment", "rules", "model", "image_side", "warm_start", "context", "reply_tokens"),
    *("iterations", "eval_every", "eval_episodes", "eval_split", "final_eval", "label"),
    *("chat_template_kwargs", "stop_strings", "eval_samples", "pass_at", "eval_temperature", "test_sets"),
    *("keep_best", "chat_template", "chat_template_date"),
}


def splits_a_setting(key: str) -> bool:
    """Runs that differ in such a key cannot be compared. Any other key only makes another arm."""
    return key.partition(".")[0] in _SETTING_KEYS


def short_key(key: str) -> str:
    return key.removeprefix("rules.")


def value_at(spec: Mapping[str, Any], key: str) -> Any:
    """None inside a block that the run lacks, such as its warm start."""
    value: Any = spec
    for name in key.split("."):
        value = value.get(name) if isinstance(value, Mapping) else None
    return value


def value_text(value: object) -> str:
    """Text as it is, and anything else as JSON."""
    return (
        value if value and isinstance(value, str) else json.dumps(value, ensure_ascii=False, sort_keys=True)
    )
