"""The commands that compare a person with one who differs only in the sensitive attributes."""

import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Unpack

from fairverify._api import TABLE_OR_POPULATION, command, options_of
from fairverify._api.keywords import ModelKeywords, PageKeywords
from fairverify._options.kinds import Class, Exact, Names, PathLike
from fairverify._options.question import LIMITS

if TYPE_CHECKING:
    from fairverify import IndividualResult, ProbeResult


class _Keywords(ModelKeywords, PageKeywords, total=False):
    pass


@command(
    'forest.skops people.csv --sensitive sex --assume "age >= 18"',
    unaffected_by=[*LIMITS, "unknown"],
    data=f"{TABLE_OR_POPULATION} Without either, inputs are all that the model accepts.",
)
def individual(
    model: object,
    data: object = None,
    *,
    weight: Any = None,
    assume: Names | None = None,
    similar: Names | Mapping[str, Exact] | None = None,
    refused: Names | Mapping[str, Class] | None = None,
    accepted: Names | Mapping[str, Class] | None = None,
    margin: Exact | None = None,
    no_missing: bool | None = None,
    given: Names | None = None,
    dropped_level: Names | None = None,
    witnesses: int | None = None,
    no_row_search: bool | None = None,
    time_limit: float | None = None,
    tolerance: Exact | None = None,
    risk: Exact | None = None,
    precision: Exact | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    seed: int | None = None,
    count: Any = None,
    **shared: Unpack[_Keywords],
) -> "IndividualResult":
    """Prove that the sensitive attributes alone never change a decision, or find who is affected.

    Returns
    -------
    IndividualResult
        The `verdict`, and the `witnesses` of a violation.

    Raises
    ------
    InputError
        If the model, the table or an option cannot be used, or if no pair of inputs satisfies the
        assumptions. Only `sensitive` is required.

    Examples
    --------
    >>> result = fairverify.individual(forest, frame, sensitive="sex", assume="age >= 18")
    >>> result.verdict, result.witnesses[0].a, result.witnesses[0].b
    """
    options = options_of("individual", locals())
    from fairverify._analyses.individual.run import analyse
    from fairverify._binding.load import load
    from fairverify._report.result import write_outputs

    started = time.monotonic()
    dataset = load(
        model, data, options.asking(given=()), may_call=True, rebuilds=True, rowless=True
    )
    return write_outputs(analyse(dataset, options, started), options)


@command(
    "network.skops people.csv --sensitive sex --witnesses pairs.csv",
    unaffected_by=[*LIMITS, "weight", "count"],
    label="A column that is not an input.",
    label_positive="Unused; taken so that the other commands' options carry over.",
)
def probe(
    model: object,
    data: object,
    *,
    method: str | None = None,
    budget: int | None = None,
    time_limit: float | None = None,
    directed: bool | None = None,
    undirected: bool | None = None,
    samples: int | None = None,
    seed: int | None = None,
    witnesses: PathLike | None = None,
    categorical: Names | None = None,
    **shared: Unpack[_Keywords],
) -> "ProbeResult":
    """Test any model, as a black box, for decisions that the sensitive attributes alone change.

    A find is a violation. Finding nothing proves nothing, so it is undecided. The table gives each
    input's range and categories, and the rows to start from.

    Returns
    -------
    ProbeResult
        How many of the `generated` inputs were `discriminatory`, and the `witnesses`.

    Examples
    --------
    >>> result = fairverify.probe(network, frame, sensitive="sex", budget=1000, seed=0)
    >>> result.discriminatory, result.generated, result.witnesses[0].a
    """
    options = options_of("probe", locals())
    from fairverify._analyses.probe.run import run

    return run(model, data, options)
