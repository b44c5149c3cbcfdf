"""The `network` population: each variable is drawn given the one that it depends on most."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

import numpy as np
from sympy import S

from fairverify._ir.arrays import BigInts, Floats, Ints
from fairverify._ir.cells import Box, cell_flags
from fairverify._ir.distributions import Counts, Network
from fairverify._ir.model import LEAF, CalledModel, Model
from fairverify._ir.problem import Problem, Rate
from fairverify._ir.variables import Numeric
from fairverify._populations.base import BoxPopulation, Factors
from fairverify._populations.tally import Tally, weigh


class ChowLiuNetwork(BoxPopulation):
    """Tables are the plain weighted counts of the slice's rows. Nothing is smoothed."""

    name = "network"
    meaning = "each column drawn given the one it depends on most (a Chow-Liu tree)"

    def __init__(self, tally: Tally, *, pooled: bool) -> None:
        super().__init__(tally, pooled=pooled)
        sensitive = {index for each in self.problem.attributes for index in each.variables}
        # Under pooling these follow the group, so they cannot be part of the shared network.
        self._apart = sorted(sensitive) if pooled else []
        self._networks: dict[tuple[Rate, int | None], Network] = {}
        self._listed: dict[int, Network] = {}

    def factors(self, box: Box) -> Factors:
        """Each condition's probability given those before it."""
        conditions = list(box.items())
        prefixes = [dict(conditions[:stop]) for stop in range(len(box) + 1)]
        factors: Factors = [None] * len(self.defined)
        for index in np.flatnonzero(self.defined).tolist():
            # Kept, since a network remembers the work that paths share.
            if index not in self._listed:
                self._listed[index] = self.distribution(index)
            chances = pairwise(map(self._listed[index].mass, prefixes))
            factors[index] = [now / before if before else S.Zero for before, now in chances]
        return factors

    def distribution(self, slice_index: int) -> Network:
        part = self.tally.slices[slice_index]
        source = part.rate, None if self.pooled else part.group_index
        if source not in self._networks:
            self._networks[source] = self._learn(self.tally.members(*source))
        network = self._networks[source]
        tables = list(network.tables)
        for variable in self._apart:
            tables[variable] = (self.products[slice_index].counts[variable],)
        return replace(network, tables=tuple(tables))

    def _learn(self, rows: Ints) -> Network:
        parents, states = self._chow_liu.structure(rows)
        indices = range(len(self.problem.cells))
        by_cell = [states[parents[at]] if at in parents else None for at in indices]
        return Network(
            tuple(map(parents.get, indices)),
            tuple(() if each is None else tuple(each.tolist()) for each in by_cell),
            tuple(self._table(rows, at, parents.get(at), by_cell[at]) for at in indices),
        )

    def _table(
        self, rows: Ints, variable: int, parent: int | None, states: Ints | None
    ) -> tuple[Counts, ...]:
        size = self.problem.model.variables[variable].size
        places = self.problem.cells[variable].take(rows).astype(np.intp)
        bins = size
        if parent is not None and states is not None:
            places += size * states.take(self.problem.cells[parent].take(rows))
            bins *= int(states.max()) + 1
        return tuple(
            map(tuple, weigh(places, bins, self._weights, rows).reshape(-1, size).tolist())
        )

    @cached_property
    def _chow_liu(self) -> "ChowLiu":
        model = self.problem.model
        linked = [index for index in _most_tested(model) if index not in self._apart]
        return ChowLiu(self.problem, {at: _kinds(model, at) for at in sorted(linked[:MOST_LINKED])})

    @cached_property
    def _weights(self) -> BigInts | Ints | None:
        weights = self.problem.weights
        return (
            weights.astype(np.int64) if weights is not None and weights.sum() < 2**63 else weights
        )


MOST_STATES = 16
LEAST_STATE_ROWS = 10
MOST_LINKED = 64
_MOST_ROWS = 50_000
_ROWS_AT_ONCE = 4096
_WEIGHT_STEPS = 1 << 24
# A prime above any table's size, so that stepping by it never visits a row twice.
_STRIDE = 2_654_435_761


class ChowLiu:
    """Links some variables into a forest of highest mutual information.

    Floats choose this structure, and enter nothing else.
    """

    def __init__(self, problem: Problem, kinds: Mapping[int, Ints]) -> None:
        """`kinds` numbers the cells of each variable to link. Cells of one number stay together."""
        self.problem, self.kinds = problem, kinds

    def structure(self, rows: Ints) -> tuple[dict[int, int], dict[int, Ints]]:
        """Each child's parent, and each linked variable's state by cell. Every state has rows."""
        if len(rows) < 2 * LEAST_STATE_ROWS:
            return {}, {}
        if len(rows) > _MOST_ROWS:
            rows = rows[np.arange(_MOST_ROWS) * _STRIDE % len(rows)]
        states, columns = {}, []
        for index, kinds in self.kinds.items():
            cells = self.problem.cells[index].take(rows)
            counts = np.bincount(kinds.take(cells), minlength=kinds.max() + 1)
            ordered = isinstance(self.problem.model.variables[index], Numeric)
            if (state := _states(counts, ordered=ordered).take(kinds)).any():
                states[index] = state
                columns.append(state.take(cells))
        if len(states) < 2:
            return {}, {}
        sizes = np.array([state.max() + 1 for state in states.values()])
        weights = self.problem.weights
        gains = _gains(
            columns, sizes, np.ones(len(rows)) if weights is None else _steps(weights[rows])
        )
        names = list(states)
        return {names[child]: names[parent] for child, parent in _forest(gains).items()}, states


def _most_tested(model: Model) -> list[int]:
    if isinstance(model, CalledModel):
        return model.tested
    variable_of = np.array([split.variable for split in model.splits], np.intp)
    used = np.concatenate([tree.split[tree.split != LEAF] for tree in model.trees])
    tests = np.bincount(variable_of[used])
    return [index for index in np.argsort(-tests, kind="stable").tolist() if tests[index]]


def _kinds(model: Model, index: int) -> Ints:
    """Numbers the cells so that those which no split tells apart have the same number."""
    size = model.variables[index].size
    if isinstance(model.variables[index], Numeric) or isinstance(model, CalledModel):
        return np.arange(size)
    kinds: Ints = np.zeros(size, np.intp)
    for left in sorted({split.left for split in model.splits if split.variable == index}):
        kinds = np.unique(2 * kinds + cell_flags(left, size), return_inverse=True)[1]
    return kinds


def _states(counts: Ints, *, ordered: bool) -> Ints:
    """Joins neighbouring numbers, or the rarer categories, into a few states of enough rows."""
    order = np.arange(len(counts)) if ordered else np.argsort(-counts, kind="stable")
    below = np.append(0, counts[order]).cumsum()
    least = LEAST_STATE_ROWS
    while len(starts := _starts(below, least)) >= MOST_STATES:
        least += least // 2
    states = np.empty(len(counts), np.intp)
    states[order] = np.searchsorted(starts, np.arange(len(counts)), side="right")
    return states


def _starts(below: Ints, least: int) -> list[int]:
    """Where each state after the first begins, if each closes once it has `least` rows."""
    starts: list[int] = []
    start = 0
    while len(starts) < MOST_STATES:
        start = int(below.searchsorted(below[start] + least))
        if start >= len(below) or below[-1] - below[start] < least:
            break
        starts.append(start)
    return starts


def _steps(weights: BigInts) -> Floats:
    """Positive weights as small whole numbers, whose float sums are the same in any order."""
    steps: Floats = (-(-weights * _WEIGHT_STEPS // weights.max())).astype(np.float64)
    return steps


def _gains(columns: Sequence[Ints], sizes: Ints, weights: Floats) -> Floats:
    """For each pair, the log-likelihood that a link gains, less its parameters (Akaike's rule)."""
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


def _forest(gains: Floats) -> Mapping[int, int]:
    """Prim's algorithm over the links that gain something. Ties go to the earlier variable."""
    best, source = np.zeros(len(gains)), np.zeros(len(gains), np.intp)
    waiting = np.ones(len(gains), np.bool_)
    parents = {}
    while waiting.any():
        node = int(np.where(waiting, best, -1).argmax())
        waiting[node] = False
        if best[node] > 0:
            parents[node] = int(source[node])
        better = gains[node] > best
        best[better], source[better] = gains[node, better], node
    return parents
