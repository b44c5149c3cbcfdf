"""Signs that a row is not one person: weights that look like counts, and repeated identifiers."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fairverify._binding.dataset import Dataset
from fairverify._binding.guess import is_among
from fairverify._binding.guess.signs import NEARLY_EVERYONE
from fairverify._binding.people import People
from fairverify._binding.scan import scan
from fairverify._ir.arrays import Ints
from fairverify._options import Options
from fairverify._sources.names import words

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


def looks_like_counts(people: People) -> bool:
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


def repeated_people(people: People, settled: Sequence[str]) -> tuple[str, Ints] | None:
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
