"""Reads an answer into a tree, from its first token to its last. Any unknown part makes it unreadable.

A tree is a tuple of a kind and its parts:

    ("number", "2.5"), ("name", "x"), ("constant", "pi")
    ("+", a, b, ...), ("-", a), ("±", a), ("*", a, b), ("/", a, b), ("^", a, b), ("root", a, degree)
    ("sin", a) and the other functions
    ("()", a, b, ...) for a tuple, ("[)", a, b) and the like for an interval, ("set", ...), ("matrix", ...)
    ("relation", "<≤", a, b, c) for a < b ≤ c
    ("unit", "cm", a), and ("list", ...), ("and", ...) and ("or", ...) of whole statements
"""

import re
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import lru_cache
from typing import Any

from freshper.grading.spelling import countable_nouns, is_product, normalise_notation, split_unit

Tree = tuple[Any, ...]

MAX_ANSWER_LENGTH = 500
MAX_NESTING = 20
UNION = "\N{UNION}"
FUNCTIONS = {"sin", "cos", "tan", "cot", "sec", "csc", "sinh", "cosh", "tanh", "arcsin", "arccos", "arctan"}
FUNCTIONS |= {"exp", "ln", "log", "abs"}
_CONSTANTS = {"pi": "pi", "e": "E", "i": "I", "∞": "oo", "inf": "oo", "infinity": "oo"}  # by SymPy's names
_WORDS = {*FUNCTIONS, "sqrt", "frac", "binom", "pi", "inf", "infinity"}
_GREEK = "alpha|beta|gamma|delta|epsilon|theta|lambda|mu|nu|rho|sigma|tau|phi|psi|omega"
_TOKEN = re.compile(
    rf"""\s*(?:
      (?P<repeating> \d*\.\d*)\\overline\{{(?P<period>\d+)\}}
    | (?P<number> (?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d{{1,3}}(?!\d))?)
    | (?P<name> ^[A-Za-z]\([\w ,]*\)(?=\ ?=)                        # the f(x) of "f(x) = ..."
        | ∠\ ?\w+ | [A-Z]{{2,4}}(?![a-z])                           # an angle, or a figure such as ABC
        | (?:[A-Za-z]|\\(?:{_GREEK})\ ?)_(?:\w|\{{[^{{}}]*\}})      # a letter with an index
        | \\(?:{_GREEK})(?![a-z]))
    | \\(?P<matrix> begin|end)\{{[pb]matrix\}}
    | (?P<word> \\?[A-Za-z]+ | ∞)
    | (?P<sign> \\[{{}}\\] | [-+±*/^_!°%=<>≤≥≠∈{UNION}:,&|(){{}}\[\]⌊⌋⌈⌉])
    | \S)""",
    re.VERBOSE,
)
_END = ""
_RELATIONS = {"=", "<", ">", "≤", "≥", "≠", "∈"}
_LEAVES = {"number", "name", "constant"}
_FENCES = {"|": ("|", "abs"), "⌊": ("⌋", "floor"), "⌈": ("⌉", "ceiling")}  # the closer and the function
_CLOSERS = {"(": (")", "]"), "[": (")", "]"), "{": ("}",), "\\{": ("\\}",)}
_STARTS_A_FACTOR = {"name", "constant", "frac", "sqrt", "binom", "(", "[", "{", *_FENCES, *FUNCTIONS}
_SUFFIXES: dict[str, Tree] = {"°": ("/", ("constant", "pi"), ("number", "180")), "%": ("number", "0.01")}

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


class Unreadable(Exception):
    """Some part of the text is unknown, or can be read in two ways."""


@lru_cache(maxsize=4096)
def parse_answer(text: str, nouns: frozenset[str]) -> Tree | None:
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
    tree = _parse_formula(value)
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
        return _parse_formula(text)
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
        tree = parse_answer(normalise_notation(with_unit), _MULTIPLES)
        if tree and _last_side(tree)[0] == "unit":
            return with_unit, prose[end:]
    return value, prose


def _parse_formula(text: str) -> Tree:
    text = re.sub(r"\\frac ?(\d) ?(\d)", r"\\frac{\1}{\2}", text).replace("·", "*").strip()
    is_only_letters = re.fullmatch("[A-Za-z ]{2,}", text) and _WORDS.isdisjoint(text.split())
    is_alphabetical = text.isalpha() and list(text) == sorted(text)
    if is_only_letters and not (is_alphabetical or set(text) <= set("xyz ")):  # It is no product like ab.
        raise Unreadable
    parser = _Parser(list(_tokens(text)))
    tree = parser.relation()
    parser.expect(_END)
    return tree


def walk(tree: Tree) -> Iterator[Tree]:
    """Yield the tree and every tree within it."""
    yield tree
    for part in tree[1:]:
        if isinstance(part, tuple):
            yield from walk(part)


def variables(tree: Tree) -> set[str]:
    return {node[1] for node in walk(tree) if node[0] == "name"}


def _tokens(text: str) -> Iterator[Tree]:
    for token in _TOKEN.finditer(text):
        word = (token["word"] or "").removeprefix("\\")
        if token["period"]:
            head, period = token["repeating"], token["period"]
            denominator = (10 ** len(period) - 1) * 10 ** len(head.partition(".")[2])
            yield ("number", str(Fraction(f"0{head}0") + Fraction(int(period), denominator)))
        elif token["number"] or token["name"]:
            yield (token.lastgroup, re.sub(r"[\s{}]", "", token[0]))
        elif word in _CONSTANTS:
            yield ("constant", _CONSTANTS[word])
        elif token["matrix"] or token["sign"] or word in _WORDS:
            yield (token["matrix"] or token["sign"] or word,)
        elif word == token["word"] and is_product(word):  # It is no LaTeX command.
            for letter in word:
                yield ("constant", _CONSTANTS[letter]) if letter in "ei" else ("name", letter)
        else:
            raise Unreadable


class _Parser:
    """A recursive-descent parser, with one method for each level of precedence, the loosest first."""

    def __init__(self, tokens: list[Tree]) -> None:
        self._stack = [(_END,), *reversed(tokens)]
        self._depth = 0
        self._is_between_bars = False

    @property
    def next(self) -> str:
        """Return the kind of the next token."""
        return str(self._stack[-1][0])

    def accept(self, *kinds: str) -> str | None:
        """Take the next token if it is of one of these kinds, and return its kind."""
        return self.expect(*kinds) if self.next in kinds else None

    def expect(self, *kinds: str) -> str:
        if self.next not in kinds:
            raise Unreadable
        return str(self._stack.pop()[0])

    def relation(self) -> Tree:
        sides = [self.union()]
        signs = ""
        while self.next in _RELATIONS:
            signs += self.expect(*_RELATIONS)
            sides.append(self.union())
        return ("relation", signs, *sides) if signs else sides[0]

    def union(self) -> Tree:
        return _joined(UNION, self._separated(UNION, self.ratio))

    def ratio(self) -> Tree:
        return _joined(":", self._separated(":", self.sum))

    def sum(self) -> Tree:
        terms = [self._signed(self.product)]
        while self.next in ("+", "-", "±"):
            terms.append(self._signed(self.product))
        return _joined("+", terms)

    def product(self) -> Tree:
        tree = self._mixed_number(self.power())
        while True:
            if self.accept("*"):
                tree = ("*", tree, self._mixed_number(self._signed(self.power)))
            elif self.accept("/"):
                tree = ("/", tree, self._signed(self.power))
                if self._factor_follows() or self.next == "/":  # 1/2x has two readings.
                    raise Unreadable
            elif self._factor_follows():
                tree = ("*", tree, self.power())
            else:
                return tree

    def power(self) -> Tree:
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise Unreadable
        tree = self.atom()
        if self.accept("!"):
            tree = ("factorial", tree)
        if self.accept("^"):
            tree = ("^", tree, self._signed(self.power))
        suffix = self.accept(*_SUFFIXES)
        if suffix:
            tree = ("*", tree, _SUFFIXES[suffix])
        self._depth -= 1
        return tree

    def atom(self) -> Tree:
        if self.next in _LEAVES:
            return self._stack.pop()
        kind = self.expect(*_STARTS_A_FACTOR, "\\{", "begin")
        if kind in _CLOSERS:
            return self._bracketed(kind)
        if kind in _FENCES:
            return self._fenced(kind)
        if kind in FUNCTIONS:
            return self._function(kind)
        if kind == "begin":
            rows = self._separated("\\\\", lambda: ("row", *self._separated("&", self.sum)))
            self.expect("end")
            return ("matrix", *rows)
        if kind == "sqrt":
            degree = self._argument() if self.next == "[" else ("number", "2")
            return ("root", self._argument(), degree)
        return ("/" if kind == "frac" else "binom", self._argument(), self._argument())

    def _bracketed(self, opener: str) -> Tree:
        items = [] if self.next == "\\}" else self._separated(",", self.relation)
        brackets = opener + self.expect(*_CLOSERS[opener])
        if len(items) == 1 and brackets in ("()", "[]", "{}"):  # They only group.
            return items[0]
        return ("set" if "{" in brackets else brackets, *items)

    def _fenced(self, opener: str) -> Tree:
        closer, function = _FENCES[opener]
        was_between_bars = self._is_between_bars
        self._is_between_bars = opener == "|"
        tree = (function, self.sum())
        self._is_between_bars = was_between_bars
        self.expect(closer)
        return tree

    def _function(self, name: str) -> Tree:
        base = self._argument() if name == "log" and self.accept("_") else ("number", "10")
        exponent = self._argument() if self.accept("^") else None
        if self.next in ("(", "{"):
            argument = self._argument()
        else:
            argument = self.power()
            while self.next in ("name", "constant"):
                argument = ("*", argument, self.power())
            if self.next == "/":  # sin x/2 has two readings.
                raise Unreadable
        tree = (name, argument, base) if name == "log" else (name, argument)
        if exponent and not _is_whole_number(exponent):  # sin^{-1} is no power.
            raise Unreadable
        return ("^", tree, exponent) if exponent else tree

    def _argument(self) -> Tree:
        if self.next not in _LEAVES | {"{", "(", "["}:
            raise Unreadable
        return self.atom()

    def _mixed_number(self, whole: Tree) -> Tree:
        """Add to a whole number the proper fraction that follows it, if one does, as in 2 1/2."""
        if not _is_whole_number(whole) or self.next not in ("number", "frac"):
            return whole
        if self.next == "number":
            numerator = self.atom()
            self.expect("/")
            denominator = self._argument()
            if not (_is_whole_number(numerator) and _is_whole_number(denominator)):
                raise Unreadable
        else:
            fraction = self.power()
            if fraction[0] != "/" or not all(map(_is_whole_number, fraction[1:])):
                return ("*", whole, fraction)
            _, numerator, denominator = fraction
        if int(numerator[1]) >= int(denominator[1]):
            raise Unreadable
        return ("+", whole, ("/", numerator, denominator))

    def _factor_follows(self) -> bool:
        if self.next == "number":  # A number is a further factor only as a base, as in (k-1)3^k.
            return bool(self._stack[-2][0] == "^")
        if self.next == "|":
            return not self._is_between_bars
        return self.next in _STARTS_A_FACTOR

    def _signed(self, operand: Callable[[], Tree]) -> Tree:
        sign = self.accept("+", "-", "±")
        return (sign, operand()) if sign in ("-", "±") else operand()

    def _separated(self, separator: str, item: Callable[[], Tree]) -> list[Tree]:
        items = [item()]
        while self.accept(separator):
            items.append(item())
        return items


def _joined(kind: str, parts: list[Tree]) -> Tree:
    return (kind, *parts) if len(parts) > 1 else parts[0]


def _is_whole_number(tree: Tree) -> bool:
    return bool(tree[0] == "number" and tree[1].isdecimal())
