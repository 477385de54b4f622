"""Reasons to doubt that the arms of a setting were treated alike, short of those that refuse a comparison."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from freshper.tuning.records import SearchRecord


def doubts(searches: list[SearchRecord]) -> Iterator[str]:
    """Each names the arms that differ from most of the others."""
    chosen = [search for search in searches if search.winner]
    by_code, by_start = defaultdict(list), defaultdict(list)
    for search in chosen:
        by_code[tuple(search.code.items())].append(search)
        by_start[tuple(curve[0] for curve in search.best.curves if curve)].append(search)
    for usual, other, names in _minorities(by_code):
        yield f"{names}: tuned with other code than the rest, in {other_code(dict(usual), dict(other))}."
    for usual, other, names in _minorities(by_start):
        yield (
            f"{names}: the start weights scored {' and '.join(f'{one:.3f}' for one in other)}, against "
            f"{' and '.join(f'{one:.3f}' for one in usual)} for the rest, on the same problems and random "
            "numbers. Another processor can cause a small gap. A large one means that the task has changed."
        )


def other_code(one: Mapping[str, str], other: Mapping[str, str]) -> str:
    return ", ".join(sorted(name for name in {*one, *other} if one.get(name) != other.get(name)))


def _minorities(groups: Mapping[tuple, list[SearchRecord]]) -> Iterator[tuple[tuple, tuple, str]]:
    ranked = sorted(groups, key=lambda key: -len(groups[key]))
    for key in ranked[1:]:
        yield ranked[0], key, ", ".join(dict.fromkeys(search.title for search in groups[key]))
