"""Reads a whole answer into a tree: one value or a list of them, each with its unit."""

import re
from functools import lru_cache

from freshper.grading.grammar import FUNCTIONS, Tree, Unreadable, parse, variables, walk
from freshper.grading.spelling import countable_nouns, normalise_notation, split_unit

MAX_ANSWER_LENGTH = 500
_MAX_UNIT_LENGTH = 40
_PIECE = re.compile(
    r"""(?P<grouped> (?<![\d.,])[1-9]\d{0,2}(?:,\d{3})+(?!,?\d))    # 1,200
      | (?P<opener> [(\[]|\\\{) | (?P<closer> [)\]]|\\\})
      | (?P<separator> (?:,\ ?)?\b(?:and|or)\b | [,;])
      | .""",
    re.VERBOSE,
)
# A sum left undone is no answer, and 2024-01-02 or 3-1 may be no sum.
_UNDONE_SUM = re.compile(r"[\d ./()+*-]*[\d)] ?[-+*(][\d ./()+*-]*")
_MAY_START_A_UNIT = re.compile(r" ?(?:\\?%|°|\^ ?\{?\\circ|(?!in\b)[^\W\d])")
_MAY_END_A_UNIT = re.compile(r"[%°]|\w\b\}?")
_MULTIPLES = countable_nouns("pair couple dozen quarter decade century fortnight", "")  # 8 pairs are not 8.


@lru_cache(maxsize=4096)
def read_statement(text: str, nouns: frozenset[str]) -> Tree | None:
    """Return the meaning of a normalised text, or None unless every part of it is understood."""
    parts, conjunctions = _split_list(text)
    items: list[Tree] = []
    try:
        for part in parts:
            items += _expand_plus_minus(_read_item(part.strip(), nouns))
    except Unreadable:
        return None
    if len(items) == 1:
        return items[0]
    has_inequality = any(item[0] == "relation" and item[1] != "=" for item in items)
    if not has_inequality:
        return ("list", *items)
    if len(conjunctions) > 1:  # Between inequalities `or` differs from `and`, so a mix of them is unclear.
        return None
    return ("or" if "or" in conjunctions else "and", *items)


def _split_list(text: str) -> tuple[list[str], set[str]]:
    """Return the items of a list, and which of the words `and` and `or` stand between them."""
    parts = [""]
    conjunctions = set()
    depth = 0
    for piece in _PIECE.finditer(text):
        if piece["opener"]:
            depth += 1
        elif piece["closer"]:
            depth -= 1
        if depth:
            parts[-1] += piece[0]
        elif piece["separator"]:
            parts.append("")
            conjunctions.add(piece[0].strip(",; "))
        else:  # Outside brackets, a comma that ends no item groups thousands.
            parts[-1] += piece[0].replace(",", "")
    return parts, conjunctions - {""}


def _read_item(text: str, nouns: frozenset[str]) -> Tree:
    value, unit = split_unit(text, nouns)
    if _UNDONE_SUM.fullmatch(value):
        raise Unreadable
    tree = parse(value)
    if tree[:2] == ("relation", "="):
        _, _, left, right = tree
        if left[0] == right[0] == "()" and len(left) == len(right):  # (x, y) = (4, 1) is x = 4, y = 1.
            return ("list", *(("relation", "=", *sides) for sides in zip(left[1:], right[1:], strict=True)))
    if not unit:
        return tree

    # In 2x + 3 m the m is a variable. In sin 30° and 1 + 2% the sign belongs to the last number alone.
    last_side = _last_side(tree)
    is_in_function = unit == "°" and any(node[0] in FUNCTIONS for node in walk(last_side))
    is_in_sum = unit == "%" and last_side[0] == "+" and re.search(r"[^=\s] ?[-+]", value)
    if variables(last_side) or is_in_function or is_in_sum:
        return parse(text)
    with_unit = ("unit", unit, last_side)
    return (*tree[:-1], with_unit) if tree[0] == "relation" else with_unit


def _last_side(tree: Tree) -> Tree:
    return tuple(tree[-1]) if tree[0] == "relation" else tree


def _expand_plus_minus(tree: Tree) -> list[Tree]:
    """Return both values of a tree with one ±. With several, it is unclear which signs go together."""

    def with_sign(node: Tree, sign: str) -> Tree:
        kind, *parts = node
        parts = [with_sign(part, sign) if isinstance(part, tuple) else part for part in parts]
        return (sign if kind == "±" else kind, *parts)

    count = sum(node[0] == "±" for node in walk(tree))
    if count > 1:
        raise Unreadable
    return [with_sign(tree, "+"), with_sign(tree, "-")] if count else [tree]


def attach_unit(value: str, prose: str) -> tuple[str, str]:
    """Move the longest unit from the start of the prose that follows a value to that value."""
    if len(value) >= MAX_ANSWER_LENGTH or not _MAY_START_A_UNIT.match(prose):
        return value, prose
    first_line = prose[:_MAX_UNIT_LENGTH].partition("\n")[0]
    ends = [found.end() for found in _MAY_END_A_UNIT.finditer(first_line)]
    for end in reversed(ends):
        with_unit = f"{value} {prose[:end].strip()}"
        tree = read_statement(normalise_notation(with_unit), _MULTIPLES)
        if tree and _last_side(tree)[0] == "unit":
            return with_unit, prose[end:]
    return value, prose
