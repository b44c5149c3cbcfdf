from fractions import Fraction

import numpy as np
import pytest

from fairverify._engines.search import bound_rates
from fairverify._engines.search_options import SearchOptions
from tests.search.random_problems import (
    ends,
    random_model,
    random_network,
    random_product,
    true_rates,
)

EXACT = SearchOptions(time_limit=120, tolerance=Fraction(0), jobs=1)


def random_problem(seed):
    rng = np.random.default_rng(seed)
    sizes = [[5], [3, 4], [150, 6, 4], [7, 9, 4, 5, 3], [3] * 8, [12, 20, 70]][seed % 6]
    model = random_model(rng, sizes, trees=int(rng.choice([1, 4, 12, 40])))
    makers = (random_product, random_network)
    return model, [make(rng, sizes, huge) for make in makers for huge in (False, True)]


@pytest.mark.parametrize("seed", range(60))
def test_a_closed_search_equals_enumeration(seed):
    model, distributions = random_problem(seed)
    found = bound_rates(model, distributions, EXACT)
    assert found.stop == "closed"
    assert [ends(bound) for bound in found.bounds] == [
        (rate, rate) for rate in true_rates(model, distributions)
    ]
