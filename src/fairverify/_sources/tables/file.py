"""The bytes of a local file or of standard input, readable any number of times, and their text."""

import bz2
import codecs
import gzip
import hashlib
import io
import lzma
import math
import os
import re
import shutil
import stat
import sys
import tempfile
import weakref
import zlib
from collections.abc import Callable, Iterator
from itertools import filterfalse, islice
from pathlib import Path
from typing import IO, Any, cast

import numpy as np

from fairverify._errors import InputError
from fairverify._files import StrPath
from fairverify._sources.tables.values import excerpt

_UNPACKERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]1AY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
_WIDE_ENCODINGS = ["utf_16", "utf_32", "utf_16_le", "utf_16_be"]
# UTF-8, and the code pages in which Windows saves Western text and other alphabets.
_NARROW_ENCODINGS = [
    *("utf_8", "cp1252", "cp1251", "cp1253", "cp1255", "cp1256", "cp874"),
    *("cp932", "gb18030", "cp949", "cp950"),
]
_SAMPLE_LINES, _SAMPLE_BYTES = 200, 1 << 16


class TableFile:
    """A file on disk, or bytes in memory."""

    def __init__(self, name: str, content: Path | bytes) -> None:
        self.name, self.content = name, content
        with self.open() as file:
            self.start = file.read(8)
            self.size = file.seek(0, os.SEEK_END)
        # How many of those bytes the current pass has read.
        self.position = 0
        self._sha256: str | None = None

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
                    block = stream.read(size) + stream.readline(_SAMPLE_BYTES)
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
    return TableFile(name, Path(text).absolute())


def damaged(name: str, error: BaseException | str) -> InputError:
    reason = str(error).strip().partition("\n")[0][:200].rstrip(".")
    return InputError(
        f"The table {name} is damaged or cut short ({reason}). Save or copy it again."
    )


def _spooled(name: str, pipe: IO[bytes]) -> TableFile:
    """A pipe can be read only once, so keep a private copy for as long as the table lives."""
    handle, path = tempfile.mkstemp(prefix="fairverify-")
    try:
        with os.fdopen(handle, "wb") as copy:
            shutil.copyfileobj(pipe, copy)
        source = TableFile(name, Path(path))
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
        if (at := text.find(b"\0")) >= 0:
            raise InputError(
                f"Line {lines + _line_count(text[:at]) + 1:,} of {name} holds binary "
                "data. Give a CSV, TSV, Parquet or Excel file, or name the text's --encoding."
            )
        yield text if lines else text.removeprefix(codecs.BOM_UTF8)
        lines += _line_count(text)
    if decoder is not None and decoder.getstate()[0]:
        raise InputError(f"The table {name} ends in the middle of a character. Save it again.")


def _line_count(text: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))


def _likely_encoding(block: bytes, name: str, note: Callable[[str], None]) -> str:
    from charset_normalizer import from_bytes

    # A sample must end between characters, and lines of plain ASCII would only thin it.
    if block.count(0, 0, 1000) > 2:
        sample, likely = [block[: min(len(block) & ~3, _SAMPLE_BYTES)]], _WIDE_ENCODINGS
    else:
        lines = filterfalse(bytes.isascii, io.BytesIO(block))
        sample, likely = list(islice(lines, _SAMPLE_LINES)), _NARROW_ENCODINGS
    # Beside prose any table looks like noise, so no reading is ruled out for that.
    matches = from_bytes(b"".join(sample), cp_isolation=likely, threshold=math.inf)
    best = min(
        matches,
        key=lambda each: (each.encoding != "utf_8", each.chaos, each.encoding != "cp1252", each),
        default=None,
    )
    if best and best.encoding.startswith("utf"):
        return best.encoding.replace("_", "-")
    # Good UTF-8 before a bad byte is damage, which strict decoding will refuse with its line.
    if not best or sample[0].decode(errors="ignore").encode() == sample[0]:
        return "utf-8"
    word = next(filterfalse(str.isascii, re.split(r"[,;|\t\r\n]", str(best))))
    note(
        f"The table {name} is not UTF-8, and was read as {best.encoding}, as in {excerpt(word)} "
        "(see --encoding)."
    )
    return best.encoding
