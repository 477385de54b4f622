"""Read a formula into a tree, from its first token to its last. Any unknown part makes it unreadable."""

import re
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any

from freshper.grading.words import is_product

Tree = tuple[Any, ...]
"""A kind and its parts, such as ("+", ("number", "1"), ("name", "x"))."""

MAX_NESTING = 20
UNION = "\N{UNION}"
FUNCTIONS = {"sin", "cos", "tan", "cot", "sec", "csc", "sinh", "cosh", "tanh", "arcsin", "arccos", "arctan"}
FUNCTIONS |= {"exp", "ln", "log", "abs"}
_CONSTANTS = {"pi": "pi", "e": "E", "i": "I", "∞": "oo", "inf": "oo", "infinity": "oo"}
_WORDS = {*FUNCTIONS, "sqrt", "frac", "binom", "pi", "inf", "infinity"}
_GREEK = "alpha|beta|gamma|delta|epsilon|theta|lambda|mu|nu|rho|sigma|tau|phi|psi|omega"
_TOKEN = re.compile(
    rf"""\s*(?:
      (?P<repeating> \d*\.\d*)\\overline\{{(?P<period>\d+)\}}
    | (?P<number> (?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d{{1,3}}(?!\d))?)
    | (?P<name> ^[A-Za-z]\([\w ,]*\)(?=\ ?=) | ∠\ ?\w+ | [A-Z]{{2,4}}(?![a-z])
        | (?:[A-Za-z]|\\(?:{_GREEK})\ ?)_(?:\w|\{{[^{{}}]*\}}) | \\(?:{_GREEK})(?![a-z]))
    | \\(?P<matrix> begin|end)\{{[pb]matrix\}}
    | (?P<word> \\?[A-Za-z]+ | ∞)
    | (?P<sign> \\[{{}}\\] | [-+±*/^_!°%=<>≤≥≠∈{UNION}:,&|(){{}}\[\]⌊⌋⌈⌉])
    | \S)""",
    re.VERBOSE,
)
_RELATIONS = {"=", "<", ">", "≤", "≥", "≠", "∈"}
_LEAVES = {"number", "name", "constant"}
_FENCES = {"|": ("|", "abs"), "⌊": ("⌋", "floor"), "⌈": ("⌉", "ceiling")}
_CLOSERS = {"(": (")", "]"), "[": (")", "]"), "{": ("}",), "\\{": ("\\}",)}
_FACTORS = {"name", "constant", "frac", "sqrt", "binom", "(", "[", "{", *_FENCES, *FUNCTIONS}
_SUFFIXES: dict[str, Tree] = {"°": ("/", ("constant", "pi"), ("number", "180")), "%": ("number", "0.01")}


class Unreadable(Exception):
    """Some part of the text is unknown, or can be read in two ways."""


def parse(text: str) -> Tree:
    text = re.sub(r"\\frac ?(\d) ?(\d)", r"\\frac{\1}{\2}", text).replace("·", "*").strip()
    # With no number or sign beside them, letters are a phrase, unless they are like `ab` or `yx`.
    is_formula = set(text) <= set("xyz ") or (text.isalpha() and list(text) == sorted(text))
    if re.fullmatch("[A-Za-z ]{2,}", text) and not is_formula and _WORDS.isdisjoint(text.split()):
        raise Unreadable
    parser = _Parser(list(_tokens(text)))
    tree = parser.relation()
    parser.expect("")
    return tree


def _tokens(text: str) -> Iterator[Tree]:
    for token in _TOKEN.finditer(text):
        word = (token["word"] or "").removeprefix("\\")
        if token["period"]:
            head, period = token["repeating"], token["period"]
            tail = Fraction(int(period), (10 ** len(period) - 1) * 10 ** len(head.partition(".")[2]))
            yield ("number", str(Fraction(f"0{head}0") + tail))
        elif token["number"] or token["name"]:
            yield (token.lastgroup, re.sub(r"[\s{}]", "", token[0]))
        elif word in _CONSTANTS:
            yield ("constant", _CONSTANTS[word])
        elif token["matrix"] or token["sign"] or word in _WORDS:
            yield (token["matrix"] or token["sign"] or word,)
        elif word == token["word"] and is_product(word):
            yield from (("constant", _CONSTANTS[one]) if one in "ei" else ("name", one) for one in word)
        else:
            raise Unreadable


class _Parser:
    """One method for each level of precedence, the loosest first."""

    def __init__(self, found: list[Tree]) -> None:
        self._left = [("",), *reversed(found)]
        self._depth, self._between_bars = 0, False

    @property
    def next(self) -> str:
        return str(self._left[-1][0])

    def accept(self, *kinds: str) -> str | None:
        return str(self._left.pop()[0]) if self.next in kinds else None

    def expect(self, *kinds: str) -> str:
        if (kind := self.accept(*kinds)) is None:
            raise Unreadable
        return kind

    def relation(self) -> Tree:
        sides, signs = [self.union()], ""
        while sign := self.accept(*_RELATIONS):
            sides.append(self.union())
            signs += sign
        return ("relation", signs, *sides) if signs else sides[0]

    def union(self) -> Tree:
        return _joined(UNION, self._separated(UNION, lambda: _joined(":", self._separated(":", self.sum))))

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
                if self._factor_follows() or self.next == "/":  # Is 1/2x half of x?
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
        if suffix := self.accept(*_SUFFIXES):
            tree = ("*", tree, _SUFFIXES[suffix])
        self._depth -= 1
        return tree

    def atom(self) -> Tree:
        if self.next in _LEAVES:
            return self._left.pop()
        kind = self.expect(*_FACTORS, "\\{", "begin")
        if kind in _CLOSERS:
            items = [] if self.next == "\\}" else self._separated(",", self.relation)
            brackets = kind + self.expect(*_CLOSERS[kind])
            is_grouping = len(items) == 1 and brackets in ("()", "[]", "{}")
            return items[0] if is_grouping else ("set" if "{" in brackets else brackets, *items)
        if kind in _FENCES:
            outer, self._between_bars = self._between_bars, kind == "|"
            closer, name = _FENCES[kind]
            tree = (name, self.sum())
            self._between_bars = outer
            self.expect(closer)
            return tree
        if kind == "begin":
            rows = self._separated("\\\\", lambda: ("row", *self._separated("&", self.sum)))
            self.expect("end")
            return ("matrix", *rows)
        if kind == "sqrt":
            degree = self._argument() if self.next == "[" else ("number", "2")
            return ("root", self._argument(), degree)
        if kind in FUNCTIONS:
            return self._function(kind)
        return ("/" if kind == "frac" else kind, self._argument(), self._argument())

    def _argument(self) -> Tree:
        if self.next not in _LEAVES | {"{", "(", "["}:
            raise Unreadable
        return self.atom()

    def _function(self, name: str) -> Tree:
        base = self._argument() if name == "log" and self.accept("_") else ("number", "10")
        exponent = self._argument() if self.accept("^") else None
        if self.next in ("(", "{"):
            argument = self._argument()
        else:
            argument = self.power()
            while self.next in ("name", "constant"):
                argument = ("*", argument, self.power())
            if self.next == "/":  # Is sin x/2 half of the sine?
                raise Unreadable
        tree = (name, argument, base) if name == "log" else (name, argument)
        if exponent and not _is_whole(exponent):  # sin^{-1} is no power.
            raise Unreadable
        return ("^", tree, exponent) if exponent else tree

    def _mixed_number(self, whole: Tree) -> Tree:
        """`whole` with the fraction that follows it, if one does: 2 1/2 is a sum."""
        if not _is_whole(whole) or self.next not in ("number", "frac"):
            return whole
        if self.next == "number":
            numerator, _, denominator = self.atom(), self.expect("/"), self._argument()
        else:
            fraction = self.power()
            if fraction[0] != "/" or not all(map(_is_whole, fraction[1:])):
                return ("*", whole, fraction)
            _, numerator, denominator = fraction
        if not (_is_whole(numerator) and _is_whole(denominator) and int(numerator[1]) < int(denominator[1])):
            raise Unreadable
        return ("+", whole, ("/", numerator, denominator))

    def _factor_follows(self) -> bool:
        is_power = self.next == "number" and self._left[-2][0] == "^"  # as in (k-1)3^k
        return is_power or (self.next in _FACTORS and not (self.next == "|" and self._between_bars))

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


def _is_whole(tree: Tree) -> bool:
    return bool(tree[0] == "number" and tree[1].isdecimal())
