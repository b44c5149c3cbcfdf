"""The pair search on small random problems, against every pair of cells."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from fairverify._clock import Clock
from fairverify._engines import pairs as stated
from fairverify._engines.pairs import driver, layout
from fairverify._ir.model import Sum
from fairverify._ir.variables import cell_flags, cell_set, members
from fairverify._ir.walk import favoured_rows
from tests.search.random_problems import random_model


def random_cells(rng, size):
    flags = rng.random(size) < rng.choice([0.5, 0.9])
    flags[rng.integers(size)] = True
    return cell_set(flags)


def random_rule(rng, sizes, depth):
    if not depth:
        return bool(rng.random() < 0.7)
    variable, side = int(rng.integers(len(sizes))), int(rng.integers(2))
    branches = (random_rule(rng, sizes, int(rng.integers(depth))) for _ in range(2))
    return stated.Test(side, variable, random_cells(rng, sizes[variable]), *branches)


def random_problem(rng):
    sizes = rng.integers(3, 7, 4).tolist()
    model = refusing = random_model(rng, sizes, trees=int(rng.integers(1, 9)), depth=3)
    if isinstance(model.scoring, Sum) and rng.random() < 0.6:
        margin = int(rng.integers(10)) / (10 if model.favourable else -10)
        refusing, model = (
            replace(model, scoring=replace(model.scoring, cutoff=model.scoring.cutoff + shift))
            for shift in (-margin, margin)
        )
    sizes.append(2)
    varying = set(rng.choice(len(sizes), rng.integers(1, 3)).tolist())
    rules = [random_rule(rng, sizes, 3) for _ in range(rng.integers(4))]
    domains = [random_cells(rng, size) for size in sizes]
    return stated.PairProblem((refusing, model), domains, varying, rules)


def allows(rule, pairs):
    if isinstance(rule, bool):
        return np.full(len(pairs), rule)
    is_inside = cell_flags(rule.cells, 8)[pairs[:, rule.side, rule.variable]]
    return np.where(is_inside, allows(rule.yes, pairs), allows(rule.no, pairs))


def witnesses(problem):
    choices = [
        [*itertools.product(cells, cells)] if at in problem.varying else [(c, c) for c in cells]
        for at, cells in enumerate(map(members, problem.domains))
    ]
    pairs = np.array([*itertools.product(*choices)]).transpose(0, 2, 1)
    refused, accepted = (
        favoured_rows(model, [*pairs[:, side].T]) for side, model in enumerate(problem.models)
    )
    allowed = [allows(rule, pairs) for rule in problem.rules]
    return pairs[np.all([~refused, accepted, *allowed], axis=0)].tolist()


@pytest.mark.parametrize("way", ["climbing", "branching", "two cores", "unpaired"])
def test_a_witness_is_found_exactly_when_there_is_one(way, monkeypatch):
    if way != "climbing":
        monkeypatch.setattr(driver, "climb", lambda *_: False)
    if way == "two cores":
        monkeypatch.setattr(driver, "_BRANCHING_WORK", 1)
    if way == "unpaired":
        monkeypatch.setattr(layout, "_MOST_PAIRS", 20)
    rng, flips = np.random.default_rng(len(way)), []
    for seed in range(150):
        problem = random_problem(rng)
        expected, found = witnesses(problem), driver.find_pair(problem, seed, 2, Clock(600))
        assert not expected if found is None else found.tolist() in expected
        flips.append(bool(expected))
    assert 30 < sum(flips) < 120
