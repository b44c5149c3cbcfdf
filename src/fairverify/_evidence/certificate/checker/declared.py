"""A population file, with every probability derived again: of cells, of boxes, and of each rate.

A probability is a fraction, or two floats around it. MPFR rounds every operation on those in the
direction asked for. The prover uses another library.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from gmpy2 import RoundDown, RoundUp, context, mpfr, mpq

from fairverify._evidence.certificate.checker.claims import Ends, Span, read_ends, require
from fairverify._evidence.certificate.checker.judgement import Entry, Slice
from fairverify._evidence.certificate.checker.model import Box, Draw, Parts
from fairverify._ir.arrays import Ints
from fairverify._ir.conditions import compares
from fairverify._ir.declared import (
    Axis,
    Bins,
    DeclaredProblem,
    Extreme,
    Junction,
    Normal,
    Points,
    Test,
    Total,
    Within,
    joined,
    leaves,
    tested_axes,
)
from fairverify._ir.variables import cell_flags, cell_set, members, runs

_BITS, _MOST_BITS = 256, 8192
_DOWN, _UP = context(precision=_BITS, round=RoundDown), context(precision=_BITS, round=RoundUp)
# An `mpq`, or `Between`.
Number = Any
# By axis, its cells as the bits of an integer. An axis that is absent is free.
Cells = Mapping[int, int]
# A test, a law's place among the cases, and for a max or min the cell among the operands so far.
_Case = tuple[Test, int, int | None]
# An axis that is still to be drawn with its cases, or None with a condition as its one test.
_Task = tuple[int | None, tuple[_Case, ...]]
_MOST_REMEMBERED = 1_000_000
# A claimed end may be rounded outwards, but by no more than this.
_ROUNDING = Fraction(1, 2**40)


@dataclass(frozen=True)
class Between:
    """A number above 0."""

    low: Any
    high: Any

    def __add__(self, other: Number) -> "Between":
        low, high = _floats(other)
        return Between(_DOWN.add(self.low, low), _UP.add(self.high, high))

    def __mul__(self, other: Number) -> Number:
        low, high = _floats(other)
        return Between(_DOWN.mul(self.low, low), _UP.mul(self.high, high)) if other else other

    __radd__, __rmul__ = __add__, __mul__


def ends(number: Number) -> tuple[Any, Any]:
    return (number.low, number.high) if isinstance(number, Between) else (number, number)


def share(part: Number, whole: Number) -> Number:
    if not part or not (isinstance(part, Between) or isinstance(whole, Between)):
        return part and part / whole
    (low, high), (least, most) = _floats(part), _floats(whole)
    return Between(_DOWN.div(low, most), min(_UP.div(high, least), mpfr(1)))


def _floats(number: Number, down: Any = _DOWN, up: Any = _UP) -> tuple[Any, Any]:
    low, high = ends(number)
    return mpfr(low, 0, down), mpfr(high, 0, up)


def cell_masses(axis: Axis, law: Points | Bins) -> dict[int, Number]:
    """Give the probability of each cell that has any."""
    masses: dict[int, Number] = {}
    if isinstance(law, Points):
        for point, weight in zip(law.points, law.weights, strict=True):
            cell = axis.cell_of(point)
            masses[cell] = masses.get(cell, 0) + mpq(weight)
    else:
        for (low, high), weight in zip(pairwise(law.edges), law.weights, strict=True):
            first, last = axis.cell_of(low), axis.cell_of(high)
            inside = [low, *(number for number, _ in axis.cuts[first:last]), high]
            for cell, (start, stop) in enumerate(pairwise(inside), first):
                masses[cell] = masses.get(cell, 0) + mpq(weight * (stop - start) / (high - low))
    return {cell: mass for cell, mass in masses.items() if mass}


def normal_mass(axis: Axis, law: Normal, cells: int) -> Number:
    edges = [None, *(number for number, _ in axis.cuts), None]
    # Cells without probability may join their neighbours, so that no needless end is rounded.
    for cell, (high, _) in enumerate(axis.cuts):
        cells |= (high == edges[cell] or (law.is_log and high <= 0)) << cell
    spans = runs(cells & axis.whole >> 1)
    return sum((_between(law, edges[start], edges[stop]) for start, stop in spans), mpq(0))


def _between(law: Normal, low: Fraction | None, high: Fraction | None) -> Number:
    """Enclose the probability between two numbers. None is no end."""
    if law.is_log and low is not None and low <= 0:
        low = None
    if high is not None and (high == low or (law.is_log and high <= 0)):
        return mpq(0)
    median = (1 if law.mean == 0 else None) if law.is_log else law.mean
    if all(end is None or end == median for end in (low, high)):
        return mpq(1) if low is high else mpq(1, 2)
    bits = _BITS
    while True:
        down, up = (context(precision=bits, round=way) for way in (RoundDown, RoundUp))
        start = (mpfr("-inf"),) * 2 if low is None else _scaled(law, low, down, up)
        stop = (mpfr("inf"),) * 2 if high is None else _scaled(law, high, down, up)
        if stop[1] < 0:
            # By symmetry, so that the difference is one of two small numbers.
            start, stop = ((down.minus(own[1]), up.minus(own[0])) for own in (stop, start))
        least = max(down.div(down.sub(down.erfc(start[1]), up.erfc(stop[0])), 2), mpfr(0))
        most = up.div(up.sub(up.erfc(start[0]), down.erfc(stop[1])), 2)
        if up.sub(most, least) <= down.div(least, 2**128) or (bits := 2 * bits) > _MOST_BITS:
            return Between(least, most)


def _scaled(law: Normal, number: Fraction, down: Any, up: Any) -> tuple[Any, Any]:
    """Its distance from the mean, in the units of erfc."""
    low, high = _floats(mpq(number), down, up)
    low, high = (down.log(low), up.log(high)) if law.is_log else (low, high)
    least, most = _floats(mpq(law.mean), down, up)
    low, high = down.sub(low, most), up.sub(high, least)
    least, most = _floats(mpq(2 * law.variance), down, up)
    units = down.sqrt(least), up.sqrt(most)
    return min(down.div(low, unit) for unit in units), max(up.div(high, unit) for unit in units)


class People:
    """Weighs a box of cells by fixing the first variable, and splitting what is then left to do
    into parts that share no variable. Parts that are alike are worked out once.
    """

    def __init__(self, axes: Sequence[Axis], given: Test) -> None:
        self.axes = axes
        self._known = dict[tuple[Any, ...], Number]()
        self._part = cache(lambda tasks: _Part(self, tasks))
        self.mass_of, self.fixed = cache(self._mass_of), cache(self._fixed)
        self._masses, self.coarser = cache(cell_masses), cache(self._coarser)
        tasks: list[_Task] = [*enumerate(_cut(_cases(axis)) for axis in axes)]
        conditions = given.parts if isinstance(given, Junction) and given.is_all else [given]
        self._is_empty = given is False
        tasks += [(None, ((test, 0, None),)) for test in conditions if not isinstance(test, bool)]
        self._roots = self.parts(tasks, -1)

    def mass(self, box: Cells) -> Number:
        """The probability of the box together with the condition."""
        return mpq(0) if self._is_empty else self._product(self._roots, box)

    def draw(self, box: Cells, count: int, rng: np.random.Generator) -> list[Ints]:
        """Each axis's cells, among those in the box who meet the condition."""
        cells: list[Ints] = [np.zeros(count, np.intp) for _ in self.axes]
        waiting: list[dict[_Part, list[Ints]]] = [defaultdict(list) for _ in self.axes]
        for root in self._roots:
            waiting[root.axis][root].append(np.arange(count))
        for axis, parts in enumerate(waiting):
            for part, pieces in parts.items():
                rows = np.concatenate(pieces)
                whole = self._product([part], box)
                options, chances = [], []
                for branch, rest in part.branches:
                    after = self._product(rest, box)
                    for cell in members(branch & box.get(axis, branch)):
                        options.append((cell, rest))
                        chances.append(float(ends(share(part.mass(1 << cell) * after, whole))[0]))
                chosen = rng.choice(len(options), len(rows), p=chances)
                cells[axis][rows] = np.array([cell for cell, _ in options])[chosen]
                for option in np.unique(chosen).tolist():
                    for later in options[option][1]:
                        waiting[later.axis][later].append(rows[chosen == option])
        return cells

    def _product(self, parts: Sequence["_Part"], box: Cells) -> Number:
        if len(self._known) > _MOST_REMEMBERED:
            self._known.clear()
        found: dict[_Part, Number] = {}
        pending = list(parts)
        while pending:
            part = pending[-1]
            asked = [(axis, box[axis]) for axis in sorted(part.axes.intersection(box))]
            key = (part, *asked)
            allowed = box.get(part.axis, -1)
            if (asked or part.is_conditioned) and key not in self._known:
                branches = [(own & allowed, rest) for own, rest in part.branches if own & allowed]
                if unknown := [each for _, rest in branches for each in rest if each not in found]:
                    pending += unknown
                    continue
                terms = (_times(part.mass(cells), rest, found) for cells, rest in branches)
                self._known[key] = sum(terms, mpq(0))
            found[pending.pop()] = self._known.get(key, mpq(1))
        return _times(mpq(1), parts, found)

    def parts(self, tasks: Sequence[_Task], drawn: int) -> tuple["_Part", ...]:
        """The tasks in groups that share no axis after `drawn`."""
        joins: dict[int, int] = {}

        def root(axis: int) -> int:
            while joins.setdefault(axis, axis) != axis:
                joins[axis] = axis = joins[joins[axis]]
            return axis

        reads = [[axis for axis in self.reads(task) if axis > drawn] for task in tasks]
        for first, *others in reads:
            for axis in others:
                joins[root(axis)] = root(first)
        groups = defaultdict(list)
        for task, axes in zip(tasks, reads, strict=True):
            groups[root(axes[0])].append(task)
        return tuple(self._part(tuple(each)) for each in groups.values())

    def reads(self, task: _Task) -> Iterator[int]:
        axis, cases = task
        for test, number, _ in cases:
            yield from tested_axes(test)
            if axis is not None and isinstance(law := self.axes[axis].cases[number][1], Extreme):
                yield from law.operands
        yield from () if axis is None else (axis,)

    def _fixed(self, task: _Task, drawn: int, cell: int) -> _Task:
        axis = task[0]
        cases = []
        for test, number, so_far in task[1]:
            law = None if axis is None else self.axes[axis].cases[number][1]
            if axis is not None and isinstance(law, Extreme) and drawn in law.operands:
                coarse = self.coarser(drawn, axis)[cell]
                both = (coarse, coarse if so_far is None else so_far)
                so_far = max(both) if law.is_max or self.axes[axis].missing in both else min(both)
            cases.append((_given_cell(test, drawn, cell), number, so_far))
        return axis, _cut(cases)

    def _coarser(self, operand: int, result: int) -> tuple[int, ...]:
        return self.axes[operand].cells_among(self.axes[result].cuts)

    def _mass_of(self, index: int, number: int, so_far: int | None, cells: int) -> Number:
        axis = self.axes[index]
        law = self.axes[index].cases[number][1]
        if isinstance(law, Extreme):
            return mpq(cells >> (so_far or 0) & 1)
        if not isinstance(law, Normal):
            masses = self._masses(axis, law)
            some = members(cells) if cells.bit_count() < len(masses) else masses
            return sum((masses.get(cell, 0) for cell in some if cells >> cell & 1), mpq(0))
        return normal_mass(axis, law, cells)


class _Part:
    """Tasks that hang together. The first is an axis whose case is settled."""

    def __init__(self, people: People, tasks: tuple[_Task, ...]) -> None:
        self._people, ((axis, (self._case,)), *self._others) = people, tasks
        assert axis is not None
        self.axis = axis
        self.axes = {axis for axis, _ in tasks if axis is not None}
        self.is_conditioned = len(self.axes) < len(tasks)

    def mass(self, cells: int) -> Number:
        return self._people.mass_of(self.axis, *self._case[1:], cells)

    @cached_property
    def branches(self) -> list[tuple[int, tuple["_Part", ...]]]:
        """The cells that meet the conditions, by what they leave to do."""
        found: dict[tuple[_Part, ...], int] = defaultdict(int)
        for cells in filter(self.mass, self._alike_cells()):
            cell = cells.bit_length() - 1
            left = [self._people.fixed(task, self.axis, cell) for task in self._others]
            if all(cases for _, cases in left):
                left = [task for task in left if task != (None, ((True, 0, None),))]
                found[self._people.parts(left, self.axis)] |= cells
        return [(cells, rest) for rest, cells in found.items()]

    def _alike_cells(self) -> list[int]:
        people, index = self._people, self.axis
        tests = {leaf for _, cases in self._others for case in cases for leaf in leaves(case[0])}
        classes = [people.axes[index].whole]
        for cells in [t.cells for t in tests if isinstance(t, Within) and t.axis == index]:
            classes = [part for own in classes for part in (own & cells, own & ~cells) if part]
        # Where its value itself is used, each cell stands alone.
        sums = (axis for leaf in tests if isinstance(leaf, Total) for axis, _ in leaf.terms)
        laws = (people.axes[a].cases[n][1] for a, own in self._others if a for _, n, _ in own)
        if index in sums or any(isinstance(law, Extreme) and index in law.operands for law in laws):
            return [1 << cell for cell in members(people.axes[index].whole)]
        return classes


def _times(mass: Number, parts: Sequence[_Part], found: Mapping[_Part, Number]) -> Number:
    for part in parts:
        mass = mass and mass * found[part]
    return mass


def _cases(axis: Axis) -> Iterator[_Case]:
    for number, (test, law) in enumerate(axis.cases):
        start = law.number if isinstance(law, Extreme) else None
        yield test, number, None if start is None else axis.cell_of(start)


def _cut(cases: Iterable[_Case]) -> tuple[_Case, ...]:
    """Without the cases that can no longer apply."""
    kept = []
    for case in (case for case in cases if case[0] is not False):
        kept.append(case)
        if case[0] is True:
            break
    return tuple(kept)


def _given_cell(test: Test, axis: int, cell: int) -> Test:
    if isinstance(test, Junction):
        return joined([_given_cell(part, axis, cell) for part in test.parts], is_all=test.is_all)
    if isinstance(test, Within) and test.axis == axis:
        return bool(test.cells >> cell & 1)
    if not isinstance(test, Total):
        return test
    added = [numbers[cell] for at, numbers in test.terms if at == axis]
    if None in added:
        return not test.wanted
    rest = test._replace(
        terms=tuple(term for term in test.terms if term[0] != axis),
        bound=test.bound - sum(filter(None, added)),
    )
    return rest if rest.terms else compares(0 * rest.bound, rest.sign, rest.bound) == rest.wanted


class PopulationFile:
    def __init__(self, certificate: Any, problem: DeclaredProblem) -> None:
        self._problem = problem
        self.model = problem.model
        self.slices = list[Slice]()
        populations = certificate["report"]["populations"]
        require([*populations] == ["declared"], "it is not about a population file")
        self._claimed = populations["declared"]["groups"]
        self._on_axis = cache(self._axis_cells)
        people = {axes: People(axes, problem.given) for axes in {problem.axes, problem.unlabelled}}
        for index, (axis, _) in enumerate(problem.inputs):
            taken = self._on_axis(index, self.model.variables[index].domain)
            refused = (p.mass({axis: problem.axes[axis].whole & ~taken}) for p in people.values())
            require(not any(refused), "the model refuses some of the people")
        self._people = [people[problem.axes_of(part.rate)] for part in problem.slices]
        rates = len({part.rate for part in problem.slices})
        for index, part in enumerate(problem.slices):
            place = index // rates
            true = share(*map(self._people[index].mass, (part.box, {})))
            low, high = _holding(self._claimed[place]["shares"][part.rate], true, true, "share")
            require(low or not high, "a share may be 0")
            slack = high / low if low else Fraction(1)
            self.slices.append(Slice(place, part.group.values, part.rate, 0, False, low, slack))

    def facts(self, policy: Entry) -> Entry:
        """Give what else the report must say."""
        table = dict.fromkeys(("rows", "unknown_group_rows", "unlabelled_rows"), 0)
        return {"pooled": False, "table": table}

    def rates(self, population: str, partitions: Sequence[Parts]) -> list[Span]:
        """Give the claimed bounds, once they are seen to hold the true rates."""
        (parts,) = partitions
        by_mark = [[*map(self._on_axes, boxes)] for boxes in parts.values()]
        return [self._rate(index, by_mark) for index in range(len(self.slices))]

    def drawing(self, population: str) -> Draw:
        def draw(index: int, count: int, rng: np.random.Generator) -> list[Ints]:
            cells = self._people[index].draw(self._problem.slices[index].box, count, rng)
            return [np.take(recoded, cells[axis]) for axis, recoded in self._problem.inputs]

        return draw

    def _rate(self, index: int, by_mark: Sequence[Sequence[Cells]]) -> Span:
        people = self._people[index]
        members = self._problem.slices[index].box
        if not (whole := people.mass(members)):
            return None

        def mass(box: Cells) -> Number:
            both = {axis: cells & box.get(axis, cells) for axis, cells in members.items()}
            return people.mass({**box, **both})

        yes, no, maybe = (sum(map(mass, boxes), mpq(0)) for boxes in by_mark)
        least = share(yes, whole) if no or maybe else mpq(1)
        most = share(yes + maybe, whole) if no else mpq(1)
        part = self.slices[index]
        return _holding(self._claimed[part.place]["rates"][part.rate], least, most, "rate")

    def _on_axes(self, box: Box) -> Cells:
        """Turn the cells of the model's variables into those of the file's."""
        return {
            self._problem.inputs[index][0]: self._on_axis(index, cells)
            for index, cells in enumerate(box)
            if cells != self.model.variables[index].domain
        }

    def _axis_cells(self, variable: int, cells: int) -> int:
        flags = cell_flags(cells, self.model.variables[variable].size)
        return cell_set(flags.take(self._problem.inputs[variable][1]))


def _holding(claimed: Any, least: Number, most: Number, what: str) -> Ends:
    (lower, upper) = read_ends(claimed)
    low = ends(least)[0]
    high = ends(most)[1]
    is_sound = mpq(lower) <= low and high <= mpq(upper)
    is_tight = low <= mpq(lower + _ROUNDING) and mpq(upper - _ROUNDING) <= high
    require(
        is_sound and is_tight,
        f"a {what} is claimed to be from {float(lower):.17g} to {float(upper):.17g}, but "
        f"recomputing gives {float(low):.17g} to {float(high):.17g}",
    )
    return lower, upper
