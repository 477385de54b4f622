import numpy as np
import pytest
from scipy import stats

from freshper.cli.report import report
from freshper.errors import UserError


@pytest.fixture
def small(study, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return type(study)(tmp_path / "results/small")


@pytest.fixture
def large(small):
    return type(small)(small.folder.with_name("large"))


def test_each_method_is_drawn_at_its_two_gains(small, large, figures, capsys):
    for env, lead in (("gsm8k", 0.1), ("frozenlake", 0.3)):
        finals = {"on_policy": 0.4, "per": 0.4 + lead, "freshper": 0.7, "epochs": 0.45, "fifo": 0.9}
        small.add_arms({method: [final] * 3 for method, final in finals.items()}, env=env)
    small.add_arms({"on_policy": [0.1] * 3, "per": [0.9] * 3}, env="aime")  # it lacks the other methods
    per = np.array([0.7, 0.6, 0.8])
    large.add_arms({"on_policy": [0.5] * 4, "per": per, "freshper": [0.6] * 4, "epochs": [0.4] * 3})
    report("large", beside="small")

    [axes] = figures["prediction"].axes
    points = [line.get_xydata()[0] for line in axes.lines[:3]]
    np.testing.assert_allclose(np.array(points, float), [(0.2, 0.2), (0.3, 0.1), (0.05, -0.1)])
    assert [text.get_text() for text in figures["prediction"].legends[0].texts] == [
        "PER",
        "FreshPER",
        "Epochs",
    ]
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("Gain in small", "Gain in large")
    upright = axes.containers[0].lines[2][1].get_segments()[0][:, 1]
    np.testing.assert_allclose(upright, stats.t.interval(0.95, 2, 0.2, stats.sem(per)))
    printed = " ".join(capsys.readouterr().out.split())
    assert "same sign for 2 of 3 methods, and the same order for 2 of 3 pairs" in printed
    assert "small: FROZENLAKE; GSM8K (m, untuned, seeds: 3)" in printed
    assert "large: GSM8K (m, untuned, seeds: 3 to 4)" in printed
    rows = large.rows("../../paper_figures/large/beside_small/gains.csv")
    assert [(row["method"], row["gain_beside"], row["gain"]) for row in rows][1] == ("freshper", "0.3", "0.1")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"beside": "small"}, "no method in common"),
        ({"beside": "large"}, "beside itself"),
        ({"beside": "smal"}, "small"),
        ({"beside": "small", "published": True}, "--beside needs one study"),
        ({"beside": "small", "arm": ["per"]}, "Leave out --arm"),
    ],
)
def test_studies_that_cannot_be_set_side_by_side_are_refused(small, large, options, message):
    small.add_arms({"on_policy": [0.4], "fifo": [0.5]})
    large.add_arms({"on_policy": [0.4], "per": [0.5]})
    with pytest.raises(UserError, match=message):
        report("large", **options)


def test_methods_that_share_no_setting_are_refused(small, large):
    small.add_arms({"on_policy": [0.4], "fifo": [0.5]})
    small.add_arms({"on_policy": [0.4], "per": [0.5]}, env="aime")
    large.add_arms({"on_policy": [0.4], "per": [0.5], "fifo": [0.5]})
    with pytest.raises(UserError, match="small: no one setting has finished runs"):
        report("large", beside="small")
