"""`fairverify population`: the file gives the fractions of the table that it came from."""

import re
import tomllib
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

import fairverify
from tests.support.cli import run
from tests.support.data import DATA
from tests.support.trees import exact_value, json_tree

ODD = ["it's", 'a "b"', "back\\slash", "<=50K", "é\n", "007"]


@pytest.fixture(scope="module")
def people():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"sex": rng.choice(["F", "M", None], 300, p=[0.4, 0.55, 0.05])})
    table["job title"] = rng.choice(ODD, 300)
    table["age"] = rng.integers(18, 70, 300)
    table["pay"] = np.where(rng.random(300) < 0.1, np.nan, rng.normal(table.age / 7, 1) / 10)
    table["in"] = rng.random(300) < 0.3
    table["w"] = rng.choice([0, 0.1, 1, 2.5], 300)
    table["y"] = (
        table.pay.fillna(0.5) + (table.sex == "M") / 5 + rng.normal(size=300) / 5 > 0.7
    ) * 1
    return table


def results(model, data, **options):
    (result,) = fairverify.exact(model, data, **options).populations.values()
    rates = {
        tuple(g.group.values()): (dict(g.rates), g.derived) for g in result.groups if g.compared
    }
    return rates, result.metrics


def assert_same(model, table, tmp_path, **options):
    file = fairverify.population(table, out=tmp_path / "people.toml", min_rows=1, **options).file
    expected = results(model, table, population="independent", **options)
    assert len({own["positive"] for own, _ in expected[0].values()}) > 1
    options = {key: options[key] for key in options if key not in ("weight", "given", "one_hot")}
    assert results(model, file, **options) == expected


@pytest.mark.parametrize(
    "options",
    [
        {"sensitive": "sex"},
        {"sensitive": ["sex", "age:30,50"], "label": "y", "weight": "w"},
        {"sensitive": ["job title", "in"], "label": "y", "given": "age > 25"},
        {"sensitive": "sex", "label": "job title", "label_positive": "007"},
    ],
)
@pytest.mark.parametrize("saved", [False, True])
def test_a_pipeline_gets_the_same_fractions(people, tmp_path, options, saved):
    encoded = ["job title"] if options.get("label") != "job title" else ["in"]
    steps = make_column_transformer((OneHotEncoder(), encoded), (StandardScaler(), ["age", "pay"]))
    model = make_pipeline(steps, DecisionTreeClassifier(max_depth=6, random_state=0))
    model.fit(people[[*encoded, "age", "pay"]], people.y)
    if saved:
        people.to_csv(tmp_path / "people.csv", index=False)
    assert_same(model, tmp_path / "people.csv" if saved else people, tmp_path, **options)


@pytest.mark.parametrize(("mark", "drop_first"), [("_", False), ("_", True), (".", False)])
def test_one_hot_blocks_stay_one_variable(people, tmp_path, mark, drop_first):
    table = pd.get_dummies(people.dropna(subset="sex"), prefix_sep=mark, drop_first=drop_first)
    model = DecisionTreeClassifier(max_depth=7, random_state=0)
    model.fit(table.drop(columns=["y", "w"]), table.y)
    assert_same(model, table, tmp_path, sensitive="sex_M" if drop_first else "sex", label="y")


def test_a_network_keeps_the_link_that_independent_loses(tmp_path):
    x = np.tile(np.arange(8), 50)
    table = pd.DataFrame({"g": np.arange(400) // 200, "x": x, "copy": np.array([*"abcdefgh"])[x]})
    tree = json_tree(tmp_path, ("x", 0.5, ("copy_a", 0.5, 0, 1), 0))
    for population, times in (("network", 8), ("independent", 64)):
        written = fairverify.population(
            table, sensitive="g", population=population, out=tmp_path / "p.toml"
        )
        rates, _ = results(tree, written.file, sensitive="g")
        assert [exact_value(own["positive"]) * times for own, _ in rates.values()] == [1, 1]


def test_bins_merge_numbers_within_their_bands(people, tmp_path):
    file = fairverify.population(people, sensitive="age:31", bins=9, out=tmp_path / "p.toml").file
    young, old = tomllib.loads(file.read_text())["variables"]["age"]
    assert max(young["values"]) < 31 <= min(old["values"])
    assert len(young["values"] + old["values"]) <= 10
    assert [sum(own["counts"]) for own in (young, old)] == [
        (people.age < 31).sum(),
        (people.age >= 31).sum(),
    ]


def test_it_says_what_it_reveals_and_leaves_out(people, tmp_path):
    named = people.assign(name=[f"person {at}" for at in range(300)])
    written = fairverify.population(named, sensitive=["sex", "job title"], out=tmp_path / "p.toml")
    assert "person" not in written.file.read_text()
    sizes = people.groupby(["sex", "job title"], dropna=False).size()
    assert written.smallest_case == sizes[sizes >= 5].min()
    assert [
        words in " ".join(written.warnings) for words in ("'name'", "tell much", "is unknown in")
    ] == [True] * 3


@pytest.mark.parametrize("released", [False, True])
def test_it_answers_only_what_it_was_made_for(tmp_path, released):
    file, tree = (
        DATA / "formats" / "population-v1-counted.toml",
        json_tree(tmp_path, ("age", 0, 0, 1)),
    )
    if not released:
        table, file = DATA / "formats" / "inputs" / "people.csv", tmp_path / "p.toml"
        fairverify.population(table, sensitive="age:30", label="y", out=file)

    def verdict(**options):
        options = {"sensitive": "age:30", "positive": 1, "as_is": "*", **options}
        return fairverify.exact(tree, file, **options).verdict

    assert verdict() == verdict(sensitive="age_band") == verdict(label="Y") == "holds"
    assert verdict(given="job == 'a'") == verdict(unknown="age=40") == "undecided"
    for sensitive in ("sex", "age:50", "age:30,50", "age", ["age:30", "job"]):
        with pytest.raises(fairverify.InputError, match="not made for --sensitive"):
            verdict(sensitive=sensitive)
    with pytest.raises(fairverify.InputError, match="not made for --label sex"):
        verdict(label="sex", label_positive="F")


def test_it_answers_only_for_its_own_good_labels(people, tmp_path):
    options = {"sensitive": "sex", "label": "job title"}
    file = fairverify.population(
        people, out=tmp_path / "p.toml", label_positive="007", **options
    ).file
    with pytest.raises(fairverify.InputError, match="another --label-positive than '007'"):
        fairverify.exact(
            json_tree(tmp_path, ("age", 40, 0, 1)), file, label_positive="it's", **options
        )


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
@pytest.mark.parametrize("learner", [XGBClassifier(n_estimators=2, n_jobs=1), LogisticRegression()])
def test_a_column_keeps_its_type(tmp_path, dtype, learner):
    rng = np.random.default_rng(4)
    male = rng.integers(0, 2, 2000)
    grade = rng.integers(1, 7, 2000) + male * (rng.random(2000) < 0.6)
    table = pd.DataFrame(
        {"grade": (grade * (1 if dtype == "int8" else 0.7)).astype(dtype), "sex": male}
    )
    model = make_pipeline(StandardScaler(), learner).fit(table[["grade"]], grade >= 4)
    file = fairverify.population(table, sensitive="sex", out=tmp_path / "p.toml").file
    rates, _ = results(model, file, sensitive="sex", positive=1, tolerance=0)
    true = pd.Series(model.predict(table[["grade"]])).groupby(male).mean().tolist()
    for end in ("lower", "upper"):
        found = [float(getattr(own["positive"], end)) for own, _ in rates.values()]
        assert found == pytest.approx(true)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--sensitive age:25 --out people.csv", "ends in .toml"),
        ("--sensitive age:25 --population observed --out p.toml", "independent, or network"),
        ("--sensitive amount --out p.toml", "at most 500 groups"),
        ("--sensitive purpose:3 --out p.toml", "where a number is needed"),
        ("--sensitive age:25 --label purpose --out p.toml", "--label-positive"),
    ],
)
def test_a_refusal_writes_nothing(tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    outcome = run("population", DATA / "german.csv.gz", *flags.split())
    assert (outcome.code, message in outcome.err, list(tmp_path.iterdir())) == (2, True, [])


def test_a_level_without_letters_is_still_a_dummy(tmp_path):
    table = pd.DataFrame({"g": [*"aabb"], "native-country": ["?", "Peru", "?", "?"]})
    tree = json_tree(tmp_path, ("native-country_?", 0.5, 0, 1), names=["native-country_Peru"])
    assert_same(tree, table, tmp_path, sensitive="g")


def test_a_stray_text_among_numbers_is_pointed_out(tmp_path):
    (tmp_path / "people.csv").write_text("g,pay\na,1\na,2\nb,3\nb,#REF!\n")
    options = {"sensitive": "g", "min_rows": 1, "out": tmp_path / "p.toml"}
    written = fairverify.population(tmp_path / "people.csv", **options)
    assert "'pay' is written as text, since it holds '#REF!'" in written.warnings[0]


def test_a_float32_on_the_edge_of_a_band_stays_in_it(people, tmp_path):
    table = people.assign(pay=people.pay.round(1).astype("float32")).dropna()
    tree = DecisionTreeClassifier(max_depth=4, random_state=0).fit(table[["age", "pay"]], table.y)
    assert_same(tree, table[["age", "pay"]], tmp_path, sensitive="pay:0.7")


@pytest.mark.parametrize("dummies", [False, True])
@pytest.mark.parametrize(("written", "learnt"), [("NA", "NA"), ("None", np.nan)])
def test_nothing_holds_where_file_and_model_differ_on_missing(tmp_path, written, learnt, dummies):
    table = pd.DataFrame({"region": [learnt, "EU", "US"] * 6}, dtype=object)
    tree, good = DecisionTreeClassifier(), [0, 1, 1] * 6
    if dummies:
        model = tree.fit(pd.get_dummies(table, dummy_na=written != learnt), good)
    else:
        model = make_pipeline(OneHotEncoder(handle_unknown="ignore"), tree).fit(table, good)
    data = tmp_path / "people.csv"
    table.fillna(written).assign(sex=[*"FM"] * 9).to_csv(data, index=False)
    file = fairverify.population(data, sensitive="sex", out=tmp_path / "people.toml").file
    if dummies:
        with pytest.raises(fairverify.InputError, match="may stand for the missing values"):
            fairverify.exact(model, file, sensitive="sex")
        return
    report = fairverify.exact(model, file, sensitive="sex", positive=1)
    assert report.verdict == "undecided"
    assert any(f"{written!r}" in each and "nan" in each for each in report.warnings)


def listed(file):
    """Each variable's values, with their counts over all cases."""
    found = {}
    for name, cases in tomllib.loads(file.read_text())["variables"].items():
        for case in cases:
            pairs = zip(
                case.get("values", [case.get("value")]), case.get("counts", [99]), strict=True
            )
            found.setdefault(name, Counter()).update(dict(pairs))
    return found


@pytest.mark.parametrize("rows", [600, 4000])
@pytest.mark.parametrize("repeats", [1, 6])
def test_no_identifier_and_no_one_persons_value_is_listed(tmp_path, rows, repeats):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"sex": rng.choice(["F", "M"], rows), "pay": rng.lognormal(10, 1, rows)})
    table["land"] = ["Tuvalu", *rng.choice(["Peru", "Chile"], rows - 1)]
    table["kids"] = [14, *rng.integers(0, 4, rows - 1)]
    ids = {
        "ref": rng.integers(10**8, 9 * 10**8, rows),
        "clientId": np.arange(rows),
        "last name": [f"Doe {at}" for at in range(rows)],
        "contact": [f"{at}@example.org" for at in range(rows)],
    }
    many = pd.concat([table.assign(**ids)] * repeats)
    written = fairverify.population(many, sensitive="sex", out=tmp_path / "p.toml")
    assert written.variables == tuple(table)
    if repeats == 1:
        found = listed(written.file)
        assert min(min(own.values()) for own in found.values()) >= 5
        assert {name: sum(own.values()) for name, own in found.items()} == dict.fromkeys(
            table, rows
        )
        assert (set(found["land"]), set(found["kids"])) == ({"Peru", "Chile"}, {0, 1, 2, 3})
        assert set(found["pay"]).isdisjoint(table.pay)
        # A cut misplaces only some of one run of five.
        tree = json_tree(tmp_path, ("pay", 20_000, 0, 1))
        for (sex,), (rates, _) in results(tree, written.file, sensitive="sex")[0].items():
            own = table.pay[table.sex == sex]
            assert abs(exact_value(rates["positive"]) * len(own) - (own > 20_000).sum()) < 5


def test_a_group_of_a_few_is_refused_unless_they_are_counts(tmp_path):
    table = pd.DataFrame({"g": [*"aaaaab"], "x": [1, 1, 1, 1, 1, 7], "n": 9})
    options = {"sensitive": "g", "out": tmp_path / "p.toml"}
    with pytest.raises(fairverify.InputError, match="the 1 row with g == 'b'"):
        fairverify.population(table, **options)
    assert listed(fairverify.population(table, unknown="b", **options).file)["x"].keys() == {1}
    assert listed(fairverify.population(table, count="n", **options).file)["g"] == {"a": 45, "b": 9}


@pytest.mark.parametrize("sensitive", ["race", "age:40"])
def test_people_of_unknown_group_stay_in_the_file(tmp_path, sensitive):
    """The 400 whose group is blank are all refused. A single one blocks nothing."""
    known = pd.DataFrame({"race": [*"ab"] * 2000, "age": [30, 50] * 2000, "x": [0, 0, 1, 1] * 1000})
    tree, options = json_tree(tmp_path, ("x", 0.5, 0, 1)), {"sensitive": sensitive}
    for blank, verdict in ((400, "undecided"), (1, "holds")):
        table = pd.concat([known, pd.DataFrame({"x": [0] * blank})])
        file = fairverify.population(table, out=tmp_path / "p.toml", **options).file
        assert fairverify.exact(tree, file, positive=1, **options).verdict == verdict


@pytest.mark.parametrize(("sensitive", "unknown"), [("race", "declined"), ("age:40", "age=999")])
def test_people_whom_unknown_names_stay_in_the_file(tmp_path, sensitive, unknown):
    """They are all refused, or treated like the rest. The blank ones are all selected."""
    known = pd.DataFrame({"race": [*"ab"] * 2000, "age": [30, 50] * 2000, "x": [0, 0, 1, 1] * 1000})
    tree, options = json_tree(tmp_path, ("x", 0.5, 0, 1)), {"sensitive": sensitive}
    for x, verdict in (([0, 0], "undecided"), ([0, 1], "holds")):
        named = pd.DataFrame({"race": "declined", "age": 999, "x": x * 200})
        table = pd.concat([known, named, pd.DataFrame({"x": [1] * 400})])
        out = tmp_path / "p.toml"
        fairverify.population(table, out=out, unknown=unknown, **options)
        for source, stated in ((table, unknown), (out, unknown), (out, None)):
            report = fairverify.exact(tree, source, positive=1, unknown=stated, **options)
            groups = [*report.populations.values()][-1].groups
            assert (report.verdict, len(groups)) == (verdict, 2)


def test_a_band_of_one_rare_value_is_refused(tmp_path):
    table = pd.DataFrame({"age": [30] * 20 + [80]})
    with pytest.raises(fairverify.InputError, match="the 1 row with age_band == '>=60'"):
        fairverify.population(table, sensitive="age:60", out=tmp_path / "p.toml")


@pytest.mark.parametrize("form", ["{}{} Müller", "Lee, {}{}", "{}{}.lee", "K-{}{}"])
def test_repeated_names_are_left_out_whatever_their_column_is_called(tmp_path, form):
    """Each of 52 people has 12 rows. The 26 lands are no people, since both sexes live in each."""
    rng, letters = np.random.default_rng(0), "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
    names = [form.format(first, rest) for first in letters for rest in ("na", "lex")]
    table = pd.DataFrame({"sex": ["F", "M"] * 26, "x7": names, "land": np.repeat([*letters], 2)})
    table = pd.concat([table] * 12)
    if " " in form:
        # As with the name of a case worker.
        table["x7"] = rng.permutation(table["x7"].to_numpy())
    written = fairverify.population(table, sensitive="sex", out=tmp_path / "p.toml")
    assert written.variables == ("sex", "land")
    assert "'x7'" in " ".join(written.warnings)


def test_jobs_and_places_are_kept_though_they_look_like_names_or_keep_to_a_group(tmp_path):
    rng = np.random.default_rng(0)
    kinds = np.repeat(np.arange(26), 20)
    texts = np.array([f"San {letter}ana" for letter in "ABCDEFGHIJKLMNOPQRSTUVWXYZ"])
    table = pd.DataFrame({"race": np.where(kinds < 9, "a", "b"), "district": texts[kinds]})
    table["census_tract"] = 36061000100 + kinds
    table["branch_id"] = rng.permutation(kinds)
    table["marital"] = rng.choice(["Never Married", "Civil Partner"], len(table))
    for name in ("JobTitle", "city_name", "branch_manager", "account_title"):
        table[name] = rng.permutation(texts[kinds])
    written = fairverify.population(table, sensitive="race", out=tmp_path / "p.toml")
    assert set(table) - set(written.variables) == {"branch_manager", "account_title"}


def test_long_whole_numbers_stay_apart(tmp_path):
    table = pd.DataFrame({"sex": [*"FM"] * 15, "code": 2**60 + np.arange(30) % 3})
    file = fairverify.population(table, sensitive="sex", out=tmp_path / "p.toml").file
    assert listed(file)["code"] == {2**60: 10, 2**60 + 1: 10, 2**60 + 2: 10}


@pytest.mark.parametrize("dummies", [False, True])
def test_no_condition_names_a_value_that_was_left_out(tmp_path, dummies):
    land = np.array(["Tuvalu", "Nauru", *["Peru", "Chile", "Fiji"] * 400])
    table = pd.DataFrame({"g": [*"ab"] * 601, "land": land, "x": 1 * (land == "Peru"), "old": 0})
    table.loc[1, "old"] = 1
    table = pd.get_dummies(table, columns=["land"], prefix_sep=".") if dummies else table
    options = {"sensitive": "g", "given": "old == 0"}
    file = fairverify.population(
        table, population="network", out=tmp_path / "p.toml", **options
    ).file
    assert not re.search("['\"](Tuvalu|Nauru)", file.read_text())
    tree = json_tree(tmp_path, ("x", 0.5, 0, 1))
    assert fairverify.exact(tree, file, positive=1, **options).verdict == "holds"


def test_a_column_named_like_the_bands_is_not_taken_for_them(people, tmp_path):
    table = people.assign(age_band=people.age // 10)
    file = fairverify.population(table, sensitive="age:30", out=tmp_path / "p.toml").file
    with pytest.raises(fairverify.InputError, match="not made for --sensitive age_band"):
        fairverify.exact(json_tree(tmp_path, ("age", 40, 0, 1)), file, sensitive="age_band")
