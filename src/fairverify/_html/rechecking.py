"""What a reader needs to compute a page again: its command, and the versions used."""

import platform
import shlex
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from numbers import Integral
from typing import Any

from fairverify._binding.dataset import Dataset
from fairverify._binding.declared.load import Declaration
from fairverify._files import file_name
from fairverify._ir.describe import value_text
from fairverify._options import Options, declarations, flag, names_in
from fairverify._options.kinds import COLUMN, LISTS, PAIRS, SWITCH, Kind
from fairverify._options.shared import Outputs

# These do not bear on the numbers.
_LEFT_OUT = ("jobs", "scheduler", "model", *names_in(Outputs))


def versions(*libraries: str) -> dict[str, str]:
    own = {"FairVerify": version("fairverify"), "Python": platform.python_version()}
    return own | {library: version(library) for library in libraries}


def exact_command(dataset: Dataset | Declaration, options: Options) -> str:
    return _command("exact", _files(dataset), dataset, options)


def audit_command(dataset: Dataset, options: Options) -> str:
    model, table = _files(dataset)
    files = [table] if options.decisions.model is None else [table, "--model", model]
    return _command("audit", files, dataset, options)


def _command(
    command: str, files: list[str], dataset: Dataset | Declaration, options: Options
) -> str:
    """Files go by name alone, since the page leaves this machine."""
    words = ["fairverify", command, *files]
    for name, option in declarations(command).items():
        # A table in memory has yet to be saved, and will then have a header.
        is_left_out = name in _LEFT_OUT or (name == "columns" and not dataset.table_name)
        if is_left_out or name not in options.given:
            continue
        if option.kind is not SWITCH:
            for value in _values(name, option.kind, options.given[name]):
                words += [flag(name), value]
        elif options.given[name]:
            words.append(flag(name))
    if baseline := file_name(options.outputs.baseline):
        words += ["--baseline", baseline]
    return " ".join(map(_quoted, words))


def check_command(dataset: Dataset | Declaration, options: Options) -> str | None:
    if not (certificate := file_name(options.outputs.certificate)):
        return None
    words = ["fairverify", "check", _argument(certificate), *_files(dataset)]
    if options.reading.trust_pickle:
        words.append("--trust-pickle")
    for name in options.reading.trust_type:
        words += ["--trust-type", name]
    return " ".join(map(_quoted, words))


def is_from_files(dataset: Dataset | Declaration, options: Options) -> bool:
    """Whether the commands run as they stand, with nothing to be saved first."""
    outcomes = (
        options.question.label,
        options.question.row_weights,
        options.decisions.scores,
        options.decisions.decisions,
    )
    return (
        bool(dataset.table_name and (dataset.model_name or dataset.problem.model.kind == "column"))
        and not isinstance(options.question.sensitive, Mapping)
        and all(isinstance(column, str | Integral | None) for column in outcomes)
    )


def _files(dataset: Dataset | Declaration) -> list[str]:
    return [_argument(dataset.model_name or "MODEL"), _argument(dataset.table_name or "DATA")]


def _argument(name: str) -> str:
    return f"./{name}" if name.startswith("-") and name != "-" else name


def _values(name: str, kind: Kind, given: Any) -> Iterator[str]:
    checked = kind.check(flag(name), given)
    if kind is COLUMN and not isinstance(given, str | Integral):
        yield name.upper()
    elif name == "reference" and isinstance(given, Mapping):
        yield ",".join(f"{attribute}={value_text(value)}" for attribute, value in given.items())
    elif kind is LISTS:
        yield from (f"{key}={','.join(names)}" if names else key for key, names in checked.items())
    elif kind is PAIRS:
        yield from map("=".join, checked.items())
    elif kind.parsed_as == list[str]:
        yield from map(str, checked)
    else:
        yield str(given)


def _quoted(word: str) -> str:
    """For a POSIX shell. Characters that a page cannot show are written as escapes."""
    if word.isprintable():
        return shlex.quote(word)
    data = word.encode(errors="backslashreplace")
    plain = range(32, 127)
    escaped = (chr(b) if b in plain and b not in b"'\\" else f"\\{b:03o}" for b in data)
    return f"$'{''.join(escaped)}'"
