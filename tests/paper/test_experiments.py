import ast
import html
from dataclasses import replace
from functools import cache
from pathlib import Path

import pandas as pd
import pytest

import fairverify
import paper_repro
from paper_repro import __main__ as program
from paper_repro import datasets, published, sources
from paper_repro.claims import judge
from paper_repro.comparison import table3
from paper_repro.measures import METRICS, fidelity, prefixed
from paper_repro.models import fit_forest
from paper_repro.results import Results
from paper_repro.sizes import QUICK
from tests.support.data import shared
from tests.support.rule_lists import decisions

TINY = replace(
    QUICK,
    tree_depth=4,
    forest_trees=3,
    forest_depth=4,
    max_rules=12,
    particles=4,
    generations=2,
    repeats=1,
    timed_depths=(2, 4),
)


@cache
def dataset(name):
    if name == "Adult":
        return datasets.adult()
    source = getattr(sources, name.upper())
    return getattr(datasets, name.lower())(sources.obtain(source, shared("data")))


@pytest.mark.parametrize(
    ("name", "counts", "sensitive"),
    [
        ("Adult", [32_561, 12, 94], "race (5), age (4), sex (2)"),
        ("Bank", [41_188, 20, 66], "age (4), marital (4)"),
        ("COMPAS", [7_214, 8, 18], "race (6), age (4), sex (2)"),
    ],
)
def test_table_1_has_the_papers_counts(name, counts, sensitive):
    assert datasets.table1([dataset(name)]).iloc[0, :5].tolist() == [name, *counts, sensitive]


@pytest.mark.parametrize("name", ["Adult", "Bank", "COMPAS"])
def test_table_3_matches_justicia_up_to_its_rounding(name):
    table = table3(dataset(name))
    assert len(table) == 6
    # It rounds each of a path's eight coins to three decimals.
    assert table.largest_rate_difference.max() < 0.008
    fast = table[table.algorithm == "fast"]
    assert all((fast[metric] >= fast[f"attained_{metric}"]).all() for metric in METRICS)


def test_fidelity_is_the_share_of_equal_decisions():
    data = dataset("Adult")
    (forest, rules), test = fit_forest(data.train[:3000], TINY), data.test[:500]
    theirs = forest.predict(test.drop(columns="target"))
    assert fidelity(rules, forest, test, "sex") == {
        "fidelity": (decisions(rules, test) == theirs).mean(),
        "majority_baseline": pytest.approx((theirs == 0).mean()),
    }


def test_adult_rules_reach_the_published_fidelity():
    data = dataset("Adult")
    forest, rules = fit_forest(data.train, QUICK)
    found = fidelity(rules, forest, data.test, "sex")
    assert found["fidelity"] >= 0.879 > found["majority_baseline"]


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    """A run on part of Adult's training rows, with no other data at hand."""
    folder, whole = tmp_path_factory.mktemp("paper"), dataset("Adult")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(program, "QUICK", TINY)
        patch.setattr(datasets, "adult", lambda: replace(whole, train=whole.train[:3000]))
        program.main(["--quick", "--data-dir", str(folder), "--out", str(folder / "out")])
    return folder / "out"


def results_in(out):
    return Results(*(pd.read_csv(out / f"{name}.csv") for name in Results.__annotations__))


def test_a_run_fills_every_row_and_says_what_it_skipped(out):
    results, page = results_in(out), (out / "index.html").read_text()
    assert [len(table) for table in vars(results).values()] == [1, 12, 6, 8, 8, 2]
    assert results.table2[["sp", "eopp", "eodds", "observed_sp"]].notna().all().all()
    assert results.table2.query("model == 'forest'").fidelity.between(0.8, 1).all()
    assert results.figure7.storm_equal.tolist() == results.figure7.storm_models.tolist() == [36, 36]
    for number in (5, 6, 7):
        assert (out / f"figure{number}.png").read_bytes().startswith(b"\x89PNG")
    for text in ("Bank: cannot read", "COMPAS: cannot read", "in place of COMPAS", "0.879"):
        assert text in page


def test_claims_follow_the_numbers(out):
    results = results_in(out)

    def outcome(words, **columns):
        return outcome_of(words, replace(results, table2=results.table2.assign(**columns)))

    assert outcome("published fidelity", fidelity=0.879) == "held"
    assert outcome("published fidelity", fidelity=0.878) == "not held"
    assert outcome("marital") == outcome("age band 1") == "not tested"
    is_tree = results.table2.model == "tree"
    good = results.table2.method.map({"original": 0.5, "recalibration": 0.6, "augmentation": 0.1})
    for values, expected in ((good, "held"), (good.where(is_tree, 1 - good), "partly")):
        assert outcome("more effective", **dict.fromkeys(METRICS, values)) == expected
    for values in (1 - good, good / 10_000):
        assert outcome("more effective", **dict.fromkeys(METRICS, values)) == "not held"


def test_the_published_tables_pass_the_tests_of_the_claims_drawn_from_them(out):
    results = results_in(out)
    second = pd.DataFrame(
        results.table2.iloc[at].to_dict()
        | dict(zip(("dataset", "sensitive", "method", *METRICS), (*key, *figures), strict=True))
        for key, row in published.TABLE2.items()
        for at, figures in enumerate((row[:4], row[4:8]))
    )
    third = pd.DataFrame(
        results.table3.iloc[1].to_dict()
        | dict(zip(("dataset", "sensitive", "algorithm", *METRICS), (*key, *row[:4]), strict=True))
        | prefixed("justicia", row[4:])
        | prefixed("paper", row[:4])
        | prefixed("paper_justicia", row[4:])
        for key, row in published.TABLE3.items()
    )
    first = results.table1.assign(dataset="Bank")
    theirs = replace(results, table1=first, table2=second, table3=third)
    drawn = [
        claim.outcome
        for claim in judge(theirs)
        if (claim.section == "3.2" and "Our variant" not in claim.statement)
        or "very close" in claim.statement
    ]
    assert drawn == ["held"] * 7
    far = replace(theirs, table3=third.assign(justicia_sp=2, justicia_di=2))
    assert outcome_of("very close", far) == "not held"


def outcome_of(words, results):
    return next(claim.outcome for claim in judge(results) if words in claim.statement)


def test_metrics_that_stay_level_have_not_grown_unless_at_their_limit(out):
    results = results_in(out)
    for level, expected in ((0.3, "not held"), (1, "held")):
        flat = results.figure6.assign(**dict.fromkeys(METRICS, level))
        assert outcome_of("grow", replace(results, figure6=flat)) == expected


@pytest.mark.parametrize(("rows", "expected"), [(1, "held"), (30, "not held")])
def test_only_a_large_group_can_be_lower_than_the_named_one(out, rows, expected):
    results = results_in(out)
    rates = results.figure5.assign(dataset="COMPAS", rows=100, per_split=0.5)
    rates.loc[(rates.age_band == 1) & (rates.sex == "Female"), "per_split"] = 0.1
    rates.loc[7, ["rows", "per_split"]] = rows, 0
    assert outcome_of("age band 1", replace(results, figure5=rates)) == expected


def test_the_page_states_each_claims_test(out):
    page = html.unescape((out / "index.html").read_text())
    assert all(f"<td>{claim.test}</td>" in page for claim in judge(results_in(out)))
    assert "They cover only Adult." in page


def test_only_the_public_api_is_used():
    used = set()
    for path in Path(paper_repro.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert "fairverify." not in ast.unparse(node)
            elif isinstance(node, ast.Attribute) and ast.unparse(node.value) == "fairverify":
                used.add(node.attr)
    assert {"exact", "explain", "mitigate"} <= used <= {*fairverify.__all__, "__version__"}
