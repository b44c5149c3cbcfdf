"""A tree's paths: those behind a gap, and for `--paths` each one's probability as a product."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sympy import Rational, S

from fairverify._engines.paths import ListedPath
from fairverify._ir.bound import fraction_text, ratio
from fairverify._ir.problem import Problem
from fairverify._ir.variables import describe_box, group_name, group_values
from fairverify._ir.walk import leaf_boxes, leaves_reached
from fairverify._metrics.results import PopulationResult
from fairverify._populations.tally import weigh
from fairverify._report.cells import Bar
from fairverify._report.document import Row, Shown, Table, Text
from fairverify._report.text import counted, decimal

_MOST_SHOWN = 8


class _GapPath(NamedTuple):
    conditions: str
    # The share of each group's rows that meets them.
    high: Rational
    low: Rational
    # Towards the favourable class.
    votes: int = 0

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

    def row(path: _GapPath, **style: Any) -> Row:
        votes = path.votes if is_rules and path.votes else None
        bar = Bar(float(path.effect)) if path.votes else None
        return Row(
            [path.conditions, votes, path.high, path.low, path.high - path.low, bar], **style
        )

    rows = [row(path) for path in shown]
    if (others := len(paths) - len(shown)) and not is_rules:
        rest = rates[high] - sum(p.high for p in shown), rates[low] - sum(p.low for p in shown)
        rows.append(row(_GapPath(counted(others, "other favourable path"), *rest), is_idle=True))
    rows.append(row(_GapPath("positive rate", rates[high], rates[low]), is_bold=True))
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


def _paths(problem: Problem, *groups: int) -> Iterator[_GapPath]:
    """List a tree's favourable leaves, or the leaf at which each rule applies."""
    model = problem.model
    # This spares every condition an "or is missing" that no row meets.
    variables = tuple(
        replace(variable, takes_missing=variable.missing in cells)
        for variable, cells in zip(model.variables, problem.cells, strict=True)
    )
    members = [np.flatnonzero(problem.row_groups == group) for group in groups]
    cells = [[column[rows] for column in problem.cells] for rows in members]
    for tree in model.trees:
        votes = tree.value[:, 0].astype(int) * (1 if model.favourable else -1)
        if model.kind == "tree":
            votes = model.favours([tree.value]).astype(int)
        high, low = (
            weigh(leaves_reached(model, tree, columns), len(votes), problem.weights, rows).tolist()
            for rows, columns in zip(members, cells, strict=True)
        )
        sizes = sum(high), sum(low)
        for leaf, box in leaf_boxes(model, tree):
            if votes[leaf]:
                conditions = " and ".join(describe_box(variables, box)) or "everyone"
                shares = ratio(high[leaf], sizes[0]), ratio(low[leaf], sizes[1])
                yield _GapPath(conditions, *shares, int(votes[leaf]))


def paths_json(
    paths: Sequence[ListedPath], populations: Mapping[str, PopulationResult]
) -> list[dict[str, Any]]:
    groups = next(iter(populations.values())).groups

    def product(factors: list[Rational] | None) -> dict[str, Any] | None:
        return None if factors is None else {"factors": factors, "product": _product(factors)}

    def entry(path: ListedPath, index: int) -> dict[str, Any]:
        probability = {
            name: {rate: product(factors) for rate, factors in by_group[index].items()}
            for name, by_group in path.factors.items()
        }
        reachable = path.reachable[index]
        return {"group": groups[index].group, "reachable": reachable, "probability": probability}

    return [
        {"leaf": path.leaf, "conditions": path.conditions}
        | {"groups": [entry(path, index) for index in range(len(groups))]}
        for path in paths
    ]


def listed_paths(paths: Sequence[ListedPath], populations: Mapping[str, PopulationResult]) -> Text:
    groups = next(iter(populations.values())).groups
    width = max(map(len, populations))
    lines = []
    for path in paths:
        lines.append(f"Leaf {path.leaf}: {' and '.join(path.conditions) or 'everyone'}")
        for index, (group, is_reachable) in enumerate(zip(groups, path.reachable, strict=True)):
            lines.append(f"  {group_name(group.group)}{'' if is_reachable else ': impossible'}")
            for name, by_group in path.factors.items():
                factors = by_group[index]["positive"]
                # Fresh coins can still put probability on an impossible path.
                if factors is not None and (is_reachable or _product(factors)):
                    lines.append(f"    {name:<{width}}  {_working(factors)}")
    title = f"{counted(len(paths), 'favourable path')}, for the positive rate"
    return Text(lines or ["None."], title=title, shown=Shown.TERMINAL)


def _product(factors: Sequence[Rational]) -> Rational:
    return math.prod(factors, start=S.One)


def _working(factors: Sequence[Rational]) -> str:
    product = _product(factors)
    working = f"{' x '.join(map(fraction_text, factors))} = " if len(factors) > 1 else ""
    return f"{working}{fraction_text(product)} ({decimal(product)})"
