"""An attribute known only as each row's probabilities, and the regression on them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from fairverify._errors import InputError, listing
from fairverify._ir.arrays import Bools, Floats, Ints
from fairverify._ir.bound import Bound, rational
from fairverify._metrics.proportions import CERTAIN, MEASURES, Proportion
from fairverify._sources.tables.table import Table

# Probabilities are often published to two decimals, so their sum is allowed that rounding.
_ROUNDING, _MOST_ROUNDING = 0.005, 0.03
_WORST_CONDITION = 1e10


@dataclass(frozen=True, eq=False)
class Shares:
    name: str
    values: tuple[str, ...]
    # By value and row, in parts of `CERTAIN`. A row of unknown group has none.
    parts: Ints

    @classmethod
    def of(cls, name: str, columns: Sequence[str], numbers: Floats, table: Table) -> "Shares":
        unknown = np.isnan(numbers).all(axis=0)
        if unknown.all():
            raise InputError(f"The columns {listing(columns)} are empty in {table.name}.")
        totals = numbers.sum(axis=0)
        slack = min(_ROUNDING * len(columns), _MOST_ROUNDING) + 1e-9
        in_range = ((numbers >= 0) & (numbers <= 1)).all(axis=0)
        wrong = ~(unknown | in_range & (np.abs(totals - 1) <= slack))
        if wrong.any():
            row = int(wrong.argmax())
            found = ", ".join("nothing" if np.isnan(x) else f"{x:g}" for x in numbers[:, row])
            raise InputError(
                f"{table.place(row)}: the columns {listing(columns)} hold {found}. The "
                f"probabilities of {name!r} must each be from 0 to 1, and add up to 1. List a "
                "column for every group, and leave them all empty where nothing is known."
            )
        return cls(name, tuple(columns), np.rint(np.nan_to_num(numbers) * CERTAIN).astype(np.int32))

    @property
    def known(self) -> Bools:
        return np.asarray(self.parts.any(axis=0))


def outcomes(favoured: Bools, labels: Ints | None) -> Iterator[tuple[str, Bools, Bools]]:
    """Each measure, with the rows that it is about and those that are hits."""
    yield MEASURES[0], np.ones_like(favoured), favoured
    if labels is not None:
        good, labelled = labels == 1, labels >= 0
        among = (good, labels == 0, labelled, labelled & favoured)
        yield from zip(
            MEASURES[1:], among, (favoured, favoured, good == favoured, good), strict=True
        )


def regressed(parts: Ints, hits: Bools, weights: Floats) -> list[Proportion | None]:
    """Each value's rate, by least squares of the hits on the probabilities, with robust errors.

    There is none where the probabilities vary too little to tell the values apart.
    """
    found: list[Proportion | None] = [None] * len(parts)
    present = np.flatnonzero(parts @ weights)
    chances = parts[present] / CERTAIN
    weighted = chances * weights
    gram = weighted @ chances.T
    scale = np.sqrt(np.diag(gram))
    if not len(present) or np.linalg.cond(gram / np.outer(scale, scale)) > _WORST_CONDITION:
        return found
    influence = np.linalg.solve(gram, weighted)
    rates = influence @ hits
    squares = influence**2
    variances = squares @ (hits - rates @ chances) ** 2
    for at, rate, own, variance in zip(present, rates, squares, variances, strict=True):
        # With probabilities of only 0 and 1, this gives back the exact share.
        value = Fraction(float(np.clip(rate, 0, 1))).limit_denominator(10**7)
        found[at] = Proportion(
            Bound.exactly(rational(value)), len(hits), 1 / own.sum(), variance, is_regressed=True
        )
    return found
