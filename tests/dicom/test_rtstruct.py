import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from scipy import ndimage
from skimage.measure import points_in_poly

from curate.alignment import resample
from curate.errors import ExportError, GeometryError, UsageError
from curate.formats import format_named, read_image, read_segmentation
from curate.grid import Box, Grid
from curate_adapters.dicom import rtstruct
from curate_adapters.dicom.contours import fill, trace
from tests.dicom.builders import (
    AXIAL,
    OBLIQUE,
    ORIENTATIONS,
    Scan,
    arrays,
    blob,
    edit,
    errors_in,
    same_points,
    segmentation_of,
    structure_set,
    world_points,
)


def square(top, left, bottom, right):
    return [(top, left), (top, right), (bottom, right), (bottom, left)]


SQUARE = square(0.6, 0.6, 5.4, 6.4)


def odd_inside(polygons, shape):
    centres = np.argwhere(np.ones(shape))
    return sum(points_in_poly(centres, polygon).astype(int) for polygon in polygons).reshape(shape) % 2 == 1


@pytest.mark.parametrize("seed", range(20))
def test_filling_agrees_with_a_test_of_each_centre(seed):
    random = np.random.default_rng(seed)
    polygons = [random.uniform(-0.5, 14.5, (random.integers(3, 12), 2)) for _ in range(3)]
    assert np.array_equal(fill(polygons, 0).dense(Box((0, 0, 0), (1, 15, 15)))[0], odd_inside(polygons, (15, 15)))


@pytest.mark.parametrize("seed", range(20))
def test_each_part_is_one_polygon_that_leaves_out_its_holes_however_it_is_filled(seed):
    pixels = blob((21, 23), seed, 0.1 + seed / 24)
    polygons = trace(pixels)
    assert len(polygons) == ndimage.label(pixels)[1]
    assert np.array_equal(odd_inside(polygons, pixels.shape), pixels)
    assert np.array_equal(np.any([odd_inside([polygon], pixels.shape) for polygon in polygons], axis=0), pixels)
    # The signed area is right only if each hole runs against its part, as filling by winding number needs.
    rows, columns = zip(*(polygon.T for polygon in polygons))
    assert sum((np.roll(y, -1) @ x - np.roll(x, -1) @ y) / 2 for y, x in zip(rows, columns)) == pixels.sum()


@pytest.mark.skipif(not shutil.which("plastimatch"), reason="plastimatch is not installed")
@pytest.mark.parametrize("orientation", [AXIAL, AXIAL * [-1, 1, 1, 1, -1, 1]], ids=["supine", "prone"])
def test_plastimatch_reads_holes_islands_and_noise_voxel_for_voxel(tmp_path, orientation):
    scan = Scan(tmp_path / "ct", (4, 24, 30), orientation, SliceThickness=2.5)
    rows, columns = np.indices(scan.shape[1:])
    rings = np.broadcast_to(np.hypot(rows - 11, columns - 14) // 3 % 2 == 0, scan.shape)
    masks = [rings, blob(scan.shape, share=0.8), blob(scan.shape, share=0.4), np.ones(scan.shape, bool)]
    drawn = segmentation_of(read_image(scan.source).grid, *masks)
    path = rtstruct.write(drawn, tmp_path / "out", None, scan.source).source.path
    image = format_named("metaimage").adapter.write_image(read_image(scan.source), tmp_path / "image").path
    command = ["plastimatch", "convert", "--input", path, "--fixed", image, "--output-prefix", tmp_path / "read"]
    subprocess.run(command, check=True, capture_output=True)
    for file, mask in zip(sorted((tmp_path / "read").iterdir()), masks, strict=True):
        assert np.array_equal(sitk.GetArrayFromImage(sitk.ReadImage(file)) > 0, mask)


def test_pixels_that_touch_at_a_corner_get_a_polygon_each():
    assert [len(polygon) for polygon in trace(np.eye(2, dtype=bool)) + trace(np.eye(2, dtype=bool)[::-1])] == [4] * 4


@pytest.mark.parametrize("geometry", [{}, {"orientation": OBLIQUE}, {"tilt": 0.3}])
def test_holes_repeats_and_two_point_contours_are_placed_by_position(tmp_path, geometry):
    scan = Scan(tmp_path, **geometry)
    contours = [(1, SQUARE), (1, square(1.5, 2.5, 3.5, 4.5)), (3.02, SQUARE), (3.02, SQUARE), (4, [(1, 1), (3, 3)])]
    source = structure_set(tmp_path / "rs", scan, {"GTV": contours, "empty": []}, interpreter="rater^b")
    expected = np.zeros((2, *scan.shape), bool)
    expected[0, [1, 3], 1:6, 1:7] = True
    expected[0, 1, 2:4, 3:5] = False
    found = read_segmentation(source, scan.source)
    assert np.array_equal(arrays(source, scan.source), expected)
    assert [(p.key, p.structure.name, p.structure.colour) for p in found.segments] == [
        ("3", "GTV", (255, 128, 3)),
        ("4", "empty", (255, 128, 4)),
    ]
    assert found.creator == "rater b"


def test_a_contour_through_centres_fills_alike_however_the_image_is_stored(tmp_path, scan):
    source = structure_set(tmp_path / "rs", scan, {"GTV": [(1, [(1, 1), (1, 7), (5, 3)])]})
    image, expected = read_image(scan.source), scan.world(arrays(source, scan.source)[0])
    for orientation in ORIENTATIONS[::5]:
        turned = image.on(image.grid.reoriented(*orientation))
        other = format_named("nrrd").adapter.write_image(turned, tmp_path / "image")
        found = read_segmentation(source, other)
        assert same_points(world_points(found.segments[0].mask, found.grid), expected)


def test_points_and_a_couch_outside_the_image_are_left_out_with_a_note(tmp_path, scan):
    regions = {"isocentre": [(1, [(2, 2)], "POINT")], "couch": [(1, square(5, -9, 20, 20))], "GTV": [(1, SQUARE)]}
    found = read_segmentation(structure_set(tmp_path / "rs", scan, regions, types={"couch": "SUPPORT"}), scan.source)
    assert [part.structure.name for part in found.segments] == ["GTV"]
    assert [note.split("'")[1] for note in found.notes] == ["isocentre", "couch"]


@pytest.mark.parametrize(
    ("contour", "space", "cause"),
    [
        ((1.4, SQUARE), "space", r"1\.00 mm off"),
        ((6, SQUARE), "space", "outside the image"),
        ((1, square(1, 1, 3, 1e7)), "space", "outside the image"),
        ((1, SQUARE), "other", "another frame of reference"),
    ],
)
def test_contours_that_miss_the_image_are_refused(tmp_path, scan, contour, space, cause):
    with pytest.raises(GeometryError, match=cause):
        read_segmentation(structure_set(tmp_path / "rs", scan, {"GTV": [contour]}, space), scan.source)


def test_contours_of_another_reconstruction_are_resampled_on_request(tmp_path, scan):
    source = structure_set(tmp_path / "rs", scan, {"GTV": [(1.4, SQUARE), (2.9, SQUARE)]})
    found = read_segmentation(replace(source, options={"resample": True}), scan.source)
    assert resample(found.segments[0].mask, found.grid, read_image(scan.source).grid).box == Box((1, 1, 1), (4, 6, 7))


def test_contours_need_an_image_in_the_world(tmp_path, scan):
    with pytest.raises(UsageError, match="--image"):
        read_segmentation(structure_set(tmp_path / "rs", scan, {"GTV": [(1, SQUARE)]}))
    with pytest.raises(ExportError, match="a picture has none"):
        rtstruct.write(segmentation_of(Grid.plain((5, 7, 9)), blob()), tmp_path / "out", None, None)


@pytest.mark.parametrize("geometry", [{"orientation": OBLIQUE}, {"tilt": 0.2, "depths": [0, 1, 2, 7, 9.5]}])
def test_written_contours_enclose_the_voxels_of_the_slices_they_name(tmp_path, geometry):
    scan, voxels = Scan(tmp_path, **geometry), blob(share=0.6)
    source = rtstruct.write(
        segmentation_of(read_image(scan.source).grid, voxels), tmp_path / "out", None, scan.source
    ).source
    contours = pydicom.dcmread(source.path).ROIContourSequence[0].ContourSequence
    for made, position, pixels in zip(scan.datasets, scan.positions, voxels):
        own = [c for c in contours if c.ContourImageSequence[0].ReferencedSOPInstanceUID == made.SOPInstanceUID]
        to_pixels = np.linalg.pinv([scan.down, scan.across])
        polygons = [(np.reshape(contour.ContourData, (-1, 3)) - position) @ to_pixels for contour in own]
        assert np.array_equal(odd_inside(polygons, pixels.shape), pixels)
    assert np.array_equal(arrays(source, scan.source), [voxels])
    assert errors_in(source.path) == []


def test_a_contour_of_over_64_kilobytes_is_written(tmp_path):
    scan, comb = Scan(tmp_path, (2, 2, 3000), OBLIQUE), np.ones((2, 2, 3000), bool)
    comb[:, 0, ::2] = False
    source = rtstruct.write(
        segmentation_of(read_image(scan.source).grid, comb), tmp_path / "out", None, scan.source
    ).source
    assert source.path.stat().st_size > 2 * 2**16
    assert np.array_equal(arrays(source, scan.source), [comb])


def test_another_structure_set_lends_its_types_and_references(tmp_path, scan):
    drawn = segmentation_of(read_image(scan.source).grid, blob())
    like = rtstruct.write(drawn, tmp_path / "like", None, scan.source).source
    edit(like.path, lambda made: made.RTROIObservationsSequence[0].update({"RTROIInterpretedType": "GTV"}))
    first, second = (
        pydicom.dcmread(s.path) for s in (like, rtstruct.write(drawn, tmp_path / "out", like, None).source)
    )
    for keyword in ("ReferencedFrameOfReferenceSequence", "ROIContourSequence", "RTROIObservationsSequence"):
        assert first[keyword] == second[keyword]


@pytest.mark.parametrize("again", [SQUARE[::-1], SQUARE[1:] + SQUARE[:1], SQUARE + SQUARE[:1]])
def test_a_contour_stored_again_in_another_order_does_not_cancel_itself(tmp_path, scan, again):
    source = structure_set(tmp_path / "rs", scan, {"GTV": [(1, SQUARE), (1, again)]})
    assert np.array_equal(arrays(source, scan.source)[0, 1], odd_inside([SQUARE], scan.shape[1:]))


def test_what_is_left_out_need_not_lie_on_the_images_slices_or_in_its_frame(tmp_path, scan):
    beyond = square(-3, -3, 20, 20)
    regions = {"marker": [(1, [(2, 2)], "POINT")], "couch": [(1.5, beyond)], "BODY": [(1, beyond)]}
    types = {"couch": "SUPPORT", "BODY": "EXTERNAL"}
    source = structure_set(tmp_path / "rs", scan, regions | {"GTV": [(1, SQUARE)]}, types=types)
    edit(source.path, lambda made: made.StructureSetROISequence[0].update({"ReferencedFrameOfReferenceUID": "1.2.3"}))
    found = read_segmentation(source, scan.source)
    assert [part.structure.name for part in found.segments] == ["GTV"]
    assert [note.split("'")[1] for note in found.notes] == list(regions)
    with pytest.raises(GeometryError, match=r"'BODY' reaches .* outside the image"):
        read_segmentation(structure_set(tmp_path / "alone", scan, {"BODY": regions["BODY"]}, types=types), scan.source)
