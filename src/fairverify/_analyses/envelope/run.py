"""`envelope`: Algorithm 4's outer bounds on each rate, and the extremes that groups attain."""

import math
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from sympy import Rational

from fairverify._analyses.envelope.best_group import FREE, Best, Objective, best_group
from fairverify._analyses.envelope.objectives import RuleObjective, TreeObjective
from fairverify._analyses.envelope.pool import Coins, Pool, pools, tree_coins
from fairverify._binding.load import load
from fairverify._engines.diagram import as_diagram
from fairverify._engines.one_tree import as_one_tree
from fairverify._engines.probabilities import require_per_split
from fairverify._errors import InputError
from fairverify._ir.bound import Bound, fraction_text, rational
from fairverify._ir.describe import group_name
from fairverify._ir.model import Model
from fairverify._ir.problem import Problem
from fairverify._options import Budget, Options
from fairverify._progress import progress
from fairverify._report.cells import BLANK, Cell, count_cell, exact_cell
from fairverify._report.document import ASSUMED, Document, Facts, Headline, Notes, Row, Table
from fairverify._report.subject import Subject, SubjectResult
from fairverify._report.text import counted

_POPULATIONS = ("per-split", "independent")
_MOST_UNFOLDED = 10_000


@dataclass(frozen=True)
class Extreme:
    """A group and its exact rate."""

    rate: Rational
    group: Mapping[str, str]
    # The table's rows that share the group's values of the attributes that the model tests.
    rows: int
    # False if the time limit came before every other group was excluded.
    proved: bool


@dataclass(frozen=True)
class Span:
    """Every group's rate lies within `outer`, and from `min` to `max` where those are proved."""

    outer: Bound
    min: Extreme
    max: Extreme


class FreeChoice:
    """A problem in which each test on a sensitive attribute may go either way."""

    def __init__(self, problem: Problem, population: str, options: Budget) -> None:
        if population not in _POPULATIONS:
            raise InputError(
                f"The envelope draws the other columns alike for all groups, under per-split or "
                f"independent. For {population}, run `fairverify exact`."
            )
        self._given_path = population == "independent"
        tested = {*problem.model.tested}
        self.tested = [each for each in problem.attributes if tested & {*each.variables}]
        self.original = problem.model
        if self._given_path:
            problem = replace(problem, model=_as_one_model(problem, options))
        else:
            require_per_split(problem.model)
        self.problem = problem
        self.pools = dict(zip(problem.rates, pools(problem), strict=True))
        if self.pools["positive"] is None:
            raise InputError(
                "No group has a rate: no row of any weight has a value for every sensitive "
                "attribute. Name fewer attributes."
            )

    def coins(self, pool: Pool) -> list[Coins]:
        model = self.problem.model
        return [tree_coins(model, tree, pool, given_path=self._given_path) for tree in model.trees]

    def outer(self, pool: Pool, coins: list[Coins]) -> Bound:
        return _outer(pool, *self._objectives(coins))

    def span(self, pool: Pool, deadline: float) -> Span:
        against, towards = self._objectives(self.coins(pool))
        sizes = [len(factor.options) for factor in pool.factors]
        worst, best = (best_group(each, sizes, deadline) for each in (against, towards))
        return Span(
            _outer(pool, against, towards),
            self._extreme(pool, replace(worst, value=1 - worst.value)),
            self._extreme(pool, best),
        )

    def _objectives(self, coins: list[Coins]) -> list[Objective]:
        """The probability of the unfavourable outcome, and of the favourable."""
        model = self.problem.model
        if model.kind == "rules":
            return [
                RuleObjective(model, coins, second=outcome == model.favourable)
                for outcome in (0, 1)
            ]
        favoured = model.favours([model.trees[0].value])
        return [TreeObjective(model.trees[0], coins[0], each) for each in (~favoured, favoured)]

    def _extreme(self, pool: Pool, best: Best) -> Extreme:
        codes: dict[int, int] = {}
        for factor, option in zip(pool.factors, best.choice, strict=True):
            codes.update(zip(factor.attributes, factor.options[option], strict=True))
        members = np.ones(self.problem.size, np.bool_)
        for position, attribute in enumerate(self.problem.attributes):
            if attribute in self.tested:
                members &= attribute.codes == codes[position]
        group = self.problem.group(codes[position] for position in sorted(codes))
        return Extreme(rational(best.value), group.values, int(members.sum()), best.proved)


def _as_one_model(problem: Problem, options: Budget) -> Model:
    """One tree, or a diagram, that decides as the model does."""
    model = problem.model
    sensitive = {index for each in problem.attributes for index in each.variables}
    cells = [model.variables[index].domain.bit_count() for index in sensitive & {*model.tested}]
    # The search unfolds a diagram's sensitive tests, so they must come first and be few.
    suits_diagram = model.kind != "tree" and math.prod(cells) <= _MOST_UNFOLDED
    diagram = as_diagram(problem, options, first=sensitive) if suits_diagram else None
    return diagram.model if diagram else as_one_tree(problem, options)


def _outer(pool: Pool, *objectives: Objective) -> Bound:
    against, towards = (each.exact([FREE] * len(pool.factors)) for each in objectives)
    return Bound(rational(1 - against), rational(towards))


_POOLED = (
    "Other columns are drawn alike for all groups, so this shows direct use of the attributes "
    "only. `fairverify exact` also counts their proxies, and gives a verdict."
)
_OUTER = "Outer bounds let each sensitive test go either way, so no group need attain them."
_UNPROVED = (
    "The time limit stopped the search. A group marked 'so far' has the rate shown, but another "
    "may lie further out. Raise --time-limit."
)


@dataclass(frozen=True, repr=False)
class Envelope(SubjectResult):
    """For each rate: `outer` bounds, and the groups that attain the `min` and the `max`."""

    # None where no group has the rate.
    rates: Mapping[str, Span | None]
    _subject: Subject
    _population: str
    _groups: int
    _tested: tuple[str, ...]

    @property
    def exit_code(self) -> int:
        """0, or 3 if the time limit left an extreme unproved, or an assumption is in doubt."""
        is_proved = all(span.min.proved and span.max.proved for span in self.rates.values() if span)
        return 0 if is_proved and not self._subject.doubts else 3

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema": 1,
            **_span_dict(self._positive),
            "rates": {rate: span and _span_dict(span) for rate, span in self.rates.items()},
            "population": self._population,
            "pooled": True,
            "groups": self._groups,
            "tested": list(self._tested),
            **self._subject.to_dict(),
        }

    @property
    def _positive(self) -> Span:
        span = self.rates["positive"]
        assert span is not None
        return span

    def _document(self) -> Document:
        subject, span = self._subject, self._positive
        low, high = (exact_cell(end.rate).text for end in (span.min, span.max))
        reach = f"run from {low} to {high} over {counted(self._groups, 'group')}."
        headline = Headline(None, summary=f"Positive rates {reach}")
        if self.exit_code:
            why = subject.doubts or [_UNPROVED]
            headline = Headline("undecided", "", f"the positive rates found so far {reach}", why)
        ranges, groups = [], []
        for rate, found in self.rates.items():
            name = rate.replace("_", " ")
            if found is None:
                ranges.append(Row([name, "no rows", *[BLANK] * 4]))
                continue
            ranges.append(Row([name, "attained", *_figures(found.min.rate, found.max.rate)]))
            outer = _figures(found.outer.lower, found.outer.upper)
            ranges.append(Row([name, "outer", *outer], is_idle=True))
            for end, extreme in (("lowest", found.min), ("highest", found.max)):
                group = group_name({key: extreme.group[key] for key in self._tested})
                which = end if extreme.proved else f"{end} so far"
                groups += [Row([name, which, count_cell(extreme.rows), group])] if group else []
        blocks = [
            Facts([*subject.facts(), ("Drawn", f"{self._population}, pooled")]),
            Table(["Rate", "Range", "Lowest", "Highest", "Gap", "Ratio"], ranges),
            Table(["Rate", "End", "Rows", "A group with that rate"], groups),
            Notes([_OUTER, _POOLED], title=ASSUMED),
            *subject.closing(),
        ]
        return Document(headline, blocks, title=f"Envelope of {subject.about()}")


def _figures(low: Rational, high: Rational) -> list[Cell]:
    return [exact_cell(value) for value in (low, high, high - low, low / high if high else None)]


def _span_dict(span: Span) -> dict[str, Any]:
    return {
        "outer": {"min": fraction_text(span.outer.lower), "max": fraction_text(span.outer.upper)},
        "attained": {
            end: {**asdict(extreme), "rate": fraction_text(extreme.rate)}
            for end, extreme in (("min", span.min), ("max", span.max))
        },
    }


def run(model: object, data: object, options: Options) -> Envelope:
    budget = options.budget
    dataset = load(model, data, options)
    problem = dataset.problem
    population = options.population.only(problem.model.kind)
    free = FreeChoice(problem, population, budget)
    deadline = time.monotonic() + budget.time_limit
    spans: dict[str, Span | None] = {}
    with progress("Searching the groups", len(free.pools)) as advance:
        for rate, pool in free.pools.items():
            advance(len(spans))
            spans[rate] = None if pool is None else free.span(pool, deadline)
    groups = math.prod(len(attribute.values) for attribute in problem.attributes)
    tested = tuple(attribute.name for attribute in free.tested)
    return Envelope(spans, Subject.of(dataset, pooled=True), population, groups, tested)
