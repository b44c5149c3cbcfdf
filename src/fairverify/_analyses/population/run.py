"""Settles which variables a population file gets, counts each by its cases, and writes TOML."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from fairverify._analyses.population.columns import (
    Crowd,
    Listed,
    of_bands,
    of_block,
    of_column,
    read_measures,
)
from fairverify._assumptions import FOR_RATES
from fairverify._binding.bind import open_pairing, read_groups
from fairverify._binding.scan import read_weights, rows_text
from fairverify._binding.variables import find_blocks, named_blocks
from fairverify._errors import InputError, listing
from fairverify._files import is_population_file, write_sealed
from fairverify._ir.arrays import BigInts, Ints, rows_by_code
from fairverify._ir.problem import UNKNOWN, Attribute, group_codes
from fairverify._ir.variables import Value, value_text
from fairverify._json import present
from fairverify._limits import MAX_POPULATION_BYTES, MAX_POPULATION_VARIABLES
from fairverify._metrics.results import SMALL_GROUP
from fairverify._options import Options
from fairverify._populations.network import MOST_LINKED, Linkable, chow_liu
from fairverify._populations.tally import weigh
from fairverify._report.document import Document, Headline, Notes, Shown, Table
from fairverify._report.result import Result
from fairverify._report.text import counted
from fairverify._sources.conditions import quoted, quoted_name
from fairverify._sources.population.reading import VERSION
from fairverify._sources.tables.values import Spelling

_MOST_GROUPS = 500
# Unless --bins says otherwise: the most numbers of one variable, and of all lists together.
_MOST_VALUES, _MOST_ENTRIES = 1_000, 300_000
_MOST_CATEGORIES_LINKED, _VALUES_A_LINE = 200, 10
# The conditions of a case, and the rows that meet them.
_Part = tuple[list[str], Ints]


@dataclass(frozen=True)
class Population(Result):
    """The file that was written. `smallest_case` is the fewest rows that a list was counted on."""

    file: Path
    population: str
    rows: int
    variables: tuple[str, ...]
    smallest_case: int
    notes: tuple[str, ...]
    warnings: tuple[str, ...] = ()

    def _document(self) -> Document:
        size = f"{counted(len(self.variables), 'variable')} from {counted(self.rows, 'row')}"
        summary = f"Wrote the {self.population} population to {self.file}: {size}"
        names = Table(["Variable"], [[name] for name in self.variables], shown=Shown.PAGE)
        return Document(Headline(None, "", summary), [names, Notes(self.notes)])


def run(data: object, options: Options) -> Population:
    out = options.population_file.out
    kind, *more = options.population.population or ["independent"]
    if out is None or not is_population_file(out):
        raise InputError("Name a file that ends in .toml, as in --out people.toml.")
    if more or kind not in ("independent", "network"):
        raise InputError("A file holds one population: --population independent, or network.")
    census = _Census(data, options)
    writer, notes = _Writer(census.crowd, census.weights), census.findings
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
    counts = len(writer.rows), tuple(writer.names), writer.smallest
    return Population(Path(out), kind, *counts, tuple(notes.notes), tuple(notes.warnings))


class _Census:
    """The table's people, and its columns as `attributes`, a `label` and `others`."""

    def __init__(self, data: object, options: Options) -> None:
        pairing = open_pairing(data, options)
        self.roles, self.options, self.findings = pairing.roles, options, pairing.findings
        roles, wanted = self.roles, self._wanted()
        measures = read_measures(roles.table, wanted)
        scanned = roles.scan(also=[name for name in wanted if name not in measures])
        blocks = named_blocks(roles.blocks, scanned)
        groups = list(zip(roles.requests, read_groups(pairing, scanned), strict=True))
        self.weights = read_weights(roles.weight, scanned, options.question)
        self.crowd = self._crowd([group for _, group in groups], scanned.size)

        named = {request.column: group.values for request, group in groups}
        in_blocks = {column for block in blocks.values() for column in block.columns}
        columns = {
            name: measures.get(name)
            or of_column(name, scanned.coded[name], named.get(name, ()), pairing)
            for name in wanted
            if name != roles.weight and name not in in_blocks
        }
        self.label = columns.pop(roles.label or "", None)
        attributes, bands = [], {}
        for request, group in groups:
            if request.column is None:
                attributes.append(of_block(blocks.pop(request.name), wanted))
            elif request.column not in columns:
                raise InputError(f"{request.column!r} has another role, so it cannot be sensitive.")
            elif request.edges:
                attributes.append(of_bands(group, columns[request.column], wanted))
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
        others += [of_block(block, taken) for block in found]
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
            band_of = bands.get(column.name)
            is_asked_for = self.options.reading.features or band_of is not None
            if not is_asked_for and crowd.is_identifier(column):
                shared[column.name] = None
            elif column.is_text:
                shared[column.name] = crowd.with_common_texts(column)
            else:
                shared[column.name] = crowd.with_common_numbers(column, most, band_of)
        if lost := [name for name in shared if shared[name] is None]:
            self.findings.warnings.append(
                f"Left out, since their values may identify people: {listing(lost, 100)}. To keep "
                "them, list the columns with --features. Rare values also need --min-rows 1."
            )
        return list(filter(None, shared.values()))


class _Writer:
    """Adds variables in the order of drawing: the attributes, the label, and then the others."""

    def __init__(self, crowd: Crowd, weights: BigInts | None) -> None:
        self._crowd, self._weights, self.rows = crowd, weights, np.flatnonzero(crowd.people)
        # What the next variable is counted by.
        self._groups: list[_Part] = [([], self.rows)]
        self._cases, self._bytes = list[str](), 0
        # The variables so far, and the fewest rows that any of their lists was counted on.
        self.names, self.smallest = list[str](), len(self.rows)

    def text(self, kind: str, record: Mapping[str, Any]) -> str:
        header = [f"# The {kind} population of {rows_text(len(self.rows))}."]
        header += [f"{key} = {_toml(value)}" for key, value in record.items()]
        return "\n\n".join(["\n".join(header), *self._cases]) + "\n"

    def add_attribute(self, attribute: Listed) -> None:
        self._add(attribute, self._groups)
        states = np.arange(len(attribute.values) + 1)
        self._groups = [p for group in self._groups for p in _divided(group, attribute, states)]

    def add_label(self, label: Listed, positive: Sequence[Value]) -> None:
        """Later variables are counted by the good label and all others, and then without it."""
        found = Spelling().match(positive, label.values) if positive else [1]
        if None in found or not (positive or len(label.values) == 2):
            raise InputError(
                f"The label {label.name!r} holds {listing(label.values)}. Name the favourable one "
                "among these with --label-positive."
            )
        self._add(label, self._groups)
        good = [code for code in range(len(label.values)) if code in found]
        others = [code for code in range(len(label.values)) if code not in found]
        otherwise = f"{quoted_name(label.name)} is not missing"
        sides = [(_among(label, good), good)]
        sides.append((_among(label, others) if len(others) == 1 else otherwise, others))
        self._groups[:0] = [
            ([*conditions, condition], members)
            for conditions, rows in self._groups
            for condition, codes in sides
            if len(members := rows[np.isin(label.codes.take(rows), codes)])
        ]

    def add_others(self, variables: Sequence[Listed], *, linked: bool) -> None:
        """A file has one order of drawing, so one forest of links serves all groups."""
        few = (v for v in variables if not v.is_text or len(v.values) <= _MOST_CATEGORIES_LINKED)
        linkable = {
            variable: Linkable(
                variable.codes, np.arange(len(variable.values) + 1), not variable.is_text
            )
            for variable in islice(few, MOST_LINKED if linked else 0)
        }
        links = chow_liu(linkable, self._weights, self.rows)
        for variable in variables:
            if variable not in links:
                self._add(variable, self._groups)
        for variable, (parent, states) in links.items():
            # Where too few of a group share the parent's state, they follow the whole group.
            parts = [
                (conditions, rows if self._are_enough(rows) else group[1])
                for group in self._groups
                for conditions, rows in _divided(group, parent, states)
            ]
            self._add(variable, parts)

    def _are_enough(self, rows: Ints) -> bool:
        return bool(self._crowd.people[rows].sum() >= self._crowd.least)

    def _add(self, variable: Listed, parts: Sequence[_Part]) -> None:
        self.names += [variable.name, *variable.dummies]
        values = [*variable.values, None]
        for number, (conditions, rows) in enumerate(parts, 1):
            when = " and ".join(conditions)
            if not self._are_enough(rows) and (self._crowd.groups[rows] == UNKNOWN).all():
                # A few people of unknown group are no reason to refuse. They follow everyone.
                rows = self.rows
            if not self._are_enough(rows):
                raise InputError(
                    f"The file would show the values of the {rows_text(len(rows))} with "
                    f"{when or 'a group'}. Use fewer groups, or pass --min-rows 1 if it will not "
                    "be shared."
                )
            self.smallest = min(self.smallest, len(rows))
            counts = weigh(variable.codes.take(rows), len(values), self._weights, rows)
            held = [values[code] for code in np.flatnonzero(counts).tolist()]
            keys: dict[str, Any] = {"value": held[0]}
            if len(held) > 1:
                keys = {"values": held, "counts": counts[counts > 0].tolist()}
            self._append(variable.name, when, keys, is_last=number == len(parts))
        for column, value in variable.dummies.items():
            if value in variable.values:
                self._append(column, _among(variable, [values.index(value)]), {"value": 1})
            self._append(column, "", {"value": 0}, is_last=True)

    def _append(self, name: str, when: str, keys: dict[str, Any], *, is_last: bool = False) -> None:
        bare = name if re.fullmatch(r"[\w-]+", name, re.ASCII) else _toml(name)
        lines = [f"[[variables.{bare}]]"]
        if when:
            lines.append(f"# Otherwise: {when!r}" if is_last else f"when = {_toml(when)}")
        lines += [f"{key} = {_toml(value)}" for key, value in keys.items()]
        self._cases.append("\n".join(lines))
        self._bytes += len(self._cases[-1].encode()) + 2
        if self._bytes > MAX_POPULATION_BYTES - 10_000:
            raise InputError(
                f"The file would pass the limit of {MAX_POPULATION_BYTES:,} bytes. Merge close "
                "numbers with --bins 100, or choose fewer columns with --features."
            )


def _divided(part: _Part, variable: Listed, states: Ints) -> Iterator[_Part]:
    """Divides some rows by the state that the variable's value has."""
    conditions, rows = part
    for state, members in rows_by_code(states.take(variable.codes.take(rows))):
        codes = np.flatnonzero(states == state).tolist()
        yield [*conditions, _among(variable, codes)], rows[members]


def _among(variable: Listed, codes: Sequence[int]) -> str:
    """The condition that it has one of these codes. A range of numbers is given by its ends."""
    name, values = quoted_name(variable.name), variable.values
    present = [code for code in codes if code < len(values)]
    texts = [_in_condition(values[code]) for code in present]
    options = [f"{name} is missing"] if len(values) in codes else []
    if len(texts) == 1:
        options.insert(0, f"{name} == {texts[0]}")
    elif texts and (variable.is_text or present[-1] - present[0] >= len(present)):
        options.insert(0, f"{name} in ({', '.join(texts)})")
    elif texts:
        low = f"{_toml(values[present[0] - 1])} < " if present[0] else ""
        options.insert(0, f"{low}{name} <= {texts[-1]}")
    return f"({' or '.join(options)})" if options[1:] else options[0]


def _in_condition(value: Value) -> str:
    return quoted("'", value) if isinstance(value, str) else _toml(value)


def _toml(value: Any) -> str:
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{_toml(key)} = {_toml(value[key])}' for key in value)} }}"
    if not isinstance(value, list):
        return "nan" if value is None else value_text(value).lower()
    # Lists break at the same places, so that each count stands like its value.
    texts, starts = [*map(_toml, value)], range(0, len(value), _VALUES_A_LINE)
    lines = (", ".join(texts[start : start + _VALUES_A_LINE]) for start in starts)
    return "[" + ",\n  ".join(lines) + "]"
