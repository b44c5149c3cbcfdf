"""Runs the cubes on all cores, and picks out segments that are not copies of each other."""

import itertools
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from fairverify._clock import Clock, deferred_interrupt
from fairverify._engines.segments.axes import Axis, Segment, rows_inside
from fairverify._engines.segments.cubes import LEFT_OUT, search_cubes
from fairverify._ir.arrays import Bools, Floats, Ints
from fairverify._progress import Advance

# Rows counted in one task, which bounds the wait after Ctrl-C.
_TASK_ROWS = 50_000_000
_BLOCK_ROWS = 1024
# After each finding, this share of the cubes is counted again, or enough for so many rows.
_SHARE_RECOUNTED, _ROWS_RECOUNTED = 1 / 60, 3_000_000


@dataclass(frozen=True, eq=False)
class Target:
    """What makes a segment bad."""

    # For each row, its group or -1, and whether it counts towards the group's rate.
    groups: Ints
    hits: Bools
    # For a group and its reference, the ratio of their rates below which a segment is bad. For one
    # group twice, the rate above which it is.
    bars: dict[tuple[int, int], Fraction]
    # The people that each group of a pair needs in a segment.
    least: int
    # How many people each row stands for. None is one each.
    people: Ints | None = None


class Search:
    """Every segment of up to `depth` conditions is tried when this is made."""

    def __init__(
        self, axes: Sequence[Axis], target: Target, depth: int, jobs: int, clock: Clock
    ) -> None:
        self.axes, self.target, self.jobs, self.clock = axes, target, jobs, clock
        self._codes = np.stack([axis.codes for axis in axes], dtype=np.uint16, casting="unsafe")
        self._sizes = np.array([axis.size for axis in axes])
        self._spans = np.array([span for axis in axes for span in axis.spans])
        self._starts = np.cumsum([0, *(len(axis.spans) for axis in axes)])
        # Only groups that are compared take room in the cubes.
        compared, pairs = np.unique(list(target.bars), return_inverse=True)
        self._groups, self._pairs = len(compared), pairs.reshape(-1, 2)
        self._bars = np.array([bar.as_integer_ratio() for bar in target.bars.values()], np.float64)
        classes = 2 * compared.searchsorted(target.groups) + target.hits
        self._classes = np.where(np.isin(target.groups, compared), classes, LEFT_OUT).astype(
            np.uint32
        )
        self._people = np.array(() if target.people is None else target.people, np.int64)
        # Columns with few conditions come first, where small segments are dropped soonest.
        order = sorted(range(len(axes)), key=lambda column: len(axes[column].spans))
        depth = min(depth, len(axes))
        self._combinations = [
            np.fromiter(itertools.combinations(order, size), np.dtype((np.int64, (size,))))
            for size in range(1, depth + 1)
        ]
        self._firsts = np.cumsum([0, *map(len, self._combinations)])
        self._scores: Floats = np.full(self._firsts[-1], -1.0)
        self._chosen = np.zeros((self._firsts[-1], depth), np.int64)
        with clock.paused():
            self._count(0, np.zeros(0, np.int64))

    def run(self, advance: Advance) -> int:
        """Try every segment. Returns how many comparisons had enough people."""
        return self._count_all(np.arange(len(self._scores)), advance)

    def worst(self) -> Iterator[Segment]:
        """The worst segment, then a worst one among the rows outside it, and so on.

        Taking rows out seldom makes a cube worse, so only the most promising are counted again.
        """
        cubes = np.arange(len(self._scores))
        most = max(len(cubes) * _SHARE_RECOUNTED, _ROWS_RECOUNTED / len(self._classes), 1)
        while len(cubes) and self._scores.max() >= 0:
            cube = cubes[self._scores[cubes].argmax()]
            if self._scores[cube] >= 0:
                segment = self._segment(cube)
                yield segment
                self._classes[rows_inside(self.axes, segment)] = LEFT_OUT
            if not self.clock.left:
                return
            cubes = np.sort(np.argsort(-self._scores, kind="stable")[: math.ceil(most)])
            cubes = cubes[self._scores[cubes] >= 0]
            self._scores[cubes] = -1
            self._count_all(cubes, lambda completed, detail="": None)

    def _segment(self, cube: int) -> Segment:
        spans = self._chosen[cube, : self._firsts.searchsorted(cube, side="right")]
        columns = self._starts.searchsorted(spans, side="right") - 1
        ends = zip(columns.tolist(), self._spans[spans].tolist(), strict=True)
        return {column: (first, last) for column, (first, last) in sorted(ends)}

    def _count_all(self, cubes: Ints, advance: Advance) -> int:
        tasks = [
            (level, task)
            for level, own in enumerate(np.split(cubes, cubes.searchsorted(self._firsts[1:-1])))
            for task in np.array_split(own, self._tasks(len(own)))
            if len(task)
        ]
        tested = 0
        with deferred_interrupt() as pressed, ThreadPoolExecutor(self.jobs) as pool:

            def run(task: tuple[int, Ints]) -> int:
                if pressed.is_set():
                    self.clock.interrupt()
                if self.clock.left:
                    return self._count(*task)
                self.clock.note_time_out()
                return 0

            for done, made in enumerate(pool.map(run, tasks), 1):
                tested += made
                advance(done / len(tasks))
        return tested

    def _tasks(self, cubes: int) -> int:
        return max(cubes * len(self._classes) // _TASK_ROWS, cubes // 200, 2 * self.jobs)

    def _count(self, level: int, cubes: Ints) -> int:
        combinations = self._combinations[level][cubes - self._firsts[level]]
        last, cells = combinations[:, -1], self._sizes[combinations[:, :-1]].prod(axis=1)
        widths = np.maximum(np.diff(self._starts), self._sizes)[last]
        room = int(((cells + 1) * (1 + 2 * self._groups * widths)).max(initial=0))
        scratch = (
            np.empty(len(self._classes), np.uint32),
            np.empty(_BLOCK_ROWS, np.uint32),
            np.empty(room, np.int64),
            # Every axis has at least two codes, so each slab is at most half of the one before.
            np.empty(2 * room),
            np.empty((4, level + 1), np.int64),
        )
        scores, chosen = np.empty(len(cubes)), np.zeros_like(combinations)
        columns = self._codes, self._sizes, self._spans, self._starts
        rows = self._classes, self._people, self._groups
        target = self._pairs, self._bars, max(self.target.least, 1)
        tested = search_cubes(*columns, *rows, *target, combinations, scratch, scores, chosen)
        self._scores[cubes], self._chosen[cubes, : level + 1] = scores, chosen
        return tested
