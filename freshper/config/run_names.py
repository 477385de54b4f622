"""Where a run lies in its study's folder: SETTING/ARM/seedN."""

import hashlib
import re
from pathlib import Path

from freshper.config.spec import RunSpec
from freshper.plugins import METHODS
from freshper.swept import short_key, splits_a_setting, value_text

_LONGEST_NAME = 120
_LONGEST_VALUE = 24


def run_path(spec: RunSpec) -> Path:
    """The runs under one SETTING share their start weights and data."""
    setting, arm = (
        [spec.env],
        [method_name(spec.method)] + ([] if spec.tau is None else [f"tau{spec.tau:.12g}"]),
    )
    for key, value in sorted(spec.swept.items()):
        word = f"{short_key(key)}_{_value_name(value_text(value))}"
        (setting if splits_a_setting(key) else arm).append(word)
    return Path(_joined(setting), _joined(arm), f"seed{spec.seed}")


def method_name(method: str) -> str:
    return method if method in METHODS.built_in else _value_name(method)


def _value_name(text: str) -> str:
    """Safe in any shell and file system, even one that ignores case."""
    if len(text) <= _LONGEST_VALUE and re.fullmatch(r"-?[a-z0-9]+(\.[a-z0-9]+)*([-+]\d+)?", text):
        return text
    return f"{'.'.join(re.findall('[a-z0-9]+', text.lower()))[-_LONGEST_VALUE:].strip('.')}+{_digest(text)}"


def _joined(words: list[str]) -> str:
    name = "-".join(words)
    return name if len(name) <= _LONGEST_NAME else f"{name[:_LONGEST_NAME]}+{_digest(name)}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]
