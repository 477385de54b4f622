"""Shares one machine's NVIDIA GPUs among jobs, where no scheduler does."""

import fcntl
import logging
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from freshper.errors import UserError

log = logging.getLogger(__name__)


def visible() -> dict[str, str]:
    """Return the UUID of each GPU that CUDA would show, by its name in CUDA_VISIBLE_DEVICES."""
    installed = _query("index", "uuid")
    if not installed or "CUDA_VISIBLE_DEVICES" not in os.environ:
        return installed
    found = {}
    for name in map(str.strip, os.environ["CUDA_VISIBLE_DEVICES"].split(",")):
        matches = [uuid for uuid in installed.values() if name and uuid.startswith(name)]
        if name in installed:
            found[name] = installed[name]
        elif name.startswith("MIG-"):
            found[name] = name
        elif matches:
            found[name] = matches[0]
        else:
            break  # CUDA too stops at the first name that it does not know
    return found


def gigabytes() -> float | None:
    """Return the memory of the largest visible GPU, or None if nvidia-smi does not tell it."""
    megabytes = _query("uuid", "memory.total")
    sizes = [megabytes.get(uuid, "") for uuid in visible().values()]
    return max((int(size) / 1024 for size in sizes if size.isdecimal()), default=None)


def _query(key: str, value: str) -> dict[str, str]:
    """Return one of nvidia-smi's fields for each of the machine's GPUs, by another."""
    if not shutil.which("nvidia-smi"):
        return {}
    query = ["nvidia-smi", f"--query-gpu={key},{value}", "--format=csv,noheader,nounits"]
    answer = subprocess.run(query, capture_output=True, text=True)
    if answer.returncode:  # as on a login node that has the tool but no GPU
        return {}
    return dict(line.split(", ") for line in answer.stdout.splitlines() if ", " in line and "GPU-" in line)


def claim(count: int) -> list[str]:
    """Wait for free GPUs and return their names. This process holds them across exec, until it ends."""
    if count == 0:
        return []
    gpus = visible()
    if len(gpus) < count:
        raise UserError(f"this job needs {count} GPUs, but sees {len(gpus)}. Start Snakemake again.")
    locks = Path(tempfile.gettempdir()) / f"freshper-gpus-{os.getuid()}"
    locks.mkdir(mode=0o700, exist_ok=True)
    held: list[str] = []
    has_logged = False
    with (locks / "turn").open("w") as turn:
        # One job gathers at a time, so two cannot each hold half of what they need.
        fcntl.flock(turn, fcntl.LOCK_EX)
        while True:
            for name, uuid in gpus.items():
                if name not in held and _try_lock(locks / uuid.replace("/", "_")):
                    held.append(name)
                if len(held) == count:
                    return held
            if not has_logged:
                log.info("Waiting for %d of the GPUs %s.", count - len(held), ",".join(gpus))
                has_logged = True
            time.sleep(0.2)


def _try_lock(path: Path) -> bool:
    descriptor = os.open(path, os.O_CREAT | os.O_RDWR, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return False
    os.set_inheritable(descriptor, True)
    return True
