"""The files that hand a result on, each with the command and the versions that compute it again."""

import platform
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import replace
from importlib.metadata import version
from numbers import Real
from typing import Any

from fairverify._files import file_name, write_whole
from fairverify._ir.variables import value_text
from fairverify._options import Options, declarations, flag
from fairverify._options.declaring import Option
from fairverify._options.kinds import listed
from fairverify._options.shared import TRUST, Outputs
from fairverify._report.document import RECHECKING, Block, Code, Facts, Shown, Text
from fairverify._report.junit import junit
from fairverify._report.page import page
from fairverify._report.result import Result, document_of
from fairverify._report.workbook import workbook

_LIBRARIES = ("numpy", "scipy", "scikit-learn", "sympy", "z3-solver", "numba")
# These do not bear on the numbers.
_LEFT_OUT = {"jobs", "scheduler", *Outputs.declared} - {"baseline"}


class _InMemory(str):
    """The capitals that stand for an input which is no file."""


def write_outputs(result: Result, options: Options) -> None:
    document, outputs = document_of(result), options.outputs
    blocks = [*document.blocks, *rerun_blocks(options)]
    document = replace(document, blocks=blocks, title=outputs.title or document.title)
    for path, render in ((outputs.html, page), (outputs.xlsx, workbook)):
        if path:
            write_whole(path, render(document, outputs.purpose, outputs.date))
    if outputs.junit:
        write_whole(outputs.junit, junit(document))


def rerun_blocks(options: Options) -> list[Block]:
    """Name files without their folders, since the page leaves this machine."""
    versions = [f"FairVerify {version('fairverify')}", f"Python {platform.python_version()}"]
    versions += [f"{library} {version(library)}" for library in _LIBRARIES]
    files = [
        _file(name, source) for name, source in options.arguments.items() if source is not None
    ]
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
    declared = declarations(options.command)
    for name, given in options.given.items():
        # A table in memory has yet to be saved, and will then have a header.
        if name in left_out or (name == "columns" and not file_name(options.arguments.get("data"))):
            continue
        if declared[name].kind.parsed_as is not bool:
            for value in _values(name, declared[name], given):
                yield from (flag(name), value)
        elif bool(given) != declared[name].default:
            yield flag(name if given else f"no_{name}")


def _file(role: str, source: object) -> str:
    if (name := file_name(source)) is None:
        return _InMemory(role.upper())
    return f"./{name}" if name.startswith("-") and name != "-" else name


def _values(name: str, option: Option, given: Any) -> Iterator[str]:
    checked, kind = option.checked(name, given), option.kind
    if option.is_ours or kind.is_path:
        yield from (_file(name, source) for source in listed(checked))
    elif name == "reference" and isinstance(given, Mapping):
        yield ",".join(f"{attribute}={value_text(value)}" for attribute, value in given.items())
    elif kind.default is dict:
        for key, value in checked.items():
            yield f"{key}={','.join(listed(value))}" if value else key
    elif kind.parsed_as != list[str]:
        yield str(given) if isinstance(given, str | Real) else _InMemory(name.upper())
    else:
        yield from map(_InMemory if isinstance(checked, Mapping) else str, checked)


def _quoted(word: str) -> str:
    """Quote for a POSIX shell. Characters that a page cannot show are written as escapes."""
    if word.isprintable():
        return shlex.quote(word)
    data = word.encode(errors="backslashreplace")
    plain = range(32, 127)
    escaped = (chr(b) if b in plain and b not in b"'\\" else f"\\{b:03o}" for b in data)
    return f"$'{''.join(escaped)}'"
