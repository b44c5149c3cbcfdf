from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

from fairverify._engines.search import bound_rates, descent, driver
from fairverify._ir.distributions import Product
from fairverify._ir.model import LEAF, Model, Split, Sum, Tree
from fairverify._ir.variables import Numeric
from fairverify._options import Budget
from tests.search.random_problems import (
    EXACT,
    asked,
    ends,
    hard_problem,
    larger_problem,
    random_model,
    random_network,
    random_product,
    true_rates,
)


def random_problem(seed):
    rng = np.random.default_rng(seed)
    sizes = [[5], [3, 4], [150, 6, 4], [7, 9, 4, 5, 3], [3] * 8, [12, 20, 70]][seed % 6]
    model = random_model(rng, sizes, trees=int(rng.choice([1, 4, 12, 40])))
    makers = (random_product, random_network)
    return model, [make(rng, sizes, huge) for make in makers for huge in (False, True)]


@pytest.mark.parametrize("seed", range(60))
def test_a_closed_search_equals_enumeration(seed):
    model, distributions = random_problem(seed)
    found = bound_rates(asked(model, distributions, EXACT))
    assert found.stop == "closed"
    assert [ends(bound) for bound in found.bounds] == [
        (rate, rate) for rate in true_rates(model, distributions)
    ]


@pytest.fixture
def tiny_tasks(monkeypatch):
    """Makes the search stop, hand work over and ask about the verdict as often as it can."""
    monkeypatch.setattr(driver, "_SMALLEST_TASK", 1)
    monkeypatch.setattr(driver, "_PATIENCE", 0)


@pytest.mark.usefixtures("tiny_tasks")
@pytest.mark.parametrize("seed", [0, 1, 2, 3, 5])
def test_bounds_always_hold_the_rate_and_only_narrow(seed):
    model, distributions, rates = larger_problem(seed)
    seen = []

    def watch(bounds):
        seen.append([ends(bound) for bound in bounds])
        return [0]

    found = bound_rates(asked(model, distributions, EXACT, watch))
    assert [ends(bound) for bound in found.bounds] == [(rate, rate) for rate in rates]
    assert len(seen) > 3
    for rate, history in zip(rates, zip(*seen, strict=True), strict=True):
        lowers, uppers = zip(*history, strict=True)
        chain = [*lowers, rate, *reversed(uppers)]
        assert chain == sorted(chain)


@pytest.mark.parametrize("tolerance", [Fraction(1, 2), Fraction(1, 20), Fraction(1, 500)])
@pytest.mark.parametrize("seed", range(0, 60, 5))
def test_a_tolerance_is_met_soundly(seed, tolerance):
    model, distributions = random_problem(seed)
    found = bound_rates(asked(model, distributions, replace(EXACT, tolerance=tolerance)))
    assert found.stop == "tolerance"
    for rate, bound in zip(true_rates(model, distributions), found.bounds, strict=True):
        lower, upper = ends(bound)
        assert lower <= rate <= upper <= lower + tolerance


@pytest.mark.parametrize("seed", range(3))
def test_a_full_stack_changes_nothing(seed, monkeypatch):
    monkeypatch.setattr(descent, "STACK_NODES", 0)
    model, distributions, rates = larger_problem(seed)
    found = bound_rates(asked(model, distributions, EXACT))
    assert [ends(bound) for bound in found.bounds] == [(rate, rate) for rate in rates]


@pytest.mark.usefixtures("tiny_tasks")
def test_the_number_of_threads_changes_nothing():
    model, distributions, _ = larger_problem(0)
    options = replace(EXACT, tolerance=Fraction(1, 5))
    one, several = (
        bound_rates(asked(model, distributions, replace(options, jobs=jobs))) for jobs in (1, 5)
    )
    assert one == several


@pytest.mark.usefixtures("tiny_tasks")
def test_without_a_tolerance_only_a_decided_verdict_stops_it_early():
    model, distributions, _ = larger_problem(1)
    options = Budget(time_limit=120, risk=0)
    decided = bound_rates(asked(model, distributions, options, lambda bounds: []))
    assert decided.stop == "decided"
    assert all(upper - lower <= Fraction(1, 1000) for lower, upper in map(ends, decided.bounds))
    assert bound_rates(asked(model, distributions, options, lambda bounds: [1])).stop == "closed"


def test_a_search_that_gets_nowhere_gives_way_to_draws(monkeypatch):
    monkeypatch.setattr(driver, "_PATIENCE", 10**7)
    assert (
        bound_rates(asked(*hard_problem(), Budget(time_limit=120), lambda bounds: [0])).stop
        == "stalled"
    )


def test_a_small_problem_closes_although_its_verdict_is_known():
    model, distributions, _ = larger_problem(1)
    assert (
        bound_rates(asked(model, distributions, Budget(time_limit=120), lambda bounds: [])).stop
        == "closed"
    )


def stumps(values, scoring):
    """Stump `i` gives `values[i]` in the first cell of variable `i`, and 0 elsewhere."""
    shape = np.array([1, LEAF, LEAF]), np.array([2, LEAF, LEAF])
    trees = tuple(
        Tree(*shape, np.array([at, LEAF, LEAF]), np.array([[0.0], [value], [0.0]]))
        for at, value in enumerate(values)
    )
    variables = tuple(Numeric(f"x{at}", (0.0,)) for at in range(len(values)))
    splits = tuple(Split(at, 1) for at in range(len(values)))
    return Model("ensemble", "stumps", (0, 1), variables, splits, trees, scoring)


def test_the_librarys_rounding_decides_a_near_tie():
    # In float32, 1 + 2**-24 + 2**-24 stays 1, so nothing reaches the cut-off. Real sums would.
    values, cutoff, coins = [1.0, 2.0**-24, 2.0**-24], 1 + 2.0**-23, [Product(((1, 1, 0),) * 3)]
    for precision, rate in (("float32", 0), ("float64", Fraction(1, 8))):
        found = bound_rates(asked(stumps(values, Sum(0.0, cutoff, precision)), coins, EXACT))
        assert ends(found.bounds[0]) == (rate, rate)


def test_a_mass_too_small_for_any_float_is_still_counted():
    rare = Product(((1, 10**200 - 1, 0),) * 20)
    found = bound_rates(asked(stumps([1.0] * 20, Sum(0.0, 20.0)), [rare], EXACT))
    assert ends(found.bounds[0]) == (Fraction(1, 10**4000),) * 2


def test_a_model_without_splits_has_one_class():
    leaf = Tree(np.array([LEAF]), np.array([LEAF]), np.array([LEAF]), np.array([[0.1]]))
    model = replace(stumps([1.0], Sum(0.0, 0.2)), splits=(), trees=(leaf, leaf))
    found = bound_rates(asked(model, [Product(((1, 2, 0),))], EXACT))
    assert ends(found.bounds[0]) == (1, 1)


def test_a_distribution_of_the_wrong_shape_never_reaches_a_kernel():
    with pytest.raises(ValueError, match="does not fit"):
        bound_rates(asked(stumps([1.0], Sum(0.0, 0.5)), [Product(((1, 1),))], EXACT))
