"""The commands that take a table as a sample of people."""

from typing import TYPE_CHECKING, Any, Unpack

from fairverify._api import command, options_of
from fairverify._api.keywords import SampleKeywords
from fairverify._options.kinds import Names, PathLike

if TYPE_CHECKING:
    from fairverify import AuditReport, SegmentReport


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


@command(
    "loans.csv --scores score --threshold 620 --higher-is-better --sensitive sex",
    sensitive="Look for a broken limit by this attribute. Repeatable. Without it, look for errors.",
    label="True outcomes, for error rates.",
    threshold="A score of at least this is favourable; with --lower-is-better, at most this.",
    metric="Only reference_ratio can be searched.",
    max_gap="Without --sensitive: how far an error rate may exceed the table's. Default: 0.",
    min_group_size="The people that each group needs in a segment. Default: 30.",
    reference="Compare with this group, as in sex=Male. Repeatable. Default: with any other.",
    time_limit="Refuse a search that would take longer, and stop one that does. Default: 60.",
    seed="Seed for a model that decides at random. Default: 0.",
    weight="Refused. Give numbers of people as --count.",
    group_shares="Refused, since segments counts whole people.",
    estimate="Refused, as --group-shares is.",
)
def segments(
    data: object,
    *,
    model: object = None,
    scores: Any = None,
    decisions: Any = None,
    by: Names | None = None,
    depth: int | None = None,
    bins: int | None = None,
    show: int | None = None,
    cross: Names | None = None,
    no_cross: bool | None = None,
    time_limit: float | None = None,
    jobs: int | None = None,
    **shared: Unpack[SampleKeywords],
) -> "SegmentReport":
    """Search every combination of a few conditions for a group that is hurt, or for many errors.

    Returns
    -------
    SegmentReport
        The `verdict`, the number `searched`, and the worst `segments`. Each has `where`, a
        condition that `given` takes, and as `figure` its ratio or error rate.

    Examples
    --------
    >>> found = fairverify.segments(frame, decisions="hired", positive=1, sensitive="sex")
    >>> found.verdict, found.segments[0].where, found.segments[0].figure
    """
    options = options_of("segments", locals())
    from fairverify._analyses.segments.run import analyse
    from fairverify._binding.people import load_decided
    from fairverify._report.result import write_outputs

    return write_outputs(analyse(load_decided(data, options), options), options)
