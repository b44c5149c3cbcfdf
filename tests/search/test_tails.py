from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest

from fairverify._engines.search.box import share_short_of


def bound(scores, gap, upwards):
    """`scores` has a row per tree, and a column for each of some equally likely points."""
    summary = [
        SimpleNamespace(mean=row.mean(), variance=row.var(), low=row.min(), high=row.max())
        for row in scores
    ]
    roots, spreads = np.arange(len(scores)), np.zeros((len(scores), 3))
    return share_short_of.py_func(gap, upwards, roots, summary, spreads)


@pytest.mark.parametrize("upwards", [True, False])
def test_it_holds_when_all_trees_move_together(upwards):
    rng = np.random.default_rng(0)
    for _ in range(200):
        shapes = rng.choice([0.1, 1, 8], (rng.integers(1, 6), 1))
        scores = np.sort(np.rint(10**6 * rng.random((len(shapes), 16)) ** shapes), axis=1)
        moves = (scores.sum(axis=0) - scores.sum(axis=0).mean()) * (1 if upwards else -1)
        for gap in moves[moves > 0]:
            assert bound(scores, gap, upwards) <= Fraction(int((moves < gap).sum()), 16)


def test_it_is_tight_where_a_rare_rise_meets_a_rare_fall():
    # Reaching the top takes the rise, which has probability 1/16. The fall must not loosen that.
    scores = np.array([[0] * 15 + [10**6], [-(10**6)] + [0] * 15])
    assert 15 / 16 - 1e-4 < bound(scores, 10**6, upwards=True) <= 15 / 16
