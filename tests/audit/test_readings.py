"""A verdict must stand under each other reading of what was not stated."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from fairverify import InputError, audit
from tests.support.people import counted, groups, rate

DECIDED = {"decisions": "d", "positive": 1, "sensitive": "g"}
SCORED = {"scores": "s", "higher_is_better": True, "sensitive": "g"}
FAIR = ("a", 600, 1000), ("b", 600, 1000)


def assert_withheld(flag, table, **options):
    report = audit(table, **options)
    assert (report.verdict, report.exit_code) == ("undecided", 3)
    assert flag in report.to_dict()["doubts"][0]
    assert flag in "".join(str(report).splitlines()[:3])


def assert_earned(verdict, table, **options):
    report = audit(table, **options)
    assert (report.verdict, report.to_dict()["doubts"]) == (verdict, [])


def scores(**spreads):
    rng = np.random.default_rng(0)
    values = [rng.normal(mean, spread, 3000).round() for mean, spread in spreads.values()]
    return pd.DataFrame({"g": np.repeat([*spreads], 3000), "s": np.concatenate(values)})


def test_the_good_decision():
    table, unsaid = counted(("a", 990, 1000), ("b", 950, 1000)), DECIDED | {"positive": None}
    assert_withheld("--positive", table, **unsaid)
    assert_earned("holds", table, **DECIDED)
    assert_earned("holds", counted(*FAIR), **unsaid)
    with pytest.raises(InputError, match="--positive"):
        audit(table, **unsaid, strict=True)


def test_a_violation_is_asked_again_only_on_a_sign():
    table = counted(("a", 100, 1000), ("b", 200, 1000)).assign(denied=lambda rows: rows["d"])
    assert_earned("violated", table, decisions="d", sensitive="g")
    assert_withheld("--positive", table, decisions="denied", sensitive="g")


def test_several_good_decisions():
    table = {
        "g": [*"aaabbb"],
        "d": ["hired", "Declined", "rejected", "hired", "no show", "no show"],
    }
    report = audit(table, **DECIDED | {"positive": ["hired", "declined"]})
    assert [str(rate(entry)) for entry in groups(report).values()] == ["2/3", "1/3"]
    with pytest.raises(InputError, match="'hird' never occurs"):
        audit(table, **DECIDED | {"positive": ["declined", "hird"]})


def test_the_good_label():
    """Decisions and labels are unrelated overall, so neither says which way up the other is."""
    cells = [(g, 1, 500, 1000) for g in "ab"] + [("a", 0, 300, 1000), ("b", 0, 700, 1000)]
    table = counted(*cells, columns=("g", "y"))
    options = DECIDED | {"label": "y", "metric": "equal_opportunity"}
    assert_withheld("--label-positive", table, **options)
    assert_earned("holds", table, **options, label_positive=1)


@pytest.mark.parametrize("cut", [{"threshold": 530}, {"top": 0.2}])
def test_the_direction_of_a_score(cut):
    table, options = scores(a=(600, 60), b=(600, 60)), SCORED | cut
    table.loc[(table["g"] == "a") & table["s"].between(530, 560), "s"] -= 30
    assert_earned("holds", table, **options)
    assert_withheld("--lower-is-better", table, **options | {"higher_is_better": None})


def test_a_score_that_runs_against_the_label_in_one_group():
    table = scores(a=(600, 60), b=(600, 60), c=(600, 60))
    table["y"] = (table["s"] > 600) ^ (table["g"] == "c")
    options = {"scores": "s", "threshold": 600, "label": "y", "sensitive": "g"}
    assert_withheld("In g=c, 's' runs against 'y'", table, **options)
    assert_earned("holds", table, **options, higher_is_better=True)


def test_the_median_as_cut_off():
    table = scores(a=(600, 30), b=(600, 70))
    assert_withheld("--threshold", table, **SCORED)
    assert_earned("holds", table, **SCORED, top=0.5)
    assert_earned("holds", scores(a=(600, 50), b=(600, 50)), scores="s", sensitive="g")


def test_a_cut_off_that_divides_nobody():
    table = scores(a=(600, 30), b=(700, 30))
    assert_withheld("100.0% of the rows are selected", table, **SCORED, threshold=0.5)
    assert_withheld(
        "0.0% of the rows", table, **SCORED, threshold=5000, metric="statistical_parity"
    )
    assert_earned("holds", table, **SCORED, threshold=0.5, as_is="s")


def test_a_model_that_approves_nearly_everyone():
    table = scores(a=(600, 50), b=(650, 50))
    defaults = np.random.default_rng(0).random(6000) < 1 / (1 + np.exp((table["s"] - 480) / 30))
    model = LogisticRegression().fit(table[["s"]], defaults)
    options = {"model": model, "positive": False, "sensitive": "g"}
    assert_withheld("--threshold", table, **options)
    assert_earned("holds", table, **options, threshold=0.5)


@pytest.mark.parametrize(("code", "group"), [(8888, "a"), (-1, "b")])
def test_a_code_among_the_scores(code, group):
    table = scores(a=(650, 60), b=(680, 60))
    table.loc[(table["g"] == group) & (table.index % 3 == 0), "s"] = code
    options = SCORED | {"threshold": 680}
    assert_withheld(f"s not in ({code})", table, **options)
    assert_earned("violated", table, **options, given=f"s not in ({code})")


def test_counts_give_the_audit_of_repeated_rows(loans):
    table = loans.head(600).assign(n=lambda rows: rows.index % 4, p=0.25 + loans["income"] / 200)
    table = table.assign(q=1 - table["p"])
    options = {"scores": "score", "top": 0.4, "label": "repaid", "sensitive": ["sex", "race"]}
    options |= {"group_shares": "r=p,q", "cross": "sex,r", "as_is": "*", "within": "income:50"}
    by_count = audit(table, count="n", **options).to_dict()
    repeated = audit(table.loc[table.index.repeat(table["n"])], **options).to_dict()
    assert by_count["selection"] == repeated["selection"]
    for first, second in zip(by_count["views"], repeated["views"], strict=True):
        assert first["local_law_144"] == second["local_law_144"]
        for one, other in zip(first["groups"], second["groups"], strict=True):
            assert (one["ratio"] or {}) == pytest.approx(other["ratio"] or {})
            for key in ("rows", "p_value", "smd", "shortfall"):
                assert one[key] == pytest.approx(other[key]), key
    with pytest.raises(InputError, match="whole numbers"):
        audit(table, count="weight", **options)


def test_weights_that_may_be_counts():
    table = pd.DataFrame({"g": [*"aabb"], "d": [1, 0] * 2, "w": [500, 1500, 900, 1100]})
    assert_withheld("--count", table, **DECIDED, weight="w")
    assert_earned("violated", table, **DECIDED, count="w")
    survey = counted(*FAIR, ("c", 2, 5)).assign(w=lambda rows: 5000 + rows.index % 7)
    assert_earned("holds", survey, **DECIDED, weight="w")


@pytest.mark.parametrize("column", ["applicant_id", "income"])
@pytest.mark.parametrize(("hits", "verdict"), [(12, "violated"), (22, "holds")])
def test_people_repeated_by_a_join(column, hits, verdict):
    table = counted(("a", hits, 40), ("b", 22, 40)).assign(**{column: np.arange(80) * 7.5})
    joined = table.merge(pd.DataFrame({"document": range(25)}), how="cross")
    assert_withheld(column, joined, **DECIDED)
    assert_earned(verdict, joined, **DECIDED, as_is=column)


def test_a_branch_is_no_person():
    table = counted(*FAIR).assign(branch_id=lambda rows: rows.index % 50)
    assert_earned("holds", table, **DECIDED)


@pytest.mark.parametrize("confidence", [0, 0.95])
@pytest.mark.parametrize("small", [[("c", 0, 29)], [(f"c{n}", 0, 4) for n in range(9)]])
def test_small_groups_that_fail_alone_or_pooled(small, confidence):
    table, options = counted(*FAIR, *small), DECIDED | {"confidence": confidence}
    assert_withheld("--min-group-size", table, **options)
    assert_earned("holds", table, **options, min_group_size=30)


@pytest.mark.parametrize("extra", [("c", 1, 4), ("c", 29, 29), (None, 400, 400), (None, 2, 9)])
def test_people_who_are_too_few_to_judge_or_do_well_block_nothing(extra):
    table = counted(("a", 400, 1000), ("b", 400, 1000), extra)
    assert_earned("holds", table, **DECIDED)
    assert_earned("holds", table, **DECIDED, max_gap=0.1)


@pytest.mark.parametrize("unknown", [(None, 30, 300), (None, 1800, 3000)])
def test_unknown_rows_that_fail_or_are_most(unknown):
    table = counted(*FAIR, unknown)
    assert_withheld("--as-is g", table, **DECIDED)
    assert_earned("holds", table, **DECIDED, as_is="g")


@pytest.mark.parametrize("others", [[], [(None, 1100, 1500)]])
def test_naming_a_code_for_unknown_does_not_excuse_refusing_those_people(others):
    options = DECIDED | {"unknown": "g=9"}
    table = counted(*FAIR, ("9", 0, 200), *others)
    assert_withheld("--as-is g", table, **options)
    assert_earned("holds", table, **options, as_is="g")
    assert_earned("holds", counted(*FAIR, ("9", 120, 200), *others), **options)


@pytest.mark.parametrize("refused", [("c", 25, 25), (None, 200, 200)])
def test_people_left_out_who_fail_only_if_the_other_decision_is_good(refused):
    table = counted(("a", 500, 1000), ("b", 500, 1000), refused)
    assert_withheld("--positive", table, **DECIDED | {"positive": None})
    assert_earned("holds", table, **DECIDED)


def test_a_code_among_scores_whose_direction_is_unsaid():
    """Low is good. On their real scores, 18% of b and 30% of a are under the cut-off."""
    real = np.linspace(0, 1, 4000)
    coded = np.r_[np.full(600, -1), np.linspace(0.15, 1, 3400)]
    table = pd.DataFrame({"g": np.repeat([*"ab"], 4000), "s": np.r_[real, coded]})
    options = {"scores": "s", "threshold": 0.3, "sensitive": "g"}
    assert_withheld("--lower-is-better", table, **options)
    assert_earned("holds", table, **options, higher_is_better=True)


def test_a_mistyped_amount_does_not_widen_the_usual_limit():
    options = {"amounts": "s", "lower_is_better": True, "sensitive": "g"}
    marked_up, fair = scores(a=(400, 50), b=(440, 50)), scores(a=(400, 50), b=(400, 50))
    marked_up.loc[0, "s"] = fair.loc[0, "s"] = 40_000
    assert_withheld("--max-gap", marked_up, **options)
    assert_earned("holds", marked_up, **options, max_gap=150)
    assert_earned("holds", fair, **options)


def test_a_condition_that_drops_a_group_for_lack_of_a_value():
    table, options = counted(*FAIR, ("c", 0, 200)), DECIDED | {"given": "income > 10"}
    lacking = table.assign(income=np.where(table["g"] == "c", np.nan, 50))
    assert_withheld("Nobody in g=c has a value of 'income'", lacking, **options)
    assert_earned("holds", lacking, **options, as_is="income")
    assert_earned("holds", lacking.fillna({"income": 5}), **options)


def test_a_group_without_labels_is_not_passed_on_its_error_rates():
    cells = [(g, 1, 900, 1000) for g in "ab"] + [("c", None, 0, 500)]
    table = counted(*cells, columns=("g", "y"))
    options = DECIDED | {"label": "y", "label_positive": 1, "metric": "equal_opportunity"}
    assert_withheld("Nobody in g=c has a 'y'", table, **options)
    assert_earned("holds", table, **options, as_is="y")


def test_rows_without_probabilities_that_fail():
    table = counted(*FAIR, (None, 0, 200))
    table = table.join(pd.get_dummies(table["g"], dtype=float).where(table["g"].notna()))
    assert_withheld("--as-is r", table, decisions="d", positive=1, group_shares="r=a,b")


@pytest.mark.parametrize("word", ["Not provided", "?"])
def test_a_group_named_unknown_is_no_yardstick(word):
    table = counted(*FAIR, (word, 480, 500))
    assert_withheld("--unknown", table, **DECIDED)
    assert_earned("holds", table, **DECIDED, unknown=f"g={word}")


def test_a_bare_unknown_code_that_is_a_group_elsewhere():
    cells = [(g, h, 300 if g == 3 else 600, 1000) for g in (1, 2, 3) for h in (1, 2, 3)]
    table, options = counted(*cells, columns=("g", "h")), DECIDED | {"sensitive": ["g", "h"]}
    assert_withheld("--unknown ATTRIBUTE=3", table, **options, unknown="3")
    report = audit(table, **options, unknown="H=3")
    assert (report.verdict, [view.unknown for view in report.views]) == (
        "violated",
        [0, 3000, 3000],
    )


@pytest.mark.parametrize(
    ("now", "options", "code"),
    [
        ([*FAIR, ("c", 17, 28)], {}, 0),
        ([*FAIR, ("c", 0, 28)], {}, 1),
        ([*FAIR, ("c", 6, 10)], {}, 3),
        ([("a", 120, 200), ("b", 120, 200), ("c", 2, 3)], {}, 0),
        ([*FAIR, (None, 21, 35)], {}, 3),
        ([*FAIR, ("c", 21, 35), ("new", 0, 25)], {}, 3),
        ([("a", 0, 1000), ("b", 0, 1000), ("c", 0, 35)], {}, 3),
        ([("a", 600, 1000), ("b", 0, 1000), ("c", 21, 35)], {"reference": "b"}, 3),
        ([("a", 900, 1000), ("b", 980, 1000), ("c", 34, 35)], {"positive": None}, 3),
    ],
)
def test_a_gate_accounts_for_everyone(tmp_path, now, options, code):
    options, path = DECIDED | options, tmp_path / "old.json"
    path.write_text(audit(counted(*FAIR, ("c", 21, 35)), **options).to_json())
    assert audit(counted(*now), **options, baseline=path).exit_code == code


def test_an_unchanged_result_passes_the_gate_either_way_up(tmp_path):
    table, options = counted(("a", 200, 1000), ("b", 700, 1000)), DECIDED | {"positive": None}
    (path := tmp_path / "old.json").write_text(audit(table, **options).to_json())
    report = audit(table, **options, baseline=path)
    assert (report.verdict, report.exit_code) == ("violated", 0)
    assert "reference_ratio   0.286  0.286" in str(report)


def test_a_baseline_without_the_pairs_still_serves(loans, tmp_path):
    options = DECIDED | {"decisions": "approved", "sensitive": ["sex", "race", "income:50"]}
    options |= {"min_ratio": 0.99, "min_group_size": 30}
    stored = audit(loans, **options).to_dict()
    assert [len(view["attributes"]) for view in stored["views"]] == [1, 1, 1, 2, 2, 2, 3]
    del stored["views"][3:6]
    (path := tmp_path / "old.json").write_text(json.dumps(stored))
    assert audit(loans, **options, baseline=path).exit_code == 0
    assert audit(loans, **options, baseline=path, no_cross=True).exit_code == 3
