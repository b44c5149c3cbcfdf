"""Loads Python objects: from skops under a fixed allow-list, and from pickle only when trusted."""

import io
import warnings
import zipfile
from typing import Any

from fairverify._errors import InputError, listing
from fairverify._readers.scikit.allowed import ALLOWED_TYPES
from fairverify._readers.scikit.native_check import check_native_trees

_MAX_UNPACKED_BYTES = 8 * 2**30
# Pickle protocols 2 and up, then joblib's compressors: zlib, gzip, bz2, xz, lzma and lz4.
_PICKLE_STARTS = (
    *(b"\x80" + bytes([protocol]) for protocol in range(2, 6)),
    *(b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda", b"\x1f\x8b", b"BZh"),
    *(b"\xfd7zXZ", b"\x5d\x00\x00", b"\x04\x22\x4d\x18", b"ccopy_reg\n"),
)


def is_skops(content: bytes) -> bool:
    return content.startswith(b"PK\x03\x04")


def is_pickle(content: bytes) -> bool:
    return content.startswith(_PICKLE_STARTS)


def load_object(content: bytes, *, trust_pickle: bool) -> tuple[Any, tuple[str, ...]]:
    """The object in the file, and notes for the report."""
    kind = "skops" if is_skops(content) else "pickle"
    if kind == "pickle" and not trust_pickle:
        raise InputError(
            "It looks like a pickle or joblib file, and loading one runs any code inside it. Pass "
            "--trust-pickle if you trust its source, or save the model with skops."
        )
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            loaded = _load_skops(content) if kind == "skops" else _load_pickle(content)
    except InputError:
        raise
    except Exception as error:
        raise _unloadable(kind, error) from error
    check_native_trees(loaded)
    messages: list[Any] = [warning.message for warning in caught or ()]
    notes = {
        f"The model was saved by scikit-learn {message.original_sklearn_version}, and is read as "
        f"version {message.current_sklearn_version} evaluates it."
        for message in messages
        if hasattr(message, "original_sklearn_version")
    }
    return loaded, tuple(sorted(notes))


def _load_skops(content: bytes) -> Any:
    import skops.io

    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > _MAX_UNPACKED_BYTES:
            raise InputError(f"It unpacks to over {_MAX_UNPACKED_BYTES >> 30} GB, the limit.")
    if unknown := sorted(set(skops.io.get_untrusted_types(data=content)) - set(ALLOWED_TYPES)):
        raise InputError(
            f"It holds {listing(unknown)}, which is not on the allow-list for skops files. If you "
            "trust the model, load it in Python and pass the object, or use a pickle file with "
            "--trust-pickle. Of a search, save only its best_estimator_."
        )
    return skops.io.loads(content, trusted=list(ALLOWED_TYPES))


def _load_pickle(content: bytes) -> Any:
    import joblib

    return joblib.load(io.BytesIO(content))


def _unloadable(kind: str, error: Exception) -> InputError:
    if isinstance(error, ModuleNotFoundError):
        return InputError(f"Loading it needs the module {error.name!r}. Install that first.")
    reason = " ".join(str(error).split())[:200]
    return InputError(
        f"It cannot be loaded as a {kind} file ({type(error).__name__}: {reason}). It may be "
        "damaged, or saved with other library versions. Save it again with the installed ones."
    )
