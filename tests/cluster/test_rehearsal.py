"""One text and one vision setting of `rehearsal_cpu`, from an empty cache, on a real SLURM."""

import os

import pandas as pd
import pytest
from support import command, metrics

pytestmark = [pytest.mark.slurm, pytest.mark.engines, pytest.mark.download]
# The warm start takes minutes on a CPU. Without it no reply is valid, so entropy must give the gradient.
BRIEF = ["envs=sokoban_simple,geoqa", "methods=on_policy", "warm_start=null", "entropy_bonus=0.01"]
BRIEF += ["batch_size=2", "group_size=2", "max_turns=2", "reply_tokens=4", "eval_episodes=1"]


@pytest.mark.skipif(not os.environ.get("FRESHPER_TEST_DATA"), reason="FRESHPER_TEST_DATA is not set")
def test_the_rehearsal_ends_in_its_figures_and_its_cost(project, tmp_path, monkeypatch):
    monkeypatch.setenv("FRESHPER_CACHE", str(tmp_path / "cache"))
    words = ["--profile", "slurm", "--retries", 0, "--config", "study=rehearsal_cpu", *BRIEF]
    try:
        printed = command("snakemake", *words, cwd=project, timeout=1800)
    finally:
        print(*(path.read_text()[-3000:] for path in project.rglob("train.log")))
    results = project / "results/rehearsal_cpu"
    runs = {folder.parts[-3]: metrics(folder) for folder in results.glob("runs/*/*/*")}
    assert runs.keys() == {"sokoban_simple", "geoqa"}
    for rows in runs.values():
        assert max(row["grad_norm"] for row in rows[1:]) > 0 and max(row["logprob_gap"] for row in rows) < 0.1
    assert {"text", "vision"} <= {path.stem for path in project.glob("paper_figures/rehearsal_cpu/*.png")}
    assert "rehearsal" in (results / "tables/peaks.md").read_text().lower()
    assert (pd.read_csv(results / "cost.csv").cpu_hours > 0).all() and "not the cost of paper" in printed
