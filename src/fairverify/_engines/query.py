"""What the engines are asked, and what they answer: an event's probability under distributions."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from itertools import zip_longest
from typing import Generic, Literal, TypeVar

import numpy as np

from fairverify._engines.paths import Paths
from fairverify._ir.arrays import Bools, CellColumns
from fairverify._ir.bound import ANY_RATE, Bound
from fairverify._ir.distributions import Distribution, Network
from fairverify._ir.margin import Terms, terms_of
from fairverify._ir.model import CalledModel, Model, Partition
from fairverify._ir.variables import Box
from fairverify._models.prediction.rows import favoured
from fairverify._options import Budget

_Bound = TypeVar("_Bound", Bound, Bound | None)
# Given the bounds so far, those whose narrowing can still matter. Empty once the verdict is known.
Steer = Callable[[Sequence[Bound]], Collection[int]]
_AnyStop = Literal["decided", "tolerance", "time-limit", "interrupted"]
# "stalled" and "skipped" leave the question to draws.
Stop = Literal["closed", "stalled", "skipped", "size-limit", _AnyStop]

# Of the time limit. The rest is for draws, but those that decide nothing get at most these seconds.
FOR_PROOFS, BRIEF_SECONDS = 0.75, 0.5
# Without a tolerance, work on a known verdict goes on until its bounds are this close.
ENOUGH = Fraction(1, 1000)
# Over this many bits of inputs a recorded partition closes. On boosters and forests, the usual
# search closes in tenths of a second over this many, and may in a minute over this many.
CLOSES_ON_RECORD, CLOSES, MAY_CLOSE = 15, 34, 44
_MOST_EXAMPLES = 8


@dataclass(frozen=True, eq=False)
class Event(ABC):
    """Any event can be counted on rows and sampled. The search knows only the two below."""

    model: Model
    # It looks at the model's class under each. All fix the same variables, to one cell each.
    variants: Sequence[Box]

    @abstractmethod
    def happens(self, cells: CellColumns, jobs: int | None = None) -> Bools: ...

    def inputs(self, cells: CellColumns) -> Iterator[CellColumns]:
        """Gives the rows under each variant."""
        for variant in self.variants:
            varied = list(cells)
            for variable, cell in variant.items():
                varied[variable] = np.full_like(cells[variable], cell.bit_length() - 1)
            yield varied

    @property
    def reads(self) -> list[int]:
        """The variables that it depends on."""
        return self.model.tested

    @cached_property
    def terms(self) -> Terms | None:
        return terms_of(self.model)

    def in_doubt(self, cells: CellColumns) -> Bools:
        """Finds the rows with a near-tie that the library, adding in no fixed order, may turn."""
        if not self.model.scoring.slack:
            return np.zeros(len(cells[0]), np.bool_)
        assert self.terms, "Only a linear model has slack."
        return np.asarray(np.any([*map(self.terms.is_near_tie, self.inputs(cells))], axis=0))


@dataclass(frozen=True, eq=False)
class Favoured(Event):
    """The model gives the favourable class. Questions that share this value share its work."""

    variants: Sequence[Box] = ({},)
    _last: list[tuple[CellColumns, Bools]] = field(default_factory=list, init=False, repr=False)

    @cached_property
    def paths(self) -> Paths:
        return Paths(self.model)

    def happens(self, cells: CellColumns, jobs: int | None = None) -> Bools:
        for known, decisions in self._last:
            if known is cells:
                return decisions
        decisions = favoured(self.model, cells, jobs)
        self._last[:] = [(cells, decisions)]
        return decisions


@dataclass(frozen=True, eq=False)
class Disagrees(Event):
    """The class differs between some variants."""

    def happens(self, cells: CellColumns, jobs: int | None = None) -> Bools:
        accepted = sum(favoured(self.model, varied, jobs) for varied in self.inputs(cells))
        return np.not_equal(accepted, 0) & np.not_equal(accepted, len(self.variants))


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
    # For each distribution: its sure hits, its draws that are in doubt, and all of its draws.
    counts: Sequence[tuple[int, int, int]] = ()
    draws_stop: Stop | None = None

    @property
    def draws(self) -> int:
        return sum(draws for _, _, draws in self.counts)

    @property
    def narrowest(self) -> list[Bound | None]:
        """Sampled where there is such a bound, and else proved."""
        return [drawn or proved for proved, drawn in zip_longest(self.bounds, self.sampled)]


@dataclass(frozen=True, eq=False)
class Query:
    """Asks for the probability of an event under each of some distributions."""

    event: Event
    distributions: Sequence[Distribution]
    budget: Budget
    steer: Steer | None = None
    # Whether to keep to steps that a checker can follow, which narrows the bounds more slowly.
    record: bool = False

    @cached_property
    def tables(self) -> list[Network]:
        """The distributions as a proof needs them. Empty if only draws can serve."""
        tables = [each for each in self.distributions if isinstance(each, Network)]
        is_called = isinstance(self.event.model, CalledModel)
        return [] if is_called or len(tables) < len(self.distributions) else tables

    @property
    def examples(self) -> list[Network]:
        """A few of the tables, by which to judge how hard a proof is."""
        return self.tables[:: math.ceil(len(self.tables) / _MOST_EXAMPLES)]

    @cached_property
    def bits(self) -> float:
        """Bounds the logarithm of the number of inputs that the model tells apart."""
        model = self.event.model
        by_leaves = sum(math.log2((len(tree.split) + 1) / 2) for tree in model.trees)
        by_cells = max(
            sum(math.log2(sum(map(any, zip(*each.tables[v], strict=True)))) for v in model.tested)
            for each in self.examples
        )
        return min(by_leaves, by_cells)

    def decisive(self, bounds: Sequence[Bound]) -> set[int]:
        """Finds the bounds that can still change the verdict, or are wider than the precision."""
        found = set(self.steer(bounds) if self.steer else ())
        if (precision := self.budget.precision) is not None:
            found.update(i for i, b in enumerate(bounds) if b.upper - b.lower > precision)
        return found

    def unanswered(self, stop: Stop | None = None) -> Probabilities[Bound]:
        return Probabilities([ANY_RATE] * len(self.distributions), stop)

    def within(self, seconds: float) -> "Query":
        return replace(self, budget=replace(self.budget, time_limit=max(seconds, 0)))


def after_search(budget: Budget, started: float) -> Budget:
    """Gives what is left for draws. They keep their share even if the search had to be compiled."""
    left = budget.time_limit - (time.monotonic() - started)
    return replace(budget, time_limit=max(left, budget.time_limit * (1 - FOR_PROOFS)))
