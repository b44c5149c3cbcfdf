"""Verdicts at a confidence: their error rates, by simulation and by summing over all samples."""

import itertools
import math

import numpy as np
import pytest
from scipy.stats import binom, binomtest
from sympy import Rational

from fairverify._ir.bound import Bound
from fairverify._metrics.confidence import (
    Evidence,
    Proportion,
    View,
    judge,
    least_difference,
    least_ratio,
    more_rows,
)
from fairverify._metrics.definitions import CONTRASTS, ERROR_RATIOS, METRICS, GroupRates, Policy
from fairverify._metrics.grouping import standardised


def policy(*metrics, least=30):
    metrics = metrics or ("reference_ratio",)
    return Policy(metrics, metrics, Rational(1, 10), Rational(4, 5), least)


def groups_of(hits, rows):
    return [{"positive": Proportion.counted(int(h), n)} for h, n in zip(hits, rows, strict=True)]


def share_of(verdict, rates, rows, reference=None, runs=300):
    draws = np.random.default_rng(0).binomial(rows, rates, (runs, len(rows)))
    views = (View(groups_of(hits, rows), reference) for hits in draws)
    return sum(judge([view], policy(), 0.95).verdict == verdict for view in views) / runs


def test_equal_rates_are_rarely_called_violated():
    assert share_of("violated", [0.3] * 6, [35, 60, 150, 400, 1000, 3000]) <= 0.05


def test_many_groups_on_the_limit_are_rarely_called_violated():
    assert share_of("violated", [0.5] * 6 + [0.4] * 6, [400] * 12, runs=150) <= 0.05


@pytest.mark.parametrize("reference", [None, 1])
@pytest.mark.parametrize("rows", [[1000, 1000], [40, 3000]])
def test_a_ratio_just_under_the_limit_rarely_holds(reference, rows):
    assert share_of("holds", [0.399, 0.5], rows, reference, runs=200) <= 0.05


def test_a_ratio_of_064_is_found():
    assert share_of("violated", [0.32, 0.5], [1000, 1000]) >= 0.9


@pytest.mark.parametrize(("n", "m"), list(itertools.product((5, 30, 300), repeat=2)))
def test_the_chance_of_a_wrong_end_summed_over_every_sample(n, m):
    first, second = (
        Evidence([Proportion.counted(hits, rows) for hits in range(rows + 1)]).band(0.025)
        for rows in (n, m)
    )
    first = first.take(np.s_[:, None])
    ratios, differences = least_ratio(first, second), least_difference(first, second)
    for rate in (0.005, 0.02, 0.11, 0.3, 0.5, 0.9, 0.98, 1):
        chances = np.outer(binom.pmf(range(n + 1), n, 0.8 * rate), binom.pmf(range(m + 1), m, rate))
        assert chances[ratios > 0.8].sum() <= 0.025
        assert chances[differences > -0.2 * rate].sum() <= 0.025


@pytest.mark.parametrize(("hits", "rows"), [(0, 2), (7, 35), (40, 40)])
def test_one_rate_has_the_exact_binomial_interval(hits, rows):
    band = Evidence([Proportion.counted(hits, rows)]).band(0.025)
    assert (band.low[0], band.high[0]) == pytest.approx(binomtest(hits, rows).proportion_ci())


def test_unequal_weights_keep_the_error_rate():
    """A tenth of the rows carry most of the weight, and are selected far less often."""
    rng, wrong = np.random.default_rng(0), 0
    for _ in range(300):
        weights = np.where(rng.random(600) < 0.1, 30, 1)
        chosen = rng.random(600) < np.where(weights > 1, 0.25, 0.895)
        sums = [[int((weights[chosen == y] ** k).sum()) for y in (0, 1)] for k in (1, 2)]
        band = Evidence([Proportion.weighted(600, *sums, 30)]).band(0.025)
        wrong += not band.low[0] <= (3 * 0.25 + 0.9 * 0.895) / 3.9 <= band.high[0]
    assert wrong <= 15


def test_values_equal_those_of_exact():
    assert set(CONTRASTS) == {*METRICS, *ERROR_RATIOS}
    rng, groups, rates = np.random.default_rng(1), [], []
    for at in range(4):
        tp, fn, fp, tn = rng.integers(20, 200, 4).tolist()
        counts = {
            "positive": (tp + fp, tp + fn + fp + tn),
            "true_positive": (tp, tp + fn),
            "false_positive": (fp, fp + tn),
            "accuracy": (tp + tn, tp + fn + fp + tn),
            "precision": (tp, tp + fp),
        }
        groups.append({name: Proportion.counted(*pair) for name, pair in counts.items()})
        own = [each.value for each in groups[-1].values()][:3]
        rates.append(GroupRates(*own, Rational(tp + fn, tp + fn + fp + tn), is_reference=at == 2))
    (found,) = judge([View(groups, 2)], policy(*METRICS), 0.95).findings
    for name, metric in METRICS.items():
        assert found[name].value == metric.formula(rates)
        assert found[name].low < float(found[name].value) < found[name].high


def test_only_leading_groups_need_be_compared_with():
    rng = np.random.default_rng(2)
    rows = rng.integers(30, 3000, 40).tolist()
    groups = groups_of(rng.binomial(rows, rng.uniform(0.3, 0.6, 40)), rows)
    band = Evidence([each["positive"] for each in groups]).band(0.025 / math.comb(40, 2))
    floors = least_ratio(band.take(np.s_[:, None]), band)
    np.fill_diagonal(floors, 1)
    found = judge([View(groups)], policy(), 0.95).findings[0]["reference_ratio"].groups
    assert [each.low for each in found.values()] == pytest.approx(floors.min(axis=1))
    assert [each.high for each in found.values()] == pytest.approx(1 / floors.max(axis=0))


def test_the_highest_group_of_the_sample_may_not_be_the_highest():
    groups = groups_of([21, 1500], [40, 3000])
    (found,) = judge([View(groups)], policy(), 0.95).findings
    assert found["reference_ratio"].groups[0].value == Bound.exactly(Rational(1))
    assert found["reference_ratio"].groups[0].verdict == "undecided"


def test_holds_needs_no_sharing_of_the_chance():
    groups = groups_of([500] + [445] * 9, [1000] * 10)
    judgement = judge([View(groups, 0)], policy(), 0.95)
    assert judgement.verdict == "holds"
    assert judgement.findings[0]["reference_ratio"].low == 0.8
    one_more = judge([View([*groups, *groups_of([16], [40])], 0)], policy(), 0.95)
    assert one_more.findings[0]["reference_ratio"].groups[1].verdict == "undecided"


@pytest.mark.parametrize("confidence", [0, 0.95])
@pytest.mark.parametrize("reference", [None, 0])
@pytest.mark.parametrize(("hits", "rows"), [([0, 0], [99, 99]), ([50, 9], [99, 10]), ([5], [99])])
def test_nothing_to_compare_is_undecided(hits, rows, reference, confidence):
    judgement = judge([View(groups_of(hits, rows), reference)], policy(), confidence)
    assert (judgement.verdict, judgement.growth) == ("undecided", None)


def test_without_a_confidence_the_limit_itself_holds():
    assert judge([View(groups_of([3, 3], [5, 4]))], policy(least=0), 0).verdict == "holds"


@pytest.mark.parametrize(("hits", "verdict"), [(35, "violated"), (46, "holds")])
def test_the_rows_asked_for_would_decide(hits, verdict):
    def grown(times):
        return judge(
            [View(groups_of([hits * times, 50 * times], [100 * times] * 2))], policy(), 0.95
        )

    times = math.ceil(grown(1).growth)
    assert (grown(times - 1).verdict, grown(times).verdict) == ("undecided", verdict)
    assert more_rows(200, 7.17) == 1300


def test_a_stratum_without_rows_may_have_any_rate():
    mix = [5, 2, 3]
    whole = standardised([Proportion.counted(5000, 10000)] * 3, mix)
    partial = standardised([Proportion.counted(5000, 10000)] * 2 + [None], mix)
    assert partial.value == Bound(Rational(7, 20), Rational(13, 20))
    views = [View([{"positive": whole}, {"positive": partial}], 0)]
    assert {judge(views, policy(), level).verdict for level in (0, 0.95)} == {"undecided"}
