"""Bounds for a sum with terms that read pairs of variables, from its characteristic function.

Convolving once for each combination of the paired variables would take minutes. At one frequency a
convolution is a product of numbers, so the variables can be summed out one at a time instead.
docs/reference/engines.md gives the inequality that turns the first frequencies into bounds,
and accounts for every rounding.
"""

import math
from collections.abc import Collection, Iterator, Mapping
from functools import cache, reduce
from typing import Any

import gmpy2
import numpy as np
from gmpy2 import mpq
from numpy.typing import NDArray

from fairverify._clock import Clock
from fairverify._engines.additive.terms import Terms
from fairverify._ir.arrays import BigInts, Floats, Ints
from fairverify._ir.bound import ANY_RATE, Bound, ratio
from fairverify._ir.distributions import Product

Waves = NDArray[np.complex128]
_FEWEST_FREQUENCIES, _MOST_FREQUENCIES = 32, 2**22
# Frequencies are worked on together while their tables fit the cache.
_LEAST_BLOCK, _BLOCK_ENTRIES = 32, 2**18
# In multiplications for each frequency.
_MOST_WORK = 2**23
# Angles are whole numbers that wrap around at a turn. A wave is looked up by their leading digits.
_TURN, _DIGITS, _DIGIT_BITS = 2**64, 4, 10
# The most relative error of a wave, and of all the arithmetic that one entry of a table causes.
_WAVE_ERROR, _ENTRY_ERROR = mpq(1, 2**37), mpq(1, 2**48)
# Floats become multiples of 1 / _UNIT before they are added up, and bounds of 1 / _STEPS.
_UNIT, _STEPS = 2**60, 2**30


def can_sum_out(terms: Terms) -> bool:
    sizes = {variable: int(classes.max()) + 1 for variable, classes in terms.classes.items()}
    return _elimination(terms.pairs, sizes)[1] <= _MOST_WORK


class Spectrum:
    """Bounds one distribution's rate. Their width falls in proportion to the effort."""

    def __init__(self, terms: Terms, product: Product) -> None:
        self._accept, self._reject = terms.accept, terms.reject
        # By variable, for the cells with weight in order of class: their scores and probabilities,
        # and where each class starts.
        self._singles: dict[int, tuple[Ints, Floats, Ints]] = {}
        present, masses, self._mean = {}, {}, mpq(0)
        for variable, scores in terms.singles.items():
            counts = np.array(product.counts[variable], object)
            classes, held = terms.classes.get(variable, 0 * scores), np.flatnonzero(counts)
            held = held[classes[held].argsort(kind="stable")]
            shares = (counts[held] / counts.sum()).astype(np.float64)
            present[variable], starts = np.unique(classes[held], return_index=True)
            self._singles[variable] = scores[held], shares, starts
            masses[variable] = np.add.reduceat(counts[held], starts)
            self._mean += mpq(counts @ scores.astype(object), counts.sum())
        self._pairs = {
            pair: table[np.ix_(*(present[variable] for variable in pair))]
            for pair, table in terms.pairs.items()
        }
        for (first, second), table in self._pairs.items():
            total = masses[first] @ table.astype(object) @ masses[second]
            self._mean += mpq(total, masses[first].sum() * masses[second].sum())
        tables = [*self._pairs.values(), *(scores for scores, _, _ in self._singles.values())]
        least, most = (sum(int(end(table)) for table in tables) for end in (np.min, np.max))
        # The angle of one unit of score. Every total is within a turn of either limit.
        self._angle = _TURN // (max(most - terms.reject, terms.accept - least) + 1)
        sizes = {variable: len(classes) for variable, classes in present.items()}
        self._order, work = _elimination(self._pairs, sizes)
        entries = sum(table.size for table in tables)
        self._block = _LEAST_BLOCK + _BLOCK_ENTRIES // (work + entries + 256)
        self._cost = 10 + work / 2_500 + entries / 200
        # Twice the first-order error covers the errors of the errors. The frequencies' weights add
        # up to under 7, and rounding them costs less than one more wave.
        self._error = 2 * 7 * ((2 * len(tables) + 2) * _WAVE_ERROR + entries * _ENTRY_ERROR)

    def bound(self, effort: int, clock: Clock) -> Bound:
        """`effort` is in about microseconds. Raises TimeoutError once the clock runs out."""
        count = min(_FEWEST_FREQUENCIES + math.ceil(effort / self._cost), _MOST_FREQUENCIES)
        targets = self._accept, self._reject + 1
        # By target, in whole numbers: Vaaler's polynomial, and Fejér's, which bounds its error.
        sawtooth, doubt = np.zeros((2, 2), object)
        for frequencies, means in self._spectrum(count, clock):
            waves = means[:, None] * self._waves(frequencies, -np.array(targets)) * _UNIT
            sawtooth += _vaaler_weights(frequencies, count) @ _whole(waves.imag)
            doubt += (count + 1 - frequencies) @ _whole(waves.real)

        def reaching(end: int, sign: int) -> mpq:
            """Bounds the mean of floor(x) + 1, where x is the total less the target, in turns."""
            turns = (self._mean - targets[end]) * self._angle / _TURN
            middle = turns + mpq(1, 2) + mpq(sawtooth[end], _UNIT**2)
            radius = (mpq(1, 2) + mpq(doubt[end], _UNIT * (count + 1))) / (count + 1)
            return (middle + sign * (radius + self._error)) * _STEPS

        lower, upper = math.floor(reaching(0, -1)), math.ceil(reaching(1, 1))
        return Bound(ratio(lower, _STEPS), ratio(upper, _STEPS)) & ANY_RATE

    def _waves(self, frequencies: Any, scores: Ints) -> Waves:
        """Whole turns overflow, so an angle's error does not grow with it."""
        multiples = np.multiply.outer(frequencies, scores).astype(np.uint64)
        angles = multiples * np.uint64(self._angle)
        digits = (
            roots.take((angles // np.uint64(unit)).astype(np.intp) & len(roots) - 1)
            for unit, roots in _roots_of_unity().items()
        )
        return np.asarray(reduce(np.multiply, digits))

    def _spectrum(self, count: int, clock: Clock) -> Iterator[tuple[Ints, Waves]]:
        """Gives blocks of frequencies up to `count`, and the mean of the total's wave at each."""
        tables = self._pairs | {(variable,): s for variable, (s, _, _) in self._singles.items()}
        first = np.arange(1, min(self._block, count) + 1)
        block = {read: self._waves(first, scores) for read, scores in tables.items()}
        for done in range(0, count, len(first)):
            clock.check()
            size = min(len(first), count - done)
            waves = {read: block[read][:size] * self._waves(done, tables[read]) for read in tables}
            for variable, (_, shares, starts) in self._singles.items():
                waves[variable,] = np.add.reduceat(waves[variable,] * shares, starts, axis=1)
            factors = list(waves.items())
            for variable in self._order:
                factors = _summed_out(factors, variable)
            means = math.prod((table for _, table in factors), start=np.ones(size, complex))
            yield first[:size] + done, means


@cache
def _roots_of_unity() -> dict[int, Waves]:
    """Gives each digit's wave, by its unit's angle. Unlike numpy, MPFR promises an accuracy."""
    units = [_TURN >> _DIGIT_BITS * (place + 1) for place in range(_DIGITS)]
    with gmpy2.context(precision=128):
        angle, digits = 2j * gmpy2.const_pi() / _TURN, range(2**_DIGIT_BITS)
        return {u: np.array([complex(gmpy2.exp(angle * u * d)) for d in digits]) for u in units}


def _vaaler_weights(frequencies: Ints, count: int) -> BigInts:
    """Each is within 2 / _UNIT of the true one, which lies between 0 and 1 / (pi * frequency)."""
    with gmpy2.context(precision=128):
        pi, places = gmpy2.const_pi(), (mpq(k, count + 1) for k in frequencies.tolist())
        weights = (((1 - place) * gmpy2.cot(pi * place) + 1 / pi) / (count + 1) for place in places)
        return np.array([int(weight * _UNIT) for weight in weights], object)


def _whole(numbers: Floats) -> BigInts:
    return numbers.astype(np.int64).astype(object)


_Factor = tuple[tuple[int, ...], Waves]


def _summed_out(factors: list[_Factor], variable: int) -> list[_Factor]:
    """Replaces the factors that read the variable by one. Each has the frequency as first axis."""
    joined = [(read, table) for read, table in factors if variable in read]
    others = sorted({each for read, _ in joined for each in read} - {variable})
    axis = {each: number for number, each in enumerate([*others, variable], start=1)}
    operands: list[Any] = [part for read, t in joined for part in (t, [0, *map(axis.get, read)])]
    table = np.einsum(*operands, range(len(others) + 1), optimize=("greedy", _MOST_WORK))
    return [*(factor for factor in factors if variable not in factor[0]), (tuple(others), table)]


def _elimination(
    pairs: Collection[tuple[int, ...]], sizes: Mapping[int, int]
) -> tuple[list[int], int]:
    """Orders the variables, the cheapest to sum out first, and counts the multiplications."""
    linked = {v: {v}.union(*(pair for pair in pairs if v in pair)) for v in sizes}
    order, work = [], 0
    while linked:
        cost, variable = min((math.prod(map(sizes.__getitem__, linked[v])), v) for v in linked)
        neighbours = linked.pop(variable) - {variable}
        for other in neighbours:
            linked[other] = (linked[other] | neighbours) - {variable}
        order.append(variable)
        work += cost
    return order, work
