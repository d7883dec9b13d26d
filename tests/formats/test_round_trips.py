"""Every format in all 48 orientations of an oblique and anisotropic grid, and every pair, seen by other readers."""

import itertools
import json

import highdicom
import nibabel
import numpy as np
import PIL.Image
import PIL.ImageSequence
import pydicom
import pytest
import SimpleITK as sitk
from skimage.measure import points_in_poly

from curate.formats import formats, read_segmentation
from curate.grid import Grid
from tests.formats.builders import ORIENTATIONS, dense, oblique, random_labels, segmentation, series, write

UPRIGHT = oblique((2, 3, 4))
NAMES = sorted(name for name, found in formats().items() if "write" in found.can and name != "drishti")


def by_itk(source):
    image = sitk.ReadImage(source.path)
    labels = sitk.GetArrayFromImage(image)
    return [
        [image.TransformIndexToPhysicalPoint(index[::-1].tolist()) for index in np.argwhere(labels == value)]
        for value in (1, 2)
    ]


def by_nibabel(source):
    image = nibabel.load(source.path)
    labels = np.asarray(image.dataobj)
    return [nibabel.affines.apply_affine(image.affine, np.argwhere(labels == value)) * (-1, -1, 1) for value in (1, 2)]


def by_pillow(source):
    grid = json.loads(source.files[0].with_name(source.files[0].name + ".curate.json").read_text())["grid"]
    planes = []
    for path in source.files:
        with PIL.Image.open(path) as file:
            planes += [np.asarray(page) for page in PIL.ImageSequence.Iterator(file)]
    indices = (np.argwhere(np.array(planes) == value) for value in (1, 2))
    return [np.array(grid["positions"])[index[:, 0]] + index[:, 1:] @ np.array(grid["steps"][1:]) for index in indices]


def by_highdicom(source):
    volume = highdicom.seg.segread(source.path).get_volume()
    return [volume.map_indices_to_reference(np.argwhere(volume.array[..., channel])) for channel in (0, 1)]


def by_contours(source):
    """The voxels of the upright grid that lie on a contour's plane and inside an odd number of contours."""
    centres, found = UPRIGHT.positions[0] + np.argwhere(np.ones(UPRIGHT.shape)) @ UPRIGHT.steps, []
    for region in pydicom.dcmread(source.path).ROIContourSequence:
        inside = np.zeros(len(centres), bool)
        for contour in region.ContourSequence:
            corners = np.reshape(contour.ContourData, (-1, 3)).astype(float)
            axes = np.linalg.svd(corners - corners[0])[2]
            points, polygon = (centres - corners[0]) @ axes.T, (corners - corners[0]) @ axes.T
            inside ^= (np.abs(points[:, 2]) < 0.01) & points_in_poly(points[:, :2], polygon[:, :2])
        found.append(centres[inside])
    return found


READERS = {
    "nifti": [by_itk, by_nibabel],
    "nrrd": [by_itk],
    "seg-nrrd": [by_itk],
    "metaimage": [by_itk],
    "png": [by_pillow],
    "tiff": [by_pillow],
    "dicom-seg": [by_highdicom],
    "rtstruct": [by_contours],
}


def assert_same_points(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        distances = np.linalg.norm(np.asarray(ours)[:, None] - theirs, axis=2)
        assert len(ours) == len(theirs)
        assert distances.min(axis=0).max() < 1e-3


def tour(names):
    """A walk that goes once from each format to each other one."""
    unused = {name: [other for other in names if other != name] for name in names}
    path, walk = [names[0]], []
    while path:
        if unused[path[-1]]:
            path.append(unused[path[-1]].pop())
        else:
            walk.append(path.pop())
    assert set(itertools.pairwise(walk)) == set(itertools.permutations(names, 2))
    return walk


@pytest.mark.parametrize(("axes", "flips"), ORIENTATIONS)
def test_masks_pass_from_each_format_to_each_other_without_moving(axes, flips, tmp_path):
    labels = random_labels(UPRIGHT.shape)
    expected = [UPRIGHT.positions[0] + np.argwhere(labels == value) @ UPRIGHT.steps for value in (1, 2)]
    stored = np.flip(labels.transpose(axes), np.flatnonzero(flips))
    content = segmentation(stored, UPRIGHT.reoriented(axes, flips))
    image = series(content.grid, tmp_path)
    # Formats meet only through a grid and masks, so all pairs need only one orientation of each order of the axes.
    walk = tour(NAMES) if (axes, flips) in ORIENTATIONS[::9] else NAMES
    for step, name in enumerate(walk):
        written = write(name, content, tmp_path / str(step), image=image).source
        content = read_segmentation(written, image)
        assert_same_points([content.grid.to_world(np.argwhere(mask)) for mask in dense(content).values()], expected)
        if name not in walk[step + 1 :]:
            for reader in READERS[name]:
                assert_same_points(reader(written), expected)


def test_a_picture_stays_a_picture_through_every_volume_format(tmp_path):
    labels = random_labels((1, 7, 9))
    content = segmentation(labels)
    for step, name in enumerate(tour([name for name in NAMES if name not in ("dicom-seg", "rtstruct")])):
        content = read_segmentation(write(name, content, tmp_path / str(step)).source)
        assert content.grid.unit == "px"
        np.testing.assert_array_equal(content.grid.affine, Grid.plain(labels.shape).affine)
        np.testing.assert_array_equal(list(dense(content).values()), [labels == 1, labels == 2])
    assert not list(tmp_path.glob("*.json"))
