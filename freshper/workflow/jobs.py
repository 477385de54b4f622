"""What one job asks of a cluster: the keys that users set, and the request that SLURM gets."""

import json
import math
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, NonNegativeInt, PositiveFloat, PositiveInt

from freshper.engines.memory import Gpus
from freshper.io import write_text
from freshper.runs.folder import RunFolder
from freshper.schema import Config

MERGED_RESOURCES = ("slurm_extra", "gres", "gpu", "gpu_model")
"""The resources in which a job combines its own request with Snakemake's `set-resources`."""

_NUMBER = r"(\d+\.?\d*)\s*"
_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_GIGABYTES = {"m": 1e-3, "g": 1, "t": 1e3}
_MAX_HOURS = 3599  # YAML 1.1 turns 1:00:00 into 3600


def _duration(value: Any) -> float | None:
    """Return the seconds of a time such as 90m, 24:00:00 or 1-12:00, or None for anything else."""
    if not isinstance(value, str):
        return None
    text = value.strip().lower()
    with_unit = re.fullmatch(_NUMBER + f"({'|'.join(_SECONDS)})", text)
    if with_unit:
        return float(with_unit[1]) * _SECONDS[with_unit[2]]
    clock = re.fullmatch(r"(?:(\d+)-|(?=\d+:\d+:))(\d+)(?::([0-5]?\d))?(?::([0-5]?\d))?", text)
    if clock:
        days, hours, minutes, seconds = map(int, clock.groups(default="0"))
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    if re.fullmatch(r"\d+:\d+", text):
        raise ValueError(f"'{text}' could be hours or minutes. Write {text}:00 or 0:{text}.")
    if ":" in text:
        raise ValueError(f"'{text}' is not a time. Write it as 24:00:00, 1-12:00:00 or 90m.")
    return None


def _to_hours(value: Any) -> Any:
    seconds = _duration(value)
    return value if seconds is None else seconds / 3600


def _to_seconds(value: Any) -> Any:
    seconds = _duration(value)
    return value if seconds is None else round(seconds)


def _to_gigabytes(value: Any) -> Any:
    size = re.fullmatch(_NUMBER + "([mgt])(?:i?b)?", str(value).strip().lower())
    return float(size[1]) * _GIGABYTES[size[2]] if size else value


def _check_hours(hours: float) -> float:
    if hours > _MAX_HOURS:
        raise ValueError(
            f"{hours:g} hours are over the limit of {_MAX_HOURS}. If you wrote a time such as 24:00:00, "
            "Snakemake has turned it into seconds: put it in quotes."
        )
    return hours


class JobKeys(Config):
    """The keys that size a job, in cluster.yaml, in a study's `jobs` block or after `--config`."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    account: str | None = None
    """The SLURM account, or `null` for your default. In a study file, quote one that is all digits."""
    partition: str | None = None
    """The SLURM partition, or `null` for the default. In a study file, quote one that is all digits."""
    nodes: PositiveInt = 1
    """The number of nodes. With more than one, the job runs `srun` and `torchrun` across them."""
    gpus: NonNegativeInt = 0
    """The GPUs on each node. There is one rank for each GPU, or one for each node with `gpus: 0`, and any
    samplers take some of these ranks."""
    gpu_memory_gb: Annotated[PositiveFloat, BeforeValidator(_to_gigabytes)] | None = None
    """The memory of each GPU, such as `80`. A run that cannot fit is then refused before it is queued. It is
    not sent to SLURM, and on one machine it defaults to what `nvidia-smi` says."""
    cpus: PositiveInt = 1
    """The CPU cores on each node."""
    memory_gb: Annotated[PositiveFloat, BeforeValidator(_to_gigabytes)] = 4
    """The memory on each node, in GB. `64`, `64G` and `64000M` all send `--mem 64000`."""
    hours: Annotated[PositiveFloat, BeforeValidator(_to_hours), AfterValidator(_check_hours)] = 4
    """The time limit of one attempt, as in `36`, `36:00:00`, `1-12:00:00` or `90m`. A run that needs longer
    saves, and resumes in a new job."""
    notice_seconds: Annotated[PositiveInt, BeforeValidator(_to_seconds)] = 600
    """How many seconds before its time limit the job gets SIGTERM, up to a quarter of the limit. They must
    cover one iteration and one save."""
    gres: str | None = None
    """SLURM's generic resource: `gpu:a100` names the type of the `gpus`, and `gpu:a100:2` replaces their
    count too. Any other resource is requested beside the GPUs."""
    slurm_extra: str | None = None
    """More options for `sbatch`, such as `--mail-type=FAIL`. They follow the `--signal` of the notice."""
    container: str | None = None
    """The path of an Apptainer image or sandbox folder, in which each warm start and run executes."""

    @property
    def gpus_in_gres(self) -> int | None:
        """The count in a `gres` such as gpu:a100:2, or None if it names no count of GPUs."""
        count = re.fullmatch(r"gpu(?::[\w.]+)?:(\d+)", self.gres or "")
        return int(count[1]) if count else None


class Job(JobKeys):
    """A sized job. The plan writes it to job.json, from which `freshper launch` reads it."""

    command: Literal["train", "warm-start"] = "train"
    """The freshper command that the job runs."""
    shares_machine: bool = False
    """Whether the job must claim its own GPUs, because no scheduler hands them out."""
    samplers: NonNegativeInt = 0
    """How many of the job's ranks only generate. They are the last, and at least one is left to train."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls(**json.loads(RunFolder(folder).job_file.read_text()))

    def write(self, folder: Path) -> None:
        write_text(RunFolder(folder).job_file, self.model_dump_json(indent=1))

    @property
    def ranks_per_node(self) -> int:
        return max(self.gpus, math.ceil((self.samplers + 1) / self.nodes))

    @property
    def launched_per_node(self) -> int:
        """How many processes the launcher starts on each node."""
        if self.nodes == 1 and self.ranks_per_node == self.samplers + 1:
            return 1  # a lone learner needs no torchrun, and starts its samplers itself
        return self.ranks_per_node

    @property
    def cards(self) -> Gpus | None:
        """The job's GPUs as the memory estimate takes them, or None if it has none of a known size."""
        if not (self.gpus and self.gpu_memory_gb):
            return None
        count = self.nodes * self.gpus
        return Gpus(self.gpu_memory_gb, max(1, count - self.samplers), count > self.samplers)

    def resources(self) -> dict[str, Any]:
        """Return the request in the terms of Snakemake's SLURM plugin. None leaves a resource out."""
        minutes = max(1, round(self.hours * 60))
        notice = min(self.notice_seconds, minutes * 60 // 4)
        options = [f"--signal=TERM@{notice}"]

        # The GPUs are requested in exactly one way.
        gpu, gres = None, self.gres
        if self.gpus_in_gres is not None:
            pass  # gres says it all
        elif self.gres and self.gres.split(":")[0] == "gpu":
            gres = f"{self.gres}:{self.gpus}" if self.gpus else None
        elif self.nodes == 1 or not self.gpus:
            gpu = self.gpus or None
        elif self.gres:  # the plugin takes only one gres, and its `gpu` counts across the nodes
            options.append(f"--gpus-per-node={self.gpus}")
        else:
            gres = f"gpu:{self.gpus}"

        if self.slurm_extra:
            options.append(self.slurm_extra)
        return {
            "slurm_account": self.account,
            "slurm_partition": self.partition,
            "runtime": minutes,
            "mem_mb": round(self.memory_gb * 1000),
            "cpus_per_task": self.cpus,
            "nodes": self.nodes,
            "tasks": self.nodes if self.nodes > 1 else None,
            "tasks_per_gpu": 0,  # one task a node; torchrun starts the ranks
            "mpi": "srun" if self.nodes > 1 else None,  # keeps the plugin from wrapping our srun in its own
            "gpu": gpu,
            "gpu_model": None,  # gres carries it
            "gres": gres,
            "slurm_extra": " ".join(options),
        }


class Cluster(Config):
    """The `cluster` block of the SLURM profile."""

    every_job: dict[str, Any] = {}
    """The job keys of every job."""
    by_model: dict[str, dict[str, Any]] = {}
    """Job keys under a model's name, which replace those of `every_job` for that model's jobs."""
