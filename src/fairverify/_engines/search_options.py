"""What steers the engines, what they return, and whether a search is worth loading its kernels."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Generic, Literal, TypeVar

import numpy as np

from fairverify._ir.bound import Bound
from fairverify._ir.distributions import Counts, Network, Product
from fairverify._ir.model import Model, Partition
from fairverify._ir.variables import Numeric
from fairverify._models.prediction.rows import node_count

_Bound = TypeVar("_Bound", Bound, Bound | None)
DrawsStop = Literal["decided", "tolerance", "time-limit", "interrupted"]
# Given the bounds so far, those whose narrowing can still matter. Empty once the verdict is known.
Steer = Callable[[Sequence[Bound]], Collection[int]]
# "stalled" and "skipped" leave the question to draws.
Stop = Literal["closed", "stalled", "skipped", "size-limit", DrawsStop]

# Of the time limit. The rest is for draws, but those that decide nothing get at most these seconds.
MOST_TIME, BRIEF_SECONDS = 0.75, 0.5
# Without a tolerance, work on a known verdict goes on until its bounds are this close.
ENOUGH = Fraction(1, 1000)
# Over this many bits of inputs a recorded partition closes. On boosters and forests, the usual
# search closes in tenths of a second over this many, and may in a minute over this many.
CLOSES_ON_RECORD, CLOSES, MAY_CLOSE = 15, 34, 44
# A model this small costs little to try, whatever it reads.
_FEW_NODES = 3_000
# Fitted to boosters and forests of 10**3 to 10**6 nodes: a search decides little in seconds once
# the bits of a typical input, plus this weight times the bits of the number of nodes, pass this.
_NODE_WEIGHT, _MOST_BITS = 3, 80
_MOST_LOOKED_AT, _MOST_VALUES = 8, 2_048


@dataclass(frozen=True)
class Probabilities(Generic[_Bound]):
    """One proved bound for each distribution. The rest is set where a search or draws ran."""

    bounds: Sequence[_Bound]
    stop: Stop | None = None
    # If a record was asked for: the partition from which the bounds follow, or for each bound the
    # number of steps of a grid on which a convolution confirms it.
    partition: Partition | None = None
    grids: Sequence[int | None] = ()
    # The chance that any of these is wrong is at most the budget's risk. Empty without draws.
    sampled: Sequence[Bound | None] = ()
    draws: int = 0
    draws_stop: DrawsStop | None = None


def bits_of_inputs(model: Model, distributions: Sequence[Product | Network]) -> float:
    """Bounds the logarithm of the number of inputs that the model tells apart."""
    by_leaves = sum(math.log2((len(tree.split) + 1) / 2) for tree in model.trees)
    by_cells = max(
        sum(math.log2(sum(map(any, zip(*each.tables[v], strict=True)))) for v in model.tested)
        for each in _some(distributions)
    )
    return min(by_leaves, by_cells)


def is_searchable(model: Model) -> bool:
    """Tells whether no linear term has so many values that even preparing a search takes long."""
    return not any(
        isinstance(v, Numeric) and v.pointwise and v.size > _MOST_VALUES for v in model.variables
    )


def has_prospect(model: Model, distributions: Sequence[Product | Network]) -> bool:
    """Tells whether a second's search may decide a verdict."""
    nodes = node_count(model)
    bits = max(
        sum(float(np.mean([*map(_entropy, each.tables[v])])) for v in model.tested)
        for each in _some(distributions)
    )
    is_small = nodes <= _FEW_NODES or bits + _NODE_WEIGHT * math.log2(nodes) <= _MOST_BITS
    return is_small and is_searchable(model)


def _some(distributions: Sequence[Product | Network]) -> list[Network]:
    step = math.ceil(len(distributions) / _MOST_LOOKED_AT)
    return [each.as_network() for each in distributions[::step]]


def _entropy(counts: Counts) -> float:
    total = sum(counts)
    return sum(count / total * (math.log2(total) - math.log2(count)) for count in counts if count)
