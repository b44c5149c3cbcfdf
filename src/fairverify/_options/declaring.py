"""How an option is declared: once, as a field of a group.

The field gives the keyword, its types, the flag, the config key, the help and the default. A
command's settings are a group too, which inherits the groups that the command takes.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import partial
from typing import Any, ClassVar, dataclass_transform, get_args

from fairverify._options.kinds import FILE, Kind, flag
from fairverify._outputs import IsOurs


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
        # Generating more methods, or a docstring, for every group would slow each start.
        cls.__doc__ = cls.__doc__ or Group.__doc__
        dataclass(frozen=True, eq=False, repr=False)(cls)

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
