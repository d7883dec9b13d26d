"""Follows docs/how-to/nightly.md, and the example of docs/reference/output.md."""

import json
import subprocess
from pathlib import Path

import curate
from tests.cohorts import write_case, write_cohort
from tests.docs.pages import blocks, follow


def test_nightly(capfd):
    write_cohort(Path("data"), 3)
    by_hand, scheduled = (code for _, code in blocks("how-to/nightly.md", "sh"))
    subprocess.run(["sh", "-ec", by_hand], check=True)
    assert "Would add 3 cases" in capfd.readouterr().err

    half_copied = Path("data/001/rater-b.nii.gz")
    whole = half_copied.read_bytes()
    half_copied.write_bytes(whole[:60])
    assert subprocess.run(["sh", "-c", scheduled], check=False).returncode == 3
    (log,) = Path("logs").iterdir()
    run, export, *pruned = map(json.loads, log.read_text().splitlines())
    assert [one["status"] for one in pruned] == [0, 0]
    assert (run["status"], {found["case"] for found in run["failed"]}) == (3, {"001"})
    assert export["status"] == 0
    assert {path.parent.name for path in Path("nifti").glob("*/*.nii.gz")} == {"000", "002"}

    half_copied.write_bytes(whole)
    write_case(Path("data/003"), 3)
    follow("how-to/nightly.md", ["python"])
    assert "4 of 4 cases, 2 fused tonight" in capfd.readouterr().out

    follow("reference/output.md")
    assert {row.rater for row in curate.read_manifest("results/without-c.parquet").rows} == {"a", "b"}
