"""What is drawn, how it is classed, and that it does not depend on who draws it."""

import math
import signal
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

from fairverify._engines.probabilities import probabilities
from fairverify._engines.query import Favoured, Probabilities, Query
from fairverify._engines.sampling.drawing import Drawer
from fairverify._engines.sampling.rounds import Aim, sample_bounds
from fairverify._ir.bound import Bound, ratio
from fairverify._ir.distributions import Product
from fairverify._ir.variables import Numeric
from fairverify._models.prediction import rows
from fairverify._models.prediction.swept import SweptTrees
from fairverify._models.readers.load import read_model
from fairverify._models.readers.reading import ReadOptions
from fairverify._options import Budget
from tests.search.random_problems import (
    ends,
    hard_problem,
    random_model,
    random_network,
    random_product,
    true_rates,
)
from tests.search.test_cluster import local_cluster
from tests.support.models import FAMILIES, fitted_pipeline, people

BUDGET = Budget(time_limit=600, precision=Fraction(1, 30), jobs=1)


@pytest.mark.parametrize("make", [random_product, random_network])
@pytest.mark.parametrize("seed", range(4))
def test_the_kernel_draws_what_plain_numpy_does(make, seed):
    sizes = [2, 3, 70, 300, 5]
    distribution = make(np.random.default_rng(seed), sizes, huge=seed % 2)
    drawn = Drawer(distribution, range(5)).sample(5000, np.random.default_rng(1))
    assert np.array_equal(drawn, distribution.sample(5000, np.random.default_rng(1)))


def test_the_ends_of_the_unit_interval_never_give_a_cell_without_weight():
    class Ends:
        def random(self, shape):
            return np.array([[0.0, np.nextafter(0.25, 0), 0.25, np.nextafter(1, 0)]])

    (cells,) = Drawer(Product(((0, 1, 0, 0, 3, 0),)), [0]).sample(4, Ends())
    assert cells.tolist() == [1, 1, 4, 4]


def values_in(variable):
    if isinstance(variable, Numeric):
        return variable.representatives().clip(-1e30, 1e30)
    return np.array([*variable.categories, "new", np.nan], object)


@pytest.mark.parametrize("walked", [False, True])
@pytest.mark.parametrize("family", FAMILIES)
def test_each_drawn_point_gets_the_class_that_predict_gives(family, walked, monkeypatch):
    if walked:
        monkeypatch.setattr(SweptTrees, "of", lambda model: None)
    pipeline = fitted_pipeline(family, missing=True)
    model = read_model(pipeline, ReadOptions()).model
    evenly = [tuple(each.domain >> c & 1 for c in range(each.size)) for each in model.variables]
    drawer = Drawer(Product(tuple(evenly)), range(len(evenly)))
    cells = drawer.sample(4000, np.random.default_rng(0))
    points = {v.name: values_in(v)[own] for v, own in zip(model.variables, cells, strict=True)}
    expected = pipeline.predict(pd.DataFrame(points)[people()[0].columns]).ravel()
    assert isinstance(rows.pack(model), SweptTrees) != walked
    assert 0 < expected.mean() < 1
    assert np.array_equal(Favoured(model).happens(cells), expected)


def test_any_number_of_cores_or_workers_draws_the_same():
    model, distributions = hard_problem()
    question = Favoured(model), distributions * 2
    alone = sample_bounds(Query(*question, BUDGET))
    assert alone.sampled[0] != alone.sampled[1]
    assert sample_bounds(Query(*question, replace(BUDGET, seed=1))) != alone
    assert sample_bounds(Query(*question, replace(BUDGET, jobs=5))) == alone
    with local_cluster(n_workers=2, processes=False) as cluster:
        spread = replace(BUDGET, scheduler=cluster.scheduler_address)
        assert sample_bounds(Query(*question, spread)) == alone


def test_any_distribution_that_can_be_drawn_from_gets_bounds():
    rng, sizes = np.random.default_rng(3), [5, 4, 6, 3]
    model, parts = random_model(rng, sizes), [random_product(rng, sizes) for _ in range(2)]

    class Mixture:
        error = Fraction(1, 2**40)

        def sample(self, n, rng):
            return list(np.where(rng.random(n) < 0.5, *(part.sample(n, rng) for part in parts)))

    found = probabilities(Query(Favoured(model), [Mixture()], BUDGET))
    lower, upper = ends(found.sampled[0])
    assert lower <= sum(true_rates(model, parts)) / 2 <= upper <= lower + BUDGET.precision
    assert ends(found.bounds[0]) == (0, 1)


def test_draws_go_to_the_bounds_that_decide():
    model, distributions = hard_problem()

    def second_is_wide(bounds):
        return [1] if bounds[1].upper - bounds[1].lower > 0.02 else []

    budget = replace(BUDGET, precision=Fraction(1, 2))
    found = sample_bounds(Query(Favoured(model), distributions * 2, budget, second_is_wide))
    idle, deciding = (bound.upper - bound.lower for bound in found.sampled)
    assert deciding <= 0.02 < 0.1 < idle


def test_ctrl_c_keeps_the_draws_so_far():
    def press(bounds):
        if bounds[0].upper - bounds[0].lower < 0.5:
            signal.default_int_handler(signal.SIGINT, None)
        return [0]

    model, distributions = hard_problem()
    found = sample_bounds(Query(Favoured(model), distributions, BUDGET, press))
    assert (found.draws_stop, found.draws) == ("interrupted", 1024)
    assert found.sampled[0].upper - found.sampled[0].lower < 0.5


def test_a_question_that_draws_cannot_answer_ends_without_a_time_limit():
    (model, distributions), endless = hard_problem(), Budget(time_limit=math.inf, jobs=1)
    question = Favoured(model), distributions, endless, lambda bounds: [0]
    assert (
        sample_bounds(Query(*question), aim=Aim(seconds=0.01, gives_up=True)).draws_stop
        == "tolerance"
    )
    assert (
        sample_bounds(
            Query(*question), proved=Probabilities([Bound(ratio(0, 1), ratio(1, 10**12))])
        ).draws
        == 0
    )
