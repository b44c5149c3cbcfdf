"""`compare` against sums on paper, scikit-learn, the bootstrap and a known population."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import skops.io
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import fairverify
from tests.support.browser import Page
from tests.support.cli import run
from tests.support.lending import assert_reports, borrowers, figures

TABLE = borrowers(6000, 0)
ROLES = {"sensitive": "race", "label": "bad", "label_positive": 0}
ASKED = ROLES | {"lower_is_better": True, "top": 0.7}


def approved(column, table=TABLE):
    return 1 * (table[column].rank() <= np.ceil(0.7 * len(table)))


def compared(*columns, table=TABLE, **options):
    return fairverify.compare(table, scores=columns, **ASKED | options)


def test_the_figures_are_those_of_each_score_at_the_same_share():
    report = compared("champion", "fairer", "noisy").to_dict()
    for entry in report["models"]:
        expected = figures(approved(entry["name"]), TABLE.race, 1 - TABLE.bad)
        assert_reports(entry, expected)
        assert Fraction(entry["ratio"]) == expected["disparate_impact"]
        assert entry["auc"] == pytest.approx(roc_auc_score(TABLE.bad, TABLE[entry["name"]]))
    assert [entry.get("is_alternative") for entry in report["models"]] == [None, True, False]


def test_the_intervals_are_those_of_a_paired_bootstrap():
    table = TABLE.assign(old=approved("champion"), new=approved("noisy"))

    def changes(rows):
        black, bad = rows.race.to_numpy() == "Black", rows.bad.to_numpy()
        old, new = (
            np.array(
                [yes[black].mean() / yes[~black].mean(), bad[yes].mean(), roc_auc_score(bad, s)]
            )
            for yes, s in (
                (rows.old.to_numpy() > 0, rows.champion),
                (rows.new.to_numpy() > 0, rows.noisy),
            )
        )
        return new - old

    drawn = [changes(table.sample(frac=1, replace=True, random_state=n)) for n in range(150)]
    entry = compared("champion", "noisy").to_dict()["models"][1]
    keys = "ratio_change", "bad_rate_change", "auc_change"
    for key, value, spread in zip(keys, changes(table), np.std(drawn, axis=0), strict=True):
        assert entry[key]["value"] == pytest.approx(value)
        assert entry[key]["high"] - entry[key]["low"] == pytest.approx(3.92 * spread, rel=0.15)


def test_more_challengers_widen_each_interval():
    one, three = (
        compared("champion", "fairer", *others).models[1].difference.ratio_change
        for others in ((), ("noisy", "worse"))
    )
    assert (three.high - three.value) / (one.high - one.value) == pytest.approx(2.394 / 1.96, 1e-3)


def test_a_challenger_that_is_truly_no_fairer_is_seldom_called_an_alternative():
    # benchmarks/compare.py makes many more draws, at both limits.
    found = [compared("noisy", "twin", table=borrowers(1500, n), max_loss=5) for n in range(40)]
    assert sum(each.exit_code == 1 for each in found) <= 2


def test_exit_codes():
    copied = TABLE.assign(copy=TABLE.champion * 2)
    assert compared("champion", "worse", "copy", table=copied).exit_code == 0
    assert compared("champion", "fairer", "worse").exit_code == 1
    assert compared("champion", "fairer", table=TABLE[:300]).exit_code == 3


def test_points_beside_a_risk_are_not_read_upside_down():
    assert compared("champion", "points", table=TABLE.assign(points=-TABLE.fairer)).exit_code == 1


@pytest.mark.parametrize("unsaid", ["top", "lower_is_better"])
def test_an_alternative_is_not_hidden_by_what_was_not_stated(unsaid):
    assert compared("champion", "fairer", **{unsaid: None}).exit_code != 0


def test_a_code_among_a_challengers_scores_stops_a_pass():
    table = TABLE.assign(fairer=TABLE.fairer.mask(TABLE.index % 4 == 0, -9999))
    assert "-9999" in compared("champion", "fairer", table=table).to_dict()["doubts"][0]


def test_counts_give_what_the_rows_would():
    counts = np.random.default_rng(1).integers(1, 4, len(TABLE))
    rows, counted = TABLE.loc[TABLE.index.repeat(counts)], TABLE.assign(n=counts)
    one = compared("champion", "fairer", table=rows, as_is="*").models[1]
    other = compared("champion", "fairer", table=counted, count="n").models[1]
    assert one.ratio == other.ratio
    for name, interval in vars(one.difference).items():
        assert vars(getattr(other.difference, name)) == pytest.approx(vars(interval))


def test_the_reference_and_the_given_rows():
    entry = compared("champion", "fairer", reference="Black", given="income > 0").models[0]
    among = TABLE[TABLE.income > 0]
    rates = approved("champion", among).groupby(among.race).mean()
    assert float(entry.ratio) == pytest.approx(rates.White / rates.Black)


def test_models_and_columns_on_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    training = borrowers(3000, 1)
    model = LogisticRegression().fit(training[["income"]], training.bad)
    skops.io.dump(model, "new.skops")
    TABLE.to_csv("loans.csv", index=False)
    flags = "--sensitive race --label bad --label-positive 0 --lower-is-better --top 0.7 --json"
    for first, second in (
        ("--scores champion", "--model new.skops"),
        ("--model new.skops", "--scores champion"),
    ):
        outcome = run("compare", "loans.csv", *f"{first} {second} {flags} --html page.html".split())
        by_name = {entry["name"]: entry for entry in outcome.json["models"]}
        assert list(by_name) == [first.split()[1], second.split()[1]]
        chances = pd.DataFrame({"p": model.predict_proba(TABLE[["income"]])[:, 1]})
        assert_reports(
            by_name["new.skops"], figures(approved("p", chances), TABLE.race, 1 - TABLE.bad)
        )
        assert "svg" in Page((tmp_path / "page.html").read_text()).tags


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scores": ["champion"]}, "two or more"),
        ({"scores": ["champion", "fairr"]}, "fairer"),
        ({"scores": ["champion", "race"]}, "race"),
        ({"scores": ["champion", "gapped"]}, "has no value"),
        ({"label": None, "label_positive": None}, "--label"),
        ({"top": 1}, "approves everyone"),
        ({"champion": "other"}, "is not compared"),
    ],
)
def test_bad_input(options, message):
    table = TABLE.assign(gapped=TABLE.fairer.mask(TABLE.index == 7))
    with pytest.raises(fairverify.InputError, match=message):
        fairverify.compare(table, **ASKED | {"scores": ["champion", "fairer"]} | options)


def test_a_challenger_is_not_turned_over_to_match_a_champion_that_ranks_badly():
    useless = TABLE.twin - TABLE.champion + (TABLE.race == "Black") - 0.2 * TABLE.bad
    result = compared("useless", "fairer", table=TABLE.assign(useless=useless))
    assert result.exit_code == 1
    assert result.models[1].performance.auc == pytest.approx(roc_auc_score(TABLE.bad, TABLE.fairer))


def test_grades_that_fail_for_two_reasons_around_the_cut_off_settle_nothing():
    # The best grade alone is less fair, and both together have too many bad loans.
    is_best = (TABLE.fairer.rank(pct=True) < 0.6) & (
        (TABLE.race == "White") | (TABLE.index % 2 == 0)
    )
    grade = np.select([is_best, TABLE.fairer.rank(pct=True) < 0.85], [1, 2], 3)
    assert compared("champion", "grade", table=TABLE.assign(grade=grade)).exit_code == 3


def test_a_table_that_is_mostly_of_unknown_group_stops_a_pass():
    table = TABLE.assign(race=TABLE.race.where(TABLE.index % 3 == 0))
    assert "most of them" in compared("champion", "worse", table=table).to_dict()["doubts"][0]
    assert compared("champion", "worse", table=table, as_is="race").exit_code == 0


def test_labels_that_are_all_alike_are_refused():
    with pytest.raises(fairverify.InputError, match="good and bad outcomes"):
        compared("champion", "fairer", table=TABLE.assign(bad=0))
