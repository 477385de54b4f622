"""Points with intervals: ranks, gains over the baseline, trials, and one study beside another."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from freshper.analysis.differences import Prediction
from freshper.analysis.leaderboard import Leaderboard
from freshper.analysis.measures import gain_over_baseline
from freshper.analysis.statistics import SEEDS_FOR_INTERVAL, estimate
from freshper.analysis.study import LoadedStudy, spelled
from freshper.report.figures.plot import DASHES, Plot, Plots, lacking_seeds, tau_note
from freshper.report.tables import notes
from freshper.report.tables.cells import ABSENT, listed
from freshper.report.tables.leaderboard import ranking_cells, search_title, searches_by_setting

ROW_HEIGHT = 0.14  # in inches
BELOW = 0.3  # from a row's main mark to its second, in rows
LONGEST_NAME = 52
MOST_RANKINGS = 4


def _name_rows(axes: Axes, names: Sequence[str], label: str) -> None:
    """List names from the top down. A long one keeps both ends, since arms of a method differ at the end."""
    half = LONGEST_NAME // 2
    shortened = [
        name if len(name) <= LONGEST_NAME else f"{name[: half - 5]}…{name[-half - 4 :]}" for name in names
    ]
    axes.set_yticks(range(len(names)), shortened, size=6.5)
    axes.set(ylim=(len(names) - 0.4, -0.6), xlabel=label)
    axes.grid(False, axis="y")
    axes.xaxis.set_major_locator(MaxNLocator(3, min_n_ticks=2, steps=[1, 2, 5, 10]))


def _draw_estimates(axes: Axes, estimates: ArrayLike, colours: list[str], is_second: bool = False) -> None:
    """Draw a mean and its margin in each row: boldly, or thinly and a little below."""
    means, margins = np.nan_to_num(np.asarray(estimates, float)).T
    rows = np.arange(len(means)) + (BELOW if is_second else 0)
    axes.hlines(rows, means - margins, means + margins, colours, linewidth=0.5 if is_second else 1.1)
    size, faces = (7, "white") if is_second else (12, colours)
    axes.scatter(means, rows, size, faces, edgecolors=colours, linewidths=0.6, zorder=3)


def ranks(boards: Sequence[Leaderboard], order: Sequence[str] = ()) -> Plots:
    """Yield the rankings that have ranks or, of many, only the means over settings if there are any."""
    ranked = [own for own in zip(*(board.rankings for board in boards), strict=True) if own[0].is_ranked]
    if len(ranked) > MOST_RANKINGS and not order:
        ranked = [own for own in ranked if own[0].is_overall] or ranked
    if not ranked:
        return
    plot = Plot("ranks", "Leaderboard", len(ranked), columns=2)
    for axes, by_budget in zip(plot.axes, ranked, strict=True):
        ranking = by_budget[0]
        table = ranking.in_order(order)
        arms = [ranking.arms[name][0] for name in table.index]
        is_leader = table.index == ranking.table.best_rank.first_valid_index()
        for place in np.flatnonzero(is_leader | table.tied_with_leader):
            axes.axhspan(place - 0.4, place + 0.6, color="#F3EFDD", linewidth=0, zorder=0)
        for board, own in zip(boards, by_budget, strict=True):
            is_second = own is not ranking
            estimates = own.table.loc[table.index, ["value", "value_ci95"]]
            _draw_estimates(axes, estimates, [arm.style.colour for arm in arms], is_second)
            face, width = ("white", 0.5) if is_second else ("black", 1.2)
            axes.plot(
                [], "ko-", markerfacecolor=face, linewidth=width, mew=0.6, label=board.title.capitalize()
            )

        ranges = ranking_cells(ranking, table)["Rank"]
        names = [
            name if text == ABSENT else f"{name} [{text}]"
            for name, text in zip(table.label, ranges, strict=True)
        ]
        _name_rows(axes, names, ranking.metric_name.capitalize())
        if ranking.is_overall:
            title, remarks = ranking.title, [listed(setting.title for setting in ranking.settings)]
        else:
            title = ranking.settings[0].title
            remarks = [
                spelled(ranking.settings[0].swept),
                *lacking_seeds(dict(zip(arms, table.label, strict=True))),
            ]
        plot.heading(axes, title, remarks, height=ROW_HEIGHT * len(arms))
        plot.arms += arms
    sentences = [
        f"Marks: the mean of {plot.seeds_text}. Bars: its 95% t-interval. At equal episodes, brackets "
        "give the range of an arm's true rank, and shaded rows are tied with the highest mean, "
        "allowing for all pairs.",
        *(board.cost.caption for board in boards),
    ]
    plot.explanation = listed(sentences, " ")
    yield plot


def gains(study: LoadedStudy) -> Plots:
    """Yield each method's final success less the baseline's, seed by seed."""
    panels = []
    for setting in study.settings:
        by_arm = {arm: gain_over_baseline(arm) for arm in setting.main_arms.values()}
        panels.append({arm: values for arm, values in by_arm.items() if len(values)})
    panels = [panel for panel in panels if panel]
    if not panels:
        return
    baseline = notes.baseline_name(study)
    has_long_names = any(len(arm.title) > 16 for panel in panels for arm in panel)
    plot = Plot("gains", f"Gains over {baseline}", len(panels), columns=2 if has_long_names else None)
    for axes, by_arm in zip(plot.axes, panels, strict=True):
        arms = list(by_arm)
        setting, colours = arms[0].setting, [arm.style.colour for arm in arms]
        axes.axvline(0, color="black", linewidth=0.8)
        _draw_estimates(axes, [estimate(values) for values in by_arm.values()], colours)
        rows = np.repeat(range(len(arms)), [len(values) for values in by_arm.values()])
        seeds = np.concatenate(list(by_arm.values()))
        axes.scatter(seeds, rows + BELOW, 3, [colours[row] for row in rows], alpha=0.6, linewidths=0)
        _name_rows(axes, [arm.title for arm in arms], f"Gain in {setting.run['eval_split']} success")

        remarks = [spelled(setting.swept), tau_note(arms)]
        remarks += [f"{arm.title}: {spelled(arm.changes)}" for arm in arms if arm.changes]
        remarks += lacking_seeds({arm: arm.title for arm in arms})
        plot.heading(axes, setting.title, remarks, height=ROW_HEIGHT * len(arms))
        plot.arms += arms
    plot.explanation = (
        f"Final success less {baseline}'s, paired by seed. Marks: the mean. Dots: the seeds. "
        f"Bars: the Student-t 95% interval, from {SEEDS_FOR_INTERVAL} seeds up. Each panel has its own scale."
    )
    yield plot


def trials(study: LoadedStudy) -> Plots:
    """Yield, for each setting of a tuned study, how every trial of each search ended."""
    for searches in searches_by_setting(study.folder):
        searches = [search for search in searches if search.winner]
        if not searches:
            continue
        first = searches[0]
        plot = Plot(f"tuning_{Path(first.env).name}", f"Trials: {first.setting_title}", 1)
        [axes] = plot.axes
        points, names = [], []
        for row, search in enumerate(searches):
            scores = [trial.score for trial in search.trials if trial.score is not None]
            points += [(score, row) for score in scores]
            diverged = len(search.trials) - len(scores)
            names.append(
                f"{search_title(search)} ({diverged} diverged)" if diverged else search_title(search)
            )
        axes.plot(*zip(*points, strict=True), "o", color="0.35", markersize=2.4, mew=0, label="Trial")
        winners = np.array([search.best.score for search in searches])
        axes.plot(winners, range(len(searches)), "D", color="#0072B2", markersize=4, mew=0, label="Winner")
        _name_rows(axes, names, f"Final validation {first.metric}")
        axes.grid(True, axis="y")
        plot.heading(axes, first.setting_title, height=ROW_HEIGHT * len(names))
        plot.arms = [arm for arm in study.arms if arm.setting.env == first.env] or study.arms
        plot.explanation = "A point is a trial's mean over its seeds. tables/tuning.csv has its values."
        yield plot


def prediction(found: Prediction) -> Plots:
    """Yield each method's gain in one study against its gain in another."""
    predictor, outcome = found.predictor[0].study, found.outcome[0].study
    plot = Plot("prediction", f"Does {predictor.name} predict {outcome.name}?", 1)
    [axes] = plot.axes
    for row in found.gains.fillna(0).itertuples():
        arm = found.outcome[0].main_arms[row.method]
        _, colour, marker = arm.style
        axes.errorbar(
            row.gain_beside, row.gain, row.gain_ci95, row.gain_beside_ci95, "none", ecolor=colour, lw=0.7
        )
        axes.plot(row.gain_beside, row.gain, marker, color=colour, markersize=5, mew=0.6, label=arm.title)
        plot.arms.append(arm)
    axes.axhline(0, color="black", linewidth=0.6)
    axes.axvline(0, color="black", linewidth=0.6)
    axes.axline((0, 0), slope=1, color="0.4", linewidth=0.6, linestyle=DASHES[1])
    axes.set(xlabel=f"Gain in {predictor.name}", ylabel=f"Gain in {outcome.name}")

    baseline = notes.baseline_name(outcome)
    agreement, *descriptions = notes.two_studies(found)
    plot.heading(axes, f"Gain over {baseline}")
    plot.explanation = (
        f"Final success less {baseline}'s, with equal weight for each setting. {' '.join(descriptions)} "
        f"Bars: 95% intervals, from {SEEDS_FOR_INTERVAL} seeds up. Dashed: equal gains. {agreement}"
    )
    yield plot
