"""That a partition covers the space with parts of the classes claimed."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from fairverify._evidence.certificate.checker.claims import require
from fairverify._evidence.certificate.checker.decisions import as_bytes, favours, start
from fairverify._evidence.certificate.format import FAVOURABLE, OPEN, UNFAVOURABLE
from fairverify._ir.arrays import Bools, Floats, Ints
from fairverify._ir.model import LEAF, Model, Sum

# For each variable, its cells as the bits of an integer.
Box = tuple[int, ...]
Parts = Sequence[tuple[Box, str]]
# In bytes, for the tables that are kept to be used again.
_MEMORY = 2**27


def checked_parts(partition: Any, model: Model) -> Parts:
    """Each part that holds any input, with its mark.

    The nodes are a binary tree, root first and left before right. A split divides its box in two,
    so the parts cover the space without overlap exactly if the list is one whole tree.
    """
    splits = [_split(entry, model) for entry in partition["splits"]]
    leaves = _Leaves(model)
    pending, parts = [leaves.whole], []
    for position, node in enumerate(partition["nodes"]):
        require(pending, f"the partition overlaps: node {position} has no space left to divide")
        box = pending.pop()
        if type(node) is int and 0 <= node < len(splits):
            variable, left = splits[node]
            pending += [_narrowed(box, variable, ~left), _narrowed(box, variable, left)]
            continue
        require(node in (FAVOURABLE, UNFAVOURABLE, OPEN), f"node {position} is no split or class")
        if all(box):
            holds = node == OPEN or leaves.always(box, favourable=node == FAVOURABLE)
            require(holds, f"the part at node {position} does not have the class claimed")
            parts.append((box, node))
    require(not pending, "the partition does not cover the space")
    return parts


def _narrowed(box: Box, variable: int, cells: int) -> Box:
    return (*box[:variable], box[variable] & cells, *box[variable + 1 :])


def _split(entry: Any, model: Model) -> tuple[int, int]:
    variable, left = entry["variable"], 0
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
        nodes = sum(len(tree.split) for tree in model.trees)
        self._meeting = lru_cache(_MEMORY // nodes + 1)(self._meets)

    def always(self, box: Box, *, favourable: bool) -> bool:
        """Whether every input in the box gets this class.

        Rounded addition never decreases when a term grows, so it is enough that the class wins on
        the leaves that are worst for it.
        """
        columns, first_leaves, _ = self._listed
        reached = np.ones(len(columns[0]), np.bool_)
        for variable, cells in enumerate(box):
            if cells != self.whole[variable]:
                reached &= self._meeting(variable, as_bytes(cells))
        chosen = reached.nonzero()[0]
        # A box that is not empty reaches a leaf of every tree.
        first_chosen = chosen.searchsorted(first_leaves)
        second, totals = favourable == bool(self.model.favourable), start(self.model)
        for column, values in enumerate(columns):
            # The last column speaks for the second class, and any other against it.
            worst = np.minimum if second == (column == len(columns) - 1) else np.maximum
            terms = worst.reduceat(values.take(chosen), first_chosen)
            totals[column] = np.add.accumulate(
                np.concatenate([totals[column : column + 1], terms])
            )[-1]
        if isinstance(self.model.scoring, Sum) and self.model.scoring.slack:
            totals += self.model.scoring.slack * (-1 if second else 1)
        return bool(favours(self.model, totals[None]) == favourable)

    def _meets(self, variable: int, cells: bytes) -> Bools:
        """Whether each leaf's path allows any of these cells."""
        columns, _, by_variable = self._listed
        sets, leaves, set_of = by_variable[variable]
        wanted, meets = int.from_bytes(cells, "little"), np.ones(len(columns[0]), np.bool_)
        meets[leaves] = np.array([own & wanted != 0 for own in sets], np.bool_)[set_of]
        return meets

    @cached_property
    def _listed(self) -> tuple[Floats, Ints, list[tuple[list[int], Ints, Ints]]]:
        """The leaves' values by column, each tree's first leaf, and what narrows each variable:
        the distinct sets of cells, the leaves that have one, and which they have.
        """
        values, first_leaves, count = [], [], 0
        having: list[dict[bytes, list[int]]] = [defaultdict(list) for _ in self.whole]
        for tree in self.model.trees:
            left, right, tests = tree.left.tolist(), tree.right.tolist(), tree.split.tolist()
            found: list[int] = []
            pending: list[tuple[int, dict[int, int]]] = [(0, {})]
            while pending:
                node, path = pending.pop()
                if tests[node] == LEAF:
                    for variable, cells in path.items():
                        having[variable][as_bytes(cells)].append(count + len(found))
                    found.append(node)
                    continue
                split = self.model.splits[tests[node]]
                cells = path.get(split.variable, self.whole[split.variable])
                for child, side in ((left[node], split.left), (right[node], ~split.left)):
                    if cells & side:
                        pending.append((child, {**path, split.variable: cells & side}))
            values.append(tree.value[found])
            first_leaves.append(count)
            count += len(found)
        by_variable: list[tuple[list[int], Ints, Ints]] = [
            (
                [int.from_bytes(cells, "little") for cells in own],
                np.array([leaf for leaves in own.values() for leaf in leaves], np.intp),
                np.repeat(np.arange(len(own)), np.array([*map(len, own.values())], np.intp)),
            )
            for own in having
        ]
        columns = np.concatenate(values).T.astype(start(self.model).dtype, order="C")
        return columns, np.array(first_leaves), by_variable
