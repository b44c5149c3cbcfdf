"""`fairverify demo`."""

from typing import Annotated

import typer

import fairverify
from fairverify._cli.flags import Json
from fairverify._cli.output import finish

Out = Annotated[
    str | None, typer.Option(metavar="DIR", help="Keep the files here, and print commands to try.")
]


def demo(out: Out = None, as_json: Json = False) -> None:
    """Train a tree on the embedded Adult data and verify it."""
    finish(fairverify.demo(out=out), as_json=as_json)
