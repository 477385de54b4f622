"""What one training job asks of a cluster."""

import json
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, NonNegativeInt, PositiveFloat, PositiveInt

from freshper.config.schema import Config
from freshper.files import write_text
from freshper.runs.folder import RunFolder
from freshper.workflow import units


class Job(Config):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    account: str | None = None
    partition: str | None = None
    nodes: PositiveInt = 1
    gpus: NonNegativeInt = 0  # on each node, as are the next two
    cpus: PositiveInt = 1
    memory_gb: Annotated[PositiveFloat, BeforeValidator(units.gigabytes)] = 4
    hours: Annotated[PositiveFloat, BeforeValidator(units.hours), AfterValidator(units.plausible_hours)] = 4
    notice_seconds: Annotated[PositiveInt, BeforeValidator(units.seconds)] = 600
    """How long before the time limit the job is told to save."""

    @property
    def ranks_per_node(self) -> int:
        return max(1, self.gpus)

    def resources(self) -> dict[str, Any]:
        """In the words of Snakemake's SLURM plugin. None leaves a resource out."""
        several = self.nodes > 1
        minutes = max(1, round(self.hours * 60))
        return {
            "slurm_account": self.account,
            "slurm_partition": self.partition,
            "runtime": minutes,
            "mem_mb": round(self.memory_gb * 1000),
            "cpus_per_task": self.cpus,
            "nodes": self.nodes,
            "tasks": self.nodes if several else None,
            "tasks_per_gpu": 0,  # one task a node; torchrun starts the ranks
            "mpi": "srun" if several else None,  # keeps the plugin from wrapping our srun in its own
            "gpu": self.gpus if self.gpus and not several else None,
            "gres": f"gpu:{self.gpus}" if self.gpus and several else None,
            "slurm_extra": f"--signal=TERM@{min(self.notice_seconds, minutes * 15)}",
        }

    def sbatch_options(self) -> list[str]:
        """The same request in sbatch's own words."""
        wanted = self.resources()
        options = {
            "account": self.account,
            "partition": self.partition,
            "nodes": self.nodes,
            "ntasks": self.nodes,
            "cpus-per-task": self.cpus,
            "gres": f"gpu:{self.gpus}" if self.gpus else None,
            "mem": wanted["mem_mb"],
            "time": wanted["runtime"],
        }
        return [f"--{name}={value}" for name, value in options.items() if value is not None]

    def freeze(self, folder: Path) -> None:
        write_text(RunFolder(folder).job_file, self.model_dump_json(indent=1))

    @classmethod
    def frozen(cls, folder: Path) -> Self:
        return cls(**json.loads(RunFolder(folder).job_file.read_text()))


class Cluster(Config):
    """The `cluster` block of the SLURM profile: values for every job, and values by model."""

    every_job: dict[str, Any] = {}
    by_model: dict[str, dict[str, Any]] = {}
