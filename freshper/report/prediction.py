"""Whether one study predicts another: each method's gain over on-policy training in both."""

from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np

from freshper.errors import UserError
from freshper.report.arm import Arm
from freshper.report.methods import BASELINE
from freshper.report.numbers import counted, span
from freshper.report.statistics import Estimate, gains_over_baseline, weighted_sum
from freshper.report.study import Setting, methods_of
from freshper.results.loading import load_study


class Side(NamedTuple):
    """One study's gains in final success, in the mean over the settings that have all the methods."""

    name: str
    settings: list[Setting]
    arms: list[Arm]  # of the first of those settings, one for each method
    gains: list[Estimate]
    seed_counts: set[int]

    @property
    def description(self) -> str:
        models = ", ".join(dict.fromkeys(setting.spec.model for setting in self.settings))
        titles = "; ".join(setting.full_title for setting in self.settings)
        tuning = "tuned" if self.settings[0].is_tuned else "untuned"
        tuning += ", a rehearsal" * self.settings[0].is_rehearsal
        seeds = "1 seed" if self.seed_counts == {1} else f"{span(self.seed_counts)} seeds"
        return f"{self.name}: {titles} ({models}, {tuning}, {seeds})."


class TwoStudies(NamedTuple):
    predictor: Side
    outcome: Side

    @property
    def agreement(self) -> str:
        """Counts, since a few methods are too few for a correlation."""
        means = np.array([[gain.mean for gain in side.gains] for side in self]).round(8).T
        gaps = [one - other for one, other in combinations(means, 2)]
        signs, orders = (sum(np.sign(x) == np.sign(y) for x, y in pairs) for pairs in (means, gaps))
        text = f"The mean gain has the same sign for {signs} of {counted(len(means), 'method')}"
        return text + f", and the same order for {orders} of {counted(len(gaps), 'pair')}" * bool(gaps) + "."


def prediction(predictor: Path, outcome: Path) -> TwoStudies:
    if predictor.resolve() == outcome.resolve():
        raise UserError(f"{outcome} cannot be set beside itself. Name another study after --beside.")
    studies = {folder: load_study(folder) for folder in (predictor, outcome)}
    ours, theirs = (
        [m for m in methods_of(own) if any(_gains(s, m) for s in own)] for own in studies.values()
    )
    if not (methods := [method for method in ours if method in theirs]):
        raise UserError(
            f"{predictor} and {outcome} have no method in common that finished beside {BASELINE}. "
            f"Run {BASELINE} and one other method in both."
        )
    return TwoStudies(*(_side(folder, settings, methods) for folder, settings in studies.items()))


def _side(folder: Path, settings: Sequence[Setting], methods: Sequence[str]) -> Side:
    whole = [setting for setting in settings if all(_gains(setting, method) for method in methods)]
    if not whole:
        raise UserError(
            f"{folder}: no one setting has finished runs of {BASELINE} and all of {', '.join(methods)}, "
            "so their gains cannot be compared. Finish one."
        )
    samples = [[np.array(_gains(setting, method)) for setting in whole] for method in methods]
    return Side(
        folder.resolve().name,
        whole,
        [arm for method in methods if (arm := whole[0].main_arm(method))],
        [weighted_sum(own, [1 / len(whole)] * len(whole)) for own in samples],
        {len(sample) for own in samples for sample in own},
    )


def _gains(setting: Setting, method: str) -> list[float]:
    arm = setting.main_arm(method)
    return gains_over_baseline(setting, arm).tolist() if arm else []
