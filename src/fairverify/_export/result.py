"""The result of `export`."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.console import RenderableType

from fairverify._export import manifest
from fairverify._export.formats import FORMATS
from fairverify._export.jobs import Job
from fairverify._export.manifest import Entry
from fairverify._ir.bound import Bound
from fairverify._ir.describe import group_name
from fairverify._report.result import Result
from fairverify._report.subject import Subject
from fairverify._report.text import counted, decimal, grid, labelled, plain

_MOST_LISTED = 12


@dataclass(frozen=True)
class Settings:
    format: str
    population: str
    pooled: bool
    envelope: bool

    @property
    def drawn(self) -> str:
        return self.population + ", pooled" * self.pooled


@dataclass(frozen=True, repr=False)
class Export(Result):
    """`to_dict()` is the manifest. Each of `models` has a `file`, `group`, `rate` and `value`."""

    folder: Path
    models: tuple[Entry, ...]
    _skipped: tuple[Job, ...]
    _settings: Settings
    _subject: Subject

    @property
    def warnings(self) -> tuple[str, ...]:
        return self._subject.warnings

    def to_dict(self) -> dict[str, Any]:
        return {
            "kind": manifest.KIND,
            "schema": manifest.VERSION,
            **vars(self._settings),
            "models": [entry.to_dict() for entry in self.models],
            "skipped": [{"group": job.group, "rate": job.rate} for job in self._skipped],
            **self._subject.to_dict(),
        }

    def _render(self) -> list[RenderableType]:
        files = counted(len(self.models), f"{FORMATS[self._settings.format].title} file")
        table = grid("File", "Group", "Rate", "Exact", right=(3,))
        for entry in self.models[:_MOST_LISTED]:
            table.add_row(*map(plain, (entry.file, *entry_names(entry), range_text(entry.value))))
        unlisted = len(self.models) - _MOST_LISTED
        return [
            plain(f"Wrote {files} and {manifest.NAME} to {self.folder}", "bold"),
            "",
            *self._subject.heading(),
            labelled("Drawn", self._settings.drawn),
            "",
            table,
            *[plain(f"and {unlisted:,} more, listed in the manifest")] * (unlisted > 0),
            "",
            *(labelled(label, text) for label, text in self._remarks()),
            *self._subject.footer(),
        ]

    def _remarks(self) -> list[tuple[str, str]]:
        remarks = []
        if self._settings.format == "pcsp":
            command = (
                f"fairverify crosscheck {shlex.quote(str(self.folder))} --pat PAT3.Console.exe"
            )
            remarks.append(("Next", command))
        if self._skipped:
            rates = counted(len(self._skipped), "rate")
            remarks.append(("Note", f"No file for {rates} with no rows; see 'skipped' there."))
        if rescaled := sum(entry.rescaled for entry in self.models):
            files = counted(rescaled, "file")
            remarks.append(("Note", f"Weights were rescaled to fit PAT's integers in {files}."))
        return remarks

    def __repr__(self) -> str:
        return f"<Export of {counted(len(self.models), 'model')} to {str(self.folder)!r}>"


def entry_names(entry: Entry) -> tuple[str, str]:
    """The group and the rate, for people."""
    group = "all groups" if entry.group is None else group_name(entry.group)
    return group, entry.rate.replace("_", " ")


def range_text(value: Bound, places: int = 5) -> str:
    """One number, or the two ends of an envelope."""
    ends = [value.lower] if value.is_exact else [value.lower, value.upper]
    return " to ".join(decimal(Bound.exactly(end), places=places) for end in ends)
