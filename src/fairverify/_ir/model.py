"""The model: trees over cells, and the arithmetic that turns their leaves into a class.

One tree, an ensemble and a rule list differ only in `kind` and in their leaves:

- A single tree's leaves hold the class, 0 or 1, under `ONE_TREE`.
- An ensemble's leaves hold the floats that its library adds up.
- A rule is a chain of splits whose left sides are its conditions. Its deepest left leaf holds its
  whole-number votes for the second class minus those for the first, and every other leaf holds 0.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, Literal

import numpy as np

from fairverify._ir.arrays import Bools, CellColumns, Floats, Ints
from fairverify._ir.variables import CellSet, Numeric, Value, Variable, cell_flags

LEAF = -1
Kind = Literal["tree", "ensemble", "rules", "called", "column"]


@dataclass(frozen=True, slots=True)
class Split:
    """A test that sends these cells of one variable left, and the others right."""

    variable: int
    left: CellSet

    def __hash__(self) -> int:
        # Python hashes all runs of low bits to just 61 values, which would make look-ups quadratic.
        return hash((self.variable, self.left, self.left.bit_count()))


@dataclass(frozen=True, eq=False)
class Tree:
    """Arrays with one entry per node. Node 0 is the root, and every child follows its parent."""

    left: Ints
    right: Ints
    # An index into `Model.splits`. At a leaf, this and both children are `LEAF`.
    split: Ints
    # One column under `Sum`; under `SoftVote`, one per class.
    value: Floats


@dataclass(frozen=True)
class Sum:
    """The second class wins when `base` plus the leaves reaches `cutoff`.

    The leaves are added one by one in tree order, rounding to `precision` each time. A reader folds
    whatever follows the sum (a mean, a sigmoid, a strict comparison) into the cut-off.
    """

    base: float
    cutoff: float
    precision: Literal["float32", "float64"] = "float64"
    # For a library that adds in no fixed order: a total this near the cut-off may go either way.
    slack: float = 0.0
    # The total that makes 1 of the library's raw score.
    unit: float = field(default=1.0, compare=False)

    def second_wins(self, leaves: Iterable[Floats]) -> Bools:
        """Decide rows, given each tree's leaf values for them."""
        total = np.array(self.base, self.precision)
        for values in leaves:
            total = total + values[:, 0].astype(self.precision)
        return total.astype(np.float64) >= self.cutoff


@dataclass(frozen=True)
class SoftVote:
    """Each class's leaves are added in tree order, rounding to `precision` each time.

    In a forest the larger mean wins, and a tie goes to the first class. Under a softmax the second
    class wins when its total minus the first's, rounded too, reaches `lead`.
    """

    # Above 0.
    lead: float | None = None
    precision: Literal["float32", "float64"] = "float64"
    slack: ClassVar[float] = 0.0

    def second_wins(self, leaves: Iterable[Floats]) -> Bools:
        """Decide rows, given each tree's leaf values for them."""
        total, count = np.zeros((1, 2), self.precision), 0
        for values in leaves:
            total, count = total + values.astype(self.precision), count + 1
        if self.lead is not None:
            return (total[:, 1] - total[:, 0]).astype(np.float64) >= self.lead
        mean = total / count
        return mean[:, 1] > mean[:, 0]


Scoring = Sum | SoftVote
ONE_TREE = Sum(base=0.0, cutoff=1.0)


@dataclass(frozen=True, eq=False)
class Model:
    """A binary classifier over raw columns, exactly as its library evaluates it."""

    kind: Kind
    # For reports, such as "scikit-learn random forest".
    description: str
    classes: tuple[Value, Value]
    variables: tuple[Variable, ...]
    splits: tuple[Split, ...]
    trees: tuple[Tree, ...]
    scoring: Scoring
    # The index in `classes` of the outcome that people want.
    favourable: int = 1
    # Assumptions made in reading, which every report repeats.
    notes: tuple[str, ...] = ()

    def favours(self, leaves: Iterable[Floats]) -> Bools:
        """Whether rows get the favourable class, given each tree's leaf values for them."""
        second = self.scoring.second_wins(leaves)
        return second if self.favourable else ~second

    def cell_classes(self, variable: int) -> Ints:
        """Numbers a variable's cells, so that those which no split tells apart are alike."""
        size = self.variables[variable].size
        classes: Ints = np.zeros(size, np.intp)
        for left in sorted({split.left for split in self.splits if split.variable == variable}):
            classes = np.unique(2 * classes + cell_flags(left, size), return_inverse=True)[1]
        return classes

    @property
    def is_tree(self) -> bool:
        return self.kind == "tree"

    @cached_property
    def tested(self) -> list[int]:
        """The variables that some split reads."""
        return sorted({split.variable for split in self.splits})

    @property
    def pointwise(self) -> list[str]:
        """The variables of linear terms, where the trees are right only at the source's values."""
        return [v.name for v in self.variables if isinstance(v, Numeric) and v.pointwise]


@dataclass(frozen=True, eq=False, kw_only=True)
class _WithoutTrees(Model):
    splits: tuple[Split, ...] = ()
    trees: tuple[Tree, ...] = ()
    scoring: Scoring = ONE_TREE

    def favours(self, leaves: Iterable[Floats]) -> Bools:
        raise TypeError("This model has no leaves.")


@dataclass(frozen=True, eq=False, kw_only=True)
class CalledModel(_WithoutTrees):
    """A model whose decisions only its own `predict` knows. It may read any variable."""

    kind: Kind = "called"
    # Where its cells lose nothing: which rows of them get the second class.
    call: Callable[[CellColumns], Bools] | None = None

    @cached_property
    def tested(self) -> list[int]:
        return list(range(len(self.variables)))


@dataclass(frozen=True, eq=False, kw_only=True)
class RecordedModel(_WithoutTrees):
    """Scores or decisions that the table holds in a column."""

    kind: Kind = "column"
    column: str


@dataclass(frozen=True)
class Chain:
    """A rule fires when every one of its splits goes left, and then adds `votes` to the total."""

    splits: tuple[int, ...]
    # Those for the second class minus those for the first.
    votes: int


def chain_tree(splits: Sequence[int], votes: int) -> Tree:
    """Node `i` tests condition `i`; then come the leaf that fires and the leaves that do not."""
    count = len(splits)
    left, right, split = np.full((3, 2 * count + 1), LEAF, np.int32)
    left[:count] = np.arange(1, count + 1)
    right[:count] = left[:count] + count
    split[:count] = splits
    value = np.zeros((2 * count + 1, 1))
    value[count] = votes
    return Tree(left, right, split, value)


def chains(model: Model) -> list[Chain]:
    found = []
    for tree in model.trees:
        node, splits = 0, []
        while tree.split[node] != LEAF:
            splits.append(int(tree.split[node]))
            node = int(tree.left[node])
        found.append(Chain(tuple(splits), int(tree.value[node, 0])))
    return found


def winning_total(model: Model) -> int:
    """The least total at which the second class wins: 0 if it takes ties, else 1."""
    assert isinstance(model.scoring, Sum)
    return math.ceil(model.scoring.cutoff - model.scoring.base)


UNFAVOURABLE, FAVOURABLE, OPEN = 0.0, 1.0, 0.5
# A node of a partition: a split with its left and right child, or a leaf's outcome.
Part = tuple[Split, int, int] | float


@dataclass(frozen=True, eq=False)
class Partition:
    """One tree over a model's variables. Each leaf holds `UNFAVOURABLE`, `FAVOURABLE` or `OPEN`."""

    splits: tuple[Split, ...]
    tree: Tree

    @classmethod
    def of(cls, nodes: Sequence[Part]) -> "Partition":
        splits: dict[Split, int] = {}
        rows = [
            (*node[1:], splits.setdefault(node[0], len(splits)))
            if isinstance(node, tuple)
            else (LEAF,) * 3
            for node in nodes
        ]
        left, right, split = np.array(rows, np.int32).T.copy()
        value = np.array([[OPEN if isinstance(node, tuple) else node] for node in nodes])
        return cls(tuple(splits), Tree(left, right, split, value))

    def as_tree(self, model: Model) -> Model:
        """Gives a single tree that decides as the model does, on all parts that are not open."""
        favoured = self.tree.value == FAVOURABLE
        second = favoured if model.favourable else ~favoured
        tree = replace(self.tree, value=second.astype(np.float64))
        return replace(model, kind="tree", splits=self.splits, trees=(tree,), scoring=ONE_TREE)
