"""The search against brute force over every segment of small tables."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import xlogy

from fairverify._clock import Clock
from fairverify._engines.segments.axes import Axis, rows_inside, segment_count
from fairverify._engines.segments.search import Search, Space, Target, gap_score


def table(rng, rows):
    """Numbers with and without missing values, and categories with and without rare levels."""
    shapes = [(4, 0, 4), (3, 1, 4), (0, 3, 3), (0, 2, 3), (1, 1, 2)]
    shapes = [shapes[index] for index in rng.permutation(5)[:4]]
    return [
        Axis(rng.choice(size, rows, p=rng.dirichlet([2] * size)), bins, levels, size)
        for bins, levels, size in shapes
    ]


def every_segment(axes, depth):
    for size in range(1, depth + 1):
        for columns in itertools.combinations(range(len(axes)), size):
            for spans in itertools.product(*(axes[column].spans for column in columns)):
                yield dict(zip(columns, spans, strict=True))


def scores(target, inside):
    """Each pair's score, or -1 where it is not beyond its bar, and whether it has enough people."""
    people = inside * (1 if target.people is None else target.people)
    for (group, base), bar in target.bars.items():
        n, m = (int(people[target.groups == g].sum()) for g in (group, base))
        a, c = (int(people[(target.groups == g) & target.hits].sum()) for g in (group, base))
        if group == base:
            score = float((a - bar * n) ** 2 / n) if a > bar * n else -1
        else:
            score = gap_score(a, n, c, m, float(bar)) if a * m < bar * c * n else -1
        yield score, min(n, m) >= target.least


@pytest.mark.parametrize("seed", range(24))
def test_the_worst_segment_is_that_of_brute_force(seed):
    rng = np.random.default_rng(seed)
    rows, depth = int(rng.integers(40, 400)), 1 + seed % 4
    axes, groups = table(rng, rows), rng.integers(-1, 3, rows)
    bars = [
        {(1, 1): Fraction(1, 2)},
        {(0, 2): Fraction(4, 5)},
        dict.fromkeys(itertools.permutations(range(3), 2), Fraction(9, 10)),
    ][seed % 3]
    people = rng.integers(0, 4, rows).astype(float) if seed % 5 < 2 else None
    target = Target(groups, rng.random(rows) < 0.5, bars, int(rng.integers(1, 6)), people)
    search = Search(Space(axes, depth), target, 1 + seed % 2, Clock(math.inf))

    segments = list(every_segment(axes, depth))
    assert segment_count(axes, depth) == len(segments)
    masks = [rows_inside(axes, segment) for segment in segments]
    found = [pair for mask in masks for pair in scores(target, mask)]
    worst = rows_inside(axes, next(search.worst()))
    best = max(score for score, has_enough in found if has_enough)
    assert max(s for s, has_enough in scores(target, worst) if has_enough) == pytest.approx(best)
    if seed % 3:
        hidden = [score for score, has_enough in found if not has_enough]
        assert search.hidden.max() == pytest.approx(max([0, *hidden]))

    # The chance of error is shared among at least the distinct comparisons.
    counted = np.isin(groups, list(bars)) & (True if people is None else people > 0)
    distinct = {(mask & counted).tobytes(): mask for mask in masks if (counted & ~mask).any()}
    least = sum(enough for mask in distinct.values() for _, enough in scores(target, mask))
    assert least <= search.tested.sum() <= sum(enough for _, enough in found)


@pytest.mark.parametrize("counts", [(3, 40, 30, 50), (0, 30, 9, 9), (70, 100, 500, 500)])
def test_the_score_is_the_likelihood_ratio(counts):
    a, n, c, m = counts

    def loss(p, q):
        return -(xlogy(a, p) + xlogy(n - a, 1 - p) + xlogy(c, q) + xlogy(m - c, 1 - q))

    options = {"bounds": (0, 1), "options": {"xatol": 1e-12}}
    on_the_limit = minimize_scalar(lambda q: loss(0.8 * q, q), **options).fun
    expected = 2 * (on_the_limit - loss(a / n, c / m))
    assert gap_score(*counts, 0.8) == pytest.approx(expected, rel=1e-4)
