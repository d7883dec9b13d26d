"""Folders that divide a download into training and test cases, and predictions that lie beside it."""

import shutil

import pytest

import curate
from tests.cohorts import write_cohort


def divided(tmp_path, *folders):
    cases = sorted(write_cohort(tmp_path / "all", 2 * len(folders)).iterdir())
    for index, case in enumerate(cases):
        shutil.copytree(case, tmp_path / "data" / folders[index // 2] / case.name)
    return tmp_path / "data"


def held_out(manifest):
    return [case.name for case in curate.read_manifest(manifest).cases() if case.is_test]


def test_a_folder_for_evaluation_holds_test_cases(tmp_path):
    curate.ingest(divided(tmp_path, "train", "dev_in", "eval_in"), tmp_path / "m.parquet", jobs=1)
    assert held_out(tmp_path / "m.parquet") == ["004", "005"]


def test_an_unknown_split_never_passes_for_training_and_can_be_named(tmp_path):
    data, manifest = divided(tmp_path, "train", "private"), tmp_path / "m.parquet"
    curate.ingest(data, manifest, jobs=1)
    one_rater = curate.read_manifest(manifest).to_pandas().query("rater == 'a'")
    with pytest.raises(curate.UsageError, match=r'\[splits\] test = \["private"\]'):
        curate.export(one_rater, tmp_path / "Dataset001_X", format="nnunet", jobs=1)
    (tmp_path / "splits.toml").write_text('[splits]\ntest = "Private"\n')
    curate.ingest(data, manifest, config=tmp_path / "splits.toml", jobs=1)
    assert held_out(manifest) == ["002", "003"]


def test_only_a_candidates_own_files_are_taken_from_outside_the_data(tmp_path):
    data = write_cohort(tmp_path / "data", 3)
    shutil.copytree(data, tmp_path / "backup")
    (tmp_path / "notes.txt").write_text("unrelated")
    (tmp_path / "net_out").mkdir()
    for case in data.iterdir():
        shutil.copy(case / "rater-a.nii.gz", tmp_path / "net_out" / f"{case.name}.nii.gz")
    outcome = curate.ingest(data, tmp_path / "m.parquet", candidates="../{rater}_out/{case}.nii.gz", jobs=1)
    rows = curate.read_manifest(tmp_path / "m.parquet").rows
    assert (len(rows), outcome.unmatched) == (3 * 4, ())
