"""What several commands say of the sample of people on whom they measure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from fairverify._binding.people import People
from fairverify._ir.variables import group_name
from fairverify._metrics.grouping import Grouping
from fairverify._report.subject import Subject
from fairverify._report.text import counted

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
