"""Columns as the search sees them, and what a search over them costs. Nothing here is compiled."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fairverify._ir.arrays import Bools, Ints

# The first and the last code that a condition allows.
Span = tuple[int, int]
# A condition on each of some columns.
Segment = Mapping[int, Span]


@dataclass(frozen=True, eq=False)
class Axis:
    """A column's codes: ordered bins, then single levels, and then any that no condition names."""

    codes: Ints
    bins: int
    levels: int
    size: int

    @cached_property
    def spans(self) -> list[Span]:
        """Every range of bins and every level, but for one that holds all rows."""
        ranges = [(first, last) for first in range(self.bins) for last in range(first, self.bins)]
        singles = [(code, code) for code in range(self.bins, self.bins + self.levels)]
        return [span for span in ranges + singles if span != (0, self.size - 1)]


def rows_inside(axes: Sequence[Axis], segment: Segment) -> Bools:
    inside = np.ones(len(axes[0].codes), np.bool_)
    for column, (first, last) in segment.items():
        inside &= (axes[column].codes >= first) & (axes[column].codes <= last)
    return inside
