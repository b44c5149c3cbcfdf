"""Which of some given rows get another decision when only their sensitive attributes change."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fairverify._analyses.individual.question import Pair, PairQuestion
from fairverify._binding.variants import KEPT, distinct_rows
from fairverify._clock import Clock
from fairverify._ir.arrays import Bools, Floats, Ints
from fairverify._ir.conditions import Rows, holds
from fairverify._models.prediction.rows import nanoseconds_a_row

_ROWS_AT_ONCE, _MOST_VARIANTS, _FEW_KINDS, _NONE = 400_000, 100_000, 16, -1
_MOST_COMPARISONS = 1_000_000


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
        for row, (same, gain, lose) in zip(first, counts.tolist(), strict=True):
            group = self.question.group_of(self.settings, row)
            yield GroupFlips(group, same + gain + lose, gain, lose)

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
