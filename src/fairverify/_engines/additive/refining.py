"""Spends more effort on each rate, round by round, until its bounds are as narrow as is asked."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache

from fairverify._clock import Clock
from fairverify._engines.additive.convolution import Checkable, Convolution
from fairverify._engines.additive.spectrum import Spectrum
from fairverify._engines.query import ENOUGH, FOR_PROOFS, Probabilities, Query, Stop
from fairverify._ir.bound import ANY_RATE, Bound
from fairverify._ir.distributions import Product
from fairverify._models.prediction.rows import cores
from fairverify._progress import progress

# In about microseconds of one core, as counted and not as timed: a rate's first effort and its
# greatest, which bounds the memory, and what all rates get without being asked for it.
_FIRST, _MOST, _PATIENCE = 2_000, 8_000_000, 1_000_000
_NARROW, _MOST_GROWTH, _MOST_KEPT = 1e-4, 40, 32


def additive_bounds(query: Query) -> Probabilities[Bound]:
    """Bounds the probability of the favourable class under each product."""
    refiner = _Refiner(query)
    with progress("Convolving", None), ThreadPoolExecutor(query.budget.jobs or cores()) as pool:
        try:
            stop = refiner.run(pool)
        except KeyboardInterrupt:
            stop = "interrupted"
            refiner.clock.interrupt()
    return Probabilities(refiner.bounds, stop, grids=refiner.efforts if query.record else ())


class _Refiner:
    def __init__(self, query: Query) -> None:
        terms, budget = query.event.terms, query.budget
        assert terms
        products = [table for table in query.tables if isinstance(table, Product)]
        method = Checkable if query.record else Spectrum if terms.pairs else Convolution
        self._prepared = lru_cache(_MOST_KEPT)(lambda index: method(terms, products[index]))
        self.clock = Clock(budget.time_limit * (FOR_PROOFS if budget.risk else 1))
        self.bounds, self.efforts = [ANY_RATE] * len(products), [0] * len(products)
        # The widths of the bounds, and the rates that more effort can still narrow.
        self._query, self._widths = query, [1.0] * len(products)
        self._open = set(range(len(products)))

    def run(self, pool: ThreadPoolExecutor) -> Stop:
        tolerance, speed = self._query.budget.tolerance, 0.0
        while not all(bound.is_exact for bound in self.bounds):
            if tolerance and max(self._widths) <= tolerance:
                return "tolerance"
            decisive = self._query.decisive(self.bounds)
            wishes = {index: self._wish(index, index in decisive) for index in sorted(self._open)}
            if not (wanted := self._worthwhile(wishes, 1)):
                is_done = tolerance is None and not decisive and max(self._widths) <= ENOUGH
                return "decided" if is_done else "stalled"
            # A round that the time limit cuts short is wasted, so it keeps to the last one's speed.
            affordable = 0.8 * speed * self.clock.left / sum(wanted.values()) if speed else 1
            planned = self._worthwhile(wishes, min(affordable, 1))
            started = self.clock.spent
            if not planned or not self.clock.left:
                return "time-limit"
            list(pool.map(self._refine, planned, planned.values()))
            speed = sum(planned.values()) / (self.clock.spent - started + 1e-9)
        return "closed"

    def _refine(self, index: int, effort: int) -> None:
        with suppress(TimeoutError):
            self.clock.check()
            bound = self.bounds[index] & self._prepared(index).bound(effort, self.clock)
            width = float(bound.upper - bound.lower)
            # A width that stays is mass on the cut-off itself, which no grid resolves.
            is_stuck = 1 > width > 0.98 * self._widths[index] and effort > 3 * self.efforts[index]
            self.bounds[index], self._widths[index], self.efforts[index] = bound, width, effort
            if is_stuck or bound.is_exact:
                self._open.remove(index)

    def _wish(self, index: int, is_decisive: bool) -> float:
        effort, budget = self.efforts[index], self._query.budget
        if not effort:
            return _FIRST

        def for_width(width: float) -> float:
            is_wider = self._widths[index] > width
            return effort * max(1.2 * self._widths[index] / (width or 1e-99), 1.5) * is_wider

        asked = budget.tolerance if budget.tolerance is not None else 1 if budget.risk else ENOUGH
        unasked = min(for_width(_NARROW), _PATIENCE / len(self.bounds)) * (not budget.tolerance)
        wish = max(for_width(float(asked)), unasked, 4 * effort * is_decisive)
        return min(wish, effort * _MOST_GROWTH, _MOST)

    def _worthwhile(self, wishes: dict[int, float], scale: float) -> dict[int, int]:
        efforts = {index: int(wish * scale) for index, wish in wishes.items()}
        return {index: e for index, e in efforts.items() if e > 1.25 * self.efforts[index]}
