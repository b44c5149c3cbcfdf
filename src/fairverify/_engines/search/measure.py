"""A distribution as the arrays that kernels read, and exact masses from their residues.

Masses are computed in one *channel* at a time. Channel 0 holds probabilities as floats. Each
other channel holds whole-number weights modulo a prime, small enough that float64 is exact.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import gmpy2
import numpy as np
from gmpy2 import mpq
from sympy.ntheory.modular import crt

from fairverify._engines.query import Query
from fairverify._engines.search.forest import NONE
from fairverify._ir.arrays import BigInts
from fairverify._ir.distributions import Network
from fairverify._jit import Array

# A sum of 64 products of two residues stays below 2**53.
_PRIMES_BELOW = 2**23
# Larger counts are scaled down to about this total in channel 0, so that floats add them exactly.
_LARGEST_TOTAL = 2**50
# No positive probability is rounded below this, so a mass of zero is truly zero.
TINY = 1e-100


class Measure(NamedTuple):
    # Per slot, a whole number that is 0 only for a cell without mass. It is the cell's weight if
    # the variables are independent, and else only a guide.
    weights: Array
    independent: bool
    # The variables, parents first.
    order: Array
    parents: Array
    # Per variable, and per slot of its parent, where in `tables` the row to draw from starts.
    first_state: Array
    row_starts: Array
    first_entry: Array
    # One row per channel.
    tables: Array
    moduli: Array


def as_networks(query: Query) -> list[Network]:
    """Variables that cannot affect the class are fixed to one cell, which keeps numbers short."""
    model, networks = query.event.model, []
    sizes = [variable.size for variable in model.variables]
    fixed = [(None, (), ((1,) + (0,) * (size - 1),)) for size in sizes]
    for whole in query.tables:
        if [len(rows[0]) for rows in whole.tables] != sizes:
            # The kernels check no bounds.
            raise ValueError("A distribution does not fit the model's variables.")
        needed = {*model.tested, *whole.parents}
        parts = zip(whole.parents, whole.states, whole.tables, strict=True)
        kept = [part if index in needed else fixed[index] for index, part in enumerate(parts)]
        networks.append(Network(*zip(*kept, strict=True)))
    return networks


def whole_tables(network: Network) -> tuple[list[BigInts], int]:
    """Scales all of a variable's rows to one sum. Also gives the product of those sums."""
    tables = []
    for rows in network.tables:
        table = np.array(rows, object) // np.array([[math.gcd(*row)] for row in rows], object)
        sums = table.sum(axis=1, keepdims=True)
        tables.append(table * (math.lcm(*sums.flat) // sums))
    return tables, math.prod(table[0].sum() for table in tables)


def measure_of(network: Network, *, exact: bool) -> Measure:
    """Only an exact measure has channels beyond the first."""
    shares = [np.array([*map(_scaled, rows)], np.float64) for rows in network.tables]
    shares = [table / table.sum(axis=1, keepdims=True) for table in shares]
    channels, moduli = [np.concatenate([[], *(table.ravel() for table in shares)])], [0]
    if exact:
        tables, denominator = whole_tables(network)
        entries = np.concatenate([table.ravel() for table in tables])
        moduli += _primes(denominator)
        channels += [(entries % prime).astype(np.float64) for prime in moduli[1:]]

    weights = [_scaled([*map(sum, zip(*rows, strict=True))]) for rows in network.tables]
    first_entry = np.cumsum([0, *(table.size for table in shares)])
    row_starts = [
        start + table.shape[1] * np.array(states, np.int64)
        for start, table, states in zip(first_entry, shares, network.states, strict=False)
    ]
    return Measure(
        weights=np.array([weight for row in weights for weight in (*row, 0)], np.float64),
        independent=all(parent is None for parent in network.parents),
        order=np.array(network.parents_first(), np.int64),
        parents=np.array([NONE if each is None else each for each in network.parents], np.int64),
        first_state=np.cumsum([0, *map(len, row_starts)]).astype(np.int64),
        row_starts=np.concatenate([np.empty(0, np.int64), *row_starts]),
        first_entry=first_entry.astype(np.int64),
        tables=np.array(channels),
        moduli=np.array(moduli, np.float64),
    )


def scaling_error(network: Network) -> mpq:
    """The most by which scaling down large counts changes any event's probability."""
    # Rounding n weights up, by under 1 each, moves less than n of their total of over 2**49.
    sizes = [len(rows[0]) for rows in network.tables if max(map(sum, rows)) > _LARGEST_TOTAL]
    return mpq(2 * sum(sizes), _LARGEST_TOTAL)


def from_residues(residues: Sequence[int], network: Network) -> mpq:
    """The probability whose numerator has these residues, by the Chinese remainder theorem."""
    _, denominator = whole_tables(network)
    numerator, _ = crt(_primes(denominator), residues, check=False)
    return mpq(int(numerator), denominator)


def _scaled(row: Sequence[int]) -> Sequence[int]:
    total = sum(row)
    if total <= _LARGEST_TOTAL:
        return row
    return [-(-int(count) * _LARGEST_TOTAL // total) for count in row]


def _primes(denominator: int) -> list[int]:
    """Primes whose product exceeds `denominator`."""
    primes, product = [_PRIMES_BELOW], 1
    while product <= denominator:
        primes.append(int(gmpy2.prev_prime(primes[-1])))
        product *= primes[-1]
    return primes[1:]
