"""Read a whole answer: one value or a list of them, each with its unit."""

import re
from collections.abc import Iterator
from functools import lru_cache

from freshper.grading.grammar import FUNCTIONS, UNION, Tree, Unreadable, parse
from freshper.grading.spelling import plain
from freshper.grading.words import nouns, split_unit

MAX_ANSWER_LENGTH = 500
_PIECE = re.compile(
    r"""(?P<grouped> (?<![\d.,])[1-9]\d{0,2}(?:,\d{3})+(?!,?\d))
      | (?P<opener> [(\[]|\\\{) | (?P<closer> [)\]]|\\\})
      | (?P<separator> (?:,\ ?)?\b(?:and|or)\b | [,;])
      | .""",
    re.VERBOSE,
)
# A sum left undone is no answer, and 2024-01-02 or 3-1 may be no sum.
_UNDONE_SUM = re.compile(r"[\d ./()+*-]*[\d)] ?[-+*(][\d ./()+*-]*")
_GROUPS = nouns("pair couple dozen quarter decade century fortnight", "")  # 8 pairs are not 8
_INFINITY = ("constant", "oo")


@lru_cache(maxsize=4096)
def read(text: str, counted: frozenset[str]) -> Tree | None:
    """The meaning of a `plain` text, or None unless every part of it is understood."""
    parts, separators, depth = [""], set[str](), 0
    for piece in _PIECE.finditer(text):  # Outside brackets, a comma either groups thousands or ends an item.
        depth += bool(piece["opener"]) - bool(piece["closer"])
        if piece["separator"] and not depth:
            parts.append("")
            separators.add(piece[0].strip(",; ") or ",")
        else:
            parts[-1] += piece[0] if depth else piece[0].replace(",", "")
    try:
        trees = [_item(part.strip(), counted) for part in parts]
    except Unreadable:
        return None
    items: list[Tree] = []
    for tree in trees:
        if (count := sum(node[0] == "±" for node in walk(tree))) > 1:
            return None
        items += [_with_sign(tree, sign) for sign in "+-"] if count else [tree]
    if len(items) == 1:
        return items[0]
    if any(item[0] == "relation" and item[1] != "=" for item in items):  # Here `or` differs from `and`.
        return ("or" if "or" in separators else "and", *items) if len(separators - {","}) < 2 else None
    return ("list", *items)


def with_unit(value: str, prose: str) -> tuple[str, str]:
    """Move a unit from the start of the prose that follows a value to that value."""
    if len(value) < MAX_ANSWER_LENGTH and re.match(r" ?(?:\\?%|°|\^ ?\{?\\circ|(?!in\b)[^\W\d])", prose):
        for end in reversed(list(re.finditer(r"[%°]|\w\b\}?", prose[:40].partition("\n")[0]))):
            text = f"{value} {prose[: end.end()].strip()}"
            tree = read(plain(text), _GROUPS)
            if tree and (tree[-1] if tree[0] == "relation" else tree)[0] == "unit":
                return text, prose[end.end() :]
    return value, prose


def walk(tree: Tree) -> Iterator[Tree]:
    yield tree
    for part in tree[1:]:
        if isinstance(part, tuple):
            yield from walk(part)


def names(tree: Tree) -> set[str]:
    return {node[1] for node in walk(tree) if node[0] == "name"}


def as_intervals(tree: Tree) -> Tree | None:
    """What `1 < x ≤ 2`, `x < 0 or x > 1` or `x ∈ [0, 1]` allows."""
    if tree[0] == "or":
        parts = [as_intervals(part) for part in tree[1:]]
        return (UNION, *parts) if all(parts) and len(names(tree)) == 1 else None
    if tree[0] != "relation" or len(names(tree)) != 1:
        return None
    signs, sides = tree[1], list(tree[2:])
    if signs == "∈" and sides[0][0] == "name":
        return tuple(sides[1])
    if set(signs) <= set(">≥"):
        signs, sides = signs[::-1].replace(">", "<").replace("≥", "≤"), sides[::-1]
    if len(sides) == 2 and sides[0][0] == "name":
        signs, sides = "<" + signs, [("-", _INFINITY), *sides]
    elif len(sides) == 2:
        signs, sides = signs + "<", [*sides, _INFINITY]
    if len(sides) != 3 or sides[1][0] != "name" or not set(signs) <= set("<≤"):
        return None
    return ("(["[signs[0] == "≤"] + ")]"[signs[1] == "≤"], sides[0], sides[2])


def _item(text: str, counted: frozenset[str]) -> Tree:
    value, unit = split_unit(text, counted)
    if _UNDONE_SUM.fullmatch(value):
        raise Unreadable
    tree = parse(value)
    if tree[:2] == ("relation", "=") and tree[2][0] == tree[3][0] == "()" and len(tree[2]) == len(tree[3]):
        return ("list", *(("relation", "=", *sides) for sides in zip(tree[2][1:], tree[3][1:], strict=True)))
    if not unit:
        return tree
    last = tree[-1] if tree[0] == "relation" else tree
    # In 2x + 3 m the m is a variable. In sin 30° and 1 + 2% the sign belongs to the last number alone.
    in_function = unit == "°" and any(node[0] in FUNCTIONS for node in walk(last))
    in_sum = unit == "%" and last[0] == "+" and re.search(r"[^=\s] ?[-+]", value)
    if names(last) or in_function or in_sum:
        return parse(text)
    return (*tree[:-1], ("unit", unit, last)) if tree[0] == "relation" else ("unit", unit, tree)


def _with_sign(tree: Tree, sign: str) -> Tree:
    parts = (_with_sign(part, sign) if isinstance(part, tuple) else part for part in tree[1:])
    return (sign if tree[0] == "±" else tree[0], *parts)
