"""Each method's gain in one study against its gain in another."""

from dataclasses import dataclass

from matplotlib.axes import Axes

from freshper.report.figures.pages import Page
from freshper.report.figures.panels import DASHES, Panel, Stroke, label_values, marked_stroke
from freshper.report.prediction import TwoStudies
from freshper.report.statistics import SEEDS_FOR_INTERVAL


def prediction_page(found: TwoStudies) -> Page:
    predictor, outcome = found
    return Page(
        [GainAgainstGain(outcome.settings[0], outcome.arms, found)],
        f"Final success less on-policy's, with equal weight for each setting. {predictor.description} "
        f"{outcome.description} Bars: 95% intervals, from {SEEDS_FOR_INTERVAL} seeds up. "
        f"Dashed: equal gains. {found.agreement}",
        title=f"Does {predictor.name} predict {outcome.name}?",
    )


@dataclass(frozen=True)
class GainAgainstGain(Panel):
    found: TwoStudies

    @property
    def title(self) -> str:
        return "Gain over on-policy training"

    def notes(self) -> list[str]:
        return []

    def strokes(self) -> dict[str, Stroke]:
        return {arm.name: marked_stroke(arm)._replace(linestyle="none", markersize=5) for arm in self.arms}

    def draw(self, axes: Axes) -> None:
        predictor, outcome = self.found
        for x, y, stroke in zip(predictor.gains, outcome.gains, self.strokes().values(), strict=True):
            axes.errorbar(x.mean, y.mean, y.margin, x.margin, elinewidth=0.7, **stroke._asdict())
        axes.axhline(0, color="black", linewidth=0.6)
        axes.axvline(0, color="black", linewidth=0.6)
        axes.axline((0, 0), slope=1, color="0.4", linewidth=0.6, linestyle=DASHES[1])
        axes.tick_params(labelsize=6)
        axes.set_xlabel(f"Gain in {predictor.name}")
        label_values(axes, f"Gain in {outcome.name}")
