"""Population files as people write them, and as they get them wrong."""

import json
import re
from fractions import Fraction

import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

import fairverify
from fairverify._populations.declared import circuit
from tests.support.cli import run
from tests.support.populations import exact_tree, reported
from tests.support.trees import exact_value

HEAD = 'version = 1\n[variables]\ng = { values = ["a", "b"], weights = [0.5, 0.5] }\n'
UNIFORM = "x = { uniform = [0, 4] }"


@pytest.fixture
def ask(tmp_path):
    tree, file = exact_tree(tmp_path, ("x", 1, 0, 1)), tmp_path / "people.toml"

    def ask(text, **options):
        text = (
            text
            if isinstance(text, bytes)
            else (text if "version" in text else HEAD + text).encode()
        )
        file.write_bytes(text)
        return fairverify.exact(tree, file, **{"sensitive": "g", **options})

    ask.files = tree, file
    return ask


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "x = { values = [1, 2], weights = [0.5, 0.49] }",
            r"variable 'x': its weights add up to 0\.99,",
        ),
        ("x = { values = [1, 2], weights = [1.5, -0.5] }", "must not be negative"),
        ("x = { values = [1, 1.0], counts = [1, 1] }", "listed twice"),
        ("x = { bins = [0, 1, 2], weights = [1] }", "2 bins, but 1 weights"),
        ("x = { bins = [0, 2, 1], counts = [1, 1] }", "each above the one before"),
        ("x = { normal = { mean = 0, variance = 0 } }", "variance must be above 0"),
        ("x = { normal = { mean = 0, varience = 1 } }", "Did you mean 'variance'"),
        ("x = { normal = { mean = inf, variance = 1 } }", "where a number must"),
        ("x = { uniform = [0, 1e999999999] }", "where a number must"),
        ('x = { uniform = [0, "1,5"] }', "where a number must"),
        ("x = { lognormal = { mean = 40000, sd = 1 } }", "of the variable's logarithm"),
        ("x = { log_normal = { mean = 1, sd = 1 } }", "Did you mean 'lognormal'"),
        ("x = 3", "write a distribution"),
        ('x = { max = ["z"] }\nz = { value = 1 }', "'z', which is not drawn before"),
        ('x = { max = ["g"] }', "'g' holds text"),
        ('x = [{ when = "x < 1", value = 1 }, { value = 2 }]', "case 1: .*not drawn before"),
        ('x = [{ when = "gg == 1", value = 1 }, { value = 2 }]', "'gg', which is not a variable"),
        ("x = [{ when = \"g == 'c'\", value = 1 }, { value = 2 }]", "no category 'c'"),
        ("x = [{ when = \"open('f')\", value = 1 }, { value = 2 }]", "cannot be read"),
        ("x = [{ when = \"g == 'a'\", value = 1 }]", "takes no 'when'"),
        ("x = [{ value = 1 }, { value = 2 }]", "needs a condition"),
        ("x = [{ when = \"g == 'a'\", value = 'u' }, { uniform = [0, 1] }]", "gives text"),
        ("x = { values = ['u', 'v'], counts = [1, 1] }", "'x' holds '.', where a number"),
        (
            "x = { values = [1, nan], counts = [1, 1] }",
            "'x' can be missing, which the model refuses",
        ),
        ("xx = { value = 1 }", "needs the feature 'x'.*Did you mean 'xx'"),
        ("x = { uniform = [0, 1]", "not valid TOML"),
        ("x = { value = \u201ca\u201d }", "line 4.* a left double quotation mark"),
        ("x\xa0= { value = 1 }", "line 4.* a no-break space"),
        ("x = { uniform = [0, .5] }\r\n", r"line 4.* See '\.5\] }'"),
        (f'{UNIFORM}\nlabel = "g"', r"label must come above \[variables\]"),
        (f"{UNIFORM}\n{UNIFORM}\n", "line 5"),
        ("version = 2\n[variables]\nx = { value = 1 }", "has version 2"),
        (b"[variables]\nx = { value = 1 }", "must begin with the line: version = 1"),
        (HEAD.encode() + b"# \xe9", "line 4 is not UTF-8"),
        (b"", "must begin"),
        pytest.param("# " + "." * 8_000_000, "over the limit of 8,000,000 bytes", id="large"),
        pytest.param("".join(f"v{n} = {{}}\n" for n in range(2000)), "limit is 2,000", id="wide"),
    ],
)
def test_a_bad_file(ask, text, message):
    with pytest.raises(fairverify.InputError, match=message):
        ask(text)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"given": "x > 4"}, "'x > 4' has probability 0"),
        ({"given": "x == 2"}, "has probability 0"),
        ({"given": "x + z < 2"}, "'x' is continuous"),
        ({"sensitive": "x"}, "its groups are bands"),
        ({"sensitive": "sex"}, "sensitive variable 'sex' is not in"),
        ({"label": "x"}, "must list its outcomes"),
        ({"label": "g"}, "--label-positive"),
        ({"pooled": True}, "--pooled needs a table.* says itself how people are drawn"),
        ({"population": "observed"}, "--population needs a table"),
        ({"population": "declared", "weight": "z"}, "--weight needs a table.* has no rows"),
    ],
)
def test_a_bad_question(ask, options, message):
    with pytest.raises(fairverify.InputError, match=message):
        ask(UNIFORM + "\nz = { value = 1 }", **options)


def test_a_listed_code_stops_a_pass_until_it_is_named(ask, tmp_path):
    """Half of group a has the code, and is refused if that means missing."""
    rows = pd.DataFrame({"x": [*range(40), *[None] * 10]})
    tree = DecisionTreeClassifier().fit(rows, rows.x >= 20)
    values = f"values = {[*range(40), 9999]}"
    cases = [f"counts = {[1] * 40 + [code]}, {values}" for code in (6, 0)]
    file = ask.files[1]
    file.write_text(HEAD + f"x = [{{ when = \"g == 'a'\", {cases[0]} }}, {{ {cases[1]} }}]")
    options = {"sensitive": "g", "positive": True, "min_ratio": 0.88}
    report = fairverify.exact(tree, file, **options)
    assert (report.verdict, "--na x=9999" in str(report)) == ("undecided", True)
    assert fairverify.exact(tree, file, as_is="x", **options).verdict == "holds"
    named = reported(fairverify.exact(tree, file, na="x=9999", **options))
    assert exact_value(named[0, "positive"]) == Fraction(20, 46)


@pytest.mark.parametrize("x", ["values = [1, 2, 999], counts = [1, 1, 2]", 'max = ["u", "code"]'])
def test_an_unknown_code_is_in_no_band(ask, x):
    code = "code = { values = [0, 999], counts = [1, 1] }\nu = { uniform = [0, 2] }\n"
    report = ask(f"{code}x = {{ {x} }}", sensitive="x:1.5", unknown="x=999")
    old = report.to_dict()["populations"]["declared"]["groups"][1]
    assert old["shares"]["positive"]["lower"] == ("1/8" if "max" in x else "1/4")


def test_a_range_of_dates_takes_every_date_in_it(ask):
    days = 'day = { values = ["2021-01-01", "2021-02-01", "2021-03-01"], counts = [1, 1, 2] }'
    x = """x = [{ when = "day < '2021-03-01'", value = 2 }, { value = 0 }]"""
    assert exact_value(reported(ask(f"{days}\n{x}"))[0, "positive"]) == Fraction(1, 2)


def test_too_many_pasts_are_refused(ask, monkeypatch):
    monkeypatch.setattr(circuit, "MAX_POPULATION_STEPS", 1000)
    bits = "".join(f"b{n} = {{ values = [0, {2**n}], counts = [1, 1] }}\n" for n in range(30))
    total = " + ".join(f"b{n}" for n in range(30))
    with pytest.raises(fairverify.InputError, match=r"By the variable 'b\d+', .* too many"):
        ask(f'{bits}x = [{{ when = "{total} < 99", value = 1 }}, {{ value = 2 }}]')


@pytest.mark.parametrize(
    "text",
    [
        ("\ufeff" + HEAD + UNIFORM).replace("\n", "\r\n").encode(),
        "[variables.X]\nbins = [0, 1, 4]\nweights = ['1/4', '3/4']",
        '[[variables.x]]\nwhen = "g_a == 1"\nvalues = [1, 2]\ncounts = [1, 3]\n'
        "[[variables.x]]\nuniform = [0, 4]",
    ],
)
def test_other_ways_to_write_it(ask, text):
    assert [exact_value(b) for b in reported(ask(text)).values() if b] == [Fraction(3, 4)] * 2


def test_a_case_that_never_applies_is_pointed_out(ask):
    cases = '{ when = "m > 1", value = 0 }, { when = "u > 1.5 or u < 0", value = 1 }, { value = 2 }'
    report = ask(f'u = {{ uniform = [0, 2] }}\nm = {{ max = ["u", 0] }}\nx = [{cases}]', positive=1)
    assert (
        [text for text in report.warnings if "case 2 of 'x' never applies" in text]
        == [*report.warnings]
        != []
    )
    assert exact_value(reported(report)[0, "positive"]) == Fraction(1, 2)


def test_the_command_line_and_its_outputs(ask, tmp_path):
    ask("x = [{ when = \"g == 'a'\", uniform = [0, 2] }, { uniform = [0, 4] }]")
    flags = (*ask.files, "--sensitive", "g", "--paths")
    outcome = run("exact", *flags, "--json", "--junit", tmp_path / "junit.xml")
    first = outcome.json["populations"]["declared"]["groups"][0]
    assert (outcome.code, first["shares"]["positive"]["lower"], first["small"]) == (1, "1/2", False)
    (path,) = outcome.json["paths"]
    assert [g["probability"]["declared"]["positive"]["product"] for g in path["groups"]] == [
        "1/2",
        "3/4",
    ]
    assert 'classname="fairverify.declared"' in (tmp_path / "junit.xml").read_text()
    (tmp_path / "before.json").write_text(json.dumps(outcome.json))
    assert run("exact", *flags, "--baseline", tmp_path / "before.json").out.startswith(
        "GATE PASSES"
    )
    assert "only exact, individual, check and export" in run("proxies", *ask.files).err


def test_the_page_has_shares_and_no_rows(ask, tmp_path):
    normal = "normal = { mean = 1, sd = 2 }"
    text = f"x = [{{ when = \"g == 'a'\", {normal} }}, {{ uniform = [0, 4] }}]"
    ask(text, given="x < 3", html=tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text().rpartition("</style>")[2]
    # (0.8413 - 0.5) / 0.8413 against 2 / 3.
    assert "is selected 0.609 times as often as" in page
    assert "people.toml --sensitive g --given &#39;x &lt; 3&#39;" in page
    assert not re.search(r"[> ]([Rr]ows?|[Tt]able)[<,. ]", page)


def test_nobody_is_nobody_beside_a_normal(ask):
    text = "x = { normal = { mean = 0, variance = 1 } }\nz = { uniform = [0, 1] }"
    with pytest.raises(fairverify.InputError, match="has probability 0"):
        ask(text, given="x > 0.5 and z > 2")
    groups = ask(text, sensitive="z:0.5,2", given="x > 0.5").populations["declared"].groups
    assert [group.compared for group in groups] == [True, True, False]
    groups = ask(text, sensitive=["z:0.5", "x:1"]).populations["declared"].groups
    assert [exact_value(group.rates["positive"]) for group in groups] == [0, 1, 0, 1]


def test_irrational_probabilities_are_not_exported(ask, tmp_path):
    ask("x = { normal = { mean = 0, variance = 1 } }")
    with pytest.raises(fairverify.InputError, match="normal distribution of 'x'"):
        fairverify.export(*ask.files, sensitive="g", format="prism", out=tmp_path / "out")
    assert (
        len(
            fairverify.export(
                *ask.files, sensitive="g", format="smtlib", out=tmp_path / "out"
            ).models
        )
        == 2
    )
