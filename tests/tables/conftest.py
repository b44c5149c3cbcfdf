import pytest

from tests.support.table_cells import opened


@pytest.fixture
def read(tmp_path):
    """Save text or bytes as a file, and open it as a table."""

    def save_and_open(content, **options):
        path = tmp_path / "people.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return opened(path, **options)

    return save_and_open


@pytest.fixture
def small_blocks(monkeypatch):
    """Make a file of a few thousand bytes stream as a huge one does."""
    monkeypatch.setattr("fairverify._sources.tables.file.BLOCK_BYTES", 500)
