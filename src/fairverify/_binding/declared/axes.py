"""Cuts the variables that a question needs into axes, and restates conditions on their cells."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import starmap

import numpy as np

from fairverify._errors import InputError
from fairverify._ir.conditions import All, Among, Formula, Linear, Not, Term, atoms, compares
from fairverify._ir.declared import Axis, Cut, Extreme, Law, Test, Total, Within, joined
from fairverify._ir.variables import CellSet, cell_set
from fairverify._sources.population.file import FileVariable

Variables = Sequence[FileVariable]


class Axes:
    """The variables in `cuts`, cut at least there, and all that they depend on."""

    def __init__(
        self, variables: Variables, cuts: Mapping[int, Iterable[Cut]], given: Formula
    ) -> None:
        self._variables = variables
        order = _drawing_order(variables, cuts)
        # By a variable's place in the file.
        self.place = {index: place for place, index in enumerate(order)}
        finer = {index: set(cuts.get(index, ())) for index in order}
        whens = {id(when): when for index in order for when, _ in variables[index].cases}
        for atom in (atom for formula in (given, *whens.values()) for atom in atoms(formula)):
            if isinstance(atom, Linear) and not atom.terms[1:]:
                finer[atom.terms[0][0].column].update(_cuts_of(atom))
        self._bare: dict[int, Axis] = {}
        for index in reversed(order):
            written = variables[index]
            kept = finer[index] if written.is_continuous else [(p, True) for p in written.levels]
            self._bare[index] = Axis(written.name, tuple(sorted(kept)), ())
            for operand in {operand for _, law in written.cases for operand in law.operands}:
                finer[operand].update(kept)
        tests = {key: self.test(when) for key, when in whens.items()}
        cases = {
            i: [(tests[id(w)], self._law(law)) for w, law in variables[i].cases] for i in order
        }
        self.axes = tuple(replace(self._bare[index], cases=(*cases[index],)) for index in order)

    def __getitem__(self, index: int) -> Axis:
        return self.axes[self.place[index]]

    def test(self, formula: Formula, *, wanted: bool = True) -> Test:
        """Restates on cells that a formula has the truth `wanted`."""
        if isinstance(formula, Not):
            return self.test(formula.part, wanted=not wanted)
        if isinstance(formula, All):
            return joined([self.test(part, wanted=wanted) for part in formula.parts], is_all=wanted)
        if isinstance(formula, Among):
            index, missing = formula.column, self._bare[formula.column].missing
            cells = cell_set(formula.holds(np.append(np.arange(missing), np.nan)))
        elif formula.terms[1:]:
            terms = tuple(starmap(self._term, formula.terms))
            return Total(terms, formula.sign, formula.bound, wanted)
        else:
            index = formula.terms[0][0].column
            cells = _cells_of(formula, self._bare[index])
        return Within(self.place[index], cells if wanted else self._bare[index].whole & ~cells)

    def _term(self, term: Term, weight: Fraction) -> tuple[int, tuple[Fraction | None, ...]]:
        """What each cell of one axis adds to a sum."""
        written = self._variables[term.column]
        if written.is_continuous:
            raise InputError(
                f"A condition relates several variables, but {written.name!r} is continuous. "
                "Compare it only with numbers."
            )
        numbers = term.by_cell or (*written.levels, None, None)
        return self.place[term.column], tuple(number and number * weight for number in numbers)

    def _law(self, law: Law) -> Law:
        if not isinstance(law, Extreme):
            return law
        return replace(law, operands=tuple(self.place[index] for index in law.operands))


def _drawing_order(variables: Variables, wanted: Iterable[int]) -> list[int]:
    """As in the file, but one that depends on nothing waits until it is first needed, and the last
    one to depend on another follows as soon as it can.

    The engines keep apart every past that matters to what follows, so that keeps them few.
    """
    needed, children = set(wanted), defaultdict[int, set[int]](set)
    for index in reversed(range(len(variables))):
        for parent in variables[index].parents if index in needed else ():
            needed.add(parent)
            children[parent].add(index)
    private = {i for i in children if len(children[i]) == 1 and not variables[i].parents}
    order, last_children = dict[int, None](), set[int]()

    def is_ready(index: int) -> bool:
        return all(parent in order or parent in private for parent in variables[index].parents)

    dependent = [index for index in sorted(needed) if variables[index].parents]
    in_file = (index for index in dependent if index not in order)
    for _ in dependent:
        ready = [*filter(is_ready, last_children)]
        index = min(ready) if ready else next(in_file)
        drawn = (*variables[index].parents, index)
        order |= dict.fromkeys(drawn)
        last_children.discard(index)
        for variable in drawn:
            children[variable].discard(index)
            last_children.update(children[variable] if len(children[variable]) == 1 else ())
    return [*order, *sorted(needed.difference(order))]


def _cuts_of(atom: Linear) -> list[Cut]:
    """Where a test on one variable changes its truth."""
    weight = atom.terms[0][1]
    if not weight:
        return []
    sides = (False, True) if atom.sign == "=" else ((atom.sign == "<=") == (weight > 0),)
    return [(atom.bound / weight, side) for side in sides]


def _cells_of(atom: Linear, axis: Axis) -> CellSet:
    weight, present = atom.terms[0][1], axis.whole >> 1
    if not weight:
        return present if compares(weight, atom.sign, atom.bound) else 0
    first, *second = map(axis.below, _cuts_of(atom))
    if second:
        return first ^ second[0]
    return first if weight > 0 else present & ~first
