"""The commands that look for a less discriminatory alternative to a model."""

from typing import TYPE_CHECKING, Unpack

from fairverify._api import command, options_of
from fairverify._api.keywords import ConfidenceKeywords, ScoreKeywords, VerdictKeywords
from fairverify._options.kinds import NAMES, Exact, Names, PathLike

if TYPE_CHECKING:
    from fairverify import Comparison, Repair


class _RepairKeywords(ConfidenceKeywords, VerdictKeywords, total=False):
    estimate: str | None


class _CompareKeywords(ScoreKeywords, total=False):
    estimate: str | None
    # Named here so that the call's order is kept, by which the first is the champion.
    model: object
    scores: Names | None


@command(
    "model.skops applicants.csv --sensitive sex --label repaid --positive 1 --out repaired.skops",
    model="A tree, forest, booster, linear model, EBM or scorecard, in a file that can be read.",
    label="True outcomes, by which the bad rate and accuracy are measured. Required.",
    metric="disparate_impact (default), reference_ratio (default with --reference), "
    "statistical_parity, equal_opportunity or equalized_odds. Repeat to meet several.",
    confidence="How sure it must be that the repair meets the limit on new rows; 0 holds no rows "
    "out, and meets it on the table itself. Default: 0.95.",
    min_group_size="List smaller groups, but do not compare them. Default: 30, or none with "
    "--confidence 0.",
    seed="Seed for choosing the held-out rows. Default: 0.",
)
def repair(
    model: object,
    data: object,
    *,
    out: PathLike | None = None,
    keep_selected: Exact | None = None,
    held_out: Exact | None = None,
    allow_disparate_treatment: bool | None = None,
    no_monotone: bool | None = None,
    time_limit: float | None = None,
    jobs: int | None = None,
    **shared: Unpack[_RepairKeywords],
) -> "Repair":
    """Give a model new scores that meet a fairness limit at the same share approved.

    One part of the table chooses, and the rest confirms. The new model is saved in its own format,
    loaded again and verified before it is written. If nothing is confirmed, nothing is written,
    and the exit code is 3.

    Returns
    -------
    Repair
        The new `model`, its figures `before` and `after`, and the `frontier` of the search.

    Examples
    --------
    >>> fairer = fairverify.repair(model, validation, sensitive="sex", label="repaid", positive=1)
    >>> fairer.model.predict(applicants)
    """
    options = options_of("repair", locals())
    from fairverify._analyses.repair.run import run
    from fairverify._report.result import write_outputs

    return write_outputs(run(model, data, options), options)


@command(
    "loans.csv --scores pd --scores pd2 --lower-is-better --threshold 0.2 --sensitive race "
    "--label defaulted --label-positive 0",
    unaffected_by=("min_ratio",),
    label="True outcomes, by which the bad rate is measured. Required.",
    threshold="The champion's cut-off. Challengers are cut to the share that it approves.",
    min_group_size="List smaller groups, but do not compare them. Default: 30.",
    seed="Seed for a champion that decides at random. Default: 0.",
)
def compare(
    data: object,
    *,
    champion: str | None = None,
    max_loss: Exact | None = None,
    **shared: Unpack[_CompareKeywords],
) -> "Comparison":
    """Tell whether a challenger is less discriminatory than the champion, at a comparable bad rate.

    The exit code is 1 if one is, 0 if none is, and 3 if the rows do not settle it.

    Returns
    -------
    Comparison
        The `verdict`, and the `models` with their figures and their differences from the champion.

    Examples
    --------
    >>> found = fairverify.compare(loans, model=[old, new], sensitive="race", label="repaid")
    >>> [entry.name for entry in found.models if entry.is_alternative]
    """
    kinds = [key for key in shared if key in ("model", "scores") and shared.get(key) is not None]
    if champion is None and kinds == ["scores", "model"]:
        champion = NAMES.check("--scores", shared["scores"])[0]
    options = options_of("compare", locals())
    from fairverify._analyses.compare.run import run
    from fairverify._report.result import write_outputs

    return write_outputs(run(data, options), options)
