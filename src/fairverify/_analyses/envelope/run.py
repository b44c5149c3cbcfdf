"""`envelope`: Algorithm 4's outer bounds on each rate, and the extremes that groups attain."""

import math
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sympy import Rational

from fairverify._analyses.envelope.best_group import (
    FREE,
    BestGroup,
    Objective,
    RuleObjective,
    TreeObjective,
)
from fairverify._analyses.envelope.pool import Coins, Pool, tree_coins
from fairverify._binding.load import load
from fairverify._clock import Clock, progress
from fairverify._engines.one_tree import as_diagram, as_one_tree
from fairverify._engines.probabilities import require_per_split
from fairverify._errors import InputError
from fairverify._ir.bound import Bound, rational
from fairverify._ir.model import Model
from fairverify._ir.problem import Problem
from fairverify._ir.variables import group_name
from fairverify._json import fields_of
from fairverify._options import Budget, Options
from fairverify._populations.tally import Pooling
from fairverify._report.cells import exact_cell
from fairverify._report.document import ASSUMED, Document, Headline, Notes, Row, Table
from fairverify._report.subject import Subject, SubjectResult
from fairverify._report.text import counted

_MOST_UNFOLDED = 10_000
_NOTES = (
    "Outer bounds let each sensitive test go either way, so no group need attain them.",
    "Other columns are drawn alike for all groups, so this shows direct use of the attributes "
    "only. `fairverify exact` also counts their proxies, and gives a verdict.",
)
_UNPROVED = (
    "The time limit stopped the search. A group marked 'so far' has the rate shown, but another "
    "may lie further out. Raise --time-limit."
)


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

    def __json__(self) -> dict[str, Any]:
        outer = {"min": self.outer.lower, "max": self.outer.upper}
        return {"outer": outer, "attained": {"min": self.min, "max": self.max}}


class FreeChoice:
    """A problem in which each test on a sensitive attribute may go either way."""

    def __init__(self, problem: Problem, population: str, options: Budget) -> None:
        self._given_path = population == "independent"
        tested = {*problem.model.tested}
        self.tested = [each for each in problem.attributes if tested & {*each.variables}]
        if self._given_path:
            problem = replace(problem, model=_as_one_model(problem, options))
        elif population == "per-split":
            require_per_split(problem.model)
        else:
            raise InputError(
                f"The envelope draws the other columns alike for all groups, under per-split or "
                f"independent. For {population}, run `fairverify exact`."
            )
        self.problem, pooling = problem, Pooling(problem)
        pools = {rate: Pool(pooling, index) for index, rate in enumerate(problem.rates)}
        self.pools = {rate: pool if pool.is_defined else None for rate, pool in pools.items()}
        if self.pools["positive"] is None:
            raise InputError(
                "No group has a rate: no row of any weight has a value for every sensitive "
                "attribute. Name fewer attributes."
            )

    def coins(self, pool: Pool) -> list[Coins]:
        model, given_path = self.problem.model, self._given_path
        return [tree_coins(model, t, pool.frequencies, given_path=given_path) for t in model.trees]

    def outer(self, pool: Pool, coins: list[Coins]) -> Bound:
        return _outer(pool, self._objectives(coins))

    def span(self, pool: Pool, clock: Clock) -> Span:
        objectives = self._objectives(self.coins(pool))
        sizes = [*map(len, pool.options)]
        worst, best = (BestGroup(objective, sizes, clock) for objective in objectives)
        worst.value = 1 - worst.value
        return Span(_outer(pool, objectives), self._extreme(pool, worst), self._extreme(pool, best))

    def _objectives(self, coins: list[Coins]) -> list[Objective]:
        """Gives the probability of the unfavourable outcome, and of the favourable."""
        model = self.problem.model
        if not model.is_tree:
            return [RuleObjective(model, coins, second=side == model.favourable) for side in (0, 1)]
        favoured = model.favours([model.trees[0].value])
        return [TreeObjective(model.trees[0], coins[0], each) for each in (~favoured, favoured)]

    def _extreme(self, pool: Pool, best: BestGroup) -> Extreme:
        codes = ChainMap(*(pool.options[factor][pick] for factor, pick in enumerate(best.choice)))
        members = np.ones(self.problem.size, np.bool_)
        for position, attribute in enumerate(self.problem.attributes):
            if attribute in self.tested:
                members &= attribute.codes == codes[position]
        group = self.problem.group(codes[position] for position in sorted(codes))
        return Extreme(rational(best.value), group.values, int(members.sum()), best.proved)


def _as_one_model(problem: Problem, options: Budget) -> Model:
    """Gives one tree, or a diagram, that decides as the model does."""
    model = problem.model
    sensitive = {index for each in problem.attributes for index in each.variables}
    cells = [model.variables[index].domain.bit_count() for index in sensitive & {*model.tested}]
    # The search unfolds a diagram's sensitive tests, so they must come first and be few.
    suits_diagram = not model.is_tree and math.prod(cells) <= _MOST_UNFOLDED
    diagram = as_diagram(problem, options, first=sensitive) if suits_diagram else None
    return diagram or as_one_tree(problem, options)


def _outer(pool: Pool, objectives: list[Objective]) -> Bound:
    against, towards = (each.exact([FREE] * len(pool.options)) for each in objectives)
    return Bound(rational(1 - against), rational(towards))


@dataclass(frozen=True, repr=False)
class Envelope(SubjectResult):
    """For each rate: `outer` bounds, and the groups that attain the `min` and the `max`."""

    # None where no group has the rate.
    rates: Mapping[str, Span | None]
    population: str
    # How many groups there are, and the attributes that the model tests.
    groups: int
    tested: tuple[str, ...]
    _positive: Span
    _subject: Subject

    @property
    def exit_code(self) -> int:
        """0, or 3 if the time limit left an extreme unproved, or an assumption is in doubt."""
        is_proved = all(span.min.proved and span.max.proved for span in self.rates.values() if span)
        return 0 if is_proved and not self._subject.doubts else 3

    def __json__(self) -> dict[str, Any]:
        return self._positive.__json__() | fields_of(self) | {"pooled": True}

    def _document(self) -> Document:
        low, high = (exact_cell(end.rate).text for end in (self._positive.min, self._positive.max))
        reach = f"run from {low} to {high} over {counted(self.groups, 'group')}."
        headline = Headline(None, summary=f"Positive rates {reach}")
        if self.exit_code:
            why = self._subject.doubts or [_UNPROVED]
            headline = Headline("undecided", reasons=[*why, f"The positive rates so far {reach}"])
        ranges, groups = [], []
        for rate, span in self.rates.items():
            name = rate.replace("_", " ")
            if span is None:
                ranges.append(Row([name, "no rows", *[None] * 4]))
                continue
            ranges.append(Row([name, "attained", *_figures(span.min.rate, span.max.rate)]))
            outer = _figures(span.outer.lower, span.outer.upper)
            ranges.append(Row([name, "outer", *outer], is_idle=True))
            for end, extreme in (("lowest", span.min), ("highest", span.max)):
                if group := group_name({key: extreme.group[key] for key in self.tested}):
                    which = end if extreme.proved else f"{end} so far"
                    groups.append(Row([name, which, extreme.rows, group]))
        return self._subject.document(
            "Envelope of",
            headline,
            Table(["Rate", "Range", "Lowest", "Highest", "Gap", "Ratio"], ranges),
            Table(["Rate", "End", "Rows", "A group with that rate"], groups),
            Notes(_NOTES, title=ASSUMED),
            facts={"Drawn": f"{self.population}, pooled"},
        )


def _figures(low: Rational, high: Rational) -> list[Rational | None]:
    return [low, high, high - low, low / high if high else None]


def run(model: object, data: object, options: Options) -> Envelope:
    dataset = load(model, data, options)
    problem = dataset.problem
    population = options.population.only(problem.model.kind)
    free = FreeChoice(problem, population, options.budget)
    clock, spans = Clock(options.budget.time_limit), dict[str, Span | None]()
    with progress("Searching the groups", len(free.pools)) as advance:
        for rate, pool in free.pools.items():
            advance(len(spans))
            spans[rate] = free.span(pool, clock) if pool else None
    assert spans["positive"]
    groups = math.prod(len(attribute.values) for attribute in problem.attributes)
    tested = tuple(attribute.name for attribute in free.tested)
    subject = Subject.of(dataset, pooled=True)
    return Envelope(spans, population, groups, tested, spans["positive"], subject)
