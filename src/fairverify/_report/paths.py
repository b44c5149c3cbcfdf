"""A tree's paths: those behind a gap, and for `--paths` each one's probability as a product."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sympy import Rational, S

from fairverify._engines.paths import ListedPath
from fairverify._ir.arrays import Ints
from fairverify._ir.bound import Bound, fraction_text, ratio
from fairverify._ir.cells import Box
from fairverify._ir.describe import describe_box, group_name, group_values
from fairverify._ir.model import Model, Tree
from fairverify._ir.problem import Problem
from fairverify._ir.variables import Variable
from fairverify._ir.walk import leaf_boxes, leaves_reached
from fairverify._metrics.results import PopulationResult
from fairverify._report.cells import Bar, Cell, count_cell, exact_cell
from fairverify._report.document import Row, Shown, Table, Text
from fairverify._report.text import counted, decimal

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


def paths_dict(
    paths: Sequence[ListedPath], populations: Mapping[str, PopulationResult]
) -> list[dict[str, Any]]:
    groups = next(iter(populations.values())).groups

    def entry(factors: list[Rational] | None) -> dict[str, Any] | None:
        if factors is None:
            return None
        return {
            "factors": [*map(fraction_text, factors)],
            "product": fraction_text(_product(factors)),
        }

    return [
        {
            "leaf": path.leaf,
            "conditions": list(path.conditions),
            "groups": [
                {
                    "group": dict(group.group),
                    "reachable": path.reachable[index],
                    "probability": {
                        name: {rate: entry(each) for rate, each in factors[index].items()}
                        for name, factors in path.factors.items()
                    },
                }
                for index, group in enumerate(groups)
            ],
        }
        for path in paths
    ]


def listed_paths(paths: Sequence[ListedPath], populations: Mapping[str, PopulationResult]) -> Text:
    groups = next(iter(populations.values())).groups
    width = max(map(len, populations))
    lines = []
    for path in paths:
        lines.append(f"Leaf {path.leaf}: {' and '.join(path.conditions) or 'everyone'}")
        for index, group in enumerate(groups):
            by_population = {name: each[index]["positive"] for name, each in path.factors.items()}
            products = {name: each for name, each in by_population.items() if each is not None}
            if not path.reachable[index]:
                lines.append(f"  {group_name(group.group)}: impossible")
                # Fresh coins can still put probability there.
                products = {name: each for name, each in products.items() if _product(each)}
            elif products:
                lines.append(f"  {group_name(group.group)}")
            lines += [f"    {name:<{width}}  {_sum_shown(products[name])}" for name in products]
    title = f"{counted(len(paths), 'favourable path')}, for the positive rate"
    return Text(lines or ["None."], title=title, shown=Shown.TERMINAL)


def _product(factors: Sequence[Rational]) -> Rational:
    return math.prod(factors, start=S.One)


def _sum_shown(factors: Sequence[Rational]) -> str:
    product = _product(factors)
    working = f"{' x '.join(map(fraction_text, factors))} = " if len(factors) > 1 else ""
    return f"{working}{fraction_text(product)} ({decimal(Bound.exactly(product))})"
