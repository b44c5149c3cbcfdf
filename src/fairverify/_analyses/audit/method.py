"""How an audit was made and what it assumes, in plain sentences."""

from fairverify._analyses.audit.wording import Audit
from fairverify._report.text import counted, in_words, level

_RATES = (
    "Each rate is an exact fraction of the rows, with an exact binomial (Clopper-Pearson) "
    "interval. Two groups' intervals give one for their ratio or difference (MOVER)."
)
_AMOUNTS = (
    "Differences in means are fitted by least squares, with errors that allow each row its own "
    "variance. Each interval is widened for skew, and for extreme rows that a small group may "
    "have missed. A missing value of a control has a level of its own."
)
_SHARING = (
    "The chance of error is shared equally among all pairs of groups that are compared "
    "(Bonferroni). Where no reference is named, every pair counts, since any group may truly be "
    "the best off. A limit is broken only if a whole interval lies beyond it."
)
_WEIGHTS = (
    "A weighted or standardised figure rests on an effective number of rows. Nothing allows for "
    "rare people who weigh far more than any row of their group."
)
_ESTIMATES = (
    "For groups known as probabilities, weighting each row by its probability is right if outcomes "
    "follow only what the probabilities were made from, and otherwise tends to shrink a gap. "
    "Regression on them is right if outcomes follow only the true group, and otherwise can "
    "overstate one. Both assume calibrated probabilities."
)


def steps(audit: Audit) -> list[str]:
    question = audit.options.question
    share = f" or {level(float(question.min_share))} of all" if question.min_share else ""
    least = counted(max(audit.policy.min_group_size, 1), "row")
    sentences = [f"Groups of under {least}{share} are listed, and not compared."]
    if audit.confidence:
        sentences += [_AMOUNTS if audit.has_amounts else _RATES, _SHARING]
        sentences += [_WEIGHTS] if question.weight is not None or question.within else []
    if grounds := in_words(question.within or audit.options.audit.control):
        sentences.append(
            f"Groups are compared at the whole table's mix of {grounds}. This sets aside any "
            "difference that runs through those columns, so it is only as fair as they are."
        )
    return sentences + ([_ESTIMATES] if question.group_shares else [])


def assumptions(audit: Audit) -> list[str]:
    sample = (
        "The rows are an independent sample of those who are decided on. The groups, limits and "
        "cut-off were chosen before looking at the result."
    )
    cause = "A difference between groups does not show its cause."
    return [sample, cause] if audit.confidence else [cause]
