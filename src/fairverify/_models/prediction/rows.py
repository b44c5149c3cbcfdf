"""A model's decisions on many rows, by numpy or through a compiled layout of its trees."""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np

from fairverify._ir.arrays import Bools, CellColumns
from fairverify._ir.model import CalledModel, Model, Tree
from fairverify._ir.walk import favoured_rows
from fairverify._models.prediction.packed import BLOCK_ROWS, Packed

# The numpy walk's seconds per node and per row and tree, against the time that numba takes to load.
_NODE_COST, _ROW_COST, _LOAD_COST = 4e-6, 5e-8, 0.5
# By first tree, since models that differ only in their favourable class share a layout.
_packed: WeakKeyDictionary[Tree, Packed] = WeakKeyDictionary()


def favoured(model: Model, cells: CellColumns, jobs: int | None = None) -> Bools:
    """Whether each row gets the favourable class: `favoured_rows`, but quick on big jobs."""
    if isinstance(model, CalledModel):
        assert model.call is not None
        return model.call(cells) if model.favourable else ~model.call(cells)
    count, packed = len(cells[0]), _known(model)
    if packed is None and len(model.trees) > 1:
        plain_cost = node_count(model) * _NODE_COST + count * len(model.trees) * _ROW_COST
        packed = pack(model) if plain_cost >= _LOAD_COST else None
    if packed is None or not count:
        return favoured_rows(model, cells)
    decide, starts = partial(packed.second_wins, cells), range(0, count, BLOCK_ROWS)
    if jobs == 1 or len(starts) == 1:
        second = np.concatenate(list(map(decide, starts)))
    else:
        with ThreadPoolExecutor(jobs or cores()) as pool:
            second = np.concatenate(list(pool.map(decide, starts)))
    return second if model.favourable else ~second


def pack(model: Model) -> Packed | None:
    """Make `favoured` use compiled code for this model, however few the rows."""
    from fairverify._jit import DISABLED

    if DISABLED or not model.splits:
        return None
    if (packed := _known(model)) is None:
        from fairverify._models.prediction.swept import SweptTrees
        from fairverify._models.prediction.walked import WalkedTrees

        packed = _packed[model.trees[0]] = SweptTrees.of(model) or WalkedTrees(model)
    return packed


def _known(model: Model) -> Packed | None:
    packed = _packed.get(model.trees[0])
    return packed if packed and packed.serves(model) else None


def node_count(model: Model) -> int:
    return sum(len(tree.split) for tree in model.trees)


def nanoseconds_a_row(model: Model) -> float:
    """Roughly what a packed model takes. It sizes tasks, where a timing would not repeat."""
    trees, nodes = len(model.trees), node_count(model)
    return trees / 2 + min(nodes / 150, 6 * trees * math.log2(nodes / trees))


def cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
