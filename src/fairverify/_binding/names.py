"""Which column of the table each name refers to."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property, lru_cache

from fairverify._errors import InputError, listing, suggestion
from fairverify._sources.tables.table import Table

# pandas and scikit-learn's encoders write `sex_Male`; DictVectorizer writes `sex=Male`.
SEPARATORS = "_="
# R, patsy and `prefix_sep` write these. Levels hold them too, so they count only as a last resort.
_RARE_SEPARATORS = ".:-"


def folded(name: str) -> str:
    """A name without what saving a table or a model may change: case, spaces, Unicode form."""
    return unicodedata.normalize("NFKC", name).strip().casefold().replace(" ", "_")


def skeleton(name: str) -> str:
    """What is left of a name however it was cleaned for a booster: its letters and digits."""
    return re.sub(r"[\W_]", "", folded(name))


@lru_cache(1 << 16)
def words(name: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\W_]+", folded(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))))


def prefixes(name: str) -> list[tuple[str, str]]:
    """Every way to read a name as a prefix and a level, shortest prefix first."""
    return divided(name, SEPARATORS) or divided(name, _RARE_SEPARATORS)


def divided(name: str, separators: str) -> list[tuple[str, str]]:
    return [
        (name[:at], name[at + 1 :]) for at, mark in enumerate(name) if at and mark in separators
    ]


def is_dummy_of(name: str, column: str) -> bool:
    """`native-country_?` has the column's letters, but is one of its levels."""
    return any(prefix == column for prefix, _ in divided(name, SEPARATORS))


def name_hint(name: str, known: Sequence[str]) -> str:
    """For a name in a condition, where `hours-per-week` reads as a difference."""
    longer = next((each for each in known if each.startswith((f"{name}-", f"{name} "))), None)
    return f"Did you mean `{longer}`, in backticks?" if longer else suggestion(name, known)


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

    def find_input(self, name: str) -> str | None:
        """As `find`, but a model may also know a column by its cleaned name."""
        if (column := self.find(name)) is not None:
            return column
        matches = self._by_skeleton.get(skeleton(name), [])
        return matches[0] if len(matches) == 1 and not is_dummy_of(name, matches[0]) else None

    @cached_property
    def _by_skeleton(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for column in self.table.columns:
            # A name with nothing to clean is found as it is, or not at all.
            if re.search(r"\W", column) and skeleton(column):
                found[skeleton(column)].append(column)
        return found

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
