"""The model's decision on many rows. A set of rows is held as bits, so a test takes 64 at once."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache

import numpy as np

from fairverify._ir.arrays import Bools, Floats, Ints
from fairverify._ir.model import LEAF, Model, Sum, Tree

# The rows decided together, and the bits that the tests' answers for them may take.
BLOCK, _MOST_BITS = 2**16, 2**31
_MOST_EDGES = 8


def as_bytes(cells: int) -> bytes:
    """Also a better key than the integer, since Python gives all runs of bits 61 x 61 hashes."""
    return cells.to_bytes((cells.bit_length() + 7) // 8, "little")


def flags(cells: bytes, size: int) -> Bools:
    """For each of a variable's cells, whether it is among these."""
    padded = np.frombuffer(cells.ljust(size // 8 + 1, b"\0"), np.uint8)
    return np.unpackbits(padded, count=size, bitorder="little").view(np.bool_)


def favoured(model: Model, cells: Sequence[Ints]) -> Bools:
    """The model's decision on each row, given one column of cells per variable."""
    block = min(BLOCK, _MOST_BITS // (len(model.splits) + 1) + 1)
    decisions = np.zeros(len(cells[0]), np.bool_)
    for first in range(0, len(decisions), block):
        columns = [column[first : first + block] for column in cells]
        count, going_left = len(columns[0]), _tests(model, columns)
        totals = np.tile(start(model), (count, 1))
        values = np.empty_like(totals)
        for tree, term in zip(model.trees, values_by_cell(model), strict=True):
            table, places = (
                (term[1], columns[term[0]]) if term else _leaves(tree, going_left, count)
            )
            # Every place is in range, and "clip" lets numpy write straight to `values`.
            totals += table.astype(totals.dtype).take(places, 0, values, "clip")
        decisions[first : first + block] = favours(model, totals)
    return decisions


@lru_cache(1)
def values_by_cell(model: Model) -> list[tuple[int, Floats] | None]:
    """Gives for each tree that reads only one variable: that, and the tree's value in each cell."""
    found: list[tuple[int, Floats] | None] = []
    for tree in model.trees:
        tests = np.unique(tree.split[tree.split != LEAF])
        variable, *others = {model.splits[test].variable for test in tests} or {0}
        if others:
            found.append(None)
            continue
        size = model.variables[variable].size
        goes_left = np.array([flags(as_bytes(model.splits[test].left), size) for test in tests])
        nodes = np.zeros(size, np.intp)
        while len(cells := np.flatnonzero(tree.split[nodes] != LEAF)):
            inner = nodes[cells]
            is_left = goes_left[tests.searchsorted(tree.split[inner]), cells]
            nodes[cells] = np.where(is_left, tree.left[inner], tree.right[inner])
        found.append((variable, tree.value[nodes]))
    return found


def _tests(model: Model, cells: Sequence[Ints]) -> Callable[[int], Ints]:
    """Gives the rows that a test sends left."""
    sizes = [variable.size for variable in model.variables]
    columns = [own.astype(np.min_scalar_type(size)) for own, size in zip(cells, sizes, strict=True)]

    @cache
    def below(variable: int, edge: int) -> Ints:
        return np.packbits(columns[variable] < edge)

    @cache
    def going_left(test: int) -> Ints:
        variable, left = model.splits[test].variable, model.splits[test].left
        edges = left ^ left << 1
        if edges.bit_count() > _MOST_EDGES:
            return np.packbits(flags(as_bytes(left), sizes[variable]).take(columns[variable]))
        # A cell is inside if an odd number of the set's edges lie beyond it.
        inside = below(variable, 0)
        while edges > 1:
            edge = edges.bit_length() - 1
            inside, edges = inside ^ below(variable, edge), edges ^ 1 << edge
        return inside

    return going_left


def _leaves(tree: Tree, going_left: Callable[[int], Ints], count: int) -> tuple[Floats, Ints]:
    """Gives the leaves' values from left to right, and each row's place among them.

    A row holds the place of the leftmost leaf below it, which changes only as it turns right.
    """
    left, right, tests = tree.left.tolist(), tree.right.tolist(), tree.split.tolist()
    everyone = np.packbits(np.ones(count, np.bool_))
    # For each binary digit of the place, the rows in which it is 1.
    digits = [np.zeros_like(everyone) for _ in range(tests.count(LEAF).bit_length())]
    leaves: list[int] = []
    pending: list[tuple[int, Ints, int]] = [(0, everyone, 0)]
    while pending:
        node, rows, place = pending.pop()
        changed = place ^ len(leaves)
        while changed:
            digit = changed.bit_length() - 1
            digits[digit] ^= rows
            changed ^= 1 << digit
        while tests[node] != LEAF:
            staying = rows & going_left(tests[node])
            pending.append((right[node], rows ^ staying, len(leaves)))
            node, rows = left[node], staying
        leaves.append(node)
    places = np.zeros(count, np.min_scalar_type(len(leaves)))
    for ones in reversed(digits):
        places += places
        places += np.unpackbits(ones, count=count)
    return tree.value[leaves], places


def start(model: Model) -> Floats:
    """The library adds one leaf per tree to this, in order. Its rounding is part of the model."""
    if isinstance(model.scoring, Sum):
        return np.array([model.scoring.base], model.scoring.precision)
    return np.zeros(2, model.scoring.precision)


def favours(model: Model, totals: Floats) -> Bools:
    """The decision on each row of totals."""
    if isinstance(model.scoring, Sum):
        second = totals[:, 0].astype(np.float64) >= model.scoring.cutoff
    elif model.scoring.lead is not None:
        second = (totals[:, 1] - totals[:, 0]).astype(np.float64) >= model.scoring.lead
    else:
        second = totals[:, 1] / len(model.trees) > totals[:, 0] / len(model.trees)
    return second if model.favourable else ~second
