"""How the arms of a setting may differ, and the differences that a report must flag."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from freshper.config.spec import RunSpec
from freshper.plugins import METHODS, PARTS, own_defaults
from freshper.runs.identity import Scope
from freshper.swept import splits_a_setting
from freshper.tuning.records import SearchRecord


def as_tuned(spec: RunSpec, values: Mapping[str, str]) -> RunSpec:
    """With its tuned keys marked as swept, so that another arm may differ from it in them."""
    own_pool = METHODS.load(spec.method).defaults.get("problem_pool")  # `auto` follows group_size
    return spec.model_copy(update={"swept": {**values} | ({"problem_pool": own_pool} if own_pool else {})})


def arms_share(spec: RunSpec, other: RunSpec) -> Scope:
    """The keys that both read, beyond what makes them different arms."""
    if spec.env != other.env:
        return Scope(lambda key: key in ("scale", "eval_split"), same_setting=False)
    both = spec.keys_read().keys() & other.keys_read().keys()
    ours, theirs = _defaults(spec), _defaults(other)
    planned = {"tau", "seed", *spec.swept, *other.swept}
    planned |= {key for key in ours | theirs if ours.get(key) != theirs.get(key)}
    blocks = tuple(f"{key}." for key in planned)
    return Scope(
        lambda key: (
            (key.partition(".")[0] in both or splits_a_setting(key)) and not f"{key}.".startswith(blocks)
        ),
        same_setting=not any(map(splits_a_setting, {*spec.swept, *other.swept})),
    )


def _defaults(spec: RunSpec) -> dict[str, Any]:
    method = METHODS.load(spec.method)
    defaults = {key: field.default for key, field in method.Keys.model_fields.items()}
    for kind in PARTS:
        defaults |= own_defaults(kind.load(getattr(spec, kind.key)))
    return defaults | dict(method.defaults)


def doubts(searches: list[SearchRecord]) -> Iterator[str]:
    """Names the arms whose start weights scored otherwise than most of the others'."""
    by_start = defaultdict(list)
    for search in searches:
        if search.winner:
            by_start[tuple(curve[0] for curve in search.best.curves if curve)].append(search.title)
    ranked = sorted(by_start, key=lambda start: -len(by_start[start]))
    for start in ranked[1:]:
        theirs, usual = (" and ".join(f"{one:.3f}" for one in scores) for scores in (start, ranked[0]))
        yield (
            f"{', '.join(dict.fromkeys(by_start[start]))}: the start weights scored {theirs}, against "
            f"{usual} for the rest, on the same problems and random numbers. Another processor can cause a "
            "small gap. A large one means that the task has changed."
        )
