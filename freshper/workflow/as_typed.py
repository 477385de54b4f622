"""Job keys as the user typed them. Snakemake reads 24:00:00 as 86400, and the account 012345 as 5349."""
# mypy: disable-error-code="import-untyped"

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from freshper.config import yaml_files
from freshper.workflow.jobs import JobKeys


class _TextLoader(yaml.CSafeLoader):
    """Leaves every value but null as text."""


for _tag in ("int", "float", "bool", "timestamp"):
    _TextLoader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)


def job_keys(path: Path) -> dict[str, Any]:
    """The `cluster` block of a config file, and any job keys beside it."""
    if "__use_yte__" in yaml_files.read_mapping(path):  # a template, which only Snakemake can fill in
        return {}
    return of_jobs(yaml.load(path.read_bytes(), _TextLoader))


def restored(files: Iterable[Path], parsed: Mapping[str, Any], words: Iterable[str]) -> dict[str, Any]:
    """The job keys of these files, under those of a command line whose KEY=VALUE `words` gave `parsed`."""
    from snakemake.utils import update_config  # slow to import, and a plan alone needs none of it

    keys: dict[str, Any] = {}
    for layer in (*map(job_keys, files), of_jobs(parsed)):
        update_config(keys, layer)
    for key, _, text in (word.partition("=") for word in words):
        if key in JobKeys.model_fields and isinstance(parsed.get(key), int | float):
            keys[key] = text
    return keys


def of_jobs(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key == "cluster" or key in JobKeys.model_fields}
