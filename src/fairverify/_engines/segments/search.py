"""Finds the worst segment of each combination of columns, on all cores.

One pass over the rows counts a cube, with an axis for each column. Every segment on those columns
is then a sum of its slices, so the rows are never read again. The last axis is written out as one
entry for each condition, which lets the innermost loops run on vectors.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Generic, TypeVar

import numpy as np

from fairverify._clock import Clock, deferred_interrupt, progress
from fairverify._engines.segments.axes import Axis, Segment, rows_inside
from fairverify._ir.arrays import Bools, Floats, Ints, narrow
from fairverify._jit import Array, entry_point, kernel

# The class of a row that is not counted. Any other is twice its group, plus 1 for a hit.
_LEFT_OUT = 1 << 30
Column = TypeVar("Column", bound=Axis)
# The most rows and cubes in one task, which bound the wait after Ctrl-C.
_TASK_ROWS, _TASK_CUBES = 100_000_000, 100
_BLOCK_ROWS = 1024
# After each finding, this share of the cubes is counted again, or enough for so many rows.
_SHARE_RECOUNTED, _ROWS_RECOUNTED = 1 / 100, 2_000_000


def gap_score(hits: float, size: float, base_hits: float, base_size: float, bar: float) -> float:
    """The likelihood-ratio statistic against "the ratio of the two rates is at least `bar`"."""
    both = hits + base_hits
    linear = bar * (size + base_hits) + hits + base_size
    root = math.sqrt(max(linear * linear - 4 * bar * (size + base_size) * both, 0.0))
    base_rate, total = 2 * both / (linear + root), 0.0
    for seen, expected in (
        (hits, size * bar * base_rate),
        (size - hits, size * (1 - bar * base_rate)),
        (base_hits, base_size * base_rate),
        (base_size - base_hits, base_size * (1 - base_rate)),
    ):
        if seen > 0 and expected > 0:
            total += seen * math.log(seen / expected)
    return max(2 * total, 0.0)


_gap_score = kernel(gap_score)


@kernel
def _worst_gap(
    group: Array, base: Array, top: float, bottom: float, least: int, best: float, hidden: float
) -> tuple[int, int, float, float]:
    """Count the conditions with enough people, and find any that beats `best`, with its score.

    `group` and `base` hold the people under each condition, and then the hits. `hidden` is the
    best score so far where there are too few people.
    """
    width, bar = len(group) // 2, top / bottom
    sizes, hits, base_sizes, base_hits = group[:width], group[width:], base[:width], base[width:]
    tested, chosen, near = 0, -1, 0

    def may_beat(at: int, score: float) -> bool:
        """Twice Pearson's statistic bounds the score, and needs no logarithm."""
        shortfall = top * sizes[at] * base_hits[at] - bottom * hits[at] * base_sizes[at]
        both, room = hits[at] + base_hits[at], bar * sizes[at] + base_sizes[at]
        spread = both * (room - both) * sizes[at] * base_sizes[at] * (top * bottom)
        return bool((shortfall > 0) & (2 * shortfall * shortfall * room >= score * spread))

    # The first sweep has no branches, so it runs on vectors. It is seldom followed by the second.
    for at in range(width):
        has_enough = (sizes[at] >= least) & (base_sizes[at] >= least)
        tested += has_enough
        near += may_beat(at, best if has_enough else hidden)
    for at in range(width if near else 0):
        has_enough = (sizes[at] >= least) & (base_sizes[at] >= least)
        if may_beat(at, best if has_enough else hidden):
            score = _gap_score(hits[at], sizes[at], base_hits[at], base_sizes[at], bar)
            if not has_enough:
                hidden = max(hidden, score)
            elif score > best:
                chosen, best = at, score
    return tested, chosen, best, hidden


@kernel
def _worst_rate(
    group: Array, top: float, bottom: float, least: int, best: float
) -> tuple[int, int, float, float]:
    """Like `_worst_gap`, for a rate over `top / bottom`, scored by people times squared excess."""
    width, tested, chosen = len(group) // 2, 0, -1
    for at in range(width):
        size, excess = group[at], bottom * group[width + at] - top * group[at]
        tested += size >= least
        if (size >= least) & (excess > 0) & (excess**2 > best * size * bottom**2):
            score = (excess / bottom) ** 2 / size
            if score > best:
                chosen, best = at, score
    return tested, chosen, best, 0.0


@kernel
def _count(index: Array, codes: Array, size: int, people: Array, block: Array, cube: Array) -> None:
    """Places are worked out a block at a time, on vectors, which saves a third of the time."""
    cube[:] = 0
    for start in range(0, len(index), len(block)):
        cells, last, counts = index[start : start + len(block)], codes[start:], people[start:]
        for row in range(len(cells)):
            block[row] = cells[row] * np.uint32(size) + last[row]
        if len(people):
            for row in range(len(cells)):
                cube[block[row]] += counts[row]
        else:
            for row in range(len(cells)):
                cube[block[row]] += 1


@kernel
def _write_out(cube: Array, size: int, spans: Array, groups: int, table: Array) -> None:
    """For each cell of the other axes: its people, then each group's people and hits by span."""
    width = len(spans)
    for cell in range(len(table) // (1 + 2 * groups * width)):
        start, everyone = cell * (1 + 2 * groups * width), 0
        for group in range(groups):
            counts = cube[2 * (cell * groups + group) * size :]
            sums = table[start + 1 + 2 * group * width :]
            for code in range(2 * size):
                everyone += int(counts[code])
            misses = hits = 0
            for at in range(width):
                last = spans[at, 1]
                if spans[at, 0] == last:
                    misses = hits = 0
                misses, hits = misses + int(counts[last]), hits + int(counts[size + last])
                sums[at], sums[width + at] = misses + hits, hits
        table[start] = everyone


@kernel
def _index(
    codes: Array, sizes: Array, outer: Array, classes: Array, kinds: int, index: Array
) -> int:
    """Place each row by its outer columns and its class, and return the number of cells.

    Rows that are left out go to one more cell.
    """
    index[:], cells = 0, 1
    for column in outer:
        column_codes, size = codes[column], np.uint32(sizes[column])
        cells *= sizes[column]
        for row in range(len(index)):
            index[row] = index[row] * size + column_codes[row]
    for row in range(len(index)):
        index[row] = min(index[row] * kinds + classes[row], cells * kinds)
    return cells


@kernel
def _add(part: Array, stride: int, slab: Array) -> int:
    """Add a slice to a slab, and return the people in it."""
    people = 0
    for at in range(0, len(slab), stride):
        people += int(part[at])
    for at in range(len(slab) if people else 0):
        slab[at] += part[at]
    return people


@entry_point
def _search_cubes(
    columns: tuple[Array, Array, Array, Array],
    rows: tuple[Array, Array, int],
    target: tuple[Array, Array, int],
    combinations: Array,
    scratch: tuple[Array, Array, Array, Array, Array],
    scores: Array,
    chosen: Array,
) -> tuple[int, float]:
    """Fill in each combination's best score and spans.

    Returns the number of comparisons made, and the best score of a gap among too few people.

    `spans[starts[c] : starts[c + 1]]` are the first and last code of each condition on column `c`.
    A span of several codes follows the one that ends a code earlier. A pair is a group and its
    reference, or one group twice to judge its rate alone. `bars` holds each pair's as a fraction.
    """
    (codes, sizes, spans, starts), (classes, people, groups) = columns, rows
    (pairs, bars, least), (index, block, cube, slabs, stack) = target, scratch
    span, offset, length, inside = stack[0], stack[1], stack[2], stack[3]
    outer, cells, tested, hidden = combinations.shape[1] - 1, 0, 0, 0.0
    is_rate = pairs[0, 0] == pairs[0, 1]
    for number in range(len(combinations)):
        axes, is_indexed = combinations[number], number > 0
        for axis in range(outer):
            is_indexed = is_indexed and axes[axis] == combinations[number - 1, axis]
        if not is_indexed:
            cells = _index(codes, sizes, axes[:outer], classes, 2 * groups, index)
        last = axes[outer]
        size, last_spans = sizes[last], spans[starts[last] : starts[last + 1]]
        width = 2 * len(last_spans)
        stride = 1 + groups * width
        _count(index, codes[last], size, people, block, cube[: (cells * 2 * groups + 1) * size])
        _write_out(cube, size, last_spans, groups, slabs[: cells * stride])

        # Slab `k` is what the conditions on the first `k` axes leave, and lies after slab `k - 1`.
        offset[0], length[0], inside[0], span[0] = 0, cells * stride, -1, starts[axes[0]]
        axis, best = 0, -1.0
        while axis >= 0:
            if axis == outer:
                for pair in range(len(pairs)):
                    group = slabs[offset[axis] + 1 + pairs[pair, 0] * width :][:width]
                    base = slabs[offset[axis] + 1 + pairs[pair, 1] * width :][:width]
                    top, bottom = bars[pair, 0], bars[pair, 1]
                    made, at, best, hidden = (
                        _worst_rate(group, top, bottom, least, best)
                        if is_rate
                        else _worst_gap(group, base, top, bottom, least, best, hidden)
                    )
                    tested += made
                    for place in range(outer + 1 if at >= 0 else 0):
                        chosen[number, place] = span[place] + (at if place == outer else -1)
                axis -= 1
            elif span[axis] == starts[axes[axis] + 1]:
                axis -= 1
            else:
                first, code, inner = spans[span[axis], 0], spans[span[axis], 1], axis + 1
                span[axis] += 1
                offset[inner] = offset[axis] + length[axis]
                length[inner] = length[axis] // sizes[axes[axis]]
                slab = slabs[offset[inner] :][: length[inner]]
                if first == code:
                    slab[:], inside[inner] = 0, 0
                added = _add(slabs[offset[axis] + code * len(slab) :], stride, slab)
                inside[inner] += added
                # A condition that adds nobody, or leaves out nobody, repeats another segment.
                if added and (least if is_rate else 2) <= inside[inner] != inside[axis]:
                    axis, span[inner] = inner, starts[axes[inner]]
        scores[number] = best
    return tested, hidden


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
        classes = np.full(max(target.groups.max(), compared[-1]) + 2, _LEFT_OUT, np.uint32)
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
                self._classes[rows_inside(self.space.axes, segment)] = _LEFT_OUT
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
        found = _search_cubes(columns, rows, target, combinations, scratch, scores, chosen)
        self._scores[cubes], self._chosen[cubes, : outer + 1] = scores, chosen
        return found
