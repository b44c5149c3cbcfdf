"""Witnesses: written as the model's raw inputs and replayed."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fairverify._analyses.individual.question import Pair, PairQuestion, alike
from fairverify._binding.categories import value_cells
from fairverify._binding.space import InputSpace
from fairverify._ir.arrays import Floats
from fairverify._ir.variables import Categorical, Numeric, Value, Variable
from fairverify._ir.walk import favoured_rows
from fairverify._models.readers.live import cells_of, live_second_class
from fairverify._sources.tables.values import Spelling

Row = dict[str, Value | None]


@dataclass(frozen=True)
class Witness:
    """Two rows of the model's raw inputs: `a` is refused and `b` is accepted. None is missing."""

    a: Row
    b: Row
    # The groups of `a` and of `b`.
    groups: tuple[dict[str, str], dict[str, str]]
    # The nearest row of the table, counted from 1, or None for a made-up input near a typical row.
    row: int | None
    # Where the nearer of the two departs from that row.
    departures: tuple[str, ...]
    # The same two inputs with each one-hot block as one column, and with the unread columns named.
    columns: tuple[Row, Row]

    def to_dict(self) -> dict[str, Any]:
        return {
            "a": _as_json(self.a),
            "b": _as_json(self.b),
            "groups": dict(zip("ab", self.groups, strict=True)),
            "row": self.row,
            "departures": list(self.departures),
            "columns": dict(zip("ab", map(_as_json, self.columns), strict=True)),
        }


def witness_of(question: PairQuestion, pair: Pair, near: Floats, row: int | None = None) -> Witness:
    columns, space = question.columns, question.space
    if space.dataset.called is None:
        a, b = (_raw_row(side, space) for side in pair)
        _replay(a, b, space)
    else:
        a, b = space.dataset.called.replayed(space.bound_cells(question.cells_of(pair.T)))
    differs = ~alike(pair, near)
    departures = np.flatnonzero(differs[differs.sum(axis=1).argmin()])
    first, second = (
        {c.name: c.shown(value) for c, value in zip(columns, side, strict=True)} for side in pair
    )
    groups = question.group_of(pair[0]), question.group_of(pair[1])
    names = tuple(columns[index].name for index in departures)
    return Witness(a, b, groups, None if row is None else row + 1, names, (first, second))


def _raw_row(values: Floats, space: InputSpace) -> Row:
    reading = space.dataset.reading
    inputs = {variable.name: variable for variable in reading.model.variables}
    row: Row = {}
    for variable, column, value in zip(
        space.dataset.problem.model.variables, space.columns, values.tolist(), strict=False
    ):
        if isinstance(variable, Categorical) and variable.indicators:
            one = variable.indicators[-1 if math.isnan(value) else int(value)]
            row |= {n: _flag(inputs[n], n == one) for n in variable.indicators if n is not None}
        else:
            row[variable.name] = column.shown(value)
    for name in reading.inputs:
        if name not in row and (found := space.find(name)) is not None:
            index, cell = found
            column = space.columns[index]
            is_one = column.cells_of(values[[index]])[0] == cell
            row[name] = column.shown(values[index]) if cell is None else int(is_one)
    return {name: row[name] for name in (*reading.inputs, *row) if name in row}


def _flag(dummy: Variable, is_one: bool) -> Value:
    if isinstance(dummy, Numeric):
        return int(is_one)
    return dummy.categories[value_cells(dummy, [float(is_one)], Spelling())[0]]


def _replay(a: Row, b: Row, space: InputSpace) -> None:
    """Decide the raw rows with the model as it was read, and with the estimator itself."""
    reading = space.dataset.reading
    inputs = {
        variable.name: np.array(
            [math.nan if row[variable.name] is None else row[variable.name] for row in (a, b)],
            np.float64 if isinstance(variable, Numeric) else object,
        )
        for variable in reading.model.variables
    }
    cells = [cells_of(variable, inputs[variable.name]) for variable in reading.model.variables]
    seconds = [favoured_rows(reading.model, cells) == bool(reading.model.favourable)]
    if reading.estimator is not None:
        seconds.append(live_second_class(reading, inputs))
    favourable = bool(space.dataset.problem.model.favourable)
    if any(second.tolist() != [not favourable, favourable] for second in seconds):
        raise RuntimeError(f"A witness did not survive its replay: {a} and {b}.")


def _as_json(row: Row) -> Row:
    """JSON has no infinity, so it is spelt out."""
    return {
        name: str(value) if isinstance(value, float) and math.isinf(value) else value
        for name, value in row.items()
    }
