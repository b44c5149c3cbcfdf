"""Which of the model's variables restate a sensitive attribute.

A variable that is tied to an attribute changes with it in `individual`, and is not pooled. One that
is wrongly left untied hides direct use, so anything close to a copy must be settled.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fairverify._assumptions import Assumption
from fairverify._binding.blocks import Block
from fairverify._binding.groups import BoundAttribute, allowing, cells_seen
from fairverify._binding.guess.recodings import (
    is_named_after,
    marks_groups,
    name_one_thing,
    settles,
)
from fairverify._binding.pairing import Pairing
from fairverify._binding.scan import Scan, scan
from fairverify._binding.variables import BoundVariable
from fairverify._errors import InputError, listing
from fairverify._ir.arrays import Floats, Ints
from fairverify._ir.problem import UNKNOWN, Attribute
from fairverify._sources.names import folded, prefixes
from fairverify._sources.tables.table import Coded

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


class Ties:
    """The attributes with their copies tied in, the names of those, and what that assumes."""

    def __init__(self, pairing: Pairing) -> None:
        self._pairing, stated = pairing, pairing.options.reading
        for name in (*stated.same_as, *stated.same_as.values()):
            pairing.roles.require(name, "--same-as")
        for name in stated.unrelated:
            pairing.roles.require(name, "--unrelated")
        self._same_as = {folded(name): folded(other) for name, other in stated.same_as.items()}
        settled = set(map(folded, stated.unrelated))
        if both := sorted(settled.intersection(self._same_as)):
            raise InputError(f"--same-as and --unrelated both name {listing(both)}. Keep one.")
        settled.update(self._same_as)
        names = [map(folded, bound.names) for bound in pairing.variables]
        self._open = {index for index, own in enumerate(names) if settled.isdisjoint(own)}
        # Another attribute is compared in its own right, however closely it follows.
        read = {index for group in pairing.groups for index in group.attribute.variables}
        self._suspects = self._open.intersection(pairing.model.tested) - read

        self.attributes: list[Attribute] = []
        self.names: dict[str, tuple[str, ...]] = {}
        self.guesses: list[Assumption] = []
        self._noticed: set[int] = set()
        for group in pairing.groups:
            attribute, copies = group.attribute, dict(self._copies(group))
            seen = {index: cells_seen(bound, attribute) for index, bound in copies.items()}
            self.attributes.append(allowing(attribute, seen))
            self.names[attribute.name] = tuple(bound.variable.name for bound in copies.values())
        for group in pairing.groups:
            if group.request.edges:
                self._doubt_steps([group])
        if len(pairing.groups) > 1:
            self._doubt_steps(pairing.groups)

    def _copies(self, group: BoundAttribute) -> Iterator[tuple[int, BoundVariable]]:
        """Find the variables that restate an attribute, and doubt those that nearly do."""
        pairing, attribute, certified = self._pairing, group.attribute, self._pairing.certified
        stored = certified.ties.get(attribute.name, ()) if certified else ()
        sample = _Sample(attribute, pairing.scan)
        for index, bound in enumerate(pairing.variables):
            if index in attribute.boxes[0]:
                continue
            if any(self._same_as.get(folded(n)) == folded(attribute.name) for n in bound.names):
                yield index, bound
            elif index in self._open:
                pair = _Pair(bound, group, pairing.scan)
                is_copy = pair.is_recoding or bound.variable.name in stored
                is_near = not is_copy and index in self._suspects and pair.is_near(sample)
                is_copy = is_copy or (
                    is_near and not certified and pair.is_one_to_one(_ROWS_TO_TIE)
                )
                if is_copy or is_near:
                    self._assume(index, attribute, is_copy=is_copy)
                if is_copy:
                    yield index, bound

    def _doubt_steps(self, groups: Sequence[BoundAttribute]) -> None:
        """Doubt the inputs that are worked out from these attributes, as `age >= 60` is.

        In order of group and of the numbers behind any bands, such an input changes far less from
        one row to the next than it does in any other order.
        """
        scanned, chance = self._pairing.scan, np.random.default_rng(_SEED)
        rows, requests = scanned.sampled, [group.request for group in groups]
        keys = [scanned.numbers[r.column, r.bands].sample for r in requests if r.column and r.edges]
        codes = [group.attribute.codes[rows] for group in groups]
        orders = (
            rows[np.lexsort([chance.random(len(rows)), *keys, *codes])],
            chance.permutation(rows),
        )
        for index in sorted(self._suspects - self._noticed):
            cells = self._pairing.variables[index].cells
            near, far = (np.abs(np.diff(cells[order].astype(np.int64))) for order in orders)
            if near.sum() <= _STEPPED * far.sum() and np.count_nonzero(far) >= 2 * _ROWS_TO_TIE:
                self._assume(index, groups[-1].attribute, is_copy=False)

    def _assume(self, index: int, attribute: Attribute, *, is_copy: bool) -> None:
        name = self._pairing.variables[index].names[0]
        same, unrelated = f"--same-as {name}={attribute.name}", f"--unrelated {name}"
        doubt = (
            f"The model's input {name!r} looks like a recoding of {attribute.name!r}, but is "
            f"treated as a column of its own, which would hide direct use. Pass {same} if it "
            f"restates the attribute, or {unrelated} if it does not."
        )
        verb = "restates" if is_copy else "does not restate"
        what, settle = f"The input {name!r} {verb} {attribute.name!r}.", f"{same} or {unrelated}"
        self.guesses.append(Assumption("ties", what, settle, None if is_copy else doubt))
        self._noticed.add(index)


@dataclass(frozen=True)
class _Pair:
    """An input beside an attribute."""

    bound: BoundVariable
    group: BoundAttribute
    scan: Scan

    @cached_property
    def is_named(self) -> bool:
        name, values = self.group.attribute.name, self.group.attribute.values
        return any(is_named_after(own, name, values, self.scan.size) for own in self.bound.names)

    @property
    def is_recoding(self) -> bool:
        """Whether it is dummies of the attribute, or is named after it and the rows agree."""
        if self._is_dummy or not self.is_named:
            return self._is_dummy
        cells, groups, values, written = self._rows
        if not (np.ptp(cells) and np.ptp(groups)):
            return False
        is_one_thing = name_one_thing(self.bound.names[0], self.group.attribute.name)
        if is_one_thing and (settles(groups, cells) or settles(cells, groups)):
            return True
        # A cell of one row agrees with anything, and a cut inside a band with nothing.
        effect = values.codes if _repeats(written) else cells
        return self._gives(values, groups) or self._gives(written, effect)

    def is_near(self, sample: "_Sample") -> bool:
        """Whether either of the two all but gives the other away."""
        bound, attribute = self.bound, self.group.attribute
        count, rows, found = len(attribute.values), self.scan.size, sample.resemblance(bound)
        if found >= (_NEAR_IF_NAMED if self.is_named else _NEAR):
            return True
        values = bound.numbers.sample if bound.numbers else bound.cells
        if found >= _NEAR_IF_A_CODE and len(np.unique(values)) <= count + 1:
            return True
        # A small table, or a small group, has too few rows for such rates.
        if rows < 4 * _ROWS_TO_TIE * count <= 10_000 and self.is_one_to_one(_ROWS_TO_DOUBT):
            return True
        return rows >= 8 * count + 20 and marks_groups(bound.cells, attribute.codes, _ROWS_TO_DOUBT)

    def is_one_to_one(self, rows_each: int) -> bool:
        """Whether its values and the attribute's give each other, on enough rows to tell."""
        _, groups, values, written = self._rows
        for codes in (groups, written.codes):
            rows = np.bincount(codes)
            is_telling = (rows >= rows_each).sum() > 1 and rows[rows > 0].mean() >= rows_each
            if is_telling and settles(values.codes, codes) and settles(codes, values.codes):
                return True
        return False

    @cached_property
    def _is_dummy(self) -> bool:
        """Whether it is one dummy or all of the attribute's column, and stands beside that."""
        origin, column = self.bound.origin, folded(self.group.request.column or "")
        if isinstance(origin, Block):
            return column in map(folded, self.bound.names)
        levels = (folded(level) for start, level in prefixes(origin) if folded(start) == column)
        return any(level in map(folded, self.group.attribute.values) for level in levels)

    @cached_property
    def _rows(self) -> tuple[Ints, Ints, Coded, Coded]:
        """The rows of known group: their cells and groups, and both columns as written."""
        origin, codes = self.bound.origin, self.group.attribute.codes
        columns = origin if isinstance(origin, str) else None, self.group.request.column
        known, raw = codes != UNKNOWN, scan(self.scan.table, [], filter(None, columns)).coded
        # A one-hot block is no column, and its cells are its values.
        values, written = (
            Coded(raw[column].codes[known], raw[column].values)
            if column
            else Coded(coarse[known], range(int(coarse.max()) + 1))
            for column, coarse in zip(columns, (self.bound.cells, codes), strict=True)
        )
        return self.bound.cells[known], codes[known], values, written

    def _gives(self, cause: Coded, effect: Ints) -> bool:
        """Whether a column's values settle an effect, and not just by being unique."""
        if _repeats(cause) or not settles(cause.codes, effect):
            return settles(cause.codes, effect)
        numbers = np.array([*map(self.scan.table.spelling.number, cause.values)], np.float64)
        in_order = effect[np.argsort(numbers[cause.codes], kind="stable")]
        is_stepped = np.count_nonzero(in_order[1:] != in_order[:-1]) < len(np.unique(effect))
        return bool(is_stepped) and not np.isnan(numbers).all()


def _repeats(column: Coded) -> bool:
    return len(column.codes) >= 2 * len(column.values)


@dataclass(frozen=True)
class _Sample:
    """Two looks at each variable: its cells in rows of every group, and a sample of its values."""

    attribute: Attribute
    scan: Scan

    @cached_property
    def _codes(self) -> Ints:
        """Each row's group. Very many are numbers in order, and are taken in eight bands."""
        codes, count = self.attribute.codes, len(self.attribute.values)
        return codes.astype(np.int64) * 8 // count if count > _MOST_GROUPS else codes

    @cached_property
    def _rows(self) -> Ints:
        chance = np.random.default_rng(0)
        members = (np.flatnonzero(self._codes == code) for code in range(self._codes.max() + 1))
        picks = [chance.choice(rows, min(len(rows), _ROWS_OF_A_GROUP), False) for rows in members]
        return np.concatenate(picks)

    def resemblance(self, bound: BoundVariable) -> float:
        found = _separation(bound.cells[self._rows], self._codes[self._rows], is_ordered=False)
        if bound.numbers is None:
            return found
        groups = self._codes[self.scan.sampled]
        values, groups = bound.numbers.sample[groups != UNKNOWN], groups[groups != UNKNOWN]
        return max(found, _separation(values, groups, is_ordered=True))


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
    ins, outs = inside.sum(axis=1, keepdims=True), outside.sum(axis=1, keepdims=True)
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
