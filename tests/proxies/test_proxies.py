import itertools
import math
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.tree import DecisionTreeClassifier

import fairverify
from fairverify._ir.bound import Bound, parse_fraction
from tests.support.cli import run
from tests.support.data import JUSTICIA, adult

INPUTS = ["g", "proxy", "merit", "against"]
ZERO = Bound(0, 0)
MODELS = {
    "tree": lambda: DecisionTreeClassifier(max_depth=6, random_state=0),
    "ensemble": lambda: GradientBoostingClassifier(n_estimators=15, random_state=0),
}
ADULT = JUSTICIA / "trees/adult_d4.json", JUSTICIA / "tables/adult.csv.gz"


def planted(seed, rows=600):
    """`proxy` follows the group and drives the label. `bystander` only follows the group."""
    rng = np.random.default_rng(seed)
    g = rng.integers(0, 2, rows)
    frame = pd.DataFrame(
        {
            "g": g,
            "proxy": np.where(rng.random(rows) < 0.7, 2 * g, rng.integers(0, 3, rows)),
            "merit": rng.integers(0, 4, rows),
            "against": np.where(rng.random(rows) < 0.2, 2 - 2 * g, rng.integers(0, 3, rows)),
            "bystander": g + rng.random(rows),
            "w": rng.integers(1, 4, rows),
        }
    )
    score = g + 1.5 * frame["proxy"] + frame["merit"] + frame["against"] + rng.normal(size=rows)
    return frame, score > 4.5


def frequencies(rows):
    total = int(rows["w"].sum())
    return {
        name: {v: Fraction(int(n), total) for v, n in rows.groupby(name)["w"].sum().items()}
        for name in INPUTS
    }


def gap_by_predict(model, first, second):
    def rate(shares):
        grid = pd.DataFrame(itertools.product(*shares.values()), columns=INPUTS)
        favoured = grid[model.predict(grid)].to_dict("records")
        return sum(math.prod(shares[name][row[name]] for name in INPUTS) for row in favoured)

    return rate(first) - rate(second)


def bound_of(entry):
    return parse_fraction(entry["lower"]), parse_fraction(entry["upper"])


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("seed", range(3))
def test_parts_equal_brute_force_with_predict(kind, seed):
    frame, label = planted(seed)
    model = MODELS[kind]().fit(frame[INPUTS], label)
    found = fairverify.proxies(
        model, frame, sensitive="g", weight="w", tolerance=0, time_limit=600, jobs=1
    )
    pair = [frequencies(frame[frame["g"] == g]) for g in (1, 0)]
    everyone, gap = frequencies(frame), found.to_dict()["gap"]
    total = gap_by_predict(model, *pair)
    direct = gap_by_predict(model, *({**everyone, "g": own["g"]} for own in pair))
    assert bound_of(gap["total"]) == (total, total)
    assert bound_of(gap["direct"]) == (direct, direct)
    assert bound_of(gap["through_proxies"]) == (total - direct, total - direct)

    carries = {each.variable: each.carries for each in found.proxies}
    assert set(carries) == {"proxy", "merit", "against", "bystander"}
    for name in INPUTS[1:]:
        part = total - gap_by_predict(model, *({**own, name: everyone[name]} for own in pair))
        assert carries[name] == Bound(part, part)
    assert found.proxies[0].variable == found.values[0].variable == "proxy"
    assert carries["against"].upper < 0


@pytest.mark.parametrize("time_limit", [0, 0.05])
def test_open_bounds_hold_the_exact_parts(time_limit):
    frame, label = planted(0)
    model = MODELS["ensemble"]().fit(frame[INPUTS], label)
    exact = fairverify.proxies(model, frame, sensitive="g", tolerance=0, time_limit=600, jobs=1)
    hurried = fairverify.proxies(model, frame, sensitive="g", time_limit=time_limit, jobs=1)
    truth = {each.variable: each.carries.lower for each in exact.proxies}
    for each in hurried.proxies:
        assert each.carries.lower <= truth[each.variable] <= each.carries.upper
        # A time limit also cuts the draws short, and their stated error must then show it.
        allowed = max(0.01, 4 * each.part.error) if time_limit else 0.01
        assert abs(each.part.best - truth[each.variable]) < allowed
    assert hurried.proxies[0].variable == "proxy"
    assert time_limit or "chance of error under 1e-12: the gap is [" in str(hurried)


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("is_input", [False, True])
def test_a_correlated_column_that_the_model_ignores_carries_nothing(kind, is_input):
    frame, label = planted(1)
    inputs = ["proxy", "merit", "against", *["bystander"] * is_input]
    model = MODELS[kind]().fit(frame.assign(bystander=0.0)[inputs], label)
    found = fairverify.proxies(model, frame, sensitive="g", time_limit=0)
    (bystander,) = (each for each in found.proxies if each.variable == "bystander")
    assert bystander.carries == ZERO
    assert bystander.reveals > 0.9
    assert found.proxies[0].variable == "proxy"
    assert bound_of(found.to_dict()["gap"]["direct"]) == (0, 0)
    assert "never tests g" in str(found)
    assert "bystander reveals g" in str(found)


def clubs():
    """Group a: 6 golf, 1 chess, 1 none. Group b: 2 golf, 2 chess, 4 none. Golf is favoured."""
    club = ["golf"] * 6 + ["chess", "none"] + ["golf"] * 2 + ["chess"] * 2 + ["none"] * 4
    frame = pd.DataFrame({"club": club, "g": ["a"] * 8 + ["b"] * 8})
    dummies = pd.get_dummies(frame[["club"]])
    return DecisionTreeClassifier().fit(dummies, dummies["club_golf"]), frame


def test_values_on_paper():
    found = fairverify.proxies(*clubs(), sensitive="g")
    values = {each.condition: each for each in found.values}
    golf = values["club = golf"]
    assert golf is found.values[0]
    assert (golf.carries.lower, golf.reveals) == (Fraction(1, 2), Fraction(1, 4))
    assert (golf.group, golf.share, golf.overall_share) == (
        {"g": "a"},
        Fraction(3, 4),
        Fraction(1, 2),
    )
    # With chess at 3/16 in both, golf has 6/7 and 2/6 of the remaining 13/16.
    left = Fraction(13, 16) * (Fraction(6, 7) - Fraction(2, 6))
    assert values["club = chess"].carries.lower == Fraction(1, 2) - left
    assert found.proxies[0].reveals == (Fraction(40, 8) + Fraction(5, 3) + Fraction(17, 5) - 8) / 8


def test_a_value_that_one_group_always_has():
    model, frame = clubs()
    frame["club"] = ["golf"] * 8 + ["chess"] * 4 + ["none"] * 4
    found = fairverify.proxies(model, frame, sensitive="g")
    assert found.proxies[0].reveals == 1
    assert found.proxies[0].carries == found.values[0].carries == Bound(1, 1)


def test_one_group_is_undecided():
    model, frame = clubs()
    found = fairverify.proxies(model, frame[:8], sensitive="g")
    assert found.exit_code == 3
    assert found.proxies[0].carries is None
    assert "fewer than two groups" in str(found)


def test_an_identifier_reveals_nothing():
    frame, label = planted(0)
    model = MODELS["tree"]().fit(frame[INPUTS], label)
    frame["id"] = [f"person {row}" for row in range(len(frame))]
    found = fairverify.proxies(model, frame, sensitive="g")
    assert [each.reveals for each in found.proxies if each.variable == "id"] == [0]


def test_the_split_agrees_with_exact_and_pooled():
    options = ["--sensitive", "race", "--sensitive", "sex", "--min-group-size", 50, "--json"]
    outcome = run("proxies", *ADULT, *options)
    gap = outcome.json["gap"]
    assert outcome.code == 0
    for part, flags in (("total", []), ("direct", ["--pooled"])):
        groups = run("exact", *ADULT, *options, *flags).json["populations"]["independent"]["groups"]
        rates = {str(g["group"]): g["rates"]["positive"] for g in groups if g["compared"]}
        high, low = (rates[str(gap[end]["group"])] for end in ("most_favoured", "least_favoured"))
        assert bound_of(gap[part])[0] == bound_of(high)[0] - bound_of(low)[0]
    metrics = run("exact", *ADULT, *options).json["populations"]["independent"]["metrics"]
    assert bound_of(gap["total"]) == bound_of(metrics["statistical_parity"])


def test_husband_is_shown_on_adult():
    table = adult()
    inputs = pd.get_dummies(table.drop(columns=["income", "sex"]))
    tree = DecisionTreeClassifier(max_depth=5, random_state=0).fit(inputs, table["income"])
    found = fairverify.proxies(tree, table, sensitive="sex", label="income")
    (husband,) = (each for each in found.values if each.condition == "relationship = Husband")
    assert husband.share == Fraction(13_192, 13_193)
    assert "99.99% Male (67% overall)" in str(found)
    assert found.proxies[0].variable == "marital-status"
    assert not {"sex", "income"} & {each.variable for each in found.proxies}


def test_the_scan_counts_predict_and_its_advice_runs():
    frame, label = planted(2)
    model = MODELS["tree"]().fit(frame[INPUTS], label)
    found = fairverify.proxies(model, frame)
    favoured = pd.Series(model.predict(frame[INPUTS]))
    gaps = {each.variable: each.gap.lower for each in found.proxies}
    for name in INPUTS:
        rates = [Fraction(int(rows.sum()), len(rows)) for _, rows in favoured.groupby(frame[name])]
        assert gaps[name] == max(rates) - min(rates)
    assert list(gaps.values()) == sorted(gaps.values(), reverse=True)
    for entry in found.to_dict()["proxies"]:
        options = {"sensitive": entry["sensitive"], "population": "observed", "min_group_size": 30}
        metrics = fairverify.exact(model, frame, **options).populations["observed"].metrics
        assert metrics["statistical_parity"].value.lower == gaps[entry["variable"]]


@pytest.mark.parametrize("sensitive", [None, "g"])
def test_users_text_stays_text(sensitive):
    model, frame = clubs()
    frame["[red]x[/red]\x1b[2J"] = frame["g"].map({"a": "[bold]\x07", "b": ":smile:"})
    shown = str(fairverify.proxies(model, frame, sensitive=sensitive, min_group_size=1))
    assert "[red]x[/red]" in shown
    assert not {"\x1b", "\x07"} & set(shown)
