"""The measured cost of an update in asynchronous runs, beside the FIFO paper's formula."""

from collections.abc import Sequence

from freshper.report import async_costs as costs
from freshper.report.arm import Arm
from freshper.report.effort import MU
from freshper.report.numbers import ABSENT, estimate_columns, interval, number, rounded
from freshper.report.statistics import estimate
from freshper.report.study import Setting
from freshper.report.tables.markup import Section, Table
from freshper.results.records import swept_columns

CAPTION = "The cost of an update when samplers generate while the learner trains"
HEADER = ("Method", "W", "T", "Ratio", "Samplers idle", "Learner idle", "μ", "Cost", "Formula", "Reference")
NOTES = [
    "W processes generate and T train. Ratio is the episodes trained on for each one played. μ is the device "
    "time that generating an episode took, over that of training on one.",
    "Cost is measured: W + T times the seconds of training, for each update, as a share of the same for "
    "on-policy training that takes turns on the same kind of device. It is the mean over seeds, with its 95% "
    "interval. It holds only if every process had a core or GPU to itself.",
    "Formula is (1 + W/T) / (1 + μ) with the row's μ, from Arnal et al. (arXiv 2604.08706). It assumes that "
    f"the learner never waits. Reference is the same with their μ = {MU} for Qwen2.5-7B, not measured here.",
]


def async_costs_table(settings: Sequence[Setting]) -> Table | None:
    sections, records = [], []
    for setting in settings:
        baseline = costs.synchronous_baseline(setting)
        unit = float(costs.seconds_per_update(baseline).mean()) if baseline else None
        if rows := [_row(setting, arm, unit) for arm in costs.asynchronous_arms(setting)]:
            details = (
                f"an on-policy update takes {unit:.3g} device seconds"
                if unit
                else "no synchronous on-policy arm"
            )
            sections.append(Section(setting.full_title, details, [cells for cells, _ in rows]))
            records += [record for _, record in rows]
    return Table(CAPTION, HEADER, sections, NOTES, records) if sections else None


def _row(setting: Setting, arm: Arm, unit: float | None) -> tuple[list[str], dict[str, object]]:
    (samplers, ranks), idle, mu = costs.split(arm), costs.idle_shares(arm), costs.measured_mu(arm)
    ratio = costs.total(arm, "episodes_trained").sum() / costs.total(arm, "episodes").sum()
    cost = {"cost": estimate(costs.seconds_per_update(arm) / unit)} if unit else {}
    formula, reference = ((1 + samplers / ranks) / (1 + value) for value in (mu, MU))
    cells = [arm.full_name, str(samplers), str(ranks), f"{ratio:.3g}", *(f"{share:.0%}" for share in idle)]
    cells += [
        number(mu, 2),
        interval(cost["cost"], 2) if cost else ABSENT,
        number(formula, 2),
        number(reference, 2),
    ]
    figures = {"replay_ratio": ratio, "sampler_idle": idle[0], "learner_idle": idle[1], "mu": mu}
    figures |= {"formula": formula, "reference": reference}
    return cells, {
        **{"env": setting.spec.env, "arm": arm.identifier, "samplers": samplers, "ranks": ranks},
        **{name: rounded(float(value)) for name, value in figures.items()},
        **estimate_columns(cost, ["cost"]),
        **swept_columns(setting.swept | arm.swept),
    }
