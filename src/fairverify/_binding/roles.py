"""The table, and the columns that the options give a role."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from fairverify._binding.blocks import dummies_under
from fairverify._binding.given import Selection, select
from fairverify._binding.groups import SensitiveSpec, parse_request
from fairverify._binding.scan import Scan, Visitor, scan
from fairverify._binding.schema import ColumnRef
from fairverify._errors import InputError, listing, suggestion
from fairverify._ir.arrays import Bools
from fairverify._ir.variables import Numeric, Variable
from fairverify._options import Options
from fairverify._sources.names import prefixes
from fairverify._sources.tables.opening import ExtendedTable, open_table
from fairverify._sources.tables.table import Table


@dataclass(frozen=True)
class Roles:
    table: Table
    requests: tuple[SensitiveSpec, ...]
    # One-hot blocks that were asked for by name: each column with its level.
    blocks: Mapping[str, Mapping[str, str]]
    label: str | None = None
    weight: str | None = None
    # The column of scores or decisions that stands in for a model.
    recorded: str | None = None
    # Columns that came as arrays beside the table.
    added: tuple[str, ...] = ()
    # The table's own columns that such an array hides, each with whether its values are the same.
    hidden: Mapping[str, bool] = field(default_factory=dict)
    given: tuple[str, ...] = ()

    @cached_property
    def selection(self) -> Selection | None:
        """The rows that meet `--given`. A population file applies that to its people later."""
        return select(self.given, self.table) if self.given and self.table.has_rows else None

    @property
    def selected(self) -> Bools | None:
        return self.selection.rows if self.selection else None

    def scan(
        self,
        variables: Sequence[Variable] = (),
        sources: Mapping[str, ColumnRef] = {},
        visitor: Visitor | None = None,
        also: Sequence[str] = (),
        floats: Sequence[str] = (),
    ) -> Scan:
        """Read the columns that have a role or feed these variables, and any `also`, in a pass."""
        numbers = [(r.column, r.bands) for r in self.requests if r.column and r.edges]
        coded = [*also, *(r.column for r in self.requests if r.column and not r.edges)]
        coded += filter(None, (self.label, self.weight))
        for variable in variables:
            source = sources[variable.name]
            if isinstance(variable, Numeric) and source.level is None:
                numbers.append((source.column, variable))
            else:
                coded.append(source.column)
        read = dict(numbers)
        coded += [c for block in self.blocks.values() for c in block if c not in read]
        return scan(self.table, numbers, coded, visitor, floats)

    def require(self, name: str, option: str) -> None:
        """Refuse a name in an option that is no column, block or prefix."""
        if name not in self.blocks and not self.table.under(name):
            self.table.require(name, option)


def require_sensitive(options: Options) -> None:
    if not options.question.sensitive:
        raise InputError("Name at least one sensitive attribute, as in --sensitive sex.")


def open_roles(data: object, options: Options) -> Roles:
    if options.question.label is None and options.question.label_positive:
        raise InputError("--label-positive needs --label.")
    sensitive = options.question.sensitive
    added: dict[str, Any] = {}
    if isinstance(sensitive, Mapping):
        texts = tuple(map(str, sensitive))
        added = {_unbanded(str(text)): values for text, values in sensitive.items()}
    else:
        texts = sensitive
    outcomes: dict[str, str] = {}
    for role, given in (
        ("label", options.question.label),
        ("weight", options.question.row_weights),
        ("score", options.decisions.scores),
        ("decision", options.decisions.decisions),
        ("amount", options.decisions.amounts),
    ):
        if isinstance(given, str | Integral):
            outcomes[role] = str(given)
        elif given is not None:
            outcomes[role] = f"({role})"
            added[outcomes[role]] = given

    expected = [name for name in (*map(_unbanded, texts), *outcomes.values()) if name not in added]
    base = open_table(data, options.reading, expected)
    table = ExtendedTable(base, added, options.reading.na) if added else base
    found = {role: table.require(name, role) for role, name in outcomes.items()}
    # A bare --one-hot name of a raw column only states that the model reads it as dummies.
    blocks = {
        name: _levels(name, members, table)
        for name, members in options.reading.one_hot.items()
        if members or table.under(name) or not table.find(name)
    }
    requests = tuple(parse_request(text, table, list(blocks)) for text in texts)
    for request in requests:
        if request.column is None and request.name not in blocks:
            blocks[request.name] = _levels(request.name, (), table, list(found.values()))
    if twice := _repeated(request.column or request.name for request in requests):
        raise InputError(f"--sensitive names {twice} twice. Give it once.")
    if twice := _repeated(column for block in blocks.values() for column in block):
        raise InputError(
            f"Column {twice} would be in two of the one-hot blocks {listing(blocks)}. List each "
            "block's columns with --one-hot NAME=COLUMN,COLUMN."
        )
    return Roles(
        table,
        requests,
        blocks,
        found.get("label"),
        found.get("weight"),
        found.get("score") or found.get("decision") or found.get("amount"),
        tuple(added),
        {name: _same_values(base, table, name) for name in added if name in base.columns},
        options.question.given,
    )


def _repeated(names: Iterable[str]) -> str:
    return listing(name for name, count in Counter(names).items() if count > 1)


def _same_values(table: Table, extended: Table, column: str) -> bool:
    hidden, given = (scan(each, [], [column]).coded[column] for each in (table, extended))
    size, spelling = len(given.values), table.spelling
    pairs = np.unique(hidden.codes.astype(np.int64) * size + given.codes).tolist()
    return all(
        (spelling.is_missing(first) and spelling.is_missing(second))
        or (second is not None and spelling.match([first], [second]) == [0])
        for first, second in ((hidden.values[at // size], given.values[at % size]) for at in pairs)
    )


def _unbanded(text: str) -> str:
    """Take off a list of edges. A colon before words, as in `Q1: Sex`, is part of the name."""
    return re.sub(r"(?<=.):(?!.*[^\W\d_eE])[^:]*$", "", text)


def _levels(
    name: str, members: Sequence[str], table: Table, reserved: Sequence[str] = ()
) -> dict[str, str]:
    """Give the level of each column of a block: its `members`, or else the dummies under it."""
    columns = [table.require(member, "one-hot") for member in members]
    listed = {column: dict(prefixes(column)).get(name, column) for column in columns}
    if not (levels := listed or dummies_under(name, table, reserved)):
        raise InputError(
            f"{name!r} is neither a column of {table.name} nor the prefix of 0/1 columns in it. "
            + suggestion(name, table.under(name) or table.columns)
        )
    return levels
