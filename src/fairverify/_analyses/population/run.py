"""Settles which variables a population file gets and what it records, and writes it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from fairverify._analyses.population import columns as listed
from fairverify._analyses.population.columns import Listed
from fairverify._analyses.population.privacy import Crowd
from fairverify._analyses.population.writing import Writer
from fairverify._assumptions import FOR_RATES
from fairverify._binding.bind import open_pairing, read_groups
from fairverify._binding.blocks import find_blocks, named_blocks
from fairverify._binding.scan import read_weights
from fairverify._binding.schema import ReadingNotes, rows_text
from fairverify._errors import InputError, listing
from fairverify._files import is_population_file
from fairverify._ir.arrays import Ints
from fairverify._ir.describe import value_text
from fairverify._ir.problem import UNKNOWN, Attribute, group_codes
from fairverify._json import fields_of, present
from fairverify._limits import MAX_POPULATION_VARIABLES
from fairverify._metrics.results import SMALL_GROUP
from fairverify._options import Options
from fairverify._outputs import write_sealed
from fairverify._report.document import Document, Headline, Notes, Shown, Table
from fairverify._report.result import Result
from fairverify._report.text import counted
from fairverify._sources.population.reading import VERSION

_MOST_GROUPS = 500
# Unless --bins says otherwise: the most numbers of one variable, and of all lists together.
_MOST_VALUES, _MOST_ENTRIES = 1_000, 300_000


@dataclass(frozen=True)
class Population(Result):
    """The file that was written. `smallest_case` is the fewest rows that a list was counted on."""

    file: Path
    population: str
    rows: int
    variables: tuple[str, ...]
    smallest_case: int
    _findings: ReadingNotes = field(repr=False)

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(self._findings.warnings)

    def __json__(self) -> dict[str, Any]:
        return fields_of(self) | {"notes": self._findings.notes, "warnings": self.warnings}

    def _document(self) -> Document:
        size = f"{counted(len(self.variables), 'variable')} from {counted(self.rows, 'row')}"
        summary = f"Wrote the {self.population} population to {self.file}: {size}"
        names = Table(["Variable"], [[name] for name in self.variables], shown=Shown.PAGE)
        return Document(Headline(None, "", summary), [names, Notes(self._findings.notes)])


def run(data: object, options: Options) -> Population:
    out = options.population_file.out
    kind, *more = options.population.population or ["independent"]
    if out is None or not is_population_file(out):
        raise InputError("Name a file that ends in .toml, as in --out people.toml.")
    if more or kind not in ("independent", "network"):
        raise InputError("A file holds one population: --population independent, or network.")
    census = _Census(data, options)
    writer, notes = Writer(census.crowd, census.weights), census.findings
    for attribute in census.attributes:
        writer.add_attribute(attribute)
    if census.label is not None:
        writer.add_label(census.label, options.question.label_positive)
    writer.add_others(census.others, linked=kind == "network")
    write_sealed(out, writer.text(kind, census.record()), "#")

    notes.warnings += notes.doubts(FOR_RATES)
    notes.notes += [*census.roles.table.notes, *(g.what for g in notes.guesses), *options.notes]
    if census.merged:
        notes.notes.append(
            f"Rare or close values of {listing(census.merged)} were merged, so the file's rates "
            "may differ a little from the table's. See --min-rows and --bins."
        )
    if kind == "network":
        notes.notes.append(
            "One network serves all groups here, and it is learnt without a model. So the file's "
            "rates differ from those of exact --population network on the table."
        )
    if writer.smallest < SMALL_GROUP:
        notes.warnings.append(
            f"Some lists were counted on only {rows_text(writer.smallest)}, and so tell much about "
            "those people. Use fewer groups before you share the file."
        )
    return Population(Path(out), kind, len(writer.rows), (*writer.names,), writer.smallest, notes)


class _Census:
    """The table's people, and its columns as `attributes`, a `label` and `others`."""

    def __init__(self, data: object, options: Options) -> None:
        pairing = open_pairing(data, options)
        self.roles, self.options, self.findings = pairing.roles, options, pairing.findings
        roles, wanted = self.roles, self._wanted()
        measures = listed.read_measures(roles.table, wanted)
        scanned = roles.scan(also=[name for name in wanted if name not in measures])
        blocks = named_blocks(roles.blocks, scanned)
        groups = list(zip(roles.requests, read_groups(pairing, scanned), strict=True))
        self.weights = read_weights(roles.weight, scanned, options.question)
        self.crowd = self._crowd([group for _, group in groups], scanned.size)

        named = {request.column: group.values for request, group in groups}
        in_blocks = {column for block in blocks.values() for column in block.columns}
        columns = {
            name: measures.get(name)
            or listed.of_column(name, scanned.coded[name], named.get(name, ()), pairing)
            for name in wanted
            if name != roles.weight and name not in in_blocks
        }
        self.label = columns.pop(roles.label or "", None)
        attributes, bands = [], {}
        for request, group in groups:
            if request.column is None:
                attributes.append(listed.of_block(blocks.pop(request.name), wanted))
            elif request.column not in columns:
                raise InputError(f"{request.column!r} has another role, so it cannot be sensitive.")
            elif request.edges:
                attributes.append(listed.of_bands(group, columns[request.column], wanted))
                bands[request.column] = group.codes
            else:
                attributes.append(columns.pop(request.column))
        self.attributes = [*map(self.crowd.only_held, attributes)]

        flags = {
            name: np.array(column.values, np.bool_).take(column.codes)
            for name, column in columns.items()
            if set(column.values[:3]) <= {0, 1} and column.codes.max() < len(column.values)
        }
        found = [*blocks.values(), *find_blocks(flags, options.reading.no_one_hot)]
        self.findings.notes += [f"The 0/1 columns of {b.name!r} are one variable." for b in found]
        in_blocks.update(column for block in found for column in block.columns)
        taken = [*wanted, *(attribute.name for attribute in attributes)]
        others = [column for name, column in columns.items() if name not in in_blocks]
        others += [listed.of_block(block, taken) for block in found]
        others = [*map(self.crowd.only_held, others)]
        self.others = self._shareable(others, bands)
        self.merged = [column.name for column in self.others if column not in others]

    def record(self) -> dict[str, Any]:
        """The keys at the top of the file, which say what it can answer."""
        table, question = self.roles.table, self.options.question
        sensitive = [
            (r.column or r.name) + (f":{','.join(map(value_text, r.edges))}" if r.edges else "")
            for r in self.roles.requests
        ]
        names = [variable.name for variable in (*self.attributes, *self.others)]
        return {"version": VERSION, "counted": True, "sensitive": sensitive} | present(
            unknown=[t for t in question.unknown if table.spelling.is_answer(t.rpartition("=")[2])],
            given=list(question.given),
            types={name: table.types[name] for name in names if name in table.types},
            label=self.label and self.label.name,
            hide_label=self.label and True,
            label_positive=[*map(value_text, question.label_positive)],
            merged=self.merged,
        )

    def _wanted(self) -> list[str]:
        roles, table = self.roles, self.roles.table
        chosen = [table.require(name, "--features") for name in self.options.reading.features]
        chosen = chosen or [name for name in table.columns if name not in table.unnamed]
        chosen += [request.column for request in roles.requests if request.column]
        chosen += [column for block in roles.blocks.values() for column in block]
        chosen += [column for column in (roles.label, roles.weight) if column]
        if len(set(chosen)) > MAX_POPULATION_VARIABLES:
            limit = f"{MAX_POPULATION_VARIABLES:,}"
            raise InputError(f"A file holds at most {limit} variables. Choose with --features.")
        return list(dict.fromkeys(chosen))

    def _crowd(self, attributes: Sequence[Attribute], size: int) -> Crowd:
        """All who have some weight and meet the condition. Those of unknown group are kept."""
        groups = group_codes(attributes) if attributes else np.zeros(size, np.int8)
        if not attributes:
            self.findings.warnings.append("No --sensitive was given, so no groups can be compared.")
        selected = self.roles.selected
        people = np.ones(size) if selected is None else selected.astype(np.float64)
        if self.weights is not None:
            is_count = self.options.question.count is not None
            people *= (self.weights if is_count else self.weights > 0).astype(np.float64)
        if not 0 < len(np.unique(groups[(people > 0) & (groups != UNKNOWN)])) <= _MOST_GROUPS:
            raise InputError(
                f"A file is written for at least one and at most {_MOST_GROUPS} groups that have "
                "rows. Band numbers, as in --sensitive age:25,62, or use fewer attributes."
            )
        least = self.options.population_file.min_rows
        return Crowd(groups, people, least, [attribute.codes for attribute in attributes])

    def _shareable(self, columns: Sequence[Listed], bands: Mapping[str, Ints]) -> list[Listed]:
        """Without identifiers and rare values, and few enough for each case to list them."""
        crowd, most = self.crowd, self.options.population_file.bins
        if most is None and crowd.least > 1:
            cases = len(np.unique(crowd.groups)) * (1 if self.label is None else 3)
            most = max(min(_MOST_VALUES, _MOST_ENTRIES // (cases * len(columns) or 1)), 100)
        shared: dict[str, Listed | None] = {}
        for column in columns:
            is_asked_for = self.options.reading.features or column.name in bands
            if not is_asked_for and crowd.is_identifier(column):
                shared[column.name] = None
            elif column.is_text:
                shared[column.name] = crowd.with_common_texts(column)
            else:
                shared[column.name] = crowd.with_common_numbers(
                    column, most, bands.get(column.name)
                )
        if lost := [name for name in shared if shared[name] is None]:
            self.findings.warnings.append(
                f"Left out, since their values may identify people: {listing(lost)}. To keep them, "
                "list the columns with --features. Rare values also need --min-rows 1."
            )
        return list(filter(None, shared.values()))
