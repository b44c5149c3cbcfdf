"""Loads Python objects: from skops under a fixed allow-list, and from pickle only when trusted."""

import io
import warnings
import zipfile
from typing import Any

from fairverify._errors import InputError, listing
from fairverify._readers.scikit.native_check import check_native_trees

# Beyond the types that skops trusts itself. None of them runs code that a file can choose.
_ALLOWED = (
    "collections.OrderedDict",
    "collections.defaultdict",
    "functools.partial",
    "numpy.dtype",
    "sklearn.utils.validation.check_array",
    "sklearn.tree._tree.Tree",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "xgboost.core.Booster",
    "xgboost.sklearn.XGBClassifier",
    "xgboost.sklearn.XGBRFClassifier",
    "lightgbm.basic.Booster",
    "lightgbm.sklearn.LGBMClassifier",
)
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


def load_skops(content: bytes) -> Any:
    import skops.io

    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > _MAX_UNPACKED_BYTES:
                raise InputError(f"It unpacks to over {_MAX_UNPACKED_BYTES >> 30} GB, the limit.")
        if unknown := sorted(set(skops.io.get_untrusted_types(data=content)) - set(_ALLOWED)):
            raise InputError(
                f"It holds {listing(unknown)}, which is not on the allow-list for skops files. If "
                "you trust the model, load it in Python and pass the object, or use a pickle file "
                "with --trust-pickle."
            )
        with warnings.catch_warnings(action="ignore"):
            loaded = skops.io.loads(content, trusted=list(_ALLOWED))
    except InputError:
        raise
    except Exception as error:
        raise _unloadable("skops", error) from error
    check_native_trees(loaded)
    return loaded


def load_pickle(content: bytes, *, trusted: bool) -> Any:
    if not trusted:
        raise InputError(
            "It looks like a pickle or joblib file, and loading one runs any code inside it. Pass "
            "--trust-pickle if you trust its source, or save the model with skops."
        )
    import joblib

    try:
        with warnings.catch_warnings(action="ignore"):
            loaded = joblib.load(io.BytesIO(content))
    except Exception as error:
        raise _unloadable("pickle", error) from error
    check_native_trees(loaded)
    return loaded


def _unloadable(kind: str, error: Exception) -> InputError:
    if isinstance(error, ModuleNotFoundError):
        return InputError(f"Loading it needs the module {error.name!r}. Install that first.")
    reason = " ".join(str(error).split())[:200]
    return InputError(
        f"It cannot be loaded as a {kind} file ({type(error).__name__}: {reason}). It may be "
        "damaged, or saved with other library versions. Save it again with the installed ones."
    )
