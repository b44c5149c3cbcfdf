"""What the compiled layouts of a model's trees share."""

from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np

from fairverify._ir.arrays import Bools, CellColumns, Floats, Ints
from fairverify._ir.model import Model, Split, Sum
from fairverify._ir.walk import Nodes

# A multiple of 256 and no power of two, at which columns would crowd the same cache lines.
BLOCK_ROWS = 3_840


class Packed(ABC):
    """A model's leaves, ready for a kernel that takes a block of rows.

    Leaves are added in the library's order and precision, so ties fall as they do there.
    """

    def __init__(self, model: Model, nodes: Nodes) -> None:
        leaves = np.where(nodes.is_leaf, np.concatenate([t.value for t in model.trees]).T, 0.0)
        # One row per column of the leaves' values.
        self.values: Floats = leaves.astype(model.scoring.precision, order="C")
        # The variables that a block holds, each with its row there.
        self.places = {variable: at for at, variable in enumerate(model.tested)}
        self._sizes = np.array([model.variables[variable].size for variable in self.places])
        # Without the first tree, which would then never be freed: see `_packed` in rows.py.
        self._source = model.trees[1:], model.splits, model.variables, model.scoring
        # It judges the totals as if they were one tree's leaves.
        self._judge, self._base, self._divisor = model.scoring, 0.0, len(model.trees)
        if isinstance(model.scoring, Sum):
            self._judge = replace(model.scoring, base=0.0)
            self._base, self._divisor = model.scoring.base, 1
        elif model.scoring.lead is not None:
            self._divisor = 1

    def serves(self, model: Model) -> bool:
        """Of a model with the same first tree: whether the rest computes the same too."""
        trees, splits, variables, scoring = self._source
        is_same = splits is model.splits and variables is model.variables
        return is_same and scoring == model.scoring and trees == model.trees[1:]

    def second_wins(self, cells: CellColumns, start: int) -> Bools:
        """The decisions on up to `BLOCK_ROWS` rows."""
        columns = [cells[variable][start : start + BLOCK_ROWS] for variable in self.places]
        count = len(columns[0])
        block = np.zeros((len(columns), BLOCK_ROWS), np.uint32)
        block[:, :count] = columns
        # The kernels check no bounds.
        if (block.max(axis=1) >= self._sizes).any():
            raise IndexError("The cells do not fit the model.")
        totals = np.full((len(self.values), BLOCK_ROWS), self._base, self.values.dtype)
        self._add_leaves(block, count, totals)
        return self._judge.second_wins([totals.T[:count] / self._divisor])

    @abstractmethod
    def _add_leaves(self, block: Ints, count: int, totals: Floats) -> None:
        """Add every tree's leaf to the totals of the first `count` rows."""


def as_prefix(split: Split, size: int) -> tuple[int, int] | None:
    """`(turn, k)`, if the test sends left the first k cells once all are moved up by `turn`.

    A turn of 1 puts the last cell, which is that of missing values, first.
    """
    # A column of thousands of cuts makes these numbers long, so few of them are built.
    count = split.left.bit_count()
    turn = int(split.left.bit_length() == size)
    rest = split.left ^ 1 << size - 1 if turn else split.left
    return (turn, count) if rest.bit_length() == count - turn else None
