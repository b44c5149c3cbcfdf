"""The share of runs with any wrong bound, against the risk that was asked for."""

import itertools
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from scipy.stats import binom

import fairverify
from fairverify._engines.query import Favoured, Query
from fairverify._engines.sampling.rounds import chance_bound, sample_bounds
from fairverify._ir.distributions import Product
from fairverify._ir.walk import favoured_rows
from fairverify._options import Budget
from tests.search.random_problems import (
    ends,
    every_point,
    random_model,
    random_network,
    random_product,
    true_rates,
)
from tests.support.models import FAMILIES, people

LAX = Fraction(1, 10)


@pytest.mark.parametrize(("hits", "draws"), [(3, 7), (40, 1000), (10**5, 3 * 10**5), (7, 10**9)])
@pytest.mark.parametrize("risk", [LAX, Fraction(1, 10**12), Fraction(1, 10**200)])
def test_the_ends_are_where_the_binomial_chance_falls_to_the_risk(hits, draws, risk):
    lower, upper = map(float, ends(chance_bound(hits, draws - hits, draws, risk, 0)))

    def is_ruled_out(rate):
        return binom.logpmf(hits, draws, rate) <= np.log(float(risk) / (draws + 1))

    assert is_ruled_out(lower)
    assert is_ruled_out(upper)
    assert not is_ruled_out(lower + 2e-9 + (upper - lower) / 1000)
    assert not is_ruled_out(upper - 2e-9 - (upper - lower) / 1000)


def test_no_hits_and_no_misses():
    # (n + 1) (1 - p)^n = risk.
    upper = 1 - (0.1 / 101) ** (1 / 100)
    assert ends(chance_bound(0, 100, 100, LAX, 0)) == (0, pytest.approx(upper, abs=2e-9))
    assert ends(chance_bound(100, 0, 100, LAX, 0)) == (pytest.approx(1 - upper, abs=2e-9), 1)


@pytest.mark.parametrize("rate", [Fraction(1, 50), Fraction(1, 2), Fraction(9, 10)])
def test_the_risk_covers_a_look_after_every_draw(rate):
    """Summed exactly over all sequences of 100 draws, dropping each at its first wrong bound."""
    chances = np.ones(1)
    for draws in range(1, 101):
        chances = np.convolve(chances, [1 - float(rate), float(rate)])
        for hits in np.flatnonzero(chances).tolist():
            lower, upper = ends(chance_bound(hits, draws - hits, draws, LAX, 0))
            chances[hits] *= lower <= rate <= upper
    assert 0.005 < 1 - chances.sum() <= LAX


def pointed_at(model, sizes, outcome):
    """A product that gives this outcome to nearly everyone."""
    points = every_point(sizes)
    at = np.flatnonzero(favoured_rows(model, points) == outcome)[0]
    cells = zip(sizes, points, strict=True)
    return Product(tuple(tuple(1 + 3000 * int(c == own[at]) for c in range(n)) for n, own in cells))


@pytest.mark.parametrize("problem", [0, 3, 4])
def test_few_runs_have_any_wrong_bound(problem):
    """The leaves tie often, weights pass 64 bits, and the last cell is a missing value."""
    rng, sizes = np.random.default_rng(problem), [5, 4, 6, 3]
    model = random_model(rng, sizes)
    distributions = [random_product(rng, sizes, huge=True), random_network(rng, sizes)]
    distributions += [pointed_at(model, sizes, outcome) for outcome in (False, True)]
    rates = true_rates(model, distributions)
    assert max(rates[2], 1 - rates[3]) < 0.01
    budget = Budget(time_limit=600, risk=LAX, precision=Fraction(1, 16), jobs=1)
    wrong, results = set(), set()
    for seed in range(200):

        def look(bounds, seed=seed):
            pairs = zip(map(ends, bounds), rates, strict=True)
            wrong.update(seed for (lower, upper), rate in pairs if not lower <= rate <= upper)
            return []

        found = sample_bounds(
            Query(Favoured(model), distributions, replace(budget, seed=seed), look)
        )
        assert all(bound.upper - bound.lower <= budget.precision for bound in found.sampled)
        results.add(tuple(found.sampled))
    assert len(results) > 150
    assert len(wrong) <= 200 * LAX


@pytest.mark.usefixtures("only_draws")
@pytest.mark.parametrize("pooled", [False, True])
def test_a_report_holds_the_rates_that_predict_gives(pooled):
    frame, label = people(missing=True)
    frame = frame.assign(
        hours=frame.hours // 15, gain=np.sign(frame.gain), w=frame.age / 7, y=label
    )
    inputs = ["hours", "gain"]
    model = FAMILIES["lightgbm"]().fit(frame[inputs], label)

    def true_rate(sex, labels):
        rows = frame[frame.y.isin(labels) & (pooled | (frame.sex == sex))]
        shares = [rows.groupby(name, dropna=False).w.sum() / rows.w.sum() for name in inputs]
        points = frame[inputs][:0].reindex(range(len(shares[0]) * len(shares[1])))
        points[:] = list(itertools.product(*(each.index for each in shares)))
        return np.outer(*shares).ravel() @ model.predict(points)

    options = {"sensitive": "sex", "label": "y", "weight": "w", "population": "independent"}
    report = fairverify.exact(model, frame, **options, pooled=pooled, precision=0.01)
    for group in report.populations["independent"].groups:
        for rate, labels in (("positive", [0, 1]), ("true_positive", [1]), ("false_positive", [0])):
            lower, upper = ends(group.sampled[rate])
            assert lower <= true_rate(group.group["sex"], labels) <= upper <= lower + 0.01
            assert ends(group.rates[rate]) == (0, 1)
