"""The layout for shallow trees: 256 rows pass every node together, a byte for each row.

A *spine* is a node that is no left child, with the chain of left children below it. It ends in
one leaf. Each row holds the number of its spine, and moves to another when a node on that spine
sends it right. Parents come before children, so one sweep brings every row to its leaf's spine.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fairverify._ir.arrays import Floats, Ints
from fairverify._ir.model import Model
from fairverify._ir.variables import cell_flags
from fairverify._ir.walk import Nodes
from fairverify._jit import entry_point
from fairverify._models.prediction.packed import Packed, as_prefix

_LANES = 256
# The tests of one tree, and the cuts in one column of bytes.
_MOST_IN_A_BYTE = 255
_TREES_AT_ONCE = 4
# Past these sizes, filling the columns costs more than walking the trees.
_MOST_COLUMNS_PER_TREE, _MOST_CODES = 16, 1 << 26
_BYTES, _WORDS = ir.VectorType(ir.IntType(8), _LANES), ir.VectorType(ir.IntType(32), _LANES // 4)


def _sweep_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """LLVM splits the vectors to suit any processor's registers."""
    columns, nodes, reached = (
        context.make_array(kind)(context, builder, value).data
        for kind, value in zip(signature.args[:3], arguments, strict=False)
    )
    zeros = ir.Constant(_WORDS, None)

    def lanes_at(pointer: Any) -> Any:
        return builder.bitcast(pointer, _BYTES.as_pointer())

    def repeated(word: Any) -> Any:
        first = builder.insert_element(zeros, word, word.type(0))
        return builder.bitcast(builder.shuffle_vector(first, zeros, zeros), _BYTES)

    with builder.goto_entry_block():
        spines = builder.alloca(_BYTES)
    builder.store(ir.Constant(_BYTES, None), spines)
    with cgutils.for_range(builder, arguments[3]) as loop:
        record = builder.mul(loop.index, loop.index.type(4))
        column, cut, spine, right = (
            builder.load(builder.gep(nodes, [builder.add(record, record.type(field))]))
            for field in range(4)
        )
        codes = builder.load(lanes_at(builder.gep(columns, [column])), align=1)
        now = builder.load(spines)
        moves = builder.and_(
            builder.icmp_signed(">", codes, repeated(cut)),
            builder.icmp_signed("==", now, repeated(spine)),
        )
        builder.store(builder.select(moves, repeated(right), now), spines)
    builder.store(builder.load(spines), lanes_at(reached), align=1)
    return context.get_dummy_value()


_sweep: Any = intrinsic(
    lambda context, columns, nodes, reached, count: (
        types.void(columns, nodes, reached, types.int64),
        _sweep_code,
    )
)


@entry_point
def _add_swept_leaves(
    block: Ints,
    count: int,
    sources: Ints,
    codes: Ints,
    first_node: Ints,
    nodes: Ints,
    values: Floats,
    totals: Floats,
    columns: Ints,
    reached: Ints,
) -> None:
    """`columns` and `reached` are scratch. Indices are unsigned, or counted from 0."""
    for start in range(0, count, _LANES):
        for slot in range(len(sources)):
            cells, table = block[sources[slot, 0], start:], codes[sources[slot, 1] :]
            column = columns[slot * _LANES :]
            for lane in range(_LANES):
                column[lane] = table[cells[lane]]
        for tree in range(0, len(first_node) - 1, _TREES_AT_ONCE):
            for slot in range(_TREES_AT_ONCE):
                first, stop = first_node[tree + slot], first_node[tree + slot + 1]
                _sweep(columns, nodes[4 * first :], reached[slot * _LANES :], stop - first)
            for side in range(len(values)):
                leaves, total = values[side], totals[side, start:]
                # A tree has one more leaf than it has tests.
                a, b = leaves[first_node[tree] + tree :], leaves[first_node[tree + 1] + tree + 1 :]
                c = leaves[first_node[tree + 2] + tree + 2 :]
                d = leaves[first_node[tree + 3] + tree + 3 :]
                for lane in range(_LANES):
                    so_far = total[lane] + a[reached[lane]] + b[reached[lane + _LANES]]
                    so_far += c[reached[lane + 2 * _LANES]]
                    total[lane] = so_far + d[reached[lane + 3 * _LANES]]


class ByteColumns:
    """Every test as "this column's byte is above that cut". A table gives a cell's byte.

    Up to 255 neighbouring cuts of a variable share a column. Any other set has its own.
    """

    def __init__(self, model: Model) -> None:
        # A variable, then a turn and the column's first cell, or None and the set that goes left.
        self.numbers: dict[tuple[int, int | None, int], int] = {}
        # For each split, its column and its cut.
        self.tests: list[tuple[int, int]] = []
        for split in model.splits:
            turn, length = as_prefix(split, model.variables[split.variable].size) or (0, 0)
            cut = (length - 1) % _MOST_IN_A_BYTE if length else 0
            key = (
                (split.variable, turn, length - 1 - cut)
                if length
                else (split.variable, None, split.left)
            )
            self.tests.append((self.numbers.setdefault(key, len(self.numbers)), cut))
        self.sizes = [model.variables[variable].size for variable, _, _ in self.numbers]

    def tables(self) -> Ints:
        tables = [
            ~cell_flags(given, size)
            if turn is None
            else ((np.arange(size) + turn) % size - given).clip(0, _MOST_IN_A_BYTE)
            for (_, turn, given), size in zip(self.numbers, self.sizes, strict=True)
        ]
        return _signed(np.concatenate(tables, dtype=np.uint8, casting="unsafe"))


def _signed(codes: Ints) -> Ints:
    """Keeps their order when they are read as signed, which is how processors compare bytes."""
    return codes ^ 0x80


class SweptTrees(Packed):
    @classmethod
    def of(cls, model: Model) -> "SweptTrees | None":
        """None where the model does not suit this layout."""
        if any(len(tree.split) > 2 * _MOST_IN_A_BYTE + 1 for tree in model.trees):
            return None
        columns = ByteColumns(model)
        is_narrow = len(columns.sizes) <= _MOST_COLUMNS_PER_TREE * len(model.trees)
        return cls(model, columns) if is_narrow and sum(columns.sizes) <= _MOST_CODES else None

    def __init__(self, model: Model, columns: ByteColumns) -> None:
        super().__init__(model, nodes := Nodes(model.trees))
        self._codes = columns.tables()
        places = [self.places[variable] for variable, _, _ in columns.numbers]
        self._sources = np.column_stack([places, np.cumsum([0, *columns.sizes[:-1]])])

        inner, leaves = np.flatnonzero(~nodes.is_leaf), np.flatnonzero(nodes.is_leaf)
        tree_of = np.repeat(np.arange(len(nodes.roots)), [len(tree.split) for tree in model.trees])
        # Trees that are added to fill up the last batch have one leaf, of 0.
        trees = len(nodes.roots) + -len(nodes.roots) % _TREES_AT_ONCE
        self._first_node = tree_of[inner].searchsorted(np.arange(trees + 1))
        rights = np.arange(1, len(inner) + 1) - self._first_node[tree_of[inner]]
        spines = np.zeros(len(tree_of), np.int64)
        spines[nodes.right[inner]] = rights
        for parents, lefts, _ in nodes.levels:
            spines[lefts] = spines[parents]

        column, cut = np.array(columns.tests)[nodes.split[inner]].T
        # A byte four times over is spread across a vector by a plain load.
        fields = [byte * 0x01010101 for byte in (_signed(cut), spines[inner], rights)]
        self._nodes = np.column_stack([column * _LANES, *fields]).astype(np.uint32).ravel()
        by_node = self.values
        self.values = np.zeros((len(by_node), len(inner) + trees), by_node.dtype)
        slots = self._first_node[tree_of[leaves]] + tree_of[leaves] + spines[leaves]
        self.values[:, slots] = by_node[:, leaves]

    def _add_leaves(self, block: Ints, count: int, totals: Floats) -> None:
        trees = self._sources, self._codes, self._first_node, self._nodes, self.values
        scratch = _aligned(len(self._sources) * _LANES), _aligned(_TREES_AT_ONCE * _LANES)
        _add_swept_leaves(block, count, *trees, totals, *scratch)


def _aligned(size: int) -> Ints:
    """Bytes that start on a cache line, so that no vector straddles two."""
    spare = np.empty(size + 64, np.uint8)
    return spare[-spare.ctypes.data % 64 :][:size]
