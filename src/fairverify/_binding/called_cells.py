"""A called model's inputs as cells that lose nothing, so that rows can be put together anew.

Each value of the table has a cell of its own. A row of cells becomes a row of inputs by copying
each value from a row of the table that has it, which keeps every type.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from fairverify._binding.scan import scan
from fairverify._binding.variables import value_cells
from fairverify._errors import InputError
from fairverify._ir.arrays import Bools, CellColumns, Ints
from fairverify._ir.problem import Problem
from fairverify._ir.variables import Categorical, Numeric, Value, Variable
from fairverify._models.frames import InputFrames, columns_of, frame_of, listed_categories
from fairverify._models.prediction.rows import favoured
from fairverify._models.predictor import Predictor
from fairverify._models.readers.reading import OpaqueModel, Reading
from fairverify._sources.tables.table import BATCH_ROWS
from fairverify._sources.tables.values import EXACT_WHOLE, Spelling, as_value

# Bounds the memory of one call to a model of many inputs.
_BATCH_CELLS = 1 << 23


def fine_variables(frames: InputFrames, names: Iterable[str]) -> tuple[Variable, ...]:
    """They accept everything: whether the model does shows when it is called."""
    known, columns = frames.known, frames.columns
    cuts = {
        name: (0.0,) if name in frames.dummies else _cuts(frames.whole[name], name in known)
        for name in names
    }
    listed = [columns[name] for name, points in cuts.items() if points is None]
    coded = scan(frames.table, [], listed).coded if listed else {}
    variables: list[Variable] = []
    for name, points in cuts.items():
        if points is None:
            values = coded[columns[name]].values
            spelling = frames.table.spelling
            categories = _categories(values, spelling, [*listed_categories(known.get(name, ()))])
            variables.append(Categorical(name, categories, takes_missing=True, takes_unseen=True))
        else:
            variables.append(Numeric(name, points, takes_missing=True, takes_infinite=True))
    return tuple(variables)


def _cuts(series: Any, is_encoded: bool) -> tuple[float, ...] | None:
    """One between each two of its values. None for a column of categories."""
    numbers = series.dropna().infer_objects()
    if numbers.dtype.kind not in "biuf" or numbers.dtype == "category":
        return None
    distinct = np.unique(numbers.to_numpy(np.float64))
    if numbers.dtype.kind in "iu" and (np.abs(distinct) >= EXACT_WHOLE).any():
        return None
    # Columns of 0 and 1 stay numbers, since only those are gathered into one-hot blocks.
    if is_encoded and not np.isin(distinct, (0, 1)).all():
        return None
    return tuple(distinct[:-1].tolist())


def _categories(
    values: Sequence[Value | None], spelling: Spelling, known: Sequence[Value]
) -> tuple[Value, ...]:
    """The table's values. In a file without types, those that the model knows take its spelling."""
    if not spelling.untyped:
        return tuple(value for value in values if value is not None)
    categories = (
        value if place is None else known[place]
        for value, place in zip(values, spelling.match(values, known), strict=True)
        if place is not None or not spelling.is_missing(value)
    )
    return tuple(each for each in dict.fromkeys(categories) if each is not None)


def inputs_of(variable: Variable) -> list[str]:
    indicators = variable.indicators if isinstance(variable, Categorical) else ()
    return [name for name in indicators if name is not None] or [variable.name]


def frame_builder(problem: Problem, frames: InputFrames) -> Callable[[CellColumns], Any]:
    """Make the function from cells of the bound variables to a frame of the model's inputs."""
    columns, variables = columns_of(frames.whole), problem.model.variables
    # For each variable and cell, the first row that has it, or -1.
    donors = [np.full(variable.size, -1) for variable in variables]
    for donor, cells in zip(donors, problem.cells, strict=True):
        held, first = np.unique(cells, return_index=True)
        donor[held] = first

    def frame(cells: CellColumns) -> Any:
        taken: dict[str, Any] = {}
        for variable, donor, column in zip(variables, donors, cells, strict=False):
            rows = donor.take(column)
            if (rows < 0).any():
                raise InputError(
                    f"A called model gets only values that the table holds, and a group has none "
                    f"in {variable.name!r}. Choose bands that all have rows."
                )
            taken |= {name: columns[name].take(rows) for name in inputs_of(variable)}
        return frame_of({name: taken[name] for name in columns})

    return frame


def cell_caller(
    frame: Callable[[CellColumns], Any], width: int, predictor: Predictor, seed: int
) -> Callable[[CellColumns], Bools]:
    """Make a value for `CalledModel.call`. It draws the decisions of a model that is random."""
    step = max(min(BATCH_ROWS, _BATCH_CELLS // width), 1)
    # A stream of its own, so that these draws are independent of those that made the cells.
    coins = np.random.default_rng([seed, *b"decisions"])

    def call(cells: CellColumns) -> Bools:
        second = np.zeros(len(cells[0]), np.bool_)
        for start in range(0, len(second), step):
            rows = frame([column[start : start + step] for column in cells])
            second[start : start + step] = (
                coins.random(len(rows)) < predictor.chances(rows)
                if predictor.model.chances
                else predictor.is_second(predictor.decide(rows))
            )
        return second

    return call


def through_reading(reading: Reading) -> OpaqueModel:
    """A file's trees as a model to call, which needs no library."""
    model = reading.model

    def cells(variable: Variable, series: Any) -> Ints:
        if isinstance(variable, Numeric):
            found = variable.cells_of(series.to_numpy(np.float64, na_value=math.nan))
        else:
            codes, distinct = series.factorize(use_na_sentinel=False)
            found = np.array(value_cells(variable, [*map(as_value, distinct)], Spelling()))[codes]
        if any(not variable.domain >> cell & 1 for cell in np.unique(found).tolist()):
            raise ValueError(f"{variable.name!r} holds a missing or unknown value that it refuses")
        return found

    def predict(frame: Any) -> Any:
        second = favoured(model, [cells(each, frame[each.name]) for each in model.variables])
        return np.array(model.classes, object)[(second == bool(model.favourable)).astype(np.intp)]

    return OpaqueModel(
        model.description,
        predict,
        tuple(variable.name for variable in model.variables),
        gives_arrays=True,
        classes=model.classes,
        categories={v.name: v.categories for v in model.variables if isinstance(v, Categorical)},
        guesses=reading.guesses,
        sha256=reading.sha256,
        notes=model.notes,
    )
