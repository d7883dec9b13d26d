import gzip
import struct
import subprocess
import sys
import tracemalloc

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk

from curate.errors import InputError
from curate.formats import Segment, Segmentation, read_image
from curate.grid import Box, Grid
from curate.mask import Mask, Patch
from curate.model import Structure
from tests.formats.builders import (
    ORIENTATIONS,
    dense,
    disc,
    oblique,
    only,
    picture,
    random_labels,
    read,
    read_back,
    segmentation,
    source,
    write,
)

LABELS = random_labels(values=(2, 5))


def ras(grid):
    return (np.diag([-1, -1, 1, 1]) @ grid.affine)[:, [2, 1, 0, 3]]


def save(path, voxels, kind=nibabel.Nifti1Image, header=None, **fields):
    """Store (slice, row, column) voxels with nibabel; `fields` are set last, past its corrections."""
    image = kind(voxels.T, ras(oblique()), header, dtype=voxels.dtype)
    image.set_qform(image.affine, 1)
    content = bytearray(image.to_bytes())
    stored = np.frombuffer(content, image.header.structarr.dtype, 1)
    for name, value in fields.items():
        stored[name] = value
    path.write_bytes(gzip.compress(content, 1) if path.suffix == ".gz" else content)
    return path


@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"])
@pytest.mark.parametrize(
    ("kind", "order"), [(nibabel.Nifti1Image, "<"), (nibabel.Nifti1Image, ">"), (nibabel.Nifti2Image, "<")]
)
def test_every_type_version_and_byte_order_reads_and_writes_alike(tmp_path, dtype, kind, order):
    header = kind.header_class(endianness=order)
    header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"an extension"))
    path = save(tmp_path / "a.nii.gz", LABELS.astype(dtype), kind, header)
    found = read(path)
    assert [(one.key, one.structure) for one in found.segments] == [("2", Structure("", 2)), ("5", Structure("", 5))]
    np.testing.assert_array_equal(dense(found)["5"], LABELS == 5)
    np.testing.assert_allclose(found.grid.affine, oblique().affine, atol=1e-5)
    pixels = read_image(source(path)).read(Box((1, 2, 3), (4, 6, 5)))
    np.testing.assert_array_equal(pixels[..., 0], LABELS[1:4, 2:6, 3:5].astype(dtype), strict=True)
    back = nibabel.load(write("nifti", found, tmp_path / "b", source(path)).source.path)
    assert (type(back), back.header.endianness) == (kind, order)
    np.testing.assert_array_equal(back.dataobj, LABELS.T)


@pytest.mark.parametrize(("axes", "flips"), ORIENTATIONS)
def test_the_qform_is_written_and_read_as_nibabel_does(tmp_path, axes, flips):
    for grid in oblique().reoriented(axes, flips), Grid.plain((5, 7, 9), (3, 2, 1)).reoriented(axes, flips):
        path = write("nifti", segmentation(np.ones(grid.shape), grid), tmp_path / "a").source.path
        image = nibabel.load(path)
        np.testing.assert_allclose(image.get_qform(coded=True)[0], ras(grid), atol=2e-3)
        image.set_qform(ras(grid), 1)
        image.set_sform(np.eye(4), 0)
        nibabel.Nifti1Image(np.asarray(image.dataobj), None, image.header).to_filename(tmp_path / "b.nii")
        np.testing.assert_allclose(read(tmp_path / "b.nii").grid.affine, grid.affine, atol=2e-3)


def test_disagreeing_forms_use_the_sform_say_so_and_are_both_copied(tmp_path):
    path = save(tmp_path / "a.nii", LABELS.astype("f4"), qoffset_x=55)
    found = read(path)
    np.testing.assert_allclose(found.grid.affine, oblique().affine, atol=1e-5)
    assert "sform was used" in found.notes[0]
    assert not read(save(tmp_path / "fine.nii", LABELS.astype("u1"))).notes
    flipped = segmentation(LABELS.T[::-1], found.grid.reoriented((2, 1, 0), (True, False, False)))
    written = write("nifti", flipped, tmp_path / "b", source(path)).source.path
    before, after = nibabel.load(path), nibabel.load(written)
    assert written.name == "b.nii"
    assert {name for name in before.header if before.header[name].tobytes() != after.header[name].tobytes()} == {
        "datatype",
        "bitpix",
    }
    np.testing.assert_array_equal(np.asarray(after.dataobj), LABELS.T.astype("u1"), strict=True)


def test_a_header_on_another_grid_is_not_borrowed(tmp_path):
    like = source(save(tmp_path / "a.nii", LABELS.astype("u1")))
    moved = oblique().cropped(oblique().box.shifted((1, 0, 0)))
    written = write("nifti", segmentation(LABELS, moved), tmp_path / "b", like)
    np.testing.assert_allclose(nibabel.load(written.source.path).affine, ras(moved), atol=1e-4)


def test_shear_is_kept_and_gets_no_false_qform(tmp_path):
    image = nibabel.load(write("nifti", segmentation(LABELS, oblique(shear=0.6)), tmp_path / "a").source.path)
    np.testing.assert_allclose(image.affine, ras(oblique(shear=0.6)), atol=1e-5)
    assert image.header["qform_code"] == 0


@pytest.mark.parametrize(
    "fields",
    [{"sform_code": 0, "qform_code": 0}, {"xyzt_units": 3, "sform_code": 0}, {"xyzt_units": 1, "sform_code": 0}],
)
def test_missing_orientation_and_other_units_read_as_in_itk(tmp_path, fields):
    path = save(tmp_path / "a.nii", LABELS.astype("u1"), **fields)
    corner = sitk.ReadImage(path).TransformIndexToPhysicalPoint((8, 6, 4))
    np.testing.assert_allclose(read(path).grid.to_world([(4, 6, 8)])[0], corner, rtol=1e-4)


@pytest.mark.parametrize(
    "fields",
    [{"pixdim": [0, 0.7, 1.1, 2.5, 0, 0, 0, 0]}, {"quatern_b": 0.70711, "quatern_c": 0.70711, "quatern_d": 0}],
)
def test_a_sloppy_qform_is_read_as_in_itk(tmp_path, fields):
    path = save(tmp_path / "a.nii", LABELS.astype("u1"), sform_code=0, **fields)
    corner = sitk.ReadImage(path).TransformIndexToPhysicalPoint((8, 6, 4))
    np.testing.assert_allclose(read(path).grid.to_world([(4, 6, 8)])[0], corner, atol=1e-3)


def test_scaled_and_nearly_whole_labels_are_rounded_and_written_unscaled(tmp_path):
    truth = LABELS == 2
    nearly = save(tmp_path / "a.nii", np.where(truth, 0.9999999998, np.where(LABELS, np.nan, 1e-9)))
    scaled = save(tmp_path / "b.nii", np.where(truth, 32767, -32768).astype("i2"), scl_slope=1 / 65535, scl_inter=0.5)
    for path in nearly, scaled:
        np.testing.assert_array_equal(only(read(path)), truth)
        back = nibabel.load(write("nifti", read(path), tmp_path / "c", source(path)).source.path)
        np.testing.assert_array_equal(np.asarray(back.dataobj), truth.T.astype("u1"), strict=True)


def test_images_are_scaled_and_stay_integers_where_they_can(tmp_path):
    for slope, kind in (1, "i"), (0.5, "f"):
        image = read_image(source(save(tmp_path / "a.nii", LABELS.astype("u2"), scl_slope=slope, scl_inter=-1024)))
        pixels = image.read(image.grid.box)[..., 0]
        np.testing.assert_array_equal(pixels, LABELS * slope - 1024)
        assert pixels.dtype.kind == kind


def test_colour_voxels_are_channels(tmp_path):
    colours = np.random.default_rng(0).integers(0, 256, (5, 7, 9, 3), np.uint8)
    path = save(tmp_path / "a.nii", colours.view([(band, "u1") for band in "RGB"])[..., 0])
    np.testing.assert_array_equal(read_image(source(path)).read(oblique().box), colours)


@pytest.mark.parametrize("shape", [(7, 9), (1, 7, 9), (1, 5, 7, 9), (1, 1, 5, 7, 9)])
def test_flat_files_and_trailing_axes_are_ordinary_and_kept(tmp_path, shape):
    voxels = random_labels(shape, (1,)).astype("u1")
    path = save(tmp_path / "a.nii.gz", voxels)
    np.testing.assert_array_equal(only(read(path)), voxels.squeeze())
    np.testing.assert_array_equal(
        nibabel.load(write("nifti", read(path), tmp_path / "b", source(path)).source.path).dataobj,
        voxels.T,
        strict=False,
    )
    assert nibabel.load(tmp_path / "b.nii.gz").shape == shape[::-1]


def test_several_volumes_are_channels_of_an_image_but_no_mask(tmp_path):
    voxels = random_labels((2, 5, 7, 9)).astype("u1")
    path = save(tmp_path / "a.nii.gz", voxels)
    np.testing.assert_array_equal(
        read_image(source(path)).read(Box((1, 0, 0), (3, 7, 9))), np.moveaxis(voxels, 0, 3)[1:3]
    )
    with pytest.raises(InputError, match="2 volumes"):
        read(path)


def test_a_probability_map_is_refused_until_it_has_a_threshold(tmp_path):
    smooth = np.exp(-np.square(np.indices((9, 60, 60)).T - (4, 30, 30)).sum(axis=3).T / 300)
    for voxels, threshold in (smooth.astype("f4"), 0.5), ((smooth * 255).astype("u1"), 128):
        path = save(tmp_path / "a.nii", voxels)
        with pytest.raises(InputError, match=r"probability map.*--threshold"):
            read(path)
        np.testing.assert_array_equal(only(read(path, threshold=threshold)), voxels >= threshold)
    with pytest.raises(InputError, match="--threshold 128"):
        read(path, threshold=0.5)
    for dtype in "u1", "f4":
        assert list(dense(read(save(tmp_path / "b.nii", LABELS.astype(dtype)), threshold=0.5))) == ["2", "5"]


def test_probabilities_are_written_as_they_are(tmp_path):
    patch = Patch(Box((1, 1, 1), (3, 4, 5)), np.random.default_rng(0).random((2, 3, 4), np.float32), 0.125)
    written = write("nifti", Segmentation(oblique(), (Segment(Structure(""), Mask(), fraction=patch),)), tmp_path / "a")
    np.testing.assert_array_equal(
        np.asarray(nibabel.load(written.source.path).dataobj).T, patch.dense(oblique().box), strict=True
    )


@pytest.mark.parametrize("value", [1, 2, 255, 70000, -3])
def test_a_lone_value_is_segment_one_and_keeps_its_label(tmp_path, value):
    [segment] = read(save(tmp_path / "a.nii", (LABELS == 2) * np.int32(value))).segments
    assert (segment.key, segment.structure, segment.mask) == ("1", Structure("", value), Mask.of(LABELS == 2))


def test_many_labels_across_slabs_match_a_plain_comparison(tmp_path):
    labels = np.kron(random_labels((5, 10, 10), range(1, 301)), np.ones((3, 40, 40), int)).astype("u2")
    found = read(save(tmp_path / "a.nii.gz", labels))
    assert len(found.segments) == len(np.unique(labels)) - 1
    assert all(one.mask == Mask.of(labels == one.structure.label) for one in found.segments[::20])
    np.testing.assert_array_equal(nibabel.load(write("nifti", found, tmp_path / "b").source.path).dataobj, labels.T)


def test_no_whole_volume_is_held_in_either_direction(tmp_path):
    mask = Mask.of(np.ones((150, 9, 9)), (20, 200, 200))
    content = Segmentation(oblique((200, 512, 512)), (Segment(Structure(""), mask),))
    tracemalloc.start()
    _, [segment] = read_back(write("nifti", content, tmp_path / "a"), content.grid)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert segment.mask == mask
    assert peak < content.grid.box.size / 5


def test_an_image_is_read_no_further_than_needed(tmp_path):
    voxels = np.random.default_rng(0).integers(0, 999, (40, 200, 200), np.int16)
    path = save(tmp_path / "a.nii.gz", voxels)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    image = read_image(source(path))
    np.testing.assert_array_equal(image.read(Box((2, 0, 0), (4, 200, 200)))[..., 0], voxels[2:4])
    with pytest.raises(InputError, match="cut off"):
        image.read(image.grid.box)


def test_a_wrong_checksum_is_noticed(tmp_path):
    path = save(tmp_path / "a.nii.gz", LABELS.astype("u1"))
    path.write_bytes(path.read_bytes()[:-8] + struct.pack("<I", 1) + path.read_bytes()[-4:])
    with pytest.raises(InputError, match="CRC"):
        read(path)


def test_a_header_that_leaves_voxels_over_is_refused(tmp_path):
    with pytest.raises(InputError, match="more voxels"):
        read(save(tmp_path / "a.nii.gz", np.zeros((9, 200, 200), "u1"), dim=[3, 200, 100, 9, 1, 1, 1, 1]))


def test_too_many_labels_are_refused(tmp_path):
    labels = np.repeat(np.arange(12000, dtype="u2") * 3, 4).reshape(12, 40, 100)
    with pytest.raises(InputError, match="10,000 labels"):
        read(save(tmp_path / "a.nii", labels))


def test_content_decides_whether_a_file_is_compressed(tmp_path):
    for name, wrong in ("a.nii", "b.nii.gz"), ("a.nii.gz", "b.nii"):
        assert len(read(save(tmp_path / name, LABELS.astype("u1")).rename(tmp_path / wrong)).segments) == 2


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz"])
@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"dim": [3, 30000, 30000, 30000, 1, 1, 1, 1]}, "limits"),
        ({"dim": [3, 30000, 30000, 2, 1, 1, 1, 1]}, "ends before"),
        ({"dim": [3, 9, -7, 5, 1, 1, 1, 1]}, "limits"),
        ({"dim": [9, 9, 7, 5, 1, 1, 1, 1]}, "damaged"),
        ({"vox_offset": np.nan}, "damaged"),
        ({"srow_x": 0}, "zero or not a number"),
        ({"srow_x": np.nan}, "zero or not a number"),
        ({"datatype": 32}, "type 32"),
        ({"magic": b"ni1"}, "two-file"),
    ],
)
def test_absurd_headers_are_refused(tmp_path, suffix, fields, message):
    with pytest.raises(InputError, match=message):
        read(save(tmp_path / f"a{suffix}", LABELS.astype("u1"), **fields))


def test_the_common_paths_import_nothing_heavy(tmp_path):
    paths = save(tmp_path / "a.nii.gz", LABELS.astype("u1")), picture(tmp_path / "a.png", disc())
    script = f"""
import sys
from pathlib import Path
from curate.formats import Source, format_named, read_segmentation
for name, path in zip(["nifti", "png"], {list(map(str, paths))}):
    format_named(name).adapter.write(read_segmentation(Source(name, (Path(path),))), Path(path), None, None)
print(*{{"pandas", "scipy.ndimage", "SimpleITK"}} & set(sys.modules))
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout.strip() == b""


@pytest.mark.parametrize(("background", "drawn"), [(-1, 1), (-1024, 1), (-1024, -1023), (0, -1)])
def test_a_negative_value_is_the_background_where_there_are_no_zeros(tmp_path, background, drawn):
    voxels = np.where(LABELS > 0, drawn, background).astype(np.int16)
    assert np.array_equal(only(read(save(tmp_path / "mask.nii", voxels))), LABELS > 0)


def test_a_label_table_names_a_label_map_but_not_a_mask_that_only_copied_the_header(tmp_path):
    names = {1: "spleen", 2: "kidney_right", 5: "liver"}
    rows = "".join(
        f'<Label Key="{value}" Red="1.0" Green="0.2" Blue="0" Alpha="1"><![CDATA[{name}]]></Label>\n'
        for value, name in names.items()
    )
    table = f'<CaretExtension><VolumeInformation Index="0"><LabelTable>{rows}</LabelTable></VolumeInformation>'
    header = nibabel.Nifti1Header()
    header.extensions.append(nibabel.nifti1.Nifti1Extension(0, f"{table}</CaretExtension>".encode()))
    found = read(save(tmp_path / "all.nii.gz", LABELS.astype(np.uint8), header=header))
    expected = [Structure(name, value, (255, 51, 0)) for value, name in names.items()]
    assert all(np.array_equal(voxels, int(key) == LABELS) for key, voxels in dense(found).items())
    assert [segment.structure for segment in found.segments] == expected
    [liver] = read(save(tmp_path / "liver.nii.gz", (LABELS == 5).astype(np.uint8), header=header)).segments
    assert liver.structure.name == ""
