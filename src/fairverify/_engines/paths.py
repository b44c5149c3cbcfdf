"""The engine for one tree: z3 says which paths a group can take, and sympy adds their products."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from sympy import QQ, Rational

from fairverify._engines.solver import reachable
from fairverify._ir.arrays import BigInts, Bools, Ints
from fairverify._ir.bound import rational
from fairverify._ir.cells import Box, CellSet
from fairverify._ir.describe import describe
from fairverify._ir.distributions import (
    Counts,
    Marginals,
    Network,
    Product,
    RunningCount,
    quotients,
)
from fairverify._ir.model import LEAF, Model, Split
from fairverify._ir.problem import Problem, by_group
from fairverify._ir.variables import Numeric, all_cells
from fairverify._ir.walk import leaf_boxes
from fairverify._populations.base import (
    DrawnPopulation,
    Factors,
    PerSplit,
    TablePopulation,
    over_totals,
)

# Elements of sympy's `QQ`, whose type depends on what is installed, and arrays of them.
Chance = Any
Chances = BigInts
# From a test and the cells that its path allows, to each slice's weight on the left and the right.
Branching = Callable[[Split, CellSet], tuple[BigInts, BigInts]]


class Feasibility(NamedTuple):
    """The pairs of a favourable leaf and a group, and how many of them z3 ruled out."""

    pairs: int
    infeasible: int

    @classmethod
    def of(cls, is_feasible: Bools) -> "Feasibility":
        return cls(is_feasible.size, is_feasible.size - int(is_feasible.sum()))


class Paths:
    """The paths of a model's one tree, left first."""

    def __init__(self, model: Model) -> None:
        self.model = model
        (self.tree,) = model.trees
        found = list(leaf_boxes(model, self.tree))
        self.leaves = [leaf for leaf, _ in found]
        self.boxes = [box for _, box in found]
        self.favourable = model.favours([self.tree.value[self.leaves]])
        self._reach: dict[Problem | None, Bools] = {}

    def reach(self, problem: Problem | None) -> Bools:
        """Asks z3 whether each path can be taken by each group, or with None by anyone."""
        if problem not in self._reach:
            groups = [group.box for group in problem.groups] if problem else [{}]
            self._reach[problem] = reachable(self.model.variables, self.boxes, groups)
        return self._reach[problem]

    def feasibility(self, problem: Problem) -> Feasibility:
        return Feasibility.of(self.reach(problem)[self.favourable])

    def slice_reach(self, problem: Problem) -> Bools:
        return np.repeat(self.reach(problem), len(problem.rates), axis=1)

    def rates(self, distributions: Sequence[Product | Network], reach: Bools) -> list[Rational]:
        """Adds up, for each distribution, the favourable paths that its column of `reach` marks."""
        counted = np.broadcast_to(reach, (len(self.leaves), len(distributions)))
        counted = counted & self.favourable[:, None]
        # Pooled groups often share both their frequencies and their paths.
        keys = [*zip(distributions, map(bytes, np.packbits(counted.T, axis=1)), strict=True)]
        distinct = {key: column for column, key in enumerate(keys)}
        products = {key: column for key, column in distinct.items() if isinstance(key[0], Product)}
        totals = {
            key: key[0].total(compress(self.boxes, counted[:, column]))
            for key, column in distinct.items()
            if isinstance(key[0], Network)
        }
        if products:
            marginals = Marginals([each for each, _ in products if isinstance(each, Product)])
            (sums,) = self._sums(given_the_path(marginals), counted[:, [*products.values()]])
            totals |= zip(products, sums, strict=True)
        return [totals[key] for key in keys]

    def per_split_rates(self, population: PerSplit) -> list[list[Rational | None]]:
        """Runs the paper's Algorithm 1, which counts favourable paths that no input can take too.

        It gives each slice's rate, and then the probability on impossible paths of either class.
        """
        is_defined = population.total.astype(bool)

        @cache
        def coin(split: Split) -> tuple[BigInts, BigInts]:
            left = population.left_count(split)
            return left, population.total - left

        counted = self.favourable[:, None], ~self.slice_reach(population.problem)
        sums = self._sums(lambda split, _: coin(split), *(each & is_defined for each in counted))
        return [[r if has else None for r, has in zip(s, is_defined, strict=True)] for s in sums]

    def _sums(self, branching: Branching, *counted: Bools) -> list[list[Rational]]:
        """Adds up each slice's leaves, once for each table of marks by leaf and slice."""
        totals = np.full((len(counted), counted[0].shape[1]), QQ.zero, object)
        for path, slices, chances in self.chances(branching, np.logical_or.reduce(counted)):
            for total, marks in zip(totals, counted, strict=True):
                is_counted = marks[path, slices]
                total[slices[is_counted]] += chances[is_counted]
        return [[*map(rational, total)] for total in totals]

    def chances(self, branching: Branching, wanted: Bools) -> Iterator[tuple[int, Ints, Chances]]:
        """Gives each path, the slices that want it and can take it, and its probability in each.

        Paths share the product of the branches that they have in common.
        """
        tree, whole = self.tree, [*map(all_cells, self.model.variables)]
        left, right, splits = tree.left.tolist(), tree.right.tolist(), tree.split.tolist()
        leads_on = np.zeros((len(splits), wanted.shape[1]), np.bool_)
        leads_on[self.leaves] = wanted
        for node in np.flatnonzero(tree.split != LEAF)[::-1].tolist():
            leads_on[node] = leads_on[left[node]] | leads_on[right[node]]
        path_to = {leaf: path for path, leaf in enumerate(self.leaves)}
        slices = np.flatnonzero(leads_on[0])
        pending = [(0, dict[int, CellSet](), slices, np.full(len(slices), QQ.one, object))]
        while pending:
            node, box, slices, chances = pending.pop()
            if splits[node] == LEAF:
                yield path_to[node], slices, chances
                continue
            split = self.model.splits[splits[node]]
            cells = box.get(split.variable, whole[split.variable])
            on_left, on_right = (weights[slices] for weights in branching(split, cells))
            sides = (left[node], split.left, on_left), (right[node], ~split.left, on_right)
            both = on_left + on_right
            for child, side, weights in sides:
                kept = np.flatnonzero(leads_on[child, slices] & weights.astype(bool))
                if len(kept):
                    products = chances[kept] * quotients(weights[kept], both[kept])
                    pending.append(
                        (child, {**box, split.variable: cells & side}, slices[kept], products)
                    )


def given_the_path(marginals: Marginals) -> Branching:
    """Weighs each side of a test among the cells that earlier tests of its variable left."""
    return lambda split, cells: (
        marginals.count(split.variable, cells & split.left),
        marginals.count(split.variable, cells & ~split.left),
    )


class LinearRate:
    """A tree's rate is linear in each variable's frequencies, so one pass serves every change."""

    def __init__(self, paths: Paths, product: Product) -> None:
        self._product = product
        self.rate: Chance = QQ.zero
        # By variable and cells: the probability of the other conditions of the paths that ask so.
        self._slopes: list[dict[CellSet, Chance]] = [{} for _ in product.counts]
        for box in compress(paths.boxes, paths.favourable):
            factors = [product.running[variable].chance(cells) for variable, cells in box.items()]
            zeros, rest = factors.count(0), math.prod(filter(None, factors), start=QQ.one)
            self.rate += 0 if zeros else rest
            for (variable, cells), factor in zip(box.items(), factors, strict=True):
                if zeros == (factor == 0):
                    slopes = self._slopes[variable]
                    slopes[cells] = slopes.get(cells, 0) + rest / (factor or 1)

    def shift(self, variable: int, counts: Counts) -> Chance:
        """How much the rate rises if the variable has these frequencies."""
        old, new = self._product.running[variable], RunningCount.of(counts)
        slopes = self._slopes[variable].items()
        changes = (slope * (new.chance(cells) - old.chance(cells)) for cells, slope in slopes)
        return sum(changes, QQ.zero)


@dataclass(frozen=True)
class ListedPath:
    """The work behind a tree's rates: a favourable path, and its probability as a product."""

    leaf: int
    conditions: tuple[str, ...]
    # For each group.
    reachable: tuple[bool, ...]
    # By population, group and rate.
    factors: dict[str, list[dict[str, list[Rational] | None]]]


def list_paths(paths: Paths, populations: Sequence[TablePopulation]) -> tuple[ListedPath, ...]:
    problem, variables = populations[0].problem, paths.model.variables
    inner = np.flatnonzero(paths.tree.split != LEAF).tolist()
    parents = {int(side[n]): n for side in (paths.tree.left, paths.tree.right) for n in inner}
    never_missing = {
        index: 1 << variable.missing
        for index, variable in enumerate(variables)
        if isinstance(variable, Numeric) and variable.missing not in problem.cells[index]
    }

    def narrowing(box: Box) -> Box:
        return {index: cells for index, cells in box.items() if variables[index].domain & ~cells}

    def conditions(box: Box) -> tuple[str, ...]:
        """Without an "or is missing" that no row meets."""
        return tuple(
            describe(variables[index], cells & ~never_missing.get(index, 0) or cells)
            for index, cells in narrowing(box).items()
        )

    def factors(population: TablePopulation, leaf: int, box: Box) -> Factors:
        if isinstance(population, PerSplit):
            return _coins(paths, population, leaf, parents)
        assert isinstance(population, DrawnPopulation)
        # One factor for each condition shown.
        return population.factors(narrowing(box))

    return tuple(
        ListedPath(
            leaf,
            conditions(box),
            tuple(reach.tolist()),
            {
                population.name: by_group(factors(population, leaf, box), problem.rates)
                for population in populations
            },
        )
        for leaf, box, reach, favourable in zip(
            paths.leaves, paths.boxes, paths.reach(problem), paths.favourable, strict=True
        )
        if favourable
    )


def _coins(paths: Paths, population: PerSplit, node: int, parents: dict[int, int]) -> Factors:
    counts = []
    while node:
        parent = parents[node]
        left = population.left_count(paths.model.splits[paths.tree.split[parent]])
        counts.append(left if paths.tree.left[parent] == node else population.total - left)
        node = parent
    return over_totals(counts[::-1], population.total)
