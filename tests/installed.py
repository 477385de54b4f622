"""The package as a user installs it, away from this checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig

from support import ROOT


def run(*words, cwd=None):
    """All that a program printed, when nothing but its own environment leads it to the package."""
    env = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    return subprocess.check_output([*map(str, words)], text=True, stderr=subprocess.STDOUT, cwd=cwd, env=env)


def copy_source(target, *pathspecs):
    for name in run("git", "ls-files", *pathspecs, cwd=ROOT).splitlines():
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, target / name, follow_symlinks=False)
    return target


def build_wheel(source):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", source.parent, source)
    [wheel] = source.parent.glob("*.whl")
    return wheel


def install(wanted, venv):
    """The new environment borrows our dependencies, in a way that does not bring the checkout with them."""
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    run(sys.executable, "-m", "pip", "--python", venv / "bin/python", "install", "--no-deps", wanted)
    [site] = venv.glob("lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return venv
