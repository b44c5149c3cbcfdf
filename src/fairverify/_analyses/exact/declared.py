"""What `exact` does only for a population file. Imports are late, so tables do not load flint."""

from collections.abc import Iterator
from itertools import compress
from typing import TYPE_CHECKING

from fairverify._binding.dataset import Dataset
from fairverify._engines.paths import ListedPath, Paths
from fairverify._errors import InputError, listing
from fairverify._ir.problem import by_group
from fairverify._ir.variables import describe_box
from fairverify._options import Options
from fairverify._options.shared import DECLARED
from fairverify._sources.population.file import PopulationFile

if TYPE_CHECKING:
    from fairverify._populations.declared.population import DeclaredPopulation


def population_of(dataset: Dataset) -> "DeclaredPopulation":
    """Give the file's population, if anyone in it has a group and everyone suits the model."""
    from fairverify._populations.declared.population import DeclaredPopulation

    assert dataset.declared
    population, name = DeclaredPopulation(dataset.declared), dataset.table.name
    if not population.has_anyone({}):
        given = listing(dataset.problem.given)
        raise InputError(f"--given {given} has probability 0 in {name}, so nobody is left.")
    if not any(population.defined):
        raise InputError(f"Nobody in {name} has a group. Check --sensitive and --given.")
    for box, message in dataset.declared.refused:
        if population.has_anyone(box):
            raise InputError(message)
    return population


def warnings(population: "DeclaredPopulation", dataset: Dataset, options: Options) -> Iterator[str]:
    from fairverify._engines.declared import dead_cases

    # The cases for a hidden label are meant never to apply while it is shown.
    if isinstance(file := dataset.table, PopulationFile) and not file.record.hide_label:
        for axis, cases in dead_cases(population).items():
            yield (
                f"In {file.name}, case {listing(number + 1 for number in cases)} of "
                f"{population.problem.axes[axis].name!r} never applies: its condition has "
                "probability 0 after the cases before it."
            )
    if options.question.min_group_size:
        yield "A population file has no rows, so --min-group-size is unused."


def paths(population: "DeclaredPopulation", dataset: Dataset) -> tuple[ListedPath, ...]:
    """List each favourable path, with its probability for each group as one factor."""
    model = population.problem.model
    tree = Paths(model)
    boxes = list(compress(tree.boxes, tree.favourable))
    by_slice = [
        population.exact_masses(index, boxes, "--paths") if is_defined else None
        for index, is_defined in enumerate(population.defined)
    ]
    groups, listed = by_group(by_slice, dataset.problem.rates), []
    for place, leaf in enumerate(compress(tree.leaves, tree.favourable)):
        factors = [{rate: m and [m[place]] for rate, m in masses.items()} for masses in groups]
        reachable = tuple(any(group["positive"] or ()) for group in factors)
        conditions = tuple(describe_box(model.variables, boxes[place]))
        listed.append(ListedPath(leaf, conditions, reachable, {DECLARED: factors}))
    return tuple(listed)
