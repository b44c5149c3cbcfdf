"""The result of `audit`, as JSON and as a document."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from fairverify._analyses.audit import tables, wording
from fairverify._analyses.audit.findings import ViewFindings, as_json
from fairverify._analyses.audit.wording import Audit
from fairverify._errors import listing
from fairverify._metrics.comparisons import RATIO
from fairverify._metrics.definitions import measures_of
from fairverify._report.baseline import GATE_WORDS
from fairverify._report.document import (
    ASSUMED,
    Block,
    Case,
    Deferred,
    Document,
    Facts,
    Headline,
    Notes,
    Shown,
)
from fairverify._report.result import Gating
from fairverify._report.text import confidence_words, counted, in_words, level
from fairverify._verdict import EXIT_CODES, Verdict

SCHEMA = 1
_RATES = (
    "Each rate is an exact fraction of the rows, with an exact binomial (Clopper-Pearson) "
    "interval. Two groups' intervals give one for their ratio or difference (MOVER)."
)
_AMOUNTS = (
    "Differences in means are fitted by least squares, with errors that allow each row its own "
    "variance. Each interval is widened for skew, and for extreme rows that a small group may "
    "have missed. A missing value of a control has a level of its own."
)
_SHARING = (
    "The chance of error is shared equally among all pairs of groups that are compared "
    "(Bonferroni). Where no reference is named, every pair counts, since any group may truly be "
    "the best off. A limit is broken only if a whole interval lies beyond it."
)
_WEIGHTS = (
    "A weighted or standardised figure rests on an effective number of rows. Nothing allows for "
    "rare people who weigh far more than any row of their group."
)
_ESTIMATES = (
    "For groups known as probabilities, weighting each row by its probability is right if outcomes "
    "follow only what the probabilities were made from, and otherwise tends to shrink a gap. "
    "Regression on them is right if outcomes follow only the true group, and otherwise can "
    "overstate one. Both assume calibrated probabilities."
)


@dataclass(frozen=True, repr=False)
class AuditReport(Gating):
    """A `verdict` at a `confidence`, and under `views` each attribute's groups and ratios."""

    verdict: Verdict
    confidence: float
    views: tuple[ViewFindings, ...]
    # If undecided: about how many more rows would settle it, if any would.
    more_rows: int | None
    _audit: Audit

    @classmethod
    def of(cls, audit: Audit) -> "AuditReport":
        return cls(audit.verdict, audit.confidence, tuple(audit.views), audit.more_rows, audit)

    @property
    def warnings(self) -> tuple[str, ...]:
        gate, warnings = self._audit.gate, self._audit.subject.warnings
        if gate and gate.grown_groups:
            few = listing(gate.grown_groups)
            warnings += (f"The baseline has too few rows of {few} to show much. Renew it.",)
        return tuple(dict.fromkeys((*(gate.doubts if gate else ()), *warnings)))

    @property
    def exit_code(self) -> int:
        """0 holds, 1 violated, 3 undecided. With a baseline, the gate decides."""
        return EXIT_CODES[(self._audit.gate or self).verdict]

    def to_dict(self) -> dict[str, Any]:
        audit, question = self._audit, self._audit.options.question
        document = {
            "schema": SCHEMA,
            "verdict": self.verdict,
            "confidence": self.confidence,
            "more_rows": self.more_rows,
            "reasons": wording.reasons(audit),
            "views": as_json(self.views),
            "selection": as_json(audit.selection),
            "within": list(audit.strata),
            "controls": list(audit.options.audit.control),
            "estimate": question.estimate or None,
            "policy": {**audit.policy.to_dict(), "min_share": str(question.min_share)},
            "method": _method(audit),
            **audit.subject.to_dict(),
        }
        if gate := audit.gate:
            document["baseline"] = {"gate": GATE_WORDS[gate.verdict], **as_json(gate)}
        return document

    def _document(self) -> Document:
        audit, subject, gate = self._audit, self._audit.subject, self._audit.gate
        facts = [("Tested", wording.tested(audit)), ("Outcome", wording.good_outcome(audit))]
        blocks = [
            Facts(facts + ([("Called", subject.why_called())] if subject.model.reason else [])),
            *([tables.changes(audit, gate)] if gate else []),
            *(tables.amounts(audit) if audit.has_amounts else self._rate_blocks()),
            Notes(_method(audit), title="Method", shown=Shown.FILES),
            Notes(_assumptions(audit), title=ASSUMED, shown=Shown.FILES),
            *subject.closing(),
        ]
        headline = wording.gate_headline(audit, gate) if gate else None
        return Document(
            Headline(self.verdict, confidence_words(self.confidence), "", wording.reasons(audit)),
            blocks,
            title=f"Fairness audit of {subject.about()}",
            gate=headline,
            cases=self._cases(headline),
        )

    def _rate_blocks(self) -> Iterator[Block]:
        audit, deciding = self._audit, self._audit.policy.deciding
        yield Deferred(partial(tables.ratios, audit), shown=Shown.PAGE)
        yield from tables.selection(audit)
        if deciding != (RATIO,):
            yield tables.metrics(audit, deciding, "Metrics")
        on_errors = measures_of(deciding) != ["positive"]
        yield Deferred(
            partial(tables.errors, audit), shown=Shown.EVERYWHERE if on_errors else Shown.BACK
        )
        yield from tables.calibration_plots(audit)
        yield from tables.sweep(audit)
        shown = Shown.FILES if audit.options.audit.law_144 else Shown.WORKBOOK
        for kind in ("selection", "scoring"):
            yield Deferred(partial(tables.law, audit, kind), shown=shown)
        yield Deferred(partial(tables.scores, audit), shown=Shown.BACK)
        yield Deferred(partial(tables.calibration, audit), shown=Shown.WORKBOOK)
        others = set(audit.policy.reported) - {*deciding, RATIO}
        yield Deferred(partial(tables.metrics, audit, others, "Other metrics"), shown=Shown.BACK)

    def _cases(self, headline: Headline | None) -> list[Case]:
        audit = self._audit
        if audit.gate and headline:
            message = " ".join([headline.summary, *headline.reasons])
            return [Case("audit", "baseline", message, audit.gate.verdict)]
        return [
            Case(
                view.title,
                name,
                wording.metric_sentence(audit, view, name),
                audit.subject.settled(view.metrics[name].verdict),
            )
            for view in self.views
            for name in audit.policy.deciding
        ]


def _method(audit: Audit) -> list[str]:
    question = audit.options.question
    share = f" or {level(float(question.min_share))} of all" if question.min_share else ""
    least = counted(max(audit.policy.min_group_size, 1), "row")
    sentences = [f"Groups of under {least}{share} are listed, and not compared."]
    if audit.confidence:
        sentences += [_AMOUNTS if audit.has_amounts else _RATES, _SHARING]
        sentences += [_WEIGHTS] if question.weight is not None or question.within else []
    if grounds := in_words(question.within or audit.options.audit.control):
        sentences.append(
            f"Groups are compared at the whole table's mix of {grounds}. This sets aside any "
            "difference that runs through those columns, so it is only as fair as they are."
        )
    return sentences + ([_ESTIMATES] if question.group_shares else [])


def _assumptions(audit: Audit) -> list[str]:
    sample = (
        "The rows are an independent sample of those who are decided on. The groups, limits and "
        "cut-off were chosen before looking at the result."
    )
    cause = "A difference between groups does not show its cause."
    return [sample, cause] if audit.confidence else [cause]
