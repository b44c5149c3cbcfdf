"""Reads and checks a population file. docs/reference/declared.md describes the format."""

import hashlib
import math
import re
import tomllib
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from decimal import Decimal
from fractions import Fraction
from itertools import pairwise
from pathlib import Path
from typing import Any

from gmpy2 import mpq

from fairverify._errors import InputError, listing, suggestion
from fairverify._files import StrPath, read_bytes
from fairverify._ir.conditions import TRUE, Formula
from fairverify._ir.declared import Bins, Extreme, Law, Normal, Points
from fairverify._ir.describe import value_text
from fairverify._ir.variables import Value
from fairverify._limits import MAX_POPULATION_BYTES, MAX_POPULATION_VARIABLES
from fairverify._sources.conditions import read_condition
from fairverify._sources.names import markers_of
from fairverify._sources.population.file import (
    LARGEST_LOG,
    FileScope,
    FileVariable,
    PopulationFile,
    Record,
)
from fairverify._sources.tables.values import Spelling, excerpt

VERSION = 1
# Each key of a `Record`, with its type and an example.
_FORMS = {
    "label": (str, '"repaid"'),
    **dict.fromkeys(("hide_label", "counted"), (bool, "true")),
    **dict.fromkeys(("label_positive", "sensitive", "given", "merged"), (list, '["a", "b"]')),
    "types": (dict, '{ income = "float32" }'),
}
_KEYS = ("version", *_FORMS, "variables")
_TYPES = ("float32", "float16", "int8", "uint8", "int16", "uint16")
_WEIGHED = ("values", "bins")
_KINDS = (*_WEIGHED, "value", "uniform", "normal", "lognormal", "max", "min")
_MOST_DIGITS = 400
# A listed value: a number, a text, a truth value, or None for missing.
_Listed = Fraction | str | bool | None


def read_population(path: StrPath, markers: Sequence[str] = ()) -> PopulationFile:
    """`markers` are the listed values that mean missing."""
    name = Path(path).name
    content = read_bytes(path, "population file", most=MAX_POPULATION_BYTES)
    try:
        document = tomllib.loads(content.decode("utf-8-sig"), parse_float=Decimal)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"Line {line} of {name!r} is not UTF-8. Save it as UTF-8.") from error
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise InputError(
            f"The population file {name!r} is not valid TOML: {error}.{_culprit(content, error)}"
        ) from error
    entries = _checked_entries(document, name)
    record = _record(document, content, name)
    file = PopulationFile(repr(name), hashlib.sha256(content).hexdigest(), list(entries), record)
    scope, conditions = FileScope(file), dict[str, Formula]()
    for key, entry in entries.items():
        try:
            missing = markers_of(key, markers)
            file.variables.append(_variable(key, entry, scope, conditions, missing))
        except InputError as error:
            raise InputError(f"In {name!r}, variable {key!r}: {error}") from None
    return file


def _record(document: Mapping[str, Any], content: bytes, name: str) -> Record:
    keys = {key: document[key] for key in _FORMS if key in document}
    for key, value in keys.items():
        kind, example = _FORMS[key]
        items = value.values() if type(value) is dict else value if type(value) is list else ()
        fits = all(each in _TYPES if kind is dict else type(each) is str for each in items)
        if type(value) is not kind or not fits:
            raise InputError(f"In {name!r}, write {key} as in: {key} = {example}")
    if keys.get("hide_label") and "label" not in keys:
        raise InputError(f"In {name!r}, hide_label needs a line that names the label.")
    # The first release said only in a comment that it had counted a file.
    is_counted = bool(re.match(rb"# The \w+ population of [\d,]+ rows?\.", content))
    return Record(**{"counted": is_counted, **keys})


def _culprit(content: bytes, error: Exception) -> str:
    """What stands at the error's place. A curly quote or a hard space looks right, so is named."""
    if not (place := re.search(r"line (\d+), column (\d+)\)$", str(error))):
        return ""
    line = content.decode("utf-8-sig").split("\n")[int(place[1]) - 1]
    if not (rest := line[int(place[2]) - 1 :].removesuffix("\r")):
        return ""
    if rest[0].isascii():
        return f" See {excerpt(rest)}."
    return f" There stands a {unicodedata.name(rest[0], 'sign').lower()}; retype it as plain text."


def _checked_entries(document: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    version, entries = document.get("version"), document.get("variables")
    if type(version) is not int:
        raise InputError(f"The population file {name!r} must begin with the line: version = 1")
    if version != VERSION:
        raise InputError(
            f"The population file {name!r} has version {version!s:.20}, and only version "
            f"{VERSION} is known. Upgrade FairVerify."
        )
    if not isinstance(entries, dict) or not entries:
        raise InputError(f"The population file {name!r} lists nothing under [variables].")
    for key in document.keys() - _KEYS:
        raise InputError(f"Unknown key {key!r} in {name!r}. {suggestion(key, _KEYS)}")
    if len(entries) > MAX_POPULATION_VARIABLES:
        raise InputError(
            f"{name!r} has {len(entries):,} variables; the limit is {MAX_POPULATION_VARIABLES:,}."
        )
    return entries


def _variable(
    name: str, entry: Any, earlier: FileScope, known: dict[str, Formula], markers: Sequence[str]
) -> FileVariable:
    cases = entry if isinstance(entry, list) else [entry]
    if not cases or not all(isinstance(case, dict) for case in cases):
        if name in _KEYS:
            raise InputError(f"the line that gives the file's {name} must come above [variables].")
        raise InputError("write a distribution such as { uniform = [0, 1] }, or a list of cases.")
    whens, drafts = [], []
    for number, case in enumerate(cases, 1):
        try:
            whens.append(_when(case.get("when"), earlier, known, is_last=number == len(cases)))
            drafts.append(_law({key: case[key] for key in case if key != "when"}, earlier))
        except InputError as error:
            raise InputError(f"case {number}: {error}" if cases[1:] else str(error)) from None

    drafts = [
        _unmarked(each, markers) if markers and isinstance(each, dict) else each for each in drafts
    ]
    extremes = [draft for draft in drafts if isinstance(draft, Extreme)]
    operands = [earlier.source.variables[index] for each in extremes for index in each.operands]
    listed = [value for draft in drafts if isinstance(draft, dict) for value in draft]
    listed += [*(each.number for each in extremes), *(p for each in operands for p in each.levels)]
    is_continuous = any(isinstance(draft, Bins | Normal) for draft in drafts)
    may_be_missing = any(isinstance(draft, dict) and draft.get(None) for draft in drafts)
    points = _points(dict.fromkeys(value for value in listed if value is not None))
    if any(isinstance(v, str) for v in points) and not all(isinstance(d, dict) for d in drafts):
        raise InputError("one case gives text and another gives numbers. Keep to one of the two.")
    laws = [
        Points(tuple(None if v is None else points[v] for v in draft), tuple(draft.values()))
        if isinstance(draft, dict)
        else draft
        for draft in drafts
    ]
    levels = {point: _as_value(value) for value, point in points.items()}
    return FileVariable(
        name,
        tuple(zip(whens, laws, strict=True)),
        levels,
        is_continuous or any(each.is_continuous for each in operands),
        may_be_missing or any(each.may_be_missing for each in operands),
    )


def _unmarked(
    weights: Mapping[_Listed, Fraction], markers: Sequence[str]
) -> dict[_Listed, Fraction]:
    numbers, kept = [*map(Spelling().number, markers)], dict[_Listed, Fraction]()
    for value, weight in weights.items():
        is_marked = value in markers if isinstance(value, str | None) else float(value) in numbers
        key = None if is_marked else value
        kept[key] = kept.get(key, 0) + weight
    return kept


def _points(values: Collection[Fraction | str | bool]) -> dict[Fraction | str | bool, Fraction]:
    """Each value's place on the line, in order."""
    numbers = {value: mpq(value) for value in values if not isinstance(value, str)}
    if len(numbers) == len(values):
        return dict(sorted(numbers.items()))
    texts = {value_text(_as_value(value)): value for value in values}
    if len(texts) < len(values):
        raise InputError("a value is listed both as a number and as text. Keep to one of the two.")
    return {texts[text]: mpq(place) for place, text in enumerate(sorted(texts))}


def _as_value(value: Fraction | str | bool) -> Value:
    if isinstance(value, str | bool):
        return value
    return int(value) if value.denominator == 1 else float(value)


def _when(text: Any, earlier: FileScope, known: dict[str, Formula], *, is_last: bool) -> Formula:
    if is_last:
        if text is not None:
            raise InputError("the last case is for everyone else, so it takes no 'when'.")
        return TRUE
    if not isinstance(text, str):
        raise InputError('every case but the last needs a condition, as in when = "age < 30".')
    if text not in known:
        known[text] = read_condition([text], earlier, "the condition")
    return known[text]


def _law(case: Mapping[str, Any], earlier: FileScope) -> Law | dict[_Listed, Fraction]:
    """Listed values come as their weights, since their points depend on the other cases."""
    _known_keys(case, (*_KINDS, "weights", "counts"))
    kinds = [key for key in case if key in _KINDS]
    if len(kinds) != 1:
        raise InputError(f"give exactly one of {', '.join(_KINDS)}.")
    kind, given = kinds[0], case[kinds[0]]
    if kind not in _WEIGHED and len(case) > 1:
        raise InputError(f"{kind!r} takes no weights.")
    if kind == "value":
        return {_listed(given): Fraction(1)}
    if kind in ("normal", "lognormal"):
        return _normal(given, is_log=kind == "lognormal")
    if not isinstance(given, list) or not given:
        raise InputError(f"{kind!r} takes a list in square brackets.")
    if kind in ("max", "min"):
        return _extreme(given, earlier, is_max=kind == "max")
    if kind == "values":
        weights = dict(zip(map(_listed, given), _weights(case, len(given), kind), strict=True))
        if len(weights) < len(given):
            raise InputError("a value is listed twice. Add up its weights.")
        return weights
    edges = tuple(map(_number, given))
    if len(edges) < 2 or any(low >= high for low, high in pairwise(edges)):
        raise InputError(f"{kind!r} takes at least two numbers, each above the one before.")
    if kind == "uniform" and len(edges) > 2:
        raise InputError("'uniform' takes its two ends. For more, use 'bins' with 'weights'.")
    return Bins(edges, _weights(case, len(edges) - 1, kind) if kind == "bins" else (Fraction(1),))


def _weights(case: Mapping[str, Any], count: int, kind: str) -> tuple[Fraction, ...]:
    keys = [key for key in ("weights", "counts") if key in case]
    if len(keys) != 1 or not isinstance(given := case[keys[0]], list):
        raise InputError(f"{kind!r} needs one list beside it: 'weights', or 'counts'.")
    if len(given) != count:
        raise InputError(f"there are {count:,} {kind}, but {len(given):,} {keys[0]}.")
    weights = tuple(map(_number, given))
    if any(weight.numerator < 0 for weight in weights):
        raise InputError(f"its {keys[0]} must not be negative.")
    scale = math.lcm(*{weight.denominator for weight in weights})
    total = Fraction(sum(w.numerator * (scale // w.denominator) for w in weights), scale)
    if total == 1:
        return weights
    if "weights" in case:
        raise InputError(
            f"its weights add up to {Decimal(total.numerator) / total.denominator}, not 1. Correct "
            "them, write a fraction as \"1/3\", or call them 'counts' to have them scaled."
        )
    if not total:
        raise InputError("its counts are all 0.")
    shares = {count: _number(count) / total for count in set(given)}
    return tuple(shares[count] for count in given)


def _normal(given: Any, *, is_log: bool) -> Normal:
    if isinstance(given, dict):
        _known_keys(given, ("mean", "variance", "sd"))
    if not isinstance(given, dict) or len(given) != 2 or "mean" not in given:
        raise InputError("write { mean = 0, variance = 1 }, or 'sd' in place of 'variance'.")
    key = "sd" if "sd" in given else "variance"
    mean, spread = _number(given["mean"]), _number(given[key])
    if spread <= 0:
        raise InputError(f"its {key} must be above 0. For a constant, write {{ value = 1 }}.")
    if is_log and abs(mean) > LARGEST_LOG:
        raise InputError(
            f"a lognormal's mean and {key} are those of the variable's logarithm, and "
            f"{float(mean):g} is too large for that. For a median of 40000, the mean is 10.6."
        )
    return Normal(mean, spread**2 if key == "sd" else spread, is_log)


def _extreme(given: list[Any], earlier: FileScope, *, is_max: bool) -> Extreme:
    operands = []
    for name in (each for each in given if isinstance(each, str)):
        index, level = earlier.require(name, "it")
        if level is not None or earlier.source.variables[index].is_text:
            raise InputError(f"{name!r} holds text, which has no largest or smallest value.")
        operands.append(index)
    if not operands:
        raise InputError("name at least one earlier variable in the list.")
    numbers = [_number(each) for each in given if not isinstance(each, str)]
    number = (max if is_max else min)(numbers, default=None)
    return Extreme(is_max, tuple(dict.fromkeys(operands)), number)


def _listed(given: Any) -> _Listed:
    """Numbers are GMP's fractions, which are hashed and sorted many times faster than Python's."""
    if isinstance(given, Decimal) and given.is_nan():
        return None
    if isinstance(given, str | bool):
        return given
    listed: _Listed = mpq(given if type(given) is int and abs(given) < 2**63 else _number(given))
    return listed


def _number(given: Any) -> Fraction:
    """Exactly as it is written. A fraction comes as text."""
    if type(given) is int and abs(given) < 2**1023:
        return Fraction(given)
    if isinstance(given, Decimal) and given.is_finite() and -_MOST_DIGITS < given.adjusted() < 308:
        if len(str(given)) < _MOST_DIGITS:
            return Fraction(*given.as_integer_ratio())
    elif isinstance(given, str) and len(given) < _MOST_DIGITS:
        found = re.fullmatch(r" *(-?\d{1,300}) */ *(0*[1-9]\d*) *", given, re.ASCII)
        if found:
            return Fraction(int(found[1]), int(found[2]))
    raise InputError(
        f"{given!s:.40} stands where a number must. Write it without quotes, with a decimal point "
        "and within the range of floats."
    )


def _known_keys(entry: Mapping[str, Any], known: Collection[str]) -> None:
    if unknown := [key for key in entry if key not in known]:
        raise InputError(f"unknown key {listing(unknown)}. {suggestion(unknown[0], known)}")
