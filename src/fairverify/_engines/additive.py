"""Proved rates for models whose terms each read one or two independent variables.

Each rate gets more effort, round by round, until its bounds are as narrow as is asked.
docs/reference/engines.md says why the bounds hold, and accounts for every rounding.
"""

import heapq
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache, reduce
from itertools import count
from typing import Any, NamedTuple

import gmpy2
import numpy as np
from gmpy2 import mpq
from numpy.typing import NDArray

from fairverify._clock import Clock, progress
from fairverify._engines.query import ENOUGH, FOR_PROOFS, Probabilities, Query, Stop
from fairverify._ir.arrays import BigInts, Floats, Ints
from fairverify._ir.bound import ANY_RATE, Bound, ratio
from fairverify._ir.distributions import Product
from fairverify._ir.margin import Terms
from fairverify._models.prediction.rows import cores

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
        quickest = Spectrum if terms.pairs else Convolution
        method = Checkable if query.record else quickest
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

        wish = 4.0 * effort if is_decisive else 0.0
        if budget.tolerance is not None:
            wish = max(wish, for_width(float(budget.tolerance)))
        elif not budget.risk:
            wish = max(wish, for_width(float(ENOUGH)))
        if not budget.tolerance:
            # Even unasked, a rate is narrowed while that costs little.
            wish = max(wish, min(for_width(_NARROW), _PATIENCE / len(self.bounds)))
        return min(wish, effort * _MOST_GROWTH, _MOST)

    def _worthwhile(self, wishes: dict[int, float], scale: float) -> dict[int, int]:
        efforts = {index: int(wish * scale) for index, wish in wishes.items()}
        return {index: e for index, e in efforts.items() if e > 1.25 * self.efforts[index]}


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
    """Bounds one rate in whole numbers only. The width falls in proportion to the effort.

    Terms are added exactly while their sums are few. If more than two parts are then left, all but
    one are rounded down to a grid and convolved.
    """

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


Waves = NDArray[np.complex128]
_Factor = tuple[tuple[int, ...], Waves]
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
    """Bounds one rate where terms read pairs, from the total's characteristic function.

    Convolving once for each combination of the paired variables would take minutes. At one
    frequency a convolution is a product of numbers, so they can be summed out one at a time.
    """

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
