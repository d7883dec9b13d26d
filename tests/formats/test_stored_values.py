"""Values are read as they are stored, whatever a viewer would make of them."""

import re
import shlex
import struct
import zlib

import nibabel
import numpy as np
import PIL.Image
import PIL.PngImagePlugin
import pytest
import SimpleITK as sitk
import tifffile

import curate
from curate.errors import ExportError, UsageError
from curate.formats import Segment, Segmentation, read_image
from curate.grid import Box
from curate.mask import Mask
from curate.model import Structure
from tests.formats.builders import dense, disc, oblique, only, picture, read, source, write

LABELS = (disc(12).astype(np.uint8) + disc(5))[None]


@pytest.mark.parametrize("dtype", ["u1", "u2"])
@pytest.mark.parametrize("compression", [None, "zlib"])
def test_white_is_zero_changes_neither_labels_nor_images(tmp_path, dtype, compression):
    stack = np.concatenate([0 * LABELS, LABELS]).astype(dtype)
    tifffile.imwrite(path := tmp_path / "a.tif", stack, photometric="miniswhite", compression=compression)
    assert np.array_equal(sum(int(key) * mask for key, mask in dense(read(path)).items()), stack)
    image = read_image(source(path))
    assert np.array_equal(image.read(image.grid.box)[..., 0], stack)


@pytest.mark.parametrize("stored", [disc(), ~disc(), disc() * np.uint8(255), ~disc() * np.uint8(255)])
def test_a_binary_white_is_zero_mask_is_its_object_whichever_value_that_has(tmp_path, stored):
    tifffile.imwrite(path := tmp_path / "a.tif", stored, photometric="miniswhite")
    assert np.array_equal(only(read(path)), disc())
    if not stored[0, 0]:
        # Earlier manifests recorded this for objects that are shown black on white.
        assert np.array_equal(only(read(path, invert=True)), disc())


@pytest.mark.parametrize("depth", [2, 4])
def test_labels_of_a_few_bits_are_not_stretched_to_white(tmp_path, depth):
    bits = np.unpackbits(LABELS[0, ..., None], axis=2)[..., -depth:].reshape(40, -1)
    rows = np.pad(np.packbits(bits, axis=1), ((0, 0), (1, 0)))
    chunks = [b"IHDR" + struct.pack(">IIB4x", 50, 40, depth), b"IDAT" + zlib.compress(rows.tobytes()), b"IEND"]
    body = b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )
    (path := tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + body)
    assert np.array_equal(sum(int(key) * mask for key, mask in dense(read(path)).items()), LABELS)


@pytest.mark.parametrize(("name", "slices", "channels"), [("a.png", 1, 3), ("a.png", 1, 4), ("a.tif", 3, 3)])
def test_sixteen_bit_colour_keeps_its_low_bytes(tmp_path, name, slices, channels):
    pixels = np.random.default_rng(0).integers(0, 2**16, (slices, 6, 7, channels), np.uint16)
    if name == "a.png":
        sitk.WriteImage(sitk.GetImageFromArray(pixels[0], isVector=True), tmp_path / name)
    else:
        tifffile.imwrite(tmp_path / name, pixels, photometric="rgb", compression="zlib")
    box = Box((slices - 1, 1, 2), (slices, 5, 7))
    assert np.array_equal(read_image(source(tmp_path / name)).read(box), pixels[box.slices][..., :3])


@pytest.mark.parametrize("name", ["a.nrrd", "a.nii", "a.tif"])
def test_a_stored_threshold_empties_neither_a_binary_mask_nor_a_probability_map(tmp_path, name):
    def saved(values):
        sitk.WriteImage(sitk.GetImageFromArray(values), tmp_path / name)
        return tmp_path / name

    assert np.array_equal(only(read(saved(disc().astype(np.uint8)), threshold=128)), disc())
    assert np.array_equal(only(read(saved(LABELS[0] * np.uint8(100)), threshold=128)), disc(5))
    with pytest.raises(UsageError, match=r"--threshold 0\.5"):
        read(saved(LABELS[0] * np.float32(0.4)), threshold=128)
    assert np.array_equal(only(read(tmp_path / name, threshold=0.5)), disc(5))


SECRET = "Roe^Q1957"


def with_text(path):
    """Save the labels with a name in every place where the format has room for text."""
    if path.suffix == ".nii":
        image = nibabel.Nifti1Image(LABELS.T, np.eye(4))
        for field in ("descrip", "db_name", "aux_file", "intent_name", "data_type"):
            image.header[field] = SECRET
        image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", SECRET.encode()))
        nibabel.save(image, path)
    elif path.suffix in (".png", ".tif"):
        text, exif = PIL.PngImagePlugin.PngInfo(), PIL.Image.Exif()
        text.add_text("Author", SECRET)
        exif[0x010E] = exif[0x013B] = SECRET
        picture(path, LABELS[0], pnginfo=text, exif=exif)
    else:
        image = sitk.GetImageFromArray(LABELS)
        segment = {"Segment0_Name": "liver", "Segment0_LabelValue": "1"} if ".seg" in path.name else {}
        secrets = ("patient", "Comment", *(("Segment0_ID", "Segment0_Tags") if segment else ()))
        for key, value in (dict.fromkeys(secrets, SECRET) | segment).items():
            image.SetMetaData(key, value)
        sitk.WriteImage(image, path)
    assert SECRET.encode() in path.read_bytes()


@pytest.mark.parametrize("suffix", [".nii", ".nrrd", ".seg.nrrd", ".mha", ".png", ".tif"])
def test_free_text_in_a_header_reaches_no_mask_table_or_training_set(tmp_path, suffix):
    (folder := tmp_path / "data" / "c").mkdir(parents=True)
    with_text(folder / f"r1{suffix}")
    with_text(folder / f"image{suffix.removeprefix('.seg')}")
    out = tmp_path / "out"
    curate.ingest(folder.parent, out / "m.parquet", masks="{case}/r{rater}", images="{case}/image", jobs=1)
    assert not curate.fuse(out / "m.parquet", out / "fused", method="vote", probabilities=True, jobs=1).failed
    assert not curate.export(out / "m.parquet", out / "set", format="nnunet", jobs=1).failed
    curate.convert(folder / f"r1{suffix}", out / f"again{suffix}")
    for path in filter(type(out).is_file, out.rglob("*")):
        content = path.read_bytes()
        if path.suffix == ".gz":
            content = zlib.decompress(content, 31)
        assert SECRET.encode() not in content, path


def test_the_suggested_priority_settles_every_overlap(tmp_path):
    names, radii = ["whole tumour", "core", "it's necrotic"], [12, 8, 3]
    segments = tuple(Segment(Structure(name), Mask.of(disc(radius)[None])) for name, radius in zip(names, radii))
    path = write("seg-nrrd", Segmentation(oblique((1, 40, 50)), segments), tmp_path / "a").source.path
    with pytest.raises(ExportError) as caught:
        write("nifti", read(path), tmp_path / "b")
    _, priority = shlex.split(re.search("`(--priority .*)`", str(caught.value))[1])
    curate.convert(path, tmp_path / "b.nii", priority=priority.split(","))
    counts = [segment.mask.count for segment in read(tmp_path / "b.nii").segments]
    assert counts == [(disc(12) & ~disc(8)).sum(), (disc(8) & ~disc(3)).sum(), disc(3).sum()]


def test_each_segment_of_a_seg_nrrd_has_a_colour_and_the_extent_of_its_layer(tmp_path):
    masks = [disc(3, (5, 5)), disc(4, (30, 40)), disc(2, (5, 5)), disc(0, (-1, -1))]
    segments = tuple(Segment(Structure(str(number)), Mask.of(mask[None])) for number, mask in enumerate(masks))
    path = write("seg-nrrd", Segmentation(oblique((1, 40, 50)), segments), tmp_path / "a").source.path
    header = sitk.ReadImage(path)
    whole_layer = "2 44 2 34 0 0"
    assert [header.GetMetaData(f"Segment{n}_Extent") for n in range(4)] == [
        *[whole_layer] * 2,
        "3 7 3 7 0 0",
        whole_layer,
    ]
    assert len({header.GetMetaData(f"Segment{n}_Color") for n in range(4)}) == 4


def test_a_picture_of_minus_one_and_one_is_a_binary_mask(tmp_path):
    path = picture(tmp_path / "a.tif", np.where(disc(), 1, -1).astype(np.int32))
    np.testing.assert_array_equal(only(read(path)), disc())
