"""Whole commands on a model that is past any proof, yet whose true ratio is known."""

import json
import math
import re
from fractions import Fraction
from functools import partial
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier

import fairverify
from fairverify._analyses.individual.shares import Share
from fairverify._engines import probabilities
from tests.individual import brute
from tests.individual.small import booster
from tests.search.random_problems import ends
from tests.support.cli import run
from tests.support.models import fitted_pipeline, people

NAMES = [f"x{at}" for at in range(40)]
SAMPLED = "(sampled; chance of error under 1e-12)"
ASKED = {"sensitive": "sex", "population": "independent", "metric": "disparate_impact"}


@pytest.fixture(scope="module")
def model():
    """Refuses everyone without `pass`, and the others by 250 random trees."""
    rng = np.random.default_rng(0)

    def tree(depth):
        if not depth:
            return rng.normal()
        return str(rng.choice(NAMES)), int(rng.integers(1, 10)), tree(depth - 1), tree(depth - 1)

    return booster([("pass", 0.5, -1000, 0), *(tree(3) for _ in range(250))], ["pass", *NAMES])


def table(women):
    """The sexes differ only in `pass`, which 50 men have. So the true ratio is `women / 50`."""
    others = pd.DataFrame(np.random.default_rng(1).integers(10, size=(100, 40)), columns=NAMES)
    parts = [
        others.assign(sex=sex, **{"pass": (np.arange(100) < count).astype(int)})
        for sex, count in (("F", women), ("M", 50))
    ]
    return pd.concat(parts, ignore_index=True)


@pytest.mark.parametrize(("women", "verdict", "code"), [(45, "holds", 0), (35, "violated", 1)])
def test_a_sampled_verdict_says_so_everywhere(model, women, verdict, code, tmp_path, monkeypatch):
    monkeypatch.delattr("fairverify._engines.search.bound_rates")
    junit = tmp_path / "junit.xml"
    report = fairverify.exact(model, table(women), **ASKED, junit=junit)
    assert (report.verdict, report.basis, report.exit_code) == (verdict, "sampled", code)
    assert str(report).splitlines()[0] == f"{verdict.upper()} {SAMPLED}"
    lower, upper = ends(report.populations["independent"].metrics["disparate_impact"].sampled)
    assert lower <= Fraction(women, 50) <= upper

    document = json.loads(report.to_json())
    population = document["populations"]["independent"]
    assert (document["basis"], document["risk"]) == ("sampled", 1e-12)
    assert (population["basis"], population["search_stop"]) == ("sampled", "skipped")
    assert population["draws"] > 1000
    assert population["most_favoured"] is None
    assert population["sampled"]["most_favoured"] == {"sex": "M"}
    parity = population["metrics"]["statistical_parity"]
    assert (parity["lower"], parity["upper"], parity["basis"]) == ("0", "1", "sampled")
    for group in population["groups"]:
        assert group["rates"]["positive"] == {"lower": "0", "upper": "1"}
        interval = group["statistical"]["positive"]
        assert interval["lower"] == float(Fraction(group["sampled"]["positive"]["lower"]))

    case = ElementTree.parse(junit).find(".//testcase")
    assert ElementTree.parse(junit).find("*/properties/property").get("value") == "sampled"
    assert case.find("system-out").text.endswith(SAMPLED)


def test_the_page_says_so_too(model, tmp_path):
    fairverify.exact(model, table(45), **ASKED, html=tmp_path / "page.html")
    page = re.sub("<.*?>", "", (tmp_path / "page.html").read_text())
    assert f"holds {SAMPLED}" in page.lower()
    assert "independent (sampled)" in page


def test_a_true_ratio_of_exactly_four_fifths_stays_undecided(model):
    report = fairverify.exact(model, table(40), **ASKED, time_limit=1)
    result = report.populations["independent"]
    lower, upper = ends(result.metrics["disparate_impact"].sampled)
    assert (report.verdict, report.exit_code) == ("undecided", 3)
    assert lower < Fraction(4, 5) < upper
    assert "The draws reached --time-limit" in str(report)


def test_without_a_risk_draws_decide_nothing(model, tmp_path, monkeypatch):
    monkeypatch.setattr(probabilities, "FOR_PROOFS", -1000)
    monkeypatch.setattr(probabilities, "BRIEF_SECONDS", 200)
    page = tmp_path / "page.html"
    report = fairverify.exact(model, table(45), **ASKED, risk=0, time_limit=0.2, html=page)
    document = report.to_dict()
    assert (document["verdict"], document["basis"], document["risk"]) == ("undecided", "proved", 0)
    assert document["populations"]["independent"]["draws"] == 0
    assert "sampled" not in report.to_json()
    women, men = (
        group["statistical"]["positive"]
        for group in document["populations"]["independent"]["groups"]
    )
    assert (men["confidence"], men["method"]) == (0.99, "sampling")
    assert 0.8 < women["lower"] / men["upper"] < 0.9 < women["upper"] / men["lower"]
    assert "99% interval from sampling" in str(report)
    assert "99% interval from sampling" in page.read_text()


def test_two_analyses_for_a_certificate_share_the_risk(model, tmp_path):
    certified = fairverify.exact(model, table(45), **ASKED, certificate=tmp_path / "proof.json")
    halved = fairverify.exact(model, table(45), **ASKED, risk="5e-13")
    assert certified.risk == 1e-12
    first, second = (each.populations["independent"].groups[0] for each in (certified, halved))
    assert first.sampled["positive"] == second.sampled["positive"]


def test_a_proved_violation_needs_no_risk(model):
    report = fairverify.exact(model, table(10), sensitive="sex")
    assert [each.basis for each in report.populations.values()] == ["sampled", "proved"]
    assert str(report).splitlines()[0] == "VIOLATED (proved)"


def test_nobody_waits_for_the_compiler_unless_a_proof_is_near():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(2000, 9))).add_prefix("x")
    model = LGBMClassifier(n_estimators=20, verbose=-1).fit(frame, frame.sum(axis=1) > 0)
    frame["sex"] = np.where(frame["x0"] > 0, "F", "M")
    found = fairverify.exact(model, frame, **ASKED).to_dict()["populations"]["independent"]
    assert found["verdict"] == "violated"
    assert (found["search_stop"], found["basis"]) == ("skipped", "sampled")


def test_a_search_follows_draws_that_leave_the_verdict_open(monkeypatch):
    """No number of draws shows a gap to be exactly on its limit."""
    question = fitted_pipeline("xgboost"), people()[0]
    asked = {"sensitive": "sex", "population": "independent", "metric": "statistical_parity"}
    exact = fairverify.exact(*question, **asked).to_dict()["populations"]["independent"]
    gap = Fraction(exact["metrics"]["statistical_parity"]["upper"])
    monkeypatch.setattr(probabilities, "CLOSES", 0)
    monkeypatch.setattr(probabilities, "Aim", partial(probabilities.Aim, seconds=0.01))
    report = fairverify.exact(*question, **asked, max_gap=gap)
    assert (report.verdict, report.basis) == ("holds", "proved")


def test_a_small_model_keeps_its_fractions():
    report = fairverify.exact(fitted_pipeline("xgboost"), people()[0], sensitive="sex")
    result = report.populations["independent"]
    assert (report.basis, result.draws) == ("proved", 0)
    assert all(group.rates["positive"].is_exact for group in result.groups)


@pytest.mark.parametrize(("women", "trend", "code"), [(35, "better", 0), (10, "worse", 1)])
def test_the_gate_adds_the_risk_of_its_baseline(model, women, trend, code, tmp_path):
    baseline = tmp_path / "before.json"
    baseline.write_text(fairverify.exact(model, table(22), **ASKED).to_json())
    report = fairverify.exact(model, table(women), **ASKED, baseline=baseline)
    gate = report.to_dict()["baseline"]
    assert (report.exit_code, gate["basis"], gate["risk"]) == (code, "sampled", 2e-12)
    assert (gate["changes"][0]["trend"], gate["changes"][0]["before"]) == (trend, None)
    assert "(sampled; chance of error under 2e-12)" in str(report).splitlines()[0]


@pytest.mark.parametrize("risk", ["1", "-0.1", "1e-400", "often"])
def test_a_risk_that_means_nothing_is_refused(risk):
    outcome = run("exact", "model.json", "table.csv", "--sensitive", "sex", "--risk", risk)
    assert outcome.code == 2
    assert "--risk" in outcome.err


def test_sampled_parts_of_a_gap_hold_the_proved_ones(monkeypatch):
    question = fitted_pipeline("xgboost"), people()[0]
    proved = fairverify.proxies(*question, sensitive="sex", tolerance=0).to_dict()
    monkeypatch.setattr(probabilities, "CLOSES", 0)
    monkeypatch.setattr(probabilities, "has_prospect", lambda *_: False)
    drawn = fairverify.proxies(*question, sensitive="sex", precision=0.03).to_dict()

    def amounts(report):
        parts = {
            (p["variable"], p.get("condition")): p for p in report["proxies"] + report["values"]
        }
        gaps = {name: report["gap"][name] for name in ("total", "direct", "through_proxies")}
        return gaps | {key: part["carries"] for key, part in parts.items()}

    truths = amounts(proved)
    sampled = {key: each["sampled"] for key, each in amounts(drawn).items() if "sampled" in each}
    assert len(sampled) > 8
    for key, bound in sampled.items():
        lower, upper = Fraction(bound["lower"]), Fraction(bound["upper"])
        assert lower <= Fraction(truths[key]["upper"])
        assert Fraction(truths[key]["lower"]) <= upper <= lower + Fraction(3, 100)


def test_a_part_keeps_its_estimate_when_time_ends_in_the_first_round(model):
    gap = fairverify.proxies(model, table(25), sensitive="sex", time_limit=0.01).to_dict()["gap"]
    # Women pass half as often, so the gap is half of the men's rate.
    men = model.predict(table(25)[["pass", *NAMES]].iloc[100:]).mean()
    assert "sampled" in gap["total"]
    assert gap["total"]["estimate"] == pytest.approx(men / 2, abs=0.07)


@pytest.mark.parametrize("seed", range(12))
def test_the_sampled_individual_share_holds_that_of_brute_force(seed, monkeypatch):
    monkeypatch.setattr(Share, "_search", lambda *_: None)
    rng = np.random.default_rng(seed)
    model = brute.estimator("forest", rng)
    frame, options = brute.table(rng, 30), brute.question(rng)
    truth = brute.Brute(model, frame, options)
    if truth.verdict() != "violated":
        return
    result = fairverify.individual(model, frame, **options, time_limit=math.inf, precision=0.02)
    sampled = result.sampled_share
    lower, upper = ends(sampled.bound if sampled else result.share["independent"])
    assert lower <= truth.shares()[2] <= upper <= lower + Fraction(2, 100)
    assert (SAMPLED in str(result)) == bool(sampled)


def by_hours(rows):
    return ((rows["hours"] + rows["age"] + (rows["sex"] == "M")) >= 3).astype(int)


def test_a_called_model_is_sampled_on_request():
    """In the table hours equals age. Drawn apart, they add up to 0, 2 or 4 as 1 to 2 to 1."""
    frame = pd.DataFrame({"sex": list("FFMM"), "hours": [0, 2, 0, 2], "age": [0, 2, 0, 2]})
    report = fairverify.exact(by_hours, frame, **ASKED)
    women, men = (ends(g.sampled["positive"]) for g in report.populations["independent"].groups)
    assert (report.verdict, report.basis) == ("violated", "sampled")
    assert women[0] < Fraction(1, 4) < women[1] < men[0] < Fraction(3, 4) < men[1]

    assert fairverify.individual(by_hours, frame, sensitive="sex").sampled_share is None
    result = fairverify.individual(by_hours, frame, sensitive="sex", precision=0.1)
    lower, upper = ends(result.sampled_share.bound)
    assert lower < Fraction(1, 2) < upper <= lower + Fraction(1, 10)
