"""Chooses the writer for a model, and the format of the file that it writes."""

import hashlib
import os
import pickle
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from importlib import import_module
from importlib.util import find_spec
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import ZipFile

import numpy as np

from fairverify._errors import InputError
from fairverify._files import StrPath, file_name, parse_json, read_bytes, write_whole
from fairverify._ir.arrays import Floats
from fairverify._ir.model import LEAF, Model, SoftVote
from fairverify._models.readers.cuts import Threshold
from fairverify._models.readers.load import model_file, read_model
from fairverify._models.readers.pipelines import known_type, unwrapped
from fairverify._models.readers.reading import Reading, ReadOptions
from fairverify._models.readers.serialized import import_skops, is_pickle, is_skops
from fairverify._models.readers.stored import decode_ubjson, described
from fairverify._models.writers import additive, lightgbm, scikit, xgboost
from fairverify._models.writers.editable import Editable
from fairverify._outputs import MARK

SUPPORTED = (
    "`repair` writes scikit-learn's decision trees, random forests, extra trees and both kinds of "
    "gradient boosting, XGBoost and LightGBM models saved with `save_model`, and the linear "
    "models, EBMs and scorecards that can be read."
)
_SCIKIT: dict[str, Callable[[Any], Editable]] = {
    "sklearn.DecisionTreeClassifier": scikit.edit_shares,
    "sklearn.ExtraTreeClassifier": scikit.edit_shares,
    "sklearn.RandomForestClassifier": scikit.edit_shares,
    "sklearn.ExtraTreesClassifier": scikit.edit_shares,
    "sklearn.GradientBoostingClassifier": scikit.edit_gradient_boosting,
    "sklearn.HistGradientBoostingClassifier": scikit.edit_histogram_boosting,
}
_XGBOOST = ("xgboost.Booster", "xgboost.XGBModel")
_LIGHTGBM = ("lightgbm.Booster", "lightgbm.LGBMModel")
# The formats, each by the ending that names it best.
_ENDINGS = {".pickle": ".pkl", ".joblib": ".pkl"}
_ENDINGS |= {ending: ending for ending in (".skops", ".pkl", ".json", ".ubj", ".txt")}
Formats = dict[str, Callable[[Any], bytes]]


@dataclass(frozen=True, eq=False)
class Written:
    # An object of the original's type. For a library's own file, what that library loads from the
    # new one or, if it is not installed, the content.
    model: Any
    content: bytes
    # Of that content. It has an estimator wherever the library is installed.
    reading: Reading
    # The original's trees with the new leaves.
    leaves: Model

    def save(self, out: StrPath | None) -> dict[str, Any]:
        """Write the file, if one is named, and describe it."""
        if out:
            write_whole(out, self.content)
        return {
            "name": file_name(out),
            "sha256": hashlib.sha256(self.content).hexdigest() if out else None,
            "is_checked_by_library": self.reading.estimator is not None,
        }


@dataclass(frozen=True, eq=False)
class Writer:
    editable: Editable
    reading: Reading
    options: ReadOptions
    ending: str
    serialise: Callable[[Any], bytes]
    # The library that has a loader of its own for this format, if one does.
    library: str | None

    @property
    def cutoff(self) -> float:
        """The sum of `editable.scores` above which the second class wins."""
        model, trees = self.reading.model, self.editable.trees
        if model.kind == "tree":
            estimator = self.reading.estimator
            own = None if estimator is None else unwrapped(estimator).threshold
            threshold = Threshold.asked(self.options, on_score=False) or own or Threshold(0.5)
            return threshold.value if threshold.positive else 1 - threshold.value
        if isinstance(model.scoring, SoftVote):
            return len(trees) / 2
        # A forest that cuts the first class's share is read with other leaves than it stores.
        leaves = [int((tree.split == LEAF).argmax()) for tree in model.trees]
        stored = sum(t.value[t.order[at]] * t.scale for t, at in zip(trees, leaves, strict=True))
        read = sum(tree.value[at, 0] for tree, at in zip(model.trees, leaves, strict=True))
        return float(model.scoring.cutoff - model.scoring.base + stored - read)

    def write(self, scores: Floats) -> Written:
        """The model with these scores, saved and loaded again. Its splits must be the same."""
        model = self.editable.changed(scores)
        try:
            content = self.serialise(model)
        except Exception as error:
            raise InputError(
                f"The model cannot be saved as a {self.ending} file ({described(error)}). Give "
                "--out another ending, such as .skops or .joblib."
            ) from error
        # The content is our own copy of a model that is already loaded.
        types = import_skops().get_untrusted_types(data=content) if is_skops(content) else ()
        options = replace(
            self.options,
            trust_pickle=True,
            trust_type=types,
            name_inputs=lambda _: self.reading.inputs,
        )
        with TemporaryDirectory() as folder:
            path = Path(folder, f"repaired{self.ending}")
            path.write_bytes(content)
            is_loaded = self.library is not None and find_spec(self.library) is not None
            try:
                reading = read_model(self._loaded(path) if is_loaded else path, options)
            except InputError as error:
                cause = str(error).replace(str(path), path.name)
                raise InputError(f"The repaired model cannot be read back. {cause}") from error
        if self.reading.terms:
            # Its trees follow from its scores, and so may be others now.
            old, ends = self.reading.model, np.cumsum([len(t.left) for t in self.editable.trees])
            values = zip(old.trees, np.split(scores[:, None], ends[:-1]), strict=True)
            trees = tuple(replace(tree, value=value) for tree, value in values)
            return Written(model, content, reading, replace(old, trees=trees))
        if not _have_same_splits(self.reading, reading):
            raise InputError(
                f"A {self.ending} file does not keep all that this model decides by, such as its "
                "marker for missing values. Give --out a name that ends in .skops or .joblib."
            )
        if self.reading.estimator is None and self.library:
            model = reading.estimator if is_loaded else content
        return Written(model, content, reading, reading.model)

    def _loaded(self, path: Path) -> Any:
        return import_module(str(self.library)).Booster(model_file=str(path))


def open_writer(source: Any, reading: Reading, options: ReadOptions, out: StrPath | None) -> Writer:
    """The ending of `out` names the format. Any other ending keeps the source's own."""
    is_file = isinstance(source, str | os.PathLike)
    content = read_bytes(model_file(source), "model") if is_file else b""
    if isinstance(scoring := reading.model.scoring, SoftVote) and scoring.lead is not None:
        raise _refusal(f"{reading.model.description} model with a score for each class")
    if reading.estimator is None:
        editable, formats, library = _stored(content if is_file else source, reading)
    else:
        editable, formats, library = _live(reading)
    ending = next(iter(formats))
    # skops cannot save every model, and is slow. It is not needed where no file is kept.
    if is_pickle(content) or (ending == ".skops" and not out):
        ending = ".pkl"
    asked = Path(out or "").suffix.lower()
    if asked in _ENDINGS and not (is_file and asked == Path(source).suffix.lower()):
        ending = _ENDINGS[asked]
    if ending not in formats:
        raise InputError(
            f"This model cannot be saved as a {asked} file. Give --out a name that ends in "
            f"{' or '.join(formats).replace('.pkl', '.joblib')}."
        )
    own = None if ending in (".skops", ".pkl") else library
    return Writer(editable, reading, options, ending, formats[ending], own)


def _stored(source: Any, reading: Reading) -> tuple[Editable, Formats, str | None]:
    """A library's own file, or its parsed JSON. The first format is the source's."""
    description = reading.model.description
    is_bytes = isinstance(source, bytes)
    if description.startswith("LightGBM") and is_bytes and b"\nend of trees" in source:
        return lightgbm.edit_text(source.decode("utf-8-sig")), {".txt": lightgbm.encode}, "lightgbm"
    if description.startswith("XGBoost"):
        formats: Formats = {".json": xgboost.encode_json, ".ubj": xgboost.encode_ubjson}
        if is_bytes and source[1] in b"iUIlL#":
            source, formats = decode_ubjson(source), dict(reversed(formats.items()))
        document = parse_json(source) if isinstance(source, bytes) else source
        return xgboost.edit_document(document, len(reading.model.trees)), formats, "xgboost"
    if description == "decision tree":
        document = parse_json(source) if is_bytes else source
        return scikit.edit_json_tree(document), {".json": xgboost.encode_json}, None
    raise _refusal(f"{description} model in this format")


def _live(reading: Reading) -> tuple[Editable, Formats, str | None]:
    estimator = reading.estimator
    parts = unwrapped(estimator)
    cards = (step for step in parts.transformers if known_type(step, ["optbinning.Scorecard"]))
    classifier = next(cards, parts.classifier)
    lineage = {f"{c.__module__.partition('.')[0]}.{c.__name__}" for c in type(classifier).__mro__}
    native: Formats = {}
    if lineage.intersection(_XGBOOST):
        editable, library = xgboost.edit_live(classifier, len(reading.model.trees)), "xgboost"
        native = {".json": xgboost.saved_as(".json"), ".ubj": xgboost.saved_as(".ubj")}
    elif lineage.intersection(_LIGHTGBM):
        editable, library = lightgbm.edit_live(classifier), "lightgbm"
        native = {".txt": lightgbm.encode}
    elif names := lineage.intersection(_SCIKIT):
        editable, library = _SCIKIT[min(names)](classifier), None
    elif reading.terms and hasattr(parts.classifier, "classes_"):
        editable, library = additive.edit(classifier, reading), None
    else:
        raise _refusal(type(classifier).__name__)

    def in_its_wrappers(values: Any) -> Any:
        return deepcopy(estimator, {id(classifier): editable.with_values(values)})

    formats: Formats = {".skops": _as_skops, ".pkl": _as_pickle}
    if classifier is estimator:
        formats = native | formats if type(estimator).__name__ == "Booster" else formats | native
    return replace(editable, with_values=in_its_wrappers), formats, library


def _as_skops(model: Any) -> bytes:
    with ZipFile(content := BytesIO(import_skops().dumps(model)), "a") as archive:
        archive.comment = MARK.encode()
    return content.getvalue()


def _as_pickle(model: Any) -> bytes:
    # Nothing after a pickle's last opcode is read.
    return pickle.dumps(model) + MARK.encode()


def _refusal(what: str) -> InputError:
    return InputError(f"Cannot repair this {what}. {SUPPORTED}")


def _have_same_splits(old: Reading, new: Reading) -> bool:
    first, second = old.model, new.model
    if (first.variables, first.splits) != (second.variables, second.splits):
        return False
    return len(first.trees) == len(second.trees) and all(
        np.array_equal(getattr(one, field), getattr(other, field))
        for one, other in zip(first.trees, second.trees, strict=True)
        for field in ("left", "right", "split")
    )
