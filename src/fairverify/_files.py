"""Reading and writing users' files, with errors that name them."""

import hashlib
import json
import os
import secrets
import shutil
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
