"""Where to cut a box. Any choice is sound; a good one decides the most mass for the least work."""

from typing import NamedTuple

import numpy as np

from fairverify._engines.search.box import Region, favours, reset
from fairverify._engines.search.forest import NONE, Forest, zeros
from fairverify._engines.search.residual import Scratch, restrict, summarise
from fairverify._jit import Array, as_int, entry_point, kernel

# Tuned on Adult. The share from which one cell is set apart, and how much that is preferred.
_DOMINANT, _ISOLATION = 0.75, 0.8
_GRID_POINTS, _GRID_POINTS_PER_NODE = 60_000, 1500

_TEST = np.dtype([("gain", np.float64), ("variable", np.int64), ("lanes", np.int64)])
_VARIABLE = np.dtype(
    [("gain", np.float64), ("best_gain", np.float64), ("best", np.int64), ("tests", np.int64)]
)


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
    """A variable and a cut for `narrow`. The variable is NONE if there is nothing to cut."""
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
