"""An ensemble or a rule list as an ordered decision diagram: a tree whose equal subtrees are one.

Variables are fixed in one order. What then remains of the model is some subtrees and a score so
far, and a whole range of such scores leads to the same decisions, so each result is remembered
with its range.
"""

import math
import time
from bisect import bisect, insort
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from fairverify._engines.one_tree import support
from fairverify._ir.arrays import Ints
from fairverify._ir.cells import CellSet
from fairverify._ir.margin import integer_margin
from fairverify._ir.model import FAVOURABLE, LEAF, UNFAVOURABLE, Model, Partition, Split, Tree
from fairverify._ir.problem import Problem
from fairverify._options import Budget
from fairverify._progress import progress

# In subtrees looked at or held. It bounds the memory, and does not depend on the machine.
MAX_WORK = 5_000_000
_NO, _YES = 0, 1
# The least and greatest score so far that lead to a node, and that node.
_Found = tuple[float, float, int]


@dataclass(frozen=True)
class Diagram:
    # Its one "tree" has nodes with several parents. A path tests each variable in one run.
    model: Model
    # For each node, the cells that its variable can still have there, whatever the path.
    among: Sequence[CellSet]


def as_diagram(problem: Problem, options: Budget, first: Collection[int] = ()) -> Diagram | None:
    """A diagram that decides as the model does, on every input that any population can draw.

    The variables in `first` are tested before all others. The result is None if it takes too much
    work or time, or if the library's rounding decides some input.
    """
    model, counts = problem.model, support(problem).counts
    cells = {index: np.flatnonzero(counts[index]).tolist() for index in model.tested}
    order = sorted(_order(model), key=lambda variable: variable not in first)
    builder = _Builder(model, {at: cells[at] for at in order}, options.time_limit)
    with progress("Merging the trees", None), suppress(_GaveUpError, RecursionError):
        return builder.diagram()
    return None


class _GaveUpError(Exception):
    pass


class _Builder:
    def __init__(self, model: Model, cells: Mapping[int, Sequence[int]], seconds: float) -> None:
        """`cells` holds the tested variables in order, each with the cells that it can have."""
        self._model, self._cells, self._deadline = model, cells, time.monotonic() + seconds
        self._margin = integer_margin(model)
        self._remainders = Remainders(model, cells)
        self._known: defaultdict[tuple[int, ...], list[_Found]] = defaultdict(list)
        # Variable, cells that go left, cells possible, left and right. Children come first.
        self._nodes: dict[tuple[int, CellSet, CellSet, int, int], int] = {}
        self._work = 0

    def diagram(self) -> Diagram:
        roots = list(map(self._remainders.add, self._model.trees, self._margin.scores))
        root = self._decide(roots, 0)[2]
        splits: dict[Split, int] = {}
        # Reversed, so that the root is node 0 and every child follows its parents.
        rows, among = [], []
        for variable, cells, possible, left, right in reversed(self._nodes):
            split = splits.setdefault(Split(variable, cells), len(splits))
            rows.append((root - left, root - right, split))
            among.append(possible)
        outcomes = [UNFAVOURABLE] if root == _NO else [FAVOURABLE, UNFAVOURABLE]
        value = np.array([0.0] * len(rows) + outcomes)[:, None]
        lefts, rights, numbers = np.array(rows + [(LEAF,) * 3] * len(outcomes), np.int32).T.copy()
        partition = Partition(tuple(splits), Tree(lefts, rights, numbers, value))
        return Diagram(partition.as_tree(self._model), among)

    def _decide(self, subtrees: Sequence[int], score: int) -> _Found:
        held, margin = self._remainders, self._margin
        self._work += len(subtrees)
        least = sum(map(held.least.__getitem__, subtrees))
        if score + least >= margin.accept:
            return margin.accept - least, math.inf, _YES
        greatest = sum(map(held.greatest.__getitem__, subtrees))
        if score + greatest <= margin.reject:
            return -math.inf, margin.reject - greatest, _NO
        unsettled = tuple(filter(held.tested.__getitem__, subtrees))
        settled = least - sum(map(held.least.__getitem__, unsettled))
        known, score = self._known[unsettled], score + settled
        place = bisect(known, (score, math.inf, math.inf))
        if place and known[place - 1][1] >= score:
            found = known[place - 1]
        else:
            insort(known, found := self._fix_next(unsettled, score))
        return found[0] - settled, found[1] - settled, found[2]

    def _fix_next(self, subtrees: tuple[int, ...], score: int) -> _Found:
        held = self._remainders
        if not subtrees or self._work + held.size > MAX_WORK or time.monotonic() > self._deadline:
            raise _GaveUpError
        tested = 0
        for subtree in subtrees:
            tested |= held.tested[subtree]
        variable = next(each for each in self._cells if tested >> each & 1)
        by_cell = list(zip(*(held.fixed(subtree, variable) for subtree in subtrees), strict=True))
        found = {rest: self._decide(rest, score) for rest in dict.fromkeys(by_cell)}
        leading_to: defaultdict[int, CellSet] = defaultdict(int)
        for cell, rest in zip(self._cells[variable], by_cell, strict=True):
            leading_to[found[rest][2]] |= 1 << cell
        lows, highs, _ = zip(*found.values(), strict=True)
        return max(lows), min(highs), self._run_of_tests(variable, leading_to)

    def _run_of_tests(self, variable: int, leading_to: Mapping[int, CellSet]) -> int:
        (node, among), *others = reversed(list(leading_to.items()))
        for child, cells in others:
            among |= cells
            parts = (variable, cells, among, child, node)
            node = self._nodes.setdefault(parts, len(self._nodes) + 2)
        return node


def _order(model: Model) -> list[int]:
    """First the variables that many paths test and that have few tests. Tuned on Adult."""
    reach: defaultdict[int, float] = defaultdict(float)
    for tree in model.trees:
        shares = np.ones(len(tree.split))
        for node in np.flatnonzero(tree.split != LEAF):
            shares[tree.left[node]] = shares[tree.right[node]] = shares[node] / 2
            reach[model.splits[tree.split[node]].variable] += shares[node]
    tests = Counter(split.variable for split in model.splits)
    return sorted(reach, key=lambda variable: (-reach[variable] / (tests[variable] + 1), variable))


class Remainders:
    """Subtrees by number: each one's least and greatest score, and the variables that it tests."""

    def __init__(self, model: Model, cells: Mapping[int, Sequence[int]]) -> None:
        """`cells` lists the cells to which each tested variable can be fixed."""
        self.least: list[int] = []
        self.greatest: list[int] = []
        # One bit for each variable. A leaf has none.
        self.tested: list[int] = []
        # How many results are held, as a measure of memory.
        self.size = 0
        self._splits: Sequence[Split] = model.splits
        self._cells = cells
        self._parts: list[tuple[int, ...]] = []
        self._numbers: dict[tuple[int, ...], int] = {}
        self._fixed: dict[tuple[int, int], list[int]] = {}

    def add(self, tree: Tree, scores: Ints) -> int:
        left, right, split = tree.left.tolist(), tree.right.tolist(), tree.split.tolist()
        numbers = scores.tolist()
        for node in reversed(range(len(split))):
            if split[node] == LEAF:
                numbers[node] = self._leaf(numbers[node])
            else:
                numbers[node] = self._test(split[node], numbers[left[node]], numbers[right[node]])
        return int(numbers[0])

    def fixed(self, subtree: int, variable: int) -> list[int]:
        """What is left of the subtree in each of the variable's cells."""
        if (subtree, variable) not in self._fixed:
            self._fixed[subtree, variable] = self._fix(subtree, variable)
            self.size += len(self._cells[variable])
            if self.size > MAX_WORK:
                raise _GaveUpError
        return self._fixed[subtree, variable]

    def _fix(self, subtree: int, variable: int) -> list[int]:
        cells = self._cells[variable]
        if not self.tested[subtree] >> variable & 1:
            return [subtree] * len(cells)
        test, left, right = self._parts[subtree]
        sides = zip(cells, self.fixed(left, variable), self.fixed(right, variable), strict=True)
        if (split := self._splits[test]).variable == variable:
            return [first if split.left >> cell & 1 else second for cell, first, second in sides]
        return [self._test(test, first, second) for _, first, second in sides]

    def _leaf(self, score: int) -> int:
        if (score,) not in self._numbers:
            self._append((score,), score, score, 0)
        return self._numbers[score,]

    def _test(self, split: int, left: int, right: int) -> int:
        if left == right:
            return left
        if (parts := (split, left, right)) not in self._numbers:
            self._append(
                parts,
                min(self.least[left], self.least[right]),
                max(self.greatest[left], self.greatest[right]),
                self.tested[left] | self.tested[right] | 1 << self._splits[split].variable,
            )
        return self._numbers[parts]

    def _append(self, parts: tuple[int, ...], least: int, greatest: int, tested: int) -> None:
        self._numbers[parts] = len(self._parts)
        self._parts.append(parts)
        self.least.append(least)
        self.greatest.append(greatest)
        self.tested.append(tested)
