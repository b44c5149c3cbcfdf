"""A pair problem in the arrays that kernels read: one forest, and its pairs of leaves.

A varying variable becomes two *axes*, one for each input, and a tree that tests it becomes two
trees. Any other variable is one axis, and any other tree adds to both inputs' scores. A rule is a
tree too, whose forbidden leaves cost more than all the others can make up.

The axes' valid cells are numbered in one sequence of *slots*, with an empty slot after each axis.
A *pair* is two leaves of one tree that the two inputs can reach together.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fairverify._clock import Clock
from fairverify._engines.pairs import ACCEPTED, REFUSED, PairProblem, Rule, Test
from fairverify._ir.margin import integer_margin
from fairverify._ir.model import LEAF, Model, SoftVote, Tree
from fairverify._ir.variables import CellSet, cell_flags, runs
from fairverify._ir.walk import Nodes
from fairverify._jit import Array, Record, as_int, entry_point, kernel

NONE = -1
_SCORE_BITS = 42
FORBIDDEN = 2 ** (_SCORE_BITS + 2)
# A mask stands for a set of axes. Each is the bit of its remainder by this.
MASK_BITS = 61
# In a mask: one of the axes is of a varying variable.
VARIES = 1 << MASK_BITS
# The slots of an axis from `start` to before `stop`, but for those in some rows of `holes`.
_CONDITION = ("axis", "start", "stop", "first_hole", "end_hole")
# A node's condition is the one that leads into it.
NODE = np.dtype([(name, np.int32) for name in (*_CONDITION, "left", "right", "parent")])
# What a leaf adds to each input's score, and the axes that its path tests.
PAYLOAD = np.dtype([(name, np.int64) for name in ("refused", "accepted", "mask")])
# `rise` is the accepted input's score, and `fall` is minus the refused one's.
PAIR = np.dtype(
    [(name, np.int64) for name in ("rise", "fall", "mask")]
    + [(name, np.int32) for name in ("first", "second")]
)
# In a mask: the accepted input's leaf may be the better one.
GAINS = 2 * VARIES
# A tree with more than its share of these is bounded for each input apart, which is looser.
_MOST_PAIRS = 8_000_000


class Forest(NamedTuple):
    nodes: Array
    holes: Array
    payloads: Array
    # The model's trees come first, and the rules from `first_rule` on.
    roots: Array
    first_rule: int
    first_slot: Array
    # By axis: whether its last slot is the missing value.
    has_missing: Array
    # With scores beyond these, a pair is a witness whatever the library's rounding.
    surely_refused: int
    surely_accepted: int
    # With scores short of these, it is none.
    most_refused: int
    least_accepted: int


@dataclass(frozen=True, eq=False)
class Layout:
    forest: Forest
    # By side and variable: its axis.
    axes: Array
    # By slot: the variable's cell.
    cells: Array
    # By side and tree of the model: its root in the forest.
    roots: Array
    # By node of the model's trees: two values whose rise can only help towards acceptance.
    merits: Array


def lay_out(problem: PairProblem) -> Layout | None:
    """Give None if the rules leave some variable without a cell."""
    model, count = problem.models[REFUSED], len(problem.domains)
    varying = sorted(problem.varying)
    axes = np.tile(np.arange(count), (2, 1))
    axes[ACCEPTED, varying] = count + np.arange(len(varying))
    variable_of = [*range(count), *varying]
    domains = [problem.domains[variable] for variable in variable_of]
    is_varying = np.array([*(s.variable in problem.varying for s in model.splits), False])
    tests = [(s.variable, s.left) for s in model.splits]
    copied = np.where(is_varying, len(tests) + is_varying.cumsum() - 1, np.arange(len(is_varying)))
    tests += [(int(axes[ACCEPTED, v]), cells) for v, cells in tests if v in problem.varying]
    rules = []
    for rule in problem.rules:
        if isinstance(rule, Test) and rule.yes is True and rule.no is False:
            domains[axes[rule.side, rule.variable]] &= rule.cells
        else:
            rules.append(_rule_tree(rule, axes, tests))
    if not all(domains):
        return None
    missing = [1 << v.missing for v in model.variables] + [0] * (count - len(model.variables))
    slots = _Slots(domains, [missing[variable] for variable in variable_of], tests)

    margins = [integer_margin(model, _SCORE_BITS)] * 2
    if problem.models[ACCEPTED] is not model:
        margins[ACCEPTED] = integer_margin(problem.models[ACCEPTED], _SCORE_BITS)
    doubled = [index for index, tree in enumerate(model.trees) if is_varying[tree.split].any()]
    trees = [*model.trees, *(model.trees[index] for index in doubled), *rules]
    first_rule = len(trees) - len(rules)
    tree_of = np.repeat(np.arange(len(trees)), [len(tree.split) for tree in trees])
    is_copy = (tree_of >= len(model.trees)) & (tree_of < first_rule)
    flat = Nodes(trees)
    flat.split[is_copy] = copied[flat.split[is_copy]]
    bits = 1 << np.arange(len(domains)) % MASK_BITS | VARIES * np.isin(variable_of, varying)
    nodes, payloads = _linked(flat, slots.conditions, bits)

    by_tree = margins[REFUSED].scores
    scores = np.concatenate(
        [*by_tree, *(by_tree[index] for index in doubled), *(r.value[:, 0] for r in rules)]
    )
    payloads["refused"][:-1] = np.where(tree_of < first_rule, scores * ~is_copy, -scores)
    payloads["accepted"][:-1] = scores * ~np.isin(tree_of, doubled)
    forest = Forest(
        nodes,
        np.array(slots.holes, np.int32).reshape(-1, 2),
        payloads,
        flat.roots,
        first_rule,
        slots.first,
        slots.has_missing,
        surely_refused=margins[REFUSED].reject,
        surely_accepted=margins[ACCEPTED].accept,
        most_refused=margins[REFUSED].accept - 1,
        least_accepted=margins[ACCEPTED].reject + 1,
    )
    by_side = np.tile(flat.roots[: len(model.trees)], (2, 1))
    by_side[ACCEPTED, doubled] = flat.roots[len(model.trees) : first_rule]
    return Layout(forest, axes, slots.cells, by_side, _merits(model))


class _Slots:
    """Numbers the valid cells, and restates both sides of each test as a condition on slots."""

    def __init__(
        self, domains: list[CellSet], missing: list[CellSet], tests: Sequence[tuple[int, CellSet]]
    ) -> None:
        # A missing value that every test treats like some number needs no slot of its own.
        alike = [cells & ~gap for cells, gap in zip(domains, missing, strict=True)]
        for axis, cells in tests:
            alike[axis] &= cells if cells & missing[axis] else ~cells
        self._domains = [
            cells & ~gap if other else cells
            for cells, gap, other in zip(domains, missing, alike, strict=True)
        ]
        self.has_missing = np.array(
            [bool(cells & missing[a]) for a, cells in enumerate(self._domains)]
        )
        valid = [np.flatnonzero(cell_flags(d, d.bit_length())) for d in self._domains]
        self.cells = np.concatenate([np.append(cells, NONE) for cells in valid])
        self.first = np.cumsum([0, *(len(cells) + 1 for cells in valid)])
        self.holes: list[tuple[int, int]] = []
        sides = [self._condition(axis, side) for axis, cells in tests for side in (cells, ~cells)]
        self.conditions = np.array(sides, np.int32).reshape(-1, 2, len(_CONDITION))

    def _condition(self, axis: int, cells: CellSet) -> tuple[int, ...]:
        domain, first = self._domains[axis], int(self.first[axis])
        edges: list[int] = []
        for run in runs(cells & domain):
            start, stop = (first + (domain & (1 << cell) - 1).bit_count() for cell in run)
            edges[-1:] = [stop] if edges[-1:] == [start] else [*edges[-1:], start, stop]
        start, *inner, stop = edges or [first, first]
        self.holes += zip(inner[::2], inner[1::2], strict=True)
        return axis, start, stop, len(self.holes) - len(inner) // 2, len(self.holes)


def _rule_tree(rule: Rule, axes: Array, tests: list[tuple[int, CellSet]]) -> Tree:
    """Make a rule into a tree, and add its tests to the list."""
    pending, rows = [rule], []
    for node in pending:
        if isinstance(node, Test):
            rows.append((len(pending), len(pending) + 1, len(tests), 0))
            tests.append((int(axes[node.side, node.variable]), node.cells))
            pending += [node.yes, node.no]
        else:
            rows.append((LEAF, LEAF, LEAF, 0 if node else -FORBIDDEN))
    left, right, split, value = np.array(rows).T
    return Tree(left, right, split, value[:, None])


def _linked(flat: Nodes, conditions: Array, bits: Array) -> tuple[Array, Array]:
    """Make the nodes, and payloads with their masks. A parent skips conditions that always hold."""
    # One more node, a leaf on its own, is the partner of leaves that need none.
    nodes, payloads = np.zeros(flat.size + 1, NODE), np.zeros(flat.size + 1, PAYLOAD)
    nodes["left"] = nodes["right"] = nodes["parent"] = NONE
    masks, is_skipped = payloads["mask"], np.zeros(len(nodes), np.bool_)
    for inner, left, right in flat.levels:
        nodes["left"][inner], nodes["right"][inner] = left, right
        for field, sides in zip(_CONDITION, conditions[flat.split[inner]].T, strict=True):
            nodes[field][left], nodes[field][right] = sides
        parents = np.where(is_skipped[inner], nodes["parent"][inner], inner)
        for child, other in ((left, right), (right, left)):
            is_skipped[child] = nodes["start"][other] == nodes["stop"][other]
            nodes["parent"][child] = parents
            masks[child] = masks[parents] | bits[nodes["axis"][child]] * ~is_skipped[child]
    return nodes, payloads


def _merits(model: Model) -> Array:
    values = np.concatenate([tree.value for tree in model.trees]).astype(np.float64)
    signs = [-1.0, 1.0] if isinstance(model.scoring, SoftVote) else [1.0, 1.0]
    return values * signs if model.favourable else -values * signs


@kernel
def holds_at(condition: Record, holes: Array, slot: int) -> bool:
    is_inside = (condition.start <= slot) & (slot < condition.stop)
    for hole in range(condition.first_hole, condition.end_hole):
        is_inside &= (slot < holes[hole, 0]) | (holes[hole, 1] <= slot)
    return bool(is_inside)


@kernel
def next_edge(condition: Record, holes: Array, slot: int, limit: int) -> int:
    """The next slot, up to a limit, at which the condition may start or cease to hold."""
    if slot < condition.start:
        return int(min(condition.start, limit))
    for hole in range(condition.first_hole, condition.end_hole):
        if slot < holes[hole, 1]:
            return int(min(holes[hole, int(slot >= holes[hole, 0])], limit))
    return int(min(condition.stop, limit)) if slot < condition.stop else limit


@kernel
def leaf_of(nodes: Array, holes: Array, point: Array, node: int) -> int:
    """Where a point, which is one slot for each axis, goes from this node."""
    while nodes[node].left != NONE:
        left, right = nodes[node].left, nodes[node].right
        node = left if holds_at(nodes[left], holes, point[nodes[left].axis]) else right
    return node


def list_pairs(layout: Layout, clock: Clock) -> tuple[Array, Array]:
    """All pairs, and the start of each *factor*: a run of pairs of which a point has just one."""
    forest, blank = layout.forest, len(layout.forest.nodes) - 1
    pairs, starts = np.empty(_MOST_PAIRS + 2 * blank, PAIR), [0]
    room = _MOST_PAIRS // max(forest.first_rule - layout.roots.shape[1], 1)
    pending = np.empty((2, blank + 1), np.int64)

    def add(first: int, second: int, most: int) -> bool:
        place = pairs[starts[-1] : starts[-1] + most]
        if (count := _pair_up(forest, layout.merits, first, second, pending, place)) != NONE:
            starts.append(starts[-1] + count)
        return count != NONE

    with clock.paused():
        # With no room this only loads the kernel.
        add(blank, blank, 0)
    for first, second in layout.roots.T.tolist():
        clock.check()
        if first == second:
            add(blank, first, blank)
        elif not add(first, second, room):
            add(blank, first, blank)
            add(blank, second, blank)
            pairs["mask"][starts[-2] : starts[-1]] |= GAINS
    for root in forest.roots[forest.first_rule :].tolist():
        add(blank, root, blank)
    return pairs[: starts[-1]], np.array(starts)


@entry_point
def _pair_up(
    forest: Forest, merits: Array, first_root: int, second_root: int, pending: Array, pairs: Array
) -> int:
    """Write each leaf of one tree with the leaves of another that go with it. NONE if too many."""
    nodes, payloads, blank = forest.nodes, forest.payloads, len(forest.nodes) - 1
    count, firsts = 0, 1
    pending[0, 0] = first_root
    while firsts:
        firsts -= 1
        first = pending[0, firsts]
        if nodes[first].left != NONE:
            firsts = _push_children(forest, first, blank, pending[0], firsts)
            continue
        pending[1, 0], seconds = second_root, 1
        while seconds:
            seconds -= 1
            second = pending[1, seconds]
            if nodes[second].left != NONE:
                seconds = _push_children(forest, second, first, pending[1], seconds)
            elif payloads[second].accepted != -FORBIDDEN:
                if count == len(pairs):
                    return NONE
                pair, count = pairs[count], count + 1
                pair.rise = payloads[first].accepted + payloads[second].accepted
                pair.fall = -payloads[first].refused - payloads[second].refused
                pair.mask = payloads[first].mask | payloads[second].mask
                pair.first, pair.second = first, second
                twin = second - second_root + first_root
                if twin == first and not pair.mask & VARIES:
                    pair.first = blank
                elif first != blank and (
                    merits[twin, 0] > merits[first, 0] or merits[twin, 1] > merits[first, 1]
                ):
                    pair.mask |= GAINS
    return count


@kernel
def _push_children(forest: Forest, node: int, partner: int, pending: Array, count: int) -> int:
    """Add the children that no condition on the path to a partner rules out."""
    nodes = forest.nodes
    for child in (nodes[node].right, nodes[node].left):
        fits, above = nodes[child].start < nodes[child].stop, partner
        while fits and nodes[above].parent != NONE:
            if nodes[above].axis == nodes[child].axis:
                fits = _overlap(nodes[above], nodes[child], forest.holes)
            above = nodes[above].parent
        pending[count] = child
        count += fits
    return count


@kernel
def _overlap(first: Record, second: Record, holes: Array) -> bool:
    slot, stop = as_int(max(first.start, second.start)), as_int(min(first.stop, second.stop))
    while slot < stop:
        if holds_at(first, holes, slot) and holds_at(second, holes, slot):
            return True
        slot = next_edge(first, holes, slot, next_edge(second, holes, slot, stop))
    return False
