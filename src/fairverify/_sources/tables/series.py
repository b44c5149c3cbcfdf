"""A column as its user would hand it to a model: a pandas series of their own values and type."""

import math
import sys
from typing import Any

import numpy as np

from fairverify._sources.source import Source
from fairverify._sources.tables.columns import is_a
from fairverify._sources.tables.table import Coded, Table


def own_array(table: Table) -> Any:
    """The whole table, if it is one plain array or a sparse matrix."""
    first = table.original(0)
    is_array = isinstance(first, np.ndarray) and first.ndim == 2
    return table.original(sys.maxsize) if is_array or hasattr(first, "toarray") else None


def own_series(table: Source, column: str, most: int | None = None) -> Any:
    """The column's first batch. Untyped text gets the type that pandas would read it in."""
    import pandas as pd

    if not isinstance(table, Table):
        return pd.Series(held, dtype=object) if (held := table.head_values(column)) else None
    head = table.head()
    original: Any = table.original(min(head.size, most or head.size))
    at = table.columns.index(column)
    if is_a(original, "pandas", "DataFrame") and at < original.shape[1]:
        return original.iloc[:, at].reset_index(drop=True)
    if isinstance(original, np.ndarray) and original.ndim == 2 and at < original.shape[1]:
        return pd.Series(original[:, at], dtype=original.dtype)
    coded, spelling = head.coded(column), table.spelling
    if most is not None:
        kept, codes = np.unique(coded.codes[:most], return_inverse=True)
        coded = Coded(codes, [coded.values[at] for at in kept])
    # In a typed file the empty text is a value, which an encoder may have learnt.
    values: list[Any] = [
        math.nan if v != "" and spelling.is_missing(v) else v for v in coded.values
    ]
    if spelling.untyped and None not in (numbers := [spelling.number(v) for v in values]):
        is_whole = all(spelling.plain_number(str(v)).lstrip("+-").isdecimal() for v in values)
        values = [int(n) if is_whole and n is not None and abs(n) < 2**63 else n for n in numbers]
    dtype = "float32" if column in table.float32_columns else table.short_types.get(column)
    distinct = pd.Series(values, dtype=object).infer_objects()
    if pd.api.types.infer_dtype(distinct) == "boolean" and distinct.hasnans:
        dtype = "boolean"
    distinct = distinct.astype(dtype) if dtype and distinct.dtype != bool else distinct
    return distinct.take(coded.codes).reset_index(drop=True)
