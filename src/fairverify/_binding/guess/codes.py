"""Values that may be codes for "not known": far-off numbers, and groups that are named so."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from fairverify._assumptions import Alternative, Assumption, Topic
from fairverify._binding.guess import as_is
from fairverify._binding.guess.signs import far_off_values, sounds_unknown
from fairverify._binding.pairing import Pairing
from fairverify._errors import listing
from fairverify._ir.arrays import Floats
from fairverify._ir.describe import value_text
from fairverify._ir.problem import UNKNOWN
from fairverify._ir.variables import Numeric
from fairverify._options import Options
from fairverify._sources.conditions import quoted_name


def vet_group_codes(pairing: Pairing) -> Iterator[Assumption]:
    """Try a group such as "Unknown", or an age such as 999, as no group."""
    for group in pairing.groups:
        attribute, request, scan = group.attribute, group.request, pairing.scan
        if request.column and request.edges:
            sample = scan.numbers[request.column, request.bands].sample
            far_off = far_off_values(sample[attribute.codes[scan.sampled] != UNKNOWN])
            codes, taken = [*map(value_text, far_off)], "a number like any other"
        else:
            codes, taken = [*filter(sounds_unknown, attribute.values)], "a group"
        # Two groups must be left to compare.
        is_enough = request.edges or len(attribute.values) - len(codes) > 1
        if codes and is_enough and not pairing.is_settled(name := attribute.name):
            what = f"In {name!r}, {'each of ' * (len(codes) > 1)}{listing(codes)} is taken as"
            stated = [f"{name}={code}" for code in codes]
            yield _not_a_code(f"{what} {taken}.", name, "unknown", stated, pairing.options)


def vet_input_codes(pairing: Pairing) -> Iterator[Assumption]:
    """Try a far-off number in an input, such as 8888, as a missing value."""
    samples = {
        variable: (pairing.sources[variable.name].column, numbers.sample)
        for variable in pairing.measures
        if (numbers := pairing.numbers[variable.name]).ones is None
    }
    return missing_inputs(samples, pairing.options)


def missing_inputs(
    samples: Mapping[Numeric, tuple[str, Floats]], options: Options
) -> Iterator[Assumption]:
    """Do so for these inputs, each with its column and some of its values."""
    for variable, (column, values) in samples.items():
        far_off = far_off_values(values)
        codes = [
            code
            for code in far_off
            # Leaving most rows out is no other reading of the same table.
            if variable.takes_missing or 2 * (values == code).sum() < len(values)
            if not _has_own_cell(variable, code, np.setdiff1d(values[np.isfinite(values)], far_off))
        ]
        if not codes:
            continue
        texts = [*map(value_text, codes)]
        option, stated = "given", [f"{quoted_name(column)} not in ({', '.join(texts)})"]
        if variable.takes_missing:
            option, stated = "na", [f"{column}={text}" for text in texts]
        what = f"The model gets {', '.join(texts)} in {column!r} as a number."
        yield replace(_not_a_code(what, column, option, stated, options), is_suspect=max(codes) < 0)


def _has_own_cell(variable: Numeric, code: float, others: Floats) -> bool:
    """Whether a cut parts a number from the nearest other, so that training saw it as a number."""
    own, nearest = variable.cells_of(np.array([code, others[np.abs(others - code).argmin()]]))
    return bool(own != nearest) and not variable.pointwise


def _not_a_code(
    what: str, column: str, option: str, added: Sequence[str], options: Options
) -> Assumption:
    """Assume that a value is what it seems. In the other reading, `added` joins an option."""
    flags = " ".join(f"--{option} {shlex.quote(value)}" for value in added)
    given = getattr(options.reading if option == "na" else options.question, option)
    other = Alternative(f"it means that {column!r} is not known", {option: (*given, *added)})
    topic: Topic = "groups" if option == "unknown" else "inputs"
    settle = f"{flags}, or {as_is([column])}"
    return Assumption(topic, what, settle, alternatives=(other,), is_suspect=True, is_quiet=True)
