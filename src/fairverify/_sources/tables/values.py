"""How one cell's content is understood, the same way in every container."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import TYPE_CHECKING

import numpy as np

from fairverify._ir.arrays import Floats
from fairverify._ir.variables import IntervalText, Value

if TYPE_CHECKING:
    from polars import Series

# Every whole number up to this one is a float.
EXACT_WHOLE = 2**53
_MISSING_TEXT = {"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None"}
_TRUTHS = {"true": 1.0, "false": 0.0}
_NUMBER = re.compile(r"[+-]?((\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?|inf|infinity)", re.I | re.A)
_WHOLE = re.compile(r"[+-]?\d{1,300}", re.A)
# What may stand between thousands, besides whichever of point and comma is not the decimal mark.
GROUP_MARKS = " '\u00a0\u2009\u202f\u2019"
OTHER_MARK = {".": ",", ",": "."}
# By decimal mark, a number with one kind of separator between all its thousands.
_GROUPED = {
    mark: re.compile(
        "^[+-]?[1-9][0-9]{0,2}("
        + "|".join(f"([{between}][0-9]{{3}})+" for between in other + GROUP_MARKS)
        + f")([{mark}][0-9]*)?$"
    )
    for mark, other in OTHER_MARK.items()
}
_SAMPLE_VALUES = 200
# One number with a decimal point and another with a decimal comma.
AMBIGUOUS = r"^\s*[+\-\u2212]?[1-9][0-9]{0,2}[.,][0-9]{3}\s*$"

# A code such as 007, which would be another category as a number.
LEADING_ZERO = re.compile(r"^\s*0\d")


@dataclass(frozen=True)
class Spelling:
    """How a table writes its values."""

    # Text files have no types, so "NA" may mean missing there and "1" may mean a number.
    untyped: bool = False
    # Empty where the file does not show which mark it uses. Each number must then speak for itself.
    decimal: str = "."
    # Whether a space was taken from the front of each value. A model may have learnt it.
    padded: bool = False

    def is_answer(self, value: Value | None) -> bool:
        """For a column that no model reads. "None" is an ordinary religion, disability or offer."""
        return value == "None" or not self.is_missing(value)

    def is_missing(self, value: Value | None) -> bool:
        if isinstance(value, str):
            return value.strip() in _MISSING_TEXT if self.untyped else not value
        return value is None or value != value

    def number(self, value: Value | None) -> float | None:
        """The value as a float: NaN if it is missing, and None if it is no number."""
        if value is None or self.is_missing(value):
            return math.nan
        if not isinstance(value, str):
            return float(value) if abs(value) < 2**1023 or isinstance(value, float) else None
        readings = self._readings(value)
        return float(readings.pop()) if len(readings) == 1 else _TRUTHS.get(value.strip().lower())

    def is_ambiguous(self, value: Value | None) -> bool:
        """Whether the value is one number with a decimal point and another with a decimal comma."""
        return isinstance(value, str) and len(self._readings(value)) > 1

    def objection(self, value: Value | None) -> str:
        """The end of a message about a value that is no number."""
        if self.is_ambiguous(value):
            either = " or ".join(sorted(self._readings(str(value))))
            return f"which could be {either}. Give the decimal mark with --decimal . or --decimal ,"
        other = OTHER_MARK.get(self.decimal)
        if self.untyped and other and _reading(str(value), other):
            return f"but the decimal mark is {self.decimal!r}. Correct it, or use --decimal {other}"
        return "where a number is needed. Correct it, or name it with --na if it means missing."

    def remark(self, value: Value | None) -> str | None:
        """What a user should know about how this value became a float."""
        exact = self._exact(value)
        if isinstance(exact, int) and exact != self.number(value):
            return "whole numbers beyond 2^53 were rounded to the nearest float"
        if not isinstance(value, str) or not value.strip():
            return None
        if self.is_missing(value):
            return f"{value.strip()!r} was read as a missing value"
        other = OTHER_MARK.get(self.decimal)
        if other and other in value:
            return f"{other!r} was read as a thousands separator"
        return None

    def match(self, values: Sequence[Value | None], known: Sequence[Value]) -> list[int | None]:
        """Each value's position among the known ones, or None.

        Text matches the same text. Failing that, `True`, `1` and `1.0` match a known number or
        truth value, or the only known text that spells one plainly.
        """
        texts, numbers = dict[str, int](), dict[float, int]()
        for place, option in enumerate(known):
            if isinstance(option, IntervalText):
                texts |= dict.fromkeys(option.spellings, place)
            if isinstance(option, str):
                texts[option] = place
            else:
                numbers[option] = place
        spelled = _spelled_numbers(texts)

        def position(value: Value | None) -> int | None:
            if value is None:
                return texts.get("") if self.untyped else None
            if isinstance(value, str):
                for text in (f" {value}", value) if self.padded else (value,):
                    if text in texts:
                        return texts[text]
            exact = self._exact(value)
            if exact is None or exact in numbers:
                return None if exact is None else numbers[exact]
            # "007" and " 7" are codes of their own, which the known text "7" does not stand for.
            if isinstance(value, str) and not _is_plain(value.replace(self.decimal or ",", ".")):
                return None
            return spelled.get(exact)

        return [position(value) for value in values]

    def _exact(self, value: Value | None) -> int | float | None:
        """Like `number`, but a whole number keeps all its digits."""
        if isinstance(value, int):
            return value
        number = self.number(value)
        if isinstance(value, str) and number is not None and abs(number) >= EXACT_WHOLE:
            (text,) = self._readings(value)
            return int(text) if _WHOLE.fullmatch(text) else number
        return number

    def _readings(self, text: str) -> set[str]:
        readings = (_reading(text, mark) for mark in self.decimal or OTHER_MARK)
        return {reading for reading in readings if reading}


def _reading(text: str, decimal: str) -> str | None:
    """The number as Python writes it, if the text is one under this decimal mark."""
    text = text.strip().replace("\u2212", "-")
    if grouped := _GROUPED[decimal].match(text):
        text = text.replace(grouped[1][0], "")
    if OTHER_MARK[decimal] in text:
        return None
    text = text.replace(decimal, ".")
    return text if _NUMBER.fullmatch(text) else None


def _is_plain(text: str) -> bool:
    """Whether a program would print a number or a truth value like this."""
    return text.lower() in _TRUTHS or bool(re.fullmatch(r"-?(0|[1-9]\d*)(\.0|\.\d*[1-9])?", text))


def _spelled_numbers(texts: dict[str, int]) -> dict[int | float | None, int | None]:
    """The position of each number that exactly one of the texts spells."""
    positions: dict[int | float | None, int | None] = {}
    plain = Spelling()
    for text, place in texts.items():
        number = plain._exact(text)
        # `get_dummies` on a file with spaces after its separators writes "x_ 1".
        usable = number not in positions and _is_plain(text.removeprefix(" "))
        positions[number] = place if usable else None
    return positions


def as_value(cell: object) -> Value | None:
    """A cell of a frame as a plain Python value. Dates and the like become their text."""
    if isinstance(cell, str):
        # A string enumeration's own `str` is its name.
        return str.__str__(cell)
    if isinstance(cell, np.datetime64 | np.timedelta64):
        return None if np.isnat(cell) else str(cell)
    if isinstance(cell, float | np.floating):
        return None if math.isnan(cell) else float(cell)
    if isinstance(cell, np.generic):
        cell = cell.item()
    if isinstance(cell, Decimal):
        if cell.is_finite() and cell == cell.to_integral_value():
            return int(cell)
        return None if cell.is_nan() else float(cell)
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return cell if isinstance(cell, int | None) else str(cell)


def excerpt(value: object) -> str:
    """A value quoted for a message, cut short if it is long."""
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:56]}...{text[-1]}"


def decimal_mark(columns: Sequence["Series"], separator: str) -> str:
    """The mark that the columns of numbers show, or "" if they show neither or both."""
    shown = set().union(*map(_marks_shown, columns))
    if len(shown) == 1:
        return shown.pop()
    # A comma-separated file all but always has decimal points.
    return "." if separator == "," and not shown else ""


def text_floats(texts: "Series", decimal: str, *, dressed: bool = False) -> Floats:
    """Reads the texts that are plain numbers under this decimal mark, and gives NaN for others.

    `dressed` also takes spaces around a number, and separators between its thousands.
    """
    if not decimal:
        with_point, with_comma = (text_floats(texts, mark, dressed=dressed) for mark in OTHER_MARK)
        ambiguous = texts.str.contains(AMBIGUOUS).fill_null(False).to_numpy()
        return np.where(ambiguous, np.nan, np.fmax(with_point, with_comma))
    if dressed:
        texts, marks = texts.str.strip_chars(" \t"), OTHER_MARK[decimal] + GROUP_MARKS
        bare = texts.str.replace_many(list(marks), [""] * len(marks))
        is_grouped = texts.str.contains(_GROUPED[decimal].pattern).fill_null(False)
        texts = bare.zip_with(is_grouped, texts)
    if decimal == ",":
        texts = texts.str.replace(".", "?", literal=True).str.replace(",", ".", literal=True)
    return texts.cast(float, strict=False).to_numpy()


def _marks_shown(column: "Series") -> set[str]:
    marked = column.filter(column.str.contains_any([".", ","]))
    if marked.is_empty():
        return set()
    telling = marked.filter(~marked.str.contains(AMBIGUOUS)).head(_SAMPLE_VALUES)
    # A column of codes, dates or lists says nothing, even if some of its values look like numbers.
    sample = {*telling.to_list(), *column.head(_SAMPLE_VALUES).to_list()}
    marks = set()
    for value in sample:
        fitting = [mark for mark in OTHER_MARK if Spelling(True, mark).number(value) is not None]
        if not fitting:
            return set()
        if len(fitting) == 1:
            marks.add(fitting[0])
    return marks
