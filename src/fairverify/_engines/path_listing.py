"""The work behind a tree's rates: each favourable path, and its probability as a product."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sympy import Rational

from fairverify._engines.paths import Paths
from fairverify._ir.bound import ratio
from fairverify._ir.cells import Box
from fairverify._ir.describe import describe
from fairverify._ir.model import LEAF
from fairverify._ir.variables import Numeric
from fairverify._populations.base import BoxPopulation, Population
from fairverify._populations.observed import Observed
from fairverify._populations.per_split import PerSplit


@dataclass(frozen=True)
class ListedPath:
    leaf: int
    conditions: tuple[str, ...]
    # For each group.
    reachable: tuple[bool, ...]
    # For each population and slice: the factors of the path's probability, if the slice has a rate.
    factors: dict[str, list[list[Rational] | None]]


def list_paths(paths: Paths, populations: Sequence[Population]) -> tuple[ListedPath, ...]:
    variables = paths.problem.model.variables
    inner = np.flatnonzero(paths.tree.split != LEAF).tolist()
    parents = {int(side[n]): n for side in (paths.tree.left, paths.tree.right) for n in inner}
    never_missing = {
        at: 1 << variable.missing
        for at, variable in enumerate(variables)
        if isinstance(variable, Numeric) and variable.missing not in paths.problem.cells[at]
    }

    def narrowing(box: Box) -> Box:
        return {at: cells for at, cells in box.items() if variables[at].domain & ~cells}

    def conditions(box: Box) -> tuple[str, ...]:
        """Without an "or is missing" that no row meets."""
        return tuple(
            describe(variables[at], cells & ~never_missing.get(at, 0) or cells)
            for at, cells in narrowing(box).items()
        )

    def factors(population: Population, leaf: int, box: Box) -> list[list[Rational] | None]:
        if isinstance(population, BoxPopulation):
            # One factor for each condition shown.
            return population.factors(narrowing(box))
        if isinstance(population, PerSplit):
            return _coins(paths, population, leaf, parents)
        assert isinstance(population, Observed)
        shares = population.share(population.rows_in(box))
        return [None if share is None else [share] for share in shares]

    return tuple(
        ListedPath(
            leaf,
            conditions(box),
            tuple(reach.tolist()),
            {population.name: factors(population, leaf, box) for population in populations},
        )
        for leaf, box, reach, favourable in zip(
            paths.leaves, paths.boxes, paths.reach, paths.favourable, strict=True
        )
        if favourable
    )


def _coins(
    paths: Paths, population: PerSplit, node: int, parents: dict[int, int]
) -> list[list[Rational] | None]:
    counts = []
    while node:
        parent = parents[node]
        left = population.left_count(paths.problem.model.splits[paths.tree.split[parent]])
        counts.append(left if paths.tree.left[parent] == node else population.total - left)
        node = parent
    return [
        [ratio(count[index], total) for count in reversed(counts)] if total else None
        for index, total in enumerate(population.total)
    ]
