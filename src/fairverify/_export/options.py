"""The options of `export`."""

from fairverify._envelope.options import EnvelopeOptions
from fairverify._options import PathLike


class ExportOptions(EnvelopeOptions, total=False):
    format: str | None
    out: PathLike | None
    envelope: bool
