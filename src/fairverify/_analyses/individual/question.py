"""The question: is there a refused input and an accepted one that may be paired?"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Literal

import numpy as np

from fairverify._binding.columns import Column
from fairverify._binding.space import InputSpace
from fairverify._binding.variants import CellSettings
from fairverify._engines.pairs.problem import ACCEPTED, REFUSED
from fairverify._ir.arrays import BigInts, Bools, Floats, Ints
from fairverify._ir.cells import CellSet
from fairverify._ir.conditions import All, Rows, as_decimal, holds
from fairverify._ir.distributions import Product
from fairverify._ir.model import Model, SoftVote, Sum
from fairverify._ir.variants import KEPT, Variant, Variants
from fairverify._models.prediction.rows import favoured
from fairverify._populations.tally import Tally

# A matrix by side and column.
Pair = Floats
# What a verdict rests on, or why there is none.
Basis = Literal[
    "unaware",
    "solver",
    "search",
    "rows",
    "time-limit",
    "interrupted",
    "unknown",
    "called",
    "linear",
]
# A library's sigmoid leaves its cut-off this near to 0, which is what users take it to be.
_ZERO = 1e-6


@dataclass(frozen=True, eq=False)
class PairQuestion:
    model: Model
    space: InputSpace
    attributes: tuple[CellSettings, ...]
    assumption: All
    # How far apart a pair may be in these columns. None is any distance.
    similar: Mapping[int, Fraction | None]
    # By side, attribute and setting: whether the input on that side may have the setting.
    allowed: tuple[tuple[Bools, ...], ...]
    margin: Fraction
    jobs: int | None

    @cached_property
    def models(self) -> tuple[Model, Model]:
        """By side, the model with its cut-off moved out by the margin, and by any slack."""
        return self._with_slack(self._slack)

    @cached_property
    def possible(self) -> tuple[Model, Model]:
        """The same with the slack moving it in, for a library that adds in no fixed order."""
        return self._with_slack(-self._slack) if self._slack else self.models

    @property
    def _slack(self) -> float:
        return 2 * self.model.scoring.slack if isinstance(self.model.scoring, Sum) else 0.0

    def _with_slack(self, slack: float) -> tuple[Model, Model]:
        model, margin = self.model, self.margin
        if not (margin or slack):
            return model, model
        return _moved(model, -margin, -slack), _moved(model, margin, slack)

    @cached_property
    def tally(self) -> Tally:
        """The whole table as one slice."""
        return Tally(replace(self.space.dataset.problem, attributes=(), labels=None))

    @cached_property
    def independent(self) -> Product:
        counts = (self.count(column.cells, column.variable.size) for column in self.columns)
        return Product(tuple(map(tuple, counts)))

    @property
    def total(self) -> int:
        return int(self.tally.weight[0])

    def count(self, codes: Ints, size: int) -> BigInts:
        """The weight of the rows with each code."""
        counts: BigInts = self.tally.count(codes, size)[0]
        return counts

    def weight_within(self, index: int, cells: CellSet) -> int:
        return int(self.independent.running[index].count(cells))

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

    @property
    def is_narrowed(self) -> bool:
        return bool(self.assumption.parts)

    @cached_property
    def table(self) -> list[Floats]:
        return [column.values for column in self.columns]

    def row(self, row: int) -> Floats:
        return np.array([values[row] for values in self.table])

    def moved(self, rows: Rows, settings: list[Ints], variant: Variant) -> list[Floats]:
        """The rows with a variant's values. A row keeps its own where the setting is the same."""
        result = list(rows)
        for attribute, before, setting in zip(self.attributes, settings, variant, strict=True):
            for index, value in zip(attribute.columns, attribute.values[setting], strict=True):
                result[index] = np.where(before == setting, rows[index], value)
        return result

    def cells_of(self, rows: Rows) -> list[Ints]:
        return [column.cells_of(values) for column, values in zip(self.columns, rows, strict=True)]

    def settings_of(self, cells: list[Ints]) -> list[Ints]:
        return [attribute.settings_of(cells) for attribute in self.attributes]

    def outcomes(self, cells: list[Ints]) -> Ints:
        """1 for the accepted, -1 for the refused, and 0 for those within the margin."""
        if self.models[REFUSED] is self.model:
            return np.where(favoured(self.model, cells, self.jobs), 1, -1)
        low, high = (favoured(model, cells, self.jobs) for model in self.models)
        return np.where(high, 1, np.where(low, 0, -1))

    def pair_in(self, cells: Ints) -> Pair:
        """Values in these cells by side and column. Similar ones lie at their cells' near ends."""
        pair = np.array([[*map(Column.tidy, self.columns, side)] for side in cells.tolist()])
        for index, distance in self.similar.items():
            if distance is not None and cells[REFUSED, index] != cells[ACCEPTED, index]:
                (first, last), low = self.columns[index].ends, cells[:, index].argmin()
                pair[low, index] = last[cells[low, index]]
                pair[1 - low, index] = first[cells[1 - low, index]]
        return pair

    def may_pair(self, refused: list[Ints], accepted: list[Ints]) -> Bools:
        """Whether inputs with these settings are in different groups, and in those asked about."""
        fits, differs = np.array(True), np.array(False)
        for index, attribute in enumerate(self.attributes):
            low, high = attribute.groups[refused[index]], attribute.groups[accepted[index]]
            fits = fits & (refused[index] >= 0) & (accepted[index] >= 0)
            fits = fits & self.allowed[REFUSED][index][refused[index]]
            fits = fits & self.allowed[ACCEPTED][index][accepted[index]]
            fits = fits & ((low == KEPT) == (high == KEPT))
            differs = differs | (low != high)
        return np.asarray(fits & differs)

    def are_valid(self, pairs: Floats) -> Bools:
        """Whether each pair is one that the question is about, whatever the model decides."""
        sides = pairs.transpose(1, 2, 0)
        cells = [self.cells_of(rows) for rows in sides]
        valid = self.may_pair(*map(self.settings_of, cells))
        for rows, side_cells in zip(sides, cells, strict=True):
            valid &= holds(self.assumption, rows)
            for column, values, cell in zip(self.columns, rows, side_cells, strict=True):
                first, last = (end[cell] for end in column.ends)
                valid &= column.is_valid[cell] & ~(values < first) & ~(values > last)
                valid &= np.isnan(values) | (np.rint(values) == values) | (not column.whole)
        for index in set(range(len(self.columns))) - set(self.sensitive):
            if (distance := self.similar.get(index, Fraction())) is not None:
                valid &= _within(sides[REFUSED, index], sides[ACCEPTED, index], distance)
        return valid

    def are_witnesses(self, pairs: Floats) -> Bools:
        decided = self.outcomes(self.cells_of(pairs.reshape(-1, len(self.columns)).T))
        return self.are_valid(pairs) & (decided[REFUSED::2] < 0) & (decided[ACCEPTED::2] > 0)

    def group_of(self, row: Floats) -> dict[str, str]:
        settings = self.settings_of(self.cells_of(row[:, None]))
        return self.variants.named(self.variants.group(tuple(int(own[0]) for own in settings)))


def _moved(model: Model, margin: Fraction, slack: float) -> Model:
    """The model that accepts only raw scores more than `margin` to the good side of its cut-off.

    A forest's raw score is its mean share of the second class, and a softmax's that class's lead.
    """
    scoring, trees = model.scoring, model.trees
    if isinstance(scoring, SoftVote):
        is_forest = scoring.lead is None
        signs = np.array([[0.0 if is_forest else -1.0], [1.0]])
        trees = tuple(replace(tree, value=tree.value @ signs) for tree in trees)
        scoring = Sum(0.0, len(trees) / 2, unit=len(trees)) if is_forest else Sum(0.0, 0.0)
    centre = scoring.cutoff if abs(scoring.cutoff) > _ZERO else 0.0
    shift = float(margin * Fraction(scoring.unit))
    cutoff = math.nextafter(centre + shift, math.inf) if model.favourable else centre - shift
    outer = max if (margin > 0) == model.favourable else min
    cutoff = outer(cutoff, scoring.cutoff) if margin else scoring.cutoff
    cutoff += slack if model.favourable else -slack
    # Compiled layouts are kept by first tree, and each cut-off needs its own.
    trees = (replace(trees[0]), *trees[1:])
    return replace(model, trees=trees, scoring=replace(scoring, cutoff=cutoff))


def alike(first: Floats, second: Floats) -> Bools:
    """Equality under which two missing values are equal."""
    same: Bools = (first == second) | (np.isnan(first) & np.isnan(second))
    return same


def _within(first: Floats, second: Floats, distance: Fraction) -> Bools:
    close = alike(first, second)
    if distance:
        for row in np.flatnonzero(~close & ~np.isnan(first) & ~np.isnan(second)):
            close[row] = abs(as_decimal(first[row]) - as_decimal(second[row])) <= distance
    return close
