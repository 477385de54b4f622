import math
import shutil

import pytest
from drawn import figure_text, legend_labels
from matplotlib.colors import to_rgb
from numpy.testing import assert_allclose
from PIL import Image

from freshper.report import draw

CURVE = [0.2, 0.6, 0.4]


def band_at(axes, iteration):
    (band,) = axes.collections
    heights = [y for x, y in band.get_paths()[0].vertices if x == iteration]
    return min(heights), max(heights)


@pytest.mark.parametrize(
    ("finals", "band", "caption"),
    [
        ([0.3, 0.5], (0.3, 0.5), "of two seeds, their range."),
        ([0.3, 0.4, 0.5], (0.151586, 0.648414), "Seeds: 3. Lines: the mean over seeds. Bands: Student-t"),
        ([0.2, 0.4, 0.6], (0, 0.896828), "Scale: mini."),
    ],
)
def test_a_line_is_the_mean_and_the_caption_names_its_band(study, figures, finals, band, caption):
    for seed, final in enumerate(finals):
        study.add("per", [0.2, 0.6, final], seed=seed)
    study.report()
    (axes,) = figures["text"].axes
    assert_allclose(axes.lines[0].get_xydata(), [[0, 0.2], [2, 0.6], [4, 0.4]])
    assert_allclose(band_at(axes, 4), band, atol=1e-6)
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("Iteration", "Test success")
    assert caption in figure_text(figures["text"])


def test_unfinished_runs_are_drawn_apart_from_the_mean(study, figures):
    study.add("freshper", CURVE, tau=100)
    study.add("freshper", [0.9, 0.9, 0.9], tau=100, seed=1, finished=False)
    study.add("per", [], env="aime")
    study.report()
    empty, drawn = figures["text"].axes
    assert [text.get_text() for text in empty.texts[:-1]] == ["No finished run"]
    assert [list(line.get_ydata()) for line in drawn.lines] == [CURVE, [0.9, 0.9, 0.9]]
    assert [line.is_dashed() for line in drawn.lines] == [False, True] and not drawn.collections
    assert legend_labels(figures["text"].legends[0]) == ["FreshPER", "Unfinished run"]
    assert "τ = 100 updates 1/2 seeds: FreshPER" in figure_text(figures["text"])


def test_each_figure_shows_its_arms_and_goes_when_they_do(study, figures):
    study.add("on_policy", CURVE)
    study.add("per", CURVE, env="geoqa", label={"figure": "vision"})
    study.add("per", CURVE, env="cliffwalking", label={"figure": "controls"})
    swept = [study.add("freshper", [0.2, 0.2, 1 / tau], tau=tau) for tau in (10, 100, math.inf)]
    study.add("freshper_is", [0.2, 0.2, 0.7], tau=10)
    study.report()

    lines = {name: figure.axes[0].lines for name, figure in figures.items() if name != "gains"}
    assert {name: [line.get_ydata()[-1] for line in drawn] for name, drawn in lines.items()} == {
        "text": [0.4, 0.01, 0.7],
        "vision": [0.4],
        "tau": [0.4, 0.1, 0.01, 0],
        "controls": [0.4],
        "importance_weights": [0.4, 0.1, 0.7],
    }
    assert legend_labels(figures["tau"].legends[0]) == [
        "On-policy",
        *(f"FreshPER (τ={tau})" for tau in (10, 100, "∞")),
    ]
    assert "τ in updates: FreshPER 100, FreshPER+IS 10" in figure_text(figures["gains"])
    text, weights, tau = (
        [to_rgb(line.get_color()) for line in lines[name]] for name in ("text", "importance_weights", "tau")
    )
    assert text == weights
    assert len(set(weights)) == 3
    assert sum(tau[1]) > sum(tau[2]) > sum(tau[3])

    for folder in [*swept, swept[0].parents[1] / "freshper_is-10" / "seed0"]:
        (folder / "result.json").unlink()
        (folder / "metrics.jsonl").unlink()
    study.report()
    assert {path.stem for path in study.figures.iterdir()} == {"text", "vision", "controls"}
    tables = {path.stem for path in study.folder.glob("tables/*")}
    assert tables == {
        "main",
        "claims",
        "across",
        "paper",
        "peaks",
        "accounts",
        "main_long",
    }


def test_gains_are_paired_by_seed_and_drawn_with_their_interval(study, figures):
    for seed, (baseline, ours) in enumerate([(0.1, 0.2), (0.5, 0.7), (0.3, 0.6), (0.9, None)]):
        study.add("on_policy", [0.2, 0.6, baseline], seed=seed, label={"metric": "score"})
        study.add("per", [0.2, 0.9, ours] if ours else [], seed=seed, label={"metric": "score"})
    study.add("per", CURVE, env="aime")  # it has no baseline, and so no panel
    study.report()
    (axes,) = figures["gains"].axes
    bar, mean, seeds = axes.collections
    assert_allclose(seeds.get_offsets()[:, 0], [0.1, 0.2, 0.3])
    assert_allclose(mean.get_offsets()[:, 0], [0.2])
    assert_allclose(bar.get_segments()[0][:, 0], [0.2 - 0.248414, 0.2 + 0.248414], atol=1e-6)
    assert [tick.get_text() for tick in axes.get_yticklabels()] == ["PER"]
    assert "3/4 seeds: PER" in figure_text(figures["gains"])


def test_settings_with_different_taus_share_a_legend_and_its_shades(study, figures):
    for env, taus in {"aime": (10, 20), "gsm8k": (20, 40)}.items():
        for tau in taus:
            study.add("freshper", CURVE, env=env, tau=tau)
    study.report()
    [legend] = figures["tau"].legends
    assert legend_labels(legend) == [f"FreshPER (τ={tau})" for tau in (10, 20, 40)]
    light, middle, dark = (line.get_color() for line in legend.legend_handles)
    shades = [[line.get_color() for line in axes.lines] for axes in figures["tau"].axes]
    assert shades == [[light, middle], [middle, dark]] and sum(light) > sum(middle) > sum(dark)


@pytest.mark.filterwarnings("error")
def test_the_csvs_alone_redraw_the_same_files(study):
    page = study.folder / "report.html"

    def outputs():
        return {path.name: path.read_bytes() for path in [*study.folder.glob("*/*.*"), page]}

    study.add("freshper", CURVE, tau=100, label={"title": r"Not maths: $\nonsense^$, Жук"})
    text, first = study.report(), outputs()
    for folder in ("runs", "tables", "figures"):
        shutil.rmtree(study.folder / folder)
    page.unlink()
    assert draw(study.folder, study.figures) == text
    assert outputs() == first
    with Image.open(study.figures / "text.png") as png:
        assert (png.format, png.convert("RGB").getpixel((0, 0))) == ("PNG", (255, 255, 255))
    assert b"/FontFile2" in first["text.pdf"]
    assert b"Date" not in first["text.pdf"]
