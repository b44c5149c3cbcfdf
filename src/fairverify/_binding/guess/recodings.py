"""Model inputs that are a sensitive attribute in another form, such as `sex_code` beside `sex`."""

import re
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from fairverify._ir.arrays import Ints
from fairverify._ir.problem import UNKNOWN
from fairverify._sources.names import words

# Words that say how a column is written, rather than what it measures.
_FORM_WORDS = re.compile(
    r"band|bin(ary|ned)?|bucket|cat(egory)?|coded?|enc(oded)?|flag|group|id|idx|index|int|is|label"
    r"|le|name|num(eric)?|ohe|onehot|dummy|ord(inal)?|range|raw|scaled|str|text|x\d+"
)


def share_a_name(first: str, second: str) -> bool:
    """Whether all the words of one name are in the other."""
    one, other = set(words(first)), set(words(second))
    return bool(one and other) and (one <= other or other <= one)


def name_one_thing(first: str, second: str) -> bool:
    """Whether two names differ only in words for a form."""
    return _subject(first) == _subject(second) != ()


def is_named_after(column: str, attribute: str, values: Sequence[str], rows: int) -> bool:
    """`age_band`, `sex_Male` and `is_male` are. `car_age` is not, though its rows may agree."""
    own, wanted = _subject(column), _subject(attribute)
    # Values that seldom repeat settle any column.
    is_level = own[:-1] == wanted != () and rows >= 2 * len(values)
    levels = filter(None, map(words, values))
    is_word = "".join(own).isalpha()
    is_value = any(own == wanted + level or (is_word and own == level) for level in levels)
    return name_one_thing(column, attribute) or is_level or is_value


@lru_cache(1 << 16)
def _subject(name: str) -> tuple[str, ...]:
    """The words of a name that say what it measures."""
    # scikit-learn writes `step__sex_Male`, and patsy `C(sex)[T.Male]`.
    name = re.sub(r"^C\(|\[T\.", " ", name.rpartition("__")[2] or name)
    return tuple(word for word in words(name) if not _FORM_WORDS.fullmatch(word))


def marks_groups(cells: Ints, codes: Ints, least_rows: int) -> bool:
    """Whether the group settles an input, as with a flag for one small group."""
    # A few of the rows show for most inputs that it does not.
    for step in (len(codes) // 1000 + 1, 1):
        known = codes[::step] != UNKNOWN
        if known.any() and not settles(codes[::step][known], cells[::step][known]):
            return False
    rows = np.bincount(cells[known])
    return bool(rows.sum() - rows.max() >= least_rows)


def settles(cause: Ints, effect: Ints) -> bool:
    """Whether rows with the same cause always have the same effect."""
    one_effect = np.zeros(int(cause.max()) + 1, effect.dtype)
    one_effect[cause] = effect
    return bool((one_effect.take(cause) == effect).all())
