"""Witnesses: moved towards a real row to explain them, or towards a typical one to hide a person.

Each is then written as the model's raw inputs, and replayed.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fairverify._analyses.individual.question import Pair, PairQuestion, alike
from fairverify._binding.columns import Column
from fairverify._binding.comparison import cells_of, live_second_class
from fairverify._binding.space import InputSpace
from fairverify._binding.variables import value_cells
from fairverify._clock import Clock
from fairverify._engines.pairs import ACCEPTED, REFUSED
from fairverify._ir.arrays import Floats
from fairverify._ir.conditions import holds, linked_columns
from fairverify._ir.variables import Categorical, Numeric, Value, Variable
from fairverify._ir.walk import favoured_rows
from fairverify._json import fields_of
from fairverify._sources.tables.values import Spelling

Row = dict[str, Value | None]
# Sides, columns and their new values.
_Change = tuple[list[int], list[int], Floats | float]
_BOTH, _EITHER = [REFUSED, ACCEPTED], ([REFUSED], [ACCEPTED])
_CELLS_TRIED, _MOST_ROUNDS = 12, 12


@dataclass(frozen=True)
class Witness:
    """Two rows of the model's raw inputs: `a` is refused and `b` is accepted. None is missing."""

    a: Row
    b: Row
    # The groups of `a` and of `b`.
    groups: tuple[dict[str, str], ...]
    # The nearest row of the table, counted from 1, or None for a made-up input near a typical row.
    row: int | None
    # Where the nearer of the two departs from that row.
    departures: tuple[str, ...]
    # The same two inputs with each one-hot block as one column, and with the unread columns named.
    columns: tuple[Row, ...]

    def __json__(self) -> dict[str, Any]:
        # JSON has no infinity, so it is spelt out.
        a, b, *columns = (
            {name: str(v) if v in (math.inf, -math.inf) else v for name, v in row.items()}
            for row in (self.a, self.b, *self.columns)
        )
        sides = {"groups": self.groups, "columns": columns}
        by_side = {key: dict(zip("ab", pair, strict=True)) for key, pair in sides.items()}
        return fields_of(self) | {"a": a, "b": b} | by_side


def nearest_row(question: PairQuestion, pair: Pair) -> int:
    """Find the row that is in the pair's cells most often, and else nearest to its values."""
    distance = np.where(holds(question.assumption, question.table), 0.0, 2.0)
    for index in question.others:
        column, value = question.columns[index], pair[REFUSED, index]
        rank, ranks = column.held.searchsorted(value), column.held.searchsorted(column.values)
        gaps = 1 + np.abs(ranks - rank) / max(len(column.held), 1)
        distance += gaps * (column.cells != column.cells_of(pair[:, index])[REFUSED])
    return int(distance.argmin())


def made_up(question: PairQuestion, pair: Pair, clock: Clock) -> Witness:
    """Make a witness that is as typical as the flip allows."""
    typical = np.array([*map(_typical, question.columns)])
    choices: list[list[_Change]] = []
    # Whatever time is left, each value first gives way to one that the model treats alike.
    for index, column in enumerate(question.columns):
        if index in question.sensitive and not column.is_continuous:
            continue
        # A called model has a cell for each of the table's values, so a person's is left by a step.
        steps = [-1, 1] if question.space.dataset.called and column.is_continuous else [0]
        for sides in _sides(pair, index):
            cells = int(column.cells_of(pair[sides, index])[0]) + np.array(steps)
            cells = cells[(cells >= 0) & (cells < column.variable.missing)]
            values = [v for cell in cells for v in _values_near(column, cell, typical[index])]
            choices.append([(sides, [index], value) for value in values])
    pair = approach(question, _best_changes(question, pair, choices), typical, clock)
    return witness_of(question, pair, typical)


def _typical(column: Column) -> float:
    """Give the commonest category or the median, rounded where values seldom repeat."""
    if not len(values := np.sort(column.values[~np.isnan(column.values)])):
        return math.nan
    if isinstance(column.variable, Categorical):
        return float(np.bincount(values.astype(np.intp)).argmax())
    median = float(values[len(values) // 2])
    return float(f"{median:.2g}") if column.is_continuous else median


def approach(question: PairQuestion, pair: Pair, aim: Floats, clock: Clock) -> Pair:
    """Move a witness towards a row for as long as it stays one. A time-out keeps the progress."""
    for _ in range(_MOST_ROUNDS):
        if not clock.left:
            break
        before, pair = pair, _best_changes(question, pair, [*_choices(question, pair, aim)])
        if alike(before, pair).all():
            break
    return pair


def _choices(question: PairQuestion, pair: Pair, aim: Floats) -> Iterator[list[_Change]]:
    """List for each column, and each side that it differs on, the ways to the aim, best first."""
    linked, attributes = linked_columns(question.assumption), question.attributes
    # Any other number in a cell would not be the value that names the group.
    named = {a.columns[0] for a in attributes if not a.is_banded}
    tied = [list(attribute.columns) for attribute in attributes if len(attribute.columns) > 1]
    for index, column in enumerate(question.columns):
        if any(index in columns for columns in tied):
            continue
        for sides in _sides(pair, index):
            steps = _towards(column, pair[sides[0], index], aim[index], is_linked=index in linked)
            if index in named and not column.is_continuous:
                steps = map(column.tidy, column.cells_of(np.array([*steps])).tolist())
            yield [(sides, [index], step) for step in steps]
    # Some columns can only move together.
    for columns in (sorted(linked - question.varying), *tied, *([i] for i in question.similar)):
        yield [(sides, columns, aim[columns]) for sides in (_BOTH, *_EITHER)]


def _sides(pair: Pair, index: int) -> tuple[list[int], ...]:
    return (_BOTH,) if alike(*pair[:, index]) else _EITHER


def _towards(column: Column, now: float, aim: float, *, is_linked: bool) -> Iterator[float]:
    """Give values on the way from one to another, the nearest to the aim first."""
    yield aim
    if isinstance(column.variable, Categorical) or np.isnan(aim) or now == aim:
        return
    start, stop = column.cells_of(np.array([aim, now])).tolist()
    for cell in dict.fromkeys(np.linspace(start, stop, _CELLS_TRIED).round().astype(int).tolist()):
        if column.is_valid[cell]:
            yield from _values_near(column, cell, aim)
    for share in (0.75, 0.5, 0.25, 0.1) if is_linked and np.isfinite(now - aim) else ():
        yield round(now + (aim - now) * share, 0 if column.whole else 2) + 0.0


def _values_near(column: Column, cell: int, aim: float) -> Iterator[float]:
    """Give the cell's value for an aim. Where that only marks a cut, shorter ones go first."""
    value = column.value_in(cell, float(aim))
    if value != aim and (column.is_stand_in or value != float(f"{value:.6g}")):
        for distance in (2, 0.02, 0.0002):
            yield column.value_in(cell, value + math.copysign(distance, aim - value))
    yield value


def _best_changes(question: PairQuestion, pair: Pair, choices: list[list[_Change]]) -> Pair:
    """Take each list's first change that keeps a witness, and make as many as go together."""
    if question.space.dataset.called:
        choices = [[_as_called(question, change) for change in changes] for changes in choices]
    tried = [_changed(pair, change) for changes in choices for change in changes]
    is_kept = iter(question.are_witnesses(np.array([pair, *tried]))[1:])
    kept = [[change for change in changes if next(is_kept)] for changes in choices]
    firsts = [changes[0] for changes in kept if changes]
    pairs = np.array([*itertools.accumulate(firsts, _changed, initial=pair)])
    last: Pair = pairs[np.flatnonzero(question.are_witnesses(pairs))[-1]]
    return last


def _as_called(question: PairQuestion, change: _Change) -> _Change:
    """Round values up to the table's, since a called model is given no others."""
    sides, columns, values = change
    values = np.array(values, np.float64, ndmin=1)
    for place in np.flatnonzero(~np.isnan(values)):
        held = question.columns[columns[place]].held
        values[place] = held[min(held.searchsorted(values[place]), len(held) - 1)]
    return sides, columns, values


def _changed(pair: Pair, change: _Change) -> Pair:
    result, (sides, columns, values) = pair.copy(), change
    result[np.ix_(sides, columns)] = values
    return result


def witness_of(question: PairQuestion, pair: Pair, near: Floats, row: int | None = None) -> Witness:
    """Write out a pair and replay it. `near` is the row that it was moved towards."""
    columns, space, cells = question.columns, question.space, question.cells_of(pair.T)
    if space.dataset.called is None:
        a, b = (_raw_row(side, space) for side in pair)
        _replay(a, b, space)
    else:
        a, b = space.dataset.called.replayed(space.bound_cells(cells))
    differs = ~alike(pair, near)
    departures = tuple(columns[i].name for i in np.flatnonzero(min(differs, key=np.sum)))
    shown = tuple({c.name: c.shown(v) for c, v in zip(columns, side, strict=True)} for side in pair)
    groups = tuple(question.group_of(question.settings_of(cells), side) for side in _BOTH)
    return Witness(a, b, groups, None if row is None else row + 1, departures, shown)


def _raw_row(values: Floats, space: InputSpace) -> Row:
    """Give one side as the model's raw inputs, with each block as its dummies."""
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
