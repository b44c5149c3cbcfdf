"""The box that a descent is in: narrowing it, weighing it, bounding its scores and cutting it.

Its *residual* is the tests that it leaves undecided. The loops over that take most of the search's
time. They avoid branches, which the processor would often mispredict, and index with unsigned
numbers, which spares numba's test for negative ones.
"""

from typing import NamedTuple

import numpy as np

from fairverify._engines.search.forest import NONE, SOFT_VOTE, SOFTMAX, TINY, Forest, Measure, zeros
from fairverify._engines.search.simd import select
from fairverify._jit import Array, as_int, entry_point, kernel

INSIDE = 2**31 - 1
# In units of score, more than floats can lose from any sum of means or deviations of 30-bit scores.
_BLUR = 4.0
_ROUNDS = 2
_SUMMARY = np.dtype([(name, np.float64) for name in ("mean", "variance", "low", "high")])
# Tuned on Adult. The share from which one cell is set apart, and how much that is preferred.
_DOMINANT, _ISOLATION = 0.75, 0.8
_GRID_POINTS, _GRID_POINTS_PER_NODE = 60_000, 1500

_TEST = np.dtype([("gain", np.float64), ("variable", np.int64), ("lanes", np.int64)])
_VARIABLE = np.dtype(
    [("gain", np.float64), ("best_gain", np.float64), ("best", np.int64), ("tests", np.int64)]
)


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


class Scratch(NamedTuple):
    reached: Array = zeros(np.bool_, "references")
    renamed: Array = zeros(np.uint32, "references")
    summary: Array = zeros(_SUMMARY, "references")
    influence: Array = zeros(np.float64, "references")
    # Positions of the nodes to weigh again, and references to the roots.
    stale: Array = zeros(np.uint32, "nodes")
    roots: Array = zeros(np.uint32, "trees")
    # Per root, for `share_short_of`.
    spreads: Array = zeros(np.float64, "trees", 3)


@kernel
def restrict(
    forest: Forest, before: Array, scratch: Scratch, source: Array, changed: int, target: Array
) -> tuple[int, float]:
    """Copy the nodes that the box still reaches on both sides, from those of a box around it.

    The boxes differ in the variable `changed`, or in any if that is NONE. Returns how many nodes
    are left, and the summed score of the trees that have just come down to one leaf.
    """
    stale = 0
    for position in range(np.uint64(len(source))):
        node, copy = source[position], target[position]
        copy.left_weight, copy.right_weight = node.left_weight, node.right_weight
        scratch.stale[np.uint64(stale)] = position
        stale += (node.variable == changed) | (changed == NONE)
    for position in scratch.stale[:stale]:
        node, copy = source[position], target[position]
        copy.left_weight = _weight(forest.first_run, forest.runs, before, node.left_set)
        copy.right_weight = _weight(forest.first_run, forest.runs, before, node.right_set)

    leaves, reached = len(forest.scores), scratch.reached
    for back in range(len(source) - 1, -1, -1):
        node, copy = source[np.uint64(back)], target[np.uint64(back)]
        live = reached[np.uint64(leaves + back)] | node.is_root
        reached[node.left] = live & (copy.left_weight > 0)
        reached[node.right] = live & (copy.right_weight > 0)
    return _compact(forest.scores, reached, scratch.renamed, source, target)


@kernel
def _weight(first_run: Array, runs: Array, before: Array, cell_set: int) -> float:
    weight = 0.0
    for run in range(first_run[cell_set], first_run[np.uint64(cell_set + 1)]):
        weight += before[runs[run, 1]] - before[runs[run, 0]]
    return weight


@kernel
def _compact(
    scores: Array, reached: Array, renamed: Array, source: Array, target: Array
) -> tuple[int, float]:
    """A node that is reached on one side only takes the name of the child on that side."""
    leaves, count, settled = len(scores), 0, 0
    for position in range(len(source)):
        node, weighed = source[np.uint64(position)], target[np.uint64(position)]
        left, right = renamed[node.left], renamed[node.right]
        goes_left, goes_right, is_root = reached[node.left], reached[node.right], node.is_root
        copy = target[np.uint64(count)]
        copy.left_weight, copy.right_weight = weighed.left_weight, weighed.right_weight
        copy.left_set, copy.right_set, copy.test = node.left_set, node.right_set, node.test
        copy.left, copy.right, copy.variable, copy.is_root = left, right, node.variable, False
        kept = goes_left & goes_right
        name = select(kept, leaves + count, select(goes_left, left, right))
        renamed[np.uint64(leaves + position)] = name
        count += kept
        is_leaf = name < leaves
        settled += int(scores[np.uint64(select(is_leaf, name, 0))]) & -int(is_root & is_leaf)
        # What is left of a tree ends with its root.
        target[np.uint64(count - (count > 0))].is_root |= is_root & ~is_leaf
    return count, float(settled)


@kernel
def summarise(nodes: Array, leaves: int, scratch: Scratch) -> tuple[Array, float, float, float]:
    """The trees' roots, and their least, greatest and mean total."""
    summary, trees = scratch.summary, 0
    for position in range(len(nodes)):
        node, subtree = nodes[np.uint64(position)], summary[np.uint64(leaves + position)]
        left, right = summary[node.left], summary[node.right]
        scale = 1 / (node.left_weight + node.right_weight)
        p, q, gap = node.left_weight * scale, node.right_weight * scale, left.mean - right.mean
        subtree.mean = p * left.mean + q * right.mean
        subtree.variance = p * left.variance + q * right.variance + p * q * gap * gap
        subtree.low, subtree.high = min(left.low, right.low), max(left.high, right.high)
        scratch.roots[np.uint64(trees)] = leaves + position
        trees += node.is_root
    low = high = mean = 0.0
    for root in scratch.roots[:trees]:
        subtree = summary[root]
        low, high, mean = low + subtree.low, high + subtree.high, mean + subtree.mean
    return scratch.roots[:trees], low, high, mean


@kernel
def share_short_of(
    gap: float, upwards: bool, roots: Array, summary: Array, spreads: Array
) -> float:
    """At least this share of the box has a total less than `gap` that way from the mean.

    The mean of the top share r of a sum is at most the sum of the same for its terms, however they
    depend on each other. With r = 1 / (1 + k**2), a tree's top share exceeds its mean by at most

    - `up`, the distance from its mean to its highest leaf;
    - `k * deviation`, by Cantelli's inequality;
    - `k**2 * down`, by Markov's, where `down` is the distance to its lowest leaf.

    If the least of these, added over the trees, stays short of the cut-off, at most r of the box
    reaches it.
    """
    gap -= _BLUR
    if gap <= 0:
        return 0.0
    linear = square = _BLUR
    for tree in range(len(roots)):
        whole = summary[roots[tree]]
        above, below = whole.high - whole.mean, whole.mean - whole.low
        deviation = np.sqrt(whole.variance)
        up, down = (above, below) if upwards else (below, above)
        spreads[tree, 0], spreads[tree, 1], spreads[tree, 2] = up, deviation, down
        linear, square = linear + deviation, square + down
    k = max(gap / linear, np.sqrt(gap / square))
    # Each round takes every tree's best bound at the present k, and solves for a larger one.
    for _ in range(_ROUNDS):
        room, linear, square = gap, _BLUR, _BLUR
        for tree in range(len(roots)):
            up, deviation, down = spreads[tree, 0], spreads[tree, 1], spreads[tree, 2]
            by_range = up < k * min(deviation, k * down)
            by_markov = (k * down < deviation) & (not by_range)
            room -= up * by_range
            linear += deviation * (1 - by_range - by_markov)
            square += down * by_markov
        if room > 0:
            k = 2 * room / (linear + np.sqrt(linear * linear + 4 * square * room))
    return float(k * k / (1 + k * k))


class OpenTests(NamedTuple):
    """The distinct tests and variables of a residual."""

    tests: Array = zeros(_TEST, "tests")
    variables: Array = zeros(_VARIABLE, "variables")
    listed_tests: Array = zeros(np.uint32, "tests")
    listed_variables: Array = zeros(np.uint32, "variables")
    # How many of each are listed.
    counts: Array = zeros(np.int64, 2)


@kernel
def list_open_tests(
    nodes: Array, leaves: int, scratch: Scratch, upwards: bool, open_tests: OpenTests
) -> None:
    """List the tests, each with how far it can pull in the extreme score that keeps the box open.

    That is the greatest score if the cut-off lies upwards of the mean. `summarise` must have run.
    """
    for test in open_tests.listed_tests[: open_tests.counts[0]]:
        open_tests.tests[test].gain = 0.0
    tests = 0
    for position in range(len(nodes) - 1, -1, -1):
        node = nodes[np.uint64(position)]
        influence = max(scratch.influence[np.uint64(leaves + position)], np.float64(node.is_root))
        left, right = scratch.summary[node.left], scratch.summary[node.right]
        lead = left.high - right.high if upwards else right.low - left.low
        # In full-depth trees both sides often reach the same extreme, and only their means differ.
        drop = abs(lead) + abs(left.mean - right.mean) / 2
        p = node.left_weight / (node.left_weight + node.right_weight)
        q, on_left, on_right = 1 - p, np.float64(lead > 0), np.float64(lead <= 0)
        # A node counts by its probability, and for more on the way to the extreme leaf.
        scratch.influence[node.left] = influence * (p + on_left * q / 2)
        scratch.influence[node.right] = influence * (q + on_right * p / 2)
        entry = open_tests.tests[node.test]
        open_tests.listed_tests[np.uint64(tests)] = node.test
        tests += entry.gain == 0
        entry.gain += influence * np.sqrt(on_left * q + on_right * p) * drop + 1e-9
        entry.variable = node.variable
    open_tests.counts[0] = tests
    _total_by_variable(open_tests)


@kernel
def _total_by_variable(open_tests: OpenTests) -> None:
    for variable in open_tests.listed_variables[: open_tests.counts[1]]:
        open_tests.variables[variable].tests = 0
    variables = 0
    for test in open_tests.listed_tests[: open_tests.counts[0]]:
        entry = open_tests.tests[test]
        totals = open_tests.variables[entry.variable]
        if totals.tests == 0:
            open_tests.listed_variables[variables] = entry.variable
            variables += 1
            totals.gain = totals.best_gain = 0.0
        totals.tests += 1
        totals.gain += entry.gain
        if entry.gain > totals.best_gain:
            totals.best_gain, totals.best = entry.gain, test
    open_tests.counts[1] = variables


@kernel
def choose_cut(
    open_tests: OpenTests, weights: Array, region: Region, varied: int
) -> tuple[int, int]:
    """Chooses a variable, or NONE, and a cut for `narrow`. Any choice is sound, if slower."""
    chosen, cut, most = NONE, 0, -1.0
    for variable in open_tests.listed_variables[: open_tests.counts[1]]:
        totals = open_tests.variables[variable]
        merit, candidate = totals.gain + totals.best_gain, totals.best
        share = weights[region.heaviest[variable]] / region.total[variable]
        if share > _DOMINANT:
            # Setting that cell apart settles all of the variable's tests for most of the mass.
            classes = min(totals.tests + 1, region.cells[variable])
            merit *= 1 + _ISOLATION * share * share * np.sqrt(classes)
            candidate = ~region.heaviest[variable]
        if merit > most and variable != varied:
            chosen, cut, most = variable, candidate, merit
    return chosen, cut


@kernel
def suits_grid(open_tests: OpenTests, region: Region, nodes: int) -> bool:
    """Whether deciding every point would cost no more than a few further cuts."""
    points = 1.0
    for variable in open_tests.listed_variables[: open_tests.counts[1]]:
        points *= min(open_tests.variables[variable].tests + 1, region.cells[variable])
    return bool(points <= _GRID_POINTS + _GRID_POINTS_PER_NODE * nodes)


@entry_point
def appraise(
    forest: Forest,
    weights: Array,
    region: Region,
    scratch: Scratch,
    open_tests: OpenTests,
    nodes: Array,
) -> tuple[int, int]:
    """Gives a variable and its cut, or NONE and whether the box is favourable: 1, 0 or NONE.

    The box holds the slots that have weight.
    """
    reset(forest.first_slot, weights, region)
    count, settled = restrict(forest, region.before, scratch, forest.nodes, as_int(NONE), nodes)
    _, low, high, mean = summarise(nodes[:count], len(forest.scores), scratch)
    settled += forest.constant
    if low + settled >= forest.accept or high + settled <= forest.reject:
        return NONE, int(low + settled >= forest.accept)
    if count == 0:
        return NONE, NONE if forest.has_slack else int(favours(forest, region.heaviest))
    list_open_tests(
        nodes[:count], len(forest.scores), scratch, mean + settled < forest.accept, open_tests
    )
    return choose_cut(open_tests, weights, region, forest.varied)
