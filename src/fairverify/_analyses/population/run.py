"""Counts each variable among those whom each of its cases is for, and writes the file."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from fairverify._analyses.population.columns import Listed
from fairverify._analyses.population.variables import Counted, count_table
from fairverify._binding.bind import Binding
from fairverify._binding.schema import ReadingNotes, rows_text
from fairverify._errors import InputError, listing
from fairverify._files import is_population_file
from fairverify._ir.arrays import BigInts, Ints
from fairverify._ir.describe import value_text
from fairverify._ir.model import ONE_TREE, Model
from fairverify._ir.problem import UNKNOWN, Problem
from fairverify._ir.variables import Categorical, Numeric, Value
from fairverify._limits import MAX_POPULATION_BYTES
from fairverify._metrics.results import SMALL_GROUP
from fairverify._options import Options
from fairverify._outputs import write_sealed
from fairverify._populations.network import MOST_LINKED, ChowLiu
from fairverify._populations.tally import weigh
from fairverify._report.document import Document, Headline, Notes, Row, Shown, Table
from fairverify._report.result import Result
from fairverify._report.text import counted
from fairverify._sources.conditions import quoted, quoted_name
from fairverify._sources.tables.values import Spelling

_MOST_CATEGORIES_LINKED, _LINE = 200, 96
# The conditions of a case, and the rows that meet them.
_Part = tuple[list[str], Ints]


@dataclass(frozen=True)
class Population(Result):
    """The file that was written. `smallest_case` is the fewest rows that a list was counted on."""

    file: Path
    population: str
    rows: int
    variables: tuple[str, ...]
    smallest_case: int
    _findings: ReadingNotes = field(repr=False)

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(self._findings.warnings)

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema": 1,
            "file": os.fspath(self.file),
            "population": self.population,
            "rows": self.rows,
            "variables": list(self.variables),
            "smallest_case": self.smallest_case,
            "notes": list(self._findings.notes),
            "warnings": list(self.warnings),
        }

    def _document(self) -> Document:
        size = f"{counted(len(self.variables), 'variable')} from {counted(self.rows, 'row')}"
        summary = f"Wrote the {self.population} population to {self.file}: {size}"
        names = Table(["Variable"], [Row([name]) for name in self.variables], shown=Shown.PAGE)
        return Document(Headline(None, "", summary), [names, Notes(self._findings.notes)])


def run(data: object, options: Options) -> Population:
    out = options.population_file.out
    kind, *more = options.population.population or ["independent"]
    if out is None or not is_population_file(out):
        raise InputError("Name a file that ends in .toml, as in --out people.toml.")
    if more or kind not in ("independent", "network"):
        raise InputError("A file holds one population: --population independent, or network.")
    binding = Binding(data, options)
    table, notes = count_table(binding), binding.findings
    notes.notes += options.notes
    writer, rows = _Writer(table), np.flatnonzero(table.crowd.people)
    groups: list[_Part] = [([], rows)]
    for attribute in table.attributes:
        writer.add(attribute, groups)
        groups = [part for group in groups for part in _divided(group, attribute)]
    if table.label is not None:
        writer.add(table.label, groups)
        groups = [*_by_label(groups, table.label, options.question.label_positive), *groups]
    links = dict.fromkeys(table.others)
    if kind == "network":
        links = _links(table.others, rows, table.weights)
        notes.notes.append(
            "One network serves all groups here, and it is learnt without a model. So the file's "
            "rates differ from those of exact --population network on the table."
        )
    for variable, link in links.items():
        writer.add(variable, groups if link is None else writer.by_parent(groups, *link))
    header = [f"# The {kind} population of {rows_text(len(rows))}.", *_keys(table.record)]
    write_sealed(out, "\n\n".join(["\n".join(header), *writer.cases]) + "\n", "#")
    if writer.smallest < SMALL_GROUP:
        notes.warnings.append(
            f"Some lists were counted on only {rows_text(writer.smallest)}, and so tell much about "
            "those people. Use fewer groups before you share the file."
        )
    return Population(Path(out), kind, len(rows), tuple(writer.names), writer.smallest, notes)


def _divided(part: _Part, variable: Listed, states: Ints | None = None) -> Iterator[_Part]:
    """By the variable's value, or by the state that its value has."""
    conditions, rows = part
    states = np.arange(len(variable.values) + 1) if states is None else states
    by_row = states.take(variable.codes.take(rows))
    order = np.argsort(by_row, kind="stable")
    held, starts = np.unique(by_row[order], return_index=True)
    for state, members in zip(held.tolist(), np.split(rows[order], starts[1:]), strict=True):
        yield [*conditions, _among(variable, np.flatnonzero(states == state).tolist())], members


def _by_label(groups: Sequence[_Part], label: Listed, positive: Sequence[Value]) -> Iterator[_Part]:
    """The favourable label and then all others together, as the error rates take them."""
    if not positive and len(label.values) != 2:
        raise InputError(
            f"The label {label.name!r} holds {listing(label.values)}. Name the favourable one with "
            "--label-positive."
        )
    found = Spelling().match(positive, label.values) if positive else list[int | None]([1])
    if None in found:
        absent = positive[found.index(None)]
        raise InputError(f"--label-positive {absent!r} is not among {listing(label.values)}.")
    good = [code for code in range(len(label.values)) if code in found]
    is_binary = len(label.values) == 2 and len(good) == 1
    other = (
        _among(label, [1 - good[0]]) if is_binary else f"{quoted_name(label.name)} is not missing"
    )
    for conditions, rows in groups:
        codes = label.codes.take(rows)
        is_good = np.isin(codes, good)
        is_other = ~is_good & (codes < len(label.values))
        for condition, chosen in ((_among(label, good), is_good), (other, is_other)):
            if chosen.any():
                yield [*conditions, condition], rows[chosen]


def _links(
    variables: Sequence[Listed], rows: Ints, weights: BigInts | None
) -> dict[Listed, tuple[Listed, Ints] | None]:
    """Each variable's parent and the state for each of its codes, parents first.

    A file has one order of drawing, so one forest serves all groups.
    """
    kinds = tuple((Categorical if each.is_text else Numeric)(each.name, ()) for each in variables)
    outline = Model("tree", "", (0, 1), kinds, (), (), ONE_TREE)
    linked = {
        at: np.arange(len(each.values) + 1)
        for at, each in enumerate(variables)
        if not each.is_text or len(each.values) <= _MOST_CATEGORIES_LINKED
    }
    problem = Problem(outline, [each.codes for each in variables], weights=weights)
    parents, states = ChowLiu(problem, dict([*linked.items()][:MOST_LINKED])).structure(rows)
    order = [at for at in range(len(variables)) if at not in parents]
    for parent in order:
        order += [child for child in parents if parents[child] == parent]
    return {
        variables[at]: (variables[parents[at]], states[parents[at]]) if at in parents else None
        for at in order
    }


class _Writer:
    def __init__(self, table: Counted) -> None:
        self.cases, self.names = list[str](), list[str]()
        self.smallest, self._bytes = 2**63, 0
        self._weights, self._crowd = table.weights, table.crowd

    def by_parent(self, groups: Sequence[_Part], parent: Listed, states: Ints) -> list[_Part]:
        """Where too few of a group share the parent's state, they follow the whole group."""
        return [
            (conditions, rows if self._are_enough(rows) else group[1])
            for group in groups
            for conditions, rows in _divided(group, parent, states)
        ]

    def _are_enough(self, rows: Ints) -> bool:
        return bool(self._crowd.people[rows].sum() >= self._crowd.least)

    def add(self, variable: Listed, parts: Sequence[_Part]) -> None:
        self.names += [variable.name, *variable.dummies]
        values = [*variable.values, None]
        for number, (conditions, rows) in enumerate(parts, 1):
            if not self._are_enough(rows) and (self._crowd.groups[rows] == UNKNOWN).all():
                # A few people of unknown group are no reason to refuse. They follow everyone.
                rows = np.flatnonzero(self._crowd.people)
            if not self._are_enough(rows):
                raise InputError(
                    f"The file would show the values of the {rows_text(len(rows))} with "
                    f"{' and '.join(conditions) or 'a group'}. Use fewer groups, or pass "
                    "--min-rows 1 if it will not be shared."
                )
            counts = weigh(variable.codes.take(rows), len(values), self._weights, rows)
            held = np.flatnonzero(counts).tolist()
            lines = _counted_values([values[code] for code in held], counts[held].tolist())
            if number == len(parts) and conditions:
                lines, conditions = [f"# Otherwise: {' and '.join(conditions)!r}", *lines], []
            self._append(_case(variable.name, conditions, lines))
            self.smallest = min(self.smallest, len(rows))
        for column, value in variable.dummies.items():
            if value in variable.values:
                is_one = _among(variable, [variable.values.index(value)])
                self._append(_case(column, [is_one], ["value = 1"]))
            self._append(_case(column, [], ["value = 0"]))

    def _append(self, case: str) -> None:
        self.cases.append(case)
        self._bytes += len(case.encode()) + 2
        if self._bytes > MAX_POPULATION_BYTES - 10_000:
            raise InputError(
                f"The file would pass the limit of {MAX_POPULATION_BYTES:,} bytes. Merge close "
                "numbers with --bins 100, or choose fewer columns with --features."
            )


def _literal(value: Value | None) -> str:
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
    return "nan" if value is None else value_text(value).lower()


def _keys(record: Mapping[str, Any]) -> list[str]:
    """The lines at the top of a file. An empty list says something only of `sensitive`."""
    return [f"{key} = {_toml(own)}" for key, own in record.items() if own or key == "sensitive"]


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{_literal(key)} = {_literal(value[key])}' for key in value)} }}"
    return f"[{', '.join(map(_literal, value))}]" if isinstance(value, list) else _literal(value)


def _case(name: str, conditions: Sequence[str], lines: Sequence[str]) -> str:
    key = name if re.fullmatch(r"[\w-]+", name, re.ASCII) else _literal(name)
    when = [f"when = {_literal(' and '.join(conditions))}"] if conditions else []
    return "\n".join([f"[[variables.{key}]]", *when, *lines])


def _counted_values(values: Sequence[Value | None], counts: Sequence[int]) -> list[str]:
    """The two lists break at the same places, so that each count stands like its value."""
    if len(values) == 1:
        return [f"value = {_literal(values[0])}"]
    texts = {"values": [*map(_literal, values)], "counts": [*map(str, counts)]}
    if max(len(", ".join(each)) for each in texts.values()) <= _LINE - len("values = []"):
        return [f"{key} = [{', '.join(each)}]" for key, each in texts.items()]
    width = max(len(text) for each in texts.values() for text in each)
    step = max(_LINE // (width + 2), 1)
    return [line for key, each in texts.items() for line in _wrapped(key, each, step)]


def _wrapped(key: str, texts: Sequence[str], step: int) -> Iterator[str]:
    yield f"{key} = ["
    for start in range(0, len(texts), step):
        yield f"  {', '.join(texts[start : start + step])},"
    yield "]"


def _among(variable: Listed, codes: Sequence[int]) -> str:
    """The condition that it has one of these codes. Those of numbers follow each other."""
    name, count = quoted_name(variable.name), len(variable.values)
    values = [_in_condition(variable.values[code]) for code in codes if code < count]
    options = [f"{name} is missing"] if count in codes else []
    if len(values) == 1:
        options.insert(0, f"{name} == {values[0]}")
    elif values and variable.is_text:
        options.insert(0, f"{name} in ({', '.join(values)})")
    elif values:
        low = f"{_in_condition(variable.values[codes[0] - 1])} < " if codes[0] else ""
        options.insert(0, f"{low}{name} <= {values[-1]}")
    return f"({' or '.join(options)})" if options[1:] else options[0]


def _in_condition(value: Value) -> str:
    return quoted("'", value) if isinstance(value, str) else _literal(value)
