"""How many people a flip affects in the `independent` population, and where they are."""

from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from fairverify._analyses.individual.ensemble_share import EnsembleShare
from fairverify._analyses.individual.flips import Flips
from fairverify._analyses.individual.question import Pair
from fairverify._analyses.individual.regions import Regions
from fairverify._analyses.individual.strata import MemberStrata, stratify
from fairverify._analyses.individual.tree_share import TreeShare
from fairverify._clock import Clock
from fairverify._engines.probabilities import Aim, Disagrees, sample_bounds
from fairverify._ir.arrays import Bools, CellColumns
from fairverify._ir.bound import ANY_RATE, Bound, rational
from fairverify._ir.distributions import Product, rounding_slack
from fairverify._ir.model import CalledModel
from fairverify._models.prediction.rows import nanoseconds_a_row, node_count
from fairverify._options import Budget

# Unless the share is asked for: the seconds that it gets, the largest ensemble on which a proof is
# tried, and the work of the draws. Shares are often a few in a thousand.
_BRIEFLY, _FEW_NODES, _SLIGHT_EFFORT = 1.5, 3_000, 0.03
_AIM = Aim(width=Fraction(1, 1000), seconds=0.05)
# The nanoseconds that one draw may then take.
_QUICK_DRAW = 50_000
# Of the time left for an ensemble's share, where draws may follow.
_FOR_THE_SEARCH = 0.8


def is_asked_for(budget: Budget) -> bool:
    return budget.precision is not None or budget.tolerance not in (None, 1) or not budget.risk


@dataclass(frozen=True)
class SampledShare:
    """A bound on the `independent` share, which is wrong with a chance of at most `risk`."""

    bound: Bound
    draws: int
    risk: float


@dataclass
class Share:
    """What is known so far. It stays true if `measure` is cut short."""

    regions: Regions
    sampled: SampledShare | None = None
    _proof: TreeShare | EnsembleShare | None = None

    @property
    def proved(self) -> Bound:
        return Bound(*map(rational, self._proof.bounds)) if self._proof else ANY_RATE

    def measure(self, rows: Flips, witnesses: list[Pair], budget: Budget, clock: Clock) -> None:
        question, model, kinds = rows.question, rows.question.model, rows.classes
        is_asked, is_tree = is_asked_for(budget), len(model.trees) == 1
        # Draws call a model on people who are not in the table, so they wait to be asked for.
        if isinstance(model, CalledModel) and budget.precision is None:
            return
        clock = clock if is_asked else clock.at_most(_BRIEFLY)
        clock.check()
        is_thorough = is_asked or is_tree or node_count(model) <= _FEW_NODES
        strata = stratify(question, kinds, 1 if is_thorough else _SLIGHT_EFFORT, clock)
        if model.trees and is_thorough:
            with suppress(TimeoutError):
                self.regions.grow(witnesses, clock.part(0.5))
        if strata is None:
            return
        if is_tree:
            self._proof = TreeShare(question, strata, kinds)
            self._proof.run(clock)
            return
        if model.trees and is_thorough:
            self._proof = EnsembleShare(question, strata, kinds)
            with suppress(TimeoutError):
                self._proof.run(budget, clock.part(_FOR_THE_SEARCH) if budget.risk else clock)
        if is_thorough or len(kinds.boxes) * nanoseconds_a_row(model) <= _QUICK_DRAW:
            event = _Flips(model, kinds.boxes, strata, question.is_one_way)
            people = Product((*question.independent.counts, tuple(strata.weights)))
            rest, slack = replace(budget, time_limit=clock.left), rounding_slack(len(strata.kind))
            found = sample_bounds(
                event, [people], rest, proved=[self.proved], slack=slack, aim=_AIM
            )
            if bound := found.bounds[0]:
                self.sampled = SampledShare(bound, found.draws, float(budget.risk))


@dataclass(frozen=True, eq=False)
class _Flips(Disagrees):
    """A partner gets another decision. One more column, the last, holds each person's stratum."""

    strata: MemberStrata
    is_one_way: bool

    @property
    def reads(self) -> list[int]:
        return [*self.model.tested, len(self.model.variables)]

    def happens(self, cells: CellColumns, jobs: int | None = None) -> Bools:
        *person, stratum = cells
        for variable, by_stratum in self.strata.cells.items():
            person[variable] = by_stratum[stratum]
        accepted = np.column_stack([self.favoured_as(each, person, jobs) for each in self.variants])
        itself = accepted[np.arange(len(stratum)), self.strata.kind[stratum]]
        flips: Bools = ((accepted != itself[:, None]) & self.strata.partners[stratum]).any(axis=1)
        return flips & ~itself if self.is_one_way else flips
