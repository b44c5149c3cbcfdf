"""An export's folder and manifest. It may also hold an older export and the user's own files.

The first line of each model is a digest of the rest. A file whose digest fits is ours and unedited,
even after an interrupted export, and only such files are replaced or removed.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairverify import _outputs
from fairverify._errors import InputError
from fairverify._files import parse_json, read_bytes
from fairverify._ir.bound import Bound, parse_fraction
from fairverify._ir.variables import group_name
from fairverify._json import fields_of
from fairverify._report.cells import Cell, exact_cell

MANIFEST, KIND, VERSION = "manifest.json", "fairverify-export", 1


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

    def __json__(self) -> dict[str, Any]:
        return fields_of(self, without="value") | fields_of(self.value)

    def cells(self) -> dict[str, Cell | str]:
        """Start a table's row about it."""
        group = "all groups" if self.group is None else group_name(self.group)
        rate = self.rate.replace("_", " ")
        exact = exact_cell(self.value, places=7)
        return {"File": self.file, "Group": group, "Rate": rate, "Exact": exact}


@contextmanager
def usable(folder: Path) -> Iterator[None]:
    """Turn the system's refusals, such as a lack of permission, into a message."""
    try:
        yield
    except OSError as error:
        place = str(error.filename or folder)
        raise InputError(f"Cannot use {place!r}: {error.strerror}. Check the path.") from error


def require_room(
    flag: str, paths: Iterable[Path], kind: _outputs.IsOurs, inputs: list[object], *, force: bool
) -> None:
    """Stop before anything is written if a file of the user's is in the way."""
    for path in paths:
        if path.is_symlink() or (path.exists() and not path.is_file()):
            raise InputError(f"{str(path)!r} is in the way, and is no plain file. Move it.")
        _outputs.require_room({flag: (path, kind)}, inputs, force=force)


def is_exported(path: Path) -> bool:
    return bool(_manifest(path)) if path.name == MANIFEST else _outputs.is_sealed(path)


def read_manifest(folder: Path) -> tuple[str, list[Entry]]:
    """Give the format of the files, and their entries."""
    path = folder / MANIFEST
    if not (document := _manifest(path)):
        raise InputError(
            f"{str(folder)!r} holds no {MANIFEST} of an export. Name the --out folder of "
            "`fairverify export`."
        )
    if (version := document.get("schema")) != VERSION:
        raise InputError(f"{str(path)!r} has version {version!r}. Upgrade FairVerify.")
    try:
        if not (entries := [*map(_entry, document["models"])]):
            raise ValueError("it lists no models")
        return document["format"], entries
    except (KeyError, TypeError, ValueError) as error:
        reason = f"{error} is absent" if isinstance(error, KeyError) else error
        raise InputError(f"{str(path)!r} is damaged: {reason}. Export again.") from error


def _manifest(path: Path) -> dict[str, Any] | None:
    content = read_bytes(path, "manifest") if path.is_file() else b""
    with suppress(ValueError, RecursionError, AttributeError):
        if (document := parse_json(content)).get("kind") == KIND:
            return dict(document)
    return None


def _entry(stored: dict[str, Any]) -> Entry:
    file, rate, assertion, sha256 = (stored[key] for key in ("file", "rate", "assertion", "sha256"))
    group = None if stored["group"] is None else {**stored["group"]}
    if not all(isinstance(text, str) for text in (file, rate, assertion, *(group or {}).values())):
        raise TypeError("a name is not text")
    # A manifest can come from someone else, and must not point outside its folder.
    if not file.isprintable() or not Path(file).suffix or {*file} & {*"/\\:"}:
        raise ValueError(f"{file!r} is not a plain file name")
    value = Bound(parse_fraction(stored["lower"]), parse_fraction(stored["upper"]))
    return Entry(file, group, rate, assertion, value, bool(stored["rescaled"]), str(sha256))
