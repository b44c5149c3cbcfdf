"""Linear models, explainable boosting machines and scorecards, whose trees are their terms."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fairverify._ir.arrays import Floats, Ints
from fairverify._ir.model import LEAF
from fairverify._models.readers.reading import Reading, Term
from fairverify._models.readers.transformers import telling_values
from fairverify._models.readers.trees import RawTree
from fairverify._models.writers.editable import Editable, LinearTerm, bare_tree

_EMPIRICAL = {"metric_special": "empirical", "metric_missing": "empirical"}
# The counts that give a larger weight of evidence would lose digits.
_MOST_EVIDENCE = 16


def edit(model: Any, reading: Reading) -> Editable:
    if hasattr(model, "term_scores_"):
        return _edit_ebm(model, reading)
    return (_edit_linear if hasattr(model, "coef_") else _edit_scorecard)(model, reading)


def _edit_ebm(ebm: Any, reading: Reading) -> Editable:
    def store(copy: Any, values: Sequence[Floats]) -> None:
        copy.term_scores_ = list(map(_scores, reading.terms, values))

    # The first bin is for missing values, and the last for unseen ones.
    runs = []
    for term, (first, *others) in zip(reading.terms, ebm.term_features_, strict=True):
        is_number = not others and ebm.feature_types_in_[first] != "nominal"
        runs.append(_leaves(term, np.arange(1, len(term.scores) - 1 if is_number else 0)))
    log_odds = float(ebm.link_ == "logit")
    return Editable(_trees(reading), store, None, log_odds=log_odds, runs=runs)


def _edit_linear(classifier: Any, reading: Reading) -> Editable:
    stored = classifier.coef_
    stored = stored.toarray() if hasattr(stored, "toarray") else stored

    def store(copy: Any, values: Sequence[Floats]) -> None:
        copy.coef_ = stored.copy()
        for term, value in zip(reading.terms, values, strict=True):
            bins = term.bins[term.bins != LEAF]
            design = term.design[bins]
            change = (_scores(term, value) - term.scores)[bins]
            added = np.linalg.lstsq(design - design.mean(axis=0), change, rcond=None)[0]
            copy.coef_.flat[list(term.positions)] += added
            copy.intercept_ = copy.intercept_ + float((change - design @ added).mean())

    terms = []
    for term in reading.terms:
        design = term.design[term.bins] * (term.bins != LEAF)[:, None]
        terms.append(LinearTerm(design, stored.flat[list(term.positions)]))
    return Editable(_trees(reading), store, None, **_link(classifier), linear=terms)


def _edit_scorecard(card: Any, reading: Reading) -> Editable:
    """Each bin gets a new weight of evidence, and the points that go with it on the same scale."""
    bins = list(_scorecard_bins(card, reading))

    def store(copy: Any, values: Sequence[Floats]) -> None:
        copy._metric_special = copy._metric_missing = "empirical"
        copy.binning_process_.binning_transform_params = None
        table = copy._df_scorecard
        scale = _points_for_a_unit(card, bins)
        for (term, name, rows, held, unseen), value in zip(bins, values, strict=True):
            binning = copy.binning_process_.get_binned_variable(name)
            scores = _scores(term, value)
            # A coefficient near 0, as for one bin or under a lasso, cannot carry the new scores.
            coefficient = card.estimator_.coef_.flat[term.positions[0]]
            least = np.ptp(np.append(scores, 0)) / _MOST_EVIDENCE or 1e-300
            coefficient = math.copysign(max(abs(coefficient), least), coefficient)
            copy.estimator_.coef_.flat[term.positions[0]] = coefficient
            table.loc[table["Variable"] == name, "Coefficient"] = coefficient
            # An unseen category's weight cannot be set, so its change goes to the intercept.
            shift = (scores[unseen] - coefficient * (binning.cat_unknown or 0)).sum()
            copy.estimator_.intercept_ = copy.estimator_.intercept_ + shift
            evidence = (scores[held] - shift) / coefficient
            _set_evidence(binning, rows, evidence)
            is_set = (table["Variable"] == name) & table["Bin id"].isin(rows)
            offset = (table.loc[is_set, "Points"] - scale * term.scores[held]).mean()
            points = offset + scale * scores[held]
            table.loc[is_set, "Points"] = points.round() if card.rounding else points
            table.loc[is_set, "WoE"] = evidence

    runs = []
    for term, name, rows, held, _ in bins:
        binning = card.binning_process_.get_binned_variable(name)
        is_number = binning.dtype == "numerical"
        runs.append(_leaves(term, held[rows <= len(binning.splits)] if is_number else held[:0]))
    return Editable(_trees(reading), store, None, **_link(card.estimator_), runs=runs)


def _scorecard_bins(card: Any, reading: Reading) -> Iterator[tuple[Term, str, Ints, Ints, Ints]]:
    """Give each term, its variable, that one's rows of the card, and the term's bin for each.

    Last comes the term's bin for unseen categories, if it has one.
    """
    process = card.binning_process_
    for term in reading.terms:
        name = process.get_support(names=True)[term.positions[0]]
        binning = process.get_binned_variable(name)
        metrics = {"metric_special": card._metric_special, "metric_missing": card._metric_missing}
        metrics |= (process.binning_transform_params or {}).get(name, {})
        values = telling_values(binning)
        held = np.abs(binning.transform(values, **metrics) - term.design).argmin(axis=0)
        rows = binning.transform(values, "indices", **_EMPIRICAL).astype(int)
        known, first = np.unique(rows, return_index=True)
        yield term, name, known[known >= 0], held[first[known >= 0]], held[first[known < 0]]


def _points_for_a_unit(card: Any, bins: Sequence[Any]) -> float:
    """The slope of the card's points on the terms' scores."""
    table = card._df_scorecard
    products = 0.0
    squares = 0.0
    for term, name, rows, held, _ in bins:
        scores = term.scores[held] - term.scores[held].mean()
        products += scores @ table.loc[table["Variable"] == name, "Points"].to_numpy()[rows]
        squares += scores @ scores
    return products / squares


def _set_evidence(binning: Any, rows: Ints, evidence: Floats) -> None:
    """optbinning keeps no weights, but works them out from counts at each call.

    So these get the counts that give the weights, and one more entry keeps both totals. The
    binning's table still has the true counts.
    """
    counts = np.array([binning._n_event, binning._n_nonevent], np.float64)
    totals = counts.sum(axis=1)
    sizes = np.maximum(counts.sum(axis=0), 1)[rows]
    events = sizes / (1 + np.exp(evidence) * totals[1] / totals[0])
    counts[:, rows] = events, sizes - events
    binning._n_event, binning._n_nonevent = np.column_stack([counts, totals - counts.sum(axis=1)])


def _link(classifier: Any) -> dict[str, Any]:
    is_huber = getattr(classifier, "loss", None) == "modified_huber"
    is_logistic = hasattr(classifier, "predict_proba") and not is_huber
    return {"log_odds": float(is_logistic), "intercept": np.ravel(classifier.intercept_).item()}


def _trees(reading: Reading) -> list[RawTree]:
    return [bare_tree(tree.left, tree.right, tree.value) for tree in reading.model.trees]


def _scores(term: Term, value: Floats) -> Floats:
    """The term's table of scores, with its tree's new leaves in it."""
    scores: Floats = term.scores.copy()
    scores.flat[term.bins[term.bins != LEAF]] = value[term.bins != LEAF]
    return scores


def _leaves(term: Term, bins: Ints) -> Ints:
    """Find the leaves that hold these of a term's bins."""
    leaf_of = {held: leaf for leaf, held in enumerate(term.bins.tolist())}
    return np.array([leaf_of[held] for held in bins.tolist() if held in leaf_of], np.int64)
