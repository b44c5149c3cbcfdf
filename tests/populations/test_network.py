import itertools
import math
from collections import Counter
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.tree import DecisionTreeClassifier

import fairverify
from fairverify._binding.load import load
from fairverify._ir.walk import favoured_rows
from fairverify._options import Options
from fairverify._populations.network import MOST_STATES, ChowLiuNetwork
from fairverify._populations.tally import Tally
from tests.support.data import JUSTICIA, adult

INPUTS = ["s", "a", "b", "c_0", "c_1", "c_2", "d"]
WEIGHTS = {
    "plain": lambda rng, rows: None,
    "small": lambda rng, rows: rng.integers(0, 4, rows),
    "huge": lambda rng, rows: rng.choice([0, 1e-9, 0.3, 1e15, 3e15], rows),
}


def chained(seed, rows=400):
    """Columns that each depend on the one before, and a group `t` that the model does not read."""
    rng = np.random.default_rng(seed)
    s = rng.integers(0, 3, rows)
    a = (s + rng.integers(0, 3, rows)) % 4
    b = np.where(rng.random(rows) < 0.8, a % 3, rng.integers(0, 3, rows))
    c = np.where(rng.random(rows) < 0.7, b, rng.integers(0, 3, rows))
    d = np.where(rng.random(rows) < 0.7, a // 2, rng.integers(0, 3, rows))
    frame = pd.DataFrame({"s": s, "a": a, "b": b, **{f"c_{k}": c == k for k in range(3)}, "d": d})
    frame["y"] = (rng.random(rows) < (s + a + b + c + d + 1) / 13).astype(int)
    frame["t"] = rng.choice(["p", "q", None], rows, p=[0.85, 0.1, 0.05])
    return frame


def joint(network):
    """Every combination of cells that can be drawn, and its probability."""
    possible = [np.flatnonzero(np.array(t, object).sum(axis=0)) for t in network.tables]
    combinations = list(itertools.product(*possible))

    def chance(cells, variable):
        parent = network.parents[variable]
        state = 0 if parent is None else network.states[variable][cells[parent]]
        row = network.tables[variable][state]
        return Fraction(row[cells[variable]], sum(row))

    chances = [math.prod(chance(c, v) for v in range(len(c))) for c in combinations]
    return list(np.array(combinations).T), np.array(chances)


def brute_force(model, network):
    cells, chances = joint(network)
    assert chances.sum() == 1
    return chances[favoured_rows(model, cells)].sum()


def rates_of(report):
    return [r for group in report.populations["network"].groups for r in group.rates.values()]


def case(seed, weights, model):
    frame = chained(seed)
    options = {"sensitive": ["s:1", "t"], "label": "y"}
    options["weight"] = WEIGHTS[weights](np.random.default_rng(seed), len(frame))
    return model.fit(frame[INPUTS], frame["y"]), frame, options


@pytest.mark.parametrize("pooled", [False, True])
@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("seed", range(3))
def test_tree_rates_equal_brute_force_over_the_tables(seed, weights, pooled):
    tree, frame, options = case(seed, weights, DecisionTreeClassifier(max_depth=6, random_state=0))
    problem = load(tree, frame, Options.of(options)).problem
    population = ChowLiuNetwork(Tally(problem), pooled=pooled)
    report = fairverify.exact(tree, frame, population="network", pooled=pooled, **options)
    links = 0
    for index, rate in enumerate(rates_of(report)):
        assert (rate is not None) == population.defined[index]
        if rate:
            network = population.distribution(index)
            links += sum(parent is not None for parent in network.parents)
            assert rate.lower == rate.upper == brute_force(problem.model, network)
    assert links >= 6


@pytest.mark.parametrize("pooled", [False, True])
def test_ensemble_rates_equal_brute_force_over_the_tables(pooled):
    model = GradientBoostingClassifier(n_estimators=12, learning_rate=0.5, random_state=0)
    model, frame, options = case(0, "small", model)
    problem = load(model, frame, Options.of(options)).problem
    population = ChowLiuNetwork(Tally(problem), pooled=pooled)
    report = fairverify.exact(
        model,
        frame,
        population="network",
        pooled=pooled,
        tolerance=0,
        time_limit=600,
        jobs=1,
        **options,
    )
    for index in np.flatnonzero(population.defined):
        rate = rates_of(report)[index]
        assert (
            rate.lower == rate.upper == brute_force(problem.model, population.distribution(index))
        )


@pytest.mark.parametrize("pooled", [False, True])
@pytest.mark.parametrize("weights", WEIGHTS)
def test_tables_are_the_weighted_counts_of_the_rows(weights, pooled):
    tree, frame, options = case(5, weights, DecisionTreeClassifier(max_depth=6, random_state=0))
    problem = load(tree, frame, Options.of(options)).problem
    population = ChowLiuNetwork(Tally(problem), pooled=pooled)
    for index in np.flatnonzero(population.defined):
        group, rate = divmod(index, 3)
        chosen = problem.row_groups >= 0 if pooled else problem.row_groups == group
        chosen &= [True, frame["y"] == 1, frame["y"] == 0][rate]
        network = population.distribution(index)
        for variable, parent in enumerate(network.parents):
            if pooled and problem.model.variables[variable].name == "s":
                assert parent is None
                assert variable not in network.parents
                continue
            expected = Counter()
            for row in np.flatnonzero(chosen):
                state = parent is not None and network.states[variable][problem.cells[parent][row]]
                weight = 1 if problem.weights is None else problem.weights[row]
                expected[state, problem.cells[variable][row]] += weight
            table = network.tables[variable]
            assert all(map(sum, table))
            assert expected == Counter(
                {(s, c): n for s, row in enumerate(table) for c, n in enumerate(row)}
            )


def test_path_factors_multiply_and_add_up_to_the_rate():
    tree, frame, _ = case(1, "plain", DecisionTreeClassifier(max_depth=5, random_state=0))
    report = fairverify.exact(tree, frame, sensitive="s", population="network", paths=True)
    for index, group in enumerate(report.populations["network"].groups):
        factors = [path.factors["network"][index]["positive"] for path in report._found.paths]
        assert sum(map(math.prod, factors)) == group.rates["positive"].lower


def test_two_copies_of_a_column_are_drawn_together():
    tree = DecisionTreeClassifier().fit(
        pd.DataFrame({"a": [0, 0, 1, 1], "b": [0, 1] * 2}), [0, 0, 0, 1]
    )
    frame = pd.DataFrame({"a": [0, 1] * 23, "b": [0, 1] * 23, "g": ["big"] * 40 + ["tiny"] * 6})
    report = fairverify.exact(tree, frame, sensitive="g", population="network")
    # Six rows are too few to learn a link from.
    expected = [Fraction(1, 2), Fraction(1, 4)]
    assert [g.rates["positive"].lower for g in report.populations["network"].groups] == expected


def test_a_many_valued_parent_shares_rows():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.normal(size=3000), "g": rng.integers(0, 2, 3000)})
    frame["b"] = frame["a"] + rng.normal(size=3000) / 3
    tree = DecisionTreeClassifier(random_state=0).fit(frame[["a", "b"]], rng.random(3000) < 0.5)
    problem = load(tree, frame, Options.of({"sensitive": "g"})).problem
    network = ChowLiuNetwork(Tally(problem), pooled=False).distribution(0)
    assert network.parents == (None, 0)
    assert len(network.states[1]) > 300
    assert MOST_STATES // 2 <= len(network.tables[1]) <= MOST_STATES


def distance_from_observed(model, table):
    report = fairverify.exact(model, table, sensitive="sex", population=["network", "observed"])
    network, observed = (p.metrics["disparate_impact"].value for p in report.populations.values())
    return abs(network.lower - observed.lower)


def test_ratio_is_near_the_observed_one_on_adult():
    inputs = pd.get_dummies(adult().drop(columns="income"))
    label = adult()["income"]
    for depth in range(3, 13):
        tree = DecisionTreeClassifier(max_depth=depth, random_state=0)
        tree.fit(inputs[9769:], label[9769:])
        assert distance_from_observed(tree, inputs[:9769]) <= 0.05


@pytest.mark.parametrize("depth", [3, 4, 6, 8, 10, 12])
def test_ratio_is_near_the_observed_one_on_the_reference_trees(depth):
    tree, table = JUSTICIA / f"trees/adult_d{depth}.json", JUSTICIA / "tables/adult.csv.gz"
    assert distance_from_observed(tree, table) <= 0.05
