"""The `network` population: each variable is drawn given the one that it depends on most."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import islice, pairwise
from typing import NamedTuple, TypeVar

import numpy as np
from sympy import S

from fairverify._ir.arrays import BigInts, Floats, Ints
from fairverify._ir.distributions import Network
from fairverify._ir.model import LEAF, CalledModel, Model
from fairverify._ir.problem import Problem, Rate
from fairverify._ir.variables import Box, Numeric
from fairverify._populations.base import BoxPopulation, Factors
from fairverify._populations.tally import Tally, weigh

MOST_STATES, _LEAST_STATE_ROWS = 16, 10
MOST_LINKED = 64
_MOST_ROWS, _ROWS_AT_ONCE = 50_000, 4096
_WEIGHT_STEPS = 1 << 24
# A prime above any table's size, so that stepping by it never visits a row twice.
_STRIDE = 2_654_435_761
Key = TypeVar("Key")


class ChowLiuNetwork(BoxPopulation):
    """Tables are the plain weighted counts of the slice's rows. Nothing is smoothed."""

    name = "network"
    meaning = "each column drawn given the one it depends on most (a Chow-Liu tree)"

    def __init__(self, tally: Tally, *, pooled: bool) -> None:
        super().__init__(tally, pooled=pooled)
        problem, weights = self.problem, self.problem.weights
        # Under pooling these follow the group, so they cannot be part of the shared network.
        self._apart = {index for a in problem.attributes for index in a.variables if pooled}
        tested = [index for index in _most_tested(problem.model) if index not in self._apart]
        self._linkable = {i: _linkable(problem, i) for i in sorted(tested[:MOST_LINKED])}
        is_short = weights is not None and weights.sum() < 2**63
        self._weights = np.asarray(weights, np.int64) if is_short else weights
        self._learnt = cache(self._learn)
        # By slice. They are kept, since a network remembers the work that paths share.
        self._networks: dict[int, Network] = {}

    def factors(self, box: Box) -> Factors:
        """Each condition's probability given those before it."""
        conditions = list(box.items())
        prefixes = [dict(conditions[:stop]) for stop in range(len(box) + 1)]
        factors: Factors = [None] * len(self.defined)
        for index in np.flatnonzero(self.defined).tolist():
            chances = pairwise(map(self.distribution(index).mass, prefixes))
            factors[index] = [now / before if before else S.Zero for before, now in chances]
        return factors

    def distribution(self, slice_index: int) -> Network:
        part = self.tally.slices[slice_index]
        learnt = self._learnt(part.rate, None if self.pooled else part.group_index)
        tables = list(learnt.tables)
        for variable in self._apart:
            tables[variable] = (self.products[slice_index].counts[variable],)
        return self._networks.setdefault(slice_index, replace(learnt, tables=tuple(tables)))

    def _learn(self, rate: Rate, group: int | None) -> Network:
        rows = self.tally.members(rate, group)
        links, cells = chow_liu(self._linkable, self.problem.weights, rows), self.problem.cells
        parents, states, tables = [], [], []
        for index, variable in enumerate(self.problem.model.variables):
            parent, state_of = links.get(index, (None, np.zeros(0, np.intp)))
            places = cells[index].take(rows).astype(np.intp)
            if parent is not None:
                places += variable.size * state_of.take(cells[parent].take(rows))
            bins = variable.size * (int(state_of.max(initial=0)) + 1)
            counts = weigh(places, bins, self._weights, rows).reshape(-1, variable.size)
            parents.append(parent)
            states.append(tuple(state_of.tolist()))
            tables.append(tuple(map(tuple, counts.tolist())))
        return Network(tuple(parents), tuple(states), tuple(tables))


class Linkable(NamedTuple):
    """A variable as the choice of links sees it."""

    # By row.
    cells: Ints
    # By cell. Cells of one kind always share a state.
    kinds: Ints
    is_ordered: bool


def chow_liu(
    variables: Mapping[Key, Linkable], weights: BigInts | None, rows: Ints
) -> dict[Key, tuple[Key, Ints]]:
    """Links the variables into a forest of highest mutual information. Floats choose only that.

    Gives each child's parent, and the parent's state by cell. Every state has rows, and a child is
    listed before its own children.
    """
    if len(rows) > _MOST_ROWS:
        rows = rows[np.arange(_MOST_ROWS) * _STRIDE % len(rows)]
    states, columns = {}, []
    for key, (cells, kinds, is_ordered) in variables.items():
        counts = np.bincount(kinds.take(cells.take(rows)), minlength=kinds.max() + 1)
        if (state_of := _states(counts, is_ordered).take(kinds)).any():
            states[key] = state_of
            columns.append(state_of.take(cells.take(rows)))
    if len(states) < 2:
        return {}
    # Small whole numbers, whose float sums are the same in any order.
    chosen = np.ones(len(rows), np.int64) if weights is None else weights[rows]
    steps = (-(-chosen * _WEIGHT_STEPS // chosen.max())).astype(np.float64)
    keys, pairs = list(states), _forest(_gains(columns, steps))
    return {keys[child]: (keys[parent], states[keys[parent]]) for child, parent in pairs}


def _most_tested(model: Model) -> list[int]:
    if isinstance(model, CalledModel):
        return model.tested
    variable_of = np.array([split.variable for split in model.splits], np.intp)
    used = np.concatenate([tree.split[tree.split != LEAF] for tree in model.trees])
    tests = np.bincount(variable_of[used])
    return [index for index in np.argsort(-tests, kind="stable").tolist() if tests[index]]


def _linkable(problem: Problem, index: int) -> Linkable:
    """Categories that no split tells apart are of one kind."""
    model, variable = problem.model, problem.model.variables[index]
    keeps_cells = isinstance(variable, Numeric) or isinstance(model, CalledModel)
    kinds = np.arange(variable.size) if keeps_cells else model.cell_classes(index)
    return Linkable(problem.cells[index], kinds, isinstance(variable, Numeric))


def _states(counts: Ints, is_ordered: bool) -> Ints:
    """Joins neighbouring numbers, or the rarer categories, into a few states of enough rows."""
    order = np.arange(len(counts)) if is_ordered else np.argsort(-counts, kind="stable")
    least = _LEAST_STATE_ROWS
    while len(starts := [*islice(run_starts(counts[order], least), MOST_STATES)]) >= MOST_STATES:
        least += least // 2
    states = np.empty(len(counts), np.intp)
    states[order] = np.searchsorted(starts, np.arange(len(counts)), side="right")
    return states


def run_starts(counts: Ints | Floats, size: float, last: float | None = None) -> Iterator[int]:
    """Where each run after the first begins, if one closes once its counts add up to `size`.

    The last run has as much too, or at least `last`.
    """
    below, start = np.append(0, counts).cumsum(), 0
    while (start := int(below.searchsorted(below[start] + size))) < len(below):
        if below[-1] - below[start] < (last or size):
            return
        yield start


def _gains(columns: Sequence[Ints], weights: Floats) -> Floats:
    """For each pair, the log-likelihood that a link gains, less its parameters (Akaike's rule)."""
    sizes = np.array([column.max() + 1 for column in columns])
    offsets = np.append(0, sizes).cumsum()
    places = np.stack(columns, axis=1) + offsets[:-1]
    joint = np.zeros((offsets[-1], offsets[-1]))
    for start in range(0, len(places), _ROWS_AT_ONCE):
        chunk = slice(start, start + _ROWS_AT_ONCE)
        flags = np.zeros((len(places[chunk]), len(joint)))
        np.put_along_axis(flags, places[chunk], 1, axis=1)
        joint += (flags * weights[chunk, None]).T @ flags
    joint /= weights.sum()
    alone = joint.diagonal()
    terms = joint * np.log(np.where(joint > 0, joint / np.outer(alone, alone), 1))
    information = np.add.reduceat(np.add.reduceat(terms, offsets[:-1]), offsets[:-1], axis=1)
    effective_rows = weights.sum() ** 2 / (weights**2).sum()
    gains: Floats = effective_rows * information - np.outer(sizes - 1, sizes - 1)
    # Rounding keeps the last bits of a logarithm from breaking ties.
    return np.round(gains, 5)


def _forest(gains: Floats) -> Iterator[tuple[int, int]]:
    """Each child and parent, by Prim's algorithm over the links that gain. Ties go to the first."""
    best, source = np.zeros(len(gains)), np.zeros(len(gains), np.intp)
    waiting = np.ones(len(gains), np.bool_)
    while waiting.any():
        node = int(np.where(waiting, best, -1).argmax())
        waiting[node] = False
        if best[node] > 0:
            yield node, int(source[node])
        better = gains[node] > best
        best[better], source[better] = gains[node, better], node
