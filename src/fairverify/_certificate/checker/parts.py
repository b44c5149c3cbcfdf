"""That a partition covers the space without overlap, and that each part has the class claimed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np

from fairverify._certificate.checker.claims import require
from fairverify._certificate.format import FAVOURABLE, OPEN, UNFAVOURABLE
from fairverify._ir.model import LEAF, Model, Sum, Tree

# For each variable, its cells as the bits of an integer.
Box = tuple[int, ...]


def checked_parts(partition: Any, model: Model) -> list[tuple[Box, str]]:
    """Each part that holds any input, with its mark.

    The nodes are a binary tree, root first and left before right. A split divides its box in two,
    so the parts cover the space without overlap exactly if the list is one whole tree.
    """
    splits = [_split(entry, model) for entry in partition["splits"]]
    reach = _Reach(model)
    pending = [tuple(variable.domain for variable in model.variables)]
    parts = []
    for position, node in enumerate(partition["nodes"]):
        require(pending, f"the partition overlaps: node {position} has no space left to divide")
        box = pending.pop()
        if type(node) is int and 0 <= node < len(splits):
            variable, left = splits[node]
            pending += [narrowed(box, variable, ~left), narrowed(box, variable, left)]
            continue
        require(node in (FAVOURABLE, UNFAVOURABLE, OPEN), f"node {position} is no split or class")
        if all(box):
            holds = node == OPEN or reach.always(
                box, (node == FAVOURABLE) == bool(model.favourable)
            )
            require(holds, f"the part at node {position} does not have the class claimed")
            parts.append((box, node))
    require(not pending, "the partition does not cover the space")
    return parts


def narrowed(box: Box, variable: int, cells: int) -> Box:
    return (*box[:variable], box[variable] & cells, *box[variable + 1 :])


def favoured(model: Model, cells: Sequence[int], trees: Sequence[list[Any]]) -> bool:
    """The model's decision on one row, given each tree's `nodes`."""
    leaves = []
    for nodes in trees:
        split, left, right, value = nodes[0]
        while split:
            split, left, right, value = nodes[
                left if split.left >> cells[split.variable] & 1 else right
            ]
        leaves.append(value)
    return second_wins(model, list(zip(*leaves, strict=True))) == bool(model.favourable)


def nodes(model: Model, tree: Tree) -> list[Any]:
    """Each node's split (None at a leaf), children and values."""
    splits = [None if index == LEAF else model.splits[index] for index in tree.split.tolist()]
    return list(
        zip(splits, tree.left.tolist(), tree.right.tolist(), tree.value.tolist(), strict=True)
    )


def second_wins(model: Model, columns: Sequence[Sequence[float]]) -> bool:
    """The library's own arithmetic on one leaf per tree. Its rounding is part of the model."""
    if isinstance(model.scoring, Sum):
        terms = np.array([model.scoring.base, *columns[0]], model.scoring.precision)
        return float(np.add.accumulate(terms)[-1]) >= model.scoring.cutoff
    first, second = (np.add.accumulate(column)[-1] / len(column) for column in columns)
    return bool(second > first)


def _split(entry: Any, model: Model) -> tuple[int, int]:
    variable, left = entry["variable"], 0
    require(0 <= variable < len(model.variables), "a split names no variable")
    for start, stop in entry["left"]:
        require(0 <= start < stop <= model.variables[variable].size, "a split names no cell")
        left |= (1 << stop) - (1 << start)
    return variable, left


def _leaves(model: Model, tree: Tree) -> Iterator[tuple[list[float], Box]]:
    every = nodes(model, tree)
    pending = [(0, tuple(variable.domain for variable in model.variables))]
    while pending:
        node, box = pending.pop()
        split, left, right, value = every[node]
        if split:
            pending.append((left, narrowed(box, split.variable, split.left)))
            pending.append((right, narrowed(box, split.variable, ~split.left)))
        elif all(box):
            yield value, box


class _Reach:
    """The leaves that a box can reach: for each class column and tree, bits in order of value."""

    def __init__(self, model: Model) -> None:
        self.model = model
        trees = [list(_leaves(model, tree)) for tree in model.trees]
        self.values: list[list[float]] = []
        # For each ranking and variable: the leaves that have each set of cells.
        self.leaves: list[list[dict[int, int]]] = []
        for column in range(model.trees[0].value.shape[1]):
            for leaves in trees:
                ranked = sorted((value[column], box) for value, box in leaves)
                self.values.append([value for value, _ in ranked])
                self.leaves.append([defaultdict(int) for _ in model.variables])
                for rank, (_, box) in enumerate(ranked):
                    for having, cells in zip(self.leaves[-1], box, strict=True):
                        having[cells] |= 1 << rank
        self.meeting = cache(self._meeting)

    def always(self, box: Box, second: bool) -> bool:
        """Whether every input in the box gets this class.

        Rounded addition never decreases when a term grows, so it is enough that the class wins on
        the leaves that are worst for it.
        """
        reached = self.meeting(0, box[0])
        for variable in range(1, len(box)):
            if box[variable] != self.model.variables[variable].domain:
                reached = list(map(int.__and__, reached, self.meeting(variable, box[variable])))
        count, worst = len(self.model.trees), []
        for start in range(0, len(reached), count):
            # The last column speaks for the second class, and any other against it.
            lowest = second == (start + count == len(reached))
            pairs = zip(self.values[start : start + count], reached[start:], strict=False)
            worst.append(
                [v[(bits & -bits if lowest else bits).bit_length() - 1] for v, bits in pairs]
            )
        return second_wins(self.model, worst) == second

    def _meeting(self, variable: int, cells: int) -> list[int]:
        return [
            sum(bits for own, bits in by_variable[variable].items() if own & cells)
            for by_variable in self.leaves
        ]
