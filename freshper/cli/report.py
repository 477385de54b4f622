"""Connects the report to the project's folders."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from freshper.config.study import FIGURES, RESULTS, results_folder
from freshper.errors import UserError, choose
from freshper.io import locked
from freshper.report import collect, draw, page_file
from freshper.report.beside import draw_beside
from freshper.report.chosen import draw_chosen
from freshper.report.effort import EFFORTS
from freshper.results.origins import unpack_specs

# The same arms, tuned at two scales: `figures` shows whether one predicts the other.
_PRETRAINED, _MINIATURE = RESULTS / "published/pretrained", RESULTS / "published/leaderboard"


def report(
    study: Annotated[str, Argument(help="A study's name or its results folder.")] = "quick",
    published: Annotated[bool, Option("--published", help="Redraw the published results instead.")] = False,
    against: Annotated[str, Option(help=f"The curves' axis: {', '.join(EFFORTS)}.")] = "iterations",
    arm: Annotated[
        list[str] | None,
        Option(help="Draw only these arms, for a paper, in this order. Repeat it: --arm 'freshper as Ours'."),
    ] = None,
    beside: Annotated[
        str | None, Option(help="Draw only how another study's gains predict this one's: its name or folder.")
    ] = None,
) -> None:
    """Draw a study's tables, figures and report.html from the runs that have finished."""
    if published and (arm or beside):
        raise UserError(
            f"{'--arm' if arm else '--beside'} needs one study. "
            "Leave out --published, and name one, such as published/mini."
        )
    if beside and (arm or against != "iterations"):
        raise UserError("--beside compares the final values of all methods. Leave out --arm and --against.")
    if beside:
        print(_beside(collected(study), collected(beside)))
    elif arm:
        print(_chosen(collected(study), arm, against))
    else:
        print(redraw_published(against) if published else report_study(study, against))


def report_study(name_or_folder: str, against: str = "iterations") -> str:
    return _drawn(collected(name_or_folder), against)


def collected(name_or_folder: str) -> Path:
    """The study's folder, with its CSV files brought up to date if it holds runs."""
    folder = results_folder(name_or_folder)
    if (folder / "runs").is_dir():
        with locked(folder):
            collect(folder)
    return folder


def redraw_published(against: str = "iterations") -> str:
    """Where nothing is published, as in a folder made by `freshper init`, redraw the user's own studies."""
    curves = sorted(RESULTS.glob("published/*/curves.csv")) or sorted(RESULTS.glob("*/curves.csv"))
    if not curves:
        return (
            f"Nothing to draw yet: no study under {RESULTS}/ has curves. Run one with `snakemake --cores 2`. "
            "The published results come with a clone of the project."
        )
    folders = [path.parent for path in curves]
    drawn = [_drawn(folder, against) for folder in folders]
    if {_PRETRAINED, _MINIATURE} <= set(folders):
        drawn.append(_beside(_PRETRAINED, _MINIATURE))
    return "\n\n".join(drawn)


def _drawn(folder: Path, against: str) -> str:
    figures = _figures_folder(folder)
    if (against := choose("axis", against, EFFORTS)) != "iterations":
        figures /= f"against_{against}"
    figures.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        unpack_specs(folder)
    table = draw(folder, figures, against)
    places = f"Report:  {page_file(folder, against)}\nTables:  {folder / 'tables'}\nFigures: {figures}"
    return f"{table}\n\n{places}"


def _chosen(folder: Path, arms: list[str], against: str) -> str:
    target = _figures_folder(folder) / "chosen"
    with locked(folder):
        table = draw_chosen(folder, target, arms, against)
    return f"{table}\n\nTables and figures: {target}"


def _beside(folder: Path, other: Path) -> str:
    target = _figures_folder(folder) / f"beside_{other.resolve().name}"
    with locked(folder):
        table = draw_beside(folder, other, target)
    return f"{table}\n\nTable and figure: {target}"


def _figures_folder(folder: Path) -> Path:
    """The same place under paper_figures/ as the study has under results/."""
    named = folder.resolve() if folder.name in ("", "..") else folder
    home = next((parent for parent in named.parents if parent.name == RESULTS.name), None)
    return home.parent / FIGURES / named.relative_to(home) if home else folder / "figures"
