"""Which of the model's variables restate a sensitive attribute.

A variable that is tied to an attribute changes with it in `individual`, and is not pooled. One that
is wrongly left untied hides direct use, so anything close to a copy must be settled.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from fairverify._assumptions import Assumption
from fairverify._binding.blocks import Block
from fairverify._binding.groups import SensitiveSpec, tied_to
from fairverify._binding.guess.recodings import (
    encodes,
    go_together,
    is_named_after,
    is_one_to_one,
    marks_groups,
    restates,
)
from fairverify._binding.roles import Roles
from fairverify._binding.scan import Scan
from fairverify._binding.schema import Certified, ReadingNotes
from fairverify._binding.variables import BoundVariable
from fairverify._errors import InputError, listing
from fairverify._ir.arrays import Floats, Ints
from fairverify._ir.model import Model
from fairverify._ir.problem import UNKNOWN, Attribute
from fairverify._ir.variables import Numeric
from fairverify._options import ReadingOptions
from fairverify._sources.names import folded

# A copy is tied. What is near to one must be settled. A faint likeness is only pointed out.
Likeness = Literal["copy", "near", "faint"]

# With fewer rows for each value, one column settles another by chance.
_ROWS_TO_TIE, _ROWS_TO_DOUBT = 10, 4
# A tenth of each of two groups miscoded leaves this. On Adult, `relationship` has 0.6 with sex.
_NEAR, _NEAR_IF_NAMED, _NEAR_WHERE_STATED = 0.8, 0.4, 0.9
# For an input with about one value for each group. 15% of the rows miscoded leave 0.7.
_NEAR_IF_A_CODE = 0.67
# A flag on a sixth of the rows leaves this with 2% of them miscoded.
_STEPPED = 0.15
# Not a seed that a synthetic table is drawn with, or the shuffle would follow its columns.
_SEED = 0x9E3779B97F4A7C15
_ROWS_OF_A_GROUP, _MOST_GROUPS = 250, 64


def tie_copies(
    attributes: Sequence[Attribute],
    roles: Roles,
    model: Model,
    bound: Sequence[BoundVariable],
    scan: Scan,
    options: ReadingOptions,
    certified: Certified | None,
    notes: ReadingNotes,
) -> tuple[list[Attribute], dict[str, tuple[str, ...]]]:
    """The attributes with their copies tied in, and the names of each one's copies."""
    same_as = {
        _known(name, roles, "--same-as"): _known(attribute, roles, "--same-as")
        for name, attribute in options.same_as.items()
    }
    unrelated = {_known(name, roles, "--unrelated") for name in options.unrelated}
    if both := unrelated & same_as.keys():
        raise InputError(f"--same-as and --unrelated both name {listing(sorted(both))}. Keep one.")
    settled, tested, tied, ties = unrelated | same_as.keys(), set(model.tested), [], {}
    noticed: set[int] = set()
    for attribute, request in zip(attributes, roles.requests, strict=True):
        judge = _Judge(attribute, request.column, scan, certified)
        # The last attribute also answers for inputs that only several of them settle.
        orders = [_in_order([attribute], [request], scan)] if request.edges else []
        if attribute is attributes[-1] and len(attributes) > 1:
            orders.append(_in_order(attributes, roles.requests, scan))
        copies = {}
        for index, each in enumerate(bound):
            names = [*map(folded, _names(each))]
            if index in attribute.boxes[0]:
                continue
            if folded(attribute.name) in map(same_as.get, names):
                copies[index] = each
            elif settled.isdisjoint(names):
                # Another attribute is compared in its own right, however closely it follows.
                is_free = not any(index in other.boxes[0] for other in attributes)
                by_values = is_free and index in tested
                likeness = judge.likeness(each, by_values=by_values)
                if likeness in ("copy", "near"):
                    noticed.add(index)
                elif (
                    by_values
                    and index not in noticed
                    and any(_is_stepped(each.cells, rows) for rows in orders)
                ):
                    likeness = "near"
                    noticed.add(index)
                if likeness == "copy":
                    copies[index] = each
                if likeness:
                    notes.guesses.append(_guess(attribute, _names(each)[0], likeness))
        tied.append(tied_to(attribute, copies))
        ties[attribute.name] = tuple(each.variable.name for each in copies.values())
    return tied, ties


def _in_order(attributes: Sequence[Attribute], specs: Sequence[SensitiveSpec], scan: Scan) -> Ints:
    """The sampled rows by group and by the numbers behind any bands, and otherwise at random."""
    numbers = [scan.numbers[s.column, s.bands].sample for s in specs if s.column and s.edges]
    codes = [attribute.codes[scan.sampled] for attribute in attributes]
    chance = np.random.default_rng(_SEED).random(len(scan.sampled))
    return scan.sampled[np.lexsort([chance, *numbers, *codes])]


def _is_stepped(cells: Ints, rows: Ints) -> bool:
    """Whether neighbours differ far less than any two rows, as with `age >= 60` in order of age."""
    shuffled = np.random.default_rng(_SEED).permutation(rows)
    near, far = (np.abs(np.diff(cells[order].astype(np.int64))) for order in (rows, shuffled))
    return bool(near.sum() <= _STEPPED * far.sum() and np.count_nonzero(far) >= 2 * _ROWS_TO_TIE)


def _known(name: str, roles: Roles, option: str) -> str:
    if name not in roles.blocks and not roles.table.under(name):
        roles.table.require(name, option)
    return folded(name)


@dataclass(frozen=True)
class _Judge:
    attribute: Attribute
    # The attribute's own column, unless it is a one-hot block.
    column: str | None
    scan: Scan
    certified: Certified | None

    def likeness(self, bound: BoundVariable, *, by_values: bool) -> Likeness | None:
        attribute, certified = self.attribute, self.certified
        values, codes = attribute.values, attribute.codes
        is_named = any(is_named_after(n, attribute.name, values, len(codes)) for n in _names(bound))
        if self._is_recoding(bound, is_named=is_named) or (
            certified and bound.variable.name in certified.ties.get(attribute.name, ())
        ):
            return "copy"
        if not by_values:
            return None
        resemblance = self._views.resemblance(bound)
        if resemblance >= (_NEAR_IF_NAMED if is_named else _NEAR) or (
            resemblance >= _NEAR_IF_A_CODE and _count_values(bound) <= len(values) + 1
        ):
            return "copy" if not certified and self._is_one_to_one(bound, _ROWS_TO_TIE) else "near"
        is_small = len(codes) < 4 * _ROWS_TO_TIE * len(values) <= 10_000
        if is_small and self._is_one_to_one(bound, _ROWS_TO_DOUBT):
            return "near"
        if marks_groups(bound.cells, codes, _ROWS_TO_DOUBT) and len(codes) >= 8 * len(values) + 20:
            return "near"
        return "faint" if is_named or (is_small and go_together(bound.cells, codes)) else None

    @cached_property
    def _views(self) -> "_Views":
        return _Views(self.attribute, self.scan)

    def _is_recoding(self, bound: BoundVariable, *, is_named: bool) -> bool:
        """Whether it is named after the attribute, and the rows bear that out."""
        name, attribute = _names(bound)[0], self.attribute
        if self.column is not None and encodes(bound.origin, self.column, attribute.values):
            return True
        table = self.scan.table
        return is_named and restates(table, name, bound.cells, attribute.name, attribute.codes)

    def _is_one_to_one(self, bound: BoundVariable, rows_each: int) -> bool:
        own, codes = None if isinstance(bound.origin, Block) else bound.origin, self.attribute.codes
        return is_one_to_one(self.scan.table, own, bound.cells, self.column, codes, rows_each)


def _count_values(bound: BoundVariable) -> int:
    return len(np.unique(bound.cells if bound.sample is None else bound.sample))


def _names(bound: BoundVariable) -> tuple[str, ...]:
    origin = bound.origin
    return (origin.name, *origin.columns) if isinstance(origin, Block) else (origin,)


class _Views:
    """Two looks at each variable: its cells in rows of every group, and a sample of its values."""

    def __init__(self, attribute: Attribute, scan: Scan) -> None:
        codes, count = attribute.codes, len(attribute.values)
        self._sampled = scan.sampled[codes[scan.sampled] != UNKNOWN]
        self._is_known = codes[scan.sampled] != UNKNOWN
        if count > _MOST_GROUPS:
            # Numbers are in order, so these are bands.
            codes = np.where(codes == UNKNOWN, UNKNOWN, codes.astype(np.int64) * 8 // count)
        members = [np.flatnonzero(codes == code) for code in range(int(codes.max()) + 1)]
        chance = np.random.default_rng(0)
        picks = [chance.choice(rows, min(len(rows), _ROWS_OF_A_GROUP), False) for rows in members]
        self._rows = np.concatenate(picks)
        self._groups, self._sampled_groups = codes[self._rows], codes[self._sampled]

    def resemblance(self, bound: BoundVariable) -> float:
        found = _separation(bound.cells[self._rows], self._groups, is_ordered=False)
        if isinstance(bound.variable, Numeric) and bound.sample is not None:
            values = bound.sample[self._is_known]
            return max(found, _separation(values, self._sampled_groups, is_ordered=True))
        return found


def _separation(values: Floats | Ints, groups: Ints, *, is_ordered: bool) -> float:
    """From about 0 for unrelated columns to 1 where either one gives away the other.

    It is the best hit rate less false-alarm rate with which the values tell one set of groups
    from the rest. A row never votes for itself, so values that seldom repeat tell nothing.
    """
    if not len(groups):
        return 0
    distinct, codes = np.unique(values, return_inverse=True)
    counts = np.zeros((int(groups.max()) + 1, len(distinct)), np.int64)
    np.add.at(counts, (groups, codes), 1)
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
    ins, outs = inside.sum(axis=1, keepdims=True), outside.sum(axis=1, keepdims=True)
    hits = inside / ins * ((inside - 1) / (ins - 1) > outside / outs)
    passes = outside / outs * ((outside - 1) / (outs - 1) >= inside / ins)
    found = float((hits + passes).sum(axis=1).max()) - 1
    if is_ordered:
        return max(found, float(np.abs((inside / ins - outside / outs).cumsum(axis=1)).max()))
    return found


def _sets_of_groups(counts: Ints) -> Ints:
    """Rows by value in each group, in all groups up to each, and in those that share a value."""
    sets, (groups, values) = [counts, counts.cumsum(axis=0)], counts.shape
    if groups > 2 and values <= groups:
        sets.append((counts.argmax(axis=1) == np.arange(values)[:, None]) @ counts)
    inside = np.concatenate(sets)
    rows = inside.sum(axis=1)
    telling: Ints = inside[np.minimum(rows, counts.sum() - rows) >= _ROWS_TO_TIE]
    return telling


def _guess(attribute: Attribute, name: str, likeness: Likeness) -> Assumption:
    same, unrelated = f"--same-as {name}={attribute.name}", f"--unrelated {name}"
    doubt = (
        f"The model's input {name!r} looks like a recoding of {attribute.name!r}, but is treated "
        f"as a column of its own, which would hide direct use. Pass {same} if it restates the "
        f"attribute, or {unrelated} if it does not."
    )
    verb = "restates" if likeness == "copy" else "does not restate"
    what = f"The input {name!r} {verb} {attribute.name!r}."
    guess = Assumption("ties", what, f"{same} or {unrelated}", is_faint=likeness == "faint")
    return guess if likeness == "copy" else replace(guess, doubt=doubt)
