"""What `exact` found, and its JSON form."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from sympy import Rational, S

from fairverify._engines.paths import Feasibility, ListedPath
from fairverify._json import fields_of, present
from fairverify._metrics.definitions import Policy
from fairverify._metrics.results import PopulationResult
from fairverify._options.shared import DECLARED
from fairverify._report.document import Table
from fairverify._report.subject import Subject
from fairverify._verdict import Basis, Verdict, overall, overall_basis

if TYPE_CHECKING:
    from fairverify._analyses.exact.gate import Gate

Populations = Mapping[str, PopulationResult]
NOISE = (
    "This violation is within sampling noise: with groups of this size, chance could explain it. "
    "`fairverify audit` gives a verdict that allows for that."
)


def where(population: str) -> str:
    """Say which people a population is, to open a sentence."""
    known = {"observed": "On the table's own rows", DECLARED: "In the declared population"}
    return known.get(population, f"In a modelled population ({population})")


@dataclass(frozen=True, repr=False)
class Findings:
    populations: Populations
    subject: Subject
    policy: Policy
    pooled: bool
    # For a single tree.
    feasibility: Feasibility | None
    # With compound groups: the observed result for each attribute on its own.
    alone: Populations = field(default_factory=dict)
    # Whether the verdict is a violation that chance in the table's rows could explain.
    is_noise: bool = False
    paths: tuple[ListedPath, ...] | None = None
    # For pages: the paths or rules behind the gap.
    gap_paths: Table | None = None
    gate: "Gate | None" = None
    # Where a certificate was asked for and supports less than this: its verdict.
    certified: Verdict | None = None

    @property
    def computed(self) -> Verdict:
        """The verdict if every guess is right."""
        return overall(result.verdict for result in self.populations.values())

    @property
    def verdict(self) -> Verdict:
        return self.subject.settled(self.computed)

    @property
    def basis(self) -> Basis:
        return overall_basis((result.verdict, result.basis) for result in self.populations.values())

    @property
    def risk(self) -> float:
        return float(self.policy.risk)

    @cached_property
    def narrowest(self) -> Populations:
        """Each population's narrowest bounds, under a name that says if they are sampled."""
        return {
            f"{name} (sampled)" if result.sampled else name: result.sampled or result
            for name, result in self.populations.items()
        }

    @cached_property
    def shareable(self) -> "Findings":
        """The same without any one person's figures. Only a certificate needs those."""
        populations = {name: result.shareable() for name, result in self.populations.items()}
        alone = {name: result.shareable() for name, result in self.alone.items()}
        return replace(self, populations=populations, alone=alone)

    def __json__(self) -> dict[str, Any]:
        policy, subject = self.policy, self.subject
        limits = {**policy.to_dict(), "min_slice_size": policy.min_group_size}
        return {
            "schema": 1,
            "verdict": self.verdict,
            "basis": self.basis,
            "risk": self.risk,
            "populations": self.populations,
            "pooled": self.pooled,
            "policy": limits | present(reference=policy.reference),
            **fields_of(subject),
            "notes": [*subject.notes, NOISE] if self.is_noise else subject.notes,
            **present(feasibility=self.feasibility and self.feasibility._asdict()),
            **present(attributes=self.alone, baseline=self.gate, certified_verdict=self.certified),
            **({} if self.paths is None else {"paths": [*map(self._path_json, self.paths)]}),
        }

    def _path_json(self, path: ListedPath) -> dict[str, Any]:
        def product(factors: list[Rational] | None) -> dict[str, Any] | None:
            if factors is None:
                return None
            return {"factors": factors, "product": math.prod(factors, start=S.One)}

        groups = []
        for index, result in enumerate(next(iter(self.populations.values())).groups):
            probability = {
                name: {rate: product(factors) for rate, factors in by_group[index].items()}
                for name, by_group in path.factors.items()
            }
            entry = {"group": result.group, "reachable": path.reachable[index]}
            groups.append(entry | {"probability": probability})
        return {"leaf": path.leaf, "conditions": path.conditions, "groups": groups}
