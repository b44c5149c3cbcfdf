"""Columns as the search sees them, and what a search over them costs. Nothing here is compiled."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from fairverify._ir.arrays import Bools, Ints

# The first and the last code that a condition allows.
Span = tuple[int, int]
# A condition on each of some columns.
Segment = Mapping[int, Span]
# In seconds of one core: a row of a cube, a cube, a group in a cell, and a comparison.
_PER_ROW, _PER_CUBE, _PER_CELL, _PER_COMPARISON = 0.7e-9, 1e-5, 5e-9, 3e-9
_MOST_CUBES, _MOST_SUMS = 5_000_000, 10_000_000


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


def segment_count(axes: Sequence[Axis], depth: int) -> int:
    return _conjunctions((len(axis.spans) for axis in axes), depth)


def seconds_needed(axes: Sequence[Axis], depth: int, groups: int, pairs: int) -> float:
    """Estimate a search on one core, or give infinity where it would not fit in memory."""
    cubes = _conjunctions([1] * len(axes), depth)
    *outer, last = sorted(axes, key=lambda axis: axis.size)[-depth:]
    widest = max(len(axis.spans) / axis.size for axis in axes)
    sums = math.prod(axis.size for axis in outer) * last.size * math.ceil(widest) * 2 * groups
    if cubes > _MOST_CUBES or sums > _MOST_SUMS:
        return math.inf
    cells = _conjunctions((axis.size for axis in axes), depth)
    counting = cubes * (_PER_CUBE + len(last.codes) * _PER_ROW) + cells * groups * _PER_CELL
    return counting + segment_count(axes, depth) * pairs * _PER_COMPARISON


def _conjunctions(choices: Iterable[int], depth: int) -> int:
    """Count the ways to choose something from each of 1 to `depth` columns."""
    by_length = [1] + [0] * depth
    for count in choices:
        by_length = [1, *(kept + shorter * count for shorter, kept in pairwise(by_length))]
    return sum(by_length[1:])
