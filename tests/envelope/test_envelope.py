"""The envelope against every group visited one by one, against Justicia, and on paper."""

import itertools
import json
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier

import fairverify
from fairverify import InputError
from tests.support.cli import run
from tests.support.data import JUSTICIA, shared
from tests.support.exports import exact_rates, justicia_case, loan, random_rules, rule_list
from tests.support.trees import json_tree, random_pipeline, random_table

SENSITIVE = [
    ["sex", "job"],
    ["age:30,65", "sex", "region"],
    ["age:19,20,41", "score:0.05", "job"],
    ["age", "score", "sex", "job"],
    ["region"],
]
SLICES = {"all": "positive", "y1": "true_positive", "y0": "false_positive"}
CASES = sorted(path.name for path in (JUSTICIA / "results").iterdir())
CASES += [
    f"{data}_d{depth}_{names}.json"
    for data, sets in (("bank", "age marital age+marital"), ("compas", "race sex race+sex"))
    for depth, names in itertools.product((3, 8), sets.split())
]
FLAGS = [f"a{index}" for index in range(20)]


def assert_matches_every_group(model, table, population, **options):
    every = exact_rates(model, table, population, pooled=True, **options)
    spans = fairverify.envelope(model, table, population=population, **options).rates
    for rate, span in spans.items():
        rates = {group: value for (group, own), value in every.items() if own == rate}
        assert (span is None) == (not rates)
        if rates:
            assert span.outer.lower <= span.min.rate == min(rates.values())
            assert span.outer.upper >= span.max.rate == max(rates.values())
            for extreme in (span.min, span.max):
                assert extreme.proved
                assert rates[tuple(extreme.group.values())] == extreme.rate
    return spans


@pytest.mark.parametrize("given", ["age > 35", "score < 0.5 and sex == 'F'"])
def test_among_those_who_meet_a_condition(given):
    table = random_table(2, rows=60)
    options = {"sensitive": ["sex", "age:30,65"], "given": given}
    assert_matches_every_group(random_pipeline(2), table, "independent", **options)


@pytest.mark.parametrize("population", ["per-split", "independent"])
@pytest.mark.parametrize("seed", range(30))
def test_random_models(population, seed):
    missing = seed % 6 == 0
    model = random_pipeline(seed, missing)
    if seed % 3 == 1:
        model = random_rules(seed, scale=10**9 if seed % 2 else 1)
    elif seed % 6 == 2 and population == "independent":
        model = random_pipeline(seed, classifier=RandomForestClassifier(4, random_state=0))
    assert_matches_every_group(
        model,
        random_table(seed, rows=12 if seed % 4 == 0 else 40, missing=missing),
        population,
        sensitive=SENSITIVE[seed % 5],
        label="y",
        weight="weight" if seed % 2 else None,
        positive=seed // 7 % 2,
    )


@pytest.mark.parametrize("seed", range(12))
def test_small_batches_and_the_table_on_random_trees(monkeypatch, seed):
    monkeypatch.setattr(
        "fairverify._analyses.envelope.best_group._BATCHES_BEFORE_TABLE", seed % 3 * 4
    )
    monkeypatch.setattr("fairverify._analyses.envelope.best_group._SMALLEST_BATCH", 1)
    monkeypatch.setattr("fairverify._analyses.envelope.best_group._VALUES_AT_ONCE", 1)
    model = random_pipeline(seed, classifier=DecisionTreeClassifier(random_state=0))
    population = "independent" if seed % 2 else "per-split"
    sensitive = ["age:20,41,65", "job", "sex"]
    assert_matches_every_group(model, random_table(seed), population, sensitive=sensitive)


def test_the_papers_loan_example(tmp_path):
    outcome = run("envelope", *loan(tmp_path), "--sensitive", "sex", "--json")
    assert outcome.code == 0
    assert outcome.json["outer"] == {"min": "229/500", "max": "633/1000"}
    assert outcome.json["attained"] == {
        "min": {"rate": "229/500", "group": {"sex": "0"}, "rows": 1000, "proved": True},
        "max": {"rate": "633/1000", "group": {"sex": "1"}, "rows": 1000, "proved": True},
    }
    printed = run("envelope", *loan(tmp_path), "--sensitive", "sex").out
    assert printed.startswith("Positive rates run from 0.458 to 0.633 over 2 groups.")


def test_outer_bounds_can_be_wider_than_any_group(tmp_path):
    model = json_tree(tmp_path, ("x", 0.5, ("sex", 0.5, 1, 0), ("sex", 0.5, 0, 1)))
    table = pd.DataFrame({"x": [0, 1, 1, 1], "sex": [0, 1, 0, 1]})
    span = fairverify.envelope(model, table, sensitive="sex").rates["positive"]
    assert (span.outer.lower, span.outer.upper) == (0, 1)
    assert (span.min.rate, span.max.rate) == (Fraction(1, 4), Fraction(3, 4))


def test_groups_that_differ_by_less_than_a_float_can_tell(tmp_path):
    model = json_tree(tmp_path, ("x", 0.5, ("sex", 0.5, 1, 0), ("x", 1.5, 1, ("sex", 0.5, 0, 1))))
    table = pd.DataFrame({"x": [0, 1, 2, 2], "sex": [0, 1, 0, 1], "w": [1, 0, 1, 1e-30]})
    options = {"sensitive": "sex", "weight": "w"}
    span = assert_matches_every_group(model, table, "independent", **options)["positive"]
    assert (span.min.group, span.max.group) == ({"sex": "0"}, {"sex": "1"})


def test_attributes_that_share_a_one_hot_block_exclude_each_other(tmp_path):
    model = json_tree(tmp_path, ("r_a", 0.5, ("r_b", 0.5, ("x", 0.5, 1, 0), 0), ("r_c", 0.5, 0, 1)))
    table = pd.DataFrame({"r_a": [1, 0, 0], "r_b": [0, 1, 0], "r_c": [0, 0, 1], "x": [0, 1, 1]})
    spans = assert_matches_every_group(model, table, "per-split", sensitive=["r_a", "r_c"])
    assert spans["positive"].max.rate == Fraction(1, 3)


def test_a_rate_with_no_rows_is_left_out(tmp_path):
    model = json_tree(tmp_path, ("x", 0.5, 1, 0))
    table = pd.DataFrame({"x": [0, 1, 0], "g": ["a", "b", None], "y": [0, 0, 1]})
    result = fairverify.envelope(model, table, sensitive="g", label="y")
    assert result.to_dict()["rates"]["true_positive"] is None
    assert "no rows" in str(result)
    with pytest.raises(InputError, match="No group has a rate"):
        fairverify.envelope(model, table.assign(h=[None, None, "c"]), sensitive=["g", "h"])


@pytest.mark.parametrize("name", CASES)
def test_justicias_learn(name):
    path = JUSTICIA / "results" / name
    path = path if path.exists() else shared(f"justicia/results/{name}")
    case, model, table, options = justicia_case(path)
    spans = fairverify.envelope(model, table, **options).rates
    # Justicia rounds each test's frequency to three decimals.
    allowed = 0.001 * int(name.split("_")[1][1:])
    recorded = {SLICES[key]: each.get("Learn") for key, each in case["justicia"].items()}
    assert recorded["positive"]
    for rate, learnt in recorded.items():
        if learnt:
            found = [float(spans[rate].min.rate), float(spans[rate].max.rate)]
            assert found == pytest.approx([learnt["min"], learnt["max"]], abs=allowed)


@pytest.fixture(scope="module")
def wide():
    """A tree that tests 20 binary attributes and one other column."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(0, 2, (1500, 20)), columns=FLAGS)
    table["x"] = rng.integers(0, 12, 1500)
    outcome = np.sin(table["x"] * 2) + rng.normal(size=1500) > 0
    tree = DecisionTreeClassifier(max_leaf_nodes=150, random_state=0).fit(table, outcome)
    assert len(set(tree.tree_.feature) - {-2}) == 21
    return tree, table


@pytest.mark.parametrize("batches", [0, 10**9], ids=["table", "bounds alone"])
def test_a_million_groups_against_each_one(wide, monkeypatch, batches):
    monkeypatch.setattr("fairverify._analyses.envelope.best_group._BATCHES_BEFORE_TABLE", batches)
    tree, table = wide
    nodes, counts = tree.tree_, np.bincount(table["x"])
    # For every group, the rows that would be favoured if they belonged to it.
    favoured = np.zeros((2,) * 20, np.int32)
    pending = [(0, [slice(None)] * 20, np.ones(12, bool))]
    for node, group, xs in pending:
        feature, sides = nodes.feature[node], (nodes.children_left, nodes.children_right)
        if feature < 0:
            favoured[tuple(group)] += nodes.value[node].argmax() * counts[xs].sum()
        elif feature == 20:
            left = np.arange(12) <= nodes.threshold[node]
            pending += [(sides[0][node], group, xs & left), (sides[1][node], group, xs & ~left)]
        else:
            for value, side in enumerate(sides):
                pending += [(side[node], [*group[:feature], value, *group[feature + 1 :]], xs)]

    options = {"sensitive": FLAGS, "population": "independent", "time_limit": 600}
    result = fairverify.envelope(tree, table, **options)
    span = result.rates["positive"]
    assert result.to_dict()["groups"] == 2**20
    for extreme, expected in ((span.min, favoured.min()), (span.max, favoured.max())):
        assert extreme.rate == Fraction(int(expected), 1500)
        assert favoured[tuple(map(int, extreme.group.values()))] == expected


def test_a_trillion_groups_that_all_tie(tmp_path):
    names = [f"a{index}" for index in range(40)]
    spec = 0
    for x, (name, side) in reversed(list(enumerate(itertools.product(names, (0, 1))))):
        spec = ("x", x + 0.5, (name, 0.5, side, 1 - side), spec)
    flags = np.random.default_rng(0).integers(0, 2, (80, 40))
    table = pd.DataFrame(flags, columns=names).assign(x=range(80))
    options = {"sensitive": names, "population": "independent"}
    result = fairverify.envelope(json_tree(tmp_path, spec), table, **options)
    span = result.rates["positive"]
    assert result.exit_code == 0
    assert span.min.rate == span.max.rate == Fraction(1, 2)
    assert (span.outer.lower, span.outer.upper) == (0, 1)


def test_a_rule_list_over_a_million_groups(wide):
    _, table = wide
    half = {"column": "x", "at_most": 5}
    rules = [((-1) ** i, [{"column": name, "above": 0.5}, half]) for i, name in enumerate(FLAGS)]
    model = rule_list(rules, [{"name": name} for name in table])
    span = fairverify.envelope(model, table, sensitive=FLAGS).rates["positive"]
    assert span.max.rate == 1 - Fraction(int((table["x"] > 5).sum()), 1500) ** 10
    assert list(span.max.group.values()) == ["1", "0"] * 10
    assert span.min.rate == 0


def test_a_time_limit_leaves_the_extremes_unproved(tmp_path):
    rng = np.random.default_rng(1)
    table = pd.DataFrame(rng.integers(0, 2, (3000, 20)), columns=FLAGS).assign(x=range(3000))
    spec = 0
    for x in range(2900, 0, -100):
        a, b, c = map(str, rng.choice(FLAGS, 3, replace=False))
        spec = ("x", x, (a, 0.5, (b, 0.5, 0, 1), (c, 0.5, 1, 0)), spec)
    model = json_tree(tmp_path, spec)
    whole = fairverify.envelope(model, table, sensitive=FLAGS, time_limit=600)
    cut = fairverify.envelope(model, table, sensitive=FLAGS, time_limit=0)
    assert (whole.exit_code, cut.exit_code) == (0, 3)
    assert str(cut).startswith("UNDECIDED")
    best, found = whole.rates["positive"], cut.rates["positive"]
    assert found.outer == best.outer
    assert best.min.rate <= found.min.rate <= found.max.rate <= best.max.rate
    assert not all(end["proved"] for end in json.loads(cut.to_json())["attained"].values())
