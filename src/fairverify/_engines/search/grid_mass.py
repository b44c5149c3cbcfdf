"""The mass of the points of a grid at which the event happens, for independent variables."""

from typing import NamedTuple

import numpy as np

from fairverify._engines.search.box import INSIDE, reduced
from fairverify._engines.search.grid_layout import MAX_DIMENSIONS, MAX_ROWS, Layout
from fairverify._engines.search.measure import Measure
from fairverify._engines.search.simd import LANES
from fairverify._jit import Array, kernel


class Scales(NamedTuple):
    # The mass of each class, of each lane, and of each byte of a row's outcomes.
    classes: Array
    lanes: Array
    by_byte: Array
    rows: Array


def new_scales() -> Scales:
    classes = np.zeros((MAX_DIMENSIONS, LANES))
    return Scales(classes, np.zeros(LANES), np.zeros(8 * 256), np.zeros(MAX_ROWS))


@kernel
def grid_mass(
    first_slot: Array,
    measure: Measure,
    channel: int,
    left_at: Array,
    layout: Layout,
    outcomes: Array,
    scales: Scales,
) -> float:
    """In channel 0, the share of the box. In the others, a weight over the grid's variables."""
    modulus = measure.moduli[channel]
    for index in range(layout.shape[0]):
        dimension, masses = layout.dimensions[index], scales.classes[index]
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
    _weigh_bytes(layout, scales, modulus)

    rows, outcome, mass = layout.shape[3], 0, 0.0
    for position in range(rows):
        if outcomes[position] != outcome:
            outcome, mass = outcomes[position], 0.0
            for byte in range(8):
                mass += scales.by_byte[np.uint64(256 * byte + (outcome >> 8 * byte & 255))]
            if channel:
                mass = reduced(mass, modulus)
        scales.rows[position] = mass
    for axis in range(layout.shape[1] - 1, 0, -1):
        index = layout.on_axis[axis]
        rows = layout.dimensions[index].stride
        _sum_out(scales.rows, rows, scales.classes[index, : layout.dimensions[index].size], modulus)
    return float(scales.rows[0])


@kernel
def _weigh_bytes(layout: Layout, scales: Scales, modulus: float) -> None:
    lanes = scales.lanes
    lanes[0] = 1.0
    for index in range(layout.shape[0]):
        dimension = layout.dimensions[index]
        if dimension.axis == 0:
            for member in range(dimension.size - 1, -1, -1):
                for lane in range(dimension.stride):
                    mass = reduced(lanes[lane] * scales.classes[index, member], modulus)
                    lanes[member * dimension.stride + lane] = mass
    for lane in range(layout.shape[2]):
        start, bit = 256 * (lane // 8), 1 << lane % 8
        without, within = scales.by_byte[start:], scales.by_byte[start + bit :]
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
