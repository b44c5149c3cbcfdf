"""Bank and COMPAS, which may not be redistributed: from a folder, a cache or their publishers."""

import csv
import hashlib
import io
import os
import urllib.request
import zipfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path

_SECONDS, _MOST_BYTES = 30, 20_000_000
_COMPAS_COLUMNS = (
    *("sex", "age", "race", "juv_fel_count", "juv_misd_count", "juv_other_count"),
    *("priors_count", "c_charge_degree", "two_year_recid"),
)


class Unavailable(Exception):
    """A data set cannot be had. The message says why."""


@dataclass(frozen=True)
class Source:
    file: str
    url: str
    # From the publisher's download, or a copy of the table, to the table that is used.
    table_of: Callable[[bytes], bytes]
    sha256: str

    def checked(self, content: bytes) -> bytes:
        try:
            table = self.table_of(content)
        except (LookupError, ValueError, csv.Error, zipfile.BadZipFile, zlib.error) as error:
            raise Unavailable("is not the expected table") from error
        if hashlib.sha256(table).hexdigest() != self.sha256:
            raise Unavailable("differs from the published table")
        return table


def _bank_table(content: bytes) -> bytes:
    """UCI's archive holds another, which holds the table."""
    if content.startswith(b"PK"):
        for member in ("bank-additional.zip", "bank-additional/bank-additional-full.csv"):
            with zipfile.ZipFile(io.BytesIO(content)) as archive, archive.open(member) as file:
                content = file.read(_MOST_BYTES)
    return content


def _compas_table(content: bytes) -> bytes:
    """Only the columns in use, so that defendants' names never reach the cache."""
    rows = csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline=""))
    lines = [_COMPAS_COLUMNS, *([row[name] or "" for name in _COMPAS_COLUMNS] for row in rows)]
    return "".join(",".join(line) + "\n" for line in lines).encode()


BANK = Source(
    "bank.csv",
    "https://archive.ics.uci.edu/static/public/222/bank+marketing.zip",
    _bank_table,
    "74adfc578bf77a7ff4bb1ba4a9f8709d9e3c6907342959c2c8416847e0afb4d8",
)
COMPAS = Source(
    "compas.csv",
    "https://raw.githubusercontent.com/propublica/compas-analysis/master/compas-scores-two-years.csv",
    _compas_table,
    "637c214556ea234b26a46c016bfc97ee57d61a110b2c3a0ede633826fb147ffc",
)


def obtain(source: Source, data_dir: Path | None) -> bytes:
    """The checked table. With a folder, nothing is downloaded."""
    if data_dir is not None:
        return _from_file(source, data_dir / source.file)
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fairverify"
    with suppress(Unavailable):
        return _from_file(source, cache / source.file)
    table = _downloaded(source)
    # Every read is checked, so a cache that is cut short or cannot be written costs a download.
    with suppress(OSError):
        cache.mkdir(parents=True, exist_ok=True)
        (cache / source.file).write_bytes(table)
    return table


def _from_file(source: Source, path: Path) -> bytes:
    try:
        return source.checked(path.read_bytes())
    except OSError as error:
        raise Unavailable(f"cannot read {path} ({error.strerror})") from error
    except Unavailable as error:
        raise Unavailable(f"{path} {error}") from error


def _downloaded(source: Source) -> bytes:
    advice = f"Put {source.file} in a folder and pass --data-dir"
    try:
        with urllib.request.urlopen(source.url, timeout=_SECONDS) as response:
            return source.checked(response.read(_MOST_BYTES))
    except (OSError, HTTPException) as error:
        raise Unavailable(f"cannot download {source.url} ({error}). {advice}") from error
    except Unavailable as error:
        raise Unavailable(f"{source.url} {error}. {advice}") from error
