"""The result of `exact`, and its document."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

from fairverify._analyses.exact import tables, wording
from fairverify._analyses.exact.findings import Findings
from fairverify._analyses.exact.paths import listed_paths
from fairverify._engines.paths import Feasibility
from fairverify._ir.problem import RATES
from fairverify._metrics.definitions import METRICS
from fairverify._metrics.results import PopulationResult
from fairverify._report.document import ASSUMED, Case, Deferred, Document, Facts, Notes, Shown
from fairverify._report.result import Gating
from fairverify._report.terms import limit_phrase
from fairverify._report.text import basis_words, decimal
from fairverify._verdict import EXIT_CODES, Basis, Verdict


@dataclass(frozen=True, repr=False)
class Report(Gating):
    """Each population's rates and metrics. The verdict holds only if it holds in all of them."""

    verdict: Verdict
    # Whether the verdict is proved or rests on draws, and the most chance that any of those errs.
    basis: Basis
    risk: float
    populations: Mapping[str, PopulationResult]
    feasibility: Feasibility | None
    _found: Findings

    @classmethod
    def of(cls, found: Findings) -> "Report":
        verdict = found.verdict, found.basis, found.risk
        return cls(*verdict, found.populations, found.feasibility, found.shareable)

    @property
    def warnings(self) -> tuple[str, ...]:
        gate = self._found.gate
        return tuple(dict.fromkeys((*self._found.subject.warnings, *(gate.doubts if gate else ()))))

    @property
    def exit_code(self) -> int:
        """0 holds, 1 violated, 3 undecided. With a baseline, only what got worse counts."""
        return EXIT_CODES[(self._found.gate or self).verdict]

    def __json__(self) -> dict[str, Any]:
        return self._found.__json__()

    def _document(self) -> Document:
        found, subject, gate = self._found, self._found.subject, self._found.gate
        deciding = {rate for name in found.policy.deciding for rate in METRICS[name].rates}
        rates = RATES[: 3 if subject.table.label else 1]
        return subject.document(
            "Fairness of",
            wording.headline(found),
            Facts(wording.for_committee(found), shown=Shown.FILES),
            Deferred(partial(tables.ratios, found), shown=Shown.PAGE),
            gate.table() if gate else None,
            tables.metrics(found),
            *(tables.rate_chart(found, rate) for rate in rates if rate in {"positive", *deciding}),
            tables.reference_ratios(found),
            None if found.paths is None else listed_paths(found.paths, found.populations),
            found.gap_paths,
            tables.all_metrics(found),
            tables.attributes_alone(found.alone),
            Deferred(partial(tables.all_groups, found, rates), shown=Shown.BACK),
            Notes([*wording.open_ends(found)], title=ASSUMED),
            facts=wording.facts(found),
            cases=gate.cases() if gate else self._cases(),
            gate=gate.headline() if gate else None,
        )

    def _cases(self) -> Iterator[Case]:
        deciding = self._found.policy.deciding
        for (population, result), name in product(self.populations.items(), deciding):
            metric = result.metrics[name]
            value = decimal(metric.judged, apart_from=metric.limit)
            message = f"{name} is {value}; it must be {limit_phrase(name, metric.limit)}"
            if metric.basis == "sampled":
                message += f" ({basis_words(metric.verdict, metric.basis, self.risk)})"
            yield Case(population, name, message, metric.verdict, metric.basis)
