"""Writing into a folder that may hold an older export and the user's own files.

The first line of each model is a digest of the rest. A file whose digest fits is ours and unedited,
even after an interrupted export, and only such files are replaced or removed.
"""

import hashlib
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from fairverify._errors import InputError
from fairverify._export import manifest
from fairverify._files import read_bytes, write_whole

_SEAL = "Written by FairVerify. SHA-256 of the lines below: "
_STEM = re.compile(r"(group\d+|envelope)_(true_|false_)?positive")


def file_name(group: int | None, groups: int, rate: str, suffix: str) -> str:
    """Names hold no text of the user's, and sort in the order of the groups."""
    stem = "envelope" if group is None else f"group{group + 1:0{len(str(groups))}}"
    return f"{stem}_{rate}{suffix}"


def write_sealed(path: Path, text: str, comment_mark: str) -> str:
    """Write a model under its digest, and return the digest."""
    digest = hashlib.sha256(text.encode()).hexdigest()
    write_whole(path, f"{comment_mark} {_SEAL}{digest}\n{text}")
    return digest


def sealed_digest(path: Path) -> str | None:
    """The digest of a model that is as we wrote it, apart from its line ends."""
    if not path.is_file():
        return None
    first, _, rest = read_bytes(path, "model").replace(b"\r\n", b"\n").partition(b"\n")
    digest = hashlib.sha256(rest).hexdigest()
    return digest if first.partition(b" ")[2] == f"{_SEAL}{digest}".encode() else None


@contextmanager
def usable(folder: Path) -> Iterator[None]:
    """Turn the system's refusals, such as a lack of permission, into a message."""
    try:
        yield
    except OSError as error:
        place = str(error.filename or folder)
        raise InputError(f"Cannot use {place!r}: {error.strerror}. Check the path.") from error


def require_room(folder: Path, names: Collection[str]) -> None:
    """Stop before anything is written if a file of the user's is in the way."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{str(folder)!r} is a file. Name a folder for --out.")
    for name in (manifest.NAME, *names):
        path = folder / name
        if path.is_symlink() or (path.exists() and not _is_ours(path)):
            raise InputError(
                f"{str(path)!r} is in the way: it is not from an export, or it was edited since. "
                "Move it, or choose another folder for --out."
            )


def remove_leftovers(folder: Path, names: Collection[str], suffix: str) -> None:
    """Remove an older export's models in this format that the new one does not replace."""
    for path in folder.glob(f"*{suffix}"):
        if path.name not in names and _STEM.fullmatch(path.stem) and _is_ours(path):
            path.unlink()


def _is_ours(path: Path) -> bool:
    return manifest.is_manifest(path) if path.name == manifest.NAME else bool(sealed_digest(path))
