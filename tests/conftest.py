import os
import sqlite3
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    """The folder of real panels, layouts and format files, which the repository does not hold."""
    if not os.environ.get("CURATE_TEST_DATA"):
        pytest.skip("set CURATE_TEST_DATA to run on real data")
    return Path(os.environ["CURATE_TEST_DATA"]).resolve()


@pytest.fixture(autouse=True)
def close_highdicoms_databases(monkeypatch):
    """highdicom indexes each object's frames in an SQLite database in memory, and offers no way to close it."""
    connect, opened = sqlite3.connect, []

    def tracked(database, *arguments, **options):
        connection = connect(database, *arguments, **options)
        if database == ":memory:":
            opened.append(connection)
        return connection

    monkeypatch.setattr(sqlite3, "connect", tracked)
    yield
    for connection in opened:
        connection.close()
