"""The rule list: weighted rules over raw columns, as `fairverify explain` writes them.

A rule that fires adds its weight times its signature to the two classes' votes. The class with more
votes wins, and the file's `otherwise` class takes ties, including 0 to 0 when no rule fires.
"""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from sys import float_info
from typing import Any, NoReturn

from fairverify._errors import InputError, listing
from fairverify._ir.model import Model, Split, Sum, chain_tree
from fairverify._ir.variables import Categorical, CellSet, Numeric, Value, Variable
from fairverify._limits import MAX_DEPTH
from fairverify._models.readers.reading import Reading, ReadOptions, checked_inputs
from fairverify._models.readers.trees import check_size, two_classes

FORMAT, VERSION = "fairverify-rules", 1
_NOTE = "This result describes the rules, not the model they were made from."
# Totals stay exact both in float64 and in the search's integer margins.
_MOST_VOTES = 2**44

Entry = dict[str, Any]


@dataclass(frozen=True)
class _Condition:
    column: str
    is_or_missing: bool
    # Each is `above < x <= at most`, with None for no end. Their cells are known once all cuts are.
    ranges: Sequence[tuple[float | None, float | None]] = ()
    # Of a categorical column.
    cells: CellSet = 0

    def cells_in(self, variable: Variable) -> CellSet:
        cells = self.cells | self.is_or_missing << variable.missing
        for low, high in self.ranges:
            assert isinstance(variable, Numeric)
            start = 0 if low is None else bisect_right(variable.cuts, low)
            stop = variable.missing if high is None else bisect_right(variable.cuts, high)
            cells |= (1 << stop) - (1 << start)
        return cells


def read_rules(document: Entry, options: ReadOptions) -> Reading:
    version = document.get("version")
    if type(version) is not int or version != VERSION:
        raise InputError(
            f"The rule list has version {version!r}, and this FairVerify reads version {VERSION}. "
            "Upgrade FairVerify, or run `fairverify explain` again."
        )
    if options.threshold is not None:
        raise InputError("A rule list gives votes, not probabilities. Leave out --threshold.")
    _entry(document, "it", "format version classes otherwise columns rules", "about")
    classes = two_classes(_list(document, "classes"))
    if document["otherwise"] not in classes:
        _malformed(f"'otherwise' must be one of its classes, {listing(classes)}")
    columns = [
        _column(entry, f"column {at}") for at, entry in enumerate(_list(document, "columns"), 1)
    ]
    inputs = checked_inputs([column.name for column in columns])
    variables = dict(zip(inputs, columns, strict=True))
    check_size(len(listed := _list(document, "rules")))
    rules = [_rule(entry, f"rule {number}", variables) for number, entry in enumerate(listed, 1)]
    if sum(abs(votes) for _, votes in rules) >= _MOST_VOTES:
        _malformed(f"its votes add up to more than {_MOST_VOTES:,}")

    cuts: dict[str, set[float]] = {name: set() for name in inputs}
    for condition in (condition for conditions, _ in rules for condition in conditions):
        cuts[condition.column].update(x for ends in condition.ranges for x in ends if x is not None)
    for column in columns:
        if isinstance(column, Numeric):
            variables[column.name] = replace(column, cuts=tuple(sorted(cuts[column.name])))
    position = {name: index for index, name in enumerate(inputs)}
    splits: dict[Split, int] = {}
    trees = []
    for conditions, votes in rules:
        tests = [Split(position[c.column], c.cells_in(variables[c.column])) for c in conditions]
        trees.append(chain_tree([splits.setdefault(split, len(splits)) for split in tests], votes))
    scoring = Sum(0.0, 0.0 if document["otherwise"] == classes[1] else 1.0)
    parts = tuple(variables.values()), tuple(splits), tuple(trees)
    return Reading(Model("rules", "rule list", classes, *parts, scoring, notes=(_NOTE,)), inputs)


def _column(entry: Any, place: str) -> Variable:
    is_categorical = isinstance(entry, dict) and "categories" in entry
    extra = "categories takes_unseen" if is_categorical else "takes_infinite"
    _entry(entry, place, "name", f"takes_missing {extra}")
    name, takes_missing = entry["name"], _switch(entry, "takes_missing", place)
    if not is_categorical:
        return Numeric(name, (), takes_missing, _switch(entry, "takes_infinite", place))
    categories = _values(entry, "categories", place)
    if len(set(categories)) < len(categories):
        _malformed(f"{place} lists a category twice")
    return Categorical(name, categories, takes_missing, _switch(entry, "takes_unseen", place))


def _rule(entry: Any, place: str, columns: dict[str, Variable]) -> tuple[list[_Condition], int]:
    """The conditions, and the votes for the second class minus those for the first."""
    _entry(entry, place, "if signature weight")
    signature, weight = _list(entry, "signature", place), entry["weight"]
    if len(signature) != 2 or not all(type(n) is int and n >= 0 for n in [*signature, weight]):
        _malformed(f"{place} needs a signature of two whole numbers and a whole weight, from 0 up")
    conditions = [_condition(each, place, columns) for each in _list(entry, "if", place)]
    if len(conditions) > MAX_DEPTH:
        _malformed(f"{place} has more than {MAX_DEPTH:,} conditions")
    return conditions, weight * (signature[1] - signature[0])


def _condition(entry: Any, rule: str, columns: dict[str, Variable]) -> _Condition:
    name = entry.get("column") if isinstance(entry, dict) else None
    if not isinstance(name, str) or name not in columns:
        _malformed(f"a condition of {rule} tests {name!r}, which is not under 'columns'")
    column, place = columns[name], f"the condition on {name!r} in {rule}"
    missing = _switch(entry, "or_missing", place)
    if isinstance(column, Categorical):
        return _Condition(name, missing, cells=_category_cells(entry, column, place))
    if "any_of" in entry:
        _entry(entry, place, "column any_of", "or_missing")
        ranges = _list(entry, "any_of", place, may_be_empty=True)
        return _Condition(name, missing, [_range(ends, place) for ends in ranges])
    ends = {key: entry[key] for key in entry.keys() - {"column", "or_missing"}}
    if not ends:
        _malformed(f"{place} needs 'above', 'at_most' or 'any_of'")
    return _Condition(name, missing, [_range(ends, place)])


def _category_cells(entry: Entry, column: Categorical, place: str) -> CellSet:
    key = "not_in" if "not_in" in entry else "in"
    _entry(entry, place, f"column {key}", "or_missing")
    cell_of = {category: cell for cell, category in enumerate(column.categories)}
    values = _values(entry, key, place)
    if strangers := [value for value in values if value not in cell_of]:
        _malformed(f"{place} has {listing(strangers)}, not among the column's categories")
    cells = sum(1 << cell for cell in {cell_of[value] for value in values})
    return cells if key == "in" else cells ^ ((1 << column.missing) - 1)


def _range(entry: Entry, place: str) -> tuple[float | None, float | None]:
    _entry(entry, place, "", "above at_most")
    low, high = (_end(entry[key], place) if key in entry else None for key in ("above", "at_most"))
    if low is not None and high is not None and low >= high:
        _malformed(f"no number meets {place}")
    return low, high


def _end(end: Any, place: str) -> float:
    # JSON has no number for the cut that parts minus infinity from everything else.
    if end == "-inf":
        return -math.inf
    if type(end) not in (int, float) or not abs(end) <= float_info.max:
        _malformed(f"{place} has the bound {end!r}, which is not a finite number")
    # Inputs are floats, so a whole number that is none parts them as the float below it does.
    return float(end) if float(end) <= end else math.nextafter(float(end), -math.inf)


def _entry(entry: object, place: str, required: str, optional: str = "") -> None:
    """Check an object's keys, since a misspelt one would silently change a rule."""
    if not isinstance(entry, dict):
        _malformed(f"{place} must be a JSON object")
    known = [*required.split(), *optional.split()]
    if unknown := [key for key in entry if key not in known]:
        _malformed(f"{place} has the key {listing(unknown)}, and takes only {listing(known)}")
    if absent := [key for key in required.split() if key not in entry]:
        _malformed(f"{place} lacks {listing(absent)}")


def _list(entry: Entry, key: str, place: str = "it", *, may_be_empty: bool = False) -> list[Any]:
    found = entry[key]
    if not isinstance(found, list) or not (found or may_be_empty):
        _malformed(f"{place} needs a {'' if may_be_empty else 'non-empty '}list under {key!r}")
    return found


def _values(entry: Entry, key: str, place: str) -> tuple[Value, ...]:
    values = _list(entry, key, place, may_be_empty=True)
    if not all(isinstance(value, Value) and value == value for value in values):
        _malformed(f"{place} may have only text, numbers and truth values under {key!r}")
    return tuple(values)


def _switch(entry: Entry, key: str, place: str) -> bool:
    value = entry.get(key, False)
    if not isinstance(value, bool):
        _malformed(f"{place} needs true or false under {key!r}")
    return value


def _malformed(reason: str) -> NoReturn:
    raise InputError(
        f"The rule list is malformed: {reason}. Correct it, or run `fairverify explain` again."
    )
