"""Which of a skops file's types are scikit-learn's own estimators, found without loading them all.

To list the estimators that it trusts, importing skops imports every module of scikit-learn and
what those can use, such as Dask and pytest. That takes longer than the rest of a short run.
"""

import inspect
import sys
from collections.abc import Collection
from importlib import import_module
from typing import Any

from fairverify import _process

_USUAL_PACKAGES = ("compose", "ensemble", "impute", "pipeline", "preprocessing", "tree")


def import_skops() -> Any:
    """`skops.io`. In our own process it trusts no estimator unless told to."""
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

    own = {name for name in names if name.startswith("sklearn.")}
    packages = {name.split(".")[1] for name in own}.intersection(_USUAL_PACKAGES)
    found = {
        _full_name(kind)
        for package in packages
        for name, kind in inspect.getmembers(import_module(f"sklearn.{package}"), inspect.isclass)
        if issubclass(kind, BaseEstimator) and not inspect.isabstract(kind) and name[0] != "_"
    }
    return own & (found if own <= found else {_full_name(kind) for _, kind in all_estimators()})


def _full_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__name__}"
