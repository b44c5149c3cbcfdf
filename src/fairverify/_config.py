"""Options from a TOML file: the whole file, or its `[tool.fairverify]` table."""

import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np

from fairverify._errors import InputError, suggestion
from fairverify._files import StrPath, read_bytes
from fairverify._options import PATH_OPTIONS, VALUE_OPTIONS, ExactOptions, check_kind, check_names

Options = TypeVar("Options", bound=Mapping[str, Any])

_VERSIONS = (1,)
_TEXTS = (*PATH_OPTIONS, "label", "weight", "separator", "decimal", "encoding")
# A file that comes with a checkout must not be able to switch on running code, or reach a host.
_ONLY_AS_FLAGS = ("trust_pickle", "scheduler", "config")


def resolved(options: Options, known: type) -> Options:
    """The options of a call, checked by name, over those of its `config` file.

    The file may hold any option of `exact`; other commands take from it those that they know.
    """
    check_names(options, known)
    given = {name: _plain(value) for name, value in options.items() if value is not None}
    for name, value in given.items():
        check_kind(name, value)
    if "config" in given:
        stored = _read(given["config"], known)
        given = {**{k: v for k, v in stored.items() if k in known.__annotations__}, **given}
    return cast(Options, given)


def _plain(value: Any) -> Any:
    """An iterator can be read only once, and `model.classes_[1]` is a numpy scalar."""
    if isinstance(value, np.floating):
        return float(str(value))
    if isinstance(value, np.generic):
        return value.item()
    return list(value) if isinstance(value, Iterator) else value


def _read(path: StrPath, known: type) -> dict[str, Any]:
    name, content = Path(path).name, read_bytes(path, "config file")
    try:
        # Decimals stay text, so that a limit keeps every digit.
        document = tomllib.loads(content.decode("utf-8-sig"), parse_float=_Decimal)
    except (ValueError, RecursionError) as error:
        raise InputError(f"The config file {name!r} is not valid TOML: {error}.") from error
    keys = {**ExactOptions.__annotations__, **known.__annotations__}
    if "tool" in document or name == "pyproject.toml":
        tool = document.get("tool")
        if not isinstance(tool, dict) or not isinstance(tool.get("fairverify"), dict):
            raise InputError(f"The config file {name!r} has no [tool.fairverify] table.")
        if stray := [key for key in document if key.replace("-", "_") in keys]:
            raise InputError(
                f"The key {stray[0]!r} in {name!r} would be ignored. "
                "Move it under [tool.fairverify]."
            )
        document = tool["fairverify"]
    if (version := document.pop("version", 1)) not in _VERSIONS:
        raise InputError(f"The config file {name!r} has version {version!r}. Upgrade FairVerify.")

    allowed = [key for key in keys if key not in _ONLY_AS_FLAGS]
    options: dict[str, Any] = {}
    for written, value in document.items():
        key = written.replace("-", "_")
        if key in _ONLY_AS_FLAGS:
            raise InputError(f"{written!r} cannot be set in {name!r}. Pass it as a flag.")
        if key not in allowed:
            hint = suggestion(written, [each.replace("_", "-") for each in allowed])
            raise InputError(f"Unknown key {written!r} in {name!r}. {hint}")
        if key in options:
            raise InputError(f"The key {written!r} is given twice in {name!r}.")
        if key in _TEXTS and (not isinstance(value, str) or "\0" in value):
            raise InputError(f"The key {written!r} in {name!r} takes text in quotes.")
        if key in VALUE_OPTIONS and not isinstance(value, str | int | float):
            raise InputError(f"The key {written!r} in {name!r} takes a single value.")
        # `witnesses` is a file for one command and a count for another.
        is_path = key in (*PATH_OPTIONS, "witnesses") and isinstance(value, str)
        options[key] = Path(path).parent / value if is_path else value
    return options


class _Decimal(float):
    """A float that prints as it was written."""

    def __init__(self, text: str) -> None:
        self.text = text.replace("_", "")

    def __str__(self) -> str:
        return self.text
