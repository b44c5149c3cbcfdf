"""Asks a live model about frames of its inputs, and checks that each answer belongs to its row."""

import re
import sys
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import nullcontext, redirect_stdout, suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from joblib import parallel_config
from numpy.typing import NDArray

from fairverify._errors import InputError, NeedsThreshold, described, listing
from fairverify._ir.arrays import Bools, Floats, Ints
from fairverify._ir.variables import Value, value_text
from fairverify._models.frames import as_array
from fairverify._models.readers.features import printed_as
from fairverify._models.readers.reading import ATTRIBUTE, Call, OpaqueModel, ReadOptions
from fairverify._sources.tables.columns import is_a
from fairverify._sources.tables.values import Spelling, as_value

ROWS_CHECKED, _MOST_CLASSES = 1_000, 20
# From this many rows on, a model may use the threads that it was set up with.
_LARGE_CALL = 25_000
_GIVE_THRESHOLD = "Give --threshold, the least score that is accepted."
_ONE_PER_ROW = "It must return one value per row."
_WORD = re.compile(r"[^\W\d_]+|-?\d+(?:\.\d+)?|.")
_DECISION = re.compile(r"(y_?)?pred(ict(ed|ion)?)?s?|(\w+_)?(label|class|decision|outcome)", re.I)


@dataclass(eq=False)
class Predictor:
    """A live model, with the form in which it takes its inputs."""

    model: OpaqueModel
    options: ReadOptions
    # The frames' columns that are inputs, each with the model's label for it.
    labels: Mapping[str, Any]
    positive: Sequence[Value] = ()
    # The columns for a model that takes each row's group.
    attributes: Sequence[str] = ()
    # Names what in the table may have made a call fail.
    misfit: Callable[[], str | None] = lambda: None
    # One for each row that the model was asked about.
    calls: int = 0
    # The classes that it gave without listing them.
    _unlisted: list[Value] = field(default_factory=list)

    @property
    def threshold(self) -> float | None:
        return self.options.threshold

    @property
    def classes(self) -> list[Value]:
        listed = (label for label in map(as_value, self.model.classes) if label is not None)
        return [*listed, *self._unlisted]

    def takes(self, frame: Any) -> bool:
        """Whether the model runs on these rows. Any named output columns are put in order."""
        model = self.model
        probabilities, scores = model.probabilities, None
        try:
            decided = self._run(model.chances or model.predict, frame)
        except InputError:
            return False
        if np.shape(decided)[1:] > (1,) and not model.chances:
            _pick_decision(model, decided, frame.columns, self.positive)
        with suppress(InputError):
            scores = probabilities and self._run(probabilities, frame.iloc[:2])
        if probabilities and isinstance(scores, pd.DataFrame) and scores.shape[1] > 1:
            _name_scores(model, probabilities, [*scores.columns], self.positive)
        return True

    def decide(self, frame: Any) -> Ints:
        """Each row's index in `classes` or, under a threshold, in `pair`."""
        self.refuse_chances()
        if self.threshold is not None:
            scores = self.scores(frame)
            are_shares = self.score_name == "probability" and ((scores >= 0) & (scores <= 1)).all()
            if are_shares and not 0 <= self.threshold <= 1:
                raise InputError(f"The threshold must be from 0 to 1, not {self.threshold}.")
            return (scores >= self.threshold).astype(np.int16)
        answers = self.ask(self.model.predict, frame)
        if answers.shape[1] > 1:
            raise NeedsThreshold(f"The model returns several columns. {_GIVE_THRESHOLD}")
        try:
            codes, distinct = pd.factorize(answers[:, 0], use_na_sentinel=False)
        except TypeError as error:
            raise InputError(f"The model returned nested values. {_ONE_PER_ROW}") from error
        return np.take(np.array([*map(self._code, distinct)], np.int16), np.asarray(codes))

    def is_second(self, codes: Ints) -> Bools:
        """Which of the decisions are the second of `pair`."""
        if self.threshold is not None:
            return codes.astype(np.bool_)
        classes = self._ordered_classes()
        second = classes[1:] if len(classes) == 2 else self._named_classes()
        return np.array([label in second for label in self.classes])[codes]

    def refuse_chances(self) -> None:
        if self.model.chances is not None:
            raise InputError(
                "The model decides at random, so two decisions that differ show nothing. Compare "
                "its groups' chances with `fairverify exact`."
            )

    def chances(self, frame: Any) -> Floats:
        """For a model that decides at random: each row's chance of the second class."""
        assert self.model.chances is not None
        found = self.ask(self.model.chances, frame)[:, -1].astype(np.float64)
        # Weights that add up to 1 may pass it by a rounding error.
        if not ((found >= -1e-9) & (found <= 1 + 1e-9)).all():
            raise InputError("The model gives chances that are not from 0 to 1. Fit it again.")
        return found.clip(0, 1)

    @property
    def score_name(self) -> str | None:
        """What `scores` gives, for reports. None if the model has only decisions."""
        if self.model.chances is not None:
            return None
        if self.model.probabilities is not None:
            return "probability"
        if not self.model.classes and self.threshold is not None:
            return "score"
        return None if self.model.margins is None else "decision_function"

    def scores(self, frame: Any) -> NDArray[Any]:
        """The score of the second of `pair`, in the model's own float type."""
        model = self.model
        margins = model.margins if self.score_name == "decision_function" else None
        found = self.ask(model.probabilities or margins or model.predict, frame)
        if found.dtype.kind not in "biuf" or np.isnan(found).any():
            raise InputError(
                "The model returned text or a missing value in place of a score. Make it score "
                "every row, or leave out --threshold."
            )
        classes, width = self._ordered_classes(), found.shape[1]
        if max(width, len(classes)) <= 2:
            return found[:, -1]
        if width != len(classes):
            raise InputError(f"The model gives {width} scores for {len(classes)} classes.")
        good = [classes.index(label) for label in self._named_classes()]
        if len(good) > 1 and model.probabilities is None:
            raise InputError("Several good classes have a score only if there is a predict_proba.")
        return np.asarray(found[:, good].sum(axis=1))

    def good_classes(self) -> list[Value]:
        """Those asked for, or the second of two. Empty where that is not known."""
        classes = self._ordered_classes()
        if not self.positive:
            return classes[1:] if len(classes) == 2 else []
        good = []
        places = Spelling().match(self.positive, classes)
        for wanted, index in zip(self.positive, places, strict=True):
            if index is None and len(classes) > 1:
                whose = "model's classes" if self.classes else "classes that --threshold makes"
                raise InputError(
                    f"--positive {wanted!r} is not one of the {whose}, {listing(classes)}."
                )
            good.append(wanted if index is None else classes[index])
        if len({*good}) == len(classes) > 1:
            raise InputError("--positive names every class of the model. Leave out the bad ones.")
        return list(dict.fromkeys(good))

    @property
    def is_multiclass(self) -> bool:
        return len(self._ordered_classes()) > 2

    def pair(self) -> tuple[Value, Value]:
        """Its two classes. Among more, the good ones come second, against all the rest."""
        classes = self._ordered_classes()
        if len(classes) == 2:
            return classes[0], classes[1]
        name = _joined(self._named_classes())
        return f"not {value_text(name)}", name

    @property
    def favourable(self) -> Value | None:
        """The good classes as one, for reports. None where they are not known."""
        return _joined(good) if (good := self.good_classes()) else None

    @property
    def outcomes(self) -> list[Value]:
        """What the numbers from `decide` stand for."""
        return self.classes if self.threshold is None else list(self.pair())

    def _ordered_classes(self) -> list[Value]:
        """As the model lists them, or else sorted. One of 0 and 1 implies the other."""
        classes = self.classes or ([] if self.threshold is None else [0, 1])
        if len(classes) == 1 and classes[0] in (0, 1):
            return [False, True] if isinstance(classes[0], bool) else [0, 1]
        return classes if self.model.classes else _in_order(classes)

    def _named_classes(self) -> list[Value]:
        if good := self.good_classes():
            return good
        kind = "is multiclass, with" if self.is_multiclass else "gives only"
        problem = f"The model {kind} {listing(self._ordered_classes())}."
        problem += " Name the favourable one with --positive."
        if self.model.classes:
            raise InputError(problem)
        raise NeedsThreshold(f"{problem} Or are these scores? {_GIVE_THRESHOLD}")

    def _code(self, answer: Any) -> int:
        """An answer's index in `classes`, to which a new class is added."""
        label = None if pd.isna(answer) is True else as_value(answer)
        if label is None:
            raise InputError("The model returned a missing value. Make it decide every row.")
        # CatBoost lists the class True, and predicts "True".
        for code, known in enumerate(self.classes):
            if label == known or (self.model.classes and label == str(known)):
                return code
        is_score = isinstance(label, float) and not label.is_integer()
        if is_score or len(self._unlisted) == _MOST_CLASSES:
            raise NeedsThreshold(f"The model returns scores, such as {label!r}. {_GIVE_THRESHOLD}")
        self._unlisted.append(label)
        return len(self.classes) - 1

    def ask(self, function: Call, frame: Any) -> NDArray[Any]:
        """A row of answers to each row."""
        returned = self._run(function, frame)
        answers = np.asarray(returned).reshape(len(frame), -1)
        if not isinstance(returned, pd.Series | pd.DataFrame):
            return answers
        return np.asarray(answers[self._places(function, frame, returned.index)])

    def _run(self, function: Call, frame: Any) -> Any:
        """Run the user's code on copies, since it may change what it is given."""
        count, rows, arguments = len(frame), frame, {}
        self.calls += count
        if self.attributes:
            arguments[ATTRIBUTE] = frame[list(self.attributes)].squeeze(axis=1).copy()
        if [*self.labels.values()] != [*frame.columns]:
            rows = frame[list(self.labels)].set_axis(list(self.labels.values()), axis=1)
        rows = as_array(rows, self.options.is_sparse) if self.model.takes_array else rows.copy()
        try:
            with (
                warnings.catch_warnings(action="ignore"),
                # Threads would add a forest's trees in any order, so a tie might not replay.
                parallel_config(backend="sequential") if count < _LARGE_CALL else nullcontext(),
                # What a model prints must not end up in the JSON.
                redirect_stdout(sys.stderr),
            ):
                returned = _as_frame(function(rows, **arguments))
                is_pandas = isinstance(returned, pd.Series | pd.DataFrame)
                answers = returned if is_pandas else np.asarray(returned)
        except (InputError, MemoryError):
            raise
        except (Exception, SystemExit) as error:
            advice = self.misfit() or self._advice()
            raise InputError(
                f"The model fails when called ({described(error)}). {advice}"
            ) from error
        # A model that squeezes its output gives a scalar for one row.
        if (len(answers) if answers.ndim else 1) != count or answers.ndim > 2 or not answers.size:
            shape = f"the shape {answers.shape}" if answers.ndim else type(returned).__name__
            raise InputError(f"For {count:,} rows the model returned {shape}. {_ONE_PER_ROW}")
        return answers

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
        if labels.equals(pd.RangeIndex(len(labels))):
            # New row numbers look like sorted labels, until the rows have other labels.
            with suppress(Exception):
                if self._run(function, frame.set_axis(index + 1)).index.get_level_values(-1)[0]:
                    return labels.get_indexer(index)
            return slice(None)
        return labels.get_indexer(index)

    def _advice(self) -> str:
        if self.model.notes and self.model.source is not None:
            return f"{self.model.notes[0]} If that is the cause, run FairVerify with that release."
        return (
            f"It was given {listing(self.labels)}. Choose any others with --features, and check "
            "that the values and types are those of training. A text file's dates stay text."
        )


def _joined(classes: Sequence[Value]) -> Value:
    return classes[0] if len(classes) == 1 else " or ".join(map(value_text, classes))


def _as_frame(returned: Any) -> Any:
    """Any table with named columns as a pandas frame. All else stays as it is."""
    if is_a(returned, "polars", "DataFrame"):
        returned = returned.to_dict(as_series=False)
    are_records = isinstance(returned, list) and returned and isinstance(returned[0], Mapping)
    return pd.DataFrame(returned) if are_records or isinstance(returned, Mapping) else returned


def _in_order(classes: Collection[Value]) -> list[Value]:
    return sorted(classes, key=lambda label: (isinstance(label, str), label))


def _pick_decision(
    model: OpaqueModel, returned: Any, inputs: Collection[str], positive: Sequence[Value]
) -> None:
    """Make the model give one column for its decision, given what it returned for some rows."""
    table = pd.DataFrame(returned).drop(columns=[*inputs], errors="ignore").infer_objects()
    named = [name for name in table if _DECISION.fullmatch(str(name))]
    scores = [name for name in table.select_dtypes("floating") if name not in named]
    if len(scores) > 1 and not np.allclose(table[scores].sum(axis=1), 1, atol=0.01):
        scores = []
    few = max(len(scores), 2)
    unnamed = [
        name for name in table.select_dtypes(exclude="floating") if table[name].nunique() <= few
    ]
    decisions, whole = named or unnamed, model.predict
    if len(decisions) != 1 and len(scores) < 2:
        raise InputError(
            f"The model returns the columns {listing(table.columns)}, and it is not clear which "
            "one decides. Wrap it in a function that returns that column."
        )
    if len(decisions) != 1:
        if model.probabilities is None:
            _name_scores(model, whole, scores, positive)
        return
    decided = table[decisions[0]]
    model.predict = _columns(whole, decisions[0])
    seen = _in_order({label for label in map(as_value, decided) if label is not None})
    if model.probabilities is None and len(scores) > 1:
        if None not in Spelling().match(seen, [*model.classes] or _classes_named(scores)):
            _name_scores(model, whole, scores, positive)
    elif model.probabilities is None and len(scores) == 1 and len(seen) == 2:
        # One score may be that of either class, or of whichever was predicted.
        first, second = (table[scores[0]][decided == label] for label in seen)
        if first.max() <= second.min():
            model.probabilities, model.classes = _columns(whole, scores), seen


def _name_scores(
    model: OpaqueModel, function: Call, names: Sequence[Any], positive: Sequence[Value]
) -> None:
    """Make these columns of `function` the model's probabilities, in its classes' order."""
    meant = _classes_named(names)
    # A threshold cuts the second class's score, and words have no order of their own.
    classes = model.classes or sorted(
        _in_order(meant), key=lambda c: isinstance(c, str) and c in positive
    )
    places = Spelling().match([as_value(label) for label in classes], meant)
    if None in places and meant == [*range(len(classes))]:
        places = [*range(len(classes))]
    if None in places or len({*places}) != len(names):
        raise InputError(
            f"The model's probabilities are named {listing(names)}, which does not show their "
            f"classes among {listing(classes)}. Name the columns after the classes."
        )
    ordered = [names[place] for place in places if place is not None]
    model.probabilities, model.classes = _columns(function, ordered), classes


def _classes_named(names: Sequence[Any]) -> list[Value]:
    """The class in each name such as `p1`, `probability(1)` or `proba_good`."""
    words = [_WORD.findall(str(name).rstrip(")]")) for name in names]
    while all(len(parts) > 1 and parts[0] == words[0][0] for parts in words):
        words = [parts[1:] for parts in words]
    return [printed_as("".join(parts)) for parts in words]


def _columns(function: Call, names: Any) -> Call:
    return lambda rows, **more: pd.DataFrame(_as_frame(function(rows, **more)))[names]


def vet_steadiness(
    predictor: Predictor,
    frame: Any,
    whole: Callable[[], Any] | None = None,
    most: int = ROWS_CHECKED,
) -> str | None:
    """Refuse a model whose decisions depend on chance or on the other rows.

    Given the `whole` table, one that only needs all of it at once is let through, with the reason.
    """
    spread = np.unique(np.linspace(0, len(frame) - 1, most).astype(int))
    # In a table that is sorted already, a model that sorts its rows would look sound.
    rows = frame.iloc[np.random.default_rng(0).permutation(spread)]
    flaw: str | None = "fails on some of the rows alone"
    with suppress(InputError) if whole else nullcontext():
        flaw = None if _decides_alone(predictor, rows) else "looks at the other rows of a batch"
    rows = whole() if flaw and whole else rows
    if flaw:
        _refuse_disorder(predictor, rows)
    if flaw and not whole:
        raise unsteady(flaw)
    if predictor.score_name == "score":
        _refuse_labels(predictor, rows)
    return flaw


def unsteady(flaw: str) -> InputError:
    return InputError(
        f"The model gave one row of the table two different decisions, so it {flaw}. Make it "
        "decide each row on its own, in order, and fix any seed."
    )


def _answers(predictor: Predictor, rows: Any) -> Ints:
    if predictor.model.chances is None:
        return predictor.decide(rows)
    return np.rint(predictor.chances(rows) * 2**20).astype(np.int64)


def _decides_alone(predictor: Predictor, rows: Any) -> bool:
    """Whether the rows that got one decision keep it among themselves."""
    decisions = _answers(predictor, rows)
    return all(
        (_answers(predictor, rows.iloc[decisions == decision].iloc[::-1]) == decision).all()
        for decision in np.unique(decisions)[:_MOST_CLASSES]
    )


def _refuse_disorder(predictor: Predictor, rows: Any) -> None:
    """A rule such as "the top third" gives each row its decision in any order, but for ties."""
    decisions = _answers(predictor, rows)
    order = np.random.default_rng(1).permutation(len(rows))
    if any((_answers(predictor, rows) != decisions).any() for _ in range(3)):
        raise unsteady("is random")
    with suppress(InputError):
        # A function may ignore its rows, and return decisions that were made for this very table.
        if (_answers(predictor, rows.iloc[order * 0].set_axis(rows.index)) == decisions).all():
            return
    changed = (_answers(predictor, rows.iloc[order]) != decisions[order]).mean()
    if changed > (decisions != decisions[order]).mean() / 4:
        raise unsteady(
            "returns its rows in another order, as after a merge, or goes by their order"
        )


def _refuse_labels(predictor: Predictor, rows: Any) -> None:
    """A cut-off that is meant for a score would be applied to a decision that is already made."""
    values, cut = np.unique(predictor.scores(rows)), predictor.threshold
    assert cut is not None
    if (values * 1.0 % 1 == 0).all() and (0 < cut < 1 or (cut != 1 and {*values} <= {0, 1})):
        raise InputError(
            f"The model returns {listing(values.tolist())}, which look like class labels, so "
            f"--threshold {cut:g} has no score to cut. Make it return its score or probability, "
            "or leave out --threshold."
        )
