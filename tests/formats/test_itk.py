"""NRRD, .seg.nrrd and MetaImage."""

import gzip
import json
import sys
import zlib

import numpy as np
import pytest
import SimpleITK as sitk

from curate.errors import InputError
from curate.formats import Source, format_named, read_image, read_segmentation
from curate.model import Code, Structure
from tests.formats.builders import dense, only, random_labels, read, source, write

LABELS = random_labels().astype(np.uint8)
NRRD = "NRRD0004\ntype: uint8\ndimension: 3\nsizes: 9 7 5\nencoding: raw\n"
META = "ObjectType = Image\nNDims = 3\nDimSize = 9 7 5\nElementType = MET_UCHAR\n"
LAYERED = """NRRD0004
type: uint8
dimension: 4
space: right-anterior-superior
sizes: 2 9 7 5
space directions: none (1,0,0) (0,2,0) (0,0,3)
kinds: list domain domain domain
encoding: raw
space origin: (10,20,30)
"""


def save(path, voxels, compressed=True):
    image = sitk.GetImageFromArray(voxels, isVector=False)
    image.SetSpacing([0.5, 2, 3, 1][: voxels.ndim])
    image.SetOrigin([4, -5, 6, 0][: voxels.ndim])
    sitk.WriteImage(image, path, compressed)
    return path


@pytest.mark.parametrize("suffix", [".nrrd", ".nhdr", ".mha", ".mhd"])
@pytest.mark.parametrize("shape", [(7, 9), (5, 7, 9), (1, 5, 7, 9)])
@pytest.mark.parametrize("compressed", [False, True])
def test_files_read_and_are_written_back_in_their_own_shape(tmp_path, suffix, shape, compressed):
    truth = random_labels(shape, (1,))
    path = save(tmp_path / f"a{suffix}", (truth * 0.9999999).astype(np.float32), compressed)
    like = source(path)
    np.testing.assert_array_equal(only(read(path)), truth.squeeze())
    assert {path, *format_named(like.format).adapter.data_files(like)} == set(tmp_path.iterdir())
    before, after = (
        sitk.ReadImage(path),
        sitk.ReadImage(write(like.format, read(path), tmp_path / "b", like).source.path),
    )
    assert (after.GetSpacing(), after.GetOrigin()) == (before.GetSpacing(), before.GetOrigin())
    np.testing.assert_array_equal(sitk.GetArrayFromImage(after), truth.astype(np.uint8), strict=True)


@pytest.mark.parametrize("suffix", [".nrrd", ".mha"])
def test_probability_maps_need_a_threshold(tmp_path, suffix):
    path = save(tmp_path / f"a{suffix}", LABELS * 0.4)
    with pytest.raises(InputError, match="--threshold"):
        read(path)
    np.testing.assert_array_equal(only(read(path, threshold=0.5)), LABELS == 2)


@pytest.mark.parametrize("suffix", [".nrrd", ".mha"])
def test_damaged_compressed_voxels_are_never_used(tmp_path, suffix, capfd):
    path = save(tmp_path / f"a{suffix}", random_labels((20, 30, 40)).astype(np.uint8))
    content = path.read_bytes()
    for damaged in content[:-500] + bytes(20) + content[-480:], content[:-500]:
        path.write_bytes(damaged)
        with pytest.raises(InputError):
            read(path)
    assert not capfd.readouterr().err


@pytest.mark.parametrize(
    ("name", "header"),
    [
        ("a.nhdr", NRRD + "data file: {}\n"),
        ("a.nrrd", NRRD + "DataFile: {}\n\n"),
        ("a.nhdr", NRRD.replace("\n", "\r") + "data file: {}\r"),
        ("a.nhdr", NRRD + " \ndata file: {}\n"),
        ("a.nhdr", NRRD + "data file: LIST 3\n{}\n"),
        ("a.mhd", META + "ElementDataFile = {}\n"),
        ("a.mha", META + "ElementDataFile : {}\nElementDataFile = LOCAL\n"),
        ("a.mhd", META + "ElementDataFile = LIST 3D\n{}\n"),
    ],
)
def test_a_header_cannot_reach_outside_its_folder(tmp_path, name, header):
    (tmp_path / "other.raw").write_bytes(LABELS.tobytes())
    path = tmp_path / "case" / name
    path.parent.mkdir()
    for target in "../other.raw", tmp_path / "other.raw":
        path.write_bytes(header.format(target).encode())
        for attempt in read, lambda path: read_image(source(path)):
            with pytest.raises(InputError, match=r"outside its folder|several files|not a MetaImage"):
                attempt(path)


@pytest.mark.parametrize(("name", "header"), [("a.nrrd", NRRD + "\n"), ("a.mha", META + "ElementDataFile = LOCAL\n")])
@pytest.mark.parametrize(("sizes", "message"), [("60000 60000 60000", "limits"), ("1000 1000 1000", "ends before")])
def test_absurd_sizes_are_refused(tmp_path, name, header, sizes, message):
    (tmp_path / name).write_bytes(header.replace("9 7 5", sizes).encode() + LABELS.tobytes())
    with pytest.raises(InputError, match=message):
        read(tmp_path / name)


@pytest.mark.parametrize("stated", [50, 10**11])
def test_a_wrong_compressed_size_is_refused(tmp_path, stated):
    header = f"{META}CompressedData = True\nCompressedDataSize = {stated}\nElementDataFile = LOCAL\n"
    (tmp_path / "a.mha").write_bytes(header.encode() + zlib.compress(LABELS.tobytes()))
    with pytest.raises(InputError, match="CompressedDataSize"):
        read(tmp_path / "a.mha")


def test_units_other_than_millimetres_are_converted(tmp_path):
    space = 'space: LPS\nspace directions: (1,0,0) (0,2,0) (0,0,3)\nspace units: "um" "um" "um"\n\n'
    (path := tmp_path / "a.nrrd").write_bytes((NRRD + space).encode() + LABELS.tobytes())
    back = sitk.ReadImage(write("nrrd", read(path), tmp_path / "b", source(path)).source.path)
    assert back.GetSpacing() == pytest.approx((0.001, 0.002, 0.003))


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have only Unicode names")
def test_text_that_is_not_unicode_does_not_end_the_process(tmp_path):
    content = NRRD.encode() + b"K\xfc:=1\nSegment0_Name:=M\xfcller\n\n" + (LABELS == 1).tobytes()
    (tmp_path / "a.nrrd").write_bytes(content)
    assert read(tmp_path / "a.nrrd").segments[0].structure.name == "M?ller"
    with pytest.raises(InputError, match="Rename it"):
        read((tmp_path / "a.nrrd").rename(tmp_path / "M\udcfcller.nrrd"))


def test_a_missing_data_file_is_named(tmp_path):
    (tmp_path / "a.mhd").write_text(META + "ElementDataFile = a.raw\n")
    with pytest.raises(InputError, match=r"'a\.raw' is missing"):
        read(tmp_path / "a.mhd")


def layered(path, fields, second):
    path.write_bytes((LAYERED + fields + "\n").encode() + np.stack([LABELS, second], axis=3).astype("u1").tobytes())
    return read(path)


@pytest.mark.parametrize("name", ["a.seg.nrrd", "renamed.nrrd"])
def test_a_slicer_segment_is_a_layer_and_a_value(tmp_path, name):
    terms = "Tags:=TerminologyEntry:3D Slicer General Anatomy list~SCT^1^Kind~SCT^{}~^^~x~^^~^^|"
    fields = [
        ["Name:=Leber ä", "Layer:=0", "LabelValue:=2", "Color:=1 0.501961 0", terms.format("10200004^Liver")],
        ["Name:=all", "Layer:=1", "LabelValue:=2", terms.format("85756007^Tissue")],
        ["Name:=absent", "Layer:=1", "LabelValue:=1"],
    ]
    text = "".join(f"Segment{number}_{line}\n" for number, lines in enumerate(fields) for line in lines)
    found = layered(tmp_path / name, text, (LABELS > 0) * 2)
    liver = Structure("Leber ä", 2, (255, 128, 0), Code("10200004", "SCT", "Liver"), Code("1", "SCT", "Kind"))
    assert [one.structure for one in found.segments] == [
        liver,
        Structure("all", 2),
        Structure("absent", 1),
        Structure("", 1),
    ]
    np.testing.assert_array_equal(list(dense(found).values()), [LABELS == 2, LABELS > 0, LABELS > 9, LABELS == 1])
    np.testing.assert_allclose(found.grid.to_world([(1, 1, 1)]), [(-11, -22, 33)])


def test_older_slicer_files_have_a_layer_for_each_segment(tmp_path):
    found = layered(tmp_path / "a.seg.nrrd", "Segment0_Name:=a\nSegment1_Name:=b\n", LABELS == 1)
    np.testing.assert_array_equal(list(dense(found).values()), [LABELS > 0, LABELS == 1])


def test_mitks_groups_are_layers_with_names_and_colours(tmp_path):
    red = {"type": "ColorProperty", "value": [1, 0, 0.2]}
    groups = [{"labels": [{"name": name, "value": value, "color": red}]} for name, value in (("liver", 1), ("Ö", 2))]
    image = sitk.GetImageFromArray(np.stack([LABELS > 0, 2 * (LABELS == 2)], axis=-1).astype(np.uint16), isVector=True)
    image.SetMetaData("org.mitk.multilabel.segmentation.labelgroups", json.dumps([*groups, {"labels": None}]))
    sitk.WriteImage(image, tmp_path / "mitk.nrrd")
    found = read(tmp_path / "mitk.nrrd")
    expected = [Structure("liver", 1, (255, 0, 51)), Structure("Ö", 2, (255, 0, 51))]
    assert [segment.structure for segment in found.segments] == expected
    assert np.array_equal(list(dense(found).values()), [LABELS > 0, LABELS == 2])


def test_a_slicer_file_with_nothing_drawn_fits_any_image(tmp_path):
    blank, image = sitk.Image([1, 1, 1], sitk.sitkUInt8), source(save(tmp_path / "image.nrrd", LABELS))
    blank.SetMetaData("Segment0_Name", "lesion")
    sitk.WriteImage(blank, tmp_path / "blank.seg.nrrd")
    found = read_segmentation(source(tmp_path / "blank.seg.nrrd"), image)
    assert np.array_equal(found.grid.affine, read_image(image).grid.affine)
    assert [(segment.structure.name, segment.mask.count) for segment in found.segments] == [("lesion", 0)]


@pytest.mark.parametrize("dtype", ["u1", "<i2", ">i2", ">f4"])
@pytest.mark.parametrize("encoding", ["raw", "gzip"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_streamed_nrrd_holds_what_itk_reads(tmp_path, dtype, encoding, newline):
    labels = np.zeros((7, 500, 400), dtype)
    labels[1:, 20:300, 7:90], labels[6, 490:, 390:] = 1, 3
    kind = {"u1": "uchar", "i2": "short", "f4": "float"}[dtype[-2:]]
    endian = "big" if dtype[0] == ">" else "little"
    lines = ["NRRD0004", f"type: {kind}", "dimension: 3", "sizes: 400 500 7", f"endian: {endian}"]
    header = newline.join([*lines, f"encoding: {encoding}", "", ""]).encode()
    path = tmp_path / "mask.nrrd"
    path.write_bytes(header + (gzip.compress(labels.tobytes(), 1) if encoding == "gzip" else labels.tobytes()))
    content = read_segmentation(Source("nrrd", (path,)))
    painted = sum(one.structure.label * one.mask.dense(content.grid.box) for one in content.segments)
    assert np.array_equal(painted, sitk.GetArrayFromImage(sitk.ReadImage(path)))


@pytest.mark.parametrize(("name", "data"), [("a.nhdr", "a.raw"), ("a.mhd", "a.raw"), ("z.nhdr", "z.raw.gz")])
def test_a_header_that_names_too_small_a_type_is_refused(tmp_path, name, data):
    labels = random_labels((5, 20, 30)).astype(np.uint8)
    is_zipped = data.endswith(".gz")
    pack = gzip.compress if is_zipped else bytes
    sitk.WriteImage(sitk.GetImageFromArray(labels), tmp_path / name, useCompression=is_zipped)
    (tmp_path / data).write_bytes(pack(labels.tobytes() + b"\r\n"))
    np.testing.assert_array_equal(dense(read(tmp_path / name))["2"], labels == 2)

    (tmp_path / data).write_bytes(pack(labels.astype("<i2").tobytes()))
    with pytest.raises(InputError, match="more voxels than its header"):
        read(tmp_path / name)
    if not is_zipped:
        image = read_image(source(tmp_path / name))
        with pytest.raises(InputError, match="more voxels than its header"):
            image.read(image.grid.box)
