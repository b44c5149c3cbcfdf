"""The files that hand a result on, JUnit XML among them, and how to compute it again."""

import platform
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import replace
from importlib.metadata import version
from numbers import Real
from typing import Any
from xml.etree import ElementTree

from fairverify._errors import printable
from fairverify._files import file_name, write_whole
from fairverify._ir.variables import value_text
from fairverify._options import Options, declarations, flag
from fairverify._options.kinds import Option, listed
from fairverify._options.shared import TRUST, Outputs
from fairverify._report.document import RECHECKING, Block, Case, Code, Document, Facts, Shown, Text
from fairverify._report.page import page
from fairverify._report.result import Result, document_of
from fairverify._report.terminal import plain_text
from fairverify._report.workbook import workbook
from fairverify._verdict import overall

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
        write_whole(outputs.junit, _junit(document))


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


# An undecided metric is an error rather than a skip, so that no CI shows it green.
_PROBLEMS = {"violated": "failure", "undecided": "error"}
_COUNTS = {"tests": "testcase", "failures": "*/failure", "errors": "*/error"}


def _junit(document: Document) -> bytes:
    """List the cases in Jenkins's schema, and the verdict too unless they add up to it."""
    head, cases = document.gate or document.headline, list(document.cases)
    verdict = head.tone or "holds"
    if not cases or overall(case.verdict for case in cases) != verdict:
        cases.append(Case("", "verdict", " ".join([head.line(), *head.reasons]), verdict))
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name=printable(document.title))
    # The schema allows properties in a suite, and not in a case.
    properties = ElementTree.SubElement(suite, "properties")
    for case in cases:
        place = printable(f"fairverify.{case.place}" if case.place else "fairverify")
        label, message = printable(case.name), printable(case.message)
        element = ElementTree.SubElement(suite, "testcase", classname=place, name=label)
        if case.basis:
            key = f"{place}.{label}.basis"
            ElementTree.SubElement(properties, "property", name=key, value=case.basis)
        if problem := _PROBLEMS.get(case.verdict):
            ElementTree.SubElement(element, problem, message=message, type=case.verdict)
        ElementTree.SubElement(element, "system-out").text = message
    for attribute, path in _COUNTS.items():
        for element in (root, suite):
            element.set(attribute, str(len(suite.findall(path))))
    ElementTree.SubElement(suite, "system-out").text = plain_text(document.shareable())
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)) + b"\n"
