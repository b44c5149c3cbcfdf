"""Witnesses: moved towards real rows, written as the model's raw inputs, and replayed."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fairverify._analyses.individual.question import ACCEPTED, REFUSED, SIDES, Pair, Question, alike
from fairverify._binding.categories import value_cells
from fairverify._binding.space import InputSpace
from fairverify._clock import Clock
from fairverify._ir.arrays import Floats
from fairverify._ir.conditions import holds, linked_columns
from fairverify._ir.variables import Categorical, Numeric, Value, Variable
from fairverify._ir.walk import favoured_rows
from fairverify._models.readers.live import live_second_class
from fairverify._models.readers.probes import cells_of
from fairverify._sources.tables.values import Spelling

_ANCHORS = 8
_CELLS_TRIED = 12
_MOST_ROUNDS = 60
_DECIMALS = 5
Row = dict[str, Value | None]


@dataclass(frozen=True)
class Witness:
    """Two rows of the model's raw inputs: `a` is refused and `b` is accepted. None is missing."""

    a: Row
    b: Row
    # The groups of `a` and of `b`.
    groups: tuple[dict[str, str], dict[str, str]]
    # The nearest row of the table, counted from 1, and where the nearer of the two departs from it.
    row: int
    departures: tuple[str, ...]
    # The same two inputs with each one-hot block as one column, and with the unread columns named.
    _columns: tuple[Row, Row]

    def to_dict(self) -> dict[str, Any]:
        return {
            "a": _as_json(self.a),
            "b": _as_json(self.b),
            "groups": dict(zip("ab", self.groups, strict=True)),
            "row": self.row,
            "departures": list(self.departures),
            "columns": dict(zip("ab", map(_as_json, self._columns), strict=True)),
        }


@dataclass
class Anchored:
    """A witness, and the row of the table that it is near."""

    pair: Pair
    row: int


def witness_of(found: Anchored, question: Question) -> Witness:
    columns, space, pair = question.columns, question.space, found.pair
    if space.dataset.called is None:
        a, b = (_raw_row(side, space) for side in pair)
        _replay(a, b, space)
    else:
        a, b = space.dataset.called.replayed(space.bound_cells(question.cells_of(pair.T)))
    differs = ~alike(pair, question.row(found.row))
    departures = np.flatnonzero(differs[differs.sum(axis=1).argmin()])
    first, second = (
        {c.name: c.shown(value) for c, value in zip(columns, side, strict=True)} for side in pair
    )
    groups = question.group_of(pair[0]), question.group_of(pair[1])
    names = tuple(columns[index].name for index in departures)
    return Witness(a, b, groups, found.row + 1, names, (first, second))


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


def anchors(question: Question, pair: Pair) -> list[Anchored]:
    """The pair with each of the rows nearest to it."""
    distance = np.where(holds(question.assumption, question.table), 0.0, 2.0)
    for index in question.others:
        column = question.columns[index]
        gaps = _gaps(question, index, column.values, pair[REFUSED, index])
        distance += gaps * (column.cells != column.cells_of(pair[:, index])[REFUSED])
    return [Anchored(pair, row) for row in distance.argsort(kind="stable")[:_ANCHORS].tolist()]


def approach(question: Question, found: list[Anchored], clock: Clock) -> None:
    """Take the best single change for each, round after round. A time-out keeps the progress."""
    moving = found
    for _ in range(_MOST_ROUNDS):
        if not moving:
            return
        clock.check()
        options = [_improvements(question, each) for each in moving]
        stays = question.are_witnesses(np.concatenate(options))
        ends = np.cumsum([len(pairs) for pairs in options])[:-1]
        moved = []
        for each, pairs, kept in zip(moving, options, np.split(stays, ends), strict=True):
            if kept.any():
                each.pair = pairs[kept.argmax()]
                moved.append(each)
        moving = moved


def remoteness(question: Question, pairs: Floats, row: int) -> Floats:
    """How much the two sides differ, and then how far the nearer one is from the row."""
    apart, away = np.zeros(len(pairs)), np.zeros((len(pairs), 2))
    for index, column in enumerate(question.columns):
        apart += _gaps(question, index, pairs[:, REFUSED, index], pairs[:, ACCEPTED, index])
        away += _gaps(question, index, pairs[:, :, index], column.values[row])
    # A value on the very edge of a cell is long to write, and nearer only by a hair.
    real = question.row(row)
    with np.errstate(all="ignore"):
        long = ~alike(pairs, real) & ~alike(pairs, pairs.round(_DECIMALS))
    total: Floats = 2 * apart + away.min(axis=1) + 0.3 * long.sum(axis=(1, 2))
    return total


def _gaps(question: Question, index: int, first: Floats, second: Floats) -> Floats:
    """0 between equal values, and otherwise from 1 up with their distance."""
    column = question.columns[index]
    finite = column.held[np.isfinite(column.held)]
    if isinstance(column.variable, Categorical) or not len(finite):
        return np.where(alike(first, second), 0.0, 1.5)
    with np.errstate(all="ignore"):
        spread = np.log1p(np.abs(first - second) / (finite[-1] - finite[0] or 1.0))
    return np.where(alike(first, second), 0.0, 1 + np.nan_to_num(spread, nan=2, posinf=999))


def _improvements(question: Question, current: Anchored) -> Floats:
    """The changes that would bring the pair nearer, best first."""
    pairs = np.array([current.pair, *_changes(question, current)])
    costs = remoteness(question, pairs, current.row)
    order = costs.argsort(kind="stable")
    better: Floats = pairs[order[costs[order] < costs[0] - 1e-9]]
    return better


def _changes(question: Question, current: Anchored) -> Iterator[Pair]:
    pair, real = current.pair, question.row(current.row)

    def changed(sides: list[int], columns: list[int], values: Floats | float) -> Pair:
        result = pair.copy()
        result[np.ix_(sides, columns)] = values
        return result

    both, cells = list(SIDES), question.cells_of(pair.T)
    own = question.cells_of(real[:, None])
    linked = linked_columns(question.assumption)
    free = [index for index in range(len(real)) if index not in question.varying]
    harmless = [i for i in free if cells[i][0] == own[i][0] and i not in linked]
    for columns in (free, harmless, sorted(linked.intersection(free))):
        yield changed(both, columns, real[columns])
    for columns in [
        *(list(t.columns) for t in question.attributes),
        *([i] for i in question.similar),
    ]:
        for side in SIDES:
            yield changed([side], columns, real[columns])
            yield changed([side], columns, pair[1 - side, columns])
    for index, value in enumerate(real.tolist()):
        for sides in [both, [REFUSED], [ACCEPTED]] if index in question.varying else [both]:
            now = float(pair[sides[0], index])
            aims = [value, float(pair[1 - sides[0], index])]
            for aim in aims if not alike(pair[sides, index], real[index]).all() else ():
                for step in _towards(question, index, now, aim):
                    yield changed(sides, [index], step)


def _towards(question: Question, index: int, now: float, aim: float) -> Iterator[float]:
    """Values on the way from one to another."""
    column = question.columns[index]
    if now == aim:
        return
    yield aim
    for attribute in question.attributes:
        if index in attribute.columns and not (
            attribute.is_ranged and index == attribute.columns[0]
        ):
            # Any other number in the cell would not be the value that names the group.
            yield from np.unique(attribute.values[:, attribute.columns.index(index)]).tolist()
            return
    if np.isfinite(now) and round(now, _DECIMALS) != now:
        for digits, step in itertools.product(range(_DECIMALS + 1), (-1, 0, 1)):
            yield round(now + step * 10.0**-digits, digits) + 0.0
    if isinstance(column.variable, Categorical) or np.isnan(aim):
        return
    start, stop = column.cells_of(np.array([now, aim])).tolist()
    for cell in np.unique(np.linspace(start, stop, _CELLS_TRIED).round().astype(int)).tolist():
        if column.is_valid[cell]:
            yield column.value_in(cell, aim)
    if np.isfinite(now - aim) and index in linked_columns(question.assumption):
        for share in (0.75, 0.5, 0.25, 0.1):
            yield round(now + (aim - now) * share, 0 if column.whole else 2) + 0.0
