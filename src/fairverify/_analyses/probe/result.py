"""What `probe` found, as JSON, as CSV and in a terminal."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from rich.console import RenderableType
from rich.text import Text

from fairverify._analyses.probe.trials import CONFIDENCE, Origin, Score
from fairverify._binding.called_frames import Row
from fairverify._ir.bound import Bound
from fairverify._ir.describe import cell_text, group_name, value_text
from fairverify._ir.variables import Value
from fairverify._options import ProbeSettings
from fairverify._report.result import ListedGuess, Result
from fairverify._report.text import counted, decimal, grid, labelled, plain, verdict_lines
from fairverify._sources.tables.writing import spreadsheet_text
from fairverify._verdict import EXIT_CODES, Verdict

_MOST_WITNESSES, _MOST_INPUTS, _MOST_GROUPS, _MOST_DIRECTIONS = 3, 25, 12, 4
_GAP = Text()


@dataclass(frozen=True)
class Witness:
    """Two raw rows that differ only in sensitive inputs, and the class that each was given."""

    a: Row
    b: Row
    decisions: tuple[Value, Value]
    _groups: tuple[Mapping[str, str], Mapping[str, str]] = field(repr=False)
    _origin: Origin = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        return {
            "a": dict(self.a),
            "b": dict(self.b),
            "decisions": dict(zip("ab", self.decisions, strict=True)),
            "groups": dict(zip("ab", map(dict, self._groups), strict=True)),
            "found_by": self._origin,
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
    guesses: tuple[ListedGuess, ...]


@dataclass(frozen=True)
class ProbeResult(Result):
    """The outcome of testing a model as a black box. The verdict is never `holds`.

    `generated` counts distinct inputs, and `model_calls` the rows that the model was asked about.
    The scores have an `estimate` and an `interval`, and are None unless the method is random.
    """

    generated: int
    model_calls: int
    witnesses: tuple[Witness, ...] = field(repr=False)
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
    def exit_code(self) -> int:
        return EXIT_CODES[self.verdict]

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
            "guesses": [asdict(guess) for guess in setup.guesses],
            "witnesses": [witness.to_dict() for witness in self.witnesses],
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
        origins = [witness._origin for witness in self.witnesses]
        return [(origin, tested, origins.count(origin)) for origin, tested in self._tested.items()]

    def _render(self) -> list[RenderableType]:
        return _render(self)


def _render(result: ProbeResult) -> list[RenderableType]:
    setup = result._setup
    footer = [labelled("Warning", text, "yellow") for text in setup.warnings]
    footer += [labelled("Note", text) for text in setup.notes]
    sections: list[list[RenderableType]] = [
        _verdict(result),
        _heading(result),
        _scores(result) if setup.settings.method == "random" else _searches(result),
        _directions(result.witnesses),
        _examples(result.witnesses),
        [*footer],
    ]
    return [part for section in sections if section for part in (_GAP, *section)][1:]


def _verdict(result: ProbeResult) -> list[RenderableType]:
    changed = " or ".join(result._setup.sensitive)
    tried = f"{counted(result.generated, 'input')} tried"
    if result.witnesses:
        reason = f"Changing only {changed} changes the decision for {result.discriminatory:,} of "
        reason += f"{tried}."
    else:
        reason = f"Changing only {changed} changed no decision in {tried}. That is not a proof: "
        reason += "for a tree model, `fairverify individual` can give one."
    return [*verdict_lines(result.verdict, [reason])]


def _heading(result: ProbeResult) -> list[RenderableType]:
    setup, model = result._setup, result._setup.model
    text = ": ".join(filter(None, (model["name"], model["description"])))
    if setup.positive is not None:
        text += f"; favourable class {value_text(setup.positive)}"
    if model["threshold"] is not None:
        text += f"; threshold {model['threshold']}"
    settings = setup.settings
    facts = [settings.method, f"seed {setup.seed}", counted(result.model_calls, "model call")]
    if not settings.directed:
        facts.append("no directed search")
    if not settings.undirected:
        facts.append("no undirected search")
    return [
        labelled("Model", text),
        labelled("Table", f"{setup.table['name']}: {counted(setup.table['rows'], 'row')}"),
        labelled("Method", ", ".join(facts)),
    ]


def _searches(result: ProbeResult) -> list[RenderableType]:
    table = grid("Search", "Inputs", "Discriminatory", right=(1, 2))
    for origin, tested, found in result._searches():
        table.add_row(origin, f"{tested:,}", f"{found:,}")
    caveat = "The search seeks these out, so their share estimates nothing; --method random does."
    return [table, plain(caveat, "dim")] if result.witnesses else [table]


def _scores(result: ProbeResult) -> list[RenderableType]:
    table = grid("Among uniform inputs", "Share", f"{CONFIDENCE:.0%} interval", right=(1,))
    rows = [
        ("Causal score: the decision changes", result.causal_score),
        ("Group score: largest gap in favourable rate", result.group_score),
    ]
    rates = list(result._group_rates)
    if len(rates) > _MOST_GROUPS:
        rates = [pick(rates, key=lambda item: item[1].estimate) for pick in (min, max)]
    rows += [(f"  {group_name(group)}", rate) for group, rate in rates]
    for name, score in rows:
        if score is not None:
            table.add_row(plain(name), decimal(Bound.exactly(score.estimate)), _interval(score))
    return [table]


def _interval(score: Score) -> str:
    lower, upper = math.floor(score.interval.lower * 1000), math.ceil(score.interval.upper * 1000)
    return f"{lower / 1000:.3f} to {upper / 1000:.3f}"


def _directions(witnesses: tuple[Witness, ...]) -> list[RenderableType]:
    """The most common changes. A witness is one pair, so with many groups others exist too."""
    if not witnesses:
        return []
    changes = Counter(tuple(sorted(_sides(witness))) for witness in witnesses)
    table = grid("Witnesses", "One side", "The other", right=(0,))
    for sides, times in changes.most_common(_MOST_DIRECTIONS):
        table.add_row(f"{times:,}", *(plain(f"{group} gets {label}") for label, group in sides))
    if rest := sum(times for _, times in changes.most_common()[_MOST_DIRECTIONS:]):
        table.add_row(f"{rest:,}", "other pairs", "")
    return [table]


def _sides(witness: Witness) -> list[tuple[str, str]]:
    first, second = witness._groups
    changed = [name for name in first if first[name] != second[name]]
    return [
        (value_text(decision), group_name({name: group[name] for name in changed}))
        for decision, group in zip(witness.decisions, witness._groups, strict=True)
    ]


def _examples(witnesses: tuple[Witness, ...]) -> list[RenderableType]:
    shown = witnesses[:_MOST_WITNESSES]
    if not shown:
        return []
    table = grid("", *(f"Witness {number}" for number in range(1, len(shown) + 1)))
    changed = [name for name in shown[0].a if any(w.a[name] != w.b[name] for w in shown)]
    same = [name for name in shown[0].a if name not in changed]
    # Among many one-hot columns, those that are 0 throughout say least.
    telling = same if len(same) <= _MOST_INPUTS else [n for n in same if _any_set(n, shown)]
    for name in changed:
        cells = (_change(witness.a[name], witness.b[name]) for witness in shown)
        table.add_row(plain(name), *cells, style="bold")
    table.add_row("decision", *(_change(*witness.decisions) for witness in shown), style="bold")
    for name in telling[:_MOST_INPUTS]:
        table.add_row(plain(name), *(_change(w.a[name], w.b[name]) for w in shown))
    hidden = len(same) - len(telling[:_MOST_INPUTS])
    rest = f"{counted(hidden, 'more input')} not shown. " if hidden else ""
    return [table, plain(f"{rest}--witnesses FILE or --json gives every pair in full.", "dim")]


def _any_set(name: str, witnesses: tuple[Witness, ...]) -> bool:
    return any(witness.a[name] != 0 for witness in witnesses)


def _change(first: Value | None, second: Value | None) -> Text:
    return plain(" -> ".join(dict.fromkeys(map(cell_text, (first, second)))))
