"""The tables and charts of `exact`: metrics, rates by group, and ratios."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from sympy import Rational, S

from fairverify._ir.bound import Bound, fraction_text, quotient
from fairverify._ir.describe import group_name, group_values
from fairverify._ir.problem import Rate
from fairverify._metrics.definitions import METRICS, Policy
from fairverify._metrics.results import SMALL_GROUP, GroupResult, Interval, PopulationResult
from fairverify._report import text
from fairverify._report.cells import Bar, Cell, count_cell, exact_cell
from fairverify._report.charts import Mark, ratio_plot
from fairverify._report.document import Row, Shown, Table
from fairverify._report.summary import Assessment, where
from fairverify._report.terms import limit_phrase

_MOST_GROUPS, _MOST_UNSORTED, _LONGEST_FRACTION = 40, 12, 21
_AMONG: dict[Rate, str] = {
    "positive": "each group",
    "true_positive": "those with the favourable label",
    "false_positive": "those with the other label",
}
# The metrics that put the whole of `max_gap` on one rate's gap.
_GAP_METRICS: dict[Rate, set[str]] = {
    "positive": {"statistical_parity"},
    "true_positive": {"equal_opportunity", "equalized_odds"},
    "false_positive": {"true_negative_parity", "equalized_odds"},
}


def metrics(found: Assessment) -> Table:
    """Set the deciding metrics against their limits, with the populations side by side."""
    rows = []
    for name in found.policy.deciding:
        cells: list[Cell | str] = [name, limit_phrase(name, found.policy.limit(name))]
        for result in found.narrowest.values():
            metric = result.metrics[name]
            # Among sampled bounds, a verdict that needs none of them says so.
            is_proved = result.draws and metric.basis == "proved" and metric.verdict != "undecided"
            word = metric.verdict + (", proved" if is_proved else "")
            value = exact_cell(metric.value, metric.limit) if metric.value else Cell("undefined")
            cells.append(replace(value, remark=word, verdict=metric.verdict))
        rows.append(Row(cells))
    note = "Each must be within its limit in every population. The verdict comes from fractions."
    return Table(["Metric", "Limit", *found.narrowest], rows, title="Metrics", note=note)


def all_metrics(found: Assessment) -> Table:
    def cell(value: Bound | None) -> Cell:
        written = fraction_text(value.lower) if value and value.is_exact else ""
        is_legible = "/" in written and len(written) <= _LONGEST_FRACTION
        return replace(exact_cell(value), remark=written if is_legible else "")

    rows = [
        Row(
            [name, METRICS[name].meaning]
            + [cell(result.metrics[name].value) for result in found.narrowest.values()],
            is_idle=name not in found.policy.deciding,
        )
        for name in found.policy.reported
    ]
    headers, note = ["Metric", "Meaning", *found.narrowest], "Those in grey decide nothing."
    return Table(headers, rows, title="All metrics", note=note, shown=Shown.BACK)


def rate_chart(found: Assessment, rate: Rate) -> Table:
    """Draw a bar for each group and population, with the lines that it must reach."""
    columns = [result.groups for result in found.narrowest.values()]
    limits = [_limits(groups, rate, found.policy) for groups in columns]
    rows, bars, methods, has_small = [], [], set(), False
    for index in _drawn(columns, rate):
        groups = [column[index] for column in columns]
        cells = [_bar(group, rate, lines) for group, lines in zip(groups, limits, strict=True)]
        bars += [cell.drawing for cell in cells if isinstance(cell.drawing, Bar)]
        methods |= {each.method for group in groups if (each := group.statistical.get(rate))}
        is_compared, size = any(group.compared for group in groups), _size(groups[0], rate)
        if is_compared and groups[0].small:
            size, has_small = replace(size, text=f"{size.text}*"), True
        name = Cell(group_values(groups[0].group), remark="" if is_compared else "not compared")
        rows.append(Row([name, size, *cells], is_idle=not is_compared))
    subject, policy, kinds = found.subject, found.policy, {k for line in limits for k in line}
    intervals = {"binomial": "a 95% binomial interval", "sampling": "a 99% interval from sampling"}
    meanings = " or ".join(intervals[method] for method in sorted(methods))
    legend = {
        "ratio": f"limit: {text.limit_text(policy.min_ratio)} times the highest rate",
        "gap": f"limit: {text.limit_text(policy.max_gap)} below the highest rate",
        "short": "short of a limit",
        "open": "[a, b]: proved to lie between these, or sampled where so marked",
        "interval": f"(a to b): {meanings}, which is not certified and decides nothing",
        "small": f"* a group of under {SMALL_GROUP} rows, with noisy rates; see --min-group-size",
    }
    seen = {
        "short": any(bar.falls_short for bar in bars),
        "open": any(bar.upper for bar in bars),
        "interval": bool(methods),
        "small": has_small,
    }
    some = f"The highest and lowest of {len(columns[0]):,} groups; --json and --xlsx list all."
    return Table(
        [", ".join(subject.sensitive), "rows" if subject.table.rows else "share", *found.narrowest],
        rows,
        title=_rate_name(rate),
        note=f"The share of {_AMONG[rate]} that gets class {subject.positive}.",
        remarks={"": some} if len(rows) < len(columns[0]) else {},
        legend={kind: words for kind, words in legend.items() if seen.get(kind, kind in kinds)},
        shown=Shown.TERMINAL | Shown.PAGE,
    )


def _rate_name(rate: str) -> str:
    return f"{rate.replace('_', ' ').capitalize()} rate"


def _size(group: GroupResult, rate: Rate) -> Cell:
    return exact_cell(group.shares[rate]) if group.shares else count_cell(group.slice_rows[rate])


def _bar(group: GroupResult, rate: Rate, limits: Mapping[str, Rational]) -> Cell:
    if (bound := group.rates[rate]) is None:
        return Cell("no rate")
    limits, interval = limits if group.compared else {}, group.statistical.get(rate)
    bar = Bar(
        float(bound.lower),
        None if text.is_narrow(bound) else float(bound.upper),
        (interval.lower, interval.upper) if interval else None,
        {kind: float(limit) for kind, limit in limits.items()},
        falls_short=any(bound.upper < limit for limit in limits.values()),
    )
    return replace(exact_cell(bound), drawing=bar, remark=_interval(interval) if interval else "")


def _interval(interval: Interval) -> str:
    places = 3 if interval.upper - interval.lower > 0.003 else 5
    return f"({interval.lower:.{places}f} to {interval.upper:.{places}f})"


def _compared(groups: Sequence[GroupResult], rate: Rate) -> dict[int, Bound]:
    return {i: r for i, group in enumerate(groups) if group.compared and (r := group.rates[rate])}


def _limits(groups: Sequence[GroupResult], rate: Rate, policy: Policy) -> dict[str, Rational]:
    """Start from the highest lower bound, so that a bar which ends short certainly fails."""
    highest = max((bound.lower for bound in _compared(groups, rate).values()), default=S.Zero)
    limits = {}
    if rate == "positive" and "disparate_impact" in policy.deciding:
        limits["ratio"] = highest * policy.min_ratio
    if _GAP_METRICS[rate].intersection(policy.deciding):
        limits["gap"] = highest - policy.max_gap
    return {kind: limit for kind, limit in limits.items() if limit > 0}


def _drawn(columns: Sequence[Sequence[GroupResult]], rate: Rate) -> list[int]:
    """Choose a few groups in their own order, more by rate, and of many only the extremes."""
    everyone = list(range(len(columns[0])))
    if len(everyone) <= _MOST_UNSORTED:
        return everyone
    rankings = [
        [i for i, _ in sorted(_compared(groups, rate).items(), key=lambda item: -item[1].lower)]
        for groups in columns
    ]
    # Under pooling, observed has a rate for fewer groups than the others.
    ranked = [index for ranking in sorted(rankings, key=len)[::-1] for index in ranking]
    order = list(dict.fromkeys(ranked + everyone))
    if rate == "positive" and len(order) <= _MOST_GROUPS:
        return order
    ends = 8 if rate == "positive" else 3
    extremes = {index for ranking in rankings for index in (*ranking[:ends], *ranking[-ends:])}
    return [index for index in order if index in extremes] or order[:_MOST_UNSORTED]


def all_groups(found: Assessment, rates: Sequence[Rate]) -> Table:
    rows = [
        Row(
            [*group.group.values(), _size(group, "positive"), "yes" if group.compared else "no"]
            + [exact_cell(group.rates[rate]) for rate in rates],
            population,
            is_idle=not group.compared,
        )
        for population, result in found.narrowest.items()
        for group in result.groups
    ]
    size = "Rows" if found.subject.table.rows else "Share"
    headers = [*found.subject.sensitive, size, "Compared", *map(_rate_name, rates)]
    return Table(headers, rows, title="All groups", by="Population", is_main=True)


def attributes_alone(alone: Mapping[str, PopulationResult]) -> Table:
    rows = []
    for name, result in alone.items():
        values = [result.metrics[key].value for key in ("statistical_parity", "disparate_impact")]
        rates = {group.group[name]: group.rates["positive"] for group in result.groups}
        ends = [
            f"{text.decimal(rates[end[name]])} {end[name]}" if end else ""
            for end in (result.least_favoured, result.most_favoured)
        ]
        rows.append(Row([name, *map(exact_cell, values), *ends]))
    headers = ["Attribute", "Gap", "Ratio", "Lowest positive rate", "Highest"]
    note = "On the table's own rows. This is not part of the verdict."
    return Table(headers, rows, title="Each attribute alone", note=note, shown=Shown.BACK)


def reference_ratios(found: Assessment) -> Table:
    results = [result.reference for result in found.narrowest.values() if result.reference]
    if not results:
        return Table([], [])
    rows = [
        Row(["mean of the ratios", *(exact_cell(r.mean) for r in results)], is_bold=True),
        Row(["all others pooled", *(exact_cell(r.others_pooled) for r in results)], is_bold=True),
    ]
    rows += [
        Row([group_values(pairs[0][0]), *(exact_cell(ratio) for _, ratio in pairs)])
        for pairs in zip(*(result.ratios for result in results), strict=True)
    ]
    title = f"Ratio to {group_name(results[0].group)}"
    return Table(["Group", *found.narrowest], rows, title=title)


def ratios(found: Assessment) -> Table:
    policy = found.policy
    marks = {where(name): _marks(result, found) for name, result in found.narrowest.items()}
    is_open = any(mark.value is None for column in marks.values() for mark in column)
    decides = ("reference_ratio" if policy.reference else "disparate_impact") in policy.deciding
    line = "the bounds within which the ratio lies" if is_open else ""
    return ratio_plot(marks, policy.min_ratio, decides=decides, line=line)


def _marks(result: PopulationResult, found: Assessment) -> list[Mark]:
    policy = found.policy
    rated = [(g, rate) for g in result.groups if g.compared and (rate := g.rates["positive"])]
    named = [pair for pair in rated if policy.is_reference(pair[0].group)]
    if len(rated) < 2 or (policy.reference and not named):
        return []
    reference, base = named[0] if named else max(rated, key=lambda pair: pair[1].lower)
    if not policy.reference:
        # While bounds are open, another group may be the highest.
        base = Bound(base.lower, max(rate.upper for _, rate in rated))
    marks = []
    for group, rate in rated:
        if ratio := Bound.exactly(S.One) if group is reference else quotient(rate, base):
            verdict = found.settled(policy.judge("disparate_impact", ratio))
            name, shown = group_values(group.group), text.span(ratio, policy.min_ratio)
            low, high = float(ratio.lower), float(ratio.upper)
            ends = low if text.is_narrow(ratio) else None, low, high
            judged = None if group is reference else verdict
            marks.append(Mark(name, group.rows, text.percent(rate), shown, *ends, judged))
    return marks
