"""What one job asks of a cluster."""

import json
import math
import re
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, NonNegativeInt, PositiveFloat, PositiveInt

from freshper.io import write_text
from freshper.runs.folder import RunFolder
from freshper.schema import Config
from freshper.workflow import units


class JobKeys(Config):
    """What a user may say about a job."""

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
    gres: str | None = None
    slurm_extra: str | None = None
    container: str | None = None

    @property
    def gpus_in_gres(self) -> int | None:
        count = re.fullmatch(r"gpu(?::[\w.]+)?:(\d+)", self.gres or "")
        return int(count[1]) if count else None


class Job(JobKeys):
    MERGED: ClassVar = ("slurm_extra", "gres", "gpu", "gpu_model")
    """The resources that already hold what `set-resources` says about them."""

    command: Literal["train", "warm-start"] = "train"
    shares_machine: bool = False
    """No scheduler hands it GPUs, so it must claim its own."""
    samplers: NonNegativeInt = 0
    """How many of its ranks only generate. They are the last, and at least one is left to train."""

    @property
    def ranks_per_node(self) -> int:
        return max(self.gpus, math.ceil((self.samplers + 1) / self.nodes))

    @property
    def launched_per_node(self) -> int:
        """A lone learner on one machine needs no torchrun, and starts its samplers itself."""
        return 1 if self.nodes == 1 and self.ranks_per_node == self.samplers + 1 else self.ranks_per_node

    def resources(self) -> dict[str, Any]:
        """In the words of Snakemake's SLURM plugin. None leaves a resource out."""
        several = self.nodes > 1
        minutes = max(1, round(self.hours * 60))
        gpu, gres, per_node = self._gpu_request()
        options = (f"--signal=TERM@{min(self.notice_seconds, minutes * 15)}", per_node, self.slurm_extra)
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
            "gpu": gpu,
            "gpu_model": None,  # gres carries it
            "gres": gres,
            "slurm_extra": " ".join(filter(None, options)),
        }

    def _gpu_request(self) -> tuple[int | None, str | None, str | None]:
        """`gpu`, `gres` and an option of sbatch, only one of which asks for GPUs."""
        if self.gpus_in_gres is not None:
            return None, self.gres, None
        if self.gres and self.gres.split(":")[0] == "gpu":
            return None, f"{self.gres}:{self.gpus}" if self.gpus else None, None
        if self.nodes == 1 or not self.gpus:
            return self.gpus or None, self.gres, None
        if self.gres:  # the plugin takes one gres, and its `gpu` counts across the nodes
            return None, self.gres, f"--gpus-per-node={self.gpus}"
        return None, f"gpu:{self.gpus}", None

    def freeze(self, folder: Path) -> None:
        write_text(RunFolder(folder).job_file, self.model_dump_json(indent=1))

    @classmethod
    def frozen(cls, folder: Path) -> Self:
        return cls(**json.loads(RunFolder(folder).job_file.read_text()))


class Cluster(Config):
    """The `cluster` block of the SLURM profile: values for every job, and values by model."""

    every_job: dict[str, Any] = {}
    by_model: dict[str, dict[str, Any]] = {}

    def keys_for(self, model: str) -> dict[str, Any]:
        return self.every_job | self.by_model.get(model, {})
