"""The command `freshper report`, which knows where in a project each part of a report goes."""

import gc
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from freshper.config.study import FIGURES, RESULTS, results_folder
from freshper.errors import UserError, choose
from freshper.io import locked
from freshper.report import collect, draw, page_file
from freshper.results.origins import unpack_specs

AXES = ("iterations", "episodes", "updates", "tokens", "compute", "total_compute", "seconds")
# The same arms, tuned at two scales: `figures` shows whether one predicts the other.
_PRETRAINED, _MINIATURE = RESULTS / "published/pretrained", RESULTS / "published/leaderboard"


def report(
    study: Annotated[str, Argument(help="A study's name or its results folder.")] = "quick",
    published: Annotated[bool, Option("--published", help="Redraw the published results instead.")] = False,
    against: Annotated[str, Option(help=f"The curves' axis: {', '.join(AXES)}.")] = "iterations",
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
    gc.set_threshold(50_000)  # figures are made of many small objects, which are slow to sweep so often
    if beside:
        print(_beside(collected(study), collected(beside)))
    elif arm:
        print(_chosen(collected(study), arm, against))
    elif published:
        print(redraw_published(against))
    else:
        print(_drawn(collected(study), against))


def collected(name_or_folder: str) -> Path:
    """Return a study's folder, with its CSV files brought up to date if it holds runs."""
    folder = results_folder(name_or_folder)
    if (folder / "runs").is_dir():
        with locked(folder):
            collect(folder)
    return folder


def redraw_published(against: str = "iterations") -> str:
    """Redraw the published studies or, where there are none, as after `freshper init`, the user's own."""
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
    against = choose("axis", against, AXES)
    if against != "iterations":
        figures /= f"against_{against}"
    figures.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        unpack_specs(folder)
    table = draw(folder, figures, against)
    places = f"Report:  {page_file(folder, against)}\nTables:  {folder / 'tables'}\nFigures: {figures}"
    return f"{table}\n\n{places}"


def _chosen(folder: Path, arms: list[str], against: str) -> str:
    from freshper.report.drawing import draw_chosen  # `freshper --help` does not wait for pandas

    target = _figures_folder(folder) / "chosen"
    with locked(folder):
        table = draw_chosen(folder, target, arms, against)
    return f"{table}\n\nTables and figures: {target}"


def _beside(folder: Path, other: Path) -> str:
    from freshper.report.drawing import draw_beside

    target = _figures_folder(folder) / f"beside_{other.resolve().name}"
    with locked(folder):
        table = draw_beside(folder, other, target)
    return f"{table}\n\nTable and figure: {target}"


def _figures_folder(folder: Path) -> Path:
    """Return the same place under paper_figures/ as the study has under results/."""
    named = folder.resolve() if folder.name in ("", "..") else folder
    home = next((parent for parent in named.parents if parent.name == RESULTS.name), None)
    return home.parent / FIGURES / named.relative_to(home) if home else folder / "figures"
