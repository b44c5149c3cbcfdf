"""Exact, re-checkable fairness verification of decision trees and tree ensembles.

Only the names in `__all__` are public. The result types are imported on first use, so that the
command line starts without the heavy libraries.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from fairverify._api.commands import (
    audit,
    check,
    compare,
    crosscheck,
    demo,
    envelope,
    exact,
    explain,
    export,
    individual,
    mitigate,
    population,
    probe,
    proxies,
    repair,
    review,
    segments,
)
from fairverify._errors import FairVerifyError, InputError

if TYPE_CHECKING:
    from fairverify._analyses.audit.report import AuditReport
    from fairverify._analyses.compare import Comparison
    from fairverify._analyses.envelope.run import Envelope
    from fairverify._analyses.exact.report import Report
    from fairverify._analyses.explain.explanation import Explanation
    from fairverify._analyses.individual.result import IndividualResult
    from fairverify._analyses.population.run import Population
    from fairverify._analyses.probe.run import ProbeResult
    from fairverify._analyses.proxies.report import ProxyReport
    from fairverify._analyses.repair.result import Repair
    from fairverify._analyses.segments.report import SegmentReport
    from fairverify._api.demo import Demo
    from fairverify._api.review import Review
    from fairverify._evidence.certificate.check import Check
    from fairverify._evidence.crosscheck import Crosscheck
    from fairverify._evidence.export import Export
    from fairverify._ir.bound import Bound

__version__ = "0.1.0"
__all__ = ["Bound", "FairVerifyError", "InputError"]
__all__ += ["audit", "demo", "exact", "individual", "probe", "review", "segments"]
__all__ += ["compare", "proxies", "repair"]
__all__ += ["check", "crosscheck", "export", "population"]
__all__ += ["envelope", "explain", "mitigate"]
# Their results.
__all__ += ["AuditReport", "Demo", "IndividualResult", "ProbeResult", "Report", "Review"]
__all__ += ["Comparison", "ProxyReport", "Repair", "SegmentReport"]
__all__ += ["Check", "Crosscheck", "Envelope", "Explanation", "Export", "Population"]

_MODULES = {
    "AuditReport": "fairverify._analyses.audit.report",
    "Bound": "fairverify._ir.bound",
    "Check": "fairverify._evidence.certificate.check",
    "Comparison": "fairverify._analyses.compare",
    "Crosscheck": "fairverify._evidence.crosscheck",
    "Demo": "fairverify._api.demo",
    "Envelope": "fairverify._analyses.envelope.run",
    "Explanation": "fairverify._analyses.explain.explanation",
    "Export": "fairverify._evidence.export",
    "IndividualResult": "fairverify._analyses.individual.result",
    "Population": "fairverify._analyses.population.run",
    "ProbeResult": "fairverify._analyses.probe.run",
    "ProxyReport": "fairverify._analyses.proxies.report",
    "Repair": "fairverify._analyses.repair.result",
    "Report": "fairverify._analyses.exact.report",
    "Review": "fairverify._api.review",
    "SegmentReport": "fairverify._analyses.segments.report",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'fairverify' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
