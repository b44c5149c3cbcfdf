"""`mitigate`: the paper's two mitigations, as choices of rows. See docs/paper.md."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fairverify._assumptions import FOR_RATES
from fairverify._binding.bind import open_pairing, read_groups
from fairverify._binding.blocks import find_blocks
from fairverify._binding.columns import table_columns
from fairverify._binding.pairing import Pairing
from fairverify._binding.roles import Roles, open_roles, require_sensitive
from fairverify._binding.scan import scan
from fairverify._errors import InputError, listing
from fairverify._files import write_whole
from fairverify._ir.arrays import Ints, rows_by_code
from fairverify._ir.describe import group_name
from fairverify._ir.problem import UNKNOWN, Attribute, group_codes
from fairverify._options import Options
from fairverify._outputs import require_room
from fairverify._report.document import Document, Headline
from fairverify._report.result import Result
from fairverify._sources.names import folded, prefixes
from fairverify._sources.tables.opening import reusable
from fairverify._sources.tables.table import Table
from fairverify._sources.tables.writing import Copy

_MOST_ROWS = 20_000_000


@dataclass(frozen=True)
class Mitigation(Result):
    """The new table, and where it was written."""

    method: str
    table: Copy
    out: str | None
    remarks: tuple[str, ...]

    @property
    def warnings(self) -> tuple[str, ...]:
        return self.remarks

    def __json__(self) -> dict[str, Any]:
        return {"method": self.method, "rows": self.table.size, "warnings": self.remarks}

    def _document(self) -> Document:
        advice = ["Retrain on them, and verify on rows that were not changed."]
        return Document(Headline(None, "", f"Wrote {self.table.size:,} rows to {self.out}", advice))


def run(data: object, options: Options) -> Mitigation:
    method, out = options.mitigate.method, options.mitigate.out
    if method is None:
        raise InputError("Name a --method: recalibration or augmentation.")
    if method == "recalibration" and options.question.label is None:
        raise InputError("Recalibration needs the true outcomes. Name their column with --label.")
    if out and Path(out).suffix.lower() not in ("", ".csv", ".txt"):
        raise InputError(f"The new table is written as CSV, so end --out in .csv, not {out!r}.")
    require_sensitive(options)
    pairing = open_pairing(source := reusable(data), options)
    table = _changed(source, pairing)
    warnings = [*pairing.findings.warnings, *pairing.findings.doubts(FOR_RATES)]
    if out:
        content = table.csv()
        # A table has no room for a mark, so only the very same one counts as an earlier output.
        output = out, lambda path: path.read_bytes() == content
        require_room({"--out": output}, [data], force=options.outputs.force)
        write_whole(out, content)
        warnings += table.formula_warnings()
    return Mitigation(method, table, str(out) if out else None, tuple(warnings))


def _changed(data: object, pairing: Pairing) -> Copy:
    roles, options = pairing.roles, pairing.options
    chance = np.random.default_rng(options.budget.seed)
    if roles.added:
        raise InputError("Give the sensitive attributes and the label as columns of the table.")
    attributes = read_groups(pairing, roles.scan())
    columns = _sensitive_columns(roles, attributes)
    # --na says who is in no group, but its texts are copied like any other.
    unmarked = open_roles(data, options.stating({"na": ()})) if options.reading.na else roles
    if (old := Copy.of(unmarked.table)).size != len(attributes[0].codes):
        old = Copy.of(roles.table)
    if roles.label is None or options.mitigate.method == "augmentation":
        _refuse_part_of_a_block(roles)
        rows, *donors = augmented(attributes, chance)
        pairs = zip(columns, donors, strict=True)
        return old.taking(rows, {name: donor for names, donor in pairs for name in names})
    rows, stuck = recalibrated(group_codes(attributes), _labels(roles.label, roles.table), chance)
    if names := [group_name({a.name: a.values[a.codes[row]] for a in attributes}) for row in stuck]:
        pairing.findings.warnings += [f"Left as they are, having only one label: {listing(names)}."]
    return old.taking(rows, {})


def _sensitive_columns(roles: Roles, attributes: list[Attribute]) -> list[list[str]]:
    """The columns that hold each attribute, including any dummies that stand beside a raw one."""
    columns = []
    for request, attribute in zip(roles.requests, attributes, strict=True):
        if request.column is None:
            columns.append(list(roles.blocks[request.name]))
        else:
            levels, beside = set(map(folded, attribute.values)), roles.table.under(request.column)
            columns.append([request.column, *(c for c in beside if folded(beside[c]) in levels)])
    if any(roles.label in names for names in columns):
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
        for block in find_blocks(flags, ()):
            if column in block.columns:
                raise InputError(
                    f"{column!r} is one of the one-hot columns {listing(block.columns)}, and "
                    f"cannot change without them. Use --sensitive {block.name}, or rename it if "
                    "they are unrelated."
                )


def _labels(name: str, table: Table) -> Ints:
    (column,) = table_columns(table, [name])
    if len(column.held) != 2:
        found = listing(map(column.shown, column.held))
        raise InputError(f"The label column {name!r} must hold two values, but has [{found}].")
    return np.where(np.isnan(column.values), UNKNOWN, column.values == column.held[1])


def recalibrated(groups: Ints, labels: Ints, chance: np.random.Generator) -> tuple[Ints, list[int]]:
    """Rows that give each group the overall share of either label, at its present size.

    Also returns a row of each group that holds only one label, which resampling cannot change.
    Those groups, and rows whose group or label is unknown, are kept once.
    """
    known = (groups != UNKNOWN) & (labels != UNKNOWN)
    total, ones = int(known.sum()), int((labels[known] == 1).sum())
    chosen: list[Ints] = [np.flatnonzero(~known)]
    stuck = []
    for group in np.unique(groups[known]).tolist():
        sides = [np.flatnonzero((groups == group) & (labels == label)) for label in (0, 1)]
        if not all(map(len, sides)):
            chosen += sides
            stuck.append(int(np.argmax(groups == group)))
            continue
        size = sum(map(len, sides))
        wanted = (2 * size * ones + total) // (2 * total)
        chosen += _resized(sides[0], size - wanted, chance), _resized(sides[1], wanted, chance)
    return np.sort(np.concatenate(chosen)), stuck


def _resized(rows: Ints, size: int, chance: np.random.Generator) -> Ints:
    """Whole copies and then a sample, so that no row is repeated more than it must be."""
    copies, rest = divmod(size, len(rows))
    return np.concatenate([np.tile(rows, copies), chance.choice(rows, rest, replace=False)])


def augmented(attributes: Sequence[Attribute], chance: np.random.Generator) -> Ints:
    """Lists every row, and then a copy of it for each other combination of sensitive values.

    Under that list stands one for each attribute: the rows from which its columns are taken. A band
    has many values, so a copy takes that of a random row in the band.
    """
    codes = np.array([attribute.codes for attribute in attributes])
    known, everyone = (codes != UNKNOWN).all(axis=0), np.arange(codes.shape[1])
    # For each attribute, each of its codes with the rows that have it.
    holders = [[pair for pair in rows_by_code(by_row) if pair[0] != UNKNOWN] for by_row in codes]
    if (size := len(known) * math.prod(map(len, holders))) > _MOST_ROWS:
        raise InputError(
            f"A copy of each row for every group would make {size:,} rows, and the limit is "
            f"{_MOST_ROWS:,}. Band numbers, as in --sensitive age:25,62, or use fewer attributes."
        )
    parts = [[everyone] * (1 + len(attributes))]
    for group in itertools.product(*holders):
        differs = codes != [[code] for code, _ in group]
        rows = np.flatnonzero(differs.any(axis=0) & known)
        drawn = [chance.choice(members, len(rows)) for _, members in group]
        parts.append([rows, *np.where(differs[:, rows], drawn, rows)])
    return np.hstack(parts)
