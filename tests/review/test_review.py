"""`review` gives what its parts give alone, under one verdict."""

import io
import json
import sys
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import openpyxl
import pandas as pd
import pytest
import skops.io
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

import fairverify
from fairverify._api import COMMANDS
from fairverify._binding import load
from tests.support.browser import Page
from tests.support.cli import run
from tests.support.lending import INPUTS, applicants

ASKED = {"sensitive": "sex", "label": "repaid", "positive": 1}
FLAGS = ["--sensitive", "sex", "--label", "repaid", "--positive", "1"]
PARTS = ["audit", "exact", "individual", "segments", "proxies", "repair"]


@pytest.fixture(scope="module")
def unfair(tmp_path_factory):
    folder, table = tmp_path_factory.mktemp("review"), applicants(6000)
    tree = DecisionTreeClassifier(max_depth=5, random_state=0).fit(table[INPUTS], table["repaid"])
    skops.io.dump(tree, folder / "tree.skops")
    table.to_csv(folder / "people.csv", index=False)
    return folder / "tree.skops", folder / "people.csv"


@pytest.fixture(scope="module")
def fair():
    """Each person appears once as a woman and once as a man."""
    table = applicants(1500).assign(number=np.arange(1500) / 7)
    table = table.loc[table.index.repeat(2)].assign(sex=["F", "M"] * 1500).reset_index(drop=True)
    return DecisionTreeClassifier(max_depth=3).fit(table[INPUTS], table["repaid"]), table


def alone(name, model, data, **options):
    if name in ("audit", "segments"):
        return getattr(fairverify, name)(data, model=model, **options)
    return getattr(fairverify, name)(model, data, **options)


@pytest.mark.parametrize("has_config", [False, True])
def test_each_part_equals_its_command(unfair, tmp_path, monkeypatch, has_config):
    options = dict(ASKED)
    if has_config:
        options["config"] = tmp_path / "gate.toml"
        options["config"].write_text("min-ratio = 0.75\n[segments]\ndepth = 1\n")
    paired, pair = [], load._opened
    monkeypatch.setattr(load, "_opened", lambda *a, **k: paired.append(1) or pair(*a, **k))
    found = fairverify.review(*unfair, **options)
    assert len(paired) == 1
    assert (found.verdict, found.exit_code, list(found.parts)) == ("violated", 1, PARTS)
    for name, part in json.loads(found.to_json())["parts"].items():
        assert part == json.loads(alone(name, *unfair, **options).to_json()), name


def test_one_page_workbook_and_junit_and_no_model(unfair, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = (
        "[exact]\nhtml = 'exact.html'\n[repair]\nout = 'fairer.skops'\n[review]\nmin-ratio = 0.7"
    )
    (tmp_path / "c.toml").write_text(config)
    files = ["--html", "r.html", "--xlsx", "r.xlsx", "--junit", "r.xml"]
    outcome = run("review", *unfair, *FLAGS, *files, "--config", "c.toml")
    assert outcome.out.startswith("VIOLATED (proved): in audit")
    assert {path.name for path in tmp_path.iterdir()} == {"c.toml", "r.html", "r.xlsx", "r.xml"}
    page = Page((tmp_path / "r.html").read_text(encoding="utf-8"))
    assert [row[0] for row in page.rows("verdict")] == PARTS
    assert all(any(key.endswith(f"-{name}") for key in page.texts) for name in PARTS)
    assert "at most 10%" in page.text("verdict")
    assert "limit of 0.7" in page.text("verdict")
    assert [command.split()[1] for command in page.commands[-1:]] == ["review"]
    assert "--config c.toml" in page.commands[-1]
    assert len(openpyxl.load_workbook("r.xlsx").sheetnames) > len(PARTS)
    assert [case.get("name") for case in ElementTree.parse("r.xml").iter("testcase")] == PARTS[:4]


def test_a_model_is_written_on_request_from_a_piped_table(unfair, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(unfair[1].read_bytes())))
    out = tmp_path / "fairer.skops"
    parts = run("review", unfair[0], "-", *FLAGS, "--out", out, "--json").json["parts"]
    assert not any("skipped" in part for part in parts.values())
    assert fairverify.audit(unfair[1], model=out, **ASKED).verdict == "holds"


def test_an_option_of_one_part_is_taken_from_its_table(unfair, tmp_path):
    (config := tmp_path / "c.toml").write_text("[repair]\nkeep-selected = 1\n")
    found = fairverify.review(*unfair, **ASKED, config=config, skip=["segments", "proxies"])
    assert "[repair]" in str(found)
    assert found.parts["repair"].to_dict()["keep_selected"] == "1"


def test_a_fair_model_holds_and_needs_no_repair(fair):
    found = fairverify.review(*fair, **ASKED)
    assert (found.verdict, list(found.skipped)) == ("holds", ["repair"])
    assert str(found).startswith("HOLDS (at 95% confidence)")
    assert found.to_frame()["Verdict"].tolist()[:4] == ["holds", "holds", "holds", "none-found"]


def test_a_direction_names_the_good_class_for_every_part(fair):
    found = fairverify.review(*fair, sensitive="sex", lower_is_better=True, depth=1)
    assert list(found.skipped) == ["repair"]
    assert {part.to_dict()["positive"] for part in found.parts.values()} == {"0"}


def test_a_part_that_cannot_run_is_no_pass_and_its_cause_stays_in_the_terminal(
    fair, tmp_path, monkeypatch
):
    def refuse(*arguments):
        raise fairverify.InputError("The column 'name' holds 'Ann Smith'.")

    monkeypatch.setitem(COMMANDS, "individual", replace(COMMANDS["individual"], compute=refuse))
    files = {"html": tmp_path / "r.html", "junit": tmp_path / "r.xml", "xlsx": tmp_path / "r.xlsx"}
    found = fairverify.review(*fair, **ASKED, **files, depth=1)
    assert (found.verdict, found.exit_code) == ("undecided", 3)
    assert "Ann Smith" in found.skipped["individual"]
    assert "Ann Smith" in str(found)
    assert "refused" in found.to_dict()["parts"]["individual"]["skipped"]
    shared = [found.to_json(), *(files[kind].read_text("utf-8") for kind in ("html", "junit"))]
    shared += [str([*sheet.values]) for sheet in openpyxl.load_workbook(files["xlsx"])]
    assert not any("Ann Smith" in text for text in shared)
    waived = fairverify.review(*fair, **ASKED, skip="individual", depth=1)
    assert waived.verdict == "holds"
    assert "It does not cover individual" in str(waived)
    assert fairverify.review(*fair, **ASKED, skip=PARTS[:4]).verdict == "undecided"


@pytest.mark.parametrize(
    ("options", "is_searched"),
    [
        ({"max_gap": 0.1}, True),
        ({"metric": ["statistical_parity", "disparate_impact"]}, True),
        ({"metric": "statistical_parity"}, False),
        ({"weight": [1.5, 1.5, 2.5, 2.5] * 750}, False),
    ],
)
def test_a_fair_model_passes_whatever_segments_can_honour(fair, options, is_searched):
    found = fairverify.review(*fair, **ASKED, **options, depth=1)
    assert (found.verdict, "segments" in found.parts) == ("holds", is_searched)
    assert ("It does not cover segments" in str(found)) != is_searched


@pytest.mark.parametrize(
    ("reference", "metric", "verdicts"),
    [
        ("a", None, ["holds", "violated"]),
        ("a", "reference_ratio", ["holds", "holds"]),
        ("b", "reference_ratio", ["violated", "violated"]),
    ],
)
def test_only_a_metric_confines_exact_to_the_reference(reference, metric, verdicts):
    """Half of group a are selected, and nine in ten of group b."""
    table = {"g": ["a"] * 1000 + ["b"] * 1000, "x": [0, 1] * 500 + [0] * 100 + [1] * 900}
    tree = DecisionTreeClassifier().fit(pd.DataFrame(table)[["x"]], table["x"])
    asked = {"sensitive": "g", "positive": 1, "reference": reference, "metric": metric}
    found = fairverify.review(tree, table, **asked, skip=PARTS[2:])
    assert [part.verdict for part in found.parts.values()] == verdicts
    assert found.parts["exact"].to_dict() == fairverify.exact(tree, table, **asked).to_dict()


def test_a_reference_does_not_hide_a_gap_in_error_rates():
    """Half of each group are selected. The true positive rates are 1 and 1/2."""
    table = {"g": ["a"] * 2000 + ["b"] * 2000, "x": [0, 1] * 2000}
    table["y"] = [0, 1] * 1000 + [0, 0, 1, 1] * 500
    tree = DecisionTreeClassifier().fit(pd.DataFrame(table)[["x"]], table["x"])
    asked = {"sensitive": "g", "label": "y", "positive": 1, "reference": "a"}
    assert fairverify.review(tree, table, **asked, skip=PARTS[2:]).verdict == "violated"


def test_a_limit_in_the_table_of_segments_keeps_it_in_the_verdict(fair, tmp_path):
    (config := tmp_path / "c.toml").write_text("[segments]\nmin-ratio = 0.7\ndepth = 1\n")
    found = fairverify.review(*fair, **ASKED, metric="statistical_parity", config=config)
    assert "segments" in found.parts


def test_a_called_model_that_reads_the_attribute(fair):
    table = fair[1].assign(sex=(fair[1]["sex"] == "M").astype(int))
    inputs = table[["income", "sex"]]
    model = KNeighborsClassifier(1).fit(inputs, (table["income"] + 3 * table["sex"] > 4) * 1)
    found = fairverify.review(model, table, **ASKED)
    assert [found.parts[name].verdict for name in PARTS[:3]] == ["violated"] * 3
    assert list(found.skipped) == ["repair"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "--sensitive"),
        (["--sensitive", "sx"], "Did you mean"),
        (["--skip", "x"], "--skip"),
        ([*FLAGS, "--by", "jb"], "jb"),
    ],
)
def test_bad_input_is_no_verdict(unfair, flags, cause):
    outcome = run("review", *unfair, *flags)
    assert (outcome.code, outcome.out) == (2, "")
    assert cause in outcome.err


def test_weights_do_not_hide_a_segment():
    """Women are never selected in the north and men never in the south, so the totals are equal."""
    table = pd.DataFrame({"sex": ["F", "M"] * 1000, "north": [0] * 1000 + [1] * 1000})
    table["x"] = (table["sex"].eq("M") == table["north"].eq(1)).astype(int)
    tree = DecisionTreeClassifier().fit(table[["x"]], table["x"])
    asked = {"sensitive": "sex", "positive": 1, "weight": [1.5] * 2000}
    found = fairverify.review(tree, table, **asked)
    assert found.verdict == "undecided"
    assert "Without weights it does not pass" in str(found)
    assert fairverify.review(tree, table, **asked, skip="segments").verdict == "holds"


def test_a_failed_repair_is_summed_up_in_whole_sentences(unfair):
    found = fairverify.review(*unfair, **ASKED, min_ratio=0.99, skip=["segments", "proxies"])
    assert found.parts["repair"].verdict == "undecided"
    assert "With the nearest candidate, disparate_impact goes from" in str(found)


def test_the_head_does_not_deny_a_proof_that_exact_gives(fair):
    model = LogisticRegression().fit(fair[1][INPUTS], fair[1]["repaid"])
    found = fairverify.review(model, fair[1], **ASKED, skip=["segments", "proxies"])
    assert "independent" in found.parts["exact"].populations
    assert "nothing is proved" not in str(found)
