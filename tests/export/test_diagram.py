"""Ensembles and rule lists as decision diagrams, against `predict` and sums on paper."""

import math
from fractions import Fraction

import pandas as pd
import pytest
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier

import fairverify
from tests.support.exports import exported, rule_list
from tests.support.pcsp import pcsp_range
from tests.support.storm import storm_range
from tests.support.trees import INPUTS, frequencies, over_grid, random_pipeline, random_table


@pytest.fixture
def no_tree(monkeypatch):
    monkeypatch.setattr("fairverify._engines.one_tree.MAX_LEAVES", 1)


@pytest.mark.parametrize("seed", range(8))
def test_diagrams_equal_predict(tmp_path, no_tree, seed):
    family = RandomForestClassifier if seed % 2 else GradientBoostingClassifier
    classifier = family(n_estimators=9, max_depth=3, random_state=0)
    model = random_pipeline(seed, seed == 3, classifier)
    table, positive = random_table(seed, missing=seed == 3), seed // 2 % 2
    options = {"sensitive": "sex", "positive": positive}
    everyone = {name: frequencies(table, name) for name in INPUTS}
    pooled = [over_grid(model, {**everyone, "sex": {sex: 1}}) for sex in "FM"]
    pooled = [rate if positive else 1 - rate for rate in pooled]

    entries = exported(tmp_path, model, table, "pcsp", pooled=True, **options)
    assert [pcsp_range(each["path"]) for each in entries] == [(rate, rate) for rate in pooled]
    (entry,) = exported(tmp_path, model, table, "prism", envelope=True, **options)
    span = fairverify.envelope(model, table, **options).rates["positive"]
    assert storm_range(entry["path"]) == (span.min.rate, span.max.rate) == tuple(sorted(pooled))


def test_a_majority_of_forty_has_few_nodes_though_no_tree_could_hold_it(tmp_path):
    names = [f"x{index}" for index in range(40)]
    rules = [(1, [{"column": name, "above": 0.5}]) for name in names]
    model = rule_list(
        [*rules, (-20, [{"column": "x0", "above": -1}])], [{"name": n} for n in names]
    )
    table = pd.DataFrame({name: [0, 1] for name in names})
    options = {"sensitive": "x0", "population": "independent"}
    low, high = (Fraction(sum(math.comb(39, k) for k in range(n, 40)), 2**39) for n in (21, 20))

    (entry,) = exported(tmp_path, model, table, "pcsp", envelope=True, **options)
    assert pcsp_range(entry["path"]) == entry["range"] == (low, high)
    assert entry["path"].read_text().count("pcase") < 21**2
    # The search for a group's rate shares no subtrees, so its bounds stay open here.
    entries = exported(tmp_path, model, table, "prism", pooled=True, time_limit=1, **options)
    assert [each["range"] for each in entries] == [(low, low), (high, high)]


def test_ties_that_rounding_decides_follow_predict(tmp_path):
    # Both leaves average one half on paper, so the rounding of each sum decides.
    table = pd.DataFrame({"x": [0, 1], "g": "a"})
    forest = RandomForestClassifier(6, bootstrap=False).fit(table[["x"]], [0, 1])
    shares = [0.1, 0.2, 0.3, 0.9, 0.8, 0.7]
    for tree, *leaves in zip(forest.estimators_, shares, reversed(shares), strict=True):
        tree.tree_.value[1:, 0] = [[1 - share, share] for share in leaves]
    rate = Fraction(int(forest.predict(table[["x"]]).sum()), 2)
    (entry,) = exported(tmp_path, forest, table, "pcsp", sensitive="g")
    assert pcsp_range(entry["path"]) == entry["range"] == (rate, rate)
