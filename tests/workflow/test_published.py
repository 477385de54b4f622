"""What is committed of the published studies, and redrawing the rest from it."""

import json
import re
import shutil
import subprocess

import pytest
import yaml
from support import ROOT, command

from freshper.cli.init import lay_out
from freshper.config.study import Study
from freshper.runs.identity import spec_conflicts
from freshper.runs.migrations import read_spec, validate_spec
from freshper.runs.model_files import model_fingerprint
from freshper.training.warm_start import start_weights
from freshper.tuning.published import shipped_weights
from freshper.tuning.records import read_records

LEADERBOARD = ROOT / "results/published/leaderboard"


def committed():
    if not (ROOT / ".git").exists():
        pytest.skip("needs a clone")
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "results", "paper_figures"]
    return [ROOT / name for name in subprocess.check_output(listing, cwd=ROOT, text=True).splitlines()]


def findings(table):
    """Return the numbers and verdicts in a Markdown table's rows."""
    rows = " ".join(line for line in table.splitlines() if line.startswith("|"))
    return re.findall(r"[+−]?\d[\d.,]*|supported|contradicted|inconclusive", rows)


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
        if path.suffix == ".md":
            assert findings(redrawn.decode()) == findings(path.read_text()), path
        elif path.suffix != ".png":  # pictures vary with the renderer
            assert redrawn == path.read_bytes(), path
    unpacked = tmp_path / "results/published/mini/provenance/frozenlake/freshper-tau30/seed0.yaml"
    assert read_spec(unpacked).model_dump()["tau"] == 30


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
        "baseline.txt",
    }
    redrawn = {path for path in files if path.name not in kept and "start_weights" not in path.parts}
    assert redrawn <= linked <= set(files)


@pytest.mark.slow
def test_figures_succeeds_in_a_new_folder_and_says_what_to_run(tmp_path):
    lay_out(tmp_path)
    command("snakemake", "--cores", 1, "figures", cwd=tmp_path)
    assert "snakemake --cores 2" in (tmp_path / "results/figures.log").read_text()


def test_the_check_on_the_pretrained_baseline_changes_only_its_learning_rate():
    pytest.importorskip("reasoning_gym")
    runs = json.loads((ROOT / "results/published/pretrained/provenance.json").read_text())["runs"]
    tuned = validate_spec(yaml.safe_load(runs["needle_haystack/on_policy/seed0"]["spec"]), "the tuned spec")
    [check] = Study.load("pretrained_baseline", {"seeds": 1}).runs().values()
    assert [one.text for one in spec_conflicts(tuned, check)] == ["learning_rate: 8e-05 -> 2e-05"]


def test_staleness_has_the_leaderboards_winners_and_start_weights():
    searches = {search.name: search for search in read_records(LEADERBOARD / "tuning.json")}
    for spec in Study.load("staleness", {"seeds": 1}).runs().values():
        keys, is_baseline = spec.model_dump(), spec.method == "on_policy"
        tuned = searches[f"{spec.env}/{'on_policy-trials_24' if is_baseline else 'freshper'}"].best.values
        assert is_baseline or spec.label.default_tau == float(tuned["tau"])
        assert all(keys[key] == float(tuned[key]) for key in tuned.keys() - {"tau", "replay_updates"})
        assert shipped_weights(LEADERBOARD, spec)


@pytest.mark.parametrize(
    ("name", "source", "env"), [("staleness", "leaderboard", "gsm8k"), ("arena_retuned", "arena", "counting")]
)
def test_a_study_starts_from_the_published_weights_that_were_copied(name, source, env, tmp_path, monkeypatch):
    home = ROOT / "results/published" / source
    shutil.copytree(home / "start_weights" / env, tmp_path / "setups", copy_function=shutil.copyfile)
    monkeypatch.setenv("FRESHPER_SETUPS", str(tmp_path / "setups"))
    spec = Study.load(name).spec(env, "on_policy", {})
    published = shipped_weights(home, spec) / "model"
    assert model_fingerprint(start_weights(spec, {})) == model_fingerprint(published)


@pytest.mark.parametrize("name", ["mini", "reuse"])
def test_every_planned_run_is_published(name):
    runs = (ROOT / "results/published" / name / "runs.csv").read_text()
    assert runs.count(",complete,") == len(Study.load(name).runs())
