import hashlib
import io
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from paper_repro import sources

TABLE = b'"age";"y"\n30;"no"\n'


def zipped(name, content):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as writer:
        writer.writestr(name, content)
    return archive.getvalue()


ARCHIVE = zipped("bank-additional.zip", zipped("bank-additional/bank-additional-full.csv", TABLE))


@pytest.fixture
def publisher(tmp_path, monkeypatch):
    """A loopback server that gives each of `replies` once, and then 404."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    replies = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if replies else 404)
            self.end_headers()
            self.wfile.write(replies.pop(0) if replies else b"")

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()

        def source(real, table, *given):
            replies.extend(given)
            url = f"http://127.0.0.1:{server.server_port}/"
            return replace(real, url=url, sha256=hashlib.sha256(table).hexdigest())

        yield source
        server.shutdown()


def test_a_download_is_unpacked_and_cached_and_a_damaged_cache_replaced(publisher, tmp_path):
    bank = publisher(sources.BANK, TABLE, ARCHIVE)
    assert sources.obtain(bank, None) == sources.obtain(bank, None) == TABLE
    cached = tmp_path / "cache" / "fairverify" / "bank.csv"
    cached.write_bytes(TABLE[:5])
    assert sources.obtain(publisher(sources.BANK, TABLE, ARCHIVE), None) == TABLE
    assert cached.read_bytes() == TABLE


@pytest.mark.parametrize(
    ("replies", "reason"),
    [
        ([], "cannot download"),
        ([b"<html>Moved</html>"], "differs from the published"),
        ([ARCHIVE[:60]], "not the expected table"),
        ([zipped("other.csv", TABLE)], "not the expected table"),
    ],
)
def test_a_bad_download_is_explained_and_not_cached(publisher, tmp_path, replies, reason):
    with pytest.raises(sources.Unavailable, match=f"{reason}.*--data-dir"):
        sources.obtain(publisher(sources.BANK, TABLE, *replies), None)
    assert not (tmp_path / "cache").exists()


def test_names_never_reach_the_cache(publisher, tmp_path):
    header = "sex,age,race,juv_fel_count,juv_misd_count,juv_other_count,priors_count,"
    table = f"{header}c_charge_degree,two_year_recid\nMale,30,Other,0,0,0,2,F,1\n"
    first, second = table.splitlines()
    download = f'name,{first},priors_count\r\n"Surname, Given",{second},2\r\n'
    sources.obtain(publisher(sources.COMPAS, table.encode(), download.encode()), None)
    assert (tmp_path / "cache" / "fairverify" / "compas.csv").read_text() == table


def test_with_a_folder_nothing_is_downloaded(publisher, tmp_path):
    bank = publisher(sources.BANK, TABLE, ARCHIVE)
    with pytest.raises(sources.Unavailable, match="cannot read"):
        sources.obtain(bank, tmp_path)
    (tmp_path / "bank.csv").write_bytes(TABLE + b'31;"no"\n')
    with pytest.raises(sources.Unavailable, match="differs from the published"):
        sources.obtain(bank, tmp_path)
