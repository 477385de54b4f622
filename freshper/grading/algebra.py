"""A server that decides with SymPy whether two trees have the same value. `symbolic.py` starts it.

A signal reaches only the main thread, and cannot stop every computation. So the server forks for each
comparison a child that the kernel ends on overrun.
"""

import json
import operator
import os
import signal
import sys
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import sympy  # type: ignore[import-untyped]

CPU_SECONDS = 1.0  # CPU time rather than wall time, so that a busy machine gives the same grades
_EQUAL, _DIFFERENT, _GAVE_UP = 0, 2, 3
_VERDICTS = {_EQUAL: True, _DIFFERENT: False, _GAVE_UP: None, -signal.SIGPROF: None}  # by a child's status
_BUILDERS: dict[str, Callable[..., Any]] = {
    "+": sympy.Add,
    "-": operator.neg,
    "*": operator.mul,
    "/": operator.truediv,
    "^": operator.pow,
    "root": lambda x, n: -sympy.root(-x, n) if x.is_negative and n.is_odd else x ** (1 / n),
    # This scales an expression so that its leading coefficient is 1.
    "monic": lambda x: x / sympy.expand(x).as_ordered_terms()[0].as_coeff_Mul()[0],
    "abs": sympy.Abs,
    "binom": sympy.binomial,
}


def is_equal(given: Sequence[Any], wanted: Sequence[Any], rounding: str) -> bool:
    """Return whether equality can be proved, or a decimal lies within `rounding` of an irrational number."""
    one, other = _to_sympy(given), _to_sympy(wanted)
    if any(side.has(sympy.nan, sympy.zoo) for side in (one, other)):
        return False
    if one == other:
        return True
    gap = one - other
    if gap.is_Rational or gap.has(sympy.nan, sympy.oo, -sympy.oo):
        return False
    if rounding != "0":
        return bool(gap.is_number and abs(gap.evalf(30)) <= sympy.Rational(rounding))
    if _differs_at_a_point(gap):
        return False
    if sympy.expand(gap) == 0 or sympy.simplify(gap) == 0:
        return True
    return bool(sympy.expand(sympy.radsimp(sympy.sqrtdenest(gap))) == 0)


def _to_sympy(tree: Sequence[Any]) -> Any:
    """Build the expression without evaluating any text: each kind is one of the grammar's own words."""
    kind, *parts = tree
    if kind == "number":
        return sympy.Rational(Fraction(parts[0]))
    if kind == "name":
        return sympy.Symbol(parts[0], real=True)
    if kind == "constant":
        return getattr(sympy, parts[0])
    builder = _BUILDERS.get(kind) or getattr(sympy, kind.replace("arc", "a"))
    values = list(map(_to_sympy, parts))
    return sympy.nan if sympy.zoo in values else builder(*values)  # Otherwise 1/(1/0) would be 0.


def _differs_at_a_point(gap: Any) -> bool:
    """Try one point, which shows a wrong answer far sooner than a failed proof does."""
    symbols = sorted(gap.free_symbols, key=str)
    point = {symbol: sympy.Rational(17 + 6 * index, 13) for index, symbol in enumerate(symbols)}
    try:
        value = gap.subs(point).evalf(15, strict=True)
    except sympy.PrecisionExhausted:  # It is too near 0 to tell.
        return False
    return bool(value.is_finite and abs(value) > 1e-50)


if __name__ == "__main__":
    x, two = ("name", "x"), ("number", "2")
    # Children inherit what this first proof imports, and so never spend their time on it.
    is_equal(("+", ("^", ("sin", x), two), ("^", ("cos", x), two)), ("number", "1"), "0")
    for line in sys.stdin:
        child = os.fork()
        if child == 0:
            signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
            try:
                os._exit(_EQUAL if is_equal(*json.loads(line)) else _DIFFERENT)
            except Exception:  # SymPy raises many kinds on odd input, and no reply may end a run.
                os._exit(_GAVE_UP)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status not in _VERDICTS:  # A crash or a kill says nothing about the answer.
            sys.exit(f"SymPy ended with status {status} on {line}")
        print(_VERDICTS[status], flush=True)
