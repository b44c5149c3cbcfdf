"""The valid inputs: each variable within the table's range or categories, numbered from 0."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fairverify._binding.called_cells import inputs_of
from fairverify._binding.schema import ReadingNotes
from fairverify._errors import InputError, listing
from fairverify._ir.arrays import Floats, Ints
from fairverify._ir.problem import UNKNOWN, Attribute, Problem, count_groups
from fairverify._ir.variables import Categorical
from fairverify._ir.variants import AttributeSettings, Variants, first_match
from fairverify._limits import MAX_GROUPS
from fairverify._models.frames import columns_of, frame_of
from fairverify._sources.tables.columns import Column, as_column, narrow_types

# A row for each input: a code on each axis, and last the index of a variant.
Points = Ints
# Some of the model's inputs, each in the type that the model gets it in.
Columns = dict[str, Column]
# A column that is not rounded in the table is cut into about this many steps.
_FINEST = 10**9
# Steps stay distinct floats while their numbers are below this.
_EXACT_STEPS: dict[Any, int] = {np.float32: 2**23, np.float64: 2**52}
# Higher powers of ten are not floats.
_MOST_DECIMALS = 22
# For all the bands of one attribute together.
_MOST_BANDED_VALUES = 100


@dataclass(frozen=True, eq=False)
class Levels:
    """Only values that occur in the table. A one-hot block has a column for each of its inputs."""

    columns: Columns
    ordered: bool = False

    @property
    def size(self) -> int:
        return len(next(iter(self.columns.values())))

    def values(self, codes: Ints) -> Columns:
        return {name: values.take(codes) for name, values in self.columns.items()}


@dataclass(frozen=True)
class Steps:
    """Equal steps from the table's least value to its greatest, after missing if that occurs."""

    name: str
    # The least value is `first / scale`.
    first: int
    scale: float
    size: int
    has_missing: bool
    dtype: Any
    ordered: bool = True

    def values(self, codes: Ints) -> Columns:
        numbers = (codes + (self.first - self.has_missing)) / self.scale
        numbers[codes < self.has_missing] = np.nan
        if isinstance(self.dtype, np.dtype):
            return {self.name: numbers.astype(self.dtype)}
        return {self.name: as_column(pd.Series(numbers).astype(self.dtype), self.name)}


Axis = Levels | Steps
# For each sensitive variable: its values, and each row's index among them.
_ByVariable = Mapping[int, tuple[Levels, Ints]]


def level_axis(names: Sequence[str], table: Columns, cells: Ints) -> tuple[Levels, Ints]:
    """The distinct values of one variable's inputs, and each row's index among them."""
    codes = pd.factorize(cells)[0]
    first = np.unique(codes, return_index=True)[1]
    return Levels({name: table[name].take(first) for name in names}), codes


def number_axis(name: str, column: Column) -> tuple[Axis, Ints]:
    """Steps as fine as the table's own decimals, and the step nearest to each row."""
    values = pd.Series(column).to_numpy(np.float64, na_value=np.nan)
    precision = np.float32 if narrow_types({name: column}).get(name) == "float32" else np.float64
    finite = np.unique(values[np.isfinite(values)])
    # Objects may be truth values, which no cast restores.
    is_flag = column.dtype == object and np.isin(finite, (0, 1)).all()
    scale = _scale(finite, precision) if len(finite) > 1 and not is_flag else None
    if scale is None:
        _, rows, codes = np.unique(values, return_index=True, return_inverse=True)
        return Levels({name: column.take(rows)}, ordered=True), codes
    first, last = round(finite[0] * scale), round(finite[-1] * scale)
    first += bool(precision(first / scale) < finite[0])
    last -= bool(precision(last / scale) > finite[-1])
    missing = np.isnan(values)
    has_missing = bool(missing.any())
    codes = np.rint(np.nan_to_num(values.clip(finite[0], finite[-1])) * scale).clip(first, last)
    codes = np.where(missing, 0, codes - first + has_missing).astype(np.int64)
    return Steps(
        name, first, scale, last - first + 1 + has_missing, has_missing, column.dtype
    ), codes


def _scale(distinct: Floats, precision: type) -> float | None:
    """Ten to the number of decimals to keep. None for numbers too large or close for any steps."""
    low, high = float(distinct[0]), float(distinct[-1])
    span, usable = high - low, None
    for decimals in range(_MOST_DECIMALS + 1):
        scale = float(10**decimals)
        if max(-low, high) * scale >= _EXACT_STEPS[precision]:
            break
        if ((np.rint(distinct * scale) / scale).astype(precision) == distinct).all():
            return scale
        usable = scale
        if span * scale >= _FINEST:
            break
    return usable if usable and math.floor(span * usable) > len(distinct) else None


@dataclass(frozen=True, eq=False)
class Space:
    # The variables that are not sensitive.
    axes: tuple[Axis, ...]
    variants: Variants
    # The model's sensitive inputs in each variant.
    sensitive: Levels
    # The table's rows.
    rows: Points
    inputs: tuple[str, ...]

    @cached_property
    def settings(self) -> Ints:
        """By variant and attribute."""
        return np.array(self.variants.listed, np.int64)

    @cached_property
    def groups(self) -> list[tuple[int, ...]]:
        return sorted(set(map(self.variants.group, self.variants.listed)))

    @cached_property
    def group(self) -> Ints:
        """Each variant's index in `groups`."""
        index = {group: at for at, group in enumerate(self.groups)}
        return np.array([index[self.variants.group(each)] for each in self.variants.listed])

    @property
    def sizes(self) -> list[int]:
        """How many codes each column of a point has."""
        return [*(axis.size for axis in self.axes), len(self.settings)]

    @property
    def size(self) -> int:
        """How many inputs differ in more than their sensitive values."""
        return math.prod(axis.size for axis in self.axes)

    def frame(self, points: Points) -> Any:
        parts = zip((*self.axes, self.sensitive), np.ascontiguousarray(points.T), strict=True)
        columns = {name: v for part, codes in parts for name, v in part.values(codes).items()}
        return frame_of({name: columns[name] for name in self.inputs})


def space_of(
    problem: Problem, frame: Any, categorical: Collection[str], findings: ReadingNotes
) -> Space:
    """`frame` holds the table's rows as the model gets them."""
    table = columns_of(frame)
    variables = problem.model.variables
    taken = [attribute for attribute in problem.attributes if attribute.variables]
    if untaken := [attribute.name for attribute in problem.attributes if not attribute.variables]:
        findings.warnings.append(
            f"The model does not take {listing(untaken)}, so changing that changes nothing. This "
            "says nothing about columns that stand in for it: see `fairverify proxies`."
        )

    def levels_of(index: int) -> tuple[Levels, Ints]:
        return level_axis(inputs_of(variables[index]), table, problem.cells[index])

    levels = {index: levels_of(index) for attribute in taken for index in attribute.variables}
    variants = _variants(taken, levels, findings)
    sensitive, row_variants = _by_variant(variants, levels)
    free: list[tuple[Axis, Ints]] = []
    for index, variable in enumerate(variables):
        if index in levels:
            continue
        if isinstance(variable, Categorical) or variable.name in categorical:
            free.append(levels_of(index))
        else:
            free.append(number_axis(variable.name, table[variable.name]))
    rows = np.column_stack(
        [*(codes for _, codes in free), np.broadcast_to(row_variants, problem.size)]
    )
    space = Space(
        tuple(axis for axis, _ in free), variants, sensitive, rows.astype(np.int64), (*table,)
    )
    if taken and len(space.groups) < 2:
        findings.warnings.append("The table holds only one group, so there is no pair to compare.")
    return space


def _variants(
    attributes: Sequence[Attribute], levels: _ByVariable, notes: ReadingNotes
) -> Variants:
    """Each combination of the attributes' values in the table, with bands thinned to fit."""
    groups = count_groups({attribute.name: len(attribute.values) for attribute in attributes})
    settings = [_table_settings(attribute, levels) for attribute in attributes]
    banded = sum(len(each.groups) > len(each.names) for each in settings)
    room = int((MAX_GROUPS / groups) ** (1 / max(banded, 1)))
    variants = Variants([_thinned(each, room, notes) for each in settings])
    if not variants.listed:
        raise InputError("No row of the table has all the sensitive values. Fill some in.")
    return variants


def _table_settings(attribute: Attribute, levels: _ByVariable) -> AttributeSettings:
    """The distinct values of its inputs, in the order of their groups and then of their numbers."""
    axes, codes = zip(*(levels[at] for at in attribute.variables), strict=True)
    rows = pd.DataFrame(np.column_stack([attribute.codes, *codes]))
    distinct = rows[attribute.codes != UNKNOWN].drop_duplicates().to_numpy()
    groups, cells = distinct[:, 0], distinct[:, 1:]
    inputs = [v for axis, own in zip(axes, cells.T, strict=True) for v in axis.values(own).values()]
    numbers = [np.asarray(v, np.float64) for v in reversed(inputs) if v.dtype.kind in "biuf"]
    order = np.lexsort([*numbers, groups])
    columns = tuple(attribute.variables)
    return AttributeSettings(attribute.name, columns, attribute.values, cells[order], groups[order])


def _thinned(settings: AttributeSettings, room: int, notes: ReadingNotes) -> AttributeSettings:
    """No more than about `room` values a group, spread over each from end to end."""
    size, groups = len(settings.names), settings.groups
    most = min(max(_MOST_BANDED_VALUES, size), room * size)
    if len(groups) <= most:
        return settings
    kept = []
    for group in np.unique(groups):
        rows = np.flatnonzero(groups == group)
        spread = np.linspace(0, len(rows) - 1, most // size)
        kept += rows[np.unique(spread.round().astype(int))].tolist()
    notes.notes.append(
        f"Of the {len(groups):,} values of {settings.name!r}, {len(kept):,} are tried, spread "
        "over each group."
    )
    return replace(settings, cells=settings.cells[kept], groups=groups[kept])


def _by_variant(variants: Variants, levels: _ByVariable) -> tuple[Levels, Ints]:
    """The sensitive inputs in each variant, and each row's own variant, or else the first."""
    cells = [variants.cells(variant) for variant in variants.listed]
    codes = {at: np.array([each[at] for each in cells]) for at in levels}
    inputs = {name: v for at in levels for name, v in levels[at][0].values(codes[at]).items()}
    matched = first_match(list(codes.values()), [rows for _, rows in levels.values()])
    return Levels(inputs), np.maximum(matched, 0)
