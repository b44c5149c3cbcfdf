"""The distribution of a sum of independent terms, in whole numbers only.

Terms are added exactly while their sums are few. If more than two parts are then left, all but one
are rounded down to a grid and convolved. docs/reference/engines.md says why the bounds hold.
"""

import heapq
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple

import gmpy2
import numpy as np
from numpy.typing import NDArray

from fairverify._clock import Clock
from fairverify._engines.additive.terms import Terms
from fairverify._ir.arrays import Ints
from fairverify._ir.bound import ANY_RATE, Bound, ratio
from fairverify._ir.distributions import Product

_MOST_SUMS = 2**15
# On a grid, masses add up to this, so that their products fit in 63 bits.
_WHOLE = 2**31
# What rounding takes from the scores is convolved too, in this many steps to each of the grid's.
_FINE_STEPS = 32
# The bounds are tried with each of these masses of extreme remainders given up.
_GIVEN_UP = (0, 2**9, 2**12, 2**14, 2**16, 2**18, 2**20, 2**23)


class _Part(NamedTuple):
    """A distribution: distinct scores, rising, and their weights."""

    scores: Ints
    weights: NDArray[Any]


class _Grid(NamedTuple):
    """A distribution on consecutive whole numbers."""

    first: int
    masses: Ints

    def at_least(self, numbers: Ints) -> Ints:
        tails: Ints = np.append(self.masses[::-1].cumsum()[::-1], 0)
        return tails.take(numbers - self.first, mode="clip")


class Convolution:
    """Bounds one distribution's rate. Their width falls in proportion to the effort."""

    def __init__(self, terms: Terms, product: Product) -> None:
        self._accept, self._reject = terms.accept, terms.reject
        kind = np.int64 if max(map(sum, product.counts)) <= _WHOLE else object
        parts = [_collected(s, np.array(product.counts[v], kind)) for v, s in terms.singles.items()]
        nothing = _Part(np.zeros(1, np.int64), np.ones(1, np.int64))
        parts = [*_merged(self._clamped(parts)), nothing, nothing]
        # The widest part would make the longest grid, so it stays off it.
        parts.sort(key=lambda part: int(part.scores[0] - part.scores[-1]))
        self._parts = parts[: max(len(parts) - 2, 2)]
        if len(self._parts) > 2:
            self._parts = [_Part(part.scores, _rescaled(part.weights)) for part in self._parts]

    def bound(self, effort: int, clock: Clock) -> Bound:
        """`effort` is in about microseconds. Raises TimeoutError once the clock runs out."""
        last, *rounded = self._parts
        if len(rounded) == 1:
            return self._exact(last, *rounded)
        length = sum(int(part.scores[-1] - part.scores[0]) for part in rounded)
        fine = length * len(rounded).bit_length() // (6 * effort * _FINE_STEPS) + 1
        step = fine * _FINE_STEPS
        tail = _WHOLE // (2 * effort)
        totals = _sum((_grid(p.scores // step, p.weights) for p in rounded), tail, clock)
        rests = _sum((_grid(p.scores % step // fine, p.weights) for p in rounded), 0, clock)

        def reaching(target: int) -> int:
            return int(last.weights @ totals.at_least(-((last.scores - target) // step))) // _WHOLE

        # The true total is step * totals + last + fine * rests + at most this.
        unseen = len(rounded) * (fine - 1)
        lower, upper, running = 0, _WHOLE, rests.masses.cumsum()
        for mass in _GIVEN_UP:
            least = rests.first + int(running.searchsorted(mass, "right"))
            most = rests.first + int(running.searchsorted(_WHOLE - mass))
            lower = max(lower, reaching(self._accept - fine * least) - mass)
            upper = min(upper, reaching(self._reject + 1 - fine * most - unseen) + mass)
        # Each rescaling of masses moves the chance of reaching any score by under 1 / _WHOLE,
        # and each trimming of tails by at most `tail` times that.
        error = (3 + tail) * len(self._parts)
        return Bound(ratio(lower - error, _WHOLE), ratio(upper + error, _WHOLE)) & ANY_RATE

    def _exact(self, first: _Part, second: _Part) -> Bound:
        """Only totals that the library's own rounding decides are left open."""
        tails = np.append(second.weights[::-1].cumsum()[::-1], 0)
        whole = int(first.weights.sum()) * int(tails[0])
        lower, upper = (
            ratio(int(first.weights @ tails[second.scores.searchsorted(needed)]), whole)
            for needed in (self._accept - first.scores, self._reject + 1 - first.scores)
        )
        return Bound(lower, upper)

    def _clamped(self, parts: Sequence[_Part]) -> Iterable[_Part]:
        """Pulls in each score that settles the class whatever the other terms add."""
        least, most = (sum(int(part.scores[end]) for part in parts) for end in (0, -1))
        for part in parts:
            low, high = part.scores[[0, -1]].tolist()
            least, most = least - low, most - high
            scores = part.scores.clip(self._reject - most, self._accept - least)
            least, most = least + int(scores[0]), most + int(scores[-1])
            yield _collected(scores, part.weights)


class Checkable:
    """Bounds with so much room that any convolution on a grid of `effort` steps confirms them."""

    def __init__(self, terms: Terms, product: Product) -> None:
        self._terms, self._product = terms, product

    def bound(self, effort: int, clock: Clock) -> Bound:
        terms, counts = self._terms, self._product.counts
        held = [scores[np.flatnonzero(counts[v])] for v, scores in terms.singles.items()]
        step = sum(int(np.ptp(scores)) for scores in held) // effort + 2
        doubt = terms.accept - terms.reject - 1
        is_on_grid = not doubt and not any((each % 2 ** step.bit_length()).any() for each in held)
        room = 0 if is_on_grid else len(held) * step + doubt
        wider = replace(terms, accept=terms.accept + room, reject=terms.reject - room)
        found = Convolution(wider, self._product).bound(effort // 4 + 1, clock)
        error = ratio(4 * len(held), _WHOLE)
        return Bound(found.lower - error, found.upper + error) & ANY_RATE


def _collected(scores: Ints, weights: NDArray[Any]) -> _Part:
    held = np.flatnonzero(weights)
    held = held[scores[held].argsort(kind="stable")]
    starts = np.flatnonzero(np.diff(scores[held], prepend=scores[held[0]] - 1))
    return _Part(scores[held[starts]], np.add.reduceat(weights[held], starts))


def _merged(parts: Iterable[_Part]) -> list[_Part]:
    """Adds each term to the first part that has room for all their sums."""
    merged: list[_Part] = []
    for part in sorted(parts, key=lambda each: -len(each.scores)):
        for index, other in enumerate(merged):
            if len(part.scores) * len(other.scores) <= _MOST_SUMS:
                scores = np.add.outer(part.scores, other.scores).ravel()
                weights = np.multiply.outer(part.weights, other.weights).ravel()
                is_large = weights.sum() > _WHOLE
                merged[index] = _collected(scores, weights.astype(object) if is_large else weights)
                break
        else:
            merged.append(part)
    return merged


def _rescaled(weights: NDArray[Any]) -> Ints:
    """Rounds the running total rather than each weight, so that the errors do not add up."""
    running = weights.cumsum()
    masses: Ints = np.diff((running * _WHOLE // running[-1]).astype(np.int64), prepend=0)
    return masses


def _grid(numbers: Ints, masses: Ints) -> _Grid:
    first = int(numbers.min())
    dense = np.zeros(int(numbers.max()) - first + 1, np.int64)
    np.add.at(dense, numbers - first, masses)
    return _Grid(first, dense)


def _sum(grids: Iterable[_Grid], tail: int, clock: Clock) -> _Grid:
    """Convolves the two shortest grids until one is left."""
    serial = count()
    heap = sorted((len(grid.masses), next(serial), grid) for grid in grids)
    while len(heap) > 1:
        clock.check()
        grid = _convolved(heapq.heappop(heap)[2], heapq.heappop(heap)[2], tail)
        heapq.heappush(heap, (len(grid.masses), next(serial), grid))
    return heap[0][2]


def _convolved(one: _Grid, other: _Grid, tail: int) -> _Grid:
    """Multiplies two long integers whose 64-bit digits are the masses. No digit can carry."""
    left, right = (gmpy2.mpz.from_bytes(g.masses.tobytes(), "little") for g in (one, other))
    with gmpy2.context(allow_release_gil=True):
        digits = (left * right).to_bytes(8 * (len(one.masses) + len(other.masses)), "little")
    running = np.frombuffer(digits, np.int64).cumsum() // _WHOLE
    # Thin tails would make up most of the length, so their mass moves inwards.
    running[running <= tail], running[running >= _WHOLE - tail] = 0, _WHOLE
    masses = np.diff(running, prepend=0)
    held = np.flatnonzero(masses)
    return _Grid(one.first + other.first + int(held[0]), masses[held[0] : held[-1] + 1])
