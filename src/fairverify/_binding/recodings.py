"""Model inputs that are a sensitive attribute in another form, such as `sex_code` beside `sex`."""

import re
from collections.abc import Sequence

import numpy as np

from fairverify._binding.names import Names, folded
from fairverify._binding.scan import scan
from fairverify._ir.arrays import Ints
from fairverify._ir.problem import UNKNOWN
from fairverify._tables.table import Coded, Table

# Words that say how a column is written, rather than what it measures.
_FORM_WORDS = re.compile(
    r"band|bin(ary|ned)?|bucket|cat(egory)?|coded?|enc(oded)?|flag|group|id|idx|index|int|is|label"
    r"|le|name|num(eric)?|ohe|onehot|dummy|ord(inal)?|range|raw|scaled|str|text|x\d+"
)


def share_a_name(first: str, second: str) -> bool:
    """Whether all the words of one name are in the other."""
    one, other = set(_words(first)), set(_words(second))
    return bool(one and other) and (one <= other or other <= one)


def name_one_thing(first: str, second: str) -> bool:
    """Whether two names differ only in words for a form."""
    return _subject(first) == _subject(second) != []


def is_named_after(column: str, attribute: str, values: Sequence[str], rows: int) -> bool:
    """`age_band`, `sex_Male` and `is_male` are. `car_age` is not, though its rows may agree."""
    own, wanted = _subject(column), _subject(attribute)
    # Values that seldom repeat settle any column.
    is_level = own[:-1] == wanted != [] and rows >= 2 * len(values)
    is_value = "".join(own).isalpha() and any(
        own in (level, wanted + level) for level in map(_words, values) if level
    )
    return name_one_thing(column, attribute) or is_level or is_value


def _subject(name: str) -> list[str]:
    """The words of a name that say what it measures."""
    # scikit-learn writes `step__sex_Male`, and patsy `C(sex)[T.Male]`.
    name = re.sub(r"^C\(|\[T\.", " ", name.rpartition("__")[2] or name)
    return [word for word in _words(name) if not _FORM_WORDS.fullmatch(word)]


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", folded(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))


def are_recodings(table: Table, column: str, cells: Ints, attribute: str, codes: Ints) -> bool:
    """Whether the rows show one settling the other, with both varying."""
    known = codes != UNKNOWN
    codes, cells = codes[known], cells[known]
    if codes.min() == codes.max() or cells.min() == cells.max():
        return False
    if _settles(codes, cells) or _settles(cells, codes):
        return True
    # Cuts and band edges need not line up. Two partitions of one line overlap in few ways, and
    # only then is the table read again for the values themselves.
    pairs = np.unique(codes.astype(np.int64) * (int(cells.max()) + 1) + cells)
    if len(pairs) >= len(np.unique(codes)) + len(np.unique(cells)):
        return False
    names = Names(table)
    effects = {names.find(column): codes, names.find(attribute): cells}
    raw = scan(table, [], [name for name in effects if name is not None]).coded
    return any(
        _gives(Coded(coded.codes[known], coded.values), effects[name], table)
        for name, coded in raw.items()
    )


def _gives(cause: Coded, effect: Ints, table: Table) -> bool:
    """Whether a column's values settle an effect, and not just by being unique."""
    if not _settles(cause.codes, effect):
        return False
    if len(effect) >= 2 * len(cause.values):
        return True
    numbers = np.array([table.spelling.number(value) for value in cause.values], np.float64)
    in_order = effect[np.argsort(numbers[cause.codes], kind="stable")]
    is_stepped = np.count_nonzero(in_order[1:] != in_order[:-1]) < len(np.unique(effect))
    return bool(is_stepped) and not np.isnan(numbers).all()


def _settles(cause: Ints, effect: Ints) -> bool:
    one_effect = np.zeros(int(cause.max()) + 1, effect.dtype)
    one_effect[cause] = effect
    return bool((one_effect.take(cause) == effect).all())
