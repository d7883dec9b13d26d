"""Follows docs/how-to/review.md."""

from pathlib import Path

import pandas as pd

from tests.cohorts import load, save, write_cohort
from tests.docs.pages import follow


def test_a_mask_is_sent_back_corrected_and_exported(capfd):
    data = write_cohort(Path("data"), 8)
    corrected = load(data / "007/rater-b.nii.gz")
    save(Path("corrections/007/rater-b.nii.gz"), corrected)
    save(data / "007/rater-b.nii.gz", corrected[::-1])
    follow("how-to/review.md", ("sh", "csv"))
    sent = pd.read_csv("results/send-back/b/cases.csv", dtype=str)
    assert sent[["case", "note"]].to_numpy().tolist() == [["007", "Left and right are swapped"]]
    assert "rater 'b'" in sent["reason"][0]
    exported = {path.parent.name: load(path) for path in Path("reviewed").rglob("*.nii.gz")}
    assert sorted(exported) == ["001", "002", "007"]
    assert "--reviewed left out 5 masks: 5 open." in capfd.readouterr().err
    assert (exported["002"] == load(data / "002/rater-a.nii.gz")).all()
