"""What a model is paired with: named columns, each with its type and its values."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from types import MappingProxyType

from fairverify._errors import InputError, listing, suggestion
from fairverify._ir.variables import Value
from fairverify._sources.names import folded, is_dummy_of, prefixes, skeleton
from fairverify._sources.tables.values import Spelling


class Source:
    """Finds columns by name. A table and a population file are sources; this one is empty."""

    # For messages and reports: a file's name, or "the table", and what it calls a column.
    name = "the table"
    noun = "column"
    columns: tuple[str, ...] = ()
    # False where any rows only stand in for the values that can occur, and are not people.
    has_rows = True
    spelling = Spelling()
    # The numpy type of each column of float32, of truth values, or of numbers in 8 or 16 bits.
    types: Mapping[str, str] = MappingProxyType({})

    @cached_property
    def float32_columns(self) -> frozenset[str]:
        return frozenset(name for name, kind in self.types.items() if kind == "float32")

    def head_values(self, column: str) -> Sequence[Value | None]:
        """A column's distinct values, at least those of its first rows."""
        return ()

    def is_continuous(self, column: str) -> bool:
        """Whether a column can hold any number, whatever its rows show."""
        return False

    def own_edges(self, column: str) -> tuple[float, ...]:
        """The bands that a column comes in, if it does."""
        return ()

    def share_among(self, column: str | None, known: Sequence[Value]) -> float | None:
        """The share of a column's `head_values` that are known. None if it has none."""
        values = () if column is None else self.head_values(column)
        found = [
            at is not None
            for value, at in zip(values, self.spelling.match(values, known), strict=True)
            if at is not None or not self.spelling.is_missing(value)
        ]
        return sum(found) / len(found) if found else None

    def find(self, name: str) -> str | None:
        """The column of exactly this name, or else the one that differs by case or spaces."""
        matches = self._by_folded.get(folded(name), [])
        if name in matches:
            return name
        if len(matches) > 1:
            raise InputError(
                f"{name!r} could be any of the {self.noun}s {listing(matches)} in {self.name}. "
                "Rename all but one."
            )
        return matches[0] if matches else None

    def find_input(self, name: str) -> str | None:
        """As `find`, but a model may also know a column by its cleaned name."""
        if (column := self.find(name)) is not None:
            return column
        matches = self._by_skeleton.get(skeleton(name), [])
        return matches[0] if len(matches) == 1 and not is_dummy_of(name, matches[0]) else None

    def require(self, name: str, role: str) -> str:
        """As `find`, or an error that says what the column was wanted for."""
        if (column := self.find(name)) is None:
            hint = suggestion(name, self.columns)
            raise InputError(f"The {role} {self.noun} {name!r} is not in {self.name}. {hint}")
        return column

    def under(self, prefix: str) -> dict[str, str]:
        """The columns that start with a prefix, each with the rest of its name."""
        return dict(self._by_prefix.get(folded(prefix), {}))

    @cached_property
    def _by_folded(self) -> dict[str, list[str]]:
        return grouped(folded, self.columns)

    @cached_property
    def _by_skeleton(self) -> dict[str, list[str]]:
        # A name with nothing to clean is found as it is, or not at all.
        return grouped(skeleton, (c for c in self.columns if re.search(r"\W", c) and skeleton(c)))

    @cached_property
    def _by_prefix(self) -> dict[str, dict[str, str]]:
        found: dict[str, dict[str, str]] = {}
        for column in self.columns:
            for start, level in prefixes(column):
                found.setdefault(folded(start), {})[column] = level
        return found


def grouped(key: Callable[[str], str], texts: Iterable[str]) -> dict[str, list[str]]:
    """The texts under their keys. A key that none has gives an empty list."""
    groups = defaultdict(list)
    for text in texts:
        groups[key(text)].append(text)
    return groups
