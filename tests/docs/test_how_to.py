"""Runs the commands and snippets of the manual, as they stand on its pages."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests import clinic
from tests.cohorts import load, save, shell, write_cohort
from tests.nnunet import verified

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)


def blocks(page, *languages):
    found = re.findall(r"^(<!-- not run -->\n)?```(\w+)\n(.*?)^```", (DOCS / page).read_text(), re.M | re.S)
    return [(language, code) for skipped, language, code in found if language in languages and not skipped]


def follow(page, languages=("sh", "python", "toml")):
    """A block that starts with a comment naming a file is saved as that file."""
    for language, code in blocks(page, *languages):
        if named := re.match(r"# (\S+)\n", code):
            Path(named[1]).write_text(code)
        elif language == "sh":
            subprocess.run(["sh", "-ec", code], check=True)
        else:
            exec(code, {})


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


def test_team_audit():
    slip = write_cohort(Path("data"), 11) / "007" / "rater-b.nii.gz"
    save(slip, load(slip)[::-1])
    follow("how-to/review.md")
    cases = pd.read_csv("send-back.csv", dtype=str)
    assert len(cases) == len(list(Path("send-back").iterdir())) == 10
    assert cases["case"][0] == "007" and "'b'" in cases["reason"][0]


def test_nightly(capfd):
    for index in range(3):
        clinic.write_case(Path(f"data/case-{index}"), index)
    Path("data/case-1/r3_leber.nii.gz").write_bytes(b"\x1f\x8b cut off")
    follow("how-to/training-set.md", ["toml"])
    follow("how-to/nightly.md", ["sh"])
    for log in ("run.log.json", "export.log.json"):
        summary = json.loads(Path(log).read_text())
        assert (summary["status"], {found["case"] for found in summary["failed"]}) == (3, {"case-1"})
    clinic.write_case(Path("data/case-3"), 3)
    follow("how-to/nightly.md", ["python"])
    assert "3 of 4 cases, 1 fused tonight" in capfd.readouterr().out
    assert Path("nifti/case-3/r2/tumour.nii.gz").exists()


def test_issued(capfd):
    write_cohort(Path("data"), 2)
    follow("reference/output.md")
    assert "No mask would change" in capfd.readouterr().err


def test_the_examples_of_the_references():
    clinic.write_case(Path("data/case-01"), 0)
    follow("reference/python.md")
    follow("reference/commands.md")
    assert np.median(load("ct.nii.gz")[load("labels.nii.gz") == 2]) == pytest.approx(-100, abs=30)


def test_adding_a_format():
    follow("architecture.md")
    Path("npy_format-1.dist-info").mkdir()
    Path("npy_format-1.dist-info/METADATA").write_text("Name: npy_format\n")
    point = Path("pyproject.toml").read_text().splitlines()[-1].replace('"', "")
    Path("npy_format-1.dist-info/entry_points.txt").write_text(f"[curate.formats]\n{point}\n")
    np.save("mask.npy", voxels := np.random.default_rng(0).random((3, 4, 5)) < 0.3)
    assert shell("convert", "mask.npy", "mask.nii").stderr == "Wrote mask.nii\n"
    assert np.array_equal(load("mask.nii").T, voxels)
