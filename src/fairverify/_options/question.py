"""The question that every command takes: who is compared, among whom, by what, at what limits."""

# ruff: noqa: RUF009

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from fairverify._errors import InputError
from fairverify._options.kinds import (
    COLUMN,
    CONFIDENCE,
    LISTS,
    NAMES,
    NAMES_OR_MAPPING,
    SWITCH,
    VALUES,
    Class,
    flag,
    one_of,
    share,
    some_of,
)
from fairverify._options.kinds import count as whole_number
from fairverify._options.shared import METRICS, in_decisions, in_roles, in_verdict

# The parts that only say how groups' rates are judged, and those that say who is approved.
LIMITS = (
    *("metric", "max_gap", "min_ratio", "confidence", "min_group_size", "min_share"),
    *("reference", "cross", "no_cross", "within", "estimate"),
)
OUTCOME = ("positive", "lower_is_better", "higher_is_better", "threshold", "top")
# Pairs that cannot both be meant. A flag for one overrides a config file's other.
OPPOSITES = (("lower_is_better", "higher_is_better"), ("cross", "no_cross"), ("weight", "count"))


@dataclass(frozen=True)
class Question:
    """Made once, from flags and config. A command honours each part that is set, or refuses it."""

    # Names, or a mapping from each name to a value for each row.
    sensitive: tuple[str, ...] | Mapping[str, Any] = in_roles(
        NAMES_OR_MAPPING,
        "NAME",
        "A column, a one-hot prefix, or bands such as age:25,62. Repeat for compound groups.",
        (),
    )
    group_shares: Mapping[str, tuple[str, ...]] = in_roles(
        LISTS, "NAME=A,B", "An attribute known only as these columns of probabilities.", dict
    )
    estimate: str = in_roles(
        one_of(("weighted", "regression")),
        "NAME",
        "For --group-shares: weighted or regression. Default: a verdict needs both.",
        "",
    )
    merge: Mapping[str, tuple[str, ...]] = in_roles(
        LISTS, "NAME=A,B", "Count these groups of an attribute as one. Repeatable.", dict
    )
    unknown: tuple[str, ...] = in_roles(
        NAMES, "ATTRIBUTE=VALUE", "This value of an attribute means unknown. Repeatable.", ()
    )
    cross: tuple[str, ...] = in_roles(
        NAMES, "A,B", "An intersection to view. Repeatable. Default: each pair, and all.", ()
    )
    no_cross: bool = in_roles(SWITCH, "", "View each attribute alone.", False)
    label: Any = in_roles(COLUMN, "COLUMN", "True outcomes, for the true and false positive rates.")
    label_positive: tuple[Class, ...] = in_roles(
        VALUES, "VALUE", "The favourable label, if labels are not the classes. Repeatable.", ()
    )
    positive: tuple[Class, ...] = in_roles(
        VALUES,
        "CLASS",
        "The good outcome. Repeatable. Without it, a pass must hold whichever outcome is good.",
        (),
    )
    weight: Any = in_roles(COLUMN, "COLUMN", "Sampling weights, one for each row.")
    count: Any = in_roles(COLUMN, "COLUMN", "Each row stands for this many people.")
    given: tuple[str, ...] = in_roles(
        NAMES, "EXPR", "Only those who meet this, such as 'age > 18'. Repeatable.", ()
    )
    within: tuple[str, ...] = in_roles(
        NAMES, "COLUMN", "Compare like with like, in this column or its bands. Repeatable.", ()
    )

    threshold: Fraction | None = in_decisions(
        share("-1e300", "1e300"), "X", "Predict the second class from this probability or score up."
    )
    top: Fraction | None = in_decisions(
        share(), "SHARE", "This share of the best scores is favourable, with any ties."
    )
    lower_is_better: bool = in_decisions(SWITCH, "", "Low scores are the favourable ones.", False)
    higher_is_better: bool = in_decisions(SWITCH, "", "High scores are the favourable ones.", False)

    metric: tuple[str, ...] = in_verdict(
        some_of(METRICS),
        "NAME",
        f"Repeat to choose what decides. Default: {', '.join(METRICS[:2])} and, with a label, "
        f"{', '.join(METRICS[2:4])}. Also: {', '.join(METRICS[4:11])}.",
        (),
    )
    max_gap: Fraction = in_verdict(
        share(), "GAP", "The largest gap that holds. Default: {default}.", Fraction(1, 10)
    )
    min_ratio: Fraction = in_verdict(
        share(), "RATIO", "The smallest ratio that holds. Default: {default}.", Fraction(4, 5)
    )
    confidence: Fraction = in_verdict(
        CONFIDENCE,
        "LEVEL",
        "How sure the verdict must be, for the run as a whole; 0 judges the table's own values. "
        "Default: {default}.",
        Fraction(19, 20),
    )
    # None leaves it to the command: 30 for verdicts at a confidence, and no limit for proofs.
    min_group_size: int | None = in_verdict(
        whole_number(0), "N", "List smaller groups, but do not compare them."
    )
    min_share: Fraction = in_verdict(
        share(), "SHARE", "List groups with a smaller share, but do not compare them.", Fraction(0)
    )
    reference: tuple[str, ...] | Mapping[str, Class] = in_verdict(
        NAMES_OR_MAPPING, "GROUP", "Compare with this group, such as sex=Male,race=White.", ()
    )

    def __post_init__(self) -> None:
        for one, other in OPPOSITES:
            if self._is_set(one) and self._is_set(other):
                raise InputError(f"Give {flag(one)} or {flag(other)}, not both.")

    def _is_set(self, name: str) -> bool:
        value = getattr(self, name)
        return bool(value) if isinstance(value, bool | tuple) else value is not None

    @property
    def only_positive(self) -> Class | None:
        """The good class of a model that has two."""
        if len(self.positive) > 1:
            raise InputError("This model has two classes, so give --positive once.")
        return self.positive[0] if self.positive else None

    @property
    def row_weights(self) -> Any:
        """The column by which rows are weighed in a rate: sampling weights, or counts."""
        return self.count if self.weight is None else self.weight
