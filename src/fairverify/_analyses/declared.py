"""One run of `exact` on a population file."""

from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from itertools import compress

from fairverify._binding.declared.load import Declaration
from fairverify._binding.guess.declared import vet_direction
from fairverify._engines.declared import declared_rates
from fairverify._engines.feasible import dead_cases
from fairverify._engines.paths import ListedPath, Paths
from fairverify._engines.probabilities import Rates
from fairverify._errors import InputError, listing
from fairverify._ir.describe import describe_box
from fairverify._metrics.assess import Assessor
from fairverify._options import Options
from fairverify._options.shared import DECLARED
from fairverify._populations.declared.population import DeclaredPopulation
from fairverify._report.report import Report
from fairverify._report.subject import Subject


def checked_population(declaration: Declaration) -> DeclaredPopulation:
    """It adds what it notices to the declaration's findings."""
    problem, file = declaration.problem, declaration.file
    population = DeclaredPopulation(problem)
    if not population.has_anyone({}):
        raise InputError(
            f"--given {listing(declaration.given)} has probability 0 in {file.name!r}, so there is "
            "nobody to compare."
        )
    if not any(population.defined):
        raise InputError(f"Nobody in {file.name!r} has a group. Check --sensitive and --given.")
    for box, message in declaration.refused:
        if population.has_anyone(box):
            raise InputError(message)
    # The cases for a hidden label are meant never to apply while it is shown.
    for axis, cases in ({} if file.hides_label else dead_cases(population)).items():
        declaration.findings.warnings.append(
            f"In {file.name!r}, case {listing(number + 1 for number in cases)} of "
            f"{problem.axes[axis].name!r} never applies: its condition has probability 0 after "
            "the cases before it."
        )
    return population


class DeclaredAnalysis:
    """With `record`, an ensemble's `rates` hold the partition that a certificate needs."""

    def __init__(self, declaration: Declaration, options: Options, *, record: bool = False) -> None:
        self.dataset, self.options, self.record = declaration, options, record
        # Another run on the same declaration must not find this one's remarks there.
        declaration = replace(declaration, findings=deepcopy(declaration.findings))
        if options.question.min_group_size:
            declaration.findings.notes.append("A file has no rows, so --min-group-size is unused.")
            options = options.asking(min_group_size=None)
        self._noted = declaration
        self.population = checked_population(declaration)
        self._assessor = Assessor.of(self.population.slices, options)

    @cached_property
    def rates(self) -> dict[str, Rates]:
        budget, steer = self.options.analysis_budget, self._assessor.unsettled
        return {DECLARED: declared_rates(self.population, budget, steer, record=self.record)}

    @cached_property
    def report(self) -> Report:
        self._vet_direction()
        return Report.judged(self._assessor, self.rates, Subject.declared(self._noted))

    def paths(self) -> tuple[ListedPath, ...]:
        model, population = self.dataset.problem.model, self.population
        paths = Paths(model)
        boxes = list(compress(paths.boxes, paths.favourable))
        by_slice = [
            population.exact_masses(at, boxes, "--paths") if has else None
            for at, has in enumerate(population.defined)
        ]
        by_group = list(compress(by_slice, (s.rate == "positive" for s in population.slices)))
        return tuple(
            ListedPath(
                leaf,
                tuple(describe_box(model.variables, boxes[at])),
                tuple(bool(masses and masses[at]) for masses in by_group),
                {DECLARED: [masses and [masses[at]] for masses in by_slice]},
            )
            for at, leaf in enumerate(compress(paths.leaves, paths.favourable))
        )

    def _vet_direction(self) -> None:
        noted, rates = self._noted, self.rates[DECLARED].narrowest
        if noted.label is not None and not self.options.question.positive:
            noted.findings.guesses += vet_direction(noted.label, rates[1::3], rates[2::3])
