"""Learning curves on each named test set, and of each pass@k."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from freshper.report.effort import Effort
from freshper.report.figures.arms import main_arms_by_panel
from freshper.report.figures.curves import Curves
from freshper.report.figures.pages import Page, curves_page
from freshper.report.figures.sweeps import file_name
from freshper.report.study import Setting

NAMED_BY_THE_EVALUATION = ("test_set_", "pass_at_")


@dataclass(frozen=True)
class EvaluationCurves(Curves):
    k: int | None = None
    """Of pass@k. Without it, the curves are of the setting's metric."""

    @property
    def measure(self) -> str:
        return f"pass@{self.k}" if self.k else super().measure

    @property
    def axis_label(self) -> str:
        name = self.setting.success_name if self.measure == "success" else self.measure
        return name if "@" in name else name.capitalize()

    def notes(self) -> list[str]:
        setting = self.setting
        sampling = f"{setting.samples} samples, " * (setting.samples > 1) + setting.temperature_text
        lines = [line[0].upper() + line[1:] for line in (setting.test_set_title, sampling)]
        return [*lines, *super().notes()]


def evaluation_pages(settings: Sequence[Setting], against: Effort) -> dict[str, Page]:
    tested = [one for setting in settings for one in setting.on_each_test_set()]
    pages = {}
    for name in sorted({setting.test_set for setting in tested} - {""}):
        page = _page((setting for setting in tested if setting.test_set == name), None, against)
        pages[f"test_set_{name if len(name) <= 60 else file_name(name)}"] = replace(
            page, title=f"Test set: {name}"
        )
    for k in sorted({k for setting in tested for k in setting.pass_at()}):
        pages[f"pass_at_{k}"] = replace(_page(tested, k, against), title=f"pass@{k}")
    return pages


def _page(settings: Iterable[Setting], k: int | None, against: Effort) -> Page:
    """An arm is left out if one of its finished runs lacks the measure."""
    panels = []
    for setting in settings:
        for arms in main_arms_by_panel(setting):
            panel = EvaluationCurves(setting, arms, against, k=k)
            measured = [arm for arm in arms if arm.has_recorded(setting.column(panel.measure))]
            panels.append(replace(panel, arms=measured))
    return curves_page([panel for panel in panels if panel.has_results])
