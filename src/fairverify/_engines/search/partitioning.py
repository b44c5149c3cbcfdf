"""The search as one plain partition for all distributions, which a checker can follow.

It cuts the heaviest open part first. It uses neither grids nor inequalities, so its bounds are
wider than those of `bound_rates` for the same time.
"""

import heapq
import math
from collections.abc import Sequence

import numpy as np
from gmpy2 import mpq

from fairverify._clock import Clock, deferred_interrupt
from fairverify._engines.search.box import new_region
from fairverify._engines.search.choice import appraise, new_open_tests
from fairverify._engines.search.driver import StopRule, describe
from fairverify._engines.search.forest import NONE, flatten
from fairverify._engines.search.measure import BoxWeights, as_networks, measure_of
from fairverify._engines.search.residual import new_scratch
from fairverify._engines.search_options import CLOSES, Probabilities, Steer, Stop, bits_of_inputs
from fairverify._ir.arrays import BigInts
from fairverify._ir.bound import Bound, ratio
from fairverify._ir.cells import CellSet, cell_flags, cell_set
from fairverify._ir.distributions import Network, Product
from fairverify._ir.model import FAVOURABLE, LEAF, OPEN, UNFAVOURABLE, Model, Partition, Split, Tree
from fairverify._ir.variables import all_cells
from fairverify._options import Budget
from fairverify._progress import Advance, progress

# In parts: how many to spend on trying to close, and between looks at the bounds.
_PATIENCE, _BATCH = 10_000, 64
_Cells = tuple[CellSet, ...]


def partition_space(
    model: Model,
    distributions: Sequence[Product | Network],
    options: Budget,
    steer: Steer | None = None,
    *,
    max_parts: int,
) -> Probabilities[Bound]:
    """The bounds are the mass of the favourable parts, and that plus the mass of the open ones."""
    parts = _Parts()
    if not distributions:
        return Probabilities((), "closed", parts.partition())
    limit = options.time_limit
    with progress("Partitioning", limit if math.isfinite(limit) else None) as advance:
        advance(0, "preparing; the first run also compiles")
        cutter = _Cutter(model, as_networks(model, distributions), parts, max_parts)
        near = len(distributions) * (bits_of_inputs(model, distributions) <= CLOSES)
        goal = StopRule(options, steer, patience=_PATIENCE, near=near)
        stop = cutter.run(goal, Clock(limit), advance)
    return Probabilities(cutter.bounds(), stop, parts.partition())


class _Parts:
    """The partition's tree as it grows."""

    def __init__(self) -> None:
        self.outcomes = [OPEN]
        self._left, self._split = [LEAF], [LEAF]
        self._splits: dict[Split, int] = {}

    def __len__(self) -> int:
        return (len(self.outcomes) + 1) // 2

    def cut(self, part: int, split: Split) -> int:
        """Returns the left side. The right one follows it."""
        self._left[part] = len(self.outcomes)
        self._split[part] = self._splits.setdefault(split, len(self._splits))
        self.outcomes += [OPEN, OPEN]
        self._left += [LEAF, LEAF]
        self._split += [LEAF, LEAF]
        return self._left[part]

    def partition(self) -> Partition:
        left = np.array(self._left, np.int32)
        right = np.where(left == LEAF, LEAF, left + 1)
        tree = Tree(left, right, np.array(self._split, np.int32), np.array(self.outcomes)[:, None])
        return Partition(tuple(self._splits), tree)


class _Cutter:
    def __init__(self, model: Model, networks: list[Network], parts: _Parts, most: int) -> None:
        self._model, self._parts, self._most = model, parts, most
        self._forest = forest = flatten(model, bits=48)
        self._starts: list[int] = forest.first_slot.tolist()
        self._memory = new_region(forest), new_scratch(forest), new_open_tests(forest)
        self._nodes = np.empty_like(forest.nodes)
        self._weights = BoxWeights(networks)
        # Every cell of a box needs some weight, or the kernel would take it to be outside.
        guides = np.array([measure_of(network, exact=False).weights for network in networks])
        self._guides = 4 * guides + 1
        self._favourable = self._unfavourable = 0 * self._weights.whole
        # Minus the mass, the part, its cells and weights, and the cut to make.
        self._open: list[tuple[float, int, _Cells, BigInts, Split]] = []

        # Cells without mass are set apart first, so that they hold up no other part.
        part, box = 0, [all_cells(variable) for variable in model.variables]
        for variable in model.tested:
            cell_guides = guides[:, self._starts[variable] : self._starts[variable + 1]]
            held = cell_set(cell_guides.sum(axis=0) > 0)
            if held != box[variable] and len(parts) < most:
                part, box[variable] = parts.cut(part, Split(variable, held)), held
        self._add(part, tuple(box), self._weights.whole)

    def bounds(self) -> tuple[Bound, ...]:
        sides = zip(self._favourable, self._unfavourable, self._weights.whole, strict=True)
        return tuple(Bound(ratio(yes, whole), ratio(whole - no, whole)) for yes, no, whole in sides)

    def run(self, goal: StopRule, clock: Clock, advance: Advance) -> Stop:
        with deferred_interrupt() as interrupted:
            while True:
                widest = self._show_widest(clock, advance)
                if stop := goal.reached(len(self._parts), widest, self.bounds, clock):
                    return stop
                if not self._open:
                    return "stalled"
                if len(self._parts) >= self._most:
                    return "size-limit"
                for _ in range(min(_BATCH, self._most - len(self._parts))):
                    if interrupted.is_set():
                        return "interrupted"
                    if clock.left <= 0:
                        return "time-limit"
                    if self._open:
                        self._cut_heaviest()

    def _show_widest(self, clock: Clock, advance: Advance) -> mpq:
        whole = self._weights.whole
        widths = list(map(mpq, whole - self._favourable - self._unfavourable, whole))
        widest = widths.index(max(widths))
        lower = self._favourable[widest] / whole[widest]
        advance(clock.spent, describe(lower, lower + float(widths[widest])))
        return widths[widest]

    def _cut_heaviest(self) -> None:
        _, part, box, weights, split = heapq.heappop(self._open)
        variable, cells = split.variable, box[split.variable]
        first = self._parts.cut(part, split)
        left = self._weights.narrowed(box, weights, variable, cells & split.left)
        before, after = box[:variable], box[variable + 1 :]
        self._add(first, (*before, cells & split.left, *after), left)
        self._add(first + 1, (*before, cells & ~split.left, *after), weights - left)

    def _add(self, part: int, box: _Cells, weights: BigInts) -> None:
        if not any(weights):
            return
        masses = (weights / self._weights.whole).tolist()
        slots = sum(cells << start for cells, start in zip(box, self._starts, strict=False))
        guide = self._guides[masses.index(max(masses))] * cell_flags(slots, self._starts[-1])
        variable, cut = appraise(self._forest, guide, *self._memory, self._nodes)
        if variable != NONE:
            alone = Split(variable, 1 << ~cut - self._starts[variable]) if cut < 0 else None
            split = alone or self._model.splits[cut]
            heapq.heappush(self._open, (-sum(masses), part, box, weights, split))
        elif cut == 1:
            self._parts.outcomes[part] = FAVOURABLE
            self._favourable = self._favourable + weights
        elif cut == 0:
            self._parts.outcomes[part] = UNFAVOURABLE
            self._unfavourable = self._unfavourable + weights
