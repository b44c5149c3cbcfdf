"""`segments` as users call it, against pandas and `audit --given`."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

import fairverify
from tests.support.cli import run
from tests.test_docs import ROOT, run_examples

ASKED = {"decisions": "hired", "positive": 1, "sensitive": "sex"}


def staff(rows=8000, seed=0):
    """Half are hired, whoever they are."""
    rng = np.random.default_rng(seed)
    columns = {
        "sex": rng.choice(["F", "M"], rows),
        "job": rng.choice(["sales", "craft", "clerk", "care"], rows),
        "age": rng.integers(20, 70, rows),
        "region": rng.choice(list("nsew"), rows),
        "hired": rng.integers(0, 2, rows),
    }
    return pd.DataFrame(columns)


def hurt(frame, where, group="sex == 'F'", keep=0.2):
    rows = frame.eval(f"({where}) and ({group})")
    luck = np.random.default_rng(1).random(len(frame)) < keep
    return frame.assign(hired=frame["hired"] * (~rows | luck))


def planted():
    return hurt(staff(), "job == 'sales' and age <= 44")


def said(result):
    return " ".join(str(result).split())


def test_a_planted_segment_is_found_though_the_table_passes():
    frame = planted()
    assert fairverify.audit(frame, **ASKED).verdict == "holds"
    found = fairverify.segments(frame, **ASKED)
    first = found.to_dict()["segments"][0]
    assert (found.verdict, found.exit_code) == ("violated", 1)
    assert first["where"].startswith("job == 'sales' and age <= 4")
    assert (first["group"], first["reference"]) == ({"sex": "F"}, {"sex": "M"})
    assert first["ratio"]["low"] < 0.2 < first["ratio"]["high"] < 0.8
    assert found.searched == (1 + 4) * (1 + 35) * (1 + 4) - 1
    assert sum(segment.significant for segment in found.segments) == 1


def test_two_segments_are_both_found_and_their_copies_are_not():
    frame = hurt(
        hurt(staff(30_000), "job == 'sales' and age <= 44", keep=0), "region == 'n' and age > 63"
    )
    found = fairverify.segments(frame, **ASKED).segments
    assert found[1].significant
    assert "region == 'n'" in found[1].where
    rows = [frame.eval(segment.where) for segment in found]
    assert all((a & b).sum() < b.sum() / 2 for a, b in itertools.combinations(rows, 2))


@pytest.mark.parametrize("form", ["frame", "csv"])
def test_each_condition_gives_audit_the_same_counts(form, tmp_path):
    rng, frame = np.random.default_rng(0), staff(3000)[["sex", "hired"]]
    frame["pay `rate`"] = (rng.integers(1, 30, 3000) / 10).astype(np.float32)
    frame["in"] = rng.choice(["O'Neil", "a\\b", "None", None, " x "], 3000)
    frame["größe"] = rng.choice([-1.5, 0.1, np.nan, 7], 3000)
    frame["debt"] = rng.choice([np.inf, np.nan, *rng.normal(size=40) * 1e-7], 3000)
    frame["flag"] = rng.random(3000) < 0.5
    if form == "csv":
        frame.to_csv(tmp_path / "t.csv", index=False)
        frame = tmp_path / "t.csv"
    found = fairverify.segments(frame, **ASKED, min_ratio=1, show=25, depth=2, min_group_size=10)
    assert all(any(name in s.where for s in found.segments) for name in ("pay", "größe", "debt"))
    for segment in found.segments:
        audit = fairverify.audit(frame, **ASKED, given=segment.where, min_group_size=10).to_dict()
        groups = audit["views"][0]["groups"]
        assert sum(group["rows"] for group in groups) == segment.rows
        rates = sorted(Fraction(group["rates"]["positive"]["lower"]) for group in groups)
        assert rates[0] / rates[1] == segment.figure.value


def test_error_rates_equal_brute_force():
    frame = staff(1500).drop(columns="sex").assign(age=lambda f: f["age"] // 10)
    wrong = np.random.default_rng(2).random(1500) < np.where(frame["job"] == "care", 0.4, 0.1)
    frame["good"] = frame["hired"] ^ wrong
    options = {"decisions": "hired", "label": "good", "positive": 1}
    found = fairverify.segments(frame, **options)
    everyone, ages = np.ones(1500, bool), itertools.combinations_with_replacement(range(2, 7), 2)
    masks = [[everyone, *(frame[c] == v for v in frame[c].unique())] for c in ("job", "region")]
    masks.append([frame["age"].between(*ends) for ends in ages])
    segments = (np.all(three, axis=0) for three in itertools.product(*masks))
    scores = [
        math.sqrt(s.mean()) * (wrong[s].mean() - wrong.mean()) for s in segments if s.sum() >= 30
    ]
    assert found.segments[0].score == pytest.approx(max(scores))
    assert found.verdict == "violated"
    assert fairverify.segments(frame, **options, max_gap=0.3).verdict == "none-found"


def test_where_the_table_fails_segments_are_held_to_its_ratio():
    frame = hurt(hurt(staff(30_000), "age > 0", keep=0.6), "region == 'e' and job == 'care'")
    found = fairverify.segments(frame, **ASKED)
    rates = frame.groupby("sex")["hired"].mean()
    assert found.segments[0].where == "job == 'care' and region == 'e'"
    assert float(found.segments[0].bar) == pytest.approx(rates["F"] / rates["M"])
    evenly = fairverify.segments(hurt(staff(), "age > 0", keep=0.6), **ASKED)
    assert evenly.verdict == "violated"
    assert not any(segment.significant for segment in evenly.segments)


def test_a_fair_table_says_what_was_not_shown():
    found = fairverify.segments(staff(), **ASKED)
    assert (found.verdict, found.exit_code, found.to_dict()["doubts"]) == ("none-found", 0, [])
    assert "does not show that every segment is sound" in said(found)


@pytest.mark.parametrize(("hired", "code"), [(380, 3), (410, 0)])
def test_a_table_that_the_usual_rule_flags_is_no_pass(hired, code):
    """Against 500 of 1,000, an audit is undecided on both. Only 380 is under four fifths."""
    frame = pd.DataFrame({"sex": [*"FM"] * 1000, "job": [*"aabb"] * 500})
    frame["hired"] = 1 * (frame.index // 2 < np.where(frame["sex"] == "F", hired, 500))
    assert fairverify.audit(frame, **ASKED).exit_code == 3
    found = fairverify.segments(frame, **ASKED)
    assert (found.exit_code, "significantly under 1" in said(found)) == (code, code == 3)


def test_disparate_impact_holds_the_reference_to_the_limit_too():
    options = ASKED | {"reference": "F", "metric": "disparate_impact"}
    assert fairverify.segments(planted(), **options).segments[0].significant


@pytest.mark.parametrize("rate", [0.05, 0.5, 0.98])
def test_on_the_limit_a_violation_is_rare_with_small_counts_too(rate):
    frame, rng, verdicts = staff(600), np.random.default_rng(0), []
    for _ in range(20):
        frame["hired"] = (rng.random(600) < rate * np.where(frame["sex"] == "F", 0.8, 1)) * 1
        verdicts.append(fairverify.segments(frame, **ASKED, min_group_size=1).verdict)
    assert verdicts.count("violated") <= 1


def test_without_a_confidence_the_tables_own_ratios_decide():
    rows = [("F", "a", 1, 40), ("F", "a", 0, 60), ("M", "a", 1, 50), ("M", "a", 0, 50)]
    rows += [(sex, "b", hired, 50) for sex in "FM" for hired in (0, 1)]
    frame = pd.DataFrame(rows, columns=["sex", "job", "hired", "n"])
    assert fairverify.segments(frame, **ASKED, count="n", confidence=0).verdict == "none-found"
    frame.loc[1, "n"] += 1
    assert fairverify.segments(frame, **ASKED, count="n", confidence=0).verdict == "violated"


def test_counts_equal_the_rows_that_they_stand_for():
    frame = planted()
    counted = frame.value_counts().rename("n").reset_index()
    whole = fairverify.segments(frame, **ASKED, show=1).to_dict()
    short = fairverify.segments(counted, **ASKED, show=1, count="n").to_dict()
    assert all(whole[key] == short[key] for key in ("segments", "searched", "comparisons"))


def test_given_and_reference_are_honoured():
    assert fairverify.segments(planted(), **ASKED, given="job != 'sales'").exit_code == 0
    assert fairverify.segments(planted(), **ASKED, reference="F").exit_code == 0
    assert fairverify.segments(planted(), **ASKED, reference="M").exit_code == 1


def test_each_attribute_and_their_intersection_are_searched():
    frame = hurt(staff(40_000), "job == 'care'", "sex == 'F' and region == 'n'", keep=0.4)
    options = ASKED | {"sensitive": ["sex", "region"]}
    first = fairverify.segments(frame, **options).segments[0]
    assert (first.where, first.group) == ("job == 'care'", {"sex": "F", "region": "n"})
    apart = fairverify.segments(frame, **options, no_cross=True).segments
    assert {len(segment.group) for segment in apart} == {1}


def test_a_model_and_its_scores_give_the_same_finding():
    frame = planted()
    inputs = pd.get_dummies(frame[["sex", "job", "age"]])
    tree = DecisionTreeClassifier(max_depth=4, random_state=0).fit(inputs, frame["hired"])
    options = {"sensitive": "sex", "threshold": 0.3, "by": ["job", "age"], "show": 1}
    by_model = fairverify.segments(frame, model=tree, positive=1, **options)
    scored = frame.assign(score=tree.predict_proba(inputs)[:, 1])
    by_score = fairverify.segments(scored, scores="score", higher_is_better=True, **options)
    assert by_model.segments == by_score.segments != ()


def test_a_pass_must_survive_the_other_outcome():
    frame = staff(20_000).assign(hired=lambda f: (np.arange(len(f)) % 10 > 0) * 1)
    frame.loc[frame.eval("sex == 'F' and job == 'care'"), "hired"] = 1
    assert fairverify.segments(frame, **ASKED).exit_code == 0
    unstated = fairverify.segments(frame, decisions="hired", sensitive="sex")
    assert unstated.exit_code == 3
    assert all(words in said(unstated) for words in ("--positive", "'none-found'"))


def test_a_pass_must_survive_the_few_in_a_segment():
    frame = staff().assign(hired=lambda f: (np.arange(len(f)) % 10 > 0) * 1)
    pilots = pd.DataFrame({"sex": ["F"] * 29 + ["M"] * 200, "hired": [0] * 29 + [1] * 200})
    frame = pd.concat([frame, pilots.assign(job="pilot", age=40, region="n")])
    found = fairverify.segments(frame, **ASKED, by="job")
    assert found.exit_code == 3
    assert all(words in said(found) for words in ("job == 'pilot'", "--min-group-size"))
    assert fairverify.segments(frame, **ASKED, by="job", min_group_size=30).exit_code == 0


def test_a_pass_must_survive_the_unknown_in_a_segment():
    frame = staff(20_000)
    frame.loc[::7, "sex"] = None
    assert fairverify.segments(frame, **ASKED).exit_code == 0
    refused = frame.eval("job == 'sales' and age <= 35 and sex == 'F'")
    frame.loc[refused, ["sex", "hired"]] = None, 0
    found = fairverify.segments(frame, **ASKED)
    assert found.exit_code == 3
    assert all(words in said(found) for words in ("job == 'sales'", "--as-is sex"))
    assert fairverify.segments(frame, **ASKED, as_is="sex").exit_code == 0


def test_the_unknown_are_tried_under_the_other_outcome_too():
    frame = staff(20_000).assign(hired=lambda f: (np.arange(len(f)) % 10 > 2) * 1)
    frame.loc[::7, "sex"] = None
    frame.loc[frame.eval("job == 'sales' and age <= 35 and sex.isna()"), "hired"] = 1
    assert fairverify.segments(frame, **ASKED).exit_code == 0
    assert fairverify.segments(frame, decisions="hired", sensitive="sex").exit_code == 3
    assert (
        fairverify.segments(frame, decisions="hired", sensitive="sex", as_is="sex").exit_code == 0
    )


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("branch", [*range(100, 160)]),
        ("branch_id", [f"b{number}" for number in range(60)]),
        ("score", [-1, *np.linspace(300.5, 850.5, 59)]),
    ],
)
def test_one_value_inside_a_bin_is_found(name, values):
    frame = staff(20_000).assign(**{name: np.random.default_rng(3).choice(values, 20_000)})
    assert fairverify.segments(frame, **ASKED).exit_code == 0
    where = f"{name} == {values[0]!r}"
    first = fairverify.segments(hurt(frame, where, keep=0), **ASKED).segments[0]
    assert (first.where, first.significant) == (where, True)
    assert first.rows == frame.eval(where).sum()


@pytest.mark.parametrize("form", ["day", "second", "utc", "text"])
def test_a_period_is_found_and_audit_takes_its_condition(form):
    frame, start = staff(), pd.Timestamp("2020-01-01", tz="UTC" if form == "utc" else None)
    seconds = pd.to_timedelta(np.random.default_rng(3).integers(0, 10**8, len(frame)), "s")
    frame["filed"] = start + (seconds if form == "second" else seconds.floor("D"))
    frame = hurt(frame, "filed.dt.year == 2021")
    if form == "text":
        frame["filed"] = frame["filed"].astype(str)
    first = fairverify.segments(frame, **ASKED).segments[0]
    above, up_to = first.where.split("'")[1::2]
    assert first.significant
    assert "2020-10" < above < "2021-04" < "2021-10" < up_to < "2022-04"
    dates = pd.to_datetime(frame["filed"])
    for given, rows in [
        (first.where, first.rows),
        ("filed >= '2021-01-01' and '2022-01' > filed", (dates.dt.year == 2021).sum()),
    ]:
        groups = fairverify.audit(frame, **ASKED, given=given).to_dict()["views"][0]["groups"]
        assert sum(group["rows"] for group in groups) == rows
    assert first.rows == dates.between(above, up_to, inclusive="right").sum()


@pytest.mark.parametrize("rows", ["index < 150", "sex == 'F'"])
def test_comparing_nothing_is_no_pass(rows):
    assert fairverify.segments(staff().query(rows), **ASKED, by="region").exit_code == 3


def test_a_search_that_is_cut_short_is_no_pass(monkeypatch):
    monkeypatch.setattr("fairverify._clock.Clock.left", 0.0)
    found = fairverify.segments(staff(), **ASKED)
    assert (found.exit_code, found.to_dict()["complete"]) == (3, False)


def test_copies_identifiers_and_the_label_are_not_searched():
    frame = staff().assign(
        title=lambda f: f["sex"].map({"F": "Ms", "M": "Mr"}),
        outcome=lambda f: f["hired"].map({0: "no", 1: "yes"}),
        number=lambda f: 70_000 + f.index,
        acct=lambda f: 777_000_000 + 13 * f.index,
        name=lambda f: "person " + f.index.astype(str),
        good=lambda f: f.index % 2,
    )
    found = fairverify.segments(frame, **ASKED, label="good").to_dict()
    assert found["columns"] == ["job", "age", "region"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"weight": "age"}, "--count"),
        ({"max_gap": 0.1}, "--max-gap"),
        ({"metric": "statistical_parity"}, "--metric"),
        ({"sensitive": None}, "--label"),
        ({"by": "sex"}, "--by names 'sex'"),
        ({"by": "jobs"}, "Did you mean 'job'"),
        ({"depth": 0}, "--depth"),
    ],
)
def test_what_cannot_be_honoured_is_refused(options, cause):
    with pytest.raises(fairverify.InputError, match=cause):
        fairverify.segments(staff(500), **ASKED | options)


def test_a_search_that_is_too_large_names_what_would_fit():
    numbers = pd.DataFrame(np.random.default_rng(0).random((500, 60))).add_prefix("x")
    with pytest.raises(fairverify.InputError, match=r"fit with --depth 3, or with --by for \d+"):
        fairverify.segments(staff(500).join(numbers), **ASKED, depth=5)


def test_the_command_and_its_page(tmp_path):
    planted().rename(columns={"job": "<b>job"}).to_csv(tmp_path / "t.csv", index=False)
    flags = ["--decisions", "hired", "--positive", "1", "--sensitive", "sex", "--html"]
    outcome = run("segments", tmp_path / "t.csv", *flags, tmp_path / "page.html")
    assert outcome.code == 1
    assert outcome.out.startswith("VIOLATED (at 95% confidence)\n  Where `<b>job` == 'sales' and")
    page = (tmp_path / "page.html").read_text()
    assert "&lt;b&gt;job" in page
    assert "<b>job" not in page


def test_the_examples_of_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run("demo", "--out", ".")
    assert "occupation == 'Sales'" in run_examples(ROOT / "docs" / "segments.md")[0]
    assert "marital-status carries the most" in run_examples(ROOT / "docs" / "proxies.md")[0]
