"""A model bound to a table: each row's cells, group, label and weight."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import TYPE_CHECKING, Literal, TypeVar

import numpy as np

from fairverify._errors import InputError
from fairverify._ir.arrays import BigInts, Bools, CellColumns, Floats, Ints
from fairverify._ir.model import Model
from fairverify._ir.variables import Box, cell_flags, overlap
from fairverify._limits import MAX_GROUPS

if TYPE_CHECKING:
    from fairverify._ir.bound import Bound

T = TypeVar("T")
# In place of a row's attribute value, group or label.
UNKNOWN = -1

Rate = Literal["positive", "true_positive", "false_positive"]
RATES: tuple[Rate, ...] = ("positive", "true_positive", "false_positive")


@dataclass(frozen=True, eq=False)
class Attribute:
    """A sensitive attribute. It need not be a model input."""

    name: str
    values: tuple[str, ...]
    # For each value, the cells it allows in the variables through which the model reads the
    # attribute. The boxes are empty where the model does not read it.
    boxes: tuple[Box, ...]
    # For each row, an index into `values`, or UNKNOWN.
    codes: Ints

    def recoded(self, names: Sequence[str | None]) -> "Attribute":
        """Give each value a new name. Equal names become one group, and None is unknown."""
        boxes = {name: box for name, box in zip(names, self.boxes, strict=True) if name is not None}
        places = {name: code for code, name in enumerate(boxes)}
        # The last place is for the rows that were unknown already.
        codes = np.array([UNKNOWN if n is None else places[n] for n in (*names, None)])
        recoded = codes.astype(self.codes.dtype)[self.codes]
        return Attribute(self.name, tuple(boxes), tuple(boxes.values()), recoded)

    @property
    def variables(self) -> list[int]:
        return sorted(self.boxes[0])


@dataclass(frozen=True)
class Group:
    """One value of each sensitive attribute."""

    codes: tuple[int, ...]
    values: dict[str, str]
    box: Box


@dataclass(frozen=True)
class Slice:
    """The members of a group that one rate is about: all of them, or those with one label."""

    group: Group
    rate: Rate
    # Only its proportion to other slices' weights matters.
    weight: int
    # None where no table lies behind the slice.
    rows: int | None
    # Its probability in a declared population. The weight is then in proportion to the lower end.
    share: "Bound | None" = None
    # The place of its group among all groups.
    group_index: int = 0


@dataclass(frozen=True, eq=False)
class Problem:
    """Slices are numbered group by group, which `by_group` undoes."""

    model: Model
    cells: CellColumns
    attributes: tuple[Attribute, ...] = ()
    # For each row: 1 for the favourable true outcome, 0 for the other, or UNKNOWN.
    labels: Ints | None = None
    # Each row's weight, scaled to whole numbers. None counts every row once.
    weights: BigInts | None = None
    # The conditions of `--given`, and the rows that meet them. The others are in no group.
    given: tuple[str, ...] = ()
    selected: Bools | None = None
    # For a called model: whether each row is favoured or, where that is random, its chance of it.
    chances: Bools | Floats | None = None
    # Whether a row's weight is the number of people that it stands for.
    is_counted: bool = False

    @property
    def size(self) -> int:
        return len(self.cells[0] if self.chances is None else self.chances)

    @property
    def counts_rows(self) -> bool:
        """Whether an observed rate is one count of rows over another."""
        return self.weights is None and (self.chances is None or self.chances.dtype == np.bool_)

    @property
    def excluded(self) -> int:
        return 0 if self.selected is None else self.size - int(self.selected.sum())

    @property
    def rates(self) -> tuple[Rate, ...]:
        return RATES[:1] if self.labels is None else RATES

    @cached_property
    def groups(self) -> tuple[Group, ...]:
        """Every combination of values, the last attribute varying fastest."""
        ranges = [range(len(attribute.values)) for attribute in self.attributes]
        count_groups({each.name: len(each.values) for each in self.attributes})
        return tuple(map(self.group, itertools.product(*ranges)))

    def heads(self, rows: Bools) -> int:
        """Count the people in these rows, which is more than the rows where weights are counts."""
        if self.is_counted and self.weights is not None:
            return int(self.weights[rows].sum())
        return int(np.count_nonzero(rows))

    def only_rows(self, rows: Ints | Bools | slice) -> "Problem":
        """For counting those rows by group and label. It keeps no cells to decide them by."""
        return Problem(
            self.model,
            [np.zeros(self.size, np.int8)[rows]],
            tuple(replace(each, codes=each.codes[rows]) for each in self.attributes),
            None if self.labels is None else self.labels[rows],
            None if self.weights is None else self.weights[rows],
            is_counted=self.is_counted,
        )

    def rows_in(self, box: Box) -> Bools:
        inside = np.ones(self.size, np.bool_)
        for variable, cells in box.items():
            flags = cell_flags(cells, self.model.variables[variable].size)
            inside &= flags.take(self.cells[variable])
        return inside

    def group(self, codes: Iterable[int]) -> Group:
        codes = tuple(codes)
        chosen = list(zip(self.attributes, codes, strict=True))
        box = reduce(
            overlap, (attribute.boxes[code] for attribute, code in chosen), dict[int, int]()
        )
        return Group(codes, {attribute.name: attribute.values[c] for attribute, c in chosen}, box)

    @cached_property
    def row_groups(self) -> Ints:
        """Each row's index in `groups`, or UNKNOWN if any of its attributes is."""
        return group_codes(self.attributes) if self.attributes else np.zeros(self.size, np.int8)


def by_group(by_slice: Sequence[T], rates: Sequence[str]) -> list[dict[str, T]]:
    """Arranges a value for each slice by group, and then by rate."""
    starts = range(0, len(by_slice), len(rates))
    return [dict(zip(rates, by_slice[start : start + len(rates)], strict=True)) for start in starts]


def count_groups(sizes: Mapping[str, int]) -> int:
    """How many groups attributes with so many values make together, if that is within the limit."""
    if (count := math.prod(sizes.values())) > MAX_GROUPS:
        factors = " x ".join(f"{size:,} ({name})" for name, size in sizes.items())
        raise InputError(
            f"Too many groups: {factors} gives {count:,}, and the limit is {MAX_GROUPS:,}. Band "
            "numbers, as in --sensitive age:25,62, use fewer attributes, or run `fairverify "
            "envelope`."
        )
    return count


def group_codes(attributes: Sequence[Attribute]) -> Ints:
    """Numbers each row's combination of values, the last attribute varying fastest."""
    count = count_groups({each.name: len(each.values) for each in attributes})
    index = np.zeros(len(attributes[0].codes), np.min_scalar_type(-count - 1))
    known = np.ones(len(index), np.bool_)
    for attribute in attributes:
        index *= len(attribute.values)
        index += attribute.codes
        known &= attribute.codes != UNKNOWN
    index[~known] = UNKNOWN
    return index
