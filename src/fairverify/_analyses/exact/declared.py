"""One run of `exact` on a population file."""

from dataclasses import replace
from functools import cached_property
from itertools import compress

from fairverify._analyses.exact.run import Analysis
from fairverify._binding.dataset import Dataset
from fairverify._engines.declared import declared_rates
from fairverify._engines.feasible import dead_cases
from fairverify._engines.paths import ListedPath, Paths
from fairverify._engines.probabilities import Rates
from fairverify._errors import InputError, listing
from fairverify._ir.describe import describe_box
from fairverify._ir.problem import by_group
from fairverify._metrics.assess import Assessor
from fairverify._options import Options
from fairverify._options.shared import DECLARED
from fairverify._populations.declared.population import DeclaredPopulation
from fairverify._report.report import Report
from fairverify._report.subject import Subject
from fairverify._sources.population.file import PopulationFile


class FileAnalysis(Analysis):
    """The file is the one population, and there are no rows to count."""

    def __init__(self, dataset: Dataset, options: Options, *, record: bool = False) -> None:
        problem = dataset.declared
        assert problem is not None
        self.dataset, self.options, self.record = dataset, options, record
        self.population, name = DeclaredPopulation(problem), dataset.table.name
        if not self.population.has_anyone({}):
            given = listing(dataset.problem.given)
            raise InputError(f"--given {given} has probability 0 in {name}, so nobody is left.")
        if not any(self.population.defined):
            raise InputError(f"Nobody in {name} has a group. Check --sensitive and --given.")
        for box, message in problem.refused:
            if self.population.has_anyone(box):
                raise InputError(message)
        self.assessor = Assessor.of(self.population.slices, options.asking(min_group_size=None))

    @cached_property
    def rates(self) -> dict[str, Rates]:
        budget, steer = self.options.analysis_budget, self.assessor.unsettled
        return {DECLARED: declared_rates(self.population, budget, steer, record=self.record)}

    @cached_property
    def report(self) -> Report:
        return Report.judged(self.assessor, self.rates, self.subject)

    @cached_property
    def subject(self) -> Subject:
        subject, problem = Subject.of(self.dataset), self.population.problem
        # The cases for a hidden label are meant never to apply while it is shown.
        is_plain = (
            isinstance(file := self.dataset.table, PopulationFile) and not file.record.hide_label
        )
        warnings = [
            f"In {file.name}, case {listing(number + 1 for number in cases)} of "
            f"{problem.axes[axis].name!r} never applies: its condition has probability 0 after "
            "the cases before it."
            for axis, cases in (dead_cases(self.population) if is_plain else {}).items()
        ]
        if self.options.question.min_group_size:
            warnings.append("A population file has no rows, so --min-group-size is unused.")
        return replace(subject, warnings=(*subject.warnings, *warnings))

    def paths(self) -> tuple[ListedPath, ...]:
        model, population = self.population.problem.model, self.population
        paths = Paths(model)
        boxes = list(compress(paths.boxes, paths.favourable))
        by_slice = [
            population.exact_masses(at, boxes, "--paths") if has else None
            for at, has in enumerate(population.defined)
        ]
        groups = by_group(by_slice, self.dataset.problem.rates)
        return tuple(
            ListedPath(
                leaf,
                tuple(describe_box(model.variables, boxes[at])),
                tuple(bool(own["positive"] and own["positive"][at]) for own in groups),
                {DECLARED: [{rate: m and [m[at]] for rate, m in own.items()} for own in groups]},
            )
            for at, leaf in enumerate(compress(paths.leaves, paths.favourable))
        )
