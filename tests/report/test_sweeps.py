import math
import shutil
from itertools import product

import pytest
from drawn import figure_text, map_cells
from numpy.testing import assert_allclose

from freshper.errors import UserError
from freshper.report import collect, draw

pytestmark = pytest.mark.usefixtures("figures")


def gains(study, *columns):
    rows = study.rows("tables/sweep.csv")
    return {tuple(row[c] for c in columns): float(row["gain_final"]) for row in rows if row["gain_final"]}


def cells(axes):
    return {place: text.get_text() for place, text in map_cells(axes).items()}


def test_swept_runs_are_never_averaged_and_meet_the_baseline_of_their_problem(study):
    study.add_swept("on_policy", 0.5)
    study.add_swept("on_policy", 0.25, slippery=True)
    study.add_swept("fifo", 0.6)
    study.add_swept("fifo", 0.9, capacity=64)
    study.add_swept("fifo", 0.3, capacity=64, slippery=True)
    text = study.report()
    assert gains(study, "swept.rules.slippery", "swept.capacity") == {
        ("false", "5000"): 0.1,
        ("false", "64"): 0.4,
        ("true", "64"): 0.05,
    }
    assert "GSM8K (slippery=true): test success" in text
    assert "30 distinct problems; FIFO at capacity=64" in " ".join(text.split())
    assert [row["final"] for row in study.rows("tables/main.csv")] == ["0.5", "0.6", "0.25", "0.3"]
    assert "| FIFO (capacity=5000) |  | 1 | 0.600 | 0.367 | +0.100 | +0.033 |" in study.text(
        "tables/sweep.md"
    )


def test_a_gain_is_over_the_same_backbone_or_not_given(study):
    study.add_swept("on_policy", 0.5)
    study.add_swept("on_policy", 0.7, backbone="ppo")
    study.add_swept("freshper", 0.6)
    study.add_swept("freshper", 0.6, backbone="grpo")
    study.add_swept("freshper", 0.6, backbone="ppo", priority="td")
    study.add_swept("rtpg", 0.8, window=2)
    study.report()
    assert gains(study, "method", "swept.backbone") == {
        ("freshper", "reinforce"): 0.1,
        ("freshper", "ppo"): -0.1,
        ("rtpg", ""): 0.3,
    }


def test_a_heat_map_holds_each_final_value_and_on_policys(study, figures):
    for slippery in (False, True):
        study.add_swept("on_policy", 0.5 - 0.25 * slippery, slippery=slippery)
        for capacity, ratio in product((512, 64), (10.0, 2.0)):
            final = None if (capacity, ratio) == (512, 10) else capacity / 1000 + ratio / 100
            study.add_swept("fifo", final, capacity=capacity, replay_ratio=ratio, slippery=slippery)
    study.report()
    slippery, firm = figures["heatmap_fifo"].axes[::-1]
    assert list(cells(firm).items())[:4] == [
        *((("64", "2"), "0.084"), (("64", "10"), "0.164")),
        *((("512", "2"), "0.532"), (("512", "10"), "–\n0/1 seeds")),
    ]
    assert (cells(firm)["64", "On-policy"], cells(slippery)["64", "On-policy"]) == ("0.500", "0.250")
    (red, _, blue, _), _, (less_red, _, more_blue, _) = (patch.get_facecolor() for patch in firm.patches[:3])
    assert red > blue and less_red < more_blue


def test_priority_by_backbone_shows_on_policy_under_each_backbone(study, figures):
    for backbone, final in (({}, 0.3), ({"backbone": "ppo"}, 0.4)):
        study.add_swept("on_policy", final, **backbone)
        study.add_swept("freshper", final + 0.2, **backbone)
        study.add_swept("freshper", final + 0.4, priority="advantage", **backbone)
    study.add_swept("freshper", 0.9, priority="td", backbone="ppo")
    study.report()
    assert cells(figures["heatmap_freshper"].axes[0]) == {
        **{("reinforce", "On-policy"): "0.300", ("reinforce", "reward"): "0.500"},
        **{("reinforce", "advantage"): "0.700", ("ppo", "On-policy"): "0.400", ("ppo", "reward"): "0.600"},
        **{("ppo", "advantage"): "0.800", ("ppo", "td"): "0.900"},
    }


def test_tau_can_be_one_key_of_a_heat_map(study, figures):
    for tau, alpha in product((math.inf, 20), (1, 0.5)):
        study.add("freshper", [0.1, 0.1, alpha / tau], tau=tau, alpha=alpha, swept={"alpha": alpha})
    study.report()
    assert cells(figures["heatmap_freshper"].axes[0]) == {
        ("0.5", "20"): "0.025",
        ("1", "20"): "0.050",
        ("0.5", "∞"): "0.000",
        ("1", "∞"): "0.000",
    }
    assert "FreshPER, τ in updates" in figure_text(figures["heatmap_freshper"])


def test_fifo_is_drawn_against_compute_and_against_seconds_without_evaluation(study, figures):
    study.add_swept("on_policy", 0.5)
    study.add_swept("fifo", 0.6, ratio=3)
    study.add_swept("fifo", 0.7, ratio=6, replay_ratio=6.0)
    study.report("compute")
    # 32 episodes were played, and 32, 96 and 192 trained.
    ends = [line.get_xydata()[-1] for line in figures["sweep_replay_ratio"].axes[0].lines]
    assert_allclose(ends, [[201.6, 0.5], [265.6, 0.6], [361.6, 0.7]])
    assert "μ = 5.3: Arnal et al.'s figure for Qwen2.5-7B" in figure_text(figures["sweep_replay_ratio"])
    study.report("seconds")
    assert list(figures["sweep_replay_ratio"].axes[0].lines[0].get_xdata()) == [0, 0.875, 1.75]


@pytest.mark.parametrize(("against", "end"), [("Episodes", 32), ("updates", 12), ("tokens", 400)])
def test_any_curve_takes_another_axis(study, figures, against, end):
    study.add("per", [0.2, 0.6, 0.4])
    study.report(against)
    assert list(figures["text"].axes[0].lines[0].get_xdata()) == [0, end / 2, end]


@pytest.mark.parametrize(
    ("against", "message"),
    [("compute", "did not record episodes_trained"), ("second", "Did you mean 'seconds'")],
)
def test_an_axis_without_data_is_refused(study, against, message):
    study.add("per", [0.2, 0.6, 0.4])
    with pytest.raises(UserError, match=message):
        study.report(against)


def test_each_swept_key_has_a_figure_with_the_others_at_their_defaults(study, figures):
    study.add_swept("on_policy", 0.3)
    for final, changes in (
        (0.4, {"window": 1}),
        (0.5, {}),
        (0.6, {"window": 16}),
        (0.1, {"coefficients": "naive"}),
    ):
        study.add_swept("rtpg", final, **changes)
    study.report()
    assert figures.keys() == {"gains", "text", "sweep_window", "sweep_coefficients"}
    for key, finals in {"window": [0.3, 0.4, 0.5, 0.6], "coefficients": [0.3, 0.5, 0.1]}.items():
        assert [line.get_ydata()[-1] for line in figures[f"sweep_{key}"].axes[0].lines] == finals


def test_any_other_key_gets_curves_that_go_when_its_runs_do(study, figures):
    study.add_swept("per", 0.5, alpha=0.25)
    last = study.add_swept("per", 0.6, alpha=1.0)
    study.report()
    assert [text.get_text() for text in figures["sweep_alpha"].legends[0].get_texts()] == [
        "PER (alpha=0.25)",
        "PER (alpha=1)",
    ]
    shutil.rmtree(last)
    study.report()
    assert {path.stem for path in study.figures.iterdir()} == {"text"}


def test_staleness_pools_seeds_but_not_intervals(study, figures):
    ignored = [(2, 0, 99, 0.0, 1.0, 0), (2, 9, 3, 7.0, 0.9, 0)]
    late = (4, 2, 50, 0.01, 0.99, 0)
    study.add_swept("freshper", 0.5, bins=[(2, 1, 20, 0.1, 0.9, 0), (2, 4, 60, 0.8, 0.4, 0), late, *ignored])
    study.add_swept("freshper", 0.5, seed=1, bins=[(2, 4, 20, 4.0, 0.2, 0.5)])
    collect(study.folder)
    assert len(study.rows("staleness.csv")) == 6
    shutil.rmtree(study.folder / "runs")
    draw(study.folder, study.figures)
    (kl, linear, late_kl, _), (ess, bound, _, _) = (
        [line.get_xydata() for line in axes.lines] for axes in figures["staleness"].axes
    )
    assert_allclose(kl, [[1, 0.1], [4, 1.6]])
    assert_allclose(linear, [[1, 0.2], [4, 0.8]])  # the geometric mean of the slopes 0.1 and 0.4
    assert_allclose(late_kl, [[2, 0.01]])
    assert_allclose(ess[:, 1], [0.9, 0.35])
    assert_allclose(bound[:, 1], [math.exp(-0.1), math.exp(-1.6)])


def test_a_damaged_staleness_file_is_named(study):
    study.add_swept("fifo", 0.5, bins=[(2, 1, 20, 0.1, 0.9, 0), (2, 2, 20, "high", 0.9, 0)])
    with pytest.raises(UserError, match=r"staleness.json, bin 2: kl: should be a valid number"):
        collect(study.folder)


def test_a_swept_value_stays_text(study):
    model = r"=a/$b_\c$ <i>"
    study.add_swept("per", 0.5, model=model)
    study.add_swept("per", 0.5, model="007")
    assert f"GSM8K (model={model}):" in study.report()
    assert [row["swept.model"] for row in study.rows("tables/sweep.csv")] == ["007", f"'{model}"]
    assert r"(model==a/\$b\_\textbackslash{}c\$ $<$i$>$)" in study.text("tables/sweep.tex")
