"""From the text of a condition, such as `age >= 18`, to a formula over a space's columns."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cache
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from fairverify._errors import InputError, suggestion
from fairverify._ir.conditions import (
    TRUE,
    All,
    Among,
    Formula,
    Linear,
    Not,
    Sign,
    Term,
    any_of,
    as_decimal,
    compares,
    float_at_most,
)
from fairverify._ir.variables import Categorical, Value, Variable, cell_set, runs, value_text
from fairverify._limits import MAX_NESTING
from fairverify._sources.names import Source, name_hint, prefixes
from fairverify._sources.tables.values import Spelling, excerpt

if TYPE_CHECKING:
    from lark import Lark, Tree

_GRAMMAR = r"""
?start: either
?either: both ("or" both)*
?both: negation ("and" negation)*
?negation: "not" negation -> opposite
    | test
?test: sum (COMPARE sum)+ -> chain
    | sum "in" list -> member
    | sum "not" "in" list -> stranger
    | sum "is" "missing" -> missing
    | sum "is" "not" "missing" -> present
    | sum
list: "(" _items ")" | "[" _items "]" | "{" _items "}"
_items: sum ("," sum)* ","?
?sum: product ((PLUS | MINUS) product)*
?product: factor ((TIMES | OVER) factor)*
?factor: MINUS factor -> negative
    | NUMBER -> number
    | TEXT -> text
    | (NAME | QUOTED) -> name
    | "(" either ")"
COMPARE: "<=" | ">=" | "==" | "!=" | "<" | ">" | "="
PLUS: "+"
MINUS: "-"
TIMES: "*"
OVER: "/"
NUMBER: /([0-9]{1,300}(\.[0-9]{0,300})?|\.[0-9]{1,300})([eE][+-]?[0-9]{1,3})?/
TEXT: /"([^"\\]|\\.)*"/ | /'([^'\\]|\\.)*'/
QUOTED: /`([^`\\]|\\.)+`/
NAME: /[^\W\d]\w*/
%ignore /\s+/
"""
_WORDS = {"and", "or", "not", "in", "is", "missing", "true", "false"}
_LARGEST = 10**100
_DATE = re.compile(r"(\d{4}-\d\d(?:-\d\d(?:[T ]\d\d:[\d:.]+)?)?)(?:Z|\+00:00)?")
_VALUES = ("sum", "product", "negative", "number", "text", "name")


AnySource = TypeVar("AnySource", bound=Source)


class SourceScope(ABC, Generic[AnySource]):
    """Names mean a source's columns. `sex_Male` is also the 0/1 dummy of one value of `sex`."""

    # Whether its numbers are real. Otherwise a test on one column becomes a range of floats.
    is_real = False

    def __init__(self, source: AnySource) -> None:
        self.source = source

    @abstractmethod
    def index(self, column: str) -> int:
        """The number by which formulas refer to a column."""

    @abstractmethod
    def variable(self, column: int) -> Variable: ...

    def find(self, name: str) -> tuple[int, int | None] | None:
        """The column that a name means, with a cell if the name is that cell's 0/1 dummy."""
        if (column := self.source.find(name)) is not None:
            return self.index(column), None
        for prefix, level in prefixes(name):
            if (column := self.source.find(prefix)) is not None:
                variable = self.variable(index := self.index(column))
                levels = variable.categories if isinstance(variable, Categorical) else ()
                if (cell := self.category(level, levels)) is not None:
                    return index, cell
        return None

    def require(self, name: str, flag: str) -> tuple[int, int | None]:
        if (found := self.find(name)) is None:
            hint = name_hint(name, self.source.columns)
            raise InputError(f"{flag} names {name!r}, which is not a {self.source.noun}. {hint}")
        return found

    def category(self, text: str, levels: Sequence[Value]) -> int | None:
        return self.source.spelling.match([text], levels)[0]


def read_condition(texts: Sequence[str], space: SourceScope[Any], flag: str) -> All:
    """All of the texts at once. The space gains the columns named, and errors name `flag`."""
    return All(tuple(_Reader(text, space, flag).condition(_parse(text, flag)) for text in texts))


@cache
def _parser() -> "Lark":
    from lark import Lark

    return Lark(_GRAMMAR, parser="lalr")


def _parse(text: str, flag: str) -> "Tree[Any]":
    from lark import Tree, UnexpectedInput

    try:
        tree = _parser().parse(text)
    except UnexpectedInput as error:
        token = getattr(error, "token", None)
        at_end = token is not None and token.type == "$END"
        place = "it ends too soon" if at_end else f"see {excerpt(text[error.pos_in_stream :])}"
        raise InputError(
            f"{flag} {excerpt(text)} cannot be read: {place}. Use comparisons, + - * /, in, and, "
            "or, not; put text in quotes and odd names in backticks, as in `hours-per-week` <= 60."
        ) from None
    level = [tree]
    for _ in range(MAX_NESTING):
        level = [child for node in level for child in node.children if isinstance(child, Tree)]
    if level:
        raise InputError(f"{flag} {excerpt(text)} nests over {MAX_NESTING} deep. Flatten it.")
    return tree


@dataclass(frozen=True)
class _Sum:
    """A number plus a weight times each term."""

    constant: Fraction = Fraction()
    weights: dict[Term, Fraction] = field(default_factory=dict)

    def plus(self, other: "_Sum", times: Fraction | int = 1) -> "_Sum":
        weights = dict(self.weights)
        for term, weight in other.weights.items():
            weights[term] = weights.get(term, 0) + weight * times
        return _Sum(self.constant + other.constant * times, weights)


@dataclass(frozen=True)
class _Category:
    column: int
    variable: Categorical


_Value = _Sum | _Category | str


@dataclass(frozen=True)
class _Reader:
    """Turns the syntax tree of one text into a formula. Each method reads one kind of node."""

    text: str
    space: SourceScope[Any]
    flag: str

    def refuse(self, reason: str) -> InputError:
        return InputError(f"In {self.flag} {excerpt(self.text)}: {reason}")

    def condition(self, node: "Tree[Any]") -> Formula:
        kind, parts = node.data, list[Any](node.children)
        if kind in _VALUES:
            raise self.refuse("a value stands where a condition must. Compare it, as in x == 1.")
        if kind in ("either", "both"):
            inner = tuple(map(self.condition, parts))
            return any_of(inner) if kind == "either" else All(inner)
        if kind == "opposite":
            return Not(self.condition(parts[0]))
        if kind == "chain":
            values = [self.value(part) for part in parts[::2]]
            return All(tuple(map(self.comparison, values, parts[1::2], values[1:])))
        value = self.value(parts[0])
        if kind in ("member", "stranger"):
            test = any_of([self.equal(value, self.value(item)) for item in parts[1].children])
        else:
            test = self.missing(value)
        return test if kind in ("member", "missing") else Not(test)

    def value(self, node: "Tree[Any]") -> _Value:
        kind, parts = node.data, list[Any](node.children)
        if kind not in _VALUES:
            raise self.refuse("a condition stands where a value must. Check the brackets.")
        if kind == "number":
            return _Sum(Fraction(str(parts[0])))
        if kind == "text":
            return _unquoted(parts[0])
        if kind == "name":
            return self.named(_unquoted(parts[0]) if parts[0].type == "QUOTED" else str(parts[0]))
        if kind == "negative":
            return _Sum().plus(self.number(self.value(parts[1])), -1)
        result = self.number(self.value(parts[0]))
        for operator, part in zip(parts[1::2], parts[2::2], strict=True):
            result = self.combined(result, operator, self.number(self.value(part)))
        return result

    def combined(self, left: _Sum, operator: str, right: _Sum) -> _Sum:
        if operator in "+-":
            return left.plus(right, 1 if operator == "+" else -1)
        if right.weights and (operator == "/" or left.weights):
            raise self.refuse("it is not linear. Multiply and divide columns by numbers only.")
        if operator == "*":
            scaled, factor = (right, left) if right.weights else (left, right)
            return _Sum().plus(scaled, factor.constant)
        if not right.constant:
            raise self.refuse("it divides by zero. Correct the divisor.")
        return _Sum().plus(left, 1 / right.constant)

    def named(self, name: str) -> _Value:
        if name.lower() in ("true", "false") and self.space.find(name) is None:
            return _Sum(Fraction(name.lower() == "true"))
        try:
            column, cell = self.space.require(name, "it")
        except InputError as error:
            raise self.refuse(f'{error} Text goes in quotes, as in "Male".') from None
        variable = self.space.variable(column)
        if cell is not None:
            ones = tuple(Fraction(place == cell) for place in range(variable.size))
            return _Sum(weights={Term(column, ones): Fraction(1)})
        if isinstance(variable, Categorical):
            return _Category(column, variable)
        return _Sum(weights={Term(column): Fraction(1)})

    def number(self, value: _Value) -> _Sum:
        if isinstance(value, _Sum):
            return value
        if isinstance(value, str):
            raise self.refuse(
                f"the text {value!r} stands where a number must. A column's name goes in backticks."
            )
        numbers = _numbers(value.variable)
        if None in numbers:
            raise self.refuse(f"{value.variable.name!r} holds categories. Use ==, != or in.")
        return _Sum(weights={Term(value.column, (*numbers, None, None)): Fraction(1)})

    def missing(self, value: _Value) -> Formula:
        if isinstance(value, _Category):
            return Among(value.column, (), or_missing=True)
        # Only a missing number fails `x - x == 0`.
        total = self.number(value)
        return Not(self.at_most(total.plus(total, -1), "="))

    def comparison(self, left: _Value, operator: str, right: _Value) -> Formula:
        if operator in ("=", "==", "!="):
            return Not(self.equal(left, right)) if operator == "!=" else self.equal(left, right)
        low, high = (left, right) if operator[0] == "<" else (right, left)
        if dated := _between_dates(low, high, or_equal="=" in operator):
            return dated
        difference = self.number(low).plus(self.number(high), -1)
        return self.at_most(difference, "<=" if "=" in operator else "<")

    def equal(self, left: _Value, right: _Value) -> Formula:
        if not isinstance(left, _Category):
            left, right = right, left
        if isinstance(left, _Category):
            if isinstance(right, _Category):
                return _same_category(left, right)
            if isinstance(right, str) or not right.weights:
                return self.is_category(left, right if isinstance(right, str) else right.constant)
        return self.at_most(self.number(left).plus(self.number(right), -1), "=")

    def is_category(self, column: _Category, wanted: str | Fraction) -> Formula:
        """A category that does not exist is an error: a slip there would change what is proved."""
        levels = column.variable.categories
        if isinstance(wanted, str):
            is_met = np.arange(len(levels)) == self.space.category(wanted, levels)
        else:
            is_met = np.array(_numbers(column.variable), object) == wanted
        if not is_met.any():
            hint = suggestion(str(wanted), map(value_text, levels))
            raise self.refuse(f"{column.variable.name!r} has no category {str(wanted)!r}. {hint}")
        return Among(column.column, _ranges(is_met))

    def at_most(self, total: _Sum, sign: Sign) -> Formula:
        """The formula for `total sign 0`."""
        terms, bound = tuple(total.weights.items()), -total.constant
        if not terms:
            return TRUE if compares(Fraction(), sign, bound) else Not(TRUE)
        sizes = [abs(number) for number in (bound, *total.weights.values()) if number]
        if any(not Fraction(1, _LARGEST) < size < _LARGEST for size in sizes):
            raise self.refuse("its numbers must be from 1e-99 to 1e99 in size. Rescale it.")
        if terms[1:] or (self.space.is_real and terms[0][0].by_cell is None):
            return Linear(terms, sign, bound)
        return _on_one_column(*terms[0], sign, bound)


def _ranges(is_met: Any) -> tuple[tuple[int, int], ...]:
    """The first and the last of each run of categories that meet a test."""
    return tuple((first, stop - 1) for first, stop in runs(cell_set(np.array(is_met, np.bool_))))


def _on_one_column(term: Term, weight: Fraction, sign: Sign, bound: Fraction) -> Among:
    """The categories, or the range of floats, for which `term * weight sign bound` holds."""
    if term.by_cell is not None:
        fits = [n is not None and compares(n * weight, sign, bound) for n in term.by_cell]
        return Among(term.column, _ranges(fits[:-2]), fits[-1])
    if not weight:
        return Among(term.column, ((-math.inf, math.inf),) if compares(weight, sign, bound) else ())
    below, above = float_at_most(bound / weight), -float_at_most(-bound / weight)
    if sign == "=":
        return Among(term.column, ((below, above),) if below == above else ())
    if sign == "<" and below == above:
        below, above = math.nextafter(below, -math.inf), math.nextafter(above, math.inf)
    return Among(term.column, ((-math.inf, below) if weight > 0 else (above, math.inf),))


def as_dates(texts: Sequence[Value]) -> Any:
    """Read ISO dates, with or without a time of day. None unless all of them are."""
    if not all(_DATE.fullmatch(str(text)) for text in texts):
        return None
    try:
        return np.array([_DATE.sub(r"\1", str(text)) for text in texts], "datetime64[us]")
    except ValueError:
        return None


def _between_dates(low: _Value, high: _Value, *, or_equal: bool) -> Among | None:
    """None unless one side is a column of dates, and the other a date."""
    column, text = (low, high) if isinstance(low, _Category) else (high, low)
    if not (isinstance(column, _Category) and isinstance(text, str)):
        return None
    if (dates := as_dates([*column.variable.categories, text])) is None:
        return None
    is_met = dates[:-1] < dates[-1] if column is low else dates[:-1] > dates[-1]
    is_met |= or_equal & (dates[:-1] == dates[-1])
    return Among(column.column, _ranges(is_met))


def _same_category(left: _Category, right: _Category) -> Formula:
    matched = Spelling().match(left.variable.categories, right.variable.categories)
    both = [
        All((Among(left.column, ((cell, cell),)), Among(right.column, ((other, other),))))
        for cell, other in enumerate(matched)
        if other is not None
    ]
    return any_of(both)


def _numbers(variable: Categorical) -> list[Fraction | None]:
    numbers = [Spelling().number(level) for level in variable.categories]
    return [as_decimal(n) if n is not None and math.isfinite(n) else None for n in numbers]


def quoted_name(name: str) -> str:
    """Writes a column's name as a condition must spell it."""
    is_plain = name.isidentifier() and name.isascii() and name not in _WORDS
    return name if is_plain else quoted("`", name)


def quoted(mark: str, text: str) -> str:
    return mark + text.replace("\\", "\\\\").replace(mark, f"\\{mark}") + mark


def _unquoted(token: str) -> str:
    return re.sub(r"\\(.)", r"\1", token[1:-1])
