"""What `probe` found, as JSON, as CSV and in a terminal."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from fairverify._analyses.probe.trials import CONFIDENCE, Origin, Score
from fairverify._ir.describe import group_name, value_text
from fairverify._ir.variables import Value
from fairverify._models.frames import Row as Values
from fairverify._options import ProbeSettings
from fairverify._report.cells import count_cell, exact_cell
from fairverify._report.document import Block, Document, Facts, Headline, Row, Shown, Table, Text
from fairverify._report.result import Gating
from fairverify._report.subject import Subject, SubjectResult
from fairverify._report.text import basis_words, counted
from fairverify._report.witnesses import witness_facts
from fairverify._sources.tables.writing import spreadsheet_text
from fairverify._verdict import Verdict

_MOST_WITNESSES, _MOST_GROUPS, _MOST_DIRECTIONS = 3, 12, 4


@dataclass(frozen=True)
class Witness:
    """Two raw rows that differ only in sensitive inputs, and the class that each was given."""

    a: Values
    b: Values
    decisions: tuple[Value, Value]
    groups: tuple[Mapping[str, str], Mapping[str, str]] = field(repr=False)
    found_by: Origin = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        return {
            "a": dict(self.a),
            "b": dict(self.b),
            "decisions": dict(zip("ab", self.decisions, strict=True)),
            "groups": dict(zip("ab", map(dict, self.groups), strict=True)),
            "found_by": self.found_by,
        }


@dataclass(frozen=True, repr=False)
class ProbeResult(SubjectResult, Gating):
    """The outcome of testing a model as a black box. The verdict is never `holds`.

    `generated` counts distinct inputs, and `model_calls` the rows that the model was asked about.
    The scores have an `estimate` and an `interval`, and are None unless the method is random.
    """

    generated: int
    model_calls: int
    witnesses: tuple[Witness, ...]
    causal_score: Score | None
    group_score: Score | None
    # The witnesses for JSON and pages, which are or lie next to real rows only on request.
    _shareable: tuple[Witness, ...]
    _group_rates: tuple[tuple[Mapping[str, str], Score], ...]
    _tested: Mapping[Origin, int]
    _is_exhaustive: bool
    _settings: ProbeSettings
    _seed: int
    _inputs: tuple[str, ...]
    _subject: Subject
    # The table's name as the JSON has always had it.
    _table_name: str

    @property
    def discriminatory(self) -> int:
        """How many of the inputs are decided differently under other sensitive values."""
        return len(self.witnesses)

    @property
    def verdict(self) -> Verdict:
        return "violated" if self.witnesses else "undecided"

    def to_dict(self) -> dict[str, Any]:
        subject = self._subject.to_dict()
        return {
            "schema": 1,
            "verdict": self.verdict,
            "method": self._settings.method,
            "budget": self._settings.budget,
            "seed": self._seed,
            "generated": self.generated,
            "discriminatory": self.discriminatory,
            "model_calls": self.model_calls,
            "exhaustive": self._is_exhaustive,
            "searches": {
                origin: {"generated": tested, "discriminatory": found}
                for origin, tested, found in self._searches()
            },
            "causal_score": self.causal_score and self.causal_score.to_dict(),
            "group_score": self.group_score and self.group_score.to_dict(),
            "groups": [
                {"group": dict(group), "positive": rate.to_dict()}
                for group, rate in self._group_rates
            ],
            **subject,
            "table": {**subject["table"], "name": self._table_name},
            "witnesses": [witness.to_dict() for witness in self._shareable],
        }

    def to_csv(self) -> str:
        """The witnesses, two rows each: the model's inputs after `witness`, `side`, `decision`."""
        inputs, added = self._inputs, ["witness", "side", "decision"]
        while set(added) & set(inputs):
            added = [f"_{name}" for name in added]
        rows = [
            [number, side, decision, *row.values()]
            for number, each in enumerate(self.witnesses, 1)
            for side, decision, row in zip("ab", each.decisions, (each.a, each.b), strict=True)
        ]
        return spreadsheet_text([[*added, *inputs], *rows])

    def _searches(self) -> list[tuple[Origin, int, int]]:
        """How many inputs each kind of search made, and how many of them are finds."""
        origins = [witness.found_by for witness in self.witnesses]
        return [(origin, tested, origins.count(origin)) for origin, tested in self._tested.items()]

    def _document(self) -> Document:
        subject, changed = self._subject, " or ".join(self._subject.sensitive)
        tried = f"{counted(self.generated, 'input')} tried"
        reason = (
            f"Changing only {changed} changes the decision for {self.discriminatory:,} of {tried}."
            if self.witnesses
            else f"Changing only {changed} changed no decision in {tried}. That is not a proof: "
            "for a tree model, `fairverify individual` can give one."
        )
        blocks = [
            Facts([*subject.facts(), ("Method", self._method())]),
            *([self._scores()] if self._settings.method == "random" else self._yields()),
            _directions(self.witnesses),
            *_examples(self.witnesses, Shown.TERMINAL),
            *_examples(self._shareable, Shown.FILES),
            *subject.closing(),
        ]
        basis = basis_words(self.verdict, "proved", 0)
        headline = Headline(self.verdict, basis, reasons=[reason, *subject.doubts])
        return Document(headline, blocks, title=f"Probe of {subject.about()}")

    def _method(self) -> str:
        settings = self._settings
        parts = [settings.method, f"seed {self._seed}", counted(self.model_calls, "model call")]
        off = [way for way in ("directed", "undirected") if not getattr(settings, way)]
        return ", ".join([*parts, *(f"no {way} search" for way in off)])

    def _yields(self) -> list[Block]:
        rows = [Row([origin, *map(count_cell, counts)]) for origin, *counts in self._searches()]
        caveat = (
            "The search seeks these out, so their share estimates nothing; --method random does."
        )
        table = Table(["Search", "Inputs", "Discriminatory"], rows)
        return [table, Text([caveat] if self.witnesses else [])]

    def _scores(self) -> Table:
        rates = list(self._group_rates)
        if len(rates) > _MOST_GROUPS:
            rates = [pick(rates, key=lambda item: item[1].estimate) for pick in (min, max)]
        scores = [
            ("Causal score: the decision changes", self.causal_score),
            ("Group score: largest gap in favourable rate", self.group_score),
            *((f"  {group_name(group)}", rate) for group, rate in rates),
        ]
        rows = [Row([name, exact_cell(s.estimate), _interval(s)]) for name, s in scores if s]
        return Table(["Among uniform inputs", "Share", f"{CONFIDENCE:.0%} interval"], rows)


def _interval(score: Score) -> str:
    lower, upper = math.floor(score.interval.lower * 1000), math.ceil(score.interval.upper * 1000)
    return f"{lower / 1000:.3f} to {upper / 1000:.3f}"


def _directions(witnesses: tuple[Witness, ...]) -> Table:
    """The most common changes. A witness is one pair, so with many groups others exist too."""
    changes = Counter(tuple(sorted(_sides(witness))) for witness in witnesses)
    rows = [
        Row([count_cell(times), *(f"{group} gets {label}" for label, group in sides)])
        for sides, times in changes.most_common(_MOST_DIRECTIONS)
    ]
    if rest := sum(times for _, times in changes.most_common()[_MOST_DIRECTIONS:]):
        rows.append(Row([count_cell(rest), "other pairs", ""]))
    return Table(["Witnesses", "One side", "The other"], rows)


def _sides(witness: Witness) -> list[tuple[str, str]]:
    first, second = witness.groups
    changed = [name for name in first if first[name] != second[name]]
    return [
        (value_text(decision), group_name({name: group[name] for name in changed}))
        for decision, group in zip(witness.decisions, witness.groups, strict=True)
    ]


def _examples(witnesses: tuple[Witness, ...], shown: Shown) -> Iterator[Block]:
    for number, each in enumerate(witnesses[:_MOST_WITNESSES], 1):
        first, second = (f"gets {value_text(decision)}" for decision in each.decisions)
        yield witness_facts(f"Witness {number}", {first: each.a, second: each.b}, shown)
    yield Text(["--witnesses FILE gives every pair."] if witnesses else [], shown=shown)
