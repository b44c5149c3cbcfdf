"""Reads and checks a population file. docs/reference/declared.md describes the format.

Its numbers are GMP's fractions, which are summed and sorted many times faster than Python's.
"""

import hashlib
import re
import tomllib
import unicodedata
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

from gmpy2 import mpq

from fairverify._errors import InputError, listing, suggestion
from fairverify._files import StrPath, read_bytes
from fairverify._ir.conditions import TRUE
from fairverify._ir.declared import Bins, Extreme, Law, Normal, Points
from fairverify._ir.variables import Value, value_text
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
# Each key of a `Record`, with an example whose type it must have.
_KEYS = {
    "label": '"repaid"',
    **dict.fromkeys(("hide_label", "counted"), "true"),
    **dict.fromkeys(("label_positive", "sensitive", "unknown", "given", "merged"), '["a", "b"]'),
    "types": '{ income = "float32" }',
}
_TYPES = ("float32", "float16", "int8", "uint8", "int16", "uint16")
# Each kind of distribution, with an example.
_KINDS = {
    "values": "[1, 2], weights = [0.4, 0.6]",
    "bins": "[0, 18, 65], weights = [0.2, 0.8]",
    "value": "1",
    "uniform": "[0, 1]",
    **dict.fromkeys(("normal", "lognormal"), "{ mean = 0, variance = 1 }"),
    **dict.fromkeys(("max", "min"), '["an_earlier_variable", 18]'),
}
_MOST_DIGITS = 400


def read_population(path: StrPath, markers: Sequence[str] = ()) -> PopulationFile:
    """`markers` are the listed values that mean missing."""
    name = repr(Path(path).name)
    content = read_bytes(path, "population file", MAX_POPULATION_BYTES)
    with _place(f"In {name}: "):
        document = _document(content)
        record = _record(document, content)
    entries = document["variables"]
    file = PopulationFile(name, hashlib.sha256(content).hexdigest(), list(entries), record)
    reader = _VariableReader(file, markers)
    for key, entry in entries.items():
        with _place(f"In {name}, variable {key!r}: "):
            file.variables.append(reader.variable(key, entry))
    return file


@contextmanager
def _place(where: str) -> Iterator[None]:
    """Says where in the file an error arose."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}{error}") from None


def _document(content: bytes) -> dict[str, Any]:
    try:
        document = tomllib.loads(text := content.decode("utf-8-sig"), parse_float=Decimal)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line} is not UTF-8. Save the file as UTF-8.") from error
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise InputError(f"this is not valid TOML: {error}.{_culprit(text, error)}") from error
    version, entries = document.get("version"), document.get("variables")
    if type(version) is not int:
        raise InputError(f"a population file must begin with the line: version = {VERSION}")
    if version != VERSION:
        raise InputError(f"it has version {version!s:.20}, which is not known. Upgrade FairVerify.")
    if not isinstance(entries, dict) or not 0 < len(entries) <= MAX_POPULATION_VARIABLES:
        limit = f"{MAX_POPULATION_VARIABLES:,}"
        raise InputError(f"list some variables under [variables]. The limit is {limit}.")
    _known_keys(document, ("version", *_KEYS, "variables"))
    return document


def _culprit(text: str, error: Exception) -> str:
    """What stands at the error's place. A curly quote or a hard space looks right, so is named."""
    if not (place := re.search(r"line (\d+), column (\d+)\)$", str(error))):
        return ""
    line, column = map(int, place.groups())
    rest = text.split("\n")[line - 1][column - 1 :].rstrip("\r")
    if rest[:1].isascii():
        return rest and f" See {excerpt(rest)}."
    return f" There stands a {unicodedata.name(rest[0], 'sign').lower()}; retype it as plain text."


def _record(document: Mapping[str, Any], content: bytes) -> Record:
    keys = {key: document[key] for key in _KEYS if key in document}
    for key, value in keys.items():
        example = f"{key} = {_KEYS[key]}"
        items = value.values() if type(value) is dict else value if type(value) is list else ()
        fits = all(item in _TYPES if key == "types" else type(item) is str for item in items)
        if type(value) is not type(tomllib.loads(example)[key]) or not fits:
            raise InputError(f"write {key} as in: {example}")
    if keys.get("hide_label") and "label" not in keys:
        raise InputError("hide_label needs a line that names the label.")
    # The first release said only in a comment that it had counted a file.
    is_counted = bool(re.match(rb"# The \w+ population of [\d,]+ rows?\.", content))
    return Record(**{"counted": is_counted, **keys})


class _VariableReader:
    """Reads each variable against those that the file has so far."""

    def __init__(self, file: PopulationFile, markers: Sequence[str]) -> None:
        self._earlier, self._scope, self._markers = file.variables, FileScope(file), markers
        self._condition = cache(lambda text: read_condition([text], self._scope, "the condition"))

    def variable(self, name: str, entry: Any) -> FileVariable:
        cases = entry if isinstance(entry, list) else [entry]
        if not cases or not all(isinstance(case, dict) for case in cases):
            if name in _KEYS:
                raise InputError(f"the file's {name} must come above [variables].")
            raise InputError("write a distribution, such as { uniform = [0, 1] }, or cases.")
        markers = markers_of(name, self._markers)
        whens, laws = [], []
        for number, case in enumerate(cases, 1):
            with _place(f"case {number}: " if cases[1:] else ""):
                when, is_last = case.pop("when", None), number == len(cases)
                if is_last and when is not None:
                    raise InputError("the last case is for everyone else, so it takes no 'when'.")
                if not is_last and not isinstance(when, str):
                    raise InputError('it needs a condition, as in when = "age < 30".')
                whens.append(TRUE if is_last else self._condition(when))
                laws.append(self._law(case, markers))

        lists = [law for law in laws if isinstance(law, Points)]
        operands = [self._earlier[index] for law in laws for index in law.operands]
        listed = [value for law in lists for value in law.points]
        listed += [law.number for law in laws if isinstance(law, Extreme)]
        listed += [point for operand in operands for point in operand.levels]
        points = _points(dict.fromkeys(value for value in listed if value is not None))
        if len(lists) < len(laws) and any(isinstance(value, str) for value in points):
            raise InputError("one case gives text and another numbers. Keep to one of the two.")
        laws = [
            replace(law, points=(*map(points.get, law.points),)) if isinstance(law, Points) else law
            for law in laws
        ]
        return FileVariable(
            name,
            tuple(zip(whens, laws, strict=True)),
            levels={point: _as_value(value) for value, point in points.items()},
            is_continuous=any(isinstance(law, Bins | Normal) for law in laws)
            or any(operand.is_continuous for operand in operands),
            may_be_missing=any(None in law.possible for law in lists)
            or any(operand.may_be_missing for operand in operands),
        )

    def _law(self, case: Mapping[str, Any], markers: Sequence[str]) -> Law:
        """`Points` hold the values as written, since their places depend on the other cases."""
        _known_keys(case, (*_KINDS, "weights", "counts"))
        kind = next((key for key in case if key in _KINDS), "values")
        beside = [key for key in case if key != kind]
        match kind, case.get(kind), beside:
            case "value", value, []:
                return Points(_listed([value], markers), (Fraction(1),))
            case "values", [_, *_] as values, ["weights" | "counts" as key]:
                return Points(_listed(values, markers), _weights(key, case[key], len(values), kind))
            case "bins", [_, *tops] as edges, ["weights" | "counts" as key]:
                return Bins(_edges(edges), _weights(key, case[key], len(tops), kind))
            case "uniform", [_, _] as edges, []:
                return Bins(_edges(edges), (Fraction(1),))
            case "normal" | "lognormal", dict(given), [] if len(given) == 2:
                return _normal(given, is_log=kind == "lognormal")
            case "max" | "min", list(items), [] if str in map(type, items):
                numbers = [_number(item) for item in items if not isinstance(item, str)]
                operands = dict.fromkeys(self._operand(i) for i in items if isinstance(i, str))
                number = (max if kind == "max" else min)(numbers, default=None)
                return Extreme(kind == "max", tuple(operands), number)
        raise InputError(f"write one distribution, as in {{ {kind} = {_KINDS[kind]} }}.")

    def _operand(self, name: str) -> int:
        index, level = self._scope.require(name, "it")
        if level is not None or self._earlier[index].is_text:
            raise InputError(f"{name!r} holds text, which has no largest or smallest value.")
        return index


def _listed(values: Sequence[Any], markers: Sequence[str]) -> tuple[Any, ...]:
    """Numbers, texts and truth values, with None for `nan` and for a marker."""
    # Only `nan` differs from itself.
    read = [v if isinstance(v, str | bool) or v != v else _number(v) for v in values]
    if len(set(read)) < len(read):
        raise InputError("a value is listed twice. Add up its weights.")
    marked = {*markers, *map(Spelling().number, markers)}
    return tuple(None if v != v or (marked and _as_value(v) in marked) else v for v in read)


def _points(values: Collection[Any]) -> dict[Any, Fraction]:
    """Each value's place on the line, in order."""
    if not any(isinstance(value, str) for value in values):
        return {value: mpq(value) for value in sorted(values)}
    texts = {value_text(_as_value(value)): value for value in values}
    if len(texts) < len(values):
        raise InputError("a value is listed both as a number and as text. Keep to one of the two.")
    return {texts[text]: mpq(place) for place, text in enumerate(sorted(texts))}


def _as_value(value: Fraction | str | bool) -> Value:
    if isinstance(value, str | bool):
        return value
    return int(value) if value.denominator == 1 else float(value)


def _edges(given: Sequence[Any]) -> tuple[Fraction, ...]:
    edges = tuple(map(_number, given))
    if len(edges) < 2 or any(low >= high for low, high in pairwise(edges)):
        raise InputError("give at least two numbers, each above the one before.")
    return edges


def _weights(key: str, given: Any, count: int, kind: str) -> tuple[Fraction, ...]:
    weights = [*map(_number, given)] if isinstance(given, list) else []
    if len(weights) != count:
        raise InputError(f"there are {count:,} {kind}, but {len(weights):,} {key} in a list.")
    if min(weights) < 0 or not (total := sum(weights)):
        raise InputError(f"its {key} must not be negative, nor all 0.")
    if key == "weights" and total != 1:
        raise InputError(
            f"its weights add up to {Decimal(int(total.numerator)) / int(total.denominator)}, not "
            "1. Correct them, write a fraction as \"1/3\", or call them 'counts' to scale them."
        )
    return tuple(weight / total for weight in weights)


def _normal(given: Mapping[str, Any], *, is_log: bool) -> Normal:
    key = "sd" if "sd" in given else "variance"
    _known_keys(given, ("mean", key))
    mean, spread = _number(given["mean"]), _number(given[key])
    if spread <= 0:
        raise InputError(f"its {key} must be above 0. For a constant, write {{ value = 1 }}.")
    if is_log and abs(mean) > LARGEST_LOG:
        raise InputError(
            f"a lognormal's mean and {key} are those of the variable's logarithm, and "
            f"{float(mean):g} is too large for that. For a median of 40000, the mean is 10.6."
        )
    return Normal(mean, spread**2 if key == "sd" else spread, is_log)


def _number(given: Any) -> Any:
    """Exactly as it is written. A fraction comes as text."""
    if type(given) is int and abs(given) < 2**1023:
        return mpq(given)
    is_short = isinstance(given, Decimal | str) and len(str(given)) < _MOST_DIGITS
    if is_short and isinstance(given, str):
        if found := re.fullmatch(r" *(-?\d{1,300}) */ *(0*[1-9]\d*) *", given, re.ASCII):
            return mpq(int(found[1]), int(found[2]))
    elif is_short and given.is_finite() and -_MOST_DIGITS < given.adjusted() < 308:
        return mpq(*given.as_integer_ratio())
    raise InputError(
        f"{given!s:.40} stands where a number must. Write it without quotes, with a decimal point "
        "and within the range of floats."
    )


def _known_keys(entry: Mapping[str, Any], known: Collection[str]) -> None:
    if unknown := [key for key in entry if key not in known]:
        raise InputError(f"unknown key {listing(unknown)}. {suggestion(unknown[0], known)}")
