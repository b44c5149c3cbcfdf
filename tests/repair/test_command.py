"""Confirmation, refusals, and the record of the search."""

import re
from fractions import Fraction
from functools import cache

import numpy as np
import pytest
from lightgbm import Booster, LGBMClassifier
from sklearn.neighbors import KNeighborsClassifier

import fairverify
from fairverify._analyses.repair.goal import Goal, Walks
from fairverify._binding.load import load
from fairverify._binding.people import people_of
from fairverify._options import Options
from tests.support.browser import Page
from tests.support.cli import run
from tests.support.lending import INPUTS, applicants, assert_reports, figures, true_ratio
from tests.support.models import FAMILIES

TABLE, TRAINING = applicants(4000), applicants(3000, seed=1)
ROLES = {"sensitive": "sex", "label": "repaid", "positive": 1}
FLAGS = ("--sensitive", "sex", "--label", "repaid", "--positive", "1")


@cache
def booster():
    model = LGBMClassifier(n_estimators=12, num_leaves=8, learning_rate=0.4, n_jobs=1, verbose=-1)
    return model.fit(TRAINING[INPUTS], TRAINING.repaid)


@cache
def repaired():
    return fairverify.repair(booster(), TABLE, **ROLES)


@pytest.fixture
def files(tmp_path):
    booster().booster_.save_model(tmp_path / "old.txt")
    TABLE.to_csv(tmp_path / "table.csv", index=False)
    return tmp_path / "old.txt", tmp_path / "table.csv"


def test_few_written_models_miss_the_limit_in_truth():
    # benchmarks/repair.py makes many more draws.
    models = [
        fairverify.repair(booster(), applicants(1600, seed), seed=seed, **ROLES).model
        for seed in range(10, 22)
    ]
    ratios = [true_ratio(model) for model in models if model]
    assert true_ratio(booster()) < 0.65
    assert len(ratios) >= 10
    assert sum(ratio < 0.8 for ratio in ratios) <= 1


def test_the_held_out_rows_shape_no_candidate():
    # These rows swap their inputs, which leaves the split as it was.
    result, table = repaired(), TABLE.copy()
    table.loc[result.held_out_rows, INPUTS] = table.loc[result.held_out_rows[::-1], INPUTS].values
    other = fairverify.repair(booster(), table, **ROLES)
    choosing = len(TABLE) - len(result.held_out_rows)

    def on_choosing_rows(point):
        return (
            point.accuracy * len(TABLE) - point.held_out.accuracy * (4000 - choosing)
        ) / choosing

    ours, theirs = ({*map(on_choosing_rows, each.frontier)} for each in (result, other))
    assert (other.held_out_rows == result.held_out_rows).all()
    assert len(theirs - ours) <= 1 < len(theirs)


def test_the_record_is_what_the_models_predict():
    result = repaired()
    report, held = result.to_dict(), result.held_out_rows
    old, new = (each.predict(TABLE[INPUTS]) for each in (booster(), result.model))
    for key, approved in (("before", old), ("after", new)):
        assert_reports(report[key], figures(approved, TABLE.sex, TABLE.repaid))
        on_held = figures(approved[held], TABLE.sex[held], TABLE.repaid[held])
        assert_reports(report[key]["held_out"], on_held)
    for change in report["changed"]:
        own = TABLE.sex == change["group"]["sex"]
        assert (change["won"], change["lost"]) == (sum((new > old)[own]), sum((new < old)[own]))
    assert len(report["frontier"]) >= 10
    assert report["before"] in report["frontier"]
    assert report["after"] in report["frontier"]
    assert report["confirmation"]["metrics"]["disparate_impact"]["low"] >= 0.8
    assert report["influence"][0]["column"] == "trade"
    assert report["after"]["auc"] > report["before"]["auc"] - 0.06


def test_the_moved_cutoffs_are_cutoffs_of_the_original_scores():
    report, scores = repaired().to_dict(), booster().predict_proba(TABLE[INPUTS])[:, 1]
    for point in report["cutoff"]["frontier"][::7]:
        approved = scores >= np.sort(scores)[-int(Fraction(point["selected"]) * len(scores))]
        assert_reports(point, figures(approved.astype(int), TABLE.sex, TABLE.repaid))
    every = (figures(1 * (scores >= cut), TABLE.sex, TABLE.repaid) for cut in np.unique(scores))
    meeting = [each for each in every if each["disparate_impact"] >= Fraction(4, 5)]
    nearest = min(meeting, key=lambda each: abs(each["selected"] - repaired().before.selected))
    assert_reports(report["cutoff"]["nearest"], nearest)
    moved = scores >= report["cutoff"]["nearest"]["threshold"]
    assert Fraction(int(moved.sum()), len(moved)) == nearest["selected"]
    assert f"approves {moved.mean():.1%}" in str(repaired())


@pytest.mark.parametrize("confidence", [0, 0.9])
@pytest.mark.parametrize("metric", ["statistical_parity", "equal_opportunity", "equalized_odds"])
def test_gaps_over_several_attributes_with_weights(metric, confidence):
    rng, table = np.random.default_rng(0), applicants(16_000 if confidence else 2000)
    table["zone"], table["weight"] = (
        rng.choice(["a", "b"], len(table)),
        rng.integers(1, 4, len(table)),
    )
    limit = Fraction(8 if confidence else 3, 100)
    options = {"metric": metric, "max_gap": limit, "confidence": confidence, "weight": "weight"}
    result = fairverify.repair(
        booster(), table, **ROLES | {"sensitive": ["sex", "zone"]}, **options
    )
    approved = result.model.predict(table[INPUTS])
    found = figures(approved, (table.sex + table.zone).to_numpy(str), table.repaid, table.weight)
    assert_reports(result.to_dict()["after"], found)
    assert found[metric] <= limit < result.before.metrics[metric]


def test_the_share_approved_and_the_mean_chance_are_kept_unless_freed():
    options = {"threshold": 0.8, **ROLES}
    old = booster().predict_proba(TABLE[INPUTS])[:, 1]
    kept, wider, free = (
        fairverify.repair(booster(), TABLE, keep_selected=within, **options).model.predict_proba(
            TABLE[INPUTS]
        )[:, 1]
        for within in (None, 0.02, 1)
    )
    moved = [abs((new >= 0.8).mean() - (old >= 0.8).mean()) for new in (kept, wider, free)]
    assert moved[0] <= 0.005 < moved[1] <= 0.02 < moved[2]
    assert kept.mean() == pytest.approx(old.mean(), rel=0.02)


def test_a_poor_repair_is_called_so_under_the_verdict():
    stump = FAMILIES["tree"]().set_params(max_depth=1).fit(TRAINING[INPUTS], TRAINING.repaid)
    result = fairverify.repair(stump, TABLE, confidence=0, keep_selected=1, **ROLES)
    accuracy = (result.model.predict(TABLE[INPUTS]) == TABLE.repaid).mean()
    assert f"much less accurate: {accuracy:.1%}" in result.warnings[0]
    assert "approves 100.0%" in result.warnings[1]
    assert str(result).index("much less accurate") < str(result).index("Model ")
    assert not fairverify.repair(booster(), TABLE, confidence=0, min_ratio=0.7, **ROLES).warnings


def test_the_first_line_says_what_the_verdict_rests_on():
    unconfirmed = fairverify.repair(booster(), TABLE, confidence=0, **ROLES)
    assert str(repaired()).splitlines()[0] == "HOLDS (at 95% confidence)"
    assert str(unconfirmed).splitlines()[0] == "HOLDS (on these rows)"


def test_rows_in_no_group_are_reported():
    table = TABLE.assign(sex=TABLE.sex.mask(TABLE.index < 70))
    assert "not compared: 70 rows" in str(fairverify.repair(booster(), table, **ROLES))


@pytest.mark.parametrize("seed", range(3))
def test_groups_that_are_alike_do_not_stop_a_confirmation(seed):
    table = applicants(6000, seed)
    table["zone"] = np.random.default_rng(seed + 9).choice(["a", "b"], len(table))
    result = fairverify.repair(booster(), table, **ROLES | {"sensitive": ["sex", "zone"]})
    assert true_ratio(result.model) >= 0.8


def test_a_tree_is_confirmed_too():
    tree = FAMILIES["tree"]().set_params(max_depth=7).fit(TRAINING[INPUTS], TRAINING.repaid)
    result = fairverify.repair(tree, TABLE, **ROLES)
    assert true_ratio(tree) < 0.7 < 0.8 <= true_ratio(result.model)
    assert result.optimal


@pytest.mark.parametrize("confidence", [0, 0.95])
def test_a_model_within_the_limit_is_left_as_it_is(confidence):
    result = fairverify.repair(booster(), TABLE, min_ratio=0.4, confidence=confidence, **ROLES)
    old, new = (each.predict_proba(TABLE[INPUTS]) for each in (booster(), result.model))
    assert (old == new).all()
    assert "No decision had to change" in str(result)


def test_the_command_writes_the_model_and_its_page(files, tmp_path):
    TABLE.assign(sex=TABLE.sex.replace("F", "<b>F")).to_csv(files[1], index=False)
    out, html = tmp_path / "new.txt", tmp_path / "page.html"
    outcome = run("repair", *files, *FLAGS, "--out", out, "--html", html, "--json")
    assert (outcome.code, outcome.json["verdict"]) == (0, "holds")
    approved = (Booster(model_file=out).predict(TABLE[INPUTS]) > 0.5).astype(int)
    assert_reports(outcome.json["after"], figures(approved, TABLE.sex, TABLE.repaid))
    page = Page(html.read_text())
    assert not page.tags & {"b", "script"}
    assert [row[:4] for row in page.rows("who-gains-and-loses-a-decision")] == [
        [each["group"]["sex"], *(f"{each[key]:,}" for key in ("rows", "won", "lost"))]
        for each in outcome.json["changed"]
    ]
    assert len(page.rows("the-frontier")) == len(outcome.json["frontier"])
    assert outcome.json["written"]["sha256"] in page.text("re-checking-this-page")


def test_too_few_rows_write_nothing_and_say_how_many_would_do(files, tmp_path):
    TABLE[:200].to_csv(files[1], index=False)
    (out := tmp_path / "new.txt").write_text("mine")
    outcome = run(
        "repair", *files, *FLAGS, "--out", out, "--force", "--html", tmp_path / "page.html"
    )
    assert (outcome.code, out.read_text()) == (3, "mine")
    assert "nothing was written" in (tmp_path / "page.html").read_text()
    needed = int(re.search(r"about ([\d,]+) rows", outcome.out)[1].replace(",", ""))
    assert 200 < needed < 3000
    assert fairverify.repair(booster(), applicants(2 * needed), **ROLES).verdict == "holds"


def test_a_small_group_is_listed_and_decides_nothing():
    table = TABLE.assign(sex=TABLE.sex.mask(TABLE.index < 5, "X"))
    result = fairverify.repair(booster(), table, **ROLES)
    assert result.verdict == "holds"
    assert "Too few rows to be compared: sex=X" in str(result)
    assert fairverify.repair(booster(), table, min_group_size=0, **ROLES).verdict == "undecided"


@pytest.mark.parametrize(("name", "miscoded"), [("sex", 0), ("code_7", 0), ("code_7", 40)])
def test_disparate_treatment_is_refused_unless_allowed(name, miscoded):
    table = TABLE.assign(**{name: ((TABLE.sex == "M") ^ (TABLE.index < miscoded)).astype(int)})
    table["repaid"] |= table[name] & (table.debt < 4)
    model = FAMILIES["lightgbm"]().fit(table[[*INPUTS, name]], table.repaid)
    with pytest.raises(fairverify.InputError, match=f"{name}.*disparate treatment"):
        fairverify.repair(model, table, **ROLES)
    allowed = fairverify.repair(model, table, allow_disparate_treatment=True, **ROLES)
    assert allowed.verdict == "holds"
    assert "by their group alone" in allowed.warnings[-1]


def test_nothing_is_written_while_a_guess_is_in_doubt(tmp_path):
    table = TABLE.assign(sex=TABLE.sex.mask(TABLE.index < 5, TABLE.sex.str.lower()))
    result = fairverify.repair(booster(), table, out=tmp_path / "new.txt", **ROLES)
    assert result.to_dict()["doubts"]
    assert (result.exit_code, result.model, list(tmp_path.iterdir())) == (3, None, [])


@pytest.mark.parametrize("family", ["adaboost", "bagging", "catboost", "neighbours"])
def test_other_models_are_refused(family):
    model = FAMILIES.get(family, KNeighborsClassifier)().fit(TRAINING[INPUTS], TRAINING.repaid)
    with pytest.raises(fairverify.InputError, match="`repair` writes scikit-learn's"):
        fairverify.repair(model, TABLE, **ROLES)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--out", "old.txt"], "also an input"),
        (["--out", "new.txt", "--html", "new.txt"], "a file of their own"),
        (["--out", "new.skops"], "ends in .txt"),
        (["--out", "new.txt", "--metric", "predictive_parity"], "Cannot repair for"),
        (["--out", "new.txt", "--held-out", "1"], "between 0 and 1"),
        (["--out", "new.txt", "--held-out", "0.0001"], "Too few rows"),
        (["--out", "new.txt", "--min-group-size", "3000"], "fewer than two groups"),
    ],
)
def test_bad_input(flags, message, files, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcome = run("repair", *files, *FLAGS, *flags)
    assert (outcome.code, message in outcome.err) == (2, True), outcome.err
    assert sorted(tmp_path.iterdir()) == sorted(files)


def test_a_candidate_far_inside_the_limit_is_confirmed_though_the_far_end_fails():
    options = Options.of(ROLES, "repair")
    goal = Goal(people_of(load(booster(), TABLE, options), options, scored=False), options)
    whole, held = goal.whole, goal.testing
    original, fair = whole.people.favoured, np.arange(len(TABLE)) % 2 == 0
    # Fair on the rows that choose, and unfair on the others.
    overfitted = np.where(np.isin(whole.people.rows, held.people.rows), original, fair)
    assert Walks(goal, [original, fair, overfitted]).confirmed() == [1]
