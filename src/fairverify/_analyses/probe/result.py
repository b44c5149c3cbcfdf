"""What `probe` found, as JSON, as CSV and in a terminal."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sympy import Rational

from fairverify._ir.bound import ratio
from fairverify._ir.describe import group_name, value_text
from fairverify._ir.variables import Value
from fairverify._json import fields_of
from fairverify._metrics.results import Interval, binomial_interval
from fairverify._models.frames import Row
from fairverify._options import ProbeSettings
from fairverify._report.document import Block, Document, Headline, Shown, Table, Text
from fairverify._report.result import Gating
from fairverify._report.subject import Subject, SubjectResult
from fairverify._report.text import basis_words, counted, spreadsheet_text
from fairverify._report.witnesses import witness_facts
from fairverify._verdict import Verdict

_CONFIDENCE, _MOST_WITNESSES, _MOST_ROWS = 0.95, 3, 14


@dataclass(frozen=True)
class Witness:
    """Two raw rows that differ only in sensitive inputs, and the class that each was given."""

    a: Row
    b: Row
    decisions: tuple[Value, ...]
    groups: tuple[Mapping[str, str], ...] = field(repr=False)
    # `seed`, `directed`, `undirected` or `random`.
    found_by: str = field(repr=False)

    def __json__(self) -> dict[str, Any]:
        by_side = {"decisions": self.decisions, "groups": self.groups}
        return fields_of(self) | {key: {"a": a, "b": b} for key, (a, b) in by_side.items()}


@dataclass(frozen=True)
class Score:
    """A share among the inputs tried, and an interval for that among all valid inputs."""

    estimate: Rational
    interval: Interval

    @classmethod
    def of(cls, hits: int, trials: int, confidence: float = _CONFIDENCE) -> "Score":
        return cls(ratio(hits, trials), binomial_interval(hits, trials, confidence))

    @classmethod
    def gap(cls, favoured: Sequence[int], trials: int) -> "Score":
        """Take the smallest rate from the largest, with intervals that all hold together."""
        level = 1 - (1 - _CONFIDENCE) / len(favoured)
        most, least = (cls.of(count, trials, level) for count in (max(favoured), min(favoured)))
        lower = max(0.0, round(most.interval.lower - least.interval.upper, 6))
        upper = round(most.interval.upper - least.interval.lower, 6)
        return cls(most.estimate - least.estimate, Interval(lower, upper, _CONFIDENCE, "binomial"))


@dataclass(frozen=True, repr=False)
class ProbeResult(SubjectResult, Gating):
    """The outcome of testing a model as a black box. The verdict is never `holds`.

    `generated` counts distinct inputs, and `model_calls` the rows that the model was asked about.
    The scores have an `estimate` and an `interval`, and are None unless the method is random.
    """

    seed: int
    generated: int
    model_calls: int
    exhaustive: bool
    witnesses: tuple[Witness, ...]
    causal_score: Score | None
    group_score: Score | None
    # The witnesses for JSON and pages, which are or lie next to real rows only on request.
    _shareable: tuple[Witness, ...]
    _group_rates: Sequence[tuple[Mapping[str, str], Score]]
    # How many inputs each kind of search made.
    _tested: Mapping[str, int]
    _settings: ProbeSettings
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

    def __json__(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "method": self._settings.method,
            "budget": self._settings.budget,
            **fields_of(self, "discriminatory", without="witnesses"),
            "searches": self._searches(),
            "groups": [{"group": group, "positive": rate} for group, rate in self._group_rates],
            "table": fields_of(self._subject.table) | {"name": self._table_name},
            "witnesses": self._shareable,
        }

    def to_csv(self) -> str:
        """The witnesses, two rows each: the model's inputs after `witness`, `side`, `decision`."""
        inputs, added = self._inputs, ["witness", "side", "decision"]
        while set(added) & set(inputs):
            added = [f"_{name}" for name in added]
        rows = [
            [number, side, decision, *row.values()]
            for number, pair in enumerate(self.witnesses, 1)
            for side, decision, row in zip("ab", pair.decisions, (pair.a, pair.b), strict=True)
        ]
        return spreadsheet_text([[*added, *inputs], *rows])

    def _searches(self) -> dict[str, dict[str, int]]:
        found = Counter(witness.found_by for witness in self.witnesses)
        return {k: {"generated": n, "discriminatory": found[k]} for k, n in self._tested.items()}

    def _document(self) -> Document:
        subject, settings = self._subject, self._settings
        reason = (
            f"Changing only {' or '.join(subject.sensitive)} changes the decision for "
            f"{self.discriminatory:,} of {counted(self.generated, 'input')} tried."
        )
        if not self.witnesses:
            reason += (
                " That is not a proof: for a tree model, `fairverify individual` can give one."
            )
        method = [settings.method, f"seed {self.seed}", counted(self.model_calls, "model call")]
        method += [f"no {w} search" for w in ("directed", "undirected") if not getattr(settings, w)]
        basis = basis_words(self.verdict, "proved", 0)
        return subject.document(
            "Probe of",
            Headline(self.verdict, basis, reasons=[reason, *subject.doubts]),
            *([self._scores()] if settings.method == "random" else self._yields()),
            *_examples(self.witnesses, Shown.TERMINAL),
            *_examples(self._shareable, Shown.FILES),
            facts={"Method": ", ".join(method)},
        )

    def _yields(self) -> list[Block]:
        caveat = "The search seeks these out, so only --method random estimates their share."
        table = Table.of({"Search": name, **counts} for name, counts in self._searches().items())
        return [table, Text([caveat] if self.witnesses else [])]

    def _scores(self) -> Table:
        scores = [
            ("Causal score: the decision changes", self.causal_score),
            ("Group score: largest gap in favourable rate", self.group_score),
            *((f"  {group_name(group)}", rate) for group, rate in self._group_rates),
        ]
        rows = [[name, score.estimate, _interval(score)] for name, score in scores if score]
        headers = ["Among uniform inputs", "Share", f"{_CONFIDENCE:.0%} interval"]
        return Table(headers, rows, most=_MOST_ROWS)


def _interval(score: Score) -> str:
    lower = math.floor(score.interval.lower * 1000)
    upper = math.ceil(score.interval.upper * 1000)
    return f"{lower / 1000:.3f} to {upper / 1000:.3f}"


def _examples(witnesses: Sequence[Witness], shown: Shown) -> Iterator[Block]:
    for number, witness in enumerate(witnesses[:_MOST_WITNESSES], 1):
        first, second = (f"gets {value_text(decision)}" for decision in witness.decisions)
        yield witness_facts(f"Witness {number}", {first: witness.a, second: witness.b}, shown)
    yield Text(["--witnesses FILE gives every pair."] if witnesses else [], shown=shown)
