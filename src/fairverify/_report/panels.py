"""What several commands say of their metrics, and of the sample of people that they measure."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from sympy import Rational

from fairverify._binding.people import People
from fairverify._ir.variables import group_name
from fairverify._metrics.definitions import RATIOS, measures_of
from fairverify._metrics.grouping import Grouping
from fairverify._report.subject import Subject
from fairverify._report.text import counted, limit_text

_AMONG = "is the share selected among those whose true outcome is"
_DEFINITIONS = {
    "true_positive": f"The true positive rate {_AMONG} good.",
    "false_positive": f"The false positive rate {_AMONG} bad.",
    "accuracy": "The accuracy is the share of decisions that match the true outcome.",
    "precision": "The precision is the share of the selected whose true outcome is good.",
}


def definitions(metrics: Iterable[str]) -> list[str]:
    return [_DEFINITIONS[name] for name in measures_of(metrics) if name in _DEFINITIONS]


def limit_phrase(metric: str, limit: Rational) -> str:
    return f"{'at least' if metric in RATIOS else 'at most'} {limit_text(limit)}"


if TYPE_CHECKING:
    from fairverify._metrics.performance import Panel


@dataclass(frozen=True)
class Groups:
    reference: Mapping[str, str] | None
    # Each group with a rate for which it has too few rows.
    left_out: Sequence[tuple[Mapping[str, str], str]]

    @classmethod
    def of(cls, panel: "Panel") -> "Groups":
        reference = None if panel.reference is None else panel.grouping.names[panel.reference]
        return cls(reference, panel.left_out())

    def reasons(self, subject: Subject) -> list[str]:
        """Say with whom groups are compared, and who is not compared."""
        reasons = [f"Ratios are to {group_name(self.reference)}."] if self.reference else []
        if named := [f"{group_name(g)} ({r.replace('_', ' ')} rate)" for g, r in self.left_out]:
            reasons.append(f"Too few rows to be compared: {'; '.join(named)}.")
        if unknown := subject.table.unknown_group_rows:
            reasons.append(f"In no group, and so not compared: {counted(unknown, 'row')}.")
        return reasons


def sample_subject(
    people: People,
    groupings: Sequence[Grouping],
    notes: Sequence[str] = (),
    warnings: Sequence[str] = (),
) -> Subject:
    """Describe a table that is taken as a sample of people, in these views."""
    subject, problem = Subject.of(people.dataset), people.problem
    unknown = np.any([grouping.is_unknown for grouping in groupings], axis=0)
    if not problem.is_counted and problem.weights is not None and not problem.weights.all():
        idle = counted(int(np.sum(problem.weights == 0)), "row")
        warnings = [f"A weight of 0 leaves out {idle}.", *warnings]
    if (chances := people.dataset.problem.chances) is not None and chances.dtype != np.bool_:
        notes = ["Each decision was drawn at random, by --seed.", *notes]
    return replace(
        subject,
        table=replace(subject.table, unknown_group_rows=int(unknown.sum())),
        sensitive=(*subject.sensitive, *(shares.name for shares in people.shares)),
        notes=(*subject.notes, *notes),
        warnings=(*subject.warnings, *warnings),
    )
