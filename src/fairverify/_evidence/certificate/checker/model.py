"""The model's decision on many rows, and on every input in each part of a partition."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property, lru_cache
from typing import Any

import numpy as np

from fairverify._evidence.certificate.checker.claims import require
from fairverify._evidence.certificate.format import FAVOURABLE, OPEN, UNFAVOURABLE
from fairverify._ir.arrays import Bools, Floats, Ints
from fairverify._ir.model import LEAF, Model, Sum, Tree

# For each variable, its cells as the bits of an integer.
Box = tuple[int, ...]
# The boxes of a partition, by their mark.
Parts = dict[str, list[Box]]
# From a slice, a count and a generator to the cells of so many of its members.
Draw = Callable[[int, int, np.random.Generator], list[Ints]]
# In bytes, for the tables that are kept to be used again.
_MEMORY = 2**27
# The rows decided together, and the bits that the tests' answers for them may take.
BLOCK, _MOST_BITS = 2**16, 2**31
_MOST_EDGES = 8


def as_bytes(cells: int) -> bytes:
    """Make a key for a cache. Python gives all runs of bits in an integer only 61 x 61 hashes."""
    return cells.to_bytes((cells.bit_length() + 7) // 8, "little")


def flags(cells: bytes, size: int) -> Bools:
    """For each of a variable's cells, whether it is among these."""
    padded = np.frombuffer(cells.ljust(size // 8 + 1, b"\0"), np.uint8)
    return np.unpackbits(padded, count=size, bitorder="little").view(np.bool_)


def favoured(model: Model, cells: Sequence[Ints]) -> Bools:
    """Decide each row, given one column of cells per variable."""
    block = min(BLOCK, _MOST_BITS // (len(model.splits) + 1) + 1)
    decisions = np.zeros(len(cells[0]), np.bool_)
    for first in range(0, len(decisions), block):
        columns = [column[first : first + block] for column in cells]
        count = len(columns[0])
        going_left = _tests(model, columns)
        totals = np.tile(start(model), (count, 1))
        values = np.empty_like(totals)
        for tree, term in zip(model.trees, values_by_cell(model), strict=True):
            places, table = (columns[term[0]], term[1]) if term else _ends(tree, going_left, count)
            # Every place is in range, and "clip" lets numpy write straight to `values`.
            totals += table.astype(totals.dtype).take(places, 0, values, "clip")
        decisions[first : first + block] = favours(model, totals)
    return decisions


@lru_cache(1)
def values_by_cell(model: Model) -> list[tuple[int, Floats] | None]:
    """Give for each tree that reads only one variable: that, and the tree's value in each cell."""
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
    """Give the rows that a test sends left. Rows are bits, so that one step takes many."""
    sizes = [variable.size for variable in model.variables]
    columns = [*map(np.asarray, cells, map(np.min_scalar_type, sizes))]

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
            inside = inside ^ below(variable, edge)
            edges = edges ^ 1 << edge
        return inside

    return going_left


def _ends(tree: Tree, going_left: Callable[[int], Ints], count: int) -> tuple[Ints, Floats]:
    """Give each row's place among the leaves, and their values from left to right.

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
            node = left[node]
            rows = staying
        leaves.append(node)
    places = np.zeros(count, np.min_scalar_type(len(leaves)))
    for ones in reversed(digits):
        places += places
        places += np.unpackbits(ones, count=count)
    return places, tree.value[leaves]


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


def checked_parts(partition: Any, model: Model) -> Parts:
    """Check that a partition covers the space with parts of the classes that it claims.

    The nodes are a binary tree, root first and left before right. A split divides its box in two,
    so the parts cover the space without overlap exactly if the list is one whole tree.
    """
    splits = [_split(entry, model) for entry in partition["splits"]]
    leaves = _Leaves(model)
    parts: Parts = {FAVOURABLE: [], UNFAVOURABLE: [], OPEN: []}
    pending = [leaves.whole]
    for position, node in enumerate(partition["nodes"]):
        require(pending, f"the partition overlaps: node {position} has no space left to divide")
        box = pending.pop()
        if type(node) is int and 0 <= node < len(splits):
            variable, left = splits[node]
            for side in (~left, left):
                pending.append((*box[:variable], box[variable] & side, *box[variable + 1 :]))
            continue
        require(node in parts, f"node {position} is no split or class")
        if all(box):
            holds = node == OPEN or leaves.always(box, favourable=node == FAVOURABLE)
            require(holds, f"the part at node {position} does not have the class claimed")
            parts[node].append(box)
    require(not pending, "the partition does not cover the space")
    return parts


def _split(entry: Any, model: Model) -> tuple[int, int]:
    variable = entry["variable"]
    left = 0
    require(0 <= variable < len(model.variables), "a split names no variable")
    for first, stop in entry["left"]:
        require(0 <= first < stop <= model.variables[variable].size, "a split names no cell")
        left |= (1 << stop) - (1 << first)
    return variable, left


class _Leaves:
    """Every leaf that some input reaches, tree by tree, with the cells that its path allows."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.whole: Box = tuple(variable.domain for variable in model.variables)
        # For each variable: the leaves whose path tests it, and the cells that each allows.
        self._tested: list[dict[int, int]] = [{} for _ in self.whole]
        self._distinct = cache(self._distinct_sets)
        self._meeting = lru_cache(_MEMORY // sum(len(t.split) for t in model.trees))(self._meets)

    def always(self, box: Box, *, favourable: bool) -> bool:
        """Whether every input in the box gets this class.

        Rounded addition never decreases when a term grows, so it is enough that the class wins on
        the leaves that are worst for it.
        """
        columns, first_leaves = self._listed
        reached = np.ones(len(columns[0]), np.bool_)
        for variable, cells in enumerate(box):
            if cells != self.whole[variable]:
                reached &= self._meeting(variable, as_bytes(cells))
        chosen = reached.nonzero()[0]
        # A box that is not empty reaches a leaf of every tree.
        first_chosen = chosen.searchsorted(first_leaves)
        second = favourable == bool(self.model.favourable)
        totals = start(self.model)
        for column, values in enumerate(columns):
            # The last column speaks for the second class, and any other against it.
            worst = np.minimum if second == (column == len(columns) - 1) else np.maximum
            terms = worst.reduceat(values.take(chosen), first_chosen)
            totals[column] = np.concatenate([totals[column : column + 1], terms]).cumsum()[-1]
        if isinstance(self.model.scoring, Sum):
            totals += self.model.scoring.slack * (-1 if second else 1)
        return bool(favours(self.model, totals[None]) == favourable)

    def _meets(self, variable: int, cells: bytes) -> Bools:
        """Whether each leaf's path allows any of these cells."""
        leaves, sets, set_of_leaf = self._distinct(variable)
        meets = np.ones(len(self._listed[0][0]), np.bool_)
        meets[leaves] = (sets & int.from_bytes(cells, "little")).astype(np.bool_)[set_of_leaf]
        return meets

    def _distinct_sets(self, variable: int) -> tuple[Ints, Any, Ints]:
        allowed = self._tested[variable]
        sets, places = np.unique(np.array([*allowed.values()], object), return_inverse=True)
        return np.array([*allowed], np.intp), sets, places

    @cached_property
    def _listed(self) -> tuple[Floats, Ints]:
        """Walk the trees. Gives the leaves' values by column, and each tree's first leaf."""
        values = []
        firsts = [0]
        for tree in self.model.trees:
            left, right, tests = tree.left.tolist(), tree.right.tolist(), tree.split.tolist()
            found = list[int]()
            pending = [(0, dict[int, int]())]
            while pending:
                node, path = pending.pop()
                if tests[node] == LEAF:
                    for variable, cells in path.items():
                        self._tested[variable][firsts[-1] + len(found)] = cells
                    found.append(node)
                    continue
                split = self.model.splits[tests[node]]
                cells = path.get(split.variable, self.whole[split.variable])
                for child, side in ((left[node], split.left), (right[node], ~split.left)):
                    if cells & side:
                        pending.append((child, {**path, split.variable: cells & side}))
            values.append(tree.value[found])
            firsts.append(firsts[-1] + len(found))
        columns = np.concatenate(values).T.astype(start(self.model).dtype, order="C")
        return columns, np.array(firsts[:-1])
