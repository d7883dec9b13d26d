"""Follows docs/how-to/training-set.md."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests import clinic
from tests.cohorts import load
from tests.docs.pages import blocks, follow
from tests.nnunet import verified


def test_training_set():
    clinic.write_clinic(Path("data"))
    follow("how-to/training-set.md")
    dataset = verified(Path("nnUNet_raw/Dataset001_Liver"))
    ((_, shown),) = blocks("how-to/training-set.md", "json")
    assert (dataset["labels"], dataset["numTraining"]) == (json.loads(shown), 5)
    image, labels = (
        load(f"nnUNet_raw/Dataset001_Liver/{name}.nii.gz") for name in ("imagesTr/case-01_0000", "labelsTr/case-01")
    )
    assert [np.median(image[labels == value]) for value in range(3)] == pytest.approx([-1000, 100, -100], abs=30)
    assert verified(Path("nnUNet_raw/Dataset002_LiverOnly"))["labels"] == {"background": 0, "liver": 1}
