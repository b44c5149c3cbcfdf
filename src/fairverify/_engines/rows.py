"""A model's decisions on many rows."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from fairverify._ir.arrays import Bools, CellColumns, Floats, Ints
from fairverify._ir.model import LEAF, Model, Sum
from fairverify._ir.walk import favoured_rows

_BLOCK_ROWS = 4_000
# The numpy walk's seconds per node and per row and tree, against the time that numba takes to load.
_NODE_COST, _ROW_COST, _LOAD_COST = 4e-6, 5e-8, 0.5
_packed: "WeakKeyDictionary[Model, PackedTrees]" = WeakKeyDictionary()


def favoured(model: Model, cells: CellColumns, jobs: int | None = None) -> Bools:
    """Whether each row gets the favourable class: `favoured_rows`, but quick on big jobs."""
    if len(model.trees) < 2 or not model.splits:
        return favoured_rows(model, cells)
    if model not in _packed:
        nodes = sum(len(tree.split) for tree in model.trees)
        if nodes * _NODE_COST + len(cells[0]) * len(model.trees) * _ROW_COST < _LOAD_COST:
            return favoured_rows(model, cells)
        _packed[model] = PackedTrees(model)
    return _packed[model].favoured(model, cells, jobs)


class PackedTrees:
    """An ensemble as flat arrays, in which every test is a look-up of one bit.

    A node reads the bit at its own offset plus the row's cell. All tests of the form "the first k
    cells" share one run of ones followed by zeros, so a variable with many cells costs little.
    Tests that also send missing values left read a second copy of the column, turned by one cell
    so that missing comes first.
    """

    def __init__(self, model: Model) -> None:
        # The position of each (variable, turn) among the columns that the kernel reads.
        self.columns: dict[tuple[int, int], int] = {}
        tests = self._pack_tests(model)
        sizes = [len(tree.split) for tree in model.trees]
        self.roots = np.cumsum([0, *sizes[:-1]]).astype(np.uint64)
        split = np.concatenate([tree.split for tree in model.trees])
        first, own = np.repeat(self.roots.astype(np.int64), sizes), np.arange(len(split))
        # A leaf is its own child, so rows that have arrived can step along with the rest.
        children = [
            np.where(split == LEAF, own, np.concatenate(side) + first)
            for side in zip(*((tree.right, tree.left) for tree in model.trees), strict=True)
        ]
        nodes = np.column_stack([tests[split], *children])
        self.nodes: Ints = nodes.astype(np.uint32 if nodes.max() < 2**32 else np.uint64).ravel()
        self.depths = _depths(self.roots, nodes[:, 2:])
        values = np.concatenate([tree.value for tree in model.trees])
        precision = model.scoring.precision if isinstance(model.scoring, Sum) else "float64"
        self.values = np.where(split == LEAF, values.T, 0.0).astype(precision, order="C")

    def favoured(self, model: Model, cells: CellColumns, jobs: int | None) -> Bools:
        starts = range(0, len(cells[0]), _BLOCK_ROWS)
        with ThreadPoolExecutor(jobs or _cores()) as pool:
            blocks = list(pool.map(lambda start: self._totals(model, cells, start), starts))
        totals = np.concatenate(blocks) if blocks else np.zeros((0, len(self.values)))
        # The model judges the totals as if they were one tree's leaves.
        if isinstance(model.scoring, Sum):
            return replace(model, scoring=replace(model.scoring, base=0.0)).favours([totals])
        return model.favours([totals / len(model.trees)])

    def _pack_tests(self, model: Model) -> Ints:
        """Fill `bits`, and return each split's column start and bit offset."""
        widest = max(variable.size for variable in model.variables)
        run = (widest + 7) // 8 * 8
        bits = bytearray(b"\xff" * (run // 8) + bytes(run // 8))
        tests = []
        for split in model.splits:
            size = model.variables[split.variable].size
            turn = split.left >> size - 1 & 1
            turned = (split.left << turn | turn) & (1 << size) - 1
            if turned & turned + 1:
                turn, offset = 0, 8 * len(bits)
                bits += split.left.to_bytes((size + 7) // 8, "little")
            else:
                offset = run - turned.bit_length()
            column = self.columns.setdefault((split.variable, turn), len(self.columns))
            tests.append((column * _BLOCK_ROWS, offset))
        self.bits = np.frombuffer(bits + bytes(-len(bits) % 8), "<u8")
        # The last entry serves the leaves.
        return np.array([*tests, (0, 0)], np.int64)

    def _totals(self, model: Model, cells: CellColumns, start: int) -> Floats:
        from fairverify._engines.rows_kernel import add_leaves

        rows = min(_BLOCK_ROWS, len(cells[0]) - start)
        block = np.zeros((len(self.columns), _BLOCK_ROWS), np.uint32)
        for (variable, turn), column in self.columns.items():
            size, target = model.variables[variable].size, block[column, :rows]
            target[:] = cells[variable][start : start + rows]
            # The kernel checks no bounds.
            if target.max() >= size:
                raise IndexError(f"A cell of {model.variables[variable].name!r} is out of range.")
            if turn:
                target += 1
                target[target == size] = 0
        base = model.scoring.base if isinstance(model.scoring, Sum) else 0.0
        totals = np.full((len(self.values), rows), base, self.values.dtype)
        add_leaves(
            block.ravel(), self.roots, self.depths, self.nodes, self.bits, self.values, totals
        )
        return totals.T


def _depths(roots: Ints, children: Ints) -> Ints:
    """Each tree's depth, counted only as far as the kernel tells depths apart."""
    from fairverify._engines.rows_kernel import LEVELS_TOGETHER

    heights = np.zeros(len(children), np.uint8)
    inner = children[:, 0] != np.arange(len(children))
    for _ in range(LEVELS_TOGETHER + 1):
        heights = (np.maximum(heights[children[:, 0]], heights[children[:, 1]]) + 1) * inner
    return heights[roots].astype(np.int64)


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
