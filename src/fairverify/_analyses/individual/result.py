"""The result of `individual`: the verdict first, then what it covers, and the evidence."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fairverify._analyses.individual.flips import FlipRegion, GroupFlips, Hotspot
from fairverify._analyses.individual.question import PairQuestion, texts_of
from fairverify._analyses.individual.shares import SampledShare
from fairverify._analyses.individual.witness import Witness
from fairverify._binding.space import KEPT, CellSettings
from fairverify._errors import listing
from fairverify._ir.bound import ANY_RATE, Bound
from fairverify._ir.conditions import holds
from fairverify._ir.variables import Categorical, group_values
from fairverify._json import fields_of
from fairverify._report.document import (
    ASSUMED,
    Document,
    Facts,
    Headline,
    Notes,
    Shown,
    Table,
    Text,
)
from fairverify._report.result import Gating
from fairverify._report.subject import Subject, SubjectResult, witness_facts
from fairverify._report.text import basis_words, counted, decimal
from fairverify._verdict import Verdict

_MOST_GROUPS, _MOST_NAMES = 12, 8
_WHY_UNDECIDED = {
    "time-limit": "Time ran out before a witness or a proof was found. Raise --time-limit.",
    "called": "A called model allows no proof. `fairverify probe` tries other inputs.",
    "linear": "No witness was found. Linear terms are read only at the table's values, so nothing "
    "is proved between or beyond those.",
    "interrupted": "The search was interrupted before a witness or a proof was found.",
    "unknown": "The solver could not settle the question. Simplify the assumptions.",
}
_GLOSSES = {"holds": "no decision changes", "violated": "a decision can change"}


@dataclass(frozen=True)
class Scope:
    """What was asked, and what the inputs ranged over."""

    assume: list[str]
    similar: list[str]
    refused: list[str]
    accepted: list[str]
    # By attribute: the groups compared, and how many trees test it.
    groups: dict[str, tuple[str, ...]]
    trees_reading: dict[str, int]
    # By column: the values that it takes.
    domains: dict[str, str]
    rows_outside_assumptions: int
    # The attributes for which only a move to another band counts.
    banded: list[str]
    margin: float
    no_missing: bool
    # The one-hot blocks for which a proof leaves out the input of all zeros.
    zeros_not_covered: list[str]

    @classmethod
    def of(cls, question: PairQuestion, zeros_not_covered: list[str]) -> "Scope":
        options, attributes = question.options, question.attributes
        outside = ~holds(question.assumption, question.table) & question.space.table.has_rows
        return cls(
            [*options.question.given, *options.individual.assume],
            texts_of(options, "similar"),
            texts_of(options, "refused"),
            texts_of(options, "accepted"),
            {attribute.name: attribute.names for attribute in attributes},
            {attribute.name: _readers(question, attribute) for attribute in attributes},
            {column.name: _domain(question, i) for i, column in enumerate(question.columns)},
            int(outside.sum()),
            [attribute.name for attribute in attributes if attribute.is_banded],
            float(options.individual.margin),
            options.individual.no_missing,
            zeros_not_covered,
        )

    def notes(self, question: PairQuestion) -> Iterator[str]:
        for attribute in question.attributes:
            name = attribute.name
            if others := {question.columns[i].name for i in attribute.columns[1:]} - {name}:
                yield f"Read as restating {name}, and changed with it: {listing(sorted(others))}."
            if not self.trees_reading[name]:
                yield (
                    f"The model never reads {name} (fairness through unawareness). That says "
                    "nothing about proxies: see `fairverify exact` and `fairverify proxies`."
                )
            elif KEPT in attribute.groups and question.model.trees:
                yield (
                    f"A missing {name} is not compared with any group: the table has none, and "
                    "the model does not test for one."
                )
        if outside := self.rows_outside_assumptions:
            yield f"The assumptions rule out {counted(outside, 'row')}, which count as not flipped."


def _readers(question: PairQuestion, attribute: CellSettings) -> int:
    """Count the trees that test it. A called model is one, which reads all that it is given."""
    if (dataset := question.space.dataset).called:
        return int(min(attribute.columns) < len(dataset.problem.model.variables))
    reads = np.array([*(s.variable in attribute.columns for s in question.model.splits), False])
    return sum(bool(reads[tree.split].any()) for tree in question.model.trees)


def _domain(question: PairQuestion, index: int) -> str:
    variable = question.columns[index].variable
    attribute = next((a for a in question.attributes if a.columns[0] == index), None)
    if attribute and attribute.is_coded:
        values = counted(len(attribute.names), "code")
    elif isinstance(variable, Categorical):
        values = counted(len(variable.categories), "known category", "known categories")
    elif question.columns[index].is_flag:
        values = "0 or 1"
    else:
        values = "any whole number" if variable.whole else "any number"
    is_kept = attribute is not None and KEPT in attribute.groups
    return f"{values}, or missing" if variable.takes_missing and not is_kept else values


@dataclass(frozen=True, repr=False)
class IndividualResult(SubjectResult, Gating):
    """Whether the sensitive attributes alone can change a decision."""

    verdict: Verdict
    # What the verdict rests on, or why there is none.
    basis: str
    # How many of the table's rows would get another decision. None if they were not all tried.
    rows_flipped: int | None
    flips: Sequence[GroupFlips]
    witnesses: tuple[Witness, ...]
    # By population: the share whose decision the sensitive attributes alone can change.
    share: Mapping[str, Bound]
    # Where draws narrowed the proved bounds in `share`. The verdict never rests on it.
    sampled_share: SampledShare | None
    regions: Sequence[FlipRegion]
    hotspots: Sequence[Hotspot]
    scope: Scope
    # The witnesses for JSON and pages, which are real rows only on request.
    _shareable: tuple[Witness, ...]
    _subject: Subject
    # Whether a verdict was withheld, since it rests on something that was not stated.
    _is_doubted: bool

    def __json__(self) -> dict[str, Any]:
        unaware = not any(self.scope.trees_reading.values())
        found = fields_of(self, without="sampled_share")
        if sampled := self.sampled_share:
            independent = fields_of(self.share["independent"]) | {"sampled": sampled.bound}
            found["share"] = {**self.share, "independent": independent}
            found |= fields_of(sampled, without="bound")
        return found | {"witnesses": self._shareable, "unaware": unaware}

    def _document(self) -> Document:
        dense = [
            f"{' and '.join(spot.when)} ({spot.flipped:,} of {counted(spot.rows, 'row')} flip)"
            for spot in self.hotspots
        ]
        regions = [*map(_region_text, self.regions[: 1 if dense else None])]
        basis = basis_words(self.verdict, "proved", 0)
        return self._subject.document(
            "Individual fairness of",
            Headline(self.verdict, basis, "", [*self._reasons()], _GLOSSES.get(self.verdict)),
            self._flips_table(),
            *(_witness(n, pair, Shown.TERMINAL) for n, pair in enumerate(self.witnesses, 1)),
            *(_witness(n, pair, Shown.FILES) for n, pair in enumerate(self._shareable, 1)),
            Text(_numbered(dense), title="Where flipped rows are dense"),
            Text(_numbered(regions), title="Largest regions found in which every input flips"),
            Notes([self._domains()], title=ASSUMED),
            facts=self._facts(),
        )

    def _reasons(self) -> Iterator[str]:
        scope, rows = self.scope, self._subject.table.rows
        names = " or ".join(f"the band of {n}" if n in scope.banded else n for n in scope.groups)
        change = names + (", with the similar columns," if scope.similar else " alone")
        where = f" by a margin of {scope.margin:g}" if scope.margin else ""
        where += " in the direction asked" if scope.refused or scope.accepted else ""
        where += " under the assumptions" if scope.assume else ""
        if self._is_doubted:
            yield from self._subject.doubt_reasons()
        elif self.verdict == "holds":
            if self.basis == "unaware":
                yield f"The model never reads {' or '.join(scope.groups)}, so the proof is trivial."
            else:
                yield f"For every valid input, changing {change} never changes the decision{where}."
            yield from self._not_covered()
        elif self.rows_flipped:
            flipped = f"{self.rows_flipped:,} of {counted(rows, 'row')}"
            yield f"Changing {names} alone changes the decision{where} for {flipped}."
        else:
            yield _WHY_UNDECIDED.get(
                self.basis, f"Changing {change} can change the decision{where}."
            )
            if self.rows_flipped == 0:
                yield "No row of the table is affected by a change of group alone."

    def _not_covered(self) -> Iterator[str]:
        for name in self.scope.banded if self.basis != "unaware" else ():
            yield f"A change of {name} within one band does not count."
        if blocks := self.scope.zeros_not_covered:
            yield f"Not covered: inputs with no dummy set in {' or '.join(blocks)}."
        if not self._subject.table.rows:
            yield (
                f"Not covered: another input that restates {' or '.join(self.scope.groups)}, which "
                "only rows could show. Give a table, or name that input as --sensitive too."
            )

    def _facts(self) -> dict[str, str]:
        scope, model, compared = self.scope, self._subject.model, []
        for name, groups in scope.groups.items():
            trees, listed = scope.trees_reading[name], ", ".join(groups)
            if len(groups) > _MOST_NAMES:
                listed = f"{len(groups):,} groups from {groups[0]} to {groups[-1]}"
            read = "read by the model" if trees else "not read by the model"
            if trees and model.trees > 1:
                read = f"read by {trees:,} of {counted(model.trees, model.part)}"
            compared.append(f"{name}: {listed} ({read})")
        low, high = (", ".join(side) or "any group" for side in (scope.refused, scope.accepted))
        is_one_way = scope.refused or scope.accepted
        shares = {
            n: decimal(bound, places=4) for n, bound in self.share.items() if bound != ANY_RATE
        }
        if sampled := self.sampled_share:
            basis = basis_words(self.verdict, "sampled", sampled.risk)
            shares["independent"] = f"{decimal(sampled.bound, places=4)} ({basis})"
        has_share = shares and self.verdict != "holds" and not self._is_doubted
        listed = ", ".join(map(" ".join, shares.items()))
        return {
            "Compared": "; ".join(compared),
            "One-way": f"refused as {low}, yet accepted as {high}" if is_one_way else "",
            "Assuming": "; ".join([*scope.assume, *["no input is missing"] * scope.no_missing]),
            "Similar": ", ".join(scope.similar),
            "Share": f"treated differently: {listed}" if has_share else "",
        }

    def _flips_table(self) -> Table:
        flips = self.flips
        if len(flips) > _MOST_GROUPS:
            flips = sorted(flips, key=lambda g: -g.would_gain - g.would_lose)
        return Table(
            [", ".join(self.scope.groups), "rows", "to accepted", "to refused"],
            [[group_values(g.group), g.rows, g.would_gain, g.would_lose] for g in flips],
            title="Rows that another group's value would flip",
            most=_MOST_GROUPS,
            shown=Shown.EVERYWHERE if self.rows_flipped else Shown.NOWHERE,
        )

    def _domains(self) -> str:
        if self._subject.model.access == "called":
            return "Inputs are the table's rows, each with every sensitive value that it holds."
        columns = defaultdict(list)
        for name, domain in self.scope.domains.items():
            columns[domain.replace(",", "")].append(name)
        parts = [
            f"{kind} in {f'{len(names):,} columns' if names[_MOST_NAMES:] else ', '.join(names)}"
            for kind, names in columns.items()
        ]
        return f"Inputs range over {'; '.join(parts)}."


def _witness(number: int, witness: Witness, shown: Shown) -> Facts:
    origin = "a made-up, typical input" if witness.row is None else f"row {witness.row:,}"
    if witness.departures:
        origin += f", but for {', '.join(witness.departures)}"
    sides = dict(zip(("refused", "accepted"), witness.columns, strict=True))
    return witness_facts(f"Witness {number}: {origin}", sides, shown)


def _region_text(region: FlipRegion) -> str:
    when, refused, accepted = map(" and ".join, (region.when, region.refused, region.accepted))
    size = f"{counted(region.rows, 'row')}; independent {decimal(region.share, places=4)}"
    return f"If {when or 'anything'}: refused with {refused}, accepted with {accepted} ({size})"


def _numbered(lines: list[str]) -> list[str]:
    return [f"{number}. {line}" for number, line in enumerate(lines, 1)]
