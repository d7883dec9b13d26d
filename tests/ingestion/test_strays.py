"""Files that come and go in a folder that is read again and again."""

import shutil

import curate
from tests.cohorts import write_cohort


def test_a_correction_under_another_name_fails_its_case_and_makes_no_new_one(tmp_path):
    data = tmp_path / "data"
    for file in write_cohort(tmp_path / "source", 3).glob("*/*"):
        (data / file.name[:-7]).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, data / file.name[:-7] / f"Auge {file.parent.name}.nii.gz")
    shutil.copy(data / "rater-a/Auge 001.nii.gz", data / "rater-a/Auge 001 korrigiert.nii.gz")
    patterns = {"masks": "rater-{rater}/{case}.nii.gz", "images": "image/{case}.nii.gz"}
    outcome = curate.ingest(data, tmp_path / "m.parquet", **patterns, jobs=1)
    (problem,) = outcome.failed
    assert (outcome.cases, problem.case) == (3, "Auge 001")
    assert "another version" in problem.message


def test_a_config_may_name_a_rater_whose_files_have_left(tmp_path):
    data, manifest, config = write_cohort(tmp_path / "data", 3), tmp_path / "m.parquet", tmp_path / "plan.toml"
    config.write_text('masks = "{case}/rater-{rater}.nii.gz"\n[raters.c]\nrole = "rater"\n')
    curate.ingest(data, manifest, config=config, jobs=1)
    for file in data.glob("*/rater-c.nii.gz"):
        file.unlink()
    curate.ingest(data, manifest, config=config, jobs=1)
    assert {row.rater for row in curate.read_manifest(manifest).rows} == {"a", "b"}
