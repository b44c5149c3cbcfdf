"""The `network` population: each variable is drawn given the one that it depends on most."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import compress, pairwise

import numpy as np
from sympy import Rational, S

from fairverify._ir.arrays import BigInts, Bools, Ints
from fairverify._ir.cells import Box
from fairverify._ir.distributions import Counts, Network
from fairverify._ir.problem import UNKNOWN
from fairverify._populations.base import BoxPopulation
from fairverify._populations.chow_liu import ChowLiu
from fairverify._populations.inference import Inference
from fairverify._populations.tally import Tally

_LABEL_OF_RATE = {"true_positive": 1, "false_positive": 0}


class ChowLiuNetwork(BoxPopulation):
    """Tables are the plain weighted counts of the slice's rows. Nothing is smoothed."""

    name = "network"
    meaning = "each column drawn given the one it depends on most (a Chow-Liu tree)"

    def __init__(self, tally: Tally, *, pooled: bool) -> None:
        super().__init__(tally, pooled=pooled)
        sensitive = {index for each in self.problem.attributes for index in each.variables}
        # Under pooling these follow the group, so they cannot be part of the shared network.
        self._apart = sorted(sensitive) if pooled else []
        self._networks: dict[int, Network] = {}
        self._inferences: dict[int, Inference] = {}

    def probability(self, boxes: Sequence[Box], reach: Bools) -> list[Rational | None]:
        return [
            Inference(self.distribution(index)).total(compress(boxes, reached)) if defined else None
            for index, (defined, reached) in enumerate(zip(self.defined, reach.T, strict=True))
        ]

    def factors(self, box: Box) -> list[list[Rational] | None]:
        """Each condition's probability given those before it."""
        conditions = list(box.items())
        prefixes = [dict(conditions[:stop]) for stop in range(len(box) + 1)]
        factors: list[list[Rational] | None] = [None] * len(self.defined)
        for index in np.flatnonzero(self.defined).tolist():
            if index not in self._inferences:
                self._inferences[index] = Inference(self.distribution(index))
            chances = [self._inferences[index].total([prefix]) for prefix in prefixes]
            factors[index] = [
                now / before if before else S.Zero for before, now in pairwise(chances)
            ]
        return factors

    def distribution(self, slice_index: int) -> Network:
        source = slice_index % len(self.problem.rates) if self.pooled else slice_index
        if source not in self._networks:
            self._networks[source] = self._learn(self._rows(source))
        network = self._networks[source]
        tables = list(network.tables)
        for variable in self._apart:
            tables[variable] = (tuple(self.marginals.counts[variable][slice_index].tolist()),)
        return replace(network, tables=tuple(tables))

    def _rows(self, slice_index: int) -> Ints:
        """The rows of some weight that a slice's network is counted from."""
        group, rate = divmod(slice_index, len(self.problem.rates))
        order, starts = self._rows_by_group
        rows = order[starts[0] :] if self.pooled else order[starts[group] : starts[group + 1]]
        if self.problem.labels is not None and rate:
            rows = rows[self.problem.labels[rows] == _LABEL_OF_RATE[self.problem.rates[rate]]]
        return rows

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
        if self._weights is None:
            counts = np.bincount(places, minlength=bins)
        else:
            counts = np.zeros(bins, self._weights.dtype)
            np.add.at(counts, places, self._weights[rows])
        return tuple(map(tuple, counts.reshape(-1, size).tolist()))

    @cached_property
    def _chow_liu(self) -> ChowLiu:
        return ChowLiu(self.problem, self._apart)

    @cached_property
    def _weights(self) -> BigInts | Ints | None:
        weights = self.problem.weights
        return (
            weights.astype(np.int64) if weights is not None and weights.sum() < 2**63 else weights
        )

    @cached_property
    def _rows_by_group(self) -> tuple[Ints, Ints]:
        """Row numbers in order of group, and where each group starts among them."""
        groups = self.problem.row_groups
        if self._weights is not None:
            groups = np.where(self._weights > 0, groups, UNKNOWN)
        order = np.argsort(groups, kind="stable")
        return order, np.searchsorted(groups[order], np.arange(len(self.problem.groups) + 1))
