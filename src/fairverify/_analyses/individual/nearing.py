"""Moves a witness towards a real row, to explain it, or towards a typical one, to hide a person."""

import itertools
from collections.abc import Iterator

import numpy as np

from fairverify._analyses.individual.question import Pair, PairQuestion, alike
from fairverify._binding.columns import Column
from fairverify._clock import Clock
from fairverify._engines.pairs.problem import REFUSED, SIDES
from fairverify._ir.arrays import Floats
from fairverify._ir.conditions import holds, linked_columns
from fairverify._ir.model import CalledModel
from fairverify._ir.variables import Categorical

_CELLS_TRIED, _MOST_ROUNDS, _DECIMALS = 12, 12, 5
# Sides, columns and their new values.
_Change = tuple[list[int], list[int], Floats | float]


def nearest_row(question: PairQuestion, pair: Pair) -> int:
    """The row that is in the pair's cells most often, and else nearest to its values."""
    distance = np.where(holds(question.assumption, question.table), 0.0, 2.0)
    for index in question.others:
        column, value = question.columns[index], pair[REFUSED, index]
        rank, ranks = column.held.searchsorted(value), column.held.searchsorted(column.values)
        gaps = 1 + np.abs(ranks - rank) / max(len(column.held), 1)
        distance += gaps * (column.cells != column.cells_of(pair[:, index])[REFUSED])
    return int(distance.argmin())


def typical_row(question: PairQuestion) -> Floats:
    """Each column's commonest category or its median, rounded where values seldom repeat."""
    row = np.full(len(question.columns), np.nan)
    for index, column in enumerate(question.columns):
        if len(values := np.sort(column.values[~np.isnan(column.values)])):
            middle = values[len(values) // 2]
            if isinstance(column.variable, Categorical):
                middle = np.bincount(values.astype(np.intp)).argmax()
            row[index] = float(f"{middle:.2g}") if column.is_continuous else middle
    return row


def made_up(question: PairQuestion, pair: Pair, typical: Floats, clock: Clock) -> Pair:
    """A witness that is typical in all but what the flip needs, and there as near as can be."""
    is_called, changes = isinstance(question.model, CalledModel), list[list[_Change]]()
    for index, column in enumerate(question.columns):
        if index in question.sensitive and not column.is_continuous:
            continue
        # A called model has a cell for each of the table's values, so a person's is left by a step.
        steps = (-1, 1) if is_called and column.is_continuous else (0,)
        cells = [column.cells_of(pair[:, index]).astype(np.intp) + step for step in steps]
        inside = [each.clip(0, column.variable.missing).tolist() for each in cells]
        values = [[[column.value_in(cell, typical[index])] for cell in each] for each in inside]
        changes.append([([*SIDES], [index], np.array(each)) for each in values])
    pair = _best_changes(question, pair, changes)
    pair = approach(question, pair, typical, clock)
    return _best_changes(question, pair, [*_roundings(question, pair)])


def _roundings(question: PairQuestion, pair: Pair) -> Iterator[list[_Change]]:
    """For each number that lies a hair from a cut, as 0.99999997 does, shorter ones in its cell."""
    for index, column in enumerate(question.columns):
        for sides in ([side] for side in SIDES) if index in question.varying else [[*SIDES]]:
            value = pair[sides[0], index]
            if np.isfinite(value) and value % 1 and value != float(f"{value:.6g}"):
                scales = 10.0 ** np.arange(_DECIMALS)
                near = np.column_stack([np.floor(value * scales), np.ceil(value * scales)])
                short = (near / scales[:, None]).ravel() + 0.0
                is_inside = column.cells_of(short) == column.cells_of(np.array([value]))
                yield [(sides, [index], each) for each in short[is_inside].tolist()]


def approach(question: PairQuestion, pair: Pair, aim: Floats, clock: Clock) -> Pair:
    """Move a witness towards a row for as long as it stays one. A time-out keeps the progress."""
    for _ in range(_MOST_ROUNDS):
        if not clock.left:
            break
        before, pair = pair, _best_changes(question, pair, [*_changes(question, pair, aim)])
        if alike(before, pair).all():
            break
    return pair


def _best_changes(question: PairQuestion, pair: Pair, choices: list[list[_Change]]) -> Pair:
    """Take each list's first change that keeps a witness, and make as many as go together."""
    pairs = np.array([pair, *(_changed(pair, change) for changes in choices for change in changes)])
    is_kept = iter((question.are_witnesses(pairs) & ~alike(pairs, pair).all(axis=(1, 2)))[1:])
    kept = [[change for change in changes if next(is_kept)] for changes in choices]
    firsts = (changes[0] for changes in kept if changes)
    pairs = np.array([*itertools.accumulate(firsts, _changed, initial=pair)])
    last: Pair = pairs[np.flatnonzero(question.are_witnesses(pairs))[-1]]
    return last


def _changed(pair: Pair, change: _Change) -> Pair:
    result, (sides, columns, values) = pair.copy(), change
    result[np.ix_(sides, columns)] = values
    return result


def _changes(question: PairQuestion, pair: Pair, aim: Floats) -> Iterator[list[_Change]]:
    """For each attribute and each other column, the changes that bring it nearer, best first."""
    both, linked = [*SIDES], linked_columns(question.assumption)
    together = sorted(linked - question.varying)
    yield [(both, together, aim[together])]
    named = {each.columns[0] for each in question.attributes if not each.is_ranged}
    for columns in (*([*a.columns] for a in question.attributes), *([i] for i in question.similar)):
        changes: list[_Change] = [(both, columns, aim[columns])]
        moving = np.flatnonzero(~alike(pair[:, columns], aim[columns]).all(axis=1)).tolist()
        if moving == both:
            changes += [(both, columns, pair[side, columns]) for side in SIDES]
            changes += [([side], columns, aim[columns]) for side in SIDES]
        column, values = question.columns[columns[0]], pair[:, columns[0]].tolist()
        for side in moving if len(columns) == 1 else ():
            steps = _towards(column, values[side], values[1 - side], is_linked=False)
            if columns[0] in named:
                # Any other number in the cell would not be the value that names the group.
                steps = map(column.tidy, column.cells_of(np.array([*steps])).tolist())
            changes += [([side], columns, step) for step in steps]
        yield changes
    for index, column in enumerate(question.columns):
        now = float(pair[REFUSED, index])
        if index not in question.varying and not alike(pair[:, index], aim[index]).all():
            steps = _towards(column, now, float(aim[index]), is_linked=index in linked)
            yield [(both, [index], step) for step in steps]


def _towards(column: Column, now: float, aim: float, *, is_linked: bool) -> Iterator[float]:
    """Values on the way from one to another, the nearest to the aim first."""
    yield aim
    if isinstance(column.variable, Categorical) or np.isnan(aim):
        return
    start, stop = column.cells_of(np.array([aim, now])).tolist()
    for cell in dict.fromkeys(np.linspace(start, stop, _CELLS_TRIED).round().astype(int).tolist()):
        if column.is_valid[cell]:
            yield column.value_in(cell, aim)
    if np.isfinite(now - aim) and is_linked:
        for share in (0.75, 0.5, 0.25, 0.1):
            yield round(now + (aim - now) * share, 0 if column.whole else 2) + 0.0
        if round(now, _DECIMALS) != now:
            yield from (round(now, digits) + 0.0 for digits in range(_DECIMALS + 1))
