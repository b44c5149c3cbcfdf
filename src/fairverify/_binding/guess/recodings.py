"""Model inputs that are a sensitive attribute in another form, such as `sex_code` beside `sex`."""

import re
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from fairverify._binding.blocks import Block
from fairverify._binding.scan import scan
from fairverify._ir.arrays import Ints
from fairverify._ir.problem import UNKNOWN
from fairverify._sources.names import folded, prefixes, words
from fairverify._sources.tables.table import Coded, Table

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
    is_value = "".join(own).isalpha() and any(
        own in (level, wanted + level) for level in map(words, values) if level
    )
    return name_one_thing(column, attribute) or is_level or is_value


@lru_cache(1 << 16)
def _subject(name: str) -> tuple[str, ...]:
    """The words of a name that say what it measures."""
    # scikit-learn writes `step__sex_Male`, and patsy `C(sex)[T.Male]`.
    name = re.sub(r"^C\(|\[T\.", " ", name.rpartition("__")[2] or name)
    return tuple(word for word in words(name) if not _FORM_WORDS.fullmatch(word))


def restates(table: Table, column: str, cells: Ints, attribute: str, codes: Ints) -> bool:
    """Whether the rows bear out that an input named after an attribute is a recoding of it."""
    if not _both_vary(cells, codes):
        return False
    if name_one_thing(column, attribute) and _either_settles(cells, codes):
        return True
    # A cell of one row agrees with anything, and a cut inside a band with nothing.
    return _agree_in_values(table, column, cells, attribute, codes)


def encodes(origin: str | Block, column: str, values: Sequence[str]) -> bool:
    """Whether a variable is the column itself, or dummies of it that stand beside it."""
    if isinstance(origin, Block):
        return column in origin.columns or folded(origin.name) == folded(column)
    return origin == column or any(
        folded(start) == folded(column) and folded(level) in map(folded, values)
        for start, level in prefixes(origin)
    )


def is_one_to_one(
    table: Table, own: str | None, cells: Ints, column: str | None, codes: Ints, rows_each: int
) -> bool:
    """Whether an input's values and an attribute's give each other, on enough rows to tell.

    `own` and `column` are their columns. A one-hot block has none, and its cells are its values.
    """
    known = codes != UNKNOWN
    raw = scan(table, [], [name for name in (own, column) if name is not None]).coded
    values = (cells if own is None else raw[own].codes)[known]
    for other in (codes[known], *([] if column is None else [raw[column].codes[known]])):
        rows = np.bincount(other)
        is_telling = np.count_nonzero(rows >= rows_each) > 1 and rows[rows > 0].mean() >= rows_each
        if is_telling and _settles(values, other) and _settles(other, values):
            return True
    return False


def go_together(cells: Ints, codes: Ints) -> bool:
    return _both_vary(cells, codes) and _either_settles(cells, codes)


def marks_groups(cells: Ints, codes: Ints, least_rows: int) -> bool:
    """Whether the group settles an input, as with a flag for one small group."""
    # A few of the rows show for most inputs that it does not.
    for step in (len(codes) // 1000 + 1, 1):
        known = codes[::step] != UNKNOWN
        if known.any() and not _settles(codes[::step][known], cells[::step][known]):
            return False
    rows = np.bincount(cells[known])
    return bool(rows.sum() - rows.max() >= least_rows)


def occurring_pairs(cells: Ints, size: int, codes: Ints) -> Ints:
    """Each `code * size + cell` that a row of known group has."""
    # Shifted so that the rows of unknown group come first.
    keys = (codes.astype(np.int64) - UNKNOWN) * size + cells
    is_dense = keys.max() < len(keys)
    pairs: Ints = (np.flatnonzero(np.bincount(keys)) if is_dense else np.unique(keys)) - size
    return pairs[pairs >= 0]


def _both_vary(cells: Ints, codes: Ints) -> bool:
    known = codes != UNKNOWN
    return bool(np.ptp(codes[known]) and np.ptp(cells[known]))


def _either_settles(cells: Ints, codes: Ints) -> bool:
    known = codes != UNKNOWN
    return _settles(codes[known], cells[known]) or _settles(cells[known], codes[known])


def _agree_in_values(table: Table, column: str, cells: Ints, attribute: str, codes: Ints) -> bool:
    """Whether the input's own values settle the group, or the attribute's settle the input."""
    known = codes != UNKNOWN
    found = [table.find(column), table.find(attribute)]
    raw = scan(table, [], [name for name in found if name is not None]).coded
    # A one-hot block is no column, and its cells are its values.
    own, other = (
        Coded(raw[name].codes[known], raw[name].values)
        if name is not None
        else Coded(coarse[known], range(int(coarse.max()) + 1))
        for name, coarse in zip(found, (cells, codes), strict=True)
    )
    effect = own.codes if _repeats(other) else cells[known]
    return _gives(own, codes[known], table) or _gives(other, effect, table)


def _repeats(column: Coded) -> bool:
    return len(column.codes) >= 2 * len(column.values)


def _gives(cause: Coded, effect: Ints, table: Table) -> bool:
    """Whether a column's values settle an effect, and not just by being unique."""
    if not _settles(cause.codes, effect):
        return False
    if _repeats(cause):
        return True
    numbers = np.array([table.spelling.number(value) for value in cause.values], np.float64)
    in_order = effect[np.argsort(numbers[cause.codes], kind="stable")]
    is_stepped = np.count_nonzero(in_order[1:] != in_order[:-1]) < len(np.unique(effect))
    return bool(is_stepped) and not np.isnan(numbers).all()


def _settles(cause: Ints, effect: Ints) -> bool:
    one_effect = np.zeros(int(cause.max()) + 1, effect.dtype)
    one_effect[cause] = effect
    return bool((one_effect.take(cause) == effect).all())
