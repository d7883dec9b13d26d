"""Follows the examples of the reference."""

from pathlib import Path

import numpy as np
import pytest

from tests import clinic
from tests.cohorts import load
from tests.docs.pages import follow


def test_the_examples_of_the_references():
    clinic.write_case(Path("data/case-01"), 0)
    follow("reference/python.md")
    follow("reference/commands.md")
    assert np.median(load("ct.nii.gz")[load("labels.nii.gz") == 2]) == pytest.approx(-100, abs=30)
