"""The five figures: which curves each shows, and what its caption says."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from freshper.report.layout import save_figure
from freshper.report.panels import Panel
from freshper.report.statistics import SEEDS_FOR_INTERVAL
from freshper.report.study import Arm, Setting


def write_figures(settings: Sequence[Setting], folder: Path) -> None:
    def main(figure: str) -> list[Panel]:
        return [Panel(setting, setting.main_arms()) for setting in settings if setting.spec.figure == figure]

    def ablation(choices: list[list[Arm]]) -> list[Panel]:
        chosen = [(setting, arms) for setting, arms in zip(settings, choices, strict=True) if arms]
        has_results = any(arm.curves for _, arms in chosen for arm in arms)
        return [Panel(setting, setting.beside_baseline(arms)) for setting, arms in chosen if has_results]

    figures = {
        "text": main("text"),
        "vision": main("vision"),
        "tau": ablation([_first_sweep(setting) for setting in settings]),
        "controls": main("controls"),
        "importance_weights": ablation([_default_pair(setting) for setting in settings]),
    }
    for name, panels in figures.items():
        paths = [folder / f"{name}.pdf", folder / f"{name}.png"]
        if any(panel.has_results for panel in panels):
            save_figure(panels, " ".join(_caption(panels)), paths)
        else:
            for path in paths:
                path.unlink(missing_ok=True)


def _first_sweep(setting: Setting) -> list[Arm]:
    """A panel has room for one method's sweep; the table has them all."""
    return next(iter(setting.tau_sweeps()), [])


def _default_pair(setting: Setting) -> list[Arm]:
    pairs = setting.weight_pairs()
    if not pairs:
        return []
    tau = setting.nearest_default([plain for plain, _ in pairs]).tau
    return [arm for pair in pairs for arm in pair if arm.tau == tau]


def _caption(panels: list[Panel]) -> Iterator[str]:
    scales = dict.fromkeys(panel.setting.spec.scale for panel in panels)
    arms = [arm for panel in panels for arm in panel.arms]
    counts = sorted({len(arm.curves) for arm in arms if arm.curves})
    yield f"Scale: {', '.join(scales)}."
    if counts == [1]:
        yield "One seed, so no bands."
    else:
        seeds = counts[0] if len(counts) == 1 else f"{counts[0]} to {counts[-1]}"
        bands = ["Student-t 95% interval"] if counts[-1] >= SEEDS_FOR_INTERVAL else []
        bands += ["range of the two seeds" + " where only two ran" * (len(counts) > 1)] if 2 in counts else []
        yield f"Lines: mean of {seeds} seeds. Bands: {', or '.join(bands)}."
    if any(arm.is_unfinished for arm in arms):
        yield "Unfinished runs are left out."
