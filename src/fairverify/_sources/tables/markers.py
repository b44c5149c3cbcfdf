"""Emptying the cells that hold one of the user's markers for missing, as `read_csv` would have.

The model's own `predict` may be given the user's frame, so frames are changed in their own library.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from fairverify._sources.names import folded
from fairverify._sources.tables.columns import Column, is_a
from fairverify._sources.tables.values import LEADING_ZERO, Spelling


def markers_of(column: object, markers: Sequence[str]) -> list[str]:
    """The texts that mean missing in a column. `age=999` stands for 999 in that column alone."""
    scoped = (marker.rpartition("=") for marker in markers)
    its_own = [text for name, _, text in scoped if name and folded(name) == folded(str(column))]
    return [text.strip() for text in (*markers, *its_own)]


def unmarked(
    values: Column, name: object, markers: Sequence[str], *, retype: bool = True
) -> Column:
    """The column without markers. With `retype`, text that only they kept from numbers is cast."""
    if not markers:
        return values
    texts = markers_of(name, markers)
    # The marker -999 stands for -999.0 too.
    numbers = [number for number in map(Spelling().number, texts) if number is not None]
    if is_a(values, "polars", "Series"):
        return _unmarked_polars(values, texts, numbers, retype)
    return _unmarked_pandas(values, texts, numbers)


def unmarked_frame(frame: Any, markers: Sequence[str]) -> Any:
    if not markers:
        return frame
    if is_a(frame, "polars", "DataFrame"):
        return frame.with_columns(unmarked(each, each.name, markers) for each in frame)
    frame = frame.copy(deep=False)
    for place in range(frame.shape[1]):
        frame.isetitem(place, unmarked(frame.iloc[:, place], frame.columns[place], markers))
    return frame


def unmarked_array(array: Any, names: Sequence[str] | None, markers: Sequence[str]) -> Any:
    if not markers or array.ndim != (1 if array.dtype.names else 2):
        return array
    import pandas as pd

    frame = pd.DataFrame(array)
    if not array.dtype.names:
        frame = frame.rename(columns=dict(enumerate(names)) if names else "x{}".format)
    frame = unmarked_frame(frame, markers)
    return frame.to_records(index=False) if array.dtype.names else frame.to_numpy()


def _unmarked_polars(series: Any, texts: list[str], numbers: list[float], retype: bool) -> Column:
    import polars as pl

    if series.dtype.is_numeric():
        marked = pl.any_horizontal(False, *(pl.lit(series) == number for number in numbers))
    elif series.dtype in (pl.String, pl.Categorical, pl.Enum):
        text = pl.lit(series).cast(pl.String).str.strip_chars()
        as_number = text.cast(pl.Float64, strict=False)
        marked = text.is_in(texts) | as_number.is_in(numbers) if numbers else text.is_in(texts)
    else:
        return series
    kept = pl.select(pl.when(marked).then(None).otherwise(series).alias(series.name)).to_series()
    is_changed_text = kept.dtype == pl.String and kept.null_count() > series.null_count()
    if retype and is_changed_text and not kept.str.contains(LEADING_ZERO.pattern).any():
        with suppress(pl.exceptions.InvalidOperationError):
            return kept.cast(pl.Float64)
    return kept


def _unmarked_pandas(values: Column, texts: list[str], numbers: list[float]) -> Column:
    import pandas as pd

    series = pd.Series(values)
    if series.dtype.kind in "iuf":
        # Each comparison is made in the column's own precision.
        hits = [(series == number).to_numpy(bool, na_value=False) for number in numbers]
        return series.mask(np.any(hits, axis=0)) if np.any(hits) else values
    if series.dtype.kind not in "OSU":
        return values
    text = series.astype(str).str.strip()
    marked = text.isin(texts)
    if numbers:
        marked |= pd.to_numeric(text, errors="coerce").isin(numbers)
    if not marked.any():
        return values
    if isinstance(series.dtype, pd.CategoricalDtype):
        return series.cat.remove_categories(list(series[marked].dropna().unique()))
    kept = series.mask(marked)
    if not text[~marked].str.contains(LEADING_ZERO.pattern).any():
        with suppress(ValueError, TypeError):
            return kept.astype(float)
    return kept
