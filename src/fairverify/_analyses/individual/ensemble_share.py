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

_MOST_SEARCHES, _FLOOR_SEARCHES = 200, 8
_RETRY_FACTOR = 1.5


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

    def __init__(
        self, question: PairQuestion, strata: MemberStrata | None, kinds: VariantClasses
    ) -> None:
        self.question, self.kinds = question, kinds
        parts = None if strata is None else _parts(question, strata, with_own=True)
        self.is_loose = parts is None
        if parts is None:
            # Whoever's partners disagree is treated differently, and nobody is where all agree.
            has_floor = strata is not None and not self.question.is_one_way
            floor = _parts(question, strata, with_own=False) if strata and has_floor else None
            ceiling = _Part(tuple(range(len(kinds.boxes))), None, question.independent, Fraction(1))
            parts = [*(floor or [])[-_FLOOR_SEARCHES:], ceiling]
        self.parts = parts
        self._found = [(Fraction(0), Fraction(1))] * len(parts)
        # For each part that wants more time, the most seconds that it has had.
        self.unfinished = dict.fromkeys(range(len(parts)), 0.0)

    @property
    def bounds(self) -> tuple[Fraction, Fraction]:
        lowers, uppers = (
            [part.weight * found[end] for part, found in zip(self.parts, self._found, strict=True)]
            for end in (0, 1)
        )
        if self.is_loose:
            lowers, uppers = lowers[:-1], uppers[-1:]
        return sum(lowers, Fraction()), sum(uppers, Fraction())

    def run(self, options: Budget, clock: Clock) -> None:
        if not self.parts:
            return
        clock.check()
        # A search with no time only loads the kernels, or compiles them after an install.
        with clock.paused():
            self._bound(self.parts[0], options, Clock(0.0, clock))
        while self._round(options, clock):
            pass

    def _round(self, options: Budget, clock: Clock) -> bool:
        """Share the time left among the unfinished parts. Returns whether any was searched."""
        waiting, searched = list(self.unfinished), False
        # The lightest go first, so that time they leave over goes to those that matter most.
        for position, at in enumerate(waiting):
            clock.check()
            part = self.parts[at]
            rest = sum(self.parts[later].weight for later in waiting[position:])
            own = clock.part(float(part.weight / rest))
            # A search starts afresh, so another try needs clearly more time than the last.
            if (allowed := own.left) <= _RETRY_FACTOR * self.unfinished[at]:
                continue
            (lower, upper), (low, high) = self._found[at], self._bound(part, options, own)
            self._found[at], searched = (max(lower, low), min(upper, high)), True
            if own.ran_out:
                self.unfinished[at] = allowed
            else:
                del self.unfinished[at]
        return searched

    def _bound(self, part: _Part, options: Budget, clock: Clock) -> tuple[Fraction, Fraction]:
        boxes = [self.kinds.boxes[kind] for kind in part.kinds]
        if part.own is None:
            return _search(self.question.model, boxes, part.distribution, options, clock)
        return self._one_way(part, boxes, options, clock)

    def _one_way(
        self, part: _Part, boxes: list[dict[int, int]], options: Budget, clock: Clock
    ) -> tuple[Fraction, Fraction]:
        """P(some kind is accepted) - P(the own kind is). Each is a disagreement with a refusal."""
        model, switch = _with_veto(self.question.model), len(self.question.model.variables)
        distribution = Product((*part.distribution.counts, (1, 1, 0)))
        veto = {**boxes[0], switch: 1}
        boxes = [{**box, switch: 2} for box in boxes]
        own = boxes[part.kinds.index(part.own)]
        anyone = _search(model, [veto, *boxes], distribution, options, clock.part(0.5))
        itself = _search(model, [veto, own], distribution, options, clock)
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
    elif found.stop == "time-limit":
        clock.note_time_out()
    lower, upper = found.bounds[0].lower, found.bounds[0].upper
    return Fraction(int(lower.p), int(lower.q)), Fraction(int(upper.p), int(upper.q))


def _parts(question: PairQuestion, strata: MemberStrata, *, with_own: bool) -> list[_Part] | None:
    """Strata that differ in one column only can share a search."""
    by_variety = sorted(strata.cells, key=lambda index: len(np.unique(strata.cells[index])))
    merged: dict[tuple[tuple[int, ...], int | None, tuple[int, ...]], list[int]] = {}
    for at, own in enumerate(strata.kind.tolist()):
        kinds = tuple(sorted({*[own] * with_own, *np.flatnonzero(strata.partners[at]).tolist()}))
        if len(kinds) > 1 and strata.weights[at]:
            fixed = tuple(int(strata.cells[index][at]) for index in by_variety[:-1])
            merged.setdefault((kinds, own if question.is_one_way else None, fixed), []).append(at)
        if len(merged) > _MOST_SEARCHES:
            return None
    parts = []
    for (kinds, own, _), members in merged.items():
        counts = [np.array(cells, object) for cells in question.independent.counts]
        for index, cells in strata.cells.items():
            counts[index] = np.zeros_like(counts[index])
            np.add.at(counts[index], cells[members], strata.weights[members])
        weight = Fraction(strata.weights[members].sum(), strata.total)
        parts.append(_Part(kinds, own, Product(tuple(map(tuple, counts))), weight))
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
