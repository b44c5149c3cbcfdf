"""How one cell's content is understood, the same way in every container."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from fairverify._ir.variables import Value

_MISSING_TEXT = frozenset(
    {"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None"}
)
_TRUTHS = {"true": 1.0, "false": 0.0}
_NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)", re.I | re.A)


@dataclass(frozen=True)
class Spelling:
    """How a table writes its values."""

    # Text files have no types, so "NA" may mean missing there and "1" may mean a number.
    untyped: bool = False
    decimal: str = "."

    def is_missing(self, value: Value | None) -> bool:
        if isinstance(value, str):
            return value.strip() in _MISSING_TEXT if self.untyped else not value
        return value is None or value != value

    def plain_number(self, text: str) -> str:
        """The text of a number as Python writes it."""
        return text.strip().replace(self.decimal, ".")

    def number(self, value: Value | None) -> float | None:
        """The value as a float: NaN if it is missing, and None if it is no number."""
        if value is None or self.is_missing(value):
            return math.nan
        if not isinstance(value, str):
            return float(value)
        text = self.plain_number(value)
        return float(text) if _NUMBER.fullmatch(text) else _TRUTHS.get(text.lower())

    def match(self, values: Sequence[Value | None], known: Sequence[Value]) -> list[int | None]:
        """Each value's position among the known ones, or None.

        Text matches the same text. `True`, `1` and `1.0` match a known number or truth value.
        """
        texts = {option: at for at, option in enumerate(known) if isinstance(option, str)}
        numbers = {option: at for at, option in enumerate(known) if not isinstance(option, str)}

        def position(value: Value | None) -> int | None:
            if value is None:
                return texts.get("") if self.untyped else None
            if isinstance(value, str) and value in texts:
                return texts[value]
            number = self.number(value)
            return None if number is None else numbers.get(number)

        return [position(value) for value in values]


def value_text(value: Value) -> str:
    """A value as reports write it: `1.0` is `1`."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    return str(value)
