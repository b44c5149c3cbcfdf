"""Which column feeds each input of the model: by name, as a dummy, or by position."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from fairverify._assumptions import Assumption
from fairverify._binding.guess import is_among
from fairverify._binding.pairing import Pairing
from fairverify._binding.roles import Roles
from fairverify._binding.scan import first_numbers
from fairverify._binding.schema import ColumnRef
from fairverify._errors import InputError, listing, suggestion
from fairverify._sources.names import SEPARATORS, divided, words
from fairverify._sources.tables.table import Table

_ID_WORDS = {"id", "idx", "key", "uid", "uuid", "rowid"}
_CROWDED = 0.95


def find_sources(inputs: Sequence[str], roles: Roles) -> dict[str, ColumnRef]:
    """Give the source of each model input, or an error that lists the missing ones."""
    table = roles.table
    claimed = set(table.columns).intersection(inputs)
    direct = {name: ColumnRef(name) for name in inputs if name in claimed}
    # Another case or spacing comes before a cleaned name. Neither may fit two inputs.
    for find in (table.find, table.find_input):
        columns = {name: find(name) for name in inputs if name not in direct}
        rivals = Counter(columns.values())
        for name, column in columns.items():
            if column is not None and column not in claimed and rivals[column] == 1:
                direct[name] = ColumnRef(column)
                claimed.add(column)
    found = {name: direct.get(name) or _dummy(name, table, claimed) for name in inputs}
    if absent := [name for name, source in found.items() if source is None]:
        spare = [column for column in table.columns if column not in claimed]
        hint = suggestion(absent[0], spare) if spare else ""
        raise InputError(
            f"The model needs the feature {listing(absent)}, missing from {table.name}. "
            f"Add or rename the {table.noun}. {hint}".strip()
        )
    sources = {name: source for name, source in found.items() if source}
    read = {source.column for source in sources.values()}
    if altered := [name for name, same in roles.hidden.items() if name in read and not same]:
        raise InputError(
            f"The sensitive array {altered[0]!r} differs from the column of that name, which the "
            "model reads. Give the array another name, or name the column instead."
        )
    return sources


def vet_names(pairing: Pairing) -> Iterator[Assumption]:
    """List what was guessed from names: inputs that are spelt otherwise, dummies and blocks."""
    roles, stated = pairing.roles, pairing.options.reading
    for option, names in (("--as-is", stated.as_is), ("--no-one-hot", stated.no_one_hot)):
        for name in (name for name in names if name != "*"):
            roles.require(name, option)
    for name, source in pairing.sources.items():
        column = source.column
        # A library's own rewriting of spaces leaves nothing to guess.
        if source.level is None and name not in (column, column.replace(" ", "_")):
            what = f"The input {name!r} is the column {column!r}."
            yield Assumption("inputs", what, "renaming the column")
    raw = (source.column for source in pairing.sources.values() if source.level is not None)
    for name in dict.fromkeys(raw) if roles.table.has_rows else ():
        if not is_among(name, list(stated.one_hot)):
            yield Assumption("inputs", f"The model reads {name!r} as dummies.", f"--one-hot {name}")
    for name in (block.name for block in pairing.guessed_blocks):
        what = f"The 0/1 columns under {name!r} are one variable."
        yield Assumption("inputs", what, f"--one-hot {name} or --no-one-hot {name}")


def _dummy(name: str, table: Table, claimed: Collection[str]) -> ColumnRef | None:
    """Read a name such as `sex_Male` as `get_dummies` would have made it from a raw column."""
    found = [
        (abs(len(prefix) - len(column)), ColumnRef(column, level))
        for prefix, level in divided(name, SEPARATORS)
        if (column := table.find_input(prefix)) is not None
    ]
    # A cleaned column can end in several of the underscores. Its length tells at which.
    nearest = {own.column: own for _, own in sorted(found, key=lambda pair: -pair[0])}
    options = [own for _, own in found if own is nearest[own.column]]
    if len(options) == 1 and options[0].column not in claimed:
        return options[0]
    # A column that the model also reads directly, or one of several, must show the level.
    for option in reversed(options):
        values = table.head_values(option.column)
        if 0 in table.spelling.match(values, [option.level or ""]):
            return option
    return next((option for option in reversed(options) if option.column not in claimed), None)


def inputs_by_position(count: int, roles: Roles) -> list[str]:
    """Choose columns for a model that stores only how many inputs it has."""
    table = roles.table
    if not table.has_rows:
        raise InputError(
            f"The model's {count} inputs have no names, and a population file has no columns to "
            "take them from. Name them in order with --features."
        )
    beside = [name for name in roles.added if name not in roles.hidden]
    not_inputs = {roles.label, roles.weight, *beside, *table.unnamed}
    columns = [column for column in table.columns if column not in not_inputs]
    if len(columns) != count:
        sensitive = {request.column for request in roles.requests}.union(*roles.blocks.values())
        columns = [column for column in columns if column not in sensitive]
    if len(columns) != count:
        raise InputError(
            f"The model has {count} unnamed features, which cannot be matched by position to "
            f"the {len(table.columns)} columns of {table.name}. Name them in order with --features."
        )
    return columns


def vet_order(pairing: Pairing) -> Iterator[Assumption]:
    """Doubt inputs that were taken by position, unless the columns can have only one order."""
    roles, columns = pairing.roles, pairing.findings.by_position
    if not columns:
        return
    # A label or an id makes one column too many, and dropping the attribute shifts the rest.
    is_dropped = any(r.column not in (*columns, *roles.added) for r in roles.requests)
    if is_dropped and (sign := _sign_of_shift(pairing)):
        raise InputError(
            f"The model's features have no names. Taken by position they would be "
            f"{listing(columns)}, {sign} Name the features in order with --features."
        )
    what = f"The model's features have no names and were taken by position: {listing(columns)}."
    # An array has the order that the model was trained on. Named columns may be in any.
    is_numbered = all(re.sub(r"^\D*", "", name) == str(n) for n, name in enumerate(columns))
    is_array = bool(pairing.options.reading.columns) or roles.table.array is not None
    is_ordered = len(columns) == 1 or is_numbered or is_array
    doubt = f"{what} No other order can be tried, so name them with --features."
    yield Assumption("inputs", what, "--features", None if is_ordered else doubt)


def _sign_of_shift(pairing: Pairing) -> str | None:
    """Say why the columns that were taken by position seem to be the wrong ones."""
    table, model, columns = pairing.roles.table, pairing.model, pairing.findings.by_position
    # Shifted columns seldom reach the model's cuts, so one cell holds all or most of their rows.
    tested = [pairing.variables[index] for index in model.tested]
    crowding = {each.names[0]: np.bincount(each.cells).max() / len(each.cells) for each in tested}
    misfits = [name for name, share in crowding.items() if share == 1]
    # A called model has no cuts to clear its columns.
    may_hold_label = not pairing.roles.label and (misfits or not model.trees or model.pointwise)
    for column in (columns[-1], columns[0]) if may_hold_label else ():
        if set(table.spelling.match(table.head_values(column), model.classes)) == {0, 1}:
            return f"with {column!r}, which looks like the label. If it is, give it as --label."
    for column in columns:
        is_odd = column == columns[0] and crowding.get(column, 0) > _CROWDED
        if is_odd or _ID_WORDS.intersection(words(column)[-1:]):
            numbers = first_numbers(table, column)
            if numbers is not None and len(np.unique(numbers[numbers % 1 == 0])) == len(numbers):
                return f"with {column!r}, which looks like an id."
    # A small table can miss the cuts of a few columns by chance.
    varied = [name for name in misfits if name in columns and len(table.head_values(name)) > 2]
    if varied and 2 * len(varied) >= len(tested):
        return f"but all of {varied[0]!r} lies on one side of the model's cuts there."
    return None
