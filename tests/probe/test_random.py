"""The random method's scores, against sums over every input."""

import itertools
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

import fairverify

TWO_ROWS = pd.DataFrame({"x": [0, 999], "y": [0, 999], "sex": ["F", "M"]})


def higher_bar_for_women(rows):
    """Accepts 7 in 10 men and 5 in 10 women, and 2 in 10 inputs change."""
    return rows.x >= np.where(rows.sex == "F", 500, 300)


@pytest.mark.parametrize("seed", range(8))
def test_a_budget_that_covers_the_space_gives_the_exact_scores(seed):
    chance = np.random.default_rng(seed)
    jobs, races = ["a", "b", "c"], ["p", "q", "r"]
    grid = list(itertools.product(range(-2, 4), jobs, races, [False, True]))
    usual = {key[:2]: chance.random() < 0.5 for key in grid}
    truth = {key: usual[key[:2]] ^ (chance.random() < 0.1) for key in grid}
    table = pd.DataFrame({"n": [-2, 3, 3], "job": jobs, "race": races, "old": [True, False, True]})

    result = fairverify.probe(
        lambda rows: [truth[key] for key in rows.itertuples(index=False, name=None)],
        table,
        sensitive=["race", "old"],
        method="random",
        seed=seed,
    )

    groups = list(itertools.product(races, [False, True]))
    changing = {key for key in usual if len({truth[*key, *group] for group in groups}) == 2}
    rates = [Fraction(sum(truth[*key, *group] for key in usual), 18) for group in groups]
    assert result.generated == 18
    assert result.to_dict()["exhaustive"]
    assert {(w.a["n"], w.a["job"]) for w in result.witnesses} == changing
    assert result.causal_score.estimate == Fraction(len(changing), 18)
    assert result.group_score.estimate == max(rates) - min(rates)
    assert [Fraction(g["positive"]["estimate"]) for g in result.to_dict()["groups"]] == rates


def test_intervals_cover_the_true_scores_as_often_as_they_claim():
    results = [
        fairverify.probe(
            higher_bar_for_women, TWO_ROWS, sensitive="sex", method="random", budget=400, seed=seed
        )
        for seed in range(200)
    ]
    for scores in ([r.causal_score for r in results], [r.group_score for r in results]):
        # 190 are expected, with a standard deviation of 3.
        assert sum(s.interval.lower <= 0.2 <= s.interval.upper for s in scores) >= 184
        assert np.mean([float(s.estimate) for s in scores]) == pytest.approx(0.2, abs=0.01)


def test_the_interval_is_clopper_pearson_even_without_a_find():
    for model in (higher_bar_for_women, lambda rows: rows.x > 5):
        result = fairverify.probe(model, TWO_ROWS, sensitive="sex", method="random", budget=11)
        expected = binomtest(result.discriminatory, 11).proportion_ci(method="exact")
        interval = result.causal_score.interval
        assert (interval.lower, interval.upper) == pytest.approx(tuple(expected), abs=2e-6)


def test_opposite_treatment_cancels_in_the_group_score_but_not_in_the_causal_score():
    table = pd.DataFrame({"x": [0, 9], "sex": ["F", "M"]})
    result = fairverify.probe(
        lambda rows: (rows.x < 5) == (rows.sex == "F"), table, sensitive="sex", method="random"
    )
    assert (result.causal_score.estimate, result.group_score.estimate) == (1, 0)


def test_positive_chooses_whose_rates_are_shown():
    table = pd.DataFrame({"x": [0, 9], "sex": ["F", "M"]})

    def rates(**options):
        result = fairverify.probe(
            lambda rows: np.where(rows.x >= np.where(rows.sex == "F", 7, 4), "yes", "no"),
            table,
            sensitive="sex",
            method="random",
            **options,
        )
        return [group["positive"]["estimate"] for group in result.to_dict()["groups"]]

    assert rates() == ["3/10", "3/5"]
    assert rates(positive="no") == ["7/10", "2/5"]


def test_a_space_too_large_to_number_is_sampled_uniformly():
    table = TWO_ROWS.assign(**{f"z{at}": [0, 10**6] for at in range(5)})
    result = fairverify.probe(
        higher_bar_for_women, table, sensitive="sex", method="random", budget=3000
    )
    assert result.generated == 3000
    assert float(result.causal_score.estimate) == pytest.approx(0.2, abs=0.025)


def test_a_band_is_rated_over_its_values_and_a_pair_spans_two_bands():
    table = pd.DataFrame({"x": [0, 9999, 5, 5, 5], "age": [20, 30, 40, 50, 60]})
    result = fairverify.probe(
        lambda rows: rows.age == 60, table, sensitive="age:25", method="random", budget=2000
    )
    assert result.discriminatory == 2000
    assert {frozenset((w.a["age"], w.b["age"])) for w in result.witnesses} == {frozenset((20, 60))}
    assert result.group_score.interval.lower < 1 / 4 < result.group_score.interval.upper


def test_with_more_classes_any_change_counts():
    table = pd.DataFrame({"x": [0, 2], "sex": [0, 1]})
    options = {"sensitive": "sex", "method": "random"}

    def grade(rows):
        return (rows.x + rows.sex).clip(upper=2)

    result = fairverify.probe(grade, table, **options)
    assert (result.causal_score.estimate, result.group_score) == (Fraction(2, 3), None)
    assert fairverify.probe(grade, table, positive=2, **options).group_score.estimate == Fraction(
        1, 3
    )
