import os
import shutil
import subprocess
import sys
import sysconfig

import pytest
from support import ROOT, SHORT, assignments

pytestmark = pytest.mark.slow


def run(*words, **options):
    return subprocess.run(
        list(map(str, words)), check=True, text=True, stdout=subprocess.PIPE, **options
    ).stdout


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_package_finishes_a_study_in_a_folder_with_a_space(tmp_path, origin):
    source = tmp_path / "source"
    for name in run("git", "ls-files", cwd=ROOT).splitlines():
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, source / name, follow_symlinks=False)
    if origin == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", tmp_path, source)
        [wanted] = tmp_path.glob("*.whl")
    else:
        git = ("git", "-C", source, "-c", "user.name=Test", "-c", "user.email=test@example.org")
        run(*git, "init", "--quiet"), run(*git, "add", "."), run(*git, "commit", "--quiet", "-m", "Copy")
        wanted, commit = f"git+{source.as_uri()}", run(*git, "rev-parse", "HEAD").strip()

    # The new environment borrows our dependencies. A path added this way does not bring the checkout with it.
    venv = tmp_path / "venv"
    run(sys.executable, "-m", "venv", venv)
    run(venv / "bin/pip", "install", "--quiet", "--no-deps", wanted)
    [site] = venv.glob("lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    shutil.rmtree(source)

    project, env = tmp_path / "my study", {k: v for k, v in os.environ.items() if k != "FRESHPER_SETUPS"}
    run(venv / "bin/freshper", "init", project)
    config = assignments(SHORT | {"envs": "gsm8k", "methods": "freshper", "tau": 10})
    snakemake = (venv / "bin/python", "-m", "snakemake", "--cores", 1, "--config", *config)
    assert "GSM8K (generated)" in run(*snakemake, cwd=project, env=env)
    assert (project / "paper_figures/quick/controls.png").exists() and (
        project / "slurm/config.yaml"
    ).exists()
    assert str(venv) in run(
        venv / "bin/python", "-c", "import freshper; print(freshper.__file__)", cwd=project
    )
    assert f"@ {'git+' * (origin == 'git')}file://" in (project / "environment.yml").read_text()
    if origin == "git":
        assert commit in next(project.rglob("provenance.json")).read_text()
