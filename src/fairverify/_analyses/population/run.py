"""Counts each variable among those whom each of its cases is for, and writes the file."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import RenderableType

from fairverify._analyses.population import text
from fairverify._analyses.population.columns import (
    Listed,
    merged,
    of_bands,
    of_block,
    of_column,
    on_edges,
)
from fairverify._binding.blocks import named_blocks
from fairverify._binding.declared.file import VERSION
from fairverify._binding.given import rows_meeting
from fairverify._binding.guess.blocks import find_blocks
from fairverify._binding.outcomes import read_weights
from fairverify._binding.roles import Roles, open_roles
from fairverify._binding.scan import Scan, scan
from fairverify._binding.schema import ReadingNotes, rows_text
from fairverify._errors import InputError, listing
from fairverify._files import is_population_file
from fairverify._ir.arrays import BigInts, Bools, Ints
from fairverify._ir.model import ONE_TREE, Model
from fairverify._ir.problem import Problem
from fairverify._ir.variables import Categorical, Numeric, Value
from fairverify._limits import MAX_POPULATION_BYTES, MAX_POPULATION_VARIABLES
from fairverify._metrics.results import SMALL_GROUP
from fairverify._options import Options
from fairverify._outputs import write_sealed
from fairverify._populations.network import MOST_LINKED, ChowLiu
from fairverify._report.result import Result
from fairverify._report.text import counted, labelled, plain
from fairverify._sources.conditions import quoted_name
from fairverify._sources.tables.values import Spelling

_MOST_CATEGORIES_LINKED, _FEWEST_IDS, _MOST_GROUPS = 200, 50, 500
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
    _notes: tuple[str, ...]
    _warnings: tuple[str, ...]

    @property
    def warnings(self) -> tuple[str, ...]:
        return self._warnings

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema": 1,
            "file": os.fspath(self.file),
            "population": self.population,
            "rows": self.rows,
            "variables": list(self.variables),
            "smallest_case": self.smallest_case,
            "notes": list(self._notes),
            "warnings": list(self._warnings),
        }

    def _render(self) -> list[RenderableType]:
        size = f"{counted(len(self.variables), 'variable')} from {counted(self.rows, 'row')}"
        return [
            plain(f"Wrote the {self.population} population to {self.file}: {size}", "bold"),
            *(labelled("Warning", each, "yellow") for each in self._warnings),
            *(labelled("Note", each) for each in self._notes),
        ]


def run(data: object, options: Options) -> Population:
    out = options.population_file.out
    kind, *more = options.population.population or ["independent"]
    if out is None or not is_population_file(out):
        raise InputError("Name a file that ends in .toml, as in --out people.toml.")
    if more or kind not in ("independent", "network"):
        raise InputError("A file holds one population: --population independent, or network.")
    roles, notes = open_roles(data, options), ReadingNotes()
    scanned = scan(roles.table, [], _wanted(roles, options))
    attributes, label, others = _variables(roles, scanned, options, notes)
    weights = None if roles.weight is None else read_weights(roles.weight, scanned)
    rows = _rows(attributes, weights, roles, scanned, options, notes)
    writer = _Writer(weights)
    groups: list[_Part] = [([], rows)]
    for attribute in attributes:
        writer.add(attribute, groups)
        groups = [part for group in groups for part in _divided(group, attribute)]
        if len(groups) > _MOST_GROUPS:
            raise InputError(
                f"A file is written for at most {_MOST_GROUPS} groups. Band numbers, as in "
                "--sensitive age:25,62, or use fewer attributes."
            )
    header = [f"# The {kind} population of {rows_text(len(rows))}.", f"version = {VERSION}"]
    meant = (text.literal(request.column or request.name) for request in roles.requests)
    header.append(f"sensitive = [{', '.join(meant)}]")
    if label is not None:
        writer.add(label, groups)
        groups = [*_by_label(groups, label, options.question.label_positive), *groups]
        header += [f"label = {text.literal(label.name)}", "hide_label = true"]
    links = _links(others, rows, weights) if kind == "network" else dict.fromkeys(others)
    for variable, link in links.items():
        parts = groups if link is None else [p for group in groups for p in _divided(group, *link)]
        writer.add(variable, parts)
    write_sealed(out, "\n\n".join(["\n".join(header), *writer.cases]) + "\n", "#")
    if writer.smallest < SMALL_GROUP:
        notes.warnings.append(
            f"Some lists were counted on only {rows_text(writer.smallest)}, and so tell much about "
            "those people. Use fewer groups before you share the file."
        )
    if kind == "network":
        notes.notes.append(
            "One network serves all groups here, and it is learnt without a model. So the file's "
            "rates differ from those of exact --population network on the table."
        )
    if options.population_file.bins is not None:
        notes.notes.append("With --bins, the file's rates may differ from the table's.")
    said = [*roles.table.notes, *notes.notes, *(guess.what for guess in notes.guesses)]
    names = tuple(writer.names)
    return Population(
        Path(out), kind, len(rows), names, writer.smallest, (*said,), (*notes.warnings,)
    )


def _wanted(roles: Roles, options: Options) -> list[str]:
    table, features = roles.table, options.reading.features
    chosen = [roles.table.require(name, "--features") for name in features]
    chosen = chosen or [name for name in table.columns if name not in table.unnamed]
    chosen += [request.column for request in roles.requests if request.column]
    chosen += [column for block in roles.blocks.values() for column in block]
    chosen += [column for column in (roles.label, roles.weight) if column]
    if len(chosen := list(dict.fromkeys(chosen))) > MAX_POPULATION_VARIABLES:
        raise InputError(
            f"A file holds at most {MAX_POPULATION_VARIABLES:,} variables. Choose with --features."
        )
    return chosen


def _variables(
    roles: Roles, scanned: Scan, options: Options, notes: ReadingNotes
) -> tuple[list[Listed], Listed | None, list[Listed]]:
    """What settles the group, the label, and all the rest."""
    columns = {
        name: of_column(name, coded, roles.table, notes)
        for name, coded in scanned.coded.items()
        if name != roles.weight
    }
    taken, attributes, bands = list(columns), [], {}
    blocks = named_blocks(roles.blocks, scanned)
    for column in (column for block in blocks.values() for column in block.columns):
        del columns[column]
    for request in roles.requests:
        if request.column is None:
            attributes.append(of_block(blocks.pop(request.name), taken))
        elif request.column not in columns or request.column == roles.label:
            raise InputError(f"{request.column!r} has another role too, so it cannot be sensitive.")
        elif request.edges:
            bands[request.column] = of_bands(request, columns[request.column], taken)
            columns[request.column] = on_edges(request, columns[request.column])
            attributes.append(bands[request.column])
        else:
            attributes.append(columns.pop(request.column))
    label = None if roles.label is None else columns.pop(roles.label, None)
    flags = {name: ones for name, each in columns.items() if (ones := _ones(each)) is not None}
    found = find_blocks(flags, options.reading.no_one_hot, notes)
    for column in (column for block in found for column in block.columns):
        del columns[column]
    if ids := [name for name in columns if not options.reading.features and _is_id(columns[name])]:
        notes.warnings.append(
            f"Left out, since nearly every row has its own text: {listing(ids)}. To keep such a "
            "column, list the columns with --features."
        )
    most = options.population_file.bins
    others = [
        each if most is None else merged(each, most, bands.get(name))
        for name, each in columns.items()
        if name not in ids
    ]
    taken += [each.name for each in attributes]
    return attributes, label, others + [of_block(b, taken) for b in (*blocks.values(), *found)]


def _ones(column: Listed) -> Bools | None:
    if not set(column.values) <= {0, 1} or column.codes.max() == len(column.values):
        return None
    return np.array(column.values, np.bool_).take(column.codes)


def _is_id(column: Listed) -> bool:
    return column.is_text and len(column.values) > max(len(column.codes) / 2, _FEWEST_IDS)


def _rows(
    attributes: Sequence[Listed],
    weights: BigInts | None,
    roles: Roles,
    scanned: Scan,
    options: Options,
    notes: ReadingNotes,
) -> Ints:
    """Those that have a group and some weight, and meet the condition."""
    kept = np.ones(len(next(iter(scanned.coded.values())).codes), np.bool_)
    for attribute in attributes:
        kept &= attribute.codes < len(attribute.values)
    if not kept.all():
        notes.warnings.append(f"{rows_text(int((~kept).sum()))} of unknown group left out.")
    if not attributes:
        notes.warnings.append(
            "No --sensitive was given, so every group has the same frequencies in this file, and "
            "no gap that comes through other columns will show."
        )
    if options.question.given:
        kept &= rows_meeting(options.question.given, roles.table, notes)
    if weights is not None:
        kept = kept & (weights > 0)
    if not kept.any():
        raise InputError("No row has a group, so there is nothing to write. Check --sensitive.")
    return np.flatnonzero(kept)


def _divided(part: _Part, variable: Listed, states: Ints | None = None) -> Iterator[_Part]:
    """By the variable's value, or by the state that its value has."""
    conditions, rows = part
    states = np.arange(len(variable.values) + 1) if states is None else states
    own = states.take(variable.codes.take(rows))
    order = np.argsort(own, kind="stable")
    held, starts = np.unique(own[order], return_index=True)
    for state, members in zip(held.tolist(), np.split(rows[order], starts[1:]), strict=True):
        yield [*conditions, text.among(variable, np.flatnonzero(states == state).tolist())], members


def _by_label(groups: Sequence[_Part], label: Listed, positive: Sequence[Value]) -> Iterator[_Part]:
    """The favourable label and then all others together, as the error rates take them."""
    if not positive and len(label.values) != 2:
        raise InputError(
            f"The label {label.name!r} holds {listing(label.values)}. Name the favourable one with "
            "--label-positive."
        )
    found = Spelling().match(positive, label.values) if positive else [1]
    if None in found:
        absent = positive[found.index(None)]
        raise InputError(f"--label-positive {absent!r} is not among {listing(label.values)}.")
    good = [code for code in range(len(label.values)) if code in found]
    is_binary = len(label.values) == 2 and len(good) == 1
    other = (
        text.among(label, [1 - good[0]])
        if is_binary
        else f"{quoted_name(label.name)} is not missing"
    )
    for conditions, rows in groups:
        codes = label.codes.take(rows)
        is_good = np.isin(codes, good)
        is_other = ~is_good & (codes < len(label.values))
        for condition, chosen in ((text.among(label, good), is_good), (other, is_other)):
            if chosen.any():
                yield [*conditions, condition], rows[chosen]


def _links(
    variables: Sequence[Listed], rows: Ints, weights: BigInts | None
) -> dict[Listed, tuple[Listed, Ints] | None]:
    """Each variable's parent and the state for each of its codes, parents first.

    A file has one order of drawing, so one forest serves all groups.
    """
    kinds = tuple((Categorical if each.is_text else Numeric)(each.name, ()) for each in variables)
    outline = Model("tree", "", (0, 1), kinds, (), (), ONE_TREE)
    linked = {
        at: np.arange(len(each.values) + 1)
        for at, each in enumerate(variables)
        if not each.is_text or len(each.values) <= _MOST_CATEGORIES_LINKED
    }
    problem = Problem(outline, [each.codes for each in variables], weights=weights)
    parents, states = ChowLiu(problem, dict([*linked.items()][:MOST_LINKED])).structure(rows)
    order = [at for at in range(len(variables)) if at not in parents]
    for parent in order:
        order += [child for child in parents if parents[child] == parent]
    return {
        variables[at]: (variables[parents[at]], states[parents[at]]) if at in parents else None
        for at in order
    }


class _Writer:
    def __init__(self, weights: BigInts | None) -> None:
        self.cases, self.names = list[str](), list[str]()
        self.smallest, self._weights, self._bytes = 2**63, weights, 0

    def add(self, variable: Listed, parts: Sequence[_Part]) -> None:
        self.names += [variable.name, *variable.dummies]
        values = [*variable.values, None]
        for number, (conditions, rows) in enumerate(parts, 1):
            held, places = np.unique(variable.codes.take(rows), return_inverse=True)
            counts = np.zeros(len(held), np.int64 if self._weights is None else object)
            np.add.at(counts, places, 1 if self._weights is None else self._weights[rows])
            lines = text.counted_values([values[code] for code in held.tolist()], counts.tolist())
            if number == len(parts) and conditions:
                lines, conditions = [f"# Otherwise: {' and '.join(conditions)!r}", *lines], []
            self._append(text.case(variable.name, conditions, lines))
            self.smallest = min(self.smallest, len(rows))
        for column, value in variable.dummies.items():
            is_one = text.among(replace(variable, values=[value]), [0])
            self._append(text.case(column, [is_one], ["value = 1"]))
            self._append(text.case(column, [], ["value = 0"]))

    def _append(self, case: str) -> None:
        self.cases.append(case)
        self._bytes += len(case.encode()) + 2
        if self._bytes > MAX_POPULATION_BYTES - 10_000:
            raise InputError(
                f"The file would pass the limit of {MAX_POPULATION_BYTES:,} bytes. Merge close "
                "numbers with --bins 100, or choose fewer columns with --features."
            )
