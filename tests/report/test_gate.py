"""Config files, JUnit, baselines and the assertion."""

import json
from functools import partial
from xml.etree import ElementTree

import pytest

import fairverify
from tests.support.browser import Page
from tests.support.cli import run
from tests.support.trees import json_tree


@pytest.fixture
def gate(tmp_path):
    """Runs `exact` on a table where group a has rate 1 and group b has `tenths`/10."""
    tree, table = json_tree(tmp_path, ("x", 0.5, 0, 1)), tmp_path / "t.csv"

    def gate(tenths, *flags, name="g", stated=("--positive=1", "--threshold=0.5")):
        table.write_text(f"{name},x\n" + "a,1\n" + "b,1\n" * tenths + "b,0\n" * (10 - tenths))
        return run("exact", tree, table, *flags, *unless_given(stated, flags))

    gate.files = tree, table
    return gate


def unless_given(stated, flags):
    return [flag for flag in stated if flag.partition("=")[0] not in flags]


def written(folder, name, text):
    (folder / name).write_text(text)
    return folder / name


@pytest.mark.parametrize("heading", ["", "[project]\nname = 'p'\n[tool.fairverify]\n"])
def test_config_supplies_options_and_flags_win(gate, tmp_path, heading):
    options = "sensitive = ['g']\nmax-gap = 0.5\nmin_ratio = 0.5\njunit = 'out/j.xml'\n"
    config = written(tmp_path, "c.toml", heading + options)
    assert gate(5, "--config", config).code == 0
    assert (tmp_path / "out" / "j.xml").exists()
    assert gate(5, "--config", config, "--min-ratio", "0.6").code == 1


def test_one_config_serves_exact_and_audit(gate, tmp_path):
    shared, own = "sensitive = 'g'\nreference = ['g=a']\nscores = 'x'", "min-share = 0.2\ntop = 1"
    dropping = gate(5, "--config", written(tmp_path, "c.toml", f"{shared}\n{own}"))
    assert dropping.code == 2
    assert "cannot honour the config's min-share" in dropping.err
    config = written(tmp_path, "c.toml", f"{shared}\n[audit]\n{own}")
    report = gate(5, "--config", config, "--json", "--html", tmp_path / "page.html")
    assert report.code == 1
    assert "Only other commands use the config's 'scores'" in report.out
    assert "--reference g=a" in (tmp_path / "page.html").read_text(encoding="utf-8")
    for flags, rule in [
        ((), "top"),
        (("--threshold", 1), "threshold"),
        (("--decisions", "x"), "decisions"),
    ]:
        audited = run("audit", gate.files[1], "--config", config, "--json", *flags).json
        assert (audited["selection"]["rule"], audited["policy"]["min_share"]) == (rule, "1/5")


def test_a_flag_that_is_left_out_never_overrides_the_config(gate, tmp_path):
    """The table has no header, and the config names its columns."""
    table = written(tmp_path, "bare.csv", "a,1\n" * 4 + "b,1\nb,0\n")
    config = written(tmp_path, "c.toml", "columns = ['g', 'x']\nsensitive = 'g'\npositive = 1")
    report = run("exact", gate.files[0], table, "--config", config, "--json").json
    assert report["populations"]["observed"]["metrics"]["disparate_impact"]["lower"] == "1/2"


def test_a_command_s_table_overrides_a_key_in_either_spelling(gate, tmp_path):
    text = "sensitive = 'g'\nmax-gap = 1\nmin_ratio = 0.5\n[exact]\nmin-ratio = 0.6"
    assert gate(5, "--config", written(tmp_path, "c.toml", text)).code == 1


def test_a_limit_in_a_config_keeps_every_digit(gate, tmp_path):
    config = written(
        tmp_path, "c.toml", "sensitive = 'g'\nmax-gap = 1\nmin-ratio = 0.50000000000000000001"
    )
    assert gate(5, "--config", config).code == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("max-gapp = 0.2", "Did you mean 'max-gap'?"),
        ("[tool.fairverfy]\nmax-gap = 0.2", "no [tool.fairverify]"),
        ("lower-is-better = true", "favourable class with --positive"),
        ("trust-pickle = true", "Pass it as a flag"),
        ("pooled = 'false'", "true or false"),
        ("max-gap = true", "from 0 to 1"),
        ("min-group-size = 1.5", "whole number"),
        ("metric = 3.5", "name"),
        ("separator = 3", "text"),
        ("label = ['a']", "'label'"),
        ("positive = [[1]]", "--positive"),
        ("version = 2", "Upgrade"),
        ("max-gap =", "not valid TOML"),
    ],
)
def test_a_bad_config_is_an_error(gate, tmp_path, text, cause):
    config = written(tmp_path, "c.toml", text)
    outcome = gate(5, "--sensitive", "g", "--config", config, stated=())
    assert outcome.code == 2
    assert cause in outcome.err


@pytest.mark.parametrize(
    ("before", "now", "code", "trend"),
    [
        (5, 5, 0, "same"),
        (5, 6, 0, "better"),
        (5, 4, 1, "worse"),
        (10, 9, 0, "worse"),
        (10, 7, 1, "worse"),
    ],
)
def test_a_baseline_fails_only_what_is_over_its_limit_and_worse(
    gate, tmp_path, before, now, code, trend
):
    baseline = written(tmp_path, "b.json", gate(before, "--sensitive", "g", "--json").out)
    outcome = gate(now, "--sensitive", "g", "--baseline", baseline, "--json")
    assert outcome.code == code
    assert {change["trend"] for change in outcome.json["baseline"]["changes"]} == {trend}
    assert outcome.json["verdict"] == ("holds" if now >= 9 else "violated")
    assert trend in gate(now, "--sensitive", "g", "--baseline", baseline).out


@pytest.mark.parametrize(("now", "code"), [(5, 0), (6, 3), (4, 1)])
def test_a_gate_with_no_stated_class_passes_only_what_is_unchanged(gate, tmp_path, now, code):
    """Better for one class is worse for the other."""
    baseline = written(tmp_path, "b.json", gate(5, "--sensitive=g", "--json", stated=()).out)
    outcome = gate(now, "--sensitive=g", "--baseline", baseline, stated=())
    assert outcome.code == code
    assert code != 3 or "--positive" in outcome.out.splitlines()[2]


def selecting(**tenths):
    """Each group has ten people, of whom so many are selected."""
    x = [int(person < count) for count in tenths.values() for person in range(10)]
    return {"g": [group for group in tenths for _ in range(10)], "x": x, "y": [1] * len(x)}


@pytest.mark.parametrize(
    "asked",
    [
        {"metric": "disparate_impact"},
        {"metric": "statistical_parity", "max_gap": 0.2},
        {"metric": "equal_opportunity", "max_gap": 0.2, "label": "y"},
        {"metric": "accuracy_parity", "max_gap": 0.2, "label": "y"},
        {"metric": "reference_ratio", "reference": "a"},
    ],
    ids=lambda asked: asked["metric"],
)
@pytest.mark.parametrize(
    ("before", "now", "code"),
    [
        ({"b": 9}, {"b": 5}, 1),
        ({"b": 6}, {"b": 5}, 1),
        ({}, {"b": 5}, 1),
        ({"b": 9}, {"b": 5, "c": 3}, 1),
        ({"b": 9}, {"b": 8}, 0),
        ({"b": 5}, {"b": 6}, 0),
        ({"b": 5}, {"b": 5, "c": 3}, 0),
    ],
)
def test_a_group_cannot_fall_behind_the_worst_one(gate, tmp_path, asked, before, now, code):
    """Group c stays the worst, or improves, so the metric itself never worsens."""
    run = partial(fairverify.exact, gate.files[0], sensitive="g", positive=1, **asked)
    earlier = run(selecting(**{"a": 10, "c": 2, **before}), population="observed")
    baseline = written(tmp_path, "b.json", earlier.to_json())
    report = run(selecting(**{"a": 10, "c": 2, **now}), population="observed", baseline=baseline)
    whole, *groups = report.to_dict()["baseline"]["changes"]
    assert (report.exit_code, whole["gate"]) == (code, "passes")
    assert [change["group"] for change in groups] == ["g=b"] * code
    assert ("of g=b is 0.500" in str(report)) == bool(code)


@pytest.mark.parametrize("decision", [0, 1])
def test_no_file_tells_how_a_group_of_one_person_fared(gate, tmp_path, decision):
    table = {column: values * 3 for column, values in selecting(a=5, b=6).items()}
    for column, value in {"g": "lone", "x": decision, "y": 1}.items():
        table[column].append(value)
    asked = {"sensitive": "g", "label": "y", "positive": 1, "reference": "a"}
    asked["metric"] = ["disparate_impact", "equal_opportunity"]
    files = {"html": tmp_path / "page.html", "certificate": tmp_path / "proof.json"}
    report = fairverify.exact(gate.files[0], table, **asked, **files)
    for result in report.to_dict()["populations"].values():
        lone = result["groups"].pop()
        assert (lone["group"], lone["rows"], lone["statistical"]) == ({"g": "lone"}, 1, {})
        assert {v for key in ("rates", "derived", "slice_rows") for v in lone[key].values()} == {
            None
        }
        assert "lone" not in json.dumps(result)
    page = Page(files["html"].read_text(encoding="utf-8"))
    assert [row[2] for row in page.rows("positive-rate") if row[0] == "lone"] == ["not shown"]
    assert "lone" not in page.text("verdict") + page.text("paths-behind-the-gap")
    assert "--min-group-size 2" in page.text("verdict")
    assert report.populations["observed"].groups[-1].rates["positive"].lower == decision
    assert fairverify.check(files["certificate"], gate.files[0], table).verdict == "valid"
    baseline = written(tmp_path, "b.json", report.to_json())
    assert fairverify.exact(gate.files[0], table, **asked, baseline=baseline).exit_code == 0
    # A certificate hides nobody, and the same figures pass whichever class is good.
    del asked["positive"]
    assert not fairverify.exact(
        gate.files[0], table, **asked, baseline=files["certificate"]
    ).exit_code


def test_a_violation_that_the_baseline_never_measured_fails(gate, tmp_path):
    earlier = gate(5, "--sensitive", "g", "--population", "observed", "--json")
    assert (
        gate(5, "--sensitive", "g", "--baseline", written(tmp_path, "b.json", earlier.out)).code
        == 1
    )


def test_overlapping_bounds_leave_the_gate_undecided(gate, tmp_path):
    earlier = gate(4, "--sensitive", "g", "--json").json
    for result in earlier["populations"].values():
        for metric in result["metrics"].values():
            metric.update(lower="1/4", upper="3/4")
    baseline = written(tmp_path, "b.json", json.dumps(earlier))
    assert gate(5, "--sensitive", "g", "--baseline", baseline).code == 3


def test_a_baseline_of_another_question_or_no_report_is_an_error(gate, tmp_path):
    other = gate(5, "--sensitive", "g", "--positive", "0", "--json").out
    for text in (other, "[]", "{}", "{", other.replace('"schema": 1', '"schema": 9')):
        assert (
            gate(5, "--sensitive", "g", "--baseline", written(tmp_path, "b.json", text)).code == 2
        )


def test_a_baseline_needs_the_same_favourable_label(gate, tmp_path):
    gate(5)
    table = {"g": list("aabb"), "x": [1, 0, 1, 0], "y": [1, 0, 0, 1]}
    run = partial(fairverify.exact, gate.files[0], table, sensitive="g", label="y")
    baseline = written(tmp_path, "b.json", json.dumps(run().to_dict()))
    assert run(baseline=baseline, label_positive="1.0").exit_code == 0
    with pytest.raises(fairverify.InputError, match="label-positive = '1', but this run has '0'"):
        run(baseline=baseline, label_positive=0)


@pytest.mark.parametrize(
    ("tenths", "size", "counts"), [(10, 0, "400"), (8, 0, "420"), (8, 5, "404")]
)
def test_junit(gate, tmp_path, tenths, size, counts):
    name, path = "<g>&\x01", tmp_path / "j.xml"
    gate(tenths, "--sensitive", name, "--junit", path, "--min-group-size", size, name=name)
    suite = ElementTree.parse(path).find("testsuite")
    assert "".join(suite.get(key) for key in ("tests", "failures", "errors")) == counts
    assert "<g>&" in suite.get("name")


def test_an_output_never_replaces_an_input(gate):
    before = gate.files[0].read_bytes()
    assert gate(5, "--sensitive", "g", "--junit", gate.files[0]).code == 2
    assert gate.files[0].read_bytes() == before


def test_the_assertion(gate):
    gate(5)
    fairverify.exact(
        *gate.files, sensitive="g", positive=1, max_gap=0.5, min_ratio=0.5
    ).assert_holds()
    with pytest.raises(AssertionError, match=r"disparate_impact is 0\.500"):
        fairverify.exact(*gate.files, sensitive="g", positive=1).assert_holds()
    with pytest.raises(AssertionError, match="UNDECIDED"):
        fairverify.exact(*gate.files, sensitive="g", positive=1, min_group_size=5).assert_holds()


@pytest.mark.parametrize(
    ("before", "now", "cause"),
    [
        ({"sensitive": "age:25"}, {"sensitive": "age:45"}, "bands of age"),
        ({"sensitive": "age"}, {"sensitive": "age:45"}, "bands of age"),
        ({}, {"min_group_size": 2}, "min-group-size"),
        ({}, {"weight": "age"}, "weight"),
        ({"label": "x"}, {"label": "y"}, "label"),
    ],
)
def test_other_options_cannot_pass_for_an_improvement(gate, tmp_path, before, now, cause):
    table = {"g": list("abbcc"), "age": [20, 30, 40, 50, 60], "x": [0, 1, 0, 1, 1], "y": [1] * 5}
    earlier = fairverify.exact(gate.files[0], table, **{"sensitive": "g", **before})
    baseline = written(tmp_path, "b.json", earlier.to_json())
    with pytest.raises(fairverify.InputError, match=cause):
        fairverify.exact(gate.files[0], table, baseline=baseline, **{"sensitive": "g", **now})


def test_a_group_that_left_the_comparison_is_named(gate, tmp_path):
    table = {"g": list("abbcc"), "x": [0, 1, 0, 1, 1]}
    earlier = fairverify.exact(gate.files[0], table, sensitive="g")
    baseline = written(tmp_path, "b.json", earlier.to_json())
    table = {name: values[1:] for name, values in table.items()}
    report = fairverify.exact(gate.files[0], table, sensitive="g", baseline=baseline)
    assert report.to_dict()["baseline"]["lost_groups"] == ["g=a"]
    assert "baseline compared 'g=a'" in report.warnings[0]
    assert report.warnings[0] in str(report)


@pytest.mark.parametrize("groups", [[], [1], None, [{"group": {"g": 1}}]])
def test_a_damaged_baseline_is_bad_input(gate, tmp_path, groups):
    earlier = gate(5, "--sensitive", "g", "--json").json
    earlier["populations"]["independent"]["groups"] = groups
    baseline = written(tmp_path, "b.json", json.dumps(earlier))
    assert gate(5, "--sensitive", "g", "--baseline", baseline).code == 2


def test_a_limit_above_the_table_heading_is_not_ignored(gate, tmp_path):
    config = written(tmp_path, "c.toml", "max-gap = 0.01\n[tool.fairverify]\nsensitive = 'g'")
    outcome = gate(9, "--config", config)
    assert (outcome.code, "'max-gap'" in outcome.err) == (2, True)


@pytest.mark.parametrize(
    "option",
    [
        {"junit": ""},
        {"baseline": {"schema": 1}},
        {"certificate": True},
        {"config": 3},
        {"positive": [[1]]},
        {"separator": 3},
        {"time_limit": 10**400},
    ],
)
def test_an_option_of_the_wrong_kind_is_bad_input(gate, option):
    gate(5)
    with pytest.raises(fairverify.InputError, match="takes"):
        fairverify.exact(*gate.files, sensitive="g", **option)


def test_a_verdict_that_holds_says_at_once_who_is_left_out(gate):
    table = {"g": [*"aabbc", None], "x": [1, 1, 1, 1, 0, 0]}
    report = fairverify.exact(gate.files[0], table, sensitive="g", positive=1, min_group_size=2)
    lines = str(report).split("\n")
    assert lines[0] == "HOLDS (proved)"
    assert lines[2] == "  That leaves out 1 small group and 1 row of unknown group."


def test_a_sentence_names_its_population_where_they_differ(gate):
    table = {"g": [1, 1], "x": [1, 0]}
    text = str(fairverify.exact(gate.files[0], table, sensitive="g:5", pooled=True))
    assert "statistical_parity is undefined under observed" in text


def test_three_populations_are_listed_with_commas(gate):
    flags = [f"--population={name}" for name in ("independent", "observed", "per-split")]
    text = gate(5, "--sensitive", "g", *flags).out
    assert "0.500 under independent, 0.500 under observed and 0.500 under per-split;" in text


def test_people_of_unknown_group_hold_up_a_gate_only_if_something_changed(tmp_path):
    tree, table = json_tree(tmp_path, ("x", 0.5, 0, 1)), tmp_path / "t.csv"
    rows = "g,x\n" + "a,1\na,0\nb,1\nb,0\nb,0\n" * 200 + ",0\n" * 100
    flags = [tree, table, "--sensitive=g", "--positive=1"]
    table.write_text(rows)
    before = written(tmp_path, "before.json", run("exact", *flags, "--json").out)
    assert run("exact", *flags, "--baseline", before).code == 0
    table.write_text(rows + ",0\n" * 100)
    assert run("exact", *flags, "--baseline", before).code == 3
