"""The commands with which a result is checked, by us or by another tool."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Unpack

from fairverify._api import TABLE_OR_POPULATION, command, options_of
from fairverify._api.keywords import GroupKeywords
from fairverify._options.kinds import Exact, Names, PathLike
from fairverify._options.question import LIMITS
from fairverify._options.shared import TRUST

if TYPE_CHECKING:
    from fairverify import Check, Crosscheck, Export


@command("proof.json tree.skops people.csv", data=TABLE_OR_POPULATION)
def check(
    certificate: PathLike | Mapping[str, Any],
    model: object,
    data: object,
    *,
    trust_pickle: bool = False,
    trust_type: Names | None = None,
) -> "Check":
    """Re-check a certificate against the model and the table, without the engines.

    Returns
    -------
    Check
        Its `verdict` is "valid" or "invalid". A valid certificate may well prove that the model is
        unfair: `certified_verdict` says.
    """
    options = options_of("check", locals())
    from fairverify._evidence.certificate.check import check

    def other_readings(*arguments: Any) -> tuple[str, ...]:
        # It can only withhold a verdict, and most checks never load the engines for it.
        from fairverify._evidence.certificate import writer

        return writer.other_readings(*arguments)

    trust = {name: getattr(options.reading, name) for name in TRUST}
    return check(certificate, model, data, trust, other_readings)


@command(
    "tree.skops people.csv --sensitive sex --format pcsp --out models",
    unaffected_by=LIMITS,
    data=TABLE_OR_POPULATION,
)
def export(
    model: object,
    data: object,
    *,
    format: str | None = None,
    out: PathLike | None = None,
    envelope: bool | None = None,
    population: Names | None = None,
    pooled: bool | None = None,
    time_limit: float | None = None,
    tolerance: Exact | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    seed: int | None = None,
    **shared: Unpack[GroupKeywords],
) -> "Export":
    """Write models for PAT, Storm, PRISM or an SMT solver, with the exact answer to each.

    One file per group and rate. The default population is per-split, or independent for ensembles.

    Returns
    -------
    Export
        The files that were written, as the folder's manifest lists them.

    Raises
    ------
    InputError
        If an input cannot be used, or a file in `out` is not ours to replace.

    Examples
    --------
    >>> fairverify.export(tree, frame, sensitive="sex", format="pcsp", out="models")
    """
    options = options_of("export", locals())
    from fairverify._evidence.export.writer import run

    return run(model, data, options)


@command("models --pat PAT3.Console.exe")
def crosscheck(
    folder: PathLike, *, pat: PathLike | None = None, time_limit: float | None = None
) -> "Crosscheck":
    """Compare PAT's answers to an export with the exact values.

    Returns
    -------
    Crosscheck
        The `verdict`, and a comparison for each model.

    Raises
    ------
    InputError
        If an output is missing, empty or about another model.
    """
    settings = options_of("crosscheck", locals()).crosscheck
    from fairverify._evidence.pat.crosscheck import crosscheck

    return crosscheck(folder, pat=settings.pat, time_limit=settings.time_limit)
