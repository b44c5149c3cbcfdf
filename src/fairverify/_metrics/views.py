"""One view counted: its groups' rates, standardised if there are strata, and its reference."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from gmpy2 import mpq
from sympy import Rational

from fairverify._binding.people import People
from fairverify._ir.bound import ANY_RATE, as_mpq, ratio
from fairverify._metrics.confidence import Asked, MetricQuestion
from fairverify._metrics.definitions import Policy, measures_of
from fairverify._metrics.grouping import Grouping
from fairverify._metrics.proportions import Proportion, Sample, outcomes, standardised
from fairverify._populations.tally import Tally

# For each measure, each stratum's share of all the rows that the measure is about.
Mix = Mapping[str, Sequence[Rational]]
# A group's selection rate in each stratum where it has rows.
Rates = Sequence[mpq | None]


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
    def questions(self, name: str, policy: Policy) -> Sequence[Asked]:
        """Pose one metric, once for each way in which the groups were estimated."""

    def left_out(self, policy: Policy) -> list[int]:
        """List the groups that have rows, though too few to take part in the verdict."""
        compared = set(self.compared)
        return [group for group, rows in enumerate(self.rows) if rows and group not in compared]


@dataclass(frozen=True, eq=False)
class RateView(GroupView):
    # By estimate and group; and by estimate, group and stratum. The first estimate is the main one.
    samples: Mapping[str, Sequence[Sample]]
    cells: Mapping[str, Sequence[Sequence[Sample]]]
    # Each stratum's share of all rows.
    mix: Sequence[mpq]

    @classmethod
    def of(cls, grouping: Grouping, people: People, mix: Mix | None, chosen: str) -> "RateView":
        """With no group compared yet. `chosen` keeps one estimate of those that shares allow."""
        cells = {"weighted": grouping.samples(people.favoured, people.strata)}
        samples = {"weighted": [_combined(group, mix) for group in cells["weighted"]]}
        rows = [sample["positive"].rows if sample else 0 for sample in samples["weighted"]]
        if grouping.shares and chosen != "weighted":
            cells["regression"] = grouping.regressed(people.favoured, people.strata)
            pairs = zip(samples["weighted"], cells["regression"], strict=True)
            samples["regression"] = [_beside(counts, _combined(fit, mix)) for counts, fit in pairs]
            if chosen:
                del samples["weighted"]
        shares = [mpq(1)] if mix is None else [as_mpq(share) for share in mix["positive"]]
        return cls(grouping, rows, (), None, samples, cells, shares)

    @property
    def main(self) -> str:
        return next(iter(self.samples))

    @property
    def reference(self) -> int | None:
        return self._references[self.main]

    def questions(self, name: str, policy: Policy) -> Sequence[Asked]:
        compared = set(self.compared)
        estimates = (
            [sample if group in compared else {} for group, sample in enumerate(samples)]
            for samples in self.samples.values()
        )
        return [MetricQuestion(name, groups, self.named, policy) for groups in estimates]

    def left_out(self, policy: Policy) -> list[int]:
        samples, needed = self.samples[self.main], measures_of(policy.deciding)
        thin = [
            group
            for group in self.compared
            for name in samples[group].keys() & needed
            if samples[group][name].rows < policy.min_group_size
        ]
        return sorted({*super().left_out(policy), *thin})

    def pair(self, group: int, estimate: str) -> tuple[mpq, mpq] | None:
        """Give a compared group's selection rate and the reference's."""
        rates, reference = self.selection_rates[estimate], self._references[estimate]
        if group not in rates or reference not in rates:
            return None
        return in_shared_strata(rates[group], rates[reference], self.mix)

    @cached_property
    def selection_rates(self) -> dict[str, dict[int, Rates]]:
        """By estimate and compared group."""
        return {
            estimate: {
                group: [as_mpq(c["positive"].value.lower) if c else None for c in cells[group]]
                for group in self.compared
            }
            for estimate, cells in self.cells.items()
        }

    @cached_property
    def _references(self) -> dict[str, int | None]:
        return {
            estimate: highest(rates, self.mix) if self.named is None else self.named
            for estimate, rates in self.selection_rates.items()
        }


def mix_of(people: People) -> Mix | None:
    if (strata := people.strata) is None:
        return None
    everyone, mix = Tally(replace(people.problem, attributes=(), labels=None)), {}
    for name, among, _ in outcomes(people.favoured, people.problem.labels):
        codes = np.where(among, strata.codes + 1, 0)
        weights = everyone.count(codes, len(strata.names) + 1)[0, 1:].tolist()
        total = sum(weights) or 1
        mix[name] = [ratio(weight, total) for weight in weights]
    return mix


def in_shared_strata(rates: Rates, base: Rates, mix: Sequence[mpq]) -> tuple[mpq, mpq] | None:
    """Two groups' rates, standardised over the strata that hold both."""
    if len(mix) == 1:
        return None if rates[0] is None or base[0] is None else (rates[0], base[0])
    both = [row for row in zip(mix, rates, base, strict=True) if all(x is not None for x in row)]
    if not (total := sum(row[0] for row in both)):
        return None
    first, second = (sum(row[0] * row[side] for row in both) / total for side in (1, 2))
    return first, second


def highest(groups: Mapping[int, Rates], mix: Sequence[mpq]) -> int | None:
    """The first of those with the highest rate. A stratum without rows adds nothing to it."""

    def overall(group: int) -> mpq:
        if len(mix) == 1:
            return groups[group][0] or 0
        return sum(share * rate for share, rate in zip(mix, groups[group], strict=True) if rate)

    return max(groups, key=overall, default=None)


def _combined(by_stratum: Sequence[Sample], mix: Mix | None) -> Sample:
    if mix is None:
        return by_stratum[0]
    found = {name: standardised([cell.get(name) for cell in by_stratum], mix[name]) for name in mix}
    return {name: proportion for name, proportion in found.items() if proportion}


def _beside(weighted: Sample, regression: Sample) -> Sample:
    """The regression's rates, on the same counts. One that it cannot give may be anything."""
    unknown = Proportion(ANY_RATE, 0, 1, 0, is_regressed=True)
    return {
        name: replace(regression.get(name, unknown), rows=counted.rows)
        for name, counted in weighted.items()
    }
