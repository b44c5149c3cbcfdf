"""A model as tables of whole-number scores, one for each variable or pair of variables."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fairverify._ir.arrays import Bools, CellColumns, Ints
from fairverify._ir.margin import integer_margin
from fairverify._ir.model import LEAF, Model, Split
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

    def is_near_tie(self, cells: CellColumns) -> Bools:
        """Tells which rows have a total between the limits. There must be no pairs."""
        assert not self.pairs
        scores = (table.take(cells[variable]) for variable, table in self.singles.items())
        totals = sum(scores, np.zeros(len(cells[0]), np.int64))
        return (self.reject < totals) & (totals < self.accept)


def terms_of(model: Model) -> Terms | None:
    """Adds up the trees that read the same variables. None if some tree reads over two."""
    reads, paired_tests = [], set[Split]()
    for tree in model.trees:
        tests = [model.splits[test] for test in np.unique(tree.split[tree.split != LEAF]).tolist()]
        reads.append(tuple(sorted({test.variable for test in tests})))
        if len(reads[-1]) > 2:
            return None
        paired_tests.update(tests if len(reads[-1]) == 2 else ())
    paired = replace(model, splits=tuple(paired_tests))
    classes = {variable: paired.cell_classes(variable) for variable in paired.tested}
    examples = {v: np.unique(numbers, return_index=True)[1] for v, numbers in classes.items()}

    margin = integer_margin(model, _SCORE_BITS)
    sizes = [each.size for each in model.variables]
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
    singles = {variable: tables[variable,] for variable in model.tested}
    pairs = {read: table for read, table in tables.items() if read[1:]}
    return Terms(singles, classes, pairs, margin.accept - constant, margin.reject - constant)
