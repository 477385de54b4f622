"""Several GPUs and no SLURM. The GPUs are pretend ones, which a stand-in for nvidia-smi lists."""

import json
import os
import subprocess
import sys
from itertools import combinations

import pytest
from support import SHORT, command

from freshper.cli.init import lay_out
from freshper.config import yaml_files
from freshper.workflow import gpus
from freshper.workflow.plan import Plan
from freshper.workflow.sizing import Site

# Stands in for the trainer, which `python -m freshper` finds first in the project's folder. It holds its GPUs
# until another job has some too, which never happens if the jobs run one after the other.
TRAINER = """
import json, os, runpy, sys, time
from pathlib import Path

if sys.argv[1] in ("train", "warm-start"):
    folder, began = Path(sys.argv[2]).parent, time.monotonic()
    if sys.argv[1] == "train":
        (folder / "began").touch()
        while len([*Path("results").rglob("began")]) < 2:
            time.sleep(0.05)
    held = {"gpus": os.environ["CUDA_VISIBLE_DEVICES"], "from": began, "to": time.monotonic()}
    (folder / ("result.json" if sys.argv[1] == "train" else "warm_start.json")).write_text(json.dumps(held))
elif sys.argv[1] == "launch":
    __import__("freshper.cli").cli.main()
"""


@pytest.fixture(autouse=True)
def four_gpus(tmp_path, monkeypatch):
    tool = tmp_path / "bin/nvidia-smi"
    tool.parent.mkdir()
    tool.write_text('#!/bin/sh\nfor n in 0 1 2 3; do echo "$n, GPU-${n}abc"; done\n')
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tool.parent), prepend=os.pathsep)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("chosen", "names"),
    [("3, 1", ["3", "1"]), ("GPU-2a", ["GPU-2a"]), ("0,7,1", ["0"]), ("", []), ("-1", [])],
)
def test_only_the_gpus_that_cuda_would_show_are_used(monkeypatch, chosen, names):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", chosen)
    assert list(gpus.visible()) == names


def test_jobs_are_sized_by_model_and_capped_to_the_machine():
    plan = Plan({"study": "paper", "envs": "gsm8k,aime", "methods": "per"}, Site(gpus=4, cores=32))
    sizes = {spec.env: plan.jobs[folder] for folder, spec in plan.runs.items()}
    assert {env: (job.gpus, job.cpus) for env, job in sizes.items()} == {"gsm8k": (1, 8), "aime": (4, 32)}


def test_the_mini_scale_takes_no_notice_of_gpus():
    assert Plan({"envs": "gsm8k"}, Site(gpus=4, cores=32)).jobs == Plan({"envs": "gsm8k"}).jobs


def test_a_job_waits_for_held_gpus_until_their_holder_is_killed():
    script = (
        "import logging, os, sys; from freshper.workflow.gpus import claim\n"
        "logging.basicConfig(level='INFO', stream=sys.stdout, format='%(message)s')\n"
        "print(*claim(int(sys.argv[1])), flush=True); os.execvp('cat', ['cat'])"
    )

    def job(count):
        pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
        return subprocess.Popen([sys.executable, "-c", script, str(count)], text=True, **pipes)

    with job(3) as first:
        assert first.stdout.readline() == "0 1 2\n"
        with job(2) as second:
            assert second.stdout.readline().startswith("Waiting for 1 of")
            first.kill()
            assert len(set(second.stdout.readline().split())) == 2


@pytest.mark.slow
def test_snakemake_runs_jobs_side_by_side_on_gpus_of_their_own(tmp_path, monkeypatch):
    import freshper

    lay_out(tmp_path)
    (tmp_path / "freshper").mkdir()
    (tmp_path / "freshper/__init__.py").write_text(f"__path__ += {freshper.__path__}")
    (tmp_path / "freshper/__main__.py").write_text(TRAINER)
    study = SHORT | {"envs": "frozenlake", "methods": "per", "seeds": 4, "jobs": {"all": {"gpus": 1}}}
    (tmp_path / "mine.yaml").write_text(yaml_files.dump(study))
    monkeypatch.delenv("FRESHPER_SETUPS")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,1")
    command("snakemake", "--cores", 4, "--until", "train", "--config", "study=mine.yaml", cwd=tmp_path)
    [warm_start] = (json.loads(path.read_text()) for path in tmp_path.rglob("warm_start.json"))
    runs = [json.loads(path.read_text()) for path in tmp_path.rglob("result.json")]
    assert warm_start["gpus"] in ("1", "3") and len(runs) == 4
    assert {run["gpus"] for run in runs} == {"1", "3"}
    for one, other in combinations(runs, 2):
        assert one["gpus"] != other["gpus"] or one["to"] < other["from"] or other["to"] < one["from"]
