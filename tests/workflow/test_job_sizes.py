import shlex

import pytest
from support import command

from freshper.cli.init import lay_out
from freshper.config import yaml_files
from freshper.errors import UserError
from freshper.preflight.doctor import read_profile, sbatch_commands
from freshper.workflow.plan import Plan
from freshper.workflow.sizing import Site


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def plan_of(project, study, **config):
    (project / "mine.yaml").write_text(yaml_files.dump({"envs": "frozenlake", "methods": "per"} | study))
    return Plan({"study": "mine.yaml"} | config)


def job_of(plan, env="frozenlake"):
    return next(plan.jobs[folder] for folder, spec in plan.runs.items() if spec.env == env)


def test_each_layer_of_job_keys_replaces_the_one_before(project):
    keys = ("nodes", "gpus", "cpus", "memory_gb", "hours")
    cluster = {"every_job": dict.fromkeys(keys, 2), "by_model": {"miniature": dict.fromkeys(keys[1:], 3)}}
    jobs = {"all": dict.fromkeys(keys[2:], 4), "aime": dict.fromkeys(keys[3:], 5)}
    study = {"envs": "aime,frozenlake", "learner": "deepspeed", "jobs": jobs}
    plan = plan_of(project, study, cluster=cluster, hours=6)
    assert [getattr(job_of(plan, "aime"), key) for key in keys] == [2, 3, 4, 5, 6]
    assert [getattr(job_of(plan), key) for key in keys] == [2, 3, 4, 4, 6]


@pytest.mark.parametrize(
    ("key", "typed", "meant"),
    [
        *(
            ("hours", typed, 36)
            for typed in ("36", "36:00:00", "1-12:00:00", "1-12:00", "1-12", "36h", "1.5d")
        ),
        *(("hours", typed, 0.5) for typed in ("0:30:00", "00:30:00", "0-0:30", "30m", "0.5")),
        *(("memory_gb", typed, 64) for typed in ("64G", "64 GB", "64gib", "64000M", "0.064T")),
        *(("notice_seconds", typed, 900) for typed in ("900", "0:15:00", "15min")),
    ],
)
def test_times_and_memory_may_be_written_as_for_sbatch(project, key, typed, meant):
    assert getattr(job_of(plan_of(project, {}, **{key: typed})), key) == meant


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"hours": "1:30"}, "Write 1:30:00 or 0:1:30"),
        ({"hours": "1:75:00"}, "is not a time"),
        ({"hours": 86400}, "put it in quotes"),
        ({"hours": True}, "number"),
        ({"account": 12345}, "put it in quotes"),
        ({"gpu": 1}, "Did you mean 'gpus'"),
    ],
)
def test_a_doubtful_job_key_is_refused_with_its_place(project, keys, message):
    with pytest.raises(UserError, match=f"mine.yaml: jobs.all.*{message}"):
        plan_of(project, {"jobs": {"all": keys}})


def test_snakemake_does_not_spoil_times_and_accounts(project):
    lay_out(project)
    (project / "slurm/cluster.yaml").write_text("cluster:\n  every_job: {hours: 24:00:00, account: 012345}\n")
    words = ("-n", "--profile", "slurm", "--config", "envs=frozenlake", "methods=per", "partition=007")
    output = command("snakemake", *words, cwd=project)
    assert all(part in output for part in ("runtime=1440,", "slurm_account=012345,", "slurm_partition=007,"))


@pytest.mark.parametrize(
    ("resources", "keys", "gpus", "options"),
    [
        ({}, {}, 4, "--gpus=4"),
        ({}, {"nodes": 2}, 4, "--gres=gpu:4"),
        ({}, {"gres": "gpu:a100"}, 4, "--gres=gpu:a100:4"),
        ({}, {"gres": "gpu:a100", "gpus": 0}, 0, ""),
        ({"gres": "gpu:a100:2"}, {}, 2, "--gres=gpu:a100:2"),
        ({"gpu_model": "a100"}, {"nodes": 2}, 4, "--gres=gpu:a100:4"),
        ({"gpu": 2}, {"nodes": 2}, 2, "--gres=gpu:2"),
        ({"gres": "scratch:9"}, {}, 4, "--gres=scratch:9 --gpus=4"),
        ({"gres": "scratch:9"}, {"nodes": 2}, 4, "--gpus-per-node=4 --gres=scratch:9"),
        ({"slurm_extra": "'--nice=5'"}, {"slurm_extra": "--exclusive"}, 4, "--exclusive --nice=5 --gpus=4"),
    ],
)
def test_a_users_resources_are_merged_into_one_request(project, resources, keys, gpus, options):
    profile = {"executor": "slurm", "set-resources": {"train": resources | {"qos": "low"}}}
    (project / "config.yaml").write_text(yaml_files.dump(profile))
    given = read_profile(project)
    config = {"study": "paper", "envs": "frozenlake", "methods": "per", "gpus": 4} | keys
    plan = Plan(config, Site(submits=True, set_resources=given.set_resources))
    words = shlex.split(sbatch_commands(plan, given)[0])
    assert words[words.index("--signal=TERM@600") + 1 :] == options.split()
    assert job_of(plan).gpus == gpus and "--qos=low" in words


def test_a_job_that_needs_a_gpu_and_asks_for_none_is_refused(project):
    plan = Plan({"envs": "frozenlake", "device": "cuda"}, Site(submits=True))
    with pytest.raises(SystemExit, match=r"frozenlake has device: cuda, but .* gpus: 0"):
        plan.consider()


def test_a_missing_image_or_apptainer_is_refused_before_any_job(project, monkeypatch):
    monkeypatch.setenv("PATH", str(project))
    with pytest.raises(SystemExit, match=r"no image at mine\.sif"):
        plan_of(project, {}, container="mine.sif").consider()
    (project / "mine.sif").touch()
    with pytest.raises(SystemExit, match="apptainer is not on PATH"):
        plan_of(project, {}, container="mine.sif").consider()


@pytest.mark.parametrize(
    ("keys", "nodes", "gpus", "launched", "option"),
    [
        ({"gpus": 8, "samplers": 6}, 1, 8, 8, "--gpus=8"),
        ({"gpus": 1, "samplers": 2}, 1, 3, 1, "--gpus=3"),
        ({"gres": "gpu:a100:1", "samplers": 1}, 1, 2, 1, "--gres=gpu:a100:2"),
        ({"gpus": 4, "nodes": 2, "samplers": 5}, 2, 4, 4, "--gres=gpu:4"),
        ({"gpus": 1, "nodes": 2, "samplers": 2}, 2, 2, 2, "--gres=gpu:2"),
        ({"gpus": 8, "nodes": 2, "samplers": 3, "learner": "torch"}, 1, 4, 1, "--gpus=4"),
        ({"gpus": 0, "samplers": 2, "device": "cpu", "threads": 2}, 1, 0, 1, "--cpus-per-task=6"),
    ],
)
def test_a_job_has_room_for_samplers_and_learner(project, keys, nodes, gpus, launched, option):
    (project / "config.yaml").write_text("executor: slurm")
    config = {"study": "paper", "envs": "frozenlake", "methods": "per", "lag": 1} | keys
    plan = Plan(config, Site(submits=True))
    job = job_of(plan)
    assert (job.nodes, job.gpus, job.launched_per_node) == (nodes, gpus, launched)
    assert option in shlex.split(sbatch_commands(plan, read_profile(project))[0])
    assert all(plan.jobs[folder].gpus <= 1 for folder in plan.setups)
