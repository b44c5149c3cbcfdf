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
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np

from fairverify._errors import InputError
from fairverify._files import StrPath, file_sha256

BLOCK_BYTES = 1 << 24
_UNPACKERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]1AY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
# Code pages cannot be told apart on the few words of a table, so any other one must be named.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "utf_16_le", "utf_16_be", "cp1252"]
_UTF8_LETTER = re.compile(rb"\xc3[\x80-\xbf]")
_LONG_LINE = 1 << 16


class TableFile:
    """A file on disk, or bytes in memory. It may stand for the `path` that the user gave."""

    def __init__(self, name: str, content: Path | bytes, path: str = "") -> None:
        self.name, self.content, self._path = name, content, path
        self._sha256: str | None = None

    @cached_property
    def start(self) -> bytes:
        """The first bytes, which tell the format."""
        with self.open() as file:
            return file.read(32)

    def __fspath__(self) -> str:
        return self._path

    def open(self) -> IO[bytes]:
        if isinstance(self.content, bytes):
            return io.BytesIO(self.content)
        with _reading(self.name):
            return self.content.open("rb")

    def sha256(self) -> str:
        assert isinstance(self.content, Path)
        return self._sha256 or file_sha256(self.content)

    def blocks(self, size: int) -> Iterator[bytes]:
        """The content, unpacked if it is compressed. A block ends with a line, if one is near."""
        unpack = next((f for magic, f in _UNPACKERS.items() if re.match(magic, self.start)), None)
        with self.open() as file:
            stream, digest = unpack(file) if unpack else file, hashlib.sha256()
            try:
                while block := stream.read(size) + stream.readline(_LONG_LINE):
                    # In UTF-16 and UTF-32, a line end has zeros after it.
                    block += stream.read(-len(block) % 4 if b"\0" in block else 0)
                    yield block
                    # A pass reads ahead on a spare core, so hashing here takes no time.
                    digest.update(block)
            except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
                raise damaged(self.name, error) from error
        self._sha256 = None if unpack else digest.hexdigest()

    def text(self, stated: str | None, notes: list[str]) -> Iterator[bytes]:
        """The blocks in UTF-8. The first that is not plain ASCII settles an unstated encoding."""
        decoder, encoding, lines = None, stated, 0

        def refusal(before: bytes, fault: str) -> InputError:
            return InputError(
                f"Line {lines + _line_count(before) + 1:,} of {self.name} {fault}. Correct it, "
                "save the table again as CSV, or name its --encoding."
            )

        for block in chain(self.blocks(BLOCK_BYTES), [b""]):
            if decoder is None and (stated or not block.isascii() or b"\0" in block):
                encoding = stated or _likely_encoding(block)
                decoder = _decoder(encoding)
            if encoding == "cp1252" and not stated:
                notes.append(f"{self.name} is not UTF-8, and was read as cp1252 (see --encoding).")
                if found := _UTF8_LETTER.search(block):
                    # One group would be spelt in two ways.
                    raise refusal(block[: found.start()], "is UTF-8, but other lines are not")
            try:
                text = decoder.decode(block, final=not block).encode() if decoder else block
            except UnicodeError as error:
                good = block[: getattr(error, "start", 0)]
                raise refusal(good, f"is not valid {encoding} text") from error
            if b"\0" in text:
                raise refusal(text.partition(b"\0")[0], "holds binary data")
            if text:
                yield text if lines else text.removeprefix(codecs.BOM_UTF8)
            lines += _line_count(text)


def _decoder(encoding: str) -> codecs.IncrementalDecoder:
    try:
        # Only an encoding of text, unlike rot13 or zlib, can do this.
        "a".encode(encoding)
        return codecs.getincrementaldecoder(encoding)()
    except (LookupError, ValueError):
        raise InputError(f"{encoding!r} is no text encoding. Give one such as cp1252.") from None


def _likely_encoding(block: bytes) -> str:
    from charset_normalizer import from_bytes

    best = from_bytes(block, cp_isolation=_ENCODINGS, threshold=0.5).best()
    return best.encoding.replace("_", "-") if best else "utf-8"


def _line_count(text: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))


def local_file(path: StrPath) -> TableFile:
    """Opens a path as it is written: never as a URL or a pattern. "-" is standard input."""
    if isinstance(path, TableFile):
        return path
    text = os.fspath(path)
    if path == "-":
        if sys.stdin is None or sys.stdin.isatty():
            raise InputError("Nothing is piped to standard input. Pipe a table, or name a file.")
        return _spooled("standard input", sys.stdin.buffer, text)
    if re.match(r"\w+://", text):
        raise InputError(f"{text!r} is not a local file. Download it and give its path.")
    with _reading(repr(text)):
        mode = Path(text).stat().st_mode
        if stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
            with Path(text).open("rb") as pipe:
                return _spooled(repr(text), pipe, text)
    if not stat.S_ISREG(mode):
        kind = "folder" if stat.S_ISDIR(mode) else "device"
        raise InputError(f"The table {text!r} is a {kind}. Give the path of one file.")
    return TableFile(repr(text), Path(text).absolute(), text)


def _spooled(name: str, pipe: IO[bytes], given: str) -> TableFile:
    """Keeps a private copy of a pipe, which can be read only once, while the table lives."""
    with _reading(name), tempfile.NamedTemporaryFile(prefix="fairverify-", delete=False) as copy:
        file = TableFile(name, Path(copy.name), given)
        weakref.finalize(file, Path(copy.name).unlink, missing_ok=True)
        shutil.copyfileobj(pipe, copy)
    return file


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read the table {name}: {reason}. Check the path.") from error


def damaged(name: str, error: BaseException | str) -> InputError:
    reason = str(error).strip().partition("\n")[0][:200].rstrip(".")
    return InputError(
        f"The table {name} is damaged or cut short ({reason}). Save or copy it again."
    )


@contextmanager
def optional_reader(module: str, extra: str, name: str) -> Iterator[Any]:
    """Imports a library that reads some format. Whatever is then raised is put down to damage."""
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
