"""The table, and the columns that the options give a role."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from fairverify._binding.groups import SensitiveSpec, parse_request
from fairverify._binding.scan import scan
from fairverify._errors import InputError
from fairverify._options import Options
from fairverify._sources.names import prefixes
from fairverify._sources.tables.opening import open_table, with_columns
from fairverify._sources.tables.table import Table


@dataclass(frozen=True)
class Roles:
    table: Table
    requests: tuple[SensitiveSpec, ...]
    label: str | None
    weight: str | None
    # One-hot blocks that were asked for by name: each column with its level.
    blocks: Mapping[str, Mapping[str, str]]
    # Columns that came as arrays beside the table.
    added: tuple[str, ...]
    # The table's own columns that such an array hides, each with whether its values are the same.
    hidden: Mapping[str, bool]
    # Raw columns that the model is stated to read as dummies.
    encoded: tuple[str, ...] = ()
    # The column of scores or decisions that stands in for a model.
    recorded: str | None = None


def require_sensitive(options: Options) -> None:
    if not options.question.sensitive:
        raise InputError("Name at least one sensitive attribute, as in --sensitive sex.")


def open_roles(data: object, options: Options) -> Roles:
    if options.question.label is None and options.question.label_positive:
        raise InputError("--label-positive needs --label.")
    sensitive = options.question.sensitive
    added: dict[str, Any] = {}
    if isinstance(sensitive, Mapping):
        texts = tuple(map(str, sensitive))
        added = {_unbanded(str(text)): values for text, values in sensitive.items()}
    else:
        texts = sensitive
    outcomes: dict[str, str] = {}
    for role, given in (
        ("label", options.question.label),
        ("weight", options.question.row_weights),
        ("score", options.decisions.scores),
        ("decision", options.decisions.decisions),
        ("amount", options.decisions.amounts),
    ):
        if isinstance(given, str | Integral):
            outcomes[role] = str(given)
        elif given is not None:
            outcomes[role] = f"({role})"
            added[outcomes[role]] = given

    base = open_table(
        data,
        columns=options.reading.columns or None,
        expected=[
            name for name in (*map(_unbanded, texts), *outcomes.values()) if name not in added
        ],
        na=options.reading.na,
        sheet=options.reading.sheet,
        separator=options.reading.separator,
        decimal=options.reading.decimal,
        encoding=options.reading.encoding,
    )
    table = with_columns(base, added)
    found = {role: table.require(name, role) for role, name in outcomes.items()}
    one_hot = options.reading.one_hot
    raw = {n: c for n in one_hot if not one_hot[n] and not table.under(n) and (c := table.find(n))}
    blocks = _declared_blocks({name: one_hot[name] for name in one_hot if name not in raw}, table)
    requests = tuple(parse_request(text, table, list(blocks)) for text in texts)
    _refuse_repeats(requests)
    for request in requests:
        if request.column is None and request.name not in blocks:
            blocks[request.name] = _dummies_under(request.name, table, list(found.values()))
    _refuse_overlaps(blocks)
    hidden = {n: _same_values(base, table, n) for n in added if n in base.columns}
    label, weight = found.get("label"), found.get("weight")
    encoded = (*raw.values(),)
    recorded = found.get("score") or found.get("decision") or found.get("amount")
    return Roles(table, requests, label, weight, blocks, tuple(added), hidden, encoded, recorded)


def _same_values(table: Table, extended: Table, column: str) -> bool:
    hidden, given = (scan(each, [], [column]).coded[column] for each in (table, extended))
    size, spelling = len(given.values), table.spelling
    pairs = np.unique(hidden.codes.astype(np.int64) * size + given.codes).tolist()
    return all(
        (spelling.is_missing(first) and spelling.is_missing(second))
        or (second is not None and spelling.match([first], [second]) == [0])
        for first, second in ((hidden.values[at // size], given.values[at % size]) for at in pairs)
    )


def _unbanded(text: str) -> str:
    """Without a list of edges. A colon before words, as in `Q1: Sex`, is part of the name."""
    return re.sub(r"(?<=.):(?!.*[^\W\d_eE])[^:]*$", "", text)


def _declared_blocks(
    one_hot: Mapping[str, Sequence[str]], table: Table
) -> dict[str, Mapping[str, str]]:
    """From `NAME=COLUMN,COLUMN`, from a bare prefix, or from a mapping."""
    blocks: dict[str, Mapping[str, str]] = {}
    for name, members in one_hot.items():
        columns = [table.require(member, "one-hot") for member in members]
        levels = {column: dict(prefixes(column)).get(name, column) for column in columns}
        blocks[name] = levels or _dummies_under(name, table, [])
    return blocks


def _dummies_under(prefix: str, table: Table, reserved: list[str]) -> dict[str, str]:
    """The columns under a prefix that look like dummies. Others, such as `age_years`, stay out."""
    spelling = table.spelling
    levels = {
        column: level
        for column, level in table.under(prefix).items()
        if column not in reserved
        and all(
            spelling.is_missing(value) or spelling.number(value) in (0, 1)
            for value in table.head_values(column)
        )
    }
    if not levels:
        hint = next((f" Did you mean {column!r}?" for column in table.under(prefix)), "")
        raise InputError(
            f"{prefix!r} is neither a column of {table.name} nor the prefix of 0/1 columns "
            f"in it.{hint}"
        )
    return levels


def _refuse_repeats(requests: tuple[SensitiveSpec, ...]) -> None:
    seen = set()
    for request in requests:
        if (key := request.column or request.name) in seen:
            raise InputError(f"--sensitive names {request.name!r} twice. Give it once.")
        seen.add(key)


def _refuse_overlaps(blocks: Mapping[str, Mapping[str, str]]) -> None:
    owner: dict[str, str] = {}
    for name, columns in blocks.items():
        for column in columns:
            if owner.setdefault(column, name) != name:
                raise InputError(
                    f"Column {column!r} would be in both the one-hot blocks {owner[column]!r} and "
                    f"{name!r}. List each block's columns with --one-hot NAME=COLUMN,COLUMN."
                )
