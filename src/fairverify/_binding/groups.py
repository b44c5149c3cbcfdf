"""Sensitive attributes: what the user asked for, each row's value, and how the model reads it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from fairverify._binding.scan import Scan, read_numbers
from fairverify._binding.variables import Block, BoundVariable
from fairverify._errors import InputError, listing
from fairverify._ir.arrays import Bools, Ints
from fairverify._ir.cells import CellSet, cell_set
from fairverify._ir.describe import value_text
from fairverify._ir.problem import UNKNOWN, Attribute
from fairverify._ir.variables import Categorical, Numeric, Value
from fairverify._sources.names import divided, folded
from fairverify._sources.tables.table import Table
from fairverify._sources.tables.values import LEADING_ZERO, Spelling


@dataclass(frozen=True)
class SensitiveSpec:
    """One `--sensitive`: a column, a column in bands, or a one-hot block."""

    name: str
    # None for a block.
    column: str | None
    edges: tuple[float, ...] = ()
    is_float32: bool = False

    @property
    def bands(self) -> Numeric:
        """A variable with one cell per band. An edge belongs to the band above it."""
        # The float32 that prints as 0.7 is a little below 0.7, and still lies on that edge.
        with np.errstate(over="ignore"):
            edges = np.array(self.edges, np.float32 if self.is_float32 else np.float64).tolist()
        cuts = tuple(math.nextafter(edge, -math.inf) for edge in edges)
        return Numeric(self.name, cuts, takes_missing=True, takes_infinite=True)

    @property
    def bands_hold_whole_numbers(self) -> bool:
        return all(math.ceil(low) < high for low, high in pairwise(self.edges))


@dataclass(frozen=True, eq=False)
class BoundAttribute:
    """An attribute, and how it was read."""

    request: SensitiveSpec
    attribute: Attribute
    # The rows that have no value, even without `--unknown`.
    empty: Bools
    # The texts of `--unknown` that occur in it.
    unknown: Sequence[str]


def parse_request(
    text: str, table: Table, declared_blocks: Sequence[str], role: str = "sensitive"
) -> SensitiveSpec:
    """Read the name of a column or a block, or a column with edges as in `age:25,62`."""
    if text not in declared_blocks and (column := table.find(text)) is not None:
        return SensitiveSpec(text, column, table.own_edges(column))
    if text in declared_blocks or table.under(text):
        return SensitiveSpec(text, None)
    name, _, edges = text.rpartition(":")
    if table.find(name) is None and table.under(name):
        raise InputError(f"{name!r} is a one-hot block, so it cannot be banded. Leave out the ':'.")
    column = table.require(name or text, role)
    numbers = map(Spelling().number, edges.split(","))
    bands = np.array(list(numbers), np.float64)
    if not np.isfinite(bands).all() or (np.diff(bands) <= 0).any():
        raise InputError(f"The bands in {text!r} must be rising numbers, as in age:25,62.")
    return SensitiveSpec(name, column, tuple(bands.tolist()), column in table.float32_columns)


def read_attribute(
    request: SensitiveSpec, blocks: Mapping[str, Block], scan: Scan, known: Sequence[Value] = ()
) -> Attribute:
    """Give each row its group. `known` are the model's categories for the column."""
    if request.column is None:
        values, codes = blocks[request.name].levels, blocks[request.name].codes
    elif request.edges:
        texts = [value_text(edge) for edge in request.edges]
        between = (f"{low} to <{high}" for low, high in pairwise(texts))
        values = f"<{texts[0]}", *between, f">={texts[-1]}"
        cells = scan.numbers[request.column, request.bands].cells
        codes = _recoded([*range(len(values)), UNKNOWN], cells)
    else:
        values, codes = _column_values(request.column, known, scan)
    if (codes == UNKNOWN).all():
        raise InputError(f"The column {request.name!r} is empty in {scan.table.name}.")
    return Attribute(request.name, values, ({},) * len(values), codes)


def _recoded(new_codes: Sequence[int], codes: Ints) -> Ints:
    return np.array(new_codes, np.min_scalar_type(-len(new_codes) - 1)).take(codes)


def _column_values(column: str, known: Sequence[Value], scan: Scan) -> tuple[tuple[str, ...], Ints]:
    coded, spelling = scan.coded[column], scan.table.spelling
    matched = spelling.match(coded.values, known)
    # Among words, NA may well be Native American, North America or Namibia.
    has_words = any(spelling.number(value) is None for value in coded.values)
    present = {
        code: value
        for code, value in enumerate(coded.values)
        if value is not None
        if matched[code] is not None or spelling.is_answer(value) or (has_words and value == "NA")
    }
    listed = {code: value_text(value) for code, value in present.items()}
    texts = _group_names(present, matched, spelling) if scan.table.has_rows else listed
    values = tuple(dict.fromkeys(texts.values()))
    position = {value: code for code, value in enumerate(values)}
    new_codes = [position[texts[c]] if c in texts else UNKNOWN for c in range(len(coded.values))]
    return values, _recoded(new_codes, coded.codes)


def _group_names(
    values: Mapping[int, Value], matched: Sequence[int | None], spelling: Spelling
) -> dict[int, str]:
    """Name each distinct value's group, in display order. `True`, `1` and `1.0` are one group."""
    numbers = {
        code: number
        for code, value in values.items()
        if (number := spelling.number(value)) is not None
        and abs(number) < 2**53
        and not (isinstance(value, str) and LEADING_ZERO.match(value))
    }
    # The codes "1.1" and "1.10" are two where the model or the column's type says they are text.
    distinct = {
        (number, matched[code], None if spelling.untyped else values[code])
        for code, number in numbers.items()
    }
    if len(numbers) < len(values) or len(distinct) > len(set(numbers.values())):
        texts = {code: value_text(value) for code, value in values.items()}
        return dict(sorted(texts.items(), key=lambda item: item[1]))
    truths = all(str(value).strip().lower() in ("true", "false") for value in values.values())
    ordered = sorted(numbers.items(), key=lambda item: item[1])
    return {code: value_text(bool(number) if truths else number) for code, number in ordered}


def bind_attribute(
    request: SensitiveSpec,
    blocks: Mapping[str, Block],
    variables: Sequence[BoundVariable],
    scan: Scan,
    unknown: Sequence[str],
) -> BoundAttribute:
    """Read an attribute, find where the model reads it, and leave out those who are `unknown`."""
    own = [each.variable for each in variables if each.origin == request.column]
    known = [value for each in own if isinstance(each, Categorical) for value in each.categories]
    written = read_attribute(request, blocks, scan, known)
    origin = request.column or blocks[request.name]
    allowed = {
        index: cells
        for index, variable in enumerate(variables)
        if (cells := _allowed_cells(request, origin, written, variable))
    }
    attribute = allowing(written, allowed)
    keys = {text: value_key(unknown_value(text, request.name)) for text in unknown}
    codes = [key for key in keys.values() if isinstance(key, float)]
    held = set[str | float]()
    if codes and request.column and request.edges:
        # A code such as 999 would otherwise fall in a band.
        (numbers,) = read_numbers(scan.table, [request.column]).values()
        is_code = np.isin(numbers, codes)
        attribute = replace(attribute, codes=np.where(is_code, UNKNOWN, written.codes))
        held.update(np.unique(numbers[is_code]).tolist())
    elif keys and not request.edges:
        kept = [None if value_key(value) in keys.values() else value for value in written.values]
        attribute = attribute.recoded(kept)
        held.update(map(value_key, written.values))
    if (attribute.codes == UNKNOWN).all():
        raise InputError(f"With --unknown {listing(keys)}, no {request.name!r} is known.")
    found = [text for text in keys if keys[text] in held]
    return BoundAttribute(request, attribute, written.codes == UNKNOWN, found)


def unknown_value(text: str, attribute: str) -> str:
    """Take `ATTRIBUTE=` off a text of `--unknown`. Name and value may each hold an `=`."""
    parts = (value for name, value in divided(text, "=") if folded(name) == folded(attribute))
    return next(map(str.strip, parts), text)


def value_key(text: str) -> str | float:
    """Give the same key for `1` and `1.0`, and for texts that differ only in case or spaces."""
    number = Spelling().number(text)
    return folded(text) if number is None or number != number else number


def _allowed_cells(
    request: SensitiveSpec, origin: str | Block, attribute: Attribute, bound: BoundVariable
) -> list[CellSet] | None:
    """Give the cells that each group allows, if the model reads the attribute in this variable."""
    variable, groups = bound.variable, range(len(attribute.values))
    if isinstance(bound.origin, Block) and origin in bound.origin.columns and not request.edges:
        # The attribute is one dummy of a block.
        one = 1 << bound.origin.columns.index(origin)
        return [one if value_key(value) else variable.domain & ~one for value in attribute.values]
    if origin != bound.origin:
        return None
    if isinstance(origin, Block):
        return [1 << group for group in groups]
    if request.edges and isinstance(variable, Numeric):
        # Whole numbers skip some cells, as between a cut at 24.5 and an edge at 25.
        floors = np.floor(variable.cuts)
        skipped = cell_set(floors[:-1] == floors[1:]) << 1 if variable.whole else 0
        bands = request.bands.cells_of(variable.representatives())
        return [cell_set(bands == group) & ~skipped for group in groups]
    return cells_seen(bound, attribute)


def cells_seen(bound: BoundVariable, attribute: Attribute) -> list[CellSet]:
    """Give the cells that each group's rows have, or all cells for a group without rows."""
    size = bound.variable.size
    # The rows of unknown group come first.
    keys = (attribute.codes.astype(np.int64) - UNKNOWN) * size + bound.cells
    pairs = np.flatnonzero(np.bincount(keys)) if keys.max() < len(keys) else np.unique(keys)
    seen = [0] * (len(attribute.values) + 1)
    for pair in pairs.tolist():
        seen[pair // size] |= 1 << pair % size
    return [cells or bound.variable.domain for cells in seen[1:]]


def allowing(attribute: Attribute, allowed: Mapping[int, Sequence[CellSet]]) -> Attribute:
    """Hold each group to its cells in some more variables, which are given by index."""
    boxes = [
        dict(sorted({**box, **{index: cells[group] for index, cells in allowed.items()}}.items()))
        for group, box in enumerate(attribute.boxes)
    ]
    return replace(attribute, boxes=tuple(boxes))
