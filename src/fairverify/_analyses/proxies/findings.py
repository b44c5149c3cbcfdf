"""What `proxies` finds. The public fields of each record are its JSON."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from sympy import Rational

from fairverify._engines.query import Stop
from fairverify._ir.bound import Bound
from fairverify._json import fields_of, present

# Whether the model tests a column, takes it as an input but never tests it, or does not take it.
Use = Literal["tested", "ignored", "absent"]


@dataclass(frozen=True)
class Amount:
    """A rate, or a difference of rates. Where its bound is open, the rest comes from draws."""

    bound: Bound
    estimate: float | None = None
    sampled: Bound | None = None
    # The estimate's standard error.
    error: float = 0.0

    @property
    def best(self) -> Rational:
        """For ranking and for shares; not proved unless the bound is exact."""
        return self.bound.lower if self.estimate is None else Rational(str(self.estimate))

    @property
    def narrowest(self) -> Bound:
        return self.sampled or self.bound

    def less(self, other: "Amount") -> "Amount":
        if (bound := self.bound - other.bound).is_exact:
            return Amount(bound)
        sampled = self.narrowest - other.narrowest if self.sampled or other.sampled else None
        estimate = round(float(self.best - other.best), 6)
        return Amount(bound, estimate, sampled, math.hypot(self.error, other.error))

    def __json__(self) -> dict[str, Any]:
        return {**fields_of(self.bound), "estimate": self.estimate, **present(sampled=self.sampled)}


@dataclass(frozen=True, kw_only=True)
class Proxy:
    """`reveals` runs from 0, for nothing, to 1, for a column that gives the group away."""

    variable: str
    use: Use
    reveals: Rational
    # None without a gap to explain.
    part: Amount | None = None
    # For a column: where its part lies among the people whom the rows are a sample of.
    low: float | None = None
    high: float | None = None

    @property
    def carries(self) -> Bound | None:
        """The part of the gap that goes when its frequencies are pooled. None without a gap."""
        return self.part.bound if self.part else None

    def __json__(self) -> dict[str, Any]:
        carries = self.part and self.part.__json__() | present(low=self.low, high=self.high)
        return {**fields_of(self, without="part low high rates"), "carries": carries}


@dataclass(frozen=True, kw_only=True)
class ValueProxy(Proxy):
    """One value of a column, and the group that is most over-represented among its rows."""

    condition: str
    group: Mapping[str, str]
    share: Rational
    overall_share: Rational
    # The share that has the value, in the more favoured group and in the less.
    rates: tuple[Rational, ...]


@dataclass(frozen=True)
class Side:
    group: Mapping[str, str]
    rows: int
    rate: Amount
    observed: Rational


@dataclass(frozen=True, kw_only=True)
class ExplainedGap:
    """The gap between a more favoured group and a less favoured one."""

    population: str
    most_favoured: Side
    least_favoured: Side
    reference: Mapping[str, str] | None
    # Whether bounds prove that no other groups should have been taken.
    pair_certified: bool
    total: Amount
    direct: Amount
    through_proxies: Amount
    # On the rows as they are: between these two, and between the `widest_groups`.
    observed: Bound
    widest_observed: Bound
    widest_groups: list[Mapping[str, str]]
    tested_attributes: list[str]
    search_stop: Stop | None
    draws: int
    # The most chance that any sampled bound is wrong.
    risk: float
    confidence: float


@dataclass(frozen=True)
class Band:
    """The rows that meet a condition, and the share of them that is favoured."""

    condition: str
    rows: int
    rate: Rational


@dataclass(frozen=True)
class Disparity:
    """How unequally the model treats the values of one column, on the rows as they are."""

    variable: str
    use: Use
    # What `--sensitive` takes to make groups of those values.
    sensitive: str
    gap: Bound
    ratio: Bound | None
    most_favoured: Band
    least_favoured: Band
