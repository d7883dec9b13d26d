import highdicom
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

import curate
from curate import model
from curate.formats import format_named
from curate.grid import Grid
from tests import clinic
from tests.cohorts import AFFINE, load, save, write_case
from tests.ingestion import folders


@pytest.fixture
def case(tmp_path):
    write_case(tmp_path, 0, values=(2, 5))
    return tmp_path


@pytest.mark.parametrize("name", ["x.dcm", "x.rtstruct.dcm", "x.nii", "x.nrrd", "x.seg.nrrd", "x.mhd", "x.tif"])
def test_there_and_back_is_exact(case, name):
    curate.convert(case / "rater-a.nii.gz", case / name, image=case / "image.nii.gz")
    curate.convert(case / name, case / "back.nii.gz", image=case / "image.nii.gz")
    assert np.array_equal(load(case / "back.nii.gz"), load(case / "rater-a.nii.gz"))


def test_a_seg_refers_to_its_series_whatever_way_the_mask_was_stored(case):
    curate.convert(case / "image.nii.gz", case / "series", format="dicom")
    flipped = AFFINE @ np.array([[-1, 0, 0, 35], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
    save(case / "flipped.nii.gz", load(case / "rater-a.nii.gz")[::-1], flipped)
    curate.convert(case / "flipped.nii.gz", case / "seg.dcm", image=case / "series")
    files = sitk.ImageSeriesReader.GetGDCMSeriesFileNames(case / "series")
    uids = [highdicom.imread(file).SOPInstanceUID for file in files]
    seg = highdicom.seg.segread(case / "seg.dcm")
    read = seg.get_pixels_by_source_instance(uids, combine_segments=True, assert_missing_frames_are_empty=True)
    expected = sitk.Resample(sitk.ReadImage(case / "rater-a.nii.gz"), sitk.ReadImage(files), interpolator=1)
    assert np.array_equal(np.array([0, 2, 5])[read], sitk.GetArrayFromImage(expected))


def test_split_writes_a_binary_file_for_each_structure(case):
    curate.convert(case / "rater-a.nii.gz", case / "parts" / "a.nii.gz", split=True)
    for value in (2, 5):
        assert np.array_equal(load(case / "parts" / f"a-{value}.nii.gz") > 0, load(case / "rater-a.nii.gz") == value)


def test_no_file_is_replaced_unasked_and_no_input_ever(case):
    curate.convert(case / "rater-a.nii.gz", case / "x.nii")
    curate.convert(case / "rater-a.nii.gz", case / "x.nii")
    with pytest.raises(curate.ExportError, match="overwrite=True"):
        curate.convert(case / "rater-b.nii.gz", case / "x.nii")
    curate.convert(case / "rater-b.nii.gz", case / "x.nii", overwrite=True)
    assert np.array_equal(load(case / "x.nii"), load(case / "rater-b.nii.gz"))
    with pytest.raises(curate.ExportError, match="input"):
        curate.convert(case / "x.nii", case / "x.nii", overwrite=True)


def test_the_outcome_names_what_was_written(case):
    for name, options in [("bare", {"format": "nrrd"}), ("stack.png", {}), ("parts/a.nii", {"split": True})]:
        assert curate.convert(case / "rater-a.nii.gz", case / name, **options).output.exists()


def test_nothing_of_an_overwritten_file_is_read_with_the_new_one(case):
    clinic.write_case(case / "named", 0)
    curate.convert(case / "named" / "r1.seg.dcm", case / "x.nii", priority="tumour")
    assert (case / "x.nii.curate.json").exists()
    save(case / "short.nii.gz", load(case / "rater-b.nii.gz")[..., 2:6])
    curate.convert(case / "short.nii.gz", case / "x.nii", overwrite=True)
    assert not (case / "x.nii.curate.json").exists()
    curate.convert(case / "rater-a.nii.gz", case / "stack.png")
    with pytest.raises(curate.ExportError, match="one of the slices"):
        curate.convert(case / "short.nii.gz", case / "stack.png", overwrite=True)


def test_the_image_is_picked_from_a_folder_that_holds_a_scout_too(tmp_path):
    folders.series(tmp_path / "ct" / "axial")
    scout = model.Image.of(np.ones((1, 9, 9), np.int16), Grid.plain((1, 9, 9), (1, 3, 3)))
    format_named("dicom").adapter.write_image(scout, tmp_path / "ct" / "scout")
    folders.save(tmp_path / "mask.nii.gz", folders.blob())
    curate.convert(tmp_path / "mask.nii.gz", tmp_path / "mask.dcm", image=tmp_path / "ct")
    assert pydicom.dcmread(tmp_path / "mask.dcm").pixel_array.sum() == folders.blob().sum()
