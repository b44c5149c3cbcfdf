"""A declared population as sums and products, in which equal futures are one.

The axes form a forest: once an axis and those above it are drawn, its children's branches are
independent. All that matters of the past is what is left of the conditions further down, so pasts
that leave the same are one state. A chain of 40 variables thus has a few states each.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import chain, starmap
from typing import NamedTuple

from fairverify._errors import InputError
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
from fairverify._ir.variables import Box, CellSet
from fairverify._limits import MAX_POPULATION_STEPS
from fairverify._populations.declared.masses import NOTHING, CellMasses, Mass, is_zero, product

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


class DrawStep(NamedTuple):
    """From a state, each of these cells is drawn with `row.mass(cell) * factor`."""

    case: int
    row: CellMasses
    cells: CellSet
    factor: Mass
    onward: tuple[int, ...]

    def chance(self, cells: CellSet = -1) -> Mass:
        return product([self.row.mass(self.cells & cells), self.factor])


# By state, the probability of all that is asked from one axis down.
_Message = dict[int, Mass]


@dataclass(frozen=True, eq=False)
class Circuit:
    """The population and a condition on it. Each root of the forest starts in state 0."""

    axes: Sequence[Axis]
    parents: Sequence[int | None]
    children: Sequence[Sequence[int]]
    states: Sequence[dict[int, State]]
    # The axes at which the condition rules anything out.
    conditioned: frozenset[int]
    # A tree's paths share most of their conditions, so messages are remembered.
    _known: dict[tuple[int, ...], _Message] = field(default_factory=dict)

    def within(self, box: Box) -> "Circuit":
        """With the box as a further condition, and without the states that it never reaches."""
        reached, kept = defaultdict[int, set[int]](set), []
        for axis, states in enumerate(self.states):
            by_number, allowed = {}, box.get(axis, -1)
            for number in [0] if self.parents[axis] is None else sorted(reached[axis]):
                case, row, edges = states[number]
                edges = [Edge(e.cells & allowed, e.onward) for e in edges if e.cells & allowed]
                by_number[number] = State(case, row, edges)
                for place, child in enumerate(self.children[axis]):
                    reached[child].update(edge.onward[place] for edge in edges)
            kept.append(by_number)
        return Circuit(self.axes, self.parents, self.children, kept, self.conditioned.union(box))

    def mass(self, box: Box) -> Mass:
        """The probability of the box together with the condition."""
        messages = self._messages(box)
        return product([messages[axis][0] for axis in messages if self.parents[axis] is None])

    def steps(self, wanted: Iterable[int]) -> dict[int, dict[int, list[DrawStep]]]:
        """Works the condition into the probabilities, so that people can be drawn step by step.

        Gives the steps from each state with anyone, for the wanted axes and those above them.
        """
        messages, reached, steps = self._messages({}), defaultdict[int, set[int]](set), {}
        for axis in sorted(self._with_ancestors(wanted)):
            by_state = steps[axis] = defaultdict[int, list[DrawStep]](list)
            for number in [0] if self.parents[axis] is None else sorted(reached[axis]):
                case, row, edges = self.states[axis][number]
                for cells, onward in edges:
                    below = list(zip(self.children[axis], onward, strict=True))
                    factor = product([messages[c][state] for c, state in below if c in messages])
                    if is_zero(factor):
                        continue
                    factor /= messages[axis][number] if axis in messages else 1
                    by_state[number].append(DrawStep(case, row, cells, factor, onward))
                    for child, state in below:
                        reached[child].add(state)
        return dict(steps)

    def _messages(self, box: Box) -> dict[int, _Message]:
        """Those of the axes from which down anything is asked."""
        if len(self._known) > _MOST_REMEMBERED:
            self._known.clear()
        messages: dict[int, _Message] = {}
        for axis in sorted(self._with_ancestors([*self.conditioned, *box]), reverse=True):
            allowed, below = box.get(axis, -1), [*map(messages.get, self.children[axis])]
            key = (axis, allowed, *map(id, below))
            if key not in self._known:
                states = self.states[axis].items()
                self._known[key] = {n: _chance(state, allowed, below) for n, state in states}
            messages[axis] = self._known[key]
        return messages

    def _with_ancestors(self, axes: Iterable[int]) -> set[int]:
        found, waiting = set[int](), list[int | None](axes)
        while waiting:
            if (axis := waiting.pop()) is not None and axis not in found:
                found.add(axis)
                waiting.append(self.parents[axis])
        return found


def _chance(state: State, allowed: CellSet, below: Sequence[_Message | None]) -> Mass:
    """The probability of an allowed cell, together with all that is asked of the children."""
    asked, total = [(place, message) for place, message in enumerate(below) if message], NOTHING
    for cells, onward in state.edges:
        if cells & allowed:
            factors = (message[onward[place]] for place, message in asked)
            total += product([state.row.mass(cells & allowed), *factors])
    return total


class _Case(NamedTuple):
    test: Test
    number: int
    # For an `Extreme`, its cell among the operands so far.
    cell: int | None


# What is left of an axis: the cases that may still apply, and of the parts of the condition that
# end with it.
_Left = tuple[tuple[_Case, ...], Test]
# The number of what is left of each waiting axis.
_Past = tuple[int, ...]


class CircuitBuilder:
    """Follows the axes in order, and keeps apart only the pasts that leave different futures."""

    def __init__(self, axes: Sequence[Axis], given: Test) -> None:
        self.axes = axes
        self.steps = 0
        self.among = cache(lambda operand, axis: axes[operand].cells_among(axes[axis].cuts))
        self.advance = cache(self._advance)
        self.row = cache(self._row)
        ending: list[list[Test]] = [[] for _ in axes]
        for part in given.parts if isinstance(given, Junction) and given.is_all else [given]:
            ending[max(tested_axes(part), default=0)].append(part)
        # By axis: each distinct remainder under its number. Number 0 is the whole.
        self.left: list[list[_Left]] = [
            [(_open_cases(_all_cases(axis)), joined(parts, is_all=True))]
            for axis, parts in zip(axes, ending, strict=True)
        ]
        self.numbers = [{remainders[0]: 0} for remainders in self.left]
        asked = [set(self._told_apart(index)) for index in range(len(axes))]
        # By axis: the earlier ones that it looks at, and its cells in classes that nothing parts.
        self.reads = [{other for other, _ in sets} - {index} for index, sets in enumerate(asked)]
        self.classes = [[axis.whole] for axis in axes]
        for index, cells in set().union(*asked):
            halves = ((kind & cells, kind & ~cells) for kind in self.classes[index])
            self.classes[index] = [half for pair in halves for half in pair if half]
        self.parents = _forest(self.reads)
        self.children: list[list[int]] = [[] for _ in axes]
        # By axis: those at or under it of which something has been fixed on the way there.
        self.waiting: list[list[int]] = [[] for _ in axes]
        for index, reads in enumerate(self.reads):
            if (parent := self.parents[index]) is not None:
                self.children[parent].append(index)
            above, first = index, min(reads, default=index)
            while above > first and (parent := self.parents[above]) is not None:
                self.waiting[above].append(index)
                above = parent
        # By axis: the number of each past that leads to it.
        self.pasts: list[dict[_Past, int]] = [{(): 0} if p is None else {} for p in self.parents]

    def circuit(self) -> Circuit:
        states = [
            {number: self._state(axis, past) for past, number in pasts.items()}
            for axis, pasts in enumerate(self.pasts)
        ]
        asked = frozenset(axis for axis, left in enumerate(self.left) if left[0][1] is not True)
        return Circuit(self.axes, self.parents, self.children, states, asked)

    def _state(self, axis: int, past: _Past) -> State:
        left, children = dict(zip(self.waiting[axis], past, strict=True)), self.children[axis]
        (case,), condition = self.left[axis][left.get(axis, 0)]
        row = self.row(axis, case.number, case.cell)
        edges: dict[tuple[int, ...], CellSet] = defaultdict(int)
        for cells in self.classes[axis]:
            self.steps += 1 + len(past) // 16
            cell = cells.bit_length() - 1
            if not cells & row.support or not _fixed(condition, axis, cell):
                continue
            after = [
                tuple(self.advance(to, left.get(to, 0), axis, cell) for to in self.waiting[child])
                for child in children
            ]
            if not any(-1 in remainders for remainders in after):
                pairs = zip((self.pasts[child] for child in children), after, strict=True)
                onward = tuple(known.setdefault(new, len(known)) for known, new in pairs)
                edges[onward] |= cells & row.support
        if self.steps > MAX_POPULATION_STEPS:
            raise InputError(
                f"By the variable {self.axes[axis].name!r}, there are too many combinations of "
                f"earlier choices (the limit is {MAX_POPULATION_STEPS:,}). Let cases depend on "
                "fewer variables, or put each variable next to those that it depends on."
            )
        return State(case.number, row, [Edge(cells, onward) for onward, cells in edges.items()])

    def _advance(self, to: int, number: int, drawn: int, cell: int) -> int:
        """The number of what is left of axis `to` once another is drawn, or -1 if nothing is."""
        if drawn not in self.reads[to]:
            return number
        cases, condition = self.left[to][number]
        self.steps += len(cases) // 16
        if (condition := _fixed(condition, drawn, cell)) is False:
            return -1

        def advanced(case: _Case) -> _Case:
            law, so_far = self.axes[to].cases[case.number][1], case.cell
            if isinstance(law, Extreme) and drawn in law.operands:
                cells = [self.among(drawn, to)[cell], *(() if so_far is None else (so_far,))]
                so_far = max(cells) if law.is_max or self.axes[to].missing in cells else min(cells)
            return _Case(_fixed(case.test, drawn, cell), case.number, so_far)

        left = _open_cases(map(advanced, cases)), condition
        if left not in self.numbers[to]:
            self.numbers[to][left] = len(self.left[to])
            self.left[to].append(left)
        return self.numbers[to][left]

    def _row(self, axis: int, case: int, cell: int | None) -> CellMasses:
        law = self.axes[axis].cases[case][1]
        if not isinstance(law, Extreme):
            return CellMasses(self.axes[axis], law)
        assert cell is not None
        return CellMasses(self.axes[axis], cell)

    def _told_apart(self, index: int) -> Iterator[Within]:
        """The sets of any axis's cells that this one's cases and its condition tell apart."""
        cases, condition = self.left[index][0]
        for leaf in leaves(Junction(True, (condition, *(case.test for case in cases)))):
            if isinstance(leaf, Within):
                yield leaf
            else:
                yield from chain.from_iterable(starmap(_alike, leaf.terms))
        for other in {other for _, law in self.axes[index].cases for other in law.operands}:
            yield from _alike(other, self.among(other, index))


def _all_cases(axis: Axis) -> Iterator[_Case]:
    for number, (test, law) in enumerate(axis.cases):
        start = law.number if isinstance(law, Extreme) else None
        yield _Case(test, number, None if start is None else axis.cell_of(start))


def _open_cases(cases: Iterable[_Case]) -> tuple[_Case, ...]:
    """Those that may still apply, which ends with the first that does."""
    kept = []
    for case in cases:
        if case.test is not False:
            kept.append(case)
        if case.test is True:
            break
    return tuple(kept)


def _alike(axis: int, by_cell: Sequence[object]) -> list[Within]:
    """Gathers the cells that have the same value."""
    found: dict[object, CellSet] = defaultdict(int)
    for cell, value in enumerate(by_cell):
        found[value] |= 1 << cell
    return [Within(axis, cells) for cells in found.values()]


def _forest(reads: Sequence[set[int]]) -> list[int | None]:
    """Each axis's parent: the last one that it, or any axis under it, looks at."""
    above = [*map(set, reads)]
    parents: list[int | None] = [None] * len(reads)
    for axis in reversed(range(len(reads))):
        if above[axis]:
            parent = parents[axis] = max(above[axis])
            above[parent] |= above[axis] - {parent}
    return parents


def _fixed(test: Test, axis: int, cell: int) -> Test:
    """What is left of a test once an axis is known to be in a cell."""
    if isinstance(test, Within):
        return bool(test.cells >> cell & 1) if test.axis == axis else test
    if isinstance(test, Junction):
        return joined([_fixed(part, axis, cell) for part in test.parts], is_all=test.is_all)
    if isinstance(test, bool):
        return test
    bound = test.bound
    for number in (numbers[cell] for summed, numbers in test.terms if summed == axis):
        if number is None:
            return not test.wanted
        bound -= number
    if rest := tuple(term for term in test.terms if term[0] != axis):
        return Total(rest, test.sign, bound, test.wanted)
    return compares(0 * bound, test.sign, bound) == test.wanted
