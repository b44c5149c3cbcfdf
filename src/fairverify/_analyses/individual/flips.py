"""Which of some given rows get another decision when only their sensitive attributes change."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fairverify._analyses.individual.question import Pair, PairQuestion
from fairverify._clock import Clock
from fairverify._ir.arrays import Bools, Ints
from fairverify._ir.conditions import Rows, holds
from fairverify._ir.model import CalledModel
from fairverify._ir.variants import Variant, VariantClasses
from fairverify._models.prediction.rows import nanoseconds_a_row

_ROWS_AT_ONCE, _MOST_VARIANTS, _FEW_CLASSES = 400_000, 100_000, 16
NONE = -1


@dataclass(frozen=True)
class GroupFlips:
    """A group's rows, and how many of them would get the other decision in some other group."""

    group: dict[str, str]
    rows: int
    would_gain: int
    would_lose: int


class Moves:
    """Where the question lets each of some rows move."""

    def __init__(self, question: PairQuestion, rows: Rows) -> None:
        self.question, self.rows = question, rows
        self.cells = question.cells_of(rows)
        self.settings = question.settings_of(self.cells)
        self.admitted = holds(question.assumption, rows)

    def to(self, variant: Variant) -> tuple[Bools, Bools]:
        """The rows that may pair with the variant as the refused input, and as the accepted one."""
        question, target = self.question, [np.array(setting) for setting in variant]
        possible = self.admitted
        if question.assumption.parts:
            moved = question.moved(self.rows, self.settings, variant)
            possible = possible & holds(question.assumption, moved)
        up = possible & question.may_pair(self.settings, target)
        # A one-way question is about the people who are refused.
        return up, np.zeros_like(up) if question.is_one_way else up


class Flips(Moves):
    def __init__(self, question: PairQuestion, classes: VariantClasses) -> None:
        super().__init__(question, question.table)
        self.classes = classes
        # For each row, a variant under which its decision changes.
        self.partner: Ints = np.full(len(question.table[0]), NONE)
        self._searched = 0

    @classmethod
    def of(cls, question: PairQuestion, seconds: float) -> "Flips | None":
        """None if there are many variants, and trying them all would take over so many seconds."""
        model = question.model
        if question.variants.most > _MOST_VARIANTS:
            return None
        if isinstance(model, CalledModel):
            return cls(question, _held_variants(question))
        classes = VariantClasses.of(model, question.variants)
        nanoseconds = len(classes.boxes) * len(question.table[0]) * nanoseconds_a_row(model)
        is_quick = len(classes.boxes) <= _FEW_CLASSES or nanoseconds <= seconds * 10**9
        return cls(question, classes) if is_quick else None

    @property
    def is_complete(self) -> bool:
        return self._searched == len(self.classes.boxes)

    @cached_property
    def outcomes(self) -> Ints:
        return self.question.outcomes(self.cells)

    @cached_property
    def favoured(self) -> Bools:
        return self.outcomes > 0

    @property
    def flipped(self) -> Bools:
        flipped: Bools = self.partner != NONE
        return flipped

    @property
    def weight(self) -> int:
        return int(self.question.count(self.flipped.view(np.uint8), 2)[1])

    def search(self, clock: Clock) -> None:
        """After a time-out, another call goes on from where this one stopped."""
        for outcomes in self._decisions():
            changed = outcomes * self.outcomes < 0
            for member in self.classes.members[self._searched]:
                clock.check()
                if not (changed := changed & ~self.flipped).any():
                    break
                up, down = self.to(self.classes.variants[member])
                self.partner[changed & np.where(outcomes > 0, up, down)] = member
            self._searched += 1

    def pair(self, row: int) -> Pair:
        values = np.array([column[row] for column in self.rows])[:, None]
        before = [settings[[row]] for settings in self.settings]
        moved = self.question.moved(values, before, self.classes.variants[self.partner[row]])
        pair = np.array([values, moved])[:, :, 0]
        return pair[::-1] if self.favoured[row] else pair

    def spread(self, most: int) -> list[int]:
        """Flipped rows from all over the table, the refused and the accepted in turn."""
        if not self.flipped.any():
            return []
        picks = []
        for chosen in (~self.favoured, self.favoured):
            rows = np.flatnonzero(self.flipped & chosen)
            picks.append(rows[:: max(len(rows) // most, 1)].tolist())
        turns = itertools.chain.from_iterable(itertools.zip_longest(*picks))
        return [row for row in turns if row is not None][:most]

    def by_group(self) -> tuple[GroupFlips, ...]:
        attributes = self.question.attributes
        sizes = [len(attribute.names) for attribute in attributes]
        codes = [
            attribute.groups[own] for attribute, own in zip(attributes, self.settings, strict=True)
        ]
        groups = np.ravel_multi_index(codes, sizes)
        outcomes = np.where(self.flipped, 1 + self.favoured, 0) if self.flipped.any() else 0
        counts = np.bincount(groups * 3 + outcomes, minlength=3 * math.prod(sizes)).reshape(-1, 3)
        every = zip(itertools.product(*map(range, sizes)), counts.tolist(), strict=True)
        named = self.question.variants.named
        return tuple(GroupFlips(named(group), sum(n), *n[1:]) for group, n in every if any(n))

    def _decisions(self) -> Iterator[Ints]:
        """Every row's decision under each class that is still to be searched."""
        size, boxes = len(self.partner), iter(self.classes.boxes[self._searched :])
        if len(self.classes.boxes) == 1 and not self.is_complete:
            yield self.outcomes
            return
        while batch := list(itertools.islice(boxes, max(_ROWS_AT_ONCE // size, 1))):
            cells = [np.tile(column, len(batch)) for column in self.cells]
            for index in batch[0]:
                fixed = [box[index].bit_length() - 1 for box in batch]
                cells[index] = np.array(fixed, cells[index].dtype).repeat(size)
            yield from self.question.outcomes(cells).reshape(len(batch), size)


def _held_variants(question: PairQuestion) -> VariantClasses:
    """A called model is tried only with the table's own values."""
    members: dict[tuple[int, ...], list[int]] = {}
    settings = question.settings_of([column.cells for column in question.columns])
    held, inputs = (
        [set(each.tolist()) for each in settings],
        len(question.space.dataset.problem.cells),
    )
    variants = [v for v in question.variants.listed if all(map(set.__contains__, held, v))]
    for index, variant in enumerate(variants):
        cells = question.variants.cells(variant)
        members.setdefault(tuple(cells[i] for i in cells if i < inputs), []).append(index)
    boxes = [question.variants.box(variants[each[0]]) for each in members.values()]
    return VariantClasses(variants, list(members.values()), boxes)
