"""A question in terms of cells, as the search and z3 take it."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from fractions import Fraction

import numpy as np

from fairverify._analyses.individual.question import PairQuestion
from fairverify._engines.pairs.problem import ACCEPTED, REFUSED, SIDES, PairProblem, Rule, Test
from fairverify._ir.arrays import Bools, Ints
from fairverify._ir.cells import CellSet, cell_set
from fairverify._ir.conditions import (
    All,
    Formula,
    Not,
    as_decimal,
    holds,
    linked_columns,
    named_columns,
)
from fairverify._ir.variants import KEPT

# An assumption that needs a larger tree is left to z3.
_MOST_TESTS = 20_000


def state(question: PairQuestion) -> tuple[PairProblem, list[Formula]]:
    """The problem, and the parts of the assumption that it leaves out, such as sums of columns."""
    domains, varying = [column.valid for column in question.columns], {*question.varying}
    rules, left_out = _group_rules(question, domains, varying), []
    for part in _conjuncts(question.assumption):
        sides = SIDES if named_columns(part) & varying else [REFUSED]
        stated = [] if linked_columns(part) else [_rule(question, side, part) for side in sides]
        if stated and not _is_too_large(stated[0]):
            rules += stated
        else:
            left_out.append(part)
    for index, distance in question.similar.items():
        if distance is not None:
            rules.append(_nearness(question, index, distance))
    return PairProblem(question.possible, domains, varying, rules), left_out


def _group_rules(question: PairQuestion, domains: list[CellSet], varying: set[int]) -> list[Rule]:
    """Both inputs have allowed settings, in different groups. It may add variables."""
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
    """By one input's cell of `key`: the cells that another input may have of `variable`."""

    def among(cells: Sequence[int]) -> Rule:
        if len(cells) == 1:
            return Test(side, key, 1 << cells[0], Test(other, variable, allowed[cells[0]]))
        low, high = cells[: len(cells) // 2], cells[len(cells) // 2 :]
        return Test(side, key, (1 << high[0]) - 1, among(low), among(high))

    return among(sorted(allowed))


def _nearness(question: PairQuestion, index: int, distance: Fraction) -> Rule:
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
