"""Asks z3 about pairs: for a single tree, and under assumptions that the search cannot state.

A column's cell is written in the order encoding: one literal for each "the cell is at most k".
The two sides share them unless the column may differ. Only columns in sums get a number as well.

The decisions are pseudo-Boolean constraints. They admit every pair that the library's rounding
could turn into a witness, and so also a few that it does not, which are then excluded.
"""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from fractions import Fraction
from functools import cache, reduce

import numpy as np
import z3

from fairverify._analyses.individual.question import Pair, PairQuestion
from fairverify._clock import Clock
from fairverify._engines.pairs import ACCEPTED, REFUSED, SIDES, PairProblem, Rule
from fairverify._ir.arrays import Floats, Ints
from fairverify._ir.conditions import (
    Among,
    Formula,
    Linear,
    Not,
    Term,
    as_decimal,
    float_at_most,
    linked_columns,
)
from fairverify._ir.margin import integer_margin
from fairverify._ir.smt import real
from fairverify._ir.variables import CellSet, cell_flags, cell_set, runs
from fairverify._ir.walk import Nodes, favoured_rows, leaves_reached

# A literal is a variable's number, negative for its negation.
TRUE, FALSE = 1, -1
# z3 holds the sum of all weights of a pseudo-Boolean constraint in 32 bits.
_SUM_BITS = 29
# Above every integer score, and like them exact as a float.
_OUT_OF_REACH = 2.0**50
_LINES_AT_ONCE, _POLL_SECONDS, _DECIMALS = 20_000, 0.05, (0, 2, 6, 10)


class Circuit:
    """A Boolean circuit that z3 solves. Equal gates are shared, and constants are folded away."""

    def __init__(self, clock: Clock, *, has_numbers: bool) -> None:
        # A fresh context makes the answers independent of earlier calls.
        self.clock, self.context = clock, z3.Context()
        self._z3 = (
            z3.Solver(ctx=self.context) if has_numbers else z3.SolverFor("QF_FD", self.context)
        )
        # The SMT-LIB commands that z3 has yet to read.
        self.lines = ["(declare-const b1 Bool)(assert b1)"]
        self._count = TRUE
        self._gates: dict[tuple[int, int], int] = {}

    def fresh(self, meaning: str = "") -> int:
        self._count += 1
        self.lines.append(f"(declare-const b{self._count} Bool)")
        if meaning:
            self.lines.append(f"(assert (= b{self._count} {meaning}))")
        return self._count

    def both(self, first: int, second: int) -> int:
        if FALSE in (first, second) or first == -second:
            return FALSE
        if first in (TRUE, second) or second == TRUE:
            return second if first == TRUE else first
        key = (first, second) if first < second else (second, first)
        if key not in self._gates:
            self._gates[key] = self.fresh(f"(and {_text(first)} {_text(second)})")
        return self._gates[key]

    def all_of(self, literals: Iterable[int]) -> int:
        return reduce(self.both, literals, TRUE)

    def any_of(self, literals: Iterable[int]) -> int:
        return -self.all_of(-literal for literal in literals)

    def require(self, *literals: int) -> None:
        """Require at least one of these."""
        self.lines.append(f"(assert (or false {' '.join(map(_text, literals))}))")

    def require_at_most(self, literals: Ints, weights: Floats, most: int) -> None:
        """Bound the sum of the true literals' weights. Rounding may admit a little more."""
        by_variable = Counter[int]()
        for literal, weight in zip(literals.tolist(), map(int, weights), strict=True):
            most -= weight * (literal < 0)
            by_variable[abs(literal)] += weight if literal > 0 else -weight
        most -= by_variable.pop(TRUE, 0) + sum(w for w in by_variable.values() if w < 0)
        terms = {v if w > 0 else -v: abs(w) for v, w in by_variable.items()}
        if most < 0:
            self.require()
        elif (total := sum(terms.values())) > most:
            unit = math.gcd(*terms.values())
            unit <<= max((total // unit).bit_length() - _SUM_BITS, 0)
            sizes = {_text(literal): str(w // unit) for literal, w in terms.items() if w >= unit}
            bound = f"(_ pble {most // unit} {' '.join(sizes.values())})"
            self.lines.append(f"(assert ({bound} {' '.join(sizes)}))")

    def check(self, *assumed: int, effort: int = 0) -> bool | None:
        """Tell whether there is a solution. None if z3 gave up, or spent the effort allowed."""
        while self.lines:
            self.clock.check()
            self._z3.from_string("\n".join(self.lines[:_LINES_AT_ONCE]))
            del self.lines[:_LINES_AT_ONCE]
        self._z3.set(rlimit=effort, ctrl_c=False)
        # z3 works in a thread, so that this one can watch the clock and take Ctrl-C.
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(self._z3.check, *map(self._term, assumed))
            try:
                while not wait([running], _POLL_SECONDS).done:
                    self.clock.check()
            finally:
                while not running.done():
                    self._z3.interrupt()
                    wait([running], _POLL_SECONDS)
        if running.result() == z3.sat:
            self.solution = self._z3.model()
        return None if running.result() == z3.unknown else bool(running.result() == z3.sat)

    def is_true(self, literal: int) -> bool:
        return bool(z3.is_true(self.solution.eval(self._term(literal), model_completion=True)))

    def _term(self, literal: int) -> z3.BoolRef:
        variable = z3.Bool(f"b{abs(literal)}", self.context)
        return variable if literal > 0 else z3.Not(variable)


def _text(literal: int) -> str:
    return f"b{literal}" if literal > 0 else f"(not b{-literal})"


class Solver(Circuit):
    """A refused input and an accepted one. Each solver answers one of the three questions."""

    def __init__(self, question: PairQuestion, problem: PairProblem, clock: Clock) -> None:
        self._linked = linked_columns(question.assumption)
        super().__init__(clock, has_numbers=bool(self._linked))
        self._question, self._problem = question, problem
        # By side and column.
        self._ladders: dict[tuple[int, int], list[int]] = {}
        self._numbers: dict[tuple[int, int], z3.ArithRef] = {}

    def has_inputs(self) -> bool | None:
        return self.check(self._formula(REFUSED, self._question.assumption))

    def has_pairs(self) -> bool | None:
        self._require_pair()
        self.require(*map(self._differs, self._question.sensitive))
        return self.check()

    def find_witness(self) -> tuple[Pair | None, bool]:
        """Give a witness, or else whether there is proved to be none."""
        question, model, is_complete = self._question, self._question.model, True
        self._require_pair()
        nodes = Nodes(model.trees)
        reached = self._require_flip(nodes)
        while found := self.check():
            cells = question.cells_of(self._pair().T)
            leaves = np.array([leaves_reached(model, tree, cells) for tree in model.trees]).T
            literals = np.take_along_axis(reached, leaves + nodes.roots, axis=1).ravel().tolist()
            if not all(map(self.is_true, literals)):
                raise RuntimeError("The solver's pair does not reach the leaves that it claims.")
            if all(favoured_rows(question.possible[side], cells)[side] == side for side in SIDES):
                for pair in self._pairs_in_floats():
                    if question.are_witnesses(pair[None])[0]:
                        return pair, False
                # Real numbers satisfy the assumptions here, and floats were not found that do.
                is_complete = False
            self.require(*(-literal for literal in literals))
        return None, is_complete and found is False

    def _require_pair(self) -> None:
        for rule in self._problem.rules:
            self._require_rule(rule)
        for side in SIDES:
            self.require(self._formula(side, self._question.assumption))
            for index in self._linked:
                if (distance := self._question.similar.get(index)) is not None:
                    gap = f"(- {self._number(side, index)} {self._number(1 - side, index)})"
                    self.lines.append(f"(assert (<= {gap} {real(distance)}))")

    def _require_rule(self, rule: Rule) -> None:
        pending = [(rule, TRUE)]
        for node, path in pending:
            if not isinstance(node, bool):
                test = self._within(node.side, node.variable, node.cells)
                pending += [(node.yes, self.both(path, test)), (node.no, self.both(path, -test))]
            elif not node:
                self.require(-path)

    def _require_flip(self, nodes: Nodes) -> Ints:
        """Require both decisions, and give by side and node the literal for passing through it."""
        refusing, accepting = map(integer_margin, self._question.possible)
        most, least = refusing.accept - 1, accepting.reject + 1
        scores = np.concatenate(refusing.scores).astype(np.float64)
        reached = np.array([self._paths(side, nodes) for side in SIDES])
        ends, values = reached[:, nodes.is_leaf], scores[nodes.is_leaf]
        # However the library rounds, two decisions need two leaves in some tree.
        self.require(*(self.both(low, -high) for low, high in ends.T.tolist()))
        for paths, signed, limit in zip(reached, (scores, -scores), (most, -least), strict=True):
            # Each node raises the least score still in reach, so a part of a path already counts.
            is_end = nodes.is_leaf & (paths != FALSE)
            floor = nodes.up(np.where(is_end, signed, _OUT_OF_REACH), np.minimum)
            steps = floor - floor[nodes.parent]
            self.require_at_most(paths, steps, limit - int(floor[nodes.roots].sum()))
        # Implied by the two sums, but only here do shared paths cancel.
        self.require_at_most(ends.ravel(), np.append(values, -values), most - least)
        return reached

    def _paths(self, side: int, nodes: Nodes) -> list[int]:
        """Give for each node the literal for one side's passing through it."""
        splits, reached = self._question.model.splits, [TRUE] * nodes.size
        test = cache(lambda n: self._within(side, splits[n].variable, splits[n].left))
        rows = np.column_stack([np.arange(nodes.size), nodes.split, nodes.left, nodes.right])
        for node, split, left, right in rows[~nodes.is_leaf].tolist():
            self.clock.check()
            reached[left] = self.both(reached[node], test(split))
            reached[right] = self.both(reached[node], -test(split))
        return reached

    def _key(self, side: int, column: int) -> tuple[int, int]:
        return side if column in self._problem.varying else REFUSED, column

    def _ladder(self, side: int, column: int) -> list[int]:
        """Give literals whose `k`th says that the cell is below `k`, up to the last valid cell."""
        if (key := self._key(side, column)) not in self._ladders:
            cells, steps = self._problem.domains[column], [FALSE]
            for is_valid in cell_flags(cells, cells.bit_length())[:-1].tolist():
                steps.append(self.fresh() if is_valid else steps[-1])
                if is_valid:
                    self.require(-steps[-2], steps[-1])
            self._ladders[key] = [*steps, TRUE]
        return self._ladders[key]

    def _within(self, side: int, column: int, cells: CellSet) -> int:
        steps = self._ladder(side, column)
        stretches = runs(cells & (1 << len(steps) - 1) - 1)
        return self.any_of(self.both(-steps[start], steps[stop]) for start, stop in stretches)

    def _differs(self, column: int) -> int:
        steps = zip(self._ladder(REFUSED, column), self._ladder(ACCEPTED, column), strict=True)
        return self.any_of(self.both(s * one, -s * other) for one, other in steps for s in (1, -1))

    def _formula(self, side: int, formula: Formula) -> int:
        if isinstance(formula, Among):
            first = self._question.columns[formula.column].ends[0]
            return self._within(side, formula.column, cell_set(formula.holds(first)))
        if isinstance(formula, Not):
            return -self._formula(side, formula.part)
        if not isinstance(formula, Linear):
            return self.all_of(self._formula(side, part) for part in formula.parts)
        products = " ".join(f"(* {real(w)} {self._value(side, t)})" for t, w in formula.terms)
        compared = self.fresh(f"({formula.sign} (+ {products}) {real(formula.bound)})")
        return self.all_of([compared, *(self._has_value(side, t) for t, _ in formula.terms)])

    def _has_value(self, side: int, term: Term) -> int:
        values = term.floats(self._question.columns[term.column].ends[0])
        return self._within(side, term.column, cell_set(~np.isnan(values)))

    def _value(self, side: int, term: Term) -> str:
        if term.by_cell is None:
            return self._number(side, term.column)
        parts = [
            f"(ite {_text(self._within(side, term.column, 1 << cell))} {real(number)} 0.0)"
            for cell, number in enumerate(term.by_cell)
            if number
        ]
        return f"(+ 0.0 {' '.join(parts)})"

    def _number(self, side: int, index: int) -> str:
        """Give a column's value as a real term, which is declared once and tied to its cell."""
        key, column = self._key(side, index), self._question.columns[index]
        name = f"x{key[0]}_{index}"
        value = f"(to_real {name})" if column.whole else name
        if key not in self._numbers:
            self._numbers[key] = (z3.Int if column.whole else z3.Real)(name, self.context)
            self.lines.append(f"(declare-const {name} {self._numbers[key].sort()})")
            steps = self._ladder(side, index)
            present = self._has_value(side, Term(index))
            for cell in np.flatnonzero(column.is_valid[:-1]).tolist():
                first, last = (real(as_decimal(end[cell])) for end in column.ends)
                reached = self.both(-steps[cell], present)
                self.lines.append(f"(assert (=> {_text(reached)} (>= {value} {first})))")
                self.lines.append(f"(assert (=> {_text(steps[cell + 1])} (<= {value} {last})))")
        return value

    def _pairs_in_floats(self) -> Iterator[Pair]:
        """Give the solution and then, as its numbers may be no floats, others in its cells."""
        yield self._pair()
        same = [s if self.is_true(s) else -s for steps in self._ladders.values() for s in steps]
        for decimals in _DECIMALS if self._numbers else ():
            is_short = self.fresh()
            for key in self._numbers:
                scaled = f"(* {10**decimals}.0 {self._number(*key)})"
                fits = f"(and (is_int {scaled}) (<= (abs {scaled}) {10**14}.0))"
                self.lines.append(f"(assert (=> {_text(is_short)} {fits}))")
            if self.check(*same, is_short, effort=10**6):
                yield self._pair()

    def _pair(self) -> Pair:
        """Read the solution. A column that nothing tests is in its first valid cell."""
        columns = self._question.columns
        cells = np.array([[column.is_valid.argmax() for column in columns]] * 2)
        for side, index in np.ndindex(cells.shape):
            if steps := self._ladders.get(self._key(side, index)):
                cells[side, index] = bisect_left(steps, True, key=self.is_true) - 1
        pair = self._question.pair_in(cells)
        for side, index in np.argwhere(~np.isnan(pair)).tolist():
            if (number := self._numbers.get(self._key(side, index))) is not None:
                value = Fraction(self.solution.eval(number, model_completion=True).as_string())
                pair[side, index] = (
                    math.inf if value >= as_decimal(math.inf) else float_at_most(value)
                )
        return pair
