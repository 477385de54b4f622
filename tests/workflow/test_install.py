import shutil

import pytest
from installed import build_wheel, copy_source, install, run
from support import SHORT, assignments

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_package_finishes_a_study_in_a_folder_with_a_space(tmp_path, monkeypatch, origin):
    source = copy_source(tmp_path / "source")
    if origin == "wheel":
        wanted = build_wheel(source)
    else:
        git = ("git", "-C", source, "-c", "user.name=Test", "-c", "user.email=test@example.org")
        run(*git, "init", "--quiet"), run(*git, "add", "."), run(*git, "commit", "--quiet", "-m", "Copy")
        wanted, commit = f"git+{source.as_uri()}", run(*git, "rev-parse", "HEAD").strip()

    venv = install(wanted, tmp_path / "venv")
    shutil.rmtree(source)

    project = tmp_path / "my study"
    monkeypatch.delenv("FRESHPER_SETUPS")
    run(venv / "bin/freshper", "init", project)
    config = assignments(SHORT | {"envs": "gsm8k", "methods": "freshper", "tau": 10})
    snakemake = (venv / "bin/python", "-m", "snakemake", "--cores", 1, "--config", *config)
    assert "GSM8K (generated)" in run(*snakemake, cwd=project)
    assert (project / "paper_figures/quick/controls.png").exists() and (
        project / "slurm/config.yaml"
    ).exists()
    assert str(venv) in run(
        venv / "bin/python", "-c", "import freshper; print(freshper.__file__)", cwd=project
    )
    assert f"@ {'git+' * (origin == 'git')}file://" in (project / "environment.yml").read_text()
    if origin == "git":
        assert commit in next(project.rglob("provenance.json")).read_text()
