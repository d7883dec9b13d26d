import multiprocessing

import pytest


@pytest.fixture(autouse=True)
def no_workers(monkeypatch):
    """Run tasks in this process, as curate does in a daemonic one. New workers would take most of each test's time."""
    monkeypatch.setitem(multiprocessing.current_process()._config, "daemon", True)


@pytest.fixture
def real_workers(no_workers, monkeypatch):
    monkeypatch.setitem(multiprocessing.current_process()._config, "daemon", False)
