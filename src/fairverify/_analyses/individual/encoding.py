"""A refused input and an accepted one that may be paired, as SMT-LIB text.

A column's cell is written in the order encoding: one literal for each "the cell is at most k".
The two sides share them unless the column may differ. Only columns in sums get a number as well.

The decisions are pseudo-Boolean constraints. They admit every pair that the library's rounding
could turn into a witness, and so also a few that it does not.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from functools import reduce

import numpy as np

from fairverify._analyses.individual.question import PairQuestion
from fairverify._clock import Clock
from fairverify._engines.pairs.problem import ACCEPTED, REFUSED, SIDES, PairProblem, Rule
from fairverify._ir.arrays import Ints
from fairverify._ir.cells import CellSet, cell_flags, cell_set, runs
from fairverify._ir.conditions import Among, Formula, Linear, Not, Term, as_decimal, linked_columns
from fairverify._ir.margin import integer_margin
from fairverify._ir.model import LEAF, Model, Tree

# z3 holds the sum of all weights of a pseudo-Boolean constraint in 32 bits.
_MOST_BITS, _SUM_BITS = 28, 29
Key = tuple[int, int]
# A literal is a variable's number, negative for its negation.
TRUE, FALSE = 1, -1


class BooleanCircuit:
    """A Boolean circuit. Equal gates are shared, and constants are folded away."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._count = 1
        self._gates: dict[tuple[int, int], int] = {}

    def fresh(self) -> int:
        self._count += 1
        self.lines.append(f"(declare-const b{self._count} Bool)")
        return self._count

    def defined_as(self, term: str) -> int:
        literal = self.fresh()
        self.lines.append(f"(assert (= b{literal} {term}))")
        return literal

    def both(self, first: int, second: int) -> int:
        if FALSE in (first, second) or first == -second:
            return FALSE
        if first in (TRUE, second) or second == TRUE:
            return second if first == TRUE else first
        key = (first, second) if first < second else (second, first)
        if key not in self._gates:
            self._gates[key] = self.defined_as(f"(and {text(first)} {text(second)})")
        return self._gates[key]

    def all_of(self, literals: Iterable[int]) -> int:
        return reduce(self.both, literals, TRUE)

    def any_of(self, literals: Iterable[int]) -> int:
        return -self.all_of(-literal for literal in literals)

    def require(self, *literals: int) -> None:
        """At least one of these holds."""
        if TRUE not in literals:
            self.lines.append(f"(assert (or false {' '.join(map(text, literals))}))")

    def require_at_most(self, weights: Mapping[int, int], most: int) -> None:
        """The weights of the true literals add up to no more than this."""
        by_variable: dict[int, int] = {}
        for literal, weight in weights.items():
            most -= weight * (literal < 0)
            change = weight if literal > 0 else -weight
            by_variable[abs(literal)] = by_variable.get(abs(literal), 0) + change
        most -= by_variable.pop(TRUE, 0)
        most -= sum(weight for weight in by_variable.values() if weight < 0)
        terms = {v if w > 0 else -v: abs(w) for v, w in by_variable.items() if w}
        if most < 0:
            self.require()
        elif sum(terms.values()) > most:
            sizes, literals = " ".join(map(str, terms.values())), " ".join(map(text, terms))
            self.lines.append(f"(assert ((_ pble {most} {sizes}) {literals}))")


def text(literal: int) -> str:
    if abs(literal) == TRUE:
        return "true" if literal > 0 else "false"
    return f"b{literal}" if literal > 0 else f"(not b{-literal})"


def real(number: Fraction) -> str:
    size = f"(/ {abs(number.numerator)}.0 {number.denominator}.0)"
    return f"(- {size})" if number < 0 else size


class PairCircuit(BooleanCircuit):
    def __init__(self, question: PairQuestion, problem: PairProblem) -> None:
        super().__init__()
        self.question, self.problem = question, problem
        # By side and column.
        self.ladders: dict[Key, list[int]] = {}
        self.numbers: dict[Key, str] = {}

    def key(self, side: int, column: int) -> Key:
        return side if column in self.problem.varying else REFUSED, column

    def ladder(self, side: int, column: int) -> list[int]:
        """Entry `k` is true when the cell is below `k`. It ends after the last valid cell."""
        if (key := self.key(side, column)) not in self.ladders:
            cells, steps = self.problem.domains[column], [FALSE]
            for is_valid in cell_flags(cells, cells.bit_length())[:-1].tolist():
                steps.append(self.fresh() if is_valid else steps[-1])
                if is_valid:
                    self.require(-steps[-2], steps[-1])
            self.ladders[key] = [*steps, TRUE]
        return self.ladders[key]

    def within(self, side: int, column: int, cells: CellSet) -> int:
        steps = self.ladder(side, column)
        stretches = runs(cells & (1 << len(steps) - 1) - 1)
        return self.any_of(self.both(-steps[start], steps[stop]) for start, stop in stretches)

    def differs(self, column: int) -> int:
        steps = zip(self.ladder(REFUSED, column), self.ladder(ACCEPTED, column), strict=True)
        return self.any_of(self.both(s * one, -s * other) for one, other in steps for s in (1, -1))

    def require_pair(self, left_out: Sequence[Formula]) -> None:
        for rule in self.problem.rules:
            self.require(self._rule(rule))
        for side in SIDES:
            self.require(self.all_of([self.formula(side, part) for part in left_out]))
            for index in linked_columns(self.question.assumption):
                if (distance := self.question.similar.get(index)) is not None:
                    gap = f"(- {self._number(side, index)} {self._number(1 - side, index)})"
                    self.lines.append(f"(assert (<= {gap} {real(distance)}))")

    def _rule(self, rule: Rule) -> int:
        """That no forbidden leaf is reached."""
        pending = [(rule, TRUE)]
        for node, reached in pending:
            if not isinstance(node, bool):
                test = self.within(node.side, node.variable, node.cells)
                pending += [
                    (node.yes, self.both(reached, test)),
                    (node.no, self.both(reached, -test)),
                ]
        return self.all_of(-reached for node, reached in pending if node is False)

    def _is_present(self, side: int, index: int) -> int:
        return self.within(side, index, (1 << self.question.columns[index].variable.missing) - 1)

    def formula(self, side: int, formula: Formula) -> int:
        if isinstance(formula, Among):
            first = self.question.columns[formula.column].ends[0]
            return self.within(side, formula.column, cell_set(formula.holds(first)))
        if isinstance(formula, Linear):
            return self._linear(side, formula)
        if isinstance(formula, Not):
            return -self.formula(side, formula.part)
        return self.all_of([self.formula(side, part) for part in formula.parts])

    def _linear(self, side: int, atom: Linear) -> int:
        terms = [self._term(side, term) for term, _ in atom.terms]
        products = " ".join(
            f"(* {real(weight)} {value})"
            for (_, weight), (value, _) in zip(atom.terms, terms, strict=True)
        )
        compared = self.defined_as(f"({atom.sign} (+ {products}) {real(atom.bound)})")
        return self.all_of([compared, *(present for _, present in terms)])

    def _term(self, side: int, term: Term) -> tuple[str, int]:
        """A term's value, and the literal for its having one."""
        index = term.column
        if term.by_cell is None:
            return self._number(side, index), self._is_present(side, index)
        parts = [
            f"(ite {text(self.within(side, index, 1 << cell))} {real(number)} 0.0)"
            for cell, number in enumerate(term.by_cell)
            if number
        ]
        present = sum(1 << cell for cell, number in enumerate(term.by_cell) if number is not None)
        return f"(+ 0.0 {' '.join(parts)})", self.within(side, index, present)

    def _number(self, side: int, index: int) -> str:
        key, column = self.key(side, index), self.question.columns[index]
        name = f"x{key[0]}_{index}"
        value = f"(to_real {name})" if column.whole else name
        if key not in self.numbers:
            self.numbers[key] = name
            self.lines.append(f"(declare-const {name} {'Int' if column.whole else 'Real'})")
            steps = self.ladder(side, index)
            for cell in np.flatnonzero(column.is_valid[:-1]).tolist():
                first, last = (real(as_decimal(end[cell])) for end in column.ends)
                reached = self.both(-steps[cell], self._is_present(side, index))
                self.lines.append(f"(assert (=> {text(reached)} (>= {value} {first})))")
                self.lines.append(f"(assert (=> {text(steps[cell + 1])} (<= {value} {last})))")
        return value


def require_flip(inputs: PairCircuit, clock: Clock) -> list[list[list[int]]]:
    """Requires a refusal and an acceptance.

    Returns by tree, side and node the literal for the input passing through it.
    """
    model, tests = inputs.question.model, dict[tuple[int, int], int]()
    scores, most_refused, least_accepted = _whole_scores(inputs.problem.models)
    rises, falls, gaps = Counter[int](), Counter[int](), Counter[int]()
    floor = ceiling = 0
    reached, changes = [], []
    for tree, score in zip(model.trees, scores, strict=True):
        clock.check()
        low, high = sides = [_walk(inputs, side, tree, tests) for side in SIDES]
        reached.append(sides)
        floor += _add_steps(rises, tree, low, score.tolist())
        ceiling -= _add_steps(falls, tree, high, (-score).tolist())
        for leaf in np.flatnonzero(tree.split == LEAF).tolist():
            gaps[low[leaf]] += int(score[leaf])
            gaps[high[leaf]] -= int(score[leaf])
            changes.append(inputs.both(low[leaf], -high[leaf]))
    # However the library rounds, two decisions need two leaves in some tree.
    inputs.require(*changes)
    inputs.require_at_most(rises, most_refused - floor)
    inputs.require_at_most(falls, ceiling - least_accepted)
    # Implied by the two sums, but only here do shared paths cancel.
    inputs.require_at_most(gaps, most_refused - least_accepted)
    return reached


def _whole_scores(models: Sequence[Model], bits: int = _MOST_BITS) -> tuple[list[Ints], int, int]:
    """Leaf scores from 0 up, the most that a refused input totals, and the least of an accepted."""
    refusing, accepting = (integer_margin(model, bits) for model in models)
    pairs = list(zip(models[REFUSED].trees, refusing.scores, strict=True))
    floors = [int(score[tree.split == LEAF].min()) for tree, score in pairs]
    raised = [
        np.where(tree.split == LEAF, score - floor, 0)
        for (tree, score), floor in zip(pairs, floors, strict=True)
    ]
    unit = math.gcd(*(int(np.gcd.reduce(score)) for score in raised)) or 1
    if (excess := (sum(int(s.sum()) for s in raised) // unit).bit_length() - _SUM_BITS) > 0:
        return _whole_scores(models, bits - excess)
    most, least = refusing.accept - 1 - sum(floors), accepting.reject + 1 - sum(floors)
    return [score // unit for score in raised], most // unit, -(-least // unit)


def _walk(inputs: PairCircuit, side: int, tree: Tree, tests: dict[Key, int]) -> list[int]:
    reached = [TRUE] + [FALSE] * (len(tree.split) - 1)
    nodes = zip(tree.split.tolist(), tree.left.tolist(), tree.right.tolist(), strict=True)
    for node, (number, left, right) in enumerate(nodes):
        if number == LEAF or reached[node] == FALSE:
            continue
        if (test := tests.get((side, number))) is None:
            split = inputs.question.model.splits[number]
            test = tests[side, number] = inputs.within(side, split.variable, split.left)
        reached[left] = inputs.both(reached[node], test)
        reached[right] = inputs.both(reached[node], -test)
    return reached


def _add_steps(weights: Counter[int], tree: Tree, reached: list[int], score: list[int]) -> int:
    """Write a tree's score as its least, which is returned, plus a step at each node passed.

    A step is how much the least score still in reach goes up, so a part of a path already counts.
    """
    least = [
        each if literal != FALSE else None for each, literal in zip(score, reached, strict=True)
    ]
    left, right = tree.left.tolist(), tree.right.tolist()
    for node in np.flatnonzero(tree.split != LEAF)[::-1].tolist():
        below = {c: value for c in (left[node], right[node]) if (value := least[c]) is not None}
        lowest = least[node] = min(below.values(), default=None)
        for child, value in below.items():
            weights[reached[child]] += value - (lowest or 0)
    return least[0] or 0
