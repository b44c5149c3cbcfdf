"""The convolution and the spectrum against enumeration, and against the libraries' own predict."""

import itertools
import math
import operator
import time
from collections import Counter
from dataclasses import replace
from fractions import Fraction

import gmpy2
import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import GradientBoostingClassifier, HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

import fairverify
from fairverify._clock import Clock
from fairverify._engines import additive
from fairverify._engines.additive import Checkable, Convolution, Spectrum
from fairverify._engines.probabilities import probabilities, proved_bounds
from fairverify._engines.query import Favoured, Query
from fairverify._engines.search import bound_rates
from fairverify._ir.distributions import Network, Product
from fairverify._ir.margin import terms_of
from fairverify._ir.model import Sum
from fairverify._options import Budget
from tests.search.random_problems import (
    EXACT,
    asked,
    ends,
    random_model,
    random_product,
    true_rates,
)
from tests.support.data import shared

SIZES = [7, 6, 5, 6, 4, 5]


def problem(seed, depth):
    """Trees of depth 1 are terms, and those of depth 2 are kept if they read a pair."""
    rng = np.random.default_rng(seed)
    model = random_model(rng, SIZES, trees=25, depth=depth)
    variables = np.array([split.variable for split in model.splits])
    kept = [t for t in model.trees if len({*variables[t.split[t.split >= 0]]}) <= 2]
    model = replace(model, trees=tuple(kept))
    product = random_product(rng, SIZES, huge=seed % 2)
    return model, product, true_rates(model, [product])[0]


@pytest.mark.parametrize("seed", range(40))
def test_every_grid_holds_the_rate(seed, monkeypatch):
    model, product, rate = problem(seed, 1)
    lower, upper = ends(Convolution(terms_of(model), product).bound(1, Clock(60)))
    assert lower <= rate <= upper
    monkeypatch.setattr(additive, "_MOST_SUMS", 1)
    for method, effort in itertools.product((Checkable, Convolution), (8, 30, 300, 20_000)):
        lower, upper = ends(method(terms_of(model), product).bound(effort, Clock(60)))
        assert lower <= rate <= upper


@pytest.mark.parametrize("seed", range(30))
def test_the_spectrum_holds_the_rate_of_a_model_with_pairs(seed):
    model, product, rate = problem(seed, 2)
    for effort in (1, 300, 3_000):
        lower, upper = ends(Spectrum(terms_of(model), product).bound(effort, Clock(60)))
        assert lower <= rate <= upper


def test_more_effort_narrows_even_a_costly_spectrum():
    """A width that stays would be taken for mass on the cut-off, and end the proof."""
    model, product, _ = problem(3, 2)
    spectrum = Spectrum(terms_of(model), product)
    spectrum._cost = 3_000
    first, second = (spectrum.bound(effort, Clock(60)) for effort in (2_000, 80_000))
    assert second.upper - second.lower < 0.9 * (first.upper - first.lower)


def test_the_spectrum_errs_by_less_than_it_allows_for():
    """Against every combination of cells, in 200 bits."""
    model, product, _ = problem(1, 2)
    terms = terms_of(model)
    spectrum, weights = Spectrum(terms, product), Counter()
    for point in itertools.product(*map(range, SIZES)):
        total = sum(scores[point[v]] for v, scores in terms.singles.items())
        for pair, table in terms.pairs.items():
            total += table[tuple(terms.classes[v][point[v]] for v in pair)]
        weights[int(total)] += math.prod(map(operator.getitem, product.counts, point))
    *_, (frequencies, means) = spectrum._spectrum(640, Clock(60))
    with gmpy2.context(precision=200):
        turn = 2j * gmpy2.const_pi() * spectrum._angle / 2**64
        true = sum(w * gmpy2.exp(turn * int(frequencies[-1]) * t) for t, w in weights.items())
        assert abs(true / weights.total() - complex(means[-1])) < spectrum._error / 14
        for score in np.random.default_rng(0).integers(-(2**40), 2**40, 200).tolist():
            wave = complex(spectrum._waves(2**22, np.array([score]))[0])
            assert abs(gmpy2.exp(turn * 2**22 * score) - wave) < 2.0**-37


@pytest.mark.parametrize(("method", "depth"), [(Convolution, 1), (Checkable, 1), (Spectrum, 2)])
def test_bounds_narrow_where_no_mass_lies_on_the_cut_off(method, depth, monkeypatch):
    monkeypatch.setattr(additive, "_MOST_SUMS", 1)
    model, _, _ = problem(3, depth)
    rng = np.random.default_rng(0)
    trees = [replace(t, value=rng.normal(size=(len(t.split), 1))) for t in model.trees]
    model = replace(model, trees=tuple(trees), scoring=Sum(0.0, 0.3))
    product = Product(tuple((1,) * size for size in SIZES))
    lower, upper = ends(method(terms_of(model), product).bound(30_000, Clock(60)))
    assert lower <= true_rates(model, [product])[0] <= upper < lower + Fraction(1, 500)


@pytest.mark.parametrize("seed", range(12))
def test_totals_within_a_librarys_slack_stay_open(seed):
    model, product, _ = problem(seed, 1)
    trees = [replace(t, value=np.round(t.value[:, :1] * 4)) for t in model.trees]
    model = replace(model, trees=tuple(trees), scoring=Sum(0.0, 0.0))
    for cutoff in (0.0, 1.0, 20.0):
        sides = (replace(model, scoring=Sum(0.0, cutoff + shift)) for shift in (-0.5, 0.5))
        expected = sorted(true_rates(side, [product])[0] for side in sides)
        loose = replace(model, scoring=Sum(0.0, cutoff, slack=1e-9))
        for found in (
            proved_bounds(Query(Favoured(loose), [product], Budget())),
            bound_rates(asked(loose, [product], EXACT)),
        ):
            assert [*ends(found.bounds[0])] == expected
        for distribution in (product, Network(product.parents, product.states, product.tables)):
            query = Query(
                Favoured(loose), [distribution], Budget(time_limit=600, jobs=1), lambda _: [0]
            )
            lower, upper = ends(probabilities(query).narrowest[0])
            assert lower <= expected[0] <= expected[1] <= upper


@pytest.mark.parametrize("population", ["independent", "network"])
def test_draws_do_not_settle_a_linear_models_near_ties(population):
    """Whether 0.1 + 0.2 + 0.3 exceeds 0.6 turns on the order. Half of group b has that score."""
    rows = [("a", 2, 1, 1)] * 40 + [("b", 2, 1, 1), ("b", 1, 1, 1)] * 20
    table = pd.DataFrame(rows, columns=["g", "x", "y", "z"])
    model = LogisticRegression().fit(table[["x", "y", "z"]], table["x"] == 2)
    model.coef_, model.intercept_ = np.array([[0.1, 0.2, 0.3]]), np.array([-0.6])
    report = fairverify.exact(model, table, sensitive="g", positive=True, population=population)
    tied = report.populations[population].groups[1]
    assert report.verdict == "undecided"
    assert ends(tied.sampled.get("positive") or tied.rates["positive"]) == (Fraction(1, 2), 1)
    with pytest.raises(fairverify.InputError, match="since rounding decides some inputs"):
        fairverify.envelope(model, table, sensitive="g", positive=True)


def enumerated(model, rows, inputs, weight):
    """The rate under `independent`, by the library's predict on every combination of values."""
    shares = [rows.groupby(name, dropna=False)[weight].sum() for name in inputs]
    grid = pd.MultiIndex.from_product([each.index for each in shares], names=inputs)
    masses = np.ones(1)
    for each in shares:
        masses = np.outer(masses, each / each.sum()).ravel()
    return masses @ model.predict(grid.to_frame(index=False))


@pytest.mark.parametrize("on_a_grid", [False, True])
@pytest.mark.parametrize(
    "model", [LogisticRegression(), GradientBoostingClassifier(max_depth=1, random_state=0)]
)
def test_bounds_hold_predict_on_compas(model, on_a_grid, monkeypatch):
    table = pd.read_csv(shared("data/compas.csv"))
    table["w"] = np.random.default_rng(0).integers(1, 9, len(table)) / 4
    inputs = ["age", "priors_count", "juv_fel_count", "juv_other_count"]
    model.fit(table[inputs], table["two_year_recid"])
    if on_a_grid:
        monkeypatch.setattr(additive, "_MOST_SUMS", 1)
    options = {"sensitive": "sex", "weight": "w", "population": "independent", "positive": 1}
    report = fairverify.exact(model, table, **options)
    assert report.basis == "proved"
    for group in report.populations["independent"].groups:
        rate = enumerated(model, table[table.sex == group.group["sex"]], inputs, "w")
        lower, upper = ends(group.rates["positive"])
        assert lower - 1e-12 <= rate <= upper + 1e-12
        assert upper - lower <= (1e-3 if on_a_grid else 0)


def test_a_convolution_ends_within_its_time_limit():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(400, 12))).add_prefix("x")
    model = LogisticRegression().fit(table, table.sum(axis=1) + rng.normal(size=400) > 0)
    table["g"] = rng.integers(2, size=400)
    options = {"sensitive": "g", "population": "independent", "positive": True, "risk": 0}
    started = time.monotonic()
    report = fairverify.exact(model, table, tolerance=0, time_limit=0.5, **options)
    assert time.monotonic() - started < 10
    result = report.to_dict()["populations"]["independent"]
    assert result["search_stop"] == "time-limit"


def test_a_linear_term_of_many_values_is_not_searched(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(5_000, 2)), columns=["a", "b"])
    model = LogisticRegression().fit(table, table["a"] + table["b"] > 0)
    table["g"] = table.index % 2
    options = {"sensitive": "g", "positive": True, "population": "network"}
    report = fairverify.exact(model, table, tolerance=0.5, **options)
    assert report.to_dict()["populations"]["network"]["search_stop"] == "skipped"
    with pytest.raises(fairverify.InputError, match="Bin that column"):
        fairverify.export(model, table, format="prism", out=tmp_path, **options)


def test_a_certificate_does_not_cost_the_verdict_that_pairs_prove(tmp_path):
    """The limit is too near for draws, and the model too large for a partition."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(1_000, 12))).add_prefix("x")
    pairs = [[first, first + 1] for first in range(0, 12, 2)]
    model = HistGradientBoostingClassifier(max_iter=150, max_depth=3, interaction_cst=pairs)
    model.fit(table, table.sum(axis=1) > 0)
    table["g"] = table.index % 2
    options = {"sensitive": "g", "positive": True, "population": "independent"}
    options |= {"metric": "statistical_parity", "time_limit": 200}
    found = fairverify.exact(model, table, **options, tolerance=1e-3).to_dict()
    gap = Fraction(found["populations"]["independent"]["metrics"]["statistical_parity"]["upper"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fairverify._engines.probabilities.has_prospect", lambda *_: False)
        patch.setattr("fairverify._engines.sampling.rounds._NARROWEST", Fraction(1, 50))
        report = fairverify.exact(
            model, table, **options, max_gap=gap + Fraction(1, 500), certificate=tmp_path / "c.json"
        )
    assert (report.verdict, report.basis) == ("holds", "proved")
    assert report.to_dict()["certified_verdict"] == "undecided"
