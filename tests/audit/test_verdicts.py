"""Who is compared with whom, and what may and may not hold."""

import json
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

from fairverify import InputError, audit
from tests.support.people import counted, groups, rate


def decided(table, **options):
    return audit(table, **{"decisions": "d", "positive": 1, "sensitive": "g", **options})


@pytest.mark.parametrize(
    ("hits", "verdict", "code"), [(320, "violated", 1), (390, "undecided", 3), (490, "holds", 0)]
)
def test_the_three_verdicts(hits, verdict, code):
    report = decided(counted(("a", hits, 1000), ("b", 500, 1000)))
    assert (report.verdict, report.exit_code) == (verdict, code)
    assert groups(report)["a"]["ratio"]["value"] == str(Fraction(hits, 500))
    assert (f"About {report.more_rows or 0:,} more rows" in str(report)) == (code == 3)


def test_only_the_intersection_shows_it():
    cells = [(g, h, 300 if g == h else 500, 1000) for g in "ab" for h in "ab"]
    report = decided(counted(*cells, columns=("g", "h")), sensitive=["g", "h"])
    assert [view.verdict for view in report.views] == ["holds", "holds", "violated"]


def test_small_empty_and_unknown_groups_decide_nothing():
    cells = [("a", "x", 500, 1000), ("b", "x", 500, 1000), ("b", "y", 500, 1000)]
    cells += [("c", "x", 0, 29), ("?", "x", 0, 40), (None, "y", 0, 3)]
    table = counted(*cells, columns=("g", "h"))
    report = decided(table, sensitive=["g", "h"], unknown="?", min_group_size=30, as_is="g")
    assert report.verdict == "holds"
    assert [view.unknown for view in report.views] == [43, 0, 43]
    listed = {name: (each["rows"], each["compared"]) for name, each in groups(report, 2).items()}
    assert (listed["a, y"], listed["c, x"], len(listed)) == ((0, False), (29, False), 6)
    assert "leaves out 2 small groups and 43 rows of unknown g." in str(report)
    assert decided(table, unknown="?", min_group_size=29).verdict == "violated"
    assert decided(table, min_group_size=0, min_share=0.02).verdict == "holds"


def test_an_unknown_code_falls_in_no_band():
    table = counted((20, 5, 10), (50, 5, 10), (999, 0, 7))
    report = decided(table, sensitive="g:40", unknown=["999", "typo"])
    assert (report.views[0].unknown, groups(report)[">=40"]["rows"]) == (7, 10)
    assert "--unknown 'typo' occurs in no" in " ".join(report.warnings)


def test_a_small_label_slice_is_listed_and_decides_nothing():
    cells = [(g, 1, 900, 1000) for g in "ab"] + [("c", 1, 0, 29), ("c", 0, 0, 500)]
    table = counted(*cells, columns=("g", "y"))
    options = {"label": "y", "metric": "equal_opportunity"}
    assert "--min-group-size" in decided(table, **options).to_dict()["doubts"][0]
    report = decided(table, min_group_size=30, **options)
    assert (report.verdict, rate(groups(report)["c"], "true_positive")) == ("holds", 0)
    assert "leaves out the error rates of 1 group" in str(report)
    assert "the gap in true positive rate is 0.000" in str(report)


@pytest.mark.parametrize("given", ["g=b", "b", "G=B", {"g": "b"}])
def test_a_group_may_do_better_than_a_named_reference(given):
    table = counted(("a", 900, 1000), ("b", 500, 1000))
    report = decided(table, reference=given)
    assert (report.verdict, groups(report)["a"]["ratio"]["value"]) == ("holds", "9/5")
    assert decided(table, reference=given, metric="disparate_impact").verdict == "violated"


@pytest.mark.parametrize(
    ("given", "expected"),
    [("sex=Female", None), (["sex=Female", "Black"], "Black"), ("sex=Female,race=Black", "Black")],
)
def test_the_intersections_reference(loans, given, expected):
    report = audit(loans, decisions="approved", sensitive=["sex", "race"], reference=given)
    rates = loans[loans["race"] != "Rare"].groupby(["sex", "race"])["approved"].mean()
    assert report.views[0].reference == {"sex": "Female"}
    best = ("Female", expected) if expected else rates.idxmax()
    assert tuple(report.views[2].reference.values()) == best


@pytest.mark.parametrize(
    ("cells", "reference", "why"),
    [
        ([("a", 0, 99), ("b", 0, 99)], None, "nobody in the groups compared"),
        ([("a", 0, 99), ("b", 50, 99)], "a", "nobody in the reference"),
        ([("a", 5, 9), ("b", 50, 99), ("c", 50, 99)], "a", "has too few rows"),
        ([("a", 50, 99)], None, "fewer than two groups"),
    ],
)
@pytest.mark.parametrize("confidence", [0, 0.95])
def test_no_ratio_is_undecided(cells, reference, why, confidence):
    report = decided(counted(*cells), reference=reference, confidence=confidence)
    assert report.verdict == json.loads(report.to_json())["verdict"] == "undecided"
    assert why in str(report)


def test_weights_add_no_evidence():
    table = counted(("a", 15, 40), ("b", 20, 40))
    plain, heavy = (decided(table, weight=weight) for weight in (None, [1e6 / 3] * 80))
    assert groups(heavy)["a"]["ratio"] == pytest.approx(groups(plain)["a"]["ratio"])
    padded = pd.concat([table, counted(("a", 0, 900))])
    idle = decided(padded, weight=[1] * 80 + [0] * 900)
    assert groups(idle)["a"]["ratio"] == pytest.approx(groups(plain)["a"]["ratio"])
    assert "effective number of rows" in heavy.to_json()


def test_a_long_tail_of_weights_rarely_hides_a_low_rate():
    """The heaviest people are the ones refused, and a sample seldom has many of them."""
    rng, holds = np.random.default_rng(0), 0
    # Weighing by exp(2z) moves the mean of z to 2, so a's true rate is one half.
    others = counted(("b", 1252, 2000)).assign(w=1.0)
    for _ in range(150):
        z = rng.normal(size=400)
        own = pd.DataFrame({"g": "a", "d": (z < 2).astype(int), "w": np.exp(2 * z).round(3)})
        holds += decided(pd.concat([own, others]), weight="w").verdict == "holds"
    assert holds <= 7


def test_weights_that_differ_only_between_slices_widen_nothing(loans):
    options = {"decisions": "approved", "sensitive": "sex", "label": "repaid"}
    weights = np.where(loans["repaid"], 1, 50) * np.where(loans["sex"] == "Male", 7, 1)
    plain, weighted = (
        audit(loans, weight=own, **options).to_dict()["views"][0]["metrics"]["equalized_odds"]
        for own in (None, weights)
    )
    assert (weighted["low"], weighted["high"]) == pytest.approx((plain["low"], plain["high"]))


def test_a_limit_that_is_given_decides():
    table = counted(("a", 3500, 5000), ("b", 4100, 5000))
    assert (decided(table).verdict, decided(table, max_gap=0.05).verdict) == ("holds", "violated")
    gap = {"metric": "statistical_parity", "max_gap": 0.2}
    assert [decided(table, **gap, min_ratio=r).exit_code for r in (None, 0.95)] == [0, 1]


def test_a_band_is_named_as_the_report_speaks_of_it():
    report = decided(counted((20, 5, 10), (50, 9, 10)), sensitive="g:40", reference="g<40")
    assert report.views[0].reference == {"g": "<40"}


def test_given_restricts_the_cut_off_too(loans):
    options = {"scores": "score", "top": 0.2, "sensitive": "sex", "within": "race", "sweep": True}
    kept = loans["income"] > 50
    gaps = loans.assign(score=loans["score"].where(kept))
    given = audit(gaps, given="income > 50", **options)
    assert given.to_dict()["views"] == audit(loans[kept], **options).to_dict()["views"]


SIMPSON = [
    ("a", "hi", 640, 800),
    ("a", "lo", 40, 200),
    ("b", "hi", 320, 400),
    ("b", "lo", 320, 1600),
]


def test_conditional_parity_beside_the_raw_figure():
    report = decided(counted(*SIMPSON, columns=("g", "s")), within="s")
    entry = groups(report)["b"]
    assert (report.verdict, rate(entry)) == ("holds", Fraction(2 * 4 + 3 * 1, 25))
    assert (entry["ratio"]["value"], entry["raw"]["ratio"]["value"]) == ("1", "8/17")
    assert "the lowest ratio is 0.471, for g=b against g=a" in report.to_dict()["reasons"][2]


@pytest.mark.parametrize("confidence", [0, 0.95])
def test_a_group_absent_from_a_large_stratum_cannot_hold(confidence):
    table = counted(*SIMPSON[1:], columns=("g", "s"))
    table = pd.concat([table, counted(("b", "hi", 1600, 2000), columns=("g", "s"))])
    report = decided(table, within="s", reference="b", confidence=confidence)
    entry = groups(report)["a"]
    assert (report.verdict, entry["absent_from"]) == ("undecided", [{"s": "hi"}])
    assert entry["rates"]["positive"] == {"lower": "3/35", "upper": "23/35"}
    assert entry["ratio"]["value"] == "1"
    assert "Absent from" in str(report)


def test_standardised_rates_on_the_limit_are_rarely_decided():
    rng, verdicts = np.random.default_rng(0), []
    for _ in range(60):
        g = rng.random(1500) < 0.3
        s = rng.random(1500) < np.where(g, 0.1, 0.7)
        d = rng.random(1500) < np.where(s, 0.9, 0.3) * np.where(g, 0.8, 1)
        verdicts.append(decided({"g": g, "s": s, "d": d}, within="s", reference="False").verdict)
    assert verdicts.count("undecided") >= 57


def by_surname(ratio, size=20_000):
    """Decisions follow the true group, of which the probabilities show only a part."""
    rng = np.random.default_rng(0)
    p = np.round(rng.beta(0.8, 1.2, size), 3)
    d = rng.random(size) < np.where(rng.random(size) < p, 0.6 * ratio, 0.6)
    return pd.DataFrame({"p": p, "q": np.round(1 - p, 3), "d": d, "g": rng.integers(2, size=size)})


@pytest.mark.parametrize(
    ("ratio", "verdict"), [(1, "holds"), (0.65, "undecided"), (0.1, "violated")]
)
def test_groups_known_as_probabilities(ratio, verdict):
    table = by_surname(ratio)
    report = audit(table, decisions="d", group_shares="race=p,q", reference="race=q")
    estimates = groups(report)["p"]["estimates"]
    weighted, regression = (estimates[name] for name in ("weighted", "regression"))
    assert float(rate(weighted)) == pytest.approx(np.average(table["d"], weights=table["p"]))
    fitted = np.linalg.lstsq(table[["p", "q"]], table["d"], rcond=None)[0]
    assert float(rate(regression)) == pytest.approx(fitted[0])
    assert regression["ratio"]["low"] < ratio < regression["ratio"]["high"]
    assert (weighted["ratio"]["verdict"] == "holds") == (ratio > 0.5)
    assert (report.verdict, report.more_rows) == (verdict, None)
    alone = audit(table, decisions="d", group_shares="race=p,q", estimate="regression")
    assert rate(groups(alone)["p"]) == rate(regression)
    assert ("--estimate" in str(report), alone.exit_code) == (ratio == 0.65, int(ratio < 1))


def test_certain_probabilities_give_the_known_groups_rates(loans):
    table = loans.join(pd.get_dummies(loans["sex"], dtype=int))
    options = {
        "decisions": "approved",
        "label": "repaid",
        "within": "income:50",
        "weight": "weight",
    }
    known = groups(audit(table, sensitive=["race", "sex"], **options), 2)
    shares = groups(audit(table, sensitive="race", group_shares="sex=Female,Male", **options), 2)
    for name in ("Black, Female", "White, Male"):
        assert (shares[name]["rows"], shares[name]["rates"]) == (
            known[name]["rows"],
            known[name]["rates"],
        )
        assert rate(shares[name]["estimates"]["regression"]) == rate(known[name])


def test_probabilities_that_tell_nobody_apart_cannot_hold():
    table = by_surname(0.1).assign(p=0.4, q=0.6)
    for confidence in (0, 0.95):
        report = audit(table, decisions="d", group_shares="race=p,q", confidence=confidence)
        assert report.verdict == "undecided"


def test_a_doubt_keeps_it_from_holding():
    table = counted(("a", 500, 1000), ("b", 500, 1000), ("B", 10, 20))
    assert decided(table).verdict == "undecided"
    assert decided(table, as_is="g").verdict == "holds"


def test_scores_that_run_against_the_label_cannot_hold(loans):
    options = {"scores": "risk", "threshold": 0.2, "sensitive": "sex", "label": "repaid"}
    table = loans.assign(risk=1 - loans["score"])
    assert audit(table, **options).verdict == "undecided"
    assert audit(table, as_is="risk", **options).verdict == "holds"


@pytest.mark.parametrize(
    ("before", "now", "options", "code"),
    [
        ((300, 500), (285, 510), {}, 0),
        ((300, 500), (200, 500), {}, 1),
        ((500, 500), (410, 500), {}, 1),
        ((200, 500), (300, 500), {}, 0),
        ((700, 500), (550, 500), {"reference": "b"}, 0),
        ((300, 500), (0, 500), {}, 1),
        ((0, 0), (100, 500), {}, 1),
        ((0, 0), (490, 500), {}, 0),
        ((300, 500), (299, 500), {"confidence": 0}, 1),
        ((300, 500), (450, 750), {"confidence": 0}, 0),
        ((300, 500), (450, 750), {"metric": "statistical_parity"}, 1),
    ],
)
def test_the_gate(tmp_path, before, now, options, code):
    first, second = (counted(("a", a, 1000), ("b", b, 1000)) for a, b in (before, now))
    (tmp_path / "old.json").write_text(decided(first, **options).to_json())
    report = decided(second, baseline=tmp_path / "old.json", **options)
    assert report.exit_code == code
    assert str(report).startswith("GATE FAILS" if code else "GATE PASSES")


def test_the_gate_notices_groups_that_come_and_go(tmp_path):
    table = counted(("a", 500, 1000), ("b", 500, 1000), ("c", 100, 1000), ("e", 500, 1000))
    (tmp_path / "old.json").write_text(decided(table[table["g"] != "c"]).to_json())
    report = decided(table[table["g"] != "e"], baseline=tmp_path / "old.json")
    assert report.exit_code == 1
    assert report.to_dict()["baseline"]["lost_groups"] == ["g=e"]
    with pytest.raises(InputError, match="has reference"):
        decided(table, baseline=tmp_path / "old.json", reference="a")


@pytest.mark.parametrize(
    ("source", "turned"), [("decisions", {"positive": 0}), ("scores", {"lower_is_better": True})]
)
def test_a_baseline_of_the_other_outcome_is_refused(source, turned, tmp_path):
    table, options = counted(("a", 50, 100), ("b", 20, 100)), {"sensitive": "g", source: "d"}
    options["threshold"] = 1 if source == "scores" else None
    (tmp_path / "old.json").write_text(audit(table, **options).to_json())
    assert audit(table, **options, baseline=tmp_path / "old.json").exit_code == 0
    with pytest.raises(InputError, match="Make a new baseline"):
        audit(table, **(options | turned), baseline=tmp_path / "old.json")


def test_the_gate_rarely_stops_an_unchanged_model(tmp_path):
    rng, sizes, stops = np.random.default_rng(0), [40, 200, 600, 1000], 0
    g = np.repeat(range(4), sizes)
    for _ in range(40):
        first, second = ({"g": g, "d": rng.random(len(g)) < 0.3 + g / 10} for _ in range(2))
        (tmp_path / "old.json").write_text(decided(first).to_json())
        stops += decided(second, baseline=tmp_path / "old.json").exit_code
    assert stops <= 2


@pytest.mark.parametrize(("before", "code"), [((0, 2), 0), ((6, 29), 0), ((27, 29), 1)])
def test_the_gate_counts_a_group_that_was_too_small_before(tmp_path, before, code):
    first, second = (counted(("a", *a), ("b", 600, 1000)) for a in (before, (20, 100)))
    (tmp_path / "old.json").write_text(decided(first).to_json())
    report = decided(second, baseline=tmp_path / "old.json")
    assert (report.verdict, report.exit_code) == ("violated", code)
    assert "too few rows of 'g=a'" in report.warnings[-1]


def test_the_gate_counts_a_label_slice_that_was_too_small_before(tmp_path):
    options = {"label": "y", "metric": "equal_opportunity", "as_is": "d"}
    others = [("a", 0, 10, 100), ("b", 0, 10, 100), ("b", 1, 900, 1000)]
    first, second = (counted(("a", 1, n // 2, n), *others, columns=("g", "y")) for n in (28, 90))
    (tmp_path / "old.json").write_text(decided(first, **options).to_json())
    report = decided(second, baseline=tmp_path / "old.json", **options)
    assert (report.verdict, report.exit_code) == ("violated", 0)


def test_another_group_may_lead_before_standardising():
    cells = [*SIMPSON[:3], ("b", "lo", 480, 1600)]
    report = decided(counted(*cells, columns=("g", "s")), within="s")
    (view,) = report.to_dict()["views"]
    assert (view["reference"], view["raw_reference"]) == ({"g": "b"}, {"g": "a"})
    assert "Raw ratios are to g=a" in str(report)
