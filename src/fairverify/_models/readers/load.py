"""Recognises a model by its content and hands it to the reader for its format."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from decimal import Decimal
from importlib import import_module
from pathlib import Path
from typing import Any

from fairverify._errors import InputError, Unreadable
from fairverify._files import StrPath, parse_json, read_bytes
from fairverify._models.readers import serialized
from fairverify._models.readers.called import OpaqueModel
from fairverify._models.readers.called_native import opaque_file, opaque_object
from fairverify._models.readers.reading import Reading, ReadOptions
from fairverify._models.readers.stored import check_json_size, described
from fairverify._progress import progress

Document = dict[str, Any]

# A test of the content, and `module.function` for a reader that takes it with the options.
_FILE_FORMATS: tuple[tuple[Callable[[bytes], object], str], ...] = (
    (re.compile(rb"\{[iUIlL#]").match, "xgboost.read_ubjson"),
    (re.compile(rb"(\xef\xbb\xbf)?tree\r?\n").match, "lightgbm.read_text"),
    (re.compile(rb"CBM1").match, "catboost.read_binary"),
    (re.compile(rb"\x08[\x01-\x1f]").match, "onnx_trees.read_onnx"),
)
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
}
_JSON_FORMATS: tuple[tuple[Callable[[Document], object], str], ...] = (
    (lambda document: document.get("format") == "fairverify-rules", "rules.read_rules"),
    (lambda document: "learner" in document, "xgboost.read_document"),
    (lambda document: "tree_info" in document, "lightgbm.read_document"),
    (lambda document: "features_info" in document, "catboost.read_document"),
    (lambda document: {"children_left", "threshold"} & {*document}, "json_tree.read_json_tree"),
)
_ESTIMATOR = "estimator.read_estimator"
_FORMAT_NAMES = (
    "skops, pickle, joblib, a JSON tree or rule list, XGBoost, LightGBM, CatBoost, ONNX or MLflow"
)
# What reading raises when a stored field is absent, or has the wrong type or size.
_DAMAGE = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError)
# Each flavour that stores the library's own file, and the key that names it.
_FILE_KEYS = {
    "sklearn": "pickled_model",
    **dict.fromkeys(("xgboost", "lightgbm", "catboost", "onnx", "statsmodels"), "data"),
}
_MOST_BYTES = 1 << 20


@dataclass(frozen=True)
class _Source:
    """A model whose format is known."""

    # `module.function`, and what that takes.
    reader: str
    payload: Any
    # Of the file, if it came from one.
    content: bytes | None = None
    notes: tuple[str, ...] = ()

    @property
    def sha256(self) -> str | None:
        return None if self.content is None else hashlib.sha256(self.content).hexdigest()

    def read(self, options: ReadOptions) -> Reading:
        module, _, function = self.reader.rpartition(".")
        if module not in ("xgboost", "estimator"):
            options.refuse_missing()
        read = getattr(import_module(f"{__package__}.{module}"), function)
        try:
            reading: Reading = read(self.payload, options)
        except _DAMAGE as error:
            # What another release saved is sound, if laid out differently.
            is_sound = self.reader == _ESTIMATOR and (self.content is None or self.notes)
            if isinstance(error, InputError) or not is_sound:
                raise
            raise Unreadable(f"It is not laid out as expected ({described(error)}).") from error
        model = replace(reading.model, notes=reading.model.notes + self.notes)
        return replace(reading, model=model, sha256=self.sha256, release_notes=self.notes)

    def opaque(self, options: ReadOptions, why: Unreadable | None) -> OpaqueModel:
        if self.reader == _ESTIMATOR:
            model = opaque_object(self.payload, options)
        else:
            assert why is not None
            content = self.content or json.dumps(self.payload).encode()
            model = opaque_file(self.reader.partition(".")[0], content, options, why)
        reason = None if why is None else str(why)
        return replace(model, reason=reason, sha256=self.sha256, notes=self.notes)


def read_model(source: object, options: ReadOptions) -> Reading:
    """Read a model from a path, or from a fitted estimator."""
    content = _content(source)
    with _explained(source), progress("Reading the model", None):
        return _recognised(source, content, options).read(options)


def open_model(
    source: object, options: ReadOptions, *, reads_objects: bool = True
) -> Reading | OpaqueModel:
    """Read a model, or else prepare to call it. Without `reads_objects`, only files are read."""
    content = _content(source)
    with _explained(source), progress("Reading the model", None):
        found = _recognised(source, content, options)
        if found.reader == _ESTIMATOR and not reads_objects:
            return found.opaque(options, None)
        try:
            return found.read(options)
        except Unreadable as why:
            return found.opaque(options, why)


def library_model(source: object, options: ReadOptions) -> OpaqueModel:
    """A model that was read, as its library calls it."""
    found = _recognised(source, _content(source), options)
    return found.opaque(options, Unreadable("No library is asked about this format."))


def _content(source: object) -> bytes | None:
    if not isinstance(source, str | os.PathLike):
        return None
    return read_bytes(model_file(source), "model")


def _recognised(source: object, content: bytes | None, options: ReadOptions) -> _Source:
    if content is None:
        return _of_object(source)
    if serialized.is_skops(content) or serialized.is_pickle(content):
        loaded, notes = serialized.load_object(content, options)
        return replace(_of_object(loaded), content=content, notes=notes)
    for recognises, reader in _FILE_FORMATS:
        if recognises(content):
            return _Source(reader, content, content)
    for start, advice in _REFUSED_FORMATS.items():
        if re.match(start, content):
            raise InputError(advice)
    # The byte-order marks and zero bytes of UTF-8, UTF-16 and UTF-32 may come first.
    if content.lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n")[:1] == b"{":
        check_json_size(content)
        try:
            document = parse_json(content)
        except ValueError as error:
            raise InputError(f"It is not valid JSON ({error}). Export it again.") from error
        if document.get("precision") == "exact" and "threshold" in document:
            document["threshold"] = json.loads(content, parse_float=Decimal)["threshold"]
        return replace(_of_object(document), content=content)
    state = "is not a model in a known format" if content.strip() else "is empty"
    raise InputError(f"It {state}. Give a file of {_FORMAT_NAMES}.")


def _of_object(source: object) -> _Source:
    serialized.refuse_bundle(source)
    if not isinstance(source, dict):
        return _Source(_ESTIMATOR, source)
    for recognises, reader in _JSON_FORMATS:
        if recognises(source):
            return _Source(reader, source)
    raise InputError(f"This JSON is not a model in a known format. Give {_FORMAT_NAMES}.")


@contextmanager
def _explained(source: object) -> Iterator[None]:
    """Name the file in every error, and report damage as bad input."""
    is_file = isinstance(source, str | os.PathLike)
    start = f"Cannot use the model {str(source)!r}. " if is_file else ""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{start}{error}") from error.__cause__
    except _DAMAGE as error:
        detail = described(error)
        raise InputError(
            f"{start}The model is damaged, or stored in a layout that is not supported ({detail}). "
            "Export it again."
        ) from error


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
