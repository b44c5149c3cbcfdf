"""Linear terms, which are read only at the table's values. A proof must not rest on those."""

from collections.abc import Iterable, Sequence

import numpy as np

from fairverify._analyses.individual.question import PairQuestion
from fairverify._ir.cells import CellSet, members
from fairverify._ir.margin import integer_margin
from fairverify._ir.walk import leaves_reached

_MOST_VALUES, _MOST_VARIANTS = 256, 2_000


def is_between_values(question: PairQuestion, indices: Iterable[int]) -> bool:
    """Whether one of these columns has valid values at which its term was not read."""
    codes = {attribute.columns[0] for attribute in question.attributes if attribute.is_coded}
    columns = (question.columns[index] for index in indices if index not in codes)
    return any(c.is_pointwise and not (c.is_flag and len(c.held) == 2) for c in columns)


def is_gap_too_small(question: PairQuestion) -> bool:
    """Whether no change of group adds enough to the score, whatever the other terms come to."""
    model, variants = question.model, question.variants
    if (
        question.similar
        or variants.most > _MOST_VARIANTS
        or is_between_values(question, variants.columns)
    ):
        return False
    # Each term reads one column, so the others may be in any cell.
    cells = np.zeros((len(question.columns), len(variants.listed)), np.intp)
    settings = np.array(variants.listed).T
    for attribute, own in zip(question.attributes, settings, strict=True):
        cells[list(attribute.columns)] = attribute.cells[own].T
    refusing, accepting = map(integer_margin, question.with_slack(-1))
    pairs = zip(model.trees, refusing.scores, strict=True)
    leaves = np.array([score[leaves_reached(model, tree, list(cells))] for tree, score in pairs])
    gaps = leaves.sum(axis=0) - leaves.sum(axis=0)[:, None]
    is_asked = question.may_pair([own[:, None] for own in settings], list(settings))
    return bool((gaps[is_asked] < accepting.reject + 1 - (refusing.accept - 1)).all())


def thinned(question: PairQuestion, domains: Sequence[CellSet]) -> list[CellSet]:
    """Some of each linear column's values, which is enough to look for a witness among."""
    result = list(domains)
    for index, column in enumerate(question.columns):
        if column.is_pointwise:
            cells = members(domains[index])
            result[index] = sum(1 << cell for cell in cells[:: 1 + len(cells) // _MOST_VALUES])
    return result
