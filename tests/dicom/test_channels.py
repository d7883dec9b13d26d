import nibabel
import numpy as np
import pydicom
import pytest

import curate
from curate.manifest.loading import load_case
from tests.dicom.builders import Scan, blob, framed_seg, frames_on, highdicom_seg, uid_for
from tests.ingestion.folders import ingested, said


def series(folder, patient, name, level, **elements):
    """A series whose values lie `level` above its stored ones."""
    study = {"PatientID": patient, "StudyInstanceUID": uid_for(patient), "RescaleIntercept": level}
    return Scan(folder, name=f"{patient}{name}-", **study | elements)


def levels(rows, scan):
    case = load_case(rows)
    return {name: image.read(case.grid.box).max() - scan.pixels.max() for name, image in case.image.channels.items()}


def test_series_on_one_grid_are_one_case_and_a_written_seg_refers_to_the_one_it_was_drawn_on(tmp_path):
    for patient in ("p1", "p2"):
        folder = tmp_path / "data" / patient
        t1 = series(folder / "dicom", patient, "a", 10, SeriesDescription=f"T1_SE Hidden {patient} 2020-01-02")
        t2 = series(folder / "dicom", patient, "b", 20, SeriesDescription="T2 TSE")
        series(folder / "dicom", patient, "capture", 30, Modality="OT")
        for seed, (rater, scan) in enumerate((("ra", t2), ("rb", t2), ("rc", t1)), 1):
            highdicom_seg(
                folder / f"{rater}.dcm", scan.datasets, [blob() | blob(seed=seed, share=0.05)], creator=f"{rater}^x"
            )
    manifest = ingested(tmp_path / "data").manifest
    assert [levels(case, t1) for case in manifest.cases()] == [{"T2 TSE": 20, "T1 SE": 10}] * 2

    def drawn_on(path):
        return pydicom.dcmread(path).ReferencedSeriesSequence[0].SeriesInstanceUID

    manifest.write(tmp_path / "m.parquet")
    curate.export(tmp_path / "m.parquet", tmp_path / "out", jobs=1)
    *_, rb, rc = curate.read_manifest(tmp_path / "out/exported.parquet").rows
    assert (drawn_on(rb.mask.path), drawn_on(rc.mask.path)) == (uid_for("p2b-"), uid_for("p2a-"))
    assert rc.image.files == tuple(t1.files)
    curate.fuse(tmp_path / "m.parquet", tmp_path / "fused", method="vote", jobs=1)
    *_, fused = curate.read_manifest(tmp_path / "fused/consensus.parquet").rows
    assert drawn_on(fused.mask.path) == uid_for("p2b-")


def test_pet_on_its_own_grid_needs_resampling_and_other_patients_stay_out(tmp_path):
    ct = series(tmp_path / "p1/a", "p1", "ct", 0)
    series(tmp_path / "p1/b", "p1", "pet", 5, Modality="PT", PixelSpacing=[1.6, 1.0])
    series(tmp_path / "p2/a", "p2", "ct", 0, StudyInstanceUID=uid_for("p1"))
    highdicom_seg(tmp_path / "p1/ra.dcm", ct.datasets, [blob()])
    result = ingested(tmp_path)
    assert said(result, "Left out 1 image on another grid") and len(levels(result.manifest.cases()[0], ct)) == 1
    assert list(levels(ingested(tmp_path, resample=True).manifest.cases()[0], ct)) == ["CT", "PT"]


def test_a_second_reconstruction_in_one_case_leaves_the_others_their_name(tmp_path):
    for number, patient in enumerate(("p1", "p2", "p3")):
        ct = series(tmp_path / patient / f"s{number}", patient, "ct", 0, SeriesDescription=f"kernel {number}")
        highdicom_seg(tmp_path / patient / "ra.dcm", ct.datasets, [blob()])
    series(tmp_path / "p3/lung", "p3", "lung", 7)
    assert [levels(rows, ct) for rows in ingested(tmp_path).manifest.cases()] == [{"CT": 0}] * 2 + [
        {"CT": 0, "CT (2)": 7}
    ]


def test_a_damaged_series_elsewhere_in_the_study_costs_no_case(tmp_path):
    ct = series(tmp_path / "p1/a", "p1", "ct", 0)
    other = series(tmp_path / "p1/b", "p1", "other", 0, PixelSpacing=[1.6, 1.0])
    other.files[0].write_bytes(other.files[0].read_bytes()[:-9])
    highdicom_seg(tmp_path / "p1/ra.dcm", ct.datasets, [blob()])
    result = ingested(tmp_path)
    assert [row.problem for row in result.manifest.rows] == [""] and said(
        result, "1 further image that cannot be opened"
    )


def test_phases_that_one_rater_annotated_each_stay_separate_cases(tmp_path):
    for phase in ("in", "out"):
        scan = series(tmp_path / phase, "p1", phase, 0)
        highdicom_seg(tmp_path / f"{phase}.dcm", scan.datasets, [blob()])
    assert [len(case.image_files) for case in ingested(tmp_path).manifest.cases()] == [1, 1]


@pytest.mark.parametrize("times", [[(0,), (2,), (1,), (0,), (2,)], [(0, 1, 2)] * 5], ids=["scattered", "repeated"])
def test_a_seg_that_spans_time_points_lies_on_their_common_grid(tmp_path, times):
    folder, mask = tmp_path / "data/p1", blob()
    for time in range(3):
        scan = series(folder / "dce", "p1", time, time, SeriesInstanceUID="1.2.3", TriggerTime=time)
    frames = frames_on(scan, mask)
    linked = [(*frames[index], uid_for(f"p1{time}-", index)) for index, own in enumerate(times) for time in own]
    seg = framed_seg(folder / "ra", (7, 9), linked).path

    for patterns in ({}, {"masks": ["{case}/{rater}.dcm"], "images": ["{case}/dce"]}):
        (rows,) = ingested(tmp_path / "data", **patterns).manifest.cases()
        assert levels(rows, scan) == {"CT time 1": 0, "CT time 2": 1, "CT time 3": 2}
        case = load_case(rows)
        assert np.array_equal(case.annotations[0].mask.dense(case.grid.box), mask)
    curate.convert(seg, tmp_path / "m.nii.gz", image=folder / "dce")
    assert np.array_equal(np.asarray(nibabel.load(tmp_path / "m.nii.gz").dataobj).T, mask)


def test_a_mask_in_another_format_gets_all_time_points(tmp_path):
    for time in range(2):
        scan = series(tmp_path / "p1/dce", "p1", time, time, SeriesInstanceUID="1.2.3", TriggerTime=time)
    affine = np.diag([-0.5, -0.8, 2.5, 1])
    affine[:3, 3] = scan.positions[0] * (-1, -1, 1)
    nibabel.Nifti1Image(blob().T.astype("u1"), affine).to_filename(tmp_path / "p1/ra.nii")
    (tmp_path / "list.csv").write_text("case,rater,mask,image\np1,ra,p1/ra.nii,p1/dce")
    for options in ({"masks": ["{case}/{rater}.nii"], "images": ["{case}/dce"]}, {"table": tmp_path / "list.csv"}):
        (rows,) = ingested(tmp_path, **options).manifest.cases()
        assert levels(rows, scan) == {"CT time 1": 0, "CT time 2": 1}
