"""The values that each search chose. Its CSV file has a row for every run of every trial."""

from collections.abc import Iterator

from freshper.config.tune import ALWAYS_TUNED
from freshper.report.tables.markup import Section, Table
from freshper.report.tuning.words import arm_name, short
from freshper.tuning.fairness import doubts
from freshper.tuning.records import SearchRecord

_RULE = (
    "Each arm runs with the values of its trial that ended highest on the validation split. "
    "A winner's validation figure flatters it, so compare arms on the test split."
)
_EDGE = "* At an edge of the values tried, so a value beyond them might do better."


def choices_table(settings: list[list[SearchRecord]]) -> Table:
    searches = [search for own in settings for search in own]
    notes = [_RULE] + [_EDGE] * any(search.edges for search in searches)
    notes += [f"{own[0].setting_title}: {doubt}" for own in settings for doubt in doubts(own)]
    return Table(
        caption="The values that tuning chose",
        header=["Arm", "Trials", "Validation", *ALWAYS_TUNED, "Other keys"],
        sections=[Section(own[0].setting_title, _details(own[0]), [*map(_row, own)]) for own in settings],
        notes=notes,
        records=[record for search in searches for record in _records(search)],
    )


def _details(search: SearchRecord) -> str:
    seeds = f"seed{'s' * (len(search.seeds) > 1)} {', '.join(map(str, search.seeds))}"
    return f"validation {search.metric} after {search.iterations} iterations, on {seeds}"


def _row(search: SearchRecord) -> list[str]:
    if not search.winner:
        return [arm_name(search), str(len(search.trials)), "unfinished", *["–"] * len(ALWAYS_TUNED), ""]
    values = {key: short(text) + "*" * (key in search.edges) for key, text in search.best.values.items()}
    diverged = sum(trial.score is None for trial in search.trials)
    return [
        arm_name(search),
        f"{len(search.trials)}" + f" ({diverged} diverged)" * bool(diverged),
        f"{search.best.score:.3f}".replace("-", "−"),
        *(values.get(key, "–") for key in ALWAYS_TUNED),
        " ".join(f"{key}={value}" for key, value in values.items() if key not in ALWAYS_TUNED),
    ]


def _records(search: SearchRecord) -> Iterator[dict[str, object]]:
    for number, trial in enumerate(search.trials, 1):
        for seed, curve in zip(search.seeds, trial.curves, strict=False):
            is_winner = number == search.winner
            yield {
                **{"env": search.env, "method": search.method, "trials": len(search.trials), "trial": number},
                **{"seed": seed, "metric": search.metric, "validation": curve[-1] if curve else None},
                **{"diverged": not curve, "winner": is_winner, "edges": " ".join(search.edges) * is_winner},
                **{f"tuned.{key}": text for key, text in trial.values.items()},
            }
