"""The people of a population file: the probability of any box of cells, and draws.

It fixes the first variable, and splits what is then left to do into parts that share no variable.
Parts that are alike are worked out once.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np
from gmpy2 import mpq

from fairverify._evidence.certificate.checker import enclosures
from fairverify._evidence.certificate.checker.enclosures import Number, ends, share
from fairverify._ir.arrays import Ints
from fairverify._ir.conditions import compares
from fairverify._ir.declared import (
    Axis,
    Extreme,
    Junction,
    Normal,
    Test,
    Total,
    Within,
    joined,
    leaves,
    tested_axes,
)
from fairverify._ir.variables import members

# By axis, its cells as the bits of an integer. An axis that is absent is free.
Cells = Mapping[int, int]
# A test, a law's place among the cases, and for a max or min the cell among the operands so far.
_Case = tuple[Test, int, int | None]
# An axis that is still to be drawn with its cases, or None with a condition as its one test.
_Task = tuple[int | None, tuple[_Case, ...]]
_MOST_REMEMBERED = 1_000_000


class People:
    def __init__(self, axes: Sequence[Axis], given: Test) -> None:
        self.axes = axes
        self._known = dict[tuple[Any, ...], Number]()
        self._part = cache(lambda tasks: _Part(self, tasks))
        self.mass_of, self.fixed = cache(self._mass_of), cache(self._fixed)
        self._masses, self.coarser = cache(enclosures.cell_masses), cache(self._coarser)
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
        return enclosures.normal_mass(axis, law, cells)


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
