"""Bounds on an ensemble's share, as a weighted sum of searches for disagreement among variants."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from fairverify._analyses.individual.question import PairQuestion
from fairverify._analyses.individual.strata import MemberStrata
from fairverify._clock import Clock
from fairverify._engines.probabilities import Disagrees, proved_bounds
from fairverify._ir.distributions import Product
from fairverify._ir.model import LEAF, Model, SoftVote, Split, Tree
from fairverify._ir.variables import Numeric
from fairverify._ir.variants import VariantClasses
from fairverify._options import Budget

_MOST_SEARCHES = 200


@dataclass(frozen=True)
class _Part:
    """Members who are compared across the same kinds, and whose columns are independent."""

    kinds: tuple[int, ...]
    # The members' own kind, where the question is one-way.
    own: int | None
    distribution: Product
    weight: Fraction


class EnsembleShare:
    """`bounds` holds the share at every moment."""

    def __init__(self, question: PairQuestion, strata: MemberStrata, kinds: VariantClasses) -> None:
        self.model, self.boxes = question.model, kinds.boxes
        parts = _parts(question, strata)
        self._parts = parts or []
        self.bounds = Fraction(0), Fraction(1 if parts is None else sum(p.weight for p in parts))

    def run(self, budget: Budget, clock: Clock) -> None:
        # The lightest go first, so that time they leave over goes to those that matter most.
        rest = self.bounds[1]
        for position, part in enumerate(self._parts):
            clock.check()
            if not position:
                # A search with no time only loads the kernels, or compiles them after an install.
                with clock.paused():
                    self._bound(part, budget, Clock(0.0, clock))
            low, high = self._bound(part, budget, clock.part(float(part.weight / rest)))
            (lower, upper), rest = self.bounds, rest - part.weight
            self.bounds = lower + part.weight * low, upper - part.weight * (1 - high)

    def _bound(self, part: _Part, budget: Budget, clock: Clock) -> tuple[Fraction, Fraction]:
        boxes = [self.boxes[kind] for kind in part.kinds]
        if part.own is None:
            return _search(self.model, boxes, part.distribution, budget, clock)
        # P(some kind is accepted) - P(the own kind is). Each is a disagreement with a refusal.
        model, switch = _with_veto(self.model), len(self.model.variables)
        distribution = Product((*part.distribution.counts, (1, 1, 0)))
        veto = {**boxes[0], switch: 1}
        boxes = [{**box, switch: 2} for box in boxes]
        unmoved = boxes[part.kinds.index(part.own)]
        anyone = _search(model, [veto, *boxes], distribution, budget, clock.part(0.5))
        itself = _search(model, [veto, unmoved], distribution, budget, clock)
        return max(anyone[0] - itself[1], Fraction(0)), anyone[1] - itself[0]


def _search(
    model: Model,
    boxes: Sequence[dict[int, int]],
    distribution: Product,
    options: Budget,
    clock: Clock,
) -> tuple[Fraction, Fraction]:
    budget = replace(options, time_limit=clock.left)
    found = proved_bounds(Disagrees(model, boxes), [distribution], budget)
    if found.stop == "interrupted":
        clock.interrupt()
    lower, upper = found.bounds[0].lower, found.bounds[0].upper
    return Fraction(int(lower.p), int(lower.q)), Fraction(int(upper.p), int(upper.q))


def _parts(question: PairQuestion, strata: MemberStrata) -> list[_Part] | None:
    """Strata that differ in one column only can share a search. None if too many remain."""
    by_variety = sorted(strata.cells, key=lambda index: len(np.unique(strata.cells[index])))
    merged: dict[tuple[tuple[int, ...], int | None, tuple[int, ...]], list[int]] = {}
    for stratum, kind in enumerate(strata.kind.tolist()):
        kinds = tuple(sorted({kind, *np.flatnonzero(strata.partners[stratum]).tolist()}))
        if len(kinds) > 1 and strata.weights[stratum]:
            fixed = tuple(int(strata.cells[index][stratum]) for index in by_variety[:-1])
            merged.setdefault((kinds, kind if question.is_one_way else None, fixed), []).append(
                stratum
            )
    if len(merged) > _MOST_SEARCHES:
        return None
    parts = []
    for (kinds, kind, _), members in merged.items():
        counts = [np.array(cells, object) for cells in question.independent.counts]
        for index, cells in strata.cells.items():
            counts[index] = np.zeros_like(counts[index])
            np.add.at(counts[index], cells[members], strata.weights[members])
        weight = Fraction(strata.weights[members].sum(), strata.total)
        parts.append(_Part(kinds, kind, Product(tuple(map(tuple, counts))), weight))
    return sorted(parts, key=lambda part: part.weight)


def _with_veto(model: Model) -> Model:
    """The same model, but that it refuses everyone in the first cell of one more variable."""
    reach = sum(np.abs(tree.value[tree.split == LEAF]).max() for tree in model.trees)
    if isinstance(model.scoring, SoftVote):
        veto = np.roll([4 * reach + 1, 0.0], 1 - model.favourable).astype(model.scoring.precision)
    else:
        size = 2 * (reach + abs(model.scoring.base) + abs(model.scoring.cutoff)) or 1.0
        veto = np.array([-size if model.favourable else size]).astype(model.scoring.precision)
    first = model.trees[0]
    left, right = (np.where(side == LEAF, LEAF, side + 2) for side in (first.left, first.right))
    guarded = Tree(
        np.concatenate([[1, LEAF], left]).astype(first.left.dtype),
        np.concatenate([[2, LEAF], right]).astype(first.right.dtype),
        np.concatenate([[len(model.splits), LEAF], first.split]).astype(first.split.dtype),
        np.vstack([np.zeros_like(veto), veto, first.value]),
    )
    return replace(
        model,
        variables=(*model.variables, Numeric("veto", (0.0,))),
        splits=(*model.splits, Split(len(model.variables), 1)),
        trees=(guarded, *model.trees[1:]),
    )
