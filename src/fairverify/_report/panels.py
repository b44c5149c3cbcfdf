"""What `repair` and `compare` both say of the people on whom they measure models."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from fairverify._ir.describe import group_name
from fairverify._metrics.performance import Panel
from fairverify._report.subject import Subject
from fairverify._report.text import counted


@dataclass(frozen=True)
class Groups:
    reference: Mapping[str, str] | None
    # Each group with a rate for which it has too few rows.
    left_out: Sequence[tuple[Mapping[str, str], str]]

    @classmethod
    def of(cls, panel: Panel) -> "Groups":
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


def subject_of(panel: Panel, notes: Sequence[str], warnings: Sequence[str]) -> Subject:
    subject = Subject.of(panel.people.dataset)
    return replace(
        subject,
        table=replace(subject.table, unknown_group_rows=int(panel.grouping.is_unknown.sum())),
        sensitive=panel.grouping.attributes,
        notes=(*subject.notes, *notes),
        warnings=(*subject.warnings, *warnings),
    )
