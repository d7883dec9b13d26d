"""Follows docs/how-to/nightly.md."""

import json
from pathlib import Path

from tests import clinic
from tests.cohorts import write_cohort
from tests.docs.pages import follow


def test_nightly(capfd):
    for index in range(3):
        clinic.write_case(Path(f"data/case-{index}"), index)
    Path("data/case-1/r3_leber.nii.gz").write_bytes(b"\x1f\x8b cut off")
    names = 'drop = ["Couch"]\n[structures]\nliver = ["liver", "leber"]\ntumour = ["tumo*", "GTV"]'
    Path("names.toml").write_text(names)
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
