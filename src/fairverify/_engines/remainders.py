"""What is left of an ensemble's trees once some variables are fixed. Equal subtrees are one."""

from collections.abc import Mapping, Sequence

from fairverify._ir.arrays import Ints
from fairverify._ir.model import LEAF, Model, Split, Tree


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
        return self._fixed[subtree, variable]

    def _fix(self, subtree: int, variable: int) -> list[int]:
        cells = self._cells[variable]
        if not self.tested[subtree] >> variable & 1:
            return [subtree] * len(cells)
        at, left, right = self._parts[subtree]
        sides = zip(cells, self.fixed(left, variable), self.fixed(right, variable), strict=True)
        if (split := self._splits[at]).variable == variable:
            return [first if split.left >> cell & 1 else second for cell, first, second in sides]
        return [self._test(at, first, second) for _, first, second in sides]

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
