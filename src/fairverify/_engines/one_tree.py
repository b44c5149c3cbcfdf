"""An ensemble or a rule list as one tree: a closed partition, or an ordered decision diagram.

A diagram is a tree whose equal subtrees are one. Its variables are fixed in one order. What then
remains of the model is some subtrees and a score so far, and a whole range of such scores leads to
the same decisions, so each result is remembered with its range.
"""

import math
from bisect import bisect, insort
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from functools import cache, reduce
from operator import or_

import numpy as np

from fairverify._clock import Clock, progress
from fairverify._engines.probabilities import is_searchable
from fairverify._engines.query import Favoured, Query
from fairverify._errors import InputError
from fairverify._ir.arrays import Ints
from fairverify._ir.distributions import Product
from fairverify._ir.margin import integer_margin
from fairverify._ir.model import FAVOURABLE, LEAF, UNFAVOURABLE, Model, Part, Partition, Split, Tree
from fairverify._ir.problem import Problem
from fairverify._ir.variables import CellSet, members
from fairverify._ir.walk import Nodes
from fairverify._options import Budget

MAX_LEAVES = 100_000


def as_one_tree(problem: Problem, options: Budget) -> Model:
    """A tree that decides as the model does, on every input that any population can draw."""
    model = problem.model
    return model if model.is_tree else closed_tree(model, support(problem), options)


def closed_tree(model: Model, cells: Product, options: Budget) -> Model:
    """A tree that decides as the model does, on the cells that have weight."""
    if model.is_tree:
        return model
    if not is_searchable(model):
        raise InputError(
            f"This {model.description} is linear in a column of too many values to become one "
            "tree. Bin that column, or get proved bounds from `fairverify exact`."
        )
    # Imported here so that a single tree does not pay for numba.
    from fairverify._engines.search import partition_space

    exact = replace(options, tolerance=Fraction(0), precision=None)
    searched = partition_space(Query(Favoured(model), [cells], exact), MAX_LEAVES)
    if searched.stop == "interrupted":
        raise KeyboardInterrupt
    if searched.stop != "closed":
        reasons = {
            "stalled": "at all, since rounding decides some inputs. Move its cut-off a little",
            "time-limit": f"within {options.time_limit:g} seconds. Raise --time-limit",
            "size-limit": f"within {MAX_LEAVES:,} leaves. Use a smaller model",
        }
        raise InputError(
            f"This {model.description} does not close into one tree {reasons[str(searched.stop)]}, "
            "use a rule list from `fairverify explain` under --population per-split, or get bounds "
            "from `fairverify exact`."
        )
    assert searched.partition
    return searched.partition.as_tree(model)


def support(problem: Problem) -> Product:
    """Weight on each cell that a row has, or that a group without rows could fix."""
    pairs = zip(problem.cells, problem.model.variables, strict=True)
    counts = [np.bincount(cells, minlength=variable.size) for cells, variable in pairs]
    for attribute in problem.attributes:
        for variable in attribute.variables:
            for cells in {box[variable] for box in attribute.boxes}:
                counts[variable][members(cells)] += 1
    return Product(tuple(tuple(each.tolist()) for each in counts))


# In subtrees looked at or held. It bounds the memory, and does not depend on the machine.
MAX_WORK = 5_000_000
_NO, _YES = 0, 1
# The least and greatest score so far that lead to a node, and that node.
_Found = tuple[float, float, int]


def as_diagram(problem: Problem, options: Budget, first: Collection[int] = ()) -> Model | None:
    """Builds a diagram that decides as the model does, on every input that a population can draw.

    Its one "tree" has nodes with several parents, and tests the variables in `first` before all
    others. It is None if that takes too much work or time, or if rounding decides some input.
    """
    model, counts = problem.model, support(problem).counts
    order = sorted(_order(model), key=lambda variable: variable not in first)
    cells = {variable: np.flatnonzero(counts[variable]).tolist() for variable in order}
    with progress("Merging the trees", None), suppress(TimeoutError, RecursionError):
        return _Builder(model, cells, Clock(options.time_limit)).diagram()
    return None


def _order(model: Model) -> list[int]:
    """Puts first the variables that many paths test and that have few tests. Tuned on Adult."""
    nodes = Nodes(model.trees)
    variable_of = np.array([s.variable for s in model.splits], np.intp)
    shares = 0.5 ** nodes.down(np.ones(nodes.size))
    inner, tests = ~nodes.is_leaf, np.bincount(variable_of)
    reach = np.bincount(variable_of[nodes.split[inner]], shares[inner], len(tests))
    return sorted(model.tested, key=lambda variable: -reach[variable] / (tests[variable] + 1))


class _Builder:
    def __init__(self, model: Model, cells: Mapping[int, Sequence[int]], clock: Clock) -> None:
        """`cells` holds the tested variables in order, each with the cells that it can have."""
        self._model, self._cells, self._clock, self._work = model, cells, clock, 0
        self._margin = integer_margin(model)
        # Subtrees are numbered, which spares the garbage collector. Each has its least and greatest
        # score, a bit for each variable that it tests, and its split and sides unless a leaf.
        self._least = list[int]()
        self._greatest = list[int]()
        self._tested = list[int]()
        self._parts: list[tuple[int, ...]] = []
        self._leaf = cache(lambda score: self._add(score, score, 0))
        self._test, self._fixed = cache(self._new_test), cache(self._fix)
        self._known: defaultdict[tuple[int, ...], list[_Found]] = defaultdict(list)
        # Variable, cells that go left, cells possible, left and right. So a node has one coin.
        self._nodes: dict[tuple[int, CellSet, CellSet, int, int], int] = {}

    def diagram(self) -> Model:
        _, _, root = self._decide([*map(self._subtree, self._model.trees, self._margin.scores)], 0)
        # Reversed, so that the root is node 0 and every child follows its parents.
        parts: list[Part] = [
            (Split(variable, cells), root - left, root - right)
            for variable, cells, _, left, right in reversed(self._nodes)
        ]
        parts += [UNFAVOURABLE] if root == _NO else [FAVOURABLE, UNFAVOURABLE]
        return Partition.of(parts).as_tree(self._model)

    def _decide(self, subtrees: Sequence[int], score: int) -> _Found:
        self._work += len(subtrees)
        least = sum(map(self._least.__getitem__, subtrees))
        if score + least >= self._margin.accept:
            return self._margin.accept - least, math.inf, _YES
        greatest = sum(map(self._greatest.__getitem__, subtrees))
        if score + greatest <= self._margin.reject:
            return -math.inf, self._margin.reject - greatest, _NO
        unsettled = tuple(filter(self._tested.__getitem__, subtrees))
        settled = least - sum(map(self._least.__getitem__, unsettled))
        known, score = self._known[unsettled], score + settled
        place = bisect(known, (score, math.inf, math.inf))
        if place and known[place - 1][1] >= score:
            found = known[place - 1]
        else:
            insort(known, found := self._fix_next(unsettled, score))
        return found[0] - settled, found[1] - settled, found[2]

    def _fix_next(self, subtrees: tuple[int, ...], score: int) -> _Found:
        if not subtrees or self._work > MAX_WORK or not self._clock.left:
            raise TimeoutError
        tested = reduce(or_, map(self._tested.__getitem__, subtrees))
        variable = next(each for each in self._cells if tested >> each & 1)
        by_cell = list(zip(*(self._fixed(subtree, variable) for subtree in subtrees), strict=True))
        found = {rest: self._decide(rest, score) for rest in dict.fromkeys(by_cell)}
        leading_to: defaultdict[int, CellSet] = defaultdict(int)
        for cell, rest in zip(self._cells[variable], by_cell, strict=True):
            leading_to[found[rest][2]] |= 1 << cell
        # One test for each child but the last, in a run.
        (node, among), *others = reversed(leading_to.items())
        for child, cells in others:
            among |= cells
            parts = variable, cells, among, child, node
            node = self._nodes.setdefault(parts, len(self._nodes) + 2)
        lows, highs, _ = zip(*found.values(), strict=True)
        return max(lows), min(highs), node

    def _subtree(self, tree: Tree, scores: Ints) -> int:
        left, right, split = tree.left.tolist(), tree.right.tolist(), tree.split.tolist()
        made = [*map(self._leaf, scores.tolist())]
        for node in np.flatnonzero(tree.split != LEAF)[::-1].tolist():
            made[node] = self._test(split[node], made[left[node]], made[right[node]])
        return made[0]

    def _fix(self, subtree: int, variable: int) -> list[int]:
        """Gives what is left of the subtree in each of the variable's cells."""
        cells = self._cells[variable]
        self._work += len(cells)
        if self._work > MAX_WORK:
            raise TimeoutError
        if not self._tested[subtree] >> variable & 1:
            return [subtree] * len(cells)
        test, left, right = self._parts[subtree]
        sides = zip(cells, self._fixed(left, variable), self._fixed(right, variable), strict=True)
        if (split := self._model.splits[test]).variable == variable:
            return [first if split.left >> cell & 1 else second for cell, first, second in sides]
        return [self._test(test, first, second) for _, first, second in sides]

    def _new_test(self, split: int, left: int, right: int) -> int:
        if left == right:
            return left
        least = min(self._least[left], self._least[right])
        greatest = max(self._greatest[left], self._greatest[right])
        tested = self._tested[left] | self._tested[right] | 1 << self._model.splits[split].variable
        return self._add(least, greatest, tested, split, left, right)

    def _add(self, least: int, greatest: int, tested: int, *parts: int) -> int:
        self._least.append(least)
        self._greatest.append(greatest)
        self._tested.append(tested)
        self._parts.append(parts)
        return len(self._parts) - 1
