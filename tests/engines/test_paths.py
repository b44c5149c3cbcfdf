"""Answers worked on paper, including those that Justicia and the paper get wrong."""

import math
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import z3
from sklearn.tree import DecisionTreeClassifier

import fairverify
from fairverify._engines.paths import reachable
from fairverify._ir.variables import Categorical, Numeric
from tests.support.cli import run
from tests.support.trees import json_tree, rates_of

ALL = ["independent", "observed", "per-split"]
ONE_TO_FOUR = pd.DataFrame({"g": list("aaaabbbb"), "x": [1, 2, 3, 4] * 2})


def impossible(report):
    groups = report.to_dict()["populations"]["per-split"]["groups"]
    return [group["impossible"]["positive"]["lower"] for group in groups]


def test_the_papers_loan_example(tmp_path):
    tree = json_tree(tmp_path, ("sex", 0.5, ("income", 0.62, 1, 0), ("edu", 0.39, 1, 0)))
    ranks = np.arange(1000)
    table = pd.DataFrame({"sex": ranks % 2, "edu": ranks >= 633, "income": ranks >= 458})
    report = fairverify.exact(tree, table, sensitive="sex", population="per-split", pooled=True)
    assert rates_of(report, "per-split") == {"0": Fraction(229, 500), "1": Fraction(633, 1000)}


def test_a_variable_tested_twice_is_drawn_once(tmp_path):
    tree = json_tree(tmp_path, ("x", 1.5, 0, ("x", 2.5, 1, 0)))
    report = fairverify.exact(tree, ONE_TO_FOUR, sensitive="g", population=ALL)
    assert [rates_of(report, name)["a"] for name in ALL] == [0.25, 0.25, Fraction(3, 8)]
    assert impossible(report) == ["0", "0"]


def test_one_hot_siblings_are_exclusive(tmp_path):
    tree = json_tree(tmp_path, ("job_a", 0.5, 0, ("job_b", 0.5, 0, 1)))
    table = pd.DataFrame({"g": list("aabb"), "job_a": [1, 0, 1, 0], "job_b": [0, 1, 0, 1]})
    report = fairverify.exact(tree, table, sensitive="g", population=ALL)
    assert [rates_of(report, name)["a"] for name in ALL] == [0, 0, 0.25]
    assert impossible(report) == ["1/4", "1/4"]


def test_no_whole_number_lies_between_two_close_cuts(tmp_path):
    tree = json_tree(tmp_path, ("x", 1.2, 0, ("x", 1.7, 1, 0)))
    whole = fairverify.exact(tree, ONE_TO_FOUR, sensitive="g", population="per-split")
    table = ONE_TO_FOUR.assign(x=[1, 2, 3, 4.5] * 2)
    fractional = fairverify.exact(tree, table, sensitive="g", population="per-split")
    assert (impossible(whole), impossible(fractional)) == (["3/16"] * 2, ["0"] * 2)


def test_a_tree_that_splits_only_on_the_attribute_is_as_unfair_as_can_be(tmp_path):
    tree = json_tree(tmp_path, ("marital_status_single", 0.5, 0, 1))
    table = pd.DataFrame({"marital_status_single": [0, 1], "marital_status_wed": [1, 0]})
    for pooled in (False, True):
        report = fairverify.exact(
            tree, table, sensitive="marital_status", population=ALL, pooled=pooled
        )
        assert all(rates_of(report, name) == {"single": 1, "wed": 0} for name in ALL)
        assert report.verdict == "violated"


def test_a_tree_of_one_leaf(tmp_path):
    tree = json_tree(tmp_path, 1, names=["x"])
    stated = {"sensitive": "g", "positive": 1, "as_is": "*"}
    report = fairverify.exact(tree, ONE_TO_FOUR, population=ALL, paths=True, **stated)
    assert all(rates_of(report, name) == {"a": 1, "b": 1} for name in ALL)
    assert report.verdict == "holds"
    assert "everyone" in str(report)


def test_a_tree_5000_deep(tmp_path):
    spec = 1
    for cut in range(5000, 0, -1):
        spec = ("x", cut + 0.5, cut % 2, spec)
    values = [1, 2, 3, 4999, 5000, 6000, 7000, 7001, 7002, 7003, 7004]
    table = tmp_path / "table.csv"
    pd.DataFrame({"g": ["a"] * 11 + ["b"], "x": [*values, 2]}).to_csv(table, index=False)
    flags = [part for name in ALL for part in ("--population", name)]
    populations = run(
        "exact", json_tree(tmp_path, spec), table, "--sensitive", "g", *flags, "--json"
    ).json["populations"]
    rates = [populations[name]["groups"][0]["rates"]["positive"]["lower"] for name in ALL]
    assert rates[:2] == ["9/11", "9/11"]
    assert len(rates[2]) > 2 * 4300


def test_paths_show_who_reaches_them_and_multiply_out_to_the_rate(tmp_path):
    tree = json_tree(tmp_path, ("age", 30.5, ("x", 2.5, 0, 1), ("age", 70.5, ("x", 1.5, 0, 1), 0)))
    table = pd.DataFrame({"age": [20, 20, 28, 40, 65, 80], "x": [1, 3, 3, 2, 2, 2]})
    report = fairverify.exact(tree, table, sensitive="age:25,62", population=ALL, paths=True)
    paths = report.to_dict()["paths"]
    assert [path["conditions"] for path in paths] == [
        ["age <= 30", "x >= 3"],
        ["31 <= age <= 70", "x >= 2"],
    ]
    assert [[group["reachable"] for group in path["groups"]] for path in paths] == [
        [True, True, False],
        [False, True, True],
    ]
    for name in ALL:
        for index, rate in enumerate(rates_of(report, name).values()):
            entries = [path["groups"][index]["probability"][name]["positive"] for path in paths]
            assert sum(math.prod(map(Fraction, entry["factors"])) for entry in entries) == rate
    assert "1/2 x 1/2 = 1/4" in str(report)


def test_z3_is_given_exact_cuts():
    tenth = Numeric("x", (math.nextafter(0.1, 0), 0.1), takes_missing=True)
    colour = Categorical("colour", ("red", "blue"))
    paths = [{0: 0b0010}, {0: 0b1000}, {0: 0}, {1: 0b1100}, {1: 0b0001}]
    assert reachable([tenth, colour], paths, [{}, {1: 0b10}]).tolist() == [
        [True, True],
        [True, True],
        [False, False],
        [False, False],
        [True, False],
    ]


@pytest.mark.parametrize(("last", "condition"), [(0, "x >= 1"), (None, "(x >= 1 or x is missing)")])
def test_a_path_mentions_missing_values_only_if_the_table_has_them(last, condition):
    model = DecisionTreeClassifier().fit(pd.DataFrame({"x": [0, 1, 1]}), [0, 1, 1])
    report = fairverify.exact(model, {"g": list("ab"), "x": [1, last]}, sensitive="g", paths=True)
    assert [path["conditions"] for path in report.to_dict()["paths"]] == [[condition]]


def test_a_pooled_slice_that_is_empty_in_several_variables_has_no_rate(tmp_path):
    tree = json_tree(tmp_path, ("x", 0.5, 0, ("z", 0.5, 0, 1)))
    table = {"g": list("ab"), "x": [1, 0], "z": [2, 2], "y": [1, 1]}
    report = fairverify.exact(tree, table, sensitive="g", label="y", pooled=True)
    assert rates_of(report, "independent", "false_positive") == {"a": None, "b": None}
    assert rates_of(report, "independent") == {"a": 0.5, "b": 0.5}


@pytest.mark.parametrize("population", ["independent", "network"])
def test_z3_decides_which_paths_are_summed_for_each_group(tmp_path, monkeypatch, population):
    tree = json_tree(tmp_path, ("age", 30.5, ("x", 2.5, 0, 1), ("x", 1.5, 0, 1)))
    table = pd.DataFrame({"age": [20, 20, 40, 40, 40, 40], "x": [1, 3, 1, 2, 2, 2]})
    options = {"sensitive": "age:31", "population": population}
    report = fairverify.exact(tree, table, **options)
    assert [*rates_of(report, population).values()] == [Fraction(1, 2), Fraction(3, 4)]
    assert report.to_dict()["feasibility"] == {"pairs": 4, "infeasible": 2}
    assert (report.feasibility.pairs, report.feasibility.infeasible) == (4, 2)

    honest = z3.Z3_eval_smtlib2_string

    def denies_the_young(context, script):
        age = "(declare-const x0 Int)"
        return honest(context, script.replace(age, f"{age}(assert (> x0 30))"))

    monkeypatch.setattr(z3, "Z3_eval_smtlib2_string", denies_the_young)
    report = fairverify.exact(tree, table, **options)
    assert [*rates_of(report, population).values()] == [0, Fraction(3, 4)]
    assert report.feasibility.infeasible == 3


def test_z3_decides_which_paths_are_summed_under_a_population_file(tmp_path, monkeypatch):
    tree = json_tree(tmp_path, ("x", 0.5, ("z", 1.5, 0, 1), ("z", 0.5, 0, 1)))
    population = tmp_path / "people.toml"
    population.write_text("""
        version = 1
        [variables]
        g = { values = ["a", "b"], counts = [1, 1] }
        x = [
          { when = "g == 'a'", values = [0], counts = [1] },
          { values = [0, 1], counts = [1, 1] },
        ]
        z = { values = [0, 1, 2], counts = [1, 1, 1] }
    """)
    report = fairverify.exact(tree, population, sensitive="g")
    assert rates_of(report, "declared") == {"a": Fraction(1, 3), "b": Fraction(1, 2)}
    assert tuple(report.feasibility) == (4, 1)

    honest = z3.Z3_eval_smtlib2_string

    def denies_all(context, script):
        return honest(context, script.replace("(check-sat)", "(assert false)(check-sat)"))

    monkeypatch.setattr(z3, "Z3_eval_smtlib2_string", denies_all)
    report = fairverify.exact(tree, population, sensitive="g")
    assert rates_of(report, "declared") == {"a": Fraction(1, 3), "b": Fraction(1, 6)}
