"""Masks whose structures are channels, and formats that are only read."""

import nibabel
import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
import tifffile

import curate
from curate.errors import InputError
from curate.formats import read_image
from tests.formats.builders import dense, disc, oblique, picture, random_labels, read, source

OUTER, INNER, APART = (np.array([one, one, 0 * one], np.uint8) for one in (disc(12), disc(5), disc(3, (5, 44))))
CHANNEL_FILES = ["r1.nii.gz", "r1.nrrd", "r1.4d.nrrd", "r1.mha", "r1.tif", "r1.ome.tif"]


def save(path, channels):
    """Store (channel, slice, row, column) voxels as the format's usual library does."""
    channels = np.array(channels)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.name.endswith(".nii.gz"):
        nibabel.save(nibabel.Nifti1Image(channels.T, np.eye(4)), path)
    elif path.name.endswith(".ome.tif"):
        tifffile.imwrite(path, channels, photometric="minisblack", metadata={"axes": "CZYX"})
    elif path.suffix == ".tif":
        tifffile.imwrite(path, channels.swapaxes(0, 1), imagej=True, metadata={"axes": "ZCYX"})
    elif ".4d" in path.name:
        sitk.WriteImage(sitk.GetImageFromArray(channels, isVector=False), path)
    else:
        sitk.WriteImage(sitk.GetImageFromArray(np.moveaxis(channels, 0, 3), isVector=True), path)
    return path


def load(path):
    if path.name.endswith(".nii.gz"):
        return np.asarray(nibabel.load(path).dataobj).T
    if path.suffix == ".tif":
        return tifffile.imread(path).swapaxes(0, 1) // 255
    return np.moveaxis(sitk.GetArrayFromImage(sitk.ReadImage(path)), 3, 0)


def consensus_of(folder, **patterns):
    patterns = {"masks": "{case}/r{rater}"} | patterns
    assert not curate.ingest(folder / "data", folder / "m.parquet", jobs=1, **patterns).failed
    assert not curate.fuse(folder / "m.parquet", folder / "out", method="vote", probabilities=True, jobs=1).failed
    assert not curate.check(folder / "out" / "consensus.parquet", jobs=1).failed
    (path,) = set(pd.read_parquet(folder / "out" / "consensus.parquet").mask_path)
    return folder / "out" / path


@pytest.mark.parametrize("name", CHANNEL_FILES)
@pytest.mark.parametrize(
    ("channels", "labels"),
    [
        ([OUTER, 0 * OUTER, INNER], {"1": OUTER, "3": INNER}),
        ([1 - INNER - APART, INNER, APART], {"1": INNER, "2": APART}),
    ],
    ids=["nested", "one-hot"],
)
def test_channels_are_structures_and_the_consensus_has_the_same_channels(tmp_path, name, channels, labels):
    path = save(tmp_path / "data" / "c" / name, channels)
    np.testing.assert_equal(dense(read(path)), labels)
    save(path.with_name(name.replace("1", "2")), channels)
    assert np.array_equal(load(consensus_of(tmp_path)), channels)


def test_probabilities_layers_and_grey_colours_are_told_from_time_points(tmp_path):
    path = tmp_path / "a.nrrd"
    softmax = np.array([1 - INNER - APART, INNER, APART], np.float32) * 0.7 + 0.1
    np.testing.assert_equal(dense(read(save(path, softmax), threshold=0.5)), {"1": INNER, "2": APART})
    layers = dense(read(save(path, [4 * OUTER + 9 * APART, 2 * INNER])))
    np.testing.assert_equal(layers, {"2": INNER, "4": OUTER, "9": APART})
    np.testing.assert_equal(dense(read(save(path, [255 * OUTER] * 3))), {"1": OUTER})
    with pytest.raises(InputError, match="time points"):
        read(save(path, [OUTER + INNER, APART + 2 * INNER]))


@pytest.mark.parametrize("name", ["a.tif", "a.ome.tif"])
def test_the_channels_of_a_tiff_image_are_not_slices(tmp_path, name):
    pixels = np.random.default_rng(0).integers(0, 999, (2, 3, 6, 7), np.uint16)
    image = read_image(source(save(tmp_path / name, pixels)))
    assert image.volumes == 2
    assert np.array_equal(image.read(image.grid.box), np.moveaxis(pixels, 0, 3))


LABELS = random_labels(values=(2, 5)).astype(np.int16)
RAS = (np.diag([-1, -1, 1, 1]) @ oblique().affine)[:, [2, 1, 0, 3]]
BY_NIBABEL = {
    "r1.mgz": nibabel.MGHImage,
    "r1.mgh": nibabel.MGHImage,
    "r1.hdr": nibabel.Nifti1Pair,
    "r2.hdr": nibabel.Nifti2Pair,
    "r3.hdr": nibabel.Spm2AnalyzeImage,
}


@pytest.mark.parametrize("name", BY_NIBABEL)
def test_relatives_of_nifti_lie_where_nibabel_puts_them_and_are_fused_as_nifti(tmp_path, name):
    (path := tmp_path / "data" / "c" / name).parent.mkdir(parents=True)
    nibabel.save(BY_NIBABEL[name](LABELS.T, RAS), path)
    image = read_image(source(path))
    assert np.array_equal(image.read(image.grid.box)[..., 0], LABELS)
    consensus = nibabel.load(consensus_of(tmp_path))
    assert np.array_equal(consensus.dataobj, LABELS.T)
    assert consensus.affine == pytest.approx(RAS, abs=1e-3)


def test_masks_that_itk_and_nibabel_saved_on_an_analyze_image_agree(tmp_path):
    (folder := tmp_path / "data" / "c").mkdir(parents=True)
    image = nibabel.AnalyzeImage(LABELS.T, np.diag([0.7, 1.1, 2.5, 1]), nibabel.AnalyzeHeader(endianness=">"))
    nibabel.save(image, folder / "image.hdr")
    nibabel.save(nibabel.Nifti1Image(LABELS.T, nibabel.load(folder / "image.hdr").affine), folder / "r1.nii")
    sitk.WriteImage(sitk.ReadImage(folder / "image.hdr"), folder / "r2.nrrd")
    for mask in ("r1.nii", "r2.nrrd", "image.img"):
        curate.convert(folder / mask, tmp_path / "x.mha", image=folder / "image.hdr", overwrite=True)
        assert np.array_equal(sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "x.mha")), LABELS)


@pytest.mark.parametrize("name", ["r1.gipl", "r1.gipl.gz"])
def test_gipl_lies_where_itk_puts_it(tmp_path, name):
    (path := tmp_path / "data" / "c" / name).parent.mkdir(parents=True)
    image = sitk.GetImageFromArray(LABELS)
    image.SetSpacing((0.5, 0.75, 2))
    image.SetOrigin((3, -4, 5))
    sitk.WriteImage(image, path)
    consensus = sitk.ReadImage(consensus_of(tmp_path))
    assert np.array_equal(sitk.GetArrayFromImage(consensus), LABELS)
    assert (consensus.GetSpacing(), consensus.GetOrigin()) == (image.GetSpacing(), image.GetOrigin())


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB"])
@pytest.mark.parametrize("suffix", [".bmp", ".gif"])
def test_bmp_and_gif_are_fused_as_png(tmp_path, suffix, mode):
    (folder := tmp_path / "data" / "c").mkdir(parents=True)
    picture(folder / f"r1{suffix}", disc() * np.uint8(255), mode)
    picture(folder / f"r2{suffix}", ~disc() * np.uint8(255), mode)
    picture(folder / f"image{suffix}", np.random.default_rng(0).integers(0, 255, (40, 50, 3), np.uint8))
    consensus = consensus_of(tmp_path, images="{case}/image")
    assert consensus.suffix == ".png"
    assert np.array_equal(sitk.GetArrayFromImage(sitk.ReadImage(consensus)) > 0, disc())


@pytest.mark.parametrize("name", ["a.hdr", "a.mgz", "a.mgh", "a.gipl", "a.gipl.gz", "a.bmp", "a.gif"])
@pytest.mark.parametrize("damage", ["cut", "empty", "noise"])
def test_a_bad_file_of_a_format_that_is_only_read_is_refused_quietly(tmp_path, capfd, name, damage):
    path, labels = tmp_path / name, random_labels((9, 20, 30)).astype(np.uint8)
    if "gipl" in name:
        sitk.WriteImage(sitk.GetImageFromArray(labels), path)
    elif name.endswith(("bmp", "gif")):
        picture(path, labels[0])
    else:
        nibabel.save((nibabel.AnalyzeImage if name == "a.hdr" else nibabel.MGHImage)(labels.T, np.eye(4)), path)
    victim = path.with_suffix(".img") if name == "a.hdr" and damage == "cut" else path
    content = victim.read_bytes()
    ruined = {"cut": content[: len(content) * 9 // 10], "empty": b"", "noise": np.random.default_rng(0).bytes(999)}
    victim.write_bytes(ruined[damage])
    with pytest.raises(InputError, match=name):
        read(path)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("red", [OUTER, 0 * OUTER])
def test_the_opacity_of_a_volume_in_colour_is_no_structure(tmp_path, red):
    colours = 255 * np.stack([red, 0 * red, 0 * red, np.ones_like(red)], axis=3)
    sitk.WriteImage(sitk.GetImageFromArray(colours, isVector=True), tmp_path / "a.nrrd")
    np.testing.assert_array_equal(list(dense(read(tmp_path / "a.nrrd")).values()), [red])
