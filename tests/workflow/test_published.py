"""What is committed of the published studies, and redrawing the rest from it."""

import re
import shutil
import subprocess

import pytest
from support import ROOT, command

from freshper.cli.init import lay_out
from freshper.config.spec import RunSpec


def committed():
    if not (ROOT / ".git").exists():
        pytest.skip("needs a clone")
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "results", "paper_figures"]
    return [ROOT / name for name in subprocess.check_output(listing, cwd=ROOT, text=True).splitlines()]


@pytest.mark.slow
def test_the_published_tables_follow_from_the_published_curves(tmp_path):
    lay_out(tmp_path)
    shutil.copytree(
        ROOT / "results/published",
        tmp_path / "results/published",
        ignore=shutil.ignore_patterns("tables", "report*.html", "provenance"),
    )
    command("snakemake", "--cores", 1, "figures", cwd=tmp_path)
    assert [path.name for path in (tmp_path / "results").iterdir() if path.is_dir()] == ["published"]
    for path in committed():
        redrawn = (tmp_path / path.relative_to(ROOT)).read_bytes()
        assert path.suffix == ".png" or redrawn == path.read_bytes(), path  # pictures vary with the renderer
    [spec] = re.findall(r"freshper train (results/\S+)", (ROOT / "docs/results.md").read_text())
    assert RunSpec.read(tmp_path / spec).tau == 30


def test_what_can_be_redrawn_is_committed_only_if_the_docs_link_to_it():
    files = committed()
    linked = {
        (page.parent / link).resolve()
        for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
        for link in re.findall(
            r"\]\(([^)]*(?:results|paper_figures)/published/[^)#]*\.\w+)", page.read_text()
        )
    }
    kept = {
        "runs.csv",
        "curves.csv",
        "staleness.csv",
        "staleness.csv.gz",
        "samples.jsonl",
        "provenance.json",
        "cost.md",
        "cost.csv",
        "tuning.json",
    }
    redrawn = {path for path in files if path.name not in kept and "start_weights" not in path.parts}
    assert redrawn <= linked <= set(files)
    assert sum(path.stat().st_size for path in files) <= 15e6


@pytest.mark.slow
def test_figures_succeeds_in_a_new_folder_and_says_what_to_run(tmp_path):
    lay_out(tmp_path)
    command("snakemake", "--cores", 1, "figures", cwd=tmp_path)
    assert "snakemake --cores 2" in (tmp_path / "results/figures.log").read_text()
