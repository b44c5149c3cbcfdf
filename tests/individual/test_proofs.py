import time
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

from fairverify import InputError, individual
from fairverify._analyses.individual import solver
from tests.individual.small import booster

TABLE = {"sex": [0, 1, 0, 1], "x": [1, 2, 9000, 60], "y": [0.5, 1.5, 2.5, 7.25]}
NEEDLE = ("x", 4321.5, 0, ("x", 4322.5, ("y", 7, 0, ("sex", 0.5, 0, 1)), 0))


def noise(count):
    """Trees on columns of their own, whose sums come close to any number."""
    sizes = np.random.default_rng(0).uniform(0.1, 1, count)
    names = [f"n{at}" for at in range(count)]
    table = pd.DataFrame({name: [0, 1] for name in ["sex", *names]})
    return [(name, 0.5, -size, size) for name, size in zip(names, sizes, strict=True)], table


def test_a_region_without_rows_is_found_beside_the_nearest_row(ask):
    result = ask(NEEDLE, TABLE)
    (witness,) = result.witnesses
    assert (result.verdict, result.rows_flipped) == ("violated", 0)
    assert witness.a == {"sex": 0, "x": 4322, "y": 7.25}
    assert witness.b == {"sex": 1, "x": 4322, "y": 7.25}
    assert (witness.row, witness.departures) == (4, ("x",))
    assert result.to_dict()["regions"][0]["when"][0] == "x = 4322"


def test_a_gap_between_whole_numbers_holds_no_input(ask):
    root = ("x", 3, 0, ("x", 3.5, ("sex", 0.5, 0, 1), 1))
    assert ask(root, TABLE).verdict == "holds"
    assert 3 < ask(root, {**TABLE, "x": [1, 2, 9.5, 4]}).witnesses[0].a["x"] <= 3.5


@pytest.mark.parametrize(("whole", "values"), [(0, [0, 1, 1, 0]), (3, TABLE["x"])])
def test_two_cuts_between_whole_numbers_show_that_a_column_is_not_whole(ask, whole, values):
    root = ("x", whole + 0.2, 0, ("x", whole + 0.8, ("sex", 0.5, 0, 1), 1))
    table = {**TABLE, "x": values}
    assert 0.2 < ask(root, table).witnesses[0].a["x"] - whole <= 0.8
    assert ask(root, table, as_is="x").verdict == "holds"


def test_a_region_of_missing_values_is_found():
    frame = pd.DataFrame({"sex": [0, 1, 0, 1], "x": [1, 1, np.nan, np.nan]})
    model = DecisionTreeClassifier().fit(frame, [0, 0, 0, 1])
    assert individual(model, frame.dropna(), sensitive="sex").witnesses[0].b == {
        "sex": 1,
        "x": None,
    }
    assert individual(model, frame, sensitive="sex", assume="x is not missing").verdict == "holds"


def test_regions_are_the_largest_first(ask):
    root = ("x", 1.5, ("sex", 0.5, 1, 0), ("y", 2, 0, ("sex", 0.5, 0, 1)))
    result = ask(root, {**TABLE, "y": [0, 1, 3, 4]})
    assert result.share["independent"].lower == Fraction(1, 4) + Fraction(3, 8)
    keys = ("when", "refused", "accepted", "rows", "share")
    assert result.to_dict()["regions"] == [
        dict(zip(keys, (["x >= 2", "y >= 3"], ["sex = 0"], ["sex = 1"], 2, "3/8"), strict=True)),
        dict(zip(keys, (["x <= 1"], ["sex = 1"], ["sex = 0"], 1, "1/4"), strict=True)),
    ]


@pytest.mark.parametrize(
    ("delta", "verdict"), [("2", "holds"), ("2.9", "holds"), ("3", "violated")]
)
def test_similar_reaches_exactly_as_far_as_asked(ask, delta, verdict):
    result = ask(("x", 40.5, 0, 1), TABLE, assume="x not in (40, 41)", similar=f"x={delta}")
    assert (result.verdict, result.rows_flipped) == (verdict, 0)
    assert [(each.a["x"], each.b["x"]) for each in result.witnesses] in ([], [(39, 42)])


def test_similar_reals_stay_within_the_distance(ask):
    (witness,) = ask(("y", 2.0, 0, 1), TABLE, similar={"y": 0.001}).witnesses
    assert witness.a["y"] <= 2.0000002
    assert 2 < witness.b["y"] <= witness.a["y"] + 0.001


@pytest.mark.parametrize(
    ("similar", "message"),
    [
        ("x", "a column and a distance"),
        ("x=-1", "a column and a distance"),
        ("x=nan", "a column and a distance"),
        ("xx=1", "not a column"),
        ("sex=1", "is sensitive"),
        ("job=1", "job=any"),
        (["x=1", "x=2"], "twice"),
    ],
)
def test_a_bad_distance_is_refused(ask, similar, message):
    with pytest.raises(InputError, match=message):
        ask(NEEDLE, {**TABLE, "job": list("abab")}, similar=similar)


def test_a_flip_that_only_rounding_causes_is_found(either_engine):
    # In real numbers sex adds nothing, but in float32 the tiny leaf is lost beside the big one.
    tiny, big = 2.0**-10, 2.0**20
    trees = [("x", 5, tiny, -1), ("sex", 0.5, big, 0), ("sex", 0.5, -big, 0)]
    frame = pd.DataFrame({"sex": [0, 1], "x": [9, 9]})
    model = booster(trees, list(frame))
    assert list(model.predict(frame.assign(x=0))) == [0, 1]
    assert individual(model, frame, sensitive="sex").verdict == "violated"
    assert individual(model, frame, sensitive="sex", assume="x >= 5").verdict == "holds"


def test_trees_that_cancel_are_proved_fair():
    trees, table = noise(60)
    trees = [
        (name, cut, round(low * 64) / 64, round(high * 64) / 64) for name, cut, low, high in trees
    ]
    for name in table.columns[1:21]:
        trees += [(name, 0.5, 0, ("sex", 0.5, size, -size)) for size in (0.25, -0.25)]
    result = individual(booster(trees, list(table)), table, sensitive="sex")
    assert (result.verdict, result.to_dict()["unaware"]) == ("holds", False)


def test_a_monotone_model_holds_one_way_whatever_the_rounding():
    trees, table = noise(60)
    model = booster([*trees, ("sex", 0.5, 0, 0.3), ("sex", 0.5, -0.1, 0.1)], list(table))
    options = {"sensitive": "sex", "tolerance": 1}
    assert individual(model, table, refused="sex=1", positive=1, **options).verdict == "holds"
    assert individual(model, table, refused="sex=0", **options).verdict == "violated"
    assert individual(model, table, refused="sex=0", positive=0, **options).verdict == "holds"


def test_a_time_out_is_undecided(ask):
    result = ask(("sex", 0.5, 1, 1), TABLE, time_limit=0)
    assert (result.verdict, result.exit_code, result.rows_flipped) == ("undecided", 3, None)
    assert [(b.lower, b.upper) for b in result.share.values()] == [(0, 1), (0, 1)]


def test_a_running_solver_stops_at_the_time_limit(either_engine):
    # Whether rounding can flip this model is a subset-sum problem.
    trees, table = noise(60)
    model = booster([*trees, ("sex", 0.5, 0, 1e-30)], list(table))
    start = time.monotonic()
    assert individual(model, table, sensitive="sex", time_limit=1).verdict == "undecided"
    assert time.monotonic() - start < 60


def test_ctrl_c_is_undecided(ask, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(solver.Solver, "check", interrupt)
    result = ask(("sex", 0.5, 1, 1), TABLE).to_dict()
    assert (result["verdict"], result["basis"]) == ("undecided", "interrupted")


def test_ctrl_c_during_the_search_is_undecided(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("fairverify._engines.pairs.driver._Worker.run", interrupt)
    trees, table = noise(60)
    model = booster([*trees, ("sex", 0.5, 0, 1e-30)], list(table))
    result = individual(model, table, sensitive="sex").to_dict()
    assert (result["verdict"], result["basis"]) == ("undecided", "interrupted")


@pytest.mark.parametrize("has_gaps", [False, True])
def test_no_missing_leaves_out_missing_inputs_and_rows(has_gaps):
    frame = pd.DataFrame({"sex": [0, 1, 0, 1], "x": [1, 1, np.nan, np.nan]})
    model = DecisionTreeClassifier().fit(frame, [0, 0, 0, 1])
    result = individual(
        model, frame if has_gaps else frame.dropna(), sensitive="sex", no_missing=True
    )
    assert (result.verdict, result.rows_flipped) == ("holds", 0)


def test_continuous_attributes_may_have_any_number_of_combinations():
    table = pd.DataFrame(np.random.default_rng(0).random((150, 5)), columns=[*"abcdx"])
    trees = [(name, 0.5, -1, 1) for name in "abcd"] + [("x", 5, -4.5, -3.5)]
    options = {"sensitive": [*"abcd"], "as_is": "x"}
    result = individual(booster(trees, [*table]), table, **options)
    assert (result.verdict, result.rows_flipped) == ("violated", None)
    assert individual(booster(trees, [*table]), table, assume="x < 4", **options).verdict == "holds"
