"""Asks a called model about frames of its inputs, and checks and counts its answers."""

import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext, redirect_stdout, suppress
from typing import Any

import numpy as np
import pandas as pd
from joblib import parallel_config
from numpy.typing import NDArray

from fairverify._errors import InputError, NeedsThreshold, listing
from fairverify._ir.arrays import Bools, Floats, Ints
from fairverify._ir.describe import value_text
from fairverify._ir.variables import Value
from fairverify._models.readers.called import ATTRIBUTE, Call, OpaqueModel
from fairverify._models.readers.stored import described, release_advice
from fairverify._sources.tables.values import Spelling, as_value

_MOST_CLASSES = 20
# From this many rows on, a model may use the threads that it was set up with.
_LARGE_CALL = 25_000
_GIVE_THRESHOLD = "Give --threshold, the least score that is accepted."


class Decider:
    def __init__(
        self,
        model: OpaqueModel,
        threshold: float | None,
        positive: Value | None,
        *,
        labels: dict[str, Any] | None = None,
        attributes: Sequence[str] = (),
        sparse: bool = False,
        misfit: Callable[[], str | None] = lambda: None,
    ) -> None:
        """`labels` has the frames' columns that are inputs, each with the model's label for it.

        `misfit` names what in the table may have made a call fail.
        """
        self._misfit = misfit
        self.model, self.threshold, self._positive = model, threshold, positive
        self._labels, self._attributes, self._sparse = labels, list(attributes), sparse
        self._own_classes = [each for each in map(as_value, model.classes) if each is not None]
        # Those of a model that lists none are added as they occur.
        self.classes = list(self._own_classes)
        self._listed = len(self.classes)
        # One for each row that the model was asked about.
        self.calls = 0
        if model.takes_attribute and not attributes:
            raise InputError(
                f"The model's predict takes `{ATTRIBUTE}`. Name the columns for that with "
                "--sensitive-features."
            )
        if threshold is not None:
            self._prepare_threshold()
        self.favourable()

    def decide(self, frame: Any) -> Ints:
        """Each row's index in `classes`."""
        self.refuse_chances()
        if self.threshold is not None:
            return self._reaches(self.scores(frame), self.threshold).astype(np.int16)
        answers = self._ask(self.model.predict, frame)
        if answers.shape[1] > 1:
            wrong = _wrong_shape(len(frame), f"the shape {answers.shape}", f" {_GIVE_THRESHOLD}")
            raise NeedsThreshold(*wrong.args)
        try:
            codes, distinct = pd.factorize(answers[:, 0], use_na_sentinel=False)
        except TypeError as error:
            raise InputError(
                "The model returned lists or other nested values. It must return one class per row."
            ) from error
        return np.take(np.array([*map(self._code, distinct)], np.int16), np.asarray(codes))

    def refuse_chances(self) -> None:
        if self.model.chances is not None:
            raise InputError(
                "The model decides at random, so two decisions that differ show nothing. Compare "
                "its groups' chances with `fairverify exact`."
            )

    def chances(self, frame: Any) -> Floats:
        """For a model that decides at random: each row's chance of the second class."""
        assert self.model.chances is not None
        found = self._ask(self.model.chances, frame)[:, -1].astype(np.float64)
        # Weights that add up to 1 may pass it by a rounding error.
        if not ((found >= -1e-9) & (found <= 1 + 1e-9)).all():
            raise InputError("The model gives chances that are not from 0 to 1. Fit it again.")
        return found.clip(0, 1)

    @property
    def score_name(self) -> str | None:
        """What `scores` gives, for reports. None if the model has only decisions."""
        if not self._listed:
            return None if self.threshold is None else "score"
        if self.model.probabilities is not None:
            return "probability"
        return None if self.model.margins is None else "decision_function"

    def scores(self, frame: Any) -> NDArray[Any]:
        """In the model's own float type. They speak for the second class, or the one asked for."""
        model = self.model
        own = model.probabilities or (model.margins if self._listed else None)
        found = self._ask(own or model.predict, frame)
        if found.dtype.kind not in "biuf" or np.isnan(found).any():
            raise InputError(
                "The model returned text or a missing value in place of a score. Make it score "
                "every row, or leave out --threshold."
            )
        width = found.shape[1]
        if width != self._listed and max(width, self._listed) > 2:
            raise _wrong_shape(len(frame), f"the shape {found.shape}", "")
        return found[:, self._scored if width > 2 else -1]

    def favourable(self) -> Value | None:
        """The class asked for, or the second of two. None where that is not known."""
        classes = self.ordered_classes()
        if self._positive is None:
            return classes[1] if len(classes) == 2 else None
        (index,) = Spelling().match([self._positive], classes)
        if index is None and len(classes) > 1:
            raise InputError(
                f"--positive {self._positive!r} is not one of the model's classes, "
                f"{listing(classes)}."
            )
        return self._positive if index is None else classes[index]

    def ordered_classes(self) -> list[Value]:
        """As the model lists them, or else sorted. One of 0 and 1 implies the other."""
        classes = self.classes
        if len(classes) == 1 and classes[0] in (0, 1):
            return [False, True] if isinstance(classes[0], bool) else [0, 1]
        in_order = sorted(classes, key=lambda label: (isinstance(label, str), label))
        return list(classes) if self._listed else in_order

    def all_classes(self) -> list[Value]:
        """With those that a threshold on one of them lumps together."""
        return self._own_classes or self.ordered_classes()

    def pair(self) -> tuple[Value, Value]:
        """Its two classes. Among more, the favourable one comes second, against all the rest."""
        classes = self.ordered_classes()
        if len(classes) == 2:
            return classes[0], classes[1]
        if (favourable := self.favourable()) is None:
            kind = "is multiclass, with" if len(classes) > 2 else "gives only"
            scores = "" if self._listed else f" Or are these scores? {_GIVE_THRESHOLD}"
            raise (InputError if self._listed else NeedsThreshold)(
                f"The model {kind} {listing(classes)}. Name the favourable one with --positive."
                + scores
            )
        return f"not {value_text(favourable)}", favourable

    def is_second(self, codes: Ints) -> Bools:
        second = self.pair()[1]
        return np.array([label == second for label in self.classes])[codes]

    def accepts(self, frame: Any) -> bool:
        with suppress(InputError):
            return bool(self._ask(self.model.chances or self.model.predict, frame).size)
        return False

    def finest(self, frame: Any) -> NDArray[Any] | None:
        """The answers that would show a change in the rows best. None if the model fails."""
        model = self.model
        with suppress(InputError):
            return self._ask(
                model.chances or model.probabilities or model.margins or model.predict, frame
            )
        return None

    def instability(self, frame: Any, most: int) -> str | None:
        """Whether some of the rows show decisions to depend on chance, or on the other rows."""
        rows = frame.iloc[np.unique(np.linspace(0, len(frame) - 1, most).astype(int))]
        decide = self.decide if self.model.chances is None else self._rounded_chances
        decisions = decide(rows)
        for decision in np.unique(decisions)[:_MOST_CLASSES]:
            if (decide(rows.iloc[decisions == decision].iloc[::-1]) != decision).any():
                is_random = any((decide(rows) != decisions).any() for _ in range(3))
                return "is random" if is_random else "looks at the other rows of a batch"
        return None

    def _rounded_chances(self, frame: Any) -> Ints:
        return np.rint(self.chances(frame) * 2**20).astype(np.int64)

    def _prepare_threshold(self) -> None:
        if self.model.chances is not None or self.score_name is None:
            raise InputError(
                "--threshold needs a score, but the model has no predict_proba or "
                "decision_function that its decisions follow. Leave it out."
            )
        self.classes = list(self.pair()) if self._listed else [0, 1]

    @property
    def _scored(self) -> int:
        """Among more than two classes, the place of the favourable one."""
        return self._own_classes.index(self.pair()[1])

    def _reaches(self, scores: NDArray[Any], threshold: float) -> Bools:
        are_shares = self.score_name == "probability" and ((scores >= 0) & (scores <= 1)).all()
        if are_shares and not 0 <= threshold <= 1:
            raise InputError(f"The threshold must be from 0 to 1, not {threshold}.")
        return scores >= threshold

    def _code(self, answer: Any) -> int:
        label = None if pd.isna(answer) is True else as_value(answer)
        if label is None:
            raise InputError(
                "The model returned a missing value in place of a decision. Make it decide every "
                "row."
            )
        # CatBoost lists the class True, and predicts "True".
        for code, known in enumerate(self.classes):
            if label == known or (self._listed and label == str(known)):
                return code
        is_score = isinstance(label, float) and not label.is_integer()
        if is_score or len(self.classes) == self._listed + _MOST_CLASSES:
            raise NeedsThreshold(f"The model returns scores, such as {label!r}. {_GIVE_THRESHOLD}")
        self.classes.append(label)
        return len(self.classes) - 1

    def _ask(self, function: Call, frame: Any) -> NDArray[Any]:
        """Run the user's code, for a row of answers to each row."""
        count = len(frame)
        self.calls += count
        rows, arguments = self._given(frame)
        try:
            with (
                warnings.catch_warnings(action="ignore"),
                # Threads would add a forest's trees in any order, so a tie might not replay.
                parallel_config(backend="sequential") if count < _LARGE_CALL else nullcontext(),
                # What a model prints must not end up in the JSON.
                redirect_stdout(sys.stderr),
            ):
                returned = function(rows, **arguments)
                answers = np.asarray(returned)
        except (InputError, MemoryError):
            raise
        except (Exception, SystemExit) as error:
            raise InputError(
                f"The model fails when called ({described(error)}). {self._advice(frame, error)}"
                + release_advice(self.model.notes)
            ) from error
        # A model that squeezes its output gives a scalar for one row.
        rows_back = len(answers) if answers.ndim else 1
        if rows_back != count or answers.ndim > 2 or not answers.size:
            one = f"one {type(returned).__name__}"
            raise _wrong_shape(count, f"the shape {answers.shape}" if answers.ndim else one, "")
        answers = answers.reshape(count, -1)
        if not isinstance(returned, pd.Series | pd.DataFrame):
            return answers
        return np.asarray(answers[self._places(function, frame, returned.index)])

    def _places(self, function: Call, frame: Any, labels: Any) -> Any:
        """A series that comes back with the rows' labels in another order is paired by label."""
        index = frame.index
        if labels.nlevels > index.nlevels:
            # `groupby.apply` puts each row's group in front of its label.
            labels = labels.droplevel([*range(labels.nlevels - index.nlevels)])
        if labels.equals(index) or labels.nlevels != index.nlevels:
            return slice(None)
        if not (labels.isin(index).all() and index.isin(labels).all()):
            return slice(None)
        if not labels.is_unique:
            raise InputError(
                "The model returns its rows in another order, and the frame's index has repeats, "
                "so they cannot be paired. Pass frame.reset_index(drop=True)."
            )
        places = labels.get_indexer(index)
        if labels.equals(pd.RangeIndex(len(labels))):
            # New row numbers look like sorted labels, until the rows have other labels.
            rows, arguments = self._given(frame.set_axis(index + 1))
            with suppress(Exception), redirect_stdout(sys.stderr):
                if function(rows, **arguments).index.get_level_values(-1)[0]:
                    return places
            return slice(None)
        return places

    def _given(self, frame: Any) -> tuple[Any, dict[str, Any]]:
        """Copies, since a model may change what it is given."""
        arguments = {}
        if self.model.takes_attribute:
            arguments[ATTRIBUTE] = frame[self._attributes].squeeze(axis=1).copy()
        rows = frame
        if self._labels is not None and [*self._labels.values()] != [*frame.columns]:
            rows = frame[list(self._labels)].set_axis(list(self._labels.values()), axis=1)
        if not self.model.takes_array:
            return rows.copy(), arguments
        if not self._sparse:
            return _array(rows), arguments
        from scipy.sparse import csr_matrix

        return csr_matrix(_array(rows)), arguments

    def _advice(self, frame: Any, error: BaseException) -> str:
        if misfit := self._misfit():
            return misfit
        if "datetime" in str(error).lower():
            return "Dates in a text file reach it as text. Give a Parquet file or a frame."
        names = listing(self._labels or frame.columns)
        if self.model.inputs is None:
            return (
                f"It was given {len(frame):,} rows of {names}. Choose its columns with --features."
            )
        return "Check that the table holds the values and types that it was trained on."


def _array(frame: Any) -> NDArray[Any]:
    kinds = set(frame.dtypes)
    if not all(kind.kind in "biuf" for kind in kinds):
        return np.array(frame, object)
    if all(isinstance(kind, np.dtype) for kind in kinds):
        return np.array(frame.to_numpy(np.result_type(*kinds)), order="C")
    return np.array(frame.to_numpy(np.float64, na_value=np.nan))


def _wrong_shape(count: int, found: str, hint: str) -> InputError:
    return InputError(
        f"For {count:,} rows the model returned {found}. It must return one value per row.{hint}"
    )
