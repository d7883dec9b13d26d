"""Follows docs/how-to/review.md."""

from pathlib import Path

import pandas as pd

from tests.cohorts import load, save, write_cohort
from tests.docs.pages import follow


def test_team_audit():
    slip = write_cohort(Path("data"), 11) / "007" / "rater-b.nii.gz"
    save(slip, load(slip)[::-1])
    follow("how-to/review.md")
    cases = pd.read_csv("send-back.csv", dtype=str)
    assert len(cases) == len(list(Path("send-back").iterdir())) == 10
    assert cases["case"][0] == "007" and "'b'" in cases["reason"][0]
