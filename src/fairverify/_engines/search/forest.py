"""A model flattened into the arrays that kernels read.

All variables' cells are numbered in one sequence of *slots*, with an empty slot after each
variable. A set of cells is stored as its runs of slots. A *reference* below the number of leaves
names a leaf; any other, less that number, is the position of an inner node.
"""

from bisect import bisect_left, bisect_right
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from fairverify._ir.cells import runs
from fairverify._ir.margin import integer_margin
from fairverify._ir.model import LEAF, Model, Sum
from fairverify._ir.nodes import Nodes
from fairverify._ir.variables import Categorical
from fairverify._jit import Array

NONE = -1
SUM, SOFT_VOTE, SOFTMAX = range(3)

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


# Each stretch of cells as its first one and the one after its last. Bit sets would cost time and
# memory in proportion to the variable's size, for every node.
_Runs = tuple[tuple[int, int], ...]


class _Sets:
    """Numbers each distinct set of one variable's cells, the tests' left sets first."""

    def __init__(self, model: Model) -> None:
        self.listed = [(split.variable, tuple(runs(split.left))) for split in model.splits]
        self._edges = [[*chain.from_iterable(left)] for _, left in self.listed]
        sizes = (variable.size for variable in model.variables)
        self.whole = [self._add(v, ((0, size),)) for v, size in enumerate(sizes)]
        self._numbers: dict[tuple[int, _Runs], int] = {}
        self._sides: dict[tuple[int, int], tuple[int, int]] = {}

    def sides(self, within: int, test: int) -> tuple[int, int]:
        found = self._sides.get((within, test))
        if found is None:
            (variable, cells), edges = self.listed[within], self._edges[test]
            right, left = parts = list[tuple[int, int]](), list[tuple[int, int]]()
            # A test may have thousands of runs, of which only those within the cells are visited.
            for start, stop in cells:
                first, last = bisect_right(edges, start), bisect_left(edges, stop)
                for count, run in enumerate(pairwise([start, *edges[first:last], stop]), first):
                    parts[count % 2].append(run)
            found = self._number(variable, tuple(left)), self._number(variable, tuple(right))
            self._sides[within, test] = found
        return found

    def _number(self, variable: int, cells: _Runs) -> int:
        if (variable, cells) not in self._numbers:
            self._numbers[variable, cells] = self._add(variable, cells)
        return self._numbers[variable, cells]

    def _add(self, variable: int, cells: _Runs) -> int:
        self.listed.append((variable, cells))
        return len(self.listed) - 1


def flatten(model: Model, *, bits: int, varied: int = NONE) -> Forest:
    """Scores are scaled so that every total fits in `bits` bits."""
    margin = integer_margin(model, bits)
    sets = _Sets(model)
    variable_of = np.array([split.variable for split in model.splits], np.int64)
    whole = Nodes(model.trees)
    roots = whole.roots
    leaves, inner = np.flatnonzero(whole.split == LEAF), np.flatnonzero(whole.split != LEAF)
    # Trees keep their order, and each one's inner nodes are turned round.
    inner = inner[np.lexsort((-inner, roots.searchsorted(inner, "right")))]
    reference = np.empty(len(whole.split), np.int64)
    reference[np.concatenate([leaves, inner])] = np.arange(len(reference))
    nodes = np.zeros(len(inner), NODE)
    nodes["left"], nodes["right"] = reference[whole.left[inner]], reference[whole.right[inner]]
    nodes["test"], nodes["variable"] = whole.split[inner], variable_of[whole.split[inner]]
    nodes["left_set"], nodes["right_set"] = _side_sets(whole, sets)[inner].T
    nodes["is_root"] = np.isin(inner, roots)

    first_slot = np.cumsum([0, *(variable.size + 1 for variable in model.variables)])
    stretches = [cells for _, cells in sets.listed]
    lengths = [len(own) for own in stretches]
    offsets = np.repeat(first_slot[[variable for variable, _ in sets.listed]], lengths)
    slots = np.array([run for own in stretches for run in own], np.int64).reshape(-1, 2)
    scoring = model.scoring
    if isinstance(scoring, Sum):
        arithmetic, base, cutoff = SUM, scoring.base, scoring.cutoff
    else:
        arithmetic, base, cutoff = SOFTMAX if scoring.lead else SOFT_VOTE, 0, scoring.lead or 0
    scores = np.concatenate(margin.scores)
    return Forest(
        nodes=nodes,
        roots=reference[roots],
        scores=scores[leaves].astype(np.float64),
        values=np.concatenate([tree.value for tree in model.trees], dtype=np.float64).take(
            leaves, 0
        ),
        first_slot=first_slot.astype(np.int64),
        categorical=np.array([isinstance(each, Categorical) for each in model.variables], np.bool_),
        first_run=np.cumsum([0, *lengths]).astype(np.uint32),
        runs=(slots + offsets[:, None]).astype(np.uint32),
        accept=float(margin.accept),
        reject=float(margin.reject),
        constant=float(scores[roots[whole.split[roots] == LEAF]].sum()),
        arithmetic=arithmetic,
        is_single=scoring.precision == "float32",
        has_slack=isinstance(scoring, Sum) and scoring.slack > 0,
        base=float(base),
        cutoff=float(cutoff),
        favourable=bool(model.favourable),
        varied=varied,
    )


def _side_sets(tree: Nodes, sets: _Sets) -> Array:
    """For each inner node, the sets of its left and right sides."""
    left, right, tests = tree.left.tolist(), tree.right.tolist(), tree.split.tolist()
    found = [(0, 0)] * len(tests)
    allowed: dict[int, int] = {}
    # A node to visit, or LEAF for none, after giving a variable a set.
    pending = [(root, NONE, NONE) for root in tree.roots.tolist() if tests[root] != LEAF]
    while pending:
        node, changed, cells = pending.pop()
        allowed[changed] = cells
        if node == LEAF:
            continue
        variable = sets.listed[tests[node]][0]
        within = allowed.get(variable, sets.whole[variable])
        found[node] = sides = sets.sides(within, tests[node])
        pending.append((LEAF, variable, within))
        if tests[left[node]] != LEAF:
            pending.append((left[node], variable, sides[0]))
        if tests[right[node]] != LEAF:
            pending.append((right[node], variable, sides[1]))
    return np.array(found, np.int64)
