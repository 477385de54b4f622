"""The profile on a real SLURM, such as the one that .ci/slurm-sandbox starts."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest
from support import BIN, ROOT, assert_same_run, assignments, command, metrics, train, wait_for

from freshper.runs.migrations import read_spec

pytestmark = pytest.mark.slurm
RUN = "runs/frozenlake/freshper-tau10/seed0"
STUDY = {"study": "quick", "envs": "frozenlake", "methods": "freshper", "tau": 10, "batch_size": 8}


@pytest.fixture
def image(tmp_path, monkeypatch):
    """An Apptainer sandbox that borrows this machine's programs, and has a Python that leaves a trace."""
    if not shutil.which("apptainer"):
        pytest.skip("needs Apptainer")
    root = tmp_path / "my image"
    for name in ("usr", "etc", "tmp", "proc", "sys", "dev", "root", "var/tmp", "opt/bin"):
        (root / name).mkdir(parents=True)
    for name in ("bin", "lib", "lib64", "sbin"):
        (root / name).symlink_to(f"usr/{name}")
    for name in ("passwd", "group", "hosts"):
        shutil.copy(f"/etc/{name}", root / "etc")
    python = root / "opt/bin/python3"
    python.write_text(f'#!/bin/sh\necho "$SLURM_NODEID $*" >>inside.log\nexec {sys.executable} "$@"\n')
    python.chmod(0o755)
    (root / ".singularity.d/env").mkdir(parents=True)
    (root / ".singularity.d/env/90-environment.sh").write_text("export PATH=/opt/bin:/usr/bin\n")
    monkeypatch.setenv("APPTAINER_BIND", ",".join(map(str, ["/usr", sys.base_prefix, sys.prefix, ROOT])))
    monkeypatch.setenv("APPTAINER_NO_PRIVS", "1")  # as for a cluster's user, who is not root
    return root


def slurm(*words):
    return subprocess.check_output(words, text=True).strip()


@contextmanager
def sweeping(project, keys):
    """Snakemake on the cluster, as far as the end of training. The rehearsal's test goes on to the report."""
    with (project / "sweep.log").open("w") as log:
        words = ["snakemake", "--profile", "slurm", "--until", "train", "--config", *assignments(keys)]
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
        state = ("squeue", "--noheader", "--format=%T", "--jobs", job)
        wait_for(lambda: slurm(*state) == "PENDING", sweep, pause=0.05)
        slurm("scontrol", "update", f"jobid={job}", "StartTime=now")  # skips SLURM's two-minute pause
        reached = iterations_done(folder)
        wait_for(lambda: iterations_done(folder) >= reached + 3, sweep)
        slurm("scancel", "--signal=TERM", job)  # the notice that SLURM gives before a time limit
    first, second, third = (start["iteration"] for start in starts(folder))
    assert 0 == first < second < third < 100  # saved on SIGTERM: no periodic checkpoint was due
    assert_same_run(folder, train(project / "undisturbed", read_spec(folder / "spec.yaml")))


@pytest.mark.engines
def test_deepspeed_trains_in_an_image_across_two_nodes_and_resumes(project, text_model, image):
    keys = STUDY | {"model": text_model, "learner": "deepspeed", "zero_stage": 3, "eval_episodes": 8}
    keys |= {"iterations": 12, "eval_every": 12, "nodes": 2, "gpus": 1, "cpus": 1, "partition": "gpu"}
    keys |= {"container": image}
    folder = project / "results/quick" / RUN
    with sweeping(project, keys) as sweep:
        wait_for(lambda: iterations_done(folder) >= 1, sweep)
        job, nodes = slurm("squeue", "--noheader", "--format=%i %N").split()
        assert nodes == "n[1-2]"
        slurm("scancel", "--signal=TERM", job)
    assert [start["hardware"]["ranks"] for start in starts(folder)] == [2, 2]
    assert starts(folder)[1]["iteration"] >= 1
    assert [row["iteration"] for row in metrics(folder)] == list(range(13))
    inside = (project / "inside.log").read_text().splitlines()
    nodes_of_torchrun = [line.split()[0] for line in inside if "torch.distributed.run" in line]
    assert sorted(nodes_of_torchrun) == ["0", "0", "1", "1"]
    assert max(row["logprob_gap"] for row in metrics(folder)) < 1e-3


def test_the_doctor_names_the_request_that_slurm_would_refuse(project):
    refused = command("freshper", "doctor", "envs=frozenlake", "partition=nowhere", cwd=project, ok=False)
    assert "FAIL  SLURM" in refused and "-p nowhere" in refused


def test_the_doctor_tries_the_request_that_a_job_makes(project, text_model, tmp_path, monkeypatch):
    """With a user's own resources, which must neither drop the notice nor ask for GPUs twice."""
    with (project / "slurm/config.yaml").open("a") as profile:
        profile.write("set-resources:\n  train: {slurm_extra: \"'--nice=5'\", gres: 'gpu:1', qos: normal}\n")
    spy = tmp_path / "bin/sbatch"
    spy.parent.mkdir()
    real = shutil.which("sbatch")
    spy.write_text(f'#!/bin/sh\nprintf "%s\\n" "$*" >>{tmp_path}/sbatch.log\nexec {real} "$@"\n')
    spy.chmod(0o755)
    monkeypatch.setenv("PATH", str(spy.parent), prepend=os.pathsep)
    keys = STUDY | {
        "model": text_model,
        "iterations": 1,
        "eval_episodes": 4,
        "hours": "0:30:00",
        "device": "cpu",
    }
    assert "would accept" in command("freshper", "doctor", *assignments(keys), cwd=project)
    with sweeping(project, keys):
        pass
    requests = [line for line in (tmp_path / "sbatch.log").read_text().splitlines() if "--nice=5" in line]
    tried, sent = (line.split(" --wrap")[0].split(" -p gpu ")[-1] for line in requests)
    tried = tried.split("--comment doctor ")[-1].removesuffix(" --test-only")
    assert tried == sent.replace(f" -D {project}", "")
    assert "--signal=TERM@450 --nice=5" in sent and "--gres=gpu:1" in sent and "--gpus" not in sent


def test_the_profile_defaults_to_the_paper_study_with_its_job_sizes(project):
    plan = command(
        "snakemake", "--profile", "slurm", "-n", "--config", "envs=aime", "account=lab", cwd=project
    )
    assert "results/paper/runs/aime/freshper-tau1000/seed2" in plan
    assert "gpu=8" in plan and "slurm_account=lab" in plan


@pytest.mark.engines
def test_vllm_samplers_on_one_node_feed_deepspeed_on_the_other_and_one_dies(project, text_model):
    keys = STUDY | {"model": text_model, "learner": "deepspeed", "sampler": "vllm", "lag": 2, "samplers": 1}
    keys |= {"iterations": 12, "eval_every": 12, "eval_episodes": 8, "learning_rate": 2e-3}
    keys |= {"nodes": 2, "gpus": 1, "cpus": 1, "partition": "gpu", "warmup_iterations": 1}
    folder = project / "results/quick" / RUN

    def samplers():
        return [
            one
            for one in psutil.process_iter(["cmdline", "cwd"])
            if "freshper.async_rollout.process" in (one.info["cmdline"] or ())
            and one.info["cwd"] == str(project)
        ]

    with sweeping(project, keys) as sweep:
        wait_for(lambda: iterations_done(folder) >= 3, sweep)
        [sampler] = samplers()
        assert sampler.environ()["SLURMD_NODENAME"] == "n2"
        sampler.kill()
        wait_for((folder / "error.txt").exists, sweep)
        error = (folder / "error.txt").read_text()
    first, second = starts(folder)
    assert "sampler 0 was killed" in error and f"saved after iteration {second['iteration']}," in error
    assert first["hardware"]["ranks"] == 1 and not samplers()
    rows = metrics(folder)
    assert [row["iteration"] for row in rows] == list(range(13))
    assert max(row["logprob_gap"] for row in rows) < 1e-3 < min(row["replay_kl"] for row in rows[4:])
