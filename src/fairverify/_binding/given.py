"""`--given` on a table: which rows meet a condition."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fairverify._binding.blocks import dummies_under, named_block
from fairverify._binding.columns import Column, table_columns
from fairverify._binding.scan import scan
from fairverify._errors import InputError, listing
from fairverify._ir.arrays import Bools
from fairverify._ir.conditions import holds
from fairverify._ir.problem import UNKNOWN, Problem
from fairverify._ir.variables import Categorical, Variable
from fairverify._sources.conditions import SourceScope, read_condition
from fairverify._sources.tables.table import Table


@dataclass(frozen=True, eq=False)
class Selection:
    # Whether each row meets all of the conditions.
    rows: Bools
    # The columns that they name.
    columns: Sequence[Column]


def select(texts: Sequence[str], table: Table) -> Selection:
    """Find the rows that meet some conditions, which may name any column."""
    scope = _TableScope(table, ["NA"] if re.search(r"""['"]NA['"]""", " ".join(texts)) else [])
    condition = read_condition(texts, scope, "--given")
    if not scope.columns:
        raise InputError(f"--given {listing(texts)} names no column. Write one such as 'age > 18'.")
    meets = holds(condition, [column.values for column in scope.columns])
    if not meets.any():
        raise InputError(f"No row of {table.name} meets --given {listing(texts)}.")
    return Selection(meets, scope.columns)


def among(problem: Problem, given: tuple[str, ...], rows: Bools) -> Problem:
    """Put every other row in no group. Rows keep their places in the table."""
    attributes = tuple(
        replace(each, codes=np.where(rows, each.codes, UNKNOWN)) for each in problem.attributes
    )
    return replace(problem, attributes=attributes, given=given, selected=rows)


class _TableScope(SourceScope[Table]):
    """Reads only the columns that are named. An attribute may be named in either encoding."""

    def __init__(self, table: Table, words: Sequence[str]) -> None:
        super().__init__(table)
        self._words = words
        self.columns = list[Column]()
        self._index = dict[str, int]()

    def find(self, name: str) -> tuple[int, int | None] | None:
        return super().find(name) or self._block(name)

    def variable(self, column: int) -> Variable:
        return self.columns[column].variable

    def index(self, column: str) -> int:
        if column not in self._index:
            (read,) = table_columns(self.source, [column], self._words)
            self._add(column, read.as_printed() if column in self.source.float32_columns else read)
        return self._index[column]

    def _block(self, prefix: str) -> tuple[int, None] | None:
        if len(levels := dummies_under(prefix, self.source)) < 2:
            return None
        if prefix not in self._index:
            block = named_block(prefix, levels, scan(self.source, [], list(levels)))
            codes = np.where(block.codes == UNKNOWN, np.nan, block.codes)
            self._add(prefix, Column(Categorical(prefix, block.levels), codes))
        return self._index[prefix], None

    def _add(self, name: str, column: Column) -> None:
        self._index[name] = len(self.columns)
        self.columns.append(column)
