"""Sensitive attributes: each row's group or its probabilities, and how the model reads them.

Options name an attribute as in `age:25,62`, and one of its groups as in `sex=Male`.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from fairverify._binding.scan import Scan, read_numbers
from fairverify._binding.variables import Block, BoundVariable
from fairverify._errors import InputError, listing, suggestion
from fairverify._ir.arrays import Bools, Ints
from fairverify._ir.problem import UNKNOWN, Attribute
from fairverify._ir.variables import Categorical, CellSet, Numeric, Value, cell_set, value_text
from fairverify._sources.names import divided, folded
from fairverify._sources.tables.table import Table
from fairverify._sources.tables.values import LEADING_ZERO, Spelling

# A probability of 1, since probabilities are kept as whole numbers.
CERTAIN = 10**9
# Probabilities are often published to two decimals, so their sum is allowed that rounding.
_ROUNDING, _MOST_ROUNDING = 0.005, 0.03
Values = Mapping[str, Sequence[str]]
Given = Sequence[str] | Mapping[str, Value]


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


@dataclass(frozen=True, eq=False)
class Shares:
    name: str
    values: tuple[str, ...]
    # By value and row, in parts of `CERTAIN`. A row of unknown group has none.
    parts: Ints

    @property
    def known(self) -> Bools:
        return np.asarray(self.parts.any(axis=0))


def read_shares(name: str, asked: tuple[str, ...], table: Table, rows: Ints | slice) -> Shares:
    columns = tuple(table.require(column, "probability") for column in asked)
    if not name or len(set(columns)) < max(len(columns), 2):
        raise InputError(
            "--group-shares takes a name and a column for each group, as in race=p_white,p_black."
        )
    whole = np.stack(list(read_numbers(table, columns).values()))
    numbers = whole[:, rows]
    unknown = np.isnan(numbers).all(axis=0)
    if unknown.all():
        raise InputError(f"The columns {listing(columns)} are empty in {table.name}.")
    slack = min(_ROUNDING * len(columns), _MOST_ROUNDING) + 1e-9
    in_range = ((numbers >= 0) & (numbers <= 1)).all(axis=0)
    wrong = ~(unknown | in_range & (np.abs(numbers.sum(axis=0) - 1) <= slack))
    if wrong.any():
        row = int(np.arange(whole.shape[1])[rows][wrong.argmax()])
        found = ", ".join("nothing" if np.isnan(x) else f"{x:g}" for x in whole[:, row])
        raise InputError(
            f"{table.place(row)}: the columns {listing(columns)} hold {found}. The "
            f"probabilities of {name!r} must each be from 0 to 1, and add up to 1. List a "
            "column for every group, and leave them all empty where nothing is known."
        )
    return Shares(name, columns, np.rint(np.nan_to_num(numbers) * CERTAIN).astype(np.int32))


def named_references(given: Given, values: Values) -> dict[str, str]:
    """Give each attribute's named value, from `sex=Male`, `Male`, `Male,White` or a mapping."""
    if isinstance(given, Mapping):
        given = [f"{name}={value_text(value)}" for name, value in given.items()]
    split = (_parts(text, values) for text in given)
    parts = [part.strip() for parts in split for part in parts]
    if len(parts) == len(values) > 1:
        # Bare values in the attributes' order are clear even where those share them, as in `0,1`.
        pairs = zip(parts, values.items(), strict=True)
        in_order = [pair for part, item in pairs for pair in _matches(part, dict([item]))[:1]]
        if len(in_order) == len(values):
            return dict(in_order)
    named: dict[str, str] = {}
    for name, value in (named_group(part, values, "--reference") for part in parts):
        if named.setdefault(name, value) != value:
            raise InputError(f"--reference names two groups of {name!r}. Give one.")
    return named


def find_reference(given: Given, groups: Sequence[Mapping[str, str]]) -> int:
    """Give the place of the one compound group that is named."""
    values = {name: [*dict.fromkeys(group[name] for group in groups)] for name in groups[0]}
    named = named_references(given, values)
    if lacking := [name for name in values if name not in named]:
        example = f"{lacking[0]}={values[lacking[0]][0]}"
        raise InputError(f"--reference does not name one group. Add a value such as {example}.")
    return groups.index(named)


def named_group(text: str, values: Values, flag: str) -> tuple[str, str]:
    """Find the one attribute and value that `sex=Male` or `Male` stands for."""
    found = _matches(text, values)
    if len(found) == 1:
        return found[0]
    known = [f"{name}={value}" for name, listed in values.items() for value in listed]
    problem = "could be more than one group" if found else "is not a group in the table"
    raise InputError(f"{flag} {text!r} {problem}. {suggestion(text, known)}")


def _parts(text: str, values: Values) -> list[str]:
    """Split at the commas between groups. A value may hold one itself."""
    pieces = text.split(",")
    for count in range(len(pieces), 0, -1):
        if _matches((first := ",".join(pieces[:count])).strip(), values):
            return [first, *(_parts(",".join(pieces[count:]), values) if pieces[count:] else [])]
    return [text]


def _matches(text: str, values: Values) -> list[tuple[str, str]]:
    """Find the groups that it names: as written if possible, else in another case or spelling."""
    # Reports speak of a band as `age<40`.
    splits = [(text[: mark.start()], text[mark.start() :]) for mark in re.finditer("[=<>]", text)]
    groups = [(name, value) for name, listed in values.items() for value in listed]
    for form in (str, value_key):
        bare = form(text)
        named = {(folded(name), form(rest.removeprefix("=").strip())) for name, rest in splits}
        if found := [(n, v) for n, v in groups if form(v) == bare or (folded(n), form(v)) in named]:
            return found
    return []
