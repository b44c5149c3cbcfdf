"""From a judged view to its findings: each group set against the reference."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from fairverify._analyses.audit.findings import (
    Amount,
    AmountFindings,
    Category,
    Comparison,
    Estimate,
    GroupFindings,
    MetricFindings,
    ViewFindings,
)
from fairverify._analyses.audit.sweep import Sweep
from fairverify._binding.cuts import Cut, at_median
from fairverify._ir.arrays import Bools
from fairverify._ir.bound import ratio, rational
from fairverify._ir.problem import RATES
from fairverify._metrics.amounts import AmountView
from fairverify._metrics.comparisons import RATIO, Comparisons
from fairverify._metrics.confidence import Finding
from fairverify._metrics.definitions import ADJUSTED_GAP, AMOUNT_GAP
from fairverify._metrics.figures import LEAST_SHOWN, ScoreReader, fisher
from fairverify._metrics.proportions import MEASURES
from fairverify._metrics.views import GroupView, RateView
from fairverify._verdict import overall

# The rule lets an auditor leave a category out of the ratios only below this share of the data.
_LAW_LEAST_SHARE = Fraction(2, 100)
_SIGNIFICANT = 0.05
# Each group's hits, and all its people.
Heads = list[tuple[int, int]]


class Describer:
    def __init__(self, found: Comparisons) -> None:
        self.found, self.people, self.policy = found, found.people, found.policy
        people = found.people
        self.sweep = Sweep(people) if found.options.audit.sweep else None
        self._reader = ScoreReader(people.scores, people.problem.labels) if people.scores else None
        self.raw = None
        if people.strata:
            policy = replace(self.policy, reported=(RATIO,), deciding=(RATIO,))
            unstratified = replace(people, strata=None)
            self.raw = Comparisons(unstratified, found.options, policy, found.groupings)

    @cached_property
    def median(self) -> Cut | None:
        """By head count, as Local Law 144 has it."""
        problem, scores = self.people.problem, self.people.scores
        if scores is None or self.people.controls is not None:
            return None
        return at_median(scores, problem.weights if problem.is_counted else None)

    def views(self) -> list[ViewFindings]:
        return [self._view(index) for index in range(len(self.found.views))]

    def _view(self, index: int) -> ViewFindings:
        view, findings = self.found.views[index], self.found.judgement.findings[index]
        grouping, raw = view.grouping, self.raw.views[index] if self.raw else None
        groups: list[Any] = []
        law, sweep = {}, None
        if isinstance(view, AmountView):
            groups += self._amounts(view, findings)
        elif isinstance(view, RateView):
            heads = None if grouping.shares else _heads(view, self.people.favoured)
            groups += self._groups(view, index, heads)
            sweep = self.sweep.of(view) if self.sweep else None
            # The rule is about people whose category is known.
            if heads and not (self.people.cut and self.people.cut.rule == "median"):
                law["selection"] = self._law_table(view, heads)
            if heads and self.median:
                law["scoring"] = self._law_table(view, _heads(view, self.median.favoured))
        return ViewFindings(
            grouping.attributes,
            overall(findings[name].verdict for name in self.policy.deciding),
            grouping.problem.heads(grouping.is_unknown),
            _reference(view),
            view.named is not None,
            tuple(groups),
            {name: self._metric(name, findings[name]) for name in self.policy.reported},
            law,
            _reference(raw) if raw else None,
            sweep,
        )

    def _metric(self, name: str, found: Finding) -> MetricFindings:
        lower, upper = (found.value.lower, found.value.upper) if found.value else (None, None)
        ruling = found.verdict, self.policy.limit(name), name in self.policy.deciding
        value = lower if lower == upper else None
        return MetricFindings(value, lower, upper, found.low, found.high, *ruling)

    def _groups(self, view: RateView, index: int, heads: Heads | None) -> Iterator[GroupFindings]:
        grouping, reference, strata = view.grouping, view.reference, self.people.strata
        found, compared = self.found.judgement.findings[index][RATIO], set(view.compared)
        figures = self._reader.by_group(grouping) if self._reader else [None] * len(view.rows)
        # Fisher's test needs every person to count once.
        heads = heads if grouping.problem.is_counted or grouping.weights.min() == 1 else None
        for group, rows in enumerate(view.rows):
            # The rates of one person are that person's decision and label.
            is_shown = rows > 1 or group in compared
            sample = view.samples[view.main][group] if is_shown else {}
            values = {name: sample[name].value if name in sample else None for name in MEASURES}
            pair = view.pair(group, view.main) if len(compared) > 1 else None
            scores, p_value, smd, raw = figures[group], None, None, None
            if pair and reference is not None:
                p_value = fisher(*heads[group], *heads[reference]) if heads else None
                smd = scores.smd(base) if scores and (base := figures[reference]) else None
            if self.raw and is_shown and isinstance(plain := self.raw.views[index], RateView):
                raw = _estimate(plain, group, self.raw.judgement.findings[index][RATIO], plain.main)
            against = _estimate(view, group, found, view.main).ratio
            cells = zip(
                strata.names if strata and rows else (),
                view.cells[view.main][group],
                view.mix,
                strict=False,
            )
            yield GroupFindings(
                group=grouping.names[group],
                rows=rows,
                compared=group in compared,
                rates={name: values[name] for name in RATES},
                derived={name: values[name] for name in MEASURES if name not in RATES},
                slice_rows={name: proportion.rows for name, proportion in sample.items()},
                ratio=against,
                usual_rule=self._meets_usual_rule(against, None if strata else p_value),
                difference=rational(pair[0] - pair[1]) if pair else None,
                shortfall=max(round(float(pair[1] - pair[0]) * rows), 0) if pair else None,
                p_value=p_value,
                smd=smd,
                auc=scores.auc if scores else None,
                calibration=scores.calibration if scores else (),
                evidence={
                    name: {"size": p.size, "variance": p.variance, "heaviest": p.heaviest}
                    for name, p in sample.items()
                },
                raw=raw,
                absent_from=[name for name, cell, share in cells if share and not cell],
                estimates={
                    name: _estimate(view, group, finding, name)
                    for name, finding in zip(view.samples, found.estimates, strict=False)
                    if is_shown
                },
            )

    def _meets_usual_rule(self, against: Comparison | None, p_value: float | None) -> bool:
        if against is None or against.value is None or against.value >= self.policy.min_ratio:
            return False
        if p_value is None:
            return bool(self.found.confidence and against.high < 1)
        return p_value < _SIGNIFICANT

    def _law_table(self, view: RateView, heads: Heads) -> list[Category]:
        """Heads are counted, and the reference is the highest, whatever else was asked for."""
        least, compared, lines = _LAW_LEAST_SHARE * self.people.size, set(view.compared), []
        for group, (selected, rows) in enumerate(heads):
            rate = ratio(selected, rows) if rows > 1 or group in compared else None
            is_excluded = group not in compared and rows < least
            shown = None if rows and rate is None else selected
            lines.append(Category(view.grouping.names[group], rows, shown, rate, None, is_excluded))
        best = max((line.rate or 0 for line in lines if not line.excluded), default=0)
        return [
            replace(line, impact_ratio=line.rate / best)
            if best and line.rate is not None and not line.excluded
            else line
            for line in lines
        ]

    def _amounts(self, view: AmountView, found: Mapping[str, Finding]) -> Iterator[AmountFindings]:
        assert self.people.scores
        sign = -1 if self.people.scores.lower_is_better else 1
        (name,), reference = self.policy.deciding, view.reference
        levels, compared = view.main(name), set(view.compared)

        def difference(finding: Finding | None, group: int) -> Comparison | None:
            gap = finding and finding.groups.get(group)
            if gap is None or gap.value is None:
                return None
            low, high = sorted(-sign * end + 0.0 for end in (gap.low, gap.high))
            return Comparison(-sign * float(gap.value) + 0.0, low, high, gap.verdict)

        for group, rows in enumerate(view.rows):
            amount = evidence = None
            if reference is not None and rows > 1:
                reach = max(
                    levels.reach(*two, 0.025) for two in ((group, reference), (reference, group))
                )
                evidence = {
                    "value": float(levels.means[group] - levels.means[reference]),
                    "error": float(reach / 1.96 * (group != reference)),
                }
            if rows >= LEAST_SHOWN or group in compared:
                estimates = zip(view.levels[name], found[name].estimates, strict=False)
                amount = Amount(
                    float(sign * view.main(AMOUNT_GAP).means[group]),
                    difference(found[AMOUNT_GAP], group),
                    difference(found.get(ADJUSTED_GAP), group),
                    {estimate: difference(finding, group) for estimate, finding in estimates},
                    evidence,
                )
            yield AmountFindings(view.grouping.names[group], rows, group in compared, amount)


def _reference(view: GroupView) -> Mapping[str, str] | None:
    return None if view.reference is None else view.grouping.names[view.reference]


def _heads(view: RateView, hits: Bools) -> Heads:
    counts = view.grouping.counts(hits.view(np.uint8), 2, weighted=False)[:, 0].tolist()
    return [(selected, refused + selected) for refused, selected in counts]


def _estimate(view: RateView, group: int, found: Finding, name: str) -> Estimate:
    sample = view.samples[name][group]
    rates = {"positive": sample["positive"].value if sample else None}
    if group not in view.selection_rates[name]:
        return Estimate(rates, None)
    finding, pair = found.groups.get(group), view.pair(group, name)
    if finding is None or pair is None or not pair[1]:
        return Estimate(rates, Comparison(None, 0, math.inf, "undecided"))
    value = rational(pair[0] / pair[1])
    # Where strata are lacking, the value covers fewer of them than the interval does.
    low, high = min(finding.low, float(value)), max(finding.high, float(value))
    return Estimate(rates, Comparison(value, low, high, finding.verdict))
