"""What every kind of panel gives the page, and the strokes that they share."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgb
from matplotlib.ticker import MaxNLocator

from freshper.report.arm import Arm, varied_keys
from freshper.report.methods import LINE_MARKERS
from freshper.report.study import Setting
from freshper.report.values import spelled

DASHES = ("-", (0, (4, 1.5)), (0, (1, 1.2)), (0, (5, 1.2, 1, 1.2)))


class Stroke(NamedTuple):
    """Named as matplotlib names them."""

    color: str
    marker: str
    linestyle: Any = "-"
    linewidth: float = 1.2
    markersize: float = 3.6
    markeredgewidth: float = 0
    markerfacecolor: str | None = None


def marked_stroke(arm: Arm) -> Stroke:
    _, colour, marker = arm.style
    return Stroke(colour, marker, markeredgewidth=0.8 * (marker in LINE_MARKERS))


@dataclass(frozen=True)
class Panel(ABC):
    """One pair of axes, with some arms of one setting."""

    setting: Setting
    arms: list[Arm]

    row_height: ClassVar[float] = 0.14  # in inches, for each of `row_names`

    @property
    def has_results(self) -> bool:
        return any(arm.curves for arm in self.arms)

    @property
    def title(self) -> str:
        return self.setting.title

    def row_names(self) -> list[str]:
        """The ticks of a vertical axis that lists arms. The page makes room for them."""
        return []

    def notes(self) -> list[str]:
        """The lines under the title."""
        return [spelled(self.setting.swept)]

    def strokes(self) -> dict[str, Stroke]:
        """The legend."""
        return {}

    @abstractmethod
    def draw(self, axes: Axes) -> None: ...


def label_values(axes: Axes, label: str) -> None:
    axes.set_ylabel(label)
    axes.yaxis.set_major_locator(MaxNLocator(6, min_n_ticks=3, steps=[1, 2, 5, 10]))


def tau_note(arms: Sequence[Arm]) -> str:
    decaying = [arm for arm in arms if arm.tau]
    if not decaying:
        return ""
    unit = " or ".join(dict.fromkeys(arm.age_unit for arm in decaying))
    if len({arm.tau for arm in decaying}) == 1:
        return f"τ = {decaying[0].tau_text} {unit}"
    if len({arm.method for arm in decaying}) == 1 and not varied_keys(decaying):
        return f"{decaying[0].name}, τ in {unit}"
    return f"τ in {unit}: " + ", ".join(f"{arm.name} {arm.tau_text}" for arm in decaying)


def lacking_seeds(arms: Mapping[str, Arm]) -> list[str]:
    unfinished = defaultdict(list)
    for label, arm in arms.items():
        if arm.is_unfinished:
            unfinished[arm.seeds_text].append(label)
    return [f"{count} seeds: {', '.join(labels)}" for count, labels in sorted(unfinished.items())]


def shade(colour: str, rank: int, shades: int) -> str:
    """The first is mixed with white and the last with black, the more so the more shades there are."""
    depth = 2 * rank / (shades - 1) - 1 if shades > 1 else 0
    share = abs(depth) * min(0.5, 0.1 + 0.1 * shades)
    parts = [max(part, 0.3) for part in to_rgb(colour)] if colour == "#000000" else to_rgb(colour)
    red, green, blue = ((1 - share) * part + share * (depth < 0) for part in parts)
    return to_hex((red, green, blue))
