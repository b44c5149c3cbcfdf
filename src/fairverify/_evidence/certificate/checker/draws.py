"""Confirms a sampled verdict with fresh draws. Their seed comes from the operating system."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from fractions import Fraction

import numpy as np

from fairverify._evidence.certificate.checker.claims import Refuted, Sampled, Span, require
from fairverify._evidence.certificate.checker.decisions import BLOCK, favoured
from fairverify._evidence.certificate.checker.rates import Tables
from fairverify._ir.arrays import BigInts, Bools, Ints
from fairverify._ir.model import Model
from fairverify._progress import progress

# From a slice, a count and a generator to the cells of so many of its members.
Draw = Callable[[int, int, np.random.Generator], list[Ints]]
Quick = Callable[[Model, Sequence[Ints]], Bools]
_FEW_DRAWS, _ONE_IN = 2**17, 16
# A certificate cannot make its own check lenient.
LAXEST_RISK = 1e-6
_FEWEST_DRAWS, _GROWTH = 256, 1.25
# Whatever the verdict needs, each claimed bound meets a fresh one at most twice as wide, or this.
_WIDE = 0.04
# With a third of the claimed widths, or this many times the draws, an honest verdict has shown.
_NARROWEST, _MOST_TIMES, _SPARE_DRAWS = 1 / 3, 16, 2**20
# Bounds are multiples of 1 / _STEPS. One step more covers the rounding of chances and logarithms.
_STEPS = 10**9


class Decider:
    """Decides draws by the checker's own code and, once they are many, mostly by quicker code.

    That is not trusted. If it erred on a share d of a slice, it would agree with the checker's on
    n draws with a chance under exp(-d n), and bounds are widened by the d that this leaves.
    """

    def __init__(self, model: Model, quick: Quick) -> None:
        self._model, self._quick, self._done = model, quick, 0
        self._compared, self._taken_over = Counter[int](), Counter[int]()

    def decide(self, cells: Sequence[Ints], owners: Sequence[tuple[int, int]]) -> Bools:
        """`owners` has each slice among the rows, and how many they are."""
        self._done += len(cells[0])
        if self._done <= _FEW_DRAWS:
            return favoured(self._model, cells)
        decisions, counts = self._quick(self._model, cells), self._taken_over
        if any(self._compared[at] < max(counts[at] // _ONE_IN, BLOCK // 2) for at, _ in owners):
            is_same = np.array_equal(decisions, favoured(self._model, cells))
            require(is_same, "two ways of running the model disagree")
            counts = self._compared
        counts.update(dict(owners))
        return decisions

    def doubt(self, index: int, surprise: float) -> Fraction:
        is_needed = self._taken_over[index] > 0
        return Fraction(math.ceil(surprise), self._compared[index]) if is_needed else Fraction(0)


def confirm(
    decider: Decider,
    draw: Draw,
    judge: Callable[[Sequence[Span]], str],
    proved: Sequence[Span],
    claimed: Sampled,
    verdict: str | None,
    claimed_draws: int,
    risk: float,
) -> int:
    """Draw for the `claimed` slices until `judge` gives the verdict. Returns the number of draws.

    Each slice is looked at after fixed numbers of draws, and look j has 1 / (j (j + 1)) of half
    its share of the risk. So the choice of what to draw next cannot add to the risk. The other
    half is the decider's.
    """
    rng, spans = np.random.default_rng(), list(proved)
    hits, draws, looks = (dict.fromkeys(claimed, 0) for _ in range(3))
    asked = {index: float(high - low) + 1 / _STEPS for index, (low, high) in claimed.items()}
    wanted, fewest = list(claimed), max(BLOCK // len(claimed), _FEWEST_DRAWS)
    with progress("Drawing afresh", None) as advance:
        while wanted:
            more = {index: max(int(draws[index] * (_GROWTH - 1)), fewest) for index in wanted}
            for owners in _blocks(more):
                drawn = [draw(index, count, rng) for index, count in owners]
                decisions = decider.decide([*map(np.concatenate, zip(*drawn, strict=True))], owners)
                for index, count in owners:
                    hits[index] += int(decisions[:count].sum())
                    draws[index], decisions = draws[index] + count, decisions[count:]
                advance(0, f"{sum(draws.values()):,} draws")
            for index in wanted:
                looks[index] += 1
                surprise = math.log(
                    2 * len(claimed) * looks[index] * (looks[index] + 1)
                ) - math.log(risk)
                low, high = chance_span(hits[index], draws[index], surprise)
                doubt = decider.doubt(index, surprise)
                fresh = low - doubt, high + doubt
                require(_common(fresh, claimed[index]), "fresh draws contradict a sampled rate")
                spans[index] = _common(fresh, spans[index]) or fresh

            widths = {
                index: float(s[1] - s[0]) for index, s in enumerate(spans) if s and index in claimed
            }
            wanted = [index for index in claimed if widths[index] > max(2 * asked[index], _WIDE)]
            if not wanted and verdict and (found := judge(spans)) != verdict:
                require(found == "undecided", f"fresh draws give {found!r}, not {verdict!r}")
                most, total = (
                    max(widths[index] / asked[index] for index in claimed),
                    sum(draws.values()),
                )
                if most < _NARROWEST or total > _MOST_TIMES * claimed_draws + _SPARE_DRAWS:
                    raise Refuted(f"{total:,} fresh draws do not confirm the verdict {verdict!r}")
                wanted = [
                    index for index in claimed if widths[index] / asked[index] * _GROWTH > most
                ]
    return sum(draws.values())


def chance_span(hits: int, draws: int, surprise: float) -> tuple[Fraction, Fraction]:
    """Holds the chance of a hit, except with probability exp(-surprise).

    By Chernoff's bound, a share of hits this far to one side of p has probability at most
    exp(-draws * KL(share, p)).
    """

    def least(count: int) -> Fraction:
        def is_plausible(step: int) -> bool:
            sides = ((count, step), (draws - count, _STEPS - step))
            distance = sum(n * math.log(n * _STEPS / (draws * p)) for n, p in sides if n)
            return distance <= surprise + math.log(2)

        ruled_out = bisect_left(range(1, count * _STEPS // draws), True, key=is_plausible)
        return Fraction(max(ruled_out - 1, 0), _STEPS)

    return least(hits), 1 - least(draws - hits)


def _common(first: Span, second: Span) -> Span:
    span = first and second and (max(first[0], second[0]), min(first[1], second[1]))
    return span if span and span[0] <= span[1] else None


def _blocks(counts: Mapping[int, int]) -> Iterator[list[tuple[int, int]]]:
    """Slices and their numbers of draws, in lots that are worth deciding together."""
    block, room = [], BLOCK
    for index, count in counts.items():
        while count:
            taken = min(count, room)
            block.append((index, taken))
            count, room = count - taken, room - taken
            if not room:
                yield block
                block, room = [], BLOCK
    if block:
        yield block


def draw_cells(tables: Tables, count: int, rng: np.random.Generator) -> list[Ints]:
    cells = [np.zeros(count, np.min_scalar_type(own.shape[1])) for own in tables.counts]
    for variable in tables.order:
        by_state, parent = tables.counts[variable], tables.parents[variable]
        if parent is None:
            cells[variable][:] = _cells(by_state[0], count, rng)
            continue
        states = tables.states[variable].take(cells[parent])
        for state, weights in enumerate(by_state):
            rows = np.flatnonzero(states == state)
            cells[variable][rows] = _cells(weights, len(rows), rng)
    return cells


def _cells(weights: BigInts, count: int, rng: np.random.Generator) -> Ints:
    """Each cell owns a stretch of the 62-bit numbers, in proportion to its weight."""
    ends = ((weights.cumsum() << 62) // weights.sum()).astype(np.int64)
    # The first bits settle most numbers' cells, which spares drawing the others and the search.
    rest = 62 - min(count.bit_length(), 16)
    firsts = rng.bit_generator.random_raw(count // 4 + 1).view(np.uint16)[:count] >> rest - 46
    numbered = np.arange(len(ends) + 1, dtype=np.min_scalar_type(len(ends)))
    table = numbered.repeat(np.diff(ends >> rest, prepend=0, append=2 ** (62 - rest) + 1))
    table[ends >> rest] = len(ends)
    cells: Ints = table.take(firsts)
    unsettled = np.flatnonzero(cells == len(ends))
    lasts = rng.integers(2**rest, size=len(unsettled))
    numbers = firsts[unsettled].astype(np.int64) << rest | lasts
    cells[unsettled] = ends.searchsorted(numbers, "right")
    return cells
