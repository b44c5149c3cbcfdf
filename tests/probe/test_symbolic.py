"""The symbolic search, and each of its parts."""

import itertools

import numpy as np
import pandas as pd
import pytest

import fairverify
from fairverify._analyses.probe.symbolic import (
    Step,
    Surrogates,
    clustered_rows,
    directed,
    undirected,
)
from fairverify._analyses.probe.trials import Space
from fairverify._binding.load import load_black_box
from fairverify._options import Options


def opened(model, frame):
    dataset = load_black_box(model, frame, Options.of({"sensitive": "sex"}))
    space = Space(dataset.problem, dataset.called.frames.whole, (), dataset.findings)
    return space, dataset.called.predictor


def table(rows=300):
    chance = np.random.default_rng(0)
    frame = pd.DataFrame(chance.integers(0, 100, (rows, 3)), columns=["x", "y", "z"])
    return frame.assign(job=chance.choice(list("abc"), rows), sex=chance.choice(["F", "M"], rows))


def thin_band(rows):
    """Treats about 3% of all inputs differently."""
    return rows.x + rows.y + 3 * (rows.sex == "M") > 100


def test_it_finds_many_times_what_random_does():
    found = [
        fairverify.probe(thin_band, table(), sensitive="sex", budget=400, **options).discriminatory
        for options in ({}, {"directed": False}, {"method": "random"})
    ]
    assert min(found[:2]) >= 3.72 * found[2] > 0


@pytest.mark.parametrize(("on", "around"), list(itertools.product([True, False], repeat=2)))
def test_each_search_can_be_switched_off(on, around):
    frame = table()
    result = fairverify.probe(
        thin_band, frame, sensitive="sex", budget=350, undirected=on, directed=around
    )
    searches = result.to_dict()["searches"]
    assert ("directed" in searches) == around
    assert "undirected" not in searches or on
    if not around:
        assert ("undirected" in searches) == on
    if not on and not around:
        assert result.generated == 300
        assert result.discriminatory == frame.x.add(frame.y).between(98, 100).sum()
        assert "ran out of new inputs" in str(result)


def test_it_reaches_a_region_that_holds_no_row():
    frame = table().query("x < 80 or y > 20")

    def model(rows):
        return (rows.x >= 80) & ((rows.y > 20) | (rows.sex == "M"))

    result = fairverify.probe(model, frame, sensitive="sex", budget=200)
    assert result.witnesses
    assert all(w.a["x"] >= 80 and w.a["y"] <= 20 for w in result.witnesses)


@pytest.mark.parametrize("method", ["symbolic", "random"])
def test_a_seed_fixes_the_bytes(method):
    first, again, other = (
        fairverify.probe(thin_band, table(), sensitive="sex", method=method, budget=150, seed=seed)
        for seed in (1, 1, 2)
    )
    assert first.to_json() == again.to_json()
    assert first.witnesses != other.witnesses


@pytest.mark.parametrize("method", ["symbolic", "random"])
def test_calls_are_batched_and_counted(method):
    sizes = []

    def model(rows):
        sizes.append(len(rows))
        return thin_band(rows)

    result = fairverify.probe(model, table(), sensitive="sex", method=method, budget=300)
    assert result.generated == 300
    assert result.model_calls == sum(sizes)
    assert len(sizes) < 100


def test_seeds_take_the_clusters_in_turn():
    corners = np.repeat([[0, 0], [0, 900], [900, 0], [900, 900]], [200, 10, 10, 10], axis=0)
    points = corners + np.random.default_rng(0).integers(0, 30, corners.shape)
    frame = pd.DataFrame(points, columns=["x", "y"]).assign(sex=["F", "M"] * 115)
    space = opened(thin_band, frame)[0]
    seeds = clustered_rows(space, 100, np.random.default_rng(0))
    for start in range(0, 32, 4):
        assert len({tuple(seed) for seed in seeds[start : start + 4, :2] > 450}) == 4


def test_the_surrogates_path_is_the_models_own_test_where_the_model_is_a_stump():
    frame = pd.DataFrame({"x": range(10), "y": range(10), "sex": ["F", "M"] * 5})
    space, box = opened(lambda rows: rows.x > 5, frame)
    surrogates = Surrogates(space, np.random.default_rng(0))
    for x in (3, 8):
        neighbours = surrogates.neighbours(np.array([x, 4, 0]), 500)
        (step,) = surrogates.path(neighbours, box.decide(space.frame(neighbours)))
        assert (step.axis, x + step.move) == (0, 6 if x <= 5 else 5)
        assert 0.5 < step.confidence < 1


def test_the_tests_that_are_negated_and_their_confidence():
    # At x = 6, the path is x <= 9, a test on sex, x > 3, and one on the job.
    low, _, high, job = path = [
        Step(0, 4, 0.75),
        Step(2, 1, 0.5),
        Step(0, -3, 0.5),
        Step(1, 1, 0.25),
    ]
    assert list(directed(path, axes=2)) == [(1.5 / 4, low), (2 / 4, high), (2.5 / 4, job)]
    assert list(undirected(path, axes=2)) == [(0.25, low), (1.25 / 2, high)]


def test_a_test_cannot_be_negated_while_a_tighter_one_holds():
    # At x = 6, no input has x > 9 and x <= 7.
    loose, tight = Step(0, 4, 0.5), Step(0, 2, 0.5)
    assert list(directed([loose, tight], axes=1)) == [(0.5, tight)]


def test_a_small_table_does_not_end_the_search():
    frame = pd.DataFrame({"x": [0, 59], "sex": ["F", "M"]})
    result = fairverify.probe(
        lambda rows: (rows.x == 17) & (rows.sex == "M"), frame, sensitive="sex", samples=10
    )
    assert (result.generated, [w.a["x"] for w in result.witnesses]) == (60, [17])
