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
    """Each GPU's UUID, by its name in CUDA_VISIBLE_DEVICES."""
    installed = _installed()
    if "CUDA_VISIBLE_DEVICES" not in os.environ:
        return installed
    found = {}
    for name in map(str.strip, os.environ["CUDA_VISIBLE_DEVICES"].split(",")):
        known = [name] if name.startswith("MIG-") and installed else installed.values()
        uuid = installed.get(name) or next((uuid for uuid in known if name and uuid.startswith(name)), None)
        if uuid is None:  # CUDA too stops at the first name that it does not know
            break
        found[name] = uuid
    return found


def _installed() -> dict[str, str]:
    if not shutil.which("nvidia-smi"):
        return {}
    query = ["nvidia-smi", "--query-gpu=index,uuid", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True)
    if answer.returncode:  # as on a login node that has the tool but no GPU
        return {}
    return dict(line.split(", ") for line in answer.stdout.splitlines() if ", GPU-" in line)


def claim(count: int) -> list[str]:
    """Wait for free GPUs. They stay this process's across exec, and until it ends, however it ends."""
    gpus = visible()
    if len(gpus) < count:
        raise UserError(f"this job needs {count} GPUs, but sees {len(gpus)}. Start Snakemake again.")
    locks = Path(tempfile.gettempdir()) / f"freshper-gpus-{os.getuid()}"
    locks.mkdir(mode=0o700, exist_ok=True)
    # One job gathers at a time, so two cannot each hold half of what they need.
    with (locks / "turn").open("w") as turn:
        if count:
            fcntl.flock(turn, fcntl.LOCK_EX)
        held: list[str] = []
        told = False
        while True:
            for name, uuid in gpus.items():
                if len(held) < count and name not in held and _lock(locks / uuid.replace("/", "_")):
                    held.append(name)
            if len(held) == count:
                return held
            if not told:
                log.info("Waiting for %d of the GPUs %s.", count - len(held), ",".join(gpus))
                told = True
            time.sleep(0.2)


def _lock(path: Path) -> bool:
    descriptor = os.open(path, os.O_CREAT | os.O_RDWR, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return False
    os.set_inheritable(descriptor, True)
    return True
