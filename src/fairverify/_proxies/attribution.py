"""Splits the gap between the most and the least favoured group among the columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from sympy import S

from fairverify._analysis import search_options
from fairverify._binding.load import Loaded
from fairverify._engines.rates import Engine
from fairverify._engines.search_options import Stop
from fairverify._ir.arrays import BigInts
from fairverify._ir.cells import CellSet
from fairverify._ir.describe import describe
from fairverify._ir.variables import Numeric
from fairverify._metrics.results import SMALL_GROUP
from fairverify._options import count_of
from fairverify._populations.independent import Independent
from fairverify._populations.marginals import Marginals
from fairverify._populations.observed import Observed
from fairverify._populations.tally import Tally
from fairverify._proxies import ProxiesOptions
from fairverify._proxies.columns import Column, read_columns
from fairverify._proxies.ensembles import ensemble_gaps
from fairverify._proxies.findings import Explanation, Proxy, Side, ValueProxy, rank, use_of
from fairverify._proxies.report import ProxyReport
from fairverify._proxies.revealing import lean, revealed
from fairverify._proxies.sampler import Sampler
from fairverify._proxies.scenarios import (
    NOTHING,
    Amount,
    Change,
    Gaps,
    tree_gaps,
    with_pooled_share,
)
from fairverify._report.subject import Subject
from fairverify._report.text import counted, group_name

_VALUES_PER_COLUMN = 4


@dataclass(frozen=True, eq=False)
class _Value:
    column: Column
    condition: str
    # Each group's weight among the rows that meet the condition.
    inside: BigInts
    # None where the model does not test the column.
    cells: CellSet | None


def attribute_gap(loaded: Loaded, options: ProxiesOptions) -> ProxyReport:
    notes: list[str] = []
    columns = read_columns(loaded, notes)
    study = _Study(loaded, options)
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
    subject = Subject.of(loaded)
    return ProxyReport(
        tuple(sorted(proxies, key=rank)),
        tuple(sorted(by_value, key=rank)),
        explanation,
        replace(subject, notes=(*notes, *subject.notes)),
    )


def _small_groups(explanation: Explanation) -> list[str]:
    return [
        f"{group_name(side.group)} has only {counted(side.rows, 'row')}, so its frequencies are "
        "noisy. --min-group-size leaves such groups out."
        for side in explanation.sides
        if side.rows < SMALL_GROUP
    ]


def _tails(variable: Numeric, table: BigInts) -> dict[CellSet, BigInts]:
    """The sides of a cut that hold at most half the weight, and missing, with their weights."""
    below, present = table.cumsum(axis=1), (1 << variable.missing) - 1
    sides = {}
    for cell in range(variable.missing - 1):
        lower = (2 << cell) - 1
        sides[lower] = below[:, cell]
        sides[present & ~lower] = below[:, variable.missing - 1] - below[:, cell]
    total = table.sum()
    tails = {cells: inside for cells, inside in sides.items() if 2 * inside.sum() <= total}
    return {**tails, 1 << variable.missing: table[:, variable.missing]}


class _Study:
    def __init__(self, loaded: Loaded, options: ProxiesOptions) -> None:
        self.problem = replace(loaded.problem, labels=None)
        self.model, self.tally = self.problem.model, Tally(self.problem)
        self.engine = Engine(self.problem, search_options(options))
        self.own = Independent(self.tally, pooled=False)
        self.tested = set(self.model.tested)
        self.pair = self._extremes(count_of(options, "min_group_size", 0) or 0)

    def _extremes(self, least_rows: int) -> tuple[int, int] | None:
        """The most and the least favoured group, the earlier where they tie."""
        groups = np.flatnonzero(self.own.defined & (self.tally.rows >= least_rows)).tolist()
        if len(groups) < 2:
            return None
        if self.model.kind == "tree":
            exact = self.engine.paths.rates(self.own)
            rates = {group: exact[group] or S.Zero for group in groups}
        else:
            sampler = Sampler(self.model, self.engine.options, shared_by=max(len(groups) // 16, 1))
            rates = dict(
                zip(groups, sampler.rates(map(self.own.distribution, groups)), strict=True)
            )
        most = max(rates, key=rates.__getitem__)
        del rates[most]
        return most, min(rates, key=rates.__getitem__)

    def values(self, column: Column, counts: BigInts) -> Iterator[_Value]:
        """The values that tell the groups apart best. A tested number has one, its best cut."""
        index, most = column.variable, _VALUES_PER_COLUMN
        if index is None or index not in self.tested:
            named = [(at, text) for at, text in enumerate(column.conditions) if text]
            found = [_Value(column, text, counts[:, at], None) for at, text in named]
        else:
            variable, table = self.model.variables[index], self.tally.cells[index]
            sets = {1 << cell: table[:, cell] for cell in range(variable.size)}
            if isinstance(variable, Numeric):
                sets, most = _tails(variable, table), 1
            found = [_Value(column, describe(variable, at), sets[at], at) for at in sets]
        found = [each for each in found if 0 < each.inside.sum() < self.tally.weight.sum()]
        # Of two values, either says all that the other does.
        yield from sorted(found, key=self._contrast)[: 1 if len(found) == 2 else most]

    def _contrast(self, value: _Value) -> int:
        """Lowest for the value whose share differs most between the two groups."""
        if self.pair is None:
            return -int(value.inside.sum())
        (high, low), weight = self.pair, self.tally.weight
        return -abs(int(value.inside[high] * weight[low] - value.inside[low] * weight[high]))

    def pooling(self, column: Column) -> Change | None:
        if column.variable is None or column.variable not in self.tested:
            return None
        pooled = tuple(self.tally.cells[column.variable].sum(axis=0).tolist())
        return Change(column.variable, (pooled, pooled))

    def evening(self, value: _Value) -> Change | None:
        whole = self.pooling(value.column)
        if whole is None or value.cells is None or self.pair is None:
            return None
        high, low = (
            with_pooled_share(tuple(own.tolist()), whole.counts[0], value.cells)
            for own in self.tally.cells[whole.variable][list(self.pair)]
        )
        return Change(whole.variable, (high, low))

    def explanation(self, changes: Sequence[Change]) -> Explanation:
        assert self.pair
        gaps, stop = self._gaps(*self.pair, changes)
        observed = Observed(self.tally, pooled=False).share(self.engine.favoured)
        high, low = (
            Side(self.problem.groups[at].values, self.tally.rows[at], observed[at] or S.Zero)
            for at in self.pair
        )
        read = any(self.tested.intersection(each.variables) for each in self.problem.attributes)
        return Explanation((high, low), gaps, read, stop)

    def _gaps(self, high: int, low: int, changes: Sequence[Change]) -> tuple[Gaps, Stop | None]:
        everyone = Marginals(self.tally, pooled=True)
        pair = self.own.distribution(high), self.own.distribution(low)
        pooled = everyone.product(high), everyone.product(low)
        if self.model.kind == "tree":
            return tree_gaps(self.model, pair, pooled, changes), None
        return ensemble_gaps(self.model, pair, pooled, changes, self.engine.options)

    def value_proxy(self, value: _Value, carried: Amount | None) -> ValueProxy:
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
        )
