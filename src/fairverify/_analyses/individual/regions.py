"""Rules that describe where the decision hangs on the sensitive attributes."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from sympy import Rational

from fairverify._analyses.individual.question import Pair, PairQuestion
from fairverify._clock import Clock
from fairverify._engines.pairs.problem import SIDES
from fairverify._ir.arrays import Bools
from fairverify._ir.bound import ratio
from fairverify._ir.cells import Box, CellSet, cell_set, members
from fairverify._ir.describe import describe
from fairverify._ir.margin import integer_margin
from fairverify._ir.model import LEAF
from fairverify._ir.variables import Categorical

_MOST_REGIONS, _MOST_RULES, _MOST_CONDITIONS, _LEAST_FLIPPED = 5, 3, 4, 10
# Nodes visited before no further region is grown. Unlike seconds, this is the same on every run.
_MOST_STEPS = 1_500_000
# The box of the other columns, and the sensitive cells of a refused and an accepted input in it.
_Boxes = tuple[dict[int, int], dict[int, int], dict[int, int]]


@dataclass(frozen=True)
class FlipRegion:
    """An input that meets `when` is refused if it meets `refused`, accepted if `accepted`."""

    when: tuple[str, ...]
    refused: tuple[str, ...]
    accepted: tuple[str, ...]
    # The rows that meet `when`, and its probability in the `independent` population.
    rows: int
    share: Rational


class Regions:
    """Widens boxes for as long as each tree's worst leaf still gives both decisions."""

    def __init__(self, question: PairQuestion, clock: Clock) -> None:
        model, self._question, self._clock = question.model, question, clock
        self._margin, self._steps = integer_margin(model), 0
        self._tests = [(split.variable, split.left) for split in model.splits]
        self._trees = [
            [array.tolist() for array in (tree.split, tree.left, tree.right, score)]
            for tree, score in zip(model.trees, self._margin.scores, strict=True)
        ]

    def around(self, witnesses: Iterable[Pair]) -> list[FlipRegion]:
        """Grow a region from each witness that lies in none yet, and give the largest."""
        question, found = self._question, list[_Boxes]()
        with suppress(TimeoutError):
            for pair in witnesses:
                if self._steps > _MOST_STEPS:
                    break
                cells = question.cells_of(pair.T)
                low, high = ([1 << int(column[side]) for column in cells] for side in SIDES)
                when = {index: low[index] | high[index] for index in question.others}
                refused = {index: low[index] for index in question.sensitive}
                accepted = {index: high[index] for index in question.sensitive}
                self._boxes = when, refused, accepted
                if not any(_covers(other[0], when) for other in found) and self._is_sure(when):
                    self._widen_all()
                    found = [other for other in found if not _covers(when, other[0])]
                    found.append(self._boxes)
        regions = dict.fromkeys(map(self._described, found))
        return sorted(regions, key=lambda region: (-region.share, -region.rows))[:_MOST_REGIONS]

    def _is_sure(self, changed: Box) -> bool:
        """Whether both decisions are certain, given that only this box has changed."""
        self._clock.check()
        when, refused, accepted = self._boxes
        if changed is not accepted and self._total(when | refused, 1) > self._margin.reject:
            return False
        return changed is refused or -self._total(when | accepted, -1) >= self._margin.accept

    def _total(self, box: Box, sign: int) -> int:
        """Add up each tree's greatest signed score within reach."""
        total, tests = 0, self._tests
        for splits, lefts, rights, scores in self._trees:
            pending, best = [0], -(2**62)
            for node in pending:
                if splits[node] == LEAF:
                    best = max(best, sign * scores[node])
                    continue
                variable, left = tests[splits[node]]
                cells = box[variable]
                if sent := cells & left:
                    pending.append(lefts[node])
                if sent != cells:
                    pending.append(rights[node])
            total, self._steps = total + best, self._steps + len(pending)
        return total

    def _widen_all(self) -> None:
        question, (when, *sides) = self._question, self._boxes
        narrowest = sorted(when, key=lambda index: question.weight_within(index, when[index]))
        for index in [i for i in narrowest if not self._admit(when, i, _ordinary(question, i))]:
            self._widen(when, index, question.columns[index].valid)
        for box, allowed in zip(sides, question.allowed, strict=True):
            for attribute, chosen in zip(question.attributes, allowed, strict=True):
                for index, cells in attribute.box(chosen).items():
                    self._widen(box, index, cells)

    def _admit(self, box: dict[int, int], index: int, cells: CellSet) -> bool:
        before = box[index]
        box[index] |= cells
        if box[index] != before and not self._is_sure(box):
            box[index] = before
            return False
        return True

    def _widen(self, box: dict[int, int], index: int, valid: CellSet) -> None:
        column, cells = self._question.columns[index], box[index]
        present = (1 << column.variable.missing) - 1

        def spoils(cell: int) -> bool:
            low, high = sorted((cell, cells.bit_length() - 1))
            return not self._admit(box, index, valid & present & (2 << high) - (1 << low))

        others = members(valid & present & ~cells)
        if isinstance(column.variable, Categorical):
            for cell in others:
                self._admit(box, index, 1 << cell)
        elif cells & present:
            # Bisection takes in as many cells as is safe, downwards and then upwards.
            below = bisect_left(others, cells.bit_length())
            bisect_left(others[:below][::-1], True, key=spoils)
            bisect_left(others[below:], True, key=spoils)
        if column.has_gaps:
            self._admit(box, index, valid & ~present)

    def _described(self, boxes: _Boxes) -> FlipRegion:
        question, conditions = self._question, boxes[0].items()
        inside = np.ones(len(question.table[0]), np.bool_)
        for index, cells in conditions:
            inside &= question.columns[index].within(cells)
        weights = [question.weight_within(index, cells) for index, cells in conditions]
        share = ratio(math.prod(weights), question.total ** len(weights))
        when, refused, accepted = (tuple(_in_words(question, box)) for box in boxes)
        return FlipRegion(when, refused, accepted, int(inside.sum()), share)


def _in_words(question: PairQuestion, box: Box) -> Iterator[str]:
    """Give a condition for each column in which the box lacks a cell that rules speak of."""
    for index, cells in sorted(box.items()):
        column = question.columns[index]
        missing = column.variable.missing
        if _ordinary(question, index) & ~cells:
            takes_missing = cells >> missing == 1 or column.has_gaps
            # Cells without a valid value join their neighbours, so that a range reads as one.
            for cell in members(((1 << missing) - 2) & ~column.valid):
                cells |= (cells >> cell - 1 & 1) << cell
            yield describe(replace(column.variable, takes_missing=takes_missing), cells)


def _ordinary(question: PairQuestion, index: int) -> int:
    """Give the cells that rules speak of: the missing one only if the table has it."""
    column = question.columns[index]
    cells = column.valid & ~((not column.has_gaps) << column.variable.missing)
    for attribute in question.attributes:
        if index in attribute.columns:
            cells &= attribute.box()[index]
    return cells


def _covers(outer: Box, inner: Box) -> bool:
    return all(not cells & ~outer[index] for index, cells in inner.items())


@dataclass(frozen=True)
class Hotspot:
    """A short rule for where the flipped rows are dense. Its counts prove nothing more.

    An ensemble's certain regions are slivers with a condition on every column. These are readable.
    """

    when: list[str]
    rows: int
    flipped: int


def hotspots(question: PairQuestion, flipped: Bools) -> list[Hotspot]:
    """Grow each rule on the rows that the earlier ones leave. A single tree needs none."""
    left = np.full(len(flipped), len(question.model.trees) != 1)
    found: list[Hotspot] = []
    while len(found) < _MOST_RULES and (flipped & left).sum() >= _LEAST_FLIPPED:
        box: dict[int, int] = {}
        inside = np.ones(len(flipped), np.bool_)
        for _ in range(_MOST_CONDITIONS):
            if (step := _best_step(question, inside & left, flipped)) is None:
                break
            index, cells = step
            box[index] = box.get(index, cells) & cells
            inside &= question.columns[index].within(cells)
        if not box:
            break
        when = list(_in_words(question, box))
        found.append(Hotspot(when, int(inside.sum()), int(flipped[inside].sum())))
        left &= ~inside
    return found


def _best_step(question: PairQuestion, rows: Bools, flipped: Bools) -> tuple[int, int] | None:
    """Find the condition that most raises the flipped rows taken in, times their density."""
    hit = rows & flipped
    best = 1.05 * hit.sum() / rows.sum() * hit.sum()
    choice = None
    for index in question.others:
        column = question.columns[index]
        size = column.variable.size
        counts, hits = (np.bincount(column.cells[some], minlength=size) for some in (rows, hit))
        orders = [np.arange(size - 1), np.arange(size - 1)[::-1]]
        if isinstance(column.variable, Categorical):
            orders = [np.argsort(-hits / np.maximum(counts, 1), kind="stable")]
        for order in orders:
            taken = hits[order].cumsum()
            merits = taken / np.maximum(counts[order].cumsum(), 1) * taken
            if merits.max() > best:
                chosen = np.isin(np.arange(size), order[: merits.argmax() + 1])
                best, choice = merits.max(), (index, cell_set(chosen))
    return choice
