"""How a model's inputs lie in a table, and what was guessed or noticed in finding out."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import Any

from fairverify._assumptions import Assumption, Topic
from fairverify._ir.arrays import Bools


@dataclass(frozen=True)
class ColumnRef:
    """Where a model input comes from: a column, or one level of it as a 0/1 dummy."""

    column: str
    level: str | None = None


@dataclass(frozen=True)
class FoundBlock:
    """A set of 0/1 columns that was read as one categorical variable."""

    name: str
    columns: tuple[str, ...]
    # Whether some rows have no 1, which is read as one more level.
    dropped_level: bool


@dataclass(frozen=True)
class Schema:
    # By input of the model as it was read.
    sources: Mapping[str, ColumnRef]
    blocks: tuple[FoundBlock, ...]
    # For each attribute, the other variables that restate it.
    ties: Mapping[str, tuple[str, ...]]


@dataclass(frozen=True)
class Certified:
    """The guesses that a certificate was made with. `check` repeats them, and refuses none."""

    ties: Mapping[str, Sequence[str]]
    # Certificates without stored ties took the second class unless --positive was given.
    infers_class: bool


@dataclass(frozen=True)
class UnseenValue:
    """A value in the table that is not among the model's categories."""

    column: str
    value: str
    rows: int
    # A known category that differs only by case, spaces or Unicode form.
    resembles: str | None


class Note(str):
    """Something that a report mentions."""


class Caution(str):
    """A note that points to a likely mistake, and is shown as a warning."""


Finding = Note | Caution | Assumption | UnseenValue


@dataclass
class ReadingNotes:
    """The findings about a model and a source, by kind."""

    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    guesses: list[Assumption] = field(default_factory=list)
    unseen: list[UnseenValue] = field(default_factory=list)
    # The columns that were taken in order for a model without names.
    by_position: list[str] = field(default_factory=list)
    # By attribute: the rows that have no value, and those together with what `--unknown` names.
    empty: dict[str, Bools] = field(default_factory=dict)
    blanks: dict[str, Bools] = field(default_factory=dict)

    def add(self, found: Iterable[Finding]) -> None:
        lists: dict[type, list[Any]] = {
            Note: self.notes,
            Caution: self.warnings,
            Assumption: self.guesses,
            UnseenValue: self.unseen,
        }
        for finding in found:
            lists[type(finding)].append(finding)

    def copy(self) -> "ReadingNotes":
        return ReadingNotes(*map(copy, vars(self).values()))

    def about(self, topics: Collection[Topic]) -> list[Assumption]:
        return [guess for guess in self.guesses if guess.topic in topics]

    def doubts(self, topics: Collection[Topic]) -> list[str]:
        return [guess.doubt for guess in self.about(topics) if guess.doubt]


def rows_text(count: int) -> str:
    return "1 row" if count == 1 else f"{count:,} rows"
