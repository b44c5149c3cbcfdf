"""What the engines find the probability of."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from fairverify._engines.additive.terms import Terms, terms_of
from fairverify._engines.paths import Paths
from fairverify._ir.arrays import Bools, CellColumns
from fairverify._ir.cells import Box
from fairverify._ir.model import Model
from fairverify._models.prediction.rows import favoured


@dataclass(frozen=True, eq=False)
class Event(ABC):
    """Any event can be counted on rows and sampled. The search knows only the two below."""

    model: Model

    @abstractmethod
    def happens(self, cells: CellColumns, jobs: int | None = None) -> Bools: ...

    @property
    def reads(self) -> list[int]:
        """The variables that it depends on."""
        return self.model.tested

    @property
    def evaluations(self) -> int:
        """How often it runs the model for each row."""
        return 1


@dataclass(frozen=True, eq=False)
class Favoured(Event):
    """The model gives the favourable class. Questions that share this value share its work."""

    _last: list[tuple[CellColumns, Bools]] = field(default_factory=list, init=False, repr=False)

    @cached_property
    def paths(self) -> Paths:
        return Paths(self.model)

    @cached_property
    def terms(self) -> Terms | None:
        return terms_of(self.model)

    def happens(self, cells: CellColumns, jobs: int | None = None) -> Bools:
        for known, decisions in self._last:
            if known is cells:
                return decisions
        decisions = favoured(self.model, cells, jobs)
        self._last[:] = [(cells, decisions)]
        return decisions


@dataclass(frozen=True, eq=False)
class Disagrees(Event):
    """The class differs between some variants. Each fixes the same variables, to one cell each."""

    variants: Sequence[Box]

    @property
    def evaluations(self) -> int:
        return len(self.variants)

    def happens(self, cells: CellColumns, jobs: int | None = None) -> Bools:
        accepted = sum(self.favoured_as(variant, cells, jobs) for variant in self.variants)
        return np.not_equal(accepted, 0) & np.not_equal(accepted, len(self.variants))

    def favoured_as(self, variant: Box, cells: CellColumns, jobs: int | None) -> Bools:
        varied = list(cells)
        for variable, cell in variant.items():
            varied[variable] = np.full_like(cells[variable], cell.bit_length() - 1)
        return favoured(self.model, varied, jobs)
