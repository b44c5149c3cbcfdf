"""The engine for one tree: z3 says which paths a group can take, and sympy adds their products."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import compress
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
import z3
from sympy import QQ, Rational

from fairverify._ir import smt
from fairverify._ir.arrays import Bools
from fairverify._ir.bound import rational
from fairverify._ir.distributions import Counts, Network, Product, RunningCount, side_by_side
from fairverify._ir.model import LEAF, Model
from fairverify._ir.problem import Problem, by_group
from fairverify._ir.variables import Box, CellSet, Numeric, Variable, all_cells, describe, members
from fairverify._ir.walk import Nodes, leaf_boxes
from fairverify._populations.base import Factors, PerSplit, TablePopulation

# An element of sympy's `QQ`, whose type depends on what is installed.
Chance = Any
_MOST_REMEMBERED = 128
# A context serves one thread at a time.
_LOCK = Lock()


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
        self.model, (self.tree,) = model, model.trees
        found = dict(leaf_boxes(model, self.tree))
        self.leaves, self.boxes = list(found), list(found.values())
        self.favourable = model.favours([self.tree.value[self.leaves]])
        self.nodes = Nodes(model.trees)
        self.reach = cache(self._reach)

    def _reach(self, problem: Problem | None) -> Bools:
        """Asks z3 whether each path can be taken by each group, or with None by anyone."""
        groups = [group.box for group in problem.groups] if problem else [{}]
        return reachable(self.model.variables, self.boxes, groups)

    def feasibility(self, problem: Problem) -> Feasibility:
        return Feasibility.of(self.reach(problem)[self.favourable])

    def slice_reach(self, problem: Problem) -> Bools:
        return np.repeat(self.reach(problem), len(problem.rates), axis=1)

    def rates(self, distributions: Sequence[Network], reach: Bools) -> list[Rational]:
        """Adds up the favourable paths that `reach` marks, for distributions of one type."""
        counted = reach & self.favourable[:, None] & np.ones(len(distributions), np.bool_)
        # Pooled groups often share both their frequencies and their paths.
        keys = zip(distributions, map(bytes, np.packbits(counted.T, axis=1)), strict=True)
        firsts: dict[object, int] = {}
        alike = [firsts.setdefault(key, column) for column, key in enumerate(keys)]
        columns = list(firsts.values())
        distinct = [distributions[column] for column in columns]
        counted = counted[:, columns]
        if products := [each for each in distinct if isinstance(each, Product)]:
            sums = self._sums(side_by_side(products), counted, given_path=True)
        else:
            pairs = zip(distinct, counted.T, strict=True)
            sums = [each.total(compress(self.boxes, marks)) for each, marks in pairs]
        by_column = dict(zip(columns, sums, strict=True))
        return [by_column[column] for column in alike]

    def per_split_rates(self, population: PerSplit) -> list[list[Rational | None]]:
        """Runs the paper's Algorithm 1, which counts favourable paths that no input can take too.

        It gives each slice's rate, and then the probability on impossible paths of either class.
        """
        defined, found = population.defined, []
        for counted in (self.favourable[:, None], ~self.slice_reach(population.problem)):
            sums = self._sums(population.marginals, counted & defined, given_path=False)
            found.append([total if has else None for total, has in zip(sums, defined, strict=True)])
        return found

    def _sums(
        self, weights: list[RunningCount], counted: Bools, *, given_path: bool
    ) -> list[Rational]:
        """Adds up each slice's paths, given marks by path and slice.

        Paths share the product of the branches that they have in common. With `given_path`, a test
        is weighed among the cells that earlier tests of its variable left.
        """
        count = lru_cache(_MOST_REMEMBERED)(lambda v, cells: weights[v].count(cells).tolist())
        tree = self.tree
        whole = [*map(all_cells, self.model.variables)]
        quotient = QQ.dtype
        left, right, splits = tree.left.tolist(), tree.right.tolist(), tree.split.tolist()
        leads_on = np.zeros((len(splits), counted.shape[1]), np.bool_)
        leads_on[self.leaves] = counted
        leads_on = self.nodes.up(leads_on, np.logical_or)
        everyone = dict.fromkeys(np.flatnonzero(leads_on[0]).tolist(), QQ.one)
        pending = [(0, dict[int, CellSet](), everyone)]
        totals = [QQ.zero] * counted.shape[1]
        while pending:
            node, box, chances = pending.pop()
            if splits[node] == LEAF:
                for index, chance in chances.items():
                    totals[index] += chance
                continue
            split = self.model.splits[splits[node]]
            cells = box.get(split.variable, whole[split.variable])
            total = count(split.variable, cells)
            sides = (left[node], cells & split.left), (right[node], cells & ~split.left)
            for child, side in sides:
                if not any(is_wanted := leads_on[child].tolist()):
                    continue
                on_side = count(split.variable, side)
                below = {
                    index: chance * quotient(on_side[index], total[index])
                    for index, chance in chances.items()
                    if is_wanted[index] and on_side[index]
                }
                if below:
                    narrowed = {**box, split.variable: side} if given_path else box
                    pending.append((child, narrowed, below))
        return [*map(rational, totals)]


class LinearRate:
    """A tree's rate is linear in each variable's frequencies, so one pass serves every change."""

    def __init__(self, paths: Paths, product: Product) -> None:
        self._product = product
        self.rate: Chance = QQ.zero
        # By variable and cells: the probability of the other conditions of the paths that ask so.
        self._slopes: list[dict[CellSet, Chance]] = [{} for _ in product.counts]
        for box in compress(paths.boxes, paths.favourable):
            factors = [product.running[variable].chance(cells) for variable, cells in box.items()]
            zeros = factors.count(0)
            rest = math.prod(filter(None, factors), start=QQ.one)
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
    problem, variables, listed = populations[0].problem, paths.model.variables, []
    never_missing = {
        index: 1 << variable.missing
        for index, variable in enumerate(variables)
        if isinstance(variable, Numeric) and variable.missing not in problem.cells[index]
    }
    every = zip(paths.leaves, paths.boxes, paths.reach(problem).tolist(), strict=True)
    for leaf, box, reach in compress(every, paths.favourable):
        # There is one factor for each condition shown, and no "or is missing" that no row meets.
        shown = {index: cells for index, cells in box.items() if variables[index].domain & ~cells}
        conditions = tuple(
            describe(variables[index], cells & ~never_missing.get(index, 0) or cells)
            for index, cells in shown.items()
        )
        factors = {
            each.name: by_group(_factors(paths, each, leaf, shown), problem.rates)
            for each in populations
        }
        listed.append(ListedPath(leaf, conditions, tuple(reach), factors))
    return tuple(listed)


def _factors(paths: Paths, population: TablePopulation, node: int, box: Box) -> Factors:
    if not isinstance(population, PerSplit):
        return population.factors(box)
    tests = []
    while node:
        parent = paths.nodes.parent[node]
        split = paths.model.splits[paths.tree.split[parent]]
        right = all_cells(paths.model.variables[split.variable]) & ~split.left
        tests.append((split.variable, split.left if paths.tree.left[parent] == node else right))
        node = parent
    return population.coins(reversed(tests))


def may_hold(given: str, terms: Sequence[str], *, effort: int = 0) -> list[bool]:
    """Tells of each term whether it can be true after the `given` commands.

    An `effort` above 0 limits z3's work, and what that leaves undecided may be true.
    All questions go in one script, since building the terms in Python costs ten times more.
    """
    if not terms:
        return []
    checks = "".join(f"(push)(assert {term})(check-sat)(pop)\n" for term in terms)
    with _LOCK:
        context = _context(effort).ref()
        answers = z3.Z3_eval_smtlib2_string(context, f"(push){given}{checks}(pop)").split()
    if len(answers) != len(terms) or ("unknown" in answers and not effort):
        raise RuntimeError(f"z3 did not answer every question: {answers[:5]}")
    return [answer != "unsat" for answer in answers]


@cache
def _context(effort: int) -> z3.Context:
    """A new one costs more than a small problem does."""
    context = z3.Context()
    z3.Z3_update_param_value(context.ref(), "rlimit", str(effort))
    return context


def reachable(variables: Sequence[Variable], paths: Sequence[Box], groups: Sequence[Box]) -> Bools:
    """Tells for each path and group whether some valid input lies in both.

    A box constrains each variable apart from the others, so z3 is asked at most once per
    distinct constraint on one variable, instead of once per path and group.
    """
    # By variable and cells, the paths that ask for them. The variables of groups count for all.
    asking: dict[int, dict[CellSet, list[int]]] = defaultdict(lambda: defaultdict(list))
    free = {index: variables[index].domain for group in groups for index in group}
    for number, path in enumerate(paths):
        for index, cells in {**free, **path}.items():
            asking[index][cells].append(number)
    reach = np.ones((len(paths), len(groups)), np.bool_)
    for index, by_cells in asking.items():
        allowed = [group.get(index, -1) for group in groups]
        options = set(allowed)
        asked = {cells & option for cells in by_cells for option in options}
        barred = asked - _satisfiable(index, variables[index], asked)
        for cells, numbers in by_cells.items():
            if any(cells & option in barred for option in options):
                reach[numbers] &= [cells & option not in barred for option in allowed]
    return reach


def _satisfiable(index: int, variable: Variable, constraints: set[CellSet]) -> set[CellSet]:
    """One possible cell settles every constraint that allows it, so a few cells are tried first."""
    probes = 0
    for cells in sorted(constraints, key=lambda cells: -(cells & -cells)):
        probes |= 0 if cells & probes else cells & -cells
    possible = sum(_solve(index, variable, [1 << cell for cell in members(probes)]))
    settled = {cells for cells in constraints if cells & possible}
    return settled | _solve(index, variable, constraints - settled)


def _solve(index: int, variable: Variable, constraints: Collection[CellSet]) -> set[CellSet]:
    terms = [smt.within(index, variable, cells) for cells in constraints]
    return set(compress(constraints, may_hold(smt.declaration(index, variable), terms)))
