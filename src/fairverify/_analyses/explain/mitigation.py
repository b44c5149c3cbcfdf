"""The paper's two mitigations, as choices of rows. The paper only names them; see docs/paper.md."""

import itertools
import math
import re
import warnings
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import pandas as pd

from fairverify._assumptions import FOR_RATES
from fairverify._binding.blocks import named_blocks
from fairverify._binding.groups import bind_attribute, report_unknown
from fairverify._binding.guess.blocks import find_blocks
from fairverify._binding.guess.spellings import vet_groups
from fairverify._binding.roles import Roles, open_roles, require_sensitive, scan_roles
from fairverify._binding.scan import Scan, scan
from fairverify._binding.schema import ReadingNotes
from fairverify._errors import InputError, listing
from fairverify._ir.arrays import Ints
from fairverify._ir.describe import group_name
from fairverify._ir.problem import UNKNOWN, Attribute
from fairverify._ir.variables import Value
from fairverify._options import Options
from fairverify._sources.names import folded, prefixes
from fairverify._sources.tables.table import Table
from fairverify._sources.tables.values import EXACT_WHOLE, Spelling

_MOST_ROWS = 20_000_000
# Codes such as 007 and +44, and truth values, would not be written back as they came.
_KEPT_AS_TEXT = re.compile(r"\s*(0\d|\+|true|false)", re.I)


def run(data: object, options: Options) -> pd.DataFrame:
    method, label = options.mitigate.method, options.question.label
    if method is None:
        raise InputError("Name a --method: recalibration or augmentation.")
    if method == "recalibration" and label is None:
        raise InputError("Recalibration needs the true outcomes. Name their column with --label.")
    chance = np.random.default_rng(options.budget.seed)
    roles = open_roles(data, options)
    require_sensitive(options)
    findings = ReadingNotes()
    attributes, scanned = _attributes(roles, findings)
    columns = _sensitive_columns(roles, attributes)
    if method == "augmentation":
        _refuse_part_of_a_block(roles)
    combinations, groups = _groups(attributes)
    frame = data if isinstance(data, pd.DataFrame) else as_frame(roles.table)

    if method == "recalibration":
        rows, stuck = recalibrated(groups, _labels(cast(str, roles.label), scanned), chance)
        result = frame.take(rows).reset_index(drop=True)
        if stuck:
            names = (
                group_name({a.name: a.values[at] for a, at in zip(attributes, codes, strict=True)})
                for codes in combinations[stuck]
            )
            findings.warnings.append(f"Left as they are, having only one label: {listing(names)}.")
    else:
        rows, donors = augmented(attributes, groups, chance)
        result = frame.take(rows).reset_index(drop=True)
        for own, source in zip(columns, donors, strict=True):
            for at in map(roles.table.columns.index, own):
                result.isetitem(at, frame.iloc[source, at].reset_index(drop=True))
    for warning in findings.warnings:
        warnings.warn(warning, stacklevel=4)
    return result


def _sensitive_columns(roles: Roles, attributes: list[Attribute]) -> list[list[str]]:
    """The columns that hold each attribute, including any dummies that stand beside a raw one."""
    columns = []
    for request, attribute in zip(roles.requests, attributes, strict=True):
        if request.column is None:
            columns.append(list(roles.blocks[request.name]))
        else:
            levels, beside = set(map(folded, attribute.values)), roles.table.under(request.column)
            columns.append([request.column, *(c for c in beside if folded(beside[c]) in levels)])
    if any(roles.label in own for own in columns):
        raise InputError(f"{roles.label!r} cannot be both the label and a sensitive attribute.")
    return columns


def _refuse_part_of_a_block(roles: Roles) -> None:
    """Changing one dummy alone makes impossible rows, and its siblings still give the group."""
    for column in (request.column for request in roles.requests if request.column):
        alike = {other for start, _ in prefixes(column) for other in roles.table.under(start)}
        flags = {}
        for name, coded in scan(roles.table, [], sorted(alike)).coded.items() if alike else ():
            numbers = [roles.table.spelling.number(value) for value in coded.values]
            if name != roles.label and {0, 1} <= set(numbers) <= {0, 1, None}:
                flags[name] = np.array([number == 1 for number in numbers]).take(coded.codes)
        for block in find_blocks(flags, (), ReadingNotes()):
            if column in block.columns:
                raise InputError(
                    f"{column!r} is one of the one-hot columns {listing(block.columns)}, and "
                    f"cannot change without them. Use --sensitive {block.name}, or rename it if "
                    "they are unrelated."
                )


def _attributes(roles: Roles, findings: ReadingNotes) -> tuple[list[Attribute], Scan]:
    if roles.added:
        raise InputError("Give the sensitive attributes and the label as columns of the table.")
    scanned = scan_roles((), {}, roles)
    named = named_blocks(roles.blocks, scanned)
    attributes = [bind_attribute(each, named, [], scanned, findings) for each in roles.requests]
    report_unknown(attributes, findings)
    vet_groups(attributes, roles, (), findings)
    findings.warnings += findings.doubts(FOR_RATES)
    return attributes, scanned


def _groups(attributes: list[Attribute]) -> tuple[Ints, Ints]:
    """The combinations of values that occur, and each row's index among them or UNKNOWN."""
    codes = np.column_stack([attribute.codes for attribute in attributes])
    combinations, groups = np.unique(codes, axis=0, return_inverse=True)
    return combinations, np.where((codes == UNKNOWN).any(axis=1), UNKNOWN, groups)


def _labels(column: str, scanned: Scan) -> Ints:
    coded, spelling = scanned.coded[column], scanned.table.spelling
    # `1` and `1.0` are one label.
    keys: list[Any] = [
        None if spelling.is_missing(value) else value if number is None else number
        for value, number in zip(coded.values, map(spelling.number, coded.values), strict=True)
    ]
    distinct = sorted({key for key in keys if key is not None}, key=str)
    if len(distinct) != 2:
        raise InputError(
            f"The label column {column!r} must hold two values, but has [{listing(distinct)}]."
        )
    return np.array([UNKNOWN if key is None else distinct.index(key) for key in keys])[coded.codes]


def recalibrated(groups: Ints, labels: Ints, chance: np.random.Generator) -> tuple[Ints, list[int]]:
    """Rows that give each group the overall share of either label, at its present size.

    Also returns the groups that hold only one label, which resampling cannot change. Those, and
    rows whose group or label is unknown, are kept once.
    """
    known = (groups != UNKNOWN) & (labels != UNKNOWN)
    total, ones = int(known.sum()), int((labels[known] == 1).sum())
    chosen: list[Ints] = [np.flatnonzero(~known)]
    stuck = []
    for group in np.unique(groups[known]).tolist():
        sides = [np.flatnonzero((groups == group) & (labels == label)) for label in (0, 1)]
        if not all(map(len, sides)):
            chosen += sides
            stuck.append(group)
            continue
        size = sum(map(len, sides))
        wanted = (2 * size * ones + total) // (2 * total)
        chosen += _resized(sides[0], size - wanted, chance), _resized(sides[1], wanted, chance)
    return np.sort(np.concatenate(chosen)), stuck


def _resized(rows: Ints, size: int, chance: np.random.Generator) -> Ints:
    """Whole copies and then a sample, so that no row is repeated more than it must be."""
    copies, rest = divmod(size, len(rows))
    return np.concatenate([np.tile(rows, copies), chance.choice(rows, rest, replace=False)])


def augmented(
    attributes: Sequence[Attribute], groups: Ints, chance: np.random.Generator
) -> tuple[Ints, list[Ints]]:
    """Every row, and then a copy of it for each other combination of sensitive values.

    Also returns, for each attribute, the row from which each result takes that attribute's columns.
    A band has many values, so a copy takes that of a random row in the band.
    """
    holders = [
        {code: np.flatnonzero(each.codes == code) for code in np.unique(each.codes).tolist()}
        for each in attributes
    ]
    present = [[code for code in rows if code != UNKNOWN] for rows in holders]
    if (size := len(groups) * math.prod(map(len, present))) > _MOST_ROWS:
        raise InputError(
            f"A copy of each row for every group would make {size:,} rows, and the limit is "
            f"{_MOST_ROWS:,}. Band numbers, as in --sensitive age:25,62, or use fewer attributes."
        )
    parts = [[np.arange(len(groups))] * (1 + len(attributes))]
    for codes in itertools.product(*present):
        differs = [each.codes != code for each, code in zip(attributes, codes, strict=True)]
        rows = np.flatnonzero(np.any(differs, axis=0) & (groups != UNKNOWN))
        donors = [
            np.where(other[rows], chance.choice(held[code], len(rows)), rows)
            for other, held, code in zip(differs, holders, codes, strict=True)
        ]
        parts.append([rows, *donors])
    every_row, *every_donor = (np.concatenate(column) for column in zip(*parts, strict=True))
    return every_row, every_donor


def as_frame(table: Table) -> pd.DataFrame:
    batches = [
        {column: batch.coded(column) for column in table.columns}
        for batch in table.batches(table.columns)
    ]
    columns = {}
    for name in table.columns:
        parts = [batch[name] for batch in batches]
        values = _typed([value for part in parts for value in part.values], table.spelling)
        pieces, start = [], 0
        for part in parts:
            pieces.append(values.iloc[start:].take(part.codes))
            start += len(part.values)
        columns[name] = pd.concat(pieces, ignore_index=True)
    return pd.DataFrame(columns)


def _typed(values: Sequence[Value | None], spelling: Spelling) -> pd.Series:
    """A text file's column becomes numbers where that loses nothing."""
    numbers = [spelling.number(value) for value in values]
    is_text = any(
        number is None or abs(number) >= EXACT_WHOLE or _KEPT_AS_TEXT.match(str(value))
        for value, number in zip(values, numbers, strict=True)
    )
    if is_text or not spelling.untyped:
        has_gaps = None in values and any(type(value) is int for value in values)
        return pd.Series(values, dtype=object if has_gaps else None)
    series = pd.Series(numbers, dtype=float)
    if not (series.dropna() % 1 == 0).all():
        return series
    return series.astype("Int64" if series.hasnans else "int64")
