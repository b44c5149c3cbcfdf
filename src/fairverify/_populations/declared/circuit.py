"""A declared population as sums and products, in which equal futures are one.

The axes form a forest: once an axis and those above it are drawn, its children's branches are
independent. All that matters of the past is what is left of the conditions further down, so pasts
that leave the same are one state. A chain of 40 variables thus has a few states each.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from fairverify._errors import InputError
from fairverify._ir.cells import Box, CellSet
from fairverify._ir.conditions import compares
from fairverify._ir.declared import (
    Axis,
    Extreme,
    Junction,
    Test,
    Total,
    Within,
    joined,
    leaves,
    tested_axes,
)
from fairverify._limits import MAX_POPULATION_STEPS
from fairverify._populations.declared.masses import ALL, NOTHING, CellMasses, Mass, is_zero, product

_MOST_REMEMBERED = 50_000


class Edge(NamedTuple):
    cells: CellSet
    # The state of each child.
    onward: tuple[int, ...]


class State(NamedTuple):
    # The case that applies, and its masses. An `Extreme` has all of its mass on one cell.
    case: int
    row: CellMasses
    # Cells that fail the condition have no edge.
    edges: Sequence[Edge]


@dataclass(frozen=True, eq=False)
class Circuit:
    """The population and a condition on it. Each root of the forest starts in state 0."""

    axes: Sequence[Axis]
    parents: Sequence[int | None]
    children: Sequence[Sequence[int]]
    states: Sequence[dict[int, State]]
    # The axes at which, or under which, the condition rules anything out.
    conditioned: frozenset[int]
    _numbers: dict[tuple[int, ...], int] = field(default_factory=dict)
    _messages: list[dict[int, Mass]] = field(default_factory=list)

    def within(self, box: Box) -> "Circuit":
        """With the box as a further condition, and without the states that it never reaches."""
        reached = [{0} if parent is None else set() for parent in self.parents]
        kept = []
        for axis, states in enumerate(self.states):
            by_number, allowed = {}, box.get(axis, -1)
            for number in sorted(reached[axis]):
                case, row, edges = states[number]
                edges = [Edge(e.cells & allowed, e.onward) for e in edges if e.cells & allowed]
                by_number[number] = State(case, row, edges)
                for place, child in enumerate(self.children[axis]):
                    reached[child].update(edge.onward[place] for edge in edges)
            kept.append(by_number)
        conditioned = self.conditioned | with_ancestors(box, self.parents)
        return Circuit(self.axes, self.parents, self.children, kept, conditioned)

    def mass(self, box: Box) -> Mass:
        """The probability of the box together with the condition."""
        messages = self.messages(box)
        return product([own[0] for at, own in messages.items() if self.parents[at] is None])

    def messages(self, box: Box) -> dict[int, dict[int, Mass]]:
        """By axis and state, the probability of all that is asked from there down, if anything is.

        A tree's paths share most of their conditions, so these are remembered.
        """
        if len(self._messages) > _MOST_REMEMBERED:
            self._numbers.clear()
            self._messages.clear()
        numbers: dict[int, int] = {}
        for axis in sorted(self.conditioned | with_ancestors(box, self.parents), reverse=True):
            below = [numbers.get(child, -1) for child in self.children[axis]]
            key = (axis, box.get(axis, -1), *below)
            if key not in self._numbers:
                self._numbers[key] = len(self._messages)
                self._messages.append(self._message(axis, key[1], below))
            numbers[axis] = self._numbers[key]
        return {axis: self._messages[number] for axis, number in numbers.items()}

    def _message(self, axis: int, allowed: CellSet, below: Sequence[int]) -> dict[int, Mass]:
        asked = [(at, self._messages[number]) for at, number in enumerate(below) if number >= 0]
        message = {}
        for number, (_, row, edges) in self.states[axis].items():
            total = NOTHING
            for cells, onward in edges:
                if cells & allowed:
                    factors = (own[onward[at]] for at, own in asked)
                    total += product([row.mass(cells & allowed), *factors])
            message[number] = total
        return message


def with_ancestors(axes: Iterable[int], parents: Sequence[int | None]) -> frozenset[int]:
    found: set[int] = set()
    for start in axes:
        axis: int | None = start
        while axis is not None and axis not in found:
            found.add(axis)
            axis = parents[axis]
    return frozenset(found)


class DrawStep(NamedTuple):
    """From a state, each of these cells is drawn with `row.mass(cell) * factor`."""

    case: int
    row: CellMasses
    cells: CellSet
    factor: Mass
    onward: tuple[int, ...]

    def chance(self, cells: CellSet = -1) -> Mass:
        return product([self.row.mass(self.cells & cells), self.factor])


def steps_of(circuit: Circuit, wanted: Iterable[int]) -> dict[int, dict[int, list[DrawStep]]]:
    """Works the condition into the probabilities, so that people can be drawn step by step.

    Gives the steps from each state with anyone, for the wanted axes and those above them.
    """
    messages, steps = circuit.messages({}), {}
    reached = [{0} if parent is None else set() for parent in circuit.parents]

    def message(axis: int, state: int) -> Mass:
        return messages[axis][state] if axis in messages else ALL

    for axis in sorted(with_ancestors(wanted, circuit.parents)):
        by_state = steps[axis] = {number: list[DrawStep]() for number in sorted(reached[axis])}
        for number in by_state:
            case, row, edges = circuit.states[axis][number]
            for cells, onward in edges:
                below = product([*map(message, circuit.children[axis], onward)])
                if not is_zero(below):
                    factor = below / message(axis, number)
                    by_state[number].append(DrawStep(case, row, cells, factor, onward))
                    for child, state in zip(circuit.children[axis], onward, strict=True):
                        reached[child].add(state)
    return steps


class _Case(NamedTuple):
    test: Test
    number: int
    # For an `Extreme`, its cell among the operands so far.
    cell: int | None


# What is left of an axis: the cases that may still apply, and of the parts of the condition that
# end with it.
_Left = tuple[tuple[_Case, ...], Test]


def build_circuit(axes: Sequence[Axis], given: Test) -> Circuit:
    return _Builder(axes, given).circuit()


class _Builder:
    def __init__(self, axes: Sequence[Axis], given: Test) -> None:
        self.axes, self.steps = axes, 0
        ending: list[list[Test]] = [[] for _ in axes]
        for part in given.parts if isinstance(given, Junction) and given.is_all else [given]:
            ending[max(tested_axes(part), default=0)].append(part)
        # By axis: each distinct remainder under its number. Number 0 is the whole.
        self.left: list[list[_Left]] = [
            [(self._whole_cases(axis), joined(parts, is_all=True))]
            for axis, parts in zip(axes, ending, strict=True)
        ]
        self.numbers = [{own[0]: 0} for own in self.left]
        self.among = cache(lambda operand, axis: axes[operand].cells_among(axes[axis].cuts))
        self.reads = [self._reads(index) for index in range(len(axes))]
        self.parents = _forest(self.reads)
        self.children: list[list[int]] = [[] for _ in axes]
        # By axis: those at or under it of which something has been fixed on the way there.
        self.waiting: list[list[int]] = [[] for _ in axes]
        self.classes: list[set[CellSet]] = [set() for _ in axes]
        for index, reads in enumerate(self.reads):
            if (parent := self.parents[index]) is not None:
                self.children[parent].append(index)
            above, first = index, min(reads, default=index)
            while above > first and (parent := self.parents[above]) is not None:
                self.waiting[above].append(index)
                above = parent
            self._note_classes(index)
        self.advance, self.row = cache(self._advance), cache(self._row)

    def circuit(self) -> Circuit:
        # By axis: the number of each state, which is a remainder for each waiting axis.
        pasts: list[dict[tuple[int, ...], int]] = [{} for _ in self.axes]
        states = []
        for axis, parent in enumerate(self.parents):
            classes = [self.axes[axis].whole]
            for cells in self.classes[axis]:
                classes = [
                    part
                    for numbered in classes
                    for part in (numbered & cells, numbered & ~cells)
                    if part
                ]
            numbered = {(): 0} if parent is None else pasts[axis]
            states.append(
                {n: self._state(axis, past, classes, pasts) for past, n in numbered.items()}
            )
        asked = [axis for axis, numbered in enumerate(self.left) if numbered[0][1] is not True]
        conditioned = with_ancestors(asked, self.parents)
        return Circuit(self.axes, self.parents, self.children, states, conditioned)

    def _state(
        self,
        axis: int,
        past: tuple[int, ...],
        classes: Sequence[CellSet],
        pasts: list[dict[tuple[int, ...], int]],
    ) -> State:
        left = dict(zip(self.waiting[axis], past, strict=True))
        (case,), condition = self.left[axis][left.get(axis, 0)]
        row = self.row(axis, case.number, case.cell)
        edges: dict[tuple[int, ...], CellSet] = {}
        for cells in classes:
            self.steps += 1 + len(past) // 16
            cell = cells.bit_length() - 1
            if not cells & row.support or not _fixed(condition, axis, cell):
                continue
            after = [
                tuple(self.advance(to, left.get(to, 0), axis, cell) for to in self.waiting[child])
                for child in self.children[axis]
            ]
            if not any(-1 in each for each in after):
                pairs = zip(self.children[axis], after, strict=True)
                onward = tuple(pasts[c].setdefault(each, len(pasts[c])) for c, each in pairs)
                edges[onward] = edges.get(onward, 0) | cells & row.support
        if self.steps > MAX_POPULATION_STEPS:
            raise InputError(
                f"By the variable {self.axes[axis].name!r}, the population has too many different "
                f"pasts to keep apart (the limit is {MAX_POPULATION_STEPS:,} steps). Let cases "
                "depend on fewer variables, or put each variable next to those that it depends on."
            )
        return State(case.number, row, [Edge(cells, onward) for onward, cells in edges.items()])

    def _advance(self, to: int, number: int, drawn: int, cell: int) -> int:
        """The number of what is left of axis `to` once `at` is in a cell, or -1 if nothing is."""
        if drawn not in self.reads[to]:
            return number
        cases, condition = self.left[to][number]
        self.steps += len(cases) // 16
        if (condition := _fixed(condition, drawn, cell)) is False:
            return -1
        kept = []
        for test, case, so_far in cases:
            law = self.axes[to].cases[case][1]
            if isinstance(law, Extreme) and drawn in law.operands:
                cells = [self.among(drawn, to)[cell], *(() if so_far is None else (so_far,))]
                so_far = max(cells) if law.is_max or self.axes[to].missing in cells else min(cells)
            if (test := _fixed(test, drawn, cell)) is not False:
                kept.append(_Case(test, case, so_far))
            if test is True:
                break
        left = tuple(kept), condition
        if left not in self.numbers[to]:
            self.numbers[to][left] = len(self.left[to])
            self.left[to].append(left)
        return self.numbers[to][left]

    def _row(self, index: int, case: int, cell: int | None) -> CellMasses:
        axis = self.axes[index]
        if not isinstance(law := axis.cases[case][1], Extreme):
            return CellMasses.of(axis, law)
        assert cell is not None
        return CellMasses(1 << cell, lambda start, stop: ALL)

    def _whole_cases(self, axis: Axis) -> tuple[_Case, ...]:
        cases = []
        for number, (test, law) in enumerate(axis.cases):
            start = law.number if isinstance(law, Extreme) else None
            if test is not False:
                cases.append(_Case(test, number, None if start is None else axis.cell_of(start)))
            if test is True:
                break
        return tuple(cases)

    def _reads(self, axis: int) -> set[int]:
        """The earlier axes that an axis's cases and its parts of the condition look at."""
        cases, condition = self.left[axis][0]
        reads = tested_axes(condition).union(*(tested_axes(case.test) for case in cases))
        return reads.union(self._operands(axis)) - {axis}

    def _operands(self, axis: int) -> list[int]:
        laws = (law for _, law in self.axes[axis].cases if isinstance(law, Extreme))
        return [operand for law in laws for operand in law.operands]

    def _note_classes(self, index: int) -> None:
        """The sets of other axes' cells that this one tells apart."""
        cases, condition = self.left[index][0]
        for leaf in (
            each for test in (condition, *(c.test for c in cases)) for each in leaves(test)
        ):
            if isinstance(leaf, Within):
                self.classes[leaf.axis].add(leaf.cells)
            else:
                for axis, numbers in leaf.terms:
                    self.classes[axis].update(_alike(numbers))
        for operand in self._operands(index):
            self.classes[operand].update(_alike(self.among(operand, index)))


def _alike(by_cell: Sequence[object]) -> Iterable[CellSet]:
    found: dict[object, CellSet] = {}
    for cell, value in enumerate(by_cell):
        found[value] = found.get(value, 0) | 1 << cell
    return found.values()


def _forest(reads: Sequence[set[int]]) -> list[int | None]:
    """Each axis's parent: the last one that it, or any axis under it, looks at."""
    above = [set(own) for own in reads]
    parents: list[int | None] = [None] * len(reads)
    for axis in reversed(range(len(reads))):
        if above[axis]:
            parent = parents[axis] = max(above[axis])
            above[parent] |= above[axis] - {parent}
    return parents


def _fixed(test: Test, axis: int, cell: int) -> Test:
    if isinstance(test, Within):
        return bool(test.cells >> cell & 1) if test.axis == axis else test
    if isinstance(test, Junction):
        return joined([_fixed(part, axis, cell) for part in test.parts], is_all=test.is_all)
    if isinstance(test, bool):
        return test
    bound = test.bound
    for number in (numbers[cell] for at, numbers in test.terms if at == axis):
        if number is None:
            return not test.wanted
        bound -= number
    if rest := tuple(term for term in test.terms if term[0] != axis):
        return Total(rest, test.sign, bound, test.wanted)
    return compares(0 * bound, test.sign, bound) == test.wanted
