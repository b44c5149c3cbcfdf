"""Transformers that turn categories, or bins of a number, into codes and indicators."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fairverify._errors import InputError
from fairverify._readers.features import (
    REFUSE_INFINITE,
    REFUSE_MISSING,
    Feature,
    Step,
    as_level,
    code_indicator,
    flag,
    is_nan,
    lookup,
)
from fairverify._readers.matrix import Matrix

# The code of a value for which every indicator is 0.
_NO_GROUP = -1


def read_one_hot(encoder: Any, matrix: Matrix) -> Matrix:
    features: list[Feature] = []
    coded = []
    for index, (feature, categories) in enumerate(_columns(encoder, matrix)):
        groups = _groups(encoder, index, len(categories))
        unseen = None if encoder.handle_unknown == "error" else _NO_GROUP
        if encoder.handle_unknown in ("infrequent_if_exist", "warn") and _rare(encoder, index):
            unseen = max(groups)
        drop = None if encoder.drop_idx_ is None else encoder.drop_idx_[index]
        kept = sorted(set(groups) - ({groups[drop]} if drop is not None else set()))
        coded.append(_coded(feature, categories, groups, unseen))
        features += (coded[-1].then(code_indicator(group)) for group in kept)
    output = matrix.becomes(features, encoder.dtype, sparse=bool(encoder.sparse_output))
    return replace(output, unused=(*output.unused, *coded))


def read_ordinal(encoder: Any, matrix: Matrix) -> Matrix:
    features = []
    unseen = encoder.unknown_value if encoder.handle_unknown == "use_encoded_value" else None
    for index, (feature, categories) in enumerate(_columns(encoder, matrix)):
        has_missing = is_nan(categories[-1])
        groups = _groups(encoder, index, len(categories) - has_missing)
        codes = np.array(groups + [encoder.encoded_missing_value] * has_missing)
        features.append(_coded(feature, categories, codes.astype(encoder.dtype).tolist(), unseen))
    return matrix.becomes(features, encoder.dtype, sparse=False)


def read_target_encoder(encoder: Any, matrix: Matrix) -> Matrix:
    if encoder.target_type_ == "multiclass":
        raise InputError("A TargetEncoder fitted on more than two classes is not supported.")
    features = (
        _coded(feature, categories, means.tolist(), float(encoder.target_mean_))
        for (feature, categories), means in zip(
            _columns(encoder, matrix), encoder.encodings_, strict=True
        )
    )
    return matrix.becomes(features, np.float64, sparse=False)


def read_bins(discretizer: Any, matrix: Matrix) -> Matrix:
    dtype = np.dtype(discretizer.dtype or (np.float32 if matrix.dtype == np.float32 else float))
    features = []
    for feature, edges in zip(matrix.features, discretizer.bin_edges_, strict=True):
        binned = feature.then(REFUSE_MISSING, REFUSE_INFINITE, _bin_number(edges[1:-1], dtype))
        if discretizer.encode == "ordinal":
            features.append(binned)
        else:
            features += (binned.then(flag(number)) for number in range(len(edges) - 1))
    return matrix.becomes(features, dtype, sparse=discretizer.encode == "onehot")


def _columns(encoder: Any, matrix: Matrix) -> Iterator[tuple[Feature, Sequence[Any]]]:
    return zip(matrix.features, encoder.categories_, strict=True)


def _rare(encoder: Any, index: int) -> bool:
    rare = getattr(encoder, "infrequent_categories_", None)
    return rare is not None and rare[index] is not None


def _groups(encoder: Any, index: int, count: int) -> list[int]:
    """Each category's code. The infrequent ones share the last."""
    if not _rare(encoder, index):
        return list(range(count))
    groups: list[int] = encoder._default_to_infrequent_mappings[index].tolist()
    return groups


def _coded(
    feature: Feature, categories: Sequence[Any], codes: Sequence[float], unseen: float | None
) -> Feature:
    pairs = list(zip(map(as_level, categories), codes, strict=True))
    known = {level: code for level, code in pairs if not is_nan(level)}
    if None in known and len(known) < len(pairs):
        raise InputError(
            f"The encoder of {feature.column!r} treats None and NaN as two categories, which a "
            "table cannot tell apart. Write missing values one way and train the model again."
        )
    missing = next((code for level, code in pairs if is_nan(level)), unseen)
    return feature.then(REFUSE_INFINITE, lookup(known, unseen=unseen, missing=missing))


def _bin_number(edges: Any, dtype: np.dtype[Any]) -> Step:
    ordered = np.array(edges, np.float64)
    return Step(
        lambda values: np.where(
            np.isnan(values), math.nan, ordered.searchsorted(values.astype(dtype), "right")
        )
    )
