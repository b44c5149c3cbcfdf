"""The kinds of value that an option can take, and how an option is declared."""

import math
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import partial
from numbers import Integral, Rational
from typing import Any, Literal

from fairverify._errors import InputError, suggestion
from fairverify._outputs import MARK, IsOurs, holding, is_our_workbook, is_sealed

# What callers may pass.
Names = str | Iterable[str]
Lists = Names | Mapping[str, Iterable[str]]
# A float is read as the decimal that it prints as, so 0.8 is exactly 4/5.
Exact = float | str | Fraction
Class = str | int | float | bool
Classes = Class | Iterable[Class]
PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Kind:
    # From the flag's name and what was given to the checked value. Raises InputError.
    check: Callable[[str, Any], Any]
    # What the command line parses. A list makes the flag repeatable, and bool makes it a switch.
    parsed_as: Any = str
    # What a config file must hold. A path there is relative to that file.
    in_config: Literal["anything", "text", "path", "paths", "value"] = "anything"
    # Whether a lone flag holds a list with commas. Repeating it lets names hold commas.
    has_commas: bool = False
    # For a file that is written: whether an existing one is an earlier output of this kind.
    is_ours: IsOurs | None = None


@dataclass(frozen=True)
class Option:
    kind: Kind
    metavar: str
    help: str
    default: Any
    # Its heading in `--help`.
    panel: str | None
    # A file that comes with a checkout must not be able to switch on running code, or reach a host.
    may_be_in_config: bool


def option(
    kind: Kind,
    metavar: str,
    text: str,
    default: Any = None,
    *,
    panel: str | None = None,
    may_be_in_config: bool = True,
) -> Any:
    """A field that declares the keyword, the flag and the config key of its name.

    `{default}` in the text stands for the default. An option that holds a mapping gives `dict`.
    """
    shown = f"{float(default):g}" if isinstance(default, Fraction) else str(default)
    text = text.replace("{default}", shown)
    metadata = {"option": Option(kind, metavar, text, default, panel, may_be_in_config)}
    if default is dict:
        return field(default_factory=dict, metadata=metadata)
    return field(default=default, metadata=metadata)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _refusal(flag: str, wanted: str, given: object) -> InputError:
    return InputError(f"{flag} takes {wanted}, not {given!r:.60}.")


def _instance(types: Any, wanted: str, flag: str, given: Any) -> Any:
    if not isinstance(given, types):
        raise _refusal(flag, wanted, given)
    return given


def _path(wanted: str, flag: str, given: Any) -> Any:
    # An unset variable in a script must not quietly switch an output or a baseline off.
    path = os.fspath(given) if isinstance(given, str | os.PathLike) else None
    if not isinstance(path, str) or not path or "\0" in path:
        raise _refusal(flag, wanted, given)
    return given


def _switch(flag: str, given: Any) -> bool:
    # Text such as "false" must not switch it on.
    if isinstance(given, Iterable) or given not in (True, False):
        raise InputError(f"{flag} is true or false, not {given!r}.")
    return bool(given)


def listed(given: Any) -> tuple[Any, ...]:
    return tuple(given) if isinstance(given, list | tuple) else (given,)


def _names(flag: str, given: Any) -> tuple[str, ...]:
    if given is None:
        return ()
    names = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    if not all(isinstance(name, str | Integral) and not isinstance(name, bool) for name in names):
        raise InputError(f"{flag} takes a name or a list of names.")
    return tuple(map(str, names))


def _values(flag: str, given: Any) -> tuple[Class, ...]:
    several = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    # `model.classes_[1:]` holds numpy scalars.
    values = [value.item() if hasattr(value, "dtype") else value for value in several]
    return tuple(dict.fromkeys(_instance(Class, "one value or a list", flag, v) for v in values))


def _names_or_mapping(flag: str, given: Any) -> tuple[str, ...] | dict[str, Any]:
    """Names of columns, or each attribute's own values under its name."""
    if isinstance(given, Mapping):
        return {str(name): value for name, value in given.items()}
    if hasattr(given, "columns"):
        named = [(name, given[name]) for name in given.columns]
    else:
        parts = given if isinstance(given, list | tuple) else [given]
        if not parts or not all(map(_holds_values, parts)):
            return _names(flag, given)
        named = [(getattr(part, "name", None), part) for part in parts]
    names = [flag.lstrip("-") if name in (None, "") else str(name) for name, _ in named]
    if len(set(names)) < len(names):
        raise InputError(f"{flag} needs another name for each of its columns. Give a mapping.")
    return dict(zip(names, (values for _, values in named), strict=True))


def _holds_values(given: Any) -> bool:
    """Whether this is a named series, or an array with repeats. `frame.columns[:2]` is neither."""
    if not getattr(given, "shape", ()):
        return False
    is_series = type(given).__name__ == "Series" and given.name not in (None, "")
    return is_series or len(set(map(str, given[:1000]))) < min(len(given), 1000)


def _lists(flag: str, given: Any) -> dict[str, tuple[str, ...]]:
    if isinstance(given, Mapping):
        return {str(name): _names(flag, listed) for name, listed in given.items()}
    parts = [text.partition("=") for text in _names(flag, given)]
    return {name: tuple(listed.split(",")) if listed else () for name, _, listed in parts}


def _pairs(flag: str, given: Any) -> dict[str, str]:
    # At the last sign, since a dummy is often named like `gender=F`.
    pairs = (
        given.items()
        if isinstance(given, Mapping)
        else [text.rpartition("=")[::2] for text in _names(flag, given)]
    )
    found: dict[str, str] = {}
    for name, other in (_names(flag, pair) for pair in pairs):
        if not name or not other:
            raise _refusal(flag, "two names with = between them", given)
        if found.setdefault(name, other) != other:
            raise InputError(f"{flag} names {name!r} twice. Give it once.")
    return found


def _choices(known: Collection[str], flag: str, given: Any) -> tuple[str, ...]:
    spelled = {name.replace("-", "_"): name for name in known}
    chosen = []
    for name in _names(flag, given):
        if name.replace("-", "_") not in spelled:
            raise InputError(f"Unknown {flag} {name!r}. {suggestion(name, known)}")
        chosen.append(spelled[name.replace("-", "_")])
    return tuple(dict.fromkeys(chosen))


def some_of(known: Collection[str]) -> Kind:
    """Any of these names, with `-` and `_` alike."""
    return Kind(partial(_choices, known), list[str])


def one_of(known: Collection[str]) -> Kind:
    def check(flag: str, given: Any) -> str:
        chosen = _choices(known, flag, given)
        if len(chosen) != 1:
            raise InputError(f"{flag} takes one of {', '.join(known)}. Run the command for each.")
        return chosen[0]

    return Kind(check)


def share(least: str = "0", most: str = "1") -> Kind:
    """An exact number, by default from 0 to 1."""

    def check(flag: str, given: Any) -> Fraction:
        try:
            if isinstance(given, Rational):
                value = Fraction(int(given.numerator), int(given.denominator))
            elif len(str(given).lower().partition("e")[2]) > 4:
                raise ValueError("an exponent this long takes hours to expand")
            else:
                value = Fraction(str(given))
        except (ValueError, ZeroDivisionError):
            value = None
        if (
            value is None
            or isinstance(given, bool)
            or not Fraction(least) <= value <= Fraction(most)
        ):
            raise _refusal(flag, f"a number from {least} to {most}", given)
        return value

    return Kind(check)


def _confidence(flag: str, given: Any) -> Fraction:
    level: Fraction = share().check(flag, given)
    if level and not 0.5 <= level <= 1 - Fraction(1, 10**12):
        raise _refusal(flag, "0, or a number from 0.5 to just under 1, such as 0.95", given)
    return level


def _check_risk(flag: str, given: Any) -> Fraction:
    value: Fraction = share().check(flag, given)
    # Reports give it as a float.
    if value and not 1e-300 <= float(value) < 1:
        raise _refusal(flag, "0, or a number from 1e-300 to below 1", given)
    return value


def count(least: int, most: float = math.inf) -> Kind:
    def check(flag: str, given: Any) -> int:
        if not isinstance(given, Integral) or isinstance(given, bool) or int(given) < least:
            raise _refusal(flag, f"a whole number from {least} up", given)
        if int(given) > most:
            raise InputError(f"{flag} can be at most {most:,}. Give a smaller number.")
        return int(given)

    return Kind(check, int)


def number(least: float = -math.inf) -> Kind:
    def check(flag: str, given: Any) -> float:
        is_number = isinstance(given, float) or (isinstance(given, int) and abs(given) < 2**1023)
        if not is_number or isinstance(given, bool) or not given >= least:
            floor = f" from {least:g} up" if math.isfinite(least) else ""
            raise _refusal(flag, f"a number{floor}", given)
        return float(given)

    return Kind(check, float)


def _marker(flag: str, given: Any) -> float:
    return math.nan if str(given).lower() == "nan" else number().check(flag, given)


MARKER = Kind(_marker, float)
CONFIDENCE = Kind(_confidence)
RISK = Kind(_check_risk)
SWITCH = Kind(_switch, bool)
TEXT = Kind(partial(_instance, str, "text"), in_config="text")
VALUE = Kind(partial(_instance, Class, "a single value"), in_config="value")
VALUES = Kind(_values, list[str])
FILE = Kind(partial(_path, "a file's path"), in_config="path")
# Unlike the other paths, `out` in a config file is relative to the working folder.
OUT = Kind(partial(_path, "a path"), in_config="text")
PAGE = replace(FILE, is_ours=holding(r"\A<!DOCTYPE html>.*default-src 'none'.*FairVerify"))
WORKBOOK = replace(FILE, is_ours=is_our_workbook)
JUNIT = replace(FILE, is_ours=holding(r'<testsuites\b.*<testcase [^>]*classname="fairverify[."]'))
CERTIFICATE = replace(FILE, is_ours=holding(r'\A{\s*"format": "fairverify-certificate"'))
PAIRS_TABLE = replace(FILE, is_ours=holding(r"\A\W*_*witness\W+_*side\W+_*decision\W"))
# One that was written by hand has no forest behind it.
RULE_LIST = replace(OUT, is_ours=holding(r'\A{\s*"format": "fairverify-rules".*"about": {"forest"'))
POPULATION_FILE = replace(OUT, is_ours=is_sealed)
# The seal of a population file or an export begins with the same words, and then a full stop.
REPAIRED_MODEL = replace(OUT, is_ours=holding(rf"{MARK}(?!\.)"))
NAMES = Kind(_names, list[str])
NAMES_WITH_COMMAS = Kind(_names, list[str], has_commas=True)
NAMES_OR_MAPPING = Kind(_names_or_mapping, list[str])
# `NAME=a,b,c` once or several times, or a mapping of names to lists.
LISTS = Kind(_lists, list[str])
# `NAME=OTHER` once or several times, or a mapping.
PAIRS = Kind(_pairs, list[str])
# These two can only be checked against the table. A column is a name, or a value for each row.
COLUMN = Kind(lambda flag, given: given, in_config="text")
# A file, or in Python the model itself.
MODEL = Kind(lambda flag, given: given, in_config="path")
MODELS = Kind(lambda flag, given: listed(given), list[str], in_config="paths")
