"""The bytes of a local file or of standard input, readable any number of times."""

import bz2
import gzip
import hashlib
import io
import lzma
import os
import re
import shutil
import stat
import sys
import tempfile
import weakref
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from fairverify._errors import InputError
from fairverify._files import StrPath

_UNPACKERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]1AY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}


class Source:
    """A file on disk, or bytes in memory."""

    def __init__(self, name: str, content: Path | bytes) -> None:
        self.name, self.content = name, content
        with self.open() as file:
            self.start = file.read(8)
            self.size = file.seek(0, os.SEEK_END)
        # How many of those bytes the current pass has read.
        self.position = 0

    def open(self) -> IO[bytes]:
        if isinstance(self.content, bytes):
            return io.BytesIO(self.content)
        try:
            return self.content.open("rb")
        except OSError as error:
            raise _unreadable(self.name, error) from error

    def sha256(self) -> str:
        digest = hashlib.sha256()
        with self.open() as file:
            while block := file.read(1 << 20):
                digest.update(block)
        return digest.hexdigest()

    def blocks(self, size: int) -> Iterator[bytes]:
        """The content, unpacked if it is compressed."""
        unpack = next((f for magic, f in _UNPACKERS.items() if re.match(magic, self.start)), None)
        with self.open() as file:
            stream = unpack(file) if unpack else file
            while True:
                try:
                    block = stream.read(size)
                except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
                    raise damaged(self.name, error) from error
                if not block:
                    return
                self.position = file.tell()
                yield block


def local_source(path: StrPath) -> Source:
    """Open a path as it is written: never as a URL or a pattern. "-" is standard input."""
    text = os.fspath(path)
    name = "standard input" if path == "-" else repr(text)
    try:
        if path == "-":
            if sys.stdin is None or sys.stdin.isatty():
                raise InputError(
                    "Nothing is piped to standard input. Pipe a table, or name a file."
                )
            return _spooled(name, sys.stdin.buffer)
        mode = Path(text).stat().st_mode
        if stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
            with Path(text).open("rb") as pipe:
                return _spooled(name, pipe)
    except InputError:
        raise
    except (OSError, ValueError) as error:
        if re.match(r"\w+://", text):
            raise InputError(
                f"{name} is not a local file. Download it and give its path."
            ) from None
        raise _unreadable(name, error) from error
    if not stat.S_ISREG(mode):
        kind = "folder" if stat.S_ISDIR(mode) else "device"
        raise InputError(f"The table {name} is a {kind}. Give the path of one file.")
    return Source(name, Path(text).absolute())


def damaged(name: str, error: BaseException | str) -> InputError:
    reason = str(error).strip().partition("\n")[0][:200].rstrip(".")
    return InputError(
        f"The table {name} is damaged or cut short ({reason}). Save or copy it again."
    )


def _spooled(name: str, pipe: IO[bytes]) -> Source:
    """A pipe can be read only once, so keep a private copy for as long as the table lives."""
    handle, path = tempfile.mkstemp(prefix="fairverify-")
    try:
        with os.fdopen(handle, "wb") as copy:
            shutil.copyfileobj(pipe, copy)
        source = Source(name, Path(path))
    except BaseException:
        Path(path).unlink()
        raise
    weakref.finalize(source, Path(path).unlink, missing_ok=True)
    return source


def _unreadable(name: str, error: Exception) -> InputError:
    reason = getattr(error, "strerror", None) or error
    return InputError(f"Cannot read the table {name}: {reason}. Check the path.")
