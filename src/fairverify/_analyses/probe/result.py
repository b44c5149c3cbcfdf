"""What `probe` found, as JSON, as CSV and in a terminal."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from fairverify._analyses.probe.trials import CONFIDENCE, Origin, Score
from fairverify._ir.describe import cell_text, group_name, value_text
from fairverify._ir.variables import Value
from fairverify._models.frames import Row as Values
from fairverify._options import ProbeSettings
from fairverify._report.cells import count_cell, exact_cell
from fairverify._report.document import (
    ASSUMED,
    Block,
    Document,
    Facts,
    Headline,
    Notes,
    Row,
    Shown,
    Table,
    Text,
)
from fairverify._report.result import Gating, ListedGuess
from fairverify._report.text import basis_words, counted
from fairverify._sources.tables.writing import spreadsheet_text
from fairverify._verdict import Verdict

_MOST_WITNESSES, _MOST_INPUTS, _MOST_GROUPS, _MOST_DIRECTIONS = 3, 25, 12, 4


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


@dataclass(frozen=True)
class ProbeSetup:
    """What was tested, how, and what was assumed."""

    settings: ProbeSettings
    seed: int
    model: Mapping[str, Any]
    table: Mapping[str, Any]
    inputs: tuple[str, ...]
    sensitive: tuple[str, ...]
    positive: Value | None
    # Whether every valid input was tried.
    exhaustive: bool
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    doubts: tuple[str, ...]
    guesses: tuple[ListedGuess, ...]


@dataclass(frozen=True)
class ProbeResult(Gating):
    """The outcome of testing a model as a black box. The verdict is never `holds`.

    `generated` counts distinct inputs, and `model_calls` the rows that the model was asked about.
    The scores have an `estimate` and an `interval`, and are None unless the method is random.
    """

    generated: int
    model_calls: int
    witnesses: tuple[Witness, ...] = field(repr=False)
    # Those for JSON and pages, which are or lie next to real rows only on request.
    _shareable: tuple[Witness, ...] = field(repr=False)
    causal_score: Score | None
    group_score: Score | None
    _group_rates: tuple[tuple[Mapping[str, str], Score], ...] = field(repr=False)
    _tested: Mapping[Origin, int] = field(repr=False)
    _setup: ProbeSetup = field(repr=False)

    @property
    def discriminatory(self) -> int:
        """How many of the inputs are decided differently under other sensitive values."""
        return len(self.witnesses)

    @property
    def verdict(self) -> Verdict:
        return "violated" if self.witnesses else "undecided"

    @property
    def warnings(self) -> tuple[str, ...]:
        return self._setup.warnings

    def to_dict(self) -> dict[str, Any]:
        setup = self._setup
        return {
            "schema": 1,
            "verdict": self.verdict,
            "method": setup.settings.method,
            "budget": setup.settings.budget,
            "seed": setup.seed,
            "generated": self.generated,
            "discriminatory": self.discriminatory,
            "model_calls": self.model_calls,
            "exhaustive": setup.exhaustive,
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
            "model": dict(setup.model),
            "table": dict(setup.table),
            "positive": None if setup.positive is None else value_text(setup.positive),
            "sensitive": list(setup.sensitive),
            "notes": list(setup.notes),
            "warnings": list(setup.warnings),
            "doubts": list(setup.doubts),
            "guesses": [asdict(guess) for guess in setup.guesses],
            "witnesses": [witness.to_dict() for witness in self._shareable],
        }

    def to_csv(self) -> str:
        """The witnesses, two rows each: the model's inputs after `witness`, `side`, `decision`."""
        inputs, added = self._setup.inputs, ["witness", "side", "decision"]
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
        setup, changed = self._setup, " or ".join(self._setup.sensitive)
        tried = f"{counted(self.generated, 'input')} tried"
        reason = (
            f"Changing only {changed} changes the decision for {self.discriminatory:,} of {tried}."
            if self.witnesses
            else f"Changing only {changed} changed no decision in {tried}. That is not a proof: "
            "for a tree model, `fairverify individual` can give one."
        )
        guesses = [("Guessed", f"{g.what} Settle it with {g.settle_with}.") for g in setup.guesses]
        blocks = [
            self._facts(),
            *([self._scores()] if setup.settings.method == "random" else self._yields()),
            _directions(self.witnesses),
            *_examples(self.witnesses, Shown.TERMINAL),
            *_examples(self._shareable, Shown.FILES),
            Notes(setup.notes, title=ASSUMED),
            Facts(guesses, title=ASSUMED, shown=Shown.FILES),
        ]
        basis = basis_words(self.verdict, "proved", 0)
        headline = Headline(self.verdict, basis, reasons=[reason, *setup.doubts])
        name = setup.model["name"] or setup.model["description"]
        return Document(headline, blocks, title=f"Probe of {name} by {changed}")

    def _facts(self) -> Facts:
        setup, model, settings = self._setup, self._setup.model, self._setup.settings
        text = ": ".join(filter(None, (model["name"], model["description"])))
        if setup.positive is not None:
            text += f"; favourable class {value_text(setup.positive)}"
        if model["threshold"] is not None:
            text += f"; threshold {model['threshold']}"
        method = [settings.method, f"seed {setup.seed}", counted(self.model_calls, "model call")]
        method += [
            f"no {way} search" for way in ("directed", "undirected") if not getattr(settings, way)
        ]
        table = f"{setup.table['name']}: {counted(setup.table['rows'], 'row')}"
        return Facts([("Model", text), ("Table", table), ("Method", ", ".join(method))])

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


def _examples(witnesses: tuple[Witness, ...], shown: Shown) -> list[Block]:
    if not (few := witnesses[:_MOST_WITNESSES]):
        return []
    changed = [name for name in few[0].a if any(w.a[name] != w.b[name] for w in few)]
    same = [name for name in few[0].a if name not in changed]
    # Among many one-hot columns, those that are 0 throughout say least.
    telling = [n for n in same if len(same) <= _MOST_INPUTS or any(w.a[n] != 0 for w in few)]
    rows = [
        Row([name, *(_change(w.a[name], w.b[name]) for w in few)], is_bold=name in changed)
        for name in (*changed, *telling[:_MOST_INPUTS])
    ]
    rows.insert(
        len(changed), Row(["decision", *(_change(*w.decisions) for w in few)], is_bold=True)
    )
    hidden = len(same) - len(telling[:_MOST_INPUTS])
    rest = f"{counted(hidden, 'more input')} not shown. " if hidden else ""
    headers = ["", *(f"Witness {number}" for number in range(1, len(few) + 1))]
    return [
        Table(headers, rows, title="Examples", shown=shown),
        Text([f"{rest}--witnesses FILE gives every pair in full."], shown=shown),
    ]


def _change(first: Value | None, second: Value | None) -> str:
    return " -> ".join(dict.fromkeys(map(cell_text, (first, second))))
