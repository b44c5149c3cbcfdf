"""One document in every form: terminal, frame, page, workbook and JUnit."""

import re
from dataclasses import dataclass, replace
from xml.etree import ElementTree

import openpyxl
import pytest
from sympy import Rational

from fairverify._ir.bound import Bound
from fairverify._options import Options
from fairverify._report.cells import BLANK, Bar, Cell, exact_cell, number_cell, verdict_cell
from fairverify._report.charts import Guide, Mark, Plot, Point, Series, ratio_plot
from fairverify._report.document import (
    Case,
    Document,
    Facts,
    Headline,
    Notes,
    Row,
    Shown,
    Table,
    Text,
)
from fairverify._report.files import write_outputs
from fairverify._report.result import Result
from fairverify._report.text import as_bound
from tests.support.browser import Page

HOSTILE = "=1+1 <script>[red]x\x1b"
OPEN = Bound(Rational(1, 4), Rational(1, 2))
RATES = Table(
    ["Group", "Rows", "Rate", "Unused", "Verdict"],
    [
        Row([HOSTILE, 1200, exact_cell(OPEN), BLANK, verdict_cell("violated")], "sex"),
        Row(["M", 8, Cell("0.750", 0.75, drawing=Bar(0.75)), BLANK, ""], "sex"),
    ],
    title="Rates: a/b",
    is_main=True,
)
MARKS = [
    Mark("F", 9, as_bound(Rational(1, 4)), as_bound(Rational(1, 2)), "violated", (0.4, 0.6)),
    Mark("M", 8, None, as_bound(Rational(1)), None),
]
LINES = [Series("new", [Point(0, 0), Point(1, 2)]), Series("", [Point(1, 1, HOSTILE)], "points")]
DOCUMENT = Document(
    Headline("violated", "proved", "under observed only", ["F is behind."]),
    [
        Facts([("Model", "tree")]),
        ratio_plot({"By sex": MARKS}, Rational(4, 5)),
        Notes(["Last of all."], title="More", shown=Shown.APPENDIX),
        RATES,
        Text(["Ada is 37."], shown=Shown.TERMINAL),
        Plot("ratio", "loss", LINES, title="Frontier", guides=[Guide("limit", "x", 0.8, "above")]),
        Table(["Nothing"], [], title="Empty"),
        Document(Headline("none-found"), [RATES], title="Part"),
    ],
    title="Trial",
    cases=[Case("observed", "ratio", "It is 0.5.", "violated", "proved")],
)


@dataclass
class Found(Result):
    document: Document

    def to_dict(self):
        return {}

    def _document(self):
        return self.document


def written(folder, document=DOCUMENT):
    files = {key: folder / f"out.{key}" for key in ("html", "xlsx", "junit")}
    write_outputs(Found(document), Options.of(files))
    return files


def test_the_terminal():
    text = str(Found(DOCUMENT))
    assert text.startswith("VIOLATED (proved): under observed only\n  F is behind.\n")
    assert all(part in text for part in ("Rates: a/b by sex", "<script>[red]x\\x1b", "Ada is 37."))
    assert not any(part in text for part in ("\x1b", "Unused", "Empty", "Frontier", "Last of all"))


def test_the_frame_has_numbers_and_keeps_open_bounds_apart():
    frame = Found(DOCUMENT).to_frame()
    assert list(frame) == [
        "By",
        "Group",
        "Rows",
        "Rate",
        "Rate lower",
        "Rate upper",
        "Unused",
        "Verdict",
    ]
    assert frame["Rows"].sum() == 1208
    assert frame["Rate"].isna().tolist() == [True, False]
    assert frame[["Rate lower", "Rate upper"]].to_numpy().tolist() == [[0.25, 0.5], [0.75, 0.75]]


def test_the_page(tmp_path):
    html = written(tmp_path)["html"].read_text(encoding="utf-8")
    page = Page(html)
    sections = ["verdict", "rates-a-b", "frontier", "part", "re-checking-this-page"]
    assert list(page.texts) == [*sections, "appendix-more"]
    assert page.text("verdict").startswith("Violated (proved): under observed only F is behind.")
    assert page.rows("rates-a-b")[0][1:] == ["1,200", "[0.250, 0.500]", "violated"]
    assert "script" not in page.tags
    # The axis of ratios ends at 1.
    assert {("x1", "80.0%"), ("cx", "50.0%")} <= set(page.attributes)


def test_a_notebook_gets_no_style_that_reaches_outside():
    html = Found(DOCUMENT)._repr_html_()
    (style,) = re.findall(r"<style>(.*?)</style>", html, re.S)
    rules = re.findall(r"([^{}]+)\{", re.sub(r"/\*.*?\*/|@media[^{]*\{", "", style))
    assert all(part.strip().startswith(".fv") for rule in rules for part in rule.split(","))
    assert not Page(html).tags & {"html", "body", "meta"}


def test_the_workbook(tmp_path):
    book = openpyxl.load_workbook(written(tmp_path)["xlsx"])
    assert book.sheetnames == ["Summary", "Rates a b", "Rates a b (2)"]
    cells = book["Rates a b"][2]
    assert [cell.data_type for cell in cells[:3]] == ["s", "s", "n"]
    assert [cell.value for cell in cells[4:6]] == [0.25, 0.5]


def test_what_is_only_for_the_terminal_is_in_no_file(tmp_path):
    files = written(tmp_path)
    cells = [cell for sheet in openpyxl.load_workbook(files["xlsx"]) for cell in sheet.values]
    texts = [files[key].read_text(encoding="utf-8") for key in ("html", "junit")]
    assert not any("Ada" in text for text in (*texts, str(cells), Found(DOCUMENT)._repr_html_()))


@pytest.mark.parametrize(
    ("changes", "counts"),
    [
        ({}, "110"),
        ({"cases": []}, "110"),
        ({"headline": Headline("undecided"), "cases": [Case("", "a", "", "holds")]}, "201"),
        ({"gate": Headline("passes"), "cases": []}, "100"),
    ],
)
def test_junit_is_as_green_as_the_verdict(tmp_path, changes, counts):
    root = ElementTree.parse(written(tmp_path, replace(DOCUMENT, **changes))["junit"]).getroot()
    assert "".join(root.get(key) for key in ("tests", "failures", "errors")) == counts
    assert not root.findall(".//testcase/properties")


def test_a_figure_that_rounds_to_zero_has_no_sign():
    assert [number_cell(each).text for each in (-0.0004, -0.0006)] == ["0.000", "-0.001"]
