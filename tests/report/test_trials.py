import shutil

import pandas as pd
import pytest
from support import ROOT

from freshper.report import draw


def test_the_figure_of_trials_marks_each_searchs_best(tmp_path, figures):
    study = shutil.copytree(ROOT / "results/published/pretrained", tmp_path / "study")
    draw(study, tmp_path / "figures")
    scores = (
        pd.read_csv(study / "tables/tuning.csv").groupby(["method", "trial"], sort=False).validation.mean()
    )
    trials, winners = figures["tuning_needle_haystack"].axes[0].lines
    assert list(trials.get_xdata()) == pytest.approx(list(scores.dropna()))
    assert list(winners.get_xdata()) == pytest.approx(list(scores.groupby("method", sort=False).max()))
