"""An audit's tables and charts."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from fairverify._analyses.audit.findings import Comparison, MetricFindings, ViewFindings
from fairverify._errors import listing
from fairverify._ir.bound import Bound
from fairverify._ir.variables import group_name, group_values
from fairverify._metrics.comparisons import RATIO
from fairverify._metrics.definitions import MEANINGS, measures_of
from fairverify._report.cells import (
    BLANK,
    Cell,
    Shows,
    exact_cell,
    number_cell,
    percent_cell,
    verdict_cell,
)
from fairverify._report.charts import Guide, Mark, Plot, Point, Series, ratio_plot
from fairverify._report.document import Block, Deferred, Row, Shown, Table
from fairverify._report.panels import definitions, limit_phrase
from fairverify._report.text import as_bound, counted, level

if TYPE_CHECKING:
    from fairverify._analyses.audit.report import AuditReport

_SMALLEST_P, _MOST_CUTS_SHOWN, _MOST_CALIBRATED = 0.0001, 10, 8
# A table's rows for one group or line of a view. Each row has its cells by header.
Rows = Iterator[Mapping[str, Shows]]


def blocks(audit: "AuditReport") -> Iterator[Block]:
    """List all that follows the first lines. What the terminal leaves out is made only if shown."""

    def later(shown: Shown, make: Callable[..., Block], *arguments: object) -> Block:
        return Deferred(partial(make, audit, *arguments), shown=shown)

    if audit.gate:
        rows = [[" and ".join(c.attributes), c.metric, c.before, c.now] for c in audit.gate.changes]
        yield Table(["By", "Metric", "Before", "Now"], rows)
    if audit.has_amounts:
        yield from (_main(audit), _other_ways(audit))
        return
    yield from (later(Shown.PAGE, _ratios), _main(audit), _other_ways(audit))
    if audit.policy.deciding != (RATIO,):
        yield _metrics(audit, "Metrics")
    on_errors = measures_of(audit.policy.deciding) != ["positive"]
    yield later(Shown.EVERYWHERE if on_errors else Shown.BACK, _errors)
    yield from (*_calibration_plots(audit), later(Shown.PAGE, _sweep_plot))
    yield later(Shown.TERMINAL | Shown.PAGE, _sweep, _MOST_CUTS_SHOWN)
    yield later(Shown.WORKBOOK, _sweep, math.inf)
    for kind in ("selection", "scoring"):
        yield later(Shown.FILES if audit.options.audit.law_144 else Shown.WORKBOOK, _law, kind)
    yield later(Shown.WORKBOOK, _calibration)
    yield later(Shown.BACK, _metrics, "Other metrics")


def level_cell(audit: "AuditReport", group: Any) -> Cell:
    """Show a group's selection rate, or its mean amount."""
    return (
        number_cell(group.level, audit.places) if audit.has_amounts else percent_cell(group.level)
    )


def value_cell(audit: "AuditReport", found: Comparison | None) -> Cell:
    value, limit = found.value if found else None, audit.policy.min_ratio
    return number_cell(value, audit.places) if audit.has_amounts else exact_cell(value, limit)


def end_cells(audit: "AuditReport", found: Comparison | MetricFindings) -> list[Cell]:
    """Round an interval outwards."""
    scale, places = 10**audit.places, audit.places
    low = Cell(f"{math.floor(found.low * scale + 1e-9) / scale:.{places}f}", found.low, "0.000")
    if found.high > (1e99 if audit.has_amounts else 1e9):
        return [low, Cell("any")]
    high = math.ceil(found.high * scale - 1e-9) / scale
    return [low, Cell(f"{high:.{places}f}", found.high, "0.000")]


def _comparison(audit: "AuditReport", found: Any, *, is_reference: bool = False) -> dict[str, Cell]:
    has_ends = audit.confidence and found and found.value is not None and not is_reference
    low, high = end_cells(audit, found) if has_ends else (BLANK, BLANK)
    kind = "Difference" if audit.has_amounts else "Ratio"
    return {kind: value_cell(audit, found), "Low": low, "High": high}


def _ruling(audit: "AuditReport", view: ViewFindings, group: Any) -> Cell:
    if group.against is None or group.group == view.reference:
        return Cell("reference" if group.against else "not compared")
    return verdict_cell(audit.subject.settled(group.against.verdict))


def _by_group(
    audit: "AuditReport", title: str, rows_of: Callable[[ViewFindings, Any], Rows], **settings: Any
) -> Table:
    headers, rows = [], []
    for view in audit.views:
        for group in view.groups:
            for cells in rows_of(view, group):
                headers = ["Group", *cells]
                named = [group_values(group.group), *cells.values()]
                rows.append(Row(named, view.title, is_idle=not group.compared))
    return Table(headers, rows, title=title, **settings)


def _ratios(audit: "AuditReport") -> Table:
    def marks(view: ViewFindings) -> Iterator[Mark]:
        for group in view.groups:
            if (ratio := group.ratio) and ratio.value is not None:
                name, verdict = group_values(group.group), _ruling(audit, view, group).verdict
                ends = (ratio.low, ratio.high) if verdict else None
                yield Mark(name, group.rows, group.level, as_bound(ratio.value), verdict, ends)

    line = f"where the true ratio lies, at {level(audit.confidence)} confidence"
    return ratio_plot(
        {f"By {view.title}": [*marks(view)] for view in audit.views},
        audit.policy.min_ratio,
        decides=RATIO in audit.policy.deciding,
        line=line if audit.confidence else "",
    )


def _main(audit: "AuditReport") -> Table:
    def rows(view: ViewFindings, group: Any) -> Rows:
        is_reference = group.group == view.reference
        cells: dict[str, Shows] = {
            "Rows": group.rows,
            "Mean" if audit.has_amounts else "Rate": level_cell(audit, group),
            **_comparison(audit, group.against, is_reference=is_reference),
            "Verdict": _ruling(audit, view, group),
        }
        if not audit.has_amounts:
            has_figures = group.difference is not None and not is_reference
            cells["Points"] = number_cell(float(group.difference * 100) if has_figures else None, 1)
            cells["Shortfall"] = group.shortfall if has_figures else None
            cells["Fisher's p"] = _p_value(group.p_value) if has_figures else None
            cells["Usual rule"] = "flags" if group.usual_rule else ""
        yield cells

    remarks = {}
    for view in audit.views:
        why = "" if view.reference_named else ", which does best"
        base = f"Reference: {group_name(view.reference)}{why}. " if view.reference else ""
        remarks[view.title] = f"{base}Unknown: {counted(view.unknown, 'row')}."
    title = "Standardised selection" if audit.within else "Selection"
    note = (
        "The ratio is a group's rate over the reference's, and the true ratio lies from low to "
        "high. Points are the difference in rate. The shortfall is how many more of the group "
        "would be selected at the reference's rate. Fisher's p is two-sided, on one pair's raw "
        "counts. The usual rule flags a ratio that is under the limit and significantly under 1."
    )
    if audit.has_amounts:
        title = "Adjusted amounts" if audit.options.audit.control else "Amounts"
        note = (
            "A difference is the group's mean minus the reference's, with any controls held level. "
            "The true one lies from low to high."
        )
    return _by_group(audit, title, rows, note=note, remarks=remarks, is_main=True)


def _p_value(p: float | None) -> Cell:
    is_tiny = p is not None and p < _SMALLEST_P
    return Cell(f"<{_SMALLEST_P:.4f}", p, "0.0E+00") if is_tiny else number_cell(p, 4)


def _other_ways(audit: "AuditReport") -> Table:
    def rows(_: ViewFindings, group: Any) -> Rows:
        for way, (rate, found) in group.other_ways.items():
            strata = group.absent_from if way == "raw" and rate else ()
            cells = {"Estimate": Cell(way), "Rate": percent_cell(rate), **_comparison(audit, found)}
            yield cells | {"Absent from": listing(map(group_name, strata)) if strata else ""}

    note = (
        "Raw figures are from before like is compared with like, and decide nothing. In a stratum "
        "from which a group is absent, its rate could be anything."
    )
    bases = {view.title: view.raw_reference for view in audit.views}
    remarks = {by: f"Raw ratios are to {group_name(base)}." for by, base in bases.items() if base}
    return _by_group(audit, "Other estimates", rows, note=note, remarks=remarks)


def _metrics(audit: "AuditReport", title: str) -> Table:
    """List the deciding "Metrics", or else all others."""
    rows = []
    for view in audit.views:
        for name, metric in view.metrics.items():
            if metric.decides == (title == "Metrics"):
                bounds = None if metric.lower is None else Bound(metric.lower, metric.upper)
                value = exact_cell(bounds, metric.limit) if bounds else "undefined"
                ends = end_cells(audit, metric) if bounds and audit.confidence else [BLANK] * 2
                verdict = verdict_cell(audit.subject.settled(metric.verdict))
                ruling = (limit_phrase(name, metric.limit), verdict) if metric.decides else ("", "")
                rows.append(Row([name, MEANINGS[name], value, *ends, *ruling], view.title))
    headers = ["Metric", "Meaning", "Value", "Low", "High", "Limit", "Verdict"]
    return Table(headers, rows, title=title, note="The positive rate is the selection rate.")


def _errors(audit: "AuditReport") -> Table:
    def rows(_: ViewFindings, group: Any) -> Rows:
        if "accuracy" in group.slice_rows or group.smd is not None:
            yield {
                "Good rows": group.slice_rows.get("true_positive"),
                "True positive": percent_cell(group.rates["true_positive"]),
                "Other rows": group.slice_rows.get("false_positive"),
                "False positive": percent_cell(group.rates["false_positive"]),
                "Accuracy": percent_cell(group.derived["accuracy"]),
                "Precision": percent_cell(group.derived["precision"]),
                "AUC": group.auc,
                "SMD": group.smd,
            }

    scores = (
        "AUC is the chance that a row with the good true outcome has a better score than one "
        "without. The standardised mean difference (SMD) is the gap in mean score to the "
        "reference, in pooled standard deviations; below 0, the group's scores are worse."
    )
    note = " ".join([*definitions(["equalized_odds", "predictive_parity"]), scores])
    return _by_group(audit, "Errors and scores", rows, note=note)


def _calibration(audit: "AuditReport") -> Table:
    def rows(_: ViewFindings, group: Any) -> Rows:
        for band in group.calibration:
            yield {
                "Lowest score": Cell(band.lowest, float(band.lowest)),
                "Highest score": Cell(band.highest, float(band.highest)),
                "Rows": band.rows,
                "Mean score": band.mean_score,
                "Good outcomes": band.favourable,
            }

    note = "For each tenth of all scores, the share of each group with the good true outcome."
    return _by_group(audit, "Calibration", rows, note=note)


def _calibration_plots(audit: "AuditReport") -> Iterator[Plot]:
    """Draw the largest groups of each attribute, in the bands where they have enough rows."""
    for view in (view for view in audit.views if not view.attributes[1:]):
        series = []
        for group in sorted(view.groups, key=lambda group: -group.rows)[:_MOST_CALIBRATED]:
            bands = [band for band in group.calibration if band.rows >= audit.policy.min_group_size]
            points = [Point(band.mean_score, band.favourable) for band in bands]
            series.append(Series(group_values(group.group), points))
        caption = f"By {view.title}. Where the lines lie together, a score means the same for all."
        labels = "mean score", "share with the good true outcome"
        yield Plot(
            *labels, series, title="Calibration", caption=caption, y_covers=(0, 1), is_narrow=True
        )


def _sweep(audit: "AuditReport", most: float) -> Table:
    """Give evenly spaced cut-offs, each with its ratio in every view."""
    sweeps = {f"Ratio by {view.title}": view.sweep for view in audit.views if view.sweep}
    steps, limit = next(iter(sweeps.values()), []), audit.policy.min_ratio
    rows = [
        {
            "Threshold": Cell(steps[index].threshold, float(steps[index].threshold)),
            "Selected": percent_cell(steps[index].selected, 2),
            "Accuracy": exact_cell(steps[index].accuracy),
            **{name: exact_cell(sweep[index].ratio, limit) for name, sweep in sweeps.items()},
        }
        for index in range(0, len(steps), math.ceil(len(steps) / most) or 1)
    ]
    note = (
        "The least ratio among the compared groups at each cut-off, with no allowance for chance. "
        "A cut-off chosen here needs an audit on other rows. --json and --xlsx list them all."
    )
    return Table.of(rows, title="Sweep", note=note)


def _sweep_plot(audit: "AuditReport") -> Plot:
    steps = audit.views[0].sweep or []
    lines = {"Accuracy": [step.accuracy for step in steps]}
    lines |= {f"Ratio by {v.title}": [step.ratio for step in v.sweep or ()] for v in audit.views}
    series = []
    for name, values in lines.items():
        known = ((step.selected, y) for step, y in zip(steps, values, strict=True) if y is not None)
        series.append(Series(name, [Point(float(x), float(y)) for x, y in known]))
    guides = [Guide("the limit on the ratio", "y", float(audit.policy.min_ratio))]
    guides.append(Guide("the cut-off audited", "x", float(audit.selection.selected or 0)))
    return Plot("share selected", "", series, title="Sweep", guides=guides, x_format="{:.0%}")


def _law(audit: "AuditReport", kind: str) -> Table:
    """`kind` is "selection" or "scoring"."""
    rows = []
    for view in audit.views:
        for line in view.local_law_144.get(kind, ()):
            ratio = exact_cell(line.impact_ratio, audit.policy.min_ratio)
            figures = line.applicants, line.hits, percent_cell(line.rate, 2), ratio
            why = "left out: under 2% of the data" if line.excluded else ""
            rows.append(Row([group_values(line.group), *figures, why], view.title, line.excluded))
    side = "Below" if audit.selection.lower_is_better else "Above"
    hits = f"{side} the median, {audit.selection.head_median}" if kind == "scoring" else "Selected"
    note = (
        "The impact ratio divides by the highest rate. Each person counts once, without weights or "
        "strata. The rule asks for the EEO-1 categories and an independent auditor, neither of "
        "which is checked here."
    )
    headers = ["Category", "Applicants", hits, f"{kind.title()} rate", "Impact ratio", "Remark"]
    remarks = {view.title: f"Unknown: {counted(view.unknown, 'row')}." for view in audit.views}
    return Table(headers, rows, title=f"Local Law 144 {kind} rates", note=note, remarks=remarks)
