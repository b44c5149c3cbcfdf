"""How an ensemble's share fares when searches or time are short."""

import time
from fractions import Fraction
from types import SimpleNamespace

import pandas as pd

from fairverify import Bound, _clock, individual
from fairverify._analyses.individual import shares
from fairverify._engines import search
from tests.individual.small import booster

# Everyone with x = 0 flips, but for 20, whose band holds 10. So does everyone with x = 1.
SHARE = Fraction(1, 2) * Fraction(3, 4) + Fraction(1, 4)


def measured(**options):
    frame = pd.DataFrame({"age": [10, 20, 30, 40], "x": [0, 0, 1, 2]})
    trees = [("age", 15, 1, -1), ("x", 0.5, 0, ("age", 35, 0, 3)), ("x", 1.5, 0, 9)]
    return individual(booster(trees, list(frame)), frame, sensitive="age:25", **options)


def test_draws_bound_a_share_that_would_need_too_many_searches(monkeypatch):
    assert measured(tolerance=0).share["independent"] == Bound(SHARE, SHARE)
    monkeypatch.setattr(shares, "_MOST_SEARCHES", 2)
    sampled = measured(precision=0.1).sampled_share.bound
    assert 0 < sampled.lower <= SHARE <= sampled.upper < 1


def test_compiling_does_not_use_up_the_time_limit(monkeypatch):
    real, delays = search.bound_disagreement, [0]

    def compile_once(*arguments):
        delays.append(1000)
        return real(*arguments)

    monkeypatch.setattr(search, "bound_disagreement", compile_once)
    late = SimpleNamespace(monotonic=lambda: time.monotonic() + delays[-1])
    monkeypatch.setattr(_clock, "time", late)
    assert measured(time_limit=600).share["independent"] == Bound(SHARE, SHARE)
