"""Splits the gap between two groups among the columns.

With no attribute named, it finds the columns whose values the model treats most unequally.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from statistics import NormalDist
from typing import Any

import numpy as np
from sympy import S

from fairverify._analyses.proxies.columns import ProxyColumn, read_columns
from fairverify._analyses.proxies.findings import (
    Amount,
    Band,
    Disparity,
    ExplainedGap,
    Proxy,
    Side,
    ValueProxy,
)
from fairverify._analyses.proxies.proofs import (
    Pairing,
    find_pairing,
    searched_figures,
    tree_figures,
)
from fairverify._analyses.proxies.report import ProxyReport
from fairverify._analyses.proxies.swaps import Change, Cohort, Study, Survey, Swaps
from fairverify._analyses.proxies.values import Value, revealed, tested_values, untested_values
from fairverify._binding.bins import head_counts
from fairverify._binding.dataset import Dataset
from fairverify._binding.people import People, people_of
from fairverify._clock import Clock
from fairverify._engines.probabilities import Favoured
from fairverify._engines.query import Stop
from fairverify._errors import InputError
from fairverify._ir.arrays import BigInts, Ints
from fairverify._ir.bound import ZERO, Bound, ratio
from fairverify._ir.describe import group_name
from fairverify._ir.model import CalledModel
from fairverify._metrics.grouping import Grouping
from fairverify._metrics.results import SMALL_GROUP
from fairverify._options import Budget, Options
from fairverify._report.subject import Subject
from fairverify._report.text import counted

# Of the time limit: for choosing the two groups, for the survey, and at least for the draws.
_SHARE_OF_TIME = 0.2
# In seconds. A search for so many rates either closes at once, or does worse than draws.
_BRIEF_SEARCH = 0.3


def analyse(dataset: Dataset, options: Options) -> ProxyReport:
    """A called model must have been loaded with `rebuilds`."""
    people, notes, question = _decided(dataset, options), list[str](), options.question
    if len(people.shares) > 1 or people.strata or question.estimate == "regression":
        raise InputError(
            "proxies takes one attribute of --group-shares, with the weighted estimate, and no "
            "--within. Use --given to look inside a stratum."
        )
    grouping = Grouping(replace(people.problem, labels=None), *people.shares)
    columns: tuple[Proxy | Disparity, ...]
    if grouping.attributes:
        columns, values, gap = _Attribution(people, grouping, options, notes).report()
    else:
        columns, values, gap = _scan(people, grouping, options, notes), (), None
    subject = Subject.of(people.dataset)
    subject = replace(subject, sensitive=grouping.attributes, notes=(*notes, *subject.notes))
    return ProxyReport(columns, values, gap, subject)


def _decided(dataset: Dataset, options: Options) -> People:
    """Where an audit would cut the scores elsewhere than the model does, move the model's cut."""
    question, uncut = options.question, options.asking(top=None, lower_is_better=False)
    people = people_of(dataset, uncut, scored=False)
    if question.top is None and not question.lower_is_better:
        return people
    audited = people_of(dataset, options)
    if audited.scores and not np.array_equal(people.favoured, audited.favoured):
        scores, chosen = audited.scores.values.astype(np.float64), audited.favoured
        between = (scores[chosen].min() + scores[~chosen].max(initial=scores.min() - 1)) / 2
        threshold = Fraction(-between if audited.scores.lower_is_better else between)
        dataset = dataset.again(options.asking(top=None, threshold=threshold))
        people = people_of(dataset, uncut.asking(threshold=threshold), scored=False)
    if not np.array_equal(people.favoured, audited.favoured):
        raise InputError("No threshold divides the scores as --top does. Give --threshold.")
    return people


class _Attribution:
    def __init__(
        self, people: People, grouping: Grouping, options: Options, notes: list[str]
    ) -> None:
        self.people, self.grouping, self.options, self.notes = people, grouping, options, notes
        self.model, self.heads = people.problem.model, head_counts(people)
        self.event = Favoured(self.model)
        self.columns = read_columns(people, notes)
        # A limit of 0 forbids the search, and still asks for estimates.
        self.clock = Clock(options.budget.time_limit or Budget().time_limit)
        is_finding = people.references or people.shares or isinstance(self.model, CalledModel)
        default = "observed" if is_finding else "independent"
        self.population, *others = options.population.population or [default]
        if others or self.population not in ("observed", "independent"):
            raise InputError("proxies takes one --population, observed or independent.")
        self.cells = [cells[people.rows] for cells in people.dataset.problem.cells]
        sizes = (variable.size for variable in self.model.variables)
        self.counts = [*map(self._count, self.cells, sizes)]
        samples = enumerate(grouping.samples(people.favoured))
        self.rates = {group: sample["positive"] for group, (sample,) in samples if sample}
        self.sides = self._compared()
        self.pairing = self._pairing()
        self.pair = [self.pairing.high, self.pairing.low] if self.pairing else []

    def report(self) -> tuple[tuple[Proxy, ...], tuple[ValueProxy, ...], ExplainedGap | None]:
        variables = [column.variable for column in self.columns if column.variable is not None]
        swaps, surveys = Swaps(self.study, self.options.budget), dict[Any, list[Survey]]()
        if self.pair:
            surveys = swaps.survey(variables, self.clock.part(_SHARE_OF_TIME))
        counts = [self._count(column.codes, len(column.conditions)) for column in self.columns]
        pairs = [*zip(self.columns, counts, strict=True)]
        values = [
            value for column, table in pairs for value in self._values(column, table, surveys)
        ]
        changes = {variable: Change(variable) for variable in surveys}
        guesses = {
            changes[variable]: float(high.losses.mean() - low.losses.mean())
            for variable, (high, low) in surveys.items()
        }
        guesses |= {value.change: value.guess for value in values if value.change}
        sizes = [self.rates[group].size for group in self.pair]
        explanation, parts = self._explain(swaps, guesses) if self.pair else (None, {})
        nothing, proxies = Amount(ZERO) if self.pair else None, []
        for column, table in pairs:
            variable = column.variable
            part = parts[changes[variable]] if variable in changes else nothing
            interval = self._interval(part, surveys.get(variable, ()), sizes)
            proxies.append(Proxy(column.name, column.use, revealed(table), part, *interval))
        by_value = [self._value_proxy(value, parts.get(value.change, nothing)) for value in values]
        return (
            (*sorted(proxies, key=Proxy.rank),),
            (*sorted(by_value, key=Proxy.rank),),
            explanation,
        )

    def _count(self, codes: Ints, size: int) -> BigInts:
        return self.grouping.counts(codes, size)[:, 0]

    @cached_property
    def references(self) -> list[int]:
        named, names = self.people.references.items(), self.grouping.names
        return [group for group in self.rates if named and named <= names[group].items()]

    def _compared(self) -> dict[int, Side]:
        """On the rows, small groups are left out as in an audit, unless nobody else is left."""
        sides = {
            group: Side(self.grouping.names[group], rate.rows, rate.value.lower)
            for group, rate in self.rates.items()
        }
        question = self.options.question
        least = max(question.min_group_size or 0, math.ceil(question.min_share * self.people.size))
        if question.min_group_size is None and self.population == "observed":
            large = {group for group, side in sides.items() if side.rows >= SMALL_GROUP}
            if large.difference(self.references) and len(large.union(self.references)) > 1:
                least = max(least, SMALL_GROUP)
        return {g: side for g, side in sides.items() if side.rows >= least or g in self.references}

    def _pairing(self) -> Pairing | None:
        if self.people.references and not self.references:
            raise InputError(f"No row is in --reference {group_name(self.people.references)}.")
        if len(self.sides) < 2 or len(self.sides) == len(self.references):
            return None
        if self.population == "observed":
            exact = {group: Bound.exactly(side.observed) for group, side in self.sides.items()}
            return Pairing.of(exact, {}, self.references)
        products = {
            g: Cohort([table[g] for table in self.counts], None).product for g in self.sides
        }
        return find_pairing(self.event, products, self.references, self._budget(_SHARE_OF_TIME))

    def _budget(self, share: float) -> Budget:
        budget = self.options.budget
        wants_proof = not budget.risk or self.options.given.keys() & {"tolerance", "time_limit"}
        most = budget.time_limit if wants_proof else _BRIEF_SEARCH
        return replace(budget, time_limit=min(self.clock.left * share, most))

    @cached_property
    def study(self) -> Study:
        grouping, pair, pooled = self.grouping, [], []
        readers = {
            variable: [a.name for a in self.people.problem.attributes if variable in a.variables]
            for variable in self.model.tested
        }
        direct = [variable for variable, names in readers.items() if names]
        everybody = [table.sum(axis=0) for table in self.counts]
        for group in self.pair:
            weights: list[Any] = [None, None]
            if self.population == "observed":
                rows, parts = [*grouping.members(np.arange(len(self.people.rows)))][group]
                size = len(self.people.rows)
                weights = [np.bincount(rows, parts, size), grouping.weights * ~grouping.is_unknown]
            pair.append(Cohort([table[group] for table in self.counts], weights[0]))
            counts = list(everybody)
            for variable in direct:
                wanted = {name: grouping.names[group][name] for name in readers[variable]}.items()
                alike = [wanted <= names.items() for names in grouping.names]
                counts[variable] = self.counts[variable][alike].sum(axis=0)
            pooled.append(Cohort(counts, weights[1]))
        return Study(self.model, self.cells, pair, pooled, direct)

    def _values(
        self, column: ProxyColumn, counts: BigInts, surveys: dict[int, list[Survey]]
    ) -> list[Value]:
        if column.is_identifier:
            return []
        if (variable := column.variable) is None:
            people = np.bincount(column.codes, self.heads, len(column.conditions))
            return untested_values(column, counts, people, self.pair)
        counts = self.counts[variable]
        people = np.bincount(self.cells[variable], self.heads, counts.shape[1])
        return tested_values(
            column, counts, people, self.pair, self.study, surveys.get(variable, ())
        )

    def _proved(self, guesses: dict[Change, float]) -> tuple[list[Bound], Stop | None]:
        if self.population == "observed":
            high, low = (Bound.exactly(self.sides[group].observed) for group in self.pair)
            any_gap = Bound(-S.One, S.One)
            direct, parts = any_gap if self.study.direct else ZERO, high - low - any_gap
            return [high, low, high - low, direct, *[parts] * len(guesses)], None
        if self.model.kind == "tree":
            return tree_figures(self.event, self.study, [*guesses]), None
        return searched_figures(self.event, self.study, guesses, self._budget(1 / 2))

    def _explain(
        self, swaps: Swaps, guesses: dict[Change, float]
    ) -> tuple[ExplainedGap, dict[Change | None, Amount]]:
        assert self.pairing
        proved, stop = self._proved(guesses)
        # Compiling the search may have taken the time that was meant for the draws.
        seconds = max(self.clock.left, self.clock.limit * _SHARE_OF_TIME) * (stop != "interrupted")
        high, low, total, direct, *parts = swaps.amounts([*guesses], proved, Clock(seconds))
        if total.best < 0 and len(self.sides) == 2:
            self.pair.reverse()
            high, low, total, direct, *parts = (
                low,
                high,
                *map(Amount(ZERO).less, (total, direct, *parts)),
            )
        sides = self.sides[self.pair[0]], self.sides[self.pair[1]]
        self.notes += [
            f"{group_name(side.group)} has only {counted(side.rows, 'row')}, so its frequencies "
            "are noisy. --min-group-size leaves such groups out."
            for side in sides
            if side.rows < SMALL_GROUP
        ]
        if self.people.shares:
            self.notes.append(
                "Each row counts in every group by its probability. That blurs the groups, so the "
                "gap and its parts tend to be too small."
            )
        lowest, *_, highest = sorted(self.sides.values(), key=lambda side: side.observed)
        attributes, question = self.people.problem.attributes, self.options.question
        explanation = ExplainedGap(
            self.population,
            sides,
            (high, low),
            total,
            direct,
            total.less(direct),
            not self.pairing.rivals or bool(len(self.sides) == 2 and total.bound.lower >= 0),
            (highest, lowest),
            self.people.references,
            tuple(a.name for a in attributes if set(a.variables).intersection(self.study.direct)),
            stop,
            swaps.draws,
            float(self.options.budget.risk),
            float(question.confidence),
        )
        return explanation, dict(zip(guesses, parts, strict=True))

    def _interval(
        self, part: Amount | None, surveys: Sequence[Survey], sizes: Sequence[float]
    ) -> tuple[float, float] | tuple[None, None]:
        """Allow for the rows being a sample of people, and for our own draws."""
        if part is None or not (confidence := self.options.question.confidence):
            return None, None
        variance = part.error**2 + sum(map(Survey.variance, surveys, sizes))
        margin = -NormalDist().inv_cdf(float(1 - confidence) / 2) * math.sqrt(variance)
        return round(float(part.best) - margin, 6), round(float(part.best) + margin, 6)

    def _value_proxy(self, value: Value, part: Amount | None) -> ValueProxy:
        inside, totals = value.inside, self.counts[0].sum(axis=1)
        size, total = inside.sum(), totals.sum()
        group = int(np.argmax(inside * total - totals * size))
        return ValueProxy(
            value.column.name,
            value.column.use,
            revealed(np.stack([inside, totals - inside], axis=1)),
            part,
            None,
            None,
            value.condition,
            self.grouping.names[group],
            ratio(inside[group], size),
            ratio(totals[group], total),
            tuple(ratio(inside[side], totals[side]) for side in self.pair),
            value.label or value.condition,
        )


def _scan(
    people: People, grouping: Grouping, options: Options, notes: list[str]
) -> tuple[Disparity, ...]:
    given = options.question.min_group_size
    least = SMALL_GROUP if given is None else given
    least = max(least, math.ceil(options.question.min_share * people.size))
    notes.append(f"Values with under {counted(least, 'row')} are left out (--min-group-size).")
    found = []
    for column in read_columns(people, notes, least):
        size = len(column.conditions)
        codes = 2 * column.codes.astype(np.intp) + people.favoured
        weights = grouping.counts(codes, 2 * size).reshape(size, 2)
        rows = np.bincount(column.codes, head_counts(people), size).astype(int).tolist()
        bands = [
            Band(condition, count, ratio(yes, no + yes))
            for condition, count, (no, yes) in zip(column.conditions, rows, weights, strict=True)
            if condition and no + yes and count >= least
        ]
        if len(bands) > 1:
            lowest, *_, highest = sorted(bands, key=lambda band: band.rate)
            found.append(Disparity(column.name, column.use, column.request, highest, lowest))
    return tuple(sorted(found, key=lambda disparity: (-disparity.gap.lower, disparity.variable)))
