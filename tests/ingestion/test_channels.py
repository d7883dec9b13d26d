import numpy as np
import pytest
import SimpleITK as sitk

from curate.manifest.loading import load_case
from tests.ingestion.folders import SHAPE, blob, ingested, noise, said, save

PATTERNS = {"masks": ["{case}/seg_{rater}.nii.gz"], "images": ["{case}/{case}_{channel}.nii.gz"]}


def write(root, case, *channels, raters="ab"):
    for name in channels:
        save(root / case / f"{case}_{name}.nii.gz", noise(case + name.lower()))
    for jitter, rater in enumerate(raters):
        save(root / case / f"seg_{rater}.nii.gz", blob(0, jitter))


def channels(result, case):
    loaded = load_case(next(rows for rows in result.manifest.cases() if rows.name == case))
    return {name: image.read(loaded.grid.box)[..., 0] for name, image in loaded.image.channels.items()}


def are(found, expected):
    assert found.keys() == expected.keys()
    for name, pixels in expected.items():
        np.testing.assert_array_equal(found[name], pixels, name)


def volume(path, voxels, spacing=(1, 1, 2), origin=(0, 0, 0)):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = sitk.GetImageFromArray(voxels)
    image.SetSpacing(spacing[: voxels.ndim])
    image.SetOrigin(origin[: voxels.ndim])
    sitk.WriteImage(image, path)


def test_a_pattern_names_the_channels_and_a_case_may_lack_one(tmp_path):
    write(tmp_path, "p1", "t1", "t2")
    write(tmp_path, "p2", "t1", "T2")
    write(tmp_path, "p3", "t2")
    result = ingested(tmp_path, **PATTERNS)
    are(channels(result, "p2"), {"t1": noise("p2t1"), "t2": noise("p2t2")})
    are(channels(result, "p3"), {"t2": noise("p3t2")})
    assert said(result, "No channel t1 in 1 case (p3)") and not result.problems and not result.unmatched


def test_a_channels_name_may_hold_the_separator(tmp_path):
    for name in ("t1", "t1_gd"):
        save(tmp_path / f"images/p_1_{name}.nii.gz", noise(name))
    save(tmp_path / "a/p_1.nii.gz", blob())
    result = ingested(tmp_path, masks=["{rater}/{case}.nii.gz"], images=["images/{case}_{channel}.nii.gz"])
    are(channels(result, "p_1"), {"t1": noise("t1"), "t1_gd": noise("t1_gd")})


def test_a_pattern_for_each_channel_names_it(tmp_path):
    write(tmp_path, "p1", "ct", "pet")
    write(tmp_path, "p2", "pet")
    result = ingested(tmp_path, masks=PATTERNS["masks"], images=["{case}/*_ct.nii.gz", "{case}/*_pet.nii.gz"])
    assert [list(channels(result, case)) for case in ("p1", "p2")] == [["ct", "pet"], ["pet"]]


def test_a_channel_stored_in_another_order_gives_the_same_voxels(tmp_path):
    write(tmp_path, "p1", "t1", "t2")
    path = tmp_path / "p1/p1_t2.nii.gz"
    sitk.WriteImage(sitk.DICOMOrient(sitk.ReadImage(path), "SAR"), path)
    are(channels(ingested(tmp_path, **PATTERNS), "p1"), {"t1": noise("p1t1"), "t2": noise("p1t2")})


def test_an_image_on_another_grid_is_left_out_unless_it_is_resampled(tmp_path):
    write(tmp_path, "p1", "t2")
    coarse = tmp_path / "p1/p1_adc.nii.gz"
    volume(coarse, noise("adc", (3, 15, 16)).astype(np.float32) + 5, (2.5, 2.5, 3), (1.2, 0.3, 0.4))
    result = ingested(tmp_path, **PATTERNS)
    assert list(channels(result, "p1")) == ["t2"] and said(result, "p1_adc.nii.gz. If they are registered")
    assert not result.problems

    source, target = sitk.ReadImage(coarse), sitk.ReadImage(tmp_path / "p1/p1_t2.nii.gz")
    lowest = float(sitk.GetArrayViewFromImage(source).min())
    expected = sitk.GetArrayFromImage(sitk.Resample(source, target, sitk.Transform(), sitk.sitkLinear, lowest))
    found = channels(ingested(tmp_path, resample=True, **PATTERNS), "p1")
    assert list(found) == ["t2", "adc"]
    np.testing.assert_allclose(found["adc"], expected, atol=0.01)


def test_a_damaged_channel_fails_its_case(tmp_path):
    write(tmp_path, "p1", "t1", "t2")
    write(tmp_path, "p2", "t1", "t2")
    (tmp_path / "p2/p2_t2.nii.gz").write_bytes(b"nothing")
    (problem,) = ingested(tmp_path, **PATTERNS).problems
    assert problem.case == "p2" and "p2_t2.nii.gz" in problem.message


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha"])
@pytest.mark.parametrize("as_vector", [False, True])
def test_the_fourth_axis_of_a_file_holds_channels(tmp_path, suffix, as_vector):
    write(tmp_path, "p1", "t1")
    volumes = [noise(index).astype(np.int16) for index in range(3)]
    parts = [sitk.GetImageFromArray(voxels) for voxels in volumes]
    for part in parts:
        part.SetSpacing((1, 1, 2))
    sitk.WriteImage(sitk.Compose(parts) if as_vector else sitk.JoinSeries(parts), tmp_path / f"p1/p1_dwi{suffix}")
    result = ingested(tmp_path, masks=PATTERNS["masks"], images=["{case}/{case}_{channel}.*"])
    are(
        channels(result, "p1"), {f"dwi-{index}": voxels for index, voxels in enumerate(volumes)} | {"t1": noise("p1t1")}
    )


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd"])
def test_three_bytes_a_voxel_are_one_channel_in_colour(tmp_path, suffix):
    write(tmp_path, "p1")
    image = sitk.GetImageFromArray(noise(0, (*SHAPE, 3)), isVector=True)
    image.SetSpacing((1, 1, 2))
    sitk.WriteImage(image, tmp_path / f"p1/image{suffix}")
    assert list(channels(ingested(tmp_path, masks=PATTERNS["masks"], images=["{case}/image.*"]), "p1")) == [""]


@pytest.mark.parametrize("axis", [0, 2])
def test_a_short_axis_that_the_masks_lack_holds_channels(tmp_path, axis):
    planes = noise("sequences")
    volume(tmp_path / "p1/image.nii.gz", np.moveaxis(planes, 0, axis), (1, 1, 1))
    for rater in "ab":
        volume(tmp_path / f"p1/seg_{rater}.nii.gz", blob()[0])
    result = ingested(tmp_path, masks=PATTERNS["masks"], images=["{case}/image.nii.gz"])
    are(channels(result, "p1"), {f"channel-{index}": plane[None] for index, plane in enumerate(planes)})
    assert result.manifest.rows[0].shape == (1, *SHAPE[1:])


def test_masks_that_say_which_slice_they_lie_on_leave_the_slices_alone(tmp_path):
    for case, height in (("p1", 0), ("p2", 4)):
        volume(tmp_path / case / "image.nii.gz", noise(case))
        volume(tmp_path / case / "seg_a.nii.gz", blob()[:1], origin=(0, 0, height))
    result = ingested(tmp_path, masks=PATTERNS["masks"], images=["{case}/image.nii.gz"])
    are(channels(result, "p1"), {"": noise("p1")})


@pytest.mark.parametrize(
    "table",
    [
        "case,rater,mask,image_t1,Image T2,image_quality\np1,a,{a},{t1},{t2},good\np1,b,{b},,,good",
        "case,rater,mask,image,channel\np1,a,{a},{t1},t1\np1,a,{a},{t2},T2\np1,b,{b},{t1},t1\np1,b,{b},{t2},T2",
        "case,rater,mask,image,channel\np1,,,{t1},t1\np1,,,{t2},T2\np1,a,{a},,\np1,b,{b},,",
    ],
)
def test_a_table_names_the_channels(tmp_path, table):
    write(tmp_path, "p1", "t1", "t2")
    paths = {name: f"p1/p1_{name}.nii.gz" for name in ("t1", "t2")} | {name: f"p1/seg_{name}.nii.gz" for name in "ab"}
    (tmp_path / "list.csv").write_text(table.format(**paths))
    result = ingested(tmp_path, table=tmp_path / "list.csv")
    are(channels(result, "p1"), {"t1": noise("p1t1"), "T2": noise("p1t2")})
    assert [row.rater for row in result.manifest.rows] == ["a", "b"] and not result.problems
    assert ("image_quality" in result.manifest.rows[0].extra) == ("image_quality" in table)


def test_folders_give_the_split_and_the_patient_and_keep_equal_names_apart(tmp_path):
    for folder in ("Training-400/p1", "Training-400/p2", "Test-400/p1"):
        write(tmp_path / folder, "v1", "t1")
    patterns = {kind: ["{split}/{patient}/" + pattern] for kind, (pattern,) in PATTERNS.items()}
    cases = ingested(tmp_path, **patterns).manifest.cases()
    assert {case.name: (case.columns["patient"], case.is_test) for case in cases} == {
        "test/p1/v1": ("p1", True),
        "train/p1/v1": ("p1", False),
        "train/p2/v1": ("p2", False),
    }


def test_a_table_gives_the_split_and_the_patient_under_their_usual_headings(tmp_path):
    write(tmp_path, "p1", "t1")
    rows = "Case,Rater,Mask,Subject ID,Subset\np1,a,p1/seg_a.nii.gz,007,Testing\np1,b,p1/seg_b.nii.gz,,"
    (tmp_path / "list.csv").write_text(rows)
    (case,) = ingested(tmp_path, table=tmp_path / "list.csv").manifest.cases()
    assert case.is_test and case.columns["patient"] == case.columns["Subject ID"] == "007"
