"""What a booster does not store and an option states: its rounds, and its missing marker."""

from copy import deepcopy
from typing import Any

from fairverify._assumptions import Assumption
from fairverify._models.readers.called_parts import descends, steps_on_inputs
from fairverify._models.readers.pipelines import unwrapped
from fairverify._models.readers.reading import ReadOptions


def xgboost_rounds(booster: Any, usual: str, options: ReadOptions) -> tuple[int, list[Assumption]]:
    best = booster.attr("best_iteration")
    return options.served_rounds(best and int(best), booster.num_boosted_rounds(), usual)


def as_stated(estimator: Any, options: ReadOptions) -> tuple[Any, list[Assumption]]:
    """The estimator, or a copy whose own `predict` follows `--missing` and `--rounds`."""
    steps = [step for step, _ in steps_on_inputs(estimator, (), ReadOptions())]
    stopped = {id(step): found for step in steps if (found := _rounds_of(step, options))}
    assumptions = [assumption for _, made in stopped.values() for assumption in made][:1]
    if options.missing is None and not (options.rounds and stopped):
        return estimator, assumptions
    copies: dict[int, Any] = {}
    copy = deepcopy(estimator, copies)
    for key, (count, _) in stopped.items():
        _serve(copies[key], count)
    if options.missing is not None:
        parts = unwrapped(copy)
        if parts.transformers or not hasattr(parts.classifier, "get_booster"):
            options.refuse_missing()
        parts.classifier.missing = options.missing
    return copy, assumptions


def _rounds_of(step: Any, options: ReadOptions) -> tuple[int, list[Assumption]] | None:
    """None for a step that is no fitted booster. XGBoost's `Booster` takes rounds in each call."""
    booster = getattr(step, "_Booster", step)
    if descends(booster, "xgboost.Booster") and booster is not step and step.booster != "gblinear":
        return xgboost_rounds(booster, "best", options)
    if descends(booster, "lightgbm.Booster"):
        best = booster.best_iteration - 1
        return options.served_rounds(best, booster.current_iteration(), "best")
    if descends(step, "catboost.CatBoost") and step.is_fitted():
        return options.served_rounds(step.get_best_iteration(), step.tree_count_, "all")
    return None


def _serve(step: Any, rounds: int) -> None:
    booster = getattr(step, "_Booster", step)
    if descends(booster, "xgboost.Booster"):
        booster.set_attr(best_iteration=str(rounds - 1))
    elif descends(booster, "lightgbm.Booster"):
        booster.best_iteration = rounds
    elif rounds < step.tree_count_:
        step.shrink(rounds)
