"""One-hot blocks in an encoded table: 0/1 columns of which no row sets two."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fairverify._binding.guess import is_among
from fairverify._binding.scan import Scan, first_numbers
from fairverify._errors import InputError, listing
from fairverify._ir.arrays import Bools, Ints
from fairverify._ir.problem import UNKNOWN
from fairverify._sources.names import prefixes
from fairverify._sources.tables.table import Table

DROPPED_LEVEL = "(other)"
# By column: each row's 0 or 1, or UNKNOWN.
Flags = Mapping[str, Ints | Bools]


@dataclass(frozen=True, eq=False)
class Block:
    name: str
    columns: tuple[str, ...]
    # One per column, and then DROPPED_LEVEL if some rows have no 1.
    levels: tuple[str, ...]
    # Each row's index in `levels`, or UNKNOWN where the block's columns are empty.
    codes: Ints

    @property
    def has_dropped_level(self) -> bool:
        return len(self.levels) > len(self.columns)


def dummies_under(prefix: str, table: Table, reserved: Collection[str] = ()) -> dict[str, str]:
    """Give the level of each 0/1 column under a prefix. Others, such as `age_years`, stay out."""
    return {
        column: level
        for column, level in table.under(prefix).items()
        if column not in reserved
        and (numbers := first_numbers(table, column)) is not None
        and ((numbers == 0) | (numbers == 1) | np.isnan(numbers)).all()
    }


def named_blocks(levels: Mapping[str, Mapping[str, str]], scan: Scan) -> dict[str, Block]:
    return {name: named_block(name, levels[name], scan) for name in levels}


def named_block(name: str, levels: Mapping[str, str], scan: Scan) -> Block:
    """Make the block that the user asked for, given each column's level, or say why it is none."""
    advice = f"List the block's columns with --one-hot {name}=COLUMN,COLUMN"
    flags = {column: found for column in levels if (found := scan.flags(column)) is not None}
    if misfits := [column for column in levels if column not in flags]:
        raise InputError(
            f"Column {misfits[0]!r} does not hold only 0 and 1, so it cannot be part of the block "
            f"{name!r}. Correct it or fill its gaps. {advice} if it does not belong."
        )
    if (row := _first_clash(levels, flags)) is not None:
        raise InputError(
            f"{scan.table.place(row)}: {listing(c for c in flags if flags[c][row] == 1)} are set "
            f"together, so {name!r} is not one-hot. {advice}, or give each its own --sensitive."
        )
    return _block(name, levels, flags)


def find_blocks(flags: Flags, kept_apart: Sequence[str]) -> list[Block]:
    """Find blocks that nobody named: columns with a common prefix, the shortest that is exclusive.

    `kept_apart` names columns and prefixes that form none.
    """
    splits = {column: prefixes(column) for column in flags}
    free = [c for c in flags if not any(is_among(n, kept_apart) for n in (c, *dict(splits[c])))]
    blocks, pending = [], [(0, free)]
    while pending:
        depth, columns = pending.pop()
        alike: dict[str, dict[str, str]] = defaultdict(dict)
        for column in (column for column in columns if depth < len(splits[column])):
            prefix, level = splits[column][depth]
            alike[prefix][column] = level
        for prefix, levels in alike.items():
            # A longer prefix that all of them share is the better name.
            longer = {splits[c][depth + 1][0] if depth + 1 < len(splits[c]) else c for c in levels}
            if len(longer) > 1 and _first_clash(levels, flags) is None:
                blocks.append(_block(prefix, levels, flags))
            elif len(levels) > 1:
                pending.append((depth + 1, list(levels)))
    return blocks


def _first_clash(columns: Collection[str], flags: Flags) -> int | None:
    """Find a row that sets two of these columns."""
    settings = (flags[column] == 1 for column in columns)
    taken = next(settings)
    for ones in settings:
        if (both := taken & ones).any():
            return int(both.argmax())
        taken |= ones
    return None


def _block(name: str, levels: Mapping[str, str], flags: Flags) -> Block:
    count = len(levels)
    codes = np.full(len(flags[next(iter(levels))]), count, np.min_scalar_type(-count - 2))
    for code, column in enumerate(levels):
        codes[flags[column] == 1] = code
        codes[(flags[column] == UNKNOWN) & (codes == count)] = UNKNOWN
    dropped = (DROPPED_LEVEL,) if (codes == count).any() else ()
    return Block(name, tuple(levels), (*levels.values(), *dropped), codes)
