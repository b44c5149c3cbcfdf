"""Counts each variable among those whom each of its cases is for, and spells that in TOML."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from fairverify._analyses.population.columns import Listed
from fairverify._analyses.population.privacy import Crowd
from fairverify._binding.schema import rows_text
from fairverify._errors import InputError, listing
from fairverify._ir.arrays import BigInts, Ints, rows_by_code
from fairverify._ir.describe import value_text
from fairverify._ir.problem import UNKNOWN
from fairverify._ir.variables import Value
from fairverify._limits import MAX_POPULATION_BYTES
from fairverify._populations.network import MOST_LINKED, Linkable, chow_liu
from fairverify._populations.tally import weigh
from fairverify._sources.conditions import quoted, quoted_name
from fairverify._sources.tables.values import Spelling

_MOST_CATEGORIES_LINKED, _VALUES_A_LINE = 200, 10
# The conditions of a case, and the rows that meet them.
_Part = tuple[list[str], Ints]


class Writer:
    """Adds variables in the order of drawing: the attributes, the label, and then the others."""

    def __init__(self, crowd: Crowd, weights: BigInts | None) -> None:
        self._crowd, self._weights, self.rows = crowd, weights, np.flatnonzero(crowd.people)
        # What the next variable is counted by.
        self._groups: list[_Part] = [([], self.rows)]
        self._cases, self._bytes = list[str](), 0
        # The variables so far, and the fewest rows that any of their lists was counted on.
        self.names, self.smallest = list[str](), len(self.rows)

    def text(self, kind: str, record: Mapping[str, Any]) -> str:
        header = [f"# The {kind} population of {rows_text(len(self.rows))}."]
        header += [f"{key} = {_toml(value)}" for key, value in record.items()]
        return "\n\n".join(["\n".join(header), *self._cases]) + "\n"

    def add_attribute(self, attribute: Listed) -> None:
        self._add(attribute, self._groups)
        states = np.arange(len(attribute.values) + 1)
        self._groups = [p for group in self._groups for p in _divided(group, attribute, states)]

    def add_label(self, label: Listed, positive: Sequence[Value]) -> None:
        """Later variables are counted by the good label and all others, and then without it."""
        found = Spelling().match(positive, label.values) if positive else [1]
        if None in found or not (positive or len(label.values) == 2):
            raise InputError(
                f"The label {label.name!r} holds {listing(label.values)}. Name the favourable one "
                "among these with --label-positive."
            )
        self._add(label, self._groups)
        good = [code for code in range(len(label.values)) if code in found]
        others = [code for code in range(len(label.values)) if code not in found]
        otherwise = f"{quoted_name(label.name)} is not missing"
        sides = [(_among(label, good), good)]
        sides.append((_among(label, others) if len(others) == 1 else otherwise, others))
        self._groups[:0] = [
            ([*conditions, condition], members)
            for conditions, rows in self._groups
            for condition, codes in sides
            if len(members := rows[np.isin(label.codes.take(rows), codes)])
        ]

    def add_others(self, variables: Sequence[Listed], *, linked: bool) -> None:
        """A file has one order of drawing, so one forest of links serves all groups."""
        few = (v for v in variables if not v.is_text or len(v.values) <= _MOST_CATEGORIES_LINKED)
        linkable = {
            variable: Linkable(
                variable.codes, np.arange(len(variable.values) + 1), not variable.is_text
            )
            for variable in islice(few, MOST_LINKED if linked else 0)
        }
        links = chow_liu(linkable, self._weights, self.rows)
        for variable in variables:
            if variable not in links:
                self._add(variable, self._groups)
        for variable, (parent, states) in links.items():
            # Where too few of a group share the parent's state, they follow the whole group.
            parts = [
                (conditions, rows if self._are_enough(rows) else group[1])
                for group in self._groups
                for conditions, rows in _divided(group, parent, states)
            ]
            self._add(variable, parts)

    def _are_enough(self, rows: Ints) -> bool:
        return bool(self._crowd.people[rows].sum() >= self._crowd.least)

    def _add(self, variable: Listed, parts: Sequence[_Part]) -> None:
        self.names += [variable.name, *variable.dummies]
        values = [*variable.values, None]
        for number, (conditions, rows) in enumerate(parts, 1):
            when = " and ".join(conditions)
            if not self._are_enough(rows) and (self._crowd.groups[rows] == UNKNOWN).all():
                # A few people of unknown group are no reason to refuse. They follow everyone.
                rows = self.rows
            if not self._are_enough(rows):
                raise InputError(
                    f"The file would show the values of the {rows_text(len(rows))} with "
                    f"{when or 'a group'}. Use fewer groups, or pass --min-rows 1 if it will not "
                    "be shared."
                )
            self.smallest = min(self.smallest, len(rows))
            counts = weigh(variable.codes.take(rows), len(values), self._weights, rows)
            held = [values[code] for code in np.flatnonzero(counts).tolist()]
            keys: dict[str, Any] = {"value": held[0]}
            if len(held) > 1:
                keys = {"values": held, "counts": counts[counts > 0].tolist()}
            self._append(variable.name, when, keys, is_last=number == len(parts))
        for column, value in variable.dummies.items():
            if value in variable.values:
                self._append(column, _among(variable, [values.index(value)]), {"value": 1})
            self._append(column, "", {"value": 0}, is_last=True)

    def _append(self, name: str, when: str, keys: dict[str, Any], *, is_last: bool = False) -> None:
        bare = name if re.fullmatch(r"[\w-]+", name, re.ASCII) else _toml(name)
        lines = [f"[[variables.{bare}]]"]
        if when:
            lines.append(f"# Otherwise: {when!r}" if is_last else f"when = {_toml(when)}")
        lines += [f"{key} = {_toml(value)}" for key, value in keys.items()]
        self._cases.append("\n".join(lines))
        self._bytes += len(self._cases[-1].encode()) + 2
        if self._bytes > MAX_POPULATION_BYTES - 10_000:
            raise InputError(
                f"The file would pass the limit of {MAX_POPULATION_BYTES:,} bytes. Merge close "
                "numbers with --bins 100, or choose fewer columns with --features."
            )


def _divided(part: _Part, variable: Listed, states: Ints) -> Iterator[_Part]:
    """Divides some rows by the state that the variable's value has."""
    conditions, rows = part
    for state, members in rows_by_code(states.take(variable.codes.take(rows))):
        codes = np.flatnonzero(states == state).tolist()
        yield [*conditions, _among(variable, codes)], rows[members]


def _among(variable: Listed, codes: Sequence[int]) -> str:
    """The condition that it has one of these codes. A range of numbers is given by its ends."""
    name, values = quoted_name(variable.name), variable.values
    present = [code for code in codes if code < len(values)]
    texts = [_in_condition(values[code]) for code in present]
    options = [f"{name} is missing"] if len(values) in codes else []
    if len(texts) == 1:
        options.insert(0, f"{name} == {texts[0]}")
    elif texts and (variable.is_text or present[-1] - present[0] >= len(present)):
        options.insert(0, f"{name} in ({', '.join(texts)})")
    elif texts:
        low = f"{_toml(values[present[0] - 1])} < " if present[0] else ""
        options.insert(0, f"{low}{name} <= {texts[-1]}")
    return f"({' or '.join(options)})" if options[1:] else options[0]


def _in_condition(value: Value) -> str:
    return quoted("'", value) if isinstance(value, str) else _toml(value)


def _toml(value: Any) -> str:
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{_toml(key)} = {_toml(value[key])}' for key in value)} }}"
    if not isinstance(value, list):
        return "nan" if value is None else value_text(value).lower()
    # Lists break at the same places, so that each count stands like its value.
    texts, starts = [*map(_toml, value)], range(0, len(value), _VALUES_A_LINE)
    lines = (", ".join(texts[start : start + _VALUES_A_LINE]) for start in starts)
    return "[" + ",\n  ".join(lines) + "]"
