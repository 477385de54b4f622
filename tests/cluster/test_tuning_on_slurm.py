import json
from pathlib import Path

import pytest
from support import command
from tuned_study import SPACE, write_study

from freshper.runs.migrations import read_spec

pytestmark = pytest.mark.slurm


def test_queued_trials_choose_the_values_of_a_queued_run(project, text_model):
    write_study(tune={"space": SPACE | {"learning_rate": [1e-3, 1e30]}}, model=str(text_model), iterations=4)
    run = Path("results/mine/runs/frozenlake/on_policy/seed0")
    words = [run / "result.json", "--profile", "slurm", "--config", "study=mine.yaml"]
    output = command("snakemake", *words, timeout=600)
    assert output.count("submitted with SLURM jobid") == 3  # the trial that diverged was not tried again
    assert read_spec(run / "spec.yaml").learning_rate == 1e-3
    assert json.loads((run / "result.json").read_text())["iteration"] == 4
    assert "1 diverged" in command("freshper", "status", "mine")
