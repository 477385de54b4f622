import re
import shutil
import subprocess

import numpy as np
import pytest
from drawn import figure_text, legend_labels
from support import ROOT
from typer.testing import CliRunner

from freshper.analysis.leaderboard import every_arm, leaderboards
from freshper.analysis.study import LoadedStudy
from freshper.cli import build_app
from freshper.errors import UserError
from freshper.report.drawing import study_tables, write_tables

NOISE = np.array([-0.01, 0, 0.01])
AWKWARD = r"[Ours] 100% & $x_1$ #2 \relax ~"


def report(study, *arms):
    arguments = ["report", str(study.folder), *(word for arm in arms for word in ("--arm", arm))]
    return CliRunner().invoke(build_app(["report"]), arguments, catch_exceptions=False).output


@pytest.fixture
def four_arms(study):
    study.add_arms({"on_policy": 0.3 + NOISE, "per": 0.9 + NOISE, "freshper": 0.6 + NOISE})
    study.add_arms({"freshper": 0.4 + NOISE}, tau=10)
    return study


def test_the_user_chooses_the_arms_their_names_and_their_order(four_arms, figures):
    printed = report(four_arms, "freshper tau=10", "on_policy as GRPO, as usual", f"freshper as {AWKWARD}")
    names = ["FreshPER (τ=10)", "GRPO, as usual", AWKWARD]
    assert [row["name"] for row in four_arms.rows("figures/chosen/leaderboard.csv")] == names
    assert legend_labels(figures["curves"].legends[0]) == names
    lines = figures["curves"].axes[0].lines
    assert [line.get_ydata()[-1] for line in lines] == pytest.approx([0.4, 0.3, 0.6])
    assert len({line.get_color() for line in lines}) == 3
    latex = four_arms.text("figures/chosen/leaderboard.tex")
    assert re.findall(r"& (\\textbf{\\boldmath )?(0\.\d)00", latex) == [
        *[("", "0.4"), ("", "0.3"), (r"\textbf{\boldmath ", "0.6")]
    ]
    assert "3 of the study's 4 arms" in printed and "3 of the study's 4 arms" in latex
    assert not (four_arms.folder / "tables").exists()  # the study's own report is left alone


def test_a_panel_gives_the_tau_of_each_arm_that_the_user_has_named(four_arms, figures):
    report(four_arms, "freshper tau=10 as Fast", "freshper as Slow")
    assert "τ in updates: Fast 10, Slow 100" in figure_text(figures["curves"])


@pytest.mark.parametrize(
    ("arms", "message"),
    [
        (["per"], "two or more arms"),
        (["per", "PER as Again"], "repeats PER"),
        (["per as X", "freshper as X"], "repeats X"),
        (["per", "fresh as Ours"], "Did you mean 'freshper'"),
    ],
)
def test_a_bad_choice_is_refused_before_anything_is_drawn(four_arms, arms, message):
    with pytest.raises(UserError, match=message):
        report(four_arms, *arms)
    assert not four_arms.figures.exists()


@pytest.mark.slow
@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs LaTeX")
def test_tables_and_figures_compile_and_fit_their_pages(study):
    for env in range(7):
        study.add_arms({f"mine:M{n}": n / 20 + NOISE for n in range(18)}, env=f"a_setting_{env}")
    study.tables()
    report(study, f"mine:M3 as {AWKWARD}", "mine:M9")
    shutil.copytree(ROOT / "results/published/mini", mini := study.folder / "mini")
    published = LoadedStudy(mini)
    write_tables(
        study_tables(published, leaderboards(published, every_arm(published)), []), mini / "tables", False
    )
    chosen = [f"figures/chosen/{name}" for name in ("leaderboard", "ranks", "curves")]
    floats = ["tables/main", "tables/leaderboard", "mini/tables/main", "mini/tables/leaderboard", *chosen]
    (study.folder / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,longtable,graphicx}\graphicspath{{figures/chosen/}}"
        r"\begin{document}" + "".join(rf"\input{{{name}}}\clearpage" for name in floats) + r"\end{document}"
    )

    def run(*command):
        return subprocess.run(command, cwd=study.folder, capture_output=True, text=True, check=True).stdout

    log = run("pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex")
    assert f"({len(floats)} pages" in log and not re.search("Overfull|too large", log)
    assert run("pdftotext", "paper.pdf", "-").count("[Ours] 100% & $x") >= 3
    assert "Scale: mini" in study.text("figures/chosen/curves.tex")
    drawn = run("pdftotext", "figures/chosen/curves.pdf", "-")
    assert "Test success" in drawn and "mine:M9" in drawn and "Scale" not in drawn
