"""Larger ensembles in which sex barely matters, so that very few inputs flip, or none."""

import itertools

import numpy as np
import pandas as pd
import pytest

from fairverify import individual
from tests.individual.small import booster

NAMES = ["a", "b", "c", "d", "e"]
GRID = pd.DataFrame(itertools.product(range(4), repeat=len(NAMES)), columns=NAMES)


def random_tree(rng, depth, nudge):
    if depth:
        sides = [random_tree(rng, depth - 1, nudge) for _ in range(2)]
        return str(rng.choice(NAMES)), rng.integers(3) + 0.5, *sides
    leaf = rng.normal()
    return ("sex", 0.5, leaf, leaf + rng.normal() * nudge) if rng.random() < 0.2 else leaf


def check(seed):
    rng = np.random.default_rng(seed)
    nudge = 10.0 ** rng.uniform(-4, -2)
    trees = [random_tree(rng, int(rng.integers(2, 6)), nudge) for _ in range(rng.integers(5, 25))]
    model = booster(trees, [*NAMES, "sex"])
    women, men = (model.predict(GRID.assign(sex=sex)) for sex in (0, 1))
    table = GRID.head(2).assign(sex=[0, 1])
    options = {"sensitive": "sex", "no_row_search": True, "tolerance": 1, "time_limit": 600}
    if seed % 2:
        # A sum brings in z3's arithmetic, which has a pseudo-Boolean solver of its own.
        options["assume"] = "a + b <= 6"
    verdict = individual(model, table, **options).verdict
    assert verdict == ("violated" if (women != men).any() else "holds")
    return verdict


@pytest.mark.parametrize("seed", range(8))
def test_the_solver_finds_a_flip_exactly_when_predict_has_one(seed, either_engine):
    check(seed)
