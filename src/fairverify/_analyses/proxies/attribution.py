"""Splits the gap between the most and the least favoured group among the columns.

With no attribute named, it finds the columns whose values the model treats most unequally.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from fairverify._analyses.proxies.columns import ProxyColumn, read_columns
from fairverify._analyses.proxies.findings import (
    Band,
    Disparity,
    ExplainedGap,
    Proxy,
    Side,
    ValueProxy,
    rank,
    use_of,
)
from fairverify._analyses.proxies.gaps import (
    NOTHING,
    Amount,
    FrequencyChange,
    Gaps,
    Pairing,
    ensemble_gaps,
    find_pairing,
    tree_gaps,
    tree_profiles,
    with_pooled_share,
)
from fairverify._analyses.proxies.report import ProxyReport
from fairverify._analyses.proxies.sampler import Sampler
from fairverify._analyses.proxies.values import (
    Value,
    lean,
    revealed,
    tested_values,
    untested_values,
)
from fairverify._binding.dataset import Dataset
from fairverify._engines.probabilities import Favoured, probabilities
from fairverify._engines.search_options import Stop
from fairverify._errors import InputError
from fairverify._ir.arrays import BigInts, Bools, Floats
from fairverify._ir.bound import Bound, ratio
from fairverify._ir.describe import group_name
from fairverify._metrics.results import SMALL_GROUP
from fairverify._models.prediction.rows import favoured
from fairverify._options import Options
from fairverify._populations.base import Independent
from fairverify._populations.tally import Rows, Tally
from fairverify._report.subject import Subject
from fairverify._report.text import counted


def analyse(
    dataset: Dataset, options: Options, known: Mapping[int, Bound] | None = None
) -> ProxyReport:
    """`known` holds bounds already found on groups' positive rates under `independent`."""
    if dataset.called:
        raise InputError("Ranking proxies needs the model's trees.")
    if not dataset.problem.attributes:
        return _scan_columns(dataset, options)
    notes: list[str] = []
    columns = read_columns(dataset, notes)
    study = _Study(dataset, options, known or {})
    counts = [study.tally.count(each.codes, len(each.conditions)) for each in columns]
    values = [v for pair in zip(columns, counts, strict=True) for v in study.values(*pair)]
    changes = [*map(study.pooling, columns), *map(study.evening, values)]
    explanation = None
    carried: list[Amount | None] = [None] * len(changes)
    if study.pair:
        explanation = study.explanation([change for change in changes if change])
        amounts = iter(explanation.gaps.carried)
        carried = [next(amounts) if change else NOTHING for change in changes]
        notes += _small_groups(explanation)
    proxies = [
        Proxy(column.name, use_of(column.variable, study.tested), revealed(table), amount)
        for column, table, amount in zip(columns, counts, carried[: len(columns)], strict=True)
    ]
    by_value = list(map(study.value_proxy, values, carried[len(columns) :]))
    subject = Subject.of(dataset)
    return ProxyReport(
        tuple(sorted(proxies, key=rank)),
        tuple(sorted(by_value, key=rank)),
        explanation,
        replace(subject, notes=(*notes, *subject.notes)),
    )


def _small_groups(explanation: ExplainedGap) -> list[str]:
    return [
        f"{group_name(side.group)} has only {counted(side.rows, 'row')}, so its frequencies are "
        "noisy. --min-group-size leaves such groups out."
        for side in explanation.sides
        if side.rows < SMALL_GROUP
    ]


class _Study:
    def __init__(self, dataset: Dataset, options: Options, known: Mapping[int, Bound]) -> None:
        self.problem = replace(dataset.problem, labels=None)
        self.model, self.tally = self.problem.model, Tally(self.problem)
        self.budget = options.budget
        self.event = Favoured(self.model)
        self.own = Independent(self.tally, pooled=False)
        self.tested = set(self.model.tested)
        self.pairing = self._pairing(options.question.min_group_size or 0, known)
        self.pair = (self.pairing.high, self.pairing.low) if self.pairing else None

    def _pairing(self, least_rows: int, known: Mapping[int, Bound]) -> Pairing | None:
        groups = np.flatnonzero(self.own.defined & (self.tally.rows >= least_rows)).tolist()
        if len(groups) < 2:
            return None
        products = {group: self.own.distribution(group) for group in groups}
        pairing, self.budget = find_pairing(self.event, products, known, self.budget)
        return pairing

    def values(self, column: ProxyColumn, counts: BigInts) -> list[Value]:
        index = column.variable
        if index is None or index not in self.tested:
            return untested_values(column, counts, self.pair)
        variable, profiles = self.model.variables[index], [each[index] for each in self._profiles]
        return tested_values(column, variable, self.tally.cells[index], self.pair, profiles)

    @cached_property
    def _profiles(self) -> Sequence[Mapping[int, Floats]]:
        if self.pair is None:
            return []
        high, low = map(self.own.distribution, self.pair)
        if self.model.kind == "tree":
            return tree_profiles(self.event, (high, low))
        return Sampler(self.model, self.budget).profiles(high, low)

    def pooling(self, column: ProxyColumn) -> FrequencyChange | None:
        if column.variable is None or column.variable not in self.tested:
            return None
        pooled = tuple(self.tally.cells[column.variable].sum(axis=0).tolist())
        return FrequencyChange(column.variable, (pooled, pooled))

    def evening(self, value: Value) -> FrequencyChange | None:
        whole = self.pooling(value.column)
        if whole is None or value.cells is None or self.pair is None:
            return None
        high, low = (
            with_pooled_share(tuple(own.tolist()), whole.counts[0], value.cells)
            for own in self.tally.cells[whole.variable][list(self.pair)]
        )
        return FrequencyChange(whole.variable, (high, low))

    def explanation(self, changes: Sequence[FrequencyChange]) -> ExplainedGap:
        assert self.pairing
        pairing = self.pairing
        gaps, stop = self._gaps(pairing, changes)
        rows = [Rows(self.tally, at) for at in pairing.bounds]
        observed = probabilities(self.event, rows, self.budget).bounds
        sides = {
            at: Side(self.problem.groups[at].values, self.tally.rows[at], rate.lower)
            for at, rate in zip(pairing.bounds, observed, strict=True)
        }
        lowest, *_, highest = sorted(sides.values(), key=lambda side: side.observed)
        read = [a.name for a in self.problem.attributes if self.tested.intersection(a.variables)]
        is_certain = not pairing.rivals or (len(sides) == 2 and gaps.total.bound.lower >= 0)
        pair = sides[pairing.high], sides[pairing.low]
        return ExplainedGap(pair, bool(is_certain), (highest, lowest), gaps, tuple(read), stop)

    def _gaps(
        self, pairing: Pairing, changes: Sequence[FrequencyChange]
    ) -> tuple[Gaps, Stop | None]:
        everyone, high, low = Independent(self.tally, pooled=True), pairing.high, pairing.low
        pair = self.own.distribution(high), self.own.distribution(low)
        pooled = everyone.distribution(high), everyone.distribution(low)
        if self.model.kind == "tree":
            return tree_gaps(self.event, pair, pooled, changes), None
        known = {pair[0]: pairing.bounds[high], pair[1]: pairing.bounds[low]}
        return ensemble_gaps(self.event, pair, pooled, changes, known, self.budget)

    def value_proxy(self, value: Value, carried: Amount | None) -> ValueProxy:
        totals = self.tally.weight
        leaning = lean(value.inside, totals)
        return ValueProxy(
            value.column.name,
            use_of(value.column.variable, self.tested),
            revealed(np.stack([value.inside, totals - value.inside], axis=1)),
            carried,
            value.condition,
            self.problem.groups[leaning.group].values,
            leaning.share,
            leaning.overall,
            tuple(ratio(value.inside[at], totals[at]) for at in self.pair or ()),
        )


def _scan_columns(dataset: Dataset, options: Options) -> ProxyReport:
    problem = replace(dataset.problem, labels=None)
    given = options.question.min_group_size
    least_rows = SMALL_GROUP if given is None else given
    notes = [f"Values with under {counted(least_rows, 'row')} are left out (--min-group-size)."]
    chosen = favoured(problem.model, problem.cells, options.budget.jobs)
    tally, tested, found = Tally(problem), set(problem.model.tested), []
    for column in read_columns(dataset, notes, least_rows):
        bands = [band for band in _bands(column, chosen, tally) if band.rows >= least_rows]
        if len(bands) > 1:
            least, *_, most = sorted(bands, key=lambda band: band.rate)
            use = use_of(column.variable, tested)
            found.append(Disparity(column.name, use, column.request, most, least))
    found.sort(key=lambda each: (-each.gap.lower, each.variable))
    subject = Subject.of(dataset)
    return ProxyReport(tuple(found), (), None, replace(subject, notes=(*notes, *subject.notes)))


def _bands(column: ProxyColumn, chosen: Bools, tally: Tally) -> list[Band]:
    size = len(column.conditions)
    weights = tally.count(2 * column.codes.astype(np.intp) + chosen, 2 * size).reshape(size, 2)
    rows = np.bincount(column.codes, minlength=size).tolist()
    return [
        Band(condition, count, ratio(yes, no + yes))
        for condition, count, (no, yes) in zip(column.conditions, rows, weights, strict=True)
        if condition and no + yes
    ]
