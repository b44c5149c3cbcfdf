"""Asks z3 about pairs: for a single tree, and under assumptions that the search cannot state."""

import itertools
import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from fractions import Fraction

import numpy as np
import z3

from fairverify._analyses.individual.encoding import TRUE, Key, PairCircuit, require_flip
from fairverify._analyses.individual.question import Pair, PairQuestion
from fairverify._clock import Clock
from fairverify._engines.pairs.problem import REFUSED, SIDES, PairProblem
from fairverify._errors import InputError
from fairverify._ir.conditions import Formula, as_decimal, float_at_most
from fairverify._ir.walk import favoured_rows, leaves_reached

_LINES_AT_ONCE, _POLL_SECONDS = 20_000, 0.05
_DECIMALS = (0, 2, 6, 10)


def has_pairs(
    question: PairQuestion, problem: PairProblem, left_out: Sequence[Formula], clock: Clock
) -> bool | None:
    inputs = PairCircuit(question, problem)
    inputs.require_pair(left_out)
    inputs.require(*map(inputs.differs, question.sensitive))
    return Solver(inputs, clock).check()


def why_no_pairs(question: PairQuestion, problem: PairProblem, clock: Clock) -> InputError:
    inputs = PairCircuit(question, problem)
    inputs.require(inputs.formula(REFUSED, question.assumption))
    if Solver(inputs, clock).check() is False:
        return InputError(
            "No valid input satisfies the assumptions, so there is nothing to prove. "
            "Correct or drop an --assume."
        )
    names = " or ".join(repr(attribute.name) for attribute in question.attributes)
    if question.is_narrowed or question.is_one_way:
        return InputError(
            f"No two valid inputs that differ in {names} meet what was asked, so there is nothing "
            "to prove. Loosen --assume, which binds both inputs, or --refused and --accepted."
        )
    return InputError(f"Only one value of {names} is known, so there is nothing to compare.")


def find_witness(
    question: PairQuestion, problem: PairProblem, left_out: Sequence[Formula], clock: Clock
) -> tuple[Pair | None, bool]:
    """A witness, or else whether there is proved to be none."""
    inputs, model = PairCircuit(question, problem), question.model
    inputs.require_pair(left_out)
    reached = require_flip(inputs, clock)
    solver, is_complete = Solver(inputs, clock), True
    while found := solver.check():
        pairs = solver.pairs()
        first = next(pairs)
        cells = question.cells_of(first.T)
        leaves = [
            literals[side][leaf]
            for tree, literals in zip(model.trees, reached, strict=True)
            for side, leaf in enumerate(leaves_reached(model, tree, cells).tolist())
        ]
        if not all(map(solver.is_true, leaves)):
            raise RuntimeError("The solver's pair does not reach the leaves that it claims.")
        if all(favoured_rows(problem.models[side], cells)[side] == side for side in SIDES):
            for pair in itertools.chain([first], pairs):
                if question.are_witnesses(pair[None])[0]:
                    return pair, False
            # Real numbers satisfy the assumptions here, and floats were not found that do.
            is_complete = False
        solver.exclude(leaves)
    return None, is_complete and found is False


class Solver:
    """One z3 solver over a circuit, and the way from its answers back to floats."""

    def __init__(self, inputs: PairCircuit, clock: Clock) -> None:
        self.inputs, self.clock = inputs, clock
        # A fresh context makes the answers independent of earlier calls.
        self._context = z3.Context()
        logic = None if inputs.numbers else "QF_FD"
        self._solver = (
            z3.SolverFor(logic, ctx=self._context) if logic else z3.Solver(ctx=self._context)
        )
        for start in range(0, len(inputs.lines), _LINES_AT_ONCE):
            clock.check()
            self._solver.from_string("\n".join(inputs.lines[start : start + _LINES_AT_ONCE]))

    def check(self, *assumed: z3.BoolRef, effort: int = 0) -> bool | None:
        """Whether there is a solution. None if z3 gave up, or spent the effort allowed."""
        self.clock.check()
        self._solver.set(rlimit=effort, ctrl_c=False)
        # z3 works in a thread, so that this one can watch the clock and take Ctrl-C.
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(self._solver.check, *assumed)
            try:
                while not wait([running], _POLL_SECONDS).done:
                    self.clock.check()
            finally:
                while not running.done():
                    self._solver.interrupt()
                    wait([running], _POLL_SECONDS)
        answer = running.result()
        if answer != z3.unknown:
            self._model: z3.ModelRef = self._solver.model() if answer == z3.sat else None
            return bool(answer == z3.sat)
        return None

    def is_true(self, literal: int) -> bool:
        return bool(z3.is_true(self._model.eval(self._term(literal), model_completion=True)))

    def exclude(self, literals: list[int]) -> None:
        self._solver.add(z3.Or([self._term(-literal) for literal in literals]))

    def pairs(self) -> Iterator[Pair]:
        """The solution in floats; then, as its numbers may be no floats, others in its cells."""
        cells = {
            key: bisect_left(steps, True, key=self.is_true) - 1
            for key, steps in self.inputs.ladders.items()
        }
        yield self._pair(cells)
        reals = [x for x in map(self._number, self.inputs.numbers) if x.is_real()]
        same = [
            self._term(literal)
            for key, steps in self.inputs.ladders.items()
            for literal in (-steps[cells[key]], steps[cells[key] + 1])
        ]
        for decimals in _DECIMALS if self.inputs.numbers else ():
            short = [z3.IsInt(number * 10**decimals) for number in reals]
            small = [
                z3.Abs(self._number(key)) <= 10 ** (14 - decimals) for key in self.inputs.numbers
            ]
            if self.check(*same, *short, *small, effort=10**6):
                yield self._pair(cells)

    def _pair(self, cells: dict[Key, int]) -> Pair:
        question = self.inputs.question
        keys = [[self.inputs.key(side, i) for i in range(len(question.columns))] for side in SIDES]
        usual = [int(column.is_valid.argmax()) for column in question.columns]
        pair = question.pair_in(
            np.array([[cells.get(k, usual[k[1]]) for k in row] for row in keys])
        )
        for side, index in np.argwhere(~np.isnan(pair)).tolist():
            if keys[side][index] in self.inputs.numbers:
                pair[side, index] = self._value(keys[side][index])
        return pair

    def _value(self, key: Key) -> float:
        value = self._model.eval(self._number(key), model_completion=True)
        number = Fraction(value.as_long()) if value.is_int() else value.as_fraction()
        return math.inf if number >= as_decimal(math.inf) else float_at_most(number)

    def _number(self, key: Key) -> z3.ArithRef:
        kind = z3.Int if self.inputs.question.columns[key[1]].whole else z3.Real
        return kind(self.inputs.numbers[key], self._context)

    def _term(self, literal: int) -> z3.BoolRef:
        if abs(literal) == TRUE:
            return z3.BoolVal(literal > 0, self._context)
        variable = z3.Bool(f"b{abs(literal)}", self._context)
        return variable if literal > 0 else z3.Not(variable)
