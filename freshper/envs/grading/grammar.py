"""Read a formula into a tree, from its first token to its last."""

from collections.abc import Callable

from freshper.envs.grading.tokens import FUNCTIONS, UNION, Tree, Unreadable, tokens

MAX_NESTING = 20

_RELATIONS = {"=", "<", ">", "≤", "≥", "≠", "∈"}
_LEAVES = {"number", "name", "constant"}
_FENCES = {"|": ("|", "abs"), "⌊": ("⌋", "floor"), "⌈": ("⌉", "ceiling")}
_CLOSERS = {"(": (")", "]"), "[": (")", "]"), "{": ("}",), "\\{": ("\\}",)}
_FACTORS = {"name", "constant", "frac", "sqrt", "binom", "(", "[", "{", *_FENCES, *FUNCTIONS}
_SUFFIXES: dict[str, Tree] = {
    "°": ("/", ("constant", "pi"), ("number", "180")),
    "%": ("number", "0.01"),
}


def parse(text: str) -> Tree:
    parser = _Parser(tokens(text))
    tree = parser.relation()
    parser.expect("")
    return tree


class _Parser:
    """One method for each level of precedence, the loosest first."""

    def __init__(self, found: list[Tree]) -> None:
        self._left = [("",), *reversed(found)]
        self._depth = 0
        self._between_bars = False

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
            return self._bracketed(kind)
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

    def _bracketed(self, opener: str) -> Tree:
        items = [] if self.next == "\\}" else self._separated(",", self.relation)
        brackets = opener + self.expect(*_CLOSERS[opener])
        if len(items) == 1 and brackets in ("()", "[]", "{}"):
            return items[0]
        return ("set" if "{" in brackets else brackets, *items)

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
        proper = _is_whole(numerator) and _is_whole(denominator) and int(numerator[1]) < int(denominator[1])
        if not proper:
            raise Unreadable
        return ("+", whole, ("/", numerator, denominator))

    def _factor_follows(self) -> bool:
        return self.next in _FACTORS and not (self.next == "|" and self._between_bars)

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
