"""Where to cut a box. Any choice is sound; a good one decides the most mass for the least work."""

from typing import NamedTuple

import numpy as np

from fairverify._engines.search.box import Region
from fairverify._engines.search.forest import NONE, Forest
from fairverify._engines.search.jit import Array, kernel
from fairverify._engines.search.residual import Scratch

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
    knobs: Array


KNOBS = np.array([0.3, 0.5, 1.0, 0, 20000, 200, 0, 0, 0, 0, 0, 0.0])


def new_census(forest: Forest) -> Census:
    tests, variables = int(forest.nodes["test"].max(initial=0)) + 1, len(forest.categorical)
    return Census(
        np.zeros(tests, _TEST),
        np.zeros(variables, _VARIABLE),
        np.zeros(tests + 1, np.uint32),
        np.zeros(variables, np.uint32),
        np.zeros(2, np.int64),
        KNOBS,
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
        reach = 1.0 if node.is_root else scratch.reach[np.uint64(leaves + position)]
        scale = 1 / (node.left_weight + node.right_weight)
        p, q = node.left_weight * scale, node.right_weight * scale
        scratch.reach[node.left], scratch.reach[node.right] = reach * p, reach * q
        gap = scratch.summary[node.left].mean - scratch.summary[node.right].mean
        entry = census.tests[node.test]
        census.listed_tests[np.uint64(tests)] = node.test
        tests += entry.gain == 0
        entry.gain += reach * np.sqrt(p * q) * abs(gap) + 1e-9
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
    knobs = census.knobs
    for variable in census.listed_variables[: census.counts[1]]:
        own = census.variables[variable]
        if variable == varied:
            continue
        merit, candidate = own.best_gain + knobs[0] * own.gain, own.best
        classes = min(own.tests + 1, region.cells[variable])
        heaviest = region.heaviest[variable]
        share = weights[heaviest] / region.total[variable]
        if share > knobs[1]:
            candidate = ~heaviest
            merit *= 1 + knobs[2] * share * share * np.log(classes)
        merit *= classes ** knobs[3]
        if merit > most:
            chosen, cut, most = variable, candidate, merit
    return chosen, cut
