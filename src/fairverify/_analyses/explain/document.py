"""Writes rules as a rule list file: one condition per input column, in raw units."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fairverify._analyses.explain.tuning import Rule
from fairverify._ir.arrays import Floats
from fairverify._ir.cells import CellSet, members, runs
from fairverify._ir.describe import describe
from fairverify._ir.model import Model, chains
from fairverify._ir.variables import Categorical, Numeric, Variable, all_cells
from fairverify._models.readers.features import Values
from fairverify._models.readers.rules import FORMAT, VERSION, Entry

# A few float32 steps, relative to the size of a column's values.
_ROUNDING_NOISE = 1e-6
# Values with more decimals than this count as continuous.
_MOST_DECIMALS = 6


def rules_document(
    model: Model, rules: Sequence[Rule], otherwise: int, inputs: Mapping[str, Values]
) -> Entry:
    """Every input of the forest is listed, tested or not, so that both bind to a table alike."""
    boxes = [_box(model, rule) for rule in rules]
    cuts = {
        index: _short_cuts(variable, [box[index] for box in boxes if index in box], inputs)
        for index, variable in enumerate(model.variables)
        if isinstance(variable, Numeric)
    }
    entries = [
        {
            "signature": list(rule.signature),
            "weight": rule.weight,
            "if": [
                _condition(model.variables[at], box[at], cuts.get(at, {})) for at in sorted(box)
            ],
        }
        for rule, box in zip(rules, boxes, strict=True)
    ]
    return {
        "format": FORMAT,
        "version": VERSION,
        "classes": list(model.classes),
        "otherwise": model.classes[otherwise],
        "columns": [_column(variable) for variable in model.variables],
        "rules": entries,
    }


def rules_text(document: Entry) -> str:
    """JSON with one column or rule to a line."""

    def written(key: str, value: Any) -> str:
        if key not in ("columns", "rules"):
            return _json(value)
        return "[\n" + ",\n".join(f"    {_json(entry)}" for entry in value) + "\n  ]"

    lines = (f"  {_json(key)}: {written(key, value)}" for key, value in document.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"


def _json(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False, allow_nan=False)
    return text if text.isprintable() else json.dumps(value)


def _box(model: Model, rule: Rule) -> dict[int, CellSet]:
    box: dict[int, CellSet] = {}
    for index, goes_left in rule.tests:
        split = model.splits[index]
        cells = box.get(split.variable, all_cells(model.variables[split.variable]))
        box[split.variable] = cells & (split.left if goes_left else ~split.left)
    return box


def _column(variable: Variable) -> Entry:
    entry: Entry = {"name": variable.name}
    switches = {"takes_missing": variable.takes_missing}
    if isinstance(variable, Categorical):
        entry["categories"] = list(variable.categories)
        switches["takes_unseen"] = variable.takes_unseen
    else:
        switches["takes_infinite"] = variable.takes_infinite
    return entry | {key: True for key, is_on in switches.items() if is_on}


def _condition(variable: Variable, cells: CellSet, cuts: Mapping[float, float]) -> Entry:
    cells &= variable.domain
    entry: Entry = {"column": variable.name}
    if isinstance(variable, Categorical):
        known = (1 << variable.unseen) - 1
        is_shorter = 2 * (cells & known).bit_count() > variable.unseen
        negated = cells >> variable.unseen & 1 if variable.takes_unseen else is_shorter
        listed = members(known & ~cells if negated else known & cells)
        entry["not_in" if negated else "in"] = [variable.categories[cell] for cell in listed]
    else:
        ranges = [
            {key: _bound(cuts[end]) for key, end in ends.items()} for ends in _ends(variable, cells)
        ]
        entry |= ranges[0] if len(ranges) == 1 and ranges[0] else {"any_of": ranges}
    return entry | ({"or_missing": True} if cells >> variable.missing & 1 else {})


def _ends(variable: Numeric, cells: CellSet) -> list[dict[str, float]]:
    return [
        ({"above": variable.cuts[start - 1]} if start else {})
        | ({"at_most": variable.cuts[stop - 1]} if stop < variable.missing else {})
        for start, stop in runs(cells & ~(1 << variable.missing))
    ]


def _bound(cut: float) -> float | str:
    return "-inf" if cut == -math.inf else cut


def _short_cuts(
    variable: Numeric, conditions: Sequence[CellSet], inputs: Mapping[str, Values]
) -> dict[float, float]:
    """Each cut in use as a short decimal: 0.5 where the float32 cast made it 0.50000002980.

    No row of the table changes sides, nor any value that another table is likely to hold, and no
    two cuts meet.
    """
    ranges = (ends for cells in conditions for ends in _ends(variable, cells))
    used = sorted({end for ends in ranges for end in ends.values()})
    if not used:
        return {}
    values = np.sort(inputs[variable.name][np.isfinite(inputs[variable.name])])
    size = float(np.abs(values).mean()) if len(values) else 0.0
    values = np.union1d(values, _likely_values(values, used))
    short = {}
    for below, cut, above in zip([-math.inf, *used], used, [*used[1:], math.inf], strict=False):
        room = min(_ROUNDING_NOISE * max(abs(cut), size), (cut - below) / 3, (above - cut) / 3)
        short[cut] = _shortest(cut, room, values)
    return short


def _likely_values(values: Floats, cuts: Sequence[float]) -> Floats:
    """The numbers nearest the cuts that have the table's decimals, as float64 and as float32.

    A cut halfway between 0.0 and 0.2 lies within noise of 0.1, on a side that must be kept.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        for decimals in range(_MOST_DECIMALS + 1):
            if (values.round(decimals).astype(np.float32) == values.astype(np.float32)).all():
                nearest = np.round(cuts, decimals)
                return np.concatenate([nearest, nearest.astype(np.float32)])
    return np.empty(0)


def _shortest(cut: float, room: float, values: Floats) -> float:
    for digits in range(1, 17):
        rounded = float(f"{cut:.{digits}g}")
        sides = values.searchsorted([cut, rounded], "right")
        if abs(rounded - cut) <= room and sides[0] == sides[1]:
            return rounded
    return cut


def rule_texts(rules: Model, bound: Model, inputs: Mapping[str, Values]) -> tuple[str, ...]:
    """`bound` is the forest as bound to the table, which shows what its 0/1 inputs stand for."""
    dummies = {
        name: Categorical(variable.name, (level,), takes_unseen=True)
        for variable in bound.variables
        if isinstance(variable, Categorical)
        for name, level in zip(variable.indicators, variable.categories, strict=False)
    }
    whole = {
        name
        for name, values in inputs.items()
        if values.dtype != object and bool((np.isnan(values) | (values == np.rint(values))).all())
    }

    def worded(variable: Variable, cells: CellSet) -> str:
        if isinstance(variable, Categorical):
            return describe(variable, cells)
        # Saying where missing values go is noise for a column that has none.
        has_missing = bool(np.isnan(inputs[variable.name]).any())
        if variable.name in dummies and _is_flag(variable, cells):
            return describe(dummies[variable.name], 0b10 if cells & 1 else 0b01)
        return describe(
            replace(variable, whole=variable.name in whole, takes_missing=has_missing), cells
        )

    texts = [worded(rules.variables[split.variable], split.left) for split in rules.splits]
    return tuple(" and ".join(texts[split] for split in chain.splits) for chain in chains(rules))


def _is_flag(variable: Numeric, cells: CellSet) -> bool:
    """Whether the condition holds for exactly one of 0 and 1, with 0 in the first cell."""
    zero, one = variable.cells_of(np.array([0.0, 1.0])).tolist()
    return bool(zero == 0 and cells & 1 != cells >> one & 1)
