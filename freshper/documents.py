"""Parses the JSON and YAML that a run stored, and names the place of any damage."""

import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import yaml

from freshper.errors import UserError

RETRAIN = "Restore the file, or delete the run's folder and train it again."


def json_rows(lines: Iterable[bytes], path: Path, cure: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """The place and values of each line that is not blank."""
    for number, line in enumerate(lines, start=1):
        if line.strip():
            place = f"{path}, line {number}"
            yield place, parse_mapping(line, json.loads, place, cure)


def parse_mapping(text: bytes, load: Callable[[bytes], object], place: str, cure: str) -> dict[str, Any]:
    try:
        values = load(text)
    except (ValueError, yaml.YAMLError) as error:
        raise UserError(f"{place} is damaged: {' '.join(str(error).split())}. {cure}") from None
    if not isinstance(values, dict):
        raise UserError(f"{place} should hold keys and values. {cure}")
    return values
