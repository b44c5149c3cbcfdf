"""Bounds for a sum with terms that read pairs of variables, from its characteristic function.

Convolving once for each combination of the paired variables would take minutes. At one frequency a
convolution is a product of numbers, so the variables can be summed out one at a time instead.
docs/reference/engines.md gives the inequality that turns the first frequencies into bounds.
"""

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairverify._clock import Clock
from fairverify._engines.additive.terms import Terms
from fairverify._ir.arrays import Floats, Ints
from fairverify._ir.bound import ANY_RATE, Bound, ratio
from fairverify._ir.distributions import Product

Waves = NDArray[np.complex128]
_MOST_FREQUENCIES, _BLOCK = 2**22, 32
# In multiplications for each frequency.
_MOST_WORK = 2**23
# Bounds are rounded outwards to this many steps. One step is over 2**25 times a float's rounding.
_STEPS = 2**27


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
        present, masses, self._mean = {}, {}, 0.0
        for variable, scores in terms.singles.items():
            counts = np.array(product.counts[variable], object)
            classes, held = terms.classes.get(variable, 0 * scores), np.flatnonzero(counts)
            held = held[classes[held].argsort(kind="stable")]
            shares = (counts[held] / counts.sum()).astype(np.float64)
            present[variable], starts = np.unique(classes[held], return_index=True)
            self._singles[variable] = scores[held], shares, starts
            masses[variable] = np.add.reduceat(shares, starts)
            self._mean += shares @ (scores[held] - scores[held].min())
        self._pairs = {
            pair: table[np.ix_(*(present[variable] for variable in pair))]
            for pair, table in terms.pairs.items()
        }
        for (first, second), table in self._pairs.items():
            self._mean += masses[first] @ (table - table.min()) @ masses[second]
        tables = [*self._pairs.values(), *(scores for scores, _, _ in self._singles.values())]
        self._least, most = (sum(int(end(table)) for table in tables) for end in (np.min, np.max))
        # Every total is within one period of either limit. The mean is counted from the least.
        self._period = max(most - terms.reject, terms.accept - self._least) + 1
        sizes = {variable: len(classes) for variable, classes in present.items()}
        self._order, work = _elimination(self._pairs, sizes)
        self._entries = sum(table.size for table in tables)
        self._cost = 2 + work / 2_500 + self._entries / 200

    def bound(self, effort: int, clock: Clock) -> Bound:
        """`effort` is in about microseconds. Raises TimeoutError once the clock runs out."""
        count = min(math.ceil(effort / self._cost / _BLOCK) * _BLOCK, _MOST_FREQUENCIES)
        spectrum, frequencies = self._spectrum(count, clock), np.arange(1, count + 1)
        place = frequencies / (count + 1)
        taper = np.pi * place * (1 - place) / np.tan(np.pi * place) + place

        def reaching(target: int, sign: int) -> int:
            """Vaaler's bound on the mean of floor(x) + 1, for x = (total - target) / period."""
            waves = spectrum * self._waves(frequencies, np.array(-target))
            sawtooth = -math.fsum(taper * waves.imag / (np.pi * frequencies))
            doubt = (1 + 2 * math.fsum((1 - place) * waves.real)) / (2 * count + 2)
            chance = (
                (self._mean - (target - self._least)) / self._period + 0.5 - sawtooth + sign * doubt
            )
            return round(chance * _STEPS) + sign * (2 + self._entries // 2**14)

        lower, upper = reaching(self._accept, -1), reaching(self._reject + 1, 1)
        return Bound(ratio(lower, _STEPS), ratio(upper, _STEPS)) & ANY_RATE

    def _waves(self, frequencies: Any, scores: Ints) -> Waves:
        """Whole turns are taken off in integers, so an angle's error does not grow with it."""
        turns = np.multiply.outer(frequencies, scores) % self._period / self._period
        return np.asarray(np.exp(2j * np.pi * turns))

    def _spectrum(self, count: int, clock: Clock) -> Waves:
        """Gives the mean of the total's wave at each frequency from 1 to `count`."""
        tables = self._pairs | {(variable,): s for variable, (s, _, _) in self._singles.items()}
        block = {read: self._waves(np.arange(1, _BLOCK + 1), s) for read, s in tables.items()}
        found = []
        for done in range(0, count, _BLOCK):
            clock.check()
            waves = {read: block[read] * self._waves(done, tables[read]) for read in tables}
            for variable, (_, shares, starts) in self._singles.items():
                waves[variable,] = np.add.reduceat(waves[variable,] * shares, starts, axis=1)
            factors = list(waves.items())
            for variable in self._order:
                factors = _summed_out(factors, variable)
            found.append(math.prod((table for _, table in factors), start=np.ones(_BLOCK, complex)))
        return np.concatenate(found)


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
