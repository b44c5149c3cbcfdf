"""The search as one plain partition for all distributions, which a checker can follow.

It cuts the heaviest open part first. It uses neither grids nor inequalities, so its bounds are
wider than those of `bound_rates` for the same time.
"""

import heapq
import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from gmpy2 import mpq

from fairverify._clock import Advance, Clock, deferred_interrupt, progress
from fairverify._engines.query import Probabilities, Query, Stop
from fairverify._engines.search.box import appraise
from fairverify._engines.search.descent import new_workspace
from fairverify._engines.search.driver import StopRule
from fairverify._engines.search.forest import NONE, as_networks, flatten, measure_of, whole_tables
from fairverify._ir.arrays import BigInts
from fairverify._ir.bound import Bound, ratio
from fairverify._ir.distributions import Network, Product
from fairverify._ir.model import FAVOURABLE, OPEN, UNFAVOURABLE, Part, Partition, Split
from fairverify._ir.variables import CellSet, all_cells, cell_flags, cell_set, members

# Sizes that the checker, in plain Python, gets through in well under a minute.
_MOST_PARTS, _MOST_NETWORK_PARTS = 200_000, 20_000
# In parts: how many to spend on trying to close, and between looks at the bounds.
_PATIENCE, _BATCH = 10_000, 64
_Cells = tuple[CellSet, ...]


def partition_space(query: Query, max_parts: int | None = None) -> Probabilities[Bound]:
    """The bounds are the mass of the favourable parts, and that plus the mass of the open ones."""
    most = _MOST_PARTS if isinstance(query.tables[0], Product) else _MOST_NETWORK_PARTS
    limit = query.budget.time_limit
    with progress("Partitioning", limit if limit < math.inf else None) as advance:
        advance(0, "preparing; the first run also compiles")
        cutter = _Cutter(query, max_parts or most)
        stop = cutter.run(StopRule(query, _PATIENCE), Clock(limit), advance)
    return Probabilities(cutter.bounds(), stop, Partition.of(cutter.nodes))


class _Cutter:
    def __init__(self, query: Query, most: int) -> None:
        model, networks = query.event.model, as_networks(query)
        self._splits, self._most = model.splits, most
        self._forest = forest = flatten(model, bits=48)
        self._starts: list[int] = forest.first_slot.tolist()
        space = new_workspace(forest)
        self._memory = space.region, space.scratch, space.open_tests, space.stack
        self._weights = _BoxWeights(networks)
        # Every cell of a box needs some weight, or the kernel would take it to be outside.
        guides = np.array([measure_of(network, exact=False).weights for network in networks])
        self._guides = 4 * guides + 1
        # The weight of the parts with each outcome.
        self._closed = dict.fromkeys((FAVOURABLE, UNFAVOURABLE), 0 * self._weights.whole)
        self.nodes: list[Part] = [OPEN]
        # Minus the mass, the node, its cells and weights, and the cut to make.
        self._open: list[tuple[float, int, _Cells, BigInts, Split]] = []

        # Cells without mass must hold up no part. A checker needs to see them set apart.
        node, box = 0, [all_cells(variable) for variable in model.variables]
        for variable in model.tested:
            cell_guides = guides[:, self._starts[variable] : self._starts[variable + 1]]
            held = cell_set(cell_guides.sum(axis=0) > 0)
            if held != box[variable] and self._parts < most:
                node = self._cut(node, Split(variable, held)) if query.record else node
                box[variable] = held
        self._appraise(node, tuple(box), self._weights.whole)

    @property
    def _parts(self) -> int:
        return (len(self.nodes) + 1) // 2

    def bounds(self) -> list[Bound]:
        sides = zip(*self._closed.values(), self._weights.whole, strict=True)
        return [Bound(ratio(yes, whole), ratio(whole - no, whole)) for yes, no, whole in sides]

    def run(self, goal: StopRule, clock: Clock, advance: Advance) -> Stop:
        whole = self._weights.whole
        with deferred_interrupt() as interrupted:
            while True:
                widest = max(map(mpq, whole - sum(self._closed.values()), whole))
                advance(clock.spent, f"widest rate: within {float(widest):.1e}")
                if stop := goal.reached(self._parts, widest, self.bounds, clock):
                    return stop
                if not self._open or self._parts >= self._most:
                    return "size-limit" if self._open else "stalled"
                for _ in range(min(_BATCH, self._most - self._parts)):
                    if interrupted.is_set() or not clock.left:
                        return "interrupted" if interrupted.is_set() else "time-limit"
                    if self._open:
                        self._cut_heaviest()

    def _cut(self, node: int, split: Split) -> int:
        """Returns the left side. The right one follows it."""
        left = len(self.nodes)
        self.nodes[node] = split, left, left + 1
        self.nodes += [OPEN, OPEN]
        return left

    def _cut_heaviest(self) -> None:
        _, node, box, weights, split = heapq.heappop(self._open)
        variable, cells = split.variable, box[split.variable]
        first = self._cut(node, split)
        left = self._weights.narrowed(box, weights, variable, cells & split.left)
        before, after = box[:variable], box[variable + 1 :]
        self._appraise(first, (*before, cells & split.left, *after), left)
        self._appraise(first + 1, (*before, cells & ~split.left, *after), weights - left)

    def _appraise(self, node: int, box: _Cells, weights: BigInts) -> None:
        """Closes a part, or queues it with its cut."""
        if not any(weights):
            return
        masses = (weights / self._weights.whole).tolist()
        slots = sum(cells << start for cells, start in zip(box, self._starts, strict=False))
        guide = self._guides[masses.index(max(masses))] * cell_flags(slots, self._starts[-1])
        variable, cut = appraise(self._forest, guide, *self._memory)
        if variable != NONE:
            alone = Split(variable, 1 << ~cut - self._starts[variable]) if cut < 0 else None
            heapq.heappush(
                self._open, (-sum(masses), node, box, weights, alone or self._splits[cut])
            )
        elif cut != NONE:
            self.nodes[node] = outcome = FAVOURABLE if cut else UNFAVOURABLE
            self._closed[outcome] = self._closed[outcome] + weights


class _BoxWeights:
    """A box's weight in a distribution, over that one's entry in `whole`, is its mass."""

    def __init__(self, networks: Sequence[Network]) -> None:
        self._networks = networks
        self._tables, totals = zip(*map(whole_tables, networks), strict=True)
        self.whole: BigInts = np.array(totals, object)
        self._independent = all(parent is None for each in networks for parent in each.parents)
        self._orders = [network.parents_first()[::-1] for network in networks]
        self._sums = lru_cache(2**12)(self._sum_cells)

    def narrowed(self, box: _Cells, weights: BigInts, variable: int, cells: CellSet) -> BigInts:
        """Weighs the part of `box` in which the variable takes only these cells."""
        if self._independent:
            before = np.maximum(self._sums(variable, box[variable]), 1)
            return np.asarray(weights // before * self._sums(variable, cells), object)
        inside = [*map(members, (*box[:variable], cells, *box[variable + 1 :]))]
        found = [weight and self._sum_out(index, inside) for index, weight in enumerate(weights)]
        return np.array(found, object)

    def _sum_cells(self, variable: int, cells: CellSet) -> BigInts:
        chosen = members(cells)
        return np.array([tables[variable][0, chosen].sum() for tables in self._tables], object)

    def _sum_out(self, index: int, inside: list[list[int]]) -> int:
        network, weight = self._networks[index], 1
        below = [np.ones(len(cells), object) for cells in inside]
        for variable in self._orders[index]:
            by_state = self._tables[index][variable][:, inside[variable]].dot(below[variable])
            parent = network.parents[variable]
            if parent is None:
                weight *= by_state[0]
            else:
                below[parent] *= by_state[[network.states[variable][at] for at in inside[parent]]]
        return weight
