"""The question: is there a refused input and an accepted one that may be paired?"""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Literal

import numpy as np

from fairverify._binding.columns import Column
from fairverify._binding.space import InputSpace
from fairverify._binding.variants import CellSettings
from fairverify._ir.arrays import Bools, Floats, Ints
from fairverify._ir.conditions import All, Rows, as_decimal, holds
from fairverify._ir.model import Model
from fairverify._ir.variants import KEPT, Variant, Variants
from fairverify._models.prediction.rows import favoured

# The two inputs of a pair. A pair is a matrix by side and column.
REFUSED, ACCEPTED = SIDES = 0, 1
Pair = Floats
# What a verdict rests on, or why there is none.
Basis = Literal[
    "unaware", "solver", "rows", "sampling", "time-limit", "interrupted", "unknown", "called"
]


@dataclass(frozen=True, eq=False)
class Question:
    model: Model
    space: InputSpace
    attributes: tuple[CellSettings, ...]
    assumption: All
    # How far apart a pair may be in these columns. None is any distance.
    similar: Mapping[int, Fraction | None]
    # By side, attribute and setting: whether the input on that side may have the setting.
    allowed: tuple[tuple[Bools, ...], ...]
    jobs: int | None = None

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return tuple(self.space.columns)

    @cached_property
    def variants(self) -> Variants:
        return Variants(self.attributes)

    @property
    def sensitive(self) -> list[int]:
        return self.variants.columns

    @cached_property
    def others(self) -> list[int]:
        """The columns that the model tests, but for the sensitive ones."""
        return sorted(set(self.model.tested) - set(self.sensitive))

    @cached_property
    def varying(self) -> set[int]:
        return {*self.sensitive, *self.similar}

    @cached_property
    def is_one_way(self) -> bool:
        return not all(each.all() for side in self.allowed for each in side)

    @cached_property
    def table(self) -> list[Floats]:
        return [column.values for column in self.columns]

    def row(self, row: int) -> Floats:
        return np.array([values[row] for values in self.table])

    def moved(self, rows: Rows, own: list[Ints], variant: Variant) -> list[Floats]:
        """The rows with a variant's values. A row keeps its own where the setting is the same."""
        result = list(rows)
        for attribute, before, setting in zip(self.attributes, own, variant, strict=True):
            for index, value in zip(attribute.columns, attribute.values[setting], strict=True):
                result[index] = np.where(before == setting, rows[index], value)
        return result

    def cells_of(self, rows: Rows) -> list[Ints]:
        return [column.cells_of(values) for column, values in zip(self.columns, rows, strict=True)]

    def settings_of(self, cells: list[Ints]) -> list[Ints]:
        return [attribute.settings_of(cells) for attribute in self.attributes]

    def favoured(self, cells: list[Ints]) -> Bools:
        return favoured(self.model, cells, self.jobs)

    def may_pair(self, refused: list[Ints], accepted: list[Ints]) -> Bools:
        """Whether inputs with these settings are in different groups, and in those asked about."""
        fits, differs = np.array(True), np.array(False)
        for at, attribute in enumerate(self.attributes):
            low, high = attribute.groups[refused[at]], attribute.groups[accepted[at]]
            fits = fits & (refused[at] >= 0) & (accepted[at] >= 0)
            fits = fits & self.allowed[REFUSED][at][refused[at]]
            fits = fits & self.allowed[ACCEPTED][at][accepted[at]]
            fits = fits & ((low == KEPT) == (high == KEPT))
            differs = differs | (low != high)
        return np.asarray(fits & differs)

    def are_valid(self, pairs: Floats) -> Bools:
        """Whether each pair is one that the question is about, whatever the model decides."""
        sides = pairs.transpose(1, 2, 0)
        cells = [self.cells_of(rows) for rows in sides]
        valid = self.may_pair(*map(self.settings_of, cells))
        for rows, own in zip(sides, cells, strict=True):
            valid &= holds(self.assumption, rows)
            for column, values, cell in zip(self.columns, rows, own, strict=True):
                first, last = (end[cell] for end in column.ends)
                valid &= column.is_valid[cell] & ~(values < first) & ~(values > last)
                valid &= np.isnan(values) | (np.rint(values) == values) | (not column.whole)
        for index in set(range(len(self.columns))) - set(self.sensitive):
            if (distance := self.similar.get(index, Fraction())) is not None:
                valid &= _within(sides[REFUSED, index], sides[ACCEPTED, index], distance)
        return valid

    def are_witnesses(self, pairs: Floats) -> Bools:
        decided = self.favoured(self.cells_of(pairs.reshape(-1, len(self.columns)).T))
        return self.are_valid(pairs) & ~decided[REFUSED::2] & decided[ACCEPTED::2]

    def group_of(self, row: Floats) -> dict[str, str]:
        settings = self.settings_of(self.cells_of(row[:, None]))
        return self.variants.named(self.variants.group(tuple(int(own[0]) for own in settings)))


def alike(first: Floats, second: Floats) -> Bools:
    """Equality under which two missing values are equal."""
    same: Bools = (first == second) | (np.isnan(first) & np.isnan(second))
    return same


def _within(first: Floats, second: Floats, distance: Fraction) -> Bools:
    close = alike(first, second)
    if distance:
        for at in np.flatnonzero(~close & ~np.isnan(first) & ~np.isnan(second)):
            close[at] = abs(as_decimal(first[at]) - as_decimal(second[at])) <= distance
    return close
