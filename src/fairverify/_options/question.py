"""The question that every command takes: who is compared, among whom, by what, at what limits."""

from fractions import Fraction
from typing import Any

from fairverify._errors import InputError
from fairverify._options import kinds
from fairverify._options.declaring import Group
from fairverify._options.shared import METRICS, in_decisions, in_roles, in_verdict

# The parts that only say how groups' rates are judged, and those that say who is approved.
LIMITS = (
    *("metric", "max_gap", "min_ratio", "confidence", "min_group_size", "min_share"),
    *("reference", "cross", "no_cross", "within", "estimate"),
)
DIRECTIONS = ("lower_is_better", "higher_is_better")
OUTCOME = ("positive", *DIRECTIONS, "threshold", "top")
# Pairs that cannot both be meant. A flag for one overrides a config file's other.
OPPOSITES = (DIRECTIONS, ("cross", "no_cross"), ("weight", "count"))


class Roles(Group):
    # Names, or a mapping from each name to a value for each row.
    sensitive: kinds.NamesOrMapping = in_roles(
        "A column, a one-hot prefix, or bands such as age:25,62.",
        "NAME",
    )
    label: kinds.Column = in_roles("The true outcomes. It is not an input of the model.")


class Outcome(Roles):
    label_positive: kinds.Values = in_roles("The favourable label, if not a class.")
    positive: kinds.Values = in_roles(
        "The good outcome. Without it, a pass must hold whichever outcome is good."
    )
    threshold: kinds.MaybeExact = in_decisions(
        "The cut-off. A model predicts its second class from it up. A score is favourable from it "
        "up or, with --lower-is-better, down.",
        "X",
        allowed=("-1e300", "1e300"),
    )


class Weighed(Group):
    weight: kinds.Column = in_roles("Sampling weights, one for each row.")
    count: kinds.Column = in_roles("Each row stands for this many people.")
    given: kinds.Names = in_roles("Only those who meet this, as 'age > 18'.", "EXPR")


class Grouped(Weighed):
    unknown: kinds.Names = in_roles("This value means unknown.", "ATTRIBUTE=VALUE")


class Compared(Grouped):
    """For the commands that compare the groups' rates."""

    # None leaves it to the command: 30 for verdicts at a confidence, and no limit for proofs.
    min_group_size: kinds.MaybeCount = in_verdict(
        "List smaller groups, but do not compare them. Default: 30 at a confidence.", allowed=(0,)
    )
    reference: kinds.NamesOrMapping = in_verdict("Compare with this group, as sex=Male,race=White.")


class Limited(Group):
    metric: kinds.Choices = in_verdict(
        f"What decides. Default: {', '.join(METRICS[:2])} and, with a label, "
        f"{', '.join(METRICS[2:4])}. Also: {', '.join(METRICS[4:11])}.",
        allowed=METRICS,
    )
    max_gap: kinds.Exact = in_verdict("The largest gap that holds.", "GAP", Fraction(1, 10))
    min_ratio: kinds.Exact = in_verdict("The smallest ratio that holds.", "RATIO", Fraction(4, 5))


class Sampled(Compared):
    """For the commands that take the rows as a sample of people."""

    group_shares: kinds.Lists = in_roles("An attribute known only as these columns of chances.")
    merge: kinds.Lists = in_roles("Count these groups of an attribute as one.")
    confidence: kinds.Chance = in_verdict(
        "How sure the verdict must be, for the run as a whole; 0 judges the table's own values.",
        "LEVEL",
        Fraction(19, 20),
        allowed=("0.5", "0.999999999999"),
    )
    min_share: kinds.Exact = in_verdict("Compare no group of a smaller share.", default=Fraction(0))


class Scored(Group):
    """For those of them that can cut scores themselves."""

    top: kinds.MaybeExact = in_decisions("This share of the best scores is favourable, with ties.")
    lower_is_better: kinds.Switch = in_decisions("Low scores are the favourable ones.")
    higher_is_better: kinds.Switch = in_decisions("High scores are the favourable ones.")


class Audited(Scored, Limited, Sampled, Outcome):
    """For those that judge a sample by each attribute, and by their intersections."""

    estimate: kinds.Choice = in_roles(
        "For --group-shares: weighted or regression. Default: a verdict needs both.",
        default="",
        allowed=("weighted", "regression"),
    )
    cross: kinds.Names = in_roles("View this intersection. Default: each pair, and all.", "A,B")
    no_cross: kinds.Switch = in_roles("View each attribute alone.")


class Question(Audited):
    """Made once, from flags and config. A command honours each part that is set, or refuses it."""

    within: kinds.Names = in_roles("Compare like with like, by this column or its bands.")

    def __post_init__(self) -> None:
        for one, other in OPPOSITES:
            values = getattr(self, one), getattr(self, other)
            if all(v if isinstance(v, bool | tuple) else v is not None for v in values):
                raise InputError(f"Give {kinds.flag(one)} or {kinds.flag(other)}, not both.")

    @property
    def only_positive(self) -> kinds.Class | None:
        """The good class of a model that has two."""
        if len(self.positive) > 1:
            raise InputError("This model has two classes, so give --positive once.")
        return self.positive[0] if self.positive else None

    @property
    def row_weights(self) -> Any:
        """The column by which rows are weighed in a rate: sampling weights, or counts."""
        return self.count if self.weight is None else self.weight
