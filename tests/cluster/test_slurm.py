"""The profile on a real SLURM, such as the one that .ci/slurm-sandbox starts."""

import json
import subprocess
import time
from contextlib import contextmanager

import pytest
from support import BIN, assert_same_run, assignments, command, metrics

pytestmark = pytest.mark.slurm
RUN = "runs/frozenlake/freshper-tau10/seed0"
STUDY = {"study": "quick", "envs": "frozenlake", "methods": "freshper", "tau": 10, "batch_size": 8}


@pytest.fixture
def project(tmp_path):
    command("freshper", "init", tmp_path / "my project")
    return tmp_path / "my project"


def slurm(*words):
    return subprocess.check_output(words, text=True).strip()


def wait_for(condition, sweep):
    while not condition():
        assert sweep.poll() is None, "Snakemake ended early"
        time.sleep(0.05)


@contextmanager
def sweeping(project, keys):
    with (project / "sweep.log").open("w") as log:
        words = ["snakemake", "--profile", "slurm", "--config", *assignments(keys)]
        sweep = subprocess.Popen(
            ["timeout", "600", BIN / words[0], *words[1:]], cwd=project, stdout=log, stderr=log
        )
    try:
        yield sweep
        assert sweep.wait() == 0
    finally:
        sweep.terminate()
        print(*(log.read_text() for log in [project / "sweep.log", *project.rglob("train.log")]))


def iterations_done(folder):
    file = folder / "metrics.jsonl"
    return file.read_text().count("\n") - 1 if file.exists() else -1


def starts(folder):
    return json.loads((folder / "provenance.json").read_text())["starts"]


def test_a_requeued_and_then_timed_out_run_equals_an_undisturbed_one(project, monkeypatch):
    monkeypatch.delenv("FRESHPER_SETUPS")  # so the warm start is a SLURM job too
    keys = STUDY | {"iterations": 100, "eval_every": 50, "eval_episodes": 16, "checkpoint_every": 1000}
    folder = project / "results/quick" / RUN
    with sweeping(project, keys) as sweep:
        wait_for(lambda: iterations_done(folder) >= 3, sweep)
        job = slurm("squeue", "--noheader", "--format=%i")
        assert "running" in command("freshper", "status", cwd=project)
        slurm("scontrol", "requeue", job)
        wait_for(lambda: slurm("squeue", "--noheader", "--format=%T", "--jobs", job) == "PENDING", sweep)
        slurm("scontrol", "update", f"jobid={job}", "StartTime=now")  # skips SLURM's two-minute pause
        reached = iterations_done(folder)
        wait_for(lambda: iterations_done(folder) >= reached + 3, sweep)
        slurm("scancel", "--signal=TERM", job)  # the notice that SLURM gives before a time limit
    first, second, third = (start["iteration"] for start in starts(folder))
    assert 0 == first < second < third < 100  # saved on SIGTERM: no periodic checkpoint was due
    command("freshper", "train", folder / "spec.yaml", "--out", "undisturbed", cwd=project)
    assert_same_run(folder, project / "undisturbed")
    assert (project / "paper_figures/quick/text.png").exists()


@pytest.mark.engines
def test_deepspeed_trains_across_two_nodes_and_resumes(project, text_model):
    keys = STUDY | {"model": text_model, "learner": "deepspeed", "zero_stage": 3, "eval_episodes": 8}
    keys |= {"iterations": 12, "eval_every": 12, "nodes": 2, "gpus": 1, "cpus": 1, "partition": "gpu"}
    folder = project / "results/quick" / RUN
    with sweeping(project, keys) as sweep:
        wait_for(lambda: iterations_done(folder) >= 1, sweep)
        job, nodes = slurm("squeue", "--noheader", "--format=%i %N").split()
        assert nodes == "n[1-2]"
        slurm("scancel", "--signal=TERM", job)
    assert [start["hardware"]["ranks"] for start in starts(folder)] == [2, 2]
    assert starts(folder)[1]["iteration"] >= 1
    assert [row["iteration"] for row in metrics(folder)] == list(range(13))
    assert max(row["logprob_gap"] for row in metrics(folder)) < 1e-3


def test_the_doctor_asks_slurm_whether_it_would_take_the_jobs(project):
    assert "would accept" in command("freshper", "doctor", "envs=frozenlake", cwd=project)
    refused = command("freshper", "doctor", "envs=frozenlake", "partition=nowhere", cwd=project, ok=False)
    assert "FAIL  SLURM" in refused and "--partition=nowhere" in refused


def test_the_profile_defaults_to_the_paper_study_with_its_job_sizes(project):
    plan = command(
        "snakemake", "--profile", "slurm", "-n", "--config", "envs=aime", "account=lab", cwd=project
    )
    assert "results/paper/runs/aime/freshper-tau1000/seed2" in plan
    assert "gpu=8" in plan and "slurm_account=lab" in plan
