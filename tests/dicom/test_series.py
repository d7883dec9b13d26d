import io
import json

import numpy as np
import PIL.Image
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import uid
from pydicom.encaps import encapsulate

import curate
from curate.errors import ExportError, GeometryError, InputError
from curate.formats import Source, format_named, read_image
from curate.grid import Box, Grid
from curate.model import Image
from curate_adapters.dicom.series import write_image
from tests.dicom.builders import OBLIQUE, Scan, blob, edit, enhanced, errors_in, highdicom_seg, picture, tool


def pixels_of(source):
    image = read_image(source)
    return image.read(image.grid.box)


@pytest.mark.parametrize("geometry", [{}, {"orientation": OBLIQUE}, {"tilt": 0.3}, {"depths": [0, 1, 2, 7, 9.5]}])
def test_each_voxel_lies_where_its_file_says(tmp_path, geometry):
    scan = Scan(tmp_path, **geometry)
    grid, everywhere = read_image(scan.source).grid, np.ones(scan.shape)
    assert grid.to_world(np.argwhere(everywhere)) == pytest.approx(scan.world(everywhere), abs=1e-5)
    assert grid.is_regular == ("depths" not in geometry)
    assert np.array_equal(pixels_of(scan.source)[..., 0], scan.pixels)


def test_spacing_comes_from_positions_and_not_from_thickness(scan):
    assert read_image(scan.source).grid.spacing == pytest.approx((2.5, 0.8, 0.5))


def test_only_the_slices_asked_for_are_decoded(scan):
    image = read_image(scan.source)
    scan.files[0].unlink()
    box = Box((1, 2, 3), (4, 5, 9))
    assert np.array_equal(image.read(box)[..., 0], scan.pixels[box.slices])
    with pytest.raises(InputError, match="missing"):
        image.read(image.grid.box)


@pytest.mark.parametrize(
    ("slope", "intercept", "dtype"),
    [(1, -1024, np.int16), (20, 0, np.int32), (-9, 4000, np.int16), (0.25, 1, np.float32)],
)
def test_rescaled_values_keep_the_narrowest_type(tmp_path, slope, intercept, dtype):
    scan = Scan(tmp_path, RescaleSlope=slope, RescaleIntercept=intercept)
    pixels = pixels_of(scan.source)[..., 0]
    assert pixels.dtype == dtype
    assert np.array_equal(pixels, scan.pixels.astype(float) * slope + intercept)


def test_each_slice_has_its_own_slope(scan):
    edit(scan.files[3], lambda made: made.update({"RescaleSlope": 0.5}))
    assert np.array_equal(pixels_of(scan.source)[..., 0], scan.pixels * np.array([1, 1, 1, 0.5, 1])[:, None, None])


def test_monochrome1_is_turned_so_that_brighter_is_higher(tmp_path):
    scan = picture(tmp_path, PhotometricInterpretation="MONOCHROME1")
    assert read_image(scan.source).grid.unit == "px"
    assert np.array_equal(pixels_of(scan.source)[..., 0], 4095 - scan.pixels)


@pytest.mark.parametrize("coding", ["rle", "jpeg", "jpegls", "j2k", "deflated", "implicit"])
@pytest.mark.parametrize("multi_frame", [False, True])
def test_lossless_codings_give_the_same_pixels(tmp_path, coding, multi_frame):
    scan = Scan(tmp_path, (3, 40, 48))
    source = enhanced(tmp_path / "all", scan, [2, 0, 1]) if multi_frame else scan.source
    expected = pixels_of(source)
    for path in source.files:
        assert tool("_gdcm", "gdcmconv", f"--{coding}", path, tmp_path / "coded").returncode == 0
        (tmp_path / "coded").replace(path)
        assert pydicom.dcmread(path).file_meta.TransferSyntaxUID != uid.ExplicitVRLittleEndian
    assert np.array_equal(pixels_of(source), expected)
    assert np.array_equal(read_image(source).read(Box((1, 0, 0), (2, 40, 48))), expected[1:2])


def test_damaged_jpeg_2000_is_refused_quietly(tmp_path, capfd):
    path = Scan(tmp_path, (1, 40, 48)).files[0]
    edit(path, lambda made: made.compress(uid.JPEG2000Lossless))
    path.write_bytes(path.read_bytes().replace(b"\xff\x4f\xff\x51", b"\xff\x4f\xff\x00"))
    with pytest.raises(InputError, match=r"JPEG 2000.*cannot be decoded"):
        pixels_of(Source("dicom", (path,)))
    assert capfd.readouterr().err == ""


def test_files_without_a_preamble_are_read(scan):
    for path in scan.files:
        made = pydicom.dcmread(path)
        del made.file_meta
        made.preamble = None
        pydicom.dcmwrite(path, made, implicit_vr=True)
    assert np.array_equal(pixels_of(scan.source)[..., 0], scan.pixels)


def test_frames_of_an_enhanced_image_are_sorted_and_rescaled_one_by_one(tmp_path, scan):
    order = [3, 0, 4, 1, 2]
    pixels = pixels_of(enhanced(tmp_path / "all", scan, order))[..., 0]
    assert np.array_equal(pixels, scan.pixels + np.argsort(order)[:, None, None])


@pytest.mark.parametrize("coding", ["interleaved", "planar", "jpeg"])
def test_colour_is_read_as_rgb(tmp_path, coding):
    rgb = (np.indices((16, 16, 3)) * np.array([2, 3, 60])[:, None, None, None]).sum(axis=0).astype(np.uint8)
    planar = coding == "planar"
    scan = picture(
        tmp_path,
        shape=(1, 16, 16),
        **{"SamplesPerPixel": 3, "PhotometricInterpretation": "RGB", "PlanarConfiguration": int(planar)},
        **{"BitsAllocated": 8, "BitsStored": 8, "HighBit": 7},
        PixelData=(rgb.transpose(2, 0, 1) if planar else rgb).tobytes(),
    )

    def compress(made):
        PIL.Image.fromarray(rgb).save(stream := io.BytesIO(), "JPEG", quality=100, subsampling=1)
        made.file_meta.TransferSyntaxUID, made.PhotometricInterpretation = uid.JPEGBaseline8Bit, "YBR_FULL_422"
        made.PixelData = encapsulate([stream.getvalue()])

    if coding == "jpeg":
        edit(scan.files[0], compress)
    assert np.abs(pixels_of(scan.source)[0].astype(int) - rgb).max() <= (4 if coding == "jpeg" else 0)


def test_a_palette_is_applied(tmp_path):
    tables = {"Red": np.arange(4096), "Green": np.arange(4096)[::-1], "Blue": np.arange(4096) * 2}
    scan = picture(tmp_path, PhotometricInterpretation="PALETTE COLOR")

    def add_tables(made):
        for name, table in tables.items():
            made.add_new(f"{name}PaletteColorLookupTableDescriptor", "US", [4096, 0, 16])
            made.add_new(f"{name}PaletteColorLookupTableData", "OW", table.astype("<u2").tobytes())

    edit(scan.files[0], add_tables)
    assert np.array_equal(pixels_of(scan.source), np.column_stack(list(tables.values()))[scan.pixels])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"SeriesInstanceUID": "1.2.3"}, "several series"),
        ({"FrameOfReferenceUID": "1.2.3"}, "frames of reference"),
        ({"ImageOrientationPatient": [0, 1, 0, 0, 0, -1]}, "differ in orientation"),
        ({"ImagePositionPatient": [-11.5, 20.25, 3]}, "one position"),
        ({"ImagePositionPatient": None}, "only some"),
    ],
)
def test_files_that_make_no_volume_are_refused(scan, change, cause):
    edit(scan.files[2], lambda made: made.update(change))
    with pytest.raises((InputError, GeometryError), match=cause):
        read_image(scan.source)


def test_a_changed_file_is_read_anew(scan):
    one = Source("dicom", (scan.files[0],))
    assert read_image(one).grid.spacing[0] == 4
    edit(scan.files[0], lambda made: made.update({"SliceThickness": 12.5}))
    assert read_image(one).grid.spacing[0] == 12.5


@pytest.mark.parametrize(("low", "high"), [(-1000, 3000), (0, 65535), (100_000, 160_000)])
def test_a_written_series_is_valid_and_exact_for_simpleitk(tmp_path, low, high):
    scan = Scan(tmp_path / "ct", orientation=OBLIQUE)
    grid, pixels = read_image(scan.source).grid, np.random.default_rng(0).integers(low, high + 1, scan.shape)
    pixels.flat[:2] = low, high
    written = write_image(Image.of(pixels, grid), tmp_path / "out")
    other = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(written.path)))
    assert np.array_equal(sitk.GetArrayFromImage(other), pixels)
    assert other.TransformIndexToPhysicalPoint((8, 6, 4)) == pytest.approx(
        scan.world(np.ones(scan.shape))[-1], abs=1e-4
    )
    assert np.array_equal(pixels_of(written)[..., 0], pixels)
    assert errors_in(written.files[0]) == []


@pytest.mark.parametrize("spacing", [None, (2, 1, 0.5)])
@pytest.mark.parametrize("channels", [1, 3])
def test_pictures_and_colour_are_written_valid_and_alike_each_time(tmp_path, spacing, channels):
    pixels = np.random.default_rng(0).integers(0, 256, (2, 5, 7, channels), np.uint8)
    image = Image.of(pixels, Grid.plain((2, 5, 7), spacing))
    first, second = write_image(image, tmp_path / "first"), write_image(image, tmp_path / "second")
    assert np.array_equal(pixels_of(first), pixels)
    assert read_image(first).grid.unit == image.grid.unit
    assert [path.read_bytes() for path in first.files] == [path.read_bytes() for path in second.files]
    assert errors_in(first.files[0]) == []


def test_fractions_are_written_to_sixteen_bits_and_gaps_in_them_refused(tmp_path):
    pixels, grid = np.random.default_rng(0).random((2, 5, 7, 1)), Grid.plain((2, 5, 7), (1, 1, 1))
    assert pixels_of(write_image(Image.of(pixels, grid), tmp_path)) == pytest.approx(pixels, abs=1e-5)
    pixels[0, 0, 0] = np.nan
    with pytest.raises(ExportError, match="not finite"):
        write_image(Image.of(pixels, grid), tmp_path)


def test_rounded_direction_cosines_do_not_stretch_the_voxels(tmp_path):
    scan = Scan(tmp_path, (2, 512, 512), np.round([1, 0, 0, 0, np.cos(0.39), np.sin(0.39)], 2))
    reader = sitk.ImageSeriesReader()
    reader.SetFileNames(reader.GetGDCMSeriesFileNames(str(tmp_path)))
    grid = read_image(scan.source).grid
    assert grid.spacing[1:] == pytest.approx(scan.spacing)
    corner = reader.Execute().TransformIndexToPhysicalPoint((511, 511, 0))
    assert grid.to_world([(0, 511, 511)])[0] == pytest.approx(corner, abs=0.01)


@pytest.mark.parametrize("modality", ["CT", "MR", "PT"])
def test_a_series_keeps_its_modality(tmp_path, modality):
    scan = Scan(tmp_path / "scan", Modality=modality)
    written = format_named("dicom").adapter.write_image(read_image(scan.source), tmp_path / "again")
    assert pydicom.dcmread(written.files[0]).Modality == modality
    assert not errors_in(written.files[0])
    found = sitk.ReadImage(list(map(str, written.files)))
    assert found.GetOrigin() == pytest.approx(scan.positions[0])
    assert np.array_equal(sitk.GetArrayFromImage(found), scan.pixels)
    assert read_image(written).modality == ("" if modality == "CT" else modality)


@pytest.mark.parametrize(("modality", "intercept", "channel"), [("CT", 0, "CT"), ("MR", -1000, "image")])
def test_a_training_set_goes_by_the_stated_modality(tmp_path, modality, intercept, channel):
    scan = Scan(tmp_path / "data" / "scan", Modality=modality, RescaleSlope=1, RescaleIntercept=intercept)
    highdicom_seg(tmp_path / "data" / "seg", scan.datasets, [blob()])
    curate.ingest(tmp_path / "data", tmp_path / "m.parquet", jobs=1)
    curate.export(tmp_path / "m.parquet", tmp_path / "out", format="nnunet", jobs=1)
    [described] = (tmp_path / "out").rglob("dataset.json")
    assert json.loads(described.read_text())["channel_names"] == {"0": channel}
