"""The doctor's checks of the software that a job will use. Each returns what it found, or raises a UserError.

In a user's image, the doctor runs `python -m freshper.preflight.software CHECK` with the spec as its input.
"""

import os
import shutil
import sys
from importlib import metadata
from pathlib import Path

from freshper.config.spec import RunSpec
from freshper.engines.requirements import INSTALL, check_engines, require_gpu
from freshper.errors import UserError
from freshper.runs.migrations import read_spec


def engines(spec: RunSpec) -> str:
    check_engines(spec)
    packages = sorted({"torch", "transformers", spec.learner, spec.sampler})
    return ", ".join(f"{name} {metadata.version(name)}" for name in packages)


def compilers(spec: RunSpec) -> str:
    """Find the compilers that Triton and torch.compile need at vLLM's first start on a GPU."""
    found = []
    for variable, usual_names in (("CC", ["gcc", "clang"]), ("CXX", ["g++"])):
        names = [os.environ[variable]] if os.environ.get(variable) else usual_names
        paths = [path for path in map(shutil.which, names) if path]
        if not paths:
            raise UserError(
                f"{spec.sampler} compiles code on a GPU, but {' or '.join(names)} was not found. "
                f"Install conda-forge's c-compiler and cxx-compiler, load a module, or set {variable}."
            )
        found.append(paths[0])
    return ", ".join(found)


def gpu(_: RunSpec) -> str:
    import torch

    require_gpu()
    return f"{torch.cuda.device_count()} × {torch.cuda.get_device_name(0)}"


def gpu_build(_: RunSpec) -> str:
    """Check that torch is built for CUDA, which is all that a machine without a GPU can tell."""
    import torch

    if torch.version.cuda is None:
        raise UserError(
            f"this torch is a CPU build and cannot use the cluster's GPUs. {INSTALL.format('gpu')}"
        )
    return f"torch needs a driver for CUDA {torch.version.cuda.split('.')[0]}"


if __name__ == "__main__":
    checks = {check.__name__: check for check in (engines, compilers, gpu, gpu_build)}
    try:
        print(checks[sys.argv[1]](read_spec(Path("/dev/stdin"))))
    except UserError as error:
        sys.exit(str(error))
