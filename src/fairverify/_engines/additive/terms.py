"""A model as tables of whole-number scores, one for each variable or pair of variables."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fairverify._ir.arrays import Ints
from fairverify._ir.cells import cell_flags
from fairverify._ir.margin import integer_margin
from fairverify._ir.model import LEAF, Model
from fairverify._ir.walk import leaves_reached

# A score times a frequency of the spectrum must fit in 63 bits.
_SCORE_BITS = 40


@dataclass(frozen=True, eq=False)
class Terms:
    """A total of at least `accept` is favourable, and one of at most `reject` is not."""

    # For each tested variable, the score of each cell.
    singles: dict[int, Ints]
    # For each variable of a pair, the class of each cell. No pair tells a class's cells apart.
    classes: dict[int, Ints]
    # By the classes of both variables.
    pairs: dict[tuple[int, ...], Ints]
    accept: int
    reject: int


def terms_of(model: Model) -> Terms | None:
    """Adds up the trees that read the same variables. None if some tree reads over two."""
    variable_of = np.array([split.variable for split in model.splits], np.intp)
    reads, paired_tests = [], set[int]()
    for tree in model.trees:
        tests = np.unique(tree.split[tree.split != LEAF])
        reads.append(tuple(np.unique(variable_of[tests]).tolist()))
        if len(reads[-1]) > 2:
            return None
        paired_tests.update(tests.tolist() if len(reads[-1]) == 2 else ())

    classes, examples, sizes = (
        dict[int, Ints](),
        {},
        [variable.size for variable in model.variables],
    )
    for variable in {int(variable_of[test]) for test in paired_tests}:
        lefts = [model.splits[test].left for test in paired_tests if variable_of[test] == variable]
        sides = np.array([cell_flags(left, sizes[variable]) for left in sorted(lefts)])
        _, first, inverse = np.unique(sides, axis=1, return_index=True, return_inverse=True)
        examples[variable], classes[variable] = first, inverse.ravel()

    margin = integer_margin(model, _SCORE_BITS)
    tables: dict[tuple[int, ...], Any] = {(v,): np.zeros(sizes[v], np.int64) for v in model.tested}
    for read, tree, scores in zip(reads, model.trees, margin.scores, strict=True):
        axes = [examples[each] if len(read) == 2 else np.arange(sizes[each]) for each in read]
        grids = np.meshgrid(*axes, indexing="ij") or [np.zeros((), np.intp)]
        columns = [grids[0].ravel()] * len(sizes)
        for variable, grid in zip(read, grids, strict=False):
            columns[variable] = grid.ravel()
        table = scores[leaves_reached(model, tree, columns)].reshape(grids[0].shape)
        tables[read] = tables.get(read, 0) + table
    constant = int(tables.get((), 0))
    return Terms(
        {variable: tables[variable,] for variable in model.tested},
        classes,
        {read: table for read, table in tables.items() if len(read) == 2},
        margin.accept - constant,
        margin.reject - constant,
    )
