"""Runs the cubes on all cores, and picks out segments that are not copies of each other."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Generic, TypeVar

import numpy as np

from fairverify._clock import Clock, deferred_interrupt
from fairverify._engines.segments.axes import Axis, Segment, rows_inside
from fairverify._engines.segments.cubes import LEFT_OUT, search_cubes
from fairverify._ir.arrays import Bools, Floats, Ints, narrow
from fairverify._progress import progress

Column = TypeVar("Column", bound=Axis)
# The most rows and cubes in one task, which bound the wait after Ctrl-C.
_TASK_ROWS, _TASK_CUBES = 100_000_000, 100
_BLOCK_ROWS = 1024
# After each finding, this share of the cubes is counted again, or enough for so many rows.
_SHARE_RECOUNTED, _ROWS_RECOUNTED = 1 / 100, 2_000_000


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
    people: Floats | None = None


class Space(Generic[Column]):
    """Every combination of up to `depth` columns, each of which is a cube, shortest first."""

    def __init__(self, axes: Sequence[Column], depth: int) -> None:
        self.axes = axes
        self.codes = np.stack([narrow(axis.codes, axis.size) for axis in axes])
        self.sizes = np.array([axis.size for axis in axes])
        self.spans = np.array([span for axis in axes for span in axis.spans])
        self.starts = np.cumsum([0, *(len(axis.spans) for axis in axes)])
        # Columns with many conditions come last, where the loops run on vectors.
        order = sorted(range(len(axes)), key=lambda column: len(axes[column].spans))
        self.combinations = [
            np.fromiter(itertools.combinations(order, size), np.dtype((np.int64, (size,))))
            for size in range(1, min(depth, len(axes)) + 1)
        ]
        self.firsts = np.cumsum([0, *map(len, self.combinations)])


class Search:
    """Tries every segment of a space, unless the clock runs out."""

    def __init__(self, space: Space[Any], target: Target, jobs: int, clock: Clock) -> None:
        self.space, self.target, self.jobs, self.clock = space, target, jobs, clock
        # Only groups that are compared take room in the cubes.
        compared, pairs = np.unique(list(target.bars), return_inverse=True)
        self._groups, self._pairs = len(compared), pairs.reshape(-1, 2)
        self._bars = np.array([bar.as_integer_ratio() for bar in target.bars.values()], np.float64)
        classes = np.full(max(target.groups.max(), compared[-1]) + 2, LEFT_OUT, np.uint32)
        classes[compared] = 2 * np.arange(len(compared))
        self._classes = classes[target.groups] + target.hits
        self._people = np.array(() if target.people is None else target.people, np.int64)
        cubes = np.arange(space.firsts[-1])
        self._scores: Floats = np.full(len(cubes), -1.0)
        self._chosen = np.zeros((len(cubes), len(space.combinations)), np.int64)
        with progress("Searching segments", 1) as advance:
            advance(0, "preparing; the first run also compiles")
            with clock.paused():
                self._count(0, cubes[:0])
            # By length of segment: the comparisons with enough people, and the others' best score.
            self.tested, self.hidden = self._count_all(cubes, advance)
        ends = itertools.pairwise(space.firsts)
        leaders = (first + self._scores[first:stop].argmax() for first, stop in ends)
        # The worst segment of each length.
        self.leaders = [self._segment(cube) for cube in leaders if self._scores[cube] >= 0]

    def worst(self) -> Iterator[Segment]:
        """Yield the worst segment, then a worst one among the rows outside it, and so on.

        Taking rows out seldom makes a cube worse, so only the most promising are counted again.
        """
        cubes = np.arange(len(self._scores))
        most = math.ceil(max(len(cubes) * _SHARE_RECOUNTED, _ROWS_RECOUNTED / len(self._classes)))
        while len(cubes):
            if self._scores[cube := cubes[self._scores[cubes].argmax()]] >= 0:
                yield (segment := self._segment(cube))
                self._classes[rows_inside(self.space.axes, segment)] = LEFT_OUT
            best = np.argsort(-self._scores, kind="stable")[: most if self.clock.left else 0]
            cubes = np.sort(best[self._scores[best] >= 0])
            self._scores[cubes] = -1
            self._count_all(cubes)

    def _segment(self, cube: int) -> Segment:
        space = self.space
        spans = self._chosen[cube, : space.firsts.searchsorted(cube, side="right")]
        columns = space.starts.searchsorted(spans, side="right") - 1
        ends = zip(columns.tolist(), space.spans[spans].tolist(), strict=True)
        return {column: (first, last) for column, (first, last) in sorted(ends)}

    def _count_all(self, cubes: Ints, advance: Callable[[float], object] = float) -> Floats:
        step = max(min(_TASK_ROWS // len(self._classes), _TASK_CUBES, len(cubes) // self.jobs), 1)
        by_length = np.split(cubes, cubes.searchsorted(self.space.firsts[1:-1]))
        tasks = [
            (outer, alike[start : start + step])
            for outer, alike in enumerate(by_length)
            for start in range(0, len(alike), step)
        ]
        found = np.zeros((2, len(by_length)))
        with deferred_interrupt() as pressed, ThreadPoolExecutor(self.jobs) as pool:

            def run(task: tuple[int, Ints]) -> tuple[int, float]:
                if pressed.is_set():
                    self.clock.interrupt()
                if self.clock.left:
                    return self._count(*task)
                self.clock.note_time_out()
                return 0, 0.0

            for done, (tested, hidden) in enumerate(pool.map(run, tasks)):
                outer = tasks[done][0]
                found[:, outer] = found[0, outer] + tested, max(found[1, outer], hidden)
                advance(done / len(tasks))
        return found

    def _count(self, outer: int, cubes: Ints) -> tuple[int, float]:
        space = self.space
        combinations = space.combinations[outer][cubes - space.firsts[outer]]
        cells = space.sizes[combinations[:, :-1]].prod(axis=1)
        widths = np.maximum(np.diff(space.starts), space.sizes)[combinations[:, -1]]
        room = int(((cells + 1) * (1 + 2 * self._groups * widths)).max(initial=0))
        scratch = (
            np.empty(len(self._classes), np.uint32),
            np.empty(_BLOCK_ROWS, np.uint32),
            np.empty(room, np.int64 if len(self._people) else np.uint32),
            # Every axis has at least two codes, so each slab is at most half of the one before.
            np.empty(2 * room),
            np.empty((4, outer + 1), np.int64),
        )
        scores, chosen = np.empty(len(cubes)), np.zeros_like(combinations)
        columns = space.codes, space.sizes, space.spans, space.starts
        rows = self._classes, self._people, self._groups
        target = self._pairs, self._bars, self.target.least
        found = search_cubes(columns, rows, target, combinations, scratch, scores, chosen)
        self._scores[cubes], self._chosen[cubes, : outer + 1] = scores, chosen
        return found
