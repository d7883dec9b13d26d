import pytest

from tests.dicom.builders import Scan


@pytest.fixture
def scan(tmp_path):
    return Scan(tmp_path / "ct")
