"""One run of `exact`: populations, engines and metrics put together."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from fairverify._binding.dataset import Dataset
from fairverify._binding.guess.spellings import refuse_measures
from fairverify._engines.paths import ListedPath, list_paths
from fairverify._engines.probabilities import (
    Favoured,
    Rates,
    require_per_split,
    slice_rates,
    with_likely,
)
from fairverify._errors import InputError
from fairverify._ir.problem import by_group
from fairverify._metrics.assess import Assessor
from fairverify._metrics.noise import is_within_noise
from fairverify._metrics.results import PopulationResult
from fairverify._options import Options
from fairverify._options.shared import DECLARED
from fairverify._populations import POPULATIONS
from fairverify._populations.base import BoxPopulation, Observed, TablePopulation
from fairverify._populations.tally import Tally
from fairverify._report.document import Table
from fairverify._report.paths import gap_paths
from fairverify._report.report import Report
from fairverify._report.subject import Subject

DEFAULT_POPULATIONS = ("independent", "observed")


def chosen_populations(
    dataset: Dataset, tally: Tally, options: Options, default: Sequence[str]
) -> list[TablePopulation]:
    refuse_measures(dataset.problem.attributes, options.reading.as_is)
    names = options.population.population or tuple(default)
    pooled = options.population.pooled
    if pooled and names == (Observed.name,):
        raise InputError("--pooled does not apply to observed. Add --population independent.")
    if DECLARED in names:
        raise InputError("--population declared needs a population file in place of the table.")
    if "per-split" in names:
        require_per_split(dataset.problem.model)
    return [POPULATIONS[name](tally, pooled=pooled and name != Observed.name) for name in names]


class Analysis:
    """With `record`, an ensemble's `rates` hold the partitions that a certificate needs."""

    def __init__(self, dataset: Dataset, options: Options, *, record: bool = False) -> None:
        problem = dataset.problem
        self.dataset, self.options, self.record = dataset, options, record
        self.tally, self.event = Tally(problem), Favoured(problem.model)
        default = (Observed.name,) if dataset.called else DEFAULT_POPULATIONS
        self.populations = chosen_populations(dataset, self.tally, options, default)
        self.assessor = Assessor.of(self.tally.slices, options)
        self.policy = self.assessor.policy

    @cached_property
    def rates(self) -> dict[str, Rates]:
        """By population. They share the time limit and the risk equally."""
        budget, steer, found = self.options.analysis_budget, self.assessor.unsettled, {}
        searches = max(sum(isinstance(each, BoxPopulation) for each in self.populations), 1)
        budget = replace(
            budget, time_limit=budget.time_limit / searches, risk=budget.risk / searches
        )
        for each in self.populations:
            found[each.name] = slice_rates(self.event, each, budget, steer, record=self.record)
            if isinstance(each, BoxPopulation):
                found[each.name] = with_likely(found[each.name], self.event, each, budget)
            if each.problem.model.kind == "tree":
                feasibility = self.event.paths.feasibility(each.problem)
                found[each.name] = replace(found[each.name], feasibility=feasibility)
            if "interrupted" in (found[each.name].stop, found[each.name].draws_stop):
                # One Ctrl-C ends the searches of the other populations too.
                budget = replace(budget, time_limit=0)
        return found

    @cached_property
    def report(self) -> Report:
        pooled = any(population.pooled for population in self.populations)
        subject = Subject.of(self.dataset, pooled=pooled)
        report = Report.judged(self.assessor, self.rates, subject)
        violated = [each for each in report.populations.values() if each.verdict == "violated"]
        # Pooled groups share their frequencies, so chance in the rows does not set them apart.
        is_noise = (
            bool(violated) and not pooled and is_within_noise(violated, self.tally, self.policy)
        )
        if self.options.outputs.html or self.options.outputs.xlsx:
            report = replace(report, _gap_paths=self._gap_paths(report, subject.positive or ""))
        return replace(report, _pooled=pooled, _alone=self._alone(), _is_noise=is_noise)

    @property
    def has_open_bounds(self) -> bool:
        bounds = (bound for rates in self.rates.values() for bound in rates.bounds)
        return any(bound and not bound.is_exact for bound in bounds)

    def paths(self) -> tuple[ListedPath, ...]:
        return list_paths(self.event.paths, self.populations)

    def observed(self, tally: Tally) -> Rates:
        """The rates on the rows as they are, however `tally` groups them."""
        return slice_rates(self.event, Observed(tally, pooled=False), self.options.budget)

    def _gap_paths(self, report: Report, positive: str) -> Table | None:
        problem, groups = self.dataset.problem, next(iter(report.populations.values())).groups
        shares = [
            own["positive"] for own in by_group(self.observed(self.tally).bounds, problem.rates)
        ]
        rates = {i: share.lower for i, share in enumerate(shares) if share and groups[i].compared}
        return gap_paths(problem, rates, positive)

    def _alone(self) -> dict[str, PopulationResult]:
        """With compound groups, the observed result for each attribute on its own."""
        problem, results = self.dataset.problem, {}
        for attribute in problem.attributes if len(problem.attributes) > 1 else ():
            tally = Tally(replace(problem, attributes=(attribute,)))
            assessor = Assessor(tally.slices, self.policy)
            results[attribute.name] = assessor.result(self.observed(tally))
        return results
