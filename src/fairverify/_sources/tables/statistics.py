"""The files of Stata, SAS and SPSS, read whole. A value that has a label is that label."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from fairverify._sources.tables.columns import as_column
from fairverify._sources.tables.file import TableFile, optional_reader
from fairverify._sources.tables.markers import unmarked_frame
from fairverify._sources.tables.memory import MemoryTable

Reader = tuple[str, Callable[[Any, str], Any]]
# By how a file starts: the library, and its call. pandas reads the zeros of SAS XPORT as 5e-79.
_READERS: dict[bytes, Reader] = {
    rb"<stata_dta>|[f-s][\x01\x02]\x01\0": ("pandas", lambda pandas, path: pandas.read_stata(path)),
    rb"\0{12}\xc2\xea\x81`": ("pyreadstat", lambda read, path: read.read_sas7bdat(path)[0]),
    rb"HEADER RECORD\*{7}LIB": ("pyreadstat", lambda read, path: read.read_xport(path)[0]),
    rb"\$FL[23]@": (
        "pyreadstat",
        lambda read, path: read.read_sav(path, apply_value_formats=True)[0],
    ),
}


def statistics_reader(file: TableFile) -> Reader | None:
    """How to read the file, if it is of one of these packages."""
    return next((each for start, each in _READERS.items() if re.match(start, file.start)), None)


class StatisticsTable(MemoryTable):
    def __init__(self, file: TableFile, reader: Reader, markers: Sequence[str]) -> None:
        self.name, self._file = file.name, file
        module, read = reader
        with optional_reader(module, "stats", file.name) as library:
            frame = unmarked_frame(read(library, str(file.content)), markers)
        arrays = [as_column(series, str(name)) for name, series in frame.items()]
        super().__init__(list(frame.columns), arrays, lambda rows: None)

    def sha256(self) -> str:
        return self._file.sha256()
