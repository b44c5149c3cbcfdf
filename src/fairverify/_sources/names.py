"""How names of columns are compared, and taken apart into a prefix and a level."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

from fairverify._errors import suggestion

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


def markers_of(column: str, markers: Sequence[str]) -> list[str]:
    """The texts that mean missing in a column. `age=999` stands for 999 in that column alone."""
    scoped = (marker.rpartition("=") for marker in markers)
    its_own = [text for name, _, text in scoped if name and folded(name) == folded(column)]
    return [text.strip() for text in (*markers, *its_own)]
