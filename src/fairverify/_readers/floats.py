"""Exact search over the float64 number line."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from fairverify._ir.arrays import Bools, Floats

_MAGNITUDE = np.int64(2**63 - 1)


def last_alike(test: Callable[[Floats], Bools], low: Floats, high: Floats) -> Floats:
    """For each pair of ends, the largest float that `test` treats as it treats `low`.

    The test must change exactly once between `low` and `high`.
    """
    first = test(low)
    below, above = _ranks(low), _ranks(high)
    for _ in range(64):
        middle = (below >> 1) + (above >> 1) + (below & above & 1)
        alike = test(_floats(middle)) == first
        below, above = np.where(alike, middle, below), np.where(alike, above, middle)
    return _floats(below)


def least_passing(test: Callable[[Floats], Bools]) -> float:
    """The smallest float that passes a test which fails below it and passes above it."""
    low, high = np.array([-math.inf]), np.array([math.inf])
    with np.errstate(all="ignore"):
        if test(low)[0]:
            return -math.inf
        if not test(high)[0]:
            return math.inf
        return math.nextafter(last_alike(test, low, high)[0], math.inf)


def _ranks(values: Floats) -> NDArray[np.int64]:
    """Integers in the floats' order, with neighbours one apart and both zeros at 0."""
    bits = np.ascontiguousarray(values, np.float64).view(np.int64)
    return np.where(bits < 0, -(bits & _MAGNITUDE), bits)


def _floats(ranks: NDArray[np.int64]) -> Floats:
    return np.copysign(np.abs(ranks).view(np.float64), ranks)
