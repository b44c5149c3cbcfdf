"""Writes rules as a rule list file: one condition per input column, in raw units."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from fairverify._analyses.explain.forest import Rule
from fairverify._ir.arrays import Floats
from fairverify._ir.cells import CellSet, members, runs
from fairverify._ir.describe import describe
from fairverify._ir.model import Model, chains
from fairverify._ir.variables import Categorical, Numeric, Variable
from fairverify._models.readers.features import Values
from fairverify._models.readers.rules import FORMAT, VERSION, Entry

# A few float32 steps, relative to the size of a column's values.
_ROUNDING_NOISE = 1e-6
# Values with more decimals than this count as continuous.
_MOST_DECIMALS = 6


def rules_document(
    model: Model, rules: Sequence[Rule], otherwise: int, inputs: Mapping[str, Values]
) -> Entry:
    """List every input of the forest, tested or not, so that both bind to a table alike."""
    boxes = [_box(model, rule) for rule in rules]
    conditions: list[list[Entry]] = [[] for _ in rules]
    for index in sorted({index for box in boxes for index in box}):
        variable = model.variables[index]
        tested = {number: box[index] for number, box in enumerate(boxes) if index in box}
        if isinstance(variable, Numeric):
            variable = _with_short_cuts(variable, [*tested.values()], inputs[variable.name])
        for number, cells in tested.items():
            conditions[number].append(_condition(variable, cells))
    return {
        "format": FORMAT,
        "version": VERSION,
        "about": {"forest": model.description},
        "classes": list(model.classes),
        "otherwise": model.classes[otherwise],
        "columns": [_column(variable) for variable in model.variables],
        "rules": [
            {"signature": rule.signature, "weight": rule.weight, "if": listed}
            for rule, listed in zip(rules, conditions, strict=True)
        ],
    }


def rules_text(document: Entry) -> str:
    """Write JSON with one column or rule to a line."""
    texts = {key: _json(value) for key, value in document.items()}
    for key in ("columns", "rules"):
        texts[key] = "[\n" + ",\n".join(f"    {_json(entry)}" for entry in document[key]) + "\n  ]"
    return "{\n" + ",\n".join(f'  "{key}": {text}' for key, text in texts.items()) + "\n}\n"


def _json(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False, allow_nan=False)
    return text if text.isprintable() else json.dumps(value)


def _box(model: Model, rule: Rule) -> dict[int, CellSet]:
    box: dict[int, CellSet] = {}
    for index, goes_left in rule.tests:
        split = model.splits[index]
        cells = box.get(split.variable, model.variables[split.variable].domain)
        box[split.variable] = cells & (split.left if goes_left else ~split.left)
    return box


def _column(variable: Variable) -> Entry:
    entry: Entry = {"name": variable.name}
    if isinstance(variable, Categorical):
        entry["categories"] = list(variable.categories)
    switches = ("takes_missing", "takes_unseen", "takes_infinite")
    return entry | {switch: True for switch in switches if getattr(variable, switch, False)}


def _condition(variable: Variable, cells: CellSet) -> Entry:
    entry: Entry = {"column": variable.name}
    if isinstance(variable, Categorical):
        known = (1 << variable.unseen) - 1
        is_shorter = 2 * (cells & known).bit_count() > variable.unseen
        negated = cells >> variable.unseen & 1 if variable.takes_unseen else is_shorter
        listed = members(known & ~cells if negated else known & cells)
        entry["not_in" if negated else "in"] = [variable.categories[cell] for cell in listed]
    else:
        ranges = [_range(variable, *run) for run in runs(cells & ~(1 << variable.missing))]
        entry |= ranges[0] if len(ranges) == 1 and ranges[0] else {"any_of": ranges}
    return entry | ({"or_missing": True} if cells >> variable.missing & 1 else {})


def _range(variable: Numeric, start: int, stop: int) -> Entry:
    edges = {"above": start, "at_most": stop}
    cuts = {key: variable.cuts[e - 1] for key, e in edges.items() if 0 < e < variable.missing}
    return {key: "-inf" if cut == -math.inf else cut for key, cut in cuts.items()}


def _with_short_cuts(variable: Numeric, conditions: Sequence[CellSet], column: Values) -> Numeric:
    """Write each cut in use as a short decimal: 0.5 where the float32 cast made it 0.50000002980.

    No row of the table changes sides, nor any value that another table is likely to hold, and no
    two cuts in use meet.
    """
    edges = {edge for cells in conditions for run in runs(cells) for edge in run}
    used = [cut for edge, cut in enumerate(variable.cuts, 1) if edge in edges]
    values = column[np.isfinite(column)]
    size = float(np.abs(values).mean()) if len(values) else 0.0
    values = np.union1d(values, _likely_values(values, used))
    short = {}
    for below, cut, above in zip([-math.inf, *used], used, [*used[1:], math.inf], strict=False):
        room = min(_ROUNDING_NOISE * max(abs(cut), size), (cut - below) / 3, (above - cut) / 3)
        for digits in range(1, 17):
            rounded = float(f"{cut:.{digits}g}")
            sides = values.searchsorted([cut, rounded], "right")
            if abs(rounded - cut) <= room and sides[0] == sides[1]:
                short[cut] = rounded
                break
    return replace(variable, cuts=tuple(short.get(cut, cut) for cut in variable.cuts))


def _likely_values(values: Floats, cuts: Sequence[float]) -> Floats:
    """Give the numbers nearest the cuts that have the table's decimals, as float64 and float32.

    A cut halfway between 0.0 and 0.2 lies within noise of 0.1, on a side that must be kept.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        for decimals in range(_MOST_DECIMALS + 1):
            if (values.round(decimals).astype(np.float32) == values.astype(np.float32)).all():
                nearest = np.round(cuts, decimals)
                return np.concatenate([nearest, nearest.astype(np.float32)])
    return np.empty(0)


def rule_texts(rules: Model, inputs: Mapping[str, Values]) -> tuple[str, ...]:
    variables = [_as_in_table(variable, inputs[variable.name]) for variable in rules.variables]
    texts = [describe(variables[split.variable], split.left) for split in rules.splits]
    return tuple(" and ".join(texts[split] for split in chain.splits) for chain in chains(rules))


def _as_in_table(variable: Variable, values: Values) -> Variable:
    """Narrow a number to what its column holds: fractions or gaps that it lacks would be noise."""
    if isinstance(variable, Categorical):
        return variable
    gaps = np.isnan(values)
    whole = bool((gaps | (values == np.rint(values))).all())
    return replace(variable, whole=whole, takes_missing=bool(gaps.any()))
