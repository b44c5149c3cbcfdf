"""The inputs that `probe` tries, and their trials with every sensitive value.

Each variable keeps to the table's range or categories. Pairs that are decided differently are kept.
"""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.random import Generator

from fairverify._binding.called import inputs_of
from fairverify._binding.dataset import ReadingNotes
from fairverify._binding.space import distinct_rows, first_match
from fairverify._clock import Advance, Clock
from fairverify._errors import InputError, listing
from fairverify._ir.arrays import Bools, Floats, Ints
from fairverify._ir.problem import UNKNOWN, Attribute, Problem, count_groups
from fairverify._ir.variables import Categorical, Value
from fairverify._json import fields_of
from fairverify._limits import MAX_GROUPS
from fairverify._models.frames import Row, columns_of, frame_of, plain_rows
from fairverify._models.predictor import Predictor
from fairverify._options import ProbeSettings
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
_LARGEST_NUMBERED, _DONORS = 2**62, 8
# Bounds the memory of one call to the model.
_BATCH_ROWS, _BATCH_CELLS = 20_000, 10_000_000


class Axis(NamedTuple):
    """The values of one variable, numbered from 0."""

    size: int
    ordered: bool
    # Turns codes into inputs. A one-hot block has a column for each of its dummies.
    values: Callable[[Ints], Columns]


def _levels(columns: Columns, size: int, *, ordered: bool = False) -> Axis:
    """Make an axis of the values that are listed."""
    return Axis(size, ordered, lambda codes: {n: v.take(codes) for n, v in columns.items()})


def _number_axis(name: str, column: Column) -> tuple[Axis, Ints]:
    """Make steps as fine as the table's decimals, and find the step nearest to each row.

    They run from the table's least value to its greatest, after missing if that occurs.
    """
    values = pd.Series(column).to_numpy(np.float64, na_value=np.nan)
    precision = np.float32 if narrow_types({name: column}).get(name) == "float32" else np.float64
    finite = np.unique(values[np.isfinite(values)])
    # Objects may be truth values, which no cast restores.
    is_flag = column.dtype == object and np.isin(finite, (0, 1)).all()
    scale = _scale(finite, precision) if len(finite) > 1 and not is_flag else None
    if scale is None:
        _, rows, codes = np.unique(values, return_index=True, return_inverse=True)
        return _levels({name: column.take(rows)}, len(rows), ordered=True), codes
    first, last = round(finite[0] * scale), round(finite[-1] * scale)
    first += bool(precision(first / scale) < finite[0])
    last -= bool(precision(last / scale) > finite[-1])
    missing = np.isnan(values)
    has_missing = bool(missing.any())
    codes = np.rint(np.nan_to_num(values.clip(finite[0], finite[-1])) * scale).clip(first, last)
    codes = np.where(missing, 0, codes - first + has_missing).astype(np.int64)

    def inputs(codes: Ints) -> Columns:
        numbers = (codes + (first - has_missing)) / scale
        numbers[codes < has_missing] = np.nan
        if isinstance(column.dtype, np.dtype):
            return {name: numbers.astype(column.dtype)}
        return {name: as_column(pd.Series(numbers).astype(column.dtype), name)}

    return Axis(last - first + 1 + has_missing, True, inputs), codes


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
        self.inputs = tuple(table)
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
        if untaken := [a.name for a in problem.attributes if not a.variables]:
            notes.warnings.append(
                f"The model does not take {listing(untaken)}, so changing that changes nothing. "
                "This says nothing about columns that stand in for it: see `fairverify proxies`."
            )
        if taken and len(self.groups) < 2:
            notes.warnings.append("The table holds only one group, so there is no pair to compare.")

        def levels(index: int, rows: Ints) -> Columns:
            return {name: table[name].take(rows) for name in inputs_of(variables[index])}

        sources = {i: donors[:, place] for place, a in enumerate(taken) for i in a.variables}
        sensitive: Columns = {}
        free: list[tuple[Axis, Ints]] = []
        for index, variable in enumerate(variables):
            if index in sources:
                sensitive |= levels(index, sources[index])
            elif isinstance(variable, Categorical) or variable.name in categorical:
                first, row_codes = distinct_rows([pd.factorize(cells[index])[0]])
                free.append((_levels(levels(index, first), len(first)), row_codes))
            else:
                free.append(_number_axis(variable.name, table[variable.name]))
        self.axes = [axis for axis, _ in free]
        self._sensitive = _levels(sensitive, len(donors))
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


@dataclass(frozen=True)
class Witness:
    """Two raw rows that differ only in sensitive inputs, and the class that each was given."""

    a: Row
    b: Row
    decisions: tuple[Value, ...]
    groups: tuple[Mapping[str, str], ...] = field(repr=False)
    # `seed`, `directed`, `undirected` or `random`.
    found_by: str = field(repr=False)

    def __json__(self) -> dict[str, Any]:
        by_side = {"decisions": self.decisions, "groups": self.groups}
        return fields_of(self) | {key: {"a": a, "b": b} for key, (a, b) in by_side.items()}


class Find(NamedTuple):
    """Two points that differ only in their variant, with the codes of their classes."""

    pair: Points
    decisions: Ints
    origin: str


class Trials:
    def __init__(
        self, space: Space, model: Predictor, settings: ProbeSettings, advance: Advance
    ) -> None:
        self.space, self._model, self.settings, self._advance = space, model, settings, advance
        self.clock = Clock(settings.time_limit)
        self.batch_rows = min(_BATCH_ROWS, _BATCH_CELLS // len(space.inputs))
        # How many inputs fill one call, with all their variants.
        self.batch_size = max(1, self.batch_rows // len(space.settings))
        self._claimed: set[bytes] = set()
        # By the search that made them.
        self.tested: Counter[str] = Counter()
        self.finds: list[Find] = []

    @property
    def remaining(self) -> int:
        return self.settings.budget - len(self._claimed) if self.clock.left else 0

    def claim(self, point: Ints) -> bool:
        """Take one test from the budget, unless the same non-sensitive values had one already."""
        key = point[:-1].tobytes()
        is_new = key not in self._claimed
        self._claimed.add(key)
        return is_new

    def decide(self, points: Points) -> Ints:
        starts = range(0, len(points), self.batch_rows)
        batches = (self.space.frame(points[start : start + self.batch_rows]) for start in starts)
        return np.concatenate([np.zeros(0, np.int32), *map(self._model.decide, batches)])

    def test(self, points: Points, origins: list[str]) -> tuple[Ints, Bools]:
        """Decide claimed points under each variant, and tell which are discriminatory."""
        count = len(self.space.settings)
        copies = np.repeat(points, count, axis=0)
        copies[:, -1] = np.tile(np.arange(count), len(points))
        decisions = self.decide(copies).reshape(len(points), count)
        # If two values of one band disagree, any other band disagrees with one of them.
        hits = (decisions != decisions[:, :1]).any(axis=1) & (len(self.space.groups) > 1)
        for hit in np.flatnonzero(hits):
            variants = self._disagreeing(points[hit, -1], decisions[hit])
            self.finds.append(
                Find(copies[hit * count + variants], decisions[hit, variants], origins[hit])
            )
        self.tested.update(origins)
        self._advance(self.tested.total(), f"{len(self.finds):,} found")
        return decisions, hits

    def _disagreeing(self, first: int, decisions: Ints) -> Ints:
        """Pair a variant, if it can be, with the nearest of another group that disagrees."""
        group, settings = self.space.group, self.space.settings
        differs = decisions != decisions[first]
        if not (differs & (group != group[first])).any():
            first = int(differs.argmax())
        others = np.flatnonzero((decisions != decisions[first]) & (group != group[first]))
        gaps = np.abs(settings[others] - settings[first])
        return np.array([first, others[np.lexsort((gaps.sum(axis=1), (gaps > 0).sum(axis=1)))[0]]])

    def witnesses(self, finds: Sequence[Find]) -> tuple[Witness, ...]:
        """Keep the finds that are decided the same way again, each side in a call of its own."""
        if not finds:
            return ()
        space = self.space
        sides = np.stack([find.pair for find in finds], axis=1)
        again = np.column_stack([*map(self.decide, sides)])
        first, second = (plain_rows(space.frame(points)) for points in sides)
        witnesses = []
        for find, decisions, a, b in zip(finds, again, first, second, strict=True):
            if (find.decisions == decisions).all():
                classes = tuple(self._model.outcomes[code] for code in decisions)
                groups = tuple(space.groups[group] for group in space.group[find.pair[:, -1]])
                witnesses.append(Witness(a, b, classes, groups, find.origin))
        return tuple(witnesses)

    def made_up(self, find: Find, chance: Generator) -> Find:
        """Make a find that is nobody: each value gives way to another row's, or to a near one."""
        pair, rows = find.pair, self.space.rows
        for index, axis in enumerate(self.space.axes):
            nearby = (pair[0, index] + np.array([-1, 1])).clip(0, axis.size - 1)
            codes = np.append(chance.choice(rows[:, index], _DONORS), [*nearby, pair[0, index]])
            pairs = np.repeat(pair[None], len(codes), axis=0)
            pairs[:, :, index] = codes[:, None]
            decisions = self.decide(np.concatenate(pairs)).reshape(-1, 2)
            pair = pairs[(decisions == find.decisions).all(axis=1).argmax()]
        return find._replace(pair=pair)


def sample_uniformly(trials: Trials, chance: Generator) -> Counter[tuple[int, int]]:
    """Spend the budget by THEMIS's method, and count the decisions by group and class."""
    space = trials.space
    tally = Counter[tuple[int, int]]()
    members = [np.flatnonzero(space.group == group) for group in range(len(space.groups))]
    for drawn in uniform_points(space, trials.remaining, trials.batch_size, chance):
        points = drawn[[trials.remaining > 0 and trials.claim(point) for point in drawn]]
        decisions, _ = trials.test(points, ["random"] * len(points))
        for group, variants in enumerate(members):
            # One value of a band for each input keeps the count binomial.
            picked = decisions[np.arange(len(points)), chance.choice(variants, len(points))]
            tally.update({(group, code): int(n) for code, n in enumerate(np.bincount(picked))})
        if not trials.remaining:
            break
    return tally


def uniform_points(space: Space, count: int, batch: int, chance: Generator) -> Iterator[Points]:
    """Draw without replacement where inputs can be numbered. Among more, repeats are too rare."""
    sizes = space.sizes
    while space.size > _LARGEST_NUMBERED:
        yield chance.integers(sizes, size=(min(batch, count), len(sizes)))
    numbers = chance.choice(space.size, min(count, space.size), replace=False)
    for start in range(0, len(numbers), batch):
        rest, codes = numbers[start : start + batch], []
        for size in sizes[:-1]:
            rest, code = np.divmod(rest, size)
            codes.append(code)
        yield np.column_stack([*codes, chance.integers(sizes[-1], size=len(rest))])
