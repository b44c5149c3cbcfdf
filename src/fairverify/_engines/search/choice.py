"""Where to cut a box. Any choice is sound; a good one decides the most mass for the least work."""

from typing import NamedTuple

import numpy as np

from fairverify._engines.search.box import Region
from fairverify._engines.search.forest import NONE, Forest
from fairverify._engines.search.residual import Scratch
from fairverify._jit import Array, kernel

# Tuned on Adult. The share from which one cell is set apart, and how much that is preferred.
_DOMINANT, _ISOLATION = 0.75, 0.8
_GRID_POINTS, _GRID_POINTS_PER_NODE = 60_000, 1500

_TEST = np.dtype([("gain", np.float64), ("variable", np.int64), ("lanes", np.int64)])
_VARIABLE = np.dtype(
    [("gain", np.float64), ("best_gain", np.float64), ("best", np.int64), ("tests", np.int64)]
)


class Census(NamedTuple):
    """The distinct tests and variables of a residual."""

    tests: Array
    variables: Array
    listed_tests: Array
    listed_variables: Array
    # How many of each are listed.
    counts: Array


def new_census(forest: Forest) -> Census:
    tests, variables = int(forest.nodes["test"].max(initial=0)) + 1, len(forest.categorical)
    return Census(
        np.zeros(tests, _TEST),
        np.zeros(variables, _VARIABLE),
        np.zeros(tests + 1, np.uint32),
        np.zeros(variables, np.uint32),
        np.zeros(2, np.int64),
    )


@kernel
def take_census(nodes: Array, leaves: int, scratch: Scratch, upwards: bool, census: Census) -> None:
    """List the tests, each with how far it can pull in the extreme score that keeps the box open.

    That is the greatest score if the cut-off lies upwards of the mean. `summarise` must have run.
    """
    for test in census.listed_tests[: census.counts[0]]:
        census.tests[test].gain = 0.0
    tests = 0
    for position in range(len(nodes) - 1, -1, -1):
        node = nodes[np.uint64(position)]
        sway = max(scratch.sway[np.uint64(leaves + position)], np.float64(node.is_root))
        left, right = scratch.summary[node.left], scratch.summary[node.right]
        lead = left.high - right.high if upwards else right.low - left.low
        # In full-depth trees both sides often reach the same extreme, and only their means differ.
        drop = abs(lead) + abs(left.mean - right.mean) / 2
        p = node.left_weight / (node.left_weight + node.right_weight)
        q, on_left, on_right = 1 - p, np.float64(lead > 0), np.float64(lead <= 0)
        # A node counts by its probability, and for more on the way to the extreme leaf.
        scratch.sway[node.left] = sway * (p + on_left * q / 2)
        scratch.sway[node.right] = sway * (q + on_right * p / 2)
        entry = census.tests[node.test]
        census.listed_tests[np.uint64(tests)] = node.test
        tests += entry.gain == 0
        entry.gain += sway * np.sqrt(on_left * q + on_right * p) * drop + 1e-9
        entry.variable = node.variable
    census.counts[0] = tests
    _total_by_variable(census)


@kernel
def _total_by_variable(census: Census) -> None:
    for variable in census.listed_variables[: census.counts[1]]:
        census.variables[variable].tests = 0
    variables = 0
    for test in census.listed_tests[: census.counts[0]]:
        entry = census.tests[test]
        own = census.variables[entry.variable]
        if own.tests == 0:
            census.listed_variables[variables] = entry.variable
            variables += 1
            own.gain = own.best_gain = 0.0
        own.tests += 1
        own.gain += entry.gain
        if entry.gain > own.best_gain:
            own.best_gain, own.best = entry.gain, test
    census.counts[1] = variables


@kernel
def choose_cut(census: Census, weights: Array, region: Region, varied: int) -> tuple[int, int]:
    """A variable and a cut for `narrow`. The variable is NONE if there is nothing to cut."""
    chosen, cut, most = NONE, 0, -1.0
    for variable in census.listed_variables[: census.counts[1]]:
        own = census.variables[variable]
        merit, candidate = own.gain + own.best_gain, own.best
        share = weights[region.heaviest[variable]] / region.total[variable]
        if share > _DOMINANT:
            # Setting that cell apart settles all of the variable's tests for most of the mass.
            classes = min(own.tests + 1, region.cells[variable])
            merit *= 1 + _ISOLATION * share * share * np.sqrt(classes)
            candidate = ~region.heaviest[variable]
        if merit > most and variable != varied:
            chosen, cut, most = variable, candidate, merit
    return chosen, cut


@kernel
def priority_of(undecided: float, nodes: int) -> float:
    """The mass that a box leaves undecided, for the work that a cut takes."""
    return undecided / (1 + nodes / 200)


@kernel
def suits_grid(census: Census, region: Region, nodes: int) -> bool:
    """Whether deciding every point would cost no more than a few further cuts."""
    points = 1.0
    for variable in census.listed_variables[: census.counts[1]]:
        points *= min(census.variables[variable].tests + 1, region.cells[variable])
    return bool(points <= _GRID_POINTS + _GRID_POINTS_PER_NODE * nodes)
