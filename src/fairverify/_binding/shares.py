"""An attribute known only as each row's probabilities."""

from dataclasses import dataclass

import numpy as np

from fairverify._binding.scan import read_numbers
from fairverify._errors import InputError, listing
from fairverify._ir.arrays import Bools, Ints
from fairverify._sources.tables.table import Table

# A probability of 1, since probabilities are kept as whole numbers.
CERTAIN = 10**9
# Probabilities are often published to two decimals, so their sum is allowed that rounding.
_ROUNDING, _MOST_ROUNDING = 0.005, 0.03


@dataclass(frozen=True, eq=False)
class Shares:
    name: str
    values: tuple[str, ...]
    # By value and row, in parts of `CERTAIN`. A row of unknown group has none.
    parts: Ints

    @property
    def known(self) -> Bools:
        return np.asarray(self.parts.any(axis=0))


def read_shares(name: str, asked: tuple[str, ...], table: Table, rows: Ints | slice) -> Shares:
    columns = tuple(table.require(column, "probability") for column in asked)
    if not name or len(set(columns)) < max(len(columns), 2):
        raise InputError(
            "--group-shares takes a name and a column for each group, as in race=p_white,p_black."
        )
    whole = np.stack(list(read_numbers(table, columns).values()))
    numbers = whole[:, rows]
    unknown = np.isnan(numbers).all(axis=0)
    if unknown.all():
        raise InputError(f"The columns {listing(columns)} are empty in {table.name}.")
    slack = min(_ROUNDING * len(columns), _MOST_ROUNDING) + 1e-9
    in_range = ((numbers >= 0) & (numbers <= 1)).all(axis=0)
    wrong = ~(unknown | in_range & (np.abs(numbers.sum(axis=0) - 1) <= slack))
    if wrong.any():
        row = int(np.arange(whole.shape[1])[rows][wrong.argmax()])
        found = ", ".join("nothing" if np.isnan(x) else f"{x:g}" for x in whole[:, row])
        raise InputError(
            f"{table.place(row)}: the columns {listing(columns)} hold {found}. The "
            f"probabilities of {name!r} must each be from 0 to 1, and add up to 1. List a "
            "column for every group, and leave them all empty where nothing is known."
        )
    return Shares(name, columns, np.rint(np.nan_to_num(numbers) * CERTAIN).astype(np.int32))
