"""Copies of a table's rows with every cell as it was written, and CSV for people to open."""

import csv
import io
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from fairverify._errors import InputError
from fairverify._ir.arrays import Ints
from fairverify._ir.variables import Value
from fairverify._sources.tables.columns import Column, encode
from fairverify._sources.tables.table import Batch, Table
from fairverify._sources.tables.values import EXACT_WHOLE, excerpt, text_floats

if TYPE_CHECKING:
    import pandas as pd

# Some spreadsheets skip spaces first, and some take the full-width signs as well.
_FORMULA_START = r"^([\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20])"
# Codes such as 007, +44 and 12E3, and truth values, which would be something else as numbers.
_CODE = r"(?i)^\s*(0\d|\+|true|false|\d+e\d+\s*$)"


@dataclass(frozen=True, eq=False)
class Copy:
    """Whole columns of a table, in the arrays that hold them."""

    table: Table
    columns: dict[str, Column]

    @classmethod
    def of(cls, table: Table) -> "Copy":
        batches = list(table.batches(table.columns))
        return cls(table, {n: _joined([b.stored(n) for b in batches]) for n in table.columns})

    @property
    def size(self) -> int:
        return len(next(iter(self.columns.values())))

    def taking(self, rows: Ints, others: Mapping[str, Ints]) -> "Copy":
        """These rows. The columns in `others` take theirs from other rows."""
        return replace(self, columns={n: c[others.get(n, rows)] for n, c in self.columns.items()})

    def frame(self) -> "pd.DataFrame":
        import pandas as pd

        arrays = {name: self._typed(name, values) for name, values in self.columns.items()}
        frame = pd.DataFrame({n: pd.Series(a, dtype=a.dtype) for n, a in arrays.items()})
        original = self.table.original
        return frame.set_axis(original.columns, axis=1) if hasattr(original, "iloc") else frame

    def csv(self) -> bytes:
        names = [None if name.startswith("Unnamed: ") else name for name in self.columns]
        content = io.BytesIO()
        for frame in (pl.DataFrame([names], orient="row"), pl.DataFrame(self._texts)):
            frame.write_csv(content, include_header=False)
        return content.getvalue()

    def formula_warnings(self) -> list[str]:
        """What a spreadsheet would make of the `csv`, if that is anything but text."""
        for name, cells in self._texts.items():
            is_text = cells.cast(float, strict=False).is_null()
            texts = pl.Series([name]).append(cells.filter(is_text))
            for text in texts.filter(texts.str.contains(_FORMULA_START)).head(1):
                return [
                    f"A spreadsheet would run text such as {excerpt(text)} as a formula, in column "
                    f"{name!r}. It was written unchanged, for training. To view the file, import "
                    "it with every column as text."
                ]
        return []

    @cached_property
    def _texts(self) -> dict[str, pl.Series]:
        return {name: self._as_text(name, values) for name, values in self.columns.items()}

    def _as_text(self, name: str, values: Column) -> pl.Series:
        if not isinstance(values, pl.Series) or values.dtype == pl.Boolean:
            codes, distinct = encode(values, name)
            is_short = str(values.dtype).lower() == "float32"
            texts = [v if v is None else str(np.float32(v) if is_short else v) for v in distinct]
            return pl.Series(texts, dtype=pl.String).gather(codes)
        if values.dtype.is_nested() or values.dtype in (pl.Binary, pl.Duration, pl.Object):
            raise InputError(f"CSV cannot hold the column {values.name!r}. Remove it first.")
        if self.table.spelling.decimal == "," and _holds_numbers(values, ","):
            # Commas part the new file's columns, so its decimal mark is a point.
            return values.str.replace_many([".", ","], ["", "."])
        return values.cast(pl.String)

    def _typed(self, name: str, values: Column) -> Column:
        """A text file's column becomes numbers where that loses nothing."""
        import pandas as pd

        if not isinstance(values, pl.Series):
            return values
        if self.table.spelling.untyped and not values.str.contains(_CODE).any():
            with suppress(InputError):
                numbers = Batch(self.table, 0, self.size, self.columns).numbers(name)
                present = numbers[~np.isnan(numbers)]
                spellings = values.filter(~np.isnan(numbers)).n_unique()
                if spellings == len(np.unique(present)) and (abs(present) < EXACT_WHOLE).all():
                    whole = "Int64" if len(present) < len(numbers) else "int64"
                    return numbers if (present % 1).any() else pd.Series(numbers).astype(whole)
        if values.dtype.is_integer() and values.has_nulls():
            return pd.array(values.to_list(), "Int64")
        return pd.Series(values.to_numpy())


def _joined(parts: list[Column]) -> Column:
    if isinstance(parts[0], pl.Series):
        return pl.concat(parts, rechunk=True)
    import pandas as pd

    return pd.concat(pd.Series(part, dtype=part.dtype) for part in parts).array


def _holds_numbers(texts: pl.Series, decimal: str) -> bool:
    """Whether all of the texts that have a digit are numbers."""
    with_digits = texts.filter(texts.str.contains(r"\d"))
    return not np.isnan(text_floats(with_digits, decimal, dressed=True)).any()


def spreadsheet_text(rows: Iterable[Iterable[Value | None]]) -> str:
    """A header and rows for people to open. Text that could start a formula gets a `'` first."""
    text = io.StringIO()
    # Quoting all text also protects it where a spreadsheet splits on `;` or tabs.
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_defused, row) for row in rows)
    return text.getvalue()


def _defused(cell: Value | None) -> Value | None:
    if not isinstance(cell, str):
        return cell
    text = cell.encode(errors="backslashreplace").decode()
    return f"'{text}" if re.match(_FORMULA_START, text) else text
