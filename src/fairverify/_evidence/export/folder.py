"""An export's folder and manifest. It may also hold an older export and the user's own files.

The first line of each model is a digest of the rest. A file whose digest fits is ours and unedited,
even after an interrupted export, and only such files are replaced or removed.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairverify import _outputs
from fairverify._errors import InputError
from fairverify._files import parse_json, read_bytes
from fairverify._ir.bound import Bound, parse_fraction
from fairverify._options import Options

MANIFEST, KIND, VERSION = "manifest.json", "fairverify-export", 1
_STEM = re.compile(r"(group\d+|envelope)_(true_|false_)?positive")


def file_name(group: int | None, groups: int, rate: str, suffix: str) -> str:
    """Names hold no text of the user's, and sort in the order of the groups."""
    stem = "envelope" if group is None else f"group{group + 1:0{len(str(groups))}}"
    return f"{stem}_{rate}{suffix}"


@contextmanager
def usable(folder: Path) -> Iterator[None]:
    """Turn the system's refusals, such as a lack of permission, into a message."""
    try:
        yield
    except OSError as error:
        place = str(error.filename or folder)
        raise InputError(f"Cannot use {place!r}: {error.strerror}. Check the path.") from error


def require_room(folder: Path, names: Collection[str], options: Options) -> None:
    """Stop before anything is written if a file of the user's is in the way."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{str(folder)!r} is a file. Name a folder for --out.")
    inputs = [*options.arguments.values(), options.outputs.config]
    for path in (folder / name for name in (MANIFEST, *names)):
        if path.is_symlink() or (path.exists() and not path.is_file()):
            raise InputError(f"{str(path)!r} is in the way, and is no plain file. Move it.")
        _outputs.require_room({"--out": (path, _is_ours)}, inputs, force=options.outputs.force)


def remove_leftovers(folder: Path, names: Collection[str], suffix: str) -> None:
    """Remove an older export's models in this format that the new one does not replace."""
    for path in folder.glob(f"*{suffix}"):
        if path.name not in names and _STEM.fullmatch(path.stem) and _is_ours(path):
            path.unlink()


def _is_ours(path: Path) -> bool:
    return _is_manifest(path) if path.name == MANIFEST else _outputs.is_sealed(path)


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


def _is_manifest(path: Path) -> bool:
    """Whether FairVerify wrote this file."""
    return path.is_file() and _document(path) is not None


def read_manifest(folder: Path) -> tuple[str, list[Entry]]:
    """The format of the files, and their entries."""
    path = folder / MANIFEST
    again = "Run `fairverify export` again."
    if not path.is_file():
        raise InputError(
            f"{str(folder)!r} holds no {MANIFEST}. Name the --out folder of `fairverify export`."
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
