import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest
from support import ROOT, SHORT, assignments, command, edit, train

from freshper.cli.init import lay_out
from freshper.config import yaml_files
from freshper.errors import UserError
from freshper.runs.migrations import read_spec
from freshper.workflow.plan import FrozenPlan, Plan

pytestmark = pytest.mark.xdist_group("snakemake")  # one worker, so that `finished` is trained once


def write_study(project, model, **keys):
    study = SHORT | {
        "envs": "frozenlake",
        "methods": ["on-policy", "FreshPER"],
        "tau": 5,
        "model": str(model),
    }
    (project / "mine.yaml").write_text(yaml_files.dump(study | keys))


def snakemake(project, *words, ok=True, **config):
    config = assignments({"study": "mine.yaml"} | config)
    return command("snakemake", *words, "--cores", 1, "--config", *config, cwd=project, ok=ok)


def to_train(output):
    return set(re.findall(r"output: results/\w+/runs/frozenlake/(\S+)/result.json", output))


@pytest.fixture(scope="module")
def finished(tmp_path_factory, text_model):
    project = tmp_path_factory.mktemp("workflow") / "a $project; it's mine"
    lay_out(project)
    write_study(project, text_model)
    return project, snakemake(project)


def test_a_study_goes_from_its_file_to_tables_and_figures(finished):
    project, output = finished
    assert to_train(output) == {"on_policy/seed0", "freshper-tau5/seed0"}
    assert "FrozenLake: test success" in output and "Figures: paper_figures/mine" in output
    curves = pd.read_csv(project / "results/mine/curves.csv")
    assert curves.groupby("method").updates.agg(list).to_dict() == {
        "on_policy": [0, 2, 4],
        "freshper": [0, 6, 12],
    }
    assert curves[curves.iteration == 0].success.nunique() == 1  # the same start weights
    formats = {path.suffix for path in project.glob("paper_figures/mine/text.*")}
    assert formats == {".pdf", ".png", ".tex"}
    page = (project / "results/mine/report.html").read_text()
    assert "After FreshPER (τ=5)" in page and "&lt;answer&gt;" in page
    assert "Nothing to be done" in snakemake(project)


@pytest.mark.parametrize("triggers", [(), ("--rerun-triggers", "mtime")], ids=["default", "as on SLURM"])
def test_a_new_seed_or_tau_trains_only_the_new_runs(finished, triggers):
    assert to_train(snakemake(finished[0], "-n", *triggers, tau="5,50", seeds=2)) == {
        *("on_policy/seed1", "freshper-tau5/seed1", "freshper-tau50/seed0", "freshper-tau50/seed1")
    }


@pytest.mark.slow
def test_a_sweep_with_a_users_method_trains_only_what_is_new_and_reaches_the_figures(finished, tmp_path):
    project = shutil.copytree(finished[0], tmp_path / "copy")
    shutil.copy(ROOT / "examples/surprise.py", project)
    methods = "on_policy,fifo,surprise:Surprise"
    output = snakemake(
        project, methods=methods, sweep="{replay_ratio: [1, 3], boost: [1, 4], slippery: false}"
    )
    own = {run for run in to_train(output) if "surprise" in run.lower()}
    assert len(own) == 2 and to_train(output) - own == {"fifo/seed0", "fifo-replay_ratio_1.0/seed0"}
    last = pd.read_csv(project / "results/mine/curves.csv").query("method == 'fifo' and iteration == 4")
    assert dict(zip(last["swept.replay_ratio"], last.episodes_trained, strict=True)) == {1: 32, 3: 96}
    assert (last.train_seconds < last.seconds).all()
    assert "fifo" in set(pd.read_csv(project / "results/mine/staleness.csv").method)
    assert "Surprise (boost=4)" in (project / "results/mine/tables/sweep.md").read_text()
    figures = {path.stem for path in project.glob("paper_figures/mine/*.png")}
    assert {"sweep_replay_ratio", "sweep_boost"} <= figures

    edit(project / "surprise.py", "1 - self", "2 - self")
    assert "the code of surprise:Surprise" in snakemake(
        project, ok=False, methods=methods, sweep="{boost: 9}"
    )


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"iterations": 9, "methods": "per"}, "iterations: 4 -> 9"),
        ({"methods": "fresper"}, "Did you mean 'freshper'"),
    ],
)
def test_bad_config_is_refused_before_any_job(finished, config, message):
    output = snakemake(finished[0], ok=False, **config)
    assert message in output and "Traceback" not in output and "rule " not in output


def test_a_target_outside_the_study_is_refused(finished):
    without_tau = "results/mine/runs/frozenlake/freshper/seed0/result.json"
    output = snakemake(finished[0], without_tau, ok=False)
    assert f"{without_tau} belongs to no job of this study" in output and "Traceback" not in output


def test_only_the_files_of_unplanned_jobs_are_refused_as_targets(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plan = Plan({"envs": "frozenlake"})
    result = Path(plan.results()[0])
    for output in (result, *plan.needs(str(result.parent))):
        plan.consider(Path(output))
    for output in ("runs/mine/result.json", "results/_setups/old/warm_start.json", "trials/a/b/winner.json"):
        with pytest.raises(SystemExit, match=f"{output} belongs to no job"):
            plan.consider(Path(output))


@pytest.mark.slow
def test_a_failed_run_stops_no_other_and_is_marked_as_missing(tmp_path, text_model):
    lay_out(tmp_path)
    cannot_start = {"cliffwalking": {"context": 3}}
    write_study(
        tmp_path, text_model, envs=["cliffwalking", "frozenlake"], methods="per", per_env=cannot_start
    )
    first = "results/mine/runs/cliffwalking/per/seed0/result.json"
    assert "freshper status" in snakemake(tmp_path, "--prioritize", first, ok=False)
    status = command("freshper", "status", "mine", cwd=tmp_path)
    assert "1 failed, 1 finished" in status and "Raise context" in status
    assert "1 of these 2 runs" in command("freshper", "report", "mine", cwd=tmp_path)
    assert set(pd.read_csv(tmp_path / "results/mine/curves.csv").env) == {"frozenlake"}
    # Neither the report nor the failed run's stored spec stands in the way of the cure.
    assert re.search(r"train\s+1\n", snakemake(tmp_path, "-n", per_env="{cliffwalking: {context: 99}}"))


def test_a_new_run_on_changed_weights_is_refused_before_it_trains(tmp_path, text_model, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = shutil.copytree(text_model, tmp_path / "model")
    write_study(tmp_path, model)
    plan = Plan({"study": "mine.yaml"})
    plan.freeze()
    first, second = plan.runs.items()
    train(*first)
    shutil.copy(first[0] / "policy/model.safetensors", model)
    with pytest.raises(UserError, match="the start weights: "):
        train(*second)
    assert not (second[0] / "metrics.jsonl").exists()


def test_runs_that_never_started_follow_the_studys_new_values(tmp_path, text_model, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_study(tmp_path, text_model)
    Plan({"study": "mine.yaml"}).freeze()
    Plan({"study": "mine.yaml", "methods": "per", "iterations": 9}).freeze()
    specs = tmp_path.glob("results/mine/runs/*/*/*/spec.yaml")
    assert [read_spec(path).iterations for path in specs] == [9, 9, 9]


def test_a_queued_job_reads_its_frozen_spec_not_the_study(tmp_path, text_model, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_study(tmp_path, text_model, alpha=0.1)
    plan = Plan({"study": "mine.yaml", "nodes": 2, "learner": "deepspeed"})
    plan.freeze()
    write_study(tmp_path, text_model, alpha=0.9)
    *_, folder = plan.runs
    assert (FrozenPlan().spec(folder).alpha, FrozenPlan().job(folder).nodes) == (0.1, 2)
    assert read_spec(folder / "spec.yaml") == plan.runs[folder]


def test_the_paper_study_plans_offline(tmp_path, monkeypatch):
    lay_out(tmp_path)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    output = command("snakemake", "-n", "--quiet", "rules", "--config", "study=paper", cwd=tmp_path)
    assert re.search(r"train\s+276\n", output) and re.search(r"fetch\s+9\n", output)
    assert not (tmp_path / "results").exists()


def test_planning_help_and_the_buffer_do_not_import_torch():
    script = (
        "import sys, freshper.cli, freshper.replay, freshper.report, freshper.workflow.status\n"
        "from freshper.workflow.plan import Plan\n"
        "Plan({'study': 'paper', 'name': 'unused'}), freshper.cli.build_app()\n"
        "print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


@pytest.mark.slow
def test_two_studies_share_a_warm_start_and_one_is_then_extended(tmp_path, monkeypatch):
    monkeypatch.delenv("FRESHPER_SETUPS")
    lay_out(tmp_path)
    keys = {"methods": "on_policy", "iterations": 2, "lr_schedule": "constant", "warm_start": {"reaches": 0}}
    write_study(tmp_path, "miniature", **keys)
    with ThreadPoolExecutor() as threads:
        whole = threads.submit(snakemake, tmp_path, name="one")
        snakemake(tmp_path, "--until", "warm_start", name="two")
        whole.result()
    logs = [path.read_text() for path in tmp_path.glob("results/*/setups/*/warm_start.log")]
    assert sorted("Making the start weights" in log for log in logs) == [False, True]
    snakemake(tmp_path, name="one", iterations=4)
    assert pd.read_csv(tmp_path / "results/one/curves.csv").iteration.tolist() == [0, 2, 4]
