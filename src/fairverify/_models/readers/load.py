"""Recognises a model by its content and hands it to the reader for its format."""

import hashlib
import json
import os
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from decimal import Decimal
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from fairverify._clock import progress
from fairverify._errors import InputError, Unreadable, described, listing
from fairverify._files import StrPath, parse_json, read_bytes
from fairverify._models.readers import (
    additive,
    catboost,
    lightgbm,
    rules,
    scikit_trees,
    serialized,
    xgboost,
)
from fairverify._models.readers.called import (
    library_call,
    opaque_file,
    opaque_object,
    require_model,
)
from fairverify._models.readers.draft import Draft, Threshold
from fairverify._models.readers.onnx import read_onnx
from fairverify._models.readers.pipelines import (
    check_fitted,
    first_step,
    known_type,
    step_type,
    transformed,
    unwrapped,
)
from fairverify._models.readers.reading import OpaqueModel, Reading, ReadOptions
from fairverify._models.readers.trees import check_json_size, two_classes

Reader = Callable[[Any, ReadOptions], Reading]

# By how a file starts: its reader, and the package that can call what that cannot read.
_FILE_FORMATS: dict[bytes, tuple[Reader, str]] = {
    rb"\{[iUIlL#]": (xgboost.read_ubjson, "xgboost"),
    rb"(\xef\xbb\xbf)?tree\r?\n": (lightgbm.read_text, "lightgbm"),
    rb"CBM1": (catboost.read_binary, "catboost"),
    rb"\x08[\x01-\x1f]": (read_onnx, "onnxruntime"),
}
# The same, by a key that a JSON object has.
_JSON_FORMATS: dict[str, tuple[Reader, str | None]] = {
    "learner": (xgboost.read_document, "xgboost"),
    "tree_info": (lightgbm.read_document, None),
    "features_info": (catboost.read_document, "catboost"),
    "children_left": (scikit_trees.read_json_tree, None),
    "threshold": (scikit_trees.read_json_tree, None),
}
# How the formats that cannot be used start, each with the way out.
_REFUSED_FORMATS = {
    rb"(?s)binf|bs64|.{140,190}\0{7}gbtree": (
        "It is in XGBoost's old binary format, which XGBoost 3.1 and later cannot load either. "
        "With an earlier one (pip install 'xgboost<3.1'), convert it: "
        "xgboost.Booster(model_file=PATH).save_model('model.json')"
    ),
    rb'booster\[0\]:|\[\s*\{\s*"nodeid"': (
        "It comes from XGBoost's `dump_model`, which leaves out the base score. Save the model "
        "with `save_model`."
    ),
    rb"(?s)[^<{]{0,9}(<.{0,9999}?)?<\0?([\w\0]+:\0?)?P\0?M\0?M\0?L\b": (
        "It is a PMML file, which FairVerify does not read. Give the model that it was exported "
        "from, or in Python a function that scores a frame with your PMML engine. Or add its "
        "scores to the table, and run `fairverify audit --scores`."
    ),
    rb"\s*\Z": "It is empty. Save the model again.",
}
_UNKNOWN_FORMAT = (
    "It is not a model in a known format. Give skops, pickle, joblib, a JSON tree or rule list, "
    "XGBoost, LightGBM, CatBoost, ONNX or MLflow."
)
# What reading raises when a stored field is absent, or has the wrong type or size.
_DAMAGE = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError)
# Each MLflow flavour that stores the library's own file, and the key that names it.
_FILE_KEYS = {
    "sklearn": "pickled_model",
    **dict.fromkeys(("xgboost", "lightgbm", "catboost", "onnx", "statsmodels"), "data"),
}
_MOST_BYTES = 1 << 20
_LINEAR = (
    "sklearn.LogisticRegression sklearn.LogisticRegressionCV sklearn.SGDClassifier "
    "sklearn.RidgeClassifier sklearn.RidgeClassifierCV sklearn.LinearSVC sklearn.Perceptron "
    "sklearn.PassiveAggressiveClassifier sklearn.LinearDiscriminantAnalysis"
)
# A name with `*` stands for the classifier and for the regressor.
_FAMILIES: dict[str, Callable[[Any, Draft], Reading]] = {
    "sklearn.DecisionTree* sklearn.ExtraTree*": scikit_trees.read_single_tree,
    "sklearn.RandomForest* sklearn.ExtraTrees*": scikit_trees.read_forest,
    "imblearn.BalancedRandomForestClassifier": scikit_trees.read_forest,
    "sklearn.Bagging*": scikit_trees.read_bagging,
    "sklearn.GradientBoosting*": scikit_trees.read_gradient_boosting,
    "sklearn.HistGradientBoosting*": scikit_trees.read_histogram_boosting,
    "sklearn.AdaBoostClassifier imblearn.RUSBoostClassifier": scikit_trees.read_adaboost,
    "xgboost.XGB* xgboost.XGBRF* xgboost.XGBRanker xgboost.Booster": xgboost.read_object,
    "lightgbm.LGBM* lightgbm.LGBMRanker lightgbm.Booster": lightgbm.read_object,
    "catboost.CatBoost* catboost.CatBoostRanker": catboost.read_object,
    "interpret.ExplainableBoosting* interpret.DPExplainableBoosting*": additive.read_ebm,
    _LINEAR: additive.read_linear,
}
_READERS = {
    name.replace("*", task): reader
    for names, reader in _FAMILIES.items()
    for name in names.split()
    for task in ("Classifier", "Regressor")
}


@dataclass
class _Recognised:
    """A model whose format is known."""

    payload: Any
    reader: Reader
    package: str | None = None
    # Of the file, if it came from one.
    content: bytes | None = None
    # Which other release saved it, if one did.
    notes: tuple[str, ...] = ()

    @property
    def sha256(self) -> str | None:
        return None if self.content is None else hashlib.sha256(self.content).hexdigest()

    def read(self, options: ReadOptions) -> Reading:
        is_object = self.reader is read_estimator
        if not is_object and self.package != "xgboost":
            options.refuse_missing()
        try:
            reading = self.reader(self.payload, options)
        except _DAMAGE as error:
            # What another release saved is sound, if laid out differently.
            is_sound = is_object and (self.content is None or self.notes)
            if isinstance(error, InputError) or not is_sound:
                raise
            raise Unreadable(f"It is not laid out as expected ({described(error)}).") from error
        if reading.live:
            reading.live.notes = self.notes
        model = replace(reading.model, notes=reading.model.notes + self.notes)
        return replace(reading, model=model, sha256=self.sha256)

    def opaque(self, options: ReadOptions, why: str | None) -> OpaqueModel:
        if self.reader is read_estimator:
            model = opaque_object(self.payload, options)
        elif self.package is None:
            raise Unreadable(why)
        elif find_spec(self.package) is None:
            raise InputError(f"{why} To have the model called, install {self.package}.")
        else:
            content = self.content or json.dumps(self.payload).encode()
            try:
                model = opaque_file(self.package, content, options)
            except InputError:
                raise
            except Exception as error:
                raise InputError(f"{why} Nor can it be called ({described(error)}).") from error
        return replace(model, reason=why, sha256=self.sha256, notes=self.notes)


def read_model(source: object, options: ReadOptions) -> Reading:
    """Read a model from a path, or from a fitted estimator."""
    with _opened(source, options) as found:
        return found.read(options)


def open_model(
    source: object, options: ReadOptions, *, reads_objects: bool = True
) -> Reading | OpaqueModel:
    """Read a model, or else prepare to call it. Without `reads_objects`, only files are read."""
    with _opened(source, options) as found:
        if found.reader is read_estimator and not reads_objects:
            return found.opaque(options, None)
        try:
            return found.read(options)
        except Unreadable as why:
            return found.opaque(options, str(why))


def library_model(source: object, options: ReadOptions) -> OpaqueModel:
    """A model that was read, as its library calls it."""
    with _opened(source, options) as found:
        return found.opaque(options, "Its scores are needed.")


@contextmanager
def _opened(source: object, options: ReadOptions) -> Iterator[_Recognised]:
    """Recognise a model. Every error then names the file, and damage counts as bad input."""
    start, content = "", None
    if isinstance(source, str | os.PathLike):
        start = f"Cannot use the model {str(source)!r}. "
        content = read_bytes(model_file(source), "model")
    try:
        with progress("Reading the model", None):
            found = _of_object(source) if content is None else _of_file(content, options)
            yield replace(found, content=content)
    except InputError as error:
        raise type(error)(f"{start}{error}") from error.__cause__
    except _DAMAGE as error:
        raise InputError(
            f"{start}The model is damaged, or stored in a layout that is not supported "
            f"({described(error)}). Export it again."
        ) from error


def _of_file(content: bytes, options: ReadOptions) -> _Recognised:
    if serialized.is_skops(content) or serialized.is_pickle(content):
        loaded, notes = serialized.load_object(content, options)
        return replace(_of_object(loaded), notes=notes)
    for start, known in _FILE_FORMATS.items():
        if re.match(start, content):
            return _Recognised(content, *known)
    for start, advice in _REFUSED_FORMATS.items():
        if re.match(start, content):
            raise InputError(advice)
    # The byte-order marks and zero bytes of UTF-8, UTF-16 and UTF-32 may come first.
    if content.lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n")[:1] != b"{":
        raise InputError(_UNKNOWN_FORMAT)
    check_json_size(content)
    try:
        document = parse_json(content)
    except ValueError as error:
        raise InputError(f"It is not valid JSON ({error}). Export it again.") from error
    if document.get("precision") == "exact" and "threshold" in document:
        document["threshold"] = json.loads(content, parse_float=Decimal)["threshold"]
    return _of_object(document)


def _of_object(source: Any) -> _Recognised:
    """Recognise an estimator or a parsed JSON file."""
    parts = dict(enumerate(source)) if isinstance(source, list | tuple) else source
    # What lies beside the model, such as a scaler or a threshold, may be part of the decision.
    for key in parts if isinstance(parts, dict) else ():
        if hasattr(parts[key], "predict"):
            raise InputError(
                f"It holds a {type(source).__name__} of {listing(parts)}. Save the model alone, as "
                f"in joblib.dump(bundle[{key!r}], path). Put any preprocessing in a Pipeline with "
                "it, and give any cut-off as --threshold."
            )
    if not isinstance(source, dict):
        return _Recognised(source, read_estimator)
    if source.get("format") == rules.FORMAT:
        return _Recognised(source, rules.read_rules)
    for key, known in _JSON_FORMATS.items():
        if key in source:
            return _Recognised(source, *known)
    raise InputError(_UNKNOWN_FORMAT)


def model_file(path: StrPath) -> StrPath:
    """The path itself or, for an MLflow folder, the model's file there. Nothing else is loaded."""
    if not Path(path).is_dir():
        return path
    import yaml

    start = f"Cannot use the MLflow model {os.fspath(path)!r}."
    content = read_bytes(Path(path, "MLmodel"), "MLflow model", _MOST_BYTES)
    try:
        flavours = yaml.safe_load(content)["flavors"]
        names = [flavours[name][key] for name, key in _FILE_KEYS.items() if name in flavours]
        is_wrapped = "python_model" in flavours.get("python_function", ())
        files = [Path(path, name) for name in names]
    except (yaml.YAMLError, *_DAMAGE):
        raise InputError(f"{start} Its MLmodel file is damaged. Log the model again.") from None
    if is_wrapped or not files:
        raise InputError(
            f"{start} It holds Python code of its own, or none of the flavours "
            f"{', '.join(_FILE_KEYS)}. In Python, pass mlflow.pyfunc.load_model(path) as the model."
        )
    if any(Path(name).is_absolute() or ".." in Path(name).parts for name in names):
        raise InputError(f"{start} It names a file outside its folder. Give that file itself.")
    return files[0]


def read_estimator(estimator: Any, options: ReadOptions) -> Reading:
    """Read a fitted object, and keep the way to call it for the check against `predict`."""
    name = _family(unwrapped(estimator).classifier, options)
    if unwrapped(estimator).transformers:
        # An unknown step need not show that it is fitted, nor on what.
        step_type(first_step(estimator))
        check_fitted(first_step(estimator))
    live = library_call(estimator, options)
    if live.inputs is None:
        raise Unreadable("The model does not say which inputs it takes.")
    parts = unwrapped(live.source)
    classifier, is_lightgbm = parts.classifier, name.startswith("lightgbm")
    if is_lightgbm:
        options = lightgbm.with_whole_types(lightgbm.dump(classifier, 1), options)
    matrix = options.matrix(live.inputs, frame=not live.takes_array)
    draft = Draft(options, live.inputs, transformed(parts.transformers, matrix))
    check_fitted(classifier, len(draft.matrix.features))

    draft.stores_classes = not name.endswith(("Regressor", "Ranker", "Booster"))
    classes = list(classifier.classes_) if draft.stores_classes else live.classes
    draft.classes = two_classes(classes or (0, 1))
    # With an objective of the user's, even LightGBM's classifier predicts raw scores.
    gives_scores = not classes or (is_lightgbm and callable(getattr(classifier, "objective_", "")))
    if options.threshold is None or gives_scores or live.probabilities:
        draft.threshold = Threshold.asked(options, on_score=gives_scores) or parts.threshold
    else:
        draft.threshold = Threshold(options.threshold, response="decision_function")
    with warnings.catch_warnings(action="ignore"):
        reading = _READERS[name](classifier, draft)

    live.classes = classes
    live.takes_array = options.is_sparse or (live.takes_array and not reading.category_typed)
    reading.live = live
    reading.guesses += [guess for guess in live.guesses if guess not in reading.guesses]
    if parts.transformers or options.minds_whole_types:
        reading.short_types = {
            key: kind for key in live.inputs if (kind := options.short_type(key))
        }
    if parts.transformers:
        reading.forgot_missing = reading.spaces_as_underscores = False
    if hasattr(estimator, "binning_process_"):
        reading.model = replace(reading.model, description="optbinning scorecard")
    elif gives_scores and name.startswith("sklearn"):
        reading.model = replace(reading.model, description=f"{reading.model.description} regressor")
    return reading


def _family(classifier: Any, options: ReadOptions) -> str:
    """The class as which a classifier is read, if it is."""
    if (name := known_type(classifier, _READERS)) is None:
        require_model(classifier)
        what = type(classifier).__name__ if hasattr(classifier, "predict") else "A function"
        raise Unreadable(f"{what} is not a supported tree or additive model.")
    check_fitted(classifier)
    if not options.reads_additive and _READERS[name] in (additive.read_linear, additive.read_ebm):
        raise Unreadable("Only its decisions on the table's rows are needed.")
    if getattr(classifier, "n_outputs_", 1) != 1:
        raise Unreadable(f"The model predicts {classifier.n_outputs_} outputs.")
    return name
