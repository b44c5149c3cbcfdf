"""Decimal points and decimal commas, in whole columns of text at once."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from fairverify._ir.arrays import Floats
from fairverify._tables.values import GROUP_MARKS, OTHER_MARK, Spelling

_SAMPLE_VALUES = 200
# One number with a decimal point and another with a decimal comma.
AMBIGUOUS = r"^\s*[+\-\u2212]?[1-9][0-9]{0,2}[.,][0-9]{3}\s*$"


def decimal_mark(columns: Sequence[pl.Series], separator: str) -> str:
    """The mark that the columns of numbers show, or "" if they show neither or both."""
    shown = set().union(*map(_marks_shown, columns))
    if len(shown) == 1:
        return shown.pop()
    # A comma-separated file all but always has decimal points.
    return "." if separator == "," and not shown else ""


def plain_floats(texts: pl.Series, decimal: str) -> Floats:
    """The texts that are plain numbers under this decimal mark, and NaN for all others."""
    if not decimal:
        return _agreed(plain_floats(texts, "."), plain_floats(texts, ","), texts)
    if decimal == ",":
        texts = texts.str.replace(".", "?", literal=True).str.replace(",", ".", literal=True)
    return texts.cast(pl.Float64, strict=False).to_numpy()


def dressed_floats(texts: pl.Series, decimal: str) -> Floats:
    """The same for numbers with spaces around them, or with separators between thousands."""
    if not decimal:
        return _agreed(dressed_floats(texts, "."), dressed_floats(texts, ","), texts)
    texts = texts.str.strip_chars(" \t")
    marks = OTHER_MARK[decimal] + GROUP_MARKS
    groups = "|".join(f"([{mark}][0-9]{{3}})+" for mark in marks)
    grouped = texts.str.contains(rf"^[+-]?[1-9][0-9]{{0,2}}({groups})([{decimal}][0-9]*)?$")
    bare = texts.str.replace_many(list(marks), [""] * len(marks))
    return plain_floats(bare.zip_with(grouped.fill_null(False), texts), decimal)


def _agreed(with_point: Floats, with_comma: Floats, texts: pl.Series) -> Floats:
    ambiguous = texts.str.contains(AMBIGUOUS).fill_null(False).to_numpy()
    return np.where(ambiguous, np.nan, np.fmax(with_point, with_comma))


def _marks_shown(column: pl.Series) -> set[str]:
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
