"""Metrics against fairlearn where it is right, and against paper where it is not."""

import itertools
from fractions import Fraction
from functools import partial

import numpy as np
import pandas as pd
import pytest
from fairlearn import metrics as fairlearn
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn.metrics import accuracy_score, balanced_accuracy_score, precision_score
from sympy import Rational

import fairverify
from fairverify import Bound
from fairverify._metrics.definitions import METRICS, GroupRates
from tests.support.trees import exact_value, json_tree, rates_of


@pytest.fixture(scope="module")
def echo(tmp_path_factory):
    """A tree that predicts the column `p`."""
    return json_tree(tmp_path_factory.mktemp("echo"), ("p", 0.5, 0, 1))


def observe(tree, groups, predictions, labels=None, weights=None, **options):
    table = {"g": list(groups), "p": predictions, "y": labels, "w": weights}
    return fairverify.exact(
        tree,
        pd.DataFrame({name: values for name, values in table.items() if values is not None}),
        sensitive="g",
        label=None if labels is None else "y",
        weight=None if weights is None else "w",
        population="observed",
        **options,
    )


def metric(report, name):
    found = report.populations["observed"].metrics[name]
    return exact_value(found.value), found.verdict


@pytest.mark.parametrize("seed", range(4))
def test_every_metric_agrees_with_fairlearn(echo, seed):
    rng = np.random.default_rng(seed)
    groups, predicted, true = rng.choice(list("abc"), 300), *rng.integers(0, 2, (2, 300))
    weights = rng.integers(1, 9, 300) if seed % 2 else None
    given = {"sensitive_features": groups, "sample_weight": weights}

    def gap(function):
        frame = fairlearn.MetricFrame(
            metrics=function,
            y_true=true,
            y_pred=predicted,
            sensitive_features=groups,
            sample_params={"sample_weight": weights},
        )
        return frame.difference()

    def both_errors(*columns, **keywords):
        rates = (fairlearn.false_positive_rate, fairlearn.false_negative_rate)
        return sum(rate(*columns, **keywords) for rate in rates)

    expected = {
        "statistical_parity": fairlearn.demographic_parity_difference(true, predicted, **given),
        "disparate_impact": fairlearn.demographic_parity_ratio(true, predicted, **given),
        "equal_opportunity": fairlearn.equal_opportunity_difference(true, predicted, **given),
        "average_odds": fairlearn.equalized_odds_difference(true, predicted, agg="mean", **given),
        "equalized_odds": fairlearn.equalized_odds_difference(true, predicted, **given),
        "accuracy_parity": gap(accuracy_score),
        "true_negative_parity": gap(fairlearn.true_negative_rate),
        "balanced_accuracy_parity": gap(balanced_accuracy_score),
        "mistreatment": gap(both_errors),
        "predictive_parity": gap(precision_score),
    }
    report = observe(echo, groups, predicted, true, weights)
    reported = report.populations["observed"].metrics
    assert {name: float(metric(report, name)[0]) for name in reported} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("reference", "least", "expected"),
    [
        ("a", 0, (Fraction(4, 3), "holds")),
        ("b", 0, (Fraction(1, 2), "violated")),
        ("c", 0, (Fraction(3, 4), "violated")),
        ("c", 4, (None, "undecided")),
    ],
)
def test_reference_ratio_is_one_sided(echo, reference, least, expected):
    rows = "aaaabbbbccc", [1, 1, 0, 0, 1, 1, 1, 1, 1, 1, 0]
    options = {"metric": "reference_ratio", "reference": reference, "min_group_size": least}
    assert metric(observe(echo, *rows, **options), "reference_ratio") == expected


def test_reference_ratio_needs_a_reference_and_keeps_it(echo, tmp_path):
    table = pd.DataFrame({"g": [*"aabbaabb"], "h": [*"xxxxyyyy"], "p": [1, 0, 1, 1, 1, 0, 1, 0]})
    proof, options = tmp_path / "proof.json", {"sensitive": ["g", "h"], "metric": "reference_ratio"}
    with pytest.raises(fairverify.InputError, match="--reference sex=Male"):
        fairverify.exact(echo, table, **options)
    report = fairverify.exact(
        echo, table, reference="a,x", positive=1, certificate=proof, **options
    )
    alone = report.to_dict()["attributes"]
    assert [alone[name]["metrics"]["reference_ratio"]["lower"] for name in "gh"] == ["3/2", "2/3"]
    checked = fairverify.check(proof, echo, table)
    assert checked.certified_verdict == "holds"
    assert "--reference g=a,h=x" in checked.reason
    with pytest.raises(fairverify.InputError, match="has reference = "):
        fairverify.exact(echo, table, reference="b,x", baseline=proof, **options)


def test_classes_that_are_words(tmp_path):
    tree = json_tree(tmp_path, ("p", 0.5, 0, 1), classes=("bad", "good"))
    report = observe(tree, "aabb", [1, 1, 0, 0], ["good", "good", "bad", "bad"])
    assert metric(report, "statistical_parity") == (1, "violated")
    assert "favourable class good" in str(report)


def test_a_ratio_of_exactly_four_fifths_holds(echo):
    rows = ("aaaaabbbb", [1, 1, 1, 0, 0, 1, 1, 1, 0])
    assert metric(observe(echo, *rows), "disparate_impact") == (Fraction(4, 5), "holds")
    assert metric(observe(echo, *rows, max_gap=0.15), "statistical_parity")[1] == "holds"
    stricter = observe(echo, *rows, min_ratio="0.80000000000000000001")
    assert metric(stricter, "disparate_impact")[1] == "violated"


def test_nobody_selected(echo):
    report = observe(echo, "aabb", [0, 0, 0, 0])
    assert metric(report, "statistical_parity") == (0, "holds")
    assert metric(report, "disparate_impact") == (None, "undecided")
    assert report.verdict == "undecided"
    assert "nobody gets the favourable class" in str(report)


def test_a_group_with_only_positive_labels(echo):
    report = observe(echo, "aabb", [1, 0, 1, 0], [1, 1, 1, 0])
    assert rates_of(report, rate="false_positive") == {"a": None, "b": 0}
    assert metric(report, "average_odds") == (None, "undecided")
    assert metric(report, "accuracy_parity")[0] == Fraction(1, 2)


def test_a_perfect_model_and_a_group_with_no_positive_label(echo):
    report = observe(echo, "aabb", [1, 0, 0, 0], [1, 0, 0, 0])
    assert metric(report, "equal_opportunity") == (None, "undecided")
    assert report.verdict == "violated"


@pytest.mark.parametrize(("groups", "weights"), [("aaaa", None), ("aabb", [1, 1, 0, 0])])
def test_one_group_proves_nothing(echo, groups, weights):
    report = observe(echo, groups, [1, 0, 1, 0], weights=weights)
    assert metric(report, "disparate_impact") == (None, "undecided")
    assert (report.verdict, report.exit_code) == ("undecided", 3)


def test_an_empty_intersection_is_listed_and_not_compared(echo):
    table = pd.DataFrame({"sex": list("FFM"), "kind": list("xyx"), "p": [1, 1, 1]})
    report = fairverify.exact(echo, table, sensitive=["sex", "kind"], positive=1, as_is="*")
    last = report.populations["independent"].groups[-1]
    assert (last.group, last.rows, last.compared) == ({"sex": "M", "kind": "y"}, 0, False)
    assert last.rates["positive"] is None
    assert report.verdict == "holds"


def test_min_group_size_lists_a_group_without_comparing_it(echo):
    rows = ("aabbc", [1, 0, 1, 0, 0])
    assert observe(echo, *rows).populations["observed"].least_favoured == {"g": "c"}
    report = observe(echo, *rows, min_group_size=2)
    assert (report.verdict, rates_of(report)["c"]) == ("holds", 0)
    assert "That leaves out 1 small group" in str(report)


def test_only_the_chosen_metrics_decide(echo):
    rows = ("aaaabbbb", [1, 1, 1, 0, 1, 0, 0, 0], [1, 1, 1, 0, 1, 0, 0, 0])
    assert observe(echo, *rows).verdict == "violated"
    assert observe(echo, *rows, metric=["equalized-odds"]).verdict == "holds"


def test_a_limit_that_is_given_decides(echo):
    """The rates are 9/10 and 1: a gap of 0.1 and a ratio of 0.9."""
    rows = "a" * 10 + "b" * 10, [0] + [1] * 19
    ask = partial(observe, echo, *rows, positive=1, threshold=0.5)
    assert ask(metric="disparate_impact").verdict == "holds"
    assert ask(metric="disparate_impact", max_gap=0.05).verdict == "violated"
    assert ask(metric="statistical_parity", min_ratio=0.95).verdict == "violated"


def test_every_group_gets_an_exact_binomial_interval(echo):
    report = observe(echo, "a" * 10 + "b" * 2 + "c", [1] * 3 + [0] * 9 + [1])
    groups = report.to_dict()["populations"]["observed"]["groups"]
    for group, (hits, rows) in zip(groups, [(3, 10), (0, 2), (1, 1)], strict=True):
        interval = group["statistical"]["positive"]
        expected = binomtest(hits, rows).proportion_ci()
        assert (interval["lower"], interval["upper"]) == pytest.approx(expected, abs=2e-6)
    assert groups[1]["statistical"]["positive"]["upper"] == pytest.approx(0.84, abs=0.005)


@pytest.mark.parametrize("name", ["a", "g=a", {"g": "a"}])
def test_ratios_to_a_reference(echo, name):
    report = observe(echo, "aabbbbcc", [1, 0, 1, 0, 0, 0, 1, 1], reference=name)
    reference = report.to_dict()["populations"]["observed"]["reference"]
    assert [each["ratio"]["lower"] for each in reference["ratios"]] == ["1/2", "2"]
    assert (reference["mean"]["lower"], reference["others_pooled"]["lower"]) == ("5/4", "1")


def test_each_attribute_alone_equals_its_own_run(echo):
    table = pd.DataFrame(
        {"a": list("xxyyy"), "b": ["u", "v", "u", None, "v"], "p": [1, 0, 1, 1, 0]}
    )
    alone = fairverify.exact(echo, table, sensitive=["a", "b"]).to_dict()["attributes"]
    for name in "ab":
        own = fairverify.exact(echo, table, sensitive=name).to_dict()["populations"]["observed"]
        assert alone[name] == own


quarters = st.integers(0, 4).map(lambda count: Rational(count, 4))
bounds = st.tuples(quarters, quarters).map(lambda ends: Bound(*sorted(ends)))


@settings(max_examples=60)
@given(st.lists(st.tuples(bounds, bounds, quarters), min_size=2, max_size=3))
def test_a_metric_of_open_bounds_holds_every_value_that_they_allow(groups):
    def rates(true, false, base):
        return GroupRates(true, true, false, base)

    def corners(true, false, base):
        ends = itertools.product({true.lower, true.upper}, {false.lower, false.upper})
        return [rates(Bound.exactly(t), Bound.exactly(f), base) for t, f in ends]

    for each in METRICS.values():
        bound = each.formula([rates(*group) for group in groups])
        for point in itertools.product(*(corners(*group) for group in groups)):
            value = each.formula(point)
            if bound and value:
                assert bound.lower <= value.lower == value.upper <= bound.upper
            elif bound:
                # What may be undefined must not be decided at any limit strictly inside 0 to 1.
                assert (bound.lower, bound.upper) == (0, 1)


def test_only_an_exact_bound_is_a_float():
    assert float(Bound.exactly(Rational(3 * 10**400 + 1, 8 * 10**400))) == 0.375
    with pytest.raises(ValueError, match=r"from 0\.25 to 0\.5.*\.lower"):
        float(Bound(Rational(1, 4), Rational(1, 2)))
