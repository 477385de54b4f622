"""Where a study's jobs run, and what Snakemake's own options say about their resources."""
# mypy: disable-error-code="import-untyped"

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from freshper.config import project

_PROFILE = Path("workflow/profiles/slurm")


def profile() -> Path:
    return _PROFILE if _PROFILE.is_dir() else project.SHIPPED / _PROFILE


@dataclass(frozen=True)
class Site:
    submits: bool = False
    """The jobs go to a scheduler. Otherwise they share this machine's `gpus` and `cores`."""
    gpus: int = 0
    cores: int = 1
    default_resources: Any = None
    set_resources: Mapping[str, Any] = field(default_factory=dict)

    def defaults(self, rule: str, folder: Path) -> dict[str, Any]:
        return _evaluated(self.default_resources, rule, folder)

    def overrides(self, rule: str, folder: Path) -> dict[str, Any]:
        return _evaluated(self.set_resources.get(rule), rule, folder)


def _evaluated(resources: Any, rule: str, folder: Path) -> dict[str, Any]:
    """Snakemake keeps each as a Python expression. These are their values for a job's first attempt."""
    if not resources:
        return {}
    from snakemake.iocontainers import InputFiles

    job = {"input": InputFiles(), "attempt": 1, "threads": 1, "rulename": rule, "async_run": asyncio.run}
    wildcards = SimpleNamespace(folder=str(folder))
    return {
        name: resource.evaluate(wildcards, **job).value
        for name, resource in resources.items()
        if name not in ("tmpdir", "disk_mb")  # always there, and of no use to sbatch
    }
