"""`fairverify export`."""

from typing import Annotated, Any

import typer

import fairverify
from fairverify._cli.flags import Data, Json, Model, takes
from fairverify._cli.output import finish
from fairverify._export.options import ExportOptions

Format = Annotated[
    str | None,
    typer.Option("--format", metavar="NAME", help="pcsp for PAT, prism, or smtlib. Required."),
]
Out = Annotated[str | None, typer.Option(metavar="DIR", help="The folder to write to. Required.")]
AsEnvelope = Annotated[
    bool | None,
    typer.Option("--envelope", help="One model for all groups, with sensitive tests left open."),
]


@takes(ExportOptions)
def export(
    model: Model,
    data: Data,
    format: Format = None,
    out: Out = None,
    envelope: AsEnvelope = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Write models for PAT, Storm, PRISM or an SMT solver, with the exact answer to each.

    One file per group and rate. The default population is per-split, or independent for ensembles.

    Example: fairverify export tree.skops people.csv --sensitive sex --format pcsp --out models
    """
    options |= {"format": format, "out": out, "envelope": envelope}
    finish(fairverify.export(model, data, **options), as_json=as_json)
