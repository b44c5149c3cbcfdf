"""Exact searches over the floats: raw cut points behind thresholds, and cut-offs on scores."""

import ctypes
import math
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, SupportsFloat

import numpy as np
from numpy.typing import NDArray

from fairverify._errors import InputError, NeedsThreshold
from fairverify._ir.arrays import Bools, Floats
from fairverify._models.readers.features import Feature, Step
from fairverify._models.readers.reading import ReadOptions

Steps = tuple[Step, ...]
# In the library's own float type, since numpy compares a threshold in that type.
Scores = NDArray[np.floating[Any]]
_MAGNITUDE = np.int64(2**63 - 1)
_C_LIBRARY = ctypes.CDLL("ucrtbase" if os.name == "nt" else None)


def raw_cuts(features: Sequence[Feature], thresholds: Sequence[Floats]) -> list[Floats]:
    """For each feature, the raw values after which it changes sides of a threshold or turns NaN.

    Each feature's thresholds are sorted.
    """
    # Bisection costs the same for one threshold as for thousands, so equal chains share it.
    sharing: dict[Steps, list[int]] = defaultdict(list)
    for index, feature in enumerate(features):
        sharing[feature.steps].append(index)
    known: dict[Steps, Floats] = {(): np.empty(0)}
    cuts: list[Floats] = [np.empty(0)] * len(features)
    for steps, indices in sharing.items():
        targets = np.unique(np.concatenate([thresholds[index] for index in indices]))
        candidates = _with_crossings(steps, _monotone_pieces(steps, known), targets)
        chain = Feature("", steps)
        before, after = chain.apply(candidates), chain.apply(np.nextafter(candidates, math.inf))
        turns_missing = np.isnan(before) != np.isnan(after)
        for index in indices:
            sides = thresholds[index].searchsorted
            cuts[index] = candidates[turns_missing | (sides(before) != sides(after))]
    return cuts


def _monotone_pieces(steps: Steps, known: dict[Steps, Floats]) -> Floats:
    """Raw cut points between which the steps are monotone, constant or all NaN."""
    if steps not in known:
        cuts = _monotone_pieces(steps[:-1], known)
        last = steps[-1]
        levels = np.array([x for x in last.levels if isinstance(x, int | float)], np.float64)
        breaks = np.concatenate([last.breaks, levels, np.nextafter(levels, -math.inf)])
        known[steps] = _with_crossings(steps[:-1], cuts, np.sort(breaks)) if breaks.size else cuts
    return known[steps]


def _with_crossings(steps: Steps, cuts: Floats, targets: Floats) -> Floats:
    """Add the points where the steps, monotone between `cuts`, cross one of the sorted targets."""
    chain = Feature("", steps)
    lows = np.concatenate([[-math.inf], np.nextafter(cuts, math.inf)])
    highs = np.concatenate([cuts, [math.inf]])
    at_low, at_high = (targets.searchsorted(chain.apply(ends)) for ends in (lows, highs))
    counts = np.abs(at_high - at_low)
    if not counts.any():
        return cuts
    piece = np.repeat(np.arange(len(counts)), counts)
    within = np.arange(len(piece)) - (np.cumsum(counts) - counts)[piece]
    crossed = targets[np.minimum(at_low, at_high)[piece] + within]
    found = last_alike(lambda raw: chain.apply(raw) <= crossed, lows[piece], highs[piece])
    return np.union1d(cuts, found)


@dataclass(frozen=True)
class Threshold:
    """The class at index `positive` wins when its score is at least `value`."""

    value: float
    positive: int = 1
    # The method that gives the score: `predict_proba`, `decision_function` or `predict`.
    response: str = "predict_proba"

    @classmethod
    def asked(cls, options: ReadOptions, *, on_score: bool = False) -> "Threshold | None":
        """`on_score` is for a model whose `predict` gives numbers, and no classes."""
        value = options.threshold
        if value is None and on_score:
            raise NeedsThreshold(
                "It is a regression, ranking or custom model, which gives scores and no classes. "
                "Give --threshold X to count a score of at least X as class 1."
            )
        if value is None:
            return None
        if not (on_score or 0 <= value <= 1):
            raise InputError(f"--threshold must be a probability from 0 to 1 here, not {value:g}.")
        return cls(float(value), 1, "predict" if on_score else "predict_proba")

    def second_wins(self, scores: Scores) -> Bools:
        """Decide from the scores of the positive class."""
        reached = scores >= self.value
        return reached if self.positive else ~reached

    def cutoff(self, probability: Callable[[Floats], Scores]) -> float:
        """The least sum that wins, given the score or second class's probability for a sum."""

        def scores(total: Floats) -> Scores:
            if self.response == "decision_function":
                return total if self.positive else -total
            return probability(total) if self.positive else 1 - probability(total)

        return least_passing(lambda total: self.second_wins(scores(total)))


def exp(values: Scores) -> Scores:
    """The C library's exponential, which native predictors call; numpy's can differ by an ulp."""
    if values.dtype == np.float32:
        return np.array([in_float32("expf", x) for x in values.tolist()], np.float32)
    return np.array([math.exp(x) if x < 709.78 else math.inf for x in values.tolist()])


def in_float32(name: str, value: SupportsFloat) -> float:
    """A float32 function of the C library. It does not always round as its float64 twin would."""
    function = ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_float)((name, _C_LIBRARY))
    return float(function(float(value)))


def sigmoid(values: Scores) -> Scores:
    return 1 / (1 + exp(-values))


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
