"""Loads Python objects: from skops under an allow-list, and from pickle only when trusted."""

import bz2
import inspect
import io
import lzma
import re
import shlex
import sys
import warnings
import zipfile
import zlib
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from importlib.metadata import version
from typing import Any

import numpy as np

from fairverify import _process
from fairverify._errors import InputError, described, listing
from fairverify._models.readers.pipelines import descends, library_of
from fairverify._models.readers.reading import ReadOptions
from fairverify._models.readers.scikit_trees import (
    histogram_tree,
    refuse_dropped_algorithm,
    stored_tree,
)
from fairverify._models.readers.trees import all_checked, malformed

# What a skops file may hold beyond what skops trusts itself. None runs code that a file can
# choose. scipy's distributions are absent on purpose: they execute text from their saved state.
_BY_MODULE = {
    "builtins": "object range",
    "collections": "OrderedDict defaultdict",
    "functools": "partial",
    "numpy": "dtype floating integer number object_",
    "lightgbm.basic": "Booster",
    "lightgbm.sklearn": "LGBMClassifier",
    "xgboost.callback": "EarlyStopping EvaluationMonitor",
    "xgboost.core": "Booster",
    "xgboost.sklearn": "XGBClassifier XGBRFClassifier",
    "sklearn.calibration": "_CalibratedClassifier _SigmoidCalibration",
    "sklearn.compose._column_transformer": "make_column_selector",
    "sklearn.ensemble._hist_gradient_boosting.predictor": "TreePredictor",
    "sklearn.feature_selection._mutual_info": "mutual_info_classif",
    "sklearn.feature_selection._univariate_selection": "chi2 f_classif",
    "sklearn.frozen._frozen": "FrozenEstimator",
    "sklearn.metrics._classification": (
        "accuracy_score balanced_accuracy_score brier_score_loss f1_score fbeta_score "
        "jaccard_score log_loss matthews_corrcoef precision_score recall_score"
    ),
    "sklearn.metrics._dist_metrics": "EuclideanDistance64 ManhattanDistance64",
    "sklearn.metrics._ranking": "average_precision_score roc_auc_score",
    "sklearn.metrics._scorer": "_CurveScorer _MultimetricScorer _PassthroughScorer _Scorer",
    "sklearn.model_selection._search_successive_halving": (
        "HalvingGridSearchCV HalvingRandomSearchCV"
    ),
    "sklearn.model_selection._split": (
        "GroupKFold KFold RepeatedKFold RepeatedStratifiedKFold ShuffleSplit StratifiedGroupKFold "
        "StratifiedKFold StratifiedShuffleSplit TimeSeriesSplit"
    ),
    "sklearn.neighbors._ball_tree": "BallTree",
    "sklearn.neighbors._kd_tree": "KDTree",
    "sklearn.neural_network._stochastic_optimizers": "AdamOptimizer SGDOptimizer",
    "sklearn.tree._tree": "Tree",
    "sklearn.utils._bunch": "Bunch",
    "sklearn.utils._metadata_requests": "MetadataRequest MethodMetadataRequest",
    "sklearn.utils.validation": "check_array",
}
ALLOWED_TYPES = tuple(
    f"{module}.{name}" for module, names in _BY_MODULE.items() for name in names.split()
)
_MAX_UNPACKED_BYTES, _MOST_SEARCHED = 8 * 2**30, 2**27
# Pickle protocols 2 and up, then joblib's compressors: zlib, gzip, bz2, xz, lzma and lz4.
_PICKLE_STARTS = (
    *(b"\x80" + bytes([protocol]) for protocol in range(2, 6)),
    *(b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda", b"\x1f\x8b", b"BZh"),
    *(b"\xfd7zXZ", b"\x5d\x00\x00", b"\x04\x22\x4d\x18", b"ccopy_reg\n"),
)
_USUAL_PACKAGES = ("compose", "ensemble", "impute", "pipeline", "preprocessing", "tree")


def is_skops(content: bytes) -> bool:
    return content.startswith(b"PK\x03\x04")


def is_pickle(content: bytes) -> bool:
    return content.startswith(_PICKLE_STARTS)


def load_object(content: bytes, options: ReadOptions) -> tuple[Any, tuple[str, ...]]:
    """The object in the file, and notes for the report."""
    kind = "skops" if is_skops(content) else "pickle"
    if kind == "pickle" and not options.trust_pickle:
        raise InputError(
            "It looks like a pickle or joblib file, and loading one runs any code inside it. Pass "
            "--trust-pickle if you trust its source, or save the model with skops."
        )
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            if kind == "skops":
                loaded = _load_skops(content, options)
            else:
                loaded = import_module("joblib").load(io.BytesIO(content))
    except InputError:
        raise
    except Exception as error:
        problem = f"It cannot be loaded as a {kind} file ({described(error)})."
        raise InputError(f"{problem} {_advice(error, content)}") from error
    _check_native_trees(loaded)
    messages: list[Any] = [warning.message for warning in caught or ()]
    notes = {
        f"The model was saved by scikit-learn {message.original_sklearn_version}, and is read as "
        f"version {message.current_sklearn_version} evaluates it."
        for message in messages
        if hasattr(message, "original_sklearn_version")
    }
    return loaded, tuple(sorted(notes))


def _load_skops(content: bytes, options: ReadOptions) -> Any:
    skops = import_skops()
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > _MAX_UNPACKED_BYTES:
            raise InputError(f"It unpacks to over {_MAX_UNPACKED_BYTES >> 30} GB, the limit.")
    trusted = [*ALLOWED_TYPES, *options.trust_type]
    others = set(skops.get_untrusted_types(data=content)).difference(trusted)
    trusted += estimators_among(others)
    if unknown := sorted(others.difference(trusted)):
        flags = " ".join(f"--trust-type {shlex.quote(name)}" for name in unknown)
        raise InputError(
            f"It holds {listing(unknown)}, which is not on the allow-list for skops files. Loading "
            f"a type runs its code. If you trust the model's source, pass {flags}. Of a search, "
            "save only its best_estimator_."
        )
    return skops.loads(content, trusted=trusted)


def _advice(error: Exception, content: bytes) -> str:
    """What to do about a file that fails to load."""
    absent = error.name if isinstance(error, ModuleNotFoundError) else None
    if absent and not absent.startswith(("sklearn.", "numpy.", "_loss")):
        return f"Install {absent!r} first or, if it is your own, put its folder on PYTHONPATH."
    if isinstance(error, AttributeError) and "'__main__'" in str(error):
        return (
            "A step was defined in the script or notebook that saved it, and the file holds only "
            "its name. Define it in a module and save the model again, or pass the model in Python."
        )
    saved_by, installed = _saved_by(content), version("scikit-learn")
    if saved_by in (None, installed):
        return "It may be damaged, or saved with other library versions. Save it again with these."
    return (
        f"It was saved by scikit-learn {saved_by}, and {installed} is installed. If that is 1.4 or "
        f"later, pip install scikit-learn=={saved_by}. Otherwise export the model to ONNX with "
        "that release, or add its decisions to the table for `fairverify audit`."
    )


def _saved_by(content: bytes) -> str | None:
    """The release of scikit-learn that a file names, found without loading it."""
    unpackers: tuple[Callable[[], bytes], ...] = (
        lambda: zipfile.ZipFile(io.BytesIO(content)).read("schema.json"),
        # 47 accepts the headers of both zlib and gzip.
        lambda: zlib.decompressobj(47).decompress(content, _MOST_SEARCHED),
        lambda: bz2.BZ2Decompressor().decompress(content, _MOST_SEARCHED),
        lambda: lzma.LZMADecompressor().decompress(content, _MOST_SEARCHED),
    )
    unpacked = content
    for unpack in unpackers:
        with suppress(Exception):
            unpacked = unpack()
    found = re.search(rb"_sklearn_version.{1,400}?(\d\.\d+\.\d+)", unpacked, re.DOTALL)
    return found[1].decode() if found else None


def _check_native_trees(loaded: Any) -> None:
    """Check every tree inside an object, since native code follows its indices blindly."""
    seen: set[int] = set()
    # Each object comes with the width of the input that its nearest owner checks for.
    pending: list[tuple[Any, int]] = [(loaded, 0)]
    while pending:
        item, width = pending.pop()
        if id(item) in seen:
            continue
        seen.add(id(item))
        parts: Any = ()
        if descends(item, "sklearn.Tree", "sklearn.TreePredictor"):
            tree = histogram_tree(item) if hasattr(item, "nodes") else stored_tree(item)[0]
            # Any values will do.
            all_checked([replace(tree, value=np.zeros(len(tree.left)))], width)
        elif isinstance(item, dict | list | tuple):
            parts = item.values() if isinstance(item, dict) else item
        elif isinstance(item, np.ndarray) and item.dtype == object:
            parts = item.flat
        elif library_of(item) == "sklearn" or hasattr(type(item), "get_params"):
            state = getattr(item, "__dict__", {})
            parts = state.values()
            width = state.get("n_features_in_", width)
            _check_owner(item, state, width)
        pending += ((part, width) for part in parts)


def _check_owner(owner: Any, state: dict[str, Any], width: int) -> None:
    if "algorithm" in state:
        refuse_dropped_algorithm(owner)
    # Gradient boosting hands its own input straight to its trees' native code.
    members = state.get("estimators_")
    if isinstance(members, np.ndarray) and any(m.n_features_in_ != width for m in members.flat):
        malformed("it expects other inputs than its ensemble does")
    # A neighbour index is easier to build again than to check.
    if (index := state.get("_tree")) is not None and "effective_metric_" in state:
        settings = {"metric": state["effective_metric_"], **state["effective_metric_params_"]}
        state["_tree"] = type(index)(state["_fit_X"], state["leaf_size"], **settings)


def import_skops() -> Any:
    """`skops.io`. In our own process it trusts no estimator unless told to.

    To list those that it trusts, skops would import every module of scikit-learn and what those
    can use, such as Dask and pytest. That takes longer than the rest of a short run.
    """
    if not _process.is_ours or "skops.io" in sys.modules:
        return import_module("skops.io")
    from sklearn import utils

    # skops also looks for each of scipy's functions in every loaded module, in the order of import.
    for name in [name for name in sys.modules if not name.startswith("scipy.special")]:
        sys.modules[name] = sys.modules.pop(name)
    listing, utils.all_estimators = utils.all_estimators, list
    try:
        return import_module("skops.io")
    finally:
        utils.all_estimators = listing


def estimators_among(names: Collection[str]) -> set[str]:
    """Those that skops would trust by itself."""
    from sklearn.base import BaseEstimator
    from sklearn.utils import all_estimators

    wanted = {name for name in names if name.startswith("sklearn.")}
    packages = {name.split(".")[1] for name in wanted}.intersection(_USUAL_PACKAGES)
    usual = [
        kind
        for package in packages
        for name, kind in inspect.getmembers(import_module(f"sklearn.{package}"), inspect.isclass)
        if issubclass(kind, BaseEstimator) and not inspect.isabstract(kind) and name[0] != "_"
    ]
    if wanted <= {*map(_full_name, usual)}:
        return wanted
    return wanted & {_full_name(kind) for _, kind in all_estimators()}


def _full_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__name__}"
