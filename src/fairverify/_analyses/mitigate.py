"""`mitigate`: the paper's two mitigations, as copies of chosen rows. See docs/paper.md."""

import io
import itertools
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from fairverify._assumptions import FOR_RATES
from fairverify._binding.bind import open_pairing, read_groups
from fairverify._binding.columns import table_columns
from fairverify._binding.pairing import Pairing, Roles, open_roles, require_sensitive
from fairverify._binding.scan import scan
from fairverify._binding.variables import find_blocks
from fairverify._errors import InputError, listing
from fairverify._files import require_room, write_whole
from fairverify._ir.arrays import Ints, rows_by_code
from fairverify._ir.problem import UNKNOWN, Attribute, group_codes
from fairverify._ir.variables import group_name
from fairverify._options import Options
from fairverify._report.document import Document, Headline
from fairverify._report.result import Result
from fairverify._report.text import FORMULA_START
from fairverify._sources.names import folded, prefixes
from fairverify._sources.tables.columns import Column, encode
from fairverify._sources.tables.opening import reusable
from fairverify._sources.tables.table import Batch, Table
from fairverify._sources.tables.values import EXACT_WHOLE, excerpt, text_floats

if TYPE_CHECKING:
    import pandas as pd

_MOST_ROWS = 20_000_000
# Codes such as 007, +44 and 12E3, and truth values, which would be something else as numbers.
_CODE = r"(?i)^\s*(0\d|\+|true|false|\d+e\d+\s*$)"


@dataclass(frozen=True, eq=False)
class Copy:
    """Whole columns of a table, with every cell as it was written."""

    table: Table
    columns: dict[str, Column]

    @classmethod
    def of(cls, table: Table) -> "Copy":
        batches = list(table.batches(table.columns))
        return cls(table, {n: _joined([b.stored(n) for b in batches]) for n in table.columns})

    @property
    def size(self) -> int:
        return len(next(iter(self.columns.values())))

    def taking(self, rows: Ints, others: Mapping[str, Ints]) -> "Copy":
        """These rows. The columns in `others` take theirs from other rows."""
        return replace(self, columns={n: c[others.get(n, rows)] for n, c in self.columns.items()})

    def frame(self) -> "pd.DataFrame":
        import pandas as pd

        arrays = {name: self._typed(name, values) for name, values in self.columns.items()}
        frame = pd.DataFrame({n: pd.Series(a, dtype=a.dtype) for n, a in arrays.items()})
        original = self.table.original
        return frame.set_axis(original.columns, axis=1) if hasattr(original, "iloc") else frame

    def csv(self) -> bytes:
        names = [None if name.startswith("Unnamed: ") else name for name in self.columns]
        content = io.BytesIO()
        for frame in (pl.DataFrame([names], orient="row"), pl.DataFrame(self._texts)):
            frame.write_csv(content, include_header=False)
        return content.getvalue()

    def formula_warnings(self) -> list[str]:
        """What a spreadsheet would make of the `csv`, if that is anything but text."""
        for name, cells in self._texts.items():
            is_text = cells.cast(float, strict=False).is_null()
            texts = pl.Series([name]).append(cells.filter(is_text))
            for text in texts.filter(texts.str.contains(FORMULA_START)).head(1):
                return [
                    f"A spreadsheet would run text such as {excerpt(text)} as a formula, in column "
                    f"{name!r}. It was written unchanged, for training. To view the file, import "
                    "it with every column as text."
                ]
        return []

    @cached_property
    def _texts(self) -> dict[str, pl.Series]:
        return {name: self._as_text(name, values) for name, values in self.columns.items()}

    def _as_text(self, name: str, values: Column) -> pl.Series:
        if not isinstance(values, pl.Series) or values.dtype == pl.Boolean:
            codes, distinct = encode(values, name)
            is_short = str(values.dtype).lower() == "float32"
            texts = [v if v is None else str(np.float32(v) if is_short else v) for v in distinct]
            return pl.Series(texts, dtype=pl.String).gather(codes)
        if values.dtype.is_nested() or values.dtype in (pl.Binary, pl.Duration, pl.Object):
            raise InputError(f"CSV cannot hold the column {values.name!r}. Remove it first.")
        if self.table.spelling.decimal == ",":
            with_digits = values.filter(values.str.contains(r"\d"))
            if not np.isnan(text_floats(with_digits, ",", dressed=True)).any():
                # Commas part the new file's columns, so its decimal mark is a point.
                return values.str.replace_many([".", ","], ["", "."])
        return values.cast(pl.String)

    def _typed(self, name: str, values: Column) -> Column:
        """A text file's column becomes numbers where that loses nothing."""
        import pandas as pd

        if not isinstance(values, pl.Series):
            return values
        if self.table.spelling.untyped and not values.str.contains(_CODE).any():
            with suppress(InputError):
                numbers = Batch(self.table, 0, self.size, self.columns).numbers(name)
                present = numbers[~np.isnan(numbers)]
                spellings = values.filter(~np.isnan(numbers)).n_unique()
                if spellings == len(np.unique(present)) and (abs(present) < EXACT_WHOLE).all():
                    whole = "Int64" if len(present) < len(numbers) else "int64"
                    return numbers if (present % 1).any() else pd.Series(numbers).astype(whole)
        if values.dtype.is_integer() and values.has_nulls():
            return pd.array(values.to_list(), "Int64")
        return pd.Series(values.to_numpy())


def _joined(parts: list[Column]) -> Column:
    if isinstance(parts[0], pl.Series):
        return pl.concat(parts, rechunk=True)
    import pandas as pd

    return pd.concat(pd.Series(part, dtype=part.dtype) for part in parts).array


@dataclass(frozen=True)
class Mitigation(Result):
    """The new table, and where it was written."""

    method: str
    table: Copy
    out: str | None
    warnings: tuple[str, ...] = ()

    def __json__(self) -> dict[str, Any]:
        return {"method": self.method, "rows": self.table.size, "warnings": self.warnings}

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
