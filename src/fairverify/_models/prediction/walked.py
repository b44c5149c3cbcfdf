"""The layout for deep trees: rows walk down each tree, and every test looks up one bit.

Indices are unsigned, which spares numba's test for negative ones.
"""

import numpy as np
from numba import njit

from fairverify._ir.arrays import Floats, Ints
from fairverify._ir.model import Model
from fairverify._ir.walk import Nodes
from fairverify._jit import entry_point
from fairverify._models.prediction.packed import BLOCK_ROWS, Packed, as_prefix

Index = int | np.uint64
# Levels that all rows take before those at a leaf are set aside.
_LEVELS_TOGETHER = 6
_1, _2, _4, _6, _63 = (np.uint64(number) for number in (1, 2, 4, 6, 63))


@njit(inline="always")
def _child(cells: Ints, nodes: Ints, bits: Ints, node: Index, row: Index) -> np.uint64:
    record = _4 * node
    bit = nodes[record + _1] + cells[nodes[record] + row]
    return np.uint64(nodes[record + _2 + (bits[bit >> _6] >> (bit & _63) & _1)])


@njit(inline="always")
def _finish(cells: Ints, nodes: Ints, bits: Ints, reached: Ints, moving: Ints) -> None:
    """Take rows the rest of the way, setting each aside when it reaches a leaf."""
    count = np.uint64(len(reached))
    for row in range(count):
        moving[row] = row
    while count:
        pending, count = count, np.uint64(0)
        for position in range(pending):
            mover = moving[position]
            node = _child(cells, nodes, bits, reached[mover], mover)
            reached[mover] = node
            moving[count] = mover
            count += np.uint64(nodes[_4 * node + _2] != node)


@entry_point
def _add_walked_leaves(
    cells: Ints,
    roots: Ints,
    depths: Ints,
    nodes: Ints,
    bits: Ints,
    values: Floats,
    totals: Floats,
    scratch: Ints,
) -> None:
    """Rows descend together a level at a time, so the processor overlaps their memory reads."""
    rows = np.uint64(scratch.shape[1])
    reached, moving = scratch[0], scratch[1]
    for tree in range(len(roots)):
        root = roots[tree]
        for row in range(rows):
            reached[row] = _child(cells, nodes, bits, root, row)
        for _ in range(1, min(depths[tree], _LEVELS_TOGETHER)):
            for row in range(rows):
                reached[row] = _child(cells, nodes, bits, reached[row], row)
        if depths[tree] > _LEVELS_TOGETHER:
            _finish(cells, nodes, bits, reached, moving)
        for column in range(len(values)):
            for row in range(rows):
                totals[column, row] += values[column, reached[row]]


class WalkedTrees(Packed):
    """A node reads the bit at its own offset plus the row's cell.

    All tests of the form "the first k cells" share one run of ones followed by zeros, so a variable
    with many cells costs little. Those that also send missing values left read a turned column.
    """

    def __init__(self, model: Model) -> None:
        super().__init__(model, nodes := Nodes(model.trees))
        # The position of each (place in a block, turn) among the columns that the kernel reads.
        self._columns: dict[tuple[int, int], int] = {}
        # A leaf is its own child.
        itself = np.arange(len(nodes.split))
        children = np.where(nodes.is_leaf, itself, [nodes.right, nodes.left])
        records = np.column_stack([self._pack_tests(model)[nodes.split], *children]).ravel()
        self._nodes = records.astype(np.uint32) if records.max() < 2**32 else records
        self._roots = nodes.roots.astype(np.uint64)
        tests_above = nodes.down(1.0 * ~nodes.is_leaf)
        self._depths = np.maximum.reduceat(tests_above, nodes.roots).astype(np.int64)

    def _add_leaves(self, block: Ints, count: int, totals: Floats) -> None:
        columns = block[[place for place, _ in self._columns]]
        for column, (place, turn) in zip(columns, self._columns, strict=True):
            if turn:
                column[:] = (column + 1) % self._sizes[place]
        trees = self._roots, self._depths, self._nodes, self._bits, self.values
        _add_walked_leaves(columns.ravel(), *trees, totals, np.empty((2, count), np.uint32))

    def _pack_tests(self, model: Model) -> Ints:
        """Fill `_bits`, and return each split's column start and bit offset."""
        run = (int(self._sizes.max()) + 7) // 8 * 8
        bits = bytearray(b"\xff" * (run // 8) + bytes(run // 8))
        tests = []
        for split in model.splits:
            size = model.variables[split.variable].size
            if prefix := as_prefix(split, size):
                turn, offset = prefix[0], run - prefix[1]
            else:
                turn, offset = 0, 8 * len(bits)
                bits += split.left.to_bytes((size + 7) // 8, "little")
            key = self.places[split.variable], turn
            tests.append((self._columns.setdefault(key, len(self._columns)) * BLOCK_ROWS, offset))
        self._bits = np.frombuffer(bits + bytes(-len(bits) % 8), "<u8")
        # The last entry serves the leaves.
        return np.array([*tests, (0, 0)], np.int64)
