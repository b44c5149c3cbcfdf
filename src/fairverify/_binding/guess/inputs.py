"""Which column feeds each input of the model, and whether the model knows that column's values.

An input is found by name, as a dummy of a raw column, or by position.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import compress

import numpy as np

from fairverify._assumptions import Assumption, doubted, is_among
from fairverify._binding.dataset import Caution, ColumnRef, Finding, Note, UnseenValue
from fairverify._binding.pairing import Pairing, Roles
from fairverify._binding.scan import Scan, first_numbers
from fairverify._binding.variables import BoundVariable, marks
from fairverify._errors import InputError, listing, suggestion
from fairverify._ir.variables import Categorical, Numeric, Variable, value_text
from fairverify._sources.names import SEPARATORS, divided, folded, skeleton, words
from fairverify._sources.tables.table import Table
from fairverify._sources.tables.values import Spelling

_ID_WORDS = {"id", "idx", "key", "uid", "uuid", "rowid"}
_CROWDED = 0.95
# What people fill gaps with, and what they lump rare values into.
_FILLER = re.compile(r"(is|was)?(missing(value)?|unk(nown)?|none|null|nan?|empty|blank)")
_BUCKET = re.compile(r"others?|rare|misc|infrequent")
# Cleaning a name may spell these out, as in `lt45k` for `<45k`.
_SYMBOL = re.compile(r"[<>=+%&]")
# Among many levels, one often starts with another.
_FEW_LEVELS = 5
_MOST_UNSEEN_LISTED = 20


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
        for name in (name for name in names if name not in ("*", "threshold")):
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


def vet_categories(pairing: Pairing) -> Iterator[Finding]:
    """Report each variable's missing and unknown values."""
    tested = set(pairing.model.tested)
    for index, bound in enumerate(pairing.variables):
        may_doubt = index in tested and not pairing.is_settled(bound.names[0])
        yield from unknown_values(bound, pairing.scan, may_doubt=may_doubt)


def unknown_values(bound: BoundVariable, scan: Scan, *, may_doubt: bool) -> Iterator[Finding]:
    """Report one variable's. A model that knows none of the values treats everyone alike."""
    variable, column, dummies = bound.variable, bound.names[0], bound.dummies
    if gaps := np.count_nonzero(bound.cells == variable.missing):
        rule = "the model's own rule for that applies"
        if dummies:
            rule = f"there {dummies[-1]!r} is 1" if dummies[-1] else "there all its dummies are 0"
        yield Note(f"{column!r} is missing in {scan.rows_text(int(gaps))}; {rule}.")
    if not isinstance(variable, Categorical) or not (unseen := _unseen(variable, bound, scan)):
        return
    if not (dummies or variable.takes_unseen) and scan.table.has_rows:
        raise InputError(
            f"{scan.table.place(int((bound.cells == variable.unseen).argmax()))}: column "
            f"{column!r} holds {_described(unseen[:1])}, which the model has never seen and "
            f"refuses. It knows {listing(variable.categories)}. Correct or remove such rows."
        )
    # Reports are handed on, and a value that only one row has may be that person's name.
    named = [value for value in unseen if value.rows > 1 or value.resembles]
    named.sort(key=lambda value: (not value.resembles, -value.rows, value.value))
    is_misspelt = any(value.resembles for value in unseen)
    rows = [value.rows for value in unseen]
    if dummies and len(unseen) == 1 and not is_misspelt:
        which = f"{column!r} = {named[0].value!r}" if named else f"One value of {column!r}"
        yield Note(f"{which} has no dummy, so it is read as the dropped level.")
        return
    effect = "it has no dummy for them, so all are 0" if dummies else "it treats them as unknown"
    yield Caution(
        f"{column!r} has values that the model has never seen, in {scan.rows_text(sum(rows))}; "
        f"{effect}{': ' if named else ''}{_described(named)}."
    )
    yield from named[:_MOST_UNSEEN_LISTED]
    unknown = sum(rows)
    if dummies:
        # One value without a dummy is the dropped level, and a model may use only some dummies.
        is_each_set = set(filter(None, dummies[:-1])) <= {dummies[c] for c in bound.value_cells}
        unknown = 0 if is_each_set else unknown - max(rows)
    if may_doubt and (is_misspelt or 4 * unknown > scan.size):
        what = f"The model gets the values of {column!r} that it does not know as they are."
        sign = f"{column!r} seems to name its categories otherwise than the model does."
        yield doubted("inputs", what, f"{sign} Spell them as in training", column)


def _unseen(variable: Categorical, bound: BoundVariable, scan: Scan) -> list[UnseenValue]:
    """List the values of a column that are no category of the model, or have no dummy."""
    # Without dummies, the model knows every category.
    is_known = [*map(bool, bound.dummies[: variable.unseen])] or [True] * variable.unseen
    is_known += [False, True]
    if not (codes := [code for code, cell in enumerate(bound.value_cells) if not is_known[cell]]):
        return []
    column = bound.names[0]
    known = map(value_text, compress(variable.categories, is_known))
    coded, similar = scan.coded[column], {folded(text): text for text in known}
    counts = np.bincount(coded.codes).tolist()
    texts = {code: value_text(v) for code in codes if (v := coded.values[code]) is not None}
    return [UnseenValue(column, t, counts[c], similar.get(folded(t))) for c, t in texts.items()]


def _described(unseen: list[UnseenValue]) -> str:
    parts = [
        repr(value.value) + (f" (did you mean {value.resembles!r}?)" if value.resembles else "")
        for value in unseen[:5]
    ]
    return ", ".join(parts) + (f" and {len(unseen) - 5:,} more" if len(unseen) > 5 else "")


def vet_dummies(pairing: Pairing) -> Iterator[Finding]:
    """Check the inputs that the table lacks, and that are taken for dummies of a raw column.

    One that no row sets is a rare level, or else something that the user computed.
    """
    read, table = pairing.reading.model, pairing.roles.table
    inputs = {variable.name: variable for variable in read.variables}
    tested = {read.variables[index].name for index in read.tested}
    for bound in pairing.variables:
        if not (isinstance(bound.variable, Categorical) and bound.dummies and bound.value_cells):
            continue
        # The last two cells are those of unseen and missing values.
        levels = [*map(value_text, bound.variable.categories), "", "missing"]
        column, held = bound.names[0], sorted(set(bound.value_cells))
        present = [cell for cell in held if cell != bound.variable.missing]
        matched = [levels[cell] for cell in present if bound.dummies[cell]]
        spare = [levels[cell] for cell in held if not bound.dummies[cell]]
        level_of = {name: level for name, level in zip(bound.dummies, levels, strict=True) if name}
        named = {name: level for name, level in level_of.items() if name != bound.dummies[-1]}
        unset = tested.intersection(level_of).difference(bound.dummies[cell] for cell in held)
        for name, level in level_of.items():
            reason = "the model reads it as a number" if _is_a_number(inputs[name]) else None
            # One value beside one dummy may be the dropped level. Gaps show nothing either way.
            if name in named and not matched and (len(present) > 1 or len(named) > 1):
                reason = f"none of its values ({listing(spare, 4)}) matches"
            elif name in unset:
                reason = reason or _stands_for(level, spare) or _combines(level, matched, table)
            if reason:
                raise InputError(
                    f"The model needs the feature {name!r}, missing from {table.name}. It is named "
                    f"like a dummy of {column!r}, but {reason}. Add the column, or give the table "
                    "as the model gets it."
                )
        if unset:
            yield Caution(
                f"The model tests {listing(sorted(unset))}, which {table.name} lacks. Each is "
                f"taken for a level of {column!r} that no row has, and so for 0. If it is anything "
                "else, add it as a column."
            )
        if cleaned := [name for name in named if pairing.sources[name].level != named[name]]:
            pairs = ", ".join(f"{name!r} for {named[name]!r}" for name in cleaned)
            what = f"The dummies of {column!r} have cleaned names: {pairs}."
            yield Assumption("inputs", what, "adding the dummies to the table")


def _is_a_number(dummy: Variable) -> bool:
    """Whether the model cuts it far from 0 and 1, as it may an absent `age_2` at 900."""
    # Libraries set missing values apart with cuts a little outside 0 to 1, or near infinity.
    return isinstance(dummy, Numeric) and any(2 < abs(cut - 0.5) < 1e30 for cut in dummy.cuts)


def _stands_for(level: str, spare: Sequence[str]) -> str | None:
    """Say which of the `spare` values, which have no dummy, a level may stand for."""
    bare = skeleton(level)
    for value in spare:
        if _FILLER.fullmatch(bare) and _FILLER.fullmatch(skeleton(value) or "empty"):
            return "it may stand for the missing values, which have no dummy"
        # Cleaning a name takes marks away, so `A-` is no cleaned `A`. Nor is 15 a cleaned 1.5.
        is_cleaned = bare and skeleton(value) == bare and marks(level) <= marks(value)
        is_spelt_out = _SYMBOL.search(value) and not marks(level) and skeleton(value) in bare
        is_text = Spelling().number(level) is None
        if folded(value) == folded(level) or (is_cleaned and is_text) or is_spelt_out:
            return f"it may stand for {value!r}, which has no dummy, under a cleaned name"
    if _BUCKET.fullmatch(bare) and len(spare) > 1:
        return f"it may stand for {listing(spare)}, which have no dummy"
    return None


def _combines(level: str, matched: Sequence[str], table: Table) -> str | None:
    """Say why a level may be an interaction. `matched` are the values that have a dummy."""
    first, *rest = words(level) or [""]
    for value in matched if rest and len(matched) <= _FEW_LEVELS else ():
        if first.isalpha() and first in (skeleton(value), skeleton(value)[:1]):
            return f"it may combine {value!r} with something else"
    if (rest and first == "x") or folded(level) in map(folded, table.columns):
        return "it may be an interaction with another column"
    return None
