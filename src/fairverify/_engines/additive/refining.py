"""Spends more effort on each rate, round by round, until its bounds are as narrow as is asked."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache

from fairverify._clock import Clock
from fairverify._engines.additive.convolution import Checkable, Convolution
from fairverify._engines.additive.spectrum import Spectrum
from fairverify._engines.additive.terms import Terms
from fairverify._engines.search_options import ENOUGH, MOST_TIME, Probabilities, Steer, Stop
from fairverify._ir.bound import ANY_RATE, Bound
from fairverify._ir.distributions import Product
from fairverify._models.prediction.rows import cores
from fairverify._options import Budget
from fairverify._progress import progress

# In about microseconds of one core, as counted and not as timed: a rate's first effort and its
# greatest, which bounds the memory, and what all rates get without being asked for it.
_FIRST, _MOST, _PATIENCE = 2_000, 8_000_000, 1_000_000
_NARROW, _MOST_GROWTH, _MOST_KEPT = 1e-4, 40, 32


def additive_bounds(
    terms: Terms, products: Sequence[Product], budget: Budget, steer: Steer | None, *, record: bool
) -> Probabilities[Bound]:
    """Bounds the probability of the favourable class under each distribution."""
    clock = Clock(budget.time_limit * (MOST_TIME if budget.risk else 1))
    method = Checkable if record else Spectrum if terms.pairs else Convolution
    prepared = lru_cache(_MOST_KEPT)(lambda index: method(terms, products[index]).bound)
    refiner, stop = _Refiner(prepared, len(products), budget, steer, clock), None
    with progress("Convolving", None), ThreadPoolExecutor(budget.jobs or cores()) as pool:
        try:
            while not (stop := refiner.plan()):
                list(pool.map(refiner.refine, [*refiner.planned]))
        except KeyboardInterrupt:
            clock.interrupt()
    return Probabilities(
        tuple(refiner.bounds), stop or "interrupted", grids=refiner.efforts * record
    )


class _Refiner:
    def __init__(
        self,
        prepared: Callable[[int], Callable[[int, Clock], Bound]],
        count: int,
        budget: Budget,
        steer: Steer | None,
        clock: Clock,
    ) -> None:
        self.bounds, self.efforts = [ANY_RATE] * count, [0] * count
        # The effort for each rate of the next round.
        self.planned: dict[int, int] = {}
        self._prepared, self._budget, self._steer, self._clock = prepared, budget, steer, clock
        self._widths, self._is_spent, self._round_started = [1.0] * count, [False] * count, 0.0

    def refine(self, index: int) -> None:
        with suppress(TimeoutError):
            self._clock.check()
            effort = self.planned[index]
            bound = self.bounds[index] & self._prepared(index)(effort, self._clock)
            width = float(bound.upper - bound.lower)
            # A width that stays is mass on the cut-off itself, which no grid resolves.
            is_stuck = 1 > width > 0.98 * self._widths[index] and effort > 3 * self.efforts[index]
            self.bounds[index], self._widths[index] = bound, width
            self.efforts[index] = effort
            self._is_spent[index] = is_stuck or bound.is_exact

    def plan(self) -> Stop | None:
        """Plans the next round, or says why there is none."""
        tolerance, widest = self._budget.tolerance, max(self._widths)
        if all(bound.is_exact for bound in self.bounds):
            return "closed"
        if tolerance and widest <= tolerance:
            return "tolerance"
        decisive = set(self._steer(self.bounds) if self._steer else ())
        wishes = {
            index: min(self._wish(index, is_decisive=index in decisive), _MOST)
            for index, is_spent in enumerate(self._is_spent)
            if not is_spent
        }
        if not (wanted := self._worthwhile(wishes, 1)):
            is_done = tolerance is None and not decisive and widest <= ENOUGH
            return "decided" if is_done else "stalled"
        # A round that the time limit cuts short is wasted, so it is scaled to the last one's speed.
        speed = sum(self.planned.values()) / (self._clock.spent - self._round_started + 1e-9)
        affordable = 0.8 * speed * self._clock.left / sum(wanted.values()) if speed else 1
        self.planned = self._worthwhile(wanted, min(affordable, 1))
        self._round_started = self._clock.spent
        return None if self.planned and self._clock.left else "time-limit"

    def _wish(self, index: int, *, is_decisive: bool) -> float:
        effort, budget = self.efforts[index], self._budget
        if not effort:
            return _FIRST

        def for_width(width: float) -> float:
            is_wider = self._widths[index] > width
            return effort * max(1.2 * self._widths[index] / (width or 1e-99), 1.5) * is_wider

        asked = budget.tolerance if budget.tolerance is not None else 1 if budget.risk else ENOUGH
        unasked = min(for_width(_NARROW), _PATIENCE / len(self.bounds)) * (not budget.tolerance)
        wish = max(for_width(float(asked)), unasked, 4 * effort * is_decisive)
        return min(wish, effort * _MOST_GROWTH)

    def _worthwhile(self, wishes: Mapping[int, float], scale: float) -> dict[int, int]:
        efforts = {index: int(wish * scale) for index, wish in wishes.items()}
        return {index: e for index, e in efforts.items() if e > 1.25 * self.efforts[index]}
