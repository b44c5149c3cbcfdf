"""Compares the bound model with the estimator's own `predict`, on the user's own values."""

from dataclasses import replace
from typing import Any

import numpy as np

from fairverify._binding.dataset import Columns, Dataset
from fairverify._errors import InputError
from fairverify._ir.arrays import FLOAT32_MAX, Ints
from fairverify._ir.problem import Problem
from fairverify._ir.variables import Categorical
from fairverify._models.prediction.rows import favoured
from fairverify._models.readers.features import raw_levels
from fairverify._models.readers.live import ReadingCheck, prove_reading
from fairverify._sources.tables.columns import is_a

_MOST_ROWS_COMPARED = 50_000


def compare_with_predict(dataset: Dataset, most: int = _MOST_ROWS_COMPARED) -> ReadingCheck:
    """Stop unless the bound model decides the table's first rows as the estimator does."""
    table = dataset.table
    problem = dataset.problem
    reading = dataset.reading
    columns = dataset.inputs([table.head()])
    rows = np.arange(table.head().size) if table.has_rows else _accepted_rows(problem, columns)
    if not len(rows := rows[:most]):
        raise InputError(f"The model refuses some value of nearly everyone in {table.name}.")
    second = favoured(replace(problem.model, favourable=1), [c[rows] for c in problem.cells])
    series = _own_values(dataset, rows)
    check = prove_reading(reading, {name: columns[name][rows] for name in columns}, second, series)
    if check.objection:
        dataset.findings.warnings.append(
            f"The model's own predict refuses the table's values as they are ({check.objection}), "
            "so it was compared only on the values as they were read. Check the columns' types."
        )
    return check if table.has_rows else ReadingCheck(0, check.rows + check.probes)


def _own_values(dataset: Dataset, rows: Ints) -> dict[str, Any]:
    """A series for each input, but those that the table leaves to the model to type or to make."""
    from fairverify._models.frames import own_columns

    table = dataset.table
    reading = dataset.reading
    sources = dataset.schema.sources
    columns = {name: s.column for name, s in sources.items() if s.level is None}
    if reading.live and reading.live.takes_array:
        # Dropped columns share in the type of an array.
        unread = set(reading.inputs).intersection(table.columns) - sources.keys()
        columns |= {name: name for name in unread}
    if not is_a(table.original, "pandas", "DataFrame"):
        # Text does not say whether `1` is a number, and only pandas tells None from NaN.
        for variable in reading.model.variables:
            levels = raw_levels(reading.features[variable.name])
            if isinstance(variable, Categorical) and (table.spelling.untyped or None in levels):
                columns.pop(variable.name, None)
    frame = own_columns(table, columns)
    return {name: frame[name].take(rows).reset_index(drop=True) for name in frame}


def _accepted_rows(problem: Problem, columns: Columns) -> Ints:
    """Stand-in rows may hold values that the model refuses, as long as nobody has them."""
    is_accepted = problem.rows_in(dict(enumerate(v.domain for v in problem.model.variables)))
    for values in columns.values():
        is_accepted &= values.dtype == object or ~(np.abs(values) > FLOAT32_MAX)
    return np.flatnonzero(is_accepted)
