"""ARFF, the format of Weka and OpenML."""

import io
import re
from collections.abc import Iterator

# liac-arff. SciPy's reader takes neither text columns nor sparse rows.
import arff
import polars as pl

from fairverify._errors import InputError
from fairverify._sources.tables.file import TableFile, utf8_blocks
from fairverify._sources.tables.lazy import FrameStream
from fairverify._sources.tables.values import Spelling

# The reader cuts the decimals off an `integer` and knows no `date`, so all are read as text.
_TYPED = re.compile(
    r"""^\s*?@attribute\s+('.*?'|".*?"|[^\s'"]\S*)[ \t]+(numeric|real|integer|date)\b.*""", re.I
)


class ArffTable(FrameStream):
    """The whole file, held as text."""

    spelling = Spelling(untyped=True)

    def __init__(self, source: TableFile, encoding: str | None) -> None:
        self.name, self._source = source.name, source
        text = b"".join(utf8_blocks(source.blocks(1 << 24), encoding, self.name, self.note))
        lines = io.TextIOWrapper(io.BytesIO(text), "utf-8")
        try:
            content = arff.load(_TYPED.sub(r"@attribute \1 string", line) for line in lines)
        except (arff.ArffException, ValueError, IndexError) as error:
            reason = str(error).rstrip(".")
            raise InputError(
                f"The table {self.name} is not valid ARFF. {reason}. Correct it, or save it as CSV."
            ) from error
        schema = {name: pl.String for name, _ in content["attributes"]}
        frame = pl.DataFrame(content["data"], schema, orient="row")
        super().__init__(frame, frame.height)

    def sha256(self) -> str:
        return self._source.sha256()

    def _frames(self, positions: list[int]) -> Iterator[pl.DataFrame]:
        yield self._first[:, positions]
