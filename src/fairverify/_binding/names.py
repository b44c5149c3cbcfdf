"""Which column of the table each name refers to."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from fairverify._errors import InputError, listing, suggestion
from fairverify._tables.table import Table

# pandas and scikit-learn's encoders write `sex_Male`; DictVectorizer writes `sex=Male`.
_SEPARATORS = "_="
# R, patsy and `prefix_sep` write these. Levels hold them too, so they count only as a last resort.
_RARE_SEPARATORS = ".:-"


@dataclass(frozen=True)
class Source:
    """Where a model input comes from: a column, or one level of it as a 0/1 dummy."""

    column: str
    level: str | None = None


def folded(name: str) -> str:
    """A name without what saving a table or a model may change: case, spaces, Unicode form."""
    return unicodedata.normalize("NFKC", name).strip().casefold().replace(" ", "_")


@lru_cache(1 << 16)
def words(name: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\W_]+", folded(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))))


def prefixes(name: str) -> list[tuple[str, str]]:
    """Every way to read a name as a prefix and a level, shortest prefix first."""
    return _divided(name, _SEPARATORS) or _divided(name, _RARE_SEPARATORS)


def _divided(name: str, separators: str) -> list[tuple[str, str]]:
    return [
        (name[:at], name[at + 1 :]) for at, mark in enumerate(name) if at and mark in separators
    ]


class Names:
    """Finds a table's columns by name, exactly if possible and otherwise ignoring case."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self._exact = set(table.columns)
        self._loose = defaultdict(list)
        for column in table.columns:
            self._loose[folded(column)].append(column)

    def find(self, name: str) -> str | None:
        if name in self._exact:
            return name
        matches = self._loose.get(folded(name), [])
        if len(matches) > 1:
            raise InputError(
                f"{name!r} could be any of the columns {listing(matches)} in {self.table.name}. "
                "Rename all but one."
            )
        return matches[0] if matches else None

    def require(self, name: str, role: str) -> str:
        column = self.find(name)
        if column is None:
            raise InputError(
                f"The {role} column {name!r} is not in {self.table.name}. "
                + suggestion(name, self.table.columns)
            )
        return column

    def under(self, prefix: str) -> dict[str, str]:
        """The columns that start with a prefix, each with the rest of its name."""
        return dict(self._by_prefix.get(folded(prefix), {}))

    @cached_property
    def _by_prefix(self) -> dict[str, dict[str, str]]:
        found: dict[str, dict[str, str]] = {}
        for column in self.table.columns:
            for start, level in prefixes(column):
                found.setdefault(folded(start), {})[column] = level
        return found

    def sources(self, inputs: Sequence[str]) -> dict[str, Source]:
        """The source of each model input, or an error that lists the missing ones."""
        claimed = self._exact.intersection(inputs)
        direct = {}
        for name in inputs:
            column = self.find(name)
            if column is not None and (column == name or column not in claimed):
                direct[name] = Source(column)
                claimed.add(column)
        found = {name: direct.get(name) or self._dummy(name, claimed) for name in inputs}
        if absent := [name for name, source in found.items() if source is None]:
            spare = [column for column in self.table.columns if column not in claimed]
            raise InputError(
                f"The model needs the feature {listing(absent)}, missing from {self.table.name}. "
                f"Add or rename the column. {suggestion(absent[0], spare) if spare else ''}".strip()
            )
        return {name: source for name, source in found.items() if source}

    def _dummy(self, name: str, claimed: Collection[str]) -> Source | None:
        """Read a name such as `sex_Male` as `get_dummies` would have made it from a raw column."""
        options = [
            Source(column, level)
            for prefix, level in _divided(name, _SEPARATORS)
            if (column := self.find(prefix)) is not None
        ]
        if len(options) == 1 and options[0].column not in claimed:
            return options[0]
        # A column that the model also reads directly, or one of several, must show the level.
        for option in reversed(options):
            values = self.table.head_values(option.column)
            if 0 in self.table.spelling.match(values, [option.level or ""]):
                return option
        return next((option for option in reversed(options) if option.column not in claimed), None)

    def by_position(
        self, count: int, not_inputs: Sequence[str], optional: Sequence[str]
    ) -> list[str]:
        """Columns for a model that stores only how many inputs it has."""
        columns = [column for column in self.table.columns if column not in not_inputs]
        if len(columns) != count:
            columns = [column for column in columns if column not in optional]
        if len(columns) != count:
            raise InputError(
                f"The model has {count} unnamed features, which cannot be matched by position to "
                f"the {len(self.table.columns)} columns of {self.table.name}. Name them in order "
                "with --features."
            )
        return columns
