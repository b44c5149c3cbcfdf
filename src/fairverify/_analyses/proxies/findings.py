"""What `proxies` finds, and its JSON form."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from sympy import Rational, S

from fairverify._engines.query import Stop
from fairverify._ir.bound import Bound, fraction_text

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

    def less(self, other: "Amount") -> "Amount":
        if (bound := self.bound - other.bound).is_exact:
            return Amount(bound)
        narrowest = (self.sampled or self.bound) - (other.sampled or other.bound)
        sampled = narrowest if self.sampled or other.sampled else None
        return Amount(
            bound,
            round(float(self.best - other.best), 6),
            sampled,
            math.hypot(self.error, other.error),
        )

    def to_dict(self) -> dict[str, Any]:
        sampled = {"sampled": self.sampled.to_dict()} if self.sampled else {}
        return {**self.bound.to_dict(), "estimate": self.estimate, **sampled}


@dataclass(frozen=True)
class Proxy:
    """`reveals` runs from 0, for nothing, to 1, for a column that gives the group away."""

    variable: str
    use: Use
    reveals: Rational
    # None without a gap to explain.
    part: Amount | None
    # For a column: where its part lies among the people whom the rows are a sample of.
    low: float | None
    high: float | None

    @property
    def carries(self) -> Bound | None:
        """The part of the gap that goes when its frequencies are pooled. None without a gap."""
        return self.part.bound if self.part else None

    @property
    def sampled(self) -> Bound | None:
        """A narrower bound on `carries`, at the run's risk, where draws were made for it."""
        return self.part.sampled if self.part else None

    def rank(self) -> tuple[Rational, Rational, str]:
        """Order by the size of the part, in either direction, and then by what is revealed."""
        return -abs(self.part.best if self.part else S.Zero), -self.reveals, self.variable

    def to_dict(self) -> dict[str, Any]:
        interval = {} if self.low is None else {"low": self.low, "high": self.high}
        return {
            "variable": self.variable,
            "use": self.use,
            "reveals": fraction_text(self.reveals),
            "carries": self.part.to_dict() | interval if self.part else None,
        }


@dataclass(frozen=True)
class ValueProxy(Proxy):
    """One value of a column, and the group that is most over-represented among its rows."""

    condition: str
    group: Mapping[str, str]
    share: Rational
    overall_share: Rational
    # The share of each of the two groups that has the value.
    among_pair: tuple[Rational, ...]
    # The condition as reports write it.
    label: str

    def to_dict(self) -> dict[str, Any]:
        return {
            **super().to_dict(),
            "condition": self.condition,
            "group": dict(self.group),
            "share": fraction_text(self.share),
            "overall_share": fraction_text(self.overall_share),
        }


@dataclass(frozen=True)
class Side:
    group: Mapping[str, str]
    rows: int
    observed: Rational


@dataclass(frozen=True)
class ExplainedGap:
    """The gap between a more favoured group and a less favoured one."""

    population: str
    sides: tuple[Side, Side]
    rates: Sequence[Amount]
    total: Amount
    direct: Amount
    through_proxies: Amount
    # Whether bounds prove that no other groups should have been taken.
    is_pair_certified: bool
    # The two compared groups that lie furthest apart on the rows as they are.
    widest: tuple[Side, Side]
    reference: Mapping[str, str]
    tested_attributes: tuple[str, ...]
    stop: Stop | None
    draws: int
    # The most chance that any sampled bound is wrong.
    risk: float
    confidence: float

    @property
    def observed_gap(self) -> Bound:
        return Bound.exactly(self.sides[0].observed - self.sides[1].observed)

    @property
    def widest_observed_gap(self) -> Bound:
        return Bound.exactly(self.widest[0].observed - self.widest[1].observed)

    def to_dict(self) -> dict[str, Any]:
        most, least = (
            {
                "group": dict(side.group),
                "rows": side.rows,
                "rate": rate.to_dict(),
                "observed": fraction_text(side.observed),
            }
            for side, rate in zip(self.sides, self.rates, strict=True)
        )
        return {
            "population": self.population,
            "most_favoured": most,
            "least_favoured": least,
            "reference": dict(self.reference) or None,
            "pair_certified": self.is_pair_certified,
            "total": self.total.to_dict(),
            "direct": self.direct.to_dict(),
            "through_proxies": self.through_proxies.to_dict(),
            "observed": self.observed_gap.to_dict(),
            "widest_observed": self.widest_observed_gap.to_dict(),
            "search_stop": self.stop,
            "draws": self.draws,
            "risk": self.risk if self.draws else 0.0,
            "confidence": self.confidence,
        }


@dataclass(frozen=True)
class Band:
    """The rows that meet a condition, and the share of them that is favoured."""

    condition: str
    rows: int
    rate: Rational

    def to_dict(self) -> dict[str, Any]:
        return {"condition": self.condition, "rows": self.rows, "rate": fraction_text(self.rate)}


@dataclass(frozen=True)
class Disparity:
    """How unequally the model treats the values of one column, on the rows as they are."""

    variable: str
    use: Use
    sensitive: str
    most_favoured: Band
    least_favoured: Band

    @property
    def gap(self) -> Bound:
        return Bound.exactly(self.most_favoured.rate - self.least_favoured.rate)

    @property
    def ratio(self) -> Bound | None:
        most = self.most_favoured.rate
        return Bound.exactly(self.least_favoured.rate / most) if most else None

    def to_dict(self) -> dict[str, Any]:
        return {
            "variable": self.variable,
            "use": self.use,
            "sensitive": self.sensitive,
            "gap": self.gap.to_dict(),
            "ratio": self.ratio.to_dict() if self.ratio else None,
            "most_favoured": self.most_favoured.to_dict(),
            "least_favoured": self.least_favoured.to_dict(),
        }
