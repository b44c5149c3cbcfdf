"""A distribution as the arrays that kernels read, and exact masses from their residues.

Masses are computed in one *channel* at a time. Channel 0 holds probabilities as floats. Each
other channel holds whole-number weights modulo a prime, small enough that float64 is exact.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import gmpy2
import numpy as np
from gmpy2 import mpq

from fairverify._engines.search.forest import NONE
from fairverify._ir.arrays import BigInts
from fairverify._ir.cells import CellSet, members
from fairverify._ir.distributions import Counts, Network, Product
from fairverify._ir.model import Model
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


def as_networks(model: Model, distributions: Sequence[Product | Network]) -> list[Network]:
    """Variables that cannot affect the class are fixed to one cell, which keeps numbers short."""
    tested, sizes = set(model.tested), [variable.size for variable in model.variables]
    fixed = [((1,) + (0,) * (size - 1),) for size in sizes]
    networks = []
    for each in distributions:
        whole = each.as_network()
        _check_shape(whole, sizes)
        needed = tested.union(whole.parents)
        parts = zip(whole.parents, whole.states, whole.tables, strict=True)
        kept = [own if at in needed else (None, (), fixed[at]) for at, own in enumerate(parts)]
        networks.append(Network(*zip(*kept, strict=True)))
    return networks


def _check_shape(network: Network, sizes: list[int]) -> None:
    """The kernels check no bounds."""
    parts = zip(sizes, network.parents, network.states, network.tables, strict=True)
    for size, parent, states, rows in parts:
        rows_fit = all(len(row) == size and sum(row) > 0 for row in rows)
        states_fit = len(states) == (0 if parent is None else sizes[parent])
        if not (rows_fit and states_fit and max(states, default=0) < len(rows)):
            raise ValueError("A distribution does not fit the model's variables.")


def whole_tables(network: Network) -> tuple[list[list[list[int]]], int]:
    """Tables in which all of a variable's rows have one sum, and the product of those sums."""
    tables, denominator = [], 1
    for rows in network.tables:
        reduced = [_lowest_terms(row) for row in rows]
        total = math.lcm(*map(sum, reduced))
        factors = [total // sum(row) for row in reduced]
        tables.append([[n * by for n in row] for row, by in zip(reduced, factors, strict=True)])
        denominator *= total
    return tables, denominator


def measure_of(network: Network, *, exact: bool) -> Measure:
    """Only an exact measure has channels beyond the first."""
    order = network.parents_first()
    scaled = [[_scaled(row) for row in rows] for rows in network.tables]
    shares = [np.array(rows, np.float64) for rows in scaled]
    shares = [table / table.sum(axis=1, keepdims=True) for table in shares]
    channels, moduli = [np.concatenate([[], *(table.ravel() for table in shares)])], [0]
    if exact:
        tables, denominator = whole_tables(network)
        entries = np.array([n for rows in tables for row in rows for n in row], object)
        moduli += _primes(denominator)
        channels += [(entries % prime).astype(np.float64) for prime in moduli[1:]]

    independent = all(parent is None for parent in network.parents)
    weights = [rows[0] for rows in scaled] if independent else _guides(network, order)
    first_entry = np.cumsum([0, *(table.size for table in shares)])
    row_starts = [
        start + table.shape[1] * np.array(states, np.int64)
        for start, table, states in zip(first_entry, shares, network.states, strict=False)
    ]
    return Measure(
        weights=np.array([weight for own in weights for weight in (*own, 0)], np.float64),
        independent=independent,
        order=np.array(order, np.int64),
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
    numerator, modulus = 0, 1
    for residue, prime in zip(residues, _primes(denominator), strict=True):
        numerator += modulus * ((residue - numerator) * pow(modulus, -1, prime) % prime)
        modulus *= prime
    return mpq(numerator, denominator)


def _lowest_terms(row: Counts) -> list[int]:
    divisor = math.gcd(*row)
    return [int(count) // divisor for count in row]


def _scaled(row: Counts) -> Sequence[int]:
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


def _guides(network: Network, order: list[int]) -> list[Sequence[int]]:
    """Each variable's marginal, rounded up. Integers make it the same on every machine."""
    guides: list[Sequence[int]] = [()] * len(order)
    for variable in order:
        parent, rows = network.parents[variable], network.tables[variable]
        by_state = [1] if parent is None else [0] * len(rows)
        if parent is not None:
            for state, weight in zip(network.states[variable], guides[parent], strict=True):
                by_state[state] += weight
        whole = sum(by_state)
        parts = [
            -(np.array(row, object) * -(weight << 30) // (sum(row) * whole))
            for weight, row in zip(by_state, rows, strict=True)
        ]
        guides[variable] = np.sum(parts, axis=0).tolist()
    return guides


class BoxWeights:
    """A box's weight in a distribution, over that one's entry in `whole`, is its mass."""

    def __init__(self, networks: Sequence[Network]) -> None:
        self._networks = networks
        tables, totals = zip(*map(whole_tables, networks), strict=True)
        self.whole: BigInts = np.array(totals, object)
        self._tables = [[np.array(rows, object) for rows in own] for own in tables]
        self._independent = all(parent is None for each in networks for parent in each.parents)
        self._orders = [network.parents_first()[::-1] for network in networks]
        self._sums = lru_cache(2**12)(self._sum_cells)

    def narrowed(
        self, box: Sequence[CellSet], weights: BigInts, variable: int, cells: CellSet
    ) -> BigInts:
        """The weights of the part of `box` in which the variable takes only these cells."""
        if self._independent:
            before = np.maximum(self._sums(variable, box[variable]), 1)
            return np.asarray(weights // before * self._sums(variable, cells), object)
        inside = [members(cells if at == variable else own) for at, own in enumerate(box)]
        found = [self._sum_out(at, inside) if own else 0 for at, own in enumerate(weights)]
        return np.array(found, object)

    def _sum_cells(self, variable: int, cells: CellSet) -> BigInts:
        chosen = members(cells)
        return np.array([own[variable][0, chosen].sum() for own in self._tables], object)

    def _sum_out(self, index: int, inside: list[list[int]]) -> int:
        network, weight = self._networks[index], 1
        below = [np.ones(len(cells), object) for cells in inside]
        for variable in self._orders[index]:
            by_state = self._tables[index][variable][:, inside[variable]].dot(below[variable])
            parent = network.parents[variable]
            if parent is None:
                weight *= by_state[0]
            else:
                below[parent] *= by_state[[network.states[variable][at] for at in inside[parent]]]
        return weight
