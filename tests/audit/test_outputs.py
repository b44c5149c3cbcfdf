"""The command line: what it refuses, and the files that it writes."""

import re
import shlex
from xml.etree import ElementTree

import openpyxl
import pytest

from fairverify import audit
from tests.support.browser import Page
from tests.support.cli import run
from tests.support.people import counted

TABLE = "g,s,d,word,p,q,age\n" + "".join(
    f"{'ab'[at % 2]},{at / 10},{at % 3},{'yes' if at % 3 else 'no'},0.5,{0.5 if at else 0.3},{at}\n"
    for at in range(6)
)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("", "exactly one of"),
        ("--scores s --decisions d", "exactly one of"),
        ("--scores word", "Line 2 of .*: column 'word' holds 'no', where a number"),
        ("--scores scor", "score column 'scor' is not in"),
        ("--decisions d", "holds '0', '1', '2'. Name the favourable decision with --positive"),
        ("--decisions word", "Name the favourable decision"),
        ("--decisions word --positive ja", "'ja' never occurs"),
        ("--decisions word --positive yes --top 0.2", "--top needs scores"),
        ("--scores s --positive 0", "--lower-is-better"),
        ("--scores s --top 0.2 --threshold 1", "Give one of them"),
        ("--scores s --top 0", "selects nobody"),
        ("--scores s --top 20", "--top takes a number from 0 to 1"),
        ("--scores s --confidence 95", "--confidence takes"),
        ("--scores s --confidence 1", "--confidence takes"),
        ("--scores s --confidence 0.05", "from 0.5 to just under 1"),
        ("--scores s --reference g=c", "'g=c' is not a group"),
        ("--scores s --reference a --reference b", "two groups of 'g'"),
        ("--scores s --reference b --given g=='\"a\"'", "'b' is not a group"),
        ("--scores s --group-shares r=p,q", "Line 2 of .*: .* hold 0.5, 0.3.* add up to 1"),
        ("--scores s --group-shares r=p", "a column for each group"),
        ("--scores s --within agee", "--within column 'agee' is not in"),
        ("--scores s --within g", "both sensitive and in --within"),
        ("--scores s --within s:0.3", "would hide any gap"),
        ("--scores s --metric equal_opportunity", "Add --label"),
        ("--scores s --label word", "--label-positive"),
        ("--scores s --baseline t.csv", "not an audit"),
        ("--scores s --xlsx t.csv", "also an input"),
        ("--scores s --xlsx a --html a", "a file of their own"),
    ],
)
def test_bad_input(flags, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.csv").write_text(TABLE)
    outcome = run("audit", "t.csv", "--sensitive", "g", *shlex.split(flags))
    assert (outcome.code, outcome.out) == (2, "")
    assert re.search(cause, outcome.err)
    assert (tmp_path / "t.csv").read_text() == TABLE


@pytest.mark.parametrize("cell", ["", "NA", "inf"])
def test_every_row_needs_a_score(cell, tmp_path):
    (tmp_path / "t.csv").write_text(f"g,s\na,1\nb,{cell}\n")
    outcome = run("audit", tmp_path / "t.csv", "--sensitive", "g", "--scores", "s")
    assert outcome.code == 2
    assert re.search("Line 3 of .*: the score column 's'", outcome.err)


def test_a_decision_may_be_typed_in_any_case():
    table = {"g": ["a"] * 4, "d": ["Yes", "yes ", "YES", "No"]}
    report = audit(table, decisions="d", positive="yes", sensitive="g")
    assert (report.to_dict()["selection"]["selected"], report.warnings) == ("3/4", ())


@pytest.mark.parametrize(("positive", "selected"), [("Offer", "1/3"), ("None", "2/3")])
def test_none_is_a_decision(positive, selected, tmp_path):
    (tmp_path / "t.csv").write_text("g,d\na,Offer\na,None\nb,None\n")
    report = audit(tmp_path / "t.csv", decisions="d", positive=positive, sensitive="g")
    assert report.to_dict()["selection"]["selected"] == selected


def test_the_page_and_its_command(loans, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    loans.to_csv("loans.csv", index=False)
    (tmp_path / "audit.toml").write_text(
        'scores = "score"\nthreshold = 0.5\nsensitive = ["sex", "race"]\nlabel = "repaid"\n'
        'reference = ["sex=Male"]\nsweep = true\nmin-ratio = 0.9\nwithin = "income:50"\n'
        "law-144 = true\n"
        'title = "Q4 <review>"\npurpose = "Card lending"\ndate = "2026-01-31"\n'
    )
    flags = ["--config", "audit.toml", "--html", "a.html", "--junit", "a.xml", "--json"]
    first = run("audit", tmp_path / "loans.csv", *flags)
    html = (tmp_path / "a.html").read_text(encoding="utf-8")
    page, (women, _) = Page(html), first.json["views"][0]["groups"]
    assert (first.code, "complian" in html.lower(), "script" in page.tags) == (1, False, False)
    assert all(text in html for text in ("<h1>Q4 &lt;review&gt;", "Card lending", "2026-01-31"))
    top = page.text("verdict")
    assert top.startswith("Violated (at 95% confidence): a limit is broken By sex, Female is")
    assert "The good outcome is a score of at least 0.5." in top
    assert "breaks the limit of 0.9." in top
    assert ["Female", f"{women['rows']:,}"] in [row[:2] for row in page.rows("verdict")]
    assert {"sweep", "calibration", "local-law-144-scoring-rates", "method"} <= set(page.texts)
    assert run(*shlex.split(page.commands[0])[1:], "--json").json == first.json
    suite = ElementTree.parse("a.xml").getroot()
    assert (suite.get("tests"), suite.get("failures")) == ("3", "2")


def test_the_page_lists_guesses_and_leads_with_doubts(tmp_path):
    table = counted(("a", 500, 1000), ("b", 500, 1000), ("B", 10, 20))
    audit(table, decisions="d", sensitive="g", html=tmp_path / "a.html")
    page = Page((tmp_path / "a.html").read_text(encoding="utf-8"))
    assert re.match("Undecided.* not stated. 'g' has both 'B' and 'b'", page.text("verdict"))
    assert "is 1. Settle it with --positive." in page.text("what-was-assumed")
    assert "holds" not in page.text("selection")


def test_users_text_stays_text(tmp_path):
    names = ["=1+1", "{=A1}", "@SUM(A1)", "007", "https://example.com", "<r><b>x</r>", "\x07<img>"]
    table = counted(*((name, 20 + at, 40) for at, name in enumerate(names)), columns=["=g"])
    files = {kind: tmp_path / f"a.{kind}" for kind in ("xlsx", "html", "junit")}
    audit(table, scores="d", threshold=1, sweep=True, sensitive="=g", title="=2+2", **files)
    book = openpyxl.load_workbook(files["xlsx"])
    cells = [cell for sheet in book for row in sheet.rows for cell in row]
    assert not [cell for cell in cells if cell.data_type == "f" or cell.hyperlink]
    rates = {row[1].strip(): row[3] for row in book["Selection"].values}
    assert [rates[name] for name in names[:-1]] == [(20 + at) / 40 for at in range(6)]
    assert ("Local Law 144 scoring rates", "By =g. Unknown: 0 rows.") in book["Summary"].values
    assert book["Summary"]["B1"].value == "=2+2"
    assert not {"img", "r"} & Page(files["html"].read_text(encoding="utf-8")).tags
    assert ElementTree.parse(files["junit"]).getroot().get("errors") == "1"
