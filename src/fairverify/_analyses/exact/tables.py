"""The tables and charts of `exact`: metrics, rates by group, ratios, and a tree's paths."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sympy import Rational, S

from fairverify._analyses.exact.findings import Findings, Populations, where
from fairverify._engines.paths import ListedPath
from fairverify._ir.bound import Bound, fraction_text, quotient, ratio
from fairverify._ir.problem import Problem, Rate
from fairverify._ir.variables import describe_box, group_name, group_values
from fairverify._ir.walk import leaf_boxes, leaves_reached
from fairverify._metrics.definitions import METRICS, Policy
from fairverify._metrics.results import SMALL_GROUP, GroupResult, PopulationResult
from fairverify._populations.tally import weigh
from fairverify._report import text
from fairverify._report.cells import Bar, Cell, Shows, as_cell, exact_cell
from fairverify._report.charts import Mark, ratio_plot
from fairverify._report.document import Row, Shown, Table, Text
from fairverify._report.panels import limit_phrase

_MOST_GROUPS, _MOST_UNSORTED, _LONGEST_FRACTION = 40, 12, 21
_AMONG: dict[Rate, str] = {
    "positive": "each group",
    "true_positive": "those with the favourable label",
    "false_positive": "those with the other label",
}
_INTERVALS = {"binomial": "a 95% binomial interval", "sampling": "a 99% interval from sampling"}


def metrics(found: Findings) -> Table:
    """Set the deciding metrics against their limits, with the populations side by side."""

    def cell(name: str, result: PopulationResult) -> Cell:
        metric = result.metrics[name]
        # Among sampled bounds, a verdict that needs none of them says so.
        is_proved = result.draws and metric.basis == "proved" and metric.verdict != "undecided"
        word = metric.verdict + (", proved" if is_proved else "")
        value = exact_cell(metric.value, metric.limit) if metric.value else Cell("undefined")
        return replace(value, remark=word, verdict=metric.verdict)

    rows = (
        {"Metric": name, "Limit": limit_phrase(name, found.policy.limit(name))}
        | {population: cell(name, result) for population, result in found.narrowest.items()}
        for name in found.policy.deciding
    )
    note = "Each must be within its limit in every population. The verdict comes from fractions."
    return Table.of(rows, title="Metrics", note=note)


def all_metrics(found: Findings) -> Table:
    def cell(value: Bound | None) -> Cell:
        written = fraction_text(value.lower) if value and value.is_exact else ""
        is_legible = "/" in written and len(written) <= _LONGEST_FRACTION
        return replace(exact_cell(value), remark=written if is_legible else "")

    rows = []
    for name in found.policy.reported:
        values = (cell(result.metrics[name].value) for result in found.narrowest.values())
        is_idle = name not in found.policy.deciding
        rows.append(Row([name, METRICS[name].meaning, *values], is_idle=is_idle))
    headers, note = ["Metric", "Meaning", *found.narrowest], "Those in grey decide nothing."
    return Table(headers, rows, title="All metrics", note=note, shown=Shown.BACK)


def rate_chart(found: Findings, rate: Rate) -> Table:
    """Draw a bar for each group and population, with the lines that it must reach."""
    subject, policy = found.subject, found.policy
    columns = [result.groups for result in found.narrowest.values()]
    limits = [_limits(groups, rate, policy) for groups in columns]
    by_group = list(zip(*columns, strict=True))
    rows, drawn = [], _drawn(by_group, rate)
    for groups in drawn:
        is_compared = any(group.compared for group in groups)
        is_small = "*" if is_compared and groups[0].small else ""
        name = Cell(group_values(groups[0].group), remark="" if is_compared else "not compared")
        size = _size(groups[0], rate)
        bars = (_bar(group, rate, lines) for group, lines in zip(groups, limits, strict=True))
        rows.append(
            Row([name, replace(size, text=size.text + is_small), *bars], "", not is_compared)
        )
    listed = [group for groups in drawn for group in groups]
    methods = sorted({one.method for group in listed if (one := group.statistical.get(rate))})
    kinds = {kind for lines in limits for kind in lines}
    legend = {
        "ratio": f"limit: {text.limit_text(policy.min_ratio)} times the highest rate",
        "gap": f"limit: {text.limit_text(policy.max_gap)} below the highest rate",
    }
    legend = {kind: legend[kind] for kind in sorted(kinds)}
    legend |= {"short": "short of a limit"} if kinds else {}
    if not all(map(text.is_narrow, _compared(listed, rate))):
        legend["open"] = "[a, b]: proved to lie between these, or sampled where so marked"
    if meanings := " or ".join(_INTERVALS[method] for method in methods):
        legend["interval"] = f"(a to b): {meanings}, which is not certified and decides nothing"
    if any(group.compared and group.small for group in listed):
        legend["small"] = f"* under {SMALL_GROUP} rows, with noisy rates; see --min-group-size"
    some = f"The highest and lowest of {len(by_group):,} groups; --json and --xlsx list all."
    return Table(
        [", ".join(subject.sensitive), "rows" if subject.table.rows else "share", *found.narrowest],
        rows,
        title=_rate_name(rate),
        note=f"The share of {_AMONG[rate]} that gets class {subject.positive}.",
        remarks={"": some} if len(rows) < len(by_group) else {},
        legend=legend,
        shown=Shown.TERMINAL | Shown.PAGE,
    )


def _rate_name(rate: str) -> str:
    return f"{rate.replace('_', ' ').capitalize()} rate"


def _size(group: GroupResult, rate: Rate) -> Cell:
    return as_cell(group.shares.get(rate) or group.slice_rows[rate])


def _bar(group: GroupResult, rate: Rate, limits: Mapping[str, Rational]) -> Cell:
    if (bound := group.rates[rate]) is None:
        return Cell("not shown" if group.slice_rows[rate] is None else "no rate")
    limits, interval = limits if group.compared else {}, group.statistical.get(rate)
    bar = Bar(
        float(bound.lower),
        None if text.is_narrow(bound) else float(bound.upper),
        (interval.lower, interval.upper) if interval else None,
        {kind: float(limit) for kind, limit in limits.items()},
        falls_short=any(bound.upper < limit for limit in limits.values()),
    )
    return replace(exact_cell(bound), drawing=bar, remark=f"({interval})" if interval else "")


def _compared(groups: Sequence[GroupResult], rate: Rate) -> list[Bound]:
    return [bound for group in groups if group.compared and (bound := group.rates[rate])]


def _limits(groups: Sequence[GroupResult], rate: Rate, policy: Policy) -> dict[str, Rational]:
    """Start from the highest lower bound, so that a bar which ends short certainly fails."""
    highest = max((bound.lower for bound in _compared(groups, rate)), default=S.Zero)
    limits = {}
    for name in policy.deciding:
        if name == "disparate_impact" and rate == "positive":
            limits["ratio"] = highest * policy.min_ratio
        elif METRICS[name].limits_gap_in(rate):
            limits["gap"] = highest - policy.max_gap
    return {kind: limit for kind, limit in limits.items() if limit > 0}


def _drawn(by_group: list[tuple[GroupResult, ...]], rate: Rate) -> list[tuple[GroupResult, ...]]:
    """Choose a few groups in their own order, more by rate, and of many only the extremes."""
    if len(by_group) <= _MOST_UNSORTED:
        return by_group
    ranked = [groups for groups in by_group if _compared(groups, rate)]
    ranked.sort(key=lambda groups: -float(_compared(groups, rate)[-1].lower))
    if rate == "positive" and len(by_group) <= _MOST_GROUPS:
        return ranked + [groups for groups in by_group if not _compared(groups, rate)]
    ends = 8 if rate == "positive" else 3
    return ranked[:ends] + ranked[ends:][-ends:] or by_group[:_MOST_UNSORTED]


def all_groups(found: Findings, rates: Sequence[Rate]) -> Table:
    rows = []
    for population, result in found.narrowest.items():
        for group in result.groups:
            cells: list[Shows] = [*group.group.values(), group.shares.get("positive") or group.rows]
            cells += ["yes" if group.compared else "no", *(group.rates[rate] for rate in rates)]
            rows.append(Row(cells, population, is_idle=not group.compared))
    size = "Rows" if found.subject.table.rows else "Share"
    headers = [*found.subject.sensitive, size, "Compared", *map(_rate_name, rates)]
    return Table(headers, rows, title="All groups", by="Population", is_main=True)


def attributes_alone(alone: Populations) -> Table:
    rows = []
    for name, result in alone.items():
        values = [result.metrics[key].value for key in ("statistical_parity", "disparate_impact")]
        rates = {group.group[name]: group.rates["positive"] for group in result.groups}
        extremes = result.least_favoured, result.most_favoured
        ends = [end and f"{text.decimal(rates[end[name]])} {end[name]}" for end in extremes]
        rows.append([name, *values, *ends])
    headers = ["Attribute", "Gap", "Ratio", "Lowest positive rate", "Highest"]
    note = "On the table's own rows. This is not part of the verdict."
    return Table(headers, rows, title="Each attribute alone", note=note, shown=Shown.BACK)


def reference_ratios(found: Findings) -> Table | None:
    results = [result.reference for result in found.narrowest.values() if result.reference]
    if not results:
        return None
    rows = [
        Row(["mean of the ratios", *(result.mean for result in results)], is_bold=True),
        Row(["all others pooled", *(result.others_pooled for result in results)], is_bold=True),
    ]
    for ratios in zip(*(result.ratios for result in results), strict=True):
        rows.append(Row([group_values(ratios[0].group), *(one.ratio for one in ratios)]))
    title = f"Ratio to {group_name(results[0].group)}"
    return Table(["Group", *found.narrowest], rows, title=title)


def ratios(found: Findings) -> Table:
    policy = found.policy
    marks = {where(name): [*_marks(result, found)] for name, result in found.narrowest.items()}
    is_open = not all(text.is_narrow(mark.ratio) for column in marks.values() for mark in column)
    decides = ("reference_ratio" if policy.reference else "disparate_impact") in policy.deciding
    line = "the bounds within which the ratio lies" if is_open else ""
    return ratio_plot(marks, policy.min_ratio, decides=decides, line=line)


def _marks(result: PopulationResult, found: Findings) -> Iterator[Mark]:
    policy = found.policy
    rated = [(g, rate) for g in result.groups if g.compared and (rate := g.rates["positive"])]
    bases = [pair for pair in rated if not policy.reference or policy.is_reference(pair[0].group)]
    if len(rated) < 2 or not bases:
        return
    reference, highest = max(bases, key=lambda pair: pair[1].lower)
    # While bounds are open, another group may be the highest.
    base = Bound(highest.lower, max(rate.upper for _, rate in bases))
    for group, rate in rated:
        if ratio := Bound.exactly(S.One) if group is reference else quotient(rate, base):
            verdict = found.subject.settled(policy.judge("disparate_impact", ratio))
            judged = None if group is reference else verdict
            yield Mark(group_values(group.group), group.rows, rate, ratio, judged)


_MOST_PATHS = 8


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
    shown = [path for path in paths[:_MOST_PATHS] if path.high or path.low]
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
        rows.append(
            row(_GapPath(text.counted(others, "other favourable path"), *rest), is_idle=True)
        )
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
                if factors is not None and (is_reachable or all(factors)):
                    lines.append(f"    {name:<{width}}  {_working(factors)}")
    title = f"{text.counted(len(paths), 'favourable path')}, for the positive rate"
    return Text(lines or ["None."], title=title, shown=Shown.TERMINAL)


def _working(factors: Sequence[Rational]) -> str:
    product = math.prod(factors, start=S.One)
    working = f"{' x '.join(map(fraction_text, factors))} = " if len(factors) > 1 else ""
    return f"{working}{fraction_text(product)} ({text.decimal(product)})"
