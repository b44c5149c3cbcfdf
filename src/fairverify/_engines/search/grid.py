"""Decides every point of a grid, at a fraction of a nanosecond each.

A tree is the sum of one term per test: a constant on the box that leads to one of its sides. Each
term is written at the corners of that box only, and running sums along the axes fill in the rest.
"""

from typing import NamedTuple

import numpy as np

from fairverify._engines.search.box import INSIDE, Region, favours, reduced
from fairverify._engines.search.choice import OpenTests
from fairverify._engines.search.forest import NONE, Forest, zeros
from fairverify._engines.search.grid_layout import MAX_DIMENSIONS, MAX_ROWS, Layout, first_bits
from fairverify._engines.search.measure import Measure
from fairverify._engines.search.simd import (
    LANES,
    add_row,
    copy_row,
    fill_lanes,
    lanes_above,
    lowest_bit,
)
from fairverify._jit import Array, kernel

MAX_NODES = 8192
# Spare rows: a term, its negation, and a running sum.
_TERM, _RUNNING = MAX_ROWS, MAX_ROWS + 2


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
