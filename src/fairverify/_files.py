"""Reading and writing users' files, with errors that name them.

An output may replace only an empty file, or an earlier one of its own kind.
"""

import hashlib
import json
import os
import re
import secrets
import shutil
import stat
import sys
import zipfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeGuard

from fairverify._errors import InputError

StrPath = str | os.PathLike[str]


def read_bytes(path: StrPath, what: str, most: int | None = None) -> bytes:
    """The file's content. `what` says in a message what the file is for."""
    try:
        with Path(path).open("rb") as file:
            content = file.read(-1 if most is None else most + 1)
    except OSError as error:
        raise InputError(
            f"Cannot read the {what} {os.fspath(path)!r}: {error.strerror}. Check the path."
        ) from error
    if most is not None and len(content) > most:
        raise InputError(f"The {what} {os.fspath(path)!r} is over the limit of {most:,} bytes.")
    return content


def parse_json(content: bytes) -> Any:
    """Like `json.loads`, but a repeated key is a ValueError too."""
    return json.loads(content, object_pairs_hook=_unrepeated)


def _unrepeated(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Of two values under one key, a person reads the first and Python keeps the last."""
    entries = dict(pairs)
    if len(entries) < len(pairs):
        raise ValueError("a key is repeated")
    return entries


def file_name(source: object) -> str | None:
    """The name of a file without its folders, or None for an object in memory."""
    return Path(source).name if isinstance(source, str | os.PathLike) else None


def is_population_file(source: object) -> TypeGuard[StrPath]:
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".toml"


def file_sha256(path: StrPath) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_whole(path: StrPath, content: str | bytes) -> None:
    """Write a file whole or not at all. It keeps an earlier file's mode, and makes the folder."""
    target = Path(os.path.realpath(path))
    data = content.encode() if isinstance(content, str) else content
    draft = target.parent / f".fairverify-{secrets.token_hex(8)}"
    try:
        if target.exists() and not target.is_file():
            # Renaming over a device or a pipe would replace it.
            target.write_bytes(data)
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            # A private file stays private, even while it is being written.
            draft.touch(0o600 if target.exists() else 0o666)
            draft.write_bytes(data)
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot write {os.fspath(path)!r}: {error.strerror}. Choose another path."
        ) from error


# Every workbook and repaired model that we write holds these words.
MARK = "Written by FairVerify"
_SEAL = f"{MARK}. SHA-256 of the lines below: "
_END_BYTES = 1 << 16

IsOurs = Callable[[Path], bool]


def holding(pattern: str) -> IsOurs:
    """Recognises the files that match this pattern near their start or their end."""

    def is_ours(path: Path) -> bool:
        with path.open("rb") as file:
            start = file.read(_END_BYTES)
            file.seek(max(path.stat().st_size - _END_BYTES, len(start)))
            return bool(re.search(pattern.encode(), start + file.read(), re.DOTALL))

    return is_ours


def is_our_workbook(path: Path) -> bool:
    with suppress(zipfile.BadZipFile, KeyError), zipfile.ZipFile(path) as archive:
        return MARK.encode() in archive.read("docProps/core.xml")
    return False


def write_sealed(path: StrPath, text: str, comment_mark: str) -> str:
    """Writes a text under its digest, which shows later whether it was edited. Returns that."""
    digest = hashlib.sha256(text.encode()).hexdigest()
    write_whole(path, f"{comment_mark} {_SEAL}{digest}\n{text}")
    return digest


def sealed_digest(path: Path) -> str | None:
    """The digest of a file that is as we wrote it, apart from its line ends."""
    if not path.is_file():
        return None
    first, _, rest = read_bytes(path, "file").replace(b"\r\n", b"\n").partition(b"\n")
    digest = hashlib.sha256(rest).hexdigest()
    return digest if first.partition(b" ")[2] == f"{_SEAL}{digest}".encode() else None


def is_sealed(path: Path) -> bool:
    return sealed_digest(path) is not None


def require_room(
    outputs: Mapping[str, tuple[StrPath, IsOurs]], inputs: Iterable[object], *, force: bool
) -> None:
    """Stops before any work if an output, named by its flag, would cost the user a file."""
    inputs, flags = list(inputs), dict[Path, str]()
    for flag, (path, is_ours) in outputs.items():
        # Unlike the system, this finds what `new/../x` is before the folder `new` exists.
        target, name = Path(os.path.realpath(path)), repr(os.fspath(path))
        if (first := flags.setdefault(target, flag)) != flag:
            raise InputError(f"{first} and {flag} each need a file of their own.")
        try:
            found = target.stat()
            if any(_is_read_from(target, source) for source in inputs):
                raise InputError(
                    f"{name} is also an input of this run. Choose another output path."
                )
            if stat.S_ISDIR(found.st_mode):
                raise InputError(f"Cannot write {name}: it is a folder. Name a file for {flag}.")
            if stat.S_ISREG(found.st_mode) and found.st_size and not (force or is_ours(target)):
                raise InputError(
                    f"{name} exists, and is not an earlier output of {flag} as it was written. "
                    "Choose another path, or pass --force to replace it."
                )
        except FileNotFoundError:
            continue
        except OSError as error:
            raise InputError(
                f"Cannot write {name}: {error.strerror}. Choose another path."
            ) from error


def _is_read_from(target: Path, source: object) -> bool:
    """Whether an input is this file, or a model's folder that holds it."""
    if not isinstance(source, str | os.PathLike):
        return False
    # An input that cannot be found is reported when it is read.
    with suppress(OSError, ValueError, AttributeError):
        found = os.fstat(sys.stdin.fileno()) if source == "-" else Path(source).stat()
        places = (target, *target.parents)
        return target.is_file() and any(os.path.samestat(found, place.stat()) for place in places)
    return False
