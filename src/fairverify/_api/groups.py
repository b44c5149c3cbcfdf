"""The commands that compare groups."""

from typing import TYPE_CHECKING, Any, Unpack

from fairverify._api import TABLE_OR_POPULATION, command, options_of
from fairverify._api.keywords import (
    BudgetKeywords,
    GroupKeywords,
    ScoreKeywords,
    TableKeywords,
    VerdictKeywords,
)
from fairverify._options.kinds import Classes, Names, PathLike
from fairverify._options.question import LIMITS, OUTCOME

if TYPE_CHECKING:
    from fairverify import Envelope, Population, ProxyReport, Report


class _ExactKeywords(VerdictKeywords, BudgetKeywords): ...


class _ProxyKeywords(ScoreKeywords, BudgetKeywords): ...


@command(
    "tree.skops people.csv --sensitive sex --label income",
    unaffected_by=["confidence"],
    data=TABLE_OR_POPULATION,
)
def exact(
    model: object,
    data: object,
    *,
    population: Names | None = None,
    pooled: bool | None = None,
    paths: bool | None = None,
    certificate: PathLike | None = None,
    baseline: PathLike | None = None,
    **shared: Unpack[_ExactKeywords],
) -> "Report":
    """Verify each group's rates and the fairness metrics, as exact fractions or certified bounds.

    By default the populations are independent and observed, and the verdict must hold in both.
    With a population file in place of the table, the one population is that declared there.

    Returns
    -------
    Report
        The `verdict`, and under `populations` each group's rates and the metrics.

    Raises
    ------
    InputError
        If the model, the table or an option cannot be used. Only `sensitive` is required.

    Examples
    --------
    >>> report = fairverify.exact(tree, frame, sensitive=["sex", "age:25,62"], label="income")
    >>> report.populations["observed"].metrics["disparate_impact"].value
    """
    options = options_of("exact", locals())
    from fairverify._api.exact import run

    return run(model, data, options)


@command(
    "tree.skops people.csv --sensitive sex",
    unaffected_by=["metric", "max_gap", "min_ratio", "cross", "no_cross"],
    min_group_size="Leave out groups and values with fewer rows.",
    reference="Explain the gap to this group, as in sex=Male. Default: the most favoured.",
    population="observed (the default with --reference, --group-shares or a called model), or "
    "independent.",
    confidence="For each column's interval. Default: 0.95.",
)
def proxies(
    model: object,
    data: object,
    *,
    population: Names | None = None,
    **shared: Unpack[_ProxyKeywords],
) -> "ProxyReport":
    """Explain a gap: direct use of the attribute, and the columns that stand in for it.

    With no sensitive attribute, scan the columns for the groups that the model treats most
    unequally.

    Returns
    -------
    ProxyReport
        Its `proxies` and `values`, strongest first. Each `carries` the part of the gap that goes
        when its frequencies are pooled, and `reveals` the group to some degree from 0 to 1.

    Examples
    --------
    >>> found = fairverify.proxies(tree, frame, sensitive="sex")
    >>> found.proxies[0].variable, found.proxies[0].carries, found.values[0].condition
    """
    options = options_of("proxies", locals())
    from fairverify._analyses.proxies.run import analyse
    from fairverify._binding.load import load
    from fairverify._report.result import write_outputs

    has_groups = bool(options.question.sensitive or options.question.group_shares)
    dataset = load(model, data, options, needs_groups=False, may_call=True, rebuilds=has_groups)
    return write_outputs(analyse(dataset, options), options)


@command(
    "tree.skops people.csv --sensitive sex --sensitive race",
    unaffected_by=LIMITS,
    population="per-split, or independent (the default for an ensemble).",
)
def envelope(
    model: object,
    data: object,
    *,
    population: Names | None = None,
    time_limit: float | None = None,
    **shared: Unpack[GroupKeywords],
) -> "Envelope":
    """Find the lowest and highest rate among all groups, even millions, without listing them.

    It is always pooled, so it shows the model's direct use of the attributes.

    Returns
    -------
    Envelope
        For each of its `rates`, outer bounds and the groups with the lowest and highest rate.

    Examples
    --------
    >>> span = fairverify.envelope(tree, frame, sensitive=["sex", "race"]).rates["positive"]
    >>> span.outer, span.min.rate, span.min.group
    """
    options = options_of("envelope", locals())
    from fairverify._analyses.envelope.run import run

    return run(model, data, options)


@command(
    "people.csv --sensitive sex --out people.toml",
    unaffected_by=[*LIMITS, *OUTCOME],
    population="independent (the default) or network.",
    features="Write only these columns, the attributes and the label.",
)
def population(
    data: object,
    *,
    out: PathLike | None = None,
    label_positive: Classes | None = None,
    weight: Any = None,
    given: Names | None = None,
    population: Names | None = None,
    bins: int | None = None,
    min_rows: int | None = None,
    unknown: Names | None = None,
    config: PathLike | None = None,
    features: Names | None = None,
    no_one_hot: Names | None = None,
    count: Any = None,
    force: bool | None = None,
    **shared: Unpack[TableKeywords],
) -> "Population":
    """Write a table's frequencies as a population file, to edit or to use in place of the rows.

    Identifiers are left out, and values that only a few rows have are merged.

    Returns
    -------
    Population
        The `file`, its `variables`, and the fewest rows behind any of its lists.

    Examples
    --------
    >>> fairverify.population(frame, sensitive="sex", out="people.toml")
    >>> fairverify.exact(tree, "people.toml", sensitive="sex")
    """
    options = options_of("population", locals())
    from fairverify._analyses.population.run import run

    return run(data, options)
