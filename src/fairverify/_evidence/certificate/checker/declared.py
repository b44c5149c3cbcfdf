"""A population file, with every probability derived again."""

from collections.abc import Sequence
from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np
from gmpy2 import mpq

from fairverify._evidence.certificate.checker.claims import Ends, Span, read_ends, require
from fairverify._evidence.certificate.checker.draws import Draw
from fairverify._evidence.certificate.checker.enclosures import Number, ends, share
from fairverify._evidence.certificate.checker.judgement import Entry, Slice
from fairverify._evidence.certificate.checker.model import Box, Parts
from fairverify._evidence.certificate.checker.people import Cells, People
from fairverify._ir.arrays import Ints
from fairverify._ir.declared import DeclaredProblem
from fairverify._ir.variables import cell_flags, cell_set

# A claimed end may be rounded outwards, but by no more than this.
_ROUNDING = Fraction(1, 2**40)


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
