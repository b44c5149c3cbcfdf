"""`manifest.json`: the files of an export, and the exact answer to each."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairverify._errors import InputError
from fairverify._files import parse_json, read_bytes
from fairverify._ir.bound import Bound, parse_fraction

NAME, KIND, VERSION = "manifest.json", "fairverify-export", 1


@dataclass(frozen=True)
class Entry:
    """One exported file."""

    file: str
    # None for an envelope, which covers all groups.
    group: Mapping[str, str] | None
    rate: str
    assertion: str
    # The exact rate, an envelope's least and greatest probability, or in SMT-LIB open bounds.
    value: Bound
    rescaled: bool
    sha256: str

    def to_dict(self) -> dict[str, Any]:
        return {
            "file": self.file,
            "group": None if self.group is None else dict(self.group),
            "rate": self.rate,
            "assertion": self.assertion,
            **self.value.to_dict(),
            "rescaled": self.rescaled,
            "sha256": self.sha256,
        }


def is_manifest(path: Path) -> bool:
    """Whether FairVerify wrote this file."""
    return path.is_file() and _document(path) is not None


def read_manifest(folder: Path) -> tuple[str, list[Entry]]:
    """The format of the files, and their entries."""
    path = folder / NAME
    again = "Run `fairverify export` again."
    if not path.is_file():
        raise InputError(
            f"{str(folder)!r} holds no {NAME}. Name the --out folder of `fairverify export`."
        )
    if (document := _document(path)) is None:
        raise InputError(f"{str(path)!r} is not the manifest of an export. {again}")
    if (version := document.get("schema")) != VERSION:
        raise InputError(
            f"{str(path)!r} has version {version!r}, and this FairVerify reads version {VERSION}. "
            "Upgrade FairVerify."
        )
    try:
        entries = [_entry(each) for each in document["models"]]
        if not entries:
            raise ValueError("it lists no models")
        return _text(document["format"]), entries
    except (KeyError, TypeError, ValueError) as error:
        reason = f"{error} is absent" if isinstance(error, KeyError) else error
        raise InputError(f"{str(path)!r} is damaged: {reason}. {again}") from error


def _document(path: Path) -> dict[str, Any] | None:
    content = read_bytes(path, "manifest")
    try:
        document = parse_json(content)
    except (ValueError, RecursionError):
        return None
    return document if isinstance(document, dict) and document.get("kind") == KIND else None


def _entry(stored: dict[str, Any]) -> Entry:
    file, group = _text(stored["file"]), stored["group"]
    # A manifest can come from someone else, and must not point outside its folder.
    if not file.isprintable() or not Path(file).suffix or {*file} & {*"/\\:"}:
        raise ValueError(f"{file!r} is not a plain file name")
    return Entry(
        file,
        None if group is None else {name: _text(value) for name, value in {**group}.items()},
        _text(stored["rate"]),
        _text(stored["assertion"]),
        Bound(parse_fraction(stored["lower"]), parse_fraction(stored["upper"])),
        bool(stored["rescaled"]),
        _text(stored["sha256"]),
    )


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{value!r} is not text")
    return value
