"""The jobs of an export from a population file."""

from functools import partial

from gmpy2 import mpq

from fairverify._engines.declared import declared_rates
from fairverify._engines.one_tree import closed_tree
from fairverify._evidence.export.jobs import Job, Plan, given_path
from fairverify._ir.bound import Bound, as_mpq, rational
from fairverify._ir.model import Model
from fairverify._ir.walk import leaf_boxes
from fairverify._options import Budget
from fairverify._populations.declared.population import DeclaredPopulation
from fairverify_encoders.process import Process


def declared_plan(population: DeclaredPopulation, budget: Budget, *, weighted: bool) -> Plan:
    """Each branch of the tree gets its probability given the path to it."""
    problem = population.problem
    if weighted:
        tree = closed_tree(problem.model, population.support, budget)
        weighed = [_weighed(tree, population, at) for at in range(len(problem.slices))]
    else:
        weighed = [(bound, None) for bound in declared_rates(population, budget).bounds]
    jobs = [Job.of(each, *found) for each, found in zip(population.slices, weighed, strict=True)]
    return Plan(problem.model, jobs)


def _weighed(
    model: Model, population: DeclaredPopulation, index: int
) -> tuple[Bound | None, "partial[Process] | None"]:
    if not population.defined[index]:
        return None, None
    (tree,) = model.trees
    boxes, masses = dict(leaf_boxes(model, tree)), [mpq()] * len(tree.split)
    found = population.exact_masses(index, list(boxes.values()), "This format")
    for leaf, mass in zip(boxes, found, strict=True):
        masses[leaf] = as_mpq(mass)
    favoured = model.favours([tree.value])
    value = rational(sum((masses[leaf] for leaf in boxes if favoured[leaf]), mpq()))
    return Bound.exactly(value), partial(Process, model, [given_path(model, masses)])
