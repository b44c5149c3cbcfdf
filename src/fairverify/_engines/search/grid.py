"""Lays a small box out as a grid, and decides each point in a fraction of a nanosecond.

The cells of a variable that no live test tells apart form a *class*. The classes of a few
variables share the 64 lanes of a row, which is axis 0. Every other variable has an axis of its own
across the rows.

A tree is the sum of one term per test: a constant on the box that leads to one of its sides. Each
term is written at the corners of that box only, and running sums along the axes fill in the rest.
"""

from typing import NamedTuple

import numpy as np

from fairverify._engines.search.box import INSIDE, OpenTests, Region, favours, reduced
from fairverify._engines.search.forest import NONE, Forest, Measure, zeros
from fairverify._engines.search.simd import (
    LANES,
    add_row,
    copy_row,
    fill_lanes,
    lanes_above,
    lowest_bit,
)
from fairverify._jit import Array, Record, kernel

MAX_ROWS = 8192
MAX_DIMENSIONS = 16
MAX_NODES = 8192
# Spare rows: a term, its negation, and a running sum.
_TERM, _RUNNING = MAX_ROWS, MAX_ROWS + 2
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


class Grid(NamedTuple):
    rows: Array = zeros(np.int32, (_RUNNING + 1) * LANES)
    # Rows that are not marked count as zeros, and are never cleared or read.
    written: Array = zeros(np.bool_, MAX_ROWS)
    # Per row: the lanes in which the event happens.
    outcomes: Array = zeros(np.int64, MAX_ROWS)
    # Per inner node: the score reached by always following class 0.
    anchors: Array = zeros(np.float64, MAX_NODES)
    # Per inner node: the axes that its path constrains, as bits, and what it allows on each.
    constrained: Array = zeros(np.int64, MAX_NODES + 1)
    allowed: Array = zeros(np.int64, MAX_NODES + 1, MAX_DIMENSIONS + 1)
    # A term's corners: twice the row, plus one where it is subtracted.
    corners: Array = zeros(np.int64, MAX_ROWS)
    # The mass of each class, of each lane, of each byte of a row's outcomes, and of each row.
    by_class: Array = zeros(np.float64, MAX_DIMENSIONS, LANES)
    by_lane: Array = zeros(np.float64, LANES)
    by_byte: Array = zeros(np.float64, 8 * 256)
    by_row: Array = zeros(np.float64, MAX_ROWS)


@kernel
def _anchor(scores: Array, anchors: Array, reference: int) -> float:
    leaves = len(scores)
    return float(scores[reference] if reference < leaves else anchors[reference - leaves])


@kernel
def write_terms(
    scores: Array, nodes: Array, settled: float, open_tests: OpenTests, layout: Layout, grid: Grid
) -> None:
    for position in range(len(nodes)):
        node = nodes[position]
        usual = node.left if open_tests.tests[node.test].lanes & 1 else node.right
        grid.anchors[position] = _anchor(scores, grid.anchors, usual)
        settled += grid.anchors[position] * node.is_root
    for row in range(layout.shape[3]):
        grid.written[row] = row == 0
    fill_lanes(grid.rows, 0, -1, int(settled))

    for position in range(len(nodes) - 1, -1, -1):
        node = nodes[position]
        if node.is_root:
            grid.constrained[position] = 0
            for axis in range(layout.shape[1]):
                grid.allowed[position, axis] = -1
        axis = layout.dimensions[layout.dimension_of[node.variable]].axis
        lanes = open_tests.tests[node.test].lanes
        usual, other = (node.left, node.right) if lanes & 1 else (node.right, node.left)
        lanes = lanes if lanes & 1 else ~lanes
        if usual >= len(scores):
            _inherit(grid, layout.shape[1], position, usual - len(scores), axis, lanes)
        child = other - len(scores) if other >= len(scores) else MAX_NODES
        _inherit(grid, layout.shape[1], position, child, axis, ~lanes)
        step = _anchor(scores, grid.anchors, other) - grid.anchors[position]
        _write_term(layout, grid, child, int(step))


@kernel
def _inherit(grid: Grid, axes: int, parent: int, child: int, axis: int, lanes: int) -> None:
    for each in range(axes):
        grid.allowed[np.uint64(child), each] = grid.allowed[np.uint64(parent), each]
    grid.allowed[np.uint64(child), axis] &= lanes
    grid.constrained[np.uint64(child)] = grid.constrained[np.uint64(parent)] | 1 << axis


@kernel
def _write_term(layout: Layout, grid: Grid, path: int, step: int) -> None:
    corners, count = grid.corners, 1
    corners[0] = 0
    axes = grid.constrained[path] & ~1
    while axes:
        axis = lowest_bit(axes)
        axes &= axes - 1
        dimension, allowed = layout.dimensions[layout.on_axis[axis]], grid.allowed[path, axis]
        edges = (allowed ^ allowed << 1) & first_bits(dimension.size)
        if edges == 0:
            return
        first, earlier = lowest_bit(edges), count
        edges &= edges - 1
        while edges:
            edge = lowest_bit(edges)
            edges &= edges - 1
            for corner in range(earlier):
                moved = corners[corner] + 2 * edge * dimension.stride
                corners[np.uint64(count)] = moved ^ (~allowed >> edge & 1)
                count += 1
        for corner in range(earlier):
            corners[corner] += 2 * first * dimension.stride
    fill_lanes(grid.rows, _TERM, grid.allowed[path, 0], step)
    if count > 1:
        fill_lanes(grid.rows, _TERM + 1, grid.allowed[path, 0], -step)
    for corner in corners[:count]:
        _accumulate(grid.rows, grid.written, corner >> 1, _TERM + (corner & 1))


@kernel
def _accumulate(rows: Array, written: Array, target: int, source: int) -> None:
    if written[np.uint64(target)]:
        add_row(rows, target, source)
    else:
        copy_row(rows, target, source)
        written[np.uint64(target)] = True


@kernel
def sum_along_axes(layout: Layout, grid: Grid) -> None:
    """Take running sums along every axis but the last, which `decide_points` does as it goes."""
    for axis in range(1, layout.shape[1] - 1):
        dimension = layout.dimensions[layout.on_axis[axis]]
        stride, span = dimension.stride, dimension.stride * dimension.size
        for start in range(0, layout.shape[3], span):
            for row in range(start, start + span - stride):
                if grid.written[np.uint64(row)]:
                    _accumulate(grid.rows, grid.written, row + stride, row)


@kernel
def decide_points(forest: Forest, region: Region, layout: Layout, grid: Grid, stop: Array) -> int:
    """Fill in `outcomes`. Returns how many near-ties were left to the library's arithmetic."""
    rows, used, ties = layout.shape[3], first_bits(layout.shape[2]), 0
    stride = layout.dimensions[layout.on_axis[layout.shape[1] - 1]].stride if rows > 1 else 1
    accept, reject = int(forest.accept), int(forest.reject)
    for column in range(stride):
        fill_lanes(grid.rows, _RUNNING, 0, 0)
        sure, possible = -int(accept <= 0), -int(reject < 0)
        for row in range(column, rows, stride):
            if grid.written[np.uint64(row)]:
                add_row(grid.rows, _RUNNING, row)
                sure = lanes_above(grid.rows, _RUNNING, accept - 1)
                possible = lanes_above(grid.rows, _RUNNING, reject)
            outcome, doubtful = sure & used, possible & ~sure & used
            while doubtful and not stop[0]:
                lane = lowest_bit(doubtful)
                doubtful &= doubtful - 1
                _locate(region, layout, row, lane)
                outcome |= int(favours(forest, region.point)) << lane
                ties += 1
            grid.outcomes[np.uint64(row)] = outcome
    if forest.varied != NONE:
        _compare_variants(layout, grid.outcomes, stride)
    return ties


@kernel
def _locate(region: Region, layout: Layout, row: int, lane: int) -> None:
    for variable in range(len(region.point)):
        region.point[variable] = region.heaviest[variable]
    for index in range(layout.shape[0]):
        dimension = layout.dimensions[index]
        member = (row if dimension.axis else lane) // dimension.stride % dimension.size
        region.point[dimension.variable] = layout.members[index, member]


@kernel
def _compare_variants(layout: Layout, outcomes: Array, stride: int) -> None:
    """Mark the points whose class changes along the last axis, which is the varied variable's."""
    for column in range(stride):
        differing = 0
        for row in range(column, layout.shape[3], stride):
            differing |= outcomes[row] ^ outcomes[column]
        for row in range(column, layout.shape[3], stride):
            outcomes[row] = differing


@kernel
def grid_mass(
    first_slot: Array, measure: Measure, channel: int, left_at: Array, layout: Layout, grid: Grid
) -> float:
    """In channel 0, the share of the box. In the others, a weight over the grid's variables."""
    modulus = measure.moduli[channel]
    for index in range(layout.shape[0]):
        dimension, masses = layout.dimensions[index], grid.by_class[index]
        start, total = first_slot[dimension.variable], 0.0
        row = measure.tables[channel, measure.first_entry[dimension.variable] :]
        for member in range(dimension.size):
            masses[member] = 0.0
        for slot in range(start, first_slot[dimension.variable + 1]):
            if left_at[slot] == INSIDE:
                masses[layout.class_of[slot]] += row[slot - start]
                total += row[slot - start]
        for member in range(dimension.size):
            masses[member] = reduced(masses[member], modulus) if channel else masses[member] / total
    _weigh_bytes(layout, grid, modulus)

    rows, outcome, mass = layout.shape[3], 0, 0.0
    for position in range(rows):
        if grid.outcomes[position] != outcome:
            outcome, mass = grid.outcomes[position], 0.0
            for byte in range(8):
                mass += grid.by_byte[np.uint64(256 * byte + (outcome >> 8 * byte & 255))]
            if channel:
                mass = reduced(mass, modulus)
        grid.by_row[position] = mass
    for axis in range(layout.shape[1] - 1, 0, -1):
        index = layout.on_axis[axis]
        rows = layout.dimensions[index].stride
        _sum_out(grid.by_row, rows, grid.by_class[index, : layout.dimensions[index].size], modulus)
    return float(grid.by_row[0])


@kernel
def _weigh_bytes(layout: Layout, grid: Grid, modulus: float) -> None:
    lanes = grid.by_lane
    lanes[0] = 1.0
    for index in range(layout.shape[0]):
        dimension = layout.dimensions[index]
        if dimension.axis == 0:
            for member in range(dimension.size - 1, -1, -1):
                for lane in range(dimension.stride):
                    mass = reduced(lanes[lane] * grid.by_class[index, member], modulus)
                    lanes[member * dimension.stride + lane] = mass
    for lane in range(layout.shape[2]):
        start, bit = 256 * (lane // 8), 1 << lane % 8
        without, within = grid.by_byte[start:], grid.by_byte[start + bit :]
        mass = lanes[lane]
        for lower in range(bit):
            within[lower] = without[lower] + mass


@kernel
def _sum_out(rows: Array, stride: int, masses: Array, modulus: float) -> None:
    for row in range(stride):
        rows[row] *= masses[0]
    for member in range(1, len(masses)):
        block, mass = rows[member * stride :], masses[member]
        for row in range(stride):
            rows[row] += block[row] * mass
    if modulus:
        for row in range(stride):
            rows[row] = reduced(rows[row], modulus)
