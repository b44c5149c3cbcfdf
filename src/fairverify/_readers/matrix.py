"""The columns that flow through a pipeline, as features of the raw inputs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fairverify._readers.features import HELD_AS_FLOAT32, Feature, Step
from fairverify._readers.reading import ReadOptions


@dataclass(frozen=True)
class Matrix:
    features: tuple[Feature, ...]
    # One per feature. They decide in which float type the next step computes.
    dtypes: tuple[np.dtype[Any], ...]
    # A sparse matrix leaves its zeros out, and XGBoost reads those as missing.
    sparse: bool = False
    # Features that some step computed and a later one dropped.
    unused: tuple[Feature, ...] = ()

    @classmethod
    def of_inputs(cls, names: Sequence[str], options: ReadOptions, *, frame: bool) -> "Matrix":
        narrow = [options.is_float32(name) for name in names]
        features = tuple(
            Feature(name, (HELD_AS_FLOAT32,) if is_narrow else ())
            for name, is_narrow in zip(names, narrow, strict=True)
        )
        dtypes = tuple(
            np.dtype("float32" if is_narrow else options.short_type(name) or "float64")
            for name, is_narrow in zip(names, narrow, strict=True)
        )
        matrix = cls(features, dtypes)
        return matrix if frame else matrix.as_array()

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of one array that holds every column."""
        return np.result_type(*set(self.dtypes)) if self.dtypes else np.dtype(np.float64)

    @property
    def float_dtype(self) -> np.dtype[Any]:
        """The type in which scikit-learn computes on these columns."""
        return self.dtype if self.dtype in (np.float16, np.float32) else np.dtype(np.float64)

    def as_array(self) -> "Matrix":
        return replace(self, dtypes=(self.dtype,) * len(self.dtypes))

    def then(self, *steps: Step) -> "Matrix":
        return replace(self, features=tuple(feature.then(*steps) for feature in self.features))

    def take(self, indices: Iterable[int]) -> "Matrix":
        """Some of the columns, as the input of one branch."""
        chosen = list(indices)
        features = tuple(self.features[index] for index in chosen)
        return Matrix(features, tuple(self.dtypes[index] for index in chosen), self.sparse)

    def without(self, kept: Iterable[int]) -> tuple[Feature, ...]:
        """The unused features once only these columns are kept."""
        chosen = set(kept)
        return self.unused + tuple(f for at, f in enumerate(self.features) if at not in chosen)

    def becomes(self, features: Iterable[Feature], dtype: Any, *, sparse: bool) -> "Matrix":
        """A step's output, all of one type."""
        made = tuple(features)
        return Matrix(made, (np.dtype(dtype),) * len(made), sparse, self.unused)
