"""The whole check, from the counts to the verdict."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import groupby
from typing import Any

import numpy as np

from fairverify._evidence.certificate.checker import draws, rates
from fairverify._evidence.certificate.checker.claims import (
    Sampled,
    Span,
    compare,
    read_span,
    require,
)
from fairverify._evidence.certificate.checker.decisions import favoured
from fairverify._evidence.certificate.checker.judgement import (
    Group,
    basis,
    overall,
    population_entry,
    reference_entry,
    with_draws,
)
from fairverify._evidence.certificate.checker.parts import Parts, checked_parts
from fairverify._evidence.certificate.checker.rates import (
    Slice,
    Tables,
    count_slices,
    pooled_counts,
    weight_by,
)
from fairverify._evidence.certificate.checker.sums import Sums
from fairverify._evidence.certificate.format import digest, listed_cells, variable_entry
from fairverify._ir.arrays import BigInts, Bools
from fairverify._ir.model import Model
from fairverify._ir.problem import UNKNOWN, Attribute, Problem

# How many slices' tables are kept for their next draws.
_MOST_TABLES = 256


@dataclass(frozen=True)
class Confirmed:
    parts: int
    basis: str = "proved"
    # The fresh draws, and the most chance that they confirm a wrong verdict.
    draws: int = 0
    risk: float = 0.0


class ClaimCheck(ABC):
    """What follows from the rates, whether a table or a population file lies behind them."""

    def __init__(self, certificate: Any, model: Model, slices: Sequence[str]) -> None:
        """`slices` has the rate of each."""
        self.certificate, self.model, self._slice_rates = certificate, model, slices
        self.each_has = len(set(slices))
        entry = variable_entry if certificate["version"] >= 3 else listed_cells
        compare(certificate["variables"], [*map(entry, model.variables)], "variables")
        self.partitions = [checked_parts(each, model) for each in certificate["partitions"]]

    @abstractmethod
    def rates(self, population: str) -> list[Span]:
        """Each slice's proved bounds."""

    @abstractmethod
    def groups(self, spans: Sequence[Span]) -> list[Group]: ...

    @abstractmethod
    def drawing(self, population: str) -> draws.Draw: ...

    @abstractmethod
    def facts(self) -> dict[str, Any]:
        """What else the report must say."""

    def run(self, quick: draws.Quick) -> Confirmed:
        report = self.certificate["report"]
        require(report["populations"] and report["policy"]["metrics"], "it asks no question")
        proved = {name: self.rates(name) for name in report["populations"]}
        sampled = {name: self._sampled(name, spans) for name, spans in proved.items()}
        entries = {name: self._entry(name, proved[name], sampled[name]) for name in proved}
        verdict = overall(entry["verdict"] for entry in entries.values())
        is_withheld = report.get("doubts") and (verdict == "holds" or report.get("withheld"))
        expected = {
            "populations": entries,
            "verdict": "undecided" if is_withheld else verdict,
            **self.facts(),
        }
        if "basis" in report or any(sampled.values()):
            expected["basis"] = basis(entries.values())
        else:
            # Reports made before there were draws do not say that they are proved.
            expected["populations"] = {name: self._judged(name, proved[name]) for name in proved}
        compare(report, expected, "report")
        require(entries.keys() == self.certificate["populations"].keys(), "a population is absent")
        require(self.certificate["digest"] == digest(self.certificate), "its digest does not match")
        parts, drawn = sum(map(len, self.partitions)), [name for name in proved if sampled[name]]
        if not drawn:
            return Confirmed(parts)
        require(0 < report["risk"] < 1, "it has sampled bounds, and no risk")
        risk = min(report["risk"], draws.LAXEST_RISK)
        share = risk / len(drawn)
        count = sum(
            self._confirm(name, proved[name], sampled[name], share, quick) for name in drawn
        )
        return Confirmed(parts, report["basis"], count, risk)

    def _judged(self, population: str, spans: Sequence[Span]) -> dict[str, Any]:
        report = self.certificate["report"]
        policy, claimed = report["policy"], report["populations"][population]
        groups = self.groups(spans)
        entry = population_entry(groups, policy)
        require(claimed["metrics"].keys() <= entry["metrics"].keys(), "unknown metric")
        if "reference" in policy:
            compare(policy["reference"], claimed["reference"]["group"], "policy.reference")
        if "reference" in claimed:
            entry["reference"] = reference_entry(groups, claimed["reference"]["group"], policy)
        return entry

    def _sampled(self, population: str, proved: Sequence[Span]) -> Sampled:
        """The sampled bounds that the report claims."""
        claimed, found = self.certificate["report"]["populations"][population], {}
        for index, (rate, span) in enumerate(zip(self._slice_rates, proved, strict=True)):
            if entry := claimed["groups"][index // self.each_has].get("sampled", {}).get(rate):
                low, high = found[index] = read_span(entry)
                is_inside = span and span[0] <= low <= high <= span[1]
                require(is_inside, "a sampled bound leaves the proved one")
        require(bool(found) == bool(claimed.get("draws")), "its draws and sampled bounds disagree")
        return found

    def _entry(self, population: str, proved: Sequence[Span], sampled: Sampled) -> dict[str, Any]:
        narrowest = [sampled.get(index, span) for index, span in enumerate(proved)]
        drawn = self._judged(population, narrowest) if sampled else None
        return with_draws(self._judged(population, proved), drawn)

    def _confirm(
        self, name: str, proved: Sequence[Span], sampled: Sampled, risk: float, quick: draws.Quick
    ) -> int:
        claimed = self.certificate["report"]["populations"][name]
        rests_on_draws = claimed["basis"] == "sampled" and claimed["verdict"] != "undecided"
        return draws.confirm(
            draws.Decider(self.model, quick),
            self.drawing(name),
            lambda spans: self._judged(name, spans)["verdict"],
            proved,
            sampled,
            claimed["verdict"] if rests_on_draws else None,
            claimed["draws"],
            risk,
        )


class TableCheck(ClaimCheck):
    def __init__(self, certificate: Any, problem: Problem) -> None:
        self.problem, model = problem, problem.model
        self.slices = count_slices(problem, problem.attributes)
        super().__init__(certificate, model, [each.rate for each in self.slices])
        # For each variable, by slice and cell.
        self.counts = [self._count(variable) for variable in range(len(model.variables))]
        if certificate["version"] < 3:
            recounted = {
                "rows": [len(each.rows) for each in self.slices],
                "weight": [each.weight for each in self.slices],
                "cells": [counts.tolist() for counts in self.counts],
            }
            compare(certificate["counts"], recounted, "counts")
        self.pooled = certificate["report"]["pooled"]
        if self.pooled:
            self.counts = [
                pooled_counts(problem, self.slices, *each) for each in enumerate(self.counts)
            ]

    def _count(self, variable: int) -> BigInts:
        cells, size = self.problem.cells[variable], self.problem.model.variables[variable].size
        counts = [weight_by(self.problem, own.rows, cells[own.rows], size) for own in self.slices]
        return np.array(counts, object)

    @cached_property
    def favoured(self) -> Bools:
        return favoured(self.problem.model, self.problem.cells)

    def facts(self) -> dict[str, Any]:
        report, attributes = self.certificate["report"], self.problem.attributes
        labels = self.problem.labels
        grouped = sum(len(each.rows) for each in self.slices if each.rate == "positive")
        expected: dict[str, Any] = {
            "sensitive": [attribute.name for attribute in attributes],
            "table": {
                "rows": self.problem.size,
                "unknown_group_rows": self.problem.size - self.problem.excluded - grouped,
                "unlabelled_rows": 0 if labels is None else labels.tolist().count(UNKNOWN),
            },
        }
        if self.problem.given or report.get("given"):
            expected |= {"given": [*self.problem.given], "excluded_rows": self.problem.excluded}
        if len(attributes) > 1:
            expected["attributes"] = {
                each.name: self._alone(each, report["policy"]) for each in attributes
            }
        return expected

    def groups(self, spans: Sequence[Span]) -> list[Group]:
        return _groups(self.problem.attributes, self.slices, spans)

    def drawing(self, population: str) -> draws.Draw:
        require(population in ("independent", "network"), "nothing there is drawn")
        tables = lru_cache(_MOST_TABLES)(partial(self._tables, population))
        return lambda index, count, rng: draws.draw_cells(tables(index), count, rng)

    def rates(self, population: str) -> list[Span]:
        if population == "observed":
            return [rates.observed(self.problem, each, self.favoured) for each in self.slices]
        indices = range(len(self.slices))
        defined = [all(any(own[index]) for own in self.counts) for index in indices]
        if population == "independent" and "grids" in self.certificate["populations"][population]:
            return [self._convolved(index) if defined[index] else None for index in indices]
        if population == "independent" and any(defined):
            return rates.independent(self.counts, self._parts(population))
        return [self._rate(population, index) if defined[index] else None for index in indices]

    @cached_property
    def _sums(self) -> Sums:
        return Sums(self.problem.model)

    def _convolved(self, index: int) -> Span:
        """Gives the claimed bounds, once they are seen to hold those of a convolution."""
        group = self.certificate["report"]["populations"]["independent"]["groups"]
        lower, upper = read_span(group[index // self.each_has]["rates"][self.slices[index].rate])
        steps = self.certificate["populations"]["independent"]["grids"][index]
        low, high = self._sums.rate([counts[index] for counts in self.counts], steps)
        require(0 <= lower <= low and high <= upper <= 1, "a convolution gives other bounds")
        return lower, upper

    def _rate(self, population: str, index: int) -> Span:
        if population == "per-split":
            return rates.per_split([own[index] for own in self.counts], self.problem.model)
        require(population == "network", f"{population!r} is not a population")
        return rates.network(self._tables(population, index), self._parts(population))

    def _tables(self, population: str, index: int) -> Tables:
        counts = [own[index] for own in self.counts]
        if population == "independent":
            return rates.independent_tables(counts)
        structure = self.certificate["populations"][population]["networks"]
        rows, rate, apart = self.slices[index].rows, self.slices[index].rate, []
        if self.pooled:
            rows = np.concatenate([each.rows for each in self.slices if each.rate == rate])
            apart = [variable for each in self.problem.attributes for variable in each.boxes[0]]
        return rates.network_tables(self.problem, counts, rows, structure[index], apart)

    def _parts(self, population: str) -> Parts:
        parts: Parts = self.partitions[self.certificate["populations"][population]["partition"]]
        return parts

    def _alone(self, attribute: Attribute, policy: Any) -> dict[str, Any]:
        slices = count_slices(self.problem, [attribute])
        spans = [rates.observed(self.problem, each, self.favoured) for each in slices]
        return population_entry(_groups([attribute], slices, spans), policy)


def _groups(
    attributes: Sequence[Attribute], slices: list[Slice], spans: Sequence[Span]
) -> list[Group]:
    groups = []
    for codes, found in groupby(zip(slices, spans, strict=True), lambda pair: pair[0].codes):
        members = list(found)
        groups.append(
            Group(
                {
                    each.name: each.values[code]
                    for each, code in zip(attributes, codes, strict=True)
                },
                {each.rate: each.size for each, _ in members},
                {each.rate: each.weight for each, _ in members},
                {each.rate: span for each, span in members},
            )
        )
    return groups
