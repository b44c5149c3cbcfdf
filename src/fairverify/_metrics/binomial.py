"""Exact binomial (Clopper-Pearson) intervals."""

import math

from fairverify._metrics.results import Interval

_DECIMALS = 10**6


def binomial_interval(hits: int, trials: int, confidence: float = 0.95) -> Interval:
    """Rounded outwards, which also keeps the last digits of a float out of reports."""
    from scipy.special import betaincinv

    tail = (1 - confidence) / 2
    lower = betaincinv(hits, trials - hits + 1, tail) if hits else 0
    upper = betaincinv(hits + 1, trials - hits, 1 - tail) if hits < trials else 1
    return Interval(
        math.floor(lower * _DECIMALS) / _DECIMALS,
        math.ceil(upper * _DECIMALS) / _DECIMALS,
        confidence,
        "binomial",
    )
