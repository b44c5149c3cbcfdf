"""`fairverify check`."""

from typing import Annotated

import typer

import fairverify
from fairverify._cli.flags import Data, Json, Model
from fairverify._cli.output import finish

Certificate = Annotated[
    str, typer.Argument(metavar="CERTIFICATE", help="A file from `exact --certificate`.")
]
TrustPickle = Annotated[
    bool, typer.Option("--trust-pickle", help="Load a pickle or joblib file, which runs its code.")
]


def check(
    certificate: Certificate,
    model: Model,
    data: Data,
    trust_pickle: TrustPickle = False,
    as_json: Json = False,
) -> None:
    """Re-check a certificate against the model and the table, without the engines.

    Example: fairverify check proof.json tree.skops people.csv
    """
    finish(fairverify.check(certificate, model, data, trust_pickle=trust_pickle), as_json=as_json)
