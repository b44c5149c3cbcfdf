"""Legitimate grounds for a difference: the strata of `--within`, and the columns of `--control`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairverify._binding.dataset import Dataset
from fairverify._binding.groups import parse_request, read_attribute
from fairverify._binding.guess.groups import refuse_measures
from fairverify._binding.pairing import Roles
from fairverify._binding.variables import named_blocks
from fairverify._errors import InputError
from fairverify._ir.arrays import Floats, Ints
from fairverify._ir.model import RecordedModel
from fairverify._ir.problem import Attribute, Problem
from fairverify._sources.names import folded
from fairverify._sources.tables.table import Table


@dataclass(frozen=True, eq=False)
class Strata:
    """The combinations of the `--within` columns that occur."""

    columns: tuple[str, ...]
    names: tuple[dict[str, str], ...]
    codes: Ints


@dataclass(frozen=True, eq=False)
class Control:
    """A column's part in a regression: a slope on its numbers, and a level for each code over 0."""

    name: str
    numbers: Floats | None
    # Of its categories or bands. Beside numbers, 1 marks a missing one.
    codes: Ints | None

    def only(self, rows: Ints | slice) -> "Control":
        numbers = None if self.numbers is None else self.numbers[rows]
        return Control(self.name, numbers, None if self.codes is None else self.codes[rows])


def read_strata(
    texts: Sequence[str], table: Table, problem: Problem, rows: Ints | slice, as_is: Sequence[str]
) -> Strata:
    """A missing value is a stratum of its own, so that nobody is dropped."""
    attributes = _attributes(texts, table, problem, "--within")
    refuse_measures(attributes, as_is, "--within")
    codes = np.zeros(problem.size, np.int64)
    for attribute in attributes:
        size = np.int64(len(attribute.values) + 1)
        joined = codes * size + attribute.codes[rows] % size
        _, firsts, codes = np.unique(joined, return_index=True, return_inverse=True)
    columns = tuple(attribute.name for attribute in attributes)
    values = [np.array([*a.values, "(missing)"])[a.codes[rows][firsts]] for a in attributes]
    names = (dict(zip(columns, row, strict=True)) for row in np.transpose(values).tolist())
    return Strata(columns, tuple(names), codes.astype(np.int32))


def read_controls(texts: Sequence[str], dataset: Dataset) -> list[Control]:
    """A missing value gets a level of its own, so that nobody is dropped."""
    table, problem = dataset.table, dataset.problem
    plain = {text: column for text in texts if (column := table.find(text)) in dataset.numbers}
    _refuse_clashes(list(plain), table, problem, "--control")
    coded = _attributes([text for text in texts if text not in plain], table, problem, "--control")
    controls = [Control(each.name, None, each.codes.astype(int) + 1) for each in coded]
    for name in filter(None, dict.fromkeys(plain.values())):
        values, gaps = dataset.numbers[name], None
        if not np.isfinite(values).all():
            if np.isinf(values).any():
                place = table.place(int(np.isinf(values).argmax()))
                raise InputError(f"{place}: the control {name!r} is infinite. Correct it.")
            values, gaps = np.nan_to_num(values), np.isnan(values).astype(int)
        controls.append(Control(name, values, gaps))
    return controls


def _attributes(texts: Sequence[str], table: Table, problem: Problem, flag: str) -> list[Attribute]:
    """Read columns, bands and one-hot blocks as sensitive ones are read."""
    if not texts:
        return []
    requests = tuple(parse_request(text, table, (), flag) for text in dict.fromkeys(texts))
    _refuse_clashes([request.name for request in requests], table, problem, flag)
    levels = {each.name: table.under(each.name) for each in requests if each.column is None}
    scanned = Roles(table, requests, levels).scan()
    blocks = named_blocks(levels, scanned)
    return [read_attribute(request, blocks, scanned) for request in requests]


def _refuse_clashes(names: Sequence[str], table: Table, problem: Problem, flag: str) -> None:
    sensitive = {folded(attribute.name) for attribute in problem.attributes}
    for name in names:
        if folded(name) in sensitive:
            raise InputError(f"{name!r} cannot be both sensitive and in {flag}.")
        if isinstance(problem.model, RecordedModel) and table.find(name) == problem.model.column:
            raise InputError(
                f"{flag} {name} would hide any gap, since that is the column being audited. Name "
                "a legitimate ground for it instead."
            )
