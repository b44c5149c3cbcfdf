"""Traces thresholds back through a feature's steps to exact raw cut points."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from fairverify._ir.arrays import Floats
from fairverify._readers.features import Feature, Step
from fairverify._readers.floats import last_alike

Steps = tuple[Step, ...]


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
        at, after = chain.apply(candidates), chain.apply(np.nextafter(candidates, math.inf))
        turns_missing = np.isnan(at) != np.isnan(after)
        for index in indices:
            sides = thresholds[index].searchsorted
            cuts[index] = candidates[turns_missing | (sides(at) != sides(after))]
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
