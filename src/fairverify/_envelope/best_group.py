"""Branch and bound over groups, with Algorithm 4 as the bound on a partly chosen group."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from gmpy2 import mpq

from fairverify._ir.arrays import Floats, Ints

# In place of an option: the factor's tests may each go whichever way is best.
FREE = -1


class Objective(Protocol):
    """The probability of one outcome, given an option or FREE for each factor."""

    # Sets of factors whose effects add up, so each can be searched alone. Weightiest factors first.
    parts: Sequence[Sequence[int]]
    # How many choices `estimates` should be given at once.
    batch: int
    # No estimate is below the exact value by more than this.
    slack: float

    def estimates(self, choices: Ints) -> Floats:
        """Quick upper values, one for each row."""

    def exact(self, choice: Sequence[int]) -> mpq: ...


@dataclass(frozen=True)
class Best:
    value: mpq
    choice: tuple[int, ...]
    # False if time ran out before every other group was excluded.
    proved: bool


def best_group(objective: Objective, sizes: Sequence[int], deadline: float) -> Best:
    """The greatest value. `sizes` counts each factor's options; `deadline` is monotonic time."""
    first = (0,) * len(sizes)
    best = Best(objective.exact(first), first, proved=True)
    for part in objective.parts:
        if factors := [factor for factor in part if sizes[factor] > 1]:
            best = _Search(objective, sizes, factors, best).run(deadline)
    return best


class _Search:
    """Depth first, a batch at a time, so memory stays small and numpy does the work."""

    def __init__(
        self, objective: Objective, sizes: Sequence[int], factors: Sequence[int], start: Best
    ) -> None:
        self.objective, self.sizes, self.factors, self.best = objective, sizes, factors, start

    def run(self, deadline: float) -> Best:
        root: Ints = np.array([self.best.choice], np.int32)
        root[:, self.factors] = FREE
        pending = [(0, root, self.objective.estimates(root))]
        has_dived = False
        while pending:
            depth, choices, estimates = pending.pop()
            is_whole = depth == len(self.factors)
            hopeful = estimates >= float(self.best.value) - 2 * self.objective.slack
            choices, estimates = choices[hopeful], estimates[hopeful]
            # Floats cannot tell a tie from a narrow win, so those are settled exactly.
            close = is_whole | (estimates <= float(self.best.value) + 2 * self.objective.slack)
            kept = ~close
            for row in np.flatnonzero(close):
                if estimates[row] < float(self.best.value) - 2 * self.objective.slack:
                    break
                if has_dived and time.monotonic() > deadline:
                    return self._unproved()
                kept[row] = self._can_win(choices[row].tolist(), is_whole=is_whole)
                has_dived |= is_whole
            has_dived |= not kept.any()
            if not is_whole and kept.any():
                if has_dived and time.monotonic() > deadline:
                    return self._unproved()
                pending += self._children(depth, choices[kept])
        return self.best

    def _can_win(self, choice: list[int], *, is_whole: bool) -> bool:
        value = self.objective.exact(choice)
        if value > self.best.value and is_whole:
            self.best = Best(value, tuple(choice), self.best.proved)
        return bool(value > self.best.value)

    def _children(self, depth: int, choices: Ints) -> list[tuple[int, Ints, Floats]]:
        """Batches with the next factor chosen, each falling in promise, the best batch last."""
        factor, batch = self.factors[depth], self.objective.batch
        children = np.repeat(choices, self.sizes[factor], axis=0)
        children[:, factor] = np.tile(np.arange(self.sizes[factor]), len(choices))
        starts = range(0, len(children), batch)
        estimates = np.concatenate([self.objective.estimates(children[s:][:batch]) for s in starts])
        order = np.argsort(-estimates, kind="stable")
        following = self.sizes[self.factors[depth + 1]] if depth + 1 < len(self.factors) else 1
        step = max(batch // following, 1)
        batches = [order[start : start + step] for start in range(0, len(order), step)]
        return [(depth + 1, children[rows], estimates[rows]) for rows in reversed(batches)]

    def _unproved(self) -> Best:
        return Best(self.best.value, self.best.choice, proved=False)
