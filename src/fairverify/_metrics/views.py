"""One view counted: its groups' rates, standardised if there are strata, and its reference."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from gmpy2 import mpq

from fairverify._binding.people import People
from fairverify._ir.arrays import BigInts, Bools
from fairverify._ir.bound import ANY_RATE, as_mpq
from fairverify._metrics.confidence import MetricQuestion, Numbers, View
from fairverify._metrics.definitions import Policy, measures_of
from fairverify._metrics.grouping import Grouping
from fairverify._metrics.proportions import Proportion, Sample, outcomes, standardised
from fairverify._populations.tally import Tally

# For each measure, each stratum's weight among all the rows that the measure is about.
Mix = Mapping[str, BigInts]


@dataclass(frozen=True, eq=False)
class GroupView(ABC):
    """Groups go by their places in `grouping.names`."""

    grouping: Grouping
    # The people in each group. For one that is known only as probabilities, their sum.
    rows: Sequence[int]
    # Those that are large enough, and the one that `--reference` names.
    compared: Sequence[int]
    named: int | None

    @property
    @abstractmethod
    def reference(self) -> int | None:
        """The named group, or else the compared one that does best."""

    @abstractmethod
    def questions(self, name: str, policy: Policy) -> Sequence[MetricQuestion]:
        """Pose one metric, once for each way in which the groups were estimated."""

    @property
    def reference_name(self) -> Mapping[str, str] | None:
        return None if self.reference is None else self.grouping.names[self.reference]

    @cached_property
    def is_compared(self) -> Bools:
        return np.isin(np.arange(len(self.rows)), self.compared)

    def left_out(self, policy: Policy) -> list[int]:
        """List the groups that have rows, though too few to take part in the verdict."""
        return np.flatnonzero(np.greater(self.rows, 0) & ~self.is_compared).tolist()


class Pairs(NamedTuple):
    """Each group's selection rate and the reference's, over the strata that hold both."""

    reference: int
    rates: Numbers
    bases: Numbers
    # Whether any stratum does.
    exist: Bools


@dataclass(frozen=True, eq=False)
class RateView(GroupView):
    # By estimate and group; and by estimate, group and stratum. The first estimate is the main one.
    samples: Mapping[str, Sequence[Sample]]
    cells: Mapping[str, Sequence[Sequence[Sample]]]
    # Each stratum's weight in the whole table.
    mix: BigInts

    @classmethod
    def of(cls, grouping: Grouping, people: People, mix: Mix | None, chosen: str) -> "RateView":
        """Count, with no group compared yet. `chosen` keeps one of the estimates of shares."""
        cells = {"weighted": grouping.samples(people.favoured, people.strata)}
        samples = {"weighted": [_combined(group, mix) for group in cells["weighted"]]}
        rows = [sample["positive"].rows if sample else 0 for sample in samples["weighted"]]
        if grouping.shares and chosen != "weighted":
            cells["regression"] = grouping.regressed(people.favoured, people.strata)
            pairs = zip(samples["weighted"], cells["regression"], strict=True)
            samples["regression"] = [_beside(counts, _combined(fit, mix)) for counts, fit in pairs]
            if chosen:
                del samples["weighted"]
        weights = mix["positive"] if mix else np.ones(1, object)
        return cls(grouping, rows, (), None, samples, cells, weights)

    @property
    def main(self) -> str:
        return next(iter(self.samples))

    @property
    def reference(self) -> int | None:
        return self.pairs[self.main].reference if self.compared else self.named

    def questions(self, name: str, policy: Policy) -> Sequence[MetricQuestion]:
        questions: list[MetricQuestion] = []
        for samples in self.samples.values():
            groups = [sample if self.is_compared[g] else {} for g, sample in enumerate(samples)]
            questions += View(groups, self.named).questions(name, policy)
        return questions

    def left_out(self, policy: Policy) -> list[int]:
        samples, needed = self.samples[self.main], measures_of(policy.deciding)
        thin = [
            group
            for group in self.compared
            for name in samples[group].keys() & needed
            if samples[group][name].rows < policy.min_group_size
        ]
        return sorted({*super().left_out(policy), *thin})

    @cached_property
    def pairs(self) -> dict[str, Pairs]:
        """By estimate."""
        found = {}
        for estimate, cells in self.cells.items():
            rates = [[as_mpq(c["positive"].value.lower) if c else 0 for c in row] for row in cells]
            paired = self.pairing(np.array(cells).astype(np.bool_))
            found[estimate] = paired(np.array(rates, object))
        return found

    def pairing(self, has_rows: Bools) -> Callable[[Numbers], Pairs]:
        """Prepare to set groups' rates against the reference's. Both go by group and stratum."""
        has_rows = has_rows & self.is_compared[:, None]
        is_idle = ~has_rows.any(axis=1)

        @lru_cache(maxsize=2)
        def shared_with(reference: int) -> tuple[Numbers, Bools]:
            weights = self.mix * (has_rows & has_rows[reference])
            totals = weights.sum(axis=1)
            return weights * (mpq(1) / np.maximum(totals, 1))[:, None], totals > 0

        def paired(rates: Numbers) -> Pairs:
            # The first of the highest. A stratum without rows adds nothing to a group's rate.
            highest = int(np.where(is_idle, -1, rates @ self.mix).argmax())
            reference = highest if self.named is None else self.named
            shares, exist = shared_with(reference)
            return Pairs(reference, (shares * rates).sum(axis=1), shares @ rates[reference], exist)

        return paired


def mix_of(people: People) -> Mix | None:
    if (strata := people.strata) is None:
        return None
    everyone = Tally(replace(people.problem, attributes=(), labels=None))
    return {
        name: everyone.count(np.where(among, strata.codes + 1, 0), len(strata.names) + 1)[0, 1:]
        for name, among, _ in outcomes(people.favoured, people.problem.labels)
    }


def _combined(by_stratum: Sequence[Sample], mix: Mix | None) -> Sample:
    if mix is None:
        return by_stratum[0]
    found = {name: standardised([cell.get(name) for cell in by_stratum], mix[name]) for name in mix}
    return {name: proportion for name, proportion in found.items() if proportion}


def _beside(weighted: Sample, regression: Sample) -> Sample:
    """Give the regression's rates the same counts. One that it cannot give may be anything."""
    unknown = Proportion(ANY_RATE, 0, 1, 0, is_regressed=True)
    return {
        name: replace(regression.get(name, unknown), rows=counted.rows)
        for name, counted in weighted.items()
    }
