"""The result of `exact`, as JSON and as a document."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

from fairverify._assumptions import Earned
from fairverify._engines.paths import Feasibility, ListedPath
from fairverify._engines.probabilities import Rates
from fairverify._ir.problem import RATES
from fairverify._metrics.assess import Assessor
from fairverify._metrics.definitions import METRICS, Policy
from fairverify._metrics.results import PopulationResult
from fairverify._populations import MEANINGS
from fairverify._report import rate_tables, summary
from fairverify._report.baseline import BaselineComparison
from fairverify._report.cells import exact_cell
from fairverify._report.document import (
    ASSUMED,
    Case,
    Deferred,
    Document,
    Facts,
    Headline,
    Notes,
    Shown,
    Table,
)
from fairverify._report.paths import listed_paths, paths_dict
from fairverify._report.result import Gating
from fairverify._report.subject import Subject
from fairverify._report.terms import definitions, limit_phrase
from fairverify._report.text import basis_words, decimal
from fairverify._verdict import EXIT_CODES, Basis, Verdict

SCHEMA = 1


@dataclass(frozen=True, repr=False)
class Report(Gating):
    """Each population's rates and metrics. The verdict holds only if it holds in all of them."""

    populations: Mapping[str, PopulationResult]
    _subject: Subject
    _policy: Policy
    _pooled: bool
    # With compound groups: the observed result for each attribute on its own.
    _alone: Mapping[str, PopulationResult] = field(default_factory=dict)
    _paths: tuple[ListedPath, ...] | None = None
    # For pages: the paths or rules behind the gap.
    _gap_paths: Table | None = None
    _baseline: BaselineComparison | None = None
    # Where a certificate was asked for and supports less than this report: its verdict.
    _certified: Verdict | None = None
    # Whether the verdict is a violation that chance in the table's rows could explain.
    _is_noise: bool = False
    # For a single tree.
    feasibility: Feasibility | None = None

    @classmethod
    def judged(cls, assessor: Assessor, rates: Mapping[str, Rates], subject: Subject) -> "Report":
        results = {name: assessor.result(found) for name, found in rates.items()}
        feasibility = next(iter(rates.values())).feasibility
        return cls(results, subject, assessor.policy, _pooled=False, feasibility=feasibility)

    def after(self, earned: Earned) -> "Report":
        return replace(self, _subject=self._subject.after(earned))

    def gated(self, gate: BaselineComparison) -> "Report":
        return replace(self, _baseline=gate)

    @property
    def _found(self) -> summary.Assessment:
        return summary.Assessment(self.populations, self._subject, self._policy)

    @property
    def verdict(self) -> Verdict:
        return self._found.verdict

    @property
    def basis(self) -> Basis:
        """Whether the verdict is proved, or rests on draws and so has a `risk`."""
        return self._found.basis

    @property
    def risk(self) -> float:
        """The most chance that any sampled bound is wrong."""
        return self._found.risk

    @property
    def warnings(self) -> tuple[str, ...]:
        of_gate = self._baseline.doubts if self._baseline else ()
        return tuple(dict.fromkeys((*self._subject.warnings, *of_gate)))

    @property
    def exit_code(self) -> int:
        """0 holds, 1 violated, 3 undecided. With a baseline, only what got worse counts."""
        verdict = self._baseline.verdict if self._baseline else self.verdict
        return EXIT_CODES[verdict]

    def to_dict(self) -> dict[str, Any]:
        document = {
            "schema": SCHEMA,
            "verdict": self.verdict,
            "basis": self.basis,
            "risk": self.risk,
            "populations": {name: result.to_dict() for name, result in self.populations.items()},
            "pooled": self._pooled,
            "policy": {
                **self._policy.to_dict(),
                "min_slice_size": self._policy.min_group_size,
                **({"reference": dict(self._policy.reference)} if self._policy.reference else {}),
            },
            **self._subject.to_dict(),
        }
        if self._is_noise:
            document["notes"].append(summary.NOISE)
        if self.feasibility:
            document["feasibility"] = self.feasibility._asdict()
        if self._alone:
            document["attributes"] = {name: each.to_dict() for name, each in self._alone.items()}
        if self._paths is not None:
            document["paths"] = paths_dict(self._paths, self.populations)
        if self._baseline is not None:
            document["baseline"] = self._baseline.to_dict()
        if self._certified:
            document["certified_verdict"] = self._certified
        return document

    def _document(self) -> Document:
        found, subject, baseline = self._found, self._subject, self._baseline
        reasons = [*summary.reasons(found), subject.outcome()]
        if self._certified:
            less = f"on wider bounds, the certificate says {self._certified}"
            reasons.append(f"This is uncertified: {less}.")
        if self._is_noise:
            reasons.append(summary.NOISE)
        basis = basis_words(self.verdict, self.basis, self.risk)
        used = {rate for name in self._policy.deciding for rate in METRICS[name].rates}
        rates = RATES[: 3 if subject.table.label else 1]
        blocks = [
            Facts(self._facts()),
            Facts(self._for_committee(), shown=Shown.FILES),
            Deferred(lambda: rate_tables.ratios(found), shown=Shown.PAGE),
            *([baseline.table()] if baseline else []),
            rate_tables.metrics(found),
            *(rate_tables.rate_chart(found, rate) for rate in rates if rate in {"positive", *used}),
            rate_tables.reference_ratios(found),
            *([] if self._paths is None else [listed_paths(self._paths, self.populations)]),
            *filter(None, [self._gap_paths]),
            rate_tables.all_metrics(found),
            rate_tables.attributes_alone(self._alone),
            Deferred(lambda: rate_tables.all_groups(found, rates), shown=Shown.BACK),
            Notes(summary.caveats(found), title=ASSUMED),
            *subject.closing(),
        ]
        return Document(
            Headline(self.verdict, basis, summary.scope(found), reasons),
            blocks,
            title=f"Fairness of {subject.about()}",
            gate=baseline.headline() if baseline else None,
            cases=list(self._cases()),
        )

    def _facts(self) -> list[tuple[str, str]]:
        facts = [*self._subject.facts(), ("Groups", summary.people(self._found))]
        for name in self.populations:
            pooling = "; pooled across groups" if self._pooled and name != "observed" else ""
            facts.append(("Under", f"{name}: {MEANINGS[name]}{pooling}"))
        return facts

    def _for_committee(self) -> list[tuple[str, str]]:
        who = f"Those who get class {self._subject.positive}"
        selected = f"{who} are called selected, and their share is the positive rate."
        return [
            ("The good outcome", " ".join([selected, *definitions(self._policy.deciding)])),
            ("How sure this is", summary.how_sure(self._found)),
        ]

    def _cases(self) -> Iterator[Case]:
        listed = self._baseline.changes if self._baseline else ()
        changes = {(change.population, change.metric): change for change in listed}
        for (population, result), name in product(self.populations.items(), self._policy.deciding):
            metric, change = result.metrics[name], changes.get((population, name))
            value = exact_cell(metric.judged, metric.limit).text or "undefined"
            message = f"{name} is {value}; it must be {limit_phrase(name, metric.limit)}"
            if change:
                message += f"; the baseline has {decimal(change.earlier)} ({change.trend})"
            verdict = change.gate if change else metric.verdict
            basis, risk = (change.basis, change.risk) if change else (metric.basis, self.risk)
            if basis == "sampled":
                message += f" ({basis_words(verdict, basis, risk)})"
            yield Case(population, name, message, verdict, basis)
