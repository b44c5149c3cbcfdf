"""Splits the gap between two groups among the columns.

With no attribute named, it finds the columns whose values the model treats most unequally.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from statistics import NormalDist
from typing import Any

import numpy as np
from sympy import S

from fairverify._analyses.proxies import columns, figures, report
from fairverify._analyses.proxies.figures import Change, Cohort, Figure, Pairing, Study, Survey
from fairverify._analyses.proxies.report import Amount, ExplainedGap, Proxy, Side, ValueProxy
from fairverify._binding.bins import head_counts
from fairverify._binding.dataset import Dataset
from fairverify._binding.load import load
from fairverify._binding.people import People, people_of
from fairverify._clock import Clock
from fairverify._engines.query import Favoured
from fairverify._errors import InputError
from fairverify._ir.arrays import BigInts, Ints
from fairverify._ir.bound import ZERO, Bound, ratio
from fairverify._ir.model import CalledModel
from fairverify._ir.variables import group_name
from fairverify._metrics.grouping import Grouping
from fairverify._metrics.results import SMALL_GROUP, is_one_person
from fairverify._options import Budget, Options
from fairverify._report.subject import Subject
from fairverify._report.text import counted

# Of the time limit: for choosing the two groups, for the survey, and at least for the draws.
_SHARE_OF_TIME = 0.2
# In seconds. A search for so many rates either closes at once, or does worse than draws.
_BRIEF_SEARCH = 0.3


def run(model: object, data: object, options: Options) -> report.ProxyReport:
    question = options.question
    notes = list[str]()
    has_groups = bool(question.sensitive or question.group_shares)
    dataset = load(model, data, options, needs_groups=False, may_call=True, rebuilds=has_groups)
    people = _decided(dataset, options)
    if len(people.shares) > 1 or people.strata or question.estimate == "regression":
        raise InputError(
            "proxies takes one attribute of --group-shares, with the weighted estimate, and no "
            "--within. Use --given to look inside a stratum."
        )
    grouping = Grouping(replace(people.problem, labels=None), *people.shares)
    if grouping.attributes:
        found = _Attribution(people, grouping, options, notes).findings()
    else:
        found = None, columns.scan(people, grouping, question, notes), ()
    subject = Subject.of(people.dataset)
    subject = replace(subject, sensitive=grouping.attributes, notes=(*notes, *subject.notes))
    return report.ProxyReport(*found, subject)


def _decided(dataset: Dataset, options: Options) -> People:
    """Where an audit would cut the scores elsewhere than the model does, move the model's cut."""
    question = options.question
    uncut = options.asking(top=None, lower_is_better=False)
    people = people_of(dataset, uncut, scored=False)
    if question.top is None and not question.lower_is_better:
        return people
    audited = people_of(dataset, options)
    if audited.scores and not np.array_equal(people.favoured, audited.favoured):
        scores = audited.scores.values.astype(np.float64)
        chosen = audited.favoured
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
        model = people.problem.model
        self.event, self.heads = Favoured(model), head_counts(people)
        # A limit of 0 forbids the search, and still asks for estimates.
        self.clock = Clock(options.budget.time_limit or Budget().time_limit)
        is_finding = people.references or people.shares or isinstance(model, CalledModel)
        default = "observed" if is_finding else "independent"
        self.population, *others = options.population.population or [default]
        if others or self.population not in ("observed", "independent"):
            raise InputError("proxies takes one --population, observed or independent.")
        cells = [column[people.rows] for column in people.dataset.problem.cells]
        self.counts = [*map(self._count, cells, (variable.size for variable in model.variables))]
        direct = {*model.tested} & {v for each in people.problem.attributes for v in each.variables}
        self.study = Study(model, cells, sorted(direct), options.budget)
        samples = enumerate(grouping.samples(people.favoured))
        rates = {group: sample["positive"] for group, (sample,) in samples if sample}
        largest = max((rate.rows for rate in rates.values()), default=0)
        self.rates = {g: rate for g, rate in rates.items() if not is_one_person(rate.rows, largest)}
        named = people.references.items()
        self.references = [g for g in self.rates if named and named <= grouping.names[g].items()]
        if named and not self.references:
            raise InputError(f"--reference {group_name(people.references)} has too few rows.")

    def findings(self) -> tuple[ExplainedGap | None, Sequence[Any], Sequence[ValueProxy]]:
        read = columns.read_columns(self.people, self.notes)
        observed = self._compared()
        pairing = self._pairing(observed)
        pair = [pairing.high, pairing.low] if pairing else []
        for group in pair:
            self._enrol(group)
        if pair:
            tested = [column.variable for column in read if column.variable is not None]
            self.study.survey(tested, self.clock.part(_SHARE_OF_TIME))
        changes: dict[int | None, Change] = {
            variable: Change(variable, None, float(high.losses.mean() - low.losses.mean()))
            for variable, (high, low) in self.study.surveys.items()
        }
        proxies = []
        values = list[tuple[ValueProxy, Change | None]]()
        for column in read:
            counts = self._count(column.codes, len(column.conditions))
            proxy = Proxy(variable=column.name, use=column.use, reveals=columns.revealed(counts))
            proxies.append((proxy, changes.get(column.variable)))
            # An identifier has no conditions, and none of its values is named.
            values += self._values(column, counts, pair) if any(column.conditions) else ()
        if not pairing:
            return None, report.ranked(p for p, _ in proxies), report.ranked(v for v, _ in values)
        gap, parts = self._explain(pairing, observed, [c for _, c in (*proxies, *values) if c])
        nothing = Amount(ZERO)
        by_column = (self._with_part(p, c, parts.get(c, nothing), pair) for p, c in proxies)
        by_value = (replace(value, part=parts.get(change, nothing)) for value, change in values)
        return gap, report.ranked(by_column), report.ranked(by_value)

    def _count(self, codes: Ints, size: int) -> BigInts:
        return self.grouping.counts(codes, size)[:, 0]

    def _compared(self) -> dict[int, Bound]:
        """Give the observed rates of the groups that may be chosen.

        Small groups are left out as in an audit, unless nobody else is left.
        """
        question = self.options.question
        references = self.references
        least = max(question.min_group_size or 0, math.ceil(question.min_share * self.people.size))
        if question.min_group_size is None:
            large = {group for group, rate in self.rates.items() if rate.rows >= SMALL_GROUP}
            if large.difference(references) and len(large.union(references)) > 1:
                least = max(least, SMALL_GROUP)
        return {g: r.value for g, r in self.rates.items() if r.rows >= least or g in references}

    def _pairing(self, observed: dict[int, Bound]) -> Pairing | None:
        if len(observed) < 2 or len(observed) == len(self.references):
            return None
        if self.population == "observed":
            return figures.pairing_of(observed, {}, self.references)
        products = {g: Cohort([table[g] for table in self.counts], None).product for g in observed}
        budget = self._budget(_SHARE_OF_TIME)
        return figures.find_pairing(self.event, products, self.references, budget)

    def _budget(self, share: float) -> Budget:
        budget = self.options.budget
        wants_proof = not budget.risk or self.options.given.keys() & {"tolerance", "time_limit"}
        most = budget.time_limit if wants_proof else _BRIEF_SEARCH
        return replace(budget, time_limit=min(self.clock.left * share, most))

    def _enrol(self, group: int) -> None:
        """Add a group to the study, and everybody as they would be with its attributes."""
        grouping = self.grouping
        size = len(self.people.rows)
        weights: list[Any] = [None, None]
        if self.population == "observed":
            rows, parts = [*grouping.members(np.arange(size))][group]
            weights = [np.bincount(rows, parts, size), grouping.weights * ~grouping.is_unknown]
        counts = [table.sum(axis=0) for table in self.counts]
        for variable in self.study.direct:
            readers = (a.name for a in self.people.problem.attributes if variable in a.variables)
            wanted = {name: grouping.names[group][name] for name in readers}.items()
            alike = [wanted <= names.items() for names in grouping.names]
            counts[variable] = self.counts[variable][alike].sum(axis=0)
        self.study.pair.append(Cohort([table[group] for table in self.counts], weights[0]))
        self.study.pooled.append(Cohort(counts, weights[1]))

    def _values(
        self, column: columns.ProxyColumn, counts: BigInts, pair: Sequence[int]
    ) -> Iterator[tuple[ValueProxy, Change | None]]:
        if (variable := column.variable) is None:
            people = np.bincount(column.codes, self.heads, counts.shape[1])
            values = iter(columns.untested_values(column.conditions, counts, people, pair))
        else:
            counts = self.counts[variable]
            people = np.bincount(self.study.cells[variable], self.heads, counts.shape[1])
            values = columns.tested_values(self.study, variable, counts, people, pair)
        totals = counts.sum(axis=1)
        for condition, inside, change in values:
            group = max(self.rates, key=(inside * totals.sum() - totals * inside.sum()).item)
            value = ValueProxy(
                variable=column.name,
                use=column.use,
                reveals=columns.revealed(np.stack([inside, totals - inside], axis=1)),
                condition=condition,
                group=self.grouping.names[group],
                share=ratio(inside[group], inside.sum()),
                overall_share=ratio(totals[group], totals.sum()),
                rates=tuple(ratio(inside[side], totals[side]) for side in pair),
            )
            yield value, change

    def _explain(
        self, pairing: Pairing, observed: dict[int, Bound], changes: Sequence[Change]
    ) -> tuple[ExplainedGap, dict[Any, Amount]]:
        study = self.study
        names = self.grouping.names
        (high, low, rivals) = pairing
        gap = observed[high] - observed[low]
        any_gap = Bound(-S.One, S.One)
        stop = None
        if self.population == "observed":
            proved: dict[Figure, Bound] = {"high": observed[high], "low": observed[low]}
            proved |= {"total": gap, "direct": any_gap if study.direct else ZERO}
            proved |= dict.fromkeys(changes, gap - any_gap)
        else:
            proved, stop = figures.proved_figures(self.event, study, changes, self._budget(1 / 2))
        # Compiling the search may have taken the time that was meant for the draws.
        seconds = max(self.clock.left, self.clock.limit * _SHARE_OF_TIME) * (stop != "interrupted")
        amounts = study.amounts(proved, Clock(seconds))
        sides = [
            Side(names[group], self.rates[group].rows, amounts[figure], observed[group].lower)
            for figure, group in (("high", high), ("low", low))
        ]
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
        lowest, *_, highest = sorted(observed, key=lambda group: observed[group].lower)
        attributes = self.people.problem.attributes
        explanation = ExplainedGap(
            population=self.population,
            most_favoured=sides[0],
            least_favoured=sides[1],
            reference=self.people.references or None,
            pair_certified=not rivals or bool(len(observed) == 2 and proved["total"].lower >= 0),
            total=amounts["total"],
            direct=amounts["direct"],
            through_proxies=amounts["total"].less(amounts["direct"]),
            observed=gap,
            widest_observed=observed[highest] - observed[lowest],
            widest_groups=[names[highest], names[lowest]],
            tested_attributes=[a.name for a in attributes if {*a.variables} & {*study.direct}],
            search_stop=stop,
            draws=study.draws,
            risk=float(self.options.budget.risk) if study.draws else 0.0,
            confidence=float(self.options.question.confidence),
        )
        return explanation, amounts

    def _with_part(
        self, column: Proxy, change: Change | None, part: Amount, pair: Sequence[int]
    ) -> Proxy:
        """Allow for the rows being a sample of people, and for our own draws."""
        if not (confidence := self.options.question.confidence):
            return replace(column, part=part)
        surveys = self.study.surveys[change.variable] if change else ()
        sizes = (self.rates[group].size for group in pair)
        variance = part.error**2 + sum(map(Survey.variance, surveys, sizes))
        margin = -NormalDist().inv_cdf(float(1 - confidence) / 2) * math.sqrt(variance)
        low, high = (round(float(part.best) + side * margin, 6) for side in (-1, 1))
        return replace(column, part=part, low=low, high=high)
