"""Branch and bound over groups, with Algorithm 4 as the bound on a partly chosen group.

In a large tree that tests the attributes everywhere, that bound excludes little. The search then
starts again with sharp bounds, from a table that adds each leaf to its whole block of groups.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import reduce

import numpy as np

from fairverify._analyses.envelope.objectives import FREE, Objective, TreeObjective
from fairverify._clock import Clock
from fairverify._ir.arrays import Floats, Ints

_BATCHES_BEFORE_TABLE = 40
_LARGEST_TABLE = 2**23


class BestGroup:
    """Finds the option of each factor that gives an objective its greatest value."""

    def __init__(self, objective: Objective, sizes: Sequence[int], clock: Clock) -> None:
        """`sizes` counts each factor's options."""
        self._objective, self._clock = objective, clock
        self.choice = [0] * len(sizes)
        self.value = objective.exact(self.choice)
        # False if time ran out before every other group was excluded.
        self.proved = True
        for part in objective.parts:
            try:
                self._search({factor: sizes[factor] for factor in part if sizes[factor] > 1})
            except TimeoutError:
                self.proved = False

    def _search(self, sizes: Mapping[int, int]) -> None:
        """Chooses these factors in order, depth first, a batch at a time so that numpy can work."""
        objective, factors, batches = self._objective, list(sizes), 0
        estimate: Callable[[Ints], Floats] = objective.estimates
        root: Ints = np.array([self.choice], np.int32)
        root[:, factors] = FREE
        pending = [(0, root, estimate(root))] if factors else []
        may_tabulate = math.prod(sizes.values()) <= _LARGEST_TABLE
        # The first descent always ends, so that even no time at all gives a good group.
        self._has_dived = False
        while pending:
            is_slow = self._has_dived and batches > _BATCHES_BEFORE_TABLE
            if is_slow and may_tabulate and isinstance(objective, TreeObjective):
                table = objective.table(self.choice, sizes, self._clock)
                estimate, may_tabulate = _peaks(table, factors), False
                pending = [(0, root, estimate(root))]
            depth, choices, estimates = pending.pop()
            if not len(hopeful := self._hopeful(choices, estimates, depth == len(factors))):
                self._has_dived = True
                continue
            self._check_time()
            size, *later = [*sizes.values(), 1][depth:]
            children = np.repeat(hopeful, size, axis=0)
            children[:, factors[depth]] = np.tile(np.arange(size), len(hopeful))
            chunks = np.split(children, range(objective.batch, len(children), objective.batch))
            estimates, batches = np.concatenate([*map(estimate, chunks)]), batches + len(chunks)
            # Each batch falls in promise, and the best one is taken first.
            order, step = np.argsort(-estimates, kind="stable"), objective.batch // later[0] or 1
            for rows in reversed(np.split(order, range(step, len(order), step))):
                pending.append((depth + 1, children[rows], estimates[rows]))

    def _hopeful(self, choices: Ints, estimates: Floats, is_whole: bool) -> Ints:
        """Keeps the choices that could beat the best group. A whole one that does replaces it."""
        slack = 2 * self._objective.slack
        kept = (estimates > float(self.value) + slack) & (not is_whole)
        # Floats cannot tell a tie from a narrow win, so those are settled exactly.
        for row in np.flatnonzero(~kept):
            if estimates[row] < float(self.value) - slack:
                break
            self._check_time()
            value = self._objective.exact(choice := choices[row].tolist())
            if is_whole and value > self.value:
                self.value, self.choice = value, choice
            kept[row] = value > self.value
            self._has_dived |= is_whole
        return choices[kept]

    def _check_time(self) -> None:
        if self._has_dived:
            self._clock.check()


def _peaks(table: Floats, factors: Sequence[int]) -> Callable[[Ints], Floats]:
    """Estimates a choice of the first factors by the best that the others can make of it."""
    peaks = [table]
    for _ in factors:
        peaks.insert(0, reduce(np.maximum, np.moveaxis(peaks[0], -1, 0)))

    def estimates(choices: Ints) -> Floats:
        chosen = [choices[:, factor] for factor in factors if choices[0, factor] != FREE]
        return np.atleast_1d(peaks[len(chosen)][tuple(chosen)])

    return estimates
