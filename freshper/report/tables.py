"""The main table and the two ablation tables."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from freshper.files import write_text
from freshper.report.csv_files import write_csv
from freshper.report.markup import Section, Table, as_latex, as_markdown, as_text
from freshper.report.methods import BASELINE
from freshper.report.records import FORMAT
from freshper.report.statistics import SEEDS_FOR_INTERVAL, Estimate, Gain, final_measures, gain, summaries
from freshper.report.study import Arm, Setting

HEADER = ("Method", "τ", "Seeds", "Start", "Final", "Peak", "Mean", "Δ final", "Δ peak", "Also final")
ABSENT = "–"


@dataclass(frozen=True)
class Row:
    arm: Arm
    summaries: dict[str, Estimate]
    finals: dict[str, Estimate]
    gain: Gain | None  # over on-policy
    weights_effect: Gain | None  # over the same τ without importance weights


Block = tuple[Setting, list[Row]]


def write_tables(settings: Sequence[Setting], folder: Path) -> str:
    """Write each table as Markdown, LaTeX and CSV, and return the main one as text."""
    main = [(setting, [_row(setting, arm) for arm in setting.main_arms()]) for setting in settings]
    main_table = _table("Main results", main, remarks=list(_further_measures(main)))
    _write(folder / "main", main_table, main)
    ablations = {
        "tau": ("The decay constant τ", _tau_rows),
        "importance_weights": ("Importance weights (IS)", _weight_rows),
    }
    for name, (caption, rows_of) in ablations.items():
        blocks = [(setting, rows) for setting in settings if (rows := rows_of(setting))]
        if any(row.arm.curves for _, rows in blocks for row in rows if row.arm.method != BASELINE):
            _write(folder / name, _table(caption, blocks, remarks=[]), blocks)
        else:
            for suffix in (".md", ".tex", ".csv"):
                (folder / name).with_suffix(suffix).unlink(missing_ok=True)
    return as_text(main_table)


def _tau_rows(setting: Setting) -> list[Row]:
    return [_row(setting, arm) for arm in setting.beside_baseline([*chain(*setting.tau_sweeps())])]


def _weight_rows(setting: Setting) -> list[Row]:
    pairs = setting.weight_pairs()
    effects = {(arm.method, arm.tau): gain(arm, plain, setting.spec.metric) for plain, arm in pairs}
    arms = setting.beside_baseline([*chain(*pairs)])
    return [_row(setting, arm, effects.get((arm.method, arm.tau))) for arm in arms]


def _row(setting: Setting, arm: Arm, weights_effect: Gain | None = None) -> Row:
    metric, baselines = setting.spec.metric, setting.arms_of(BASELINE)
    over_baseline = gain(arm, baselines[0], metric) if baselines and arm.method != BASELINE else None
    return Row(arm, summaries(arm, metric), final_measures(arm), over_baseline, weights_effect)


def _write(stem: Path, table: Table, blocks: list[Block]) -> None:
    write_text(stem.with_suffix(".md"), as_markdown(table))
    write_text(stem.with_suffix(".tex"), as_latex(table))
    write_csv(stem.with_suffix(".csv"), [_record(setting, row) for setting, rows in blocks for row in rows])


def _record(setting: Setting, row: Row) -> dict[str, object]:
    def columns(prefix: str, estimates: Mapping[str, Estimate], names: Sequence[str]) -> dict[str, object]:
        cells: dict[str, object] = {}
        for name in names:
            value = estimates.get(name)
            cells[f"{prefix}{name}"] = value and _rounded(value.mean)
            cells[f"{prefix}{name}_ci95"] = value and _rounded(value.margin)
        return cells

    shared = ("metric", "eval_split", "scale", "iterations", "age_unit")
    compared = ("final", "peak", "mean")
    record = {
        "format": FORMAT,
        "env": setting.spec.env,
        "title": setting.title,
        "method": row.arm.method,
        "tau": row.arm.tau,
        **{name: getattr(setting.spec, name) for name in shared},
        "problems": setting.distinct_problems,
        "seeds": len(row.arm.curves),
        "planned_seeds": row.arm.planned_seeds,
        **columns("", row.summaries, ("start", *compared)),
        "paired_seeds": row.gain and row.gain.seeds,
        **columns("gain_", row.gain.differences if row.gain else {}, compared),
        "relative_peak_gain": row.gain and _rounded(row.gain.relative_peak),
        **columns("final_", row.finals, ("success", "score", *row.finals)),
    }
    if row.weights_effect:
        record |= columns("weights_effect_", row.weights_effect.differences, compared)
    return record


def _rounded(value: float | None) -> float | None:
    """Without the last bits, which differ between machines, and without the sign of −0."""
    return None if value is None else round(value, 8) + 0.0


def _table(caption: str, blocks: list[Block], remarks: list[str]) -> Table:
    sections = [Section(setting.title, _details(setting), _lines(setting, rows)) for setting, rows in blocks]
    rows = [row for _, rows in blocks for row in rows]
    return Table(caption, HEADER, sections, [*remarks, *_notes(rows)])


def _details(setting: Setting) -> str:
    spec, problems = setting.spec, setting.distinct_problems
    details = [f"{spec.eval_split} {spec.metric}", f"{spec.scale} scale", f"{spec.iterations} iterations"]
    if problems is not None:
        details.append(f"{problems} distinct problem{'s' * (problems != 1)}")
    if any(arm.tau for arm in setting.arms):
        details.append(f"τ in {spec.age_unit}")
    return ", ".join(details)


def _lines(setting: Setting, rows: list[Row]) -> list[list[str]]:
    beside = "score" if setting.spec.metric == "success" else "success"
    places = _places([value for row in rows for value in row.summaries.values()])
    places_beside = _places([row.finals[beside] for row in rows if row.finals])
    lines = []
    for row in rows:
        arm = row.arm
        seeds = f"{len(arm.curves)}/{arm.planned_seeds}" if arm.is_unfinished else str(len(arm.curves))
        start = _number(row.summaries["start"].mean, places) if arm.curves else ABSENT
        results = [_interval(row.summaries.get(name), places) for name in ("final", "peak", "mean")]
        also = f"{beside} {_number(row.finals[beside].mean, places_beside)}" if arm.curves else ABSENT
        lines.append([arm.name, arm.tau_text, seeds, start, *results, *_gain_cells(row.gain, places), also])
        if effect := row.weights_effect:
            changes = [
                _interval(effect.differences.get(name), places, "+") for name in ("final", "peak", "mean")
            ]
            lines.append(["Effect of IS", arm.tau_text, str(effect.seeds), "", *changes, "", "", ""])
    return lines


def _gain_cells(over_baseline: Gain | None, places: int) -> list[str]:
    if over_baseline is None:
        return ["", ""]
    relative = over_baseline.relative_peak
    return [
        _interval(over_baseline.differences.get("final"), places, "+"),
        ABSENT if relative is None else f"{_number(100 * relative, 0, '+')}%",
    ]


def _further_measures(blocks: list[Block]) -> Iterator[str]:
    for setting, rows in blocks:
        by_measure = defaultdict(list)
        for row in rows:
            for name, value in row.finals.items():
                if name not in ("success", "score", "valid"):
                    by_measure[name].append(f"{row.arm.name} {_number(value.mean, _places([value]))}")
        for name, values in by_measure.items():
            yield f"Final {name.replace('_', ' ')} on {setting.title}: {', '.join(values)}."


def _notes(rows: list[Row]) -> Iterator[str]:
    yield "Start is iteration 0. Peak and Mean are taken over each seed's evaluations, then averaged."
    if any(row.gain for row in rows):
        yield "Δ is the gain over on-policy, paired by seed; Δ peak is relative and needs a baseline above 0."
    if any(row.weights_effect for row in rows):
        yield "Effect of IS is FreshPER with importance weights minus FreshPER without, paired by seed."
    if any(len(row.arm.curves) >= SEEDS_FOR_INTERVAL for row in rows):
        yield f"± gives the Student-t 95% interval over seeds, from {SEEDS_FOR_INTERVAL} seeds up."
    else:
        yield f"Below {SEEDS_FOR_INTERVAL} seeds there are no intervals: any difference may be noise."
    planned = sum(row.arm.planned_seeds for row in rows)
    if unfinished := planned - sum(len(row.arm.curves) for row in rows):
        yield f"Unfinished and left out: {unfinished} of these {planned} runs. Seeds shows finished/planned."


def _places(values: Sequence[Estimate]) -> int:
    """Decimal places that give the largest value about four digits."""
    largest = max((abs(value.mean) for value in values), default=0)
    return sum(largest < limit for limit in (10, 100, 1000))


def _interval(value: Estimate | None, places: int, sign: str = "") -> str:
    if value is None:
        return ABSENT
    return _number(value.mean, places, sign) + ("" if value.margin is None else f"±{value.margin:.{places}f}")


def _number(value: float, places: int, sign: str = "") -> str:
    return f"{value:{sign}z.{places}f}".replace("-", "−")
