"""What must be known about a workbook's zip archive before fastexcel reads it."""

import lzma
import re
import zipfile
import zlib

from fairverify._errors import InputError
from fairverify._tables.source import Source, damaged

MAX_WORKBOOK_BYTES = 1 << 32
# A sheet is held as one full rectangle, and the process aborts if that does not fit in memory.
MAX_SHEET_CELLS = 200_000_000
_FILLED_CELL = re.compile(rb'<c r="([A-Z]{1,3})(\d{1,9})"[^>]*(?<!/)>')
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, OSError, EOFError, RuntimeError)


def check_archive(source: Source) -> bool:
    """Refuse a damaged or huge workbook. Return whether any cell holds an error such as #N/A."""
    try:
        with source.open() as file, zipfile.ZipFile(file) as archive:
            _check_members(archive, source.name)
            return sum(_read_member(archive, part, source.name) for part in archive.infolist()) > 0
    except InputError:
        raise
    except (*_ZIP_ERRORS, ValueError) as error:
        raise damaged(source.name, error) from error


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, name: str) -> bool:
    """Reading to the end verifies the member's checksum."""
    has_errors, rows, columns = False, 0, 0
    with archive.open(member) as part:
        while block := part.read(1 << 24):
            if "worksheets/" in member.filename and (cells := _FILLED_CELL.findall(block)):
                has_errors |= b' t="e"' in block
                rows = max(rows, int(cells[-1][1]))
                columns = max(columns, *map(_column_number, {letters for letters, _ in cells}))
    if rows * columns > MAX_SHEET_CELLS:
        raise InputError(
            f"A sheet of {name} spans {rows:,} rows and {columns:,} columns, and the limit is "
            f"{MAX_SHEET_CELLS:,} cells. Delete stray cells far from the table, or save it as CSV."
        )
    return has_errors


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("@")) * 26**at for at, letter in enumerate(reversed(letters)))


def _check_members(archive: zipfile.ZipFile, name: str) -> None:
    if not any(part.startswith("xl/") or part == "content.xml" for part in archive.namelist()):
        raise InputError(f"{name} is a zip archive, not a workbook. Unpack it, and give the table.")
    if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK_BYTES:
        raise InputError(
            f"The workbook {name} unpacks to more than {MAX_WORKBOOK_BYTES >> 30} GB, which is the "
            "limit. Save the sheet as CSV."
        )
