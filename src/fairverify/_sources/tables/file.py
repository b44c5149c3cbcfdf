"""The bytes of a local file or of standard input, readable any number of times, and their text."""

import bz2
import codecs
import gzip
import hashlib
import importlib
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
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, cast

import numpy as np

from fairverify._errors import InputError
from fairverify._files import StrPath

_UNPACKERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]1AY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
# Code pages cannot be told apart on the few words of a table, so any other one must be named.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "utf_16_le", "utf_16_be", "cp1252"]
_LONG_LINE = 1 << 16


class TableFile:
    """A file on disk, or bytes in memory. It may stand for the `path` that the user gave."""

    def __init__(self, name: str, content: Path | bytes, path: str = "") -> None:
        self.name, self.content, self._path = name, content, path
        with self.open() as file:
            self.start = file.read(32)
            self.size = file.seek(0, os.SEEK_END)
        # How many of those bytes the current pass has read.
        self.position = 0
        self._sha256: str | None = None

    def __fspath__(self) -> str:
        return self._path

    def open(self) -> IO[bytes]:
        if isinstance(self.content, bytes):
            return io.BytesIO(self.content)
        try:
            return self.content.open("rb")
        except OSError as error:
            raise _unreadable(self.name, error) from error

    def sha256(self) -> str:
        if self._sha256:
            return self._sha256
        with self.open() as file:
            return hashlib.file_digest(cast(io.BufferedReader, file), "sha256").hexdigest()

    def blocks(self, size: int) -> Iterator[bytes]:
        """The content, unpacked if it is compressed. A block ends with a line, if one is near."""
        unpack = next((f for magic, f in _UNPACKERS.items() if re.match(magic, self.start)), None)
        with self.open() as file:
            stream, digest = unpack(file) if unpack else file, hashlib.sha256()
            while True:
                try:
                    block = stream.read(size) + stream.readline(_LONG_LINE)
                except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
                    raise damaged(self.name, error) from error
                if not block:
                    self._sha256 = None if unpack else digest.hexdigest()
                    return
                self.position = file.tell()
                yield block
                # A pass reads ahead on a spare core, so hashing here takes no time.
                digest.update(block)


def local_file(path: StrPath) -> TableFile:
    """Open a path as it is written: never as a URL or a pattern. "-" is standard input."""
    if isinstance(path, TableFile):
        return path
    text = os.fspath(path)
    name = "standard input" if path == "-" else repr(text)
    try:
        if path == "-":
            if sys.stdin is None or sys.stdin.isatty():
                raise InputError(
                    "Nothing is piped to standard input. Pipe a table, or name a file."
                )
            return _spooled(name, sys.stdin.buffer, text)
        mode = Path(text).stat().st_mode
        if stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
            with Path(text).open("rb") as pipe:
                return _spooled(name, pipe, text)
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
    return TableFile(name, Path(text).absolute(), text)


def damaged(name: str, error: BaseException | str) -> InputError:
    reason = str(error).strip().partition("\n")[0][:200].rstrip(".")
    return InputError(
        f"The table {name} is damaged or cut short ({reason}). Save or copy it again."
    )


@contextmanager
def optional_reader(module: str, extra: str, name: str) -> Iterator[Any]:
    """A library that reads some format. Whatever it raises on the file is put down to damage."""
    try:
        library = importlib.import_module(module)
    except ImportError:
        raise InputError(
            f"Reading {name} needs the package {module}. Run: pip install 'fairverify[{extra}]', "
            "or save the table as CSV."
        ) from None
    try:
        yield library
    except (InputError, MemoryError, KeyboardInterrupt):
        raise
    # A Rust extension's panic is no Exception.
    except BaseException as error:
        raise damaged(name, error) from error


def _spooled(name: str, pipe: IO[bytes], given: str) -> TableFile:
    """A pipe can be read only once, so keep a private copy for as long as the table lives."""
    handle, path = tempfile.mkstemp(prefix="fairverify-")
    try:
        with os.fdopen(handle, "wb") as copy:
            shutil.copyfileobj(pipe, copy)
        source = TableFile(name, Path(path), given)
    except BaseException:
        Path(path).unlink()
        raise
    weakref.finalize(source, Path(path).unlink, missing_ok=True)
    return source


def _unreadable(name: str, error: Exception) -> InputError:
    reason = getattr(error, "strerror", None) or error
    return InputError(f"Cannot read the table {name}: {reason}. Check the path.")


def check_encoding(encoding: str) -> None:
    try:
        "a".encode(encoding)
        codecs.getincrementaldecoder(encoding)
    except (LookupError, ValueError):
        raise InputError(
            f"{encoding!r} is not a text encoding. Give one such as utf-8, utf-16 or cp1252."
        ) from None


def utf8_blocks(
    blocks: Iterator[bytes], encoding: str | None, name: str, note: Callable[[str], None]
) -> Iterator[bytes]:
    """Recode the blocks. The encoding is settled by the first block that is not plain ASCII."""
    decoder: codecs.IncrementalDecoder | None = None
    lines = 0
    for block in blocks:
        if decoder is None and (encoding or not block.isascii() or b"\0" in block):
            encoding = encoding or _likely_encoding(block, name, note)
            decoder = codecs.getincrementaldecoder(encoding)()
        try:
            text = decoder.decode(block).encode() if decoder else block
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                lines += error.object[: error.start].decode(str(encoding), "replace").count("\n")
            raise InputError(
                f"Line {lines + 1:,} of {name} is not valid {encoding} text. "
                "Correct it, or name the file's encoding with --encoding."
            ) from error
        if (offset := text.find(b"\0")) >= 0:
            raise InputError(
                f"Line {lines + _line_count(text[:offset]) + 1:,} of {name} holds binary "
                "data. Give a table in a known format, such as CSV, or name its --encoding."
            )
        yield text if lines else text.removeprefix(codecs.BOM_UTF8)
        lines += _line_count(text)
    if decoder is not None and decoder.getstate()[0]:
        raise InputError(f"The table {name} ends in the middle of a character. Save it again.")


def _line_count(text: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))


def _likely_encoding(block: bytes, name: str, note: Callable[[str], None]) -> str:
    from charset_normalizer import from_bytes

    # In UTF-16, a block can end within a character.
    sample = block[: len(block) & ~3] if b"\0" in block else block
    best = from_bytes(sample, cp_isolation=_ENCODINGS, threshold=0.5).best()
    # A file that is UTF-8 only in part would spell one group in two ways, so it must be refused.
    if not best or (best.encoding == "cp1252" and re.search(rb"\xc3[\x80-\xbf]", block)):
        return "utf-8"
    if best.encoding == "cp1252":
        note(f"The table {name} is not UTF-8, and was read as cp1252 (see --encoding).")
    return best.encoding.replace("_", "-")
