"""A sampled verdict is confirmed by fresh draws, and a forged one is not."""

import json
import math
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom
from sklearn.ensemble import RandomForestClassifier

import fairverify
from fairverify._engines import probabilities
from fairverify._engines.sampling import rounds
from fairverify._evidence.certificate.checker import verify
from fairverify._evidence.certificate.checker.claims import Refuted
from fairverify._evidence.certificate.checker.model import favoured
from fairverify._evidence.certificate.checker.table import Network
from fairverify._ir.walk import favoured_rows
from tests.search.random_problems import every_point, larger_problem, random_model
from tests.support.trees import random_pipeline, random_table


@pytest.fixture(autouse=True)
def no_proof_is_near(monkeypatch):
    monkeypatch.setattr(probabilities, "CLOSES", 0)
    monkeypatch.setattr(probabilities, "has_prospect", lambda *_: False)


def certify(folder, model, table, **options):
    fairverify.exact(model, table, sensitive="sex", certificate=folder / "proof.json", **options)
    return json.loads((folder / "proof.json").read_text())


@pytest.mark.parametrize("pooled", [False, True])
@pytest.mark.parametrize(("verdict", "max_gap"), [("holds", 0.6), ("violated", 0.001)])
def test_an_honest_sampled_verdict_is_confirmed(tmp_path, verdict, max_gap, pooled):
    model = random_pipeline(1, classifier=RandomForestClassifier(12, random_state=0))
    table = random_table(2, 200)
    options = {"label": "y", "weight": "weight", "metric": "equalized_odds", "reference": "M"}
    certificate = certify(
        tmp_path,
        model,
        table,
        population=["independent", "network"],
        pooled=pooled,
        max_gap=max_gap,
        **options,
    )
    result = fairverify.check(certificate, model, table)
    assert (result.verdict, result.certified_verdict) == ("valid", verdict), result.reason
    assert (certificate["version"], result.basis, result.risk) == (3, "sampled", 1e-12)
    assert str(result).startswith("VALID (sampled; chance of error under 1e-12)")
    assert f"{result.draws:,} fresh draws" in result.reason


def scored(women, men):
    """A forest that favours `x` = 1, and a table in which that many of 100 have it."""
    table = pd.DataFrame(
        {
            "sex": ["F"] * 100 + ["M"] * 100,
            "x": [int(at < n) for n in (women, men) for at in range(100)],
        }
    )
    return RandomForestClassifier(2, random_state=0).fit(table[["x"]], table["x"]), table


def forge(folder, monkeypatch, women, pretended, **options):
    """A consistent certificate, from a prover whose draws for women come out as it likes."""
    model, table = scored(women, 50)
    shares = (pretended / 100, 0.5)
    monkeypatch.setattr(
        rounds._Runner, "run", lambda _, task: (round(task.draws * shares[task[0]]), 0)
    )
    options |= {"population": "independent", "metric": "disparate_impact"}
    certificate = certify(folder, model, table, **options)
    assert certificate["report"]["basis"] == "sampled"
    return certificate["report"]["verdict"], fairverify.check(certificate, model, table)


@pytest.mark.parametrize(
    ("women", "pretended", "claim"),
    [(10, 50, "holds"), (39, 42, "holds"), (40, 42, "holds"), (41, 38, "violated")],
)
def test_a_forged_sampled_verdict_fails(tmp_path, monkeypatch, women, pretended, claim):
    verdict, result = forge(tmp_path, monkeypatch, women, pretended)
    assert (verdict, result.verdict, result.exit_code) == (claim, "invalid", 1)
    assert "fresh draws" in result.reason


def test_a_certificate_cannot_make_its_check_lenient(tmp_path, monkeypatch):
    verdict, result = forge(tmp_path, monkeypatch, 50, 50, risk=0.4)
    assert (verdict, result.verdict, result.risk) == ("holds", "valid", 1e-6)


def test_a_sampled_verdict_cannot_pass_for_a_proved_one(tmp_path):
    model, table = scored(50, 50)
    certificate = certify(tmp_path, model, table)
    certificate["report"]["basis"] = "proved"
    assert "report.basis" in fairverify.check(certificate, model, table).reason


@pytest.mark.parametrize("count", [1, 30, 400])
def test_a_span_misses_the_chance_no_more_often_than_its_risk(count):
    spans = [verify.chance_span(hits, count, -math.log(0.1)) for hits in range(count + 1)]
    for chance in (0, 0.001, 0.02, 0.3, 0.5, 0.97, 1):
        missed = [hits for hits, (low, high) in enumerate(spans) if not low <= chance <= high]
        assert binom.pmf(missed, count, chance).sum() <= 0.1
    low, high = spans[count // 2]
    assert high - low < Fraction(3) / math.sqrt(count)


def test_draws_follow_the_tables_and_never_take_a_cell_without_weight():
    huge = 10**30
    root = np.array([[0, huge, 0, 3 * huge, 0]], object)
    child = np.array([[1, 0, 1], [0, 1, 9]], object)
    network = Network([child, root], [1, None], {0: np.array([1, 0, 0, 1, 0])})
    children, roots = network.draw(200_000, np.random.default_rng(0))
    found = np.bincount(roots * 3 + children, minlength=15).reshape(5, 3) / 200_000
    expected = np.zeros((5, 3))
    expected[1], expected[3] = [0.125, 0, 0.125], [0, 0.075, 0.675]
    assert np.array_equal(found > 0, expected > 0)
    assert np.abs(found - expected).max() < 0.005


def test_rows_are_decided_as_by_walking_the_trees(monkeypatch):
    monkeypatch.setattr("fairverify._evidence.certificate.checker.model.BLOCK", 333)
    model, rng = larger_problem(0)[0], np.random.default_rng(0)
    cells = [rng.integers(variable.size, size=1_000) for variable in model.variables]
    assert np.array_equal(favoured(model, cells), favoured_rows(model, cells))


def test_quick_code_is_compared_with_the_checkers_own_and_widens_the_bounds(monkeypatch):
    monkeypatch.setattr(verify, "_FEW_DRAWS", 0)
    monkeypatch.setattr(verify, "BLOCK", 60)
    rng = np.random.default_rng(0)
    model, cells = random_model(rng, [4, 5, 3]), every_point([4, 5, 3])
    fresh = verify.FreshDraws(model, lambda *_: cells, favoured_rows)
    hits = int(favoured_rows(model, cells).sum())
    fresh.add([0], 60)
    assert fresh.ends(0, 3) == verify.chance_span(hits, 60, 3)
    fresh.add([0], 60)
    low, high = verify.chance_span(2 * hits, 120, 3)
    assert fresh.ends(0, 3) == (low - Fraction(3, 60), high + Fraction(3, 60))
    wrong = verify.FreshDraws(model, lambda *_: cells, lambda *given: ~favoured_rows(*given))
    with pytest.raises(Refuted, match="disagree"):
        wrong.add([0], 60)
