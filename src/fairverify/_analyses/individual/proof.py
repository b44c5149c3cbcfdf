"""Decides the question over all valid inputs."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from fairverify._analyses.individual.linear import is_between_values, is_gap_too_small, thinned
from fairverify._analyses.individual.question import Basis, Pair, PairQuestion
from fairverify._analyses.individual.rules import state
from fairverify._analyses.individual.solver import find_witness, has_pairs, why_no_pairs
from fairverify._clock import Clock
from fairverify._engines.pairs.problem import PairProblem
from fairverify._ir.conditions import Formula
from fairverify._models.prediction.rows import node_count

# How often the search is tried on a question that it can state only in part.
_TRIES = 8
# Where both engines may succeed, they take turns of these seconds, and the last has the rest.
_SEARCH_TURN, _SOLVER_TURN, _LONGEST_TURN = 1.0, 3.0, 20.0
# In a model of no more nodes, z3 may see that trees cancel, which the search finds case by case.
_FEW_NODES = 3_000


@dataclass(frozen=True)
class Finding:
    """A witness, a proof that there is none, or neither."""

    basis: Basis
    pair: Pair | None = None
    is_proof: bool = False


def decide(question: PairQuestion, seed: int, clock: Clock) -> Finding:
    clock.check()
    problem, left_out = state(question)
    is_unaware = not question.varying.intersection(question.model.tested)
    if is_unaware and not (question.is_narrowed or question.is_one_way):
        return Finding("unaware", is_proof=True)
    if is_unaware:
        found = Finding("unaware", is_proof=True)
    elif not is_between_values(question, question.model.tested):
        found = _decided(question, problem, left_out, seed, clock)
    elif is_gap_too_small(question):
        found = Finding("search", is_proof=True)
    else:
        few = replace(problem, domains=thinned(question, problem.domains))
        found = _decided(question, few, left_out, seed, clock)
        return Finding("linear") if found.pair is None else found
    if not found.is_proof:
        return found
    # A proof about no pair at all would be a pass that compared nothing.
    if (is_possible := has_pairs(question, problem, left_out, clock)) is False:
        if question.model.pointwise:
            return Finding("linear")
        raise why_no_pairs(question, problem, clock)
    return found if is_possible else Finding("unknown")


def _decided(
    question: PairQuestion, problem: PairProblem, left_out: list[Formula], seed: int, clock: Clock
) -> Finding:
    search = partial(_searched, question, problem, left_out, seed)
    solve = partial(_solved, question, problem, left_out)
    if len(question.model.trees) == 1:
        return solve(clock)
    turns: list[tuple[Callable[[Clock], Finding | None], float]] = [(search, math.inf)]
    if left_out:
        turns = [(search, min(clock.left / 3, _LONGEST_TURN))]
    elif node_count(question.model) <= _FEW_NODES:
        turns[:0] = [(search, _SEARCH_TURN), (solve, _SOLVER_TURN)]
    for engine, seconds in turns:
        with suppress(TimeoutError):
            if found := engine(clock.at_most(seconds)):
                return found
    return solve(clock)


def _solved(
    question: PairQuestion, problem: PairProblem, left_out: list[Formula], clock: Clock
) -> Finding:
    clock.check()
    pair, is_proof = find_witness(question, problem, left_out, clock)
    return Finding("solver" if is_proof or pair is not None else "unknown", pair, is_proof)


def _searched(
    question: PairQuestion, problem: PairProblem, left_out: list[Formula], seed: int, clock: Clock
) -> Finding | None:
    """Leaving out an assumption only adds pairs, so a proof stands, and a witness may."""
    # Imported here so that a single tree does not pay for numba.
    from fairverify._engines.pairs.driver import find_pair
    from fairverify._jit import DISABLED

    for attempt in range(0 if DISABLED else _TRIES if left_out else 1):
        clock.check()
        if (cells := find_pair(problem, seed + attempt, question.jobs, clock)) is None:
            return Finding("search", is_proof=True)
        if question.are_witnesses((pair := question.pair_in(cells))[None])[0]:
            return Finding("search", pair)
    return None
