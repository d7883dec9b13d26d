"""What users stored in format version 2 stays usable."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import curate
from tests.cohorts import load, stamps


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parents[2] / "manifests" / "v2", tmp_path / "v2"))


def test_the_folder_resumes_with_its_masks_objects_and_decisions():
    before, objects = stamps(Path("results/masks")), pd.read_parquet("results/objects.parquet")
    outcome = curate.fuse("manifest.parquet", "results", jobs=1)
    assert (outcome.computed, outcome.failed, outcome.changes) == (0, (), ())
    assert stamps(Path("results/masks")) == before
    assert len(objects) == 6 and pd.read_parquet("results/objects.parquet").equals(objects)
    consensus = pd.read_parquet("results/consensus.parquet")
    assert set(consensus.case[consensus.review == "overridden"]) == {"001"}
    assert np.array_equal(load("results/masks/001/labels.nii.gz"), load("data/001/rater-b.nii.gz"))


def test_the_result_still_has_both_channels():
    assert not curate.export("results/consensus.parquet", "set", format="nnunet", jobs=1).failed
    assert len(list(Path("set").rglob("*_0001.nii.gz"))) == 3


def test_the_model_is_used_and_gives_much_the_same_masks():
    assert curate.fuse("manifest.parquet", "again", model="results/model.npz", jobs=1).computed == 3
    now, then = (load(f"{folder}/masks/000/labels.nii.gz") > 0 for folder in ("again", "results"))
    assert 2 * (now & then).sum() > 0.9 * (now.sum() + then.sum())  # Methods may improve.
