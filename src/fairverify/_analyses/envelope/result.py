"""One run of `envelope`, and its result."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sympy import Rational

from fairverify._analyses.envelope.spans import Extreme, FreeChoice, Span
from fairverify._binding.load import load
from fairverify._ir.bound import fraction_text
from fairverify._ir.describe import group_name
from fairverify._options import Options
from fairverify._progress import progress
from fairverify._report.cells import BLANK, Cell, count_cell, exact_cell
from fairverify._report.document import (
    ASSUMED,
    Document,
    Facts,
    Headline,
    Notes,
    Row,
    Table,
)
from fairverify._report.subject import Subject, SubjectResult
from fairverify._report.text import counted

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
        untested = [name for name in subject.sensitive if name not in self._tested]
        notes = [f"The model does not test {', '.join(untested)}."] if untested else []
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
            Notes([*notes, _OUTER, _POOLED], title=ASSUMED),
            *subject.closing(),
        ]
        return Document(headline, blocks, title=f"Envelope of {subject.about()}")

    def __repr__(self) -> str:
        return f"<Envelope of {counted(self._groups, 'group')}: {', '.join(self.rates)}>"


def _figures(low: Rational, high: Rational) -> list[Cell]:
    return [exact_cell(value) for value in (low, high, high - low, low / high if high else None)]


def _span_dict(span: Span) -> dict[str, Any]:
    return {
        "outer": {"min": fraction_text(span.outer.lower), "max": fraction_text(span.outer.upper)},
        "attained": {"min": _extreme_dict(span.min), "max": _extreme_dict(span.max)},
    }


def _extreme_dict(extreme: Extreme) -> dict[str, Any]:
    return {
        "rate": fraction_text(extreme.rate),
        "group": dict(extreme.group),
        "rows": extreme.rows,
        "proved": extreme.proved,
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
