"""Bounds on the rate of a model whose trees read one variable each, under independent variables.

Each variable's score is rounded down to a grid, and the distributions are convolved.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from gmpy2 import mpz

from fairverify._evidence.certificate.checker.claims import Ends, require
from fairverify._evidence.certificate.checker.model import values_by_cell
from fairverify._ir.arrays import BigInts, Floats, Ints
from fairverify._ir.model import Model, Sum

_MOST_STEPS, _MASS_BITS = 2**23, 31


class Sums:
    def __init__(self, model: Model) -> None:
        scoring = model.scoring
        terms = [*filter(None, values_by_cell(model))]
        require(isinstance(scoring, Sum) and len(terms) == len(model.trees), "nothing is convolved")
        assert isinstance(scoring, Sum)
        exponent = 50 - math.frexp(sum(np.abs(values).max() for _, values in terms))[1]
        # By variable and cell, in units of 2**-exponent, and the most that these fall short in all.
        self._scores: dict[int, Any] = defaultdict(int)
        self._lost = 0
        self._favourable = model.favourable
        for variable, values in terms:
            scaled = np.ldexp(values[:, 0], exponent)
            self._scores[variable] += np.floor(scaled).astype(np.int64)
            self._lost += bool((scaled % 1).any())
        needed = Fraction(min(max(scoring.cutoff, -1e300), 1e300)) - Fraction(scoring.base)
        drift = _drift(scoring, [values for _, values in terms]) + Fraction(scoring.slack)
        self._limits = [(needed + side * drift) * Fraction(2) ** exponent for side in (1, -1)]

    def rate(self, counts: Sequence[BigInts], steps: int) -> Ends:
        """`counts` has each variable's weights by cell. The grid has at least `steps` steps."""
        require(0 <= steps <= _MOST_STEPS, "a grid is too fine")
        held = [(s[counts[v] != 0], counts[v][counts[v] != 0]) for v, s in self._scores.items()]
        step = 1 << max((sum(int(np.ptp(s)) for s, _ in held) // (steps or 1)).bit_length() - 1, 0)
        least = 0
        lost = self._lost
        grids = []
        for scores, weights in held:
            places, rests = divmod(scores - scores.min(), step)
            least, lost = least + int(scores.min()), lost + int(rests.max())
            order = places.argsort()
            running = (weights[order].cumsum() << _MASS_BITS) // weights.sum()
            grids.append(np.zeros(places.max() + 1, np.int64))
            np.add.at(grids[-1], places[order], np.diff(running.astype(np.int64), prepend=0))
        # Running totals of masses are only ever rounded down, each time by under one unit.
        error = 2 * sum(len(grid) > 1 for grid in grids)
        while len(grids) > 1:
            grids.sort(key=len, reverse=True)
            skipped, grid = _convolved(grids.pop(), grids.pop())
            least = least + skipped * step
            grids = [*grids, grid]
        surely, possibly = (
            int(grids[0][min(max(math.ceil((limit - start) / step), 0), len(grids[0])) :].sum())
            for limit, start in zip(self._limits, (least, least + lost), strict=True)
        )
        low, high = (Fraction(mass, 1 << _MASS_BITS) for mass in (max(surely - error, 0), possibly))
        return (low, high) if self._favourable else (1 - high, 1 - low)


def _convolved(one: Ints, other: Ints) -> tuple[int, Ints]:
    """Multiplies integers whose 64-bit digits are the masses. Counts the empty first places too."""
    product = math.prod(mpz.from_bytes(grid.tobytes(), "little") for grid in (one, other))
    digits = np.frombuffer(product.to_bytes(8 * (len(one) + len(other)), "little"), np.int64)
    masses = np.diff(digits.cumsum() >> _MASS_BITS, prepend=0)
    first, last = masses.nonzero()[0][[0, -1]].tolist()
    return first, masses[first : last + 1]


def _drift(scoring: Sum, terms: Sequence[Floats]) -> Fraction:
    """How far from the cut-off a real sum must end for the library's rounded one to stay there."""
    roundoff = Fraction(float(np.finfo(scoring.precision).eps)) / 2
    peaks = [Fraction(float(np.abs(values).max())) for values in terms]
    so_far = abs(Fraction(scoring.base))
    to_come = sum(peaks, Fraction())
    sizes = Fraction()
    quantum = 2.0 ** math.frexp((so_far + to_come) * roundoff)[1]
    if not (scoring.base % quantum or any((values % quantum).any() for values in terms)):
        return Fraction(0)
    for peak in peaks:
        so_far = so_far + peak
        to_come = to_come - peak
        # A sum that ends near the cut-off was never further from it than the terms still to come.
        sizes += min(so_far, Fraction(min(abs(scoring.cutoff), 1e300)) + to_come)
    # Twice the first-order error covers the errors of the errors.
    require(8 * len(peaks) * roundoff < 1, "the model has too many trees")
    return 2 * roundoff * sizes
