"""What the results of all commands have in common."""

import json
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from fairverify._binding.dataset import ReadingNotes
from fairverify._json import as_json, fields_of
from fairverify._report.document import TONES, Document
from fairverify._report.terminal import plain_text
from fairverify._verdict import EXIT_CODES

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class ListedGuess:
    what: str
    settle_with: str

    @classmethod
    def all_in(cls, findings: ReadingNotes) -> tuple["ListedGuess", ...]:
        return tuple(
            cls(guess.what, guess.settle_with) for guess in findings.guesses if not guess.is_quiet
        )


class Result(ABC):
    """`str()` gives what the command prints, and `to_json()` what it prints with `--json`."""

    def __json__(self) -> dict[str, Any]:
        """List the keys of the JSON form, with values of any type that `as_json` converts."""
        return fields_of(self)

    @abstractmethod
    def _document(self) -> Document:
        """Say what was found. Every form of the result but its JSON is made from this."""

    @property
    def exit_code(self) -> int:
        """The command's exit code."""
        return 0

    @property
    def warnings(self) -> tuple[str, ...]:
        """What looked like a mistake in the input."""
        return ()

    def to_dict(self) -> dict[str, Any]:
        """Give the JSON form, with fractions as strings."""
        return {"schema": 1, **as_json(self)}

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2, allow_nan=False)

    def to_frame(self) -> "pd.DataFrame":
        """Give the main table as a pandas frame. Open bounds get a lower and an upper column."""
        import pandas as pd

        columns = list(self._document().main_table().data())
        values = [
            [math.nan if cell.number is None else cell.number for cell in column.cells]
            if column.is_number
            else [cell.text or None for cell in column.cells]
            for column in columns
        ]
        return pd.DataFrame(dict(enumerate(values))).set_axis([c.header for c in columns], axis=1)

    def _repr_html_(self) -> str:
        from fairverify._report.page import fragment

        return fragment(document_of(self))

    def __str__(self) -> str:
        return plain_text(document_of(self))

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


class Gating(Result):
    """A result with a verdict, which a test can assert."""

    if TYPE_CHECKING:

        @property
        def verdict(self) -> str: ...

    @property
    def exit_code(self) -> int:
        """0 for a pass, 1 for a failure, and 3 if it is undecided."""
        return EXIT_CODES[TONES[self.verdict]]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.verdict}>"

    def assert_holds(self) -> None:
        """Raise AssertionError, showing the report, unless `exit_code` is 0."""
        __tracebackhide__ = True
        if self.exit_code:
            raise AssertionError(str(self))


def document_of(result: Result) -> Document:
    return replace(result._document(), warnings=result.warnings)
