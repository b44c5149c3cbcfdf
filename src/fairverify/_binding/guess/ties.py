"""Which of the model's variables restate a sensitive attribute.

A variable that is tied to an attribute changes with it in `individual`, and is not pooled. One that
is wrongly left untied hides direct use, so anything close to a copy must be settled.
"""

import re
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from fairverify._assumptions import Assumption, is_among
from fairverify._binding.dataset import ReadingNotes
from fairverify._binding.groups import BoundAttribute, allowing, cells_seen
from fairverify._binding.pairing import Pairing
from fairverify._binding.scan import Scan, scan
from fairverify._binding.variables import BoundVariable
from fairverify._errors import InputError, listing
from fairverify._ir.arrays import Floats, Ints
from fairverify._ir.problem import UNKNOWN, Attribute
from fairverify._sources.names import folded, words
from fairverify._sources.tables.table import Coded

# With fewer rows for each value, one column settles another by chance.
_ROWS_TO_TIE, _FEW_ROWS = 10, 4
# A tenth of each of two groups miscoded leaves this. On Adult, `relationship` has 0.6 with sex.
_NEAR, _NEAR_IF_NAMED, _NEAR_WHERE_STATED = 0.8, 0.4, 0.9
# For an input with about one value for each group. 15% of the rows miscoded leave 0.7.
_NEAR_IF_A_CODE = 0.67
# A flag on a sixth of the rows leaves this with 2% of them miscoded.
_STEPPED = 0.15
# Not a seed that a synthetic table is drawn with, or the shuffle would follow its columns.
_SEED = 0x9E3779B97F4A7C15
_ROWS_OF_A_GROUP, _MOST_GROUPS = 250, 64
# Words that say how a column is written, rather than what it measures.
_FORM_WORDS = re.compile(
    r"band|bin(ary|ned)?|bucket|cat(egory)?|coded?|enc(oded)?|flag|group|id|idx|index|int|is|label"
    r"|le|name|num(eric)?|ohe|onehot|dummy|ord(inal)?|range|raw|scaled|str|text|x\d+"
)


def tie_copies(pairing: Pairing, findings: ReadingNotes) -> list[Attribute]:
    """Give the attributes with their copies tied in, and doubt inputs that are nearly copies."""
    stated, scanned = _stated(pairing), pairing.scan
    groups, variables = pairing.groups, pairing.variables
    # Another attribute is compared in its own right, however closely it follows.
    read = {index for group in groups for index in group.attribute.variables}
    suspects = set(pairing.model.tested) - read - stated.keys()
    attributes, noticed = [], set[int]()
    for group in groups:
        attribute, copies = group.attribute, {}
        stored = pairing.certified.ties.get(attribute.name, ()) if pairing.certified else ()
        rows = _rows_of_each_group(attribute) if suspects else scanned.sampled
        for index, bound in enumerate(variables):
            if index in attribute.boxes[0]:
                continue
            if index in stated:
                is_copy = folded(attribute.name) in stated[index]
            else:
                is_copy = bound.variable.name in stored or _is_recoding(bound, group, scanned)
            is_near = index in suspects and not is_copy
            is_near = is_near and _is_near(bound, attribute, rows, scanned)
            if is_near and not pairing.certified:
                is_copy = _is_one_to_one(bound, group, scanned)
            if is_copy:
                copies[index] = cells_seen(bound, attribute)
            if (is_copy or is_near) and index not in stated:
                findings.guesses.append(_guess(bound, attribute, is_copy=is_copy))
                noticed.add(index)
        attributes.append(allowing(attribute, copies))
    # An input may also be worked out from the numbers behind bands, or from several attributes.
    banded = [[group] for group in groups if group.request.edges]
    for some in [*banded, groups] if len(groups) > 1 else banded:
        for index in _stepped(pairing, some, suspects - noticed):
            findings.guesses.append(_guess(variables[index], some[-1].attribute, is_copy=False))
            noticed.add(index)
    return attributes


def _stated(pairing: Pairing) -> dict[int, set[str | None]]:
    """For each variable that the options name, give the attributes that it restates, or None."""
    same_as, unrelated = pairing.options.reading.same_as, pairing.options.reading.unrelated
    for name in (*same_as, *same_as.values(), *unrelated):
        pairing.roles.require(name, "--unrelated" if name in unrelated else "--same-as")
    if both := [name for name in same_as if is_among(name, unrelated)]:
        raise InputError(f"--same-as and --unrelated both name {listing(both)}. Keep one.")
    stated: dict[str, str | None] = dict.fromkeys(map(folded, unrelated))
    stated |= {folded(name): folded(attribute) for name, attribute in same_as.items()}
    named = (stated.keys() & map(folded, bound.names) for bound in pairing.variables)
    return {index: set(map(stated.get, names)) for index, names in enumerate(named) if names}


def _guess(bound: BoundVariable, attribute: Attribute, *, is_copy: bool) -> Assumption:
    name = bound.names[0]
    same, unrelated = f"--same-as {name}={attribute.name}", f"--unrelated {name}"
    doubt = (
        f"The model's input {name!r} looks like a recoding of {attribute.name!r}, but is treated "
        f"as a column of its own, which would hide direct use. Pass {same} if it restates the "
        f"attribute, or {unrelated} if it does not."
    )
    what = f"The input {name!r} {'restates' if is_copy else 'does not restate'} {attribute.name!r}."
    return Assumption("ties", what, f"{same} or {unrelated}", None if is_copy else doubt)


def _is_named(bound: BoundVariable, attribute: Attribute) -> bool:
    values, rows = attribute.values, len(attribute.codes)
    return any(is_named_after(name, attribute.name, values, rows) for name in bound.names)


def _is_recoding(bound: BoundVariable, group: BoundAttribute, scanned: Scan) -> bool:
    """Whether an input is an attribute's dummy, or else named after it while the rows agree."""
    if column := group.request.column:
        # `sex_Male` beside `sex` says what it is, even in a few rows or miscoded ones.
        dummies = scanned.table.under(column)
        levels = {folded(dummies[name]) for name in bound.names if name in dummies}
        is_dummy = levels and not levels.isdisjoint(map(folded, group.attribute.values))
        if is_dummy or is_among(column, bound.names):
            return True
    if not _is_named(bound, group.attribute):
        return False
    cells, groups, values, written = _known_rows(bound, group, scanned)
    if not (np.ptp(cells) and np.ptp(groups)):
        return False
    is_one_thing = _subject(bound.names[0]) == _subject(group.attribute.name) != ()
    if is_one_thing and (_settles(groups, cells) or _settles(cells, groups)):
        return True
    # A cell of one row agrees with anything, and a cut inside a band with nothing.
    effect = values.codes if _repeats(written) else cells
    return _gives(values, groups, scanned) or _gives(written, effect, scanned)


def _is_one_to_one(bound: BoundVariable, group: BoundAttribute, scanned: Scan) -> bool:
    """Whether an input's values and an attribute's give each other, on enough rows to tell."""
    _, groups, values, written = _known_rows(bound, group, scanned)
    for codes in (groups, written.codes):
        rows = np.bincount(codes)
        is_telling = (rows >= _ROWS_TO_TIE).sum() > 1 and rows[rows > 0].mean() >= _ROWS_TO_TIE
        if is_telling and _settles(values.codes, codes) and _settles(codes, values.codes):
            return True
    return False


def _known_rows(
    bound: BoundVariable, group: BoundAttribute, scanned: Scan
) -> tuple[Ints, Ints, Coded, Coded]:
    """Give the rows of known group: their cells and groups, and both columns as written."""
    columns = bound.origin if isinstance(bound.origin, str) else None, group.request.column
    codes = group.attribute.codes
    raw = scan(scanned.table, [], filter(None, columns)).coded
    known = codes != UNKNOWN
    # A one-hot block is no column, and its cells are its values.
    values, written = (
        Coded(raw[column].codes[known], raw[column].values)
        if column
        else Coded(coarse[known], range(int(coarse.max()) + 1))
        for column, coarse in zip(columns, (bound.cells, codes), strict=True)
    )
    return bound.cells[known], codes[known], values, written


def _gives(cause: Coded, effect: Ints, scanned: Scan) -> bool:
    """Whether a column's values settle an effect, and not just by being unique."""
    if not (is_settled := _settles(cause.codes, effect)) or _repeats(cause):
        return is_settled
    numbers = np.array([*map(scanned.table.spelling.number, cause.values)], np.float64)
    in_order = effect[np.argsort(numbers[cause.codes], kind="stable")]
    is_stepped = np.count_nonzero(in_order[1:] != in_order[:-1]) < len(np.unique(effect))
    return bool(is_stepped) and not np.isnan(numbers).all()


def _repeats(column: Coded) -> bool:
    return len(column.codes) >= 2 * len(column.values)


def _stepped(pairing: Pairing, groups: Sequence[BoundAttribute], suspects: set[int]) -> list[int]:
    """Find the inputs that change far less in the attributes' order than in any other.

    `age >= 60` does, with the rows in order of age.
    """
    scanned, chance = pairing.scan, np.random.default_rng(_SEED)
    rows, requests = scanned.sampled, [group.request for group in groups]
    keys = [scanned.numbers[r.column, r.bands].sample for r in requests if r.column and r.edges]
    codes = [group.attribute.codes[rows] for group in groups]
    ordered = rows[np.lexsort([chance.random(len(rows)), *keys, *codes])]
    orders, found = np.array([ordered, chance.permutation(rows)]), []
    for index in sorted(suspects):
        near, far = np.abs(np.diff(pairing.variables[index].cells[orders].astype(np.int64)))
        if near.sum() <= _STEPPED * far.sum() and np.count_nonzero(far) >= 2 * _ROWS_TO_TIE:
            found.append(index)
    return found


def _rows_of_each_group(attribute: Attribute) -> Ints:
    """Pick as many rows of each group, so that a small one shows too."""
    groups = _few_groups(attribute.codes, attribute)
    chance = np.random.default_rng(0)
    members = (np.flatnonzero(groups == group) for group in range(int(groups.max()) + 1))
    picks = [chance.choice(rows, min(len(rows), _ROWS_OF_A_GROUP), False) for rows in members]
    return np.concatenate(picks)


def _few_groups(codes: Ints, attribute: Attribute) -> Ints:
    """Take very many groups, which are numbers in order, in eight bands."""
    count = len(attribute.values)
    return codes.astype(np.int64) * 8 // count if count > _MOST_GROUPS else codes


def _is_near(bound: BoundVariable, attribute: Attribute, rows: Ints, scanned: Scan) -> bool:
    """Whether an input's cells in these rows, or its sampled values, all but give the groups."""
    codes, count = attribute.codes, len(attribute.values)
    values: Floats | Ints = bound.cells[rows]
    found = _separation(values, _few_groups(codes[rows], attribute), is_ordered=False)
    if bound.numbers:
        groups = _few_groups(codes[scanned.sampled], attribute)
        values = bound.numbers.sample
        known = groups != UNKNOWN
        found = max(found, _separation(values[known], groups[known], is_ordered=True))
    return (
        found >= _NEAR
        or (found >= _NEAR_IF_NAMED and _is_named(bound, attribute))
        or (found >= _NEAR_IF_A_CODE and len(np.unique(values)) <= count + 1)
        # A small table, or a small group, has too few rows for such rates.
        or (len(codes) < 2 * _ROWS_TO_TIE and _is_named(bound, attribute))
        or (len(codes) >= _FEW_ROWS * count and marks_groups(bound.cells, codes, _FEW_ROWS))
    )


def _separation(values: Floats | Ints, groups: Ints, *, is_ordered: bool) -> float:
    """Give about 0 for unrelated columns, and up to 1 where either one gives away the other.

    It is the best hit rate less false-alarm rate with which the values tell one set of groups
    from the rest. A row never votes for itself, so values that seldom repeat tell nothing.
    """
    if not len(groups):
        return 0
    distinct, codes = np.unique(values, return_inverse=True)
    shape = int(groups.max()) + 1, len(distinct)
    counts = np.bincount(np.ravel_multi_index((groups, codes), shape), None, np.prod(shape))
    counts = counts.reshape(shape)
    found = _best_rate(counts, is_ordered=is_ordered)
    # A copy may have one more code, or a gap, for those who did not say.
    mixed = (counts.sum(axis=0) - counts.max(axis=0)).argmax()
    if 2 < len(distinct) <= 2 * len(counts) and 4 * counts[:, mixed].sum() <= 3 * len(groups):
        stated = _best_rate(np.delete(counts, mixed, axis=1), is_ordered=False)
        return max(found, stated if stated >= _NEAR_WHERE_STATED else 0)
    return found


def _best_rate(counts: Ints, *, is_ordered: bool) -> float:
    inside = _sets_of_groups(counts)
    if not len(inside):
        return 0
    outside = counts.sum(axis=0) - inside
    ins = inside.sum(axis=1, keepdims=True)
    outs = outside.sum(axis=1, keepdims=True)
    hits = inside / ins * ((inside - 1) / (ins - 1) > outside / outs)
    passes = outside / outs * ((outside - 1) / (outs - 1) >= inside / ins)
    found = float((hits + passes).sum(axis=1).max()) - 1
    if is_ordered:
        return max(found, float(np.abs((inside / ins - outside / outs).cumsum(axis=1)).max()))
    return found


def _sets_of_groups(counts: Ints) -> Ints:
    """Count by value in each group, in all groups up to each, and in those that share a value."""
    sets, (groups, values) = [counts, counts.cumsum(axis=0)], counts.shape
    if groups > 2 and values <= groups:
        sets.append((counts.argmax(axis=1) == np.arange(values)[:, None]) @ counts)
    inside = np.concatenate(sets)
    rows = inside.sum(axis=1)
    telling: Ints = inside[np.minimum(rows, counts.sum() - rows) >= _ROWS_TO_TIE]
    return telling


def share_a_name(first: str, second: str) -> bool:
    """Whether all the words of one name are in the other."""
    one = set(words(first))
    other = set(words(second))
    return bool(one and other) and (one <= other or other <= one)


def is_named_after(column: str, attribute: str, values: Sequence[str], rows: int) -> bool:
    """Whether it is, as `age_band`, `sex_Male` and `is_male` are and `car_age` is not."""
    subject = _subject(column)
    wanted = _subject(attribute)
    # Values that seldom repeat settle any column.
    if wanted and (subject == wanted or (subject[:-1] == wanted and rows >= 2 * len(values))):
        return True
    levels = set(filter(None, map(words, values)))
    if subject[: len(wanted)] == wanted and subject[len(wanted) :] in levels:
        return True
    return subject in levels and "".join(subject).isalpha()


@lru_cache(1 << 16)
def _subject(name: str) -> tuple[str, ...]:
    """Give the words of a name that say what it measures."""
    # scikit-learn writes `step__sex_Male`, and patsy `C(sex)[T.Male]`.
    name = re.sub(r"^C\(|\[T\.", " ", name.rpartition("__")[2] or name)
    return tuple(word for word in words(name) if not _FORM_WORDS.fullmatch(word))


def marks_groups(cells: Ints, codes: Ints, least_rows: int) -> bool:
    """Whether the group settles an input, as with a flag for one small group."""
    # A few of the rows show for most inputs that it does not.
    for step in (len(codes) // 1000 + 1, 1):
        known = codes[::step] != UNKNOWN
        if known.any() and not _settles(codes[::step][known], cells[::step][known]):
            return False
    rows = np.bincount(cells[known])
    return bool(rows.sum() - rows.max() >= least_rows)


def _settles(cause: Ints, effect: Ints) -> bool:
    """Whether rows with the same cause always have the same effect."""
    one_effect = np.zeros(int(cause.max()) + 1, effect.dtype)
    one_effect[cause] = effect
    return bool((one_effect.take(cause) == effect).all())
