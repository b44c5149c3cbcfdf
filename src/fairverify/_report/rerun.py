"""What a reader needs to compute a page again: its command, and the versions used."""

import platform
import shlex
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from numbers import Integral
from typing import Any

from fairverify._files import file_name
from fairverify._ir.describe import value_text
from fairverify._options import Options, declarations, flag, names_in
from fairverify._options.kinds import COLUMN, FILE, LISTS, MODEL, PAIRS, SWITCH, Kind
from fairverify._options.shared import TRUST, Outputs
from fairverify._report.document import RECHECKING, Block, Code, Facts, Shown, Text

_LIBRARIES = ("numpy", "scipy", "scikit-learn", "sympy", "z3-solver", "numba")
# These do not bear on the numbers.
_LEFT_OUT = {"jobs", "scheduler", *names_in(Outputs)} - {"baseline"}


class _InMemory(str):
    """The capitals that stand for an input which is no file."""


def rerun_blocks(options: Options) -> list[Block]:
    """Name files without their folders, since the page leaves this machine."""
    versions = [f"FairVerify {version('fairverify')}", f"Python {platform.python_version()}"]
    versions += [f"{library} {version(library)}" for library in _LIBRARIES]
    files = [_file(name, source) for name, source in options.arguments.items()]
    # Each part of a review reads its own table of the config, which no flag can spell out.
    left_out = _LEFT_OUT - {"config"} if options.command == "review" else _LEFT_OUT
    commands = [[options.command, *files, *_flags(options, left_out)]]
    lines = ["With the files in one folder, this command computes the result again."]
    if certificate := options.outputs.certificate:
        trusted = _flags(options, options.given.keys() - TRUST)
        commands.append(["check", _file("certificate", certificate), *files, *trusted])
        lines.append("The second re-checks the verdict, rates and metrics from the certificate.")
    if any(isinstance(word, _InMemory) for word in commands[0]):
        lines.append(
            "Some inputs came from Python. Save them, with arrays as columns of the table, and "
            "put their names in place of the capitals."
        )
    typed = [" ".join(["fairverify", *map(_quoted, words)]) for words in commands]
    return [
        Facts([("Versions", ", ".join(versions))], title=RECHECKING, shown=Shown.FILES),
        Text([" ".join(lines)], title=RECHECKING, shown=Shown.FILES),
        Code(typed, title=RECHECKING, shown=Shown.FILES),
    ]


def _flags(options: Options, left_out: set[str]) -> Iterator[str]:
    for name, option in declarations(options.command).items():
        # A table in memory has yet to be saved, and will then have a header.
        is_moot = name == "columns" and not file_name(options.arguments.get("data"))
        if is_moot or name in left_out or name not in options.given:
            continue
        given = options.given[name]
        if option.kind is not SWITCH:
            for value in _values(name, option.kind, given):
                yield from (flag(name), value)
        elif bool(given) != option.default:
            yield flag(name if given else f"no_{name}")


def _file(role: str, source: object) -> str:
    if (name := file_name(source)) is None:
        return _InMemory(role.upper())
    return f"./{name}" if name.startswith("-") and name != "-" else name


def _values(name: str, kind: Kind, given: Any) -> Iterator[str]:
    checked = kind.check(flag(name), given)
    if kind.is_ours or kind in (FILE, MODEL):
        yield _file(name, given)
    elif kind is COLUMN and not isinstance(given, str | Integral):
        yield _InMemory(name.upper())
    elif name == "reference" and isinstance(given, Mapping):
        yield ",".join(f"{attribute}={value_text(value)}" for attribute, value in given.items())
    elif kind is LISTS:
        yield from (f"{key}={','.join(names)}" if names else key for key, names in checked.items())
    elif kind is PAIRS:
        yield from map("=".join, checked.items())
    elif isinstance(checked, Mapping):
        yield from map(_InMemory, checked)
    elif kind.parsed_as == list[str]:
        for value in checked:
            is_plain = isinstance(value, str | int | float) and name != "model"
            yield str(value) if is_plain else _file(name, value)
    else:
        yield str(given)


def _quoted(word: str) -> str:
    """Quote for a POSIX shell. Characters that a page cannot show are written as escapes."""
    if word.isprintable():
        return shlex.quote(word)
    data = word.encode(errors="backslashreplace")
    plain = range(32, 127)
    escaped = (chr(b) if b in plain and b not in b"'\\" else f"\\{b:03o}" for b in data)
    return f"$'{''.join(escaped)}'"
