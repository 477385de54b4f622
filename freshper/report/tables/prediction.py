"""Each method's gain in two studies."""

from freshper.report.numbers import estimate_columns, interval
from freshper.report.prediction import TwoStudies
from freshper.report.statistics import SEEDS_FOR_INTERVAL
from freshper.report.tables.markup import Section, Table


def prediction_table(found: TwoStudies) -> Table:
    predictor, outcome = found
    rows, records = [], []
    for arm, *gains in zip(outcome.arms, predictor.gains, outcome.gains, strict=True):
        rows.append([arm.name, *(interval(gain, 3, "+") for gain in gains)])
        named = dict(zip(("gain_beside", "gain"), gains, strict=True))
        records.append({"method": arm.method} | estimate_columns(named, named))
    notes = [
        found.agreement,
        *(side.description for side in found),
        f"Gains are paired by seed, and settings have equal weight. From {SEEDS_FOR_INTERVAL} seeds up, ± is "
        "the 95% interval: Student's for one setting, and Welch's for several.",
    ]
    section = Section("Gain over on-policy training", "final success", rows)
    caption = f"Does {predictor.name} predict {outcome.name}?"
    return Table(caption, ("Method", predictor.name, outcome.name), [section], notes, records)
