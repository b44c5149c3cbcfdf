"""The keyword options that commands share, and the checks on their values.

Each has the name of its flag. An option given as None is the same as one left out.
"""

import math
import os
from collections.abc import Collection, Iterable, Mapping
from fractions import Fraction
from numbers import Integral, Rational
from typing import Any, TypedDict

from fairverify._errors import InputError, suggestion

Names = str | Iterable[str]
# A float is read as the decimal that it prints as, so 0.8 is exactly 4/5.
Exact = float | str | Fraction
Class = str | int | float | bool
PathLike = str | os.PathLike[str]

PATH_OPTIONS = ("baseline", "certificate", "config", "html", "junit")
TEXT_OPTIONS = ("separator", "decimal", "encoding", "scheduler")
VALUE_OPTIONS = ("positive", "label_positive", "sheet")


class ReadingOptions(TypedDict, total=False):
    """How the model and the table are read."""

    trust_pickle: bool
    threshold: Exact | None
    missing: float | None
    features: Names | None
    categories: Names | Mapping[str, Iterable[str]] | None
    one_hot: Names | Mapping[str, Iterable[str]] | None
    no_one_hot: Names | None
    columns: Iterable[str] | None
    separator: str | None
    decimal: str | None
    encoding: str | None
    sheet: str | int | None


class InputOptions(ReadingOptions, total=False):
    """Who is compared, and on what. A column is a name, or an array with a value per row."""

    sensitive: Names | Mapping[str, Any] | None
    label: Any
    weight: Any
    positive: Class | None
    label_positive: Class | None


class PopulationOptions(TypedDict, total=False):
    population: Names | None
    pooled: bool


class VerdictOptions(TypedDict, total=False):
    metric: Names | None
    max_gap: Exact | None
    min_ratio: Exact | None
    min_group_size: int | None
    reference: str | Mapping[str, Class] | None


class BudgetOptions(TypedDict, total=False):
    """What the ensemble search may spend."""

    time_limit: float | None
    tolerance: Exact | None
    jobs: int | None
    scheduler: str | None
    seed: int | None


class ConfigOptions(TypedDict, total=False):
    config: PathLike | None


class AnalysisOptions(InputOptions, PopulationOptions, VerdictOptions, BudgetOptions, total=False):
    """Everything that bears on the numbers in a report."""


class ExactOptions(AnalysisOptions, ConfigOptions, total=False):
    paths: bool
    certificate: PathLike | None
    html: PathLike | None
    junit: PathLike | None
    baseline: PathLike | None


def flag(option: str) -> str:
    return "--" + option.replace("_", "-")


def check_names(options: Iterable[str], known: type) -> None:
    """Refuse options that the TypedDict `known` does not list."""
    for name in options:
        if name not in known.__annotations__:
            raise InputError(f"Unknown option {name!r}. {suggestion(name, known.__annotations__)}")


def check_kind(option: str, given: object) -> None:
    """Refuse a file, a text or a single value that is given as something else."""
    if option in PATH_OPTIONS:
        # An unset variable in a script must not quietly switch an output or a baseline off.
        path = os.fspath(given) if isinstance(given, str | os.PathLike) else None
        fits, wanted = isinstance(path, str) and path != "" and "\0" not in path, "a file's path"
    elif option in VALUE_OPTIONS:
        fits, wanted = isinstance(given, Class), "a single value"
    else:
        fits, wanted = option not in TEXT_OPTIONS or isinstance(given, str), "text"
    if not fits:
        raise InputError(f"{flag(option)} takes {wanted}, not {given!r:.60}.")


def names_of(options: Mapping[str, Any], option: str) -> tuple[str, ...]:
    """An option that takes one name or several."""
    given = options.get(option)
    if given is None:
        return ()
    names = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    if not all(isinstance(name, str | Integral) and not isinstance(name, bool) for name in names):
        raise InputError(f"{flag(option)} takes a name or a list of names.")
    return tuple(map(str, names))


def lists_of(options: Mapping[str, Any], option: str) -> dict[str, tuple[str, ...]]:
    """An option that takes `NAME=a,b,c` once or several times, or a mapping of names to lists."""
    given = options.get(option)
    if isinstance(given, Mapping):
        return {str(name): names_of({option: given[name]}, option) for name in given}
    parts = [text.partition("=") for text in names_of(options, option)]
    return {name: tuple(listed.split(",")) if listed else () for name, _, listed in parts}


def choices_of(options: Mapping[str, Any], option: str, known: Collection[str]) -> tuple[str, ...]:
    """An option that takes some of a fixed set of names, with `-` and `_` alike."""
    spelled = {name.replace("-", "_"): name for name in known}
    chosen = []
    for name in names_of(options, option):
        if name.replace("-", "_") not in spelled:
            raise InputError(f"Unknown {flag(option)} {name!r}. {suggestion(name, known)}")
        chosen.append(spelled[name.replace("-", "_")])
    return tuple(dict.fromkeys(chosen))


def share_of(options: Mapping[str, Any], option: str) -> Fraction | None:
    """An option that takes an exact number from 0 to 1."""
    given = options.get(option)
    if given is None:
        return None
    try:
        if isinstance(given, Rational):
            share = Fraction(int(given.numerator), int(given.denominator))
        elif len(str(given).lower().partition("e")[2]) > 4:
            raise ValueError("an exponent this long takes hours to expand")
        else:
            share = Fraction(str(given))
    except (ValueError, ZeroDivisionError):
        share = None
    if share is None or isinstance(given, bool) or not 0 <= share <= 1:
        raise InputError(f"{flag(option)} takes a number from 0 to 1, not {given!r}.")
    return share


def count_of(options: Mapping[str, Any], option: str, least: int) -> int | None:
    given = options.get(option)
    if given is None:
        return None
    if not isinstance(given, Integral) or isinstance(given, bool) or int(given) < least:
        raise InputError(f"{flag(option)} takes a whole number from {least} up, not {given!r}.")
    return int(given)


def number_of(options: Mapping[str, Any], option: str, least: float = -math.inf) -> float | None:
    given = options.get(option)
    if given is None:
        return None
    is_number = isinstance(given, float) or (isinstance(given, int) and abs(given) < 2**1023)
    if not is_number or isinstance(given, bool) or not given >= least:
        floor = f" from {least:g} up" if math.isfinite(least) else ""
        raise InputError(f"{flag(option)} takes a number{floor}, not {given!r}.")
    return float(given)


def switch_of(options: Mapping[str, Any], option: str) -> bool:
    """An option that is on or off. Text such as "false" must not switch it on."""
    given = options.get(option)
    if isinstance(given, Iterable) or given not in (None, True, False):
        raise InputError(f"{flag(option)} is true or false, not {given!r}.")
    return bool(given)
