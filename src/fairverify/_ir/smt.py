"""Variables' domains and cells as SMT-LIB text, shared by the solver and the exporter.

Variable `i` is the constant `xi`, with `missingi` beside it where a number can be missing. A
category is its cell's index, which makes one-hot siblings exclusive. Cuts are exact ratios.
"""

import math
from fractions import Fraction

from fairverify._ir.variables import Categorical, CellSet, Numeric, Variable, runs


def declaration(index: int, variable: Variable) -> str:
    """Commands that declare the variable and confine it to its domain."""
    if isinstance(variable, Categorical):
        return f"(declare-const x{index} Int)\n(assert {within(index, variable, variable.domain)})"
    number = f"(declare-const x{index} {'Int' if variable.whole else 'Real'})"
    return f"{number}\n(declare-const missing{index} Bool)" if variable.takes_missing else number


def within(index: int, variable: Variable, cells: CellSet) -> str:
    """A term that is true when the variable is in one of these cells."""
    if isinstance(variable, Categorical):
        return among(index, cells)
    present = cells & ~(1 << variable.missing)
    number = _joined("or", [_interval(index, variable, *run) for run in runs(present)])
    if not variable.takes_missing:
        return number
    return f"(ite missing{index} {'false' if present == cells else 'true'} {number})"


def among(index: int, cells: CellSet) -> str:
    """A term that is true when the variable is the index of one of these cells."""
    terms = [
        f"(= x{index} {start})" if stop == start + 1 else f"(<= {start} x{index} {stop - 1})"
        for start, stop in runs(cells)
    ]
    return _joined("or", terms)


def _interval(index: int, variable: Numeric, start: int, stop: int) -> str:
    low, high = variable.interval(start, stop)
    if high == -math.inf:
        # This cell holds minus infinity alone, for which no real number stands.
        return "true" if variable.takes_infinite else "false"
    end = "(to_int {})" if variable.whole else "{}"
    ends = [(sign, cut) for sign, cut in ((">", low), ("<=", high)) if math.isfinite(cut)]
    terms = [f"({sign} x{index} {end.format(real(cut))})" for sign, cut in ends]
    return _joined("and", terms)


def real(value: float | Fraction) -> str:
    numerator, denominator = value.as_integer_ratio()
    text = f"{abs(numerator)}.0" if denominator == 1 else f"(/ {abs(numerator)}.0 {denominator}.0)"
    return f"(- {text})" if value < 0 else text


def _joined(operator: str, terms: list[str]) -> str:
    if not terms:
        return "true" if operator == "and" else "false"
    return terms[0] if len(terms) == 1 else f"({operator} {' '.join(terms)})"
