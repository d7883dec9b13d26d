"""What the examples in the public functions' docstrings may assume."""

import shutil

import pytest

import curate
from tests.cohorts import PATTERNS, write_cohort


@pytest.fixture(scope="session")
def example_folder(tmp_path_factory):
    """A folder in which `data` holds two simulated cases by three raters, and `cohort.parquet` lists them."""
    folder = tmp_path_factory.mktemp("examples")
    curate.ingest(write_cohort(folder / "data", 2), folder / "cohort.parquet", **PATTERNS, jobs=1)
    return folder


@pytest.fixture(autouse=True)
def run_examples_beside_a_cohort(request):
    if isinstance(request.node, pytest.DoctestItem) and request.node.name.startswith("curate.api."):
        request.getfixturevalue("doctest_namespace")["curate"] = curate
        folder = request.getfixturevalue("tmp_path")
        shutil.copytree(request.getfixturevalue("example_folder"), folder, dirs_exist_ok=True)
        request.getfixturevalue("monkeypatch").chdir(folder)
