"""Sensitive attributes: what the user asked for, each row's value, and how the model reads it."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from fairverify._assumptions import Alternative, Assumption
from fairverify._binding.blocks import Block
from fairverify._binding.guess.recodings import occurring_pairs
from fairverify._binding.scan import Scan, read_numbers
from fairverify._binding.schema import ReadingNotes
from fairverify._binding.variables import BoundVariable
from fairverify._errors import InputError, listing, suggestion
from fairverify._ir.arrays import Ints
from fairverify._ir.cells import CellSet, cell_set
from fairverify._ir.describe import value_text
from fairverify._ir.problem import UNKNOWN, Attribute
from fairverify._ir.variables import Categorical, Numeric, Value
from fairverify._sources.names import folded, prefixes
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


def parse_request(text: str, table: Table, declared_blocks: Sequence[str]) -> SensitiveSpec:
    if text in declared_blocks:
        return SensitiveSpec(text, None)
    if (column := table.find(text)) is not None:
        return SensitiveSpec(text, column, table.own_edges(column))
    if table.under(text):
        return SensitiveSpec(text, None)
    name, colon, edges = text.rpartition(":")
    if not colon:
        starts = Counter(start for column in table.columns for start, _ in prefixes(column))
        known = [*table.columns, *(start for start in starts if starts[start] > 1)]
        raise InputError(
            f"The sensitive {table.noun} {text!r} is not in {table.name}. "
            + suggestion(text, known)
        )
    if table.find(name) is None and table.under(name):
        raise InputError(f"{name!r} is a one-hot block, so it cannot be banded. Leave out the ':'.")
    column = table.require(name, "sensitive")
    return SensitiveSpec(name, column, band_edges(text, edges), column in table.float32_columns)


def band_edges(text: str, edges: str) -> tuple[float, ...]:
    numbers = [Spelling().number(edge) for edge in edges.split(",")]
    finite = [number for number in numbers if number is not None and math.isfinite(number)]
    if len(finite) < len(numbers) or any(low >= high for low, high in pairwise(finite)):
        raise InputError(f"The bands in {text!r} must be rising numbers, as in age:25,62.")
    return tuple(finite)


def bind_attribute(
    request: SensitiveSpec,
    blocks: Mapping[str, Block],
    bound: Sequence[BoundVariable],
    scan: Scan,
    findings: ReadingNotes,
) -> Attribute:
    if request.column is None:
        block = blocks[request.name]
        values, codes = block.levels, block.codes
        if block.has_dropped_level:
            findings.notes.append(
                f"Rows with no 1 in the block {request.name!r} form the group {values[-1]!r}."
            )
    elif request.edges:
        values = band_names(request.edges)
        cells = scan.numbers[request.column, request.bands].cells
        codes = _recoded([*range(len(values)), UNKNOWN], cells)
    else:
        known = [
            category
            for each in bound
            if each.origin == request.column and isinstance(each.variable, Categorical)
            for category in each.variable.categories
        ]
        values, codes = _column_values(request.column, known, scan, findings)
    if not values or (codes == UNKNOWN).all():
        raise InputError(f"The column {request.name!r} is empty in {scan.table.name}.")

    allowed = {
        index: cells_by_value
        for index, each in enumerate(bound)
        if (cells_by_value := _allowed_cells(request, blocks, each, values, codes))
    }
    boxes = [{index: allowed[index][code] for index in allowed} for code in range(len(values))]
    return Attribute(request.name, values, tuple(boxes), codes)


def band_names(edges: Sequence[float]) -> tuple[str, ...]:
    texts = [value_text(edge) for edge in edges]
    return f"<{texts[0]}", *(f"{low} to <{high}" for low, high in pairwise(texts)), f">={texts[-1]}"


def _recoded(new_codes: Sequence[int], codes: Ints) -> Ints:
    return np.array(new_codes, np.min_scalar_type(-len(new_codes) - 1)).take(codes)


def _column_values(
    column: str, known: Sequence[Value], scan: Scan, findings: ReadingNotes
) -> tuple[tuple[str, ...], Ints]:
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
    if any(present[code] == "NA" and matched[code] is None for code in present):
        findings.notes.append(f"In {column!r}, 'NA' is a group. If it is none, pass --unknown NA.")
    markers = [value for code, value in enumerate(coded.values) if code not in present and value]
    if markers:
        findings.warnings.append(f"In {column!r}, {listing(markers)} is read as an unknown group.")
    listed = {code: value_text(value) for code, value in present.items()}
    texts = _group_names(present, matched, spelling) if scan.table.has_rows else listed
    values = tuple(dict.fromkeys(texts.values()))
    position = {value: code for code, value in enumerate(values)}
    new_codes = [position[texts[c]] if c in texts else UNKNOWN for c in range(len(coded.values))]
    return values, _recoded(new_codes, coded.codes)


def _group_names(
    values: Mapping[int, Value], matched: Sequence[int | None], spelling: Spelling
) -> dict[int, str]:
    """Each distinct value's group, in display order. `True`, `1` and `1.0` are one group."""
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


def _allowed_cells(
    request: SensitiveSpec,
    blocks: Mapping[str, Block],
    bound: BoundVariable,
    values: Sequence[str],
    codes: Ints,
) -> list[CellSet] | None:
    """The cells that each value allows, if the model reads the attribute through this variable."""
    variable, origin = bound.variable, bound.origin
    if request.column is None and origin is blocks[request.name]:
        return [1 << code for code in range(len(values))]
    if origin == request.column and request.edges and isinstance(variable, Numeric):
        bands = request.bands.cells_of(variable.representatives())
        return [cell_set(bands == code) & ~_between_wholes(variable) for code in range(len(values))]
    if isinstance(origin, Block) and request.column in origin.columns and not request.edges:
        one = 1 << origin.columns.index(request.column)
        return [one if Spelling().number(value) else variable.domain & ~one for value in values]
    return _cells_seen(bound, len(values), codes) if origin == request.column else None


def tied_to(attribute: Attribute, copies: Mapping[int, BoundVariable]) -> Attribute:
    """Each value then allows, in each copy, only the cells that its rows have."""
    count = len(attribute.values)
    seen = {index: _cells_seen(each, count, attribute.codes) for index, each in copies.items()}
    boxes = [
        dict(sorted({**box, **{index: seen[index][code] for index in seen}}.items()))
        for code, box in enumerate(attribute.boxes)
    ]
    return replace(attribute, boxes=tuple(boxes))


def _cells_seen(bound: BoundVariable, count: int, codes: Ints) -> list[CellSet]:
    seen, size = [0] * count, bound.variable.size
    for pair in occurring_pairs(bound.cells, size, codes).tolist():
        seen[pair // size] |= 1 << pair % size
    return [cells or bound.variable.domain for cells in seen]


def _between_wholes(variable: Numeric) -> CellSet:
    """The cells that whole numbers skip, as between a cut at 24.5 and an edge at 25."""
    floors = np.floor(variable.cuts)
    return cell_set(floors[:-1] == floors[1:]) << 1 if variable.whole else 0


def report_unknown(attributes: Sequence[Attribute], findings: ReadingNotes) -> None:
    for attribute in attributes:
        if count := int((attribute.codes == UNKNOWN).sum()):
            findings.warnings.append(
                f"{attribute.name!r} is unknown in {findings.rows(count)}, left out of every group."
            )


def with_unknown(
    attributes: list[Attribute],
    requests: Sequence[SensitiveSpec],
    table: Table,
    texts: Sequence[str],
    notes: ReadingNotes,
) -> list[Attribute]:
    """Each text is `ATTRIBUTE=VALUE`, or a bare value that applies to every attribute."""
    result, names = [], [attribute.name for attribute in attributes]
    asked = {text: _parted(text, names) for text in texts}
    holders: dict[str, list[str]] = {text: [] for text in texts}
    is_missing = table.spelling.is_missing
    for attribute, request in zip(attributes, requests, strict=True):
        values = {t: value for t, (name, value) in asked.items() if name in (None, attribute.name)}
        keys, known = {text: _key(value) for text, value in values.items()}, attribute
        present = set(map(_key, attribute.values if keys else ()))
        if request.column and request.edges and keys:
            # A code such as 999 would otherwise fall in a band.
            (column,) = read_numbers(table, [request.column]).values()
            numbers = [key for key in keys.values() if isinstance(key, float)]
            present = {number for number in numbers if (column == number).any()}
            known = replace(known, codes=np.where(np.isin(column, numbers), UNKNOWN, known.codes))
        elif keys:
            known = known.recoded([None if _key(v) in keys.values() else v for v in known.values])
        if keys and (known.codes == UNKNOWN).all():
            raise InputError(f"With --unknown {listing(keys)}, no {attribute.name!r} is known.")
        for text in (text for text, key in keys.items() if key in present):
            holders[text].append(attribute.name)
        result.append(known)
        notes.empty[attribute.name] = attribute.codes == UNKNOWN
        notes.blanks[attribute.name] = known.codes == UNKNOWN
    if absent := [text for text in texts if not holders[text] and not is_missing(asked[text][1])]:
        notes.warnings.append(f"--unknown {listing(absent)} occurs in no sensitive column.")
    notes.guesses += [_in_several(t, found, texts) for t, found in holders.items() if found[1:]]
    return result


def _parted(text: str, names: Sequence[str]) -> tuple[str | None, str]:
    """The attribute that a text names, if any, and the value. Either may hold an `=` itself."""
    for place in (place for place, mark in enumerate(text) if mark == "="):
        for name in (name for name in names if folded(name) == folded(text[:place])):
            return name, text[place + 1 :].strip()
    return None, text


def _in_several(value: str, names: Sequence[str], texts: Sequence[str]) -> Assumption:
    """One attribute's code for unknown may be a real group of another."""
    others = [text for text in texts if text != value]
    alternatives = (
        Alternative(
            f"{name}={value} is a real group",
            {"unknown": (*others, *(f"{other}={value}" for other in names if other != name))},
        )
        for name in names
    )
    what = f"{value!r} is taken to mean unknown in each of {listing(names)}."
    return Assumption("groups", what, f"--unknown ATTRIBUTE={value}", alternatives=(*alternatives,))


def _key(text: str) -> str | float:
    number = Spelling().number(text)
    return folded(text) if number is None or number != number else number
