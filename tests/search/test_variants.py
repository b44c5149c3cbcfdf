import itertools
from fractions import Fraction

import numpy as np
import pytest

from fairverify._engines.query import Disagrees, Query
from fairverify._engines.search import bound_disagreement
from fairverify._ir.walk import favoured_rows
from fairverify._options import Budget
from tests.search.random_problems import ends, every_point, mass_of, random_model, random_product


@pytest.mark.parametrize("seed", range(24))
def test_disagreement_equals_enumeration(seed):
    rng = np.random.default_rng(seed)
    sizes = [[3, 4, 6, 9, 8], [12, 14, 5, 4], [2, 2, 80]][seed % 3]
    model = random_model(rng, sizes, trees=int(rng.choice([2, 10, 40])))
    distribution = random_product(rng, sizes, huge=seed % 2)
    pairs = list(itertools.product(range(sizes[0]), range(sizes[1])))
    chosen = rng.permutation(len(pairs))[: rng.choice([1, 2, 3, 150])]
    points = every_point(sizes)
    favoured = favoured_rows(model, points).reshape(len(pairs), -1)[chosen]
    differs = np.tile(favoured.any(axis=0) & ~favoured.all(axis=0), len(pairs))
    share = mass_of(distribution, points, differs)

    variants = [{0: 1 << pairs[at][0], 1: 1 << pairs[at][1]} for at in chosen]
    for tolerance in (Fraction(1, 5), Fraction(1, 100), Fraction(0)):
        options = Budget(time_limit=120, tolerance=tolerance, jobs=1)
        (bound,) = bound_disagreement(
            Query(Disagrees(model, variants), [distribution], options)
        ).bounds
        lower, upper = ends(bound)
        assert lower <= share <= upper <= lower + tolerance
