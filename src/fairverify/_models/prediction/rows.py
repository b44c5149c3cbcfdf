"""A model's decisions on many rows, by numpy or through a compiled layout of its trees."""

import math
import os
from abc import ABC, abstractmethod
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np

from fairverify._ir.arrays import Bools, CellColumns, Floats, Ints
from fairverify._ir.model import CalledModel, Model, Split, Sum, Tree
from fairverify._ir.walk import Nodes, favoured_rows

# A multiple of 256 and no power of two, at which columns would crowd the same cache lines.
BLOCK_ROWS = 3_840
# The numpy walk's seconds per node and per row and tree, against the time that numba takes to load.
_NODE_COST, _ROW_COST, _LOAD_COST = 4e-6, 5e-8, 0.5
# By first tree, since models that differ only in their favourable class share a layout.
_packed: WeakKeyDictionary[Tree, "Packed"] = WeakKeyDictionary()


class Packed(ABC):
    """What the compiled layouts share.

    Leaves are added in the library's order and precision, so ties fall as they do there.
    """

    def __init__(self, model: Model, nodes: Nodes) -> None:
        leaves = np.where(nodes.is_leaf, np.concatenate([t.value for t in model.trees]).T, 0.0)
        # One row per column of the leaves' values.
        self.values: Floats = leaves.astype(model.scoring.precision, order="C")
        # The variables that a block holds, each with its row there.
        self.places = {variable: at for at, variable in enumerate(model.tested)}
        self._sizes = np.array([model.variables[variable].size for variable in self.places])
        # Without the first tree, which would then never be freed: see `_packed`.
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


def favoured(model: Model, cells: CellColumns, jobs: int | None = None) -> Bools:
    """Whether each row gets the favourable class: `favoured_rows`, but quick on big jobs."""
    if isinstance(model, CalledModel):
        assert model.call is not None
        return model.call(cells) if model.favourable else ~model.call(cells)
    count, packed = len(cells[0]), _known(model)
    if packed is None and len(model.trees) > 1:
        plain_cost = node_count(model) * _NODE_COST + count * len(model.trees) * _ROW_COST
        packed = pack(model) if plain_cost >= _LOAD_COST else None
    if packed is None or not count:
        return favoured_rows(model, cells)
    decide, starts = partial(packed.second_wins, cells), range(0, count, BLOCK_ROWS)
    if jobs == 1 or len(starts) == 1:
        second = np.concatenate(list(map(decide, starts)))
    else:
        with ThreadPoolExecutor(jobs or cores()) as pool:
            second = np.concatenate(list(pool.map(decide, starts)))
    return second if model.favourable else ~second


def pack(model: Model) -> Packed | None:
    """Make `favoured` use compiled code for this model, however few the rows."""
    from fairverify._jit import DISABLED

    if DISABLED or not model.splits:
        return None
    if (packed := _known(model)) is None:
        from fairverify._models.prediction.swept import SweptTrees
        from fairverify._models.prediction.walked import WalkedTrees

        packed = _packed[model.trees[0]] = SweptTrees.of(model) or WalkedTrees(model)
    return packed


def _known(model: Model) -> Packed | None:
    packed = _packed.get(model.trees[0])
    return packed if packed and packed.serves(model) else None


def node_count(model: Model) -> int:
    return sum(len(tree.split) for tree in model.trees)


def nanoseconds_a_row(model: Model) -> float:
    """Roughly what a packed model takes. It sizes tasks, where a timing would not repeat."""
    trees, nodes = len(model.trees), node_count(model)
    return trees / 2 + min(nodes / 150, 6 * trees * math.log2(nodes / trees))


def cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
