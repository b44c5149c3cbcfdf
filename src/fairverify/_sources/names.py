"""How names of columns are compared and taken apart, and the `Source` that finds them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from types import MappingProxyType

from fairverify._errors import InputError, listing, suggestion
from fairverify._ir.variables import Value
from fairverify._sources.tables.values import Spelling

# pandas and scikit-learn's encoders write `sex_Male`; DictVectorizer writes `sex=Male`.
SEPARATORS = "_="
# R, patsy and `prefix_sep` write these. Levels hold them too, so they count only as a last resort.
_RARE_SEPARATORS = ".:-"


def folded(name: str) -> str:
    """A name without what saving a table or a model may change: case, spaces, Unicode form."""
    return unicodedata.normalize("NFKC", name).strip().casefold().replace(" ", "_")


def plain(value: object) -> str:
    """Drop what typing changes. Signs such as `+`, `-` and `<` mean something, and stay."""
    text = folded(str(value)).strip("_.,;:!'\"")
    return re.sub(r"(?<=[^\W\d])-(?=[^\W\d])|_", "", text) or str(value)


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


def name_hint(name: str, known: Sequence[str]) -> str:
    """For a name in a condition, where `hours-per-week` reads as a difference."""
    longer = next((each for each in known if each.startswith((f"{name}-", f"{name} "))), None)
    return f"Did you mean `{longer}`, in backticks?" if longer else suggestion(name, known)


def markers_of(column: str, markers: Sequence[str]) -> list[str]:
    """The texts that mean missing in a column. `age=999` stands for 999 in that column alone."""
    scoped = (marker.rpartition("=") for marker in markers)
    its_own = [text for name, _, text in scoped if name and folded(name) == folded(column)]
    return [text.strip() for text in (*markers, *its_own)]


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
        # `native-country_?` has the column's letters, but is one of its levels.
        is_level = any(prefix in matches for prefix, _ in divided(name, SEPARATORS))
        return matches[0] if len(matches) == 1 and not is_level else None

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
