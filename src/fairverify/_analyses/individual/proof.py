"""Decides the question over all valid inputs, by the pair search and z3."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial

import numpy as np

from fairverify._analyses.individual.flips import Variants
from fairverify._analyses.individual.question import Pair, PairQuestion
from fairverify._analyses.individual.solver import Solver
from fairverify._binding.space import KEPT
from fairverify._clock import Clock
from fairverify._engines.pairs import ACCEPTED, REFUSED, SIDES, PairProblem, Rule, Test
from fairverify._errors import InputError
from fairverify._ir.arrays import Bools, Ints
from fairverify._ir.conditions import (
    All,
    Formula,
    Not,
    as_decimal,
    holds,
    linked_columns,
    named_columns,
)
from fairverify._ir.margin import integer_margin
from fairverify._ir.variables import CellSet, cell_set, members
from fairverify._ir.walk import leaves_reached
from fairverify._models.prediction.rows import node_count

# An assumption that needs a larger rule is left to z3.
_MOST_TESTS = 20_000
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

    # What that rests on, or why there is neither.
    basis: str
    pair: Pair | None = None
    is_proof: bool = False


def decide(question: PairQuestion, clock: Clock) -> Finding:
    clock.check()
    (problem, is_whole), model = _stated(question), question.model
    is_narrowed = question.assumption.parts or question.is_one_way
    if question.varying.isdisjoint(model.tested):
        found = Finding("unaware", is_proof=True)
    elif not _is_between_values(question, model.tested):
        found = _in_turns(question, problem, is_whole, clock)
    elif _is_gap_too_small(question):
        found = Finding("search", is_proof=True)
    else:
        found = _in_turns(question, _thinned(question, problem), is_whole, clock)
        return Finding("linear") if found.pair is None else found
    if not found.is_proof or (found.basis == "unaware" and not is_narrowed):
        return found

    # A proof about no pair at all would be a pass that compared nothing.
    if (has_pairs := Solver(question, problem, clock).has_pairs()) is not False:
        return found if has_pairs else Finding("unknown")
    if model.pointwise:
        return Finding("linear")
    names = " or ".join(repr(attribute.name) for attribute in question.attributes)
    if not is_narrowed:
        raise InputError(f"Only one value of {names} is known, so there is nothing to compare.")
    cause = f"No two valid inputs that differ in {names} meet what was asked"
    if Solver(question, problem, clock).has_inputs() is False:
        cause = "No valid input satisfies the assumptions"
    raise InputError(
        f"{cause}, so there is nothing to prove. Loosen or drop an --assume, which binds both "
        "inputs, or any --refused and --accepted."
    )


def _in_turns(
    question: PairQuestion, problem: PairProblem, is_whole: bool, clock: Clock
) -> Finding:
    """Let the search and z3 take turns. `is_whole` is whether the search has all assumptions."""

    def solve(clock: Clock) -> Finding:
        pair, is_proof = Solver(question, problem, clock).find_witness()
        return Finding("solver" if is_proof or pair is not None else "unknown", pair, is_proof)

    search = partial(_searched, question, problem, 1 if is_whole else _TRIES)
    turns: list[tuple[Callable[[Clock], Finding | None], float]] = [(search, math.inf)]
    if len(question.model.trees) == 1:
        turns = []
    elif not is_whole:
        turns = [(search, min(clock.left / 3, _LONGEST_TURN))]
    elif node_count(question.model) <= _FEW_NODES:
        turns[:0] = [(search, _SEARCH_TURN), (solve, _SOLVER_TURN)]
    for engine, seconds in turns:
        with suppress(TimeoutError):
            if found := engine(clock.at_most(seconds)):
                return found
    clock.check()
    return solve(clock)


def _searched(
    question: PairQuestion, problem: PairProblem, tries: int, clock: Clock
) -> Finding | None:
    """Search. Leaving out an assumption only adds pairs, so a proof stands, and a witness may."""
    # Imported here so that a single tree does not pay for numba.
    with clock.paused():
        from fairverify._engines.pairs.driver import find_pair
        from fairverify._jit import DISABLED

    budget = question.options.budget
    for attempt in range(0 if DISABLED else tries):
        clock.check()
        if (cells := find_pair(problem, budget.seed + attempt, budget.jobs, clock)) is None:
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
    is_too_many = question.most_variants > _MOST_VARIANTS
    if question.similar or is_too_many or _is_between_values(question, question.sensitive):
        return False
    model, variants = question.model, Variants(question)
    # Each term reads one column, so the others may be in any cell.
    anywhere = np.zeros(len(variants.settings), np.intp)
    cells = [variants.cells.get(index, anywhere) for index in range(len(question.columns))]
    refusing, accepting = map(integer_margin, question.possible)
    pairs = zip(model.trees, refusing.scores, strict=True)
    totals = np.sum([score[leaves_reached(model, tree, cells)] for tree, score in pairs], axis=0)
    is_asked = question.may_pair([*variants.settings.T[:, :, None]], [*variants.settings.T])
    gaps = (totals - totals[:, None])[is_asked]
    return bool((gaps < accepting.reject + 1 - (refusing.accept - 1)).all())


def _thinned(question: PairQuestion, problem: PairProblem) -> PairProblem:
    """Keep some of each linear column's values, which is enough to look for a witness among."""
    domains = list(problem.domains)
    for index, column in enumerate(question.columns):
        if column.is_pointwise:
            cells = members(domains[index])
            domains[index] = sum(1 << cell for cell in cells[:: 1 + len(cells) // _MOST_VALUES])
    return replace(problem, domains=domains)


def _stated(question: PairQuestion) -> tuple[PairProblem, bool]:
    """Put the question in terms of cells, and tell whether that is all of it. Sums are left out."""
    domains, varying = [column.valid for column in question.columns], {*question.varying}
    rules, is_whole = _group_rules(question, domains, varying), True
    for part in _conjuncts(question.assumption):
        if linked_columns(part) or _is_too_large(_rule(question, REFUSED, part)):
            is_whole = False
        else:
            sides = SIDES if named_columns(part) & varying else [REFUSED]
            rules += [_rule(question, side, part) for side in sides]
    rules += [_nearness(question, i, d) for i, d in question.similar.items() if d is not None]
    return PairProblem(question.possible, domains, varying, rules), is_whole


def _group_rules(question: PairQuestion, domains: list[CellSet], varying: set[int]) -> list[Rule]:
    """Require allowed settings, in different groups. It may add variables."""
    rules: list[Rule] = []
    differences = []
    for index, attribute in enumerate(question.attributes):
        groups, variable, cells = attribute.groups, attribute.columns[0], attribute.cells[:, 0]
        if attribute.columns[1:]:
            # A new variable holds the setting, and the columns follow it.
            variable, cells = len(domains), np.arange(len(groups))
            domains.append((1 << len(groups)) - 1)
            varying.add(variable)
            for column, taken in zip(attribute.columns, attribute.cells.T, strict=True):
                settings = {cell: cell_set(taken == cell) for cell in np.unique(taken).tolist()}
                rules += [_lookup(side, column, side, variable, settings) for side in SIDES]
        # A kept setting is the same on both sides, so it needs another attribute that differs.
        is_possible = (groups != KEPT) | (len(question.attributes) > 1)
        for side, allowed in enumerate(question.allowed):
            rules.append(Test(side, variable, _cells(cells, allowed[index] & is_possible)))
        kept = Test(ACCEPTED, variable, _cells(cells, groups == KEPT))
        moved = Test(ACCEPTED, variable, kept.cells, False, True)
        rules.append(Test(REFUSED, variable, kept.cells, kept, moved))
        differences.append((variable, cells, groups))
    # Where each setting is a group and nothing else may differ, two decisions imply two groups.
    is_implied = all(len(set(groups.tolist())) == len(groups) for *_, groups in differences)
    if question.similar or not is_implied:
        # One more variable names an attribute in which the groups differ.
        for index, (variable, cells, groups) in enumerate(differences):
            pairs = zip(cells.tolist(), groups.tolist(), strict=True)
            others = {cell: _cells(cells, groups != group) for cell, group in pairs}
            differs = _lookup(REFUSED, variable, ACCEPTED, variable, others)
            rules.append(Test(REFUSED, len(domains), 1 << index, differs, True))
        domains.append((1 << len(differences)) - 1)
    return rules


def _cells(cells: Ints, chosen: Bools) -> CellSet:
    return cell_set(np.bincount(cells[chosen]) > 0)


def _lookup(side: int, key: int, other: int, variable: int, allowed: Mapping[int, CellSet]) -> Rule:
    """Let one input's cell of `key` say which cells of `variable` another input may have."""

    def among(cells: Sequence[int]) -> Rule:
        if len(cells) == 1:
            return Test(side, key, 1 << cells[0], Test(other, variable, allowed[cells[0]]))
        low, high = cells[: len(cells) // 2], cells[len(cells) // 2 :]
        return Test(side, key, (1 << high[0]) - 1, among(low), among(high))

    return among(sorted(allowed))


def _nearness(question: PairQuestion, index: int, distance: Fraction) -> Rule:
    """Require cells that come within a distance of each other."""
    column = question.columns[index]
    cells = np.flatnonzero(column.is_valid[:-1]).tolist()
    firsts, lasts = ([as_decimal(end[cell]) for cell in cells] for end in column.ends)
    near = {column.variable.missing: 1 << column.variable.missing}
    for cell, first, last in zip(cells, firsts, lasts, strict=True):
        low, high = bisect_left(lasts, first - distance), bisect_right(firsts, last + distance)
        near[cell] = (2 << cells[high - 1]) - (1 << cells[low])
    return _lookup(REFUSED, index, ACCEPTED, index, near)


def _conjuncts(formula: Formula) -> list[Formula]:
    if isinstance(formula, All):
        return [conjunct for part in formula.parts for conjunct in _conjuncts(part)]
    return [formula]


def _rule(
    question: PairQuestion, side: int, formula: Formula, yes: Rule = True, no: Rule = False
) -> Rule:
    """State a formula without sums as a rule that goes on to `yes` or to `no`."""
    if len(named := named_columns(formula)) == 1:
        index = named.pop()
        values = [question.columns[index].ends[0]] * len(question.columns)
        return Test(side, index, cell_set(holds(formula, values)), yes, no)
    if isinstance(formula, Not):
        return _rule(question, side, formula.part, no, yes)
    assert isinstance(formula, All)
    for part in reversed(formula.parts):
        yes = _rule(question, side, part, yes, no)
    return yes


def _is_too_large(rule: Rule) -> bool:
    nodes = [rule]
    for node in nodes:
        if isinstance(node, Test) and len(nodes) <= _MOST_TESTS:
            nodes += [node.yes, node.no]
    return len(nodes) > _MOST_TESTS
