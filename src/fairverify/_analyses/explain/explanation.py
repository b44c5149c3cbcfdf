"""`explain`, its result, and its rule list file: one condition per input column, in raw units."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sympy import Rational

from fairverify._analyses.explain.tuning import (
    Leaves,
    Parameters,
    Referee,
    Rule,
    live_forest,
    tree_accuracies,
    tuned,
)
from fairverify._binding.comparison import cells_of
from fairverify._binding.dataset import Columns
from fairverify._binding.load import load
from fairverify._errors import InputError
from fairverify._files import write_whole
from fairverify._ir.arrays import Bools, CellColumns, Floats
from fairverify._ir.bound import ratio
from fairverify._ir.model import Model, chains
from fairverify._ir.problem import UNKNOWN
from fairverify._ir.variables import (
    Categorical,
    CellSet,
    Numeric,
    Variable,
    describe,
    members,
    runs,
    value_text,
)
from fairverify._json import fields_of
from fairverify._models.prediction.rows import favoured
from fairverify._models.readers.features import Values
from fairverify._models.readers.load import read_model
from fairverify._models.readers.reading import ReadOptions
from fairverify._models.readers.rules import FORMAT, VERSION, Entry
from fairverify._options import Options
from fairverify._report.document import ASSUMED, Document, Headline, Notes, Table
from fairverify._report.subject import Subject, SubjectResult
from fairverify._report.text import counted, decimal

_HELD_OUT_SHARE, _LEAST_ROWS, _MOST_SEARCH_ROWS = 0.3, 10, 30_000
_RATINGS = {
    "out-of-bag": "out-of-bag accuracy, since the table is the training set",
    "table": "its accuracy on the rows that the search saw, since none are out of bag",
    "agreement": "its agreement with the forest, since there is no --label",
}
# A few float32 steps, relative to the size of a column's values.
_ROUNDING_NOISE = 1e-6
# Values with more decimals than this count as continuous.
_MOST_DECIMALS = 6


@dataclass(frozen=True, repr=False)
class Explanation(SubjectResult):
    """Weighted rules that stand in for a forest.

    `model` is the rule list, which the other functions take as their model. `fidelity` is the share
    of held-out rows on which it decides as the forest does; `baseline` is that share for always
    giving the forest's commoner decision. `parameters` holds theta, phi, psi and k.
    """

    model: dict[str, Any]
    fidelity: Rational
    baseline: Rational
    parameters: Parameters
    held_out_rows: int
    # What the search saw and reached: its `rows`, its `fidelity`, and the `tree_accuracy` in use.
    search: Mapping[str, Any]
    _subject: Subject
    # Each rule's conditions in words.
    _texts: tuple[str, ...]
    _out: str | None

    @property
    def warnings(self) -> tuple[str, ...]:
        weak = "The rules agree with the forest no more often than one constant answer does."
        return (*self._subject.warnings, *([] if self.fidelity > self.baseline else [weak]))

    def __json__(self) -> dict[str, Any]:
        rules = zip(self.model["rules"], self._texts, strict=True)
        return fields_of(self, without="model") | {
            "classes": self.model["classes"],
            "otherwise": self.model["otherwise"],
            "rules": [{**rule, "text": text} for rule, text in rules],
        }

    def _document(self) -> Document:
        search, otherwise = self.search, value_text(self.model["otherwise"])
        summary = (
            f"FIDELITY {decimal(self.fidelity)} with {counted(len(self._texts), 'rule')}, on "
            f"{counted(self.held_out_rows, 'row')} that the search did not see"
        )
        reasons = [
            f"Always answering {otherwise} would reach {decimal(self.baseline)}.",
            f"On the other {counted(search['rows'], 'row')}: {decimal(search['fidelity'])}.",
        ]
        settings = " ".join(f"--{name} {value_text(v)}" for name, v in self.parameters.items())
        headers = ["Rule", "weight", *(f"for {name}" for name in self._subject.model.classes), "if"]
        rows = [
            [index + 1, rule["weight"], *rule["signature"], self._texts[index]]
            for index, rule in enumerate(self.model["rules"])
        ]
        notes = [
            f"Each rule that fires adds its weight times its votes. The class with more votes "
            f"wins; on a tie, or when no rule fires, {otherwise} does.",
            f"Each tree is rated by {_RATINGS[search['tree_accuracy']]}.",
            "The rules stand in for the forest. What is verified of them need not hold for it.",
        ]
        return self._subject.document(
            "Rules for",
            Headline(None, "", summary, reasons),
            Table(headers, rows, most=len(rows)),
            Notes(notes, title=ASSUMED),
            facts={"Settings": settings, "Written": self._out},
        )

    def __repr__(self) -> str:
        return f"<Explanation: {counted(len(self._texts), 'rule')}, fidelity {self.fidelity}>"


def run(model: object, data: object, options: Options) -> Explanation:
    dataset = load(model, data, options, needs_groups=False)
    forest, read, problem = live_forest(dataset.reading), dataset.reading.model, dataset.problem
    if (size := problem.size) < _LEAST_ROWS:
        raise InputError(
            f"The table needs at least {_LEAST_ROWS} rows, so that some can be held out to measure "
            f"fidelity, but has {size}."
        )
    chance = np.random.default_rng(options.budget.seed)
    inputs = dataset.inputs()
    rows = min(round(size * (1 - _HELD_OUT_SHARE)), _MOST_SEARCH_ROWS)
    searched = chance.permutation(size) < rows
    cells = _cells(read, inputs)
    second = favoured(read, cells)

    # Each row's class index: from its label, or without labels from the forest.
    truth = second.astype(np.int8)
    if (labels := problem.labels) is not None:
        truth = np.where(labels == UNKNOWN, UNKNOWN, labels == problem.model.favourable)
    accuracies, basis = tree_accuracies(
        forest, read, cells, truth, searched, labelled=labels is not None
    )
    leaves = Leaves(read, forest.estimators_, accuracies)
    referee = Referee(read, [column[searched] for column in cells], second[searched])
    parameters, rules = tuned(leaves, referee, options, chance)

    # Fidelity is that of the rules as they are stored and read back.
    document = rules_document(read, rules, referee.otherwise, inputs)
    stored = read_model(json.loads(rules_text(document)), ReadOptions()).model
    agrees = favoured(stored, _cells(stored, inputs)) == second
    fidelity = _share(agrees[~searched])
    document["about"] |= {**parameters, "fidelity": str(fidelity)}
    if (out := options.explain.out) is not None:
        write_whole(out, rules_text(document))
    return Explanation(
        document,
        fidelity,
        _share(second[~searched] == referee.otherwise),
        parameters,
        size - rows,
        {"rows": rows, "fidelity": _share(agrees[searched]), "tree_accuracy": basis},
        Subject.of(dataset),
        rule_texts(stored, inputs),
        None if out is None else os.fspath(out),
    )


def _cells(model: Model, inputs: Columns) -> CellColumns:
    return [cells_of(variable, inputs[variable.name]) for variable in model.variables]


def _share(flags: Bools) -> Rational:
    return ratio(int(flags.sum()), len(flags))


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
    edges = set().union(*(stretch for cells in conditions for stretch in runs(cells)))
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
