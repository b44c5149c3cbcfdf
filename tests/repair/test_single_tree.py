"""Relabelling a tree, against brute force and against another solver."""

from fractions import Fraction
from itertools import product

import numpy as np
import pytest
from scipy.optimize import Bounds, LinearConstraint, milp
from sklearn.tree import DecisionTreeClassifier

import fairverify
from fairverify._analyses.repair.program import BranchAndBound, Program
from fairverify._clock import Clock
from tests.support.lending import INPUTS, applicants, assert_reports, figures, population

METRICS = ["disparate_impact", "statistical_parity", "equal_opportunity", "equalized_odds"]
ON_THE_TABLE = {"label": "repaid", "positive": 1, "confidence": 0}
FREE = ON_THE_TABLE | {"keep_selected": 1}
SIGNS = [1, 1, -1]


def grown(table, leaves, **settings):
    tree = DecisionTreeClassifier(max_leaf_nodes=leaves, random_state=0, **settings)
    return tree.fit(table[INPUTS], table.repaid)


@pytest.mark.parametrize("seed", range(16))
def test_a_small_tree_equals_brute_force(seed):
    rng, table, metric = np.random.default_rng(seed), applicants(240, seed), METRICS[seed % 4]
    table["zone"] = np.where(rng.random(240) < 0.3 + 0.05 * table.debt, "north", "south")
    table["weight"] = rng.integers(1, 9, 240) if seed & 4 else 1
    sensitive = ["sex", "zone"] if seed & 8 else ["sex"]
    within = [Fraction(1, 10), 1, Fraction(1, 20)][seed % 3]
    tree, groups = grown(table, 7), table[sensitive].sum(axis=1).to_numpy(str)
    _, leaf = np.unique(tree.apply(table[INPUTS]), return_inverse=True)

    def measured(approved):
        return figures(approved, groups, table.repaid, table.weight)

    def is_allowed(found):
        if not found["selected"] or abs(found["selected"] - before) > within:
            return False
        is_ratio = metric == "disparate_impact"
        return found[metric] >= Fraction(4, 5) if is_ratio else found[metric] <= Fraction(1, 10)

    before = measured(tree.predict(table[INPUTS]))["selected"]
    every = (measured(np.array(classes)[leaf]) for classes in product((0, 1), repeat=7))
    aim, better = ("accuracy", max) if within == 1 else ("bad_rate", min)
    best = better((each[aim] for each in every if is_allowed(each)), default=None)
    options = {"metric": metric, "weight": "weight", "keep_selected": within, **ON_THE_TABLE}
    result = fairverify.repair(tree, table, sensitive=sensitive, **options)
    if best is None:
        assert (result.exit_code, result.model) == (3, None)
        return
    found = measured(result.model.predict(table[INPUTS]))
    assert is_allowed(found)
    assert (found[aim], result.optimal) == (best, True)
    assert_reports(result.to_dict()["after"], found)


@pytest.mark.parametrize("seed", range(40))
def test_the_search_equals_brute_force(seed):
    rng, scale = np.random.default_rng(seed), 10**20 if seed % 2 else 1
    gains, matrix = rng.integers(-9, 10, 12), rng.integers(-9, 10, (4, 12))
    bounds, (below, above) = rng.integers(-14, 5, 4), rng.integers(0, 12, (2, seed % 3))
    every = np.array(list(product((0, 1), repeat=12)))
    fits = (every @ matrix.T <= bounds).all(axis=1) & (every[:, below] <= every[:, above]).all(
        axis=1
    )
    exact = (each.astype(object) * scale for each in (gains, matrix, bounds))
    search = BranchAndBound(Program(*exact, below, above), [])
    search.run(Clock(60))
    assert (search.best is not None) == fits.any()
    if fits.any():
        assert search.gain == search.ceiling == int((every[fits] @ gains).max()) * scale


def large_problem():
    table = applicants(4000)
    table["zone"] = np.random.default_rng(0).integers(0, 2, 4000)
    tree, groups = grown(table, 200), (table.sex + table.zone.astype(str)).to_numpy(str)
    leaves = tree.apply(table[INPUTS])[:, None] == np.unique(tree.apply(table[INPUTS]))
    rates = [leaves[groups == each].mean(axis=0) * 1000 for each in np.unique(groups)]
    rows = [own - 0.8 * other for own, other in product(rates, rates)]
    loss = (1 - 2 * table.repaid.to_numpy()) @ leaves
    settings = {"integrality": 1, "bounds": Bounds(0, 1), "options": {"mip_rel_gap": 0}}
    solved = milp(loss, constraints=LinearConstraint(rows, lb=0), **settings)
    return tree, table, Fraction(int((table.repaid == 0).sum()) - round(solved.fun), 4000)


def test_a_large_tree_equals_another_solver_or_says_how_far_it_may_be():
    tree, table, best = large_problem()
    options = {"sensitive": ["sex", "zone"], **FREE}
    proved = fairverify.repair(tree, table, time_limit=300, **options)
    assert (proved.after.accuracy, proved.optimal) == (best, True)
    hurried = fairverify.repair(tree, table, time_limit=0, **options)
    gap = Fraction(hurried.to_dict()["gap"])
    assert hurried.after.accuracy <= best <= hurried.after.accuracy + gap
    assert hurried.optimal == (gap == 0)


@pytest.mark.parametrize("metric", METRICS)
def test_refusing_everyone_is_never_the_answer(metric):
    table = applicants(400)
    tree = grown(table, 5)
    table["repaid"] = (np.arange(400) % 20 == 0).astype(int)
    result = fairverify.repair(tree, table, sensitive="sex", metric=metric, **FREE)
    assert result.model.predict(table[INPUTS]).any()
    assert result.after.accuracy < Fraction(19, 20)


def test_only_leaves_that_change_class_change_their_shares():
    table = applicants(2000)
    tree = grown(table, 40)
    repaired = fairverify.repair(tree, table, sensitive="sex", **FREE).model
    old, new = (each.predict_proba(table[INPUTS])[:, 1] for each in (tree, repaired))
    flipped = (old > 0.5) != (new > 0.5)
    assert flipped.any()
    assert (old[~flipped] == new[~flipped]).all()
    assert abs(new[flipped] - 0.5).max() <= 0.01


@pytest.mark.parametrize("positive", [0, 1])
def test_a_kept_share_keeps_the_mean_chance_too(positive):
    table, tree = applicants(2000), grown(applicants(3000, seed=1), 60)
    options = ON_THE_TABLE | {"sensitive": "sex", "positive": positive}
    repaired = fairverify.repair(tree, table, **options).model
    old, new = (each.predict_proba(table[INPUTS])[:, 1] for each in (tree, repaired))
    assert ((old > 0.5) != (new > 0.5)).any()
    assert (new > 0.5).mean() == pytest.approx((old > 0.5).mean(), abs=0.005 + 1e-9)
    assert new.mean() == pytest.approx(old.mean())


@pytest.mark.parametrize("positive", [0, 1])
@pytest.mark.parametrize("seed", [2, 24])
def test_leaves_on_the_cutoff_keep_their_order(seed, positive):
    tree = grown(applicants(60, seed), None, monotonic_cst=SIGNS)
    options = FREE | {"sensitive": "sex", "positive": positive}
    repaired = fairverify.repair(tree, applicants(300, 99), **options).model
    grid = population().query("sex == 'F'")[INPUTS].astype(float)
    old, new = (each.predict_proba(grid)[:, 1].reshape(8, 8, 8) for each in (tree, repaired))
    assert (old == 0.5).any()
    assert all((sign * np.diff(new, axis=at) >= 0).all() for at, sign in enumerate(SIGNS))


@pytest.mark.parametrize("confidence", [0, 0.95])
def test_a_monotone_tree_does_no_worse_than_a_moved_cutoff(confidence):
    # Any cut-off of the old scores is a choice of classes that keeps their order.
    tree = grown(applicants(3000, seed=1), None, max_depth=8, monotonic_cst=SIGNS)
    options = FREE | {"sensitive": "sex", "confidence": confidence, "time_limit": 0}
    result = fairverify.repair(tree, applicants(4000), min_ratio=0.7, **options)
    assert result.after.selected < 1
    if not confidence:
        assert result.after.accuracy >= Fraction(result.to_dict()["cutoff"]["best"]["accuracy"])
