"""Masks whose headers state two places, another unit, or nothing at all."""

import nibabel
import nibabel.processing
import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
import tifffile

import curate
from curate.errors import GeometryError, InputError
from curate.formats import read_image
from tests.formats.builders import picture, read, source

MASK = np.zeros((5, 8, 12), np.uint8)
MASK[1:3, 2:5, 1:5] = 1
RAS = np.array([[-0.8, 0, 0, 40], [0, -0.8, 0, 24], [0, 0, 2.5, -100], [0, 0, 0, 1]])
MIRRORED = RAS @ [[-1, 0, 0, 11], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
SHIFTED = RAS @ [[1, 0, 0, 2], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
ELSEWHERE = RAS + np.outer([7.1, 0, 3.3, 0], [0, 0, 0, 1])


def nifti(path, voxels, sform, qform=None, unit="unknown", code=2):
    image = nibabel.Nifti1Image(voxels.T, None)
    image.set_qform(sform if qform is None else qform, 1)
    image.set_sform(sform, code)
    image.header.set_xyzt_units(unit)
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(image, path)
    return path


def as_itk_saves(image, path):
    drawn = sitk.ReadImage(image) > 0
    drawn.EraseMetaData("ITK_FileNotes")
    sitk.WriteImage(drawn, path)
    return path


def stored(path):
    return sitk.GetArrayFromImage(sitk.ReadImage(path))


def placed(mask, image, **options):
    """The mask's voxels in the order of the image's."""
    output = mask.with_name("placed.png")
    folder = curate.convert(mask, output, image=image, overwrite=True, **options).output
    return np.array([stored(file) > 0 for file in (sorted(folder.glob("*.png")) if folder.is_dir() else [folder])])


def fused(folder, *image, **options):
    patterns = {"masks": "{case}/r{rater}", "images": list(image)}
    assert not curate.ingest(folder / "data", folder / "m.parquet", jobs=1, **patterns, **options).failed
    assert not curate.fuse(folder / "m.parquet", folder / "out", method="vote", jobs=1).failed
    (row,) = pd.read_parquet(folder / "out" / "consensus.parquet").itertuples()
    return folder / "out" / row.mask_path


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd"])
@pytest.mark.parametrize("sform", [SHIFTED, ELSEWHERE])
def test_masks_saved_by_either_form_of_their_image_lie_on_its_voxels(tmp_path, sform, suffix):
    image = nifti(tmp_path / "image.nii", MASK, sform, RAS)
    by_itk = as_itk_saves(image, tmp_path / f"itk{suffix}")
    by_nibabel, copied = nifti(tmp_path / "nib.nii", MASK, sform), nifti(tmp_path / "copy.nii", MASK, sform, RAS)
    for mask in (by_itk, by_nibabel, copied):
        assert np.array_equal(placed(mask, image), MASK)
    crop = nifti(tmp_path / "crop.nii", MASK[1:, :, :6], RAS @ nibabel.affines.from_matvec(np.eye(3), (0, 0, 1)))
    assert np.array_equal(placed(crop, image), MASK)


def test_a_masks_own_two_forms_are_told_apart_by_its_image(tmp_path):
    image = nifti(tmp_path / "image.nii", MASK, RAS)
    assert np.array_equal(placed(nifti(tmp_path / "a.nii", MASK, ELSEWHERE, RAS), image), MASK)
    with pytest.raises(GeometryError, match=r"its qform and sform disagree.*fits either way"):
        placed(nifti(tmp_path / "b.nii", MASK, MIRRORED, RAS), image)


@pytest.mark.parametrize("images", [["{case}/image.nii"], []])
def test_mirrored_forms_are_refused_and_the_remedy_is_right_for_every_reader(tmp_path, images):
    image = nifti(tmp_path / "data" / "c" / "image.nii", MASK, MIRRORED, RAS)
    mask = as_itk_saves(image, image.with_name("r1.nii"))
    nifti(image.with_name("r2.nii"), MASK, MIRRORED, RAS)
    with pytest.raises(GeometryError, match=r"qform and sform disagree.*voxel_order=True"):
        curate.convert(mask, tmp_path / "x.nii", image=image, resample=True)
    if not images:
        image = image.rename(tmp_path / "image.nii")
    consensus = fused(tmp_path, *images, voxel_order=True)
    by_itk = sitk.Resample(sitk.ReadImage(consensus), sitk.ReadImage(image), interpolator=sitk.sitkNearestNeighbor)
    assert np.array_equal(sitk.GetArrayFromImage(by_itk), MASK)
    by_nibabel = nibabel.processing.resample_from_to(nibabel.load(consensus), nibabel.load(image), order=0)
    assert np.array_equal(by_nibabel.dataobj, MASK.T)


@pytest.mark.parametrize("code", [1, 2, 4])
def test_a_new_mask_lies_on_its_image_whichever_form_itk_prefers(tmp_path, code):
    image = nifti(tmp_path / "image.nii", MASK, MIRRORED, RAS, code=code)
    curate.convert(nifti(tmp_path / "a.nii", MASK, MIRRORED), tmp_path / "b.nii", image=image)
    written, expected = sitk.ReadImage(tmp_path / "b.nii"), sitk.ReadImage(image)
    assert (written.GetOrigin(), written.GetDirection()) == (expected.GetOrigin(), expected.GetDirection())
    assert np.array_equal(stored(tmp_path / "b.nii"), MASK)


def test_a_qform_that_was_only_rounded_does_not_prevent_resampling(tmp_path):
    image = nifti(tmp_path / "image.nii", MASK, RAS, RAS + np.outer([0.3, 0, 0, 0], [0, 0, 0, 1]))
    thin = RAS @ nibabel.affines.from_matvec(np.diag([1, 1, 1 / 3]), (0, 0, -1 / 3))
    assert np.array_equal(placed(nifti(tmp_path / "a.nii", MASK.repeat(3, axis=0), thin), image, resample=True), MASK)


def test_contours_are_not_placed_on_an_image_that_may_be_mirrored(tmp_path):
    plain = nifti(tmp_path / "plain.nii", MASK, RAS)
    curate.convert(plain, tmp_path / "a.rtstruct.dcm")
    (tmp_path / "a.rtstruct.dcm").write_bytes((tmp_path / "a.rtstruct.dcm").read_bytes().replace(b"curate", b"others"))
    with pytest.raises(GeometryError, match="qform"):
        placed(tmp_path / "a.rtstruct.dcm", nifti(tmp_path / "image.nii", MASK, MIRRORED, RAS))


@pytest.mark.parametrize("name", ["r1.nii.gz", "r1.nrrd", "r1.mha", "r1.gipl", "r1.hdr", "r1.mgz"])
@pytest.mark.parametrize("affine", [RAS, nibabel.affines.from_matvec(np.eye(3), (-1, -2, -1))], ids=["CT", "1 mm"])
def test_a_lost_header_is_named_never_resampled_and_mended_by_voxel_order(tmp_path, name, affine):
    image = nifti(tmp_path / "data" / "c" / "image.nii", MASK, affine)
    mask = image.with_name(name)
    if name.endswith(("gz", "hdr")):
        kind = {"r1.nii.gz": nibabel.Nifti1Image, "r1.hdr": nibabel.AnalyzeImage, "r1.mgz": nibabel.MGHImage}[name]
        nibabel.save(kind(MASK.T, np.eye(4)), mask)
    else:
        sitk.WriteImage(sitk.GetImageFromArray(MASK), mask)
    for resample in (False, True):
        with pytest.raises(GeometryError, match=r"header has lost.*voxel_order=True") as caught:
            curate.convert(mask, tmp_path / "x.nii", image=image, resample=resample)
        assert "resample" not in str(caught.value).replace(str(tmp_path), "")
    assert np.array_equal(placed(mask, image, voxel_order=True), MASK)
    consensus = sitk.ReadImage(fused(tmp_path, "{case}/image.nii", voxel_order=True))
    assert np.array_equal(sitk.GetArrayFromImage(consensus), MASK)
    assert consensus.GetOrigin() == pytest.approx(sitk.ReadImage(image).GetOrigin())


def test_voxel_order_leaves_sound_headers_alone_and_cannot_undo_a_transposition(tmp_path):
    image = nifti(tmp_path / "image.nii", MASK, RAS)
    assert np.array_equal(placed(nifti(tmp_path / "a.nii", MASK[..., ::-1], MIRRORED), image, voxel_order=True), MASK)
    with pytest.raises(GeometryError, match="another order"):
        placed(nifti(tmp_path / "b.nii", MASK.T, np.eye(4)), image, voxel_order=True, resample=True)
    with pytest.raises(GeometryError, match="another shape"):
        placed(nifti(tmp_path / "c.nii", MASK[:3], np.eye(4)), image, resample=True)
    with pytest.raises(GeometryError, match=r"voxel_order=True.*resample=True"):
        placed(nifti(tmp_path / "d.nii", MASK, ELSEWHERE), image)


def nrrd(path, *fields):
    header = "\n".join(["NRRD0005", "type: uchar", "dimension: 3", "sizes: 12 8 5", "encoding: raw", *fields])
    path.write_bytes(f"{header}\n\n".encode() + MASK.tobytes())
    return path


def metaimage(path, *fields):
    data = "LOCAL" if path.suffix == ".mha" else path.with_suffix(".raw").name
    header = "\n".join(
        ["NDims = 3", "DimSize = 12 8 5", *fields, "ElementType = MET_UCHAR", f"ElementDataFile = {data}\n"]
    )
    path.write_bytes(header.encode() + (MASK.tobytes() if data == "LOCAL" else b""))
    path.with_suffix(".raw").write_bytes(MASK.tobytes())
    return path


SPACE = "space: LPS", "space directions: (500,0,0) (0,250,0) (0,0,2000)"


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("a.nrrd", (*SPACE, 'space units: "Micrometers" "micrometre" "µm"')),
        ("a.nrrd", ("spacings: 500 0.025 2", 'units: "microns" "centimeter" "mm"')),
        ("a.nrrd", ("space: LPS", "space directions: (0.05,0,0) (0,250,0) (0,0,2)", 'space units: "cm" "um" ""')),
        ("a.nrrd", ("spacings: 0,5 2,5e-1 2",)),
        ("a.nrrd", ("space: LPS", "space directions: (0,5,0,0,0,0) (0,0,0,25,0,0) (0,0,0,0,2,0)")),
        ("a.nrrd", ("axis mins: 0 0 0", "axis maxs: 6 1.75 10", "centers: cell node cell")),
        ("a.mha", ("ElementSpacing = 500 250 2000", "DistanceUnits = um")),
        ("a.mha", ("ElementSpacing = 0,5 0,25 2",)),
        ("a.mhd", ("ElementSize = 0,5 0,25 2,0",)),
    ],
)
def test_every_way_to_state_a_spacing_gives_the_same_millimetres(tmp_path, name, fields):
    found = read((nrrd if name.endswith("nrrd") else metaimage)(tmp_path / name, *fields))
    assert found.grid.spacing == pytest.approx((2, 0.25, 0.5))
    assert np.array_equal(found.segments[0].mask.dense(found.grid.box), MASK)


def test_a_decimal_comma_does_not_cut_an_origin_short_and_an_unknown_unit_is_refused(tmp_path):
    assert read(metaimage(tmp_path / "a.mha", "Offset = 1,5 -2,25 3")).grid.positions[0].tolist() == [1.5, -2.25, 3]
    with pytest.raises(InputError, match="'ms' is no known unit"):
        read(nrrd(tmp_path / "a.nrrd", *SPACE, 'space units: "mm" "mm" "ms"'))


@pytest.mark.parametrize("unit_is_in", ["image", "mask"])
@pytest.mark.parametrize("kind", ["nifti", "nrrd"])
def test_a_file_without_a_unit_lies_on_one_with_a_unit_and_the_same_numbers(tmp_path, kind, unit_is_in):
    if kind == "nifti":
        files = nifti(tmp_path / "a.nii", MASK, RAS, unit="micron"), nifti(tmp_path / "b.nii", MASK, RAS)
    else:
        files = nrrd(tmp_path / "a.nrrd", *SPACE, 'space units: "um" "um" "um"'), nrrd(tmp_path / "b.nrrd", *SPACE)
    image, mask = files if unit_is_in == "image" else files[::-1]
    assert np.array_equal(placed(mask, image), MASK)


IMAGEJ = {"imagej": True, "resolution": (2, 4), "metadata": {"axes": "ZYX", "unit": "micron", "spacing": 2}}
OME = {"ome": True, "metadata": {"axes": "ZYX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.25, "PhysicalSizeZ": 2}}


@pytest.mark.parametrize("calibration", [IMAGEJ, OME], ids=["ImageJ", "OME"])
@pytest.mark.parametrize("calibrated", ["image.tif", "r1.tif"])
def test_a_calibration_gives_its_case_a_size_and_passes_to_the_consensus(tmp_path, calibration, calibrated):
    folder = tmp_path / "data" / "c"
    folder.mkdir(parents=True)
    for name in {calibrated, "r1.tif", "r2.tif"}:
        options = calibration if name == calibrated else {"photometric": "minisblack"}
        tifffile.imwrite(folder / name, MASK * 255, **options)
    consensus = fused(tmp_path, *(["{case}/image.tif"] if calibrated == "image.tif" else []))
    row = pd.read_parquet(tmp_path / "m.parquet").iloc[0]
    assert (row.unit, *row.spacing) == ("mm", *map(pytest.approx, (2e-3, 0.25e-3, 0.5e-3)))
    assert np.array_equal(tifffile.imread(consensus), MASK * 255)
    if calibrated == "r1.tif":
        with tifffile.TiffFile(consensus) as file:
            assert (file.imagej_metadata["unit"], file.imagej_metadata["spacing"]) == ("micron", pytest.approx(2))
            assert file.pages[0].resolution == pytest.approx((2, 4))


def test_a_calibrated_picture_still_has_no_position(tmp_path):
    flat = {**IMAGEJ, "metadata": {"unit": "µm"}}
    tifffile.imwrite(tmp_path / "image.tif", MASK[1], **flat)
    assert read_image(source(tmp_path / "image.tif")).grid.spacing[1:] == pytest.approx((0.25e-3, 0.5e-3))
    assert np.array_equal(placed(picture(tmp_path / "a.bmp", MASK[1]), tmp_path / "image.tif"), MASK[1:2])
    tifffile.imwrite(tmp_path / "crop.tif", MASK[1, 1:], **flat)
    with pytest.raises(GeometryError, match="does not say where it belongs"):
        placed(tmp_path / "crop.tif", tmp_path / "image.tif")
    tifffile.imwrite(tmp_path / "print.tif", MASK[1], resolution=(300, 300))
    assert read(tmp_path / "print.tif").grid.unit == "px"
