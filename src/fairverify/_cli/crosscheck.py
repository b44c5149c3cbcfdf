"""`fairverify crosscheck`."""

from typing import Annotated

import typer

import fairverify
from fairverify._cli.flags import Json
from fairverify._cli.output import finish

Folder = Annotated[
    str, typer.Argument(metavar="DIR", help="A PCSP# export, with NAME.out beside each NAME.pcsp.")
]
Pat = Annotated[
    str | None,
    typer.Option(
        metavar="PATH", help="First run your own PAT3.Console.exe, under mono if need be."
    ),
]
TimeLimit = Annotated[
    float | None, typer.Option(metavar="SECONDS", help="PAT's time for each model. Default: 60.")
]


def crosscheck(
    folder: Folder, pat: Pat = None, time_limit: TimeLimit = None, as_json: Json = False
) -> None:
    """Compare PAT's answers to an export with the exact values.

    Example: fairverify crosscheck models --pat PAT3.Console.exe
    """
    finish(fairverify.crosscheck(folder, pat=pat, time_limit=time_limit), as_json=as_json)
