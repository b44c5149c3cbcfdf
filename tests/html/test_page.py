import hashlib
import json
import re
import shlex
import shutil
import subprocess
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.tree import DecisionTreeClassifier

import fairverify
from fairverify._options import Options
from fairverify._report.files import rerun_blocks
from tests.support.browser import Page, chromium
from tests.support.cli import run
from tests.support.data import DATA, JUSTICIA, adult

SECTIONS = {"verdict", "metrics", "positive-rate", "what-was-assumed", "re-checking-this-page"}
SKILL = "</td><script>document.title='run'</script>"
GROUP = "<img src=x onerror=alert(1)> {{ 7*7 }}"
VALUES = ['"><svg onload=alert(2)>', "\u202eevil\x07 $(id) 'q'", "W" * 300]
OWN_TAGS = {
    *("html", "head", "meta", "title", "style", "body", "header", "main", "section", "h1", "h2"),
    *("h3", "p", "div", "span", "ul", "li", "dl", "dt", "dd", "b", "i", "bdi", "br", "small", "a"),
    *("strong", "code", "pre", "figure", "figcaption", "svg", "rect", "line", "table", "thead"),
    *("tbody", "tr", "th", "td", "circle", "text"),
}


@pytest.fixture
def audit(tmp_path):
    def page_of(model, data, **options):
        report = fairverify.exact(model, data, html=tmp_path / "audit.html", **options)
        page = Page((tmp_path / "audit.html").read_text(encoding="utf-8"))
        assert set(page.texts) >= SECTIONS
        assert page.text("verdict").startswith(report.verdict.capitalize())
        return page

    return page_of


def hiring():
    """Hired with a score of 2, or of 1 for a man: 6 of 8 men and 2 of 8 women."""
    men, women = [0, 0, 1, 1, 1, 1, 2, 2], [0, 0, 0, 1, 1, 1, 2, 2]
    frame = pd.DataFrame({"score": men + women, "man": [1] * 8 + [0] * 8})
    hired = frame["score"] + frame["man"] >= 2
    return DecisionTreeClassifier(random_state=0).fit(frame, hired), frame


def crowd(groups, rows):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.integers(0, 9, rows), "z": rng.integers(0, 5, rows)})
    label = frame["x"] + frame["z"] + rng.normal(size=rows) > 6
    return frame.assign(g=np.arange(rows) % groups, y=label)


def test_numbers_on_paper(audit):
    page = audit(*hiring(), sensitive="man", population="observed")
    assert [row[:2] + row[2].split()[:1] for row in page.rows("positive-rate")] == [
        ["0", "8*", "0.250"],
        ["1", "8*", "0.750"],
    ]
    assert page.rows("metrics")[1][1:] == ["at least 0.8", "0.333 violated"]
    assert [row[1:4] for row in page.rows("paths-behind-the-gap")] == [
        ["0.750", "0.000", "0.750"],
        ["0.000", "0.250", "-0.250"],
        ["0.750", "0.250", "0.500"],
    ]
    assert "1/3" in page.text("appendix-all-metrics")
    assert "Some inputs came from Python" in page.text("re-checking-this-page")
    # The track ends at 1, so the limits lie at 0.8 x 0.75 and 0.75 - 0.1.
    assert {("x1", "60.0%"), ("x1", "65.0%")} <= set(page.attributes)


def test_its_commands_run_and_name_no_folder(tmp_path, monkeypatch):
    model, table = tmp_path / "my tree's.json", tmp_path / "-people.csv.gz"
    shutil.copy(JUSTICIA / "trees/german_d3.json", model)
    shutil.copy(JUSTICIA / "tables/german.csv.gz", table)
    config = tmp_path / "gate.toml"
    config.write_text('sensitive = ["sex"]\nmin-ratio = 0.85\npooled = true\n')
    flags = ["--config", config, "--population", "network", "--min-group-size", 5, "--json"]
    outputs = ["--html", tmp_path / "a.html", "--certificate", tmp_path / "proof 1.json"]
    first = run("exact", model, table, *flags, *outputs)
    html = (tmp_path / "a.html").read_bytes()
    run("exact", model, table, *flags, *outputs)
    assert (tmp_path / "a.html").read_bytes() == html
    assert tmp_path.name.encode() not in html
    assert b"compliant" not in html

    page = Page(html.decode())
    for file in (model, table):
        assert hashlib.sha256(file.read_bytes()).hexdigest() in page.text("re-checking-this-page")
    monkeypatch.chdir(tmp_path)
    assert run(*shlex.split(page.commands[0])[1:], "--json").json == first.json
    assert run(*shlex.split(page.commands[1])[1:], "--json").json["verdict"] == "valid"


@pytest.mark.parametrize("groups", [40, 1000])
def test_many_groups_are_all_listed(audit, groups):
    frame = crowd(groups, 3000)
    tree = DecisionTreeClassifier(max_depth=3).fit(frame[["x", "z"]], frame["y"])
    page = audit(tree, frame, sensitive="g", label="y", reference="0")
    favoured = pd.Series(tree.predict(frame[["x", "z"]])).groupby(frame["g"]).mean()
    listed = {int(row[0]): float(row[3]) for row in page.rows("appendix-all-groups")[groups:]}
    assert listed == pytest.approx(favoured.to_dict(), abs=0.00051)
    assert len(page.rows("positive-rate")) <= 40


def test_exclusions_and_unknowns(audit):
    tree, frame = hiring()
    frame["g"] = ["a"] * 7 + ["b"] * 6 + ["rare", "rare", None]
    frame["y"] = [None] * 3 + [True, False] * 6 + [True]
    page = audit(tree, frame, sensitive=["g", "man"], label="y", min_group_size=3)
    assert "of which 2 compared" in page.text("verdict")
    assert "1 row of unknown group and the error rates of 3 rows with no" in page.text("verdict")
    assert ["rare", "0", "2", "no", "0.500"] in [r[:5] for r in page.rows("appendix-all-groups")]
    assert [row[0] for row in page.rows("appendix-each-attribute-alone")] == ["g", "man"]
    assert "Warning. 'g' is unknown in 1 row" in page.text("verdict")


def test_the_first_screen(audit):
    page = audit(*hiring(), sensitive="man", population="observed", title="Hiring", date="May")
    top = page.text("verdict")
    assert top.startswith("Violated (proved): a limit is broken On the table's own rows, man=0 is")
    assert "selected 0.333 times as often as man=1" in top
    assert "within sampling noise" in top
    assert page.rows("verdict")[0][:4] == ["0", "8", "25.0%", "0.333"]
    assert "Settle it with --positive" in page.text("what-was-assumed")


def test_metrics_that_decide_nothing_are_only_in_the_appendix(audit):
    options = {"sensitive": "man", "metric": "disparate_impact"}
    page = audit(*hiring(), **options)
    assert [name for name in page.texts if "statistical_parity" in page.text(name)] == [
        "appendix-all-metrics"
    ]
    assert "statistical_parity" not in str(fairverify.exact(*hiring(), **options))


def test_the_first_line_names_the_one_population_that_fails():
    """Both columns must be 1. They go together in group a, and never in group b."""
    rows = [("a", 1, 1), ("a", 0, 0), ("b", 1, 0), ("b", 0, 1)]
    frame = pd.DataFrame(rows, columns=["g", "x", "z"])
    tree = DecisionTreeClassifier().fit(frame[["x", "z"]], frame["x"] & frame["z"])
    report = fairverify.exact(tree, frame, sensitive="g", positive=1)
    assert str(report).startswith("VIOLATED (proved): under observed; holds under independent\n")
    rates = report.to_frame().set_index(["Population", "g"])["Positive rate"]
    assert rates.tolist() == [0.25, 0.25, 0.5, 0]


def test_one_group_is_undecided(audit):
    tree, frame = hiring()
    page = audit(tree, frame[:8], sensitive="man")
    assert page.text("verdict").startswith("Undecided")
    assert "fewer than two groups" in page.text("verdict")


def test_a_baseline_shows_the_gate_beside_the_verdict(audit, tmp_path):
    (tmp_path / "old.json").write_text(fairverify.exact(*hiring(), sensitive="man").to_json())
    page = audit(*hiring(), sensitive="man", baseline=tmp_path / "old.json")
    assert re.search("Gate passes .* in old.json", page.text("verdict"))
    row = ["statistical_parity", "observed", "0.5000", "0.5000", "same", "violated"]
    assert row in page.rows("since-the-baseline")
    assert page.commands[0].endswith("--baseline old.json")


def test_a_group_that_the_baseline_compared_is_missed(audit, tmp_path):
    tree, frame = hiring()
    frame["g"] = ["a", "b"] * 7 + ["gone"] * 2
    (tmp_path / "old.json").write_text(fairverify.exact(tree, frame, sensitive="g").to_json())
    page = audit(tree, frame[:14], sensitive="g", baseline=tmp_path / "old.json")
    assert re.search("The baseline compared .*gone", page.text("verdict"))


@pytest.mark.parametrize("order", [1, -1])
def test_a_group_that_only_pooling_compares_is_not_called_left_out(audit, order):
    """No row has a score of 5, yet that band's pooled rate of 1 makes the verdict."""
    populations = ["observed", "independent"][::order]
    page = audit(*hiring(), sensitive="score:5", pooled=True, population=populations)
    assert page.text("verdict").startswith("Violated")
    assert "not compared" not in page.text("positive-rate")
    assert "of which" not in page.text("verdict")


def test_level_groups_are_not_called_most_and_least_favoured(audit):
    tree, frame = hiring()
    page = audit(tree, pd.concat([frame.assign(g="a"), frame.assign(g="b")]), sensitive="g")
    assert "favoured most" not in page.text("paths-behind-the-gap")
    assert "same positive rate" in page.text("paths-behind-the-gap")


@pytest.mark.parametrize("categories", [["c=a,b"], {"c": ["a", "b"]}])
def test_the_command_repeats_category_names(categories):
    (command,) = rerun_blocks(Options.of({"sensitive": "sex", "categories": categories}))[-1].lines
    assert shlex.split(command)[-2:] == ["--categories", "c=a,b"]


def test_an_ensemble_with_open_bounds(audit):
    frame = crowd(2, 400)
    inputs = frame[["x", "z", "g"]]
    model = GradientBoostingClassifier(n_estimators=10, random_state=0).fit(inputs, frame["y"])
    page = audit(model, frame, sensitive="g", population="network", time_limit=0)
    assert page.text("verdict").startswith("Undecided")
    assert page.rows("positive-rate")[0][2].startswith("[0.000, 1.000]")


def test_a_rule_list_shows_its_rules(audit):
    table = adult()[:2000]
    page = audit(DATA / "formats/rules-v1.json", table, sensitive="sex")
    assert "describes the rules" in page.text("what-was-assumed")
    (row,) = (row for row in page.rows("rules-behind-the-gap") if row[0] == "capital-gain >= 7074")
    assert row[1] == "48"
    for shown, sex in zip(row[2:4], ("Male", "Female"), strict=True):
        gains = table.loc[table["sex"] == sex, "capital-gain"]
        assert abs(Fraction(shown) - (gains >= 7074).mean()) < 0.00051


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    frame = crowd(3, 300).rename(columns={"x": SKILL})
    frame[GROUP] = [VALUES[code] for code in frame.pop("g")]
    frame["<!--\n"] = frame["y"].map({True: "</style>", False: "&amp;"})
    inputs = pd.get_dummies(frame[[SKILL, GROUP]])
    label = frame[SKILL] + 3 * (frame[GROUP] == VALUES[0]) > 5
    tree = DecisionTreeClassifier(random_state=0).fit(
        inputs, label.map({True: "<u>", False: "<q>"})
    )
    path = tmp_path_factory.mktemp("page") / "audit.html"
    fairverify.exact(
        tree,
        frame,
        sensitive=GROUP,
        label="<!--\n",
        label_positive="</style>",
        reference=VALUES[1],
        population=["independent", "network", "per-split", "observed"],
        html=path,
    )
    return path


def test_users_text_stays_text_in_the_browser(hostile):
    html = hostile.read_text(encoding="utf-8")
    assert not {"\u202e", "\x07"} & set(html)
    assert not re.search(r"url\(|@import|https?:", html)
    page = Page(chromium(hostile, "--dump-dom"))
    assert page.tags <= OWN_TAGS
    assert not [name for name, _ in page.attributes if name.startswith(("on", "src"))]
    assert all(value.startswith("#") for name, value in page.attributes if name == "href")
    assert all(
        text in page.text("positive-rate") for text in (GROUP, VALUES[0], VALUES[2], "\\u202eevil")
    )
    assert SKILL in page.text("paths-behind-the-gap")


def test_a_shell_reads_the_command_back_as_it_was_given(hostile):
    if not (bash := shutil.which("bash")):
        pytest.skip("bash is not on PATH")
    command = Page(hostile.read_text(encoding="utf-8")).commands[0]
    printed = subprocess.run(
        [bash, "-c", f"printf '%s\\0' {command}"], capture_output=True, check=True
    )
    assert {GROUP, VALUES[1], "<!--\n"} <= set(printed.stdout.decode().split("\0"))


def test_nothing_is_wider_than_a_sheet(hostile, tmp_path):
    # The page forbids scripts, so it is measured in a copy that allows one.
    html = re.sub(r"<meta http-equiv[^>]*>", "", hostile.read_text(encoding="utf-8"))
    script = """<pre id="widths"></pre><script>
    const parts = [...document.querySelectorAll("main *")];
    const edges = parts.map(e => e.getBoundingClientRect().right);
    widths.textContent = JSON.stringify([Math.max(...edges), innerWidth]);
    </script>"""
    copy = tmp_path / "measured.html"
    copy.write_text(html.replace("</body>", f"{script}</body>"), encoding="utf-8")
    dom = chromium(copy, "--dump-dom", "--window-size=720,1000")
    widest, window = json.loads(Page(dom).texts["widths"])
    assert 600 < widest <= window


def test_it_prints(hostile, tmp_path):
    chromium(hostile, f"--print-to-pdf={tmp_path / 'audit.pdf'}")
    sheets = len(re.findall(rb"/Type /Page\b", (tmp_path / "audit.pdf").read_bytes()))
    assert 2 <= sheets <= 12
