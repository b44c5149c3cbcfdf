"""The paths of a tree, or the rules of a list, that two groups' rows take most unequally."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
from sympy import Rational

from fairverify._ir.arrays import Ints
from fairverify._ir.bound import ratio
from fairverify._ir.cells import Box
from fairverify._ir.describe import describe_box, group_name, group_values
from fairverify._ir.model import Model, Tree
from fairverify._ir.problem import Problem
from fairverify._ir.variables import Variable
from fairverify._ir.walk import leaf_boxes, leaves_reached
from fairverify._report.cells import Bar, Cell, count_cell, exact_cell
from fairverify._report.document import Row, Shown, Table
from fairverify._report.text import counted

_MOST_SHOWN = 8


@dataclass(frozen=True)
class GapPath:
    conditions: str
    # The share of each group's rows that meets them.
    high: Rational
    low: Rational
    # Towards the favourable class.
    votes: int

    @property
    def effect(self) -> Rational:
        return (self.high - self.low) * self.votes


def gap_paths(problem: Problem, rates: Mapping[int, Rational], positive: str) -> Table | None:
    """Compare the most and the least favoured of the groups with these observed `rates`."""
    if problem.model.kind not in ("tree", "rules") or len(rates) < 2:
        return None
    high = max(rates, key=rates.__getitem__)
    low = min((group for group in rates if group != high), key=rates.__getitem__)
    paths = sorted(_paths(problem, high, low), key=lambda path: -abs(path.effect))
    shown = [path for path in paths[:_MOST_SHOWN] if path.high or path.low]
    is_rules = problem.model.kind == "rules"

    def cells(name: str, more: Rational, less: Rational, votes: int | None = None) -> list[Cell]:
        bar = None if votes is None else Bar(float((more - less) * votes))
        figures = map(exact_cell, (more, less, more - less))
        return [Cell(name), count_cell(votes if is_rules else None), *figures, Cell(drawing=bar)]

    rows = [Row(cells(path.conditions, path.high, path.low, path.votes)) for path in shown]
    if (others := len(paths) - len(shown)) and not is_rules:
        rest = rates[high] - sum(p.high for p in shown), rates[low] - sum(p.low for p in shown)
        rows.append(Row(cells(counted(others, "other favourable path"), *rest), is_idle=True))
    rows.append(Row(cells("positive rate", rates[high], rates[low]), is_bold=True))
    most, least = (problem.groups[group].values for group in (high, low))
    who = f"{group_name(most)} is favoured most and {group_name(least)} least"
    if rates[high] == rates[low]:
        who = "every group compared has the same positive rate, and the first two are shown"
    how = (
        "These rules apply to them most unequally. Votes above 0 are for the favourable class. "
        "Rules overlap, so the differences do not add up to the gap."
        if is_rules
        else f"Each line is a way to get class {positive}, with the share of each group that takes "
        "it. The differences add up to the gap."
    )
    kind = "Rule" if is_rules else "Path"
    headers = [kind, "Votes", group_values(most), group_values(least), "Difference", ""]
    note = f"On the rows as they are, {who}. {how}"
    return Table(headers, rows, title=f"{kind}s behind the gap", note=note, shown=Shown.FILES)


def _paths(problem: Problem, *groups: int) -> Iterator[GapPath]:
    model = problem.model
    variables = tuple(map(_as_in_the_table, model.variables, problem.cells))
    members = [np.flatnonzero(problem.row_groups == group) for group in groups]
    cells = [[column[rows] for column in problem.cells] for rows in members]
    for tree in model.trees:
        high, low = (
            _weight_by_leaf(problem, rows, leaves_reached(model, tree, own), len(tree.split))
            for rows, own in zip(members, cells, strict=True)
        )
        sizes = sum(high), sum(low)
        for leaf, box, votes in _voting_leaves(model, tree):
            shares = ratio(high[leaf], sizes[0]), ratio(low[leaf], sizes[1])
            yield GapPath(" and ".join(describe_box(variables, box)) or "everyone", *shares, votes)


def _as_in_the_table(variable: Variable, cells: Ints) -> Variable:
    """Spares every condition an "or is missing" that no row meets."""
    return replace(variable, takes_missing=bool((cells == variable.missing).any()))


def _weight_by_leaf(problem: Problem, rows: Ints, leaves: Ints, size: int) -> list[int]:
    weights = np.zeros(size, np.int64 if problem.weights is None else object)
    np.add.at(weights, leaves, 1 if problem.weights is None else problem.weights[rows])
    return list(weights.tolist())


def _voting_leaves(model: Model, tree: Tree) -> Iterator[tuple[int, Box, int]]:
    """A tree's favourable leaves, or the leaf at which a rule applies."""
    if model.kind == "tree":
        votes = model.favours([tree.value]).astype(int)
    else:
        votes = tree.value[:, 0].astype(int) * (1 if model.favourable else -1)
    return ((leaf, box, int(votes[leaf])) for leaf, box in leaf_boxes(model, tree) if votes[leaf])
