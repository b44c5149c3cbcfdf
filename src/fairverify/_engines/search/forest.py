"""A model and a distribution, flattened into the arrays that kernels read.

All variables' cells are numbered in one sequence of *slots*, with an empty slot after each
variable. A set of cells is stored as its runs of slots. A *reference* below the number of leaves
names a leaf; any other, less that number, is the position of an inner node.

Masses are computed in one *channel* at a time. Channel 0 holds probabilities as floats. Each
other channel holds whole-number weights modulo a prime, small enough that float64 is exact.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import chain, pairwise
from typing import Any, NamedTuple

import gmpy2
import numpy as np
from gmpy2 import mpq
from numpy.typing import DTypeLike
from sympy.ntheory.modular import crt

from fairverify._engines.query import Query
from fairverify._ir.arrays import BigInts
from fairverify._ir.distributions import Network
from fairverify._ir.margin import integer_margin
from fairverify._ir.model import LEAF, Model, Sum
from fairverify._ir.variables import Categorical, runs
from fairverify._ir.walk import Nodes
from fairverify._jit import Array

NONE = -1
SUM, SOFT_VOTE, SOFTMAX = range(3)
# A sum of 64 products of two residues stays below 2**53.
_PRIMES_BELOW = 2**23
# Larger counts are scaled down to about this total in channel 0, so that floats add them exactly.
_LARGEST_TOTAL = 2**50
# No positive probability is rounded below this, so a mass of zero is truly zero.
TINY = 1e-100

# A side's set holds the cells of the variable that its whole path allows. Its weight is that of
# those cells within the current box. A test's index is also the index of its left set.
NODE = np.dtype(
    [(name, np.uint32) for name in ("left", "right", "test", "left_set", "right_set")]
    + [("variable", np.uint16), ("is_root", np.bool_)]
    + [("left_weight", np.float64), ("right_weight", np.float64)],
    align=True,
)


class Forest(NamedTuple):
    # Children come before their parents.
    nodes: Array
    roots: Array
    # Per leaf: its whole-number score, and the library's own values.
    scores: Array
    values: Array
    first_slot: Array
    categorical: Array
    first_run: Array
    runs: Array
    # Margin's limits, and the summed score of the trees that are a single leaf.
    accept: float
    reject: float
    constant: float
    arithmetic: int
    # Whether the library adds in float32.
    is_single: bool
    # Whether it adds in no fixed order.
    has_slack: bool
    base: float
    cutoff: float
    favourable: bool
    # If this names a variable, the event is that its cells do not all get the same class.
    varied: int


def zeros(kind: DTypeLike, *shape: int | str) -> Any:
    """Declares an array of the kernels' memory. `new_workspace` knows the sizes that are named."""

    def allocate(sizes: Mapping[str, int]) -> Array:
        lengths = [sizes[size] if isinstance(size, str) else size for size in shape]
        count = math.prod(lengths) * np.dtype(kind).itemsize
        # Vectors that straddle cache lines are slower.
        memory = np.zeros(count + 64, np.uint8)
        return memory[-memory.ctypes.data % 64 :][:count].view(kind).reshape(lengths)

    return allocate


# Each stretch of cells as its first one and the one after its last. Bit sets would cost time and
# memory in proportion to the variable's size, for every node.
_Runs = tuple[tuple[int, int], ...]


def flatten(model: Model, *, bits: int, varied: int = NONE) -> Forest:
    """Scores are scaled so that every total fits in `bits` bits."""
    margin = integer_margin(model, bits)
    variable_of = np.array([split.variable for split in model.splits], np.int64)
    whole = Nodes(model.trees)
    roots, (sets, sides) = whole.roots, _cell_sets(model, whole)
    leaves, inner = np.flatnonzero(whole.is_leaf), np.flatnonzero(~whole.is_leaf)
    # Trees keep their order, and each one's inner nodes are turned round.
    inner = inner[np.lexsort((-inner, roots.searchsorted(inner, "right")))]
    reference = np.empty(len(whole.split), np.int64)
    reference[np.concatenate([leaves, inner])] = np.arange(len(reference))
    nodes = np.zeros(len(inner), NODE)
    nodes["left"], nodes["right"] = reference[whole.left[inner]], reference[whole.right[inner]]
    nodes["test"], nodes["variable"] = whole.split[inner], variable_of[whole.split[inner]]
    nodes["left_set"], nodes["right_set"] = sides[inner].T
    nodes["is_root"] = np.isin(inner, roots)

    first_slot = np.cumsum([0, *(variable.size + 1 for variable in model.variables)])
    lengths = [len(cells) for _, cells in sets]
    offsets = np.repeat(first_slot[[variable for variable, _ in sets]], lengths)
    slots = np.array([run for _, cells in sets for run in cells], np.int64).reshape(-1, 2)
    scoring = model.scoring
    if isinstance(scoring, Sum):
        arithmetic, base, cutoff = SUM, scoring.base, scoring.cutoff
    else:
        arithmetic, base, cutoff = SOFTMAX if scoring.lead else SOFT_VOTE, 0, scoring.lead or 0
    scores = np.concatenate(margin.scores)
    values = np.concatenate([tree.value for tree in model.trees], dtype=np.float64)
    return Forest(
        nodes=nodes,
        roots=reference[roots],
        scores=scores[leaves].astype(np.float64),
        values=values.take(leaves, 0),
        first_slot=first_slot.astype(np.int64),
        categorical=np.array([isinstance(each, Categorical) for each in model.variables], np.bool_),
        first_run=np.cumsum([0, *lengths]).astype(np.uint32),
        runs=(slots + offsets[:, None]).astype(np.uint32),
        accept=float(margin.accept),
        reject=float(margin.reject),
        constant=float(scores[roots[whole.is_leaf[roots]]].sum()),
        arithmetic=arithmetic,
        is_single=scoring.precision == "float32",
        has_slack=scoring.slack > 0,
        base=float(base),
        cutoff=float(cutoff),
        favourable=bool(model.favourable),
        varied=varied,
    )


def _cell_sets(model: Model, trees: Nodes) -> tuple[list[tuple[int, _Runs]], Array]:
    """Lists sets of one variable's cells: the tests' left sets, the whole variables and the sides.

    Also gives the numbers of each inner node's two sides.
    """
    listed = [(split.variable, tuple(runs(split.left))) for split in model.splits]
    edges_of = [[*chain.from_iterable(cells)] for _, cells in listed]

    @cache
    def number(variable: int, cells: _Runs) -> int:
        listed.append((variable, cells))
        return len(listed) - 1

    @cache
    def sides(within: int, test: int) -> tuple[int, int]:
        (variable, cells), edges = listed[within], edges_of[test]
        right, left = parts = list[tuple[int, int]](), list[tuple[int, int]]()
        # A test may have thousands of runs, of which only those within the cells are visited.
        for start, stop in cells:
            first, last = bisect_right(edges, start), bisect_left(edges, stop)
            for count, run in enumerate(pairwise([start, *edges[first:last], stop]), first):
                parts[count % 2].append(run)
        return number(variable, tuple(left)), number(variable, tuple(right))

    lefts, rights, tests = trees.left.tolist(), trees.right.tolist(), trees.split.tolist()
    allowed = {v: number(v, ((0, variable.size),)) for v, variable in enumerate(model.variables)}
    found = [(0, 0)] * len(tests)
    # A node to visit, or LEAF for none, after giving a variable a set.
    pending = [(root, NONE, NONE) for root in trees.roots.tolist()]
    while pending:
        node, changed, cells = pending.pop()
        allowed[changed] = cells
        if node != LEAF and tests[node] != LEAF:
            variable = listed[tests[node]][0]
            found[node] = left, right = sides(allowed[variable], tests[node])
            pending.append((LEAF, variable, allowed[variable]))
            pending += [(lefts[node], variable, left), (rights[node], variable, right)]
    return listed, np.array(found, np.int64)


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
