"""Decides the question over all valid inputs."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fairverify._analyses.individual.question import Basis, Pair, PairQuestion
from fairverify._analyses.individual.rules import state
from fairverify._analyses.individual.solver import find_witness, has_pairs, why_no_pairs
from fairverify._clock import Clock
from fairverify._engines.pairs.problem import PairProblem
from fairverify._ir.cells import CellSet, members
from fairverify._ir.conditions import Formula
from fairverify._ir.margin import integer_margin
from fairverify._ir.walk import leaves_reached
from fairverify._models.prediction.rows import node_count

# How often the search is tried on a question that it can state only in part.
_TRIES = 8
# Where both engines may succeed, they take turns of these seconds, and the last has the rest.
_SEARCH_TURN, _SOLVER_TURN, _LONGEST_TURN = 1.0, 3.0, 20.0
# In a model of no more nodes, z3 may see that trees cancel, which the search finds case by case.
_FEW_NODES = 3_000
# For linear terms, which are read only at the table's values. A proof must not rest on those.
_MOST_VALUES, _MOST_VARIANTS = 256, 2_000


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
    elif not _is_between_values(question, question.model.tested):
        found = _decided(question, problem, left_out, seed, clock)
    elif _is_gap_too_small(question):
        found = Finding("search", is_proof=True)
    else:
        few = replace(problem, domains=_thinned(question, problem.domains))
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
    with clock.paused():
        from fairverify._engines.pairs.driver import find_pair
        from fairverify._jit import DISABLED

    for attempt in range(0 if DISABLED else _TRIES if left_out else 1):
        clock.check()
        if (cells := find_pair(problem, seed + attempt, question.jobs, clock)) is None:
            return Finding("search", is_proof=True)
        if question.are_witnesses((pair := question.pair_in(cells))[None])[0]:
            return Finding("search", pair)
    return None


def _is_between_values(question: PairQuestion, indices: Iterable[int]) -> bool:
    """Whether one of these columns has valid values at which its term was not read."""
    codes = {attribute.columns[0] for attribute in question.attributes if attribute.is_coded}
    columns = (question.columns[index] for index in indices if index not in codes)
    return any(c.is_pointwise and not (c.is_flag and len(c.held) == 2) for c in columns)


def _is_gap_too_small(question: PairQuestion) -> bool:
    """Whether no change of group adds enough to the score, whatever the other terms come to."""
    model, variants = question.model, question.variants
    if (
        question.similar
        or variants.most > _MOST_VARIANTS
        or _is_between_values(question, variants.columns)
    ):
        return False
    # Each term reads one column, so the others may be in any cell.
    cells = np.zeros((len(question.columns), len(variants.listed)), np.intp)
    settings = np.array(variants.listed).T
    for attribute, chosen in zip(question.attributes, settings, strict=True):
        cells[list(attribute.columns)] = attribute.cells[chosen].T
    refusing, accepting = map(integer_margin, question.possible)
    pairs = zip(model.trees, refusing.scores, strict=True)
    leaves = np.array([score[leaves_reached(model, tree, list(cells))] for tree, score in pairs])
    gaps = leaves.sum(axis=0) - leaves.sum(axis=0)[:, None]
    is_asked = question.may_pair([chosen[:, None] for chosen in settings], list(settings))
    return bool((gaps[is_asked] < accepting.reject + 1 - (refusing.accept - 1)).all())


def _thinned(question: PairQuestion, domains: Sequence[CellSet]) -> list[CellSet]:
    """Some of each linear column's values, which is enough to look for a witness among."""
    result = list(domains)
    for index, column in enumerate(question.columns):
        if column.is_pointwise:
            cells = members(domains[index])
            result[index] = sum(1 << cell for cell in cells[:: 1 + len(cells) // _MOST_VALUES])
    return result
