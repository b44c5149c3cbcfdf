"""Rules that describe where the decision hangs on the sensitive attributes."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sympy import Rational

from fairverify._analyses.individual.question import Pair, PairQuestion
from fairverify._clock import Clock
from fairverify._engines.pairs.problem import ACCEPTED, REFUSED, SIDES
from fairverify._ir.arrays import Bools, Floats, Ints
from fairverify._ir.bound import fraction_text, ratio
from fairverify._ir.cells import Box, cell_set, members
from fairverify._ir.describe import describe
from fairverify._ir.margin import integer_margin
from fairverify._ir.model import LEAF
from fairverify._ir.variables import Categorical

_MOST_RULES, _MOST_CONDITIONS, _LEAST_FLIPPED = 3, 4, 10
_MOST_REGIONS = 5
# The box of the other columns, and the sensitive cells of a refused and an accepted input in it.
Seed = tuple[dict[int, int], dict[int, int], dict[int, int]]
# Nodes visited before no further seed is grown. Unlike seconds, this is the same on every run.
_MOST_STEPS = 1_500_000


@dataclass(frozen=True)
class FlipRegion:
    """An input that meets `when` is refused if it meets `refused`, accepted if `accepted`."""

    when: tuple[str, ...]
    refused: tuple[str, ...]
    accepted: tuple[str, ...]
    # The rows that meet `when`, and its probability in the `independent` population.
    rows: int
    share: Rational

    def to_dict(self) -> dict[str, Any]:
        conditions = {key: list(getattr(self, key)) for key in ("when", "refused", "accepted")}
        return {**conditions, "rows": self.rows, "share": fraction_text(self.share)}


def _seed_of(question: PairQuestion, pair: Pair) -> Seed:
    cells = [column.tolist() for column in question.cells_of(pair.T)]
    refused, accepted = ({i: 1 << cells[i][side] for i in question.sensitive} for side in SIDES)
    others = [index for index in question.model.tested if index not in refused]
    return {i: 1 << cells[i][REFUSED] | 1 << cells[i][ACCEPTED] for i in others}, refused, accepted


class Regions:
    """Widens boxes for as long as each tree's worst leaf still gives both decisions."""

    def __init__(self, question: PairQuestion) -> None:
        self.question = question
        self._found: list[tuple[Seed, FlipRegion]] = []
        self._steps = 0

    @property
    def largest(self) -> tuple[FlipRegion, ...]:
        regions = dict.fromkeys(region for _, region in self._found)
        return tuple(sorted(regions, key=lambda r: (-r.share, -r.rows))[:_MOST_REGIONS])

    def grow(self, witnesses: Iterable[Pair], clock: Clock) -> None:
        model = self.question.model
        if model.pointwise:
            return
        self._clock, self._margin = clock, integer_margin(model)
        self._tests = [(split.variable, split.left) for split in model.splits]
        self._trees = [
            [array.tolist() for array in (tree.split, tree.left, tree.right, score)]
            for tree, score in zip(model.trees, self._margin.scores, strict=True)
        ]
        for pair in witnesses:
            if self._steps > _MOST_STEPS:
                return
            box = _seed_of(self.question, pair)
            if any(_covers(other[0], box[0]) for other, _ in self._found):
                continue
            if self._is_sure(box):
                self._widen_all(box)
                self._found = [each for each in self._found if not _covers(box[0], each[0][0])]
                self._found.append((box, self._described(box)))

    def _is_sure(self, box: Seed, part: int = 0) -> bool:
        """Whether both decisions are certain, given that only this part of the box has changed."""
        self._clock.check()
        return (part == 2 or self._total({**box[0], **box[1]}, 1) <= self._margin.reject) and (
            part == 1 or -self._total({**box[0], **box[2]}, -1) >= self._margin.accept
        )

    def _total(self, box: Box, sign: int) -> int:
        """The sum over the trees of the greatest signed score within reach."""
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

    def _widen_all(self, box: Seed) -> None:
        narrowest = sorted(
            box[0], key=lambda index: self.question.weight_within(index, box[0][index])
        )
        kept = [i for i in narrowest if not self._admit(box, 0, i, _ordinary(self.question, i))]
        for index in kept:
            self._widen(box, 0, index, self.question.columns[index].valid)
        for side, allowed in enumerate(self.question.allowed):
            for attribute, chosen in zip(self.question.attributes, allowed, strict=True):
                for index, cells in attribute.box(chosen).items():
                    self._widen(box, side + 1, index, cells)

    def _admit(self, box: Seed, part: int, index: int, cells: int) -> bool:
        before = box[part][index]
        box[part][index] |= cells
        if box[part][index] != before and not self._is_sure(box, part):
            box[part][index] = before
            return False
        return True

    def _widen(self, box: Seed, part: int, index: int, valid: int) -> None:
        variable, cells = self.question.columns[index].variable, box[part][index]
        present = (1 << variable.missing) - 1
        if isinstance(variable, Categorical):
            for cell in members(valid & present & ~cells):
                self._admit(box, part, index, 1 << cell)
        elif cells & present:
            lower, others = (cells & -cells) - 1, valid & present & ~cells
            self._extend(box, part, index, members(others & lower)[::-1], valid)
            self._extend(box, part, index, members(others & ~lower), valid)
        if self.question.columns[index].has_gaps:
            self._admit(box, part, index, valid & ~present)

    def _extend(self, box: Seed, part: int, index: int, ahead: list[int], valid: int) -> None:
        """Take in as many of these cells, in order, as bisection shows to be safe."""
        taken, most = 0, len(ahead)
        while taken < most:
            middle = (taken + most + 1) // 2
            low, high = sorted((ahead[0], ahead[middle - 1]))
            if self._admit(box, part, index, valid & (2 << high) - (1 << low)):
                taken = middle
            else:
                most = middle - 1

    def _described(self, box: Seed) -> FlipRegion:
        columns, inside = self.question.columns, np.ones(len(self.question.table[0]), np.bool_)
        for index, cells in box[0].items():
            inside &= columns[index].within(cells)
        weights = [self.question.weight_within(*each) for each in box[0].items()]
        share = ratio(math.prod(weights), self.question.total ** len(weights))
        when, refused, accepted = (tuple(_in_words(self.question, part)) for part in box)
        return FlipRegion(when, refused, accepted, int(inside.sum()), share)


def _in_words(question: PairQuestion, box: Box) -> list[str]:
    return [text for each in sorted(box.items()) if (text := _condition(question, *each))]


def _condition(question: PairQuestion, index: int, cells: int) -> str | None:
    """Some cells of a column in words, or None if they are all that a rule speaks of."""
    column = question.columns[index]
    if not _ordinary(question, index) & ~cells:
        return None
    missing = column.variable.missing
    variable = replace(column.variable, takes_missing=cells >> missing == 1 or column.has_gaps)
    # Cells without a valid value join their neighbours, so that a range reads as one.
    for cell in members(((1 << missing) - 2) & ~column.valid):
        cells |= (cells >> cell - 1 & 1) << cell
    return describe(variable, cells)


def _ordinary(question: PairQuestion, index: int) -> int:
    """The cells that rules speak of: the missing one only if the table has it."""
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


def hotspots(question: PairQuestion, flipped: Bools) -> tuple[Hotspot, ...]:
    """Grow each rule on the rows that the earlier ones leave. A single tree needs none."""
    left, found = np.full(len(flipped), len(question.model.trees) != 1), list[Hotspot]()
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
        found.append(
            Hotspot(_in_words(question, box), int(inside.sum()), int(flipped[inside].sum()))
        )
        left &= ~inside
    return tuple(found)


def _best_step(question: PairQuestion, rows: Bools, flipped: Bools) -> tuple[int, int] | None:
    hit = rows & flipped
    best, choice = 1.05 * _merit(hit.sum(), rows.sum()), None
    for index in question.others:
        column = question.columns[index]
        size = column.variable.size
        counts, hits = (np.bincount(column.cells[each], minlength=size) for each in (rows, hit))
        orders = [np.arange(size - 1), np.arange(size - 1)[::-1]]
        if isinstance(column.variable, Categorical):
            orders = [np.argsort(-hits / np.maximum(counts, 1), kind="stable")]
        for order in orders:
            merits = _merit(hits[order].cumsum(), counts[order].cumsum())
            if merits.max() > best:
                chosen = np.isin(np.arange(size), order[: merits.argmax() + 1])
                best, choice = merits.max(), (index, cell_set(chosen))
    return choice


def _merit(hits: Ints, rows: Ints) -> Floats:
    """How many flipped rows a rule takes in, times their density."""
    merit: Floats = hits / np.maximum(rows, 1) * hits
    return merit
