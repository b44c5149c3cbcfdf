"""Reads the table, and settles which variables a population file gets and what it records."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fairverify._analyses.population import columns as listed
from fairverify._analyses.population.columns import Listed
from fairverify._analyses.population.privacy import Crowd
from fairverify._assumptions import FOR_RATES
from fairverify._binding.bind import Binding
from fairverify._binding.blocks import named_blocks
from fairverify._binding.columns import table_columns
from fairverify._binding.guess.blocks import find_blocks
from fairverify._binding.outcomes import read_weights
from fairverify._binding.roles import Roles
from fairverify._binding.schema import ReadingNotes
from fairverify._errors import InputError, listing
from fairverify._ir.arrays import BigInts, Bools, Ints
from fairverify._ir.describe import value_text
from fairverify._ir.problem import UNKNOWN, Attribute, group_codes
from fairverify._ir.variables import Numeric
from fairverify._limits import MAX_POPULATION_VARIABLES
from fairverify._options import Options
from fairverify._sources.population.reading import VERSION

_MOST_GROUPS = 500
# Unless --bins says otherwise: the most numbers of one variable, and of all lists together.
_MOST_VALUES, _MOST_ENTRIES = 1_000, 300_000


@dataclass(frozen=True, eq=False)
class Counted:
    # What settles the group, the label, and all the rest.
    attributes: list[Listed]
    label: Listed | None
    others: list[Listed]
    crowd: Crowd
    weights: BigInts | None
    # The keys at the top of the file, which say what it can answer.
    record: Mapping[str, Any]


def count_table(binding: Binding) -> Counted:
    roles, options, notes = binding.roles, binding.options, binding.findings
    table, wanted = roles.table, _wanted(roles, options)
    read = table_columns(table, [name for name in wanted if listed.is_measure(table, name)])
    measures = {c.name: listed.of_measure(c, table) for c in read if type(c.variable) is Numeric}
    scanned = binding.scan(also=[name for name in wanted if name not in measures])
    blocks = named_blocks(roles.blocks, scanned)
    groups = binding.groups(scanned, blocks)
    weights = None if roles.weight is None else read_weights(roles.weight, scanned, options)
    crowd = _crowd(groups, weights, scanned.size, binding)
    named = {r.column: own.values for r, own in zip(roles.requests, groups, strict=True)}
    columns = {
        name: measures.get(name)
        or listed.of_column(name, scanned.coded[name], table, named.get(name, ()), notes)
        for name in wanted
        if name != roles.weight
    }
    taken, attributes, bands = list(columns), [], {}
    _drop(columns, *roles.blocks.values())
    for request, group in zip(roles.requests, groups, strict=True):
        if request.column is None:
            attributes.append(listed.of_block(blocks.pop(request.name), taken))
        elif request.column not in columns or request.column == roles.label:
            raise InputError(f"{request.column!r} has another role too, so it cannot be sensitive.")
        elif request.edges:
            attributes.append(listed.of_bands(group, columns[request.column], taken))
            bands[request.column] = group.codes
        else:
            attributes.append(columns.pop(request.column))
    label = None if roles.label is None else columns.pop(roles.label, None)
    flags = {name: ones for name, each in columns.items() if (ones := _ones(each)) is not None}
    found = find_blocks(flags, options.reading.no_one_hot, notes)
    _drop(columns, *(block.columns for block in found))
    taken += [each.name for each in attributes]
    attributes = [*map(crowd.only_held, attributes)]
    plain = [*columns.values(), *(listed.of_block(b, taken) for b in (*blocks.values(), *found))]
    plain = [*map(crowd.only_held, plain)]
    cases = len(np.unique(crowd.groups)) * (1 if label is None else 3)
    others = _shareable(plain, crowd, bands, cases, options, notes)
    record = _record(roles, label, [*attributes, *others], options)
    record["merged"] = [each.name for each in others if each not in plain]
    notes.warnings += notes.doubts(FOR_RATES)
    notes.notes += [*roles.table.notes, *(guess.what for guess in notes.guesses)]
    if record["merged"]:
        notes.notes.append(
            f"Rare or close values of {listing(record['merged'])} were merged, so the file's rates "
            "may differ a little from the table's. See --min-rows and --bins."
        )
    return Counted(attributes, label, others, crowd, weights, record)


def _wanted(roles: Roles, options: Options) -> list[str]:
    table, features = roles.table, options.reading.features
    chosen = [table.require(name, "--features") for name in features]
    chosen = chosen or [name for name in table.columns if name not in table.unnamed]
    chosen += [request.column for request in roles.requests if request.column]
    chosen += [column for block in roles.blocks.values() for column in block]
    chosen += [column for column in (roles.label, roles.weight) if column]
    if len(chosen := list(dict.fromkeys(chosen))) > MAX_POPULATION_VARIABLES:
        raise InputError(
            f"A file holds at most {MAX_POPULATION_VARIABLES:,} variables. Choose with --features."
        )
    return chosen


def _drop(columns: dict[str, Listed], *blocks: Iterable[str]) -> None:
    for name in (name for block in blocks for name in block):
        del columns[name]


def _ones(column: Listed) -> Bools | None:
    if not set(column.values[:3]) <= {0, 1} or column.codes.max() == len(column.values):
        return None
    return np.array(column.values, np.bool_).take(column.codes)


def _crowd(
    attributes: Sequence[Attribute], weights: BigInts | None, size: int, binding: Binding
) -> Crowd:
    """Those who have some weight and meet the condition, but for any that `--unknown` names."""
    options = binding.options
    groups = group_codes(attributes) if attributes else np.zeros(size, np.int8)
    if not attributes:
        binding.findings.warnings.append("No --sensitive was given, so no groups can be compared.")
    people = np.ones(size) if binding.selected is None else binding.selected.astype(np.float64)
    for attribute in attributes:
        people *= (attribute.codes != UNKNOWN) | binding.findings.empty.get(attribute.name, False)
    if weights is not None:
        people *= (weights > 0 if options.question.count is None else weights).astype(np.float64)
    if not 0 < len(np.unique(groups[(people > 0) & (groups != UNKNOWN)])) <= _MOST_GROUPS:
        raise InputError(
            f"A file is written for at least one and at most {_MOST_GROUPS} groups that have rows. "
            "Band numbers, as in --sensitive age:25,62, or use fewer attributes."
        )
    return Crowd(groups, people, options.population_file.min_rows)


def _shareable(
    columns: Sequence[Listed],
    crowd: Crowd,
    bands: Mapping[str, Ints],
    cases: int,
    options: Options,
    notes: ReadingNotes,
) -> list[Listed]:
    """Without identifiers and rare values, and few enough for each of the `cases` to list them."""
    kept, lost, most = [], [], options.population_file.bins
    if most is None and crowd.least > 1:
        most = max(min(_MOST_VALUES, _MOST_ENTRIES // (cases * len(columns) or 1)), 100)
    for column in columns:
        shared: Listed | None = None
        if options.reading.features or column.name in bands or not crowd.is_identifier(column):
            edges = bands.get(column.name, np.zeros(len(crowd.groups), np.intp))
            shared = (
                crowd.with_common_texts(column)
                if column.is_text
                else crowd.with_common_numbers(column, most, edges)
            )
        kept += [shared] if shared else []
        lost += [] if shared else [column.name]
    if lost:
        notes.warnings.append(
            f"Left out, since their values would identify people: {listing(lost)}. To keep such a "
            "column, list the columns with --features. Rare values also need --min-rows 1."
        )
    return kept


def _record(
    roles: Roles, label: Listed | None, variables: Sequence[Listed], options: Options
) -> dict[str, Any]:
    types, question = roles.table.types, options.question
    record = {
        "version": VERSION,
        "counted": True,
        "sensitive": [
            (r.column or r.name) + (f":{','.join(map(value_text, r.edges))}" if r.edges else "")
            for r in roles.requests
        ],
        "given": list(question.given),
        "types": {each.name: types[each.name] for each in variables if each.name in types},
    }
    if label is not None:
        record |= {"label": label.name, "hide_label": True}
        record["label_positive"] = [*map(value_text, question.label_positive)]
    return record
