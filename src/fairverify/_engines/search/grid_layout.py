"""Lays a small box out as a grid, with one point for each way its tests can go.

The cells of a variable that no live test tells apart form a *class*. The classes of a few
variables share the 64 lanes of a row, which is axis 0. Every other variable has an axis of its own
across the rows.
"""

from typing import NamedTuple

import numpy as np

from fairverify._engines.search.box import INSIDE, Region
from fairverify._engines.search.choice import OpenTests
from fairverify._engines.search.forest import NONE, Forest, zeros
from fairverify._engines.search.simd import LANES
from fairverify._jit import Array, Record, kernel

MAX_ROWS = 8192
MAX_DIMENSIONS = 16
# `stride` counts lanes on axis 0, and rows on the others.
_DIMENSION = np.dtype([(name, np.int64) for name in ("variable", "size", "axis", "stride")])


class Layout(NamedTuple):
    dimensions: Array = zeros(_DIMENSION, MAX_DIMENSIONS)
    # The dimension on each axis but the first.
    on_axis: Array = zeros(np.int64, MAX_DIMENSIONS + 1)
    # Per variable: its dimension, or NONE.
    dimension_of: Array = zeros(np.int64, "variables")
    # Per slot: its class, and whether a test's run starts or stops there.
    class_of: Array = zeros(np.int64, "slots")
    edges: Array = zeros(np.bool_, "slots")
    # Per dimension and class: one of its slots, and the bits that stand for it on its axis.
    members: Array = zeros(np.int64, MAX_DIMENSIONS, LANES)
    bits: Array = zeros(np.int64, MAX_DIMENSIONS, LANES)
    # How many dimensions, axes, lanes and rows are in use.
    shape: Array = zeros(np.int64, 4)


@kernel
def first_bits(count: int) -> int:
    return -1 if count >= LANES else (1 << count) - 1


@kernel
def lay_out(forest: Forest, region: Region, open_tests: OpenTests, layout: Layout) -> bool:
    """Returns whether the grid fits. If so, each test's `lanes` holds its left side on its axis."""
    count, tests = open_tests.counts[1], open_tests.listed_tests[: open_tests.counts[0]]
    if count > MAX_DIMENSIONS:
        return False
    for test in tests:
        for run in range(forest.first_run[test], forest.first_run[test + 1]):
            layout.edges[forest.runs[run, 0]] = layout.edges[forest.runs[run, 1]] = True
    fits = True
    for index in range(count):
        dimension = layout.dimensions[index]
        dimension.variable = open_tests.listed_variables[index]
        _find_intervals(forest.first_slot, region.left_at, layout, dimension)
        fits &= dimension.size <= LANES
    if not fits:
        return False
    for test in tests:
        lanes = 0
        for run in range(forest.first_run[test], forest.first_run[test + 1]):
            start, stop = layout.class_of[forest.runs[run, 0]], layout.class_of[forest.runs[run, 1]]
            lanes |= first_bits(stop) & ~first_bits(start)
        open_tests.tests[test].lanes = lanes
    for index in range(count):
        if forest.categorical[layout.dimensions[index].variable]:
            _merge_alike(forest.first_slot, open_tests, layout, layout.dimensions[index])
    layout.shape[0] = count
    _place_dimensions(layout, forest.varied)
    return bool(layout.shape[3] <= MAX_ROWS)


@kernel
def _find_intervals(first_slot: Array, left_at: Array, layout: Layout, dimension: Record) -> None:
    """Start a class after each edge. A slot outside the box takes that of the next one inside."""
    size, fresh = 0, True
    for slot in range(first_slot[dimension.variable], first_slot[dimension.variable + 1]):
        fresh |= layout.edges[slot]
        layout.edges[slot] = False
        layout.class_of[slot] = size - 1 + fresh
        if left_at[slot] == INSIDE:
            size, fresh = size + fresh, False
    dimension.size = size


@kernel
def _merge_alike(
    first_slot: Array, open_tests: OpenTests, layout: Layout, dimension: Record
) -> None:
    """Join intervals that every test treats alike, as it does the untested categories."""
    groups, group_of, size = layout.bits[0], layout.bits[1], 1
    groups[0] = first_bits(dimension.size)
    for test in open_tests.listed_tests[: open_tests.counts[0]]:
        if open_tests.tests[test].variable == dimension.variable:
            for group in range(size):
                left = groups[group] & open_tests.tests[test].lanes
                if left != 0 and left != groups[group]:
                    groups[group], groups[size] = groups[group] ^ left, left
                    size += 1
    for test in open_tests.listed_tests[: open_tests.counts[0]]:
        entry = open_tests.tests[test]
        if entry.variable == dimension.variable:
            lanes = 0
            for group in range(size):
                lanes |= int((groups[group] & entry.lanes) != 0) << group
            entry.lanes = lanes
    for group in range(size):
        for interval in range(dimension.size):
            if groups[group] >> interval & 1:
                group_of[interval] = group
    for slot in range(first_slot[dimension.variable], first_slot[dimension.variable + 1]):
        layout.class_of[slot] = group_of[min(layout.class_of[slot], LANES - 1)]
    dimension.size = size


@kernel
def _place_dimensions(layout: Layout, varied: int) -> None:
    """Fill the lanes as fully as possible, then give axes out, the longest or the varied last."""
    dimensions = layout.dimensions[: layout.shape[0]]
    # For each number of lanes, a set of dimensions that fills it.
    filling = layout.bits[0]
    for lanes in range(LANES):
        filling[lanes] = 0 if lanes == 0 else NONE
    for index in range(len(dimensions)):
        size = dimensions[index].size
        if dimensions[index].variable != varied:
            for lanes in range(LANES // size, 0, -1):
                if filling[lanes - 1] != NONE and filling[lanes * size - 1] == NONE:
                    filling[lanes * size - 1] = filling[lanes - 1] | 1 << index
    placed = 0
    for lanes in range(LANES):
        placed = placed if filling[lanes] == NONE else filling[lanes]

    lanes = rows = axes = 1
    for index in range(len(dimensions)):
        if placed >> index & 1:
            dimensions[index].axis, dimensions[index].stride = 0, lanes
            lanes *= dimensions[index].size
    while placed != first_bits(len(dimensions)):
        shortest, least = 0, 4 * LANES
        for index in range(len(dimensions)):
            rank = dimensions[index].size + LANES * (dimensions[index].variable == varied)
            if rank < least and not placed >> index & 1:
                shortest, least = index, rank
        dimensions[shortest].axis, dimensions[shortest].stride = axes, rows
        layout.on_axis[axes] = shortest
        rows = min(rows * dimensions[shortest].size, 2 * MAX_ROWS)
        placed, axes = placed | 1 << shortest, axes + 1
    layout.shape[1], layout.shape[2], layout.shape[3] = axes, lanes, rows


@kernel
def index_classes(first_slot: Array, left_at: Array, open_tests: OpenTests, layout: Layout) -> None:
    """Fill in `dimension_of` and `members`, and spread the tests on axis 0 over its lanes."""
    for index in range(layout.shape[0]):
        dimension = layout.dimensions[index]
        layout.dimension_of[dimension.variable] = index
        for slot in range(first_slot[dimension.variable], first_slot[dimension.variable + 1]):
            if left_at[slot] == INSIDE:
                layout.members[index, layout.class_of[slot]] = slot
        if dimension.axis == 0:
            pattern = 0
            for lane in range(0, layout.shape[2], dimension.stride * dimension.size):
                pattern |= first_bits(dimension.stride) << lane
            for member in range(dimension.size):
                layout.bits[index, member] = pattern << member * dimension.stride
    for test in open_tests.listed_tests[: open_tests.counts[0]]:
        entry = open_tests.tests[test]
        index = layout.dimension_of[entry.variable]
        if layout.dimensions[index].axis == 0:
            lanes = 0
            for member in range(layout.dimensions[index].size):
                lanes |= layout.bits[index, member] & -(entry.lanes >> member & 1)
            entry.lanes = lanes
