"""Where to cut a box. Any choice is sound; a good one decides the most mass for the least work."""

from typing import NamedTuple

import numpy as np

from fairverify._engines.search.box import Region
from fairverify._engines.search.forest import NONE, Forest
from fairverify._engines.search.jit import Array, kernel
from fairverify._engines.search.residual import Scratch

# Tuned on Adult. The share from which one cell is set apart, and how much that is preferred.
_DOMINANT, _ISOLATION = 2 / 3, 0.8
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
def take_census(nodes: Array, leaves: int, scratch: Scratch, census: Census) -> None:
    """List the tests, each with how far it moves the score. `summarise` must have run."""
    for test in census.listed_tests[: census.counts[0]]:
        census.tests[test].gain = 0.0
    for variable in census.listed_variables[: census.counts[1]]:
        census.variables[variable].tests = 0

    tests = 0
    for position in range(len(nodes) - 1, -1, -1):
        node = nodes[np.uint64(position)]
        reach = max(scratch.reach[np.uint64(leaves + position)], np.float64(node.is_root))
        scale = 1 / (node.left_weight + node.right_weight)
        p, q = node.left_weight * scale, node.right_weight * scale
        scratch.reach[node.left], scratch.reach[node.right] = reach * p, reach * q
        gap = scratch.summary[node.left].mean - scratch.summary[node.right].mean
        entry = census.tests[node.test]
        census.listed_tests[np.uint64(tests)] = node.test
        tests += entry.gain == 0
        # The fourth root favours lopsided tests, whose rare sides widen the tail bounds most.
        entry.gain += reach * np.sqrt(np.sqrt(np.float32(p * q))) * abs(gap) + 1e-9
        entry.variable = node.variable

    variables = 0
    for test in census.listed_tests[:tests]:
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
    census.counts[0], census.counts[1] = tests, variables


@kernel
def choose_cut(census: Census, weights: Array, region: Region, varied: int) -> tuple[int, int]:
    """A variable and a cut for `narrow`. The variable is NONE if there is nothing to cut."""
    chosen, cut, most = NONE, 0, -1.0
    for variable in census.listed_variables[: census.counts[1]]:
        own = census.variables[variable]
        merit, candidate = own.gain, own.best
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
