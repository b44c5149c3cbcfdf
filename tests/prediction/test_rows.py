from dataclasses import replace

import numpy as np
import pytest

from fairverify._ir.model import LEAF, Model, SoftVote, Split, Sum, Tree
from fairverify._ir.variables import Numeric, cell_set
from fairverify._ir.walk import favoured_rows
from fairverify._models.prediction import rows
from fairverify._models.prediction.swept import SweptTrees
from fairverify._models.prediction.walked import WalkedTrees

SIZES = [2, 5, 64, 65, 300, 20_000]
SCORINGS = [Sum(0.1, 0.4, "float32"), Sum(0.1, 0.4), SoftVote()]


@pytest.fixture(autouse=True)
def always_compiled(monkeypatch):
    monkeypatch.setattr(rows, "_LOAD_COST", 0)


def random_split(rng):
    variable = int(rng.integers(len(SIZES)))
    size = SIZES[variable]
    flags = np.arange(size) < rng.integers(size + 1)
    flags[-1] = rng.random() < 0.5
    return Split(variable, cell_set(rng.random(size) < 0.5 if rng.random() < 0.3 else flags))


def random_tree(rng, splits, width, most):
    left, right, split = [LEAF], [LEAF], [LEAF]
    for _ in range(rng.choice([0, 1, 5, 12, most])):
        node = rng.choice(np.flatnonzero(np.array(split) == LEAF))
        left[node], right[node], split[node] = len(left), len(left) + 1, rng.integers(splits)
        for array in (left, right, split):
            array += [LEAF, LEAF]
    # Tenths often add up to the cut-off, where the order and precision of the sum decide.
    value = rng.integers(-2, 3, (len(left), width)) / 10
    return Tree(np.array(left), np.array(right), np.array(split), value)


def random_case(seed, scoring, count, most=80):
    rng = np.random.default_rng(seed)
    variables = tuple(Numeric(f"x{size}", tuple(range(size - 2))) for size in SIZES)
    splits = tuple(random_split(rng) for _ in range(60))
    trees = tuple(random_tree(rng, 60, 1 + isinstance(scoring, SoftVote), most) for _ in range(21))
    model = Model("ensemble", "", (0, 1), variables, splits, trees, scoring, seed % 2)
    cells = [rng.integers(size + size // 4, size=count).clip(max=size - 1) for size in SIZES]
    return model, [c.astype(np.min_scalar_type(n)) for c, n in zip(cells, SIZES, strict=True)]


@pytest.mark.parametrize("scoring", SCORINGS, ids=str)
@pytest.mark.parametrize(("most", "form"), [(255, SweptTrees), (256, WalkedTrees)])
@pytest.mark.parametrize("seed", range(6))
def test_the_kernels_equal_the_plain_walk(seed, scoring, most, form):
    model, cells = random_case(seed, scoring, 9_001, most)
    assert isinstance(rows.pack(model), form)
    expected = favoured_rows(model, cells)
    assert 0 < expected.mean() < 1
    assert np.array_equal(rows.favoured(model, cells, jobs=seed % 3 or None), expected)


def test_a_layout_serves_only_the_models_that_compute_the_same():
    model, cells = random_case(0, SCORINGS[0], 500)
    flipped = replace(model, favourable=1)
    assert rows.pack(flipped) is rows.pack(model)
    others = {"trees": model.trees[:9], "splits": model.splits[::-1], "scoring": Sum(0.1, -0.2)}
    for other in (flipped, *(replace(model, **{name: new}) for name, new in others.items())):
        rows.pack(model)
        assert np.array_equal(rows.favoured(other, cells), favoured_rows(other, cells))


def test_no_rows_and_one_tree():
    model, cells = random_case(0, SCORINGS[0], 10)
    assert rows.favoured(model, [column[:0] for column in cells]).shape == (0,)
    single = replace(model, trees=model.trees[:1])
    assert np.array_equal(rows.favoured(single, cells), favoured_rows(single, cells))


def test_a_cell_out_of_range_never_reaches_the_kernel():
    model, cells = random_case(0, SCORINGS[0], 10)
    cells[1][3] = SIZES[1]
    with pytest.raises(IndexError):
        rows.favoured(model, cells)
