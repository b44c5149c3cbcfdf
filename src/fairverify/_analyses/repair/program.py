"""Maximises a linear gain over 0s and 1s, with a proof that nothing gains more.

For any prices p >= 0, a choice x that meets `A x <= b` gains at most `p b + (gains - p A) x`. A
part of the search is dropped only when some prices show that it cannot beat the best known. HiGHS
suggests prices, but nothing rests on it: each test allows for its own rounding, and choices are
judged in integers.
"""

import heapq
import itertools
import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from fairverify._clock import Clock
from fairverify._ir.arrays import BigInts, Bools, Floats, Ints

_FREE = -1
_PRICE_LISTS = 48
# At the least effort, a sweep keeps so many partial choices, and varies so many entries.
_WIDTH, _LENGTH = 64, 48
_BRANCHES_PER_EFFORT = 12
# The most numbers that a sweep holds, and the most entries times partial choices that it records.
_MOST_HELD, _MOST_RECORDED = 2**23, 2**26
_EXACT_IN_FLOAT = 2**53
# A first try at a program of up to so many coefficients is too quick to be worth timing.
_TINY = 5_000


@dataclass(frozen=True, eq=False)
class Program:
    """Maximise `gains @ x` where `matrix @ x <= bounds` and `x[below] <= x[above]`."""

    gains: BigInts
    matrix: BigInts
    bounds: BigInts
    below: Ints
    above: Ints

    def gain(self, chosen: Bools) -> int:
        return int(self.gains[chosen].sum())

    def allows(self, chosen: Bools) -> bool:
        is_ordered = (chosen[self.below] <= chosen[self.above]).all()
        return bool(is_ordered and (self.matrix[:, chosen].sum(axis=1) <= self.bounds).all())

    @cached_property
    def step(self) -> int:
        """Every gain is a multiple of this."""
        return math.gcd(*self.gains) or 1

    @cached_property
    def unit(self) -> int:
        """The gain that `float_gains` counts as 1. Weights can make gains of any size."""
        return max(self.step, int(np.abs(self.gains).sum()) >> 17)

    @cached_property
    def float_gains(self) -> Floats:
        return np.asarray(self.gains / self.unit, np.float64)

    @cached_property
    def in_floats(self) -> tuple[Any, Floats]:
        """All the inequalities as a sparse matrix and its bounds, on a like scale."""
        scales = np.maximum(np.abs(self.matrix).max(axis=1), 1)
        unit = sparse.identity(len(self.gains), format="csr")
        demands = sparse.csr_matrix((self.matrix / scales[:, None]).astype(np.float64))
        bounds = np.pad((self.bounds / scales).astype(np.float64), (0, len(self.below)))
        return sparse.vstack([demands, unit[self.below] - unit[self.above]], "csc"), bounds

    @cached_property
    def fingerprints(self) -> Floats | None:
        """By entry. Partial choices in which these add up alike have the same futures."""
        columns = np.vstack([self.matrix, self.gains]).T
        is_exact = np.abs(columns).sum(axis=0).max() < _EXACT_IN_FLOAT
        return columns.astype(np.float64) if is_exact and not len(self.below) else None


class BranchAndBound:
    """Branch and bound, best first. Each branch is swept for choices near its relaxed optimum."""

    def __init__(self, program: Program, starts: list[Bools]) -> None:
        self.program = program
        self.best: Bools | None = None
        # Until a choice is known, a gain that all choices beat.
        self.gain = program.gain(program.gains < 0) - program.step
        for start in starts:
            self._offer(start)
        # The open branches: minus the most that each can gain, a serial number, its fixed entries.
        self._open: list[tuple[float, int, Ints]] = []
        self._serial = itertools.count()
        self._push(program.float_gains.clip(0).sum() + 1, np.full(len(program.gains), _FREE))

    @property
    def ceiling(self) -> int:
        """The most that any choice gains."""
        program = self.program
        most = Fraction(-self._open[0][0]) * program.unit if self._open else self.gain
        return max(self.gain, most // program.step * program.step)

    def run(self, clock: Clock, most_effort: float = math.inf) -> None:
        """In rounds of growing effort, each with one wide sweep of the whole and some branching."""
        whole = self._open[0][2]
        effort = 1
        timed = Clock(math.inf) if self.program.matrix.size <= _TINY else clock
        prices, _ = self._relaxed(whole, timed)
        while effort <= most_effort:
            if timed.left and self._sweep(whole, prices, 4 * effort, timed)[0]:
                self._open.clear()
            for _ in range(_BRANCHES_PER_EFFORT * effort):
                if self.ceiling == self.gain:
                    return
                if not timed.left:
                    clock.note_time_out()
                    return
                self._branch(timed)
                timed = clock
            effort *= 4

    def _branch(self, clock: Clock) -> None:
        inherited, _, fixed = heapq.heappop(self._open)
        prices, shares = self._relaxed(fixed, clock)
        if len(self.program.below):
            # Sweeps seldom keep the order, but any level set of the relaxed optimum does.
            for level in np.unique(shares.round(6)):
                self._offer(shares.round(6) >= level)
        is_closed, most, fixed = self._sweep(fixed, prices, 1, clock)
        if is_closed:
            return
        free = np.flatnonzero(fixed == _FREE)
        matrix = self.program.in_floats[0]
        doubt = np.minimum(shares, 1 - shares) + 1e-9
        entry = free[(doubt * (abs(matrix).T @ (prices + 1e-9)))[free].argmax()]
        for value in (0, 1):
            fixed[entry] = value
            self._push(min(most, -inherited), fixed)

    def _push(self, most: float, fixed: Ints) -> None:
        heapq.heappush(self._open, (-most, -next(self._serial), fixed.astype(np.int8)))

    def _offer(self, chosen: Bools) -> None:
        if (gain := self.program.gain(chosen)) > self.gain and self.program.allows(chosen):
            self.best, self.gain = chosen, gain

    @property
    def _wanted(self) -> float:
        """No more than the least gain that would be an improvement."""
        return math.nextafter((self.gain + self.program.step) / self.program.unit, -math.inf)

    def _relaxed(self, fixed: Ints, clock: Clock) -> tuple[Floats, Floats]:
        """Prices and the optimum, if entries may be fractions and a demand broken at great cost."""
        (matrix, bounds), gains = self.program.in_floats, self.program.float_gains
        free = fixed == _FREE
        shares = (fixed == 1).astype(np.float64)
        fines = np.full(len(bounds), 1e4 * (1 + np.abs(gains).sum()))
        answer = linprog(
            np.concatenate([-gains[free], fines]),
            sparse.hstack([matrix[:, free], -sparse.identity(len(bounds))]),
            bounds - matrix @ shares,
            bounds=[(0, 1)] * int(free.sum()) + [(0, None)] * len(bounds),
            options={"presolve": False, "time_limit": clock.left},
        )
        if not answer.success:
            return np.zeros(len(bounds)), shares
        shares[free] = answer.x[: free.sum()]
        return np.maximum(-answer.ineqlin.marginals, 0), shares

    def _sweep(
        self, fixed: Ints, prices: Floats, effort: int, clock: Clock
    ) -> tuple[bool, float, Ints]:
        """Try the free entries one by one, keeping the partial choices that may yet be the best.

        Returns whether none had to be left out, the most that the branch can gain, and the entries
        that any improvement in it must have.
        """
        program = self.program
        free = fixed == _FREE
        matrix, bounds = program.in_floats
        lists, trusts = _price_lists(prices, len(program.bounds), program.float_gains)
        # By entry and price list. A list that does not trust the gains tests only a demand.
        gains = np.outer(program.float_gains, trusts)
        reduced = gains - matrix.T @ lists.T
        sizes = np.abs(gains).sum(axis=0) + lists @ (abs(matrix) @ np.ones(len(free)) + abs(bounds))
        most = lists @ bounds + reduced[fixed == 1].sum(axis=0) + reduced[free].clip(0).sum(axis=0)
        most += sizes * sum(matrix.shape, 8) * 2.0**-50
        ceiling = float(most[0])
        wanted = self._wanted * trusts
        if (most < wanted).any():
            return True, ceiling, fixed

        chosen = np.where(free, reduced[:, 0] > 0, fixed == 1)
        regret = np.abs(reduced[:, 0])
        fixed = np.where(free & (ceiling - regret < wanted[0]), chosen, fixed)
        entries = np.flatnonzero(fixed == _FREE)
        # Those that lose the least for their size are varied, and the largest of them first.
        bulk = np.abs(reduced[:, trusts > 0] - reduced[:, :1]).mean(axis=1) + 1e-12
        entries = entries[np.argsort((regret / bulk)[entries], kind="stable")]
        is_whole = len(entries) <= _LENGTH * effort
        entries = entries[: _LENGTH * effort]
        entries = entries[np.argsort(-(bulk + regret)[entries], kind="stable")]
        free[entries] = False
        most -= (reduced[free].clip(0) - reduced[free] * chosen[free, None]).sum(axis=0)

        width = min(_WIDTH * effort, _MOST_HELD // len(most), _MOST_RECORDED // (len(entries) + 1))
        prints = program.fingerprints
        states = most[None, :]
        sums = np.zeros((1, 0 if prints is None else prints.shape[1]))
        steps: list[tuple[int, int, Ints]] = []
        for entry in entries.tolist():
            if not clock.left:
                return False, ceiling, fixed
            change = reduced[entry]
            count = len(states)
            states = np.concatenate([states - change.clip(0), states + change.clip(None, 0)])
            kept = np.flatnonzero((states >= wanted).all(axis=1))
            if prints is not None:
                sums = np.concatenate([sums, sums + prints[entry]])
                kept = kept[_distinct(sums[kept])] if len(kept) > width // 2 else kept
            if len(kept) > width:
                hopes = states[kept, : _PRICE_LISTS + 1].min(axis=1)
                is_whole = False
                kept = kept[np.argpartition(-hopes, width)[:width]]
            if not len(kept):
                return is_whole, ceiling, fixed
            states = states[kept]
            sums = sums if prints is None else sums[kept]
            steps.append((entry, count, kept.astype(np.int32)))

        for last in np.argsort(-states[:, 1]).tolist():
            if (states[last] >= self._wanted * trusts).all():
                self._offer(_traced(chosen, steps, last))
        return is_whole, ceiling, fixed


def _traced(chosen: Bools, steps: list[tuple[int, int, Ints]], place: int) -> Bools:
    """The choice that a sweep holds at this place in the end."""
    chosen = chosen.copy()
    for entry, count, kept in reversed(steps):
        chosen[entry], place = divmod(int(kept[place]), count)
    return chosen


def _price_lists(prices: Floats, demands: int, gains: Floats) -> tuple[Floats, Floats]:
    """The best prices, none, some near the best, and each demand alone; and which trust gains."""
    chance = np.random.default_rng(0)
    count = _PRICE_LISTS - 1
    spread = np.geomspace(0.02, 2, count)[:, None]
    varied = prices * np.exp(spread * chance.normal(size=(count, len(prices))))
    typical = prices[:demands].max() or np.abs(gains).max()
    is_raised = chance.random((count, demands)) < 0.7 / demands
    varied[:, :demands] += is_raised * spread * typical * chance.random((count, demands))
    lists = np.vstack([prices, 0 * prices, varied, np.eye(demands, len(prices))])
    return lists, (np.arange(len(lists)) <= _PRICE_LISTS).astype(np.float64)


def _distinct(sums: Floats) -> Ints:
    """One place for each distinct row."""
    order = np.lexsort(sums.T)
    ranked = sums[order]
    distinct: Ints = order[np.concatenate([[True], (ranked[1:] != ranked[:-1]).any(axis=1)])]
    return distinct
