"""Follows docs/how-to/study.md on a small simulated cohort of its layout."""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import SimpleITK as sitk

from curate.grid import Grid
from tests.auditing.panels import drawing
from tests.cohorts import invoke
from tests.docs.pages import blocks, follow

GRID = Grid.plain((10, 44, 44), (3, 1.5, 1.5))
FOLDERS = ("data/oncologist/{}/segmentations", "data/radiographer/{}/segmentations", "predictions/unet/{}")


def test_the_study_leads_to_tables_for_a_paper(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random, cases = np.random.default_rng(0), [f"case-{index:02}" for index in range(1, 6)]
    for index, case in enumerate(cases):
        for folder in FOLDERS:
            Path(folder.format(case)).mkdir(parents=True)
            for organ, habits in {
                "Parotid-Lt": {"margin": -index},
                "Lens-Lt": {"margin": -11, "centre": (10, 55)},
            }.items():
                image = sitk.GetImageFromArray(drawing(random, GRID, **habits).astype(np.uint8))
                image.SetSpacing(GRID.spacing[::-1])
                sitk.WriteImage(image, f"{folder.format(case)}/{organ}.nrrd")
    pd.DataFrame({"case": cases, "patient": [*"AABCD"], "site": [*"nnnss"]}).to_csv("cases.csv", index=False)
    for _, command in blocks("how-to/study.md", "sh"):
        # Running it in this process, and with the quickest method, spares most of the time.
        arguments = shlex.split(command.replace("\\\n", ""))[1:]
        assert invoke(*arguments, "--method", "vote", "--no-pictures", "--jobs", 1).exit_code == 0
    follow("how-to/study.md", ["python"])
    agreement = pd.read_excel("agreement.xlsx", index_col=0)
    assert agreement["Tolerance, mm"].to_dict() == {"Lens-Lt": 1, "Parotid-Lt": 2}
    assert agreement["Dice"].str.fullmatch(r"0\.\d\d \(0\.\d\d to [01]\.\d\d\)").all()
    assert list(pd.read_excel("model.xlsx").cases) == [5, 5]
    assert set(pd.read_parquet("by-site/agreement.parquet").patients) == {4}
