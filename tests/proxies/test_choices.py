"""Which groups and which values `proxies` picks, against sums on paper."""

import json
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.tree import DecisionTreeClassifier

import fairverify
from fairverify._ir.bound import Bound
from tests.support.rule_lists import rule_list

MODELS = {
    "tree": lambda: DecisionTreeClassifier(random_state=0),
    "ensemble": lambda: GradientBoostingClassifier(n_estimators=3, learning_rate=1, random_state=0),
}
SEARCH = {"time_limit": 600, "jobs": 1}


def table(column, counts_by_group):
    """From each group's number of rows for each value."""
    rows = [
        (group, value)
        for group, counts in counts_by_group.items()
        for value, count in counts.items()
        for _ in range(count)
    ]
    return pd.DataFrame(rows, columns=["g", column])


def nearly_level(*extra):
    """Group `i` has `x = 1` with probability (10**6 + extra[i]) / (2 * 10**6 + extra[i])."""
    rows = [(at, x, 10**6 + more * x) for at, more in enumerate(extra) for x in (0, 1)]
    frame = pd.DataFrame(rows, columns=["g", "x", "w"])
    return MODELS["ensemble"]().fit(frame[["x"]], frame["x"]), frame


@pytest.mark.parametrize("extra", [(0, 1), (1, 2, 0), (2, 1, 3, 0)])
def test_an_ensembles_pair_is_the_true_one_where_sampling_cannot_tell(extra):
    found = fairverify.proxies(*nearly_level(*extra), sensitive="g", weight="w", **SEARCH)
    gap, most = found.to_dict()["gap"], max(extra)
    assert gap["most_favoured"]["group"] == {"g": str(extra.index(most))}
    assert gap["least_favoured"]["group"] == {"g": str(extra.index(0))}
    assert gap["pair_certified"]
    expected = Fraction(10**6 + most, 2 * 10**6 + most) - Fraction(1, 2)
    assert found.proxies[0].carries == Bound(expected, expected)


def test_a_pair_from_sampling_says_so():
    found = fairverify.proxies(*nearly_level(1, 2, 0), sensitive="g", weight="w", time_limit=0)
    assert not found.to_dict()["gap"]["pair_certified"]
    assert "chosen by sampling" in " ".join(str(found).split())


@pytest.mark.parametrize("kind", MODELS)
def test_the_value_that_carries_the_gap_is_listed_though_others_differ_more(kind):
    first = {"a": 30, "b": 30, "c": 30, "vip": 10}
    frame = table("club", {"p": first, "q": {"d": 33, "e": 33, "f": 33, "vip": 1}})
    dummies = pd.get_dummies(frame[["club"]])
    model = MODELS[kind]().fit(dummies, dummies["club_vip"])
    found = fairverify.proxies(model, frame, sensitive="g", **SEARCH)
    assert found.values[0].condition == "club = vip"
    assert found.values[0].carries == Bound(Fraction(9, 100), Fraction(9, 100))
    assert "club = vip in 10% of g=p, against 1% of g=q" in " ".join(str(found).split())


@pytest.mark.parametrize("kind", MODELS)
def test_a_number_offers_the_cut_that_carries_the_gap(kind):
    """The groups differ most at 0, but that cut matters only where `z` is 1, which nobody has."""
    train = pd.DataFrame([(x, z) for x in range(3) for z in range(2)] * 9, columns=["x", "z"])
    model = MODELS[kind]().fit(train, train["x"] + train["z"] >= 2)
    frame = table("x", {"p": {0: 20, 1: 60, 2: 20}, "q": {0: 50, 1: 48, 2: 2}}).assign(z=0)
    (value, *_) = fairverify.proxies(model, frame, sensitive="g", **SEARCH).values
    assert value.condition == "x >= 2"
    assert value.carries == Bound(Fraction(18, 100), Fraction(18, 100))


@pytest.mark.parametrize("seed", range(6))
def test_a_trees_first_value_carries_the_most_of_all(seed):
    rng = np.random.default_rng(seed)
    counts = {g: dict(zip("abcdefghijkl", rng.integers(1, 40, 12), strict=True)) for g in "pq"}
    frame, accepted = table("club", counts), rng.choice(list(counts["p"]), 3, replace=False)
    tree = MODELS["tree"]().fit(pd.get_dummies(frame[["club"]]), frame["club"].isin(accepted))
    options = {"sensitive": "g", "positive": bool(seed % 2)}

    def removed(own, club):
        """How far the accepted share falls when one club takes its pooled share."""
        pooled = Fraction(int((frame["club"] == club).sum()), len(frame))
        size, others = int(sum(own.values())), int(sum(own[c] for c in accepted if c != club))
        after = pooled * (club in accepted) + (1 - pooled) * Fraction(others, size - int(own[club]))
        return Fraction(int(sum(own[c] for c in accepted)), size) - after

    most = max(abs(removed(counts["p"], c) - removed(counts["q"], c)) for c in counts["p"])
    assert abs(fairverify.proxies(tree, frame, **options).values[0].carries.lower) == most


def test_a_wider_observed_gap_between_other_groups_is_named():
    """Group `same` always has a = b and `opposed` never, which independent cannot see."""
    pairs = {
        "same": [(0, 0), (1, 1)] * 10,
        "opposed": [(0, 1), (1, 0)] * 10,
        "high": [(0, 0)] * 12 + [(0, 1)] * 8,
        "low": [(0, 0)] * 8 + [(0, 1)] * 12,
    }
    frame = pd.DataFrame([(g, *row) for g in pairs for row in pairs[g]], columns=["g", "a", "b"])
    tree = MODELS["tree"]().fit(frame[["a", "b"]], frame["a"] == frame["b"])
    found = fairverify.proxies(tree, frame, sensitive="g")
    gap = found.to_dict()["gap"]
    assert (gap["observed"]["lower"], gap["widest_observed"]["lower"]) == ("1/5", "1")
    assert "other groups lie further apart: 1.000 between g=same and g=opposed" in " ".join(
        str(found).split()
    )


def test_estimates_are_explained_when_the_search_closed_on_the_others(tmp_path):
    names = [f"x{at}" for at in range(8)]
    rules = [([{"column": name, "above": 0.5}], (0, 1), 1) for name in names]
    (tmp_path / "rules.json").write_text(json.dumps(rule_list(rules, names)))
    rng = np.random.default_rng(0)
    frame = pd.DataFrame((rng.random((200, 8)) < 0.2) * 1.5, columns=names)
    frame["g"] = rng.integers(0, 2, 200)
    found = fairverify.proxies(tmp_path / "rules.json", frame, sensitive="g", tolerance=0, **SEARCH)
    assert found.to_dict()["gap"]["search_stop"] == "closed"
    assert not all(each.carries.is_exact for each in (*found.proxies, *found.values))
    assert "≈ marks an estimate" in str(found)


@pytest.mark.parametrize(("rows", "least"), [(30, None), (2, 2)])
@pytest.mark.parametrize("is_input", [False, True])
def test_the_scan_reaches_every_value_with_enough_rows(rows, least, is_input):
    """Of 120 districts, the smallest is the only one in which nobody is accepted."""
    sizes = {f"d{at}": rows + (at > 0) for at in range(120)}
    frame = table("district", {"all": sizes}).drop(columns="g")
    frame["x"] = (frame["district"] != "d0") * 2
    inputs = pd.get_dummies(frame[["district", "x"] if is_input else ["x"]])
    tree = MODELS["tree"]().fit(inputs, frame["x"] > 0)
    found = fairverify.proxies(tree, frame, min_group_size=least).to_dict()
    (entry,) = (each for each in found["proxies"] if each["variable"] == "district")
    assert entry["least_favoured"] == {"condition": "district = d0", "rows": rows, "rate": "0"}


def test_a_gap_that_is_lost_in_the_draws_has_no_shares():
    model, frame = nearly_level(0, 1)
    found = fairverify.proxies(model, frame, sensitive="g", weight="w", time_limit=0)
    assert found.gap.total.estimate is not None
    assert "of gap" not in str(found)
