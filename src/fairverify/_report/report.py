"""The result of `exact`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rich.console import RenderableType

from fairverify._engines.path_listing import ListedPath
from fairverify._ir.bound import fraction_text
from fairverify._metrics.policy import Policy
from fairverify._metrics.results import PopulationResult
from fairverify._report.baseline import Comparison
from fairverify._report.paths import paths_dict
from fairverify._report.result import Result
from fairverify._report.subject import Subject
from fairverify._verdict import Verdict, overall

SCHEMA = 1


@dataclass(frozen=True, repr=False)
class Report(Result):
    """Each population's rates and metrics. The verdict holds only if it holds in all of them."""

    populations: Mapping[str, PopulationResult]
    _subject: Subject
    _policy: Policy
    _pooled: bool
    # With compound groups: the observed result for each attribute on its own.
    _alone: Mapping[str, PopulationResult] = field(default_factory=dict)
    _paths: tuple[ListedPath, ...] | None = None
    _baseline: Comparison | None = None

    @property
    def verdict(self) -> Verdict:
        return overall(population.verdict for population in self.populations.values())

    @property
    def warnings(self) -> tuple[str, ...]:
        return self._subject.warnings + (self._baseline.warnings if self._baseline else ())

    @property
    def exit_code(self) -> int:
        """0 holds, 1 violated, 3 undecided. With a baseline, only what got worse counts."""
        verdict = self._baseline.verdict if self._baseline else self.verdict
        return {"holds": 0, "violated": 1, "undecided": 3}[verdict]

    def assert_holds(self) -> None:
        """Raise AssertionError, showing the report, unless `exit_code` is 0."""
        __tracebackhide__ = True
        if self.exit_code:
            raise AssertionError(str(self))

    def to_dict(self) -> dict[str, Any]:
        document = {
            "schema": SCHEMA,
            "verdict": self.verdict,
            "populations": {name: result.to_dict() for name, result in self.populations.items()},
            "pooled": self._pooled,
            "policy": {
                "metrics": list(self._policy.deciding),
                "max_gap": fraction_text(self._policy.max_gap),
                "min_ratio": fraction_text(self._policy.min_ratio),
                "min_group_size": self._policy.min_group_size,
            },
            **self._subject.to_dict(),
        }
        if self._alone:
            document["attributes"] = {name: each.to_dict() for name, each in self._alone.items()}
        if self._paths is not None:
            document["paths"] = paths_dict(self._paths, self.populations)
        if self._baseline is not None:
            document["baseline"] = self._baseline.to_dict()
        return document

    def _render(self) -> list[RenderableType]:
        from fairverify._report.terminal import render_report

        return render_report(self)

    def __repr__(self) -> str:
        return f"<Report {self.verdict}: {', '.join(self.populations)}>"
