"""The result of `audit`, as JSON and as a document."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from fairverify._analyses.audit import tables, wording
from fairverify._analyses.audit.findings import Selection, ViewFindings
from fairverify._analyses.audit.gate import Gate
from fairverify._errors import listing
from fairverify._json import fields_of, present
from fairverify._metrics.definitions import Policy
from fairverify._options import Options
from fairverify._report.baseline import GATE_WORDS
from fairverify._report.document import Case, Document, Headline, Notes, Shown
from fairverify._report.result import Gating
from fairverify._report.subject import Subject
from fairverify._report.text import confidence_words
from fairverify._verdict import EXIT_CODES, Verdict, overall


@dataclass(frozen=True, repr=False)
class AuditReport(Gating):
    """A `verdict` at a `confidence`, and under `views` each attribute's groups and ratios."""

    views: tuple[ViewFindings, ...]
    # If undecided: about how many more rows would settle it, and whether two estimates disagree.
    more_rows: int | None
    is_disputed: bool
    selection: Selection
    within: Sequence[str]
    policy: Policy
    options: Options
    subject: Subject
    gate: Gate | None = None

    @property
    def measured(self) -> Verdict:
        """The verdict if all that was assumed is right."""
        return overall(view.verdict for view in self.views)

    @property
    def verdict(self) -> Verdict:
        return self.subject.settled(self.measured)

    @property
    def confidence(self) -> float:
        return float(self.options.question.confidence)

    @property
    def has_amounts(self) -> bool:
        return self.selection.rule == "amounts"

    @property
    def places(self) -> int:
        """The decimals to show: for amounts, enough for three digits of the limit."""
        limit = float(self.policy.max_gap) if self.has_amounts else 0
        return min(max(2 - math.floor(math.log10(limit)), 0), 12) if limit else 3

    @property
    def warnings(self) -> tuple[str, ...]:
        gate, warnings = self.gate, self.subject.warnings
        if gate and gate.grown_groups:
            few = listing(gate.grown_groups)
            warnings += (f"The baseline has too few rows of {few} to show much. Renew it.",)
        return tuple(dict.fromkeys((*(gate.doubts if gate else ()), *warnings)))

    @property
    def exit_code(self) -> int:
        """0 holds, 1 violated, 3 undecided. With a baseline, the gate decides."""
        return EXIT_CODES[(self.gate or self).verdict]

    def __json__(self) -> dict[str, Any]:
        question, gate = self.options.question, self.gate
        return {
            "verdict": self.verdict,
            "confidence": self.confidence,
            "reasons": wording.reasons(self),
            **fields_of(self, without="is_disputed options subject gate"),
            "policy": {**self.policy.to_dict(), "min_share": question.min_share},
            "controls": self.options.audit.control,
            "estimate": question.estimate or None,
            "method": wording.method(self),
            **self.subject.to_dict(),
            **present(baseline=gate and {"gate": GATE_WORDS[gate.verdict], **fields_of(gate)}),
        }

    def _document(self) -> Document:
        cases = []
        for view, name in product(() if self.gate else self.views, self.policy.deciding):
            verdict = self.subject.settled(view.metrics[name].verdict)
            cases.append(Case(view.title, name, wording.metric_sentence(self, view, name), verdict))
        return self.subject.document(
            "Fairness audit of",
            Headline(self.verdict, confidence_words(self.confidence), "", wording.reasons(self)),
            *tables.blocks(self),
            Notes(wording.method(self), title="Method", shown=Shown.FILES),
            facts={"Tested": wording.tested(self), "Outcome": wording.good_outcome(self)},
            cases=cases,
            gate=self.gate.headline(self.confidence) if self.gate else None,
        )
