"""Loading a case, and listing all that would stop it."""

import errno
import re
import shutil
from pathlib import Path

import nibabel
import numpy as np
import pytest

from curate.errors import CurateError
from curate.ingestion.check import check
from curate.ingestion.ingest import ingest
from curate.ingestion.options import IngestOptions
from curate.manifest.loading import load_case
from curate.tasks import Failure, in_turn
from tests.ingestion.folders import blob, holds, ingested, noise, panel, save

MASKS = {"masks": ["{case}/{rater}.nii.gz"]}


def found(result):
    return [(one.case, one.rater, one.kind) for one in check(result.manifest, in_turn) if one.kind != "layout"]


def test_a_sound_cohort_has_no_problems(tmp_path):
    assert check(ingested(tmp_path, **panel(tmp_path)).manifest, in_turn) == []


def test_every_problem_is_listed_in_one_pass_and_no_file_changes(tmp_path):
    options = panel(tmp_path, cases="12345")
    save(tmp_path / "1/a.nii.gz", blob(), shift=0.5)
    (tmp_path / "1/b.nii.gz").write_bytes(b"not a volume")
    shutil.rmtree(tmp_path / "4")
    options = {kind: [*own, *panel(tmp_path, cases="4", suffix=".png")[kind]] for kind, own in options.items()}
    image = tmp_path / "4/image.png"
    image.write_bytes(image.read_bytes()[:-900])
    result = ingested(tmp_path, **options)
    save(tmp_path / "2/a.nii.gz", blob(1))
    (tmp_path / "2/c.nii.gz").unlink()
    save(tmp_path / "3/image.nii.gz", noise("another"))
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.gz")}
    assert found(result) == [
        *(("1", rater, "failed") for rater in "ab"),
        ("2", "a", "changed"),
        ("2", "c", "unreadable"),
        ("3", None, "changed"),
        ("4", None, "unreadable"),
    ]
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*.gz")}
    causes = [r"case 1, rater a: 1/a\.nii\.gz: .*0\.5.*--resample", "case 2, rater a: .*has changed", "case 3: .*image"]
    for case, cause in zip(result.manifest.cases(), causes):
        with pytest.raises(CurateError, match=cause):
            load_case(case)


def test_a_label_of_one_rater_is_stray(tmp_path):
    for case in "12":
        for rater in "abc":
            save(tmp_path / case / f"{rater}.nii.gz", blob(0) + 2 * blob(1) + 7 * blob(2) * (case + rater == "2b"))
    assert found(ingested(tmp_path, **MASKS)) == [("2", "b", "stray_label")]
    assert found(ingested(tmp_path, 'drop = ["label-7"]', **MASKS)) == []


@pytest.mark.parametrize(
    ("names", "place", "alike"),
    [
        (("liver", "Leber"), 0, True),
        (("esophagus", "oesophagus"), 1, True),
        (("liver", "spleen"), 1, False),
        (("parotid_l", "parotid_r"), 1, False),
        (("lesion1", "lesion2"), 1, False),
    ],
)
def test_two_names_for_one_thing_show_by_overlap_or_spelling(tmp_path, names, place, alike):
    for rater in "ab":
        save(tmp_path / f"1/{rater}/{names[0]}.nii.gz", blob(0))
    save(tmp_path / f"1/c/{names[1]}.nii.gz", blob(place))
    assert found(ingested(tmp_path, masks=["{case}/{rater}/{structure}.nii.gz"])) == [(None, "c", "naming")] * alike


def test_the_advice_on_three_names_can_be_pasted(tmp_path):
    for rater, name in zip("abc", ("GTV", "Tumour", "tumor")):
        save(tmp_path / f"1/{rater}/{name}.nii.gz", blob(0))
    masks = ["{case}/{rater}/{structure}.nii.gz"]
    finding = check(ingested(tmp_path, masks=masks).manifest, in_turn)[0]
    line = re.search("put (.*) under", finding.message)[1]
    holds(ingested(tmp_path, f"[structures]\n{line}", masks=masks), "1", {("GTV", rater): blob() for rater in "abc"})


@pytest.mark.parametrize("with_image", [True, False])
def test_flipped_and_cropped_files_load_onto_one_grid_with_their_declared_slices(tmp_path, with_image):
    options = panel(tmp_path, cases="1")
    truth = np.concatenate([blob(place)[:1] for place in range(4)])
    for rater, change in {
        "a": lambda one: one,
        "b": lambda one: one.slicer[::-1, :, ::-1],
        "c": lambda one: one.slicer[2:, 1:],
    }.items():
        path = save(tmp_path / f"1/{rater}.nii.gz", truth)
        changed = change(nibabel.load(path))
        nibabel.Nifti1Image(np.asarray(changed.dataobj), changed.affine).to_filename(path)
    (tmp_path / "list.csv").write_text("case,rater,unannotated\n1,b,0")
    result = ingested(tmp_path, table=tmp_path / "list.csv", **(options if with_image else MASKS))
    holds(
        result, "1", {("mask", "a"): truth, ("mask", "c"): truth, ("mask", "b"): truth * [[[1]], [[1]], [[1]], [[0]]]}
    )


def test_a_mask_off_the_voxels_is_resampled_only_on_request(tmp_path):
    options = panel(tmp_path, cases="1", raters="ab")
    save(tmp_path / "1/a.nii.gz", blob(), shift=-0.7)
    assert [one.kind for one in ingested(tmp_path, **options).problems] == ["failed"]
    result = ingested(tmp_path, **options, resample=True)
    holds(result, "1", {("mask", "a"): np.roll(blob(), 1, axis=2), ("mask", "b"): blob(0, 1)})


@pytest.mark.parametrize("name", ["01/a.nii.gz", "01/dicom"])
def test_a_passing_disk_error_is_a_failure_and_no_result_to_keep(tmp_path, monkeypatch, name):
    panel(tmp_path, cases=["01"])
    (tmp_path / "01/dicom").write_bytes(bytes(200))
    opener, outcomes = Path.open, []

    def flaky(path, *arguments, **options):
        if path == tmp_path / name:
            raise OSError(errno.EIO, "Input/output error")
        return opener(path, *arguments, **options)

    def watching(*arguments):
        for outcome in in_turn(*arguments):
            outcomes.append(outcome)
            yield outcome

    monkeypatch.setattr(Path, "open", flaky)
    result = ingest(tmp_path, IngestOptions(masks=["{case}/{rater}.*"], images=["{case}/image.nii.gz"]), watching)
    assert "Input/output error" in result.problems[0].message
    assert {type(outcome) for outcome in outcomes if "Input/output error" in str(outcome)} == {Failure}
