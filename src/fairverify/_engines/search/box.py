"""The box that a descent is in: narrowing it, weighing it and judging its points."""

from typing import NamedTuple

import numpy as np

from fairverify._engines.search.forest import NONE, SOFT_VOTE, SOFTMAX, Forest, zeros
from fairverify._engines.search.measure import TINY, Measure
from fairverify._jit import Array, kernel

INSIDE = 2**31 - 1


class Region(NamedTuple):
    # Per slot: the depth at which it left the box, or INSIDE.
    left_at: Array = zeros(np.int32, "slots")
    # Per slot: the weight of the variable's earlier cells inside the box.
    before: Array = zeros(np.float64, "slots")
    # Per variable: its weight in the box, how many cells it has there, and the heaviest one's slot.
    total: Array = zeros(np.float64, "variables")
    cells: Array = zeros(np.int64, "variables")
    heaviest: Array = zeros(np.int64, "variables")
    # Per slot: the mass of its variable's descendants, given that cell.
    below: Array = zeros(np.float64, "slots")
    # One slot per variable.
    point: Array = zeros(np.int64, "variables")


@kernel
def reset(first_slot: Array, weights: Array, region: Region) -> None:
    """Make the box hold every cell that has weight."""
    for slot in range(len(weights)):
        region.left_at[slot] = INSIDE if weights[slot] > 0 else NONE
    for variable in range(len(region.total)):
        _recount(first_slot, weights, region, variable)


@kernel
def widen(first_slot: Array, weights: Array, region: Region, variable: int, depth: int) -> None:
    """Take back the variable's cells that left at this depth."""
    for slot in range(first_slot[variable], first_slot[variable + 1]):
        if region.left_at[slot] == depth:
            region.left_at[slot] = INSIDE
    _recount(first_slot, weights, region, variable)


@kernel
def narrow(
    forest: Forest, weights: Array, region: Region, variable: int, cut: int, side: bool, depth: int
) -> None:
    """Keep the cells on one side of a cut: a test, or `~slot` to set one cell apart."""
    for slot in range(forest.first_slot[variable], forest.first_slot[variable + 1]):
        if region.left_at[slot] >= depth:
            left = slot == ~cut if cut < 0 else holds(forest.first_run, forest.runs, cut, slot)
            region.left_at[slot] = INSIDE if left != side else depth
    _recount(forest.first_slot, weights, region, variable)


@kernel
def holds(first_run: Array, runs: Array, cell_set: int, slot: int) -> bool:
    found = False
    for run in range(first_run[cell_set], first_run[cell_set + 1]):
        found |= (runs[run, 0] <= slot) & (slot < runs[run, 1])
    return found


@kernel
def _recount(first_slot: Array, weights: Array, region: Region, variable: int) -> None:
    total, cells, most = 0.0, 0, 0.0
    for slot in range(first_slot[variable], first_slot[variable + 1]):
        region.before[slot] = total
        if region.left_at[slot] == INSIDE:
            total += weights[slot]
            cells += 1
            if weights[slot] > most:
                most = weights[slot]
                region.heaviest[variable] = slot
    region.total[variable], region.cells[variable] = total, cells


@kernel
def reduced(value: float, modulus: float) -> float:
    """The residue of a whole number below 2**53. In channel 0, a mass kept from underflowing."""
    if modulus == 0:
        return max(value, TINY) if value > 0 else 0.0
    rest: float = value - np.floor(value / modulus) * modulus
    return rest + modulus if rest < 0 else rest


@kernel
def box_mass(
    first_slot: Array, measure: Measure, region: Region, channel: int, skipped: Array
) -> float:
    """Sum out each variable, children first. Those not NONE in `skipped` must be independent."""
    table, modulus, below = measure.tables[channel], measure.moduli[channel], region.below
    for slot in range(len(below)):
        below[slot] = region.left_at[slot] == INSIDE
    mass = 1.0
    for position in range(len(measure.order) - 1, -1, -1):
        variable = measure.order[position]
        start, stop = first_slot[variable], first_slot[variable + 1] - 1
        parent = measure.parents[variable]
        if parent == NONE:
            if skipped[variable] == NONE:
                message = _dot(table, measure.first_entry[variable], below, start, stop, modulus)
                mass = reduced(mass * message, modulus)
            continue
        row, message = -1, 0.0
        shift = measure.first_state[variable] - first_slot[parent]
        for slot in range(first_slot[parent], first_slot[parent + 1] - 1):
            if below[slot] != 0:
                if measure.row_starts[slot + shift] != row:
                    row = measure.row_starts[slot + shift]
                    message = _dot(table, row, below, start, stop, modulus)
                below[slot] = reduced(below[slot] * message, modulus)
    return mass


@kernel
def _dot(table: Array, row: int, below: Array, start: int, stop: int, modulus: float) -> float:
    total = 0.0
    for block in range(start, stop, 64):
        for slot in range(block, min(block + 64, stop)):
            total += table[np.uint64(row + slot - start)] * below[np.uint64(slot)]
        total = reduced(total, modulus)
    return total


@kernel
def _added(total: float, term: float, is_single: bool) -> float:
    return float(np.float64(np.float32(total) + np.float32(term))) if is_single else total + term


@kernel
def favours(forest: Forest, point: Array) -> bool:
    """`Model.favours` for one slot per variable."""
    leaves = len(forest.scores)
    first, second = forest.base, 0.0
    for root in forest.roots:
        reference = root
        while reference >= leaves:
            node = forest.nodes[reference - leaves]
            goes_left = holds(forest.first_run, forest.runs, node.test, point[node.variable])
            reference = node.left if goes_left else node.right
        first = _added(first, forest.values[reference, 0], forest.is_single)
        second = _added(second, forest.values[reference, -1], forest.is_single)
    if forest.arithmetic == SOFT_VOTE:
        second_wins = second / len(forest.roots) > first / len(forest.roots)
    elif forest.arithmetic == SOFTMAX:
        second_wins = _added(second, -first, forest.is_single) >= forest.cutoff
    else:
        second_wins = first >= forest.cutoff
    return second_wins == forest.favourable


@kernel
def happens(forest: Forest, point: Array) -> bool:
    """Whether the event that the search measures happens at a point."""
    outcome = favours(forest, point)
    if forest.varied == NONE:
        return outcome
    for slot in range(forest.first_slot[forest.varied], forest.first_slot[forest.varied + 1] - 1):
        point[forest.varied] = slot
        if favours(forest, point) != outcome:
            return True
    return False
