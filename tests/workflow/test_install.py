import shutil

import pytest
from installed import build_wheel, copy_source, install, run
from support import SHORT, assignments

pytestmark = pytest.mark.slow


def test_a_wheel_finishes_a_study_in_a_folder_with_a_space(tmp_path, monkeypatch):
    source = copy_source(tmp_path / "source")
    venv = install(build_wheel(source), tmp_path / "venv")
    shutil.rmtree(source)

    project = tmp_path / "my study"
    monkeypatch.delenv("FRESHPER_SETUPS")
    run(venv / "bin/freshper", "init", project)
    keys = SHORT | {"envs": "gsm8k", "methods": "freshper", "tau": 10, "warm_start": "{reaches: 0}"}
    snakemake = (venv / "bin/python", "-m", "snakemake", "--cores", 1, "--config", *assignments(keys))
    assert "GSM8K (generated)" in run(*snakemake, cwd=project)
    assert (project / "paper_figures/quick/controls.png").exists()
    assert (project / "slurm/config.yaml").exists()
    assert "@ file://" in (project / "environment.yml").read_text()
    location = run(venv / "bin/python", "-c", "import freshper; print(freshper.__file__)", cwd=project)
    assert str(venv) in location


def test_an_install_from_git_pins_its_commit_and_records_it_in_a_run(tmp_path, text_model):
    source = copy_source(tmp_path / "source")
    git = ("git", "-C", source, "-c", "user.name=Test", "-c", "user.email=test@example.org")
    run(*git, "init", "--quiet")
    run(*git, "add", ".")
    run(*git, "commit", "--quiet", "-m", "Copy")
    commit = run(*git, "rev-parse", "HEAD").strip()
    venv = install(f"git+{source.as_uri()}", tmp_path / "venv")
    shutil.rmtree(source)

    project = tmp_path / "project"
    run(venv / "bin/freshper", "init", project)
    assert f"@ git+{source.as_uri()}@{commit}" in (project / "environment.yml").read_text()
    keys = assignments(SHORT | {"model": text_model, "iterations": 1})
    run(venv / "bin/freshper", "train", "--env", "frozenlake", "--out", "run", *keys, cwd=project)
    assert commit in (project / "run/provenance.json").read_text()
