"""The command that takes a table as a sample of people."""

from typing import TYPE_CHECKING, Any, Unpack

from fairverify._api import command, options_of
from fairverify._api.keywords import SampleKeywords
from fairverify._options.kinds import Names, PathLike

if TYPE_CHECKING:
    from fairverify import AuditReport


@command(
    "loans.csv --scores score --threshold 620 --sensitive sex --sensitive race --html audit.html",
    sensitive="A column, a one-hot prefix, or bands such as age:25,62. Repeat to compare by each, "
    "and by all together.",
    label="True outcomes, for error rates, AUC and calibration.",
    label_positive="The favourable label. Default: the favourable decision, or 1.",
    positive="The favourable decision. Default: 1, or a model's second class.",
    threshold="A score of at least this is favourable; with --lower-is-better, at most this.",
    metric="Repeat to choose what decides, from the metrics of `exact` and the ratios of error "
    "rates, such as false_negative_ratio. Default: reference_ratio.",
    baseline="An earlier audit's JSON: fail only on what got worse at the confidence.",
    min_group_size="List smaller groups, but do not compare them. Default: 30.",
    reference="Compare with this group, as in sex=Male. Repeatable. Default: that with the highest "
    "rate.",
    seed="Seed for a model that decides at random. Default: 0.",
)
def audit(
    data: object,
    *,
    model: object = None,
    scores: Any = None,
    decisions: Any = None,
    amounts: Any = None,
    control: Names | None = None,
    sweep: bool | None = None,
    within: Names | None = None,
    baseline: PathLike | None = None,
    cross: Names | None = None,
    no_cross: bool | None = None,
    law_144: bool | None = None,
    **shared: Unpack[SampleKeywords],
) -> "AuditReport":
    """Test scores, decisions, amounts or a model for adverse impact, telling a finding from chance.

    The rows are taken as a sample of people. Each attribute, and each intersection, is compared
    with its reference group, and the verdict has a confidence for the run as a whole.

    Returns
    -------
    AuditReport
        The `verdict`, and under `views` each group's rates and its ratio with an interval.

    Raises
    ------
    InputError
        If the table or an option cannot be used. One of `model`, `scores`, `decisions` and
        `amounts` is required, and one of `sensitive` and `group_shares`.

    Examples
    --------
    >>> report = fairverify.audit(frame, scores="score", threshold=620, sensitive=["sex", "race"])
    >>> report.verdict, report.views[0].groups[0].ratio
    """
    options = options_of("audit", locals())
    from fairverify._analyses.audit.run import run

    return run(data, options)
