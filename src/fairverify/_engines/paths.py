"""The single-tree engine: paths become boxes, and their probabilities are added up."""

from functools import cached_property

import numpy as np
from sympy import Rational

from fairverify._engines.feasibility import reachable
from fairverify._ir.arrays import BigInts, Bools
from fairverify._ir.bound import ratio
from fairverify._ir.model import LEAF
from fairverify._ir.problem import Problem
from fairverify._ir.walk import leaf_boxes
from fairverify._populations.base import BoxPopulation
from fairverify._populations.per_split import PerSplit


class Paths:
    """The paths of a problem's one tree, left first."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        (self.tree,) = problem.model.trees
        found = list(leaf_boxes(problem.model, self.tree))
        self.leaves = [leaf for leaf, _ in found]
        self.boxes = [box for _, box in found]
        self.favourable = problem.model.favours([self.tree.value[self.leaves]])

    @cached_property
    def reach(self) -> Bools:
        """Whether each path can be taken by each group."""
        groups = [group.box for group in self.problem.groups]
        return reachable(self.problem.model.variables, self.boxes, groups)

    def rates(self, population: BoxPopulation) -> list[Rational | None]:
        chosen = np.flatnonzero(self.favourable)
        boxes = [self.boxes[path] for path in chosen]
        return population.probability(boxes, self._by_slice(self.reach[chosen]))

    def per_split_rates(self, population: PerSplit) -> list[Rational | None]:
        """The paper's Algorithm 1. It counts favourable paths even if no input can take them."""
        return self._coin_probability(population, self.favourable[:, None])

    def per_split_impossible(self, population: PerSplit) -> list[Rational | None]:
        """The probability that the coins put on paths, of either class, that no input can take."""
        return self._coin_probability(population, self._by_slice(~self.reach))

    def _by_slice(self, by_group: Bools) -> Bools:
        return np.repeat(by_group, len(self.problem.rates), axis=1)

    def _coin_probability(self, population: PerSplit, counted: Bools) -> list[Rational | None]:
        """The probability of ending at a counted leaf, from the leaves up."""
        tree, total = self.tree, population.total
        coins = [population.left_count(split) for split in self.problem.model.splits]
        powers = [np.ones(len(total), object)]
        # A node's probability is `numerator / total**height`.
        below: dict[int, tuple[BigInts, int]] = {
            leaf: (flags.astype(int).astype(object), 0)
            for leaf, flags in zip(self.leaves, counted, strict=True)
        }
        for node in np.flatnonzero(tree.split != LEAF)[::-1].tolist():
            sides = [below.pop(tree.left[node]), below.pop(tree.right[node])]
            height = max(own for _, own in sides)
            if height == len(powers):
                powers.append(powers[-1] * total)
            left, right = (numerator * powers[height - own] for numerator, own in sides)
            coin = coins[tree.split[node]]
            below[node] = (coin * left + (total - coin) * right, height + 1)
        numerators, height = below[0]
        return [
            ratio(numerator, base**height) if base else None
            for numerator, base in zip(numerators * powers[0], total, strict=True)
        ]
