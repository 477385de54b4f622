"""Methods that the report knows only from their runs' files, and arms with values of their own."""

import shutil

import pandas as pd
import pytest
from matplotlib.colors import to_hex

from freshper.report import collect, draw
from freshper.results.merging import merge

pytestmark = pytest.mark.usefixtures("figures")


def add(study, method, final, title=None, colour=None, marker=None, *, env="aime", swept=(), **keys):
    look = {"title": title or method, "colour": colour, "marker": marker}
    return study.add(method, [0.1, 0.1, final], env=env, look=look, swept=dict(swept), **dict(swept), **keys)


def rows(figure):
    """Each named row's colour."""
    axes = figure.axes[0]
    colours = [to_hex(colour).upper() for colour in axes.collections[0].get_colors()]
    return dict(zip((tick.get_text() for tick in axes.get_yticklabels()), colours, strict=True))


def legend(figure):
    """Each label's colour and marker."""
    [key] = figure.legends
    labels = [" ".join(text.get_text().split()) for text in key.get_texts()]
    return {a: (b.get_color(), b.get_marker()) for a, b in zip(labels, key.legend_handles, strict=True)}


def test_a_users_method_is_in_every_table_and_beside_the_built_in_arms(study, figures):
    for env in ("aime", "nq_search"):
        study.add("on_policy", [0.1, 0.1, 0.2], env=env)
        study.add("freshper", [0.1, 0.1, 0.3], env=env, tau=100)
        for window, boost in [(1, 1), (1, 2), (2, 1), (2, 2)]:  # RT-PG has a `window` too
            swept = {"window": window, "boost": boost}
            add(study, "my.pkg:Mine", 0.4 + boost / 10, "Boosted", env=env, swept=swept)
    study.report()
    shown = legend(figures["text"])
    assert list(shown) == ["On-policy", "FreshPER", "Boosted"]
    assert (
        shown["FreshPER"] == ("#0072B2", "D")
        and rows(figures["gains"])["Boosted"] == shown["Boosted"][0].upper()
    )
    assert [line.get_ydata()[-1] for line in figures["text"].axes[0].lines] == [0.2, 0.3, 0.5]
    assert {"sweep_boost", "sweep_window", "heatmap_my.pkg-Mine"} <= figures.keys()
    for table in ("main", "peaks", "paper", "across", "reaching", "sweep"):
        assert "Boosted" in study.text(f"tables/{table}.md"), table
    assert study.rows("tables/peaks.csv")[1]["my.pkg:Mine"] == "0.5"


def test_the_papers_figure_keeps_to_its_three_arms_and_another_has_the_users(study, figures):
    for method in ("on_policy", "per", "freshper"):
        study.add(method, [0.1, 0.1, 0.2], env="aime")
    add(study, "mine:Mine", 0.5)
    study.report()
    assert list(legend(figures["text"])) == ["On-policy", "PER", "FreshPER"]
    assert list(legend(figures["other_methods"])) == ["On-policy", "FreshPER", "mine:Mine"]


def test_no_two_methods_share_a_title_or_a_colour(study, figures, caplog):
    study.add("on_policy", [0.1, 0.1, 0.2], env="aime")
    for method in ("freshper", "a:Child"):
        add(study, method, 0.3, "FreshPER", "#0072B2", "D")
    for number in range(9):
        add(study, f"m:M{number}", 0.4, "Mine")
    add(study, "z:Last", 0.5, "Last", "#cc3311", "star")
    study.report()
    shown = rows(figures["gains"])
    assert len(shown) == len(set(shown.values()) - {"#000000"}) == 12
    assert shown["FreshPER"] == "#0072B2" and shown["Last"] == "#CC3311"
    assert {"FreshPER (a:Child)", "Mine (m:M0)"} <= shown.keys() and "'star' is not one of" in caplog.text


def test_a_title_stays_text_and_its_look_outlives_the_runs(study, figures, tmp_path_factory):
    title = r"=<b>$\x^$ & 5%_|"
    add(study, "mine:Mine", 0.5, title, "#123456", "x")
    merge(study.folder, published := tmp_path_factory.mktemp("published"), episodes=True)
    shutil.rmtree(study.folder / "runs")
    assert title in draw(published, study.figures)
    assert legend(figures["text"]) == {title: ("#123456", "x")}
    assert figures["text"].axes[0].lines[0].get_markeredgewidth() > 0  # a cross is all edge
    assert f",'{title}," in (published / "runs.csv").read_text()
    assert r"=$<$b$>$\$\textbackslash{}x" in (published / "tables/peaks.tex").read_text()
    page = (published / "report.html").read_text()
    assert "=&lt;b&gt;" in page and "=<b>" not in page


def test_a_sweep_of_the_loss_takes_in_runs_from_before_that_key(study):
    study.add("per", [0.1, 0.1, 0.2], env="aime")
    add(study, "per", 0.3, "PER", swept={"loss": "mine:Loss"})
    collect(study.folder)
    assert {row["arm"] for row in study.rows("runs.csv")} == {"per loss=clip", "per loss=mine:Loss"}


def test_methods_with_a_learning_rate_each_are_still_compared(study):
    for seed in range(3):
        for method, rate, final in [("on_policy", 1, 0.2), ("freshper", 2, 0.5), ("freshper_is", 3, 0.4)]:
            tau = None if method == "on_policy" else 100
            study.add(
                method, [0, 0, final], seed=seed, tau=tau, learning_rate=rate, swept={"learning_rate": rate}
            )
    text = " ".join(study.report().split())
    assert [row["gain_final"] for row in study.rows("tables/main.csv")] == ["", "0.3", "0.2"]
    assert "FreshPER (τ=100, learning_rate=2) is compared with On-policy (learning_rate=1)" in text
    effects = {row["claim"]: (row["effect"], row["verdict"]) for row in study.rows("tables/claims.csv")}
    assert (effects["P1"], effects["P4"]) == (("0.3", "supported"), ("-0.1", "supported"))
    assert study.rows("tables/peaks.csv")[0]["relative_peak_gain"] == "1.5"


def test_grouping_the_curves_by_arm_drops_none_and_mixes_none(study):
    study.add_swept("on_policy", 0.1)
    study.add_swept("on_policy", 0.2, slippery=True)
    study.add_swept("freshper", 0.3)
    study.add_swept("freshper", 0.4, capacity=64)
    collect(study.folder)
    finals = pd.read_csv(study.folder / "curves.csv").query("iteration == 4").groupby("arm").success.mean()
    assert finals.to_dict() == {
        "on_policy slippery=false": 0.1,
        "on_policy slippery=true": 0.2,
        "freshper tau=100 capacity=5000 slippery=false": 0.3,
        "freshper tau=100 capacity=64 slippery=false": 0.4,
    }
