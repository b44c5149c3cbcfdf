"""Where the decision hangs on the sensitive attributes: which rows flip, and rules for them."""

import itertools
import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from sympy import Rational

from fairverify._analyses.individual.question import Pair, PairQuestion
from fairverify._binding.space import KEPT, distinct_rows
from fairverify._clock import Clock
from fairverify._engines.pairs import SIDES
from fairverify._ir.arrays import Bools, Floats, Ints
from fairverify._ir.bound import ratio
from fairverify._ir.conditions import Rows, holds
from fairverify._ir.margin import integer_margin
from fairverify._ir.model import LEAF
from fairverify._ir.variables import Box, Categorical, CellSet, cell_set, describe, members
from fairverify._metrics.results import is_one_person
from fairverify._models.prediction.rows import nanoseconds_a_row

_ROWS_AT_ONCE, _MOST_VARIANTS, _FEW_KINDS, _NONE = 400_000, 100_000, 16, -1
_MOST_COMPARISONS = 1_000_000
_MOST_REGIONS, _MOST_RULES, _MOST_CONDITIONS, _LEAST_FLIPPED = 5, 3, 4, 10
# Nodes visited before no further region is grown. Unlike seconds, this is the same on every run.
_MOST_STEPS = 1_500_000
# The box of the other columns, and the sensitive cells of a refused and an accepted input in it.
_Boxes = tuple[dict[int, int], dict[int, int], dict[int, int]]


class Variants:
    """Every combination of the attributes' settings that an input can be moved to.

    Those that the model cannot tell apart are of one *kind*.
    """

    def __init__(self, question: PairQuestion) -> None:
        attributes, dataset = question.attributes, question.space.dataset
        options = [np.flatnonzero(attribute.groups != KEPT) for attribute in attributes]
        if dataset.called:
            # It is tried only with the table's own values.
            held = question.settings_of([column.cells for column in question.columns])
            options = [np.intersect1d(*pair) for pair in zip(options, held, strict=True)]
        settings = np.array([*itertools.product(*options)], np.intp).reshape(-1, len(options))
        # Two attributes can be columns of one block, and then must agree on it.
        agrees = np.ones(len(settings), np.bool_)
        taken: dict[int, Ints] = {}
        for attribute, chosen in zip(attributes, settings.T, strict=True):
            for index, cells in zip(attribute.columns, attribute.cells[chosen].T, strict=True):
                agrees &= taken.setdefault(index, cells) == cells
        # By variant and attribute; and by column and variant.
        self.settings: Ints = settings[agrees]
        self.cells = {index: cells[agrees] for index, cells in taken.items()}

        classes = [_classes(question, index)[cells].tolist() for index, cells in self.cells.items()]
        members = defaultdict(list)
        for variant, kind in enumerate(zip(*classes, strict=True)):
            members[kind].append(variant)
        # By kind: its variants, and the cells of the first.
        self.kinds = list(members.values())
        self.boxes = [
            {i: 1 << int(c[kind[0]]) for i, c in self.cells.items()} for kind in self.kinds
        ]


def _classes(question: PairQuestion, index: int) -> Ints:
    """Number a column's cells, alike where the model cannot tell them apart."""
    model, dataset = question.model, question.space.dataset
    size = model.variables[index].size
    is_called = dataset.called and index < len(dataset.problem.model.variables)
    # With very many tests, nearly every cell is apart anyway.
    if is_called or size * sum(s.variable == index for s in model.splits) > _MOST_COMPARISONS:
        return np.arange(size)
    return model.cell_classes(index)


class Moves:
    """Where the question lets each of some rows move."""

    def __init__(self, question: PairQuestion, rows: Rows) -> None:
        self.question, self.rows = question, rows
        self.cells = question.cells_of(rows)
        self.settings = question.settings_of(self.cells)
        self._admitted = holds(question.assumption, rows)

    def allowed(self, variant: Ints) -> Bools:
        """Mark the rows that may pair with these settings, in a one-way question as refused."""
        allowed = self._admitted & self.question.may_pair(self.settings, list(variant))
        if self.question.assumption.parts:
            allowed &= holds(self.question.assumption, self.moved(variant))
        return allowed

    def moved(self, variant: Ints, chosen: slice = slice(None)) -> list[Floats]:
        """Give rows these settings. A row keeps its own value where the setting is the same."""
        rows = [values[chosen] for values in self.rows]
        for attribute, old, new in zip(
            self.question.attributes, self.settings, variant, strict=True
        ):
            for index, value in zip(attribute.columns, attribute.values[new], strict=True):
                rows[index] = np.where(old[chosen] == new, self.rows[index][chosen], value)
        return rows


@dataclass(frozen=True)
class GroupFlips:
    """A group's rows, and how many of them would get the other decision in some other group."""

    group: dict[str, str]
    rows: int
    would_gain: int
    would_lose: int


class Flips(Moves):
    """The search for flips among the table's rows."""

    def __init__(self, question: PairQuestion, variants: Variants) -> None:
        super().__init__(question, question.table)
        self.variants = variants
        # For each row, a variant under which its decision changes.
        self._partner: Ints = np.full(len(question.table[0]), _NONE)
        self._searched = 0

    @classmethod
    def of(cls, question: PairQuestion, seconds: float) -> "Flips | None":
        """Give None if there are many variants, and trying all would take over so many seconds."""
        if question.most_variants > _MOST_VARIANTS:
            return None
        model, variants = question.model, Variants(question)
        if model.trees and len(variants.kinds) > _FEW_KINDS:
            decisions = len(variants.kinds) * len(question.table[0])
            if decisions * nanoseconds_a_row(model) > seconds * 10**9:
                return None
        return cls(question, variants)

    @property
    def is_complete(self) -> bool:
        return self._searched == len(self.variants.kinds)

    @cached_property
    def outcomes(self) -> Ints:
        return self.question.outcomes(self.cells)

    @property
    def flipped(self) -> Bools:
        flipped: Bools = self._partner != _NONE
        return flipped

    def search(self, clock: Clock) -> None:
        """Try every variant. After a time-out, another call goes on from where this one stopped."""
        for outcomes in self._decisions():
            changed = outcomes * self.outcomes < 0
            if self.question.is_one_way:
                # The question is about the people who are refused.
                changed &= outcomes > 0
            for variant in self.variants.kinds[self._searched]:
                clock.check()
                if not (changed := changed & ~self.flipped).any():
                    break
                self._partner[changed & self.allowed(self.variants.settings[variant])] = variant
            self._searched += 1

    def pair(self, row: int) -> Pair:
        moved = self.moved(self.variants.settings[self._partner[row]], slice(row, row + 1))
        pair = np.array([self.question.row(row), np.concatenate(moved)])
        return pair[::-1] if self.outcomes[row] > 0 else pair

    def spread(self, most: int) -> list[int]:
        """Pick flipped rows from all over the table, the refused and the accepted in turn."""
        picks = []
        for outcome in (-1, 1) if self.flipped.any() else ():
            rows = np.flatnonzero(self.flipped & (self.outcomes == outcome))
            picks.append(rows[:: max(len(rows) // most, 1)].tolist())
        turns = itertools.chain.from_iterable(itertools.zip_longest(*picks))
        return [row for row in turns if row is not None][:most]

    def by_group(self) -> Iterator[GroupFlips]:
        pairs = zip(self.question.attributes, self.settings, strict=True)
        first, groups = distinct_rows([attribute.groups[chosen] for attribute, chosen in pairs])
        changes = np.where(self.flipped, 1 + (self.outcomes > 0), 0) if self.flipped.any() else 0
        counts = np.bincount(groups * 3 + changes, minlength=3 * len(first)).reshape(-1, 3)
        largest = counts.sum(axis=1).max(initial=0)
        for row, (same, gain, lose) in zip(first, counts.tolist(), strict=True):
            if not is_one_person(rows := same + gain + lose, largest):
                yield GroupFlips(self.question.group_of(self.settings, row), rows, gain, lose)

    def _decisions(self) -> Iterator[Ints]:
        """Decide every row under each kind that is still to be searched."""
        size = len(self._partner)
        kinds = iter(self.variants.kinds[self._searched :])
        if len(self.variants.kinds) == 1 and not self.is_complete:
            yield self.outcomes
            return
        while batch := [kind[0] for kind in itertools.islice(kinds, max(_ROWS_AT_ONCE // size, 1))]:
            cells = [np.tile(column, len(batch)) for column in self.cells]
            for index, by_variant in self.variants.cells.items():
                cells[index] = by_variant[batch].astype(cells[index].dtype).repeat(size)
            yield from self.question.outcomes(cells).reshape(len(batch), size)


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
