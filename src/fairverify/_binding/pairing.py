"""A model side by side with the rows of a source. Every check of a guess takes this one value."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from fairverify._binding.blocks import Block, find_blocks, named_blocks
from fairverify._binding.groups import BoundAttribute, bind_attribute
from fairverify._binding.guess import is_among
from fairverify._binding.roles import Roles
from fairverify._binding.scan import Numbers, Scan
from fairverify._binding.schema import Certified, ColumnRef, ReadingNotes
from fairverify._binding.variables import (
    BoundVariable,
    moved,
    of_block,
    of_column,
    of_dummies,
    old_cells,
)
from fairverify._ir.arrays import Bools, Floats
from fairverify._ir.model import Model, RecordedModel
from fairverify._ir.variables import Numeric, Variable
from fairverify._models.readers.reading import Reading, ReadOptions
from fairverify._options import Options

_NO_MODEL = Reading(RecordedModel("no model", (0, 1), (), column=""), ())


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
            bound = of_dummies(key.column, levels, self.scan, underscored=underscored)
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
