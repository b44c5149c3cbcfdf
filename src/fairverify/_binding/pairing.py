"""A source under a question: its columns' roles, the rows of `--given`, and a model beside them.

Every check of a guess takes one value, the `Pairing`.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from fairverify._assumptions import is_among
from fairverify._binding.columns import Column, table_columns
from fairverify._binding.dataset import Certified, ColumnRef, ReadingNotes
from fairverify._binding.groups import BoundAttribute, SensitiveSpec, bind_attribute, parse_request
from fairverify._binding.scan import Numbers, Scan, Visitor, scan
from fairverify._binding.variables import (
    Block,
    BoundVariable,
    dummies_under,
    dummy_variable,
    find_blocks,
    moved,
    named_block,
    named_blocks,
    of_block,
    of_column,
    of_values,
    old_cells,
)
from fairverify._errors import InputError, listing, suggestion
from fairverify._ir.arrays import Bools, Floats
from fairverify._ir.conditions import holds
from fairverify._ir.model import Model, RecordedModel
from fairverify._ir.problem import UNKNOWN, Problem
from fairverify._ir.variables import Categorical, Numeric, Variable
from fairverify._models.readers.reading import Reading, ReadOptions
from fairverify._options import Options
from fairverify._sources.conditions import SourceScope, read_condition
from fairverify._sources.names import prefixes
from fairverify._sources.tables.opening import ExtendedTable, open_table
from fairverify._sources.tables.table import Table

_NO_MODEL = Reading(RecordedModel("no model", (0, 1), (), column=""), ())


class Selection(SourceScope[Table]):
    """The rows that meet `--given`, which may name any column, and a block by its prefix."""

    def __init__(self, texts: Sequence[str], table: Table) -> None:
        super().__init__(table)
        self._words = ["NA"] if re.search(r"""['"]NA['"]""", " ".join(texts)) else []
        # Those that the conditions name. No others are read.
        self.columns = dict[str, Column]()
        condition = read_condition(texts, self, "--given")
        option = f"--given {listing(texts)}"
        if not self.columns:
            raise InputError(f"{option} names no column. Write one such as 'age > 18'.")
        self.rows = holds(condition, [column.values for column in self.columns.values()])
        if not self.rows.any():
            raise InputError(f"No row of {table.name} meets {option}.")

    def find(self, name: str) -> tuple[int, int | None] | None:
        return super().find(name) or self._block(name)

    def variable(self, column: int) -> Variable:
        return [*self.columns.values()][column].variable

    def index(self, column: str) -> int:
        if column not in self.columns:
            (read,) = table_columns(self.source, [column], self._words)
            is_float32 = column in self.source.float32_columns
            self.columns[column] = read.as_printed() if is_float32 else read
        return [*self.columns].index(column)

    def _block(self, prefix: str) -> tuple[int, None] | None:
        if len(levels := dummies_under(prefix, self.source)) < 2:
            return None
        if prefix not in self.columns:
            block = named_block(prefix, levels, scan(self.source, [], list(levels)))
            codes = np.where(block.codes == UNKNOWN, np.nan, block.codes)
            self.columns[prefix] = Column(Categorical(prefix, block.levels), codes)
        return self.index(prefix), None


def among(problem: Problem, given: tuple[str, ...], rows: Bools) -> Problem:
    """Put every other row in no group. Rows keep their places in the table."""
    attributes = tuple(
        replace(each, codes=np.where(rows, each.codes, UNKNOWN)) for each in problem.attributes
    )
    return replace(problem, attributes=attributes, given=given, selected=rows)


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
        return Selection(self.given, self.table) if self.given and self.table.has_rows else None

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


@dataclass(frozen=True, eq=False)
class Pairing:
    """An open source under a question, with a model once that is read.

    Each part is worked out when it is first needed.
    """

    roles: Roles
    options: Options
    # What a model is read with, and what was noticed in opening it.
    read: ReadOptions
    findings: ReadingNotes
    reading: Reading = _NO_MODEL
    # By input of the model as it was read.
    sources: Mapping[str, ColumnRef] = field(default_factory=dict)
    certified: Certified | None = None
    # Where there are no trees: a number for each row that is higher for the second class.
    decided: Bools | Floats | None = None
    # The pass over the table in which that was found.
    scanned: Scan | None = None

    def is_settled(self, column: str) -> bool:
        """Whether `--as-is` names it."""
        return is_among(column, self.options.reading.as_is)

    @cached_property
    def scan(self) -> Scan:
        return self.scanned or self.roles.scan(self._inputs, self.sources)

    @cached_property
    def _inputs(self) -> list[Variable]:
        """The model's inputs, each also cut at the edges of any bands of its column."""
        bands = {ColumnRef(r.column): r.bands.cuts for r in self.roles.requests if r.column}
        inputs = list(self.reading.model.variables)
        for index, variable in enumerate(inputs):
            edges = bands.get(self.sources[variable.name])
            if edges and isinstance(variable, Numeric) and self.roles.table.has_rows:
                inputs[index] = replace(variable, cuts=tuple(sorted({*variable.cuts, *edges})))
        return inputs

    @cached_property
    def named_blocks(self) -> dict[str, Block]:
        return named_blocks(self.roles.blocks, self.scan)

    @cached_property
    def guessed_blocks(self) -> list[Block]:
        """The one-hot blocks among the model's other 0/1 inputs."""
        taken = {column for block in self.roles.blocks.values() for column in block}
        inputs = [self.sources[v.name].column for v in self._inputs if isinstance(v, Numeric)]
        # A sensitive dummy that the model does not read still fixes its siblings, which it may.
        sensitive = [r.column for r in self.roles.requests if r.column and not r.edges]
        columns = [column for column in inputs if column in self.scan.ones] + sensitive
        flags = {column: self.scan.flags(column) for column in columns if column not in taken}
        full = {c: found for c, found in flags.items() if found is not None and found.min() >= 0}
        return find_blocks(full, self.options.reading.no_one_hot) if inputs else []

    @cached_property
    def _members(self) -> dict[Block | ColumnRef, list[int]]:
        """For each bound variable, the inputs that it merges. A raw column's level is empty."""
        blocks = [*self.named_blocks.values(), *self.guessed_blocks]
        block_of = {column: block for block in blocks for column in block.columns}
        members: dict[Block | ColumnRef, list[int]] = defaultdict(list)
        for index, variable in enumerate(self._inputs):
            source = self.sources[variable.name]
            as_written = block_of.get(source.column, source)
            members[as_written if source.level is None else replace(source, level="")].append(index)
        return members

    @cached_property
    def variables(self) -> list[BoundVariable]:
        """The variables of the bound model, with each row's cell."""
        return [self._bound(key, indices) for key, indices in self._members.items()]

    def _bound(self, key: Block | ColumnRef, indices: list[int]) -> BoundVariable:
        names = {self.sources[self._inputs[i].name]: self._inputs[i].name for i in indices}
        if isinstance(key, Block):
            bound = of_block(key, {ref.column: name for ref, name in names.items()}, self.scan)
        elif key.level is not None:
            levels = {ref.level or "": name for ref, name in names.items()}
            underscored = self.reading.spaces_as_underscores
            merged, cells = dummy_variable(key.column, levels, self.scan, underscored=underscored)
            bound = of_values(merged, cells, key.column, self.scan)
        else:
            bound = of_column(self._inputs[indices[0]], key.column, self.scan)
        variable = bound.variable
        if variable.name in self.sources and variable.name not in names.values():
            variable = replace(variable, name=f"{variable.name}_*")
        # Pooling draws from a band that has no rows, so whole numbers must not rule that band out.
        narrow = [r.column for r in self.roles.requests if not r.bands_hold_whole_numbers]
        if isinstance(variable, Numeric) and bound.origin in narrow:
            variable = replace(variable, whole=False)
        return replace(bound, variable=variable)

    @cached_property
    def model(self) -> Model:
        """The model over the bound variables."""
        read = self.reading.model
        variables = [each.variable for each in self.variables]
        moves = {
            index: (place, old_cells(read.variables[index], variables[place]))
            for place, indices in enumerate(self._members.values())
            for index in indices
        }
        return moved(read, variables, moves)

    @cached_property
    def numbers(self) -> dict[str, Numbers]:
        """The column of each numeric input that has one, by the input's name."""
        return {
            variable.name: self.scan.numbers[source.column, variable]
            for variable in self._inputs
            if isinstance(variable, Numeric)
            if (source := self.sources[variable.name]).level is None
        }

    @cached_property
    def measures(self) -> list[Numeric]:
        """The inputs whose cuts say something of training, unlike those of codes or linear terms.

        They are as the model was read with them. The columns of `--as-is` are left out.
        """
        read = self.reading.model
        uncut = {*self.reading.known_codes, *read.pointwise}
        tested = [read.variables[index] for index in read.tested] if read.splits else []
        return [
            each
            for each in tested
            if isinstance(each, Numeric) and each.name in self.numbers and each.name not in uncut
            if not self.is_settled(self.sources[each.name].column)
        ]

    @cached_property
    def groups(self) -> list[BoundAttribute]:
        """The sensitive attributes, before any copies are tied to them."""
        unknown = self.options.question.unknown
        return [
            bind_attribute(request, self.named_blocks, self.variables, self.scan, unknown)
            for request in self.roles.requests
        ]
