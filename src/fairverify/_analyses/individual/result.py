"""The result of `individual`: the verdict first, then the evidence."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from fairverify._analyses.individual.asking import Scope
from fairverify._analyses.individual.flips import GroupFlips
from fairverify._analyses.individual.question import Basis
from fairverify._analyses.individual.regions import FlipRegion, Hotspot
from fairverify._analyses.individual.shares import SampledShare
from fairverify._analyses.individual.witness import Witness
from fairverify._ir.bound import ANY_RATE, Bound
from fairverify._ir.describe import group_values
from fairverify._report.cells import count_cell
from fairverify._report.document import (
    ASSUMED,
    Document,
    Facts,
    Headline,
    Notes,
    Row,
    Shown,
    Table,
    Text,
)
from fairverify._report.result import Gating
from fairverify._report.subject import Subject, SubjectResult
from fairverify._report.text import basis_words, counted, decimal
from fairverify._report.witnesses import witness_facts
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


@dataclass(frozen=True, repr=False)
class IndividualResult(SubjectResult, Gating):
    """Whether the sensitive attributes alone can change a decision."""

    verdict: Verdict
    # How many of the table's rows would get another decision. None if they were not all tried.
    rows_flipped: int | None
    witnesses: tuple[Witness, ...]
    # By population: the share whose decision the sensitive attributes alone can change.
    share: Mapping[str, Bound]
    # Where draws narrowed the proved bounds in `share`. The verdict never rests on it.
    sampled_share: SampledShare | None
    _basis: Basis
    # The witnesses for JSON and pages, which are real rows only on request.
    _shareable: tuple[Witness, ...]
    _flips: tuple[GroupFlips, ...]
    _regions: tuple[FlipRegion, ...]
    _hotspots: tuple[Hotspot, ...]
    _scope: Scope
    _subject: Subject
    _notes: tuple[str, ...]
    # Whether a verdict was withheld, since it rests on something that was not stated.
    _is_doubted: bool

    def to_dict(self) -> dict[str, Any]:
        subject = self._subject.to_dict()
        shares: dict[str, Any] = {name: bound.to_dict() for name, bound in self.share.items()}
        drawn = {}
        if sampled := self.sampled_share:
            shares["independent"]["sampled"] = sampled.bound.to_dict()
            drawn = {"draws": sampled.draws, "risk": sampled.risk}
        return {
            "schema": 1,
            "verdict": self.verdict,
            "basis": self._basis,
            "unaware": not any(self._scope.trees_reading.values()),
            "rows_flipped": self.rows_flipped,
            "flips": [asdict(each) for each in self._flips],
            "witnesses": [witness.to_dict() for witness in self._shareable],
            "share": shares,
            **drawn,
            "regions": [region.to_dict() for region in self._regions],
            "hotspots": [asdict(each) for each in self._hotspots],
            "scope": asdict(self._scope),
            **subject,
            "notes": [*self._notes, *subject["notes"]],
        }

    def _document(self) -> Document:
        dense = [
            f"{' and '.join(spot.when)} ({spot.flipped:,} of {counted(spot.rows, 'row')} flip)"
            for spot in self._hotspots
        ]
        regions = [*map(_region_text, self._regions[: 1 if dense else None])]
        blocks = [
            Facts([*self._subject.facts(), *self._asked(), *self._shares()]),
            self._flips_table(),
            *(_witness(n, each, Shown.TERMINAL) for n, each in enumerate(self.witnesses, 1)),
            *(_witness(n, each, Shown.FILES) for n, each in enumerate(self._shareable, 1)),
            Text(_numbered(dense), title="Where flipped rows are dense"),
            Text(_numbered(regions), title="Largest regions found in which every input flips"),
            Notes([self._domains(), *self._notes], title=ASSUMED),
            *self._subject.closing(),
        ]
        basis = basis_words(self.verdict, "proved", 0)
        headline = Headline(self.verdict, basis, "", self._reasons(), _GLOSSES.get(self.verdict))
        return Document(headline, blocks, title=f"Individual fairness of {self._subject.about()}")

    def _reasons(self) -> list[str]:
        scope, rows = self._scope, self._subject.table.rows
        names = " or ".join(f"the band of {n}" if n in scope.banded else n for n in scope.groups)
        change = names + (", with the similar columns," if scope.similar else " alone")
        where = f" by a margin of {scope.margin:g}" if scope.margin else ""
        where += " in the direction asked" if scope.refused or scope.accepted else ""
        where += " under the assumptions" if scope.assume else ""
        if self._is_doubted:
            return self._subject.doubt_reasons()
        if self.verdict == "holds" and self._basis == "unaware":
            return [f"The model never reads {' or '.join(scope.groups)}, so the proof is trivial."]
        if self.verdict == "holds":
            blocks = " or ".join(scope.zeros_not_covered)
            return [
                f"For every valid input, changing {change} never changes the decision{where}.",
                *(f"A change of {name} within one band does not count." for name in scope.banded),
                *([f"Not covered: inputs with no dummy set in {blocks}."] if blocks else []),
            ]
        if self.rows_flipped:
            flipped = f"{self.rows_flipped:,} of {counted(rows, 'row')}"
            return [f"Changing {names} alone changes the decision{where} for {flipped}."]
        first = _WHY_UNDECIDED.get(
            self._basis, f"Changing {change} can change the decision{where}."
        )
        spared = "No row of the table is affected by a change of group alone."
        return [first, spared] if self.rows_flipped == 0 else [first]

    def _asked(self) -> list[tuple[str, str]]:
        scope, model, facts = self._scope, self._subject.model, []
        for name, groups in scope.groups.items():
            trees = scope.trees_reading[name]
            read = "not read by the model" if not trees else "read by the model"
            if trees and model.trees > 1:
                unit = "rule" if model.kind == "rules" else "tree"
                read = f"read by {trees:,} of {counted(model.trees, unit)}"
            listed = ", ".join(groups)
            if len(groups) > _MOST_NAMES:
                listed = f"{len(groups):,} groups from {groups[0]} to {groups[-1]}"
            facts.append(("Compared", f"{name}: {listed}; {read}"))
        if scope.refused or scope.accepted:
            sides = (", ".join(side) or "any group" for side in (scope.refused, scope.accepted))
            facts.append(("One-way", "refused as {}, yet accepted as {}".format(*sides)))
        assumed = [*scope.assume, *["no input is missing"] * scope.no_missing]
        return [
            *facts,
            *(("Assuming", t) for t in assumed),
            *(("Similar", t) for t in scope.similar),
        ]

    def _shares(self) -> list[tuple[str, str]]:
        texts = {
            n: decimal(bound, places=4) for n, bound in self.share.items() if bound != ANY_RATE
        }
        if sampled := self.sampled_share:
            basis = basis_words(self.verdict, "sampled", sampled.risk)
            texts["independent"] = f"{decimal(sampled.bound, places=4)} ({basis})"
        if self.verdict == "holds" or self._is_doubted or not texts:
            return []
        return [("Share", "treated differently: " + ", ".join(map(" ".join, texts.items())))]

    def _flips_table(self) -> Table:
        flips = self._flips
        if len(flips) > _MOST_GROUPS:
            flips = tuple(sorted(flips, key=lambda g: -g.would_gain - g.would_lose))
        rows = [
            Row([group_values(g.group), *map(count_cell, (g.rows, g.would_gain, g.would_lose))])
            for g in flips
        ]
        return Table(
            [", ".join(self._scope.groups), "rows", "to accepted", "to refused"],
            rows,
            title="Rows that another group's value would flip",
            most=_MOST_GROUPS,
            shown=Shown.EVERYWHERE if self.rows_flipped else Shown.NOWHERE,
        )

    def _domains(self) -> str:
        if self._subject.model.access == "called":
            return "Inputs are the table's rows, each with every sensitive value that it holds."
        columns: dict[str, list[str]] = {}
        for name, domain in self._scope.domains.items():
            kind = domain.partition(",")[0] if "categor" not in domain else "the known categories"
            columns.setdefault(kind + " or missing" * domain.endswith("missing"), []).append(name)
        parts = (
            f"{kind} in {f'{len(names):,} columns' if names[_MOST_NAMES:] else ', '.join(names)}"
            for kind, names in columns.items()
        )
        return f"Inputs range over {'; '.join(parts)}."


def _witness(number: int, witness: Witness, shown: Shown) -> Facts:
    origin = "a made-up, typical input" if witness.row is None else f"row {witness.row:,}"
    if witness.departures:
        origin += f", but for {', '.join(witness.departures)}"
    sides = dict(zip(("refused", "accepted"), witness.columns, strict=True))
    return witness_facts(f"Witness {number}: {origin}", sides, shown)


def _region_text(region: FlipRegion) -> str:
    when, refused, accepted = map(" and ".join, (region.when, region.refused, region.accepted))
    share = decimal(Bound.exactly(region.share), places=4)
    size = f"{counted(region.rows, 'row')}; independent {share}"
    return f"If {when or 'anything'}: refused with {refused}, accepted with {accepted} ({size})"


def _numbered(lines: list[str]) -> list[str]:
    return [f"{number}. {line}" for number, line in enumerate(lines, 1)]
