"""An audit's figures, against other libraries and published ones."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import MetricFrame, false_positive_rate, selection_rate, true_positive_rate
from scipy.stats import fisher_exact, ttest_ind
from sklearn.metrics import accuracy_score, precision_score, roc_auc_score

from fairverify import audit
from fairverify._analyses.audit.findings import fisher
from tests.support.data import shared
from tests.support.people import counted, groups, rate


@pytest.mark.parametrize("weight", [None, "weight"])
def test_rates_and_auc_equal_fairlearns_and_scikit_learns(loans, weight):
    attributes = ["sex", "race"]
    report = audit(
        loans, scores="score", threshold=0.5, sensitive=attributes, label="repaid", weight=weight
    )
    assert [view.attributes for view in report.views] == [("sex",), ("race",), ("sex", "race")]
    measures = {
        "positive": selection_rate,
        "true_positive": true_positive_rate,
        "false_positive": false_positive_rate,
        "accuracy": accuracy_score,
        "precision": precision_score,
    }
    weights = loans[weight] if weight else pd.Series(1, loans.index)
    expected = MetricFrame(
        metrics=measures,
        y_true=loans["repaid"],
        y_pred=loans["approved"],
        sensitive_features=loans[attributes],
        sample_params={name: {"sample_weight": weights} for name in measures},
    ).by_group
    for key, rows in loans[loans["race"] != "Rare"].groupby(attributes):
        entry = groups(report, 2)[", ".join(key)]
        found = {
            n: float(Fraction(b["lower"])) for n, b in (entry["rates"] | entry["derived"]).items()
        }
        assert found == pytest.approx(expected.loc[key].to_dict())
        auc = roc_auc_score(rows["repaid"], rows["score"], sample_weight=weights[rows.index])
        assert entry["auc"] == pytest.approx(auc)
        assert (entry["p_value"] is None) == bool(weight)


def test_figures_against_the_reference(loans):
    report = audit(loans, scores="score", threshold=0.5, sensitive="sex", label="repaid")
    women, men = (loans[loans["sex"] == sex] for sex in ("Female", "Male"))
    entry = groups(report)["Female"]
    table = [[own["approved"].sum(), (1 - own["approved"]).sum()] for own in (women, men)]
    assert entry["p_value"] == pytest.approx(fisher_exact(table)[1], rel=1e-6, abs=0)
    t = ttest_ind(women["score"], men["score"]).statistic
    assert entry["smd"] == pytest.approx(t * (1 / len(women) + 1 / len(men)) ** 0.5)
    gap = men["approved"].mean() - women["approved"].mean()
    assert float(Fraction(entry["difference"])) == pytest.approx(-gap)
    assert entry["shortfall"] == round(gap * len(women))
    assert groups(report)["Male"]["ratio"]["value"] == "1"
    assert sum(band["rows"] for band in entry["calibration"]) == len(women)
    for band in entry["calibration"]:
        own = women[women["score"].between(float(band["lowest"]), float(band["highest"]))]
        assert (band["mean_score"], band["favourable"]) == pytest.approx(
            (own["score"].mean(), own["repaid"].mean())
        )


def test_fishers_p_equals_scipys():
    rng = np.random.default_rng(0)
    tables = [rng.integers(0, most, 4).tolist() for most in (3, 12, 300) for _ in range(25)]
    tables += [[5, 5, 5, 5], [0, 9, 0, 4], [250_000, 249_000, 249_100, 250_300], [1, 40, 9000, 20]]
    for a, b, c, d in tables:
        if a + b and c + d:
            expected = fisher_exact([[a, b], [c, d]])[1]
            assert fisher(a, a + b, c, c + d) == pytest.approx(expected, rel=1e-6, abs=1e-300)


def test_propublicas_false_positive_rates():
    table, common = shared("data/compas.csv"), {"sensitive": "race", "label": "two_year_recid"}
    flagged = groups(audit(table, scores="decile_score", threshold=5, **common))
    cleared = groups(
        audit(
            table,
            scores="decile_score",
            threshold=4,
            lower_is_better=True,
            label_positive=0,
            **common,
        )
    )
    for race, published in (("African-American", 44.85), ("Caucasian", 23.45)):
        assert round(float(rate(flagged[race], "false_positive")) * 100, 2) == published
        assert 1 - rate(cleared[race], "true_positive") == rate(flagged[race], "false_positive")
        assert cleared[race]["auc"] == pytest.approx(flagged[race]["auc"])


@pytest.mark.parametrize("kind", [np.float64, np.float32, str])
@pytest.mark.parametrize(
    ("threshold", "lower", "selected"),
    [
        (0.35, False, "3/4"),
        ("0.350000000000000000001", False, "1/2"),
        (0.7, False, "1/4"),
        (0.6, True, "3/4"),
        ("0.599999999", True, "1/2"),
        (-1e30, False, "1"),
        (1e200, False, "0"),
    ],
)
def test_a_score_is_the_decimal_that_it_prints_as(kind, threshold, lower, selected):
    table = {"s": np.array([0.1, 0.35, 0.6, 0.7]).astype(kind), "g": ["a"] * 4}
    report = audit(table, scores="s", threshold=threshold, lower_is_better=lower, sensitive="g")
    assert report.to_dict()["selection"]["selected"] == selected


@pytest.mark.parametrize(
    ("options", "threshold", "selected", "tied"),
    [
        ({"top": 0.3}, "8", "3/10", 0),
        ({"top": 0.4}, "5", "3/5", 3),
        ({"top": 0.6}, "5", "3/5", 0),
        ({"top": 0.11, "lower_is_better": True}, "2", "1/5", 0),
        ({"top": 0.5, "weight": "w"}, "10", "1/2", 0),
        ({}, "5", "3/10", 0),
        ({"lower_is_better": True}, "5", "2/5", 0),
    ],
)
def test_cut_offs_by_rank(options, threshold, selected, tied):
    table = {"s": [1, 2, 3, 4, 5, 5, 5, 8, 9, 10], "g": ["a", "b"] * 5, "w": [1] * 9 + [9]}
    report = audit(table, scores="s", sensitive="g", **options)
    own = report.to_dict()["selection"]
    assert (own["threshold"], own["selected"], own["tied_rows"]) == (threshold, selected, tied)
    assert ("are tied" in str(report)) == bool(tied)


def test_a_tie_that_selects_everyone_does_not_make_it_hold():
    table = counted(("a", 90, 1000), ("b", 10, 1000))
    report = audit(table, scores="d", top=0.1, sensitive="g")
    assert (report.verdict, groups(report)["b"]["ratio"]["value"]) == ("undecided", "1")
    assert "tied at the cut-off" in report.warnings[0]


@pytest.mark.parametrize(("hits", "verdict"), [(500, "holds"), (1000, "undecided")])
def test_a_tie_for_the_best_score_can_hold_unless_all_have_it(hits, verdict):
    table = counted(("a", hits, 1000), ("b", hits, 1000))
    assert audit(table, scores="d", top=0.1, sensitive="g").verdict == verdict


@pytest.mark.parametrize(
    "options",
    [{}, {"lower_is_better": True}, {"reference": "Female", "weight": "weight", "within": "race"}],
)
def test_each_step_of_a_sweep_is_the_audit_at_that_threshold(loans, options):
    options = {"scores": "score", "sensitive": "sex", "label": "repaid", **options}
    steps = audit(loans, sweep=True, **options).to_dict()["views"][0]["sweep"]
    assert [float(step["threshold"]) for step in steps] == sorted(set(loans["score"]))
    for step in steps[::22]:
        report = audit(loans, threshold=step["threshold"], confidence=0, **options)
        assert step["selected"] == report.to_dict()["selection"]["selected"]
        ratios = [entry["ratio"]["value"] for entry in groups(report).values()]
        assert step["ratio"] == (None if None in ratios else min(ratios, key=Fraction))
        if not options.keys() & {"lower_is_better", "weight"}:
            right = (loans["score"] >= float(step["threshold"])) == loans["repaid"]
            assert Fraction(step["accuracy"]) == Fraction(int(right.sum()), len(loans))


def test_a_sweep_of_many_scores_takes_200_quantiles():
    table = {"s": np.arange(1000) / 8, "g": ["a", "b"] * 500}
    steps = audit(table, scores="s", sensitive="g", sweep=True).to_dict()["views"][0]["sweep"]
    assert [Fraction(step["selected"]) for step in steps] == [
        Fraction(200 - at, 200) for at in range(200)
    ]


def test_a_sweep_takes_fewer_cut_offs_among_many_strata(monkeypatch):
    monkeypatch.setattr("fairverify._analyses.audit.findings._MOST_RATES", 400)
    rows = np.arange(2000)
    table = {"s": rows // 20, "g": rows % 2, "branch": rows // 2 % 10}
    steps = audit(table, scores="s", sensitive="g", within="branch", sweep=True).views[0].sweep
    assert [step.ratio for step in steps] == [1] * 20


def test_the_tables_of_local_law_144():
    """Only a category under 2% may be left out, and the ratio is always to the highest."""
    cells = ("a", 240, 500), ("b", 180, 450), ("c", 15, 25), ("d", 10, 10), (None, 15, 15)
    table = counted(*cells).assign(s=lambda rows: rows["d"] * 10 + rows.index % 2)
    report = audit(table, scores="s", threshold=10, sensitive="g", reference="b")
    (view,) = report.to_dict()["views"]
    lines = [list(line.values())[1:] for line in view["local_law_144"]["selection"]]
    assert view["unknown"] == 15
    assert lines == [
        [500, 240, "12/25", "4/5", False],
        [450, 180, "2/5", "2/3", False],
        [25, 15, "3/5", "1", False],
        [10, 10, "1", None, True],
    ]
    above = (table["s"] > table["s"].median()).groupby(table["g"]).sum()
    assert [line["hits"] for line in view["local_law_144"]["scoring"]] == above.tolist()


@pytest.mark.parametrize("cut", [{}, {"top": 0.3}, {"lower_is_better": True}])
@pytest.mark.parametrize("seed", range(5))
def test_weights_move_a_cut_off_as_repeated_rows_do(cut, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"g": [*"ab"] * 10, "s": rng.permutation(20), "w": rng.integers(0, 9, 20)})
    repeated = table.loc[table.index.repeat(table["w"])]
    weighted, plain = (
        audit(rows, scores="s", sensitive="g", weight=w, **cut).to_dict()["selection"]
        for rows, w in ((table, "w"), (repeated, None))
    )
    assert float(weighted["median"]) == repeated["s"].median()
    assert (weighted["selected"], weighted["threshold"]) == (plain["selected"], plain["threshold"])


def test_the_laws_median_is_by_head_count():
    table = {"g": [*"ab"] * 100, "s": range(200), "w": [1] * 100 + [9] * 100}
    (view,) = audit(table, scores="s", threshold=50, sensitive="g", weight="w").views
    assert [line.hits for line in view.local_law_144["scoring"]] == [50, 50]


@pytest.mark.parametrize(
    ("metric", "label", "decision"),
    [
        ("true_positive_ratio", 1, 1),
        ("false_negative_ratio", 1, 0),
        ("false_positive_ratio", 0, 1),
        ("true_negative_ratio", 0, 0),
    ],
)
def test_ratios_of_error_rates(loans, metric, label, decision):
    report = audit(loans, decisions="approved", sensitive="sex", label="repaid", metric=metric)
    rows = loans[loans["repaid"] == label]
    rates = (rows["approved"] == decision).groupby(rows["sex"]).mean()
    found = report.views[0].metrics[metric]
    assert (float(found.value), found.decides) == (pytest.approx(rates.min() / rates.max()), True)
    assert found.low < found.value < found.high


def test_merged_groups_and_chosen_intersections(loans):
    options = {"decisions": "approved", "sensitive": ["sex", "race", "income:50"]}
    merged = audit(loans, merge="Other=Asian,race=Rare", cross="race,sex", **options)
    renamed = loans.replace({"Asian": "Other", "Rare": "Other"})
    expected = audit(renamed, cross="sex, Race", **options)
    assert [view.attributes for view in merged.views[3:]] == [("sex", "race")]
    assert groups(merged, 3) == groups(expected, 3)


def test_the_usual_rule_stands_beside_the_verdict():
    report = audit(counted(("a", 393, 1000), ("b", 500, 1000)), decisions="d", sensitive="g")
    assert (report.verdict, groups(report)["a"]["usual_rule"]) == ("undecided", True)
    assert "significantly under 1, flags g=a." in str(report)


def test_no_file_holds_one_persons_values(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"g": [*"ab"] * 300 + ["c"], "s": rng.random(601).round(7)})
    table["y"] = rng.random(601) < table["s"]
    options = {"scores": "s", "threshold": 0.5, "label": "y", "sensitive": "g", "law_144": True}
    report = audit(table, html=tmp_path / "a.html", **options)
    text = report.to_json() + (tmp_path / "a.html").read_text(encoding="utf-8")
    assert [score for score in table["s"] if str(score) in text] == [table["s"].median()]
    assert groups(report)["c"]["rates"]["positive"] is None
    assert report.views[0].local_law_144["selection"][2].hits is None


@pytest.mark.parametrize("direction", ["higher_is_better", "lower_is_better"])
def test_a_sweep_gives_nobodys_score_away(direction):
    pay = np.random.default_rng(0).normal(50_000, 9000, 400).round(2)
    options = {"scores": "pay", "threshold": 52_000, "sensitive": "g", direction: True}
    report = audit({"g": [*"ab"] * 200, "pay": pay}, sweep=True, **options)
    steps = report.views[0].sweep
    assert len(steps) == 80
    for step in steps:
        cut = float(step.threshold)
        assert cut not in pay
        selected = pay >= cut if direction == "higher_is_better" else pay <= cut
        assert step.selected * 400 == selected.sum()
