"""Compiled loops that add each tree's leaf values to a block of rows' totals, in tree order.

Indices are unsigned, which spares numba's test for negative ones.
"""

import numpy as np
from numba import njit

from fairverify._ir.arrays import Floats, Ints
from fairverify._jit import entry_point

Index = int | np.uint64
# Levels that all rows take before those at a leaf are set aside.
LEVELS_TOGETHER = 6
# Times a power of two, its top six bits differ for each of the 64 powers.
DE_BRUIJN = 0x03F79D71B4CB0A89
_1, _2, _4, _6, _58, _63 = (np.uint64(number) for number in (1, 2, 4, 6, 58, 63))


@entry_point
def add_masked_leaves(
    cells: Ints, masks: Ints, values: Floats, totals: Floats, leaves: Ints
) -> None:
    """`cells` holds an index into `masks` for each variable and row. `leaves` is scratch."""
    trees = np.uint64(masks.shape[1])
    for row in range(cells.shape[1]):
        leaves[:] = ~np.uint64(0)
        for variable in range(len(cells)):
            allowed = masks[cells[variable, row]]
            for tree in range(trees):
                leaves[tree] &= allowed[tree]
        for column in range(len(values)):
            total = totals[column, row]
            for tree in range(trees):
                total += values[column, tree, leaves[tree] * np.uint64(DE_BRUIJN) >> _58]
            totals[column, row] = total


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


@entry_point
def add_walked_leaves(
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
    rows = np.uint64(totals.shape[1])
    at, moving = scratch[0], scratch[1]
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
