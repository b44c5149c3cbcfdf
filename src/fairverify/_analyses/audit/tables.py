"""An audit's tables and charts."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from fairverify._analyses.audit.findings import Comparison, GroupFindings, ViewFindings
from fairverify._analyses.audit.gate import Gate
from fairverify._analyses.audit.wording import Audit, strata_text
from fairverify._ir.bound import Bound
from fairverify._ir.describe import group_name, group_values
from fairverify._metrics.comparisons import RATIO
from fairverify._metrics.definitions import MEANINGS
from fairverify._metrics.proportions import MEASURES
from fairverify._report.cells import (
    BLANK,
    Cell,
    Dot,
    count_cell,
    exact_cell,
    number_cell,
    percent_cell,
    verdict_cell,
)
from fairverify._report.charts import Guide, Mark, Plot, Point, Series, ratio_plot
from fairverify._report.document import Block, Row, Shown, Table
from fairverify._report.terms import limit_phrase
from fairverify._report.text import counted, level, percent

_SMALLEST_P, _MOST_CUTS_SHOWN, _MOST_CALIBRATED = 0.0001, 10, 8
Cells = Sequence[Cell | str]


def _by_group(audit: Audit, cells: Callable[[ViewFindings, Any], Cells]) -> list[Row]:
    return [
        Row([group_values(group.group), *figures], view.title, is_idle=not group.compared)
        for view in audit.views
        for group in view.groups
        if (figures := cells(view, group))
    ]


def _ends(audit: Audit, low: float, high: float) -> list[Cell]:
    pairs = zip(audit.ends(low, high), (low, high), strict=True)
    cells = [Cell(text, None if text == "any" else end, "0.000") for text, end in pairs]
    return cells if audit.confidence else [BLANK] * 2


def _interval(audit: Audit, against: Comparison | None, *, alone: bool = False) -> list[Cell]:
    if against is None or against.value is None:
        return [BLANK] * 3
    value = Cell(audit.figure(against.value, audit.policy.min_ratio), float(against.value), "0.000")
    return [value, *([BLANK] * 2 if alone else _ends(audit, against.low, against.high))]


def _ruling(audit: Audit, view: ViewFindings, group: Any) -> Cell:
    if (against := audit.against(group)) is None:
        return Cell("not compared")
    is_reference = group.group == view.reference
    return (
        Cell("reference") if is_reference else verdict_cell(audit.subject.settled(against.verdict))
    )


def _remarks(audit: Audit) -> dict[str, str]:
    def remark(view: ViewFindings) -> str:
        why = "" if view.reference_named else ", which does best"
        base = f"Reference: {group_name(view.reference)}{why}. " if view.reference else ""
        return f"{base}Unknown: {counted(view.unknown, 'row')}."

    return {view.title: remark(view) for view in audit.views}


def amounts(audit: Audit) -> Iterator[Block]:
    is_floor = not audit.selection.lower_is_better
    limit = float(audit.policy.max_gap) * (-1 if is_floor else 1)

    def drawn(view: ViewFindings, group: Any) -> Cells:
        if (against := audit.against(group)) is None or against.value is None:
            return []
        verdict = _ruling(audit, view, group).verdict
        low, high = (against.low, against.high) if verdict else (0, 0)
        dot = Dot(float(against.value), low, high, limit, is_floor, verdict)
        return [count_cell(group.rows), _interval(audit, against)[0], Cell(drawing=dot)]

    def cells(view: ViewFindings, group: Any) -> Cells:
        amount, alone = group.amount, group.group == view.reference
        shown = [None] * 3
        if amount:
            shown = [amount.difference, amount.adjusted, amount.estimates.get("regression")]
        figures = [cell for against in shown for cell in _interval(audit, against, alone=alone)]
        mean = number_cell(amount and amount.mean, audit.places)
        return [count_cell(group.rows), mean, *figures, _ruling(audit, view, group)]

    legend = {"dot": "the difference that decides", "limit": "the limit, against the group"}
    headers = ["Group", "Rows", "Difference", ""]
    yield Table(headers, _by_group(audit, drawn), legend=legend, shown=Shown.PAGE)
    headers = ["Group", "Rows", "Mean", "Difference", "Low", "High"]
    headers += ["Adjusted", "Adjusted low", "Adjusted high"]
    headers += ["By regression", "Regression low", "Regression high", "Verdict"]
    note = (
        "A difference is the group's mean minus the reference's, and the true one lies from low to "
        "high. Where there are controls, the adjusted difference holds them level, and decides."
    )
    rows, remarks = _by_group(audit, cells), _remarks(audit)
    yield Table(headers, rows, title="Amounts", note=note, remarks=remarks, is_main=True)


def ratios(audit: Audit) -> Table:
    def marks(view: ViewFindings) -> Iterator[Mark]:
        for group in view.groups:
            if (ratio := group.ratio) and ratio.value is not None:
                value, verdict = float(ratio.value), _ruling(audit, view, group).verdict
                texts = percent(group.rates["positive"]), _interval(audit, ratio)[0].text
                ends: tuple[float, float] = (ratio.low, ratio.high) if verdict else (value, value)
                yield Mark(group_values(group.group), group.rows, *texts, value, *ends, verdict)

    line = f"where the true ratio lies, at {level(audit.confidence)} confidence"
    return ratio_plot(
        {f"By {view.title}": [*marks(view)] for view in audit.views},
        audit.policy.min_ratio,
        decides=RATIO in audit.policy.deciding,
        line=line if audit.confidence else "",
    )


def selection(audit: Audit) -> Iterator[Block]:
    def cells(view: ViewFindings, group: GroupFindings) -> Cells:
        alone = group.group == view.reference
        start = [count_cell(group.rows), percent_cell(group.rates["positive"], 2)]
        start += [*_interval(audit, group.ratio, alone=alone), _ruling(audit, view, group)]
        if alone or group.difference is None:
            return [*start, *[BLANK] * 4]
        figures = [number_cell(float(group.difference * 100), 1), count_cell(group.shortfall)]
        p_value = BLANK if group.raw else _p_value(group.p_value)
        return [*start, *figures, p_value, "flags" if group.usual_rule else ""]

    def raw(view: ViewFindings, group: GroupFindings) -> Cells:
        if group.raw is None or not group.rows:
            return []
        p_value = BLANK if group.group == view.reference else _p_value(group.p_value)
        rate = percent_cell(group.raw.rates["positive"], 2)
        return [rate, *_interval(audit, group.raw.ratio), p_value, strata_text(group.absent_from)]

    def estimates(_: ViewFindings, group: GroupFindings) -> Cells:
        return [
            cell
            for estimate in group.estimates.values()
            for cell in (
                percent_cell(estimate.rates["positive"], 2),
                *_interval(audit, estimate.ratio),
            )
        ]

    note = (
        "The ratio is a group's rate over the reference's, and the true ratio lies from low to "
        "high. Points are the difference in rate. The shortfall is how many more of the group "
        "would be selected at the reference's rate. Fisher's p is two-sided, for one pair at a "
        "time. The usual rule flags a ratio that is under the limit and significantly under 1."
    )
    headers = ["Group", "Rows", "Rate", "Ratio", "Low", "High", "Verdict"]
    headers += ["Points", "Shortfall", "Fisher's p", "Usual rule"]
    title = "Standardised selection" if audit.options.question.within else "Selection"
    rows, remarks = _by_group(audit, cells), _remarks(audit)
    yield Table(headers, rows, title=title, note=note, remarks=remarks, is_main=True)

    headers = ["Group", "Raw rate", "Raw ratio", "Low", "High", "Fisher's p", "Absent from"]
    note = (
        "The rates before standardising, which decide nothing. In a stratum from which a group is "
        "absent its rate could be anything. Wider bands, or --given, then narrow its interval."
    )
    remarks = {
        view.title: f"Raw ratios are to {group_name(view.raw_reference)}."
        for view in audit.views
        if view.raw_reference
    }
    yield Table(headers, _by_group(audit, raw), title="Raw selection", note=note, remarks=remarks)

    parts = ("rate", "ratio", "low", "high")
    headers = ["Group", *(f"{way} {part}" for way in ("Weighted", "Regression") for part in parts)]
    note = "Weighting tends to shrink a gap, and regression can overstate one."
    yield Table(headers, _by_group(audit, estimates), title="Two estimates", note=note)


def _p_value(p: float | None) -> Cell:
    is_tiny = p is not None and p < _SMALLEST_P
    return Cell(f"<{_SMALLEST_P:.4f}", p, "0.0E+00") if is_tiny else number_cell(p, 4)


def metrics(audit: Audit, names: Iterable[str], title: str) -> Table:
    def row(view: ViewFindings, name: str) -> Row:
        metric, figures = view.metrics[name], [Cell("undefined"), BLANK, BLANK]
        if metric.lower is not None:
            value = exact_cell(Bound(metric.lower, metric.upper), metric.limit)
            figures = [value, *_ends(audit, metric.low, metric.high)]
        verdict = verdict_cell(audit.subject.settled(metric.verdict))
        ruling: Cells = [limit_phrase(name, metric.limit), verdict] if metric.decides else ["", ""]
        return Row([name, MEANINGS[name], *figures, *ruling], view.title)

    rows = [row(view, name) for view in audit.views for name in view.metrics if name in names]
    headers = ["Metric", "Meaning", "Value", "Low", "High", "Limit", "Verdict"]
    return Table(headers, rows, title=title, note="The positive rate is the selection rate.")


def errors(audit: Audit) -> Table:
    def cells(_: ViewFindings, group: GroupFindings) -> Cells:
        rates = [percent_cell({**group.rates, **group.derived}[name], 2) for name in MEASURES[1:]]
        good, bad = (count_cell(group.slice_rows.get(name, 0)) for name in MEASURES[1:3])
        return [good, rates[0], bad, *rates[1:]] if "accuracy" in group.slice_rows else []

    headers = ["Group", "Good rows", "True positive", "Other rows", "False positive"]
    note = (
        "The true positive rate is the share selected among rows with the good true outcome, and "
        "the false positive rate that among the other rows. Precision is the share of the selected "
        "whose true outcome is good."
    )
    rows = _by_group(audit, cells)
    return Table([*headers, "Accuracy", "Precision"], rows, title="Error rates", note=note)


def scores(audit: Audit) -> Table:
    def cells(_: ViewFindings, group: GroupFindings) -> Cells:
        figures = [number_cell(group.smd), number_cell(group.auc)]
        return [] if figures == [BLANK] * 2 else [count_cell(group.rows), *figures]

    note = (
        "The standardised mean difference (SMD) is the gap in mean score to the reference, in "
        "pooled standard deviations; below 0, the group's scores are worse. AUC is the chance that "
        "a row with the good true outcome has a better score than one without."
    )
    return Table(
        ["Group", "Rows", "SMD", "AUC"], _by_group(audit, cells), title="Scores", note=note
    )


def calibration(audit: Audit) -> Table:
    rows = []
    for view, group in audit.rated():
        for band in group.calibration:
            edges = [Cell(edge, float(edge)) for edge in (band.lowest, band.highest)]
            figures = [count_cell(band.rows), *map(number_cell, (band.mean_score, band.favourable))]
            rows.append(Row([group_values(group.group), *edges, *figures], view.title))
    headers = ["Group", "Lowest score", "Highest score", "Rows", "Mean score", "Good outcomes"]
    note = "For each tenth of all scores, the share of each group with the good true outcome."
    return Table(headers, rows, title="Calibration", note=note)


def calibration_plots(audit: Audit) -> Iterator[Plot]:
    """Draw the largest groups of each attribute, in the bands where they have enough rows."""
    for view in (view for view in audit.views if not view.attributes[1:]):
        series = []
        for group in sorted(view.groups, key=lambda group: -group.rows)[:_MOST_CALIBRATED]:
            bands = [band for band in group.calibration if band.rows >= audit.policy.min_group_size]
            points = [Point(band.mean_score, band.favourable) for band in bands]
            series += [Series(group_values(group.group), points)] if points else []
        caption = f"By {view.title}. Where the lines lie together, a score means the same for all."
        labels = "mean score", "share with the good true outcome"
        yield Plot(
            *labels, series, title="Calibration", caption=caption, y_covers=(0, 1), is_narrow=True
        )


def sweep(audit: Audit) -> Iterator[Block]:
    by_view = {f"Ratio by {view.title}": view.sweep for view in audit.views if view.sweep}
    if not by_view:
        return
    rows, limit = [], audit.policy.min_ratio
    for steps in zip(*by_view.values(), strict=True):
        first, ratios = steps[0], (exact_cell(step.ratio, limit) for step in steps)
        shares = (percent_cell(share, 2) for share in (first.selected, first.accuracy))
        rows.append(Row([Cell(first.threshold, float(first.threshold)), *shares, *ratios]))
    headers = ["Threshold", "Selected", "Accuracy", *by_view]
    selected, *columns = Table(headers, rows).columns[1:]
    series = [
        Series(column.header, points)
        for column in columns
        if (
            points := [
                Point(x.number or 0, y.number)
                for x, y in zip(selected.cells, column.cells, strict=True)
                if y.number is not None
            ]
        )
    ]
    guides = [Guide("the limit on the ratio", "y", float(limit))]
    guides.append(Guide("the cut-off audited", "x", float(audit.selection.selected or 0)))
    yield Plot("share selected", "", series, title="Sweep", guides=guides, x_format="{:.0%}")
    note = (
        "The least ratio among the compared groups at each cut-off, with no allowance for chance. "
        "A cut-off chosen here needs an audit on other rows. --json and --xlsx list them all."
    )
    some = rows[:: math.ceil(len(rows) / _MOST_CUTS_SHOWN)]
    yield Table(headers, some, title="Sweep", note=note, shown=Shown.TERMINAL | Shown.PAGE)
    yield Table(headers, rows, title="Sweep", shown=Shown.WORKBOOK)


def law(audit: Audit, kind: str) -> Table:
    """`kind` is "selection" or "scoring"."""
    rows = []
    for view in audit.views:
        for line in view.local_law_144.get(kind, ()):
            counts = count_cell(line.applicants), count_cell(line.hits), percent_cell(line.rate, 2)
            why = "left out: under 2% of the data" if line.applicants else "no applicants"
            ratio = exact_cell(line.impact_ratio, audit.policy.min_ratio)
            cells: Cells = [group_values(line.group), *counts, ratio, why * line.excluded]
            rows.append(Row(cells, view.title, line.excluded))
    hits, note = "Selected", "The impact ratio divides by the rate of the most selected category."
    if kind == "scoring":
        hits = f"{'Below' if audit.selection.lower_is_better else 'Above'} the median"
        note = (
            f"The median score of the full sample is {audit.selection.head_median}. The impact "
            "ratio divides by the highest scoring rate."
        )
    note += (
        " Each person counts once, without weights or strata. The rule asks for the EEO-1 "
        "categories and an independent auditor, neither of which is checked here."
    )
    headers = ["Category", "Applicants", hits, f"{kind.title()} rate", "Impact ratio", "Remark"]
    remarks = {view.title: f"Unknown: {counted(view.unknown, 'row')}." for view in audit.views}
    return Table(headers, rows, title=f"Local Law 144 {kind} rates", note=note, remarks=remarks)


def changes(audit: Audit, gate: Gate) -> Table:
    rows = []
    for change in gate.changes:
        values = (number_cell(value, audit.places) for value in (change.before, change.now))
        rows.append(Row([" and ".join(change.attributes), change.metric, *values]))
    return Table(["By", "Metric", "Before", "Now"], rows)
