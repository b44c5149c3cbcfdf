"""The compiled walk of a block of rows through packed trees.

Rows descend together a level at a time, with no branch that depends on them, so the processor
overlaps their memory reads. Indices are unsigned, which spares numba's test for negative ones.
"""

import numpy as np
from numba import njit

from fairverify._ir.arrays import Floats, Ints

Index = int | np.uint64
# Levels that all rows take before those at a leaf are set aside.
LEVELS_TOGETHER = 6
_1, _2, _4, _6, _63 = (np.uint64(number) for number in (1, 2, 4, 6, 63))


@njit(inline="always")
def _child(cells: Ints, nodes: Ints, bits: Ints, node: Index, row: Index) -> np.uint64:
    record = _4 * node
    bit = nodes[record + _1] + cells[nodes[record] + row]
    return np.uint64(nodes[record + _2 + (bits[bit >> _6] >> (bit & _63) & _1)])


@njit(inline="always")
def _finish(cells: Ints, nodes: Ints, bits: Ints, at: Ints, moving: Ints) -> None:
    """Take rows the rest of the way, setting each aside when it reaches a leaf."""
    count = np.uint64(len(at))
    for row in range(count):
        moving[row] = row
    while count:
        pending, count = count, np.uint64(0)
        for position in range(pending):
            mover = moving[position]
            node = _child(cells, nodes, bits, at[mover], mover)
            at[mover] = node
            moving[count] = mover
            count += np.uint64(nodes[_4 * node + _2] != node)


@njit(cache=True, nogil=True)
def add_leaves(
    cells: Ints, roots: Ints, depths: Ints, nodes: Ints, bits: Ints, values: Floats, totals: Floats
) -> None:
    """Add each tree's leaf values to the rows' totals, in tree order."""
    rows = np.uint64(totals.shape[1])
    at = np.empty(rows, np.uint32)
    moving = np.empty(rows, np.uint32)
    for tree in range(len(roots)):
        root = roots[tree]
        for row in range(rows):
            at[row] = _child(cells, nodes, bits, root, row)
        for _ in range(1, min(depths[tree], LEVELS_TOGETHER)):
            for row in range(rows):
                at[row] = _child(cells, nodes, bits, at[row], row)
        if depths[tree] > LEVELS_TOGETHER:
            _finish(cells, nodes, bits, at, moving)
        for column in range(len(values)):
            for row in range(rows):
                totals[column, row] += values[column, at[row]]
