"""Fixtures for the tests of the table readers."""

import pytest

from loopkit._builtin.tables.csv_reader import read_csv
from loopkit._builtin.tables.text_file import TextFile


@pytest.fixture
def warned():
    return []


@pytest.fixture
def read(tmp_path, warned):
    """Read content as the file t.csv. Its warnings are then in `warned`."""

    def read(content, encoding="utf-8", **options):
        path = tmp_path / "t.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        warned.clear()
        return read_csv(TextFile(path, "t.csv", encoding), warned.append, **options)

    return read
