"""How an option is declared: once, as a field of a group, annotated with its kind of value.

The field gives the keyword, its types, the flag, the config key, the help and the default. A
command's settings are a group too, which inherits the groups that the command takes.
"""

import math
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import partial
from numbers import Integral, Rational
from typing import Annotated, Any, ClassVar, Generic, TypeVar, dataclass_transform, get_args

from fairverify._errors import InputError, suggestion
from fairverify._files import IsOurs

Given = TypeVar("Given")
Checked = TypeVar("Checked")
Class = str | int | float | bool
PathLike = str | os.PathLike[str]


class Takes(Generic[Given, Checked]):
    """Tells a type checker what a caller may pass for an option, and what that becomes."""

    def __set__(self, group: object, given: Given | None) -> None: ...

    def __get__(self, group: object, owner: object) -> Checked:
        raise NotImplementedError


@dataclass(frozen=True)
class Kind:
    # From the flag, what was given, and the option's `allowed`, to the checked value.
    check: Callable[..., Any]
    metavar: str
    default: Any = None
    # What the command line parses. A list makes the flag repeatable, and bool makes it a switch.
    parsed_as: Any = str
    # Whether it names files, which in a config file are relative to that.
    is_path: bool = False
    # Whether a lone flag holds a list with commas. Repeating it lets names hold commas.
    has_commas: bool = False

    @property
    def is_repeatable(self) -> bool:
        return self.parsed_as == list[str] and not self.has_commas


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _refusal(flag: str, wanted: str, given: object) -> InputError:
    return InputError(f"{flag} takes {wanted}, not {given!r:.60}.")


def _instance(types: Any, wanted: str, flag: str, given: Any) -> Any:
    if not isinstance(given, types):
        raise _refusal(flag, wanted, given)
    return given


def _path(flag: str, given: Any) -> Any:
    # An unset variable in a script must not quietly switch an output or a baseline off.
    path = os.fspath(given) if isinstance(given, str | os.PathLike) else None
    if not isinstance(path, str) or not path or "\0" in path:
        raise _refusal(flag, "a path", given)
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


def _choices(flag: str, given: Any, *known: str) -> tuple[str, ...]:
    """Take any of the known names, with `-` and `_` alike."""
    spelled = {name.replace("-", "_"): name for name in known}
    chosen = []
    for name in _names(flag, given):
        if name.replace("-", "_") not in spelled:
            raise InputError(f"Unknown {flag} {name!r}. {suggestion(name, known)}")
        chosen.append(spelled[name.replace("-", "_")])
    return tuple(dict.fromkeys(chosen))


def _choice(flag: str, given: Any, *known: str) -> str:
    chosen = _choices(flag, given, *known)
    if len(chosen) != 1:
        raise InputError(f"{flag} takes one of {', '.join(known)}. Run the command for each.")
    return chosen[0]


def _exact(flag: str, given: Any, least: str = "0", most: str = "1") -> Fraction:
    """Read a float as the decimal that it prints as, so that 0.8 is exactly 4/5."""
    try:
        if isinstance(given, Rational):
            value = Fraction(int(given.numerator), int(given.denominator))
        elif len(str(given).lower().partition("e")[2]) > 4:
            raise ValueError("an exponent this long takes hours to expand")
        else:
            value = Fraction(str(given))
    except (ValueError, ZeroDivisionError):
        value = None
    if value is None or isinstance(given, bool) or not Fraction(least) <= value <= Fraction(most):
        raise _refusal(flag, f"a number from {least} to {most}", given)
    return value


def _chance(flag: str, given: Any, least: str, most: str) -> Fraction:
    value = _exact(flag, given)
    if value and not Fraction(least) <= value <= Fraction(most):
        raise _refusal(flag, f"0, or a number from {least} to just under 1", given)
    return value


def _count(flag: str, given: Any, least: int = 1, most: float = math.inf) -> int:
    if not isinstance(given, Integral) or isinstance(given, bool) or int(given) < least:
        raise _refusal(flag, f"a whole number from {least} up", given)
    if int(given) > most:
        raise InputError(f"{flag} can be at most {most:,}. Give a smaller number.")
    return int(given)


def _number(flag: str, given: Any, least: float = 0) -> float:
    is_number = isinstance(given, float) or (isinstance(given, int) and abs(given) < 2**1023)
    if not is_number or isinstance(given, bool) or not given >= least:
        floor = f" from {least:g} up" if math.isfinite(least) else ""
        raise _refusal(flag, f"a number{floor}", given)
    return float(given)


def _marker(flag: str, given: Any) -> float:
    return math.nan if str(given).lower() == "nan" else _number(flag, given, -math.inf)


def _several(check: Callable[..., Any], metavar: str, default: Any = (), **more: Any) -> Kind:
    return Kind(check, metavar, default, list[str], **more)


_Names = str | Iterable[str]
_Exact = float | str | Fraction
_Texts = tuple[str, ...]
_COUNT, _SECONDS = Kind(_count, "N", None, int), Kind(_number, "SECONDS", None, float)
_TEXT = Kind(partial(_instance, str, "text"), "TEXT")
_VALUE = Kind(partial(_instance, Class, "a single value"), "NAME")
FILE = Kind(_path, "FILE", is_path=True)

Switch = Annotated[Takes[bool, bool], Kind(_switch, "", False, bool)]
Count = Annotated[Takes[int, int], _COUNT]
MaybeCount = Annotated[Takes[int, int | None], _COUNT]
Seconds = Annotated[Takes[float, float], _SECONDS]
MaybeSeconds = Annotated[Takes[float, float | None], _SECONDS]
Marker = Annotated[Takes[float, float | None], Kind(_marker, "NUMBER", None, float)]
# From 0 to 1, unless another range is allowed.
Exact = Annotated[Takes[_Exact, Fraction], Kind(_exact, "SHARE")]
MaybeExact = Annotated[Takes[_Exact, Fraction | None], Kind(_exact, "SHARE")]
Chance = Annotated[Takes[_Exact, Fraction], Kind(_chance, "P")]
Text = Annotated[Takes[str, str | None], _TEXT]
Value = Annotated[Takes[str | int, str | int | None], _VALUE]
Values = Annotated[Takes[Class | Iterable[Class], tuple[Class, ...]], _several(_values, "VALUE")]
Choice = Annotated[Takes[str, str], Kind(_choice, "NAME")]
MaybeChoice = Annotated[Takes[str, str | None], Kind(_choice, "NAME")]
Choices = Annotated[Takes[_Names, _Texts], _several(_choices, "NAME")]
Names = Annotated[Takes[_Names, _Texts], _several(_names, "COLUMN")]
NamesWithCommas = Annotated[Takes[_Names, _Texts], _several(_names, "A,B,...", has_commas=True)]
NamesOrMapping = Annotated[
    Takes[_Names | Mapping[str, Any], _Texts | Mapping[str, Any]],
    _several(_names_or_mapping, "GROUP"),
]
# `NAME=a,b,c` once or several times, or a mapping of names to lists.
Lists = Annotated[
    Takes[_Names | Mapping[str, Iterable[str]], Mapping[str, _Texts]],
    _several(_lists, "NAME=A,B", dict),
]
Pairs = Annotated[
    Takes[_Names | Mapping[str, str], Mapping[str, str]], _several(_pairs, "NAME=OTHER", dict)
]
File = Annotated[Takes[PathLike, PathLike | None], FILE]
# Unlike the other paths, `out` in a config file is relative to the working folder.
Out = Annotated[Takes[PathLike, PathLike | None], Kind(_path, "FILE")]
# The rest can only be checked against the table. A column is a name, or a value for each row.
Column = Annotated[Takes[Any, Any], Kind(lambda flag, given: given, "COLUMN")]
# A file, or in Python the model itself.
Model = Annotated[Takes[Any, Any], Kind(lambda flag, given: given, "FILE", is_path=True)]
Models = Annotated[
    Takes[Any, tuple[Any, ...]],
    _several(lambda flag, given: listed(given), "FILE", is_path=True),
]


@dataclass(frozen=True)
class Option:
    """What `option` takes. The kind, and whatever is left out, comes from the annotation."""

    help: str
    metavar: str = ""
    default: Any = None
    # Its choices, or the least and the most that it takes.
    allowed: tuple[Any, ...] = ()
    # Its heading in `--help`.
    panel: str | None = None
    # A file that comes with a checkout must not be able to switch on running code, or reach a host.
    may_be_in_config: bool = True
    # For a file that is written: whether an existing one is an earlier output of this kind.
    is_ours: IsOurs | None = None
    is_positional: bool = False
    # On the command line. In Python, only positional ones are.
    is_required: bool = False
    # These are filled in by the group that declares it.
    kind: Kind = FILE
    takes: Any = object
    origin: type = object

    def checked(self, name: str, given: Any) -> Any:
        return self.kind.check(flag(name), given, *self.allowed)


# The first declaration of each name, which is the shared one if there is one.
_FIRST: dict[str, Option] = {}
# The headings of `--help`, in order.
PANELS: list[str | None] = [None]
option: Callable[..., Any] = Option


def argument(metavar: str, text: str, *, is_required: bool = True) -> Any:
    return Option(text, metavar, is_positional=True, is_required=is_required)


def shared(text: str = "") -> Any:
    """Take the shared option of this field's name, with another help if one is given."""
    return text


def under(panel: str) -> Callable[..., Any]:
    """Make a function that declares options under one heading of `--help`."""
    PANELS.append(panel)
    return partial(Option, panel=panel)


@dataclass_transform()
class Group:
    """A frozen dataclass, each of whose fields is an option."""

    declared: ClassVar[dict[str, Option]] = {}

    def __init_subclass__(cls) -> None:
        cls.declared = {}
        for base in reversed(cls.__bases__):
            cls.declared |= vars(base)["declared"]
        for name, hint in cls.__annotations__.items():
            declared = cls.declared[name] = _declared(cls, name, hint)
            is_mapping = declared.default is dict
            setattr(cls, name, field(default_factory=dict) if is_mapping else declared.default)
        # Generating methods, or a docstring, for every group would slow each start.
        cls.__doc__ = cls.__doc__ or Group.__doc__
        dataclass(frozen=True, init=False, eq=False, repr=False)(cls)

    def __init__(self, **given: Any) -> None:
        if unknown := given.keys() - self.declared.keys():
            raise TypeError(f"{type(self).__name__} has no options {sorted(unknown)}")
        for name, declared in self.declared.items():
            default = {} if declared.default is dict else declared.default
            vars(self)[name] = given.get(name, default)
        self.__post_init__()

    def __post_init__(self) -> None:
        """Refuse options that contradict each other."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({vars(self)})"

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)


def _declared(group: type, name: str, hint: Any) -> Option:
    stated: Option | str = vars(group)[name]
    if isinstance(stated, str):
        return replace(_FIRST[name], help=stated or _FIRST[name].help)
    if stated.is_positional:
        return stated
    takes, kind = get_args(hint)
    is_number = type(stated.default) in (int, float, Fraction)
    declared = replace(
        stated,
        help=stated.help + (f" Default: {float(stated.default):g}." if is_number else ""),
        metavar=stated.metavar or kind.metavar,
        default=kind.default if stated.default is None else stated.default,
        kind=kind,
        takes=get_args(takes)[0],
        origin=group,
    )
    _FIRST.setdefault(name, declared)
    return declared
