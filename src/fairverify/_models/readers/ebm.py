"""interpret's explainable boosting machines, with their pairs."""

import math
from collections.abc import Mapping
from importlib import import_module
from typing import Any

import numpy as np

from fairverify._errors import Unreadable
from fairverify._ir.arrays import Floats
from fairverify._ir.model import Sum
from fairverify._models.readers.draft import Draft
from fairverify._models.readers.features import Step, by_column, lookup, printed_as, stepwise
from fairverify._models.readers.reading import Reading, Term
from fairverify._models.readers.terms import additive_reading, binned_column


def read_ebm(ebm: Any, draft: Draft) -> Reading:
    # A term of n inputs bins each at its n-th level of detail, or else at its last.
    binned = [
        [feature.then(_bin_number(bins)) for bins in levels]
        for feature, levels in zip(draft.matrix.features, ebm.bins_, strict=True)
    ]
    groups = [[binned[at][: len(inputs)][-1] for at in inputs] for inputs in ebm.term_features_]
    features = dict.fromkeys(feature for group in groups for feature in group)
    draft.matrix = draft.matrix.becomes(features, float)
    unused = by_column(draft.matrix.unused)
    columns = {
        name: binned_column(scored, unused.get(name, ()), takes_infinite=True)
        for name, scored in by_column(features).items()
    }
    terms = []
    for group, scores in zip(groups, ebm.term_scores_, strict=True):
        bins = {f.column: np.nan_to_num(f.apply(columns[f.column].values)) for f in group}
        if len(bins) != scores.ndim:
            raise Unreadable("A term pairs two features of one column, or has several outputs.")
        terms.append(Term(scores, cells={name: bins[name].astype(np.intp) for name in bins}))

    def output(total: Floats) -> Any:
        found = import_module("interpret.utils").inv_link(total, ebm.link_, ebm.link_param_)
        return found.reshape(len(total), -1)[:, -1]

    cutoff = draft.cutoff(output) if draft.threshold else math.ulp(0.0)
    scoring = Sum(np.ravel(ebm.intercept_).item(), cutoff)
    return additive_reading(draft, "explainable boosting machine", columns, terms, scoring)


def _bin_number(bins: Floats | Mapping[str, int]) -> Step:
    """Bin 0 holds missing values, and the last one unseen categories."""
    if not isinstance(bins, Mapping):
        return stepwise(bins, np.arange(1.0, len(bins) + 2), missing=0)
    # interpret keeps every category as text.
    values = [printed_as(text) for text in bins]
    is_text = any(isinstance(value, str) for value in values) or len({*values}) < len(values)
    codes = bins if is_text else dict(zip(values, bins.values(), strict=True))
    return lookup(codes, unseen=max(bins.values(), default=0) + 1, missing=0)
