"""How a model's inputs lie in a table, and what was guessed or noticed in finding out."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from fairverify._assumptions import Assumption, Topic
from fairverify._ir.arrays import Bools

RULES_NOTE = "This result describes the rules, not the model they were made from."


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


@dataclass
class ReadingNotes:
    notes: list[str] = field(default_factory=list)
    # Notes that point to a likely mistake.
    warnings: list[str] = field(default_factory=list)
    guesses: list[Assumption] = field(default_factory=list)
    unseen: list[UnseenValue] = field(default_factory=list)
    # The columns that were taken in order for a model without names.
    by_position: list[str] = field(default_factory=list)
    # By attribute: the rows that have no value, and those together with what `--unknown` names.
    empty: dict[str, Bools] = field(default_factory=dict)
    blanks: dict[str, Bools] = field(default_factory=dict)
    # By column of `--given`, the rows that were left out and have no value in it.
    unmet: dict[str, Bools] = field(default_factory=dict)
    has_rows: bool = True

    def rows(self, count: int) -> str:
        """A count for a message, unless it is one of stand-in rows."""
        return rows_text(count) if self.has_rows else "some cases"

    def about(self, topics: Collection[Topic]) -> list[Assumption]:
        return [guess for guess in self.guesses if guess.topic in topics]

    def drop_alternatives(self) -> None:
        """For a run under another reading, which must not start further ones."""
        self.guesses = [replace(guess, alternatives=()) for guess in self.guesses]

    def doubts(self, topics: Collection[Topic]) -> list[str]:
        return [g.doubt for g in self.about(topics) if g.doubt and not g.is_faint]


def rows_text(count: int) -> str:
    return "1 row" if count == 1 else f"{count:,} rows"
