"""The check of a certificate for a population file. It derives every probability again."""

from collections.abc import Sequence
from fractions import Fraction
from functools import cache
from itertools import groupby
from typing import Any

import numpy as np
from gmpy2 import mpq

from fairverify._evidence.certificate.checker.claims import Span, read_span, require
from fairverify._evidence.certificate.checker.draws import Draw
from fairverify._evidence.certificate.checker.enclosures import Number, ends, share
from fairverify._evidence.certificate.checker.judgement import Group
from fairverify._evidence.certificate.checker.people import People
from fairverify._evidence.certificate.checker.verify import ClaimCheck
from fairverify._evidence.certificate.format import FAVOURABLE, OPEN, UNFAVOURABLE
from fairverify._ir.arrays import Ints
from fairverify._ir.cells import cell_flags, cell_set
from fairverify._ir.declared import DeclaredProblem

# A claimed end may be rounded outwards, but by no more than this.
_ROUNDING = Fraction(1, 2**40)


class DeclaredCheck(ClaimCheck):
    def __init__(self, certificate: Any, problem: DeclaredProblem) -> None:
        super().__init__(certificate, problem.model, [each.rate for each in problem.slices])
        report, self.problem = certificate["report"], problem
        require([*report["populations"]] == ["declared"], "it is not about a population file")
        self._people = cache(lambda axes: People(axes, problem.given))
        self._on_axis = cache(self._axis_cells)
        claimed = report["populations"]["declared"]["groups"]
        self._claimed = [claimed[index // self.each_has] for index in range(len(problem.slices))]
        self._shares = [self._share(index) for index in range(len(problem.slices))]

    def facts(self) -> dict[str, Any]:
        table = dict.fromkeys(("rows", "unknown_group_rows", "unlabelled_rows"), 0)
        sensitive = [*self.problem.slices[0].group.values]
        return {"sensitive": sensitive, "pooled": False, "table": table}

    def rates(self, population: str) -> list[Span]:
        """The claimed bounds, once they are seen to hold the true rates."""
        (parts,), problem = self.partitions, self.problem
        domains = [variable.domain for variable in problem.model.variables]
        axes = [axis for axis, _ in problem.inputs]
        for index, (axis, domain) in enumerate(zip(axes, domains, strict=True)):
            outside = {axis: problem.axes[axis].whole & ~self._on_axis(index, domain)}
            for cases in {problem.axes, problem.unlabelled}:
                require(
                    not self._people(cases).mass(outside), "the model refuses some of the people"
                )
        boxes = [
            (
                {
                    axes[index]: self._on_axis(index, c)
                    for index, c in enumerate(box)
                    if c != domains[index]
                },
                mark,
            )
            for box, mark in parts
        ]
        return [self._rate(index, boxes) for index in range(len(problem.slices))]

    def groups(self, spans: Sequence[Span]) -> list[Group]:
        groups, slices = [], zip(self.problem.slices, spans, self._shares, strict=True)
        for _, found in groupby(slices, lambda each: each[0].group.codes):
            members = list(found)
            shares = {each.rate: shared for each, _, shared in members}
            rates: dict[str, Span] = {each.rate: span for each, span, _ in members}
            weights: dict[str, Fraction] = {rate: low for rate, (low, _) in shares.items()}
            groups.append(
                Group(members[0][0].group.values, dict.fromkeys(rates, 0), weights, rates, shares)
            )
        return groups

    def drawing(self, population: str) -> Draw:
        def draw(index: int, count: int, rng: np.random.Generator) -> list[Ints]:
            cells = self._people_of(index).draw(self.problem.slices[index].box, count, rng)
            return [np.take(own, cells[axis]) for axis, own in self.problem.inputs]

        return draw

    def _share(self, index: int) -> tuple[Fraction, Fraction]:
        part, people = self.problem.slices[index], self._people_of(index)
        true = share(people.mass(part.box), people.mass({}))
        low, high = _holding(self._claimed[index]["shares"][part.rate], true, true, "share")
        require(low or not high, "a share may be 0")
        return low, high

    def _rate(self, index: int, boxes: Sequence[tuple[dict[int, int], str]]) -> Span:
        part, people = self.problem.slices[index], self._people_of(index)
        if not (whole := people.mass(part.box)):
            return None
        masses = dict.fromkeys((FAVOURABLE, UNFAVOURABLE, OPEN), mpq(0))
        for box, mark in boxes:
            both = {axis: cells & box.get(axis, cells) for axis, cells in part.box.items()}
            masses[mark] += people.mass(box | both)
        yes, no, maybe = masses.values()
        least = share(yes, whole) if no or maybe else mpq(1)
        most = share(yes + maybe, whole) if no else mpq(1)
        return _holding(self._claimed[index]["rates"][part.rate], least, most, "rate")

    def _people_of(self, index: int) -> People:
        return self._people(self.problem.axes_of(self.problem.slices[index].rate))

    def _axis_cells(self, variable: int, cells: int) -> int:
        flags = cell_flags(cells, self.problem.model.variables[variable].size)
        return cell_set(flags.take(self.problem.inputs[variable][1]))


def _holding(claimed: Any, least: Number, most: Number, what: str) -> tuple[Fraction, Fraction]:
    (lower, upper), low, high = read_span(claimed), ends(least)[0], ends(most)[1]
    is_sound = mpq(lower) <= low and high <= mpq(upper)
    is_tight = low <= mpq(lower + _ROUNDING) and mpq(upper - _ROUNDING) <= high
    require(
        is_sound and is_tight,
        f"a {what} is claimed to be from {float(lower):.17g} to {float(upper):.17g}, but "
        f"recomputing gives {float(low):.17g} to {float(high):.17g}",
    )
    return lower, upper
