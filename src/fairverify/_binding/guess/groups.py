"""Whether the groups are what they seem.

A group may be lost, spelt in two ways, a code for "not known" or one value of a measure. Its rows
may be counts, repeat the same people, or be those that the model was trained on.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fairverify._assumptions import Alternative, Answer, Assumption, doubted, is_among
from fairverify._binding.dataset import Caution, Dataset, Finding, Note
from fairverify._binding.groups import unknown_value
from fairverify._binding.guess.numbers import far_off_values, not_a_code
from fairverify._binding.pairing import Pairing
from fairverify._binding.scan import rows_text, scan
from fairverify._binding.variables import DROPPED_LEVEL
from fairverify._errors import InputError, listing
from fairverify._ir.arrays import Bools, Floats, Ints
from fairverify._ir.model import LEAF
from fairverify._ir.problem import UNKNOWN, Attribute, Problem
from fairverify._ir.variables import Categorical, value_text
from fairverify._ir.walk import Nodes, leaves_reached
from fairverify._options import Options
from fairverify._sources.names import folded, grouped, plain, words
from fairverify._sources.tables.values import Spelling

if TYPE_CHECKING:
    from fairverify._binding.people import People

_MANY_GROUPS, _VERY_MANY_GROUPS = 20, 100
_RARE_ROWS = 10
# A smaller group can lack a column's values by chance.
_LEAST_LOST = 30
_UNSAID = re.compile(
    r"unknown|unk|n ?a|missing|undisclosed|unspecified|unreported|undeclared|unstated|declined?|"
    r"refused|withheld|.*\b(not|no) (\w+ )?(known|provided|available|applicable|reported|stated|"
    r"given|specified|disclosed|recorded|answer\w*|response|say|data)\b.*|decline\w* to .*"
)
_CODE = re.compile(r"-\d+|9{2,}|[78]{3,}|\?+|\.|-{2,}")
_COUNT = re.compile(r"n|num|number|cnt|freq\w*|\w*counts?|total|people|persons|applicants|cases")
_IDENTIFIER = re.compile(
    r"id|key|no|nr|number|ref|ssn|[ug]uid|e?mail|identifier|"
    r"(person|applicant|candidate|customer|client|employee|borrower|patient|user)(id)?"
)
# A table of counts has a row for each kind of person, and so has few.
_MOST_COUNTED_ROWS = 1000
# Every column of a table this small is tried as an identifier, whatever its name.
_MOST_CELLS = 200_000
_LEAST_PEOPLE, _LEAST_REPEATED = 20, 0.05
# With more rows than this for each leaf, no model can learn them by heart.
_MOST_ROWS_A_LEAF = 20
# A split counts for half where this many rows take it.
_ROWS_OF_A_PATTERN = 40
_ROWS_A_BUCKET, _CHANCE = 8, 1e-3
# From this share with one outcome up, the groups' rates say little about any other cut-off.
NEARLY_EVERYONE = 0.95


def vet_unknown(pairing: Pairing) -> Iterator[Finding]:
    """Say who is in no group. One attribute's code for that may be a real group of another."""
    texts = pairing.options.question.unknown
    for group in pairing.groups:
        name = group.attribute.name
        if group.request.column is None and pairing.named_blocks[name].has_dropped_level:
            yield Note(f"Rows with no 1 in the block {name!r} form the group {DROPPED_LEVEL!r}.")
        if count := int(np.count_nonzero(group.attribute.codes == UNKNOWN)):
            rows = pairing.scan.rows_text(count)
            yield Caution(f"{name!r} is unknown in {rows}, left out of every group.")
    for text in texts:
        names = [group.attribute.name for group in pairing.groups if text in group.unknown]
        meant = (unknown_value(text, group.attribute.name) for group in pairing.groups)
        if not names and not any(map(pairing.roles.table.spelling.is_missing, meant)):
            yield Caution(f"--unknown {text!r} occurs in no sensitive column.")
        if len(names) > 1:
            others = tuple(_as_a_group(text, name, names, texts) for name in names)
            what = f"{text!r} is taken to mean unknown in each of {listing(names)}."
            yield Assumption("groups", what, f"--unknown ATTRIBUTE={text}", alternatives=others)


def _as_a_group(value: str, name: str, names: Sequence[str], texts: Sequence[str]) -> Alternative:
    """Read a bare value of `--unknown` as unknown in all of `names` but one."""
    kept = [text for text in texts if text != value]
    kept += [f"{other}={value}" for other in names if other != name]
    return Alternative(f"{name}={value} is a real group", {"unknown": tuple(kept)})


def vet_spellings(pairing: Pairing) -> Iterator[Finding]:
    """Doubt two groups that differ only in typing, and point out initials and rare near misses."""
    for group in pairing.groups:
        column, values = group.request.column, group.attribute.values
        if not column or group.request.edges or pairing.is_settled(column):
            continue
        if twins := next((same[:2] for same in grouped(plain, values).values() if same[1:]), None):
            both = " and ".join(map(repr, twins))
            advice = f"{column!r} has both {both} as groups. Spell them alike if they are one"
            yield doubted("groups", f"{both} are different groups of {column!r}.", advice, column)
        elif len(values) <= _VERY_MANY_GROUPS:
            for value, meant in _near_misses(group.attribute):
                yield Caution(f"{column!r} has {value!r} as a group. It may stand for {meant!r}.")


def _near_misses(attribute: Attribute) -> Iterator[tuple[str, str]]:
    """Pair each initial with the one group that has it, and rare words with a common one."""
    values = attribute.values
    for letter in (value for value in values if len(value) == 1 and value.isalpha()):
        full = [each for each in values if len(each) > 2 and folded(each[0]) == folded(letter)]
        if len(full) == 1:
            yield letter, full[0]
    rows = dict(zip(values, _rows_by_group(attribute), strict=True))
    texts = [value for value in values if len(value) > 3 and not re.search(r"\d", value)]
    for rare in (word for word in texts if rows[word] < _RARE_ROWS):
        common = [w for w in texts if rows[w] > 20 * rows[rare] and abs(len(w) - len(rare)) < 2]
        yield from ((rare, word) for word in get_close_matches(rare, common, 1, 0.75))


def _rows_by_group(attribute: Attribute, rows: Bools | slice = slice(None)) -> Ints:
    codes = attribute.codes[rows]
    return np.bincount(codes[codes != UNKNOWN], minlength=len(attribute.values))


def vet_group_codes(pairing: Pairing) -> Iterator[Assumption]:
    """Try a group such as "Unknown", or an age such as 999, as no group."""
    for group in pairing.groups:
        attribute, request, scanned = group.attribute, group.request, pairing.scan
        if request.column and request.edges:
            sample = scanned.numbers[request.column, request.bands].sample
            far_off = far_off_values(sample[attribute.codes[scanned.sampled] != UNKNOWN])
            codes, taken = [*map(value_text, far_off)], "a number like any other"
        else:
            codes, taken = [*filter(_sounds_unknown, attribute.values)], "a group"
        # Two groups must be left to compare.
        is_enough = request.edges or len(attribute.values) - len(codes) > 1
        if codes and is_enough and not pairing.is_settled(name := attribute.name):
            what = f"In {name!r}, {'each of ' * (len(codes) > 1)}{listing(codes)} is taken as"
            stated = [f"{name}={code}" for code in codes]
            yield not_a_code(f"{what} {taken}.", name, "unknown", stated, pairing.options)


def _sounds_unknown(group: str) -> bool:
    return bool(_UNSAID.fullmatch(" ".join(words(group))) or _CODE.fullmatch(group))


def vet_given(pairing: Pairing) -> Iterator[Finding]:
    """Report the rows that `--given` leaves out for a gap or a spelling, and not for a value."""
    if (selection := pairing.roles.selection) is None:
        return
    for column in selection.columns.values():
        name, gaps = column.name, np.isnan(column.values) & ~selection.rows
        if gaps.any():
            yield Caution(
                f"--given leaves out {rows_text(int(gaps.sum()))} in which {name!r} is missing. "
                "A missing value fails every comparison."
            )
            for group in () if pairing.is_settled(name) else pairing.groups:
                yield from _lost_groups(group.attribute, name, gaps)
        if isinstance(column.variable, Categorical):
            values = column.variable.categories
            kept = {column.shown(code) for code in np.unique(column.values[selection.rows])}
            spelt = {plain(value) for value in kept if value is not None}
            if lost := [value for value in values if value not in kept and plain(value) in spelt]:
                yield Caution(
                    f"--given leaves out {listing(lost)} of {name!r}, but keeps a value that is "
                    "spelt almost alike. Spell them alike if they are one."
                )


def _lost_groups(attribute: Attribute, column: str, gaps: Bools) -> Iterator[Assumption]:
    rows = _rows_by_group(attribute)
    for code in np.flatnonzero((rows >= _LEAST_LOST) & (_rows_by_group(attribute, gaps) == rows)):
        group = f"{attribute.name}={attribute.values[code]}"
        sign = f"Nobody in {group} has a value of {column!r}, so --given leaves them all out."
        yield doubted("groups", f"Those in {group} do not matter.", f"{sign} Fill it in", column)


def refuse_measures(
    attributes: Sequence[Attribute], as_is: Sequence[str], flag: str = "--sensitive"
) -> None:
    """Stop where each value, as of an age in days or an income, would be about one person."""
    for attribute in attributes:
        name, count = attribute.name, len(attribute.values)
        if count <= _MANY_GROUPS or is_among(name, as_is):
            continue
        numbers = np.array([Spelling().number(value) for value in attribute.values], np.float64)
        rows = int(np.count_nonzero(attribute.codes != UNKNOWN))
        signs = count > _VERY_MANY_GROUPS, rows < 3 * count, (np.rint(numbers) != numbers).any()
        is_spread = 4 * rows < 5 * count and np.ptp(numbers) > 10 * count
        if (sum(signs) > 1 or is_spread) and not np.isnan(numbers).any():
            edges = np.quantile(numbers, [1 / 3, 2 / 3], method="nearest")
            low, high = (value_text(float(f"{edge:.3g}")) for edge in edges)
            raise InputError(
                f"{name!r} has {count:,} different numbers in {rows_text(rows)}, and each would be "
                f"a group. Compare bands, as in {flag} {name}:{low},{high}, or pass --as-is {name} "
                "if they are codes."
            )


class Signs(NamedTuple):
    is_lopsided: bool
    has_blanks: bool
    may_repeat: bool


def signs_in_rows(dataset: Dataset, options: Options, rates: Iterable[float]) -> Signs:
    """Look cheaply for what could withhold a pass of `exact`, whose positive `rates` these are."""
    is_lopsided = any(max(rate, 1 - rate) >= NEARLY_EVERYONE for rate in rates)
    return Signs(
        is_lopsided and options.question.threshold is None,
        any(rows.any() for rows in dataset.findings.blanks.values()),
        bool(possible_identifiers(dataset, options.reading.as_is)),
    )


def looks_like_counts(people: "People") -> bool:
    dataset, weights = people.dataset, people.problem.weights
    if dataset.weight is None or weights is None or people.problem.is_counted or weights.max() < 2:
        return False
    is_named = any(map(_COUNT.fullmatch, words(dataset.weight)))
    if not is_named and len(weights) > _MOST_COUNTED_ROWS:
        return False
    numbers = map(dataset.table.spelling.number, dataset.table.head_values(dataset.weight))
    return all(number is not None and number.is_integer() for number in numbers)


def possible_identifiers(dataset: Dataset, settled: Sequence[str]) -> list[str]:
    """List the columns that have no role, and many values of which some repeat."""
    problem, table = dataset.problem, dataset.table
    if problem.is_counted or not problem.attributes or not table.has_rows:
        return []
    roles = [dataset.label, dataset.weight, *(table.find(a.name) for a in problem.attributes)]
    roles += [variable.name for variable in problem.model.variables]
    free = [name for name in table.columns if name not in roles and not is_among(name, settled)]
    is_small = problem.size * len(free) <= _MOST_CELLS
    most = (1 - _LEAST_REPEATED) * table.head().size
    tried = sorted(free if is_small else filter(names_a_key, free), key=names_a_key, reverse=True)
    return [name for name in tried if _LEAST_PEOPLE <= len(table.head_values(name)) <= most]


def names_a_key(column: str) -> bool:
    return any(map(_IDENTIFIER.fullmatch, words(column)[-1:]))


def repeated_people(people: "People", settled: Sequence[str]) -> tuple[str, Ints] | None:
    """Find a column whose repeats always share their groups, and the first row of each value.

    One that is not named like an identifier must also repeat the decision, as a join does.
    """
    problem, table = people.problem, people.dataset.table
    for name in possible_identifiers(people.dataset, settled):
        coded = scan(table, [], [name]).coded[name]
        codes = coded.codes[people.rows].astype(np.int64)
        if None in coded.values:
            # Rows without an identifier are all different people.
            codes = np.where(codes == coded.values.index(None), -1 - people.rows, codes)
        _, firsts, places = np.unique(codes, return_index=True, return_inverse=True)
        alike: list[NDArray[Any]] = [attribute.codes for attribute in problem.attributes]
        if not names_a_key(name):
            alike.append(people.scores.values if people.scores else people.favoured)
        is_repeated = len(firsts) <= (1 - _LEAST_REPEATED) * len(codes)
        if is_repeated and all((values == values[firsts][places]).all() for values in alike):
            return name, np.sort(firsts)
    return None


def training_rows(people: "People", judge: Callable[["People"], Answer]) -> list[Assumption]:
    """Question a verdict at a confidence, if the table holds the rows that trained the model.

    The other reading approves as many, but by scores without the model's finest splits.
    """
    problem, trained = people.dataset.problem, people.dataset.reading.trained_weights
    leaves = sum(int((tree.split == LEAF).sum()) for tree in problem.model.trees)
    if trained is None or problem.size > _MOST_ROWS_A_LEAF * leaves or not _fits(problem, trained):
        return []

    def answer() -> Answer:
        scores = _smoothed(problem, _ROWS_OF_A_PATTERN * max(leaves / problem.size, 1))[people.rows]
        least = np.append(np.sort(scores), np.inf)[np.count_nonzero(~people.favoured)]
        return judge(people.deciding(scores >= least))

    what = "The rows are taken as new to the model, though it seems to have been trained on them."
    when = "what it learnt of single rows is taken out"
    settle_with = "rows that the model has not seen, or --confidence 0"
    other = Alternative(when, answer=answer, needs_violation=True)
    return [Assumption("inputs", what, settle_with, alternatives=(other,))]


def _fits(problem: Problem, trained: Floats) -> bool:
    """Whether the rows fill the first tree's leaves more as in training than other rows could."""
    from scipy.special import chdtr

    tree = problem.model.trees[0]
    reached = np.bincount(leaves_reached(problem.model, tree, problem.cells), None, len(trained))
    stored, found = trained[tree.split == LEAF], reached[tree.split == LEAF]
    if (stored < 0).any() or not stored.any():
        return False
    # Stored counts are a sample too. Of other weights it is not known how large a one.
    is_counted = np.allclose(stored, stored.round(), 1e-4, 0.05)
    scale = problem.size / stored.sum()
    _, buckets = np.unique(stored.cumsum() * min(scale, 1) // _ROWS_A_BUCKET, return_inverse=True)
    expected, found = np.bincount(buckets, stored * scale), np.bincount(buckets, found)
    variance = np.maximum(expected, 1) * (1 + scale * is_counted)
    misfit = (((found - expected) ** 2 + 1 / 4) / variance).sum()
    return bool(chdtr(len(found) - 1, misfit) < _CHANCE)


def _smoothed(problem: Problem, rows_for_half: float) -> Floats:
    """Score each row with every step down a tree shrunk, the more the fewer rows take it."""
    model, scores = problem.model, np.zeros(problem.size)
    for tree in model.trees:
        nodes = Nodes([tree])
        leaves = leaves_reached(model, tree, problem.cells)
        at_leaves = np.bincount(leaves, minlength=nodes.size).astype(np.float64)
        values = tree.value[:, -1] - tree.value[:, :-1].sum(axis=1)
        rows = nodes.up(at_leaves)
        scores += nodes.down(nodes.steps(at_leaves, values) * rows / (rows + rows_for_half))[leaves]
    return scores if model.favourable else -scores
