"""One run of `exact`: populations, engines and metrics put together."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from fairverify._analyses.exact import declared
from fairverify._analyses.exact.findings import Findings, Populations
from fairverify._analyses.exact.paths import gap_paths
from fairverify._binding.dataset import Dataset
from fairverify._binding.guess.groups import refuse_measures
from fairverify._engines.paths import list_paths
from fairverify._engines.probabilities import Rates, require_per_split, slice_rates, with_likely
from fairverify._engines.query import Favoured
from fairverify._errors import InputError
from fairverify._metrics.assess import Assessor
from fairverify._metrics.noise import is_within_noise
from fairverify._metrics.results import PopulationResult
from fairverify._options import Options
from fairverify._options.shared import DECLARED
from fairverify._populations import POPULATIONS
from fairverify._populations.base import BoxPopulation, Observed, TablePopulation
from fairverify._populations.tally import Tally
from fairverify._report.document import Table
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
        self.dataset, self.options, self.record = dataset, options, record
        self.tally, self.event = Tally(dataset.problem), Favoured(dataset.problem.model)
        # A population file is the one population, and has no rows to count.
        self.declared = declared.population_of(dataset) if dataset.declared else None
        self.populations: list[TablePopulation] = []
        if self.declared:
            self.assessor = Assessor.of(self.declared.slices, options.asking(min_group_size=None))
        else:
            default = (Observed.name,) if dataset.called else DEFAULT_POPULATIONS
            self.populations = chosen_populations(dataset, self.tally, options, default)
            self.assessor = Assessor.of(self.tally.slices, options)

    @cached_property
    def rates(self) -> dict[str, Rates]:
        """By population. They share the time limit and the risk equally."""
        budget, steer, found = self.options.analysis_budget, self.assessor.unsettled, {}
        if self.declared:
            from fairverify._engines.declared import declared_rates

            return {DECLARED: declared_rates(self.declared, budget, steer, record=self.record)}
        searches = sum(isinstance(one, BoxPopulation) for one in self.populations) or 1
        time_limit, risk = budget.time_limit / searches, budget.risk / searches
        for population in self.populations:
            budget = replace(budget, time_limit=time_limit, risk=risk)
            rates = slice_rates(self.event, population, budget, steer, record=self.record)
            if isinstance(population, BoxPopulation):
                rates = with_likely(rates, self.event, population, budget)
            if population.problem.model.kind == "tree":
                rates = replace(rates, feasibility=self.event.paths.feasibility(population.problem))
            if "interrupted" in (rates.stop, rates.draws_stop):
                # One Ctrl-C ends the searches of the other populations too.
                time_limit = 0
            found[population.name] = rates
        return found

    @cached_property
    def results(self) -> Populations:
        return {name: self.assessor.result(rates) for name, rates in self.rates.items()}

    def findings(self) -> Findings:
        """Gather what was found, on the reading that was stated or guessed."""
        policy, outputs = self.assessor.policy, self.options.outputs
        pooled = any(population.pooled for population in self.populations)
        subject = Subject.of(self.dataset, pooled=pooled)
        feasibility = next(iter(self.rates.values())).feasibility
        found = Findings(self.results, subject, policy, pooled, feasibility)
        if self.declared:
            warnings = (
                *subject.warnings,
                *declared.warnings(self.declared, self.dataset, self.options),
            )
            paths = declared.paths(self.declared, self.dataset) if outputs.paths else None
            return replace(found, subject=replace(subject, warnings=warnings), paths=paths)
        violated = [result for result in self.results.values() if result.verdict == "violated"]
        return replace(
            found,
            alone=self._alone(),
            # Pooled groups share their frequencies, so chance in the rows does not set them apart.
            is_noise=bool(violated)
            and not pooled
            and is_within_noise(violated, self.tally, policy),
            paths=list_paths(self.event.paths, self.populations) if outputs.paths else None,
            gap_paths=self._gap_paths(subject) if outputs.html or outputs.xlsx else None,
        )

    @property
    def has_open_bounds(self) -> bool:
        bounds = (bound for rates in self.rates.values() for bound in rates.bounds)
        return any(bound and not bound.is_exact for bound in bounds)

    def _observed(self, tally: Tally) -> PopulationResult:
        """Judge the rows as they are, however `tally` groups them."""
        rates = slice_rates(self.event, Observed(tally, pooled=False), self.options.budget)
        return Assessor(tally.slices, self.assessor.policy).result(rates)

    def _gap_paths(self, subject: Subject) -> Table | None:
        groups = enumerate(self._observed(self.tally).shareable().groups)
        rates = {i: rate.lower for i, g in groups if g.compared and (rate := g.rates["positive"])}
        return gap_paths(self.dataset.problem, rates, subject.positive or "")

    def _alone(self) -> Populations:
        problem = self.dataset.problem
        return {
            attribute.name: self._observed(Tally(replace(problem, attributes=(attribute,))))
            for attribute in (problem.attributes if problem.attributes[1:] else ())
        }
