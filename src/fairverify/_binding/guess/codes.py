"""Values that may be codes for "not known": far-off numbers, and groups that are named so."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from itertools import product

import numpy as np

from fairverify._assumptions import Alternative, Assumption
from fairverify._binding.groups import SensitiveSpec
from fairverify._binding.guess import as_is, is_among
from fairverify._binding.guess.signs import far_off_values, sounds_unknown
from fairverify._binding.scan import Scan
from fairverify._errors import listing
from fairverify._ir.arrays import Bools, Floats
from fairverify._ir.describe import value_text
from fairverify._ir.problem import UNKNOWN, Attribute, Problem
from fairverify._ir.variables import Numeric
from fairverify._options import Options
from fairverify._sources.conditions import quoted_name

# A smaller group can lack a column's values by chance.
_LEAST_LOST = 30


def unknown_groups(
    attribute: Attribute, request: SensitiveSpec, scan: Scan, options: Options
) -> Iterator[Assumption]:
    name = attribute.name
    if is_among(name, options.reading.as_is):
        return
    if request.column and request.edges:
        sample = scan.numbers[request.column, request.bands].sample
        far_off = far_off_values(sample[attribute.codes[scan.sampled] != UNKNOWN])
        codes, taken = [*map(value_text, far_off)], "a number like any other"
    else:
        codes, taken = [*filter(sounds_unknown, attribute.values)], "a group"
        # Two groups must be left to compare.
        codes = codes if len(attribute.values) - len(codes) > 1 else []
    if codes:
        stated = [f"{name}={code}" for code in codes]
        changes = {"unknown": (*options.question.unknown, *stated)}
        yield Assumption(
            "groups",
            f"In {name!r}, {'each of ' * (len(codes) > 1)}{listing(codes)} is taken as {taken}.",
            f"{_flags('--unknown', stated)}, or {as_is([name])}",
            columns=(name,),
            alternatives=(Alternative("it means that the value is unknown", changes),),
            is_suspect=True,
            is_quiet=True,
        )


def lost_to_gaps(
    problem: Problem, unmet: Mapping[str, Bools], options: Options
) -> Iterator[Assumption]:
    """Doubt a `--given` that drops a whole group for lack of a value, and not for its value."""
    for (column, gaps), attribute in product(unmet.items(), problem.attributes):
        codes, size = attribute.codes.astype(np.intp) + 1, len(attribute.values) + 1
        rows, lacking = (np.bincount(part, minlength=size)[1:] for part in (codes, codes[gaps]))
        lost = np.flatnonzero((rows >= _LEAST_LOST) & (lacking == rows))
        if len(lost) and not is_among(column, options.reading.as_is):
            group, settle = f"{attribute.name}={attribute.values[lost[0]]}", as_is([column])
            doubt = (
                f"Nobody in {group} has a value of {column!r}, so --given leaves them all out. "
                f"Fill it in, or accept that with {settle}."
            )
            yield Assumption("groups", f"Those in {group} do not matter.", settle, doubt)


def missing_inputs(
    samples: Mapping[Numeric, tuple[str, Floats]], options: Options
) -> Iterator[Assumption]:
    """`samples` has each tested number's column, and some of its values."""
    for variable, (column, values) in samples.items():
        codes = [
            code
            for code in far_off_values(values)
            # Leaving most rows out is no other reading of the same table.
            if variable.takes_missing or 2 * (values == code).sum() < len(values)
            if not _has_own_cell(variable, code, values)
        ]
        if not codes:
            continue
        texts, name = [*map(value_text, codes)], quoted_name(column)
        if variable.takes_missing:
            flag, stated = "--na", [f"{column}={text}" for text in texts]
            changes = {"na": (*options.reading.na, *stated)}
        else:
            flag, stated = "--given", [f"{name} not in ({', '.join(texts)})"]
            changes = {"given": (*options.question.given, *stated)}
        yield Assumption(
            "inputs",
            f"The model gets {', '.join(texts)} in {column!r} as a number.",
            f"{_flags(flag, stated)}, or {as_is([column])}",
            columns=(column,),
            alternatives=(Alternative(f"it means that {column!r} is missing", changes),),
            is_suspect=max(codes) < 0,
            is_quiet=True,
        )


def _has_own_cell(variable: Numeric, code: float, values: Floats) -> bool:
    """A cut between a number and its nearest neighbour shows that training saw it as a number."""
    if variable.pointwise:
        return False
    others = np.setdiff1d(values[np.isfinite(values)], far_off_values(values))
    own, neighbour = variable.cells_of(np.array([code, others[np.abs(others - code).argmin()]]))
    return bool(own != neighbour)


def _flags(flag: str, values: Sequence[str]) -> str:
    return " ".join(f"{flag} {shlex.quote(value)}" for value in values)
