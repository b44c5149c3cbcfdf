from dataclasses import replace

import numpy as np
import pytest

from fairverify._engines.search import partition_space
from fairverify._ir.model import FAVOURABLE, LEAF, OPEN, UNFAVOURABLE
from fairverify._ir.walk import favoured_rows, leaves_reached
from tests.search.random_problems import (
    EXACT,
    asked,
    ends,
    every_point,
    mass_of,
    random_model,
    random_network,
    random_product,
)


@pytest.mark.parametrize("max_parts", [1, 3, 25, 10**6])
@pytest.mark.parametrize("seed", range(12))
def test_parts_are_right_and_the_bounds_are_their_masses(seed, max_parts):
    rng, sizes = np.random.default_rng(seed), [6, 4, 7, 3]
    model = random_model(rng, sizes)
    make = random_network if seed % 3 == 0 else random_product
    distributions = [random_product(rng, sizes), make(rng, sizes, huge=True)]
    found = partition_space(asked(model, distributions, EXACT), max_parts=max_parts)
    partition = found.partition

    points, tree = every_point(sizes), partition.tree
    outcome = tree.value[leaves_reached(replace(model, splits=partition.splits), tree, points), 0]
    favoured = favoured_rows(model, points)
    assert favoured[outcome == FAVOURABLE].all()
    assert not favoured[outcome == UNFAVOURABLE].any()
    assert (tree.split == LEAF).sum() <= max_parts
    for distribution, bound in zip(distributions, found.bounds, strict=True):
        lower = mass_of(distribution, points, outcome == FAVOURABLE)
        assert ends(bound) == (lower, lower + mass_of(distribution, points, outcome == OPEN))
    closed = all(bound.is_exact for bound in found.bounds)
    assert found.stop == ("closed" if closed else "size-limit")
    assert closed or max_parts < 10**6
