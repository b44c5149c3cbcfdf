"""What `segments` finds, and its JSON form."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sympy import Rational

from fairverify._ir.bound import fraction_text, ratio
from fairverify._verdict import Verdict


@dataclass(frozen=True)
class Count:
    """Some of a segment's people, and those of them who are selected, or decided wrongly."""

    group: Mapping[str, str]
    people: int
    hits: int

    @property
    def rate(self) -> Rational:
        return ratio(self.hits, self.people)


@dataclass(frozen=True)
class Interval:
    """An exact value, and where the true one lies at the confidence."""

    value: Rational
    low: float
    high: float

    def to_dict(self) -> dict[str, Any]:
        return {"value": fraction_text(self.value), "low": self.low, "high": self.high}


@dataclass(frozen=True)
class Finding:
    """A segment, with a group's `ratio` to its reference there, or else with its `error_rate`."""

    where: str
    rows: int
    score: float
    # Whether the whole interval lies beyond `bar`: the limit, or the whole table's own figure.
    significant: bool
    bar: Rational
    figure: Interval
    counted: Count
    reference: Count | None

    @property
    def group(self) -> Mapping[str, str]:
        return self.counted.group

    @property
    def ratio(self) -> Interval | None:
        return self.figure if self.reference else None

    @property
    def error_rate(self) -> Interval | None:
        return None if self.reference else self.figure

    def to_dict(self) -> dict[str, Any]:
        counted, base = self.counted, self.reference
        found = {"where": self.where, "rows": self.rows, "score": self.score}
        found |= {"significant": self.significant, "bar": fraction_text(self.bar)}
        if base is None:
            counts = {"labelled": counted.people, "errors": counted.hits}
            return {**found, **counts, "error_rate": self.figure.to_dict()}
        return {
            **found,
            "group": dict(counted.group),
            "group_rows": counted.people,
            "group_selected": counted.hits,
            "reference": dict(base.group),
            "reference_rows": base.people,
            "reference_selected": base.hits,
            "ratio": self.figure.to_dict(),
        }


@dataclass(frozen=True)
class Overall:
    """The whole table's least ratio in one view or, with no attributes, its error rate."""

    attributes: tuple[str, ...]
    value: Rational
    limit: Rational | None
    verdict: Verdict | None

    def to_dict(self) -> dict[str, Any]:
        if self.limit is None:
            return {"error_rate": fraction_text(self.value)}
        figures = {"ratio": fraction_text(self.value), "limit": fraction_text(self.limit)}
        return {"attributes": list(self.attributes), **figures, "verdict": self.verdict}


@dataclass(frozen=True)
class Scope:
    """What was searched."""

    columns: tuple[str, ...]
    depth: int
    bins: int
    min_group_size: int
    # Those of a group with a reference in a segment that had enough people.
    comparisons: int
    # False where the time limit or Ctrl-C ended the search.
    complete: bool
