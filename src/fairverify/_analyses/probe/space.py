"""The valid inputs: each variable within the table's range or categories, numbered from 0."""

import itertools
import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fairverify._binding.called import inputs_of
from fairverify._binding.dataset import ReadingNotes
from fairverify._binding.variants import distinct_rows, first_match
from fairverify._errors import InputError, listing
from fairverify._ir.arrays import Floats, Ints
from fairverify._ir.problem import UNKNOWN, Attribute, Problem, count_groups
from fairverify._ir.variables import Categorical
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


def _number_axis(name: str, column: Column) -> tuple[Axis, Ints]:
    """Make steps as fine as the table's decimals, and find the step nearest to each row."""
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
    size = last - first + 1 + has_missing
    return Steps(name, first, scale, size, has_missing, column.dtype), codes


def _scale(distinct: Floats, precision: type) -> float | None:
    """Give ten to the number of decimals to keep, or None for numbers too large or too close."""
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


class Space:
    """An axis for each free variable, and the *variants*: the sensitive values to combine."""

    def __init__(
        self, problem: Problem, frame: Any, categorical: Collection[str], notes: ReadingNotes
    ) -> None:
        """`frame` holds the table's rows as the model gets them."""
        table, variables, cells = columns_of(frame), problem.model.variables, problem.cells
        taken = [attribute for attribute in problem.attributes if attribute.variables]
        # By variant and attribute: the rank of its value, and a row of the table that has it.
        self.settings, donors = _variants(taken, problem, notes)
        codes = [attribute.codes[donors[:, place]] for place, attribute in enumerate(taken)]
        # Each variant's index in `groups`.
        first, self.group = distinct_rows([np.zeros(len(donors), np.intp), *codes])
        self.groups = [
            {a.name: a.values[a.codes[row]] for a, row in zip(taken, rows, strict=True)}
            for rows in donors[first]
        ]
        if untaken := [
            attribute.name for attribute in problem.attributes if attribute not in taken
        ]:
            notes.warnings.append(
                f"The model does not take {listing(untaken)}, so changing that changes nothing. "
                "This says nothing about columns that stand in for it: see `fairverify proxies`."
            )
        if taken and len(self.groups) < 2:
            notes.warnings.append("The table holds only one group, so there is no pair to compare.")

        def levels(index: int, rows: Ints) -> Columns:
            return {name: table[name].take(rows) for name in inputs_of(variables[index])}

        sources = {i: donors[:, place] for place, a in enumerate(taken) for i in a.variables}
        self._sensitive, self.inputs = Levels({}), tuple(table)
        free: list[tuple[Axis, Ints]] = []
        for index, variable in enumerate(variables):
            if index in sources:
                self._sensitive.columns.update(levels(index, sources[index]))
            elif isinstance(variable, Categorical) or variable.name in categorical:
                first, row_codes = distinct_rows([pd.factorize(cells[index])[0]])
                free.append((Levels(levels(index, first)), row_codes))
            else:
                free.append(_number_axis(variable.name, table[variable.name]))
        self.axes = [axis for axis, _ in free]
        # How many codes each column of a point has, and how many inputs differ on the axes.
        self.sizes = [*(axis.size for axis in self.axes), len(donors)]
        self.size = math.prod(self.sizes[:-1])

        # The table's rows, each with its own variant or else the first.
        variants = np.zeros(problem.size, np.int64)
        if sources:
            known = [cells[index][rows] for index, rows in sources.items()]
            variants = np.maximum(first_match(known, [cells[index] for index in sources]), 0)
        self.rows: Points = np.column_stack([*(row_codes for _, row_codes in free), variants])

    def frame(self, points: Points) -> Any:
        parts = zip((*self.axes, self._sensitive), np.ascontiguousarray(points.T), strict=True)
        columns = {name: v for part, codes in parts for name, v in part.values(codes).items()}
        return frame_of({name: columns[name] for name in self.inputs})


def _variants(
    attributes: list[Attribute], problem: Problem, notes: ReadingNotes
) -> tuple[Ints, Ints]:
    """Combine the attributes' values in the table, with bands thinned to keep within limits."""
    choices, cells = [], problem.cells
    for attribute in attributes:
        rows, _ = distinct_rows([attribute.codes, *(cells[i] for i in attribute.variables)])
        choices.append(rows[attribute.codes[rows] != UNKNOWN])
    groups = count_groups({attribute.name: len(attribute.values) for attribute in attributes})
    banded = sum(len(rows) > len(a.values) for a, rows in zip(attributes, choices, strict=True))
    room = int((MAX_GROUPS / groups) ** (1 / max(banded, 1)))
    choices = [_thinned(*pair, room, notes) for pair in zip(attributes, choices, strict=True)]
    if not all(map(len, choices)):
        raise InputError("No row of the table has all the sensitive values. Fill some in.")

    settings = np.array([*itertools.product(*(range(len(rows)) for rows in choices))], np.intp)
    donors = np.array([*itertools.product(*choices)], np.intp)
    # Two attributes can be columns of one block, and then must agree on it.
    agrees = np.ones(len(donors), np.bool_)
    taken: dict[int, Ints] = {}
    for attribute, rows in zip(attributes, donors.T, strict=True):
        for index in attribute.variables:
            agrees &= taken.setdefault(index, cells[index][rows]) == cells[index][rows]
    return settings[agrees], donors[agrees]


def _thinned(attribute: Attribute, rows: Ints, room: int, notes: ReadingNotes) -> Ints:
    """Keep no more than about `room` values a group, spread over each from end to end."""
    size, groups = len(attribute.values), attribute.codes[rows]
    most = min(max(_MOST_BANDED_VALUES, size), room * size)
    if len(rows) <= most:
        return rows
    kept = []
    for members in (rows[groups == group] for group in np.unique(groups)):
        spread = np.linspace(0, len(members) - 1, most // size)
        kept += members[np.unique(spread.round().astype(int))].tolist()
    notes.notes.append(
        f"Of the {len(rows):,} values of {attribute.name!r}, {len(kept):,} are tried, spread over "
        "each group."
    )
    return np.array(kept)
