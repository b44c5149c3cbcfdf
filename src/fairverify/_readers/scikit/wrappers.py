"""Opens pipelines, searches and threshold wrappers down to the classifier inside."""

from dataclasses import dataclass
from typing import Any, Literal

from fairverify._errors import InputError
from fairverify._readers.cutoff import Threshold
from fairverify._readers.known_types import known_type
from fairverify._readers.scikit.transformers import check_fitted, check_nesting, is_passthrough

_SEARCHES = "GridSearchCV RandomizedSearchCV HalvingGridSearchCV HalvingRandomSearchCV"
_WRAPPERS = {
    f"sklearn.{name}"
    for name in f"Pipeline FrozenEstimator FixedThresholdClassifier TunedThresholdClassifierCV "
    f"{_SEARCHES}".split()
}


@dataclass(frozen=True)
class Unwrapped:
    transformers: tuple[Any, ...]
    classifier: Any
    # Of the outermost wrapper that sets one, since it asks those inside only for scores.
    threshold: Threshold | None


def unwrapped(estimator: Any) -> Unwrapped:
    transformers: list[Any] = []
    threshold, depth = None, 0
    while name := known_type(estimator, _WRAPPERS):
        check_nesting(depth := depth + 1)
        if name == "sklearn.Pipeline":
            *before, estimator = (step for _, step in estimator.steps)
            transformers += (step for step in before if not is_passthrough(step))
        elif name == "sklearn.FrozenEstimator":
            estimator = estimator.estimator
        elif "Threshold" in name:
            inner = getattr(estimator, "estimator_", estimator.estimator)
            check_fitted(estimator if "Tuned" in name else inner)
            threshold = threshold or _threshold(estimator, inner)
            estimator = inner
        else:
            estimator = _best_of(estimator)
    return Unwrapped(tuple(transformers), estimator, threshold)


def first_step(transformer: Any, depth: int = 0) -> Any:
    """The step that sees a transformer's input, and so knows the names of its columns."""
    check_nesting(depth)
    if known_type(transformer, ["sklearn.Pipeline"]):
        steps = (first_step(step, depth + 1) for _, step in transformer.steps)
        return next((step for step in steps if not is_passthrough(step)), None)
    return transformer


def _best_of(search: Any) -> Any:
    check_fitted(search)
    if not hasattr(search, "best_estimator_"):
        raise InputError(
            f"The {type(search).__name__} kept no best estimator. Fit it with refit=True."
        )
    return search.best_estimator_


def _threshold(wrapper: Any, inner: Any) -> Threshold:
    asked = wrapper.response_method
    by_probability = asked == "predict_proba" or (
        asked == "auto" and hasattr(inner, "predict_proba")
    )
    response: Literal["predict_proba", "decision_function"]
    response = "predict_proba" if by_probability else "decision_function"
    if not hasattr(inner, response):
        raise InputError(
            f"The {type(wrapper).__name__} asks for {response}, which its model lacks."
        )
    if hasattr(wrapper, "best_threshold_"):
        value, label = wrapper.best_threshold_, wrapper._curve_scorer._get_pos_label()
    else:
        value, label = wrapper.threshold, wrapper.pos_label
    if isinstance(value, str):
        value = 0.5 if by_probability else 0.0
    positive = 1 if label is None else list(inner.classes_).index(label)
    return Threshold(value, positive, response)
