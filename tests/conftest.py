import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    """The folder of real panels, layouts and format files, which the repository does not hold."""
    if not os.environ.get("CURATE_TEST_DATA"):
        pytest.skip("set CURATE_TEST_DATA to run on real data")
    return Path(os.environ["CURATE_TEST_DATA"]).resolve()
